"""Ephemeris records from the already decoded fields of RTCM 3 and SBF messages."""

import math
from collections.abc import Sequence

from gnssrx.ingest.logs.rinex_nav import build_ephemeris
from gnssrx.navigation.ephemeris import EphemerisRecord, NavigationData
from gnssrx.navigation.messages.lnav import URA_NOMINAL_M

GALILEO_FNAV_SOURCES = 1 << 8 | 1 << 1
"""The RINEX data sources of F/NAV."""
_SEMICIRCLE_INDICES = (5, 6, 13, 15, 17, 18, 19)


def convert_ura_m(index: int) -> float:
    return URA_NOMINAL_M[min(index, len(URA_NOMINAL_M) - 1)]


def build_keplerian_record(
    satellite: str, toc_s: float, orbit: Sequence[float], rest: Sequence[float]
) -> EphemerisRecord:
    """Like `build_ephemeris`. `orbit` is the RINEX values from af0 to IDOT, with angles in semicircles."""
    radians = [value * math.pi if index in _SEMICIRCLE_INDICES else value for index, value in enumerate(orbit)]
    return build_ephemeris(satellite, toc_s, [*radians, *rest])


def wrap_record(record: EphemerisRecord) -> NavigationData:
    navigation = NavigationData()
    navigation.add_record(record)
    return navigation
