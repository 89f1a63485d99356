"""A geometric model of the direct and the reflected signals in a street between buildings.

Three rows of vertical facades line the antenna's path: one on each side, and one of distant buildings with random
orientations. A side row diffracts the signals behind it at its roof edge, and any row reflects those in front of it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.synth.curves import Floats, add_curves, integrate_curve, multiply_curves
from gnssrx.synth.geometry import compute_heading_rad, compute_unit_vector, get_chip_length_m, get_wavelength_m
from gnssrx.synth.scene import Place, Satellite

_FACADE_COUNT = 4096  # per row, after which the row repeats
_SIDE_FACADE_LENGTH_M, _DISTANT_FACADE_LENGTH_M = 30.0, 100.0
_SIDE_ORIENTATION_SIGMA_RAD = np.radians(3)
_DISTANT_RANGE_M = (30.0, 150.0)
_DISTANT_HEIGHT_FACTOR = 3.0
_MIN_DISTANCE_M = 1.0
_REFLECTION_SIGMA_DB, _MAX_REFLECTION_DB = 3.0, -2.0


class _Row(NamedTuple):
    """One row of facades. `normal_rad` is the azimuth that each one faces, relative to the heading as it is passed."""

    length_m: float
    distance_m: Floats
    height_m: Floats
    normal_rad: Floats
    reflection_gain: Floats


class _Facades(NamedTuple):
    """The facade of one row that matters to one satellite, at each time. `cosine` is positive if it faces it."""

    facade_index: NDArray[np.intp]
    distance_m: Floats
    height_m: Floats
    cosine: Floats
    reflection_gain: Floats


@dataclass
class StreetCanyon:
    """Random buildings along the path of `place`, evaluated at the uniformly spaced `time_s`."""

    place: Place
    time_s: Floats
    street_width_m: float
    building_height_m: float
    reflection_db: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._heading_rad = compute_heading_rad(self.place, self.time_s)
        self._displacement_m = self.place.compute_displacement_m(self.time_s)[:, :2]
        self._travelled_m = np.r_[0, np.cumsum(np.linalg.norm(np.diff(self._displacement_m, axis=0), axis=1))]
        self._rows = [self._draw_side_row(np.pi / 2), self._draw_side_row(-np.pi / 2), self._draw_distant_row()]

    def propagate(self, satellite: Satellite, weight: Floats) -> tuple[Satellite, list[Satellite]]:
        """Return the direct signal of `satellite` and its reflections. `weight` is 0 outside the street, 1 inside."""
        direction = compute_unit_vector(satellite.azimuth_deg, satellite.elevation_deg, self.time_s)
        left, right, distant = (self._locate_facades(row, direction) for row in self._rows)
        wavelength_m, sin_elevation = get_wavelength_m(satellite), direction[:, 2]

        def compute_roof_gain(facades: _Facades, extra_distance_m: Floats | float = 0.0) -> Floats:
            # In the cross-section of the roof edge, where `projection` is the length of the unit direction vector.
            distance_m, projection = facades.distance_m + extra_distance_m, np.hypot(facades.cosine, sin_elevation)
            intrusion_m = -(distance_m * sin_elevation + facades.height_m * facades.cosine) / projection
            fresnel_scale_m = np.sqrt(wavelength_m * np.hypot(distance_m, facades.height_m) / (2 * projection))
            gain = _compute_knife_edge_gain(intrusion_m / fresnel_scale_m)
            return np.where(facades.cosine < 0, gain, 1.0)

        reflections = []
        for facades, opposite in ((left, right), (right, left), (distant, None)):
            reflects = facades.distance_m * sin_elevation < facades.height_m * facades.cosine
            gain = weight * reflects * facades.reflection_gain
            if opposite:
                gain *= compute_roof_gain(opposite, 2 * facades.distance_m)
            if gain.any():
                reflections.append(self._build_reflection(satellite, facades, gain))
        direct_gain = (compute_roof_gain(left) * compute_roof_gain(right)) ** weight
        amplitude = multiply_curves(satellite.amplitude, np.column_stack([self.time_s, direct_gain]))
        return replace(satellite, amplitude=amplitude), reflections

    def _draw_side_row(self, normal_rad: float) -> _Row:
        return _Row(
            _SIDE_FACADE_LENGTH_M,
            self.street_width_m / 2 * self.rng.uniform(0.6, 1.4, _FACADE_COUNT),
            self.building_height_m * self.rng.uniform(0.2, 1.8, _FACADE_COUNT),
            self.rng.normal(normal_rad, _SIDE_ORIENTATION_SIGMA_RAD, _FACADE_COUNT),
            self._draw_reflection_gains(),
        )

    def _draw_distant_row(self) -> _Row:
        return _Row(
            _DISTANT_FACADE_LENGTH_M,
            self.rng.uniform(*_DISTANT_RANGE_M, _FACADE_COUNT),
            _DISTANT_HEIGHT_FACTOR * self.building_height_m * self.rng.uniform(0.2, 1.8, _FACADE_COUNT),
            self.rng.uniform(0, 2 * np.pi, _FACADE_COUNT),
            self._draw_reflection_gains(),
        )

    def _draw_reflection_gains(self) -> Floats:
        gain_db = self.rng.normal(self.reflection_db, _REFLECTION_SIGMA_DB, _FACADE_COUNT)
        return np.asarray(10 ** (np.minimum(gain_db, _MAX_REFLECTION_DB) / 20))

    def _locate_facades(self, row: _Row, direction: Floats) -> _Facades:
        # A ray meets the row ahead of or behind the antenna, so each satellite passes building edges at its own time.
        along_track = direction[:, 0] * np.sin(self._heading_rad) + direction[:, 1] * np.cos(self._heading_rad)
        index = np.floor(self._travelled_m / row.length_m + 1.5 * along_track).astype(np.intp)
        passed = np.minimum(np.searchsorted(self._travelled_m, (index + 0.5) * row.length_m), len(self.time_s) - 1)
        normal_rad = self._heading_rad[passed] + row.normal_rad[index % _FACADE_COUNT]
        normal = np.column_stack([np.sin(normal_rad), np.cos(normal_rad)])
        receded_m = np.vecdot(normal, self._displacement_m - self._displacement_m[passed])
        return _Facades(
            index,
            np.maximum(row.distance_m[index % _FACADE_COUNT] + receded_m, _MIN_DISTANCE_M),
            row.height_m[index % _FACADE_COUNT],
            np.vecdot(normal, direction[:, :2]),
            row.reflection_gain[index % _FACADE_COUNT],
        )

    def _build_reflection(self, satellite: Satellite, facades: _Facades, gain: Floats) -> Satellite:
        excess_path_m = 2 * facades.distance_m * facades.cosine
        # The delay jumps from one facade to the next, so the reflection is off during that step.
        is_near = facades.distance_m <= _MIN_DISTANCE_M
        changes = (np.diff(facades.facade_index) != 0) | is_near[1:] | is_near[:-1]
        is_continuous = ~(np.r_[changes, False] | np.r_[False, changes])
        rate_m_s = np.gradient(excess_path_m, self.time_s) * is_continuous
        doppler_hz = np.column_stack([self.time_s, -rate_m_s / get_wavelength_m(satellite)])
        delay_chips = excess_path_m / get_chip_length_m(satellite)
        delay_chips += integrate_curve(doppler_hz, self.time_s) / satellite.signal.cycles_per_chip
        return replace(
            satellite,
            origin="reflected",
            amplitude=multiply_curves(satellite.amplitude, np.column_stack([self.time_s, gain * is_continuous])),
            doppler_hz=add_curves(satellite.doppler_hz, doppler_hz),
            delay_chips=add_curves(satellite.delay_chips, np.column_stack([self.time_s, delay_chips])),
            phase_cycles=satellite.phase_cycles + self.rng.uniform(),
        )


def _compute_knife_edge_gain(fresnel_parameter: Floats) -> Floats:
    """Return the amplitude gain of single knife-edge diffraction, by the approximation of ITU-R P.526."""
    loss_db = 6.9 + 20 * np.arcsinh(fresnel_parameter - 0.1) / np.log(10)
    return np.asarray(10 ** (-np.maximum(loss_db, 0) / 20))
