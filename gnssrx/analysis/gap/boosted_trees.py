"""Gradient-boosted trees as one plain array, which loads without pickle and predicts without scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.analysis.stats.metrics import Floats

type BoostedTrees = NDArray[Any]
"""Nodes as [tree, node] in depth-first order, so that a left child follows its parent."""

NODE_DTYPE = np.dtype([("right", "u1"), ("feature", "u1"), ("value", "f4")])
"""`right` is the index of the right child, or 0 in a leaf. `value` is a split's threshold or a leaf's output."""

_CHUNK_ROW_COUNT = 256


def export_trees(model: Any) -> BoostedTrees:
    """Convert `model`, a fitted `HistGradientBoostingRegressor`. scikit-learn has no public access to its trees."""
    node_arrays = [predictor.nodes for (predictor,) in model._predictors]
    trees = np.zeros((len(node_arrays) + 1, max(map(len, node_arrays))), NODE_DTYPE)
    trees["value"][-1, 0] = model._baseline_prediction.item()
    for tree, nodes in zip(trees, node_arrays, strict=False):
        value = np.where(nodes["is_leaf"], nodes["value"], nodes["num_threshold"])
        tree[: len(nodes)] = np.rec.fromarrays([nodes["right"], nodes["feature_idx"], value], dtype=NODE_DTYPE)
    return trees


def predict_trees(trees: BoostedTrees, features: Floats) -> Floats:
    """Return the sum over `trees` of the leaf that each row of `features` reaches."""
    chunks = np.array_split(features.astype(np.float32), len(features) // _CHUNK_ROW_COUNT + 1)
    return np.concatenate([_predict_chunk(trees, chunk) for chunk in chunks])


def _predict_chunk(trees: BoostedTrees, values: NDArray[np.float32]) -> Floats:
    right, feature, value = (trees[name].ravel() for name in ("right", "feature", "value"))
    tree_index, row = (index.ravel() for index in np.indices((len(trees), len(values))))
    root = tree_index * trees.shape[1]
    node = root.copy()
    active = np.flatnonzero(right[node])
    while len(active):
        current = node[active]
        goes_left = values[row[active], feature[current]] <= value[current]
        node[active] = np.where(goes_left, current + 1, root[active] + right[current])
        active = active[right[node[active]] > 0]
    return np.asarray(value[node].reshape(len(trees), -1).sum(axis=0, dtype=float))
