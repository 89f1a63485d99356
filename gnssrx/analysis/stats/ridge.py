"""The paper's ridge predictor of the gap, cross-validated against permutation nulls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gnssrx.analysis.stats.metrics import Floats, Integers, compute_permutation_p, compute_r_squared

PENALTY = 0.1
PERMUTATION_COUNT = 2000

_MAX_FOLD_COUNT = 50
_MIN_GROUP_COUNT = 3
_MIN_ROW_COUNT = 6


@dataclass(frozen=True)
class RidgeModel:
    """Ridge regression on standardised features, with an unpenalised intercept."""

    mean: Floats
    scale: Floats
    coefficients: Floats
    intercept: Floats

    def predict(self, features: Floats) -> Floats:
        return (features - self.mean) / self.scale @ self.coefficients + self.intercept


def fit_ridge(features: Floats, targets: Floats, penalty: float = PENALTY) -> RidgeModel:
    """Fit `targets`, or each of its columns, to the rows of `features` with the L2 weight `penalty`."""
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    scale = np.where(deviation > 1e-12, deviation, 1)
    standardised = (features - mean) / scale
    gram = standardised.T @ standardised + penalty * np.eye(len(mean))
    return RidgeModel(mean, scale, np.linalg.solve(gram, standardised.T) @ targets, targets.mean(axis=0))


def predict_held_out(features: Floats, targets: Floats, groups: ArrayLike, penalty: float = PENALTY) -> Floats:
    """Predict the rows of each of `groups` from a fit to the others. Above 50 groups, several share a fold."""
    folds = np.unique(groups, return_inverse=True)[1] % _MAX_FOLD_COUNT
    predicted = np.empty_like(targets)
    for fold in range(folds.max() + 1):
        is_held_out = folds == fold
        model = fit_ridge(features[~is_held_out], targets[~is_held_out], penalty)
        predicted[is_held_out] = model.predict(features[is_held_out])
    return predicted


def cross_validate(
    rows: pd.DataFrame, features: Sequence[str], group_column: str, permutations: Integers | None = None
) -> dict[str, Any] | None:
    """Predict each `gap` of `rows` with its group held out. Return None with too few groups or rows.

    Args:
        rows: One row per gap.
        features: Columns to predict from.
        group_column: Column whose values are held out in turn.
        permutations: Row orders as [permutation, row], which give the p-value of R².
    """
    groups, gaps = pd.factorize(rows[group_column])[0], rows["gap"].to_numpy(float)
    if len(rows) < _MIN_ROW_COUNT or groups.max() + 1 < _MIN_GROUP_COUNT or np.ptp(gaps) < 1e-9:
        return None
    targets = gaps[:, None] if permutations is None else np.column_stack([gaps, gaps[permutations].T])
    predicted = predict_held_out(rows[list(features)].to_numpy(float), targets, groups)
    r_squared = compute_r_squared(targets, predicted)
    return {
        "r2": float(r_squared[0]),
        "rmse": float(np.sqrt(np.mean((gaps - predicted[:, 0]) ** 2))),
        "groups": int(groups.max() + 1),
        "p": None if permutations is None else compute_permutation_p(r_squared[0], r_squared[1:]),
        "predicted": predicted[:, 0].tolist(),
    }


def fit_coefficients(rows: pd.DataFrame, features: Sequence[str]) -> dict[str, float]:
    """Return the intercept and the standardised coefficients of `features` in a fit to all `rows`."""
    model = fit_ridge(rows[list(features)].to_numpy(float), rows["gap"].to_numpy(float))
    return {"intercept": float(model.intercept)} | dict(zip(features, model.coefficients.tolist(), strict=True))


def permute_rows(row_count: int, permutation_count: int, rng: np.random.Generator) -> Integers:
    """Return unrestricted permutations as [permutation, row], which are the paper's null."""
    return rng.permuted(np.tile(np.arange(row_count), (permutation_count, 1)), axis=1)


def permute_detectors(rows: pd.DataFrame, permutation_count: int, rng: np.random.Generator) -> Integers:
    """Return block permutations of `rows` that exchange detectors with the same classes and replicates.

    The rows of one detector are dependent, so unrestricted permutations understate the p-value.
    """
    cells = rows.groupby([column for column in ("class", "replicate") if column in rows]).ngroup().to_numpy()
    exchangeable: dict[bytes, list[Integers]] = {}
    for indices in rows.groupby("detector").indices.values():
        ordered = indices[np.argsort(cells[indices])]
        exchangeable.setdefault(cells[ordered].tobytes(), []).append(ordered)
    permutations = np.empty((permutation_count, len(rows)), np.int64)
    for members in exchangeable.values():
        blocks = np.array(members)
        permutations[:, blocks] = blocks[permute_rows(len(blocks), permutation_count, rng)]
    return permutations


def run_leakage_checks(
    rows: pd.DataFrame, features: Sequence[str], permutation_count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Cross-validate with rank-equivalent detectors, grouped by the `twin` column of `rows`, held out together."""
    distinct = rows[rows["detector"] == rows.groupby("twin")["detector"].transform("first")]
    members = rows.groupby("twin", sort=False)["detector"].unique()
    return {
        "twins": [list(names) for names in members if len(names) > 1],
        "leave_twins_out": cross_validate(rows, features, "twin", permute_rows(len(rows), permutation_count, rng)),
        "whole_detector_null": cross_validate(
            rows, features, "detector", permute_detectors(rows, permutation_count, rng)
        ),
        # Equivalent detectors are not exchangeable with others, so the strictest test keeps one of each group.
        "distinct_detectors": cross_validate(
            distinct, features, "twin", permute_detectors(distinct, permutation_count, rng)
        ),
    }
