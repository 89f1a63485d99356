"""The run-sum correlator, vectorised over eight consecutive code periods.

A run of equal chips contributes its carrier weight times a difference of prefix sums. Summed by parts, a tap is one
prefix sum per code edge, times the step of the weight there. The segments of a tile lie one code period apart, so
an edge falls on the same row, or the next, in all of them, and two vector loads serve eight periods.

All taps of a period take the samples of the prompt replica's period, with the code shifted cyclically.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.simd import LANES, Vector, broadcast, load_vector, multiply_by_j, select_above, store_vector
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT
from gnssrx.receiver.tracking.replica import FIXED_POINT_SCALE, Replicas

MAX_LAG_COUNT = 3
_HALF_SAMPLE = 2**31  # subtracted from fractions, since AVX2 compares only signed integers
_CEILING_BIAS = 1 - 1e-4  # a run ends at the first sample on or after its edge

PIECE_DTYPE = np.dtype(
    [
        ("carry_thresholds", np.int32, LANES),  # a lane reads the next row if an edge's signed fraction exceeds this
        ("mask", np.float32, LANES),
        ("slot", np.int64),
        ("origin", np.float64),  # the period's start in the earliest lane, from the segment's first sample
        ("output_index", np.int64),
        ("samples_per_chip", np.float64),
        ("code_length_chips", np.float64),
        ("padding", np.int64, 3),
    ]
)
"""One channel's periods in those segments of a tile in which their starts lie within one sample of each other."""


@inner_kernel
def plan_pieces(
    tile: Any,
    first_row: int,
    slot: int,
    replica: Any,
    code_length_chips: float,
    output_index: int,
    lag_stride: int,
    pieces: NDArray[Any],
    piece_count: int,
) -> int:
    """Append one channel's pieces for the segments of `tile`, which lie in rows from `first_row` on."""
    first_start = replica.start_sample + (first_row + replica.first_lag) * replica.period_samples
    remaining = 0
    for segment in range(SEGMENT_COUNT):
        remaining |= int(tile.lengths[segment] > 0) << segment
    while remaining:
        origin = np.inf
        for segment in range(SEGMENT_COUNT):
            if remaining >> segment & 1:
                origin = min(origin, first_start + segment * replica.period_samples - tile.starts[segment])
        for lag in range(replica.lag_count):
            piece = pieces[piece_count + lag]
            piece.slot, piece.origin = slot, origin + lag * replica.period_samples
            piece.output_index = output_index + lag * lag_stride
            piece.code_length_chips = code_length_chips
            piece.samples_per_chip = replica.period_samples / code_length_chips
        for segment in range(SEGMENT_COUNT):
            fraction = first_start + segment * replica.period_samples - tile.starts[segment] - origin
            is_member = (remaining >> segment & 1) & int(fraction < 1)
            remaining ^= is_member << segment
            threshold = int((1 - min(max(fraction, 0.0), 1.0)) * (FIXED_POINT_SCALE - 1)) - _HALF_SAMPLE
            for lag in range(replica.lag_count):
                piece = pieces[piece_count + lag]
                piece.carry_thresholds[2 * segment] = piece.carry_thresholds[2 * segment + 1] = threshold
                piece.mask[2 * segment] = piece.mask[2 * segment + 1] = is_member
        piece_count += replica.lag_count
    return piece_count


@inner_kernel
def _look_up(sums: NDArray[np.float32], position: int, carry_thresholds: Vector) -> Vector:
    index = (position >> 32) * LANES
    fraction = position - _HALF_SAMPLE
    return select_above(fraction, carry_thresholds, load_vector(sums, index + LANES), load_vector(sums, index))


@inner_kernel
def correlate_piece(
    piece: Any,
    replicas: Replicas,
    sums: NDArray[np.float32],
    margin_rows: int,
    column: int,
    width: int,
    partial_taps: NDArray[np.complex64],
    tap_stride: int,
) -> None:
    """Add the tile at `column` to the piece's taps: one vector of `partial_taps` each, `tap_stride` floats apart."""
    origin, slot, samples_per_chip = piece.origin - column, np.uint64(piece.slot), piece.samples_per_chip
    end = origin + piece.code_length_chips * samples_per_chip
    if origin >= width or end <= -1:
        return
    replica, thresholds, bias = (
        replicas.states[slot],
        load_vector(piece.carry_thresholds, 0),
        margin_rows + _CEILING_BIAS,
    )
    start_sums = _look_up(sums, int((max(origin, -2.0) + bias) * FIXED_POINT_SCALE), thresholds)
    end_sums = _look_up(sums, int((min(end, float(width)) + bias) * FIXED_POINT_SCALE), thresholds)
    low_chips = max((-2 - origin) / samples_per_chip, 0.0) + replica.margin_chips
    high_chips = min((width - origin) / samples_per_chip, piece.code_length_chips) + replica.margin_chips + 1
    for tap_index in range(replica.tap_count):
        tap = replicas.taps[slot, tap_index]
        component, offset_chips, one = np.uint64(tap.component), tap.offset_chips, np.uint64(1)
        edges_before_chip, edges = replicas.edges_before_chip[slot, component], replicas.edges[slot, component]
        index = np.uint64(max(edges_before_chip[np.uint64(int(low_chips - offset_chips))], tap.first_edge))
        end_index = np.uint64(min(edges_before_chip[np.uint64(int(high_chips - offset_chips))], tap.end_edge))
        tap_origin = int((origin + offset_chips * samples_per_chip + bias) * FIXED_POINT_SCALE)

        # Two sets of accumulators hide the latency of a multiply-add. They start with the two boundary terms.
        first_weight = replicas.runs[slot, component, index].weight
        last_weight = replicas.runs[slot, component, end_index].weight
        real_even, imaginary_even = (
            start_sums * broadcast(-first_weight.real),
            start_sums * broadcast(-first_weight.imag),
        )
        real_odd, imaginary_odd = end_sums * broadcast(last_weight.real), end_sums * broadcast(last_weight.imag)
        while index + one < end_index:
            even, odd = edges[index], edges[index + one]
            even_sums = _look_up(sums, tap_origin + even.position, thresholds)
            odd_sums = _look_up(sums, tap_origin + odd.position, thresholds)
            real_even = real_even + even_sums * broadcast(even.step.real)
            imaginary_even = imaginary_even + even_sums * broadcast(even.step.imag)
            real_odd = real_odd + odd_sums * broadcast(odd.step.real)
            imaginary_odd = imaginary_odd + odd_sums * broadcast(odd.step.imag)
            index += one + one
        if index < end_index:
            even = edges[index]
            even_sums = _look_up(sums, tap_origin + even.position, thresholds)
            real_even = real_even + even_sums * broadcast(even.step.real)
            imaginary_even = imaginary_even + even_sums * broadcast(even.step.imag)
        total = real_even + real_odd + multiply_by_j(imaginary_even + imaginary_odd)
        output_index = piece.output_index + tap_index * tap_stride
        store_vector(
            partial_taps, output_index, load_vector(partial_taps, output_index) + total * load_vector(piece.mask, 0)
        )
