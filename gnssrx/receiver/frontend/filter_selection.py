"""Select the excision filter that maximises the post-correlation signal-to-noise ratio of a chunk.

A filter that weights a cell of power p by w(p) passes a weak signal with the amplitude gain E[w + p w'], and noise
with the power E[p w^2]. Both follow from a histogram of p, for every threshold at once.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.core.recording import Samples
from gnssrx.receiver.frontend.excision import ExcisionFilter, apply_filter
from gnssrx.receiver.frontend.monitor import MIN_LINE_RATIO
from gnssrx.receiver.frontend.segments import Segments, extract_segments
from gnssrx.receiver.frontend.spectrum import (
    BINS,
    MIN_PASSBAND_BINS,
    apply_median_filter,
    compute_signal_weights,
    compute_spectrogram,
    count_passband_bins,
    estimate_stationary_spectrum,
)

SHORT_FFT_SIZES = (1, 4, 8, 16, 32, 64, 128, 256, 1024)
LONG_FFT_SIZES = (4096, 16384)
MIN_GAIN_DB = 0.3  # a filter that is predicted to gain less is not applied

_SHORT_SEGMENT_COUNT = 32
_SHORT_SEGMENT_SAMPLES = 1024
_LONG_CELL_COUNT = 2**17
_MIN_FRAME_COUNT = 8
_PULSE_PROBE_COUNT = 4096
_PULSE_PROBE_SAMPLES = 8
_MIN_IMPULSIVE_GAIN_DB = 2.0
_MIN_LINE_POWER_RATIO = 1.5  # of the stationary spectrum over its median-filtered version
_MIN_SUFFICIENT_SIGNAL_GAIN = 0.6  # a filter that keeps less may be removing two jammers at a bad resolution
_MIN_NOTCH_SIGNAL_GAIN = 0.6
_STATIONARITY_FFT_SIZE = 256
_COMB_AVERAGING_HZ = 250e3  # the lines of a chirp are closer together
_TIE_DB = 0.25
_MAX_SHORTFALL_DB = 4.0  # of a candidate's predicted gain from the best, for the candidate to be measured
_MIN_THRESHOLD_RATIO = 2.0  # over the passband's noise level, so that the passband itself is never excised

# Histogram bins are the exponent and the two leading mantissa bits of a float32, from 2^-32 to 2^16.
_HISTOGRAM_SHIFT = 21
_FIRST_BIN, _END_BIN = 4 * (127 - 32), 4 * (127 + 16)


class _Candidate(NamedTuple):
    """A filter with its predicted effect. Powers are in the units of the samples."""

    excision: ExcisionFilter
    gain_db: float
    signal_gain: float
    noise_power: float
    has_lines: bool = False
    has_isolated_line: bool = False


class _Context(NamedTuple):
    rate_hz: float
    if_hz: float
    is_real: bool
    removed_fraction: float


def select_filter(samples: Samples, rate_hz: float, if_hz: float, removed_fraction: float) -> ExcisionFilter | None:
    """Return the best filter for at least 1024 `samples`, or None if none gains `MIN_GAIN_DB`.

    Args:
        samples: One chunk without DC, or the output of the previous filter. Under a strong jammer, the mean of a
            few segments would be too inaccurate a DC estimate.
        rate_hz: The sample rate.
        if_hz: The intermediate frequency, around which interference is most harmful.
        removed_fraction: The fraction of cells that previous filters have removed.
    """
    short = extract_segments(samples, _SHORT_SEGMENT_COUNT, _SHORT_SEGMENT_SAMPLES, remove_dc=False)
    is_real = bool(np.square(short.values.imag).mean() < 1e-3)  # also a complex format with an unused Q channel
    context = _Context(rate_hz, if_hz, is_real, removed_fraction)
    short_sizes = SHORT_FFT_SIZES[1:] if is_real else SHORT_FFT_SIZES  # a real sample shows no envelope
    candidates = [_optimise_threshold(short, size, context) for size in short_sizes]
    is_impulsive = candidates[0].gain_db > _MIN_IMPULSIVE_GAIN_DB
    # A few long segments can miss most pulses, and then look too good.
    candidates += [each for each in _list_long_candidates(samples, context) if each.has_lines or not is_impulsive]

    min_gain_db = max(MIN_GAIN_DB, max(candidate.gain_db for candidate in candidates) - _MAX_SHORTFALL_DB)
    finalists = [candidate for candidate in candidates if candidate.gain_db >= min_gain_db]
    if not finalists:  # rare pulses can fall between the segments
        probes = extract_segments(samples, _PULSE_PROBE_COUNT, _PULSE_PROBE_SAMPLES, remove_dc=False)
        blanker = _optimise_threshold(probes, short_sizes[0], context)
        return blanker.excision if blanker.gain_db >= MIN_GAIN_DB else None
    # Under pulses a near tie goes to the shortest frame: few segments hold a pulse's edge, where long frames lose.
    best = _select_candidate(finalists, short, context, _TIE_DB if is_impulsive else 0.0)
    if best.signal_gain > _MIN_SUFFICIENT_SIGNAL_GAIN:
        return best.excision
    # An isolated line goes first, because a short filter would spread it over the band. The comb of a chirp must
    # not: a partial notch would smear the sweep in time. A line is stationary in shorter frames too.
    notches = [each for each in candidates if each.has_isolated_line and each.signal_gain > _MIN_NOTCH_SIGNAL_GAIN]
    if notches and candidates[short_sizes.index(_STATIONARITY_FFT_SIZE)].has_lines:
        return _select_candidate(notches, short, context, 0.0).excision
    return best.excision


def _list_long_candidates(samples: Samples, context: _Context) -> list[_Candidate]:
    """Finer bins are tried only while the coarser ones show lines."""
    candidates: list[_Candidate] = []
    for size in LONG_FFT_SIZES:
        if len(samples) < _MIN_FRAME_COUNT * size or (candidates and not candidates[-1].has_lines):
            break
        segments = extract_segments(samples, _LONG_CELL_COUNT // size, size, remove_dc=False)
        candidate = _optimise_threshold(segments, size, context)
        # The jammer is cut off at both ends of the chunk, where the filter then removes whole frames.
        candidates.append(candidate._replace(noise_power=candidate.noise_power / (1 - size / len(samples))))
    return candidates


def _select_candidate(candidates: list[_Candidate], short: Segments, context: _Context, tie_db: float) -> _Candidate:
    """The first of `candidates` whose SNR is within `tie_db` of the best."""
    snrs = np.array([_measure_snr(candidate, short, context) for candidate in candidates])
    return candidates[int((snrs >= snrs.max() * 10 ** (-tie_db / 10)).argmax())]


class _ResponseTable(NamedTuple):
    """What a cell of each histogram bin contributes, for each threshold: `[threshold, bin]`."""

    powers: NDArray[np.float64]
    thresholds: NDArray[np.float64]
    signal_gain: NDArray[np.float64]
    noise_power: NDArray[np.float64]


@functools.cache
def _get_response_table() -> _ResponseTable:
    centres = (np.arange(_FIRST_BIN, _END_BIN, dtype=np.int32) << _HISTOGRAM_SHIFT) + (1 << _HISTOGRAM_SHIFT - 1)
    powers = centres.view(np.float32).astype(np.float64)
    thresholds = powers[::2]
    ratio = (powers / thresholds[:, None]) ** 2
    weight = 1 / (1 + ratio)
    return _ResponseTable(powers, thresholds, weight - 2 * ratio * weight**2, powers * weight**2)


@functools.lru_cache(32)
def _get_bin_weights(rate_hz: float, if_hz: float, is_real: bool, fft_size: int) -> NDArray[np.float64]:
    """The fraction of the signal's power in each FFT bin."""
    weights = compute_signal_weights(rate_hz, if_hz, fft_size).astype(np.float64)
    if is_real:  # these bins are real, so their power is not exponentially distributed
        weights[[0, fft_size // 2]] = 0
    return np.asarray(weights / weights.sum())


def _optimise_threshold(segments: Segments, fft_size: int, context: _Context) -> _Candidate:
    values = segments.values
    power = np.square(np.abs(values[values != 0]))[:, None] if fft_size == 1 else compute_spectrogram(values, fft_size)
    if not len(power):
        return _Candidate(ExcisionFilter(fft_size, math.inf), 0, 1, 1)
    weights = _get_bin_weights(context.rate_hz, context.if_hz, context.is_real, fft_size)
    # Coarse bins cannot tell a line from the passband.
    width_bins = count_passband_bins(context.rate_hz, fft_size, MIN_PASSBAND_BINS if fft_size >= BINS else 1)
    stationary = estimate_stationary_spectrum(power, context.removed_fraction)
    noise = apply_median_filter(stationary, width_bins)
    noise_level, weighted_noise = float(noise.max()), float(noise @ weights)
    has_lines = bool(stationary @ weights > _MIN_LINE_POWER_RATIO * weighted_noise)
    # The stopband and the removed cells lack signal as well as noise. Filled with noise, they promise no gain.
    fill_power = noise_level - (1 - context.removed_fraction) * weighted_noise

    histogram = _compute_histogram(power.view(np.int32), weights) / len(power)
    table = _get_response_table()
    signal_gain = np.maximum(table.signal_gain @ histogram, 0)
    noise_power = table.noise_power @ histogram
    snr = signal_gain**2 / (noise_power + fill_power) * (table.thresholds >= _MIN_THRESHOLD_RATIO * noise_level)
    best = int(snr.argmax())
    gain_db = 10 * math.log10(max(snr[best] * (table.powers @ histogram + fill_power), 1))
    excision = ExcisionFilter(fft_size, float(table.thresholds[best]) * segments.power)
    is_isolated = fft_size in LONG_FFT_SIZES and has_lines and _has_isolated_line(stationary, context.rate_hz)
    return _Candidate(excision, gain_db, signal_gain[best], noise_power[best] * segments.power, has_lines, is_isolated)


def _has_isolated_line(spectrum: NDArray[np.float32], rate_hz: float) -> bool:
    """Whether a line stands out from `spectrum` at a resolution at which a comb is flat."""
    band_count = min(1 << int(math.log2(rate_hz / _COMB_AVERAGING_HZ)), len(spectrum))
    coarse = spectrum.reshape(band_count, -1).mean(axis=1)
    return bool(
        coarse.max() > MIN_LINE_RATIO * apply_median_filter(coarse, count_passband_bins(rate_hz, band_count)).max()
    )


@kernel
def _compute_histogram(power_bits: NDArray[np.int32], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Add the weight of its FFT bin for each cell of a spectrogram, given as the bits of its float32 values."""
    histogram = np.zeros(_END_BIN - _FIRST_BIN)
    for frame in range(len(power_bits)):
        for k in range(len(weights)):
            index = min(max(power_bits[frame, k] >> _HISTOGRAM_SHIFT, _FIRST_BIN), _END_BIN - 1)
            histogram[np.uint64(index - _FIRST_BIN)] += weights[k]
    return histogram


def _measure_snr(candidate: _Candidate, short: Segments, context: _Context) -> float:
    """Compare FFT sizes on one scale: coarse bins misjudge coloured noise, so their output is measured at 256 bins."""
    fft_size, threshold = candidate.excision
    if fft_size > BINS:
        return candidate.signal_gain**2 / candidate.noise_power
    filtered, _ = apply_filter(short.values.reshape(-1), ExcisionFilter(fft_size, threshold / short.power))
    interior = np.ascontiguousarray(filtered.reshape(short.values.shape)[:, BINS:-BINS])
    weights = compute_signal_weights(context.rate_hz, context.if_hz, BINS)
    noise_power = float(compute_spectrogram(interior, BINS).mean(axis=0) @ weights) * short.power
    return candidate.signal_gain**2 / noise_power
