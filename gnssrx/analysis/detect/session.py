"""The streaming detector: blocks of tracks or chunks of a log in, alarms and a `Detection` out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gnssrx.analysis.detect.alarms import AlarmTracker, Transition
from gnssrx.analysis.detect.baseline import BaselineSet
from gnssrx.analysis.detect.catalogue import DEFAULT_FALSE_ALARMS_PER_HOUR, DetectionTest, configure_tests
from gnssrx.analysis.detect.classifier import Evaluation
from gnssrx.analysis.detect.continuity import ContinuityMonitor, compute_gaps_s
from gnssrx.analysis.detect.epochs import MAX_BLOCK_EPOCH_COUNT, EpochAssembler, EpochBlock
from gnssrx.analysis.detect.fixes import solve_without
from gnssrx.analysis.detect.history import ScoreHistory
from gnssrx.analysis.detect.metrics import LogMetrics, TracksMetrics
from gnssrx.analysis.detect.notes import NoteCollector
from gnssrx.analysis.detect.result import Detection, Fix
from gnssrx.analysis.detect.statistics.features import Features, ReferenceLevels
from gnssrx.analysis.detect.statistics.front_end import SENSOR_OBSERVABLES
from gnssrx.analysis.detect.verdict import Coverage, build_detection, describe_last_epoch
from gnssrx.core.errors import GnssrxError
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.logs.record import Log
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore

_MAX_BRIDGED_GAP_S = 300.0
_RESTART_EPOCH_COUNT = 64


class DetectionSession:
    """Tests one input causally and in bounded memory. How the input is split into blocks makes no difference.

    Args:
        name: Name of the input, for the result.
        nav: Navigation files for PVT.
        false_alarms_per_hour: Scales the thresholds that are in sigmas.
        reference: `get_reference_levels()` of a session on a clean input of the same receiver.
        max_score_epoch_count: Keep the scores of only this many recent epochs. None keeps all.
        tests: The result of `configure_tests` with other thresholds, for calibration studies.
    """

    def __init__(
        self,
        name: str,
        nav: EphemerisStore | None = None,
        *,
        false_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
        reference: ReferenceLevels | None = None,
        max_score_epoch_count: int | None = None,
        tests: dict[str, DetectionTest] | None = None,
    ) -> None:
        if not 1e-9 <= false_alarms_per_hour <= 1000:
            raise GnssrxError(f"Invalid false_alarms_per_hour={false_alarms_per_hour:g}: it must be from 1e-9 to 1000.")
        self.name, self.reference, self.skipped_byte_count = name, reference, 0
        self._store, self._false_alarms_per_hour = nav or EphemerisStore(), false_alarms_per_hour
        self._history, self._notes, self._coverage = ScoreHistory(max_score_epoch_count), NoteCollector(), Coverage()
        self._alarms = AlarmTracker(self._history)
        self._last_epoch: tuple[Features, int] | None = None
        self._authentic_fix: Fix | None = None
        self._is_started, self._custom_tests = False, tests
        self._configure(is_from_samples=False)

    def _configure(self, is_from_samples: bool) -> None:
        self._is_from_samples = self._alarms.is_from_samples = is_from_samples
        self._metrics: Any = (TracksMetrics if is_from_samples else LogMetrics)(self._store)
        self._assembler = EpochAssembler(self._metrics.step_s)
        self._tests = self._custom_tests or configure_tests(is_from_samples, self._false_alarms_per_hour)
        self._reset_state()

    def _reset_state(self) -> None:
        self._baselines, self._continuity = BaselineSet(), ContinuityMonitor(self._is_from_samples)
        self._span_epoch_count = MAX_BLOCK_EPOCH_COUNT

    def process(self, block: Tracks | Log) -> list[Transition]:
        """Test the next `block`, and return the alarms that it raises or clears."""
        if isinstance(block, Log):
            self.skipped_byte_count += block.skipped_byte_count
            if not len(block.time_s):
                return []
        if not self._is_started:
            self._is_started = True
            self._configure(isinstance(block, Tracks))
            self._alarms.first_time_s = block.start_s if isinstance(block, Tracks) else float(block.time_s[0])
        return self._process_logs(self._metrics.process(block))

    def flush(self) -> list[Transition]:
        """Test the last epochs, at the end of the input."""
        return self._process_logs(self._metrics.finish())

    def report_silence(self, silence_s: float, timeout_s: float) -> list[Transition]:
        """Record that a live input has delivered no epoch for `silence_s`, which exceeds `timeout_s`."""
        self._alarms.report_silence(silence_s, timeout_s)
        return self._alarms.pop_transitions()

    def finish(self) -> Detection:
        """Return the result for the whole input."""
        self.flush()
        events = self._alarms.get_events()
        notes = self._notes.format_notes(events)
        if self.skipped_byte_count:
            notes.append(f"{self.skipped_byte_count} byte(s) that belong to no readable message were skipped.")
        return build_detection(
            self.name, events, notes, self._history, self._tests, self._coverage, self._alarms.first_time_s,
            self._false_alarms_per_hour, self.reference is not None, self._authentic_fix,
        )  # fmt: skip

    def get_status(self) -> dict[str, Any]:
        """Return the current verdict, with the satellites, C/N0 and power of the last epoch."""
        status = describe_last_epoch(self._last_epoch, self._alarms.get_active_events(), self._coverage)
        return status | {"skipped_byte_count": self.skipped_byte_count}

    def get_reference_levels(self) -> ReferenceLevels:
        return self._baselines.get_levels()

    @np.errstate(all="ignore")
    def _process_logs(self, logs: Iterable[Log]) -> list[Transition]:
        for log in logs:
            for block in self._assembler.process(log):
                gap_s = compute_gaps_s(block)
                restarts = np.flatnonzero((gap_s > _MAX_BRIDGED_GAP_S) | ((gap_s > 0) & self._is_from_samples))
                for start, stop in zip([0, *restarts], [*restarts, block.epoch_count], strict=True):
                    if stop > start:
                        self._process_segment(block.select_epochs(start, stop), is_restart=start in restarts)
        transitions = self._alarms.pop_transitions()
        self._update_authentic_fix(transitions)
        return transitions

    def _process_segment(self, block: EpochBlock, *, is_restart: bool) -> None:
        """Evaluate as many epochs at once as possible, and again from each epoch that freezes or thaws baselines."""
        if is_restart:
            self._alarms.reset()
            self._reset_state()
        block, start = self._continuity.process(block), 0
        while start < block.epoch_count:
            span = block.select_epochs(start, min(start + self._span_epoch_count, block.epoch_count))
            features = Features(span, self._baselines, self._is_from_samples, self.reference)
            evaluation = Evaluation(features, self._tests)
            self._history.append(
                span.select_current(span.time_s), features.tracked_count.sum(axis=0), evaluation.scores
            )
            count = self._alarms.process(evaluation)
            self._history.truncate(self._history.epoch_count - span.epoch_count + count)
            self._baselines.commit(count, SENSOR_OBSERVABLES if self._alarms.has_gain_step else ())
            self._notes.process(evaluation, count)
            self._coverage.update(evaluation, count)
            self._span_epoch_count = min(2 * self._span_epoch_count, MAX_BLOCK_EPOCH_COUNT)
            if self._alarms.frozen_scopes != self._baselines.frozen_scopes:
                self._baselines.freeze(self._alarms.frozen_scopes, self._alarms.onset_epoch_count)
                self._span_epoch_count = _RESTART_EPOCH_COUNT
            features.clear_cache()
            self._last_epoch, start = (features, count - 1), start + count

    def _update_authentic_fix(self, transitions: list[Transition]) -> None:
        events = [*(transition.event for transition in transitions), *self._alarms.get_active_events()]
        spoofing = [event for event in events if event.kind == "spoofing"]
        if spoofing and (measurements := self._metrics.measurements):
            fix = solve_without(measurements, spoofing[-1].systems, spoofing[-1].start_s, spoofing[-1].end_s)
            self._authentic_fix = fix or self._authentic_fix
