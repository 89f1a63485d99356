"""The alarm state machine: from the rules that hold at each epoch to events."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from gnssrx.analysis.detect.baseline import SEGMENT_EPOCH_COUNT, Scope
from gnssrx.analysis.detect.classifier import ATTRIBUTING_TESTS, CORROBORATING_TESTS, SUFFICIENT_TESTS, Evaluation, Rule
from gnssrx.analysis.detect.history import ScoreHistory
from gnssrx.analysis.detect.messages import format_evidence, format_utc_time
from gnssrx.analysis.detect.result import ATTACK_KINDS, Event, Kind
from gnssrx.ingest.logs.record import decode_satellite

MAX_EVENT_COUNT = 10_000

_KINDS: tuple[Kind, ...] = ("spoofing", "jamming", "degradation", "multipath")  # Each one masks those after it.
_CLEAR_DELAY_S = (10.0, 5.0)  # in a log, and in samples
_SETTLING_S = 5.0
_GAIN_STEP_EPOCH_COUNT = 7
_ATTRIBUTION_S = 20.0
_RECLASSIFICATION_S = 5.0
_SECOND_PEAK_SEARCH_S = 15.0
_SATELLITE_UPDATE_EPOCH_COUNT = 16
_MIN_ONSET_SATELLITE_COUNT = 4
# A frozen baseline ages: the sky changes within minutes, and a receiver's gain within a day.
_FREEZE_LIMITS_S: dict[Kind, dict[Scope, float]] = {
    "spoofing": {Scope.SKY: 600, Scope.RECEIVER: 86_400},
    "jamming": {Scope.SKY: 600, Scope.RECEIVER: 86_400},
    "degradation": {Scope.SKY: 300, Scope.RECEIVER: 300},
    "multipath": {Scope.SKY: 30},
}


class Transition(NamedTuple):
    """An alarm that was raised or cleared at `time_s`."""

    type: Literal["alarm", "clear"]
    event: Event
    time_s: float
    utc_time: str | None


class _Evidence(NamedTuple):
    peak: float
    time_s: float
    text: str
    is_sustaining: bool = True
    """False for a test without baseline that only supported another: a clean sky may stay at that level."""


@dataclass
class _Alarm:
    kind: Kind
    start_s: float
    alarm_s: float
    utc_time: str | None
    freezes_baseline: bool = False
    remark: str = ""
    end_s: float = math.nan
    nominal_epoch_count: int = 0
    evidence: dict[str, _Evidence] = field(default_factory=dict)
    satellites: set[int] = field(default_factory=set)
    unattributed_satellites: set[int] = field(default_factory=set)
    """The satellites in use during evidence of the whole receiver, which singles out none."""

    def build_event(self, is_ongoing: bool) -> Event:
        satellites = tuple(map(decode_satellite, sorted(self.satellites or self.unattributed_satellites)))
        evidence = (*(entry.text for entry in self.evidence.values()), *filter(None, [self.remark]))
        systems = tuple(dict.fromkeys(name[0] for name in satellites))
        times_s = (round(time_s, 6) for time_s in (self.start_s, self.alarm_s, self.end_s))
        return Event(self.kind, *times_s, is_ongoing, satellites, evidence, systems, self.utc_time)  # type: ignore[call-arg,arg-type]


class AlarmTracker:
    """Raises an alarm when a rule has persisted, and clears it when all of its evidence has been absent for a while."""

    def __init__(self, history: ScoreHistory) -> None:
        self.first_time_s = math.nan
        self._transitions: list[Transition] = []
        self.frozen_scopes: frozenset[Scope] = frozenset()
        self.onset_epoch_count = 0
        """Epochs since the onset of the alarm that froze the baselines."""
        self.is_from_samples = False
        self._history = history
        self._active: dict[Kind, _Alarm] = {}
        self._closed: deque[Event] = deque(maxlen=MAX_EVENT_COUNT)
        self._last_attacks: dict[Kind, Event] = {}
        self._run_lengths: dict[Rule, int] = {}
        self._epoch_count = self._gain_step_epoch_count = 0
        self._time_s = self._gps_s = self._step_s = math.nan

    def get_active_events(self) -> list[Event]:
        return [alarm.build_event(alarm.nominal_epoch_count == 0) for alarm in self._active.values()]

    def get_events(self) -> list[Event]:
        """Return the last `MAX_EVENT_COUNT` events, and the last attack of each kind even if it is older."""
        events = dict.fromkeys([*self._last_attacks.values(), *self._closed, *self.get_active_events()])
        return sorted(events, key=lambda event: (event.start_s, event.alarm_s))

    def pop_transitions(self) -> list[Transition]:
        transitions, self._transitions = self._transitions, []
        return transitions

    def process(self, evaluation: Evaluation) -> int:
        """Process epochs up to the first one that changes `frozen_scopes` or `has_gain_step`, and return their number.

        The scores of `evaluation` must be the last ones in the history.
        """
        block = evaluation.features.block
        times_s, gps_s, steps_s = (
            block.select_current(values).tolist() for values in (block.time_s, block.gps_s, block.step_s)
        )
        rules_by_epoch: list[list[Rule]] = [[] for _ in times_s]
        for rule, match in evaluation.matches.items():
            for epoch in np.flatnonzero(match.any(axis=0)).tolist():
                rules_by_epoch[epoch].append(rule)
        is_gain_step = evaluation.is_gain_step.tolist()
        for epoch, rules in enumerate(rules_by_epoch):
            self._gain_step_epoch_count = (
                self._gain_step_epoch_count + 1
                if is_gain_step[epoch] and Scope.RECEIVER not in self.frozen_scopes
                else 0
            )
            self._time_s, self._gps_s, self._step_s = times_s[epoch], gps_s[epoch], steps_s[epoch]
            self._epoch_count += 1
            if rules or self._active or self._run_lengths:
                self._run_lengths = {rule: self._run_lengths.get(rule, 0) + 1 for rule in rules}
                for kind in _KINDS:
                    self._update_kind(kind, evaluation, epoch, [rule for rule in rules if rule.kind == kind])
                if (scopes := self._select_frozen_scopes()) != self.frozen_scopes:
                    self.frozen_scopes = scopes
                    return epoch + 1
            if self.has_gain_step:
                return epoch + 1
        return len(times_s)

    @property
    def has_gain_step(self) -> bool:
        """Whether the last epoch confirmed a step of power without an alarm, which is then the new baseline."""
        return self._gain_step_epoch_count == _GAIN_STEP_EPOCH_COUNT and Scope.RECEIVER not in self.frozen_scopes

    def reset(self) -> None:
        """Clear all alarms, because the input continues after a long pause."""
        for kind in list(self._active):
            self._close_alarm(kind)
        self._run_lengths, self.frozen_scopes, self._epoch_count = {}, frozenset(), 0

    def report_silence(self, silence_s: float, timeout_s: float) -> None:
        """Raise or extend a degradation, because a live input has delivered no epoch for `silence_s`."""
        time_s = 0.0 if math.isnan(self._time_s) else self._time_s
        is_new = "degradation" not in self._active
        alarm = self._active.setdefault("degradation", _Alarm("degradation", time_s, time_s + silence_s, None))
        text = f"silence = {silence_s:.1f} s (threshold {timeout_s:g}) after {time_s:g} s: the input delivers no epoch."
        alarm.evidence["silence"] = _Evidence(silence_s, time_s, text)
        alarm.end_s, alarm.nominal_epoch_count = time_s + silence_s, 0
        if is_new:
            self._transitions.append(Transition("alarm", alarm.build_event(True), alarm.alarm_s, None))

    def _select_frozen_scopes(self) -> frozenset[Scope]:
        scopes = set()
        for alarm in self._active.values():
            if alarm.freezes_baseline:
                limits_s = _FREEZE_LIMITS_S[alarm.kind]
                scopes |= {scope for scope, limit_s in limits_s.items() if self._time_s - alarm.alarm_s < limit_s}
        return frozenset(scopes)

    def _update_kind(self, kind: Kind, evaluation: Evaluation, epoch: int, rules: list[Rule]) -> None:
        if not rules and kind not in self._active:
            return
        # A spoofer's own noise is no jammer, unless the spectrum shows one.
        if is_masked := any(other in self._active for other in _KINDS[: _KINDS.index(kind)]):
            rules = [rule for rule in rules if "spectrum" in rule.tests]
        persistent = [rule for rule in rules if self._has_persisted(rule)]
        if kind in self._active:
            alarm = self._active[kind]
            self._add_evidence(alarm, evaluation, epoch, persistent)
            if rules or (not is_masked and self._has_remaining_evidence(alarm, evaluation, epoch)):
                alarm.end_s, alarm.nominal_epoch_count = self._time_s, 0
                return
            alarm.nominal_epoch_count += 1
            if alarm.nominal_epoch_count >= 2 and self._time_s - alarm.end_s >= _CLEAR_DELAY_S[self.is_from_samples]:
                self._close_alarm(kind)
        elif persistent:
            self._raise_alarm(evaluation, epoch, persistent)

    def _has_persisted(self, rule: Rule) -> bool:
        run_length, persistence_s = self._run_lengths[rule], rule.persistence_s[self.is_from_samples]
        return persistence_s == 0 or (run_length >= 2 and run_length * self._step_s >= 0.95 * persistence_s)

    @staticmethod
    def _has_remaining_evidence(alarm: _Alarm, evaluation: Evaluation, epoch: int) -> bool:
        for name, evidence in alarm.evidence.items():
            if name in evaluation.scores and evidence.is_sustaining:
                test = evaluation.tests[name]
                if evaluation.scores[name][epoch] >= max(test.support, test.release_fraction * evidence.peak):
                    return True
        return False

    def _raise_alarm(self, evaluation: Evaluation, epoch: int, rules: list[Rule]) -> None:
        history, kind = self._history, rules[0].kind
        index = history.epoch_count - evaluation.features.block.epoch_count + epoch
        onset = min(
            max(history.find_onset_index(evaluation.tests[name], index) for name in rule.names) for rule in rules
        )
        start_s = float(history.get_time_s()[onset - 1]) if onset else self.first_time_s
        alarm = _Alarm(kind, start_s, self._time_s, format_utc_time(self._gps_s), end_s=self._time_s)
        uses_baseline = any(evaluation.tests[name].uses_baseline for rule in rules for name in rule.names)
        has_baseline = self._epoch_count - (index + 1 - onset) >= SEGMENT_EPOCH_COUNT
        alarm.freezes_baseline = uses_baseline or (kind in ATTACK_KINDS and has_baseline)
        self.onset_epoch_count = index + 1 - onset
        if onset == 0:
            alarm.remark = "The onset cannot be dated: the evidence is present from the first testable epoch."
        elif (count := history.get_satellite_count(onset - 1)) < _MIN_ONSET_SATELLITE_COUNT and "spectrum" not in rules[
            0
        ].tests:
            alarm.remark = f"The onset cannot be dated: {count} signal(s) were tracked before it, so it may be earlier."
        self._add_evidence(alarm, evaluation, epoch, rules)
        if rules[0].tests == ("interference_end",):
            self._add_past_jamming(alarm)
            return
        self._reclassify_recent_alarms(alarm)
        self._active[kind] = alarm
        self._transitions.append(Transition("alarm", alarm.build_event(True), self._time_s, alarm.utc_time))

    def _add_past_jamming(self, alarm: _Alarm) -> None:
        """The end of a jammer reveals that it was on from the start, unless an earlier event accounts for it."""
        if not self._last_attacks and self._epoch_count <= Scope.RECEIVER.value * SEGMENT_EPOCH_COUNT:
            alarm.start_s, alarm.end_s = self.first_time_s, alarm.start_s
            self._active["jamming"] = alarm
            self._transitions.append(Transition("alarm", alarm.build_event(False), self._time_s, alarm.utc_time))
            self._close_alarm("jamming")

    def _reclassify_recent_alarms(self, alarm: _Alarm) -> None:
        """A lesser alarm that has just been raised was the first symptom of this one."""
        is_second_peak = not alarm.evidence.keys().isdisjoint(("second_peak", "reflection_geometry"))
        for kind in _KINDS[_KINDS.index(alarm.kind) + 1 :]:
            other = self._active.get(kind)
            window_s = _SECOND_PEAK_SEARCH_S if is_second_peak or kind != "jamming" else _RECLASSIFICATION_S
            if (
                other
                and self._time_s - other.alarm_s <= window_s
                and other.evidence.keys().isdisjoint(("spectrum", "silence"))
            ):
                del self._active[kind]
                self._transitions.append(Transition("clear", other.build_event(False), self._time_s, alarm.utc_time))
                if other.freezes_baseline and (is_second_peak or self._time_s - other.alarm_s <= _RECLASSIFICATION_S):
                    alarm.start_s = min(alarm.start_s, other.start_s)

    def _close_alarm(self, kind: Kind) -> None:
        event = self._active.pop(kind).build_event(False)
        self._closed.append(event)
        if kind in ATTACK_KINDS:
            self._last_attacks[kind] = event
        self._transitions.append(Transition("clear", event, self._time_s, format_utc_time(self._gps_s)))

    def _add_evidence(self, alarm: _Alarm, evaluation: Evaluation, epoch: int, rules: list[Rule]) -> None:
        """Each test is quoted at its peak in the first `_SETTLING_S` after it joins, by when a step has settled."""
        is_due = self._epoch_count % _SATELLITE_UPDATE_EPOCH_COUNT == 0
        for rule in rules:
            if not is_due and all(self._is_settled(alarm, name) for name in rule.names):
                continue
            groups, is_new = np.flatnonzero(evaluation.matches[rule][:, epoch]), False
            for name in rule.names:
                test = evaluation.tests[name]
                level = test.threshold if evaluation.scores[name][epoch] >= test.threshold else test.support
                is_new |= self._quote_test(alarm, evaluation, epoch, name, level, groups)
            if is_new or is_due:
                self._add_satellites(alarm, evaluation, epoch, rule.names[0], groups)
        for name in CORROBORATING_TESTS[alarm.kind]:
            level = evaluation.tests[name].threshold
            if alarm.nominal_epoch_count == 0 and name in evaluation.scores and evaluation.scores[name][epoch] >= level:
                self._quote_test(alarm, evaluation, epoch, name, level, None)
                is_attributing = self._time_s - alarm.alarm_s <= _ATTRIBUTION_S and name in ATTRIBUTING_TESTS
                if is_attributing and alarm.kind == "spoofing":
                    groups = np.flatnonzero(evaluation.statistics[name].values[:, epoch] >= level)
                    self._add_satellites(alarm, evaluation, epoch, name, groups)

    def _is_settled(self, alarm: _Alarm, name: str) -> bool:
        return name in alarm.evidence and self._time_s - alarm.evidence[name].time_s > _SETTLING_S

    def _quote_test(
        self, alarm: _Alarm, evaluation: Evaluation, epoch: int, name: str, level: float, groups: np.ndarray | None
    ) -> bool:
        """Return whether the evidence changed."""
        old, statistic, test = alarm.evidence.get(name), evaluation.statistics[name], evaluation.tests[name]
        if self._is_settled(alarm, name):
            return False
        group, signal, value = 0, "", statistic.values[..., epoch]
        if value.ndim:
            group = int(np.nanargmax(value) if groups is None else groups[value[groups].argmax()])
            signal, value = evaluation.features.layout.format_group(group), value[group]
        if old and value <= old.peak:
            return False
        detail = statistic.describe(group, epoch)
        text = format_evidence(test, float(value), level, self._time_s, signal, detail)
        is_sustaining = test.uses_baseline or (float(value) >= test.threshold and name in SUFFICIENT_TESTS)
        alarm.evidence[name] = _Evidence(float(value), old.time_s if old else self._time_s, text, is_sustaining)
        return True

    @staticmethod
    def _add_satellites(alarm: _Alarm, evaluation: Evaluation, epoch: int, name: str, groups: np.ndarray) -> None:
        features, statistic = evaluation.features, evaluation.statistics[name]
        if statistic.channel_values is not None:
            is_affected = statistic.channel_values[groups, :, epoch] >= evaluation.tests[name].support
        else:  # Lost satellites are affected too.
            history = 0 if alarm.kind == "spoofing" else _SATELLITE_UPDATE_EPOCH_COUNT
            is_tracked = features.select_current(features.tracked_history, history=history)
            is_affected = is_tracked[groups, :, epoch : epoch + history + 1].any(axis=-1)
        satellites = alarm.satellites if statistic.values.ndim == 2 else alarm.unattributed_satellites
        satellites.update(features.layout.satellites[groups][is_affected].tolist())
