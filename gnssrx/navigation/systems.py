"""The systems that contribute to a position, and the signal of each that is used."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.signals.bands import L1_HZ
from gnssrx.signals.registry import SIGNALS, parse_systems

type Names = NDArray[np.str_]
"""RINEX satellite names, such as "G05"."""

type Systems = str | Iterable[str]
"""RINEX system letters, such as "G,E" or ["G", "E"], or "all"."""

PVT_SYSTEMS = ("G", "E", "J", "C", "R")
SYSTEM_NAMES = {"G": "GPS", "E": "Galileo", "J": "QZSS", "C": "BeiDou", "R": "GLONASS"}

RANGING_CODES = {
    "G": ("1C", "1W", "1P", "1Y", "1X", "1L", "1S", "1"),
    "E": ("1C", "1X", "1B", "1Z", "1"),
    "J": ("1C", "1E", "1X", "1L", "1S", "1"),
    "C": ("2I", "2X", "2Q", "2", "1I"),  # RINEX 3.02 names B1I "1I"
    "R": ("1C", "1P", "1"),
}
"""The RINEX signal codes to which the broadcast clock and group delay apply, in order of preference."""

CARRIER_HZ = {"G": L1_HZ, "E": L1_HZ, "J": L1_HZ, "C": 1561.098e6, "R": 1602e6}
GLONASS_CHANNEL_SPACING_HZ = 562.5e3

BEIDOU_TIME_OFFSET_S = 14
"""GPS time minus BeiDou time."""
BEIDOU_WEEK_OFFSET = 1356
GALILEO_WEEK_OFFSET = 1024

_SYSTEM_INDEX_BY_LETTER = np.full(128, -1)
_SYSTEM_INDEX_BY_LETTER[[ord(system) for system in PVT_SYSTEMS]] = range(len(PVT_SYSTEMS))


def get_system_index(satellite: ArrayLike) -> Any:
    """Return the index in `PVT_SYSTEMS` of each name in `satellite`, or -1 for another system."""
    return _SYSTEM_INDEX_BY_LETTER[np.asarray(satellite).astype("U1").view(np.uint32)]


def get_system_value(values: dict[str, Any], satellite: ArrayLike) -> Any:
    """Return, for each name in `satellite`, the entry of `values` for its system letter."""
    return np.array([values[system] for system in PVT_SYSTEMS])[get_system_index(satellite)]


def list_systems(satellite: Names) -> list[str]:
    """Return the distinct system letters of the names in `satellite`, in alphabetical order."""
    return [chr(letter) for letter in np.flatnonzero(np.bincount(satellite.astype("U1").view(np.uint32)))]


def select_pvt_systems(systems: Systems | None, present: Collection[str], source: str) -> tuple[str, ...]:
    """Return the letters of the systems to use.

    Args:
        systems: The user's choice. None selects the first of `PVT_SYSTEMS` that is present.
        present: The letters of the systems that the input has measurements of.
        source: The input's name, for the error about a named system that is not present.
    """
    known = tuple(dict.fromkeys((*PVT_SYSTEMS, *SIGNALS)))
    available = tuple(system for system in known if system in present)
    if systems is None:
        return available[:1]
    if (selected := parse_systems(systems, known)) == known:
        return available
    if not set(selected) & set(PVT_SYSTEMS):
        raise GnssrxError(f"Invalid systems={','.join(selected)}: a position needs one of {', '.join(PVT_SYSTEMS)}.")
    if missing := [system for system in selected if system in PVT_SYSTEMS and system not in present]:
        raise GnssrxError(
            f"Invalid systems={','.join(selected)}: {source} has no measurements of system {missing[0]} "
            f"({SYSTEM_NAMES[missing[0]]}). It has {', '.join(available)}."
        )
    return selected


def is_beidou_geo(satellite: ArrayLike) -> Any:
    """Return whether each name in `satellite` has a PRN that BeiDou assigns to geostationary satellites."""
    names = np.asarray(satellite)
    return ((names >= "C01") & (names <= "C05")) | ((names >= "C59") & (names <= "C63"))


def group_rows_by_satellite(satellite: Names) -> dict[str, NDArray[np.intp]]:
    """Return the indices of each name in `satellite`, in ascending order."""
    letters = np.ascontiguousarray(satellite, "U3").view(np.uint32).reshape(-1, 3)
    keys = letters[:, 0] << 16 | letters[:, 1] << 8 | letters[:, 2]  # integers sort much faster than strings
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return {str(satellite[rows[0]]): rows for rows in groups if len(rows)}
