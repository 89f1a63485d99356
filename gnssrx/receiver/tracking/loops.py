"""One channel's tracking loops, run period by period on taps that the correlator has already computed."""

import math
from typing import Any

from gnssrx.core.kernel import inner_kernel
from gnssrx.receiver.tracking.channel_state import EARLY, LATE, PROMPT
from gnssrx.receiver.tracking.discriminators import (
    compute_code_error_chips,
    compute_frequency_error_hz,
    compute_phase_error_cycles,
    compute_power,
)
from gnssrx.receiver.tracking.lock_detector import estimate_cn0_dbhz, update_cn0, update_lock_score, update_presence
from gnssrx.receiver.tracking.loop_filters import (
    compute_pll_natural_rad_s,
    delay_code,
    update_dll,
    update_fll,
    update_pll,
)
from gnssrx.receiver.tracking.symbol_sync import count_transition, remove_likeliest_transition, synchronise_symbols

MAX_CODE_RATE_OFFSET = 2.5e-4
_MIN_FLL_CN0_DBHZ = 34.0  # below it, the FLL's noise would keep the PLL from locking
_LOCKED_SIDE_PEAK_RATIO, _UNLOCKED_SIDE_PEAK_RATIO = 1.25, 1.8  # in power; noise alone must not reach the second


@inner_kernel
def compute_period_s(channel: Any, doppler_hz: float) -> float:
    offset = (doppler_hz / channel.cycles_per_chip + channel.code_bias_chips_s) / channel.chip_rate_hz
    offset = min(max(offset, -MAX_CODE_RATE_OFFSET), MAX_CODE_RATE_OFFSET)
    return float(channel.period_s * (1 - offset + offset * offset))


@inner_kernel
def _end_window(channel: Any) -> None:
    window_periods, group_periods, taps = channel.window_periods, channel.group_periods, channel.window_taps
    has_known_groups = channel.is_synchronised
    if not has_known_groups:
        has_known_groups = group_periods == window_periods and not channel.has_secondary_code
        if has_known_groups:
            remove_likeliest_transition(channel)
        else:
            group_periods = 1

    early = prompt = late = first_half = 0j
    energy = in_phase = quadrature = 0.0
    for first_period in range(0, window_periods, group_periods):
        group_early = group_prompt = group_late = 0j
        for period in range(first_period, first_period + group_periods):
            if period == window_periods // 2:
                first_half = group_prompt
            group_early += taps[EARLY, period]
            group_prompt += taps[PROMPT, period]
            group_late += taps[LATE, period]
            energy += compute_power(taps[PROMPT, period])
        in_phase += group_prompt.real * group_prompt.real / group_periods
        quadrature += group_prompt.imag * group_prompt.imag / group_periods
        sign = -1.0 if group_prompt.real * prompt.real + group_prompt.imag * prompt.imag < 0 else 1.0
        early, prompt, late = early + sign * group_early, prompt + sign * group_prompt, late + sign * group_late

    if has_known_groups:
        # The noise is what the coherent sums leave over or, with one period per symbol, the quadrature power.
        noise_energy = 2 * quadrature
        if group_periods > 1:
            noise_energy = (energy - in_phase - quadrature) * group_periods / (group_periods - 1)
        noise_energy = max(noise_energy, 1e-9 * energy)
        update_cn0(channel, noise_energy / energy if energy > 0 else 1.0)
        scale = math.sqrt(float(window_periods * group_periods))
        update_lock_score(channel, scale * (in_phase - quadrature) / noise_energy if energy > 0 else -math.inf)
    update_presence(channel, group_periods)
    is_constant = (prompt.real > 0) == channel.last_sign and not channel.has_pilot
    channel.constant_data_s = channel.constant_data_s + channel.window_s if is_constant else 0.0
    channel.last_sign = prompt.real > 0

    if not channel.is_phase_aligned:  # the PLL starts from here, with no phase to pull in
        channel.phase_cycles += compute_phase_error_cycles(prompt, channel.has_pilot and channel.is_synchronised)
        channel.is_phase_aligned = True
    if not channel.is_present:
        channel.doppler_rate_hz_s *= 1 - 2 * channel.window_s  # a rate predicts poorly beyond half a second
        return
    if not channel.locked and group_periods == window_periods and channel.cn0_dbhz > _MIN_FLL_CN0_DBHZ:
        update_fll(channel, compute_frequency_error_hz(first_half, prompt - first_half, channel.window_s / 2))
    error_chips = compute_code_error_chips(early, late, channel.spacing_chips, channel.peak_slope)
    update_dll(channel, error_chips - channel.replica_lead_chips)


