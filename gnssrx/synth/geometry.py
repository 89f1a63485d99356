"""Directions of arrival and the vehicle's heading."""

import math

import numpy as np

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.synth.curves import Curve, Floats, evaluate_curve, get_breakpoints
from gnssrx.synth.scene import Place, Satellite

_MAX_ORBIT_INTERVALS = 3600
_MIN_HEADING_SPEED_M_S = 0.1


def get_breakpoint_times(duration_s: float) -> Floats:
    """Return times between which Doppler is linear, to millimetres of range in a scene of up to an hour."""
    return np.linspace(0, math.ceil(duration_s), min(math.ceil(duration_s), _MAX_ORBIT_INTERVALS) + 1)


def get_wavelength_m(satellite: Satellite) -> float:
    return SPEED_OF_LIGHT_M_S / satellite.signal.carrier_hz


def get_chip_length_m(satellite: Satellite) -> float:
    return SPEED_OF_LIGHT_M_S / satellite.signal.chip_rate_hz


def compute_unit_vector(azimuth_deg: Curve, elevation_deg: Curve, time_s: Floats | float = 0.0) -> Floats:
    """Return the direction at `time_s`, with east, north, up on the last axis."""
    azimuth, elevation = (np.radians(evaluate_curve(angle, time_s)) for angle in (azimuth_deg, elevation_deg))
    return np.stack([np.cos(elevation) * np.sin(azimuth), np.cos(elevation) * np.cos(azimuth), np.sin(elevation)], -1)


def compute_heading_rad(place: Place, time_s: Floats) -> Floats:
    """Return the unwrapped heading: `place.heading_deg` if it is set, or else the course, interpolated over stops."""
    east_m_s, north_m_s = (evaluate_curve(velocity, time_s) for velocity in place.velocity_m_s)
    is_moving = np.hypot(east_m_s, north_m_s) > _MIN_HEADING_SPEED_M_S
    if get_breakpoints(place.heading_deg)[:, 1].any() or not is_moving.any():
        return np.radians(evaluate_curve(place.heading_deg, time_s))
    return np.interp(time_s, time_s[is_moving], np.unwrap(np.arctan2(east_m_s, north_m_s)[is_moving]))
