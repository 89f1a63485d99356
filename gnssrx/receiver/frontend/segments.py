"""Short segments spread over a chunk, from which the front end estimates the chunk's statistics."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.core.recording import Samples
from gnssrx.core.words import read_words

MAX_SAMPLE_VALUE = 2.0**50  # a larger float is treated like NaN, because its square would overflow


class Segments(NamedTuple):
    """`values[segment, sample]` has unit power; `power` and `kurtosis` are those of the samples."""

    values: NDArray[np.complex64]
    power: float
    kurtosis: float


def extract_segments(samples: Samples, count: int, length: int, *, remove_dc: bool = True) -> Segments:
    """Copy and normalise `count` segments of `length` samples. Constant segments and non-finite values become 0."""
    stride, column_count = samples.strides[0], samples.shape[1]
    windows = np.ndarray(len(samples) - length + 1, _get_void_dtype(length * stride), samples, strides=(stride,))
    words = np.empty((count, length * column_count), np.float32)
    read_words(windows[_compute_starts(len(windows), count)].view(samples.dtype), words.reshape(-1))
    power, kurtosis = _normalise_segments(words, column_count == 2, remove_dc)
    return Segments(words.view(np.complex64) if column_count == 2 else words.astype(np.complex64), power, kurtosis)


@functools.cache
def _get_void_dtype(size_bytes: int) -> np.dtype[np.void]:
    """A segment as one array item, which NumPy copies with one memcpy."""
    return np.dtype(f"V{size_bytes}")


@functools.lru_cache(16)
def _compute_starts(start_count: int, segment_count: int) -> NDArray[np.int64]:
    """One start in each equal part of the chunk, jittered so that periodic pulses cannot fall between segments."""
    index = np.arange(segment_count)
    return ((index + index**2 * 0.618034 % 1) / segment_count * start_count).astype(np.int64)


@kernel
def _normalise_segments(words: NDArray[np.float32], is_complex: bool, remove_dc: bool) -> tuple[float, float]:
    """Remove DC if asked, and scale to unit power in place. Return the power and the kurtosis."""
    flat, zero = words.reshape(-1), np.float32(0)
    segment_count, word_count = words.shape
    for n in range(len(flat)):
        flat[n] = flat[n] if abs(flat[n]) < np.float32(MAX_SAMPLE_VALUE) else zero

    # Zero-filled or repeated samples are a gap in the recording, and must not bias the DC estimate.
    gap_count = 0
    is_gap = np.empty(segment_count, np.bool_)
    for segment in range(segment_count):
        n = 2
        while n < word_count and words[segment, n] == words[segment, n - 2]:
            n += 1
        is_gap[segment] = n == word_count
        if n == word_count:
            gap_count += 1
            for n in range(word_count):
                words[segment, n] = zero
    if gap_count == segment_count:
        return 0.0, math.nan

    valid_count = (segment_count - gap_count) * word_count
    even_sum, odd_sum = zero, zero
    for n in range(len(flat) // 2):
        even_sum += flat[2 * n]
        odd_sum += flat[2 * n + 1]
    if not remove_dc:
        even_sum = odd_sum = zero
    elif not is_complex:
        even_sum = odd_sum = np.float32(0.5) * (even_sum + odd_sum)
    even_dc, odd_dc = np.float32(2 * even_sum / valid_count), np.float32(2 * odd_sum / valid_count)
    for n in range(len(flat) // 2):
        flat[2 * n] -= even_dc
        flat[2 * n + 1] -= odd_dc
    for segment in range(segment_count):
        if is_gap[segment]:
            for n in range(word_count):
                words[segment, n] = zero

    energy, fourth_moment = zero, zero
    for n in range(len(flat)):
        energy += flat[n] * flat[n]
    if energy == 0:
        return 0.0, math.nan
    column_count = 2 if is_complex else 1
    power = np.float64(energy) * column_count / valid_count
    scale = np.float32(1 / math.sqrt(power))
    for n in range(len(flat)):
        flat[n] *= scale
        fourth_moment += (flat[n] * flat[n]) * (flat[n] * flat[n])
    return power * (1 - gap_count / segment_count), np.float64(fourth_moment) / valid_count * column_count**2
