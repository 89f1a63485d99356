"""Standard errors of statistics of dependent scores, by cluster bootstrap and effective sample size."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from gnssrx.analysis.stats.autocorrelation import estimate_autocorrelation_time
from gnssrx.analysis.stats.metrics import Floats, Integers, Mask, compute_delong_terms
from gnssrx.analysis.stats.paper_features import standardise_scores

DRAW_COUNT = 1000
CASES, AUTOCORRELATED_CASES, SESSIONS, TIME_BLOCKS = "cases", "autocorrelated cases", "sessions", "blocks of time"

_TIME_BLOCK_COUNT = 10
_MAX_CLUSTER_COUNT = 200  # Merged clusters stay independent, and the cost is quadratic in their count.
_RANK_BIN_COUNT = 512


@dataclass(frozen=True)
class Cases:
    """Scores of one detector on one class in one condition, ordered by session (a code from 0) and time."""

    scores: Floats
    session: Integers | None = None
    time_s: Floats | None = None

    def select(self, mask: Mask) -> Cases:
        """Return the cases at which `mask` is true."""
        session = None if self.session is None else self.session[mask]
        return Cases(self.scores[mask], session, None if self.time_s is None else self.time_s[mask])

    def compute_epoch_index(self) -> Integers:
        """Return an index that increases by one with each new session or time; without times, with each case."""
        if self.time_s is None:
            return np.arange(len(self.scores))
        is_new = np.diff(self.time_s) != 0
        if self.session is not None:
            is_new |= np.diff(self.session) != 0
        return np.concatenate([[0], np.cumsum(is_new)])

    @functools.cached_property
    def sorted_scores(self) -> Floats:
        return np.sort(self.scores)

    @functools.cached_property
    def score_order(self) -> NDArray[np.int32]:
        return np.argsort(self.scores).astype(np.int32)

    @functools.cached_property
    def clusters(self) -> tuple[str, NDArray[np.int16]]:
        """The coarsest resampling unit of which there are enough, and the cluster index of each case."""
        if self.session is not None:
            is_present = np.bincount(self.session) > 0
            if (session_count := int(is_present.sum())) >= (2 if self.time_s is None else 3):
                cluster_by_session = np.arange(len(is_present)) % _MAX_CLUSTER_COUNT
                # Codes that differ by multiples of the modulus must not collapse into too few clusters.
                if len(set(cluster_by_session[is_present])) < min(session_count, _MAX_CLUSTER_COUNT) / 2 + 1:
                    cluster_by_session = (np.cumsum(is_present) - 1) % _MAX_CLUSTER_COUNT
                return SESSIONS, cluster_by_session[self.session].astype(np.int16)
        epoch_index = self.compute_epoch_index()
        if self.time_s is None or epoch_index[-1] == 0:
            return CASES, (np.arange(len(epoch_index)) * _MAX_CLUSTER_COUNT // len(epoch_index)).astype(np.int16)
        return TIME_BLOCKS, (epoch_index * _TIME_BLOCK_COUNT // (epoch_index[-1] + 1)).astype(np.int16)

    @functools.cached_property
    def autocorrelation_time(self) -> float:
        """Cases per independent case. It is 1 where sessions are resampled, which covers all dependence within them."""
        is_clustered = self.session is not None and self.clusters[0] == SESSIONS
        return 1.0 if is_clustered else estimate_autocorrelation_time(self.scores)

    @property
    def effective_count(self) -> int:
        return round(len(self.scores) / self.autocorrelation_time)

    @property
    def resampling_unit(self) -> str:
        return CASES if self.session is None and self.time_s is None else self.clusters[0]


@dataclass(frozen=True)
class Estimate:
    """A statistic with its standard error.

    Attributes:
        value: The statistic.
        standard_error: Its standard error; NaN with one unit.
        unit_count: Independent units, which set the degrees of freedom.
        effective_count: Effective sample size of the smaller class.
        resampled: What the units are, such as "sessions".
    """

    value: float
    standard_error: float
    unit_count: int
    effective_count: int
    resampled: str

    def compute_margin(self, level: float = 0.95) -> float:
        """Return the half-width of Student's interval at confidence `level`."""
        return self._compute_t_quantile(level) * self.standard_error

    def compute_wilson_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return Wilson's interval of a value in [0, 1], at the sample size that the standard error implies."""
        if self.unit_count < 2:
            return np.nan, np.nan
        binomial_variance = self.value * (1 - self.value)
        # Under perfect separation the standard error is zero and implies no sample size.
        is_degenerate = not (self.standard_error > 1e-12 and binomial_variance > 0)
        sample_size = self.effective_count if is_degenerate else binomial_variance / self.standard_error**2
        shrinkage = self._compute_t_quantile(level) ** 2 / sample_size
        centre = (self.value + shrinkage / 2) / (1 + shrinkage)
        half_width = np.sqrt(shrinkage * binomial_variance + shrinkage**2 / 4) / (1 + shrinkage)
        return max(0.0, float(centre - half_width)), min(1.0, float(centre + half_width))

    def _compute_t_quantile(self, level: float) -> float:
        return float(scipy.special.stdtrit(self.unit_count - 1, (1 + level) / 2))


