"""The parallel code phase search, which proposes one candidate per satellite."""

import functools
import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.simd import HALF_LANES
from gnssrx.receiver.acquisition.search_kernel import (
    SearchBuffers,
    allocate_search_buffers,
    get_power_map,
    search_bins,
)
from gnssrx.receiver.acquisition.snapshot import CodePeriods, compute_code_spectrum
from gnssrx.receiver.fft import get_fft_plan
from gnssrx.signals.signal import Signal

# A false candidate costs only its verification, so a longer search can afford more of them.
_CANDIDATE_FALSE_ALARM_PER_ACCUMULATION = 0.02
_SQUARING_LOSS_EXPONENT = 1.25  # half the coherent time takes 2^1.25 times the accumulations
_per_thread = threading.local()


class IntegrationConfig(NamedTuple):
    """The coherent integration time and the number of non-coherent accumulations, for a signal that allows them."""

    coherent_s: float
    noncoherent_count: int

    def adapt(self, signal: Signal) -> tuple[int, int]:
        """Return the coherent periods and the accumulations that give `signal` about the same sensitivity."""
        max_periods = 1 if signal.secondary_code else max(signal.symbol_periods // 2, min(signal.symbol_periods, 2))
        coherent_periods = min(max(round(self.coherent_s / signal.code_period_s), 1), max_periods)
        shortfall = self.coherent_s / (coherent_periods * signal.code_period_s)
        count = max(round(self.noncoherent_count * shortfall**_SQUARING_LOSS_EXPONENT), 1)
        return coherent_periods, 2 * count if signal.has_pilot else count  # a pilot has half the power


SHORT_INTEGRATION = IntegrationConfig(0.004, 1)  # finds GPS at 40 dB-Hz
MEDIUM_INTEGRATION = IntegrationConfig(0.004, 4)  # 36 dB-Hz, and tolerates an unknown code rate
LONG_INTEGRATION = IntegrationConfig(0.01, 4)  # 32 dB-Hz


class Candidate(NamedTuple):
    satellite: str
    doppler_hz: float
    lag_points: int
    lag_time_s: float  # when the code had that lag
    cell_count: int  # that it was selected from


@functools.cache
def compute_detection_threshold(false_alarm: float, cell_count: float, noncoherent_count: int) -> float:
    """Return the level, in units of one accumulation's noise, that some noise cell exceeds with `false_alarm`.

    A cell of n accumulations is gamma distributed: P(cell > x) = exp(-x) (1 + x + ... + x^(n-1) / (n-1)!).
    """
    base = math.log(cell_count / false_alarm)
    level = base + noncoherent_count
    for _ in range(30):
        level = base + math.log(sum(level**k / math.factorial(k) for k in range(noncoherent_count)))
    return level


class Search:
    """The spectra of a snapshot for one integration, shared by all satellites of a signal and by all threads."""

    def __init__(self, periods: CodePeriods, integration: IntegrationConfig) -> None:
        period_count, period_points = periods.points.shape
        coherent_periods, noncoherent_count = integration.adapt(periods.signal)
        coherent_periods = min(coherent_periods, period_count)
        self.periods, self.noncoherent_count = periods, min(noncoherent_count, period_count // coherent_periods)
        self.coherent_s = coherent_periods * periods.signal.code_period_s
        # Zero padding puts Doppler bins at most 2 / (3 T) apart. Every `bins_per_line`-th line of the long spectrum
        # is then the spectrum of the periods folded at one Doppler. A secondary code's sign changes widen the peak in
        # Doppler, so bins 1 / T apart lose only 0.5 dB more.
        bins_per_line = 1 if periods.signal.secondary_code else math.ceil(1.5 * coherent_periods)
        self.bin_hz = 1 / periods.signal.code_period_s / bins_per_line
        line_count, forward = bins_per_line * period_points, get_fft_plan(1, bins_per_line * period_points)
        self._spectra = np.empty((self.noncoherent_count, 2, line_count + HALF_LANES), np.float32)
        for index, spectrum in enumerate(self._spectra):
            points = periods.points[index * coherent_periods : (index + 1) * coherent_periods].ravel()
            forward.input_array[0, : len(points)], forward.input_array[0, len(points) :] = points, 0
            forward.execute()
            spectrum[0, :line_count], spectrum[1, :line_count] = forward.output_array.real, forward.output_array.imag
        self._spectra[..., line_count:] = self._spectra[..., :HALF_LANES]

    def get_bin(self, doppler_hz: float) -> int:
        return round((doppler_hz - self.periods.centre_hz) / self.bin_hz)

    def get_doppler_hz(self, bin_index: float) -> float:
        return self.periods.centre_hz + bin_index * self.bin_hz

    def _search_bins(
        self, satellite: str, first_bin: int, bin_count: int, code_bias_chips_s: float
    ) -> tuple[SearchBuffers, tuple[float, int, int]]:
        """Return this thread's buffers, and the level, bin index and lag of the highest cell."""
        code_spectrum, cache = compute_code_spectrum(satellite), vars(_per_thread)
        if (key := str(len(code_spectrum))) not in cache:
            cache[key] = allocate_search_buffers(len(code_spectrum))
        points_per_chip_s = self.periods.points_per_chip * self.coherent_s
        points_per_hz = points_per_chip_s / self.periods.signal.cycles_per_chip
        drift_points = self.get_doppler_hz(first_bin) * points_per_hz + code_bias_chips_s * points_per_chip_s
        return cache[key], search_bins(
            self._spectra, code_spectrum, first_bin, bin_count, drift_points, self.bin_hz * points_per_hz, cache[key]
        )

    def compute_map(
        self, satellite: str, first_bin: int, bin_count: int, code_bias_chips_s: float
    ) -> NDArray[np.float32]:
        """Return the power by lag and bin. `bin_count` is 8 or 16."""
        return get_power_map(self._search_bins(satellite, first_bin, bin_count, code_bias_chips_s)[0], bin_count)

    def find_candidate(
        self, satellite: str, range_hz: tuple[float, float], code_bias_chips_s: float
    ) -> Candidate | None:
        """Return the satellite's best cell in `range_hz` of Doppler, if it is clearly above the noise."""
        first_bin, last_bin = map(self.get_bin, range_hz)
        bin_count = last_bin + 1 - first_bin
        level, best_bin, lag_points = self._search_bins(satellite, first_bin, bin_count, code_bias_chips_s)[1]
        cell_count = bin_count * self.periods.points.shape[1]
        false_alarm = _CANDIDATE_FALSE_ALARM_PER_ACCUMULATION * self.noncoherent_count
        if level < compute_detection_threshold(false_alarm, cell_count, self.noncoherent_count):
            return None
        doppler_hz = self.get_doppler_hz(first_bin + best_bin)
        return Candidate(satellite, doppler_hz, lag_points, self.coherent_s / 2, cell_count)
