"""Correlation power at every code phase, for eight Doppler bins at once.

Each SIMD lane holds one bin. The product with the code spectrum and the accumulation of power join the first and last
passes of the inverse FFT, and the power stays in bit-reversed order.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel, kernel
from gnssrx.core.simd import (
    HALF_LANES,
    allocate_aligned,
    broadcast_half,
    compute_maximum,
    load_half_vector,
    store_vector,
)
from gnssrx.receiver.simd_fft import (
    ELEMENT_FLOATS,
    LEAF_POINTS,
    compute_butterfly,
    compute_radix2_butterfly,
    compute_twiddles,
    load_element,
    load_quartet,
    multiply_element,
    needs_radix2_pass,
    store_element,
    transform_leaf,
)

MAX_MAP_BIN_COUNT = 2 * HALF_LANES


class SearchBuffers(NamedTuple):
    twiddles: NDArray[np.complex64]
    bit_reversal: NDArray[np.int64]
    shifted_code: NDArray[np.complex64]
    elements: NDArray[np.float32]
    power: NDArray[np.float32]  # by group of bins, bit-reversed lag and lane
    statistics: NDArray[np.float32]  # the maximum and the sum of each lane


@functools.cache
def _compute_bit_reversal(length: int) -> NDArray[np.int64]:
    bit_reversal = np.zeros(1, np.int64)
    while len(bit_reversal) < length:
        bit_reversal = np.concatenate([2 * bit_reversal, 2 * bit_reversal + 1])
    return bit_reversal


def allocate_search_buffers(length: int) -> SearchBuffers:
    return SearchBuffers(
        compute_twiddles(length),
        _compute_bit_reversal(length),
        np.empty(length, np.complex64),
        allocate_aligned((length, ELEMENT_FLOATS), np.float32),
        allocate_aligned((2, length, HALF_LANES), np.float32),
        np.empty((2, HALF_LANES), np.float32),
    )


def get_power_map(buffers: SearchBuffers, bin_count: int) -> NDArray[np.float32]:
    """Return the power by lag and bin, after a search of half or all of `MAX_MAP_BIN_COUNT` bins."""
    groups = buffers.power[: bin_count // HALF_LANES].view(f"V{4 * HALF_LANES}")[..., 0]
    return np.ascontiguousarray(groups.T).take(buffers.bit_reversal, axis=0).view(np.float32)


@inner_kernel
def _multiply_spectra(
    spectrum: NDArray[np.float32], first_bin: int, code: NDArray[np.complex64], buffers: SearchBuffers, has_radix2: bool
) -> None:
    """Fill `buffers.elements` with the products, and with `has_radix2` run a radix-2 pass on them."""
    x, half, line_count = buffers.elements, len(code) >> 1, spectrum.shape[1] - HALF_LANES
    line, other_line = first_bin % line_count, (first_bin + (line_count >> 1)) % line_count
    bins_per_line, imaginary_offset = line_count // len(code), spectrum.shape[1]
    for index in range(half):
        a = load_half_vector(spectrum, line), load_half_vector(spectrum, imaginary_offset + line)
        b = load_half_vector(spectrum, other_line), load_half_vector(spectrum, imaginary_offset + other_line)
        a, b = multiply_element(a, code[np.uint64(index)]), multiply_element(b, code[np.uint64(index + half)])
        if has_radix2:
            a, b = compute_radix2_butterfly(a, b)
            b = multiply_element(b, buffers.twiddles[np.uint64(index)])
        store_element(x, index * ELEMENT_FLOATS, a)
        store_element(x, (index + half) * ELEMENT_FLOATS, b)
        line, other_line = line + bins_per_line, other_line + bins_per_line
        if max(line, other_line) >= line_count:
            line, other_line = line % line_count, other_line % line_count


@inner_kernel
def _accumulate_power(buffers: SearchBuffers, power: NDArray[np.float32], transform_size: int) -> None:
    """Finish the transforms of `transform_size` points, a power of four, depth first."""
    x, leaf_points = buffers.elements, min(LEAF_POINTS, transform_size)
    for leaf in range(0, len(x), leaf_points):
        transform_leaf(x, buffers.twiddles, leaf, leaf_points, transform_size)
        for index in range(leaf, leaf + leaf_points, 4):
            target = index * HALF_LANES
            for real, imaginary in compute_butterfly(load_quartet(x, index * ELEMENT_FLOATS, ELEMENT_FLOATS)):
                store_vector(power, target, load_half_vector(power, target) + real * real + imaginary * imaginary)
                target += HALF_LANES


@inner_kernel
def _find_highest_lane(
    power: NDArray[np.float32], statistics: NDArray[np.float32], lane_count: int
) -> tuple[float, int]:
    """Fill `statistics`, and return the highest ratio of a lane's maximum to its mean, and that lane."""
    maximum = total = broadcast_half(0.0)
    for index in range(0, power.size, 2 * HALF_LANES):
        even, odd = load_element(power, index)
        maximum, total = compute_maximum(maximum, compute_maximum(even, odd)), total + (even + odd)
    store_element(statistics, 0, (maximum, total))
    best_ratio, best_lane = 0.0, 0
    for lane in range(lane_count):
        ratio = statistics[0, lane] * len(power) / (statistics[1, lane] + 1e-20)
        if ratio > best_ratio:
            best_ratio, best_lane = ratio, lane
    return best_ratio, best_lane


@kernel
def search_bins(
    spectra: NDArray[np.float32],
    code_spectrum: NDArray[np.complex64],
    first_bin: int,
    bin_count: int,
    drift_points: float,
    drift_points_per_bin: float,
    buffers: SearchBuffers,
) -> tuple[float, int, int]:
    """Return the level, the bin from `first_bin` and the lag of the highest cell in `bin_count` bins.

    A level is in units of one accumulation's noise. Each bin is its own noise reference, since CW interference and
    cross-correlation raise all its lags. `spectra` is indexed by accumulation, real or imaginary part, and line, and
    repeats its first `HALF_LANES` lines at the end. It has a whole number of lines per line of `code_spectrum`. In
    `first_bin`, the code gains `drift_points` per accumulation.
    """
    length, statistics = len(code_spectrum), buffers.statistics
    has_radix2 = needs_radix2_pass(length)
    best_level, best_bin, best_lag, code_shift = -1.0, 0, 0, 0
    for group_bin in range(0, bin_count, HALF_LANES):
        power = buffers.power[group_bin // HALF_LANES if bin_count <= MAX_MAP_BIN_COUNT else 0]
        for index in range(0, length * HALF_LANES, HALF_LANES):
            store_vector(power, index, broadcast_half(0.0))
        for accumulation in range(len(spectra)):
            shift = int(np.rint(accumulation * (drift_points + (group_bin + HALF_LANES / 2) * drift_points_per_bin)))
            if shift and shift != code_shift:
                code_shift = shift
                for index in range(length):
                    phasor = buffers.twiddles[np.uint64(-shift * index & (length - 1))]
                    buffers.shifted_code[index] = code_spectrum[index] * phasor
            code = buffers.shifted_code if shift else code_spectrum
            _multiply_spectra(spectra[accumulation], first_bin + group_bin, code, buffers, has_radix2)
            _accumulate_power(buffers, power, length >> has_radix2)

        level, lane = _find_highest_lane(power, statistics, min(HALF_LANES, bin_count - group_bin))
        if level > best_level:
            index = 0
            while power[index, lane] < statistics[0, lane]:
                index += 1
            best_level, best_bin, best_lag = level, group_bin + lane, buffers.bit_reversal[index]
    return best_level * len(spectra), best_bin, best_lag
