"""The combinations of tests that are evidence of each kind of event.

A rule for an attack holds only evidence that no benign cause produces. A change of C/N0 alone is a degradation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gnssrx.analysis.detect.arrays import Array, compute_max, compute_moving_sum
from gnssrx.analysis.detect.catalogue import DetectionTest
from gnssrx.analysis.detect.result import Kind
from gnssrx.analysis.detect.statistics.features import Features, Statistic
from gnssrx.analysis.detect.statistics.ranges import find_sample_drops

_PULL_IN_EPOCH_COUNT = 4
_GAIN_STEP_FACTOR = 1.5
_LINES = ("spectrum", "spectral_peak")


@dataclass(frozen=True, eq=False)
class Rule:
    """A conjunction of tests on one group of signals.

    Attributes:
        kind: The kind of event that it raises.
        tests: Tests that must reach their threshold. The first one determines the affected satellites.
        supporting: Tests that must reach their support level.
        unless: Tests that must stay below their threshold.
        persistence_s: How long it must hold, in a log and in samples. Above 0, that is at least two epochs.
    """

    kind: Kind
    tests: tuple[str, ...]
    supporting: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    persistence_s: tuple[float, float] = (3, 1.5)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.tests + self.supporting


RULES = (
    # One transmitter instead of a sky
    Rule("spoofing", ("cn0_uniformity",)),
    Rule("spoofing", ("cn0_level",)),
    Rule("spoofing", ("cn0_elevation",), persistence_s=(10, 10)),
    Rule("spoofing", ("system_cn0",), unless=_LINES, persistence_s=(5, 5)),
    Rule("spoofing", ("cn0_correlation",), ("cn0_uniformity",)),
    Rule("spoofing", ("cn0_correlation", "system_fading"), persistence_s=(5, 5)),
    Rule("spoofing", (), ("cn0_uniformity", "system_cn0"), persistence_s=(5, 5)),
    Rule("spoofing", (), ("cn0_level", "system_cn0"), persistence_s=(5, 5)),
    Rule("spoofing", ("missing_system",), ("cn0_elevation",), persistence_s=(10, 10)),
    Rule("spoofing", ("missing_system",), ("cn0_uniformity",), persistence_s=(10, 10)),
    # A second signal for each satellite
    Rule("spoofing", ("carrier_phase",), persistence_s=(0, 0)),
    Rule("spoofing", ("second_peak",), persistence_s=(0, 0)),
    Rule("spoofing", ("reflection_geometry",), persistence_s=(0, 0)),
    Rule("spoofing", ("excess_distortion",), unless=_LINES),
    Rule("spoofing", ("distortion",), ("code_carrier",), _LINES),
    Rule("spoofing", ("distortion", "cn0_rise", "power"), unless=_LINES),
    Rule("spoofing", ("distortion", "cn0_rise", "clock_drift"), unless=_LINES),
    Rule("spoofing", ("cn0_rise", "excess_power", "cn0_dispersion"), unless=_LINES, persistence_s=(2, 1.5)),
    Rule("spoofing", ("cn0_rise", "power"), ("cn0_level",), persistence_s=(2, 1.5)),
    Rule("spoofing", ("system_cn0_change",)),
    Rule("spoofing", ("baseline_cn0_rise", "baseline_power")),
    Rule("spoofing", ("baseline_distortion",), unless=_LINES),
    # Measurements that contradict each other
    Rule("spoofing", ("code_carrier",)),
    Rule("spoofing", ("code_step",), persistence_s=(0, 0)),
    Rule("spoofing", ("band_range",), persistence_s=(10, 10)),
    Rule("spoofing", ("system_clock_bias",), persistence_s=(8, 0)),
    Rule("spoofing", ("system_clock_drift",), ("system_clock_bias",), persistence_s=(8, 0)),
    Rule("spoofing", ("system_position",), persistence_s=(10, 0)),
    Rule("spoofing", ("raim",), persistence_s=(10, 0)),
    Rule("spoofing", ("clock_ramp",), persistence_s=(5, 0)),
    Rule("spoofing", ("time_jump",), persistence_s=(3, 0)),
    Rule("spoofing", ("position_jump",), persistence_s=(3, 0)),
    Rule("spoofing", ("network_position",)),
    # Added power that costs C/N0
    Rule("jamming", ("spectrum",), persistence_s=(0, 0)),
    Rule("jamming", ("noise_floor",), ("cn0_drop",), persistence_s=(3, 1)),
    Rule("jamming", ("noise_floor",), ("lock_loss",), persistence_s=(3, 1)),
    Rule("jamming", ("spectral_peak", "cn0_drop"), persistence_s=(3, 1)),
    Rule("jamming", ("spectral_peak", "lock_loss"), persistence_s=(3, 4)),
    Rule("jamming", ("baseline_power",), ("baseline_cn0_drop",)),
    Rule("jamming", ("interference_end",)),
    # Loss without evidence of its cause. Dropped samples cost the lock for up to 3 s.
    Rule("degradation", ("cn0_drop",), persistence_s=(3, 1)),
    Rule("degradation", ("lock_loss",), persistence_s=(3, 4)),
    Rule("degradation", ("weak_sky",), persistence_s=(5, 4)),
    Rule("degradation", ("baseline_cn0_drop",), persistence_s=(5, 4)),
    Rule("degradation", ("data_gap",), persistence_s=(0, 0)),
    Rule("multipath", ("echo",), unless=_LINES, persistence_s=(5, 2.5)),
    Rule("multipath", ("satellite_fault",), persistence_s=(10, 0)),
)

SUFFICIENT_TESTS = {rule.names[0] for rule in RULES if len(rule.names) == 1} | {"baseline_power"}
"""Of the tests without baseline, only these keep an alarm active. A clean sky may fail the others indefinitely."""

CORROBORATING_TESTS: dict[Kind, tuple[str, ...]] = {
    "spoofing": (
        "cn0_rise", "power", "distortion", "shape_spread", "carrier_lock", "code_carrier", "system_cn0_change",
        "clock_drift", "system_clock_drift",
    ),
    "jamming": ("cn0_drop", "lock_loss", "noise_floor", "spectral_peak"),
    "degradation": (),
    "multipath": (),
}  # fmt: skip
"""Tests that join the evidence of an active alarm when they reach their threshold."""
ATTRIBUTING_TESTS = ("cn0_rise", "distortion", "code_carrier")
"""Just after a spoofing alarm, a system that fails one of these is spoofed too, even if it fulfils no rule."""


class Evaluation:
    """All tests and rules on the current epochs of one block."""

    def __init__(self, features: Features, tests: dict[str, DetectionTest]) -> None:
        self.features, self.tests = features, tests
        self.statistics: dict[str, Statistic] = {}
        self.scores: dict[str, Array] = {}
        """Each test's maximum over the groups."""
        for name, test in tests.items():
            if (statistic := features.compute_once(test.compute)) is not None:
                self.statistics[name], self.scores[name] = statistic, compute_max(np.atleast_2d(statistic.values))
        self.matches = {rule: match for rule in RULES if (match := self._match_rule(rule)) is not None}
        """[group, epoch] for each rule that holds at some epoch."""

    def reaches(self, name: str, level: float | None = None) -> Array:
        """Return whether the score `name` reaches `level`, by default its threshold, at each epoch."""
        if name not in self.scores:
            return np.zeros(self.features.block.epoch_count, bool)
        return np.asarray(self.scores[name] >= (self.tests[name].threshold if level is None else level))

    @cached_property
    def is_sample_drop(self) -> Array:
        """Whether samples were lost, with the history."""
        block = self.features.block
        return np.asarray((block.get_receiver_series("sample_discontinuity") > 0) | find_sample_drops(self.features))

    @cached_property
    def is_gain_step(self) -> Array:
        """Whether power is far from its baseline, while all satellites are tracked and change alike or not at all."""

        def supports(name: str) -> Array:
            return self.reaches(name, self.tests[name].support)

        level = _GAIN_STEP_FACTOR * self.tests["power"].threshold
        is_harmful = (
            (supports("noise_floor") & supports("cn0_drop")) | supports("lock_loss") | supports("cn0_dispersion")
        )
        is_tested = self.reaches("cn0_drop", -np.inf)
        return np.asarray((self.reaches("power", level) | self.reaches("power_fall", level)) & is_tested & ~is_harmful)

    @cached_property
    def _is_pulling_in(self) -> Array:
        """A spoofer that takes over also moves all codes, but adds power."""
        is_drop = self.features.select_current(self.is_sample_drop, history=_PULL_IN_EPOCH_COUNT - 1)
        return np.asarray(compute_moving_sum(is_drop, _PULL_IN_EPOCH_COUNT) & ~self.reaches("power"))

    def _match_rule(self, rule: Rule) -> Array | None:
        levels = {name: self.tests[name].threshold for name in rule.tests}
        levels |= {name: self.tests[name].support for name in rule.supporting}
        if not all(self.reaches(name, level).any() for name, level in levels.items()):
            return None
        match = np.ones(self.features.tracked_count.shape, bool)
        for name, level in levels.items():
            match &= self.statistics[name].values >= level
        for name in rule.unless:
            match &= ~self.reaches(name)
        if any(self.tests[name].uses_baseline for name in levels):
            match &= ~self._is_pulling_in
        return match if match.any() else None
