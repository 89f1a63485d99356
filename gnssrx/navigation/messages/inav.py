"""The Galileo I/NAV message (Galileo OS SIS ICD, 4.3 and 5.1): CRC-24Q, and pages to and from records.

A page is given as eight 32-bit words, as in u-blox RXM-SFRBX: the 120 bits of the even part and then those of the odd
part, each padded to 128 bits. It carries one 128-bit I/NAV word.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.ephemeris import Ephemeris, NeQuick, TimeOffset, Utc
from gnssrx.navigation.gps_time import WEEK_S, resolve_truncated_week, resolve_week, wrap_week
from gnssrx.navigation.messages.bit_fields import (
    BitField,
    Words,
    define_angle,
    define_signed,
    join_words,
    pack_fields,
    split_words,
    unpack_fields,
)
from gnssrx.navigation.systems import GALILEO_WEEK_OFFSET

PAGE_S = 2
INAV_DATA_SOURCES = 1 << 9 | 1
"""RINEX data sources: I/NAV on E1-B, with clock terms for E5b and E1."""

_WORD_BITS = 128
_CRC24Q_POLYNOMIAL = 0x1864CFB
_CRC_PROTECTED_BITS = np.r_[0:114, 128:234]  # the last 24 are the CRC itself
_CRC_SHIFT = 256 - 234
_SECONDARY_SYNC_PATTERNS = (0b00000100, 0b00101011, 0b00101111)
_TIME_VALID = 0b10
_NO_ACCURACY_PREDICTION = 255
_SISA_M = (
    np.concatenate([np.arange(0, 50), np.arange(50, 100, 2), np.arange(100, 200, 4), np.arange(200, 601, 16)]) / 100
)
# The word type of the pages that start at seconds 1, 3, ... 29 of an E1-B subframe. Spare words replace the almanac.
_WORD_TYPE_SEQUENCE = (2, 4, 6, 0, 10, 0, 0, 0, 0, 0, 1, 3, 5, 0, 0)

_TYPE, _IOD_NAV = BitField("word_type", 6), BitField("iode", 10)
_WORD_LAYOUTS = {
    0: (_TYPE, BitField("time_status", 2), BitField("", 88), BitField("week", 12), BitField("tow_s", 20)),
    1: (
        _TYPE, _IOD_NAV, BitField("toe_s", 14, 60.0), define_angle("m0", 32, -31), BitField("e", 32, 2.0**-33),
        BitField("sqrt_a", 32, 2.0**-19),
    ),
    2: (
        _TYPE, _IOD_NAV, define_angle("omega0", 32, -31), define_angle("i0", 32, -31), define_angle("omega", 32, -31),
        define_angle("idot", 14, -43),
    ),
    3: (
        _TYPE, _IOD_NAV, define_angle("omega_dot", 24, -43), define_angle("delta_n", 16, -43),
        define_signed("cuc", 16, -29), define_signed("cus", 16, -29), define_signed("crc", 16, -5),
        define_signed("crs", 16, -5), BitField("sisa", 8),
    ),
    4: (
        _TYPE, _IOD_NAV, BitField("prn", 6), define_signed("cic", 16, -29), define_signed("cis", 16, -29),
        BitField("toc_s", 14, 60.0), define_signed("af0", 31, -34), define_signed("af1", 21, -46),
        define_signed("af2", 6, -59),
    ),
    5: (
        _TYPE, BitField("ai0", 11, 0.25), define_signed("ai1", 11, -8), define_signed("ai2", 14, -15), BitField("", 5),
        define_signed("tgd2_s", 10, -32), define_signed("tgd_s", 10, -32), BitField("e5b_health", 2),
        BitField("e1b_health", 2), BitField("e5b_validity", 1), BitField("e1b_validity", 1), BitField("week", 12),
        BitField("tow_s", 20),
    ),
    6: (
        _TYPE, define_signed("a0_s", 32, -30), define_signed("a1", 24, -50), BitField("leap_s", 8, signed=True),
        BitField("tot_s", 8, 3600.0), BitField("utc_week", 8), BitField("leap_week", 8), BitField("leap_day", 3),
        BitField("next_leap_s", 8, signed=True), BitField("tow_s", 20),
    ),
    10: (
        _TYPE, BitField("", 80), define_signed("a0g_s", 16, -35), define_signed("a1g", 12, -51),
        BitField("t0g_s", 8, 3600.0), BitField("ggto_week", 6),
    ),
}  # fmt: skip
_GGTO_MASK = (1 << 42) - 1  # all ones means that no offset is broadcast
_GROUP_DELAY_AND_HEALTH_MASK = ((1 << 26) - 1) << 55
_RINEX_HEALTH_SHIFTS = {"e1b_validity": 0, "e1b_health": 1, "e5b_validity": 6, "e5b_health": 7}


@functools.cache
def _build_syndrome_table() -> NDArray[np.uint32]:
    """Return the contribution to the CRC remainder of each value of each of a page's 32 bytes."""
    bit_syndromes, remainder = np.zeros(256, np.uint32), 1
    for bit_index in _CRC_PROTECTED_BITS[::-1]:
        bit_syndromes[bit_index] = remainder
        remainder = remainder << 1 ^ (remainder >> 23) * _CRC24Q_POLYNOMIAL
    byte_bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    return np.asarray(np.bitwise_xor.reduce(bit_syndromes.reshape(32, 1, 8) * byte_bits, axis=-1))


