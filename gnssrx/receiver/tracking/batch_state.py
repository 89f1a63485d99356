"""The memory that the threads of the tracking kernel share, and the memory that each has for itself."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.receiver.frontend.prefix_sums import TileBuffers
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT
from gnssrx.receiver.tracking.loops import MAX_CODE_RATE_OFFSET
from gnssrx.receiver.tracking.replica import Replicas

_MAX_TASK_COLUMNS, _MAX_TASKS_PER_MS = 6500, 4
_MAX_SEGMENT_S = 1.3e-3  # so that each 10 ms span of the power series gets segments of its own
_MIN_TILE_COLUMNS, _TILE_CHIPS = 2600, 100
PERIOD_PADDING = 8

GROUP_DTYPE = np.dtype(
    [
        ("slice_count", np.int64),  # a slice is eight rows, and a row is one code period of the chunk
        ("split_count", np.int64),  # tasks per slice, each with its own range of columns
        ("split_columns", np.int64),
        ("tile_columns", np.int64),
        ("row_samples", np.float64),  # follows the mean code rate of the channels
        ("channel_count", np.int64),
    ]
)
"""How a chunk is cut into tasks for the channels of one code period. It does not depend on the thread count."""

STATE_DTYPE = np.dtype(
    [
        ("rate_hz", np.float64),
        ("start_s", np.float64),
        ("span_samples", np.int64),
        ("chunk_samples", np.int64),
        ("if_hz", np.float64),
        ("mixer_hz", np.float64),  # the IF plus any large common Doppler
        ("first_sample", np.int64),  # of the current chunk
        ("dc", np.complex128),
        ("dc_variant", np.int64),  # the word type that `dc` was measured on
        ("power_group", np.int64),  # the group whose tasks measure power and DC
        ("lag_stride", np.int64),  # floats between lags in `partial_taps`; a tap and a split take `tap_stride`
        ("tap_stride", np.int64),
    ]
)
SEGMENT_DTYPE = np.dtype(
    [("centre", np.int64), ("count", np.int64), ("total", np.complex128), ("energy", np.float64), ("is_gap", np.int64)]
)
PERIOD_DTYPE = np.dtype([("start_sample", np.float64), ("doppler_hz", np.float64), ("prompt", np.complex128)])
"""A channel's estimate of its own signal in one period, for cancellation from the satellite's other peak."""


class RowBuffers(NamedTuple):
    """The unread rows of each slot. All but the first and the last are columns of `Tracks.satellites`."""

    counts: NDArray[np.int64]
    time_s: NDArray[np.float64]
    taps: NDArray[np.complex64]
    doppler_hz: NDArray[np.float32]
    carrier_phase_cycles: NDArray[np.float64]
    cn0_dbhz: NDArray[np.float32]
    locked: NDArray[np.bool_]
    data_prompt: NDArray[np.complex64]
    replica_lead_chips: NDArray[np.float32]


class SharedState(NamedTuple):
    """`partial_taps` is indexed by slot, lag, tap, split and row."""

    states: NDArray[np.void]
    groups: NDArray[np.void]
    channels: NDArray[np.void]
    replicas: Replicas
    autocorrelations: NDArray[np.float32]
    partial_taps: NDArray[np.complex64]
    segments: NDArray[np.void]
    rows: RowBuffers


class Workspace(NamedTuple):
    buffers: TileBuffers
    pieces: NDArray[np.void]
    taps: NDArray[np.complex64]  # by tap and period
    row_phasors: NDArray[np.complex64]
    periods: NDArray[np.void]
    trial_channels: NDArray[np.void]


def _round_up(value: float, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)


def plan_group(period_s: float, samples_per_chip: float, rate_hz: float, chunk_samples: int) -> tuple[float, ...]:
    """Return a `GROUP_DTYPE` record. Tiles stay in the second-level cache, unless they would hold too few chips."""
    row_samples = period_s * rate_hz
    slice_count = math.ceil(chunk_samples / (row_samples * (1 - 2 * MAX_CODE_RATE_OFFSET)) / SEGMENT_COUNT)
    max_columns = row_samples * (1 + 2 * MAX_CODE_RATE_OFFSET) + 1
    min_split_count = math.ceil(period_s / _MAX_SEGMENT_S)
    split_count = max(
        min(math.ceil(max_columns / _MAX_TASK_COLUMNS), _MAX_TASKS_PER_MS * min_split_count), min_split_count
    )
    tile_count = math.ceil(max_columns / split_count / max(_MIN_TILE_COLUMNS, _TILE_CHIPS * samples_per_chip))
    tile_columns = _round_up(max_columns / split_count / tile_count, SEGMENT_COUNT)
    return slice_count, split_count, _round_up(max_columns / split_count, SEGMENT_COUNT), tile_columns, row_samples, 0
