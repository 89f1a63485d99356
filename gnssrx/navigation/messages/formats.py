"""The symbol-level navigation message of each signal that is tracked or simulated, by system letter."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.navigation.ephemeris import Ephemeris, Ionosphere, NavigationData, NeQuick, TimeOffset, Utc
from gnssrx.navigation.gps_time import WEEK_S, Floats, convert_gps_s_to_utc_s
from gnssrx.navigation.messages import inav, lnav
from gnssrx.navigation.messages.framing import encode_inav_symbols, find_inav_pages, find_lnav_subframes

FRAME_S = 30
"""The duration of an LNAV frame and of an I/NAV subframe, each of which holds one ephemeris."""

_ZERO_IONOSPHERE = Ionosphere((0.0,) * 4, (0.0,) * 4)
_ZERO_UTC = Utc(0.0, 0.0, 0.0, 0, 0)
_INAV_EPHEMERIS_PAGE_STARTS_S = (21, 1, 23, 3, 25)


class MessageFormat(NamedTuple):
    """A frame synchroniser as in `framing`, an encoder as `encode_message_symbols`, and a typical signal delay."""

    find_frames: Callable[[NDArray[np.intp], Floats], NDArray[np.void]]
    encode_symbols: Callable[[Ephemeris, NavigationData, int], NDArray[np.uint8]]
    nominal_transit_s: float


def _build_default_utc(gps_s: int) -> Utc:
    return _ZERO_UTC._replace(week=gps_s // WEEK_S, leap_s=int(gps_s - convert_gps_s_to_utc_s(gps_s)))


def _encode_lnav_frame(ephemeris: Ephemeris, navigation: NavigationData, gps_s: int) -> NDArray[np.uint8]:
    ionosphere, utc = navigation.ionosphere or _ZERO_IONOSPHERE, navigation.utc or _build_default_utc(gps_s)
    return lnav.encode_transmitted_bits(lnav.encode_frame(ephemeris, ionosphere, utc, gps_s))


def _encode_inav_pages(ephemeris: Ephemeris, navigation: NavigationData, start_gps_s: list[int]) -> NDArray[np.uint32]:
    utc = navigation.galileo_utc or _build_default_utc(start_gps_s[-1])
    ggto = navigation.ggto or TimeOffset(0.0, 0.0, utc.week * WEEK_S)
    return inav.encode_pages(ephemeris, navigation.nequick or NeQuick(0, 0, 0), utc, ggto, start_gps_s)


def _encode_inav_subframe(ephemeris: Ephemeris, navigation: NavigationData, gps_s: int) -> NDArray[np.uint8]:
    """E1-B pages start at odd seconds, so a subframe starts and ends with half of a spare word's page."""
    pages = _encode_inav_pages(ephemeris, navigation, list(range(gps_s - 1, gps_s + FRAME_S, inav.PAGE_S)))
    return encode_inav_symbols(pages).reshape(FRAME_S + 2, -1)[1:-1].ravel()


MESSAGE_FORMATS = {
    "G": MessageFormat(find_lnav_subframes, _encode_lnav_frame, 0.075),
    "J": MessageFormat(find_lnav_subframes, _encode_lnav_frame, 0.125),
    "E": MessageFormat(find_inav_pages, _encode_inav_subframe, 0.087),
}


def encode_message_symbols(ephemeris: Ephemeris, navigation: NavigationData, frame_gps_s: int) -> NDArray[np.uint8]:
    """Return the data symbols, 0 or 1, that a satellite transmits in 30 s.

    Args:
        ephemeris: The satellite's orbit and clock.
        navigation: The source of the ionosphere, UTC and GGTO terms. Missing ones are transmitted as zero.
        frame_gps_s: The start of the first symbol, a multiple of `FRAME_S`.
    """
    return MESSAGE_FORMATS[ephemeris.satellite[0]].encode_symbols(ephemeris, navigation, int(frame_gps_s))


def quantise_ephemeris(ephemeris: Ephemeris) -> Ephemeris:
    """Return `ephemeris` as a receiver decodes it from the navigation message."""
    gps_s = int(ephemeris.toe_gps_s // FRAME_S) * FRAME_S
    if ephemeris.satellite[0] == "E":
        starts_s = [gps_s + offset_s for offset_s in _INAV_EPHEMERIS_PAGE_STARTS_S]
        pages = _encode_inav_pages(ephemeris, NavigationData(), starts_s).tolist()
        decoded = inav.decode_ephemeris(ephemeris.satellite, pages, gps_s)
    else:
        subframes = lnav.encode_frame(ephemeris, _ZERO_IONOSPHERE, _ZERO_UTC, gps_s)
        decoded = lnav.decode_ephemeris(ephemeris.satellite, subframes[:3], gps_s)
    if decoded is None:
        raise GnssrxError(f"Invalid `ephemeris`: that of {ephemeris.satellite} cannot be encoded.")
    return decoded._replace(transmitted_s=ephemeris.transmitted_s)


def quantise_ionosphere(ionosphere: Ionosphere) -> Ionosphere:
    """Return `ionosphere` as a receiver decodes it from the navigation message."""
    page = lnav.encode_frame(Ephemeris("G01"), ionosphere, _ZERO_UTC, 0)[3]
    return Ionosphere(*lnav.decode_corrections(page, 0)["ionosphere"])