def estimate_gap(reference: Estimate, shifted: Sequence[Estimate]) -> Estimate:
    """Return `reference` minus the mean of `shifted`, with all of them taken as independent."""
    value = reference.value - np.mean([estimate.value for estimate in shifted])
    variance = reference.standard_error**2 + sum(estimate.standard_error**2 for estimate in shifted) / len(shifted) ** 2
    smallest = min((reference, *shifted), key=lambda estimate: estimate.unit_count)
    return Estimate(
        float(value), float(np.sqrt(variance)), smallest.unit_count, smallest.effective_count, smallest.resampled
    )


def estimate_auc(positives: Cases, negatives: Cases) -> Estimate:
    """Return the AUC with DeLong's error at the effective sample sizes, or the cluster bootstrap's if it is larger."""
    auc, positive_term, negative_term = compute_delong_terms(positives.sorted_scores, negatives.sorted_scores)
    variance = positive_term * positives.autocorrelation_time + negative_term * negatives.autocorrelation_time
    effective_count = min(positives.effective_count, negatives.effective_count)
    if auc in (0, 1):
        effective_count = _compute_separated_sample_size(positives, negatives, effective_count)
    units = {positives.resampling_unit, negatives.resampling_unit} - {CASES}
    if not units:
        return _make_case_estimate(auc, variance, effective_count, positives, negatives)
    # Only a session can contain both classes, so other clusters get disjoint indices.
    positive_clusters, negative_clusters = (
        clusters + (unit != SESSIONS) * side * _MAX_CLUSTER_COUNT
        for side, (unit, clusters) in enumerate((positives.clusters, negatives.clusters), start=1)
    )
    wins, positive_counts, negative_counts = count_wins_by_cluster(
        positives, positive_clusters, negatives, negative_clusters
    )
    cluster_count = int(min(np.count_nonzero(positive_counts), np.count_nonzero(negative_counts)))
    if np.any(positive_counts * negative_counts):
        weights = _draw_bootstrap_weights(len(wins), 0)
    else:
        weights = np.empty((DRAW_COUNT, len(wins)))
        for seed, is_member in enumerate((positive_counts > 0, negative_counts > 0)):
            weights[:, is_member] = _draw_bootstrap_weights(np.count_nonzero(is_member), seed)
    pair_counts = (weights @ positive_counts) * (weights @ negative_counts)
    draws = np.einsum("dc,dc->d", weights @ wins, weights)[pair_counts > 0] / pair_counts[pair_counts > 0]
    # At an AUC of 0 the draws vary only through the width of the rank bins.
    standard_error = _compute_bootstrap_error(draws, cluster_count, variance) if auc else 0.0
    return Estimate(auc, standard_error, cluster_count, effective_count, " and ".join(sorted(units)))


