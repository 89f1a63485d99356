"""Nominal GPS, Galileo, QZSS and SBAS constellations, for scenes without a navigation file."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from gnssrx.navigation.ephemeris import Ephemeris, Ionosphere, NavigationData
from gnssrx.navigation.gps_time import WEEK_S
from gnssrx.navigation.pvt.orbits import EARTH_RATE_RAD_S, GRAVITATIONAL_PARAMETER_M3_S2

SBAS_LONGITUDES_DEG = {"S23": 31.5, "S27": 55.0, "S28": 83.0, "S31": -117.0, "S33": -129.0, "S36": 5.0, "S37": 127.0}

_ISSUE_INTERVAL_S = 7200
_IONOSPHERE = Ionosphere((1.2e-8, 0.0, -6e-8, 0.0), (98304.0, 0.0, -196608.0, 0.0))
_GEOSYNCHRONOUS_SQRT_A = (GRAVITATIONAL_PARAMETER_M3_S2["G"] / EARTH_RATE_RAD_S**2) ** (1 / 6)
_GALILEO_INAV_E1_SOURCES = 0b10_0000_0001


class _Orbit(NamedTuple):
    """Elements at the GPS epoch. `latitude_rad` is the mean argument of latitude."""

    satellite: str
    sqrt_a: float
    eccentricity: float
    inclination_deg: float
    node_rad: float
    node_rate_rad_s: float
    perigee_rad: float
    latitude_rad: float


def _define_gps_orbit(prn: int) -> _Orbit:
    """Six planes of five. Slots are uneven, as real ones are, so that no two satellites share a Doppler for long."""
    slot, plane = divmod(prn - 1, 6)
    latitude_rad = math.tau * (slot + plane / 6) / 5 + 0.1 * math.sin(7 * prn)
    return _Orbit(
        f"G{prn:02}", 5153.625, 0.002 + 0.0004 * prn, 55, math.tau * plane / 6, -8e-9, 2.4 * prn, latitude_rad
    )


def _define_galileo_orbit(prn: int) -> _Orbit:
    """A Walker 24/3/1 constellation at 56 degrees, with a semi-major axis of 29,600 km."""
    slot, plane = divmod(prn - 1, 3)
    latitude_rad = math.tau * (slot + plane / 3) / 8
    return _Orbit(f"E{prn:02}", 5440.6, 0.0003, 56, math.tau * plane / 3, -5.5e-9, 2.4 * prn, latitude_rad)


def _define_geosynchronous_orbit(
    satellite: str, longitude_deg: float, node_deg: float, inclination_deg: float = 0.1, eccentricity: float = 0.0002
) -> _Orbit:
    """The apogee is in the north, and the ground track is centred on `longitude_deg`."""
    node_rad, latitude_rad = math.radians(node_deg), math.radians(longitude_deg - node_deg)
    return _Orbit(
        satellite, _GEOSYNCHRONOUS_SQRT_A, eccentricity, inclination_deg, node_rad, 0, -math.pi / 2, latitude_rad
    )


_ORBITS = [
    *map(_define_gps_orbit, range(1, 31)),
    *map(_define_galileo_orbit, range(1, 25)),
    *(_define_geosynchronous_orbit(f"J{number:02}", 139, 120 * number, 41, 0.075) for number in (2, 3, 4)),
    _define_geosynchronous_orbit("J07", 127, 0),
]


def build_nominal_navigation_data(start_gps_s: float, end_gps_s: float, systems: Iterable[str] = "G") -> NavigationData:
    """Return ephemerides of `systems` among G, E and J that cover `start_gps_s` to `end_gps_s`, one every two hours."""
    ephemerides = []
    for system in systems:
        # A Galileo ephemeris is valid from its toe on, and the others around it.
        first_issue = math.floor(start_gps_s / _ISSUE_INTERVAL_S + (0 if system == "E" else 0.5))
        issues = range(first_issue, round(end_gps_s / _ISSUE_INTERVAL_S) + 1)
        orbits = [orbit for orbit in _ORBITS if orbit.satellite[0] == system]
        ephemerides += [_build_ephemeris(orbit, issue) for issue in issues for orbit in orbits]
    return NavigationData(ephemerides, _IONOSPHERE)


def build_sbas_ephemeris(satellite: str, gps_s: float) -> Ephemeris:
    """Return the unperturbed orbit of a satellite in `SBAS_LONGITUDES_DEG`, near `gps_s`, with a perfect clock.

    SBAS has no Keplerian message, so the record bears a GPS name, which selects the constants of WGS 84.
    """
    orbit = _define_geosynchronous_orbit("G01", SBAS_LONGITUDES_DEG[satellite], 50 * int(satellite[1:]))
    return _build_ephemeris(orbit, round(gps_s / _ISSUE_INTERVAL_S))._replace(af0=0.0, tgd_s=0.0)


def _build_ephemeris(orbit: _Orbit, issue: int) -> Ephemeris:
    system, number = orbit.satellite[0], int(orbit.satellite[1:])
    toe_gps_s = issue * _ISSUE_INTERVAL_S
    week, toe_s = divmod(toe_gps_s, WEEK_S)
    mean_motion = math.sqrt(GRAVITATIONAL_PARAMETER_M3_S2[system]) / orbit.sqrt_a**3
    node_rad = orbit.node_rad + orbit.node_rate_rad_s * toe_gps_s - EARTH_RATE_RAD_S * week * WEEK_S
    perigee_rad = orbit.perigee_rad % math.tau
    ephemeris = Ephemeris(
        orbit.satellite, week=week, toe_s=toe_s, toc_s=toe_s, transmitted_s=toe_s - _ISSUE_INTERVAL_S,
        iode=issue % 240, iodc=issue % 240, af0=4e-4 * math.sin(3 * number), tgd_s=1e-8 * math.sin(5 * number),
        sqrt_a=orbit.sqrt_a, e=orbit.eccentricity, i0=math.radians(orbit.inclination_deg), omega=perigee_rad,
        m0=(orbit.latitude_rad - perigee_rad + mean_motion * toe_gps_s) % math.tau,
        omega0=node_rad % math.tau, omega_dot=orbit.node_rate_rad_s,
    )  # fmt: skip
    if system == "E":
        return ephemeris._replace(accuracy_m=3.12, data_sources=_GALILEO_INAV_E1_SOURCES, tgd2_s=ephemeris.tgd_s)
    return ephemeris._replace(l2_codes=1)
