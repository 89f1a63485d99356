"""Assignment of correlation peaks to two self-consistent solutions, by RANSAC on pseudorange and Doppler residuals.

A hypothesis is a position, clock bias, velocity and clock drift. All systems share the clock, as they do in a software
receiver. The pair of hypotheses with the lowest truncated cost over all peaks defines the two groups.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.ephemeris import EphemerisTable, NavigationData
from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.measurements.record import RangeMeasurements
from gnssrx.navigation.pvt.geometry import (
    MIN_SATELLITE_COUNT,
    SatelliteGeometry,
    build_geometry,
    resolve_ephemeris_index,
)
from gnssrx.navigation.pvt.least_squares import compute_norm, solve_linear
from gnssrx.navigation.pvt.orbits import EARTH_RATE_RAD_S

type Mask = NDArray[np.bool_]

MIN_RESOLVED_SEPARATION_M = 440.0
"""1.5 chips. Closer peaks of one satellite merge, and bias each other's pseudorange."""

_HYPOTHESIS_COUNT = 256
_FIRST_CANDIDATE_COUNT = 24
_TWO_PEAK_SAMPLING_WEIGHT = 4.0
_SEARCH_INTERVAL_EPOCHS = 10
_ZENITH_DELAY_M, _ZENITH_DELAY_SIGMA_M = 4.0, 3.0  # ionosphere plus troposphere, which a spoofer may omit
_RANGE_SIGMA_M, _RANGE_RATE_SIGMA_M_S = 3.0, 1.0
_MAX_RANGE_COST, _MAX_RATE_COST = 3.5**2, 2.5**2
_INLIER_THRESHOLD_SCALES = (3.0, 1.5)  # of successive refits, because a fit to four peaks is noisy
_MIN_MERGED_SIGMA_M = 5.0


class PeakGroups(NamedTuple):
    """`ranges` has one epoch per solution, so two solutions are adjacent epochs with the same time.

    `source_epoch` indexes the input's epochs. `separation_m` is the median difference of the two solutions'
    pseudoranges over the satellites with two peaks, and NaN at an epoch with one solution.
    """

    ranges: RangeMeasurements
    source_epoch: NDArray[np.intp]
    separation_m: Floats


class _Fit(NamedTuple):
    """One entry per hypothesis. `cost` and `inliers` have one column per peak."""

    state_m: Floats
    cost: Floats
    inliers: Mask


