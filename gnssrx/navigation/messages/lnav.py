"""The GPS and QZSS LNAV message (IS-GPS-200, 20.3.2 to 20.3.5): parity, and subframes to and from records.

A subframe is given as its ten 24-bit source data words: without parity, and not inverted by D30*.
"""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.ephemeris import Ephemeris, Ionosphere, Utc
from gnssrx.navigation.gps_time import ERA_WEEKS, WEEK_S, resolve_truncated_week, resolve_week, wrap_week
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

PREAMBLE = 0x8B
WORD_BITS = 30
SUBFRAME_S = 6
FRAME_S = 30
URA_NOMINAL_M = (2.0, 2.8, 4.0, 5.7, 8.0, 11.3, *(2.0**n for n in range(4, 14)))

_DATA_BITS = 24
_DATA_MASK = 0xFFFFFF
_IONOSPHERE_PAGE_ID = 56
_URA_LIMITS_M = (2.4, 3.4, 4.85, 6.85, 9.65, 13.65, 24, 48, 96, 192, 384, 768, 1536, 3072, 6144)

# Table 20-XIV: the bits summed for D25 to D30. Here -1 is D29* and 0 is D30*, from the previous word.
_PARITY_SUMS = (
    (-1, 1, 2, 3, 5, 6, 10, 11, 12, 13, 14, 17, 18, 20, 23),
    (0, 2, 3, 4, 6, 7, 11, 12, 13, 14, 15, 18, 19, 21, 24),
    (-1, 1, 3, 4, 5, 7, 8, 12, 13, 14, 15, 16, 19, 20, 22),
    (0, 2, 4, 5, 6, 8, 9, 13, 14, 15, 16, 17, 20, 21, 23),
    (0, 1, 3, 5, 6, 7, 9, 10, 14, 15, 16, 17, 18, 21, 22, 24),
    (-1, 3, 5, 6, 8, 9, 10, 11, 13, 15, 19, 22, 23, 24),
)
_PARITY_MASKS = np.array([sum(1 << 24 - bit for bit in bits) for bits in _PARITY_SUMS], np.uint32)
_PARITY_WEIGHTS = np.array([32, 16, 8, 4, 2, 1], np.uint32)

# Figure 20-1 without the parity bits, which makes split fields contiguous.
_HEADER = (
    BitField("preamble", 8), BitField("", 16),
    BitField("next_tow_s", 17, SUBFRAME_S), BitField("", 2), BitField("subframe", 3), BitField("", 2),
)  # fmt: skip
_SUBFRAME_1 = (
    *_HEADER, BitField("week", 10), BitField("l2_codes", 2), BitField("ura", 4), BitField("health", 6),
    BitField("iodc_high", 2), BitField("l2p_flag", 1), BitField("", 87), define_signed("tgd_s", 8, -31),
    BitField("iode", 8), BitField("toc_s", 16, 16.0), define_signed("af2", 8, -55), define_signed("af1", 16, -43),
    define_signed("af0", 22, -31),
)  # fmt: skip
_SUBFRAME_2 = (
    *_HEADER, BitField("iode", 8), define_signed("crs", 16, -5), define_angle("delta_n", 16, -43),
    define_angle("m0", 32, -31), define_signed("cuc", 16, -29), BitField("e", 32, 2.0**-33),
    define_signed("cus", 16, -29), BitField("sqrt_a", 32, 2.0**-19), BitField("toe_s", 16, 16.0),
    BitField("long_fit", 1),
)  # fmt: skip
_SUBFRAME_3 = (
    *_HEADER, define_signed("cic", 16, -29), define_angle("omega0", 32, -31), define_signed("cis", 16, -29),
    define_angle("i0", 32, -31), define_signed("crc", 16, -5), define_angle("omega", 32, -31),
    define_angle("omega_dot", 24, -43), BitField("iode", 8), define_angle("idot", 14, -43),
)  # fmt: skip
_EPHEMERIS_SUBFRAMES = (_SUBFRAME_1, _SUBFRAME_2, _SUBFRAME_3)
_PAGE_HEADER = (*_HEADER, BitField("data_id", 2), BitField("page_id", 6))
_IONOSPHERE_PAGE = (
    *_PAGE_HEADER,
    *(define_signed(f"alpha{n}", 8, exponent) for n, exponent in enumerate((-30, -27, -24, -24))),
    *(define_signed(f"beta{n}", 8, exponent) for n, exponent in enumerate((11, 14, 16, 16))),
    define_signed("a1", 24, -50), define_signed("a0_s", 32, -30), BitField("tot_s", 8, 4096.0), BitField("week", 8),
    BitField("leap_s", 8, signed=True), BitField("leap_week", 8), BitField("leap_day", 8),
    BitField("next_leap_s", 8, signed=True),
)  # fmt: skip
_DUMMY_PAGE = (*_PAGE_HEADER, BitField("filler", 182))


