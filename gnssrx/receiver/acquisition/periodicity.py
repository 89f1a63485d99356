"""Blind estimation from the repetition of spreading codes: the sample rate, and the position of L1 in the band.

All satellites of a signal repeat with one period, which shows in the autocorrelation without any code being known.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.recording import Samples
from gnssrx.signals.signal import Signal

_MAX_WHITENED_POWER = 8  # times the median, or one CW line would correlate at every lag
_RAYLEIGH_MEAN = math.sqrt(math.pi) / 2
_DETECTION_THRESHOLDS = {8: 9.5, 2: 4.9}  # by repeat count: noise exceeds each at about one lag in 1e9
_MAX_DIVISOR = 16
_MAX_SIDELOBE_RATIO = 0.15
_MIN_KNOWN_LAG_PEAK = 0.9
_MAX_FULL_SEARCH_INTERVAL_S = 0.02
_CELL_HZ = 40e3
_NOISE_FREE_COHERENCE = 0.15


class Repetition(NamedTuple):
    """The interval after which a signal repeats, and how many multiples of it are combined."""

    interval_s: float
    repeat_count: int
    bandwidth_hz: float

    @classmethod
    def from_signal(cls, signal: Signal) -> Repetition:
        """Data symbols decorrelate C/A after some periods. A pilot repeats only with its secondary code."""
        interval_s = signal.code_period_s * max(len(signal.secondary_code), 1)
        return cls(interval_s, 2 if signal.secondary_code else 8, signal.chip_rate_hz * len(signal.subcarrier) ** 1.5)


class BandCentre(NamedTuple):
    """`amplitude` is that of the periodic part in the main lobe, in standard deviations of the noise."""

    amplitude: float
    frequency_hz: float


def estimate_value_rates(values: NDArray[Any], repetition: Repetition, min_hz: float, max_hz: float) -> list[float]:
    """Return the numbers of `values` per second at which they repeat, the most significant first. Empty for noise.

    `values` is a flat sequence: I and Q, and any channels, may be interleaved in it.
    """
    min_period = min_hz * repetition.interval_s
    max_period = min(max_hz * repetition.interval_s, len(values) / (2.1 * repetition.repeat_count))
    if max_period <= min_period:
        return []
    fft_size = 1 << (len(values) - 1).bit_length()
    block_bins = min(1 << math.ceil(math.log2(4 * fft_size / min_period)), fft_size // 2)
    spectrum, _ = _compute_whitened_spectrum(values.reshape(-1, 1), fft_size, max(block_bins, 2048))
    peaks = list(_search_subbands(spectrum, repetition, min_period, max_period))
    periods: list[float] = []
    for _, period in sorted(peaks, reverse=True):
        if not any(_is_harmonic(period, stronger) for stronger in periods):
            periods.append(period)
    return [period / repetition.interval_s for period in periods]


def estimate_band_centre(samples: Samples, rate_hz: float, signal: Signal) -> BandCentre | None:
    """Return the frequency of a BPSK signal's main lobe, to some tens of kilohertz, or None if nothing repeats."""
    repetition, is_complex = Repetition.from_signal(signal), samples.shape[1] == 2
    fft_size = max(1 << (len(samples) - 1).bit_length(), 2**15)
    bin_hz = rate_hz / fft_size
    cell_bins = 1 << round(math.log2(_CELL_HZ / bin_hz))
    spectrum, cell_power = _compute_whitened_spectrum(samples, fft_size, cell_bins)
    cells = spectrum.reshape(-1, cell_bins)
    starts_hz = np.arange(len(cells)) * cell_bins * bin_hz
    if is_complex:
        starts_hz = (starts_hz + rate_hz / 2) % rate_hz - rate_hz / 2
    lags_s = np.arange(1, repetition.repeat_count + 1) * repetition.interval_s
    phasors = np.exp(2j * np.pi * np.outer(np.arange(cell_bins) * bin_hz, lags_s)).astype(np.complex64)
    correlations = (cells @ phasors.view(np.float32)).view(np.complex64)
    correlations = correlations * np.exp(2j * np.pi * np.outer(starts_hz, lags_s))

    lobe_cells = min(round(signal.chip_rate_hz / (cell_bins * bin_hz)), (len(cells) - 1) // 2)
    offsets = np.arange(-lobe_cells, lobe_cells + 1)
    lobe = np.sinc(offsets * cell_bins * bin_hz / signal.chip_rate_hz) ** 2
    indices = np.arange(len(cells))[:, None] + offsets
    weights = lobe * (is_complex | ((indices >= 0) & (indices < len(cells))))
    indices %= len(cells)

    def filter_lobes(per_cell: NDArray[Any]) -> Any:
        return (abs(np.einsum("co,col->cl", weights, per_cell[indices])) ** 2).mean(axis=1)

    if not (variance := float(spectrum.var()) * cell_bins):
        return None
    energy = filter_lobes(correlations)
    snr = energy / (variance * (weights**2).sum(axis=1)) * (len(samples) / fft_size)
    best = int(snr.argmax())
    if math.sqrt(energy[best]) > _NOISE_FREE_COHERENCE * cell_bins * lobe.sum():
        # Whitening has raised the side lobes to the level of the main lobe, so weight by power again.
        best = int(filter_lobes(correlations * (cell_power / cell_power.max())[:, None]).argmax())
    if snr[best] < 4:
        return None
    return BandCentre(math.sqrt(snr[best] - 1), float(starts_hz[best] + cell_bins * bin_hz / 2))


def _compute_whitened_spectrum(
    samples: Samples, fft_size: int, block_bins: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the power spectrum over its median in each block, less its mean; and those medians."""
    values: NDArray[Any] = samples.astype(np.float32)
    if samples.dtype.kind == "f":
        values[~np.isfinite(values)] = 0
        values /= max(values.max(), -values.min()) or 1
    values = values.view(np.complex64)[:, 0] if samples.shape[1] == 2 else values[:, 0]
    values -= values.mean()
    bins = np.fft.fft(values, fft_size) if samples.shape[1] == 2 else np.fft.rfft(values.real, fft_size)[:-1]
    power = (bins.real**2 + bins.imag**2).reshape(-1, min(block_bins, len(bins)))
    medians = np.median(power[:, :: max(block_bins // 512, 1) | 1], axis=1, keepdims=True) + np.float32(1e-30)
    np.minimum(power, _MAX_WHITENED_POWER * medians, out=power)
    power /= medians
    power -= power.mean(axis=1, keepdims=True)
    return power.ravel(), medians.ravel()


def _search_subbands(
    spectrum: NDArray[np.float32], repetition: Repetition, min_period: float, max_period: float
) -> Iterator[tuple[float, float]]:
    """Yield the score and period of the best significant peak in each octave of periods.

    Each octave is searched in half-overlapping bands that would be about as wide as the signal at those periods.
    """
    octave_start = 0.9 * repetition.bandwidth_hz * repetition.interval_s
    repeats = np.arange(1, repetition.repeat_count + 1)
    lag_count = 1 << math.ceil(math.log2(4 * octave_start * repetition.repeat_count))
    for band_count in (2**octave for octave in range(12)):
        values_per_lag = 2 * band_count
        first_lag = max(min_period / values_per_lag, octave_start if band_count > 1 else 0)
        last_lag = min(max_period / values_per_lag, 2 * octave_start)
        if first_lag >= last_lag:
            continue
        # Adding adjacent bins discards the lags beyond `lag_count`, and so shortens the transforms.
        band_bins = min(len(spectrum) // band_count, lag_count)
        reduced = spectrum.reshape(band_count * band_bins, -1) @ np.ones(len(spectrum) // band_count // band_bins, "f4")
        lags = np.arange(first_lag, last_lag, 0.5 / repetition.repeat_count)
        indices = np.rint(2 * np.outer(repeats, lags)).astype(np.intp)
        best_score, best_lag, best_band = _DETECTION_THRESHOLDS[repetition.repeat_count], 0.0, reduced[:0]
        bands = np.lib.stride_tricks.sliding_window_view(reduced, band_bins)[:: band_bins // 2]
        if repetition.interval_s > _MAX_FULL_SEARCH_INTERVAL_S and band_count > 1:
            bands = bands[: band_count : band_count - 1]  # at zero IF, and at a quarter of the rate
        for band in bands:
            scores = _compute_autocorrelation(band, 2, int(indices[-1, -1]))[indices].sum(axis=0)
            if scores.max() > best_score:
                best_score, best_lag, best_band = float(scores.max()), float(lags[scores.argmax()]), band
        if best_lag:
            lag = _refine_fundamental(best_band, best_lag, repetition.repeat_count, min_period / values_per_lag)
            yield best_score, lag * values_per_lag


def _compute_autocorrelation(band: NDArray[np.float32], oversampling: int, max_index: int) -> NDArray[np.float32]:
    """Return the magnitude at `oversampling` points per lag, in noise standard deviations above the noise mean."""
    magnitudes = abs(np.fft.rfft(band, oversampling * len(band)))
    if max_index >= len(magnitudes):
        magnitudes = np.concatenate([magnitudes, magnitudes[-2::-1]])
    magnitudes = magnitudes[: max_index + 1]
    sigma = np.median(magnitudes[: len(magnitudes) // 2 : 5]) / math.sqrt(math.log(2))
    return np.asarray(magnitudes / (sigma or 1) - _RAYLEIGH_MEAN, np.float32)


def _refine_fundamental(band: NDArray[np.float32], lag: float, repeat_count: int, min_lag: float) -> float:
    """Interpolate `lag`, then correct it if it is a fraction or a multiple of the period."""
    oversampling, repeats = 16 if len(band) <= 2**17 else 4, np.arange(1, repeat_count + 1)
    magnitudes = _compute_autocorrelation(band, oversampling, int(oversampling * repeat_count * (lag + 1)))

    def look_up(lags: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(magnitudes[np.rint(oversampling * lags).astype(np.intp)])

    nearby = lag + np.linspace(-0.5, 0.5, 129) / repeat_count
    lag = float(nearby[look_up(np.outer(repeats, nearby)).sum(axis=0).argmax()])
    peaks = look_up(repeats * lag)
    for factor in range(repeat_count, 1, -1):
        multiples, others = peaks[repeats % factor == 0], peaks[repeats % factor > 0]
        if multiples.min() > _MIN_KNOWN_LAG_PEAK and others.max() < _MAX_SIDELOBE_RATIO * multiples.min():
            return lag * factor
    threshold = max(_MAX_SIDELOBE_RATIO * float(peaks.mean()), _MIN_KNOWN_LAG_PEAK)
    for divisor in range(min(_MAX_DIVISOR, int(lag / min_lag)), 1, -1):
        # Only multiples that share no factor with the divisor tell this period from a longer one.
        multiples = np.array([n for n in range(1, 2 * divisor * repeat_count) if math.gcd(n, divisor) == 1])
        multiples = multiples[multiples <= divisor * repeat_count][:repeat_count]
        if np.median(look_up(multiples * lag / divisor)) > threshold:
            return lag / divisor
    return lag


def _is_harmonic(period: float, other: float) -> bool:
    """Return whether the periods have a common multiple within the repeats that are combined."""
    multiples = np.arange(1, 9) * max(period, other) / min(period, other)
    return bool((abs(multiples / np.rint(multiples) - 1) < 1e-4).any())