class _EpochPeaks:
    """The peaks of one epoch of `geometry`. `other_peak` indexes each one's counterpart, or itself if it has none."""

    def __init__(self, geometry: SatelliteGeometry, epoch: int) -> None:
        columns = geometry.row[epoch] >= 0
        self.row, self.satellite = geometry.row[epoch, columns], geometry.satellite[epoch, columns]
        self._position_m, self._velocity_m_s = (
            geometry.position_m[epoch, columns],
            geometry.velocity_m_s[epoch, columns],
        )
        self._range_m, self._rate_m_s = geometry.range_m[epoch, columns], geometry.range_rate_m_s[epoch, columns]
        self._variance_m2 = geometry.variance_m2[epoch, columns] + _RANGE_SIGMA_M**2
        self._index = np.arange(len(self.row))
        is_counterpart = (self.satellite[:, None] == self.satellite) & (self._index[:, None] != self._index)
        self.has_two_peaks = is_counterpart.any(axis=1)
        self.other_peak = np.where(self.has_two_peaks, is_counterpart @ self._index, self._index)

    def draw_hypotheses(self, rng: np.random.Generator) -> Floats:
        """Return the exact solutions of random subsets of four peaks, each from another satellite."""
        first_peaks = np.flatnonzero(self._index <= self.other_peak)
        weight = np.where(self.has_two_peaks[first_peaks], _TWO_PEAK_SAMPLING_WEIGHT, 1)
        keys = rng.exponential(size=(_HYPOTHESIS_COUNT, len(first_peaks))) / weight
        peaks = first_peaks[np.argsort(keys, axis=1)[:, :MIN_SATELLITE_COUNT]]
        peaks = np.where(rng.random(peaks.shape) < 0.5, peaks, self.other_peak[peaks])
        state_m = np.zeros((len(peaks), 4))
        for _ in range(6):
            design, residual_m, _ = self._linearise(state_m, peaks)
            state_m += np.nan_to_num(solve_linear(design, residual_m, np.ones(peaks.shape))[0])
        return state_m

    def refine_hypotheses(self, state_m: Floats, inliers: Mask | None = None) -> _Fit:
        """Refit each hypothesis in `state_m` to its inliers, which are found from its residuals unless given."""
        for scale in (*_INLIER_THRESHOLD_SCALES, 1.0):
            design, residual_m, sigma_m = self._linearise(state_m, self._index[None])
            if inliers is not None:
                step_m, _ = solve_linear(design, residual_m, inliers / sigma_m)
                state_m, residual_m = state_m + np.nan_to_num(step_m), residual_m - (design @ step_m[..., None])[..., 0]
            cost = (residual_m / (scale * sigma_m)) ** 2
            is_within_threshold = cost < _MAX_RANGE_COST
            if inliers is not None:
                cost += np.fmin(self._compute_rate_residuals(design, inliers) ** 2, _MAX_RATE_COST)
            inliers = is_within_threshold & self._is_better_peak(np.where(is_within_threshold, cost, np.inf))
        assert inliers is not None
        return _Fit(state_m, np.where(inliers, cost, _MAX_RANGE_COST + _MAX_RATE_COST), inliers)

    def compute_separation_m(self, pair: _Fit) -> Floats:
        """Return the difference of the pseudoranges that the two hypotheses in `pair` predict for each peak.

        It is fitted to satellites with two peaks, because a merged peak draws both hypotheses towards itself.
        """
        design, residual_m, sigma_m = self._linearise(pair.state_m, self._index[None])
        step_m, _ = solve_linear(design, residual_m, (pair.inliers & self.has_two_peaks) / sigma_m)
        residual_m = residual_m - (design @ step_m[..., None])[..., 0]
        return np.asarray(np.abs(residual_m[0] - residual_m[1]))

    def _is_better_peak(self, cost: Floats) -> Mask:
        other_cost = cost[:, self.other_peak]
        return np.asarray((cost < other_cost) | ((cost == other_cost) & (self._index <= self.other_peak)))

    def _linearise(self, state_m: Floats, peaks: NDArray[np.intp]) -> tuple[Floats, Floats, Floats]:
        """Return the design matrix, the pseudorange residuals and their sigmas, for `peaks` at each `state_m`."""
        satellite_m, receiver_m = self._position_m[peaks], state_m[:, None, :3]
        offset_m = receiver_m - satellite_m
        distance_m = compute_norm(offset_m)
        design = np.ones((*distance_m.shape, 4))
        design[..., :3] = offset_m / distance_m[..., None]
        sin_elevation = -np.einsum("hpk,hk->hp", design[..., :3], state_m[:, :3]) / (compute_norm(receiver_m) + 1)
        mapping = 1 / np.maximum(sin_elevation, 0.15)
        cross_m2 = satellite_m[..., 0] * receiver_m[..., 1] - satellite_m[..., 1] * receiver_m[..., 0]
        predicted_m = distance_m + EARTH_RATE_RAD_S / SPEED_OF_LIGHT_M_S * cross_m2 + _ZENITH_DELAY_M * mapping
        sigma_m = np.sqrt(self._variance_m2[peaks] + (_ZENITH_DELAY_SIGMA_M * mapping) ** 2)
        return design, self._range_m[peaks] - state_m[:, 3:] - predicted_m, sigma_m

    def _compute_rate_residuals(self, design: Floats, inliers: Mask) -> Floats:
        observed_m_s = self._rate_m_s + np.einsum("hpk,pk->hp", design[..., :3], self._velocity_m_s)
        rates_m_s, _ = solve_linear(design, observed_m_s, inliers.astype(np.float64))
        return np.asarray(observed_m_s - (design @ rates_m_s[..., None])[..., 0]) / _RANGE_RATE_SIGMA_M_S


def _select_best_pair(fit: _Fit) -> _Fit:
    """Return the two hypotheses that together explain the peaks best, the better single one first."""
    total_cost = fit.cost.sum(axis=1)
    order = np.argsort(total_cost)
    distinct = np.unique(np.packbits(fit.inliers[order], axis=1), axis=0, return_index=True)[1]
    order = order[np.sort(distinct)]
    pair_cost = np.minimum(fit.cost[order[:_FIRST_CANDIDATE_COUNT], None], fit.cost[order]).sum(axis=-1)
    pair = order[np.sort(np.unravel_index(pair_cost.argmin(), pair_cost.shape))]
    return _Fit._make(column[pair] for column in fit)


