"""The paper's predictor, fitted and cross-validated on the realised gaps of a user's table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.stats.metrics import compute_coverage, compute_r_squared
from gnssrx.analysis.stats.paper_features import PAPER_FEATURES, SELF_SLOPE, compute_paper_features
from gnssrx.analysis.stats.rank_equivalence import group_rank_equivalent_detectors
from gnssrx.analysis.stats.ridge import (
    PERMUTATION_COUNT,
    cross_validate,
    fit_coefficients,
    permute_rows,
    run_leakage_checks,
)
from gnssrx.analysis.stats.score_sets import DetectorClassPair, ScoreSet
from gnssrx.analysis.stats.verdicts import evaluate_predictability

_MIN_GAP_COUNT = 8


def fit_realised_gaps(
    scores: ScoreSet, reference: str, pairs: Sequence[DetectorClassPair], forecasts: pd.DataFrame
) -> tuple[dict[str, Any] | None, pd.Series]:
    """Return the `own_fit` record (None with too few gaps), and each row's cross-validated ridge prediction.

    `forecasts` has one row for each of `pairs`. A row is predicted without its rank-equivalent detectors.
    """
    rows = forecasts.rename(columns={"realised_gap": "gap"}).dropna(subset="gap")
    if len(rows) < _MIN_GAP_COUNT:
        return None, pd.Series(dtype=float)
    rows[list(PAPER_FEATURES)] = [compute_paper_features(*pairs[i].reference.sorted_scores) for i in rows.index]
    rows["twin"] = rows["detector"].map(group_rank_equivalent_detectors(scores, reference))
    features = [name for name in (*PAPER_FEATURES, SELF_SLOPE) if name in rows and rows[name].notna().all()]
    rng = np.random.default_rng(0)
    permutations = permute_rows(len(rows), PERMUTATION_COUNT, rng)
    fits = {f"leave_{axis}_out": cross_validate(rows, features, axis, permutations) for axis in ("detector", "class")}
    if not any(fits.values()):
        return None, pd.Series(dtype=float)
    fits |= run_leakage_checks(rows, features, PERMUTATION_COUNT, rng)
    predicted = {name: fit.pop("predicted") for name, fit in fits.items() if isinstance(fit, dict)}
    gaps = rows["gap"].to_numpy()
    record = {
        "gaps": len(rows),
        "forecast_r2": float(compute_r_squared(gaps, rows["predicted_gap"].to_numpy())),
        "baseline_r2": float(compute_r_squared(gaps, rows["baseline_gap"].to_numpy())),
        "forecast_coverage": compute_coverage(gaps, rows["interval"]),
        **fits,
        "coefficients": fit_coefficients(rows, features),
        "verdict": evaluate_predictability(
            "A ridge fitted to these gaps predicts those of an unseen detector",
            {"distinct detector": fits["distinct_detectors"]},
            rows.groupby(["twin", "class"]).ngroups,
        ),
    }
    return record, pd.Series(predicted.get("leave_twins_out", np.nan), rows.index)
