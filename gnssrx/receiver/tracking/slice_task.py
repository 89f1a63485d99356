"""The task that runs in parallel over time: prefix sums of one slice of a chunk, correlated with every channel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.simd import LANES, broadcast, store_vector
from gnssrx.receiver.frontend.prefix_sums import (
    MAX_DC_ITERATIONS,
    correct_dc,
    get_energy,
    get_mean,
    reset_moments,
    sum_tile,
)
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT
from gnssrx.receiver.tracking.batch_state import SharedState, Workspace
from gnssrx.receiver.tracking.correlator import MAX_LAG_COUNT, correlate_piece, plan_pieces

_MAX_DC_POWER_FRACTION = 0.25
_MAX_UNMEASURED_DC_POWER_FRACTION = 0.005


@inner_kernel
def get_row_start(group: Any, row: int) -> int:
    return int(row * group.row_samples + 0.5)


@inner_kernel
def correlate_slice(
    shared: SharedState,
    workspace: Workspace,
    chunk: Any,
    carrier: NDArray[np.complex64],
    slots: NDArray[np.int64],
    group_index: int,
    task_index: int,
) -> None:
    """Fill this task's part of `partial_taps`, and of `segments` if its group measures the power."""
    state, group, buffers = shared.states[0], shared.groups[group_index], workspace.buffers
    tile, split = buffers.tiles[0], task_index % group.split_count
    first_row, first_column = task_index // group.split_count * SEGMENT_COUNT, split * group.split_columns
    column_count = 0
    for segment in range(SEGMENT_COUNT):
        start = get_row_start(group, first_row + segment) + first_column
        end = min(get_row_start(group, first_row + segment + 1), chunk.sample_count, start + group.split_columns)
        tile.starts[segment], tile.lengths[segment], tile.dc[segment] = start, max(end - start, 0), state.dc
        column_count = max(column_count, end - start)

    # The previous chunk's DC nearly always fits. After a step in DC or gain, the slice is summed again.
    is_dc_measured = state.dc_variant == chunk.variant
    for iteration in range(MAX_DC_ITERATIONS):
        piece_count = 0
        for slot in slots:
            replica = shared.replicas.states[slot]
            if replica.group == group_index:
                index = slot * MAX_LAG_COUNT * state.lag_stride + split * group.slice_count * LANES + 2 * first_row
                for lag in range(replica.lag_count):
                    for tap in range(replica.tap_count):
                        tap_index = index + lag * state.lag_stride + tap * state.tap_stride
                        store_vector(shared.partial_taps, tap_index, broadcast(0.0))
                length_chips = shared.channels[slot].code_length_chips
                piece_count = plan_pieces(
                    tile, first_row, slot, replica, length_chips, index, state.lag_stride, workspace.pieces, piece_count
                )
        reset_moments(tile)
        for column in range(0, column_count, group.tile_columns):
            width = min(group.tile_columns, (column_count - column + 7) & -8)
            sum_tile(chunk, buffers, column, width, carrier, first_column + column)
            for index in range(piece_count):
                correlate_piece(
                    workspace.pieces[index], shared.replicas, buffers.sums, buffers.margin_rows, column, width,
                    shared.partial_taps, state.tap_stride,
                )  # fmt: skip
        max_fraction = _MAX_DC_POWER_FRACTION if is_dc_measured else _MAX_UNMEASURED_DC_POWER_FRACTION
        if iteration == MAX_DC_ITERATIONS - 1 or not correct_dc(tile, max_fraction):
            break

    if group_index == state.power_group:
        for segment in range(SEGMENT_COUNT):
            record, count = shared.segments[task_index * SEGMENT_COUNT + segment], tile.lengths[segment]
            record.centre, record.count = tile.starts[segment] + count // 2, count
            record.total, record.energy = (
                (tile.dc[segment] + get_mean(tile, segment)) * count,
                get_energy(tile, segment),
            )
            record.is_gap = (
                record.energy == 0 or tile.fault_counts[2 * segment] + tile.fault_counts[2 * segment + 1] > 0
            )
