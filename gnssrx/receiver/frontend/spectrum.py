"""Spectra and spectrograms of segments, and the noise level in them."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gnssrx.receiver.fft import get_fft_plan

BINS = 256

MIN_PASSBAND_HZ = 2e6
"""No GNSS front end is narrower, so a stationary feature under half as wide is interference."""
MIN_PASSBAND_BINS = 9  # twice the main lobe of the Hann window

_MAX_SORTED_FRAME_COUNT = 1024
_SIGNAL_HALF_WIDTH_HZ = 1e6  # covers the main lobes of BPSK(1) and BOC(1,1)


def compute_frequencies_hz(rate_hz: float, is_complex: bool) -> NDArray[np.float64]:
    """The frequency of each bin of the recorded spectrum, for a sample rate of `rate_hz`."""
    return np.arange(-BINS // 2 if is_complex else 0, BINS // 2, dtype=np.float64) * (rate_hz / BINS)


@functools.cache
def get_hann_window(fft_size: int) -> NDArray[np.float32]:
    """The Hann window, sampled at half-integers so that it is symmetric and has no zero. Its energy is 1."""
    window = np.sin(np.pi * (np.arange(fft_size) + 0.5) / fft_size) ** 2
    return np.asarray(window / np.linalg.norm(window), np.float32)


@functools.cache
def _get_tiled_window(fft_size: int, frame_count: int) -> NDArray[np.float32]:
    return np.tile(get_hann_window(fft_size).repeat(2), (frame_count, 1))


def transform_frames(values: NDArray[np.complex64], fft_size: int) -> NDArray[np.float32]:
    """Cut `values` into frames of `fft_size` samples, and return their windowed FFTs as interleaved I and Q.

    The result is this thread's FFT buffer, valid until the next transform of the same shape.
    """
    plan = get_fft_plan(values.size // fft_size, fft_size)
    window = _get_tiled_window(fft_size, values.size // fft_size)
    np.multiply(values.view(np.float32).reshape(window.shape), window, out=plan.input_array.view(np.float32))
    plan.execute()
    return plan.output_array.view(np.float32)  # type: ignore[no-any-return]


def compute_spectrogram(values: NDArray[np.complex64], fft_size: int) -> NDArray[np.float32]:
    """Return `power[frame, bin]` in FFT order, without silent frames. White noise keeps its power in every bin."""
    squares = np.square(transform_frames(values, fft_size))
    power = squares[:, ::2] + squares[:, 1::2]
    is_silent = power[:, 0] + power[:, -1] == 0
    return power[~is_silent] if is_silent.any() else power


def average_frames(spectrogram: NDArray[np.float32]) -> NDArray[np.float32]:
    """The mean of each bin of `spectrogram`, as a matrix product, which is faster than `mean`."""
    return np.full(len(spectrogram), 1 / len(spectrogram), np.float32) @ spectrogram


def compute_spectral_kurtosis(spectrogram: NDArray[np.float32]) -> float:
    """E[p^2] / E[p]^2 over the frames of `spectrogram`, averaged over bins in proportion to their power."""
    mean = average_frames(spectrogram) + np.float32(1e-20)
    return float((average_frames(spectrogram * spectrogram) / mean).sum() / mean.sum())


def count_passband_bins(rate_hz: float, fft_size: int, min_count: int = MIN_PASSBAND_BINS) -> int:
    """The odd number of bins that span `MIN_PASSBAND_HZ`, and at least `min_count`."""
    return min(max(round(MIN_PASSBAND_HZ / rate_hz * fft_size), min_count), fft_size - 1) | 1


@functools.lru_cache(32)
def _get_median_windows(fft_size: int, width_bins: int) -> tuple[NDArray[np.int64], int]:
    """The bins of circular windows whose centres are `step` bins apart, and that step."""
    step = 1 << max(width_bins.bit_length() - 3, 0)
    bins = (np.arange(fft_size + width_bins) + (step - width_bins) // 2) % fft_size
    return sliding_window_view(bins, width_bins)[:fft_size:step].copy(), step


def apply_median_filter(power: NDArray[np.float32], width_bins: int) -> NDArray[np.float32]:
    """Remove features narrower than half of `width_bins` from the spectrum `power`, and keep its edges."""
    windows, step = _get_median_windows(len(power), width_bins)
    values = power[windows]
    values.sort(axis=1)
    return values[:, width_bins // 2].repeat(step)


def estimate_stationary_spectrum(
    spectrogram: NDArray[np.float32], removed_fraction: float = 0.0
) -> NDArray[np.float32]:
    """The power in each bin of `spectrogram` without pulses and sweeps, from the lower quartile over time.

    The lowest `removed_fraction` of the frames is skipped: it holds the cells that excision has emptied.
    """
    spectrogram = spectrogram[:: -(-len(spectrogram) // _MAX_SORTED_FRAME_COUNT)]
    skipped_count = min(int(removed_fraction * len(spectrogram)), len(spectrogram) - 1)
    frame_count = len(spectrogram) - skipped_count
    rank = frame_count // 4 if frame_count >= 16 else frame_count // 2  # of few frames, two may border on a gap
    by_bin = spectrogram.T.copy()
    by_bin.sort(axis=1)
    # The median of this order statistic, for exponentially distributed power of unit mean.
    expected = -np.log1p(-(rank + 2 / 3) / (frame_count + 1 / 3))
    return by_bin[:, skipped_count + rank] / np.float32(expected)


@functools.lru_cache(64)
def compute_signal_weights(rate_hz: float, if_hz: float, fft_size: int) -> NDArray[np.float32]:
    """The envelope of the GNSS spectrum in each FFT bin, with a sum of 1.

    It is centred on both `if_hz` and `-if_hz`, because spectral inversion may not be resolved yet.
    """
    cycles = np.fft.fftfreq(fft_size)[:, None] - np.array([if_hz, -if_hz]) / rate_hz
    offset_hz = (cycles - np.rint(cycles)) * rate_hz
    half_width_hz = max(_SIGNAL_HALF_WIDTH_HZ, rate_hz / fft_size)
    weights = (1 / (1 + (offset_hz / half_width_hz) ** 4)).sum(axis=1) + 0.01
    return np.asarray(weights / weights.sum(), np.float32)
