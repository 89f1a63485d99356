"""Satellite position, velocity and clock from broadcast ephemerides.

Keplerian orbits follow IS-GPS-200 (20.3.3.3 and 20.3.3.4), with each system's own constants.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.ephemeris import Ephemeris, EphemerisTable, NavigationData, take_rows
from gnssrx.navigation.gps_time import WEEK_S, Floats
from gnssrx.navigation.pvt.glonass_orbits import propagate_glonass_orbit
from gnssrx.navigation.systems import BEIDOU_TIME_OFFSET_S, PVT_SYSTEMS, Names, get_system_value, is_beidou_geo

EARTH_RATE_RAD_S = 7.2921151467e-5
GRAVITATIONAL_PARAMETER_M3_S2 = dict.fromkeys(PVT_SYSTEMS, 3.986004418e14) | {"G": 3.986005e14, "J": 3.986005e14}

_EARTH_RATES_RAD_S = dict.fromkeys(PVT_SYSTEMS, EARTH_RATE_RAD_S) | {"C": 7.292115e-5}
_TIME_OFFSETS_S = dict.fromkeys(PVT_SYSTEMS, 0) | {"C": BEIDOU_TIME_OFFSET_S}
_GEO_PLANE_TILT_RAD = np.radians(5)
_NOMINAL_TRANSIT_TIME_S = 0.075


class SatelliteState(NamedTuple):
    """ECEF vectors have x, y, z on the last axis. The transmitted code is `clock_s` ahead of its system's time."""

    position_m: Floats
    velocity_m_s: Floats
    clock_s: Floats
    clock_rate: Floats


def compute_satellite_state(ephemeris: Ephemeris, gps_s: ArrayLike) -> SatelliteState:
    """Evaluate `ephemeris` at the transmit time `gps_s`. The clock includes relativity and the group delay."""
    orbit, time_s = ephemeris, np.asarray(gps_s, np.float64)
    gravitational_parameter = get_system_value(GRAVITATIONAL_PARAMETER_M3_S2, orbit.satellite)
    earth_rate = get_system_value(_EARTH_RATES_RAD_S, orbit.satellite)
    age_s = time_s - orbit.toe_gps_s
    axis_m = orbit.sqrt_a**2
    mean_motion = np.sqrt(gravitational_parameter / axis_m**3) + orbit.delta_n
    mean_anomaly = orbit.m0 + mean_motion * age_s
    anomaly = mean_anomaly + orbit.e * np.sin(mean_anomaly)
    # Newton's method for the eccentric anomaly. Two steps leave under 1e-14 rad at low eccentricity.
    for _ in range(2 if np.all(orbit.e < 0.04) else 5):
        anomaly = anomaly - (anomaly - orbit.e * np.sin(anomaly) - mean_anomaly) / (1 - orbit.e * np.cos(anomaly))
    sin_e, cos_e = np.sin(anomaly), np.cos(anomaly)
    radius_ratio, axis_ratio = 1 - orbit.e * cos_e, np.sqrt(1 - orbit.e**2)
    anomaly_rate = mean_motion / radius_ratio
    argument = np.arctan2(axis_ratio * sin_e, cos_e - orbit.e) + orbit.omega
    argument_rate = anomaly_rate * axis_ratio / radius_ratio
    sin2, cos2 = np.sin(2 * argument), np.cos(2 * argument)

    def compute_harmonic(sine: float, cosine: float) -> tuple[Floats, Floats]:
        return sine * sin2 + cosine * cos2, 2 * argument_rate * (sine * cos2 - cosine * sin2)

    du, du_rate = compute_harmonic(orbit.cus, orbit.cuc)
    dr, dr_rate = compute_harmonic(orbit.crs, orbit.crc)
    di, di_rate = compute_harmonic(orbit.cis, orbit.cic)
    radius_m, radius_rate = axis_m * radius_ratio + dr, axis_m * orbit.e * sin_e * anomaly_rate + dr_rate
    sin_u, cos_u, u_rate = np.sin(argument + du), np.cos(argument + du), argument_rate + du_rate
    plane_x, plane_y = radius_m * cos_u, radius_m * sin_u
    plane_x_rate, plane_y_rate = radius_rate * cos_u - plane_y * u_rate, radius_rate * sin_u + plane_x * u_rate
    inclination, inclination_rate = orbit.i0 + orbit.idot * age_s + di, orbit.idot + di_rate
    is_geo = is_beidou_geo(orbit.satellite)
    node_rate = orbit.omega_dot - np.where(is_geo, 0, earth_rate)
    system_toe_s = (orbit.toe_s - get_system_value(_TIME_OFFSETS_S, orbit.satellite)) % WEEK_S
    node = orbit.omega0 + node_rate * age_s - earth_rate * system_toe_s
    sin_i, cos_i, sin_n, cos_n = np.sin(inclination), np.cos(inclination), np.sin(node), np.cos(node)
    equatorial_y, z = plane_y * cos_i, plane_y * sin_i
    equatorial_y_rate = plane_y_rate * cos_i - z * inclination_rate
    z_rate = plane_y_rate * sin_i + equatorial_y * inclination_rate
    x, y = plane_x * cos_n - equatorial_y * sin_n, plane_x * sin_n + equatorial_y * cos_n
    x_rate = plane_x_rate * cos_n - equatorial_y_rate * sin_n - y * node_rate
    y_rate = plane_x_rate * sin_n + equatorial_y_rate * cos_n + x * node_rate
    position_m, velocity_m_s = np.stack([x, y, z], axis=-1), np.stack([x_rate, y_rate, z_rate], axis=-1)
    if np.any(is_geo):
        rows = np.broadcast_to(is_geo, np.shape(x))
        position_m[rows], velocity_m_s[rows] = _convert_geo_frame_to_ecef(
            position_m[rows], velocity_m_s[rows], np.asarray(age_s)[rows]
        )

    clock_age_s = time_s - orbit.toc_gps_s
    relativity_s = -2 * np.sqrt(gravitational_parameter) / SPEED_OF_LIGHT_M_S**2 * orbit.e * orbit.sqrt_a
    return SatelliteState(
        position_m,
        velocity_m_s,
        orbit.af0 + (orbit.af1 + orbit.af2 * clock_age_s) * clock_age_s + relativity_s * sin_e - orbit.tgd_s,
        orbit.af1 + 2 * orbit.af2 * clock_age_s + relativity_s * cos_e * anomaly_rate,
    )


