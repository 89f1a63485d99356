"""Pulse blanking and STFT excision: attenuate the samples, or the time-frequency cells, above a power threshold."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.buffers import BufferPool
from gnssrx.core.kernel import inner_kernel, kernel
from gnssrx.core.simd import (
    HALF_LANES,
    Vector,
    allocate_aligned,
    broadcast_half,
    compare_greater,
    load_half_vector,
    load_transposed,
    store_vector,
)
from gnssrx.receiver.frontend.spectrum import get_hann_window
from gnssrx.receiver.simd_fft import (
    ELEMENT_FLOATS,
    LEAF_POINTS,
    Element,
    compute_adjoint_butterfly,
    compute_butterfly,
    compute_twiddles,
    load_quartet,
    needs_radix2_pass,
    run_radix2_pass,
    run_radix4_pass,
    store_quartet,
    transform_leaf,
)

_MIN_HALF_OVERLAP_SIZE = 128  # shorter frames gain 0.5 dB from 67 % overlap, and longer ones nothing


class ExcisionFilter(NamedTuple):
    """Multiplies each cell of power p by 1 / (1 + (p / threshold)^2). An `fft_size` of 1 is pulse blanking."""

    fft_size: int
    threshold: float


class _Stft(NamedTuple):
    """The windows have a weight for I and one for Q, and are tiled over the frames of one SIMD lane."""

    twiddles: NDArray[np.complex64]
    offsets: NDArray[np.int64]
    analysis: NDArray[np.float32]
    synthesis: NDArray[np.float32]  # by offset


def apply_filter(
    samples: NDArray[np.complex64], excision: ExcisionFilter, pool: BufferPool | None = None
) -> tuple[NDArray[np.complex64], float]:
    """Return the filtered `samples` in a buffer of `pool`, with no delay, and the fraction of cells removed."""
    words, inverse_threshold = samples.view(np.float32), np.float32(1 / excision.threshold)
    output = (pool or BufferPool()).allocate(words.nbytes).view(np.float32)
    if excision.fft_size == 1:
        return output.view(np.complex64), _blank_pulses(words, inverse_threshold, output) / len(samples)
    stft = _plan_stft(excision.fft_size)
    elements = allocate_aligned((len(stft.analysis) // 2, ELEMENT_FLOATS), np.float32)
    padded = np.empty(elements.size, np.float32)
    removed_count = _excise_cells(words, stft, inverse_threshold, elements, padded, output)
    return output.view(np.complex64), min(removed_count / (len(stft.offsets) * len(samples)), 1.0)


@functools.cache
def _plan_stft(fft_size: int) -> _Stft:
    """Each frame offset has its own synthesis window, for perfect reconstruction."""
    overlap = 2 if fft_size >= _MIN_HALF_OVERLAP_SIZE else 3
    offsets = fft_size * np.arange(1, overlap + 1) // overlap
    analysis, frame_count = get_hann_window(fft_size), max(LEAF_POINTS // fft_size, 1)
    gain = fft_size * np.sum([np.roll(analysis**2, offset) for offset in offsets], axis=0)
    windows = np.array([analysis, *(analysis / np.roll(gain, -offset) for offset in offsets)], np.float32)
    windows = np.tile(windows.repeat(2, axis=1), frame_count)
    return _Stft(compute_twiddles(fft_size), offsets, windows[0], windows[1:])


@inner_kernel
def _compute_weight(ratio: Vector, one: Vector) -> Vector:
    return one / (one + ratio * ratio)


@kernel
def _blank_pulses(words: NDArray[np.float32], inverse_threshold: np.float32, output: NDArray[np.float32]) -> int:
    """Return the number of samples above the threshold."""
    removed_count, one = 0, np.float32(1)
    for n in range(len(words) // 2):
        real, imaginary = words[2 * n], words[2 * n + 1]
        ratio = (real * real + imaginary * imaginary) * inverse_threshold
        weight = _compute_weight(ratio if ratio < np.float32(1e9) else np.float32(1e9), one)
        output[2 * n], output[2 * n + 1] = real * weight, imaginary * weight
        removed_count += 1 if ratio > one else 0
    return removed_count


@inner_kernel
def _attenuate_cell(cell: Element, inverse_threshold: Vector, removed_counts: Vector) -> tuple[Element, Vector]:
    ratio, one = (cell[0] * cell[0] + cell[1] * cell[1]) * inverse_threshold, broadcast_half(1.0)
    weight = _compute_weight(ratio, one)
    return (cell[0] * weight, cell[1] * weight), removed_counts + compare_greater(ratio, one)


@inner_kernel
def _filter_frames(x: NDArray[np.float32], twiddles: NDArray[np.complex64], inverse_threshold: Vector) -> Vector:
    """Transform, attenuate and transform back. Return each lane's number of cells above the threshold."""
    has_radix2, removed_counts = needs_radix2_pass(len(twiddles)), broadcast_half(0.0)
    transform_size = len(twiddles) >> has_radix2
    if has_radix2:
        run_radix2_pass(x, twiddles, False)
    for leaf in range(0, len(x), LEAF_POINTS):
        transform_leaf(x, twiddles, leaf, LEAF_POINTS, transform_size)
        for index in range(leaf * ELEMENT_FLOATS, (leaf + LEAF_POINTS) * ELEMENT_FLOATS, 4 * ELEMENT_FLOATS):
            a, b, c, d = compute_butterfly(load_quartet(x, index, ELEMENT_FLOATS))
            a, removed_counts = _attenuate_cell(a, inverse_threshold, removed_counts)
            b, removed_counts = _attenuate_cell(b, inverse_threshold, removed_counts)
            c, removed_counts = _attenuate_cell(c, inverse_threshold, removed_counts)
            d, removed_counts = _attenuate_cell(d, inverse_threshold, removed_counts)
            store_quartet(x, index, ELEMENT_FLOATS, compute_adjoint_butterfly((a, b, c, d)))
        size, end = 16, leaf + LEAF_POINTS
        while size <= transform_size and end & (size - 1) == 0:
            count = max(size, LEAF_POINTS)
            run_radix4_pass(x, twiddles, end - count, count, size, True)
            size <<= 2
    if has_radix2:
        run_radix2_pass(x, twiddles, True)
    return removed_counts


