"""Verdicts on H1 to H3 under the paper's pre-registered refutation rules. H4 is `evaluate_predictability`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.stats.metrics import compute_spearman
from gnssrx.analysis.stats.verdicts import Verdict, make_verdict
from gnssrx.analysis.study.published import PAPER

MIN_TREND_AUC = 0.6
AUC_MATCH_TOLERANCE = 0.05

CLAIMS = {
    "H1": "The gap grows with the shift",
    "H2": "Breadth of evidence, not learning, sets the gap",
    "H3": "The gap differs by class, in the paper's order",
    "H4": "The gap of an unseen detector or class can be predicted",
}

_MIN_COMPARISON_COUNT = 4


def make_untestable_verdicts(reason: str) -> dict[str, Verdict]:
    """Return all four verdicts as untestable for `reason`."""
    return {name: make_verdict(claim, "untestable", reason) for name, claim in CLAIMS.items()}


def evaluate_growth(trends: Sequence[Mapping[str, Any]]) -> Verdict:
    """Refute H1 if under half of the `trends` with an AUC above 0.6 rise, or their mean correlation is not positive."""
    claim = CLAIMS["H1"]
    correlations = np.array([trend["spearman"] for trend in trends if trend["auc"] > MIN_TREND_AUC])
    if not (count := len(correlations)):
        evidence = f"No detector with an AUC above {MIN_TREND_AUC} was measured at two sizes of shift."
        return make_verdict(claim, "untestable", evidence)
    rising_count, mean = int(np.sum(correlations > 0)), correlations.mean()
    evidence = f"{rising_count} of {count} trends with an AUC above {MIN_TREND_AUC} rise; mean Spearman {mean:.2f}."
    status = _decide_status(2 * rising_count >= count and mean > 0, count)
    return make_verdict(claim, status, evidence, trends=count, rising=rising_count, mean_spearman=mean)


def evaluate_breadth(rows: pd.DataFrame) -> Verdict:
    """Refute H2 if, in `rows`, full-feature learned detectors lose more than single-feature ones of equal AUC."""
    claim = CLAIMS["H2"]
    pairs = rows.groupby(["detector", "class", "family", "inputs"], as_index=False)[["auc", "gap"]].mean()
    full, narrow = pairs[pairs["family"] == "learned_full"], pairs[pairs["inputs"] == 1]
    matches = full.merge(narrow, on="class", suffixes=("", "_narrow"))
    matches = matches[abs(matches["auc"] - matches["auc_narrow"]) <= AUC_MATCH_TOLERANCE]
    if matches.empty:
        evidence = f"No single-feature detector is within {AUC_MATCH_TOLERANCE} of a full-feature one's AUC on a class."
        return make_verdict(claim, "untestable", evidence)
    matched = matches.groupby(["detector", "class"])[["gap", "gap_narrow"]].mean()
    full_gap, narrow_gap = matched.mean()
    evidence = (
        f"Full-feature learned detectors lose {full_gap:.3f}, and single-feature ones within {AUC_MATCH_TOLERANCE} of "
        f"their AUC on the same class {narrow_gap:.3f}, over {len(matched)} matches."
    )
    status = _decide_status(full_gap <= narrow_gap, len(matched))
    return make_verdict(claim, status, evidence, matches=len(matched), full_gap=full_gap, narrow_gap=narrow_gap)


def evaluate_class_order(gap_by_class: Mapping[str, float]) -> Verdict:
    """Refute H3 if the rank correlation of `gap_by_class` with the paper's is not positive."""
    claim, published = CLAIMS["H3"], PAPER["gap_by_class"]
    shared = [name for name in published if name in gap_by_class]
    if len(shared) < 2:
        return make_verdict(claim, "untestable", f"Two of the paper's classes are required: {', '.join(published)}.")
    correlation, _ = compute_spearman([gap_by_class[name] for name in shared], [published[name] for name in shared])
    evidence = f"Spearman {correlation:.2f} with the paper's order of {len(shared)} classes."
    status = _decide_status(correlation > 0, len(shared))
    return make_verdict(claim, status, evidence, classes=len(shared), spearman=correlation)


def _decide_status(is_satisfied: bool, comparison_count: int) -> str:
    if comparison_count < _MIN_COMPARISON_COUNT:
        return "underpowered"
    return "supported" if is_satisfied else "refuted"
