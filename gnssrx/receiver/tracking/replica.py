"""Code replicas as tables of edges: the positions at which the code changes sign, each with a carrier weight."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.trigonometry import compute_phasor
from gnssrx.signals.signal import Signal

FIXED_POINT_SCALE = 2.0**32
_MAX_STALE_CYCLES = 0.02  # per period: weights that far off cost 0.006 dB
_MAX_STALE_CHIPS = 0.001

REPLICA_DTYPE = np.dtype(
    [
        ("group", np.int64),  # channels of one code period share their prefix sums
        ("margin_chips", np.int64),  # the extent of the tables beyond the period, on each side
        ("edge_counts", np.int64, 2),  # of the tracked component and of the data component
        ("tap_count", np.int64),
        ("loop_taps", np.int64, 5),
        ("other_slot", np.int64),  # that of the satellite's other peak, or -1
        ("is_weaker", np.int64),
        # Frozen for one batch. The start is that of the current period, from the chunk's first sample.
        ("start_sample", np.float64),
        ("period_samples", np.float64),
        ("first_lag", np.int64),  # row r of the chunk overlaps periods r + first_lag to r + first_lag + lag_count - 1
        ("lag_count", np.int64),
        # The carrier and the period that the tables were computed for
        ("table_residual_hz", np.float64),
        ("table_period_samples", np.float64),
    ]
)
TAP_DTYPE = np.dtype(
    [
        ("offset_chips", np.float64),
        ("component", np.int64),
        ("first_edge", np.int64),  # the edges that this tap has within one period
        ("end_edge", np.int64),
        ("phasor", np.complex64),  # the carrier's rotation over the offset
        ("pending", np.complex64),  # the part of the current period that earlier chunks held
    ]
)
# The position is in samples, in fixed point. The step is the weight of the run before the edge minus that after it.
EDGE_DTYPE = np.dtype([("position", np.int64), ("step", np.complex64)])
RUN_DTYPE = np.dtype([("end_chips", np.float64), ("sign", np.float64), ("weight", np.complex64)])


class Replicas(NamedTuple):
    """Indexed by slot. The last three are then indexed by component; run k ends at edge k."""

    states: NDArray[np.void]
    taps: NDArray[np.void]
    edges: NDArray[np.void]
    runs: NDArray[np.void]
    edges_before_chip: NDArray[np.int32]


def _get_margin_chips(offsets_chips: Sequence[float]) -> int:
    return math.ceil(max(map(abs, offsets_chips))) + 2


def allocate_replicas(slot_count: int, signals: Sequence[Signal], offsets_chips: Sequence[float]) -> Replicas:
    """Make room for any of `signals`, with taps at `offsets_chips` and a data prompt."""
    chip_count = max(signal.code_length_chips for signal in signals) + 2 * _get_margin_chips(offsets_chips)
    shape = slot_count, 1 + any(signal.has_pilot for signal in signals)
    run_count = chip_count * max(len(signal.subcarrier) for signal in signals)
    return Replicas(
        np.zeros(slot_count, REPLICA_DTYPE),
        np.zeros((slot_count, len(offsets_chips) + 1), TAP_DTYPE),
        np.zeros((*shape, run_count), EDGE_DTYPE),
        np.zeros((*shape, run_count), RUN_DTYPE),
        np.zeros((*shape, chip_count + 1), np.int32),
    )


def load_replica(replicas: Replicas, slot: int, signal: Signal, prn: int, offsets_chips: Sequence[float]) -> None:
    """Tabulate the code of `prn` for taps at `offsets_chips`. A signal with a pilot gets a data prompt as last tap."""
    state, margin_chips, length_chips = (
        replicas.states[slot],
        _get_margin_chips(offsets_chips),
        signal.code_length_chips,
    )
    state["margin_chips"], state["tap_count"] = margin_chips, len(offsets_chips) + signal.has_pilot
    state["edge_counts"] = state["table_period_samples"] = 0
    cells_per_chip, first_tap = len(signal.subcarrier), 0
    cells = np.arange(-margin_chips * cells_per_chip, (length_chips + margin_chips) * cells_per_chip)
    for component, offsets in enumerate([np.array(offsets_chips), np.zeros(1)][: 1 + signal.has_pilot]):
        signs = signal.generate_replica(prn, data_component=bool(component)).take(cells, mode="wrap")
        last_cells = np.flatnonzero(np.diff(signs, append=0))
        end_chips = (cells[last_cells] + 1) / cells_per_chip
        runs = replicas.runs[slot, component, : len(last_cells)]
        runs["end_chips"], runs["sign"] = end_chips, signs[last_cells]
        state["edge_counts"][component] = len(runs) - 1
        chips = np.arange(-margin_chips, length_chips + margin_chips + 1)
        replicas.edges_before_chip[slot, component, : len(chips)] = end_chips.searchsorted(chips)
        taps = replicas.taps[slot, first_tap : first_tap + len(offsets)]
        taps["offset_chips"], taps["component"] = offsets, component
        taps["first_edge"] = end_chips.searchsorted(-offsets, "right")
        taps["end_edge"] = end_chips.searchsorted(length_chips - offsets)
        first_tap += len(offsets)


@inner_kernel
def refresh_tables(replicas: Replicas, slot: int, channel: Any, residual_hz: float) -> None:
    """Recompute stale edges. The weights follow `residual_hz`, with phase zero in the middle of the period."""
    state = replicas.states[slot]
    chips_per_sample = channel.code_length_chips / state.period_samples
    if (
        abs(residual_hz - state.table_residual_hz) * channel.period_s < _MAX_STALE_CYCLES
        and abs(state.period_samples - state.table_period_samples) * chips_per_sample < _MAX_STALE_CHIPS
    ):
        return
    state.table_residual_hz, state.table_period_samples = residual_hz, state.period_samples
    cycles_per_chip = -residual_hz / channel.chip_rate_hz
    for component in range(1 + channel.has_pilot):
        start_chips = float(-state.margin_chips)
        for index in range(state.edge_counts[component] + 1):
            run, edge = replicas.runs[slot, component, index], replicas.edges[slot, component, index]
            centre_chips = (start_chips + run.end_chips - channel.code_length_chips) / 2
            run.weight = run.sign * compute_phasor(cycles_per_chip * centre_chips)
            edge.position, edge.step = run.end_chips / chips_per_sample * FIXED_POINT_SCALE, run.weight
            if index:
                replicas.edges[slot, component, index - 1].step -= run.weight
            start_chips = run.end_chips
    for index in range(state.tap_count):
        tap = replicas.taps[slot, index]
        tap.phasor = compute_phasor(cycles_per_chip * tap.offset_chips)
