"""Numerical integration of a GLONASS state vector (GLONASS ICD 5.1, appendix A.3.1.2)."""

import math

import numpy as np

from gnssrx.navigation.ephemeris import GlonassEphemeris
from gnssrx.navigation.gps_time import Floats

_GRAVITATIONAL_PARAMETER_M3_S2 = 3.9860044e14
_EARTH_RADIUS_M = 6_378_136.0
_EARTH_RATE_RAD_S = 7.292115e-5
_J2 = 1.0826257e-3
_MAX_STEP_S = 120.0


def _compute_derivative(state: Floats, lunisolar_m_s2: Floats) -> Floats:
    """Central gravity, J2, and the centrifugal and Coriolis terms of the rotating frame."""
    x, y, z, vx, vy, vz = state
    inverse_square = 1 / (x * x + y * y + z * z)
    central = -_GRAVITATIONAL_PARAMETER_M3_S2 * inverse_square * np.sqrt(inverse_square)
    oblateness = 1.5 * _J2 * _EARTH_RADIUS_M**2 * inverse_square * central
    gravity = central + oblateness * (1 - 5 * z * z * inverse_square)
    equatorial = gravity + _EARTH_RATE_RAD_S**2
    ax = equatorial * x + 2 * _EARTH_RATE_RAD_S * vy + lunisolar_m_s2[0]
    ay = equatorial * y - 2 * _EARTH_RATE_RAD_S * vx + lunisolar_m_s2[1]
    return np.array([vx, vy, vz, ax, ay, (gravity + 2 * oblateness) * z + lunisolar_m_s2[2]])


def propagate_glonass_orbit(ephemeris: GlonassEphemeris, age_s: Floats) -> tuple[Floats, Floats]:
    """Return the ECEF position and velocity `age_s` after the toe of each row of the stacked `ephemeris` (RK4)."""
    position_m = ephemeris.x_m, ephemeris.y_m, ephemeris.z_m
    state = np.array([*position_m, ephemeris.vx_m_s, ephemeris.vy_m_s, ephemeris.vz_m_s])
    lunisolar_m_s2 = np.array([ephemeris.ax_m_s2, ephemeris.ay_m_s2, ephemeris.az_m_s2])
    step_count = max(math.ceil(np.abs(age_s).max(initial=0) / _MAX_STEP_S), 1)
    step_s = age_s / step_count
    for _ in range(step_count):
        k1 = _compute_derivative(state, lunisolar_m_s2)
        k2 = _compute_derivative(state + step_s / 2 * k1, lunisolar_m_s2)
        k3 = _compute_derivative(state + step_s / 2 * k2, lunisolar_m_s2)
        k4 = _compute_derivative(state + step_s * k3, lunisolar_m_s2)
        state = state + step_s / 6 * (k1 + 2 * (k2 + k3) + k4)
    return state[:3].T, state[3:].T