@kernel
def _excise_cells(
    words: NDArray[np.float32],
    stft: _Stft,
    inverse_threshold: np.float32,
    x: NDArray[np.float32],
    padded: NDArray[np.float32],
    output: NDArray[np.float32],
) -> float:
    """Fill `output` with the sum of the filtered frames, and return the number of cells above the threshold.

    Each offset cuts a block into contiguous frames, and each SIMD lane takes an eighth of the block. A block that
    extends beyond `words` passes through `padded`.
    """
    lane_words, removed_counts = len(stft.analysis), broadcast_half(0.0)
    for block_start in range(-2 * len(stft.twiddles), len(words), len(padded)):
        zeroed = output[block_start + 2 * len(stft.twiddles) :][: len(padded)]  # up to the end of the last offset
        for n in range(len(zeroed)):
            zeroed[n] = 0
        for offset_index in range(len(stft.offsets)):
            first = block_start + 2 * stft.offsets[offset_index]
            start, end = max(first, 0), min(first + len(padded), len(words))
            source, target = words[start:end], output[start:end]
            is_partial = end - start < len(padded)
            if is_partial:
                for n in range(len(padded)):
                    padded[n] = words[first + n] if start <= first + n < end else 0
                source = target = padded
            for word in range(0, lane_words, HALF_LANES):
                for lane, column in enumerate(load_transposed(source, word, lane_words)):
                    weight = broadcast_half(stft.analysis[np.uint64(word + lane)])
                    store_vector(x, (word + lane) * HALF_LANES, column * weight)
            removed_counts = removed_counts + _filter_frames(x, stft.twiddles, broadcast_half(inverse_threshold))
            if is_partial:
                for n in range(len(padded)):
                    padded[n] = 0
            for word in range(0, lane_words, HALF_LANES):
                weights = load_half_vector(stft.synthesis, offset_index * lane_words + word)
                for lane, row in enumerate(load_transposed(x, word * HALF_LANES, HALF_LANES)):
                    index = lane * lane_words + word
                    store_vector(target, index, load_half_vector(target, index) + row * weights)
            for n in range(start, end if is_partial else start):
                output[n] += padded[n - first]
    store_vector(padded, 0, removed_counts)
    removed_count = 0.0
    for lane in range(HALF_LANES):
        removed_count += padded[lane]
    return removed_count
