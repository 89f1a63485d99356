"""SBF blocks with decoded ephemerides and ionosphere terms, parsed by pysbf2."""

import math
from typing import Any

from pysbf2 import SBFMessageError, SBFParseError, SBFReader, SBFTypeError

from gnssrx.ingest.logs import decoded_ephemerides as records
from gnssrx.ingest.logs.rinex_nav import build_ephemeris
from gnssrx.navigation.ephemeris import EphemerisRecord, Ionosphere, NavigationData
from gnssrx.navigation.gps_time import WEEK_S, get_leap_seconds
from gnssrx.navigation.messages.inav import INAV_DATA_SOURCES, convert_sisa_m

_ORBIT_FIELDS = (
    "C_rs", "DEL_N", "M_0", "C_uc", "e", "C_us", "SQRT_A", "t_oe", "C_ic", "OMEGA_0", "C_is", "i_0", "C_rc", "omega",
    "OMEGADOT", "IDOT",
)  # fmt: skip
_BLOCK_SYSTEMS = {"GPSNav": "G", "GALNav": "E", "BDSNav": "C", "QZSNav": "J", "GLONav": "R"}
_GALILEO_FNAV_SOURCE = 16
_MAX_GROUP_DELAY_S = 1.0  # An unknown value is -2e10.


def decode_navigation_block(block: bytes, satellite: str) -> NavigationData:
    """Decode GPSIon, or an ephemeris block of `satellite`. Raises ValueError if it is malformed or implausible."""
    try:
        message = SBFReader.parse(block)
    except (SBFMessageError, SBFParseError, SBFTypeError) as error:
        raise ValueError(str(error)) from error
    if message.identity == "GPSIon":
        alpha, beta = (tuple(getattr(message, f"{name}_{index}") for index in range(4)) for name in ("alpha", "beta"))
        if not (all(abs(term) < 1e-5 for term in alpha) and all(abs(term) < 1e7 for term in beta)):
            raise ValueError("implausible ionosphere terms")
        return NavigationData(ionosphere=Ionosphere(alpha, beta))
    if satellite[:1] != _BLOCK_SYSTEMS[message.identity] or message.TOW > WEEK_S * 1000 or not 0 < message.WNc < 10_000:
        raise ValueError("the block has no time, or no satellite of its system")
    gps_s = message.WNc * WEEK_S + message.TOW / 1000
    build_record = _build_glonass_record if message.identity == "GLONav" else _build_keplerian_record
    return records.wrap_record(build_record(message, satellite, gps_s))


def _get_delay_s(value: float) -> float:
    return value if abs(value) < _MAX_GROUP_DELAY_S else 0.0


def _build_keplerian_record(block: Any, satellite: str, gps_s: float) -> EphemerisRecord:
    sent_s = gps_s % WEEK_S
    if block.identity == "GALNav":
        is_fnav = block.Source == _GALILEO_FNAV_SOURCE
        health = sum(
            (getattr(block, f"{name}hs") << 1 | getattr(block, f"{name}dvs")) * getattr(block, f"{name}Health")
            << 3 * index
            for index, name in enumerate(("L1-B", "E5a", "E5b"))
        )
        accuracy_m = convert_sisa_m(block.SISA_L1E5a if is_fnav else block.SISA_L1E5b)
        sources = records.GALILEO_FNAV_SOURCES if is_fnav else INAV_DATA_SOURCES
        issue = block.IODnav
        rest = [sources, 0, 0, accuracy_m, health, _get_delay_s(block.BGD_L1E5a), _get_delay_s(block.BGD_L1E5b), sent_s]
    elif block.identity == "BDSNav":
        issue, delays_s = block.IODE, map(_get_delay_s, (block.T_GD1, block.T_GD2))
        rest = [0, 0, 0, records.convert_ura_m(block.URA), block.SatH1, *delays_s, sent_s, block.IODC]
    else:
        issue, fit = block.IODE2, block.FitIntFlg if satellite[0] == "J" else 6 if block.FitIntFlg else 4
        rest = [block.CAorPonL2, 0, block.L2DataFlag, records.convert_ura_m(block.URA), block.health]
        rest += [_get_delay_s(block.T_gd), block.IODC, sent_s, fit]
    orbit = [block.a_f0, block.a_f1, block.a_f2, issue, *(getattr(block, name) for name in _ORBIT_FIELDS)]
    return records.build_keplerian_record(
        satellite, round(gps_s + math.remainder(block.t_oc - gps_s, WEEK_S)), orbit, rest
    )


def _build_glonass_record(block: Any, satellite: str, gps_s: float) -> EphemerisRecord:
    """`t_oe` is GPS time, and pysbf2 converts the state vector to metres."""
    leap_s = int(get_leap_seconds(gps_s))
    toe_utc_s = round(gps_s + math.remainder(block.t_oe - gps_s, WEEK_S)) - leap_s
    x, y, z = ([getattr(block, name) / 1000 for name in (axis.upper(), f"D{axis}", f"Dd{axis}")] for axis in "xyz")
    values = [-block.tau, block.gamma, gps_s - leap_s, *x, block.B >> 2, *y, block.FreqNr - 8, *z, block.E]
    return build_ephemeris(satellite, toe_utc_s, values)
