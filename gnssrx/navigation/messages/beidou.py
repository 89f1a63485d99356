"""The BeiDou D1 and D2 messages (BDS-SIS-ICD-B1I, 5.2 and 5.3): BCH check and ephemerides.

A subframe is given as ten deinterleaved 30-bit words, as in u-blox RXM-SFRBX: each has its information bits first.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.ephemeris import Ephemeris
from gnssrx.navigation.gps_time import WEEK_S
from gnssrx.navigation.messages.bit_fields import (
    BitField,
    Words,
    define_angle,
    define_signed,
    join_words,
    unpack_fields,
)
from gnssrx.navigation.messages.lnav import URA_NOMINAL_M
from gnssrx.navigation.systems import BEIDOU_TIME_OFFSET_S, BEIDOU_WEEK_OFFSET

_PREAMBLE = 0b11100010010
_BCH_POLYNOMIAL = 0b10011
_INFORMATION_BITS = 224
_HEADER_BITS = 38

_STATUS_FIELDS = (
    BitField("health", 1), BitField("iodc", 5), BitField("ura", 4), BitField("week", 13), BitField("toc_s", 17, 8.0),
    BitField("tgd_s", 10, 1e-10, signed=True), BitField("tgd2_s", 10, 1e-10, signed=True),
)  # fmt: skip
_FIELDS = {
    field.name: field
    for field in (
        define_signed("af0", 24, -33), define_signed("af1", 22, -50), define_signed("af2", 11, -66),
        BitField("iode", 5), BitField("toe_s", 17, 8.0), BitField("e", 32, 2.0**-33), BitField("sqrt_a", 32, 2.0**-19),
        define_angle("delta_n", 16, -43), define_angle("omega_dot", 24, -43), define_angle("idot", 14, -43),
        *(define_angle(name, 32, -31) for name in ("m0", "i0", "omega0", "omega")),
        *(define_signed(name, 18, -31) for name in ("cuc", "cus", "cic", "cis")),
        *(define_signed(name, 18, -6) for name in ("crc", "crs")),
    )
}  # fmt: skip
_D1_ORDER = "af2 af0 af1 iode delta_n cuc m0 e cus crc crs sqrt_a toe_s i0 cic omega_dot cis idot omega0 omega"
_D2_ORDER = "af0 af1 af2 iode delta_n cuc m0 cus e sqrt_a cic cis toe_s i0 crc crs omega_dot omega0 omega idot"

# The ephemeris bits of each part, as (offset, count) in its information bits. Joined, they make split fields whole.
_D1_SPANS = (((38, 60), (162, 62)), ((38, 186),), ((38, 185),))
_D2_SPANS = (((42, 60),), (), ((80, 28),), *[((42, 64),)] * 4, ((42, 66),), ((42, 64),), ((42, 19),))


def check_subframes(subframes: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Return whether each row of `subframes` has the preamble, and valid BCH(15,11) codewords."""
    first, others = subframes[:, :1], subframes[:, 1:]
    high, low = (others >> 19 & 0x7FF) << 4 | others >> 4 & 15, (others >> 8 & 0x7FF) << 4 | others & 15
    remainder = np.stack([np.hstack([first & 0x7FFF, codewords]) for codewords in (high, low)])
    for shift in range(10, -1, -1):
        remainder ^= (remainder >> shift + 4 & 1) * np.uint32(_BCH_POLYNOMIAL << shift)
    return np.asarray((first[:, 0] >> 19 & 0x7FF == _PREAMBLE) & ~remainder.any(axis=(0, 2)))


def _extract_bits(subframe: Words, offset: int, count: int) -> int:
    bits = join_words([subframe[0] >> 4 & (1 << 26) - 1, *(word >> 8 & (1 << 22) - 1 for word in subframe[1:])], 22)
    return bits >> _INFORMATION_BITS - offset - count & (1 << count) - 1


def identify_d1_part(subframe: Words) -> tuple[int, Any] | None:
    """Return the index of `subframe` among subframes 1 to 3 and its ephemeris bits, or None for another."""
    index = _extract_bits(subframe, 15, 3) - 1
    return (index, [_extract_bits(subframe, *span) for span in _D1_SPANS[index]]) if 0 <= index < 3 else None


def identify_d2_part(subframe: Words) -> tuple[int, Any] | None:
    """Return the index of `subframe` among the ten pages of subframe 1 and its ephemeris bits, or None for another."""
    index = _extract_bits(subframe, _HEADER_BITS, 4) - 1
    if _extract_bits(subframe, 15, 3) != 1 or not 0 <= index < len(_D2_SPANS):
        return None
    return index, [_extract_bits(subframe, *span) for span in _D2_SPANS[index]]


def decode_ephemeris(satellite: str, subframes: Sequence[Words], near_gps_s: float | None = None) -> Ephemeris | None:
    """Decode the three D1 or ten D2 `subframes` of `satellite`, or return None if toe and toc differ.

    `near_gps_s` is unused, because the week number has 13 bits.
    """
    spans, order = (_D1_SPANS, _D1_ORDER) if len(subframes) == len(_D1_SPANS) else (_D2_SPANS, _D2_ORDER)
    bits = bit_count = 0
    for subframe, subframe_spans in zip(subframes, spans, strict=True):
        for offset, count in subframe_spans:
            bits, bit_count = bits << count | _extract_bits(subframe, offset, count), bit_count + count
    values = unpack_fields([*_STATUS_FIELDS, *(_FIELDS[name] for name in order.split())], bits, bit_count)
    if values["toe_s"] != values["toc_s"]:
        return None
    tow_s = _extract_bits(subframes[0], 18, 20)
    age_s = math.remainder(tow_s - values["toe_s"], WEEK_S)
    week, toe_s = divmod((values["week"] + BEIDOU_WEEK_OFFSET) * WEEK_S + tow_s + BEIDOU_TIME_OFFSET_S - age_s, WEEK_S)
    values |= {"week": int(week), "toe_s": toe_s, "toc_s": toe_s, "transmitted_s": toe_s + age_s}
    return Ephemeris(satellite, accuracy_m=URA_NOMINAL_M[values.pop("ura")], **values)
