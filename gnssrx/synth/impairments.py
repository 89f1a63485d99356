"""Benign impairments: antenna patterns, blockage, urban multipath, and gain and LNA changes.

They act on everything that reaches the antenna, so they are applied after the attacks.
"""

import abc
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gnssrx.core.argument_types import check_argument_type
from gnssrx.synth.curves import Curve, Floats, add_curves, evaluate_curve, multiply_curves
from gnssrx.synth.geometry import compute_heading_rad
from gnssrx.synth.labels import Label
from gnssrx.synth.scene import MAX_DURATION_S, Jammer, Place, Satellite, Scene
from gnssrx.synth.street_canyon import StreetCanyon
from gnssrx.synth.validation import (
    require,
    require_choice,
    require_keywords,
    require_positive,
    require_range,
    validate_fields,
)

_GEOMETRY_STEP_S = 0.05
_MAX_GEOMETRY_DURATION_S = 3600
_RAMP_POINT_COUNT = 33
_SECTOR_EDGE_DEG = 5.0
_STATIC_PLACE = Place(0.0, 0.0)

type _Pattern = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True, kw_only=True)
class Impairment(abc.ABC):
    """The settings of every impairment. `make_impairment` documents them."""

    kind: str
    start_s: float = 20.0
    rise_s: float = 0.5
    end_s: float = MAX_DURATION_S

    def __post_init__(self) -> None:
        validate_fields(self)
        require_range("start_s", self.start_s, 0)
        require_range("rise_s", self.rise_s, 1e-6)
        require(
            self.end_s > self.start_s + self.rise_s,
            f"Invalid end_s={self.end_s:g}: it must exceed start_s={self.start_s:g} plus rise_s={self.rise_s:g}.",
        )

    @abc.abstractmethod
    def add_to_scene(self, scene: Scene, rng: np.random.Generator) -> Scene:
        """Return `scene` with this impairment and its label. `rng` draws its random parameters."""

    def _compute_weight(self, time_s: Floats) -> Floats:
        """Return 1 while fully active, with a linear ramp of `rise_s` after `start_s` and another after `end_s`."""
        rising = np.clip((time_s - self.start_s) / self.rise_s, 0, 1) if self.start_s else 1
        return np.asarray(rising * np.clip(1 - (time_s - self.end_s) / self.rise_s, 0, 1))

    def _get_ramp_times(self) -> Floats:
        return np.add.outer([self.start_s, self.end_s], np.linspace(0, self.rise_s, _RAMP_POINT_COUNT)).ravel()

    def _get_geometry_times(self, scene: Scene) -> Floats:
        first_s = max(self.start_s - _GEOMETRY_STEP_S, 0)
        span_s = min(self.end_s + self.rise_s, scene.duration_s) - first_s
        require(
            span_s <= _MAX_GEOMETRY_DURATION_S + 1,
            f"The {self.kind} lasts {span_s:g} s, over the limit of {_MAX_GEOMETRY_DURATION_S} s. Set `end_s`.",
        )
        return first_s + _GEOMETRY_STEP_S * np.arange(math.ceil(span_s / _GEOMETRY_STEP_S) + 3, dtype=np.float64)

    def _append_label(self, scene: Scene, kind: str, comment: str) -> Scene:
        end_s = min(self.end_s + self.rise_s, scene.duration_s)
        label = Label(self.start_s, end_s, kind, f"Simulated {self.kind}, {comment}")
        return replace(scene, labels=[*scene.labels, label])


@dataclass(frozen=True, kw_only=True)
class AntennaPattern(Impairment):
    """An azimuth-dependent gain and phase pattern that turns with the vehicle, and carrier phase wind-up."""

    ripple_db: float = 10.0
    phase_ripple_deg: float = 30.0
    heading_deg: Curve | None = None

    def add_to_scene(self, scene: Scene, rng: np.random.Generator) -> Scene:
        require_range("ripple_db", self.ripple_db, 0, 60)
        t = self._get_geometry_times(scene)
        if self.heading_deg is None:
            heading_rad = compute_heading_rad(scene.place or _STATIC_PLACE, t)
        else:
            heading_rad = np.radians(evaluate_curve(self.heading_deg, t))
        weight, gain_pattern, phase_pattern = self._compute_weight(t), _draw_pattern(rng), _draw_pattern(rng)
        # A right-hand circular wave from above rotates clockwise, so a right turn lowers its apparent frequency.
        wind_up_hz = -weight * np.gradient(heading_rad, t) / (2 * np.pi)

        def evaluate_pattern(pattern: _Pattern, source: Satellite | Jammer) -> Floats:
            azimuth_rad, elevation_rad = _evaluate_direction_rad(source, t)
            return weight * pattern(azimuth_rad - heading_rad, elevation_rad)

        def rotate_carrier(satellite: Satellite) -> Satellite:
            phase_cycles = self.phase_ripple_deg / 360 * evaluate_pattern(phase_pattern, satellite)
            offset_hz = np.column_stack([t, wind_up_hz + np.gradient(phase_cycles, t)])
            return replace(satellite, carrier_offset_hz=add_curves(satellite.carrier_offset_hz, offset_hz))

        scene = _scale_sources(scene, t, lambda source: self.ripple_db * evaluate_pattern(gain_pattern, source))
        scene = replace(scene, satellites=[rotate_carrier(satellite) for satellite in scene.satellites])
        return self._append_label(scene, "antenna", f"{self.ripple_db:g} dB peak to peak at the horizon")


