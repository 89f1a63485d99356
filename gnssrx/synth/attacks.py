"""Jamming, spoofing and single reflections. Each adds its signals and its label to a scene."""

import abc
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from gnssrx.core.argument_types import check_argument_type
from gnssrx.signals.registry import parse_systems
from gnssrx.signals.selection import select_satellites
from gnssrx.synth.curves import (
    Curve,
    Floats,
    add_curves,
    evaluate_curve,
    get_breakpoints,
    merge_breakpoint_times,
    multiply_curves,
)
from gnssrx.synth.geometry import compute_unit_vector, get_breakpoint_times, get_chip_length_m, get_wavelength_m
from gnssrx.synth.labels import Label, SpoofedTrajectory
from gnssrx.synth.scene import MAX_DURATION_S, Jammer, Satellite, Scene
from gnssrx.synth.validation import (
    require,
    require_choice,
    require_keywords,
    require_positive,
    require_range,
    validate_fields,
)

_FALL_TIME_S = 1e-3
_MAX_ACCELERATION_TIME_S = 10


@dataclass(frozen=True, kw_only=True)
class Attack(abc.ABC):
    """The settings of every attack. `attack` documents them."""

    kind: str
    power_db: float
    start_s: float = 20.0
    rise_s: float = 0.1
    end_s: float = MAX_DURATION_S
    source_azimuth_deg: float = Jammer.azimuth_deg
    source_elevation_deg: float = Jammer.elevation_deg

    def __post_init__(self) -> None:
        validate_fields(self)
        require_range("start_s", self.start_s, 0)
        require_range("rise_s", self.rise_s, 1e-9)
        require(
            self.end_s > self.start_s + self.rise_s,
            f"Invalid end_s={self.end_s:g}: it must exceed start_s={self.start_s:g} plus rise_s={self.rise_s:g}.",
        )
        require_range("power_db", self.power_db, -1000, 70)

    @abc.abstractmethod
    def add_to_scene(self, scene: Scene, authentic: Sequence[Satellite], severity: float) -> Scene:
        """Return `scene` with this attack on the `authentic` signals, at `severity` times the power."""

    def _build_envelope(self, peak: float) -> Floats:
        """Return an amplitude that rises as a quarter of a sine. An attack that starts at 0 is already at `peak`."""
        fraction = np.linspace(0, 1, 9)
        rise = np.column_stack([self.start_s + self.rise_s * fraction, peak * np.sin(np.pi / 2 * fraction)])
        return np.vstack([rise if self.start_s else [(0, peak)], [(self.end_s, peak), (self.end_s + _FALL_TIME_S, 0)]])

    def _build_jammer(self, kind: Any, power_db: float, severity: float, **settings: Any) -> Jammer:
        direction = {"azimuth_deg": self.source_azimuth_deg, "elevation_deg": self.source_elevation_deg}
        return Jammer(kind, power_db, self._build_envelope(math.sqrt(severity)), **direction | settings)

    def _build_label(self, scene: Scene, kind: str, comment: str, trajectory: SpoofedTrajectory | None = None) -> Label:
        end_s = min(self.end_s, scene.duration_s)
        return Label(self.start_s, end_s, kind, f"Simulated {self.kind}, {comment}", trajectory)


@dataclass(frozen=True, kw_only=True)
class Jamming(Attack):
    """A jammer, `power_db` over thermal noise."""

    waveform: Literal["noise", "tone", "chirp"] = "noise"
    offset_hz: float = 0.0
    bandwidth_hz: float | None = None
    sweep_s: float = Jammer.sweep_s
    duty: float = 1.0
    pulse_period_s: float = Jammer.pulse_period_s

    def add_to_scene(self, scene: Scene, authentic: Sequence[Satellite], severity: float) -> Scene:
        settings = {
            key: getattr(self, key) for key in ("offset_hz", "bandwidth_hz", "sweep_s", "duty", "pulse_period_s")
        }
        jammer = self._build_jammer(self.waveform, self.power_db, severity, **settings)
        comment = f"{self.power_db + 10 * math.log10(severity):.1f} dB over thermal noise"
        label = self._build_label(scene, "jamming", comment)
        return replace(scene, jammers=[*scene.jammers, jammer], labels=[*scene.labels, label])


