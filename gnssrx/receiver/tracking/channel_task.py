"""The task that runs in parallel over channels: gather one channel's taps of a chunk, and run its loops."""

import math

import numpy as np

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.simd import LANES, broadcast, load_vector, multiply_by_j, store_vector
from gnssrx.core.trigonometry import compute_phasor
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT
from gnssrx.receiver.tracking.batch_state import PERIOD_PADDING, SharedState, Workspace
from gnssrx.receiver.tracking.cancellation import estimate_leakage
from gnssrx.receiver.tracking.channel_state import EARLY, LATE, PROMPT, VERY_EARLY, VERY_LATE
from gnssrx.receiver.tracking.correlator import MAX_LAG_COUNT
from gnssrx.receiver.tracking.discriminators import compute_power
from gnssrx.receiver.tracking.lock_detector import flag_suspect_lock
from gnssrx.receiver.tracking.loops import correct_side_peak_lock, update_loops
from gnssrx.receiver.tracking.slice_task import get_row_start

_AMPLITUDE_MEMORY_S = 0.05


@inner_kernel
def gather_taps(shared: SharedState, workspace: Workspace, slot: int, is_mixed: bool) -> None:
    """Add up the slices' partial taps by period, in a fixed order. Period 0 is at index `PERIOD_PADDING`."""
    state, replica = shared.states[0], shared.replicas.states[slot]
    group, taps, row_phasors = shared.groups[replica.group], workspace.taps, workspace.row_phasors
    slice_floats, row_count = group.slice_count * LANES, group.slice_count * SEGMENT_COUNT
    if is_mixed:  # the mixer's table restarts in each row
        cycles_per_sample = -state.mixer_hz / state.rate_hz
        for row in range(row_count):
            phasor = compute_phasor(cycles_per_sample * (state.first_sample + get_row_start(group, row)))
            row_phasors[0, row], row_phasors[1, row] = phasor.real * (1 + 1j), phasor.imag * (1 + 1j)
    for tap in range(replica.tap_count):
        tap_index, record = 2 * tap * taps.shape[1], shared.replicas.taps[slot, tap]
        for index in range(0, slice_floats + 2 * LANES, LANES):
            store_vector(taps, tap_index + index, broadcast(0.0))
        taps[tap, PERIOD_PADDING] = record.pending
        for lag in range(replica.lag_count):
            source = (slot * MAX_LAG_COUNT + lag) * state.lag_stride + tap * state.tap_stride
            target = tap_index + 2 * (PERIOD_PADDING + replica.first_lag + lag)
            for index in range(0, slice_floats, LANES):
                total = load_vector(shared.partial_taps, source + index)
                for split in range(1, group.split_count):
                    total = total + load_vector(shared.partial_taps, source + split * slice_floats + index)
                if is_mixed:
                    sines = load_vector(row_phasors, 2 * row_phasors.shape[1] + index)
                    total = total * load_vector(row_phasors, index) + multiply_by_j(total) * sines
                total = total * broadcast(record.phasor.real) + multiply_by_j(total) * broadcast(record.phasor.imag)
                store_vector(taps, target + index, load_vector(taps, target + index) + total)


@inner_kernel
def _cancel_other_peak(shared: SharedState, workspace: Workspace, slot: int, period_count: int) -> None:
    """Subtract the signal in `workspace.periods`, which the channel of the satellite's other peak has just filled."""
    state, replica, channel = shared.states[0], shared.replicas.states[slot], shared.channels[slot]
    other_start = shared.replicas.states[replica.other_slot].start_sample
    period_offset = math.floor((replica.start_sample - other_start) / replica.period_samples + 0.5)
    for period in range(max(-period_offset, 0), min(period_count, len(workspace.periods) - period_offset)):
        other = workspace.periods[period + period_offset]
        start_sample = state.first_sample + replica.start_sample + period * replica.period_samples
        delay_s = (start_sample - other.start_sample) / state.rate_hz
        mixer_phasor = compute_phasor((state.if_hz - state.mixer_hz) * delay_s)
        for tap in range(replica.tap_count - channel.has_pilot):
            offset_chips = shared.replicas.taps[slot, tap].offset_chips
            leakage = estimate_leakage(other, channel, shared.autocorrelations[slot], start_sample, offset_chips)
            workspace.taps[tap, PERIOD_PADDING + period] -= leakage * mixer_phasor