def _compute_parity(source_bits: Any) -> Any:
    """Return the six parity bits for D29*, D30* and 24 source data bits."""
    sums = np.bitwise_count(np.asarray(source_bits, np.uint32)[..., None] & _PARITY_MASKS)
    return (sums & 1) @ _PARITY_WEIGHTS


def extract_data_words(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the source data bits of received `words`, which have D29* and D30* above their own 30 bits."""
    return np.asarray((words >> 6 ^ (words >> 30 & 1) * _DATA_MASK) & _DATA_MASK, np.uint32)


def check_parity(words: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Return whether each of `words`, as for `extract_data_words`, has valid parity, in either polarity."""
    return np.asarray(_compute_parity(words >> 30 << 24 | extract_data_words(words)) == words & 63)


def encode_transmitted_bits(subframes: Sequence[Words]) -> NDArray[np.uint8]:
    """Return the 300 transmitted bits of each of `subframes`, with parity, concatenated."""
    data = np.array(subframes, np.uint32).reshape(-1, 10)
    words, previous_bits = np.empty_like(data), np.zeros(len(data), np.uint32)
    for index in range(10):
        source = previous_bits << 24 | data[:, index]
        if index in (1, 9):  # the last two data bits are chosen so that the parity ends in two zeros
            source = source >> 2 << 2
            source ^= _compute_parity(source) >> 1 & 1
            source ^= (_compute_parity(source) & 1) << 1
        words[:, index] = ((source ^ (previous_bits & 1) * _DATA_MASK) & _DATA_MASK) << 6 | _compute_parity(source)
        previous_bits = words[:, index] & np.uint32(3)
    return (words.reshape(-1, 1) >> np.arange(WORD_BITS)[::-1] & 1).astype(np.uint8).ravel()


def _unpack_subframe(layout: Sequence[BitField], words: Words) -> dict[str, Any]:
    return unpack_fields(layout, join_words(words, _DATA_BITS), _DATA_BITS * len(words))


def _pack_subframe(layout: Sequence[BitField], values: Mapping[str, Any], number: int, tow_s: float) -> list[int]:
    header = {"preamble": PREAMBLE, "subframe": number, "next_tow_s": (tow_s + SUBFRAME_S) % WEEK_S}
    return split_words(pack_fields(layout, {**values, **header}, 10 * _DATA_BITS), 10, _DATA_BITS)


def decode_header(subframe: Words) -> tuple[int, int] | None:
    """Return the number (1 to 5) of `subframe` and the time of week at its start, or None if they are inconsistent."""
    header = _unpack_subframe(_HEADER, subframe[:2])
    tow_s = (header["next_tow_s"] - SUBFRAME_S) % WEEK_S
    is_consistent = header["next_tow_s"] < WEEK_S and header["subframe"] == tow_s % FRAME_S // SUBFRAME_S + 1
    return (header["subframe"], tow_s) if header["preamble"] == PREAMBLE and is_consistent else None


def decode_week(subframe: Words) -> int:
    """Return the ten-bit week in which `subframe`, a subframe 1, was transmitted."""
    return int(_unpack_subframe(_SUBFRAME_1, subframe)["week"])


def identify_ephemeris_part(subframe: Words) -> tuple[int, Words] | None:
    """Return the index of `subframe` among subframes 1 to 3 and its words after the header, or None for another."""
    header = decode_header(subframe)
    return (header[0] - 1, subframe[2:]) if header and header[0] <= 3 else None


def decode_ephemeris(satellite: str, subframes: Sequence[Words], near_gps_s: float | None = None) -> Ephemeris | None:
    """Decode `subframes` 1, 2 and 3 of `satellite`, or return None if their IODEs differ.

    `near_gps_s` resolves the week rollover.
    """
    parts = [_unpack_subframe(layout, words) for layout, words in zip(_EPHEMERIS_SUBFRAMES, subframes, strict=True)]
    if len({part["iode"] for part in parts}) > 1:
        return None
    values = parts[2] | parts[1] | parts[0]
    tow_s = (values["next_tow_s"] - SUBFRAME_S) % WEEK_S
    # The broadcast week is that of transmission, and toe may lie in an adjacent one.
    values["week"] = resolve_week(values["week"], near_gps_s) + round((tow_s - values["toe_s"]) / WEEK_S)
    return Ephemeris(
        satellite,
        accuracy_m=URA_NOMINAL_M[values["ura"]],
        iodc=values["iodc_high"] << 8 | values["iode"],
        transmitted_s=values["toe_s"] + float(wrap_week(tow_s - values["toe_s"])),
        fit_interval_h=6.0 if values["long_fit"] else 4.0,
        **{name: values[name] for name in Ephemeris._fields if name in values},
    )


def decode_corrections(subframe: Words, week: int) -> dict[str, Any]:
    """Return the `NavigationData` fields in `subframe`, transmitted in GPS `week`: those of subframe 4, page 18."""
    if subframe[2] >> 16 & 63 != _IONOSPHERE_PAGE_ID or (decode_header(subframe) or [0])[0] != 4:
        return {}
    values = _unpack_subframe(_IONOSPHERE_PAGE, subframe)
    values["week"] = resolve_truncated_week(values["week"], 8, week)
    alpha, beta = (tuple(values[f"{name}{n}"] for n in range(4)) for name in ("alpha", "beta"))
    return {"ionosphere": Ionosphere(alpha, beta), "utc": Utc(*(values[name] for name in Utc._fields))}


def encode_frame(ephemeris: Ephemeris, ionosphere: Ionosphere, utc: Utc, gps_s: int) -> list[list[int]]:
    """Return the five subframes transmitted from `gps_s`, a multiple of 30.

    Subframes 1 to 3 hold `ephemeris`, 4 is page 18 with `ionosphere` and `utc`, and 5 is a dummy page.
    """
    week, tow_s = divmod(gps_s, WEEK_S)
    orbit = ephemeris._asdict() | {
        "week": week % ERA_WEEKS,
        "ura": bisect.bisect_left(_URA_LIMITS_M, ephemeris.accuracy_m),
        "iodc_high": int(ephemeris.iodc) >> 8,
        "long_fit": int(ephemeris.fit_interval_h > 4),
    }
    data_id = 3 if ephemeris.satellite[0] == "J" else 1
    page: dict[str, Any] = utc._asdict() | {"data_id": data_id, "page_id": _IONOSPHERE_PAGE_ID, "week": utc.week % 256}
    page |= {"leap_week": (week - 1) % 256, "leap_day": 7, "next_leap_s": utc.leap_s}  # no leap second is scheduled
    page |= {f"{name}{n}": term for name, terms in ionosphere._asdict().items() for n, term in enumerate(terms)}
    dummy = {"data_id": data_id, "page_id": 0, "filler": int("10" * 91, 2)}
    contents = [*((layout, orbit) for layout in _EPHEMERIS_SUBFRAMES), (_IONOSPHERE_PAGE, page), (_DUMMY_PAGE, dummy)]
    return [
        _pack_subframe(layout, values, index + 1, tow_s + index * SUBFRAME_S)
        for index, (layout, values) in enumerate(contents)
    ]
