"""Decide with no baseline whether an anomalous chunk holds a jammer, and estimate the jammer's parameters."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.recording import Samples
from gnssrx.receiver.frontend.monitor import MAX_STATIONARY_KURTOSIS, MIN_LINE_RATIO, SHORT_FFT_SIZE, Measurement
from gnssrx.receiver.frontend.segments import extract_segments
from gnssrx.receiver.frontend.spectrum import (
    BINS,
    apply_median_filter,
    average_frames,
    compute_signal_weights,
    compute_spectral_kurtosis,
    compute_spectrogram,
    count_passband_bins,
    estimate_stationary_spectrum,
)
from gnssrx.receiver.frontend.sweep_period import estimate_period_samples

MIN_SAMPLE_COUNT = 8192  # in a shorter chunk the monitor's segments overlap

_MAX_RATE_FOR_BINS_HZ = 32e6  # above it, 256 bins cannot tell a line from the main lobe of a signal
_FINE_FFT_SIZE = 4096
_MAX_CW_BINS = 4
_LINE_SEARCH_HALF_WIDTH_HZ = 750e3
_MIN_FRAME_COUNT = 8
_MIN_ACTIVE_FRAME_RATIO = 2.5  # over the noise power
_MIN_SHORT_SWEEP_KURTOSIS = 2.2
_MIN_LONG_SWEEP_KURTOSIS = 3.0

type Power = NDArray[np.float32]


class Jammer(NamedTuple):
    """The fields of `INTERFERENCE_DTYPE` that describe the strongest jammer. The defaults mean no jammer."""

    jammer_type: bytes = b""
    jammer_to_noise_db: float = math.nan
    center_frequency_hz: float = math.nan
    bandwidth_hz: float = math.nan
    sweep_period_s: float = math.nan
    duty_cycle: float = math.nan


class Classification(NamedTuple):
    """`interference_ratio` is interference over noise, overall or around the IF, whichever is larger.

    A ratio above 1 is a jammer: around the IF, it costs 3 dB of C/N0.
    """

    jammer: Jammer = Jammer()
    interference_ratio: float = 0.0


def classify_jammer(samples: Samples, measurement: Measurement, rate_hz: float, if_hz: float) -> Classification:
    """Measure the interference in a chunk, and describe it if it is a jammer.

    Args:
        samples: The chunk.
        measurement: Its result from `measure_chunk`.
        rate_hz: The sample rate.
        if_hz: The intermediate frequency.
    """
    if len(samples) < MIN_SAMPLE_COUNT:
        return Classification()
    long_frames, short_frames = measurement.long_frames, measurement.short_frames
    if rate_hz > _MAX_RATE_FOR_BINS_HZ:
        long_frames = extract_segments(samples, len(long_frames.values), 4 * BINS)
    long = compute_spectrogram(long_frames.values, long_frames.values.shape[1])
    if len(long) < _MIN_FRAME_COUNT or not short_frames.power:
        return Classification()
    weights = compute_signal_weights(rate_hz, if_hz, long.shape[1])
    spectrum = average_frames(long)
    if measurement.spectral_kurtosis > MAX_STATIONARY_KURTOSIS:
        short = compute_spectrogram(short_frames.values, SHORT_FFT_SIZE)
        if _is_nonstationary(short) or _is_nonstationary(long):
            # Only the short frames sample rare pulses well, so their power is the unit.
            scale = np.float32(long_frames.power / short_frames.power)
            result = _classify_nonstationary(samples, long * scale, short, spectrum * scale, weights, rate_hz)
            if result.jammer.jammer_type:
                return result
    return _classify_stationary(samples, spectrum, weights, rate_hz)


def _is_nonstationary(spectrogram: Power) -> bool:
    """Both halves of the chunk must fluctuate, which excludes a gain step."""
    middle = len(spectrogram) // 2
    halves = spectrogram[:middle], spectrogram[middle:]
    return middle > 0 and all(compute_spectral_kurtosis(half) > MAX_STATIONARY_KURTOSIS for half in halves)


def _compute_interference_ratio(interference: Power, noise: Power, weights: Power) -> float:
    noise = noise + np.float32(1e-12)
    return max(float(interference.sum() / noise.sum()), float(interference @ weights / noise.max()))


def _classify_stationary(samples: Samples, spectrum: Power, weights: Power, rate_hz: float) -> Classification:
    noise = apply_median_filter(spectrum, count_passband_bins(rate_hz, len(spectrum)))
    line_threshold = MIN_LINE_RATIO * noise.max()
    interference = (spectrum - noise) * (spectrum > line_threshold)
    if (ratio := _compute_interference_ratio(interference, noise, weights)) <= 1:
        return Classification(Jammer(), ratio)
    fine = average_frames(compute_spectrogram(extract_segments(samples, 2, _FINE_FFT_SIZE).values, _FINE_FFT_SIZE))
    bin_hz = rate_hz / _FINE_FFT_SIZE
    is_real = samples.shape[1] == 1
    peak = int(fine[: _FINE_FFT_SIZE // 2 if is_real else None].argmax())
    half_width = round(_LINE_SEARCH_HALF_WIDTH_HZ / bin_hz)
    first, end = peak - half_width, peak + half_width
    if is_real:
        first, end = max(first, 0), min(end, _FINE_FFT_SIZE // 2)
    around_peak = fine.take(np.arange(first, end), mode="wrap")
    center, width = _find_occupied_band(around_peak * (around_peak >= min(line_threshold, fine[peak])))
    cycles = (first + center) / _FINE_FFT_SIZE
    jammer = Jammer(
        b"cw" if width <= _MAX_CW_BINS else b"narrowband",
        _to_decibels(float(interference.sum()), float(noise.sum())),
        (cycles - round(cycles)) * rate_hz,
        width * bin_hz,
        duty_cycle=1.0,
    )
    return Classification(jammer, ratio)


def _classify_nonstationary(
    samples: Samples, long: Power, short: Power, spectrum: Power, weights: Power, rate_hz: float
) -> Classification:
    # A jammer fills every cell at the resolution that does not suit it, so the lower noise estimate is right.
    fft_size = len(spectrum)
    noise = apply_median_filter(estimate_stationary_spectrum(long), count_passband_bins(rate_hz, fft_size))
    short_noise = estimate_stationary_spectrum(short)
    if short_noise.sum() * fft_size < noise.sum() * SHORT_FFT_SIZE:
        noise = short_noise[(np.arange(fft_size) * SHORT_FFT_SIZE + fft_size // 2) // fft_size % SHORT_FFT_SIZE]
    noise_power = float(noise.sum()) / fft_size
    interference = np.maximum(spectrum - noise, 0)
    jammer_power = 1 - noise_power
    ratio = max(jammer_power / (noise_power + 1e-12), _compute_interference_ratio(spectrum - noise, noise, weights))
    if ratio <= 1 or jammer_power <= 0:
        return Classification()

    # Pulses scale a fixed spectrum. A sweep still fluctuates after each active frame is scaled to unit power.
    threshold = min(max(_MIN_ACTIVE_FRAME_RATIO * noise_power, noise_power + jammer_power / 4), 1.0)
    is_chirp = (
        _compute_shape_kurtosis(short, threshold) > _MIN_SHORT_SWEEP_KURTOSIS
        or _compute_shape_kurtosis(long, threshold) > _MIN_LONG_SWEEP_KURTOSIS
    )
    if samples.shape[1] == 1:
        center, width = _find_occupied_band(interference[: fft_size // 2])
    else:
        center, width = _find_occupied_band(
            np.concatenate((interference[fft_size // 2 :], interference[: fft_size // 2]))
        )
        center -= fft_size // 2
    jammer = Jammer(
        b"chirp" if is_chirp else b"pulsed",
        _to_decibels(jammer_power, noise_power),
        center * rate_hz / fft_size,
        min(width * rate_hz / fft_size, rate_hz * samples.shape[1] / 2),
        estimate_period_samples(samples, is_chirp) / rate_hz,
        np.count_nonzero(short.sum(axis=1) > threshold * SHORT_FFT_SIZE) / len(short),
    )
    return Classification(jammer, ratio)


def _compute_shape_kurtosis(spectrogram: Power, threshold: float) -> float:
    """The spectral kurtosis of the frames with a power above `threshold`, each scaled to unit power."""
    frame_power = spectrogram @ np.full(spectrogram.shape[1], 1 / spectrogram.shape[1], np.float32)
    is_active = frame_power > threshold
    if not is_active.any():
        return 0.0
    return compute_spectral_kurtosis(spectrogram[is_active] / frame_power[is_active, None])


def _find_occupied_band(power: Power) -> tuple[float, float]:
    """The centre and the width, in bins, of a flat band with the same 5th and 95th percentiles as `power`."""
    cumulative = power.cumsum()
    low, high = cumulative.searchsorted((0.05 * cumulative[-1], 0.95 * cumulative[-1])).tolist()
    return (low + high) / 2, max((high - low) / 0.9, 1)


def _to_decibels(power: float, reference: float) -> float:
    return 10 * math.log10(power / max(reference, 1e-12 * power))
