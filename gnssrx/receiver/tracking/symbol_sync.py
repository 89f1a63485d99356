"""Symbol and secondary-code synchronisation, from a histogram of the prompt's sign transitions."""

import math
from typing import Any

from gnssrx.core.kernel import inner_kernel
from gnssrx.receiver.tracking.channel_state import PROMPT
from gnssrx.receiver.tracking.discriminators import compute_power

_MEMORY_S = 2.0  # so that symbol edges which move are followed


@inner_kernel
def count_transition(channel: Any, prompt: complex) -> None:
    previous = channel.last_prompt
    channel.transition_counts[channel.cycle_position] += prompt.real * previous.real + prompt.imag * previous.imag < 0
    channel.last_prompt = prompt


@inner_kernel
def clear_transitions(channel: Any) -> None:
    for position in range(channel.cycle_periods):
        channel.transition_counts[position] = 0


@inner_kernel
def _score_edge(channel: Any, edge: int) -> float:
    """Return how well the histogram fits a symbol or secondary code that starts at position `edge`."""
    if not channel.has_secondary_code:
        return float(channel.transition_counts[edge])
    length, code = channel.cycle_periods, channel.secondary_code
    score, previous_chip = 0.0, code[length - 1]
    for chip in range(length):
        position = edge + chip - (length if edge + chip >= length else 0)
        score -= channel.transition_counts[position] * code[chip] * previous_chip
        previous_chip = code[chip]
    return score


@inner_kernel
def synchronise_symbols(channel: Any) -> None:
    """At the end of each cycle: if one position fits clearly better than all others, make it the cycle's first."""
    length = channel.cycle_periods
    best_edge, best_score, second_score, total_count = 0, -math.inf, -math.inf, 0.0
    for edge in range(length):
        score = _score_edge(channel, edge)
        second_score = max(second_score, min(score, best_score))
        if score > best_score:
            best_edge, best_score = edge, score
    for position in range(length):
        total_count += channel.transition_counts[position]
        channel.transition_counts[position] *= 1 - length * channel.period_s / _MEMORY_S
    lead = best_score - second_score
    noise_variance = 0.5 * total_count if channel.has_secondary_code else max(second_score, 0.0)
    if lead < 2.5 + 2 * math.sqrt(noise_variance) or (channel.is_synchronised and best_edge == 0):
        return
    channel.is_synchronised = True
    channel.is_phase_aligned &= not channel.has_pilot  # the pilot's sign is known from here on
    if best_edge:
        clear_transitions(channel)
        channel.transition_counts[0] = 0.0 if channel.has_secondary_code else lead
        channel.cycle_position = length - best_edge
    channel.window_position = channel.cycle_position % channel.group_periods
    channel.is_window_complete = channel.window_position == 0


@inner_kernel
def remove_likeliest_transition(channel: Any) -> None:
    """Before synchronisation a window may hold one symbol edge: undo the one that maximises the prompts' sum."""
    taps, total = channel.window_taps, 0j
    for period in range(channel.window_periods):
        total += taps[PROMPT, period]
    inverted_count, best_power = 0, compute_power(total)
    for period in range(channel.window_periods - 1):
        total -= 2 * taps[PROMPT, period]
        if compute_power(total) > best_power:
            inverted_count, best_power = period + 1, compute_power(total)
    for tap in range(3):
        for period in range(inverted_count):
            taps[tap, period] = -taps[tap, period]