@dataclass(frozen=True, kw_only=True)
class Blockage(Impairment):
    """An absorber over the sky or a sector of it. It is warmer than the sky, so the noise floor rises."""

    attenuation_db: float
    spread_db: float = 0.0
    noise_rise_db: float = 1.5
    azimuth_deg: float = 0.0
    width_deg: float = 360.0
    elevation_deg: float = 90.0

    def add_to_scene(self, scene: Scene, rng: np.random.Generator) -> Scene:
        for name, maximum in (("attenuation_db", 200), ("spread_db", 60), ("noise_rise_db", 10), ("width_deg", 360)):
            require_range(name, getattr(self, name), 0, maximum)
        end_s = min(self.end_s, scene.duration_s)
        t = np.union1d(self._get_ramp_times(), np.linspace(self.start_s, end_s, math.ceil(min(end_s, 3600)) + 1))
        weight, pattern = self._compute_weight(t), _draw_pattern(rng)

        def compute_gain_db(source: Satellite | Jammer) -> Floats:
            azimuth_rad, elevation_rad = _evaluate_direction_rad(source, t)
            off_axis_deg = abs((np.degrees(azimuth_rad) - self.azimuth_deg + 180) % 360 - 180)
            outside_deg = np.maximum(off_axis_deg - self.width_deg / 2, np.degrees(elevation_rad) - self.elevation_deg)
            coverage = np.clip(1 - outside_deg / _SECTOR_EDGE_DEG, 0, 1)
            loss_db = np.maximum(self.attenuation_db + self.spread_db * pattern(azimuth_rad, elevation_rad), 0)
            return np.asarray(-weight * coverage * loss_db)

        sky_fraction = self.width_deg / 360 * math.sin(math.radians(np.clip(self.elevation_deg, 0, 90)))
        noise_power = 1 + weight * sky_fraction * (10 ** (self.noise_rise_db / 10) - 1)
        scene = replace(scene, noise=multiply_curves(scene.noise, np.column_stack([t, np.sqrt(noise_power)])))
        return self._append_label(_scale_sources(scene, t, compute_gain_db), "blockage", f"{self.attenuation_db:g} dB")


@dataclass(frozen=True, kw_only=True)
class UrbanMultipath(Impairment):
    """Shadowing, multipath and non-line-of-sight reception of the authentic signals in a `StreetCanyon`."""

    street_width_m: float = 30.0
    building_height_m: float = 15.0
    reflection_db: float = -8.0

    def add_to_scene(self, scene: Scene, rng: np.random.Generator) -> Scene:
        require_range("street_width_m", self.street_width_m, 4, 1000)
        require_positive("building_height_m", self.building_height_m)
        require_range("reflection_db", self.reflection_db, -100, 0)
        t = self._get_geometry_times(scene)
        geometry = (self.street_width_m, self.building_height_m, self.reflection_db)
        street = StreetCanyon(scene.place or _STATIC_PLACE, t, *geometry, rng)
        satellites, reflections = list(scene.satellites), []
        for index, satellite in enumerate(satellites):
            if satellite.origin == "authentic":
                satellites[index], reflected = street.propagate(satellite, self._compute_weight(t))
                reflections += reflected
        comment = f"{self.building_height_m:g} m buildings on a {self.street_width_m:g} m street"
        return self._append_label(replace(scene, satellites=satellites + reflections), "multipath", comment)


@dataclass(frozen=True, kw_only=True)
class GainChange(Impairment):
    """A gain change at one stage. The noise of later stages does not follow it (Friis), so C/N0 changes too."""

    gain_db: float
    later_noise_fraction: float = 0.0

    def add_to_scene(self, scene: Scene, rng: np.random.Generator) -> Scene:
        require_range("gain_db", self.gain_db, -100, 60)
        require_range("later_noise_fraction", self.later_noise_fraction, 0, 1)
        t = self._get_ramp_times()
        gain_db = self.gain_db * self._compute_weight(t)
        if self.later_noise_fraction:
            noise_power = (1 - self.later_noise_fraction) * 10 ** (gain_db / 10) + self.later_noise_fraction
            noise = multiply_curves(scene.noise, np.column_stack([t, np.sqrt(noise_power)]))
            scene = replace(_scale_sources(scene, t, lambda source: gain_db), noise=noise)
        else:
            scene = replace(scene, gain=multiply_curves(scene.gain, np.column_stack([t, 10 ** (gain_db / 20)])))
        return self._append_label(scene, "gain", f"{self.gain_db:+g} dB")


def _evaluate_direction_rad(source: Satellite | Jammer, time_s: Floats) -> tuple[Floats, Floats]:
    """Return the azimuth and the elevation of arrival."""
    return np.radians(evaluate_curve(source.azimuth_deg, time_s)), np.radians(
        evaluate_curve(source.elevation_deg, time_s)
    )