@dataclass(frozen=True, kw_only=True)
class Replication(Attack):
    """Replicas of authentic signals, each `power_db` over its original, from a reflector, a repeater or a spoofer."""

    prns: int | str | Sequence[int | str] | None = None
    systems: str | Sequence[str] | None = None
    delay_m: float = 0.0
    phase_deg: float | None = None
    turn_deg: float = 0.0
    carrier_offset_hz: float = 0.0
    push_m: float = 0.0
    push_m_s: float = 5.0
    hold_s: float = 10.0
    offset_m: float = 0.0
    azimuth_deg: float = 0.0
    elevation_deg: float = 0.0
    stationary: bool = False
    carrier_locked: bool = False
    equal_power: bool = False
    noise_db: float | None = None
    bandwidth_hz: float | None = None
    genuine_amplitude: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("push_m_s", self.push_m_s)
        require_range("hold_s", self.hold_s, 0)

    def add_to_scene(self, scene: Scene, authentic: Sequence[Satellite], severity: float) -> Scene:
        targets = self._select_targets(authentic)
        names = tuple(sorted({target.name for target in targets}))
        trajectory = self._build_trajectory(scene, names)
        rng = np.random.default_rng([scene.seed, len(scene.labels), len(targets)])
        replicas = [
            self._build_replica(target, trajectory, scene.duration_s, severity, rng.uniform(0, 360))
            for target in targets
        ]
        if self.equal_power:
            replicas = [replace(each, cn0_dbhz=max(other.cn0_dbhz for other in replicas)) for each in replicas]
        satellites, jammers = list(scene.satellites), list(scene.jammers)
        if self.genuine_amplitude != 1:
            residual = add_curves(1, self._build_envelope(self.genuine_amplitude - 1))
            for index, satellite in enumerate(satellites):
                if satellite.name in names and satellite.origin != "spoofed":
                    satellites[index] = replace(satellite, amplitude=multiply_curves(satellite.amplitude, residual))
        if self.noise_db is not None:
            jammers.append(self._build_jammer("noise", self.noise_db, severity, bandwidth_hz=self.bandwidth_hz))
        comment = f"{self.power_db + 10 * math.log10(severity):+.1f} dB on {' '.join(names)}"
        if self.kind == "multipath":
            label = self._build_label(scene, "multipath", comment)
        else:
            label = self._build_label(scene, "spoofing", comment, trajectory)
        return replace(scene, satellites=satellites + replicas, jammers=jammers, labels=[*scene.labels, label])

    def _select_targets(self, authentic: Sequence[Satellite]) -> list[Satellite]:
        require(bool(authentic), f"A {self.kind} attack needs satellites to replicate, and the scene has none.")
        in_view = {satellite.name for satellite in authentic}
        advice = f"The satellites in view are {' '.join(sorted(in_view))}."
        for system in parse_systems(self.systems) if self.systems not in (None, "all") else ():
            is_present = any(name[0] == system for name in in_view)
            require(is_present, f"The {self.kind} attack is on system {system}, which the scene lacks. {advice}")
        if self.prns is None:
            targets = [s for s in authentic if s.system in parse_systems(self.systems or "all")]
            if self.kind == "multipath":
                return [sorted(targets, key=lambda target: target.cn0_dbhz)[len(targets) // 2]]
            return targets
        # A number means that PRN in the attack's systems, or in the scene's only system.
        scene_systems = {name[0] for name in in_view}
        systems = self.systems or (scene_systems if len(scene_systems) == 1 else None)
        selected = set()
        for prn in [self.prns] if isinstance(self.prns, int | str | np.integer) else self.prns:
            matches = in_view & set(select_satellites(prn, systems))
            require(bool(matches), f"Invalid `prns`: {prn} is not in view. {advice}")
            selected |= matches
        require(bool(selected), "Invalid prns=[]: give at least one PRN or satellite name.")
        return [satellite for satellite in authentic if satellite.name in selected]

    def _build_trajectory(self, scene: Scene, names: tuple[str, ...]) -> SpoofedTrajectory:
        direction = compute_unit_vector(self.azimuth_deg, self.elevation_deg)
        speed_m_s, pushes_position = self._build_push_speed_m_s(), self.kind == "position-push"
        clock_rate_m_s = multiply_curves(speed_m_s, float(not pushes_position))
        velocity_m_s = [multiply_curves(speed_m_s, component * pushes_position) for component in direction]
        if self.stationary and scene.place:
            # The antenna's motion leaves the position, and changes the one path from the transmitter instead.
            source = compute_unit_vector(self.source_azimuth_deg, self.source_elevation_deg)
            for axis, antenna_m_s in enumerate(scene.place.velocity_m_s):
                velocity_m_s[axis] = add_curves(velocity_m_s[axis], multiply_curves(antenna_m_s, -1))
                clock_rate_m_s = add_curves(clock_rate_m_s, multiply_curves(antenna_m_s, -source[axis]))
        offset_m = tuple((self.offset_m * direction).tolist())
        return SpoofedTrajectory(names, self.delay_m, clock_rate_m_s, offset_m, tuple(velocity_m_s))

    def _build_push_speed_m_s(self) -> Curve:
        """Return a trapezoid that accelerates over a quarter of the push, at most 10 s, so that loops can follow."""
        if not self.push_m:
            return 0.0
        begin_s, length_s = self.start_s + self.rise_s + self.hold_s, abs(self.push_m) / self.push_m_s
        ramp_s, peak_m_s = min(length_s / 4, _MAX_ACCELERATION_TIME_S), math.copysign(self.push_m_s, self.push_m)
        times_s = begin_s + np.array([0, ramp_s, length_s, length_s + ramp_s])
        return np.column_stack([times_s, [0, peak_m_s, peak_m_s, 0]])

    def _build_replica(
        self, target: Satellite, trajectory: SpoofedTrajectory, duration_s: float, severity: float, random_deg: float
    ) -> Satellite:
        amplitude = get_breakpoints(target.amplitude).copy()
        if self.equal_power:
            amplitude[:, 1] = amplitude[:, 1] > 0
        initial_delay_m, delay_rate_m_s = _compute_excess_pseudorange(target, trajectory, duration_s)
        push_hz = multiply_curves(delay_rate_m_s, -1 / get_wavelength_m(target))
        lock_hz = multiply_curves(push_hz, -float(self.carrier_locked))
        # `turn_deg` is a constant frequency offset that lasts for the rise.
        rise_s = self.start_s + self.rise_s * np.array([0, 0.001, 0.999, 1])
        turn_hz = np.column_stack([rise_s, np.array([0, 1, 1, 0]) * self.turn_deg / 360 / (0.999 * self.rise_s)])
        phase_deg = random_deg if self.phase_deg is None else self.phase_deg
        replica = replace(
            target,
            cn0_dbhz=target.cn0_dbhz + self.power_db,
            amplitude=multiply_curves(amplitude, self._build_envelope(math.sqrt(severity))),
            doppler_hz=add_curves(target.doppler_hz, push_hz),
            delay_chips=add_curves(target.delay_chips, initial_delay_m / get_chip_length_m(target)),
            carrier_offset_hz=add_curves(target.carrier_offset_hz, self.carrier_offset_hz, turn_hz, lock_hz),
            phase_cycles=target.phase_cycles + phase_deg / 360 - self.carrier_offset_hz * self.start_s,
            bandwidth_hz=self.bandwidth_hz,
            origin="reflected",
        )
        if self.kind == "multipath":
            return replica
        return replace(
            replica, origin="spoofed", azimuth_deg=self.source_azimuth_deg, elevation_deg=self.source_elevation_deg
        )


def _compute_excess_pseudorange(
    satellite: Satellite, trajectory: SpoofedTrajectory, duration_s: float
) -> tuple[float, Curve]:
    """Return the spoofed minus the authentic pseudorange at time 0, and its rate, for a plane wave from `satellite`."""
    breakpoints_s = merge_breakpoint_times(trajectory.clock_rate_m_s, *trajectory.velocity_m_s)
    t = np.union1d(get_breakpoint_times(duration_s), breakpoints_s[breakpoints_s >= 0])
    before, direction, after = (
        compute_unit_vector(satellite.azimuth_deg, satellite.elevation_deg, np.clip(t + lag_s, 0, None))
        for lag_s in (-0.5, 0, 0.5)
    )
    direction_rate = (after - before) / np.minimum(t + 0.5, 1)[:, np.newaxis]
    offset_m = trajectory.compute_position_offset_m(t)
    velocity_m_s = np.stack([evaluate_curve(velocity, t) for velocity in trajectory.velocity_m_s], axis=-1)
    approach_m_s = np.vecdot(velocity_m_s, direction) + np.vecdot(offset_m, direction_rate)
    rate_m_s = evaluate_curve(trajectory.clock_rate_m_s, t) - approach_m_s
    return float(trajectory.initial_clock_offset_m - offset_m[0] @ direction[0]), np.column_stack([t, rate_m_s])


ATTACK_KINDS: dict[str, tuple[type[Attack], dict[str, Any]]] = {
    "noise": (Jamming, {"power_db": 6.0}),
    "tone": (Jamming, {"power_db": 6.0, "waveform": "tone", "offset_hz": 213_400.0}),
    "chirp": (Jamming, {"power_db": 6.0, "waveform": "chirp"}),
    "pulsed": (Jamming, {"power_db": 16.0, "duty": 0.1}),
    "multipath": (Replication, {"power_db": -6.0, "rise_s": 1.0, "delay_m": 150.0, "carrier_offset_hz": 0.05}),
    "meaconing": (Replication, {"power_db": 10.0, "delay_m": 900.0, "noise_db": 6.0}),
    "time-push": (Replication, {"power_db": 3.0, "rise_s": 1.0, "push_m": 600.0}),
    "position-push": (Replication, {"power_db": 3.0, "rise_s": 1.0, "push_m": 600.0}),
}
"""The class and the default settings of each kind."""


def attack(kind: str, **settings: Any) -> Attack:
    """Define an attack, for `attacked`.

    Args:
        kind: A jammer: "noise", "tone", "chirp" or "pulsed". Or replicas of the authentic signals: "multipath",
            "meaconing", "time-push" or "position-push".
        **settings: The keywords below. The manual has each kind's defaults.

    Keywords of every kind:
        power_db: Over thermal noise for a jammer, and over each authentic signal for replicas.
        start_s, rise_s, end_s: Onset, rise time and end. One that starts at 0 has full power from the first sample.
        source_azimuth_deg, source_elevation_deg: Direction of the transmitter, seen from the antenna.

    Keywords of jammers:
        waveform: "noise", "tone" or "chirp".
        offset_hz, bandwidth_hz, sweep_s, duty, pulse_period_s: As in `Jammer`.

    Keywords of replicas:
        prns, systems: The targeted PRNs or satellite names, and systems. By default all, but for multipath, which
            takes the satellite of median C/N0.
        delay_m: Initial delay of every replica.
        offset_m: Initial distance of the spoofed position, or of a repeater's receiving antenna, from the true one.
        push_m, push_m_s, hold_s: Distance and speed of the pull-off, and the time from the rise to its start.
        azimuth_deg, elevation_deg: Direction of `offset_m` and of a position push.
        stationary: The spoofed position does not follow a moving antenna, as with a fixed repeater.
        carrier_locked: The carrier keeps the authentic frequency while the code is pulled off.
        phase_deg: Carrier phase relative to the authentic signal. By default it is random for each satellite.
        turn_deg: A further phase rotation during the rise.
        carrier_offset_hz: A constant offset of the carrier alone.
        equal_power: Every replica is as strong as the strongest, as from a simple signal generator.
        noise_db, bandwidth_hz: The transmitter's own noise, over thermal noise, and its own filter.
        genuine_amplitude: What remains of the targeted authentic signals: 0 is a switch from antenna to spoofer.
    """
    require_choice("kind", kind, ATTACK_KINDS)
    attack_class, defaults = ATTACK_KINDS[kind]
    require_keywords(settings, [field.name for field in fields(attack_class)], f"a {kind} attack")
    return attack_class(kind=kind, **defaults | settings)


def attacked(scene: Scene, *attacks: Attack, severity: float = 1.0) -> Scene:
    """Return a copy of a scene under attack.

    Args:
        scene: Only its authentic signals are replicated.
        *attacks: Results of `attack`.
        severity: Multiplies every attacker's power: 0 leaves the scene clean.
    """
    check_argument_type("scene", scene, Scene)
    check_argument_type("severity", severity, float)
    require_range("severity", severity, 0, 1e4)
    authentic = [satellite for satellite in scene.satellites if satellite.origin == "authentic"]
    for each in attacks:
        check_argument_type("attacks", each, Attack)
        if each.start_s >= scene.duration_s:
            logging.getLogger(__name__).warning("The scene ends before its %s attack at %g s.", each.kind, each.start_s)
        elif severity:
            scene = each.add_to_scene(scene, authentic, severity)
    return scene