@inner_kernel
def _select_coherent_periods(channel: Any) -> int:
    """Return the shortest integration within a symbol that keeps the phase discriminator 8 dB above its noise."""
    if not channel.is_synchronised or (channel.cn0_dbhz > 38 and channel.recent_noise_fraction < 0.15):
        return 1
    # The second estimate shows a fade sooner.
    cn0_dbhz = min(channel.cn0_dbhz, estimate_cn0_dbhz(channel, channel.recent_noise_fraction, 1.0) + 1)
    integration_s = 0.001 if cn0_dbhz > 38 else 0.005 if cn0_dbhz > 32 else 0.01 if cn0_dbhz > 29 else 0.02
    return int(min(max(int(integration_s / channel.period_s + 1e-6), 1), channel.cycle_periods))


@inner_kernel
def update_loops(channel: Any, early: complex, prompt: complex, late: complex, replica_lead_chips: float) -> None:
    """Update the loops from one period's taps, and advance the NCOs to the next period.

    The taps come from a replica that is frozen for a whole batch, and that leads the code NCO by
    `replica_lead_chips`. The DLL subtracts that, so it responds as if it had steered the replica itself.
    """
    period_s = compute_period_s(channel, channel.doppler_hz)
    channel.start_sample += period_s * channel.rate_hz
    channel.phase_cycles += (channel.doppler_hz + channel.doppler_rate_hz_s * period_s / 2) * period_s
    channel.doppler_hz += channel.doppler_rate_hz_s * period_s

    count_transition(channel, prompt)
    sign = channel.secondary_code[channel.cycle_position] if channel.is_synchronised else 1.0
    position, taps = channel.window_position, channel.window_taps
    taps[EARLY, position], taps[PROMPT, position], taps[LATE, position] = sign * early, sign * prompt, sign * late
    if position == channel.window_periods // 2:
        channel.replica_lead_chips = replica_lead_chips
    channel.window_position += 1
    channel.cycle_position += 1
    is_cycle_end = channel.cycle_position == channel.cycle_periods

    channel.carrier_sum += sign * prompt
    channel.carrier_periods += 1
    if channel.carrier_periods >= channel.coherent_periods or is_cycle_end:
        if channel.is_phase_aligned and channel.is_present:
            error_cycles = compute_phase_error_cycles(
                channel.carrier_sum, channel.has_pilot and channel.is_synchronised
            )
            update_pll(channel, error_cycles, channel.carrier_periods * channel.period_s)
        channel.carrier_sum, channel.carrier_periods = 0j, 0

    if channel.window_position == channel.window_periods:
        if channel.is_window_complete:
            _end_window(channel)
            channel.coherent_periods = _select_coherent_periods(channel)
            integration_s = channel.coherent_periods * channel.period_s
            channel.pll_natural_rad_s = compute_pll_natural_rad_s(channel.pll_bandwidth_hz, integration_s)
        channel.window_position, channel.is_window_complete = 0, True
    if is_cycle_end:
        channel.cycle_position = 0
        synchronise_symbols(channel)


@inner_kernel
def correct_side_peak_lock(channel: Any, very_early_power: float, prompt_power: float, very_late_power: float) -> None:
    """Bump jumping, once per batch: move a BOC channel to a neighbouring peak that has clearly more power."""
    powers = channel.peak_powers
    powers[0] += very_early_power - 0.3 * powers[0]
    powers[1] += prompt_power - 0.3 * powers[1]
    powers[2] += very_late_power - 0.3 * powers[2]
    min_ratio = _LOCKED_SIDE_PEAK_RATIO if channel.locked else _UNLOCKED_SIDE_PEAK_RATIO
    if max(powers[0], powers[2]) > min_ratio * powers[1]:
        delay_code(channel, math.copysign(channel.side_peak_chips, powers[2] - powers[0]))
        channel.phase_cycles += 0.5  # neighbouring peaks have opposite signs
        channel.is_window_complete = channel.window_position == 0
        channel.carrier_sum = 0j
        channel.dll_window_count = min(channel.dll_window_count, 20)
        powers[0] = powers[1] = powers[2] = 0.0
