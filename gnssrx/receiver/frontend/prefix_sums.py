"""Prefix sums of the samples, computed once for all satellites.

A tile holds eight segments of a chunk side by side: row n is one vector with the complex sum of the first n samples
of each segment. One pass converts the words, removes DC, zeroes non-finite values, undoes spectral inversion, mixes
to baseband and measures power.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.simd import LANES, allocate_aligned, load_vector, store_vector
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT, TILE_DTYPE, accumulate_tile, copy_bytes

MAX_DC_ITERATIONS = 3
_MAX_SAMPLE_BYTES = 16


class TileBuffers(NamedTuple):
    """One thread's memory. The sums have `margin_rows` rows before row 0 and after the last, which repeat those."""

    tiles: NDArray[np.void]
    sums: NDArray[np.float32]
    padded_words: NDArray[np.uint8]
    margin_rows: int


def allocate_tile_buffers(max_width: int, margin_rows: int) -> TileBuffers:
    return TileBuffers(
        allocate_aligned((1,), TILE_DTYPE),
        allocate_aligned((max_width + 2 * margin_rows + 1, LANES), np.float32),
        np.zeros((SEGMENT_COUNT, max_width * _MAX_SAMPLE_BYTES), np.uint8),
        margin_rows,
    )


def generate_carrier(frequency_hz: float, rate_hz: float, sample_count: int) -> NDArray[np.complex64]:
    """Return the phasors that mix `frequency_hz` to zero. They are empty if there is nothing to mix."""
    if not frequency_hz:
        return np.empty(0, np.complex64)
    step = math.isqrt(sample_count) + 1
    cycles = -frequency_hz / rate_hz * np.outer([1, step], np.arange(step))
    fine, coarse = np.exp(2j * np.pi * cycles).astype(np.complex64)
    return np.outer(coarse, fine).ravel()


@inner_kernel
def reset_moments(tile: Any) -> None:
    for lane in range(LANES):
        tile.totals[lane] = tile.energies[lane] = tile.fault_counts[lane] = 0


@inner_kernel
def get_mean(tile: Any, segment: int) -> complex:
    """Return the mean that remains in `segment` after the subtraction of `tile.dc`."""
    return complex(tile.totals[2 * segment], tile.totals[2 * segment + 1]) * (1 / max(tile.lengths[segment], 1))


@inner_kernel
def get_energy(tile: Any, segment: int) -> float:
    return float(tile.energies[2 * segment] + tile.energies[2 * segment + 1])


@inner_kernel
def correct_dc(tile: Any, max_dc_power_fraction: float) -> bool:
    """Add its mean to the DC of each segment in which that has too much of the power. Return whether any did."""
    is_corrected = False
    for segment in range(SEGMENT_COUNT):
        mean = get_mean(tile, segment)
        dc_energy = (mean.real * mean.real + mean.imag * mean.imag) * tile.lengths[segment]
        if dc_energy > max_dc_power_fraction * get_energy(tile, segment):
            tile.dc[segment] += mean
            is_corrected = True
    return is_corrected


@inner_kernel
def sum_tile(
    chunk: Any, buffers: TileBuffers, column: int, width: int, carrier: NDArray[np.complex64], carrier_index: int
) -> None:
    """Fill the sums from `width` samples, a multiple of eight, that start at `column` of each segment of the tile.

    Samples beyond a segment's length count as zero. `carrier[carrier_index]` multiplies the first column.
    """
    tile, sums, margin_rows = buffers.tiles[0], buffers.sums, buffers.margin_rows
    min_count = width
    for segment in range(SEGMENT_COUNT):
        first = tile.starts[segment] + column
        count = min(max(tile.lengths[segment] - column, 0), width)
        address = chunk.address + first * chunk.sample_bytes
        if first + width > chunk.sample_count:  # the loop reads the full width
            address = copy_bytes(buffers.padded_words, segment, address, count * chunk.sample_bytes)
        tile.addresses[segment] = address
        tile.counts[2 * segment] = tile.counts[2 * segment + 1] = count
        min_count = min(min_count, count)
    accumulate_tile(chunk, tile, width, min_count, carrier, carrier_index, len(carrier) > 0, sums, margin_rows + 1)
    last_index = (margin_rows + width) * LANES
    for row in range(1, margin_rows + 1):
        store_vector(sums, last_index + row * LANES, load_vector(sums, last_index))