def _draw_pattern(rng: np.random.Generator) -> _Pattern:
    """Draw a function of azimuth and elevation: three harmonics that span 1 at the horizon and vanish at the zenith."""
    orders = np.arange(1, 4)[:, np.newaxis]
    phases_rad, twists = rng.uniform(0, 2 * np.pi, (3, 1)), rng.uniform(-2, 2, (3, 1))

    def sum_harmonics(azimuth_rad: Floats, elevation_rad: Floats) -> Floats:
        harmonics = np.cos(orders * azimuth_rad + phases_rad + twists * elevation_rad) / orders
        return np.asarray(np.cos(elevation_rad) * harmonics.sum(axis=0))

    span = np.ptp(sum_harmonics(np.linspace(0, 2 * np.pi, 360), np.zeros(360)))
    return lambda azimuth_rad, elevation_rad: sum_harmonics(azimuth_rad, elevation_rad) / span


def _scale_sources(scene: Scene, time_s: Floats, compute_gain_db: Callable[[Satellite | Jammer], Floats]) -> Scene:
    """Return `scene` with each satellite and jammer scaled by its gain at `time_s`."""

    def compute_amplitude(source: Satellite | Jammer) -> Curve:
        return multiply_curves(source.amplitude, np.column_stack([time_s, 10 ** (compute_gain_db(source) / 20)]))

    return replace(
        scene,
        satellites=[replace(satellite, amplitude=compute_amplitude(satellite)) for satellite in scene.satellites],
        jammers=[replace(jammer, amplitude=compute_amplitude(jammer)) for jammer in scene.jammers],
    )


IMPAIRMENT_KINDS: dict[str, tuple[type[Impairment], dict[str, Any]]] = {
    "antenna-pattern": (AntennaPattern, {"start_s": 0.0}),
    "tunnel": (Blockage, {"attenuation_db": 60.0, "rise_s": 1.0}),
    "covered-antenna": (Blockage, {"attenuation_db": 12.0, "spread_db": 6.0}),
    "obstruction": (Blockage, {"attenuation_db": 20.0, "spread_db": 6.0, "width_deg": 150.0, "elevation_deg": 55.0}),
    "urban-multipath": (UrbanMultipath, {"rise_s": 2.0}),
    "gain-change": (GainChange, {"gain_db": 6.0, "rise_s": 0.001}),
    "lna-change": (GainChange, {"gain_db": -15.0, "rise_s": 0.01, "later_noise_fraction": 0.05}),
}
"""The class and the default settings of each kind."""


def make_impairment(kind: str, **settings: Any) -> Impairment:
    """Define a benign impairment, for `apply_impairments`.

    Args:
        kind: "antenna-pattern", "tunnel", "covered-antenna", "obstruction", "urban-multipath", "gain-change" or
            "lna-change".
        **settings: The keywords below. The manual has each kind's defaults.

    Keywords of every kind:
        start_s, end_s: When it begins to appear and to disappear. One that starts at 0 is already fully active.
        rise_s: Duration of each transition.

    Keywords of "antenna-pattern":
        ripple_db, phase_ripple_deg: Peak-to-peak variation of gain and of phase with azimuth, at the horizon.
        heading_deg: The antenna's orientation over time. By default, the heading of the scene's `place`.

    Keywords of "tunnel", "covered-antenna" and "obstruction":
        attenuation_db, spread_db: Mean loss, and its peak-to-peak variation with direction.
        noise_rise_db: Rise of the noise floor if the whole sky is blocked.
        azimuth_deg, width_deg, elevation_deg: Centre, width and upper edge of the blocked sector.

    Keywords of "urban-multipath":
        street_width_m, building_height_m: Means of the random geometry.
        reflection_db: Mean power of a reflection, relative to the unobstructed signal.

    Keywords of "gain-change" and "lna-change":
        gain_db: The change.
        later_noise_fraction: Fraction of the nominal noise power that arises after the stage that changes.
    """
    require_choice("kind", kind, IMPAIRMENT_KINDS)
    impairment_class, defaults = IMPAIRMENT_KINDS[kind]
    require_keywords(settings, [field.name for field in fields(impairment_class)], f"a {kind} impairment")
    return impairment_class(kind=kind, **defaults | settings)


def apply_impairments(scene: Scene, *impairments: Impairment) -> Scene:
    """Return a copy of a scene with benign impairments.

    Args:
        scene: Its `seed` draws antenna patterns and buildings. Apply any attacks first, so that they are affected too.
        *impairments: Results of `make_impairment`.
    """
    check_argument_type("scene", scene, Scene)
    for each in impairments:
        check_argument_type("impairments", each, Impairment)
    # Reflections come first, since the other impairments act on them too.
    for index, each in sorted(enumerate(impairments), key=lambda item: not isinstance(item[1], UrbanMultipath)):
        if each.start_s >= scene.duration_s:
            logging.getLogger(__name__).warning("The scene ends before its %s at %g s.", each.kind, each.start_s)
        else:
            scene = each.add_to_scene(scene, np.random.default_rng([scene.seed, index, *each.kind.encode()]))
    return scene
