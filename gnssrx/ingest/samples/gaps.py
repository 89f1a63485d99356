"""Gaps and pauses that a recording's metadata declares."""

import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

MAX_COASTING_S = 1.0
MAX_PAUSE_S = 366 * 86_400

_MAX_JITTER_S = 1.0
_MAX_EXACT_RESOLUTION_S = 1e-6  # one chip
_MAX_CLOCK_DRIFT = 2e-4  # between a host's clock and the sample clock


class SegmentStart(NamedTuple):
    """What the metadata states about one stored sample: its index in the original stream, and its time."""

    stored_index: int
    global_index: int | None = None
    time_ns: int | None = None
    resolution_ns: int = 1


class Gap(NamedTuple):
    """Missing samples before `stored_index`. `length_samples` is 0 if unknown.

    `is_pause` means that the gap is too long or too uncertain to coast through, so tracking restarts.
    """

    stored_index: int
    length_samples: int
    is_pause: bool


def find_gaps(starts: Sequence[SegmentStart], rate_hz: float) -> tuple[Gap, ...]:
    """Return the gaps between consecutive segments. Sample counters take precedence over timestamps."""
    lost_counts = {
        later.stored_index: later.global_index - earlier.global_index - (later.stored_index - earlier.stored_index)
        for earlier, later in itertools.pairwise(start for start in starts if start.global_index is not None)
        if later.global_index is not None and earlier.global_index is not None
    }
    gaps = {index: Gap(index, max(count, 0), count < 0) for index, count in lost_counts.items() if count}
    counted = list(gaps.values())
    for gap in _find_timestamp_gaps(starts, counted, rate_hz):
        # A counter may stop or restart during a pause, but timestamps may only overrule it by more than jitter.
        if gap.stored_index not in lost_counts or gap.length_samples > _MAX_JITTER_S * rate_hz:
            counted_samples = max(lost_counts.get(gap.stored_index, 0), 0)
            gaps[gap.stored_index] = gap._replace(length_samples=gap.length_samples + counted_samples)
    return tuple(
        Gap(index, length if length < MAX_PAUSE_S * rate_hz else 0, is_pause or length > MAX_COASTING_S * rate_hz)
        for index, length, is_pause in sorted(gaps.values())
    )


def _find_timestamp_gaps(starts: Sequence[SegmentStart], counted: list[Gap], rate_hz: float) -> list[Gap]:
    """Return the time between timestamps that neither stored samples nor `counted` gaps explain."""
    lost_counts = {gap.stored_index: gap.length_samples for gap in counted}
    stamps, lost_total = [], 0
    for start in starts:
        lost_total += lost_counts.pop(start.stored_index, 0)
        if start.time_ns is not None:
            stamps.append((start.stored_index, (start.stored_index + lost_total) / rate_hz, start.time_ns))
    if len(stamps) < 2:
        return []
    resolution_s = min(start.resolution_ns for start in starts if start.time_ns is not None) / 1e9
    if all(time_ns % 10**9 == 0 for *_, time_ns in stamps):
        resolution_s = 1.0
    steps = [
        (index, elapsed_s - earlier_s, (time_ns - earlier_ns) / 1e9 - (elapsed_s - earlier_s))
        for (_, earlier_s, earlier_ns), (index, elapsed_s, time_ns) in itertools.pairwise(stamps)
    ]
    # Timestamps from a host's clock run backwards against the samples, or drift at most segments. Real gaps do neither.
    floor_s = max(resolution_s * (1 - 1e-9), 0.5 / rate_hz) + (resolution_s <= _MAX_EXACT_RESOLUTION_S) * resolution_s
    errors_s = [-excess_s for *_, excess_s in steps if -_MAX_JITTER_S < excess_s < -floor_s]
    drifts_s = [excess_s for _, elapsed_s, excess_s in steps if floor_s < excess_s < _MAX_CLOCK_DRIFT * elapsed_s]
    if len(drifts_s) > max(2, len(steps) / 2):
        errors_s += drifts_s
    tolerance_s = floor_s + 4 * max(errors_s, default=0.0)
    is_uncertain = resolution_s > _MAX_EXACT_RESOLUTION_S or bool(errors_s)
    gaps = []
    for index, _, excess_s in steps:
        if excess_s > tolerance_s:
            gaps.append(Gap(index, round(excess_s * rate_hz), is_uncertain))
        elif excess_s < -max(tolerance_s, _MAX_JITTER_S):
            note = "The timestamps step back by %.6g s at sample %d. Tracking restarts there, and time continues."
            logging.getLogger(__name__).warning(note, -excess_s, index)
            gaps.append(Gap(index, 0, True))
    return gaps