class _PairSearch:
    """Finds the best pair at successive epochs. While the previous assignment still fits, no search is run."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._previous: tuple[list[str], _Fit] | None = None
        self._reuse_count = 0

    def find_pair(self, peaks: _EpochPeaks) -> _Fit:
        candidates, satellites = [], peaks.satellite.tolist()
        if self._previous and self._previous[0] == satellites:
            previous = self._previous[1]
            candidates.append(fit := peaks.refine_hypotheses(previous.state_m, previous.inliers))
            is_explained = fit.inliers.any(axis=0)[peaks.has_two_peaks].all()
            if (
                is_explained
                and np.array_equal(fit.inliers, previous.inliers)
                and self._reuse_count < _SEARCH_INTERVAL_EPOCHS
            ):
                self._previous, self._reuse_count = (satellites, fit), self._reuse_count + 1
                return fit
        candidates.append(peaks.refine_hypotheses(peaks.draw_hypotheses(self._rng)))
        fit = _select_best_pair(_Fit._make(map(np.concatenate, zip(*candidates, strict=True))))
        self._previous, self._reuse_count = (satellites, fit), 0
        return fit


def _split_peaks(peaks: _EpochPeaks, pair: _Fit, sigma_m: Floats) -> tuple[list[NDArray[np.intp]], float]:
    """Return the rows of each valid solution in `pair` and their separation, and set `sigma_m` of merged peaks."""
    counts = pair.inliers.sum(axis=1)
    is_split = peaks.has_two_peaks & pair.inliers[0] & pair.inliers[1, peaks.other_peak]
    if counts.min() <= MIN_SATELLITE_COUNT or is_split.sum() < MIN_SATELLITE_COUNT:
        return [peaks.row[pair.inliers[counts.argmax()]]] if counts.max() > MIN_SATELLITE_COUNT + 1 else [], np.nan
    separation_m = peaks.compute_separation_m(pair)
    is_merged = ~peaks.has_two_peaks & (separation_m < MIN_RESOLVED_SEPARATION_M)
    sigma_m[peaks.row[is_merged]] = np.hypot(separation_m[is_merged], _MIN_MERGED_SIGMA_M)
    return [peaks.row[inliers] for inliers in pair.inliers], float(np.median(separation_m[is_split]))


@np.errstate(all="ignore")
def group_peaks(ranges: RangeMeasurements, navigation: NavigationData) -> PeakGroups:
    """Group the first and second peaks in `ranges` into one or two solutions per epoch, using `navigation`.

    Two solutions need five peaks each, and four satellites on which they use different peaks. Failing that, an epoch
    has the largest consistent group if that has six peaks, and otherwise the first peaks.
    """
    table = EphemerisTable(navigation)
    ranges = ranges._replace(ephemeris_index=resolve_ephemeris_index(ranges, table))
    geometry, search = build_geometry(ranges, navigation, table), _PairSearch()
    row_starts = np.searchsorted(ranges.epoch, np.arange(len(ranges.time_s) + 1))
    sigma_m = ranges.sigma_m.copy()
    solutions: list[tuple[int, NDArray[np.intp], float]] = []
    for epoch in range(len(ranges.time_s)):
        rows = np.arange(row_starts[epoch], row_starts[epoch + 1])
        groups, separation_m = [rows[ranges.peak_index[rows] == 0]], np.nan
        if ranges.peak_index[rows].any():
            peaks = _EpochPeaks(geometry, epoch)
            if len(set(peaks.satellite)) > MIN_SATELLITE_COUNT:
                consistent_groups, separation_m = _split_peaks(peaks, search.find_pair(peaks), sigma_m)
                groups = consistent_groups or groups
        solutions += [(epoch, group, separation_m) for group in groups]
    source_epoch, row_groups, separations_m = zip(*solutions, strict=True)
    epochs = np.array(source_epoch)
    grouped = ranges._replace(sigma_m=sigma_m).select_rows(np.concatenate(row_groups))
    grouped = grouped._replace(
        time_s=ranges.time_s[epochs],
        gps_ns=ranges.gps_ns[epochs],
        epoch=np.repeat(np.arange(len(epochs)), [len(group) for group in row_groups]),
    )
    return PeakGroups(grouped, epochs, np.array(separations_m))
