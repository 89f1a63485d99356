"""Search for a second correlation peak of satellites that are already tracked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.receiver.acquisition.carrier_fit import fit_carrier
from gnssrx.receiver.acquisition.fft_search import (
    LONG_INTEGRATION,
    MEDIUM_INTEGRATION,
    Candidate,
    Search,
    compute_detection_threshold,
)
from gnssrx.receiver.acquisition.refinement import correlate_parts, despread_candidate, verify_and_refine_candidate
from gnssrx.receiver.acquisition.search_kernel import MAX_MAP_BIN_COUNT
from gnssrx.receiver.acquisition.snapshot import CodePeriods, Snapshot, compute_code_points, get_part_count
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.frontend.prefix_sums import generate_carrier
from gnssrx.receiver.frontend.spectrum import average_frames
from gnssrx.signals.registry import get_signal

MIN_SEPARATION_CHIPS, MIN_SEPARATION_HZ = 1.25, 35.0
_MIN_RELATIVE_POWER_DB = -18.0  # the side lobes of a C/A code lie at -24 dB
_FALSE_ALARM = 1e-5  # for one satellite and one search
_MIN_LEAD = 1.5  # side lobes, other codes and a jammer's lines raise many peaks alike, and a second signal only one
_CROSS_CORRELATION_MARGIN_DB = 15.0  # C/A codes correlate at up to -21 dB, and noise adds to that
_MIN_TRACKED_PEAK_TO_NOISE = 2.5
_DOPPLER_HALF_RANGE_HZ = 1500
_COARSE_BIN_HZ = 200  # half as many of such bins cover the survey's range
_SEARCH_DURATION_S = 0.0405
_GAIN_POLYNOMIAL_DEGREE = 2


class TrackedSignal(NamedTuple):
    """A channel's NCOs. `start_s` is a code start, from the chunk's first sample."""

    satellite: str
    start_s: float
    doppler_hz: float
    code_bias_chips_s: float
    cn0_dbhz: float

    def locate(self, periods: CodePeriods) -> Candidate:
        lag_points = round((self.start_s - periods.start_s) * periods.point_rate_hz) % periods.points.shape[1]
        return Candidate(self.satellite, self.doppler_hz, lag_points, 0.0, 1)


class SecondPeak(NamedTuple):
    """Relative to the tracked peak; a positive delay is later. All are NaN if the search found none."""

    delay_chips: float = math.nan
    doppler_offset_hz: float = math.nan
    relative_power_db: float = math.nan


def survey_second_peaks(snapshot: Snapshot, signals: Sequence[TrackedSignal]) -> dict[str, SecondPeak]:
    """Search all code phases, within 500 Hz or more of each signal. One whose own peak is absent is left out."""
    snapshot, searches, peaks = snapshot.slice(0, _SEARCH_DURATION_S), {}, {}
    for tracked in signals:
        if (signal := get_signal(tracked.satellite)) not in searches:
            periods = snapshot.get_periods(signal)
            integration = MEDIUM_INTEGRATION if signal.has_pilot else LONG_INTEGRATION
            searches[signal] = Search(periods, integration) if periods.is_searchable else None
        if (search := searches[signal]) and (peak := _survey_satellite(search, tracked)):
            is_false = any(_may_be_cross_correlation(peak, tracked, other, search) for other in signals)
            peaks[tracked.satellite] = SecondPeak() if is_false else peak
    return peaks


def _may_be_cross_correlation(peak: SecondPeak, tracked: TrackedSignal, other: TrackedSignal, search: Search) -> bool:
    """A far stronger satellite raises peaks at its own Doppler, modulo the repetition rate of the code."""
    period_s = search.periods.signal.code_period_s
    offset_lines = (tracked.doppler_hz + peak.doppler_offset_hz - other.doppler_hz) * period_s
    is_on_line = abs((offset_lines + 0.5) % 1 - 0.5) < period_s / search.coherent_s
    is_far_stronger = other.cn0_dbhz > tracked.cn0_dbhz + peak.relative_power_db + _CROSS_CORRELATION_MARGIN_DB
    return other is not tracked and is_on_line and is_far_stronger


def _survey_satellite(search: Search, tracked: TrackedSignal) -> SecondPeak | None:
    periods, noise = search.periods, search.noncoherent_count
    centre = (MAX_MAP_BIN_COUNT // 2 if search.bin_hz >= _COARSE_BIN_HZ else MAX_MAP_BIN_COUNT) // 2
    first_bin = search.get_bin(tracked.doppler_hz) - centre
    power = search.compute_map(tracked.satellite, first_bin, 2 * centre, tracked.code_bias_chips_s)
    scales = noise / np.maximum(average_frames(power), np.float32(1e-20))
    half_width = round(MIN_SEPARATION_CHIPS * periods.points_per_chip)

    def remove_peak(lag: int) -> NDArray[np.float32]:
        lags = np.arange(lag - half_width, lag + half_width + 1) % len(power)
        cells, power[lags] = power[lags], 0
        return cells

    tracked_lag = tracked.locate(periods).lag_points
    tracked_power = remove_peak(tracked_lag)[half_width - 1 : half_width + 2, centre - 1 : centre + 2].max()
    if tracked_power * scales[centre] < _MIN_TRACKED_PEAK_TO_NOISE * noise:
        return None
    levels = power * scales
    lag, bin_index = divmod(int(levels.argmax()), 2 * centre)
    if levels[lag, bin_index] < compute_detection_threshold(_FALSE_ALARM, power.size, noise):
        return SecondPeak()
    noise_power = noise / scales.max()  # the bin that the signals raise least
    relative_power_db = 10 * math.log10((power[lag, bin_index] - noise_power) / (tracked_power - noise_power))
    remove_peak(lag)
    if levels[lag, bin_index] < _MIN_LEAD * (power * scales).max() or relative_power_db < _MIN_RELATIVE_POWER_DB:
        return SecondPeak()
    delay_chips = periods.signal.wrap_chips((lag - tracked_lag) / periods.points_per_chip)
    return SecondPeak(delay_chips, search.get_doppler_hz(first_bin + bin_index) - tracked.doppler_hz, relative_power_db)


def cancel_signal(periods: CodePeriods, tracked: TrackedSignal) -> CodePeriods:
    """Return `periods` without a tracked signal, but with anything at another delay or Doppler.

    The signal is fitted as three replicas a point apart, which model its fractional delay and the front end's filter.
    Their gains may change only slowly, so a second signal at the same delay and 50 Hz away remains.
    """
    candidate, part_count = tracked.locate(periods), get_part_count(periods.signal)
    despread = despread_candidate(periods, candidate, tracked.code_bias_chips_s)
    period_points, centre_lag = periods.points.shape[1], round(float(despread.lags.mean()))
    part_points, count = period_points // part_count, len(despread.prompts)
    cycles_per_part, signs, _ = fit_carrier(despread.prompts, periods.signal, part_count, is_tracked=True)
    modulation = signs * np.exp(2j * np.pi * cycles_per_part * np.arange(count))
    first_point = despread.first_point + centre_lag
    correlations = correlate_parts(despread.baseband, tracked.satellite, first_point - 1, part_points, (count, 3))
    replicas = np.stack([np.roll(compute_code_points(tracked.satellite), lag) for lag in (-1, 0, 1)])
    gains = np.linalg.solve(replicas @ replicas.T / part_count, (correlations / modulation[:, None]).T).T
    basis = np.vander(np.linspace(-1, 1, count), _GAIN_POLYNOMIAL_DEGREE + 1)
    gains = basis @ np.linalg.lstsq(basis, gains)[0] * modulation[:, None]

    parts = replicas.reshape(3, part_count, part_points).astype(np.complex64).transpose(1, 0, 2)
    model = (
        (gains.astype(np.complex64).reshape(-1, part_count, 3).transpose(1, 0, 2) @ parts).transpose(1, 0, 2).ravel()
    )
    carrier = generate_carrier(periods.centre_hz - tracked.doppler_hz, periods.point_rate_hz, periods.points.size)
    # What lies outside the signal's whole periods is left out.
    points, start = np.zeros(periods.points.size, np.complex64), candidate.lag_points + centre_lag
    span = slice(max(start, 0), min(start + len(model), len(points)))
    model = model[span.start - start : span.stop - start]
    points[span] = periods.points.ravel()[span] - (model * carrier[span] if len(carrier) else model)
    return periods._replace(points=points.reshape(periods.points.shape))


def acquire_second_peak(snapshot: Snapshot, tracked: TrackedSignal) -> Acquisition | None:
    """Cancel the tracked signal, and search what remains for the same code."""
    signal = get_signal(tracked.satellite)
    if not (periods := snapshot.get_periods(signal)).is_searchable:
        return None
    residual = cancel_signal(periods, tracked)
    range_hz = tracked.doppler_hz - _DOPPLER_HALF_RANGE_HZ, tracked.doppler_hz + _DOPPLER_HALF_RANGE_HZ
    search = Search(residual, LONG_INTEGRATION)
    candidate = search.find_candidate(tracked.satellite, range_hz, tracked.code_bias_chips_s)
    if not candidate or not (found := verify_and_refine_candidate(residual, candidate, tracked.code_bias_chips_s)):
        return None
    delay_chips = signal.wrap_chips(found.code_phase_chips - tracked.start_s * signal.chip_rate_hz)
    is_separate = (
        abs(delay_chips) > MIN_SEPARATION_CHIPS or abs(found.doppler_hz - tracked.doppler_hz) > MIN_SEPARATION_HZ
    )
    return found if is_separate and found.cn0_dbhz > tracked.cn0_dbhz + _MIN_RELATIVE_POWER_DB else None
