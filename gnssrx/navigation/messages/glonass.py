"""The GLONASS FDMA message (GLONASS ICD 5.1, 4.4 and 4.7): Hamming check and ephemerides.

A string is given as in u-blox RXM-SFRBX: its 85 bits lead three 32-bit words. Word 4 is the frequency channel plus 7.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.ephemeris import GlonassEphemeris
from gnssrx.navigation.gps_time import DAY_S, convert_gps_s_to_utc_s
from gnssrx.navigation.messages.bit_fields import BitField, Words, join_words, unpack_fields

_STRING_BITS = 85
_MOSCOW_OFFSET_S = 3 * 3600
_FREQUENCY_CHANNEL_OFFSET = 7

# Each bit's position in an extended Hamming code, from bit 85 down to the overall parity and the seven check bits.
_DATA_POSITIONS = [position for position in range(84, 2, -1) if position & position - 1]
_HAMMING_POSITIONS = np.array([*_DATA_POSITIONS, 0, 64, 32, 16, 8, 4, 2, 1], np.uint8)


def _define_axis(axis: str) -> tuple[BitField, ...]:
    return BitField(f"v{axis}_m_s", 24), BitField(f"a{axis}_m_s2", 5), BitField(f"{axis}_m", 27)


_STRING_LAYOUTS = (
    (BitField("", 9), BitField("hour", 5), BitField("minute", 6), BitField("second", 1, 30), *_define_axis("x")),
    (
        BitField("", 5), BitField("health", 1), BitField("", 3), BitField("tb_s", 7, 900), BitField("", 5),
        *_define_axis("y"),
    ),
    (BitField("", 6), BitField("af1", 11), BitField("", 3), BitField("malfunction", 1), *_define_axis("z")),
    (
        BitField("", 5), BitField("af0", 22), BitField("", 5), BitField("age_days", 5), BitField("", 33),
        BitField("slot", 5),
    ),
)  # fmt: skip
# The scales of the sign-magnitude fields. af0 is minus tau_n.
_SIGNED_SCALES = {"af0": -(2.0**-30), "af1": 2.0**-40} | {
    field.name: 1e3 * 2.0**exponent
    for axis in "xyz"
    for field, exponent in zip(_define_axis(axis), (-20, -30, -11), strict=True)
}


def check_strings(strings: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """Return whether each row of `strings` has a zero Hamming syndrome and even parity."""
    bits = np.unpackbits(np.ascontiguousarray(strings[:, :3], ">u4").view(np.uint8), axis=1, count=_STRING_BITS)
    return np.asarray((np.bitwise_xor.reduce(bits * _HAMMING_POSITIONS, axis=1) == 0) & (bits.sum(axis=1) % 2 == 0))


def _unpack_string(index: int, string: Words) -> dict[str, Any]:
    values = unpack_fields(_STRING_LAYOUTS[index], join_words(string[:3], 32), 96)
    for name, bit_count, _, _ in _STRING_LAYOUTS[index]:
        if name in _SIGNED_SCALES:
            sign, magnitude = divmod(values[name], 1 << bit_count - 1)
            values[name] = (1 - 2 * sign) * magnitude * _SIGNED_SCALES[name]
    return values


def identify_ephemeris_part(string: Words) -> tuple[int, Any] | None:
    """Return the index of `string` among strings 1 to 4 and its orbit and clock terms, or None for another string."""
    if not 0 <= (index := (string[0] >> 27 & 15) - 1) < len(_STRING_LAYOUTS):
        return None
    values = _unpack_string(index, string)
    return index, [value for name, value in values.items() if name not in ("", "hour", "minute", "second")]


def decode_ephemeris(satellite: str, strings: Sequence[Words], near_gps_s: float) -> GlonassEphemeris | None:
    """Decode `strings` 1 to 4 of one frame, at about `near_gps_s`. Return None if they are not of `satellite`."""
    values = {
        name: value for part in map(_unpack_string, range(4), strings, strict=True) for name, value in part.items()
    }
    if values["slot"] != int(satellite[1:]):
        return None
    near_moscow_s = convert_gps_s_to_utc_s(near_gps_s) + _MOSCOW_OFFSET_S

    def convert_to_gps_s(time_of_day_s: int) -> float:
        return float(round(near_gps_s + math.remainder(time_of_day_s - near_moscow_s, DAY_S)))

    values["health"] |= values["malfunction"]
    return GlonassEphemeris(
        satellite,
        toe_gps_s=convert_to_gps_s(values["tb_s"]),
        transmitted_gps_s=convert_to_gps_s(3600 * values["hour"] + 60 * values["minute"] + values["second"]),
        frequency_channel=strings[0][4] - _FREQUENCY_CHANNEL_OFFSET,
        **{name: values[name] for name in GlonassEphemeris._fields if name in values},
    )