def _compute_syndrome(pages: NDArray[np.uint32]) -> NDArray[np.uint32]:
    page_bytes = np.ascontiguousarray(pages[:, :8], ">u4").view(np.uint8)
    return np.asarray(np.bitwise_xor.reduce(_build_syndrome_table()[np.arange(32), page_bytes], axis=1))


def check_pages(pages: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Return whether each row of `pages` is a nominal page, even part first, with a valid CRC-24Q."""
    return np.asarray((pages[:, 0] >> 30 == 0b00) & (pages[:, 4] >> 30 == 0b10) & (_compute_syndrome(pages) == 0))


def _get_word_type(page: Words) -> int:
    return page[0] >> 24 & 63


def _extract_word(page: Words) -> int:
    return (join_words(page[:4], 32) >> 14 & (1 << 112) - 1) << 16 | page[4] >> 14 & 0xFFFF


def _unpack_page(page: Words) -> dict[str, Any]:
    return unpack_fields(_WORD_LAYOUTS[_get_word_type(page)], _extract_word(page), _WORD_BITS)


def convert_sisa_m(index: int) -> float:
    """Return the accuracy for the SISA `index`, or -1 if there is no accuracy prediction."""
    return float(_SISA_M[index]) if index < len(_SISA_M) else -1.0


def decode_time(page: Words) -> tuple[int | None, int | None]:
    """Return the time of week at the start of `page` and the full GPS week. Each is None if `page` lacks it."""
    values = _unpack_page(page) if _get_word_type(page) in (0, 5, 6) else {}
    if values.get("time_status", _TIME_VALID) != _TIME_VALID or values.get("tow_s", WEEK_S) >= WEEK_S:
        return None, None
    return values["tow_s"], values["week"] + GALILEO_WEEK_OFFSET if "week" in values else None


def identify_ephemeris_part(page: Words) -> tuple[int, int] | None:
    """Return the index of `page` among word types 1 to 5 and its ephemeris bits, or None for another word type."""
    if not 1 <= (word_type := _get_word_type(page)) <= 5:
        return None
    return word_type - 1, _extract_word(page) & (_GROUP_DELAY_AND_HEALTH_MASK if word_type == 5 else -1)


def decode_ephemeris(satellite: str, pages: Sequence[Words], near_gps_s: float | None = None) -> Ephemeris | None:
    """Decode the `pages` of word types 1 to 5, or return None if their IODnav differs or they are not of `satellite`.

    `near_gps_s`, if given, selects the 1024-week era as it does for GPS.
    """
    parts = [_unpack_page(page) for page in pages]
    values = {name: value for part in parts for name, value in part.items()}
    if len({part["iode"] for part in parts[:4]}) > 1 or values["prn"] != int(satellite[1:]):
        return None
    week = values["week"] + GALILEO_WEEK_OFFSET if near_gps_s is None else resolve_week(values["week"], near_gps_s)
    values["week"] = week + round((values["tow_s"] - values["toe_s"]) / WEEK_S)
    return Ephemeris(
        satellite,
        accuracy_m=convert_sisa_m(values["sisa"]),
        health=sum(values[name] << shift for name, shift in _RINEX_HEALTH_SHIFTS.items()),
        iodc=values["iode"],
        transmitted_s=values["toe_s"] + float(wrap_week(values["tow_s"] - values["toe_s"])),
        data_sources=INAV_DATA_SOURCES,
        **{name: values[name] for name in Ephemeris._fields if name in values},
    )


def decode_corrections(page: Words, week: int) -> dict[str, Any]:
    """Return the `NavigationData` fields in `page`, transmitted in GPS `week`: those of word types 5, 6 and 10."""
    match _get_word_type(page):
        case 5:
            return {"nequick": NeQuick(*map(_unpack_page(page).__getitem__, NeQuick._fields))}
        case 6:
            values = _unpack_page(page)
            values["week"] = resolve_truncated_week(values["utc_week"], 8, week)
            return {"galileo_utc": Utc(*(values[name] for name in Utc._fields))}
        case 10 if _extract_word(page) & _GGTO_MASK != _GGTO_MASK:
            values = _unpack_page(page)
            reference_gps_s = resolve_truncated_week(values["ggto_week"], 6, week) * WEEK_S + values["t0g_s"]
            return {"ggto": TimeOffset(values["a0g_s"], values["a1g"], reference_gps_s)}
    return {}


def _encode_page(values: Mapping[str, Any], gps_s: int) -> list[int]:
    """Return the page that starts at `gps_s`, an odd second, with a zero CRC."""
    week, tow_s = divmod(gps_s, WEEK_S)
    word_type = _WORD_TYPE_SEQUENCE[tow_s // PAGE_S % len(_WORD_TYPE_SEQUENCE)]
    header = {"word_type": word_type, "week": (week - GALILEO_WEEK_OFFSET) % 4096, "tow_s": tow_s}
    word = pack_fields(_WORD_LAYOUTS[word_type], {**values, **header}, _WORD_BITS)
    secondary_sync = _SECONDARY_SYNC_PATTERNS[tow_s // PAGE_S % len(_SECONDARY_SYNC_PATTERNS)]
    even, odd = word >> 16 << 14, 1 << 127 | (word & 0xFFFF) << 110 | secondary_sync << 14
    return split_words(even << 128 | odd, 8, 32)


def encode_pages(
    ephemeris: Ephemeris, nequick: NeQuick, utc: Utc, ggto: TimeOffset, start_gps_s: Sequence[int]
) -> NDArray[np.uint32]:
    """Return the E1-B pages that start at the odd seconds `start_gps_s`, one per row.

    Word types 1 to 5 hold `ephemeris` and `nequick`, 6 holds `utc`, 10 holds `ggto`, and the others are spare words.
    """
    ggto_week, t0g_s = divmod(ggto.reference_gps_s, WEEK_S)
    has_accuracy = 0 <= ephemeris.accuracy_m <= _SISA_M[-1]
    values = ephemeris._asdict() | nequick._asdict() | utc._asdict()
    values |= {
        "prn": int(ephemeris.satellite[1:]),
        "sisa": np.abs(_SISA_M - ephemeris.accuracy_m).argmin() if has_accuracy else _NO_ACCURACY_PREDICTION,
        "time_status": _TIME_VALID,
        "utc_week": utc.week % 256,
        "leap_week": (utc.week - 1) % 256,
        "leap_day": 7,
        "next_leap_s": utc.leap_s,
        "a0g_s": ggto.a0_s,
        "a1g": ggto.a1,
        "t0g_s": t0g_s,
        "ggto_week": ggto_week % 64,
    }
    for name, shift in _RINEX_HEALTH_SHIFTS.items():
        values[name] = int(ephemeris.health) >> shift & (3 if name.endswith("health") else 1)
    pages = np.array([_encode_page(values, gps_s) for gps_s in start_gps_s], np.uint32)
    crc = _compute_syndrome(pages)
    pages[:, 6] |= crc >> 32 - _CRC_SHIFT
    pages[:, 7] |= crc << _CRC_SHIFT
    return pages
