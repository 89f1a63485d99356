"""The two trained forecasters of the gap: boosted trees over many detectors, and the paper's ridge over its panel."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.analysis.gap.boosted_trees import predict_trees
from gnssrx.analysis.gap.features import SHAPE_FEATURE_COUNT, compute_probe_features, compute_reference_features
from gnssrx.analysis.stats.metrics import Floats, Mask
from gnssrx.analysis.stats.paper_features import PAPER_FEATURES, compute_paper_features
from gnssrx.analysis.stats.ridge import RidgeModel
from gnssrx.analysis.stats.score_sets import Comparison

LEVEL = 0.9
PROBE_STRENGTH_RANGE = (0.1, 0.95)
MODELS_FILE = Path(__file__).with_name("models.npz")
"""Arrays named `forecaster/variant/array`, written by `gnssrx.analysis.training`."""

type Model = Mapping[str, NDArray[Any]]


class Probe(NamedTuple):
    """A detector's scores in a condition whose impairment has `strength` times that of the reference."""

    condition: str
    comparison: Comparison
    strength: float


@dataclass(frozen=True)
class Forecaster:
    """A forecaster without its trained arrays.

    Attributes:
        compute_features: Maps the reference condition's scores and a probe, if any, to one row of features.
        predict: Maps a model and rows of features to columns of the gap and its lower and upper bound.
        shape_feature_count: The leading features by which out-of-distribution scores are detected.
    """

    compute_features: Callable[[Comparison, Probe | None], Floats]
    predict: Callable[[Model, Floats], Floats]
    shape_feature_count: int

    def find_out_of_distribution(self, model: Model, features: Floats) -> Mask:
        """Flag the rows of `features` that are farther from the prototypes of `model` than its calibrated limit."""
        distances = compute_nearest_distance(features[:, : self.shape_feature_count], model["prototypes"])
        return np.asarray(distances > model["max_distance"])


@functools.cache
def load_model(forecaster: str, has_probe: bool) -> Model:
    """Return the shipped arrays of `forecaster`, in the variant with or without a probe."""
    prefixes = (f"{forecaster}/common/", f"{forecaster}/{'probe' if has_probe else 'plain'}/")
    with np.load(MODELS_FILE) as arrays:
        return {name.rpartition("/")[2]: arrays[name] for name in arrays if name.startswith(prefixes)}


def compute_nearest_distance(features: Floats, prototypes: NDArray[Any]) -> Floats:
    """Return the distance from each row of `features` to the nearest of `prototypes`, in their standard deviations."""
    scale = prototypes.std(axis=0, dtype=float)
    features, prototypes = features / scale, prototypes / scale
    squared_norms = np.sum(prototypes**2, axis=1)
    chunks = np.array_split(features, len(features) // 256 + 1)
    nearest = np.concatenate([(squared_norms - 2 * chunk @ prototypes.T).min(axis=1) for chunk in chunks])
    return np.asarray(np.sqrt(np.maximum(nearest + np.sum(features**2, axis=1), 0)))


def compute_self_slope(reference: Comparison, probe: Probe) -> float:
    """Return the paper's self-perturbation slope: the AUC lost from `reference` to `probe` per unit of strength."""
    return (reference.compute_auc() - probe.comparison.compute_auc()) / (1 - probe.strength)


def predict_with_trees(model: Model, features: Floats) -> Floats:
    """Return the mean forecast, and bounds at conformal multiples of its predicted error on each side."""
    gap = predict_trees(model["gap"], features)
    inputs = np.column_stack([features, gap])
    half_widths = [np.exp(predict_trees(model[side], inputs)) for side in ("lower", "upper")]
    lower, upper = half_widths * model["conformal_scales"][:, None]
    return np.column_stack([gap, gap - lower, gap + upper])


def _predict_with_ridge(model: Model, features: Floats) -> Floats:
    ridge = RidgeModel(model["mean"], model["scale"], model["coefficients"], model["intercept"])
    return np.asarray(ridge.predict(features)[:, None] + [0, *model["error_quantiles"]])


def _compute_tree_features(reference: Comparison, probe: Probe | None) -> Floats:
    features = compute_reference_features(*reference.sorted_scores)
    if probe is None:
        return features
    probe_features = compute_probe_features(reference.sorted_scores, probe.comparison.sorted_scores, probe.strength)
    return np.concatenate([features, probe_features])


def _compute_ridge_features(reference: Comparison, probe: Probe | None) -> Floats:
    features = compute_paper_features(*reference.sorted_scores)
    return features if probe is None else np.append(features, compute_self_slope(reference, probe))


FORECASTERS = {
    "trees": Forecaster(_compute_tree_features, predict_with_trees, SHAPE_FEATURE_COUNT),
    "ridge": Forecaster(_compute_ridge_features, _predict_with_ridge, len(PAPER_FEATURES)),
}
