"""Rank sample formats by the statistics of a recording's bytes."""

import math
from collections.abc import Iterable

import numpy as np

from gnssrx.core.buffers import Bytes
from gnssrx.ingest.samples import SampleFormat, sample_format

STATISTICS_BYTES = 2**18

_INTEGER_TYPES = ("i16_le", "i8", "u8", "i16_be", "u16_le", "u16_be", "i32_le", "i32_be", "u32_le")
_FLOAT_TYPES = {"f32_le": "<f4", "f32_be": ">f4", "f64_le": "<f8", "f64_be": ">f8"}
_ENCODINGS = ("", "_sm", "_ms", "_ob")
_MAX_ASYMMETRY = 0.15
_MAX_OUTER_FRACTION = {2: 0.62, 3: 0.45, 4: 0.45}  # of values in the outer half of the range, by bits per value
_MAX_COVARIANCE_SPREAD = 0.08


def rank_formats(raw: Bytes) -> list[SampleFormat]:
    """Return the plausible formats of `raw`, the likeliest first. Only the signal can decide among them."""
    if floats := [name for name, dtype in _FLOAT_TYPES.items() if _is_float_noise(raw, dtype)]:
        return _make_formats(floats)
    if 1 < (bit_count := int(raw.max()).bit_length()) <= 4:
        unpacked = [f"{bit_count}{encoding}_unpacked" for encoding in _ENCODINGS[:3]]
        return _make_formats([*(name for name in unpacked if _is_bell_shaped(raw, name)), "u8"])
    headroom = {name: _compute_headroom_bits(raw, name) for name in _INTEGER_TYPES}
    best, second = sorted(_INTEGER_TYPES, key=lambda name: -headroom[name])[:2]
    words = _make_formats([best, second] if headroom[second] > headroom[best] - 0.3 else [best])
    # The low bits of a noisy word are uniform. Those of packed values are distributed like the high bits.
    has_uniform_low_bits = _is_uniform(raw & np.uint8(15), 16)
    if headroom[best] > (2.5 if best.endswith("8") and not has_uniform_low_bits else 0.75):
        return words
    # Packed values nearly fill their bytes, and so do words that clip.
    head = raw[: STATISTICS_BYTES // 4]
    codes = [bits + encoding for bits in "24" for encoding in _ENCODINGS if _is_bell_shaped(head, bits + encoding)]
    codes.insert(0 if _is_uniform(head, 256) else len(codes), "1")
    packed = _make_formats(code + order for code in codes for order in ("", "_lsb"))
    packed = [each for each in packed if not (each.frame_samples == 1 and "_lsb" in each.name)]  # only swaps I and Q
    stationary = [layout for layout in packed if is_stationary(head, layout)]
    if headroom[best] > 0.2:
        return list(dict.fromkeys(words + stationary + packed))
    return list(dict.fromkeys(stationary + _make_formats(_INTEGER_TYPES[:3]) + packed))


def _make_formats(value_types: Iterable[str]) -> list[SampleFormat]:
    return [sample_format(kind + value_type) for value_type in value_types for kind in "cr"]


def _is_uniform(codes: Bytes, code_count: int) -> bool:
    return bool(np.bincount(codes, minlength=code_count).std() < 0.15 * len(codes) / code_count)


def _is_float_noise(raw: Bytes, dtype: str) -> bool:
    """Noise stays within a few octaves. Other bytes, read as floats, spread over hundreds."""
    values = raw[: len(raw) // 8 * 8].view(dtype)
    with np.errstate(all="ignore"):
        octaves = np.nan_to_num(np.log2(abs(values[values != 0])), nan=1e4, posinf=1e4)
    if not len(octaves):
        return False
    median = np.median(octaves)
    return bool(abs(median) < 60 and np.mean(abs(octaves - median) < 8) > 0.9)


def _compute_headroom_bits(raw: Bytes, value_type: str) -> float:
    """Return 8 less the entropy per byte of Gaussian noise with this variance. The correct type maximises it."""
    layout = sample_format("r" + value_type)
    sigma = float(layout.decode(raw).std(dtype=np.float64))
    return 8 - math.log2(max(sigma, 0.25) * math.sqrt(2 * math.pi * math.e)) / layout.frame_bytes


def _is_bell_shaped(raw: Bytes, value_type: str) -> bool:
    """Return whether the histogram of a 2- to 4-bit type is symmetric about zero, with most values near it."""
    bit_count = int(value_type[0])
    level_count = 2**bit_count
    ranks = (sample_format("r" + value_type).decode(raw).ravel() + (level_count - 1)) // 2
    histogram = np.bincount(ranks, minlength=level_count) / len(ranks)
    outer_fraction = 1 - histogram[level_count // 4 : -level_count // 4].sum()
    asymmetry = abs(histogram - histogram[::-1]).sum() / 2
    return bool(asymmetry < _MAX_ASYMMETRY * (bit_count - 1) and outer_fraction < _MAX_OUTER_FRACTION[bit_count])


def is_stationary(raw: Bytes, layout: SampleFormat) -> bool:
    """Return whether the covariance at short lags is the same at every position in a byte."""
    if layout.frame_samples == 1:
        return True
    samples, position_count = layout.decode(raw).astype(np.float32), layout.frame_samples
    samples -= samples.mean(axis=0)
    early = samples[: -2 * position_count].reshape(-1, position_count, samples.shape[1]).transpose(1, 2, 0)
    limit = _MAX_COVARIANCE_SPREAD * early.shape[2] * samples.var()
    for lag in range(3):
        late = samples[lag:][: early.shape[2] * position_count].reshape(-1, position_count, samples.shape[1])
        if np.ptp(early @ late.transpose(1, 0, 2), axis=0).max() > limit:
            return False
    return True
