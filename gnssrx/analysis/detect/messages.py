"""The text of evidence, verdicts and times."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC

from gnssrx.analysis.detect.catalogue import DetectionTest
from gnssrx.analysis.detect.result import Event, Fix, Kind
from gnssrx.navigation.gps_time import DAY_S, convert_gps_s_to_datetime, get_leap_seconds

_SYSTEM_NAMES = {"G": "GPS", "E": "Galileo", "J": "QZSS", "S": "SBAS", "C": "BeiDou", "R": "GLONASS", "I": "NavIC"}
_MAX_GPS_S = 1000 * 365 * DAY_S


def format_seconds(time_s: float) -> str:
    return f"{time_s:.2f}".rstrip("0").rstrip(".")


def format_utc_time(gps_s: float) -> str | None:
    if not 0 < gps_s < _MAX_GPS_S:
        return None
    utc_s = gps_s - get_leap_seconds(gps_s - get_leap_seconds(gps_s))
    moment = convert_gps_s_to_datetime(round(utc_s, 3)).replace(tzinfo=UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_systems(systems: Iterable[str]) -> str:
    return ", ".join(_SYSTEM_NAMES.get(system, system) for system in systems)


def format_evidence(test: DetectionTest, value: float, level: float, time_s: float, signal: str, detail: str) -> str:
    """Return, for example, "power = 84 sigma (threshold 5) at 111 s on G 1C: received power changed by +8.4 dB."."""
    digits = f"{value:.0f}" if abs(value) >= 100 or value == math.floor(value) else f"{value:.3g}"
    where = f" on {signal}" if signal.strip() else ""
    quantity = f"{digits} {test.unit}".strip()
    limit = f"{'threshold' if level == test.threshold else 'support level'} {level:g}"
    return f"{test.name} = {quantity} ({limit}) at {format_seconds(time_s)} s{where}: {detail}."


def format_event_spans(events: Sequence[Event], kinds: Iterable[Kind], first_time_s: float) -> list[str]:
    """Return one sentence for each of `kinds` that has an event."""
    sentences = []
    for kind in kinds:
        if own := [event for event in events if event.kind == kind]:
            start = "the start" if own[0].start_s <= first_time_s else f"{format_seconds(own[0].start_s)} s"
            end = "the end" if own[0].ongoing else f"{format_seconds(own[0].end_s)} s"
            later = f", and {len(own) - 1} more time(s) up to {format_seconds(own[-1].end_s)} s" if own[1:] else ""
            sentences.append(f"{kind.capitalize()} from {start} to {end}{later}.")
    return sentences


def format_spoofed_systems(spoofed: Sequence[str], others: Sequence[str], fix: Fix | None) -> list[str]:
    """Return nothing for an input of one system, where there is nothing to compare."""
    if not (spoofed and others):
        return []
    sentences = [f"Spoofed: {format_systems(spoofed)}; no evidence against {format_systems(others)}."]
    if fix:
        position = f"{fix.latitude_deg:.5f}, {fix.longitude_deg:.5f}, {fix.height_m:.0f} m"
        sentences.append(f"Position from {format_systems(fix.systems)} at {format_seconds(fix.time_s)} s: {position}.")
    return sentences


def format_skipped_tests(tests: Iterable[DetectionTest]) -> list[str]:
    names = defaultdict(list)
    for test in tests:
        if test.requires:
            names[test.requires].append(test.name)
    return [f"{', '.join(group)}: requires {requirement}." for requirement, group in names.items()]
