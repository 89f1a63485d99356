"""AUC, thresholds, rank correlation and goodness of fit."""

from typing import Any

import numpy as np
import scipy  # subpackages load on first use
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Mask = NDArray[np.bool_]


def compute_placements(values: Floats, sorted_others: Floats) -> Floats:
    """Return DeLong's placement of each of `values`: the fraction of `sorted_others` below it, with ties as 1/2."""
    doubled_rank = sorted_others.searchsorted(values, "left") + sorted_others.searchsorted(values, "right")
    return doubled_rank / (2 * len(sorted_others))


def compute_auc(positives: ArrayLike, negatives: ArrayLike) -> float:
    """Return the Mann-Whitney AUC: the probability that a positive exceeds a negative, with ties as 1/2."""
    return float(compute_placements(np.sort(positives), np.sort(negatives)).mean())


def compute_delong_terms(sorted_positives: Floats, sorted_negatives: Floats) -> tuple[float, float, float]:
    """Return the AUC and the two terms of its variance over independent cases, var(V10) / m and var(V01) / n.

    The variance terms are NaN if either class has one case.
    """
    positive_count, negative_count = len(sorted_positives), len(sorted_negatives)
    left = sorted_negatives.searchsorted(sorted_positives, "left")
    has_ties = (sorted_negatives.take(left, mode="clip") == sorted_positives).any()
    right = sorted_negatives.searchsorted(sorted_positives, "right") if has_ties else left
    positive_placements = (left + right) / (2 * negative_count)
    auc = float(positive_placements.mean())
    if min(positive_count, negative_count) < 2:
        return auc, np.nan, np.nan
    # The cumulative histogram of the insertion indices counts the positives below each negative.
    insertions = np.bincount(left, minlength=negative_count + 1) + np.bincount(right, minlength=negative_count + 1)
    negative_placements = insertions[:-1].cumsum() / (2 * positive_count)
    return (
        auc,
        float(positive_placements.var(ddof=1) / positive_count),
        float(negative_placements.var(ddof=1) / negative_count),
    )


def compute_threshold(negatives: ArrayLike, false_alarm: float) -> float:
    """Return the lowest of `negatives` that a fraction of at most `false_alarm` exceeds. Alarms are scores above it."""
    ordered = np.sort(negatives)
    return float(ordered[-1 - int(false_alarm * len(ordered) + 1e-9)])


def compute_bootstrap_interval(
    values: ArrayLike, rng: np.random.Generator, draw_count: int = 2000, level: float = 0.95
) -> Floats:
    """Return the percentile bootstrap interval of the mean along the last axis of `values`, as [..., (low, high)]."""
    result = scipy.stats.bootstrap(
        (values,), np.mean, axis=-1, n_resamples=draw_count, confidence_level=level, method="percentile", rng=rng
    )
    return np.stack(result.confidence_interval, axis=-1)


def compute_spearman(x: ArrayLike, y: ArrayLike) -> tuple[float, float]:
    """Return the rank correlation of `x` and `y` and its two-sided p-value; (0, 1) if either is constant."""
    if np.ptp(np.asarray(x)) == 0 or np.ptp(np.asarray(y)) == 0:
        return 0.0, 1.0
    result = scipy.stats.spearmanr(x, y)
    return float(result.statistic), float(np.nan_to_num(result.pvalue, nan=1))


def compute_r_squared(actual: Floats, predicted: Floats) -> Any:
    """Return the coefficient of determination of each column; NaN where `actual` is constant."""
    variance = actual.var(axis=0)
    return 1 - np.mean((actual - predicted) ** 2, axis=0) / np.where(variance > 1e-24, variance, np.nan)


def compute_coverage(actual: Floats, intervals: Any) -> float:
    """Return the fraction of `actual` inside `intervals`, a sequence of (low, high) pairs."""
    low, high = np.transpose(list(intervals))
    return float(np.mean((low <= actual) & (actual <= high)))


def compute_permutation_p(observed: float, null: Floats) -> float:
    """Return (k + 1) / (n + 1), where k of the n statistics in `null` reach `observed`."""
    return float((np.count_nonzero(~(null < observed - 1e-12)) + 1) / (len(null) + 1))