def estimate_mean(cases: Cases) -> Estimate:
    """Return the mean score of `cases`, such as an alarm rate, with its error from the units of `estimate_auc`."""
    mean = float(cases.scores.mean())
    variance = float(cases.scores.var() / len(cases.scores)) * cases.autocorrelation_time
    if cases.resampling_unit == CASES:
        return _make_case_estimate(mean, variance, cases.effective_count, cases)
    unit, clusters = cases.clusters
    counts = np.bincount(clusters)
    sums, counts = np.bincount(clusters, cases.scores)[counts > 0], counts[counts > 0]
    weights = _draw_bootstrap_weights(len(counts), 0)
    standard_error = _compute_bootstrap_error((weights @ sums) / (weights @ counts), len(counts), variance)
    return Estimate(mean, standard_error, len(counts), cases.effective_count, unit)


def count_wins_by_cluster(
    positives: Cases, positive_clusters: NDArray[Any], negatives: Cases, negative_clusters: NDArray[Any]
) -> tuple[Floats, Floats, Floats]:
    """Return the Mann-Whitney count of each pair of clusters, and each cluster's positive and negative count.

    Scores are binned by rank where the classes overlap, which is exact for up to 512 scores there.
    """
    is_used = np.bincount(np.concatenate([positive_clusters, negative_clusters])) > 0
    row_by_cluster, row_count = np.cumsum(is_used) - 1, np.count_nonzero(is_used)
    high, low = positives.sorted_scores, negatives.sorted_scores
    overlap_parts = [high[: high.searchsorted(low[-1], "right")], low[low.searchsorted(high[0]) :], low[-1:]]
    overlap = np.sort(np.concatenate(overlap_parts), kind="stable")  # merges the sorted runs
    quantiles = overlap[np.linspace(0, len(overlap) - 1, _RANK_BIN_COUNT).astype(int)]
    edges = np.unique(np.append(quantiles, np.nextafter(high[0], -np.inf)))
    bin_count = len(edges) + 1

    def compute_histograms(cases: Cases, clusters: NDArray[Any]) -> Floats:
        bin_sizes = np.diff(cases.sorted_scores.searchsorted(edges, "right"), prepend=0, append=len(clusters))
        cells = row_by_cluster[clusters[cases.score_order]] * bin_count + np.repeat(np.arange(bin_count), bin_sizes)
        return np.bincount(cells, minlength=row_count * bin_count).reshape(row_count, bin_count).astype(float)

    high_bins = compute_histograms(positives, positive_clusters)
    low_bins = compute_histograms(negatives, negative_clusters)
    return high_bins @ (low_bins.cumsum(axis=1) - low_bins / 2).T, high_bins.sum(axis=1), low_bins.sum(axis=1)


def _compute_separated_sample_size(positives: Cases, negatives: Cases, effective_count: int) -> int:
    """Return the sample size for the interval of perfectly separated classes.

    Drift within a class matters only if it can cross the margin between them. By Cantelli's inequality, a margin of
    k standard deviations lowers that probability by 1 + k², which raises `effective_count` up to the case count.
    """
    high, low = standardise_scores(positives.sorted_scores, negatives.sorted_scores)
    margin = max(high[0] - low[-1], low[0] - high[-1])  # in units of sqrt((var(high) + var(low)) / 2)
    return int(min(effective_count * (1 + margin**2 / 2), len(high), len(low)))


def _make_case_estimate(value: float, variance: float, effective_count: int, *classes: Cases) -> Estimate:
    is_autocorrelated = any(cases.autocorrelation_time > 1 for cases in classes)
    unit = AUTOCORRELATED_CASES if is_autocorrelated else CASES
    return Estimate(value, float(np.sqrt(variance)), effective_count, effective_count, unit)


@functools.lru_cache(maxsize=16)
def _draw_bootstrap_weights(cluster_count: int, seed: int) -> Floats:
    """Return how often each cluster is drawn in each bootstrap sample, as [draw, cluster]."""
    probabilities = np.full(cluster_count, 1 / cluster_count)
    return np.random.default_rng(seed).multinomial(cluster_count, probabilities, DRAW_COUNT).astype(float)


def _compute_bootstrap_error(draws: Floats, cluster_count: int, min_variance: float) -> float:
    # The bootstrap variance of n clusters is biased by (n - 1) / n, and few clusters can agree by chance.
    if cluster_count < 2:
        return np.nan
    return float(np.sqrt(max(draws.var() * cluster_count / (cluster_count - 1), min_variance)))
