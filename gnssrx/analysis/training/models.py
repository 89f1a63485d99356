"""Fitting and calibration of the forecasters' arrays."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor

from gnssrx.analysis.gap.boosted_trees import BoostedTrees, export_trees, predict_trees
from gnssrx.analysis.gap.features import SHAPE_FEATURE_COUNT
from gnssrx.analysis.gap.forecasters import LEVEL, Model, compute_nearest_distance, predict_with_trees
from gnssrx.analysis.stats.metrics import Floats
from gnssrx.analysis.stats.paper_features import PAPER_FEATURES, SELF_SLOPE
from gnssrx.analysis.stats.ridge import fit_ridge, predict_held_out
from gnssrx.analysis.study import study
from gnssrx.analysis.training.examples import Examples, draw_examples

_TAIL_PROBABILITY = (1 - LEVEL) / 2
_PROTOTYPE_COUNT = 1500
_MIN_ERROR = 1e-3


def train_models() -> dict[str, NDArray[Any]]:
    """Return every array of the models file."""
    examples = draw_examples(1, 8000), draw_examples(2, 5000, corpus_only=True), draw_examples(3, 1200)
    models = {"trees": train_tree_variants(*examples), "ridge": train_ridge_variants()}
    arrays = {
        f"{forecaster}/{variant}/{name}": array
        for forecaster, variants in models.items()
        for variant, model in variants.items()
        for name, array in model.items()
    }
    return arrays | {"fingerprint": compute_recipe_fingerprint()}


def compute_recipe_fingerprint() -> Floats:
    """Return column means of a few seeded examples. They change with the features or the samplers."""
    return np.asarray(np.column_stack(draw_examples(0, 30)).mean(axis=0))


def train_tree_variants(training: Examples, corpus: Examples, calibration: Examples) -> dict[str, Model]:
    """Fit the gap and the size of its errors to `training`, and conformalise the bounds on `calibration`.

    Without a probe the response law is unobservable, so the point forecast is also fitted to `corpus`, at twice the
    weight, which follows the paper's physical model. The bounds are fitted and calibrated over all response laws.
    """
    shapes = training.reference_features[:, :SHAPE_FEATURE_COUNT]
    prototypes = shapes[np.linspace(0, len(shapes) - 1, _PROTOTYPE_COUNT).astype(int)].astype(np.float16)
    distances = compute_nearest_distance(calibration.reference_features[:, :SHAPE_FEATURE_COUNT], prototypes)
    models: dict[str, Model] = {"common": {"prototypes": prototypes, "max_distance": np.quantile(distances, [0.995])}}
    for variant, gap_examples in (("plain", (training, corpus, corpus)), ("probe", (training,))):
        has_probe = variant == "probe"
        features = np.vstack([each.get_features(has_probe) for each in gap_examples])
        gaps = np.concatenate([each.gaps for each in gap_examples])
        trees = _fit_trees(features, gaps, max_iter=300, learning_rate=0.06, min_samples_leaf=40)
        models[variant] = _add_bounds(trees, training, calibration, has_probe)
    return models


def train_ridge_variants() -> dict[str, Model]:
    """Fit the paper's ridge to the default study. Errors and distances are those of held-out detectors."""
    rows = pd.DataFrame(study(permutations=20, draws=20).artifact["rows"])
    shapes, gaps, groups = rows[list(PAPER_FEATURES)].to_numpy(), rows["gap"].to_numpy(), rows["twin"].to_numpy(str)
    distances = [compute_nearest_distance(shapes[groups == name], shapes[groups != name]) for name in np.unique(groups)]
    models: dict[str, Model] = {
        "common": {"prototypes": shapes, "max_distance": np.quantile(np.concatenate(distances), [0.9])}
    }
    for variant, features in (("plain", shapes), ("probe", np.column_stack([shapes, rows[SELF_SLOPE]]))):
        errors = gaps - predict_held_out(features, gaps, groups)
        error_quantiles = np.quantile(errors, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        models[variant] = asdict(fit_ridge(features, gaps)) | {"error_quantiles": error_quantiles}
    return models


def _add_bounds(gap_trees: BoostedTrees, training: Examples, calibration: Examples, has_probe: bool) -> Model:
    features = training.get_features(has_probe)
    forecast = predict_trees(gap_trees, features)
    inputs, model = np.column_stack([features, forecast]), {"gap": gap_trees}
    for side, errors in (("lower", forecast - training.gaps), ("upper", training.gaps - forecast)):
        # The gamma loss has a logarithmic link, so the trees predict the logarithm of the mean error on this side.
        magnitudes = errors[errors > 0] + _MIN_ERROR
        model[side] = _fit_trees(inputs[errors > 0], magnitudes, loss="gamma", max_iter=120, min_samples_leaf=100)
    unscaled = model | {"conformal_scales": np.ones(2)}
    forecast, *bounds = predict_with_trees(unscaled, calibration.get_features(has_probe)).T
    errors = calibration.gaps - forecast
    scales = [np.quantile(errors / (bound - forecast), 1 - _TAIL_PROBABILITY) for bound in bounds]
    return model | {"conformal_scales": np.array(scales)}


def _fit_trees(features: Floats, targets: Floats, **settings: Any) -> BoostedTrees:
    model = HistGradientBoostingRegressor(early_stopping=False, max_features=0.5, random_state=0, **settings)
    return export_trees(model.fit(features.astype(np.float32), targets))
