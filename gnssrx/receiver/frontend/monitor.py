"""The always-on monitor: a chunk's spectrum, and the statistics that show whether it needs classification."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.core.recording import Samples
from gnssrx.receiver.frontend.segments import Segments, extract_segments
from gnssrx.receiver.frontend.spectrum import BINS, count_passband_bins, transform_frames

SHORT_FFT_SIZE = 16
MAX_STATIONARY_KURTOSIS = 2.5  # spectral kurtosis of noise is 2, or up to 2.2 for real samples
MIN_LINE_RATIO = 4.0  # over the passband level; the main lobe of a noiseless C/A signal reaches 2.4

_LONG_FRAME_COUNT = 32
_SHORT_FRAME_COUNT = 256


class Measurement(NamedTuple):
    """The statistics of one chunk. `long_frames` and `short_frames` are the segments behind them."""

    spectrum: NDArray[np.float32]
    kurtosis: float
    spectral_kurtosis: float
    spectral_peak_ratio: float
    long_frames: Segments
    short_frames: Segments

    @property
    def is_anomalous(self) -> bool:
        """Whether the chunk differs from stationary noise with a smooth spectrum."""
        return self.spectral_kurtosis > MAX_STATIONARY_KURTOSIS or self.spectral_peak_ratio > MIN_LINE_RATIO


def measure_chunk(samples: Samples, rate_hz: float) -> Measurement:
    """Estimate the spectrum (Welch) and statistics of at least `BINS` `samples` at `rate_hz`.

    Long frames resolve lines and slow sweeps. Short frames resolve fast sweeps, and their number catches rare pulses.
    """
    long = extract_segments(samples, _LONG_FRAME_COUNT, BINS)
    short = extract_segments(samples, _SHORT_FRAME_COUNT, SHORT_FFT_SIZE)
    spectrum, spectral_kurtosis, peak_ratio = _compute_statistics(
        transform_frames(long.values, BINS),
        transform_frames(short.values, SHORT_FFT_SIZE),
        count_passband_bins(rate_hz, BINS),
        long.power,
    )
    if samples.shape[1] == 1:
        spectrum = 2 * spectrum[BINS // 2 :]
    return Measurement(spectrum, long.kurtosis, spectral_kurtosis, peak_ratio, long, short)


@kernel
def _compute_statistics(
    long_ffts: NDArray[np.float32], short_ffts: NDArray[np.float32], passband_bins: int, power: float
) -> tuple[NDArray[np.float32], float, float]:
    """Return the centred spectrum with a sum of `power`, the larger spectral kurtosis, and the spectral peak ratio."""
    sums, square_sums = np.empty(BINS, np.float32), np.empty(BINS, np.float32)
    spectral_kurtosis = 0.0
    for ffts in (short_ffts, long_ffts):
        frame_count, fft_size = ffts.shape[0], ffts.shape[1] // 2
        for k in range(BINS):
            sums[k] = square_sums[k] = 0
        rows = ffts.reshape(-1, 2 * BINS)  # several short frames per row, so that the loop vectorises
        for row in range(len(rows)):
            for k in range(BINS):
                cell = rows[row, 2 * k] * rows[row, 2 * k] + rows[row, 2 * k + 1] * rows[row, 2 * k + 1]
                sums[k] += cell
                square_sums[k] += cell * cell
        for k in range(BINS - 1, fft_size - 1, -1):
            sums[k - fft_size] += sums[k]
            square_sums[k - fft_size] += square_sums[k]
        # Each bin counts in proportion to its power, so the filter's stopband has no influence.
        weighted, total = np.float32(0), np.float32(0)
        for k in range(fft_size):
            weighted += square_sums[k] / (sums[k] + np.float32(1e-20))
            total += sums[k]
        if frame_count * weighted > spectral_kurtosis * total:
            spectral_kurtosis = frame_count * weighted / total

    # The passband level is the highest geometric mean of `passband_bins` adjacent bins.
    spectrum, logs = np.empty(BINS, np.float32), square_sums
    scale = np.float32(power / (BINS * len(long_ffts)))
    max_log = max_window_sum = -math.inf
    for k in range(BINS):
        spectrum[(k + BINS // 2) % BINS] = sums[k] * scale
        logs[k] = math.log(sums[k] + np.float32(1e-20))
        max_log = logs[k] if logs[k] > max_log else max_log
    window_sum = 0.0
    for k in range(BINS + passband_bins):
        window_sum += logs[k % BINS]
        if k >= passband_bins:
            window_sum -= logs[k - passband_bins]
            max_window_sum = window_sum if window_sum > max_window_sum else max_window_sum
    return spectrum, spectral_kurtosis, math.exp(max_log - max_window_sum / passband_bins)