@inner_kernel
def run_channel(shared: SharedState, workspace: Workspace, slot: int, sample_count: int, is_trial: bool) -> None:
    """Run the loops over the periods that end in the chunk, and append their rows.

    A trial only estimates the signal of a satellite's stronger peak, and leaves the channel as it was.
    """
    state, replica, channel, rows = shared.states[0], shared.replicas.states[slot], shared.channels[slot], shared.rows
    gather_taps(shared, workspace, slot, state.mixer_hz != 0)
    period_count = max(math.floor((sample_count - replica.start_sample) / replica.period_samples), 0)
    if is_trial:
        workspace.trial_channels[0] = channel
        channel = workspace.trial_channels[0]
    elif replica.other_slot >= 0:
        _cancel_other_peak(shared, workspace, slot, period_count)
    if replica.other_slot >= 0:
        for period in range(len(workspace.periods)):
            workspace.periods[period].prompt = 0j

    taps, loop_taps, sample_s = workspace.taps, replica.loop_taps, 1 / state.rate_hz
    very_early_power = prompt_power = very_late_power = 0.0
    for period in range(period_count):
        # The weights have phase zero in the middle of the replica's period. The rest of the carrier comes off here.
        start_sample = state.first_sample + replica.start_sample + period * replica.period_samples
        middle_sample = start_sample + replica.period_samples / 2
        mixer_cycles = (state.if_hz - state.mixer_hz) * sample_s * middle_sample
        elapsed_s = (middle_sample - channel.start_sample) * sample_s
        rotation = compute_phasor(-mixer_cycles - channel.phase_cycles - channel.doppler_hz * elapsed_s)
        index, row = np.uint64(PERIOD_PADDING + period), np.uint64(rows.counts[slot] + period)
        for tap in range(rows.taps.shape[2]):
            rows.taps[slot, row, tap] = taps[tap, index] * np.complex64(rotation)
        rows.time_s[slot, row] = state.start_s + channel.start_sample * sample_s
        rows.doppler_hz[slot, row], rows.carrier_phase_cycles[slot, row] = channel.doppler_hz, channel.phase_cycles
        rows.cn0_dbhz[slot, row], rows.locked[slot, row] = channel.reported_cn0_dbhz, channel.locked
        if channel.has_pilot:
            rows.data_prompt[slot, row] = taps[replica.tap_count - 1, index] * rotation
        prompt = taps[loop_taps[PROMPT], index] * rotation
        if channel.side_peak_chips:
            very_early_power += compute_power(complex(taps[loop_taps[VERY_EARLY], index]))
            very_late_power += compute_power(complex(taps[loop_taps[VERY_LATE], index]))
            prompt_power += compute_power(prompt)
        if replica.other_slot >= 0:
            smoothing_factor = channel.period_s / _AMPLITUDE_MEMORY_S if channel.prompt_amplitude else 1.0
            channel.prompt_amplitude += (abs(prompt.real) - channel.prompt_amplitude) * min(smoothing_factor, 1.0)
            estimate = workspace.periods[period]
            estimate.start_sample, estimate.doppler_hz = channel.start_sample, channel.doppler_hz
            estimate.prompt = (
                math.copysign(channel.prompt_amplitude * channel.locked, prompt.real) * rotation.conjugate()
            )
        early, late = taps[loop_taps[EARLY], index] * rotation, taps[loop_taps[LATE], index] * rotation
        lead_chips = (channel.start_sample - start_sample) * sample_s * channel.chip_rate_hz
        rows.replica_lead_chips[slot, row] = lead_chips
        update_loops(channel, early, prompt, late, lead_chips)

    if is_trial:
        return
    rows.counts[slot] += period_count
    flag_suspect_lock(channel)
    for tap in range(replica.tap_count):
        shared.replicas.taps[slot, tap].pending = taps[tap, PERIOD_PADDING + period_count]
    if channel.side_peak_chips:
        correct_side_peak_lock(channel, very_early_power, prompt_power, very_late_power)
