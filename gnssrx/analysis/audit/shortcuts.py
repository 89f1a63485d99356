"""Checks for shortcut learning: whether the label can be predicted from the way in which the data were made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from gnssrx.analysis.audit.folds import assign_session_folds
from gnssrx.analysis.audit.metrics import compute_auroc
from gnssrx.analysis.stats.metrics import Floats, Integers, Mask, compute_auc
from gnssrx.analysis.stats.resampling import Cases, estimate_auc
from gnssrx.analysis.stats.score_sets import encode_sessions

MIN_SHORTCUT_AUROC = 0.55
MAX_CLEARED_AUROC = 0.65

_MAX_ROW_COUNT = 30_000
_MIN_ROW_COUNT = 60
_STRATUM_COUNT = 10
_MIN_STRATIFIED_PAIR_COUNT = 20


def run_nuisance_only_check(rows: pd.DataFrame, nuisances: Sequence[str]) -> dict[str, Any]:
    """Measure how well `nuisances` alone predict the label of `rows` in held-out sessions, jointly and singly.

    `flagged` is True for an AUROC above 0.55 whose interval excludes 0.5, False if the interval stays under 0.65, and
    None otherwise. With scores, `auroc_at_equal_nuisance` compares only cases with similar propensities.
    """
    if not nuisances:
        return {"flagged": None, "reason": "There is no nuisance column to check."}
    rng = np.random.default_rng(0)
    # Sampling each label separately preserves a rare one.
    samples = [rng.permutation(each)[: _MAX_ROW_COUNT // 2] for each in rows.groupby("label").indices.values()]
    rows = rows.iloc[np.sort(np.concatenate(samples))]
    labels, sessions = rows["label"].to_numpy(bool), encode_sessions(rows["session"])
    folds = assign_session_folds(rows, rng)
    if len(rows) < _MIN_ROW_COUNT or min(len(np.unique(sessions[mask])) for mask in (labels, ~labels)) < 2:
        return {"flagged": None, "reason": f"It requires {_MIN_ROW_COUNT} cases, and each label in two sessions."}
    columns = {name: _encode_ordinal(rows[name]) for name in nuisances}
    with threadpool_limits(1):  # With so few rows, synchronisation costs more than threads gain.
        propensity = _predict_held_out_propensity(np.column_stack(list(columns.values())), labels, folds)
        single = {name: _predict_held_out_propensity(each[:, None], labels, folds) for name, each in columns.items()}
    cases = Cases(propensity, sessions)
    estimate = estimate_auc(cases.select(labels), cases.select(~labels))
    low, high = estimate.compute_wilson_interval()
    check: dict[str, Any] = {
        "flagged": True if low > 0.5 and estimate.value > MIN_SHORTCUT_AUROC else None,
        "auroc": estimate.value,
        "auroc_interval": [low, high],
        "auroc_by_nuisance": {name: compute_auroc(values, labels) for name, values in single.items()},
    }
    if "score" in rows:
        check["auroc_at_equal_nuisance"] = _compute_stratified_auc(rows["score"].to_numpy(), labels, propensity)
    if not check["flagged"]:
        # With few single-label sessions, held-out predictions can be anticorrelated, which excludes no shortcut.
        is_cleared = high < MAX_CLEARED_AUROC and low > 1 - MAX_CLEARED_AUROC
        check |= {"flagged": False} if is_cleared else {"reason": "The sessions are too few or too heterogeneous."}
    return check


def compute_twin_changes(
    scores: Floats, twin_scores: Mapping[str, Floats], label_change: float
) -> list[dict[str, Any]]:
    """Return the mean absolute change from `scores` to each nuisance's `twin_scores`, beside `label_change`."""
    return [
        {"nuisance": name, "twin_change": np.mean(abs(changed - scores)), "label_change": label_change}
        for name, changed in twin_scores.items()
    ]


def _encode_ordinal(values: pd.Series) -> Floats:
    """Return dense ranks, with 0 for a missing value."""
    sortable = values if pd.api.types.is_numeric_dtype(values) else values.astype(object)
    return np.asarray(pd.factorize(sortable, sort=True)[0] + 1.0)


def _predict_held_out_propensity(features: Floats, labels: Mask, folds: Integers) -> Floats:
    propensity = np.full(len(labels), 0.5)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        if len(np.unique(train_labels := labels[~is_held_out])) == 2:
            model = HistGradientBoostingClassifier(
                learning_rate=0.3, max_iter=20, max_leaf_nodes=8, early_stopping=False, random_state=0
            ).fit(features[~is_held_out], train_labels)
            # Dividing by each fold's prior odds makes the folds comparable.
            odds = np.exp(model.decision_function(features[is_held_out])) * np.sum(~train_labels) / np.sum(train_labels)
            propensity[is_held_out] = np.round(odds / (1 + odds), 9)
    return propensity


def _compute_stratified_auc(scores: Floats, labels: Mask, propensity: Floats) -> float:
    """Return the AUC over pairs of cases in the same tenth of the propensity scale; NaN with too few."""
    strata = (propensity * _STRATUM_COUNT).astype(int)
    weighted_sum, total_weight = 0.0, 0
    for stratum in np.unique(strata):
        positives, negatives = scores[(strata == stratum) & labels], scores[(strata == stratum) & ~labels]
        if weight := min(len(positives), len(negatives)):
            weighted_sum += weight * compute_auc(positives, negatives)
            total_weight += weight
    return weighted_sum / total_weight if total_weight >= _MIN_STRATIFIED_PAIR_COUNT else np.nan
