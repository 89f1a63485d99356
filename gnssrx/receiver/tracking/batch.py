"""The tracking kernel. Any number of threads enter it, and claim its tasks in a fixed order.

Each chunk has three phases: one task freezes every channel's replica; the slices are correlated in parallel; and the
channels run their loops in parallel. A phase starts when the one before it is complete. A thread claims only a task
that can start, so one that is late or descheduled between tasks delays nobody.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.atomics import atomic_add, atomic_load, compare_and_swap
from gnssrx.core.kernel import inner_kernel, kernel
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT
from gnssrx.receiver.tracking.batch_state import SharedState, Workspace
from gnssrx.receiver.tracking.channel_task import run_channel
from gnssrx.receiver.tracking.loops import compute_period_s
from gnssrx.receiver.tracking.replica import refresh_tables
from gnssrx.receiver.tracking.slice_task import correlate_slice

# Indices into `progress`, a cache line apart
CLAIMED_TASKS, COMPLETED_TASKS, CHUNK_LIMIT, PROGRESS_LENGTH = 0, 8, 16, 24
REVIEW_CHUNKS = 5
_MAX_POLL_COUNT = 200_000  # about 0.1 ms


@inner_kernel
def _freeze_replicas(shared: SharedState, slots: NDArray[np.int64]) -> None:
    """Fix each channel's code rate and Doppler at the values that its loops predict for the middle of the chunk."""
    state = shared.states[0]
    for group in shared.groups:
        group.channel_count = 0
    for slot in slots:
        channel, replica = shared.channels[slot], shared.replicas.states[slot]
        doppler_hz = channel.doppler_hz + channel.doppler_rate_hz_s * state.chunk_samples / state.rate_hz / 2
        replica.start_sample = channel.start_sample - state.first_sample
        replica.period_samples = compute_period_s(channel, doppler_hz) * state.rate_hz
        refresh_tables(shared.replicas, slot, channel, state.if_hz - state.mixer_hz + doppler_hz)
        group = shared.groups[replica.group]
        group.channel_count += 1
        group.row_samples += (replica.period_samples - group.row_samples) / group.channel_count
    for slot in slots:
        replica = shared.replicas.states[slot]
        group = shared.groups[replica.group]
        drift_samples = (group.row_samples - replica.period_samples) * group.slice_count * SEGMENT_COUNT
        low = min(drift_samples, 0.0) - replica.start_sample - 1
        high = max(drift_samples, 0.0) - replica.start_sample + group.row_samples + 1
        replica.first_lag = math.floor(low / replica.period_samples)
        replica.lag_count = math.floor(high / replica.period_samples) - replica.first_lag + 1
    state.power_group = 0
    for index in range(len(shared.groups) - 1, -1, -1):
        if shared.groups[index].channel_count:
            state.power_group = index


@inner_kernel
def _measure_power(shared: SharedState, chunk: Any, levels: NDArray[np.float64]) -> None:
    state = shared.states[0]
    group, total = shared.groups[state.power_group], 0j
    for index in range(group.slice_count * group.split_count * SEGMENT_COUNT):
        segment = shared.segments[index]
        if segment.count:
            span = min(segment.centre // state.span_samples, len(levels) - 1)
            levels[span, 0] += segment.energy
            levels[span, 1] += segment.count
            levels[span, 2] += segment.is_gap
            total += segment.total
    state.dc, state.dc_variant = total * (1 / chunk.sample_count), chunk.variant


@kernel
def run_tasks(
    shared: SharedState,
    workspace: Workspace,
    chunks: NDArray[Any],
    first_sample: int,
    carrier: NDArray[np.complex64],
    slots: NDArray[np.int64],
    levels: NDArray[np.float64],
    progress: NDArray[np.int64],
) -> bool:
    """Work on `chunks`, and return True when they are done, or False after a long wait for another thread.

    At each multiple of `REVIEW_CHUNKS`, the kernel lowers `progress[CHUNK_LIMIT]` if a channel `needs_review`.
    `levels` gains the energy, sample count and gap count of each span of each chunk.
    """
    state, slice_task_count = shared.states[0], 0
    for group in shared.groups:
        slice_task_count += group.slice_count * group.split_count
    tasks_per_chunk = 1 + slice_task_count + len(slots) + 1
    while True:
        task = atomic_load(progress, CLAIMED_TASKS)
        chunk_index, index = task // tasks_per_chunk, task % tasks_per_chunk
        phase_start = task - index + (0 if index == 0 else 1 if index <= slice_task_count else 1 + slice_task_count)
        poll_count = 0
        while atomic_load(progress, COMPLETED_TASKS) < phase_start:
            poll_count += 1
            if poll_count > _MAX_POLL_COUNT:
                return False
        if chunk_index >= atomic_load(progress, CHUNK_LIMIT):
            return True
        if not compare_and_swap(progress, CLAIMED_TASKS, task, task + 1):
            continue

        chunk = chunks[chunk_index]
        if index == 0:
            state.first_sample = first_sample + chunk_index * state.chunk_samples
            if chunk_index and state.first_sample // state.chunk_samples % REVIEW_CHUNKS == 0:
                for slot in slots:
                    if shared.channels[slot].needs_review:
                        progress[CHUNK_LIMIT] = chunk_index
            if chunk_index < progress[CHUNK_LIMIT]:
                _freeze_replicas(shared, slots)
        elif index <= slice_task_count:
            index -= 1
            for group_index in range(len(shared.groups)):
                group = shared.groups[group_index]
                is_needed = group.channel_count > 0 or group_index == state.power_group
                if 0 <= index < group.slice_count * group.split_count and is_needed:
                    correlate_slice(shared, workspace, chunk, carrier, slots, group_index, index)
                index -= group.slice_count * group.split_count
        elif index == tasks_per_chunk - 1:
            _measure_power(shared, chunk, levels[chunk_index])
        else:
            # Two peaks of a satellite share a task, so that each can be cancelled from the other: the stronger runs as
            # a trial, then the weaker, and then the stronger again.
            slot = slots[index - slice_task_count - 1]
            replica = shared.replicas.states[slot]
            for step in range(0 if replica.is_weaker else 1 if replica.other_slot < 0 else 3):
                is_trial = step == 0 and replica.other_slot >= 0
                run_channel(shared, workspace, replica.other_slot if step == 1 else slot, chunk.sample_count, is_trial)
        atomic_add(progress, COMPLETED_TASKS, 1)
