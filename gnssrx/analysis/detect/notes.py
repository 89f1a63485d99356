"""Benign occurrences that are worth reporting, merged by cause."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gnssrx.analysis.detect.arrays import Array, compute_max, compute_moving_sum
from gnssrx.analysis.detect.classifier import Evaluation
from gnssrx.analysis.detect.continuity import MIN_GAP_S, MIN_SAMPLE_TIME_JUMP_S, compute_gaps_s, find_declared_pauses
from gnssrx.analysis.detect.messages import format_seconds
from gnssrx.analysis.detect.result import ATTACK_KINDS, Event
from gnssrx.ingest.logs.record import decode_satellite
from gnssrx.pipeline.tap_observables import GAP

_MAX_LISTED_COUNT = 5
_HOLDOFF_S = 10.0
_SET_EPOCH_COUNT = 8
_FIRMWARE_STATES = {"jamming": ("jamming_state", 3), "spoofing": ("spoofing_state", 2)}
_TEST_NOTES = {
    "power": "A gain step, or power that costs no C/N0",
    "power_fall": "A gain step, or less noise",
    "spectral_peak": "A spectral line that costs no C/N0",
    "cn0_rise": "C/N0 rose with no evidence of a second signal, as when an antenna turns or is uncovered",
    "clock_drift": "The clock rate changed, which a free-running oscillator also does",
}


@dataclass
class _Note:
    details: list[tuple[float, str]] = field(default_factory=list)
    count: int = 0
    last_time_s: float = -math.inf


class NoteCollector:
    """Keeps the first few occurrences of each cause, and counts the others."""

    def __init__(self) -> None:
        self._notes: dict[str, _Note] = {}
        self._time_offset_s = math.nan

    def add(self, cause: str, time_s: float, describe: Callable[[], str] = str) -> None:
        """Record an occurrence, unless it continues the previous one."""
        note = self._notes.setdefault(cause, _Note())
        if time_s - note.last_time_s > _HOLDOFF_S:
            note.count += 1
            if len(note.details) < _MAX_LISTED_COUNT:
                note.details.append((time_s, describe()))
        note.last_time_s = time_s

    def process(self, evaluation: Evaluation, epoch_count: int) -> None:
        """Record the occurrences in the first `epoch_count` epochs of `evaluation`."""
        features, block = evaluation.features, evaluation.features.block
        time_s = block.select_current(block.time_s)

        def add_all(cause: str, is_present: Array, describe: Callable[[int], str] = lambda _: "") -> None:
            for epoch in np.flatnonzero(is_present[:epoch_count]).tolist():
                self.add(cause, float(time_s[epoch]), lambda epoch=epoch: describe(epoch))  # type: ignore[misc]

        is_pause = find_declared_pauses(block) & (features.is_from_samples | (block.select_current(block.step_s) > 2.5))
        is_gap = features.get_receiver_series("sample_discontinuity") == GAP
        add_all("The input declares a pause", is_pause)
        add_all("The samples have a gap", is_gap)
        is_logging_gap = (compute_gaps_s(block) >= MIN_GAP_S) & ~evaluation.reaches("data_gap") & ~is_pause
        add_all("The log has a gap, through which the receiver kept its lock", is_logging_gap)
        add_all("Samples were dropped", block.select_current(evaluation.is_sample_drop) & ~is_gap & ~is_pause)
        for name, cause in _TEST_NOTES.items():
            add_all(cause, evaluation.reaches(name), lambda epoch, name=name: _describe_test(evaluation, name, epoch))  # type: ignore[misc]
        for kind, (observable, min_state) in _FIRMWARE_STATES.items():
            if features.has(observable):
                is_reported = block.select_current(compute_max(block.keyed[observable][1])) >= min_state
                add_all(f"The receiver's firmware reports {kind}, as it also does under clean skies", is_reported)
        satellites, has_set = _find_set_satellites(evaluation)
        add_all(
            "A satellite set or was blocked",
            has_set.any(axis=0) & (has_set.sum(axis=0) <= 2),
            lambda epoch: " ".join(sorted(set(map(decode_satellite, satellites[has_set[:, epoch]].tolist())))),
        )
        offset_s = features.get_receiver_series("pvt_time_offset_s")[:epoch_count]
        for epoch in np.flatnonzero(np.isfinite(offset_s)).tolist():
            missing_s, self._time_offset_s = offset_s[epoch] - self._time_offset_s, offset_s[epoch]
            if missing_s > MIN_SAMPLE_TIME_JUMP_S and not evaluation.reaches("time_jump")[epoch]:
                self.add("By GNSS time, samples are missing", float(time_s[epoch]), f"{missing_s:.1f} s".__str__)

    def format_notes(self, events: list[Event]) -> list[str]:
        """Return one line per cause. A test's note during an attack is left out, since it is evidence there."""
        lines = []
        attack_spans_s = [(event.start_s, event.end_s) for event in events if event.kind in ATTACK_KINDS]
        for cause, note in sorted(self._notes.items(), key=lambda item: (item[1].details[0][0], item[0])):
            details = [
                f"{format_seconds(time_s)} s{f' ({detail})' if detail else ''}"
                for time_s, detail in note.details
                if cause not in _TEST_NOTES.values() or not any(start <= time_s <= end for start, end in attack_spans_s)
            ]
            more = f" and {note.count - len(note.details)} more time(s)" if note.count > len(note.details) else ""
            lines += [f"{cause}: at {', '.join(details)}{more}."] if details else []
        return lines


def _describe_test(evaluation: Evaluation, name: str, epoch: int) -> str:
    statistic = evaluation.statistics[name]
    return statistic.describe(int(np.nanargmax(np.atleast_2d(statistic.values)[:, epoch])), epoch)


def _find_set_satellites(evaluation: Evaluation) -> tuple[Array, Array]:
    """Return satellite codes, and whether each has just been absent from the upper band for `_SET_EPOCH_COUNT`."""
    features = evaluation.features
    is_tracked = features.tracked_history[features.layout.is_upper_band].reshape(-1, len(features.block.time_s))
    is_recent = compute_moving_sum(features.select_current(is_tracked, history=_SET_EPOCH_COUNT), _SET_EPOCH_COUNT)
    satellites = features.layout.satellites[features.layout.is_upper_band].ravel()
    return satellites, is_recent[:, :-1] & ~is_recent[:, 1:]
