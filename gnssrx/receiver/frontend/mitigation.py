"""Interference mitigation of one chunk: a cascade of filters, each selected from the output of the previous one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gnssrx.core.buffers import BufferPool
from gnssrx.core.recording import Samples
from gnssrx.core.words import read_words
from gnssrx.receiver.frontend.excision import apply_filter
from gnssrx.receiver.frontend.filter_selection import select_filter
from gnssrx.receiver.frontend.monitor import (
    MAX_STATIONARY_KURTOSIS,
    MIN_LINE_RATIO,
    SHORT_FFT_SIZE,
    Measurement,
    measure_chunk,
)
from gnssrx.receiver.frontend.segments import MAX_SAMPLE_VALUE, extract_segments
from gnssrx.receiver.frontend.spectrum import compute_spectral_kurtosis, compute_spectrogram
from gnssrx.receiver.settings import compute_block_sizes

MAX_FILTER_COUNT = 4

_MIN_SAMPLE_COUNT = 4096
_MIN_INTERFERENCE_RATIO = 0.25  # costs 1 dB of C/N0; most front ends have weaker spurs
_PULSE_PROBE_COUNT = 1024
_PULSE_PROBE_SAMPLES = 8
_MIN_PULSE_KURTOSIS = 3.5
_LEVEL_FRAME_COUNT = 15  # of a running median, which follows a step and ignores pulses
_MIN_LEVEL_RATIO = 2.0
_SHORT_STFT_SIZES = range(SHORT_FFT_SIZE, 65)


class Mitigation(NamedTuple):
    """Mitigated samples, with the fields of `FrontEndOutput` and `INTERFERENCE_DTYPE` of the same names."""

    samples: NDArray[np.float32]
    span_power: NDArray[np.float32]
    span_gap: NDArray[np.bool_]
    blanked_fraction: float
    excised_fraction: float
    removed_power_db: float


def needs_mitigation(samples: Samples, measurement: Measurement, interference_ratio: float) -> bool:
    """A cheap test of whether filter selection can gain anything.

    Args:
        samples: One chunk.
        measurement: Its result from `measure_chunk`.
        interference_ratio: Its result from `classify_jammer`.
    """
    if interference_ratio > _MIN_INTERFERENCE_RATIO:
        return True
    return _is_intermittent(samples, measurement) and not _is_level_change(measurement)


def _is_intermittent(samples: Samples, measurement: Measurement, kept_fraction: float = 1.0) -> bool:
    """Whether `samples` has sweeps or pulses, including pulses too rare for the segments of `measurement`.

    Excision raises the kurtosis of noise by up to 1 / `kept_fraction`.
    """
    if measurement.spectral_kurtosis * kept_fraction > MAX_STATIONARY_KURTOSIS:
        return True
    probes = extract_segments(samples, _PULSE_PROBE_COUNT, _PULSE_PROBE_SAMPLES)
    return probes.kurtosis * kept_fraction > _MIN_PULSE_KURTOSIS


def _is_level_change(measurement: Measurement) -> bool:
    """Whether the chunk is noise whose level changes, as at a gain step, where blanking would lose signal."""
    spectrogram = compute_spectrogram(measurement.short_frames.values, SHORT_FFT_SIZE)
    if len(spectrogram) < _LEVEL_FRAME_COUNT:
        return False
    frame_power = np.pad(spectrogram.mean(axis=1), _LEVEL_FRAME_COUNT // 2, "reflect")
    level = np.sort(sliding_window_view(frame_power, _LEVEL_FRAME_COUNT))[:, _LEVEL_FRAME_COUNT // 2]
    if level.max() < _MIN_LEVEL_RATIO * level.min():
        return False
    return compute_spectral_kurtosis(spectrogram / level[:, None]) < MAX_STATIONARY_KURTOSIS


def mitigate_chunk(samples: Samples, rate_hz: float, if_hz: float, pool: BufferPool) -> Mitigation | None:
    """Remove the interference from one chunk, or return None if no filter improves it.

    Args:
        samples: Up to 0.1 s of real or complex samples, of any word type.
        rate_hz: The sample rate.
        if_hz: The intermediate frequency.
        pool: The source of the large buffers.
    """
    if len(samples) < _MIN_SAMPLE_COUNT:
        return None
    words, span_power, span_gap = _convert_samples(samples, compute_block_sizes(rate_hz).span_samples, pool)
    if not (excision := select_filter(words, rate_hz, if_hz, 0.0)):
        return None
    is_real = samples.shape[1] == 1
    values = (words.astype(np.complex64) if is_real else words.view(np.complex64))[:, 0]
    kept_samples, kept_cells, margin = 1.0, 1.0, 0
    for filter_count in range(1, MAX_FILTER_COUNT + 1):
        values, removed_fraction = apply_filter(values, excision, pool)
        if excision.fft_size == 1:
            kept_samples *= 1 - removed_fraction
        else:
            kept_cells *= 1 - removed_fraction
        output = np.ascontiguousarray(values.view(np.float32).reshape(-1, 2)[:, : 1 if is_real else 2])
        margin = max(margin, excision.fft_size)  # the ends of the chunk hold the filters' transients
        interior, kept_fraction = output[margin:-margin], kept_samples * kept_cells
        if filter_count == MAX_FILTER_COUNT or not _has_residual(interior, rate_hz, excision.fft_size, kept_fraction):
            break
        if not (excision := select_filter(interior, rate_hz, if_hz, 1 - kept_fraction)):
            break
    output_power = float(np.vdot(output, output)) / len(output)
    removed_power_db = 10 * math.log10(span_power.mean() / output_power) if output_power else math.inf
    return Mitigation(output, span_power, span_gap, 1 - kept_samples, 1 - kept_cells, removed_power_db)


def _has_residual(samples: Samples, rate_hz: float, fft_size: int, kept_fraction: float) -> bool:
    """Whether the output of a filter of `fft_size` may gain from another. A short STFT leaves only lines to remove."""
    measurement = measure_chunk(samples, rate_hz)
    if measurement.spectral_peak_ratio > MIN_LINE_RATIO:
        return True
    return fft_size not in _SHORT_STFT_SIZES and _is_intermittent(samples, measurement, kept_fraction)


def _convert_samples(
    samples: Samples, span_samples: int, pool: BufferPool
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.bool_]]:
    """Return the samples without DC and non-finite values, and each span's power and whether it has a gap."""
    words = pool.allocate(4 * samples.size).view(np.float32).reshape(samples.shape)
    read_words(samples, words)
    values = words.view(np.complex64)[:, 0] if samples.shape[1] == 2 else words[:, 0]
    starts = range(0, len(values), span_samples)
    spans = [values[start : start + span_samples] for start in starts]
    ones = np.ones(span_samples, values.dtype)
    gap, is_constant = np.zeros(len(spans), np.bool_), np.zeros(len(spans), np.bool_)
    total, count = 0j, 0
    for index, span in enumerate(spans):
        if samples.dtype.kind == "f" and not abs(np.vdot(span, span)) < MAX_SAMPLE_VALUE**2:
            span_words = span.view(np.float32)
            is_invalid = ~(np.abs(span_words) < MAX_SAMPLE_VALUE)
            span_words[is_invalid], gap[index] = 0, is_invalid.any()
        is_constant[index] = (span[:64] == span[0]).all() and (span == span[0]).all()
        if not is_constant[index]:
            total, count = total + complex(span @ ones[: len(span)]), count + len(span)
    dc = total / max(count, 1)
    power = np.empty(len(spans), np.float32)
    for index, span in enumerate(spans):
        span -= span[0] if is_constant[index] else dc if samples.shape[1] == 2 else dc.real
        power[index] = np.vdot(span, span).real / len(span)
    return words, power, gap | is_constant
