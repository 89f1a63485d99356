"""Carrier frequencies of RINEX signal codes, and the selection of one L1 signal per satellite."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.ingest.logs.record import Series, encode_signal, sort_series
from gnssrx.navigation.gps_time import Floats
from gnssrx.signals.bands import L1_HZ

LOG_SYSTEMS = "GRECJSI"
"""RINEX letters of the systems that logs can hold."""

_BAND_HZ = {"1": L1_HZ, "2": 1227.6e6, "5": 1176.45e6, "6": 1278.75e6, "7": 1207.14e6, "8": 1191.795e6, "9": 2492.028e6}
_SYSTEM_BAND_HZ = {
    "C2": 1561.098e6, "C6": 1268.52e6, "R1": 1602e6, "R2": 1246e6, "R3": 1202.025e6, "R4": 1600.995e6, "R6": 1248.06e6,
}  # fmt: skip
_CHANNEL_SPACING_HZ = {"R1": 562.5e3, "R2": 437.5e3}
_L1_ATTRIBUTE_ORDER = "CIXBLSPWDQYMZAEN"
_BEIDOU, _BAND_1, _BAND_2 = ord("C"), ord("1"), ord("2")


def _build_band_table(values: dict[str, float]) -> Floats:
    """Return a table indexed by system letter and band digit. A key without a letter applies to every system."""
    table = np.full((256, 256), np.nan)
    for name, value in values.items():
        table[ord(name[0]) if len(name) == 2 else slice(None), ord(name[-1])] = value
    return table


_CARRIER_HZ, _SPACING_HZ = _build_band_table(_BAND_HZ | _SYSTEM_BAND_HZ), _build_band_table(_CHANNEL_SPACING_HZ)
_ATTRIBUTE_RANK = np.full(256, len(_L1_ATTRIBUTE_ORDER))
_ATTRIBUTE_RANK[list(_L1_ATTRIBUTE_ORDER.encode())] = range(len(_L1_ATTRIBUTE_ORDER))


def get_carrier_hz(satellite: ArrayLike, signal: ArrayLike, frequency_channel: ArrayLike = np.nan) -> Floats:
    """Return the carrier frequency of each satellite code and signal code.

    A GLONASS FDMA signal needs its `frequency_channel`, from -7 to 6, and is NaN without it.
    """
    index = np.asarray(satellite) >> 8, np.asarray(signal) >> 8
    spacing_hz = _SPACING_HZ[index]
    return np.asarray(_CARRIER_HZ[index] + np.where(np.isnan(spacing_hz), 0, spacing_hz * frequency_channel))


def get_band_signal(frequency_hz: ArrayLike) -> NDArray[np.uint16]:
    """Return the signal code of the RF band, L1, L2, L5 or E6, that is nearest to each `frequency_hz`."""
    bands = "5261"
    distance_hz = np.abs(np.asarray(frequency_hz)[..., None] - [_BAND_HZ[band] for band in bands])
    return np.asarray(np.array([encode_signal(band) for band in bands], np.uint16)[distance_hz.argmin(axis=-1)])


def is_l1_signal(satellite: Any, signal: Any) -> Any:
    """Return whether a signal code is in the upper L band: L1, E1, G1, B1C, or B1I, which RINEX numbers 2."""
    return (signal >> 8 == _BAND_1) | ((satellite >> 8 == _BEIDOU) & (signal >> 8 == _BAND_2))


def select_l1_signals(series: Series) -> Series:
    """Keep one L1 value per epoch and satellite, sorted by both: the open legacy signal (1C, or BeiDou 2I) if present.

    Values without a signal code, such as elevations, are kept as well.
    """
    series = series.take(is_l1_signal(series.satellite, series.signal) | (series.signal == 0))
    is_b1c = (series.satellite >> 8 == _BEIDOU) & (series.signal >> 8 == _BAND_1)
    order = np.argsort(_ATTRIBUTE_RANK[series.signal & 255] + 32 * is_b1c, kind="stable")
    indexed = series._replace(signal=np.zeros_like(series.signal), value=np.arange(len(order), dtype=np.float64))
    return series.take(sort_series(indexed.take(order)).value.astype(np.intp))
