"""The overall status and verdict, from the events and from how much of the input could be tested."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gnssrx.analysis.detect import messages
from gnssrx.analysis.detect.arrays import OrderStatistics, compute_max, hold_last_value
from gnssrx.analysis.detect.catalogue import DetectionTest
from gnssrx.analysis.detect.classifier import Evaluation
from gnssrx.analysis.detect.history import ScoreHistory
from gnssrx.analysis.detect.result import ATTACK_KINDS, Detection, Event, Fix, Score, Status
from gnssrx.analysis.detect.statistics.features import Features
from gnssrx.analysis.detect.statistics.front_end import MAX_SENSOR_AGE, SENSOR_OBSERVABLES

_DECIDING_TESTS = ("cn0_level", "raim", "code_carrier")  # Without any of them, the absence of an alarm means nothing.
_MIN_SATELLITE_COUNT = 3
_MIN_TESTED_COUNT = 3
_MIN_TESTED_FRACTION = 0.5


@dataclass
class Coverage:
    """Which part of the input had enough satellites for a verdict."""

    epoch_count: int = 0
    tested_count: int = 0
    first_tested_index: int = 0
    tested_span_s: tuple[float, float] = (np.nan, np.nan)
    is_last_tested: bool = False
    max_satellite_count: int = 0
    first_baseline_s: float = np.nan
    systems: set[str] = field(default_factory=set)

    def update(self, evaluation: Evaluation, epoch_count: int) -> None:
        features = evaluation.features
        time_s, counts = features.select_current(features.block.time_s), features.tracked_count[:, :epoch_count]
        is_tested = np.any([evaluation.reaches(name, -np.inf) for name in _DECIDING_TESTS], axis=0)[:epoch_count]
        is_tested &= counts.sum(axis=0) >= _MIN_SATELLITE_COUNT
        if len(tested := np.flatnonzero(is_tested)):
            if not self.tested_count:
                self.first_tested_index = self.epoch_count + int(tested[0])
            self.tested_span_s = (float(np.fmin(self.tested_span_s[0], time_s[tested[0]])), float(time_s[tested[-1]]))
        if (
            np.isnan(self.first_baseline_s)
            and (has_baseline := evaluation.reaches("cn0_drop", -np.inf)[:epoch_count]).any()
        ):
            self.first_baseline_s = float(time_s[has_baseline.argmax()])
        self.epoch_count += epoch_count
        self.tested_count += len(tested)
        self.is_last_tested = bool(is_tested[-1])
        self.max_satellite_count = max(self.max_satellite_count, int(counts.sum(axis=0).max()))
        self.systems.update(features.layout.systems[counts.any(axis=1)].tolist())


def _select_status(events: Sequence[Event], is_tested: bool) -> Status:
    kinds = {event.kind for event in events}
    if not kinds.isdisjoint(ATTACK_KINDS):
        return "attacked"
    return "degraded" if "degradation" in kinds else "clean" if is_tested else "unknown"


def _explain_unknown_status(coverage: Coverage) -> str | None:
    if coverage.epoch_count <= _MIN_TESTED_COUNT and coverage.tested_count < _MIN_TESTED_COUNT:
        return f"No attack was seen, but {coverage.epoch_count} epoch(s) are too few to exclude one."
    if coverage.max_satellite_count == 0:
        return "Nothing can be tested: no satellite was tracked. A strong jammer or a wrong sample format causes that."
    if coverage.max_satellite_count < _MIN_SATELLITE_COUNT:
        return f"Nothing can be tested: at most {coverage.max_satellite_count} satellite(s) were tracked at a time."
    if coverage.tested_count < _MIN_TESTED_COUNT:
        return "Nothing can be tested: the input has too little C/N0, carrier phase or ephemerides."
    if (
        fraction := coverage.tested_count / (coverage.epoch_count - coverage.first_tested_index)
    ) < _MIN_TESTED_FRACTION:
        return f"No attack was seen, but only {fraction:.0%} of the time had enough satellites to test."
    return None


def build_detection(
    source: str,
    events: Sequence[Event],
    notes: Sequence[str],
    history: ScoreHistory,
    tests: dict[str, DetectionTest],
    coverage: Coverage,
    first_time_s: float,
    false_alarms_per_hour: float,
    has_reference: bool,
    authentic_fix: Fix | None,
) -> Detection:
    scores = {
        name: Score(test.meaning, values.astype(np.float64), test.threshold, test.unit)
        for name, test in tests.items()
        if (values := history.get_series(name)) is not None and np.isfinite(values).any()
    }
    skipped_tests = messages.format_skipped_tests(test for name, test in tests.items() if name not in scores)
    if np.isfinite(coverage.first_baseline_s) and not has_reference:
        skipped_tests.append(
            f"Changes before {messages.format_seconds(coverage.first_baseline_s)} s, the first baseline interval. An "
            "attack that is already on shows only in the tests without baseline, or against a baseline file."
        )
    explanation = _explain_unknown_status(coverage)
    status = _select_status(events, explanation is None)
    spoofed = tuple(dict.fromkeys(system for event in events if event.kind == "spoofing" for system in event.systems))
    if authentic_fix and not set(authentic_fix.systems).isdisjoint(spoofed):
        authentic_fix = None
    if status == "attacked":
        sentences = messages.format_event_spans(events, ATTACK_KINDS, first_time_s)
        sentences += messages.format_spoofed_systems(spoofed, sorted(coverage.systems - set(spoofed)), authentic_fix)
    elif status == "degraded":
        sentences = messages.format_event_spans(events, ["degradation"], first_time_s)
        sentences.append("Signals were lost or weak, with no evidence for or against an attack.")
    else:
        start, end = map(messages.format_seconds, coverage.tested_span_s)
        sentences = [explanation or f"No sign of jamming or spoofing from {start} to {end} s."]
    if reflected := sorted({name for event in events if event.kind == "multipath" for name in event.satellites}):
        sentences.append(f"Multipath on {', '.join(reflected)}.")
    return Detection(
        source, status, " ".join(sentences), tuple(events), tuple(skipped_tests), tuple(notes), false_alarms_per_hour,
        history.get_time_s().copy(), scores, spoofed, authentic_fix,
    )  # fmt: skip


def describe_last_epoch(
    last_epoch: tuple[Features, int] | None, active_events: Sequence[Event], coverage: Coverage
) -> dict[str, Any]:
    """Return the fields of a `status` record."""
    status: dict[str, Any] = {
        "status": _select_status(active_events, coverage.is_last_tested and coverage.tested_count >= _MIN_TESTED_COUNT),
        "active": [event.kind for event in active_events],
        "time_s": None,
        "utc_time": None,
        "systems": {},
        "power": {},
    }
    if last_epoch is None:
        return status
    features, epoch = last_epoch
    layout, block, select = features.layout, features.block, features.select_current
    status["time_s"] = float(select(block.time_s)[epoch])
    status["utc_time"] = messages.format_utc_time(float(select(block.gps_s)[epoch]))
    for system in dict.fromkeys(layout.systems[features.tracked_count[:, epoch] > 0].tolist()):
        is_own = layout.systems == system
        cn0_dbhz = compute_max(
            features.cn0_dbhz[is_own & (layout.is_upper_band | ~layout.is_upper_band[is_own].any()), :, epoch]
        )
        median_dbhz = float(OrderStatistics(cn0_dbhz[None], -1).get_median()[0])
        status["systems"][system] = {
            "satellite_count": int(select(features.tracked_history)[is_own, :, epoch].any(axis=0).sum()),
            "cn0_dbhz": round(median_dbhz, 1) if np.isfinite(median_dbhz) else None,
        }
    for name in SENSOR_OBSERVABLES:
        if np.isfinite(value := select(hold_last_value(block.get_receiver_series(name), MAX_SENSOR_AGE))[epoch]):
            status["power"][name] = round(float(value), 2)
    return status