def _convert_geo_frame_to_ecef(position_m: Floats, velocity_m_s: Floats, age_s: Floats) -> tuple[Floats, Floats]:
    """BeiDou GEO elements refer to an inertial frame that is tilted by 5 degrees about the x axis at toe."""
    sin, cos = np.sin(_GEO_PLANE_TILT_RAD), np.cos(_GEO_PLANE_TILT_RAD)
    tilt = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
    position_m, velocity_m_s = (rotate_earth(vector @ tilt, age_s) for vector in (position_m, velocity_m_s))
    return position_m, velocity_m_s - np.cross([0, 0, EARTH_RATE_RAD_S], position_m)


def compute_record_states(table: EphemerisTable, index: NDArray[np.intp], gps_s: Floats) -> SatelliteState:
    """Evaluate the records of `table` at `index`, of any system, at `gps_s`. A negative index gives NaN."""
    state = SatelliteState(*np.full((2, len(index), 3), np.nan), *np.full((2, len(index)), np.nan))
    keplerian_count = len(table.keplerian.satellite)
    if len(rows := np.flatnonzero((index >= 0) & (index < keplerian_count))):
        keplerian_state = compute_satellite_state(take_rows(table.keplerian, index[rows]), gps_s[rows])
        for column, values in zip(state, keplerian_state, strict=True):
            column[rows] = values
    if len(rows := np.flatnonzero(index >= keplerian_count)):
        glonass = take_rows(table.glonass, index[rows] - keplerian_count)
        age_s = gps_s[rows] - glonass.toe_gps_s
        state.position_m[rows], state.velocity_m_s[rows] = propagate_glonass_orbit(glonass, age_s)
        state.clock_s[rows], state.clock_rate[rows] = glonass.af0 + glonass.af1 * age_s, glonass.af1
    return state


def compute_broadcast_states(navigation: NavigationData, satellite: Names, gps_s: Floats) -> SatelliteState:
    """Return the state of each `satellite` at `gps_s`, or NaN where `navigation` has no valid ephemeris."""
    table = EphemerisTable(navigation)
    return compute_record_states(table, table.select_records(satellite, gps_s), gps_s)


def rotate_earth(vector: Floats, interval_s: ArrayLike) -> Floats:
    """Express the ECEF `vector` in the ECEF frame of `interval_s` later."""
    angle = EARTH_RATE_RAD_S * np.asarray(interval_s)
    sin, cos = np.sin(angle), np.cos(angle)
    x, y = vector[..., 0], vector[..., 1]
    return np.stack([cos * x + sin * y, cos * y - sin * x, vector[..., 2]], axis=-1)


def compute_state_at_transmit_time(
    ephemeris: Ephemeris, receiver_m: Floats, gps_s: ArrayLike
) -> tuple[SatelliteState, Floats]:
    """Solve the light-time equation of `ephemeris` for a signal received at `receiver_m` at `gps_s`.

    Returns:
        The state at the transmit time, in the ECEF frame of the receive time, and the geometric range in metres.
    """
    transit_s = np.asarray(_NOMINAL_TRANSIT_TIME_S)
    for _ in range(3):
        state = compute_satellite_state(ephemeris, np.asarray(gps_s) - transit_s)
        position_m = rotate_earth(state.position_m, transit_s)
        range_m = np.linalg.norm(position_m - receiver_m, axis=-1)
        transit_s = range_m / SPEED_OF_LIGHT_M_S
    return state._replace(position_m=position_m, velocity_m_s=rotate_earth(state.velocity_m_s, transit_s)), range_m
