"""The cross-ambiguity function (CAF) of one satellite: correlation power over Doppler and code phase.

Unlike the acquisition search, the correlation is linear, so that each code phase integrates whole code periods.
Coherent intervals are aligned with the data symbols or the secondary code, whose sign changes would split the peak.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.receiver.acquisition.snapshot import compute_code_points
from gnssrx.receiver.fft import get_fft_plan
from gnssrx.signals.registry import get_signal
from gnssrx.signals.signal import Signal

_BATCH_ROWS = 2
_ALIGNMENT_DOPPLER_COUNT = 33


class Intervals(NamedTuple):
    """The coherent intervals: `periods[interval, n]` are indices of code periods, and `signs` are their signs."""

    periods: NDArray[np.int64]
    signs: NDArray[np.float32]


def count_period_points(signal: Signal, points_per_chip: float) -> int:
    """The smallest power of two that gives a code period of `signal` at least `points_per_chip`."""
    return 1 << math.ceil(math.log2(points_per_chip * signal.code_length_chips))


def count_required_periods(signal: Signal, coherent_periods: int, noncoherent_count: int) -> int:
    """The code periods that the intervals span at their least favourable alignment."""
    return max(
        int(_list_intervals(signal, coherent_periods, noncoherent_count, phase).periods[-1, -1]) + 1
        for phase in range(_count_phases(signal))
    )


def count_available_intervals(signal: Signal, coherent_periods: int, max_count: int, period_count: int) -> int:
    """The largest number of intervals, up to `max_count`, that always fit in `period_count` code periods."""
    counts = range(max_count, 0, -1)
    return next((n for n in counts if count_required_periods(signal, coherent_periods, n) <= period_count), 0)


def _count_phases(signal: Signal) -> int:
    return len(signal.secondary_code) or signal.symbol_periods


def _list_intervals(signal: Signal, coherent_periods: int, noncoherent_count: int, phase: int) -> Intervals:
    """The first intervals, if period 0 is period `phase` of its data symbol or secondary code."""
    if signal.has_pilot:
        starts = np.arange(noncoherent_count) * coherent_periods
    else:
        per_symbol = signal.symbol_periods // coherent_periods
        symbols, positions = np.divmod(np.arange(noncoherent_count + per_symbol), per_symbol)
        starts = symbols * signal.symbol_periods + positions * coherent_periods - phase % signal.symbol_periods
        starts = starts[starts >= 0][:noncoherent_count]
    periods = starts[:, None] + np.arange(coherent_periods)
    return Intervals(periods, np.array(signal.secondary_code or (1,), np.float32).take(periods + phase, mode="wrap"))


class CafCorrelator:
    """Computes the CAF of one satellite from baseband points, at `period_points` per nominal code period."""

    def __init__(self, satellite: str, period_points: int) -> None:
        self._signal, self._period_points = get_signal(satellite), period_points
        self.point_rate_hz = period_points / self._signal.code_period_s
        self._replica = compute_code_points(satellite, period_points)
        self._replica_spectrum = np.fft.fft(self._replica, 2 * period_points).conj().astype(np.complex64)

    def compute_power(
        self,
        points: NDArray[np.complex64],
        dopplers_hz: NDArray[np.float64],
        coherent_periods: int,
        noncoherent_count: int,
    ) -> NDArray[np.float32]:
        """Return `power[Doppler, lag in points]` at the time of point 0, with a mean of 1.

        Args:
            points: One code period more than `count_required_periods`.
            dopplers_hz: The Doppler of each row, in increasing order.
            coherent_periods: The code periods in one coherent integration.
            noncoherent_count: The number of coherent integrations that are added in power.
        """
        signal = self._signal
        phases = range(_count_phases(signal) if coherent_periods > 1 else 1)
        hypotheses = [_list_intervals(signal, coherent_periods, noncoherent_count, phase) for phase in phases]
        intervals = hypotheses[0]
        if len(hypotheses) > 1:
            intervals = self._align_intervals(points, dopplers_hz, hypotheses)
        power = self._correlate(points, dopplers_hz, intervals)
        return power / (power.mean() or np.float32(1))

    def _compute_starts(self, periods: NDArray[np.int64], doppler_hz: float) -> NDArray[np.int64]:
        """The first point of each period, which code Doppler moves."""
        return np.rint(periods * (self._period_points / (1 + doppler_hz / self._signal.carrier_hz))).astype(np.int64)

    def _compute_carrier(self, indices: NDArray[np.int64], doppler_hz: float) -> NDArray[np.complex64]:
        angles = (-2 * np.pi * (doppler_hz / self.point_rate_hz * indices % 1)).astype(np.float32)
        return np.asarray(np.cos(angles) + np.complex64(1j) * np.sin(angles))

    def _correlate(
        self, points: NDArray[np.complex64], dopplers_hz: NDArray[np.float64], intervals: Intervals
    ) -> NDArray[np.float32]:
        length = 2 * self._period_points
        forward, inverse = get_fft_plan(_BATCH_ROWS, length), get_fft_plan(_BATCH_ROWS, length, inverse=True)
        power = np.zeros((len(dopplers_hz), self._period_points), np.float32)
        for row, doppler_hz in zip(power, dopplers_hz.tolist(), strict=True):
            carrier = self._compute_carrier(np.arange(length), doppler_hz)
            starts = self._compute_starts(intervals.periods, doppler_hz)
            weights = intervals.signs * self._compute_carrier(starts, doppler_hz)
            for first in range(0, len(starts), _BATCH_ROWS):
                batch = slice(first, first + _BATCH_ROWS)
                _fold_periods(points, starts[batch], weights[batch], carrier, forward.input_array)
                forward.execute()
                np.multiply(forward.output_array, self._replica_spectrum, out=inverse.input_array)
                inverse.execute()
                _add_power(inverse.output_array.view(np.float32), row)
        return power

    def _align_intervals(
        self, points: NDArray[np.complex64], dopplers_hz: NDArray[np.float64], hypotheses: list[Intervals]
    ) -> Intervals:
        """Find the strongest peak with single periods, and return the hypothesis that gives it the most power."""
        period_count = max(int(intervals.periods[-1, -1]) for intervals in hypotheses) + 1
        periods, step_hz = np.arange(period_count), 0.5 / self._signal.code_period_s
        coarse_hz = np.arange(dopplers_hz[0], dopplers_hz[-1] + step_hz, step_hz)
        coherent_periods = hypotheses[0].periods.shape[1]
        search_periods = periods[: max(period_count // 4, 2 * coherent_periods), None]
        power = self._correlate(points, coarse_hz, Intervals(search_periods, np.ones(search_periods.shape, np.float32)))
        row, lag = np.unravel_index(power.argmax(), power.shape)

        indices = self._compute_starts(periods, coarse_hz[row])[:, None] + lag + np.arange(self._period_points)
        prompts = (points.take(indices, mode="clip") * self._compute_carrier(indices, coarse_hz[row])) @ self._replica
        cycles = np.linspace(-0.5, 0.5, max(_ALIGNMENT_DOPPLER_COUNT, 4 * coherent_periods))
        phasors = np.exp(-2j * np.pi * np.outer(np.arange(coherent_periods), cycles))
        return max(
            hypotheses,
            key=lambda each: np.square(np.abs((prompts[each.periods] * each.signs) @ phasors)).sum(axis=0).max(),
        )


@kernel
def _fold_periods(
    points: NDArray[np.complex64],
    starts: NDArray[np.int64],
    weights: NDArray[np.complex64],
    carrier: NDArray[np.complex64],
    rows: NDArray[np.complex64],
) -> None:
    """Each row becomes `carrier` times the weighted sum of the windows at its `starts`. Rows without starts are 0."""
    for index in range(len(rows)):
        row = rows[index]
        for n in range(len(row)):
            row[n] = 0
        if index < len(starts):
            for period in range(starts.shape[1]):
                window, weight = points[starts[index, period] :][: len(row)], weights[index, period]
                for n in range(len(window)):
                    row[n] += weight * window[n]
            for n in range(len(row)):
                row[n] *= carrier[n]


@kernel
def _add_power(correlations: NDArray[np.float32], power: NDArray[np.float32]) -> None:
    """Add the squared magnitudes of the first lags in each row of interleaved `correlations` to `power`."""
    for index in range(len(correlations)):
        row = correlations[index]
        for lag in range(len(power)):
            power[lag] += row[2 * lag] * row[2 * lag] + row[2 * lag + 1] * row[2 * lag + 1]
