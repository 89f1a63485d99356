"""Packing and unpacking of scaled integer fields, most significant bit first."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gnssrx.core.errors import GnssrxError

type Words = Sequence[int]
"""One subframe, page or string, as the unsigned integers that its module describes."""


class BitField(NamedTuple):
    """A field whose value is `scale` times an integer, in two's complement if `signed`. No name means reserved."""

    name: str
    bit_count: int
    scale: float = 1
    signed: bool = False


_ANGLE_SCALE = math.pi * 2.0**-31


def define_signed(name: str, bit_count: int, exponent: int) -> BitField:
    """Return a signed field with a scale of 2^`exponent`."""
    return BitField(name, bit_count, 2.0**exponent, signed=True)


def define_angle(name: str, bit_count: int, exponent: int) -> BitField:
    """Return a signed field with a scale of 2^`exponent` semicircles, whose value is in radians."""
    return BitField(name, bit_count, math.pi * 2.0**exponent, signed=True)


def join_words(words: Iterable[Any], word_bit_count: int) -> int:
    """Concatenate `words` of `word_bit_count` bits each."""
    bits = 0
    for word in words:
        bits = bits << word_bit_count | int(word)
    return bits


def split_words(bits: int, word_count: int, word_bit_count: int) -> list[int]:
    """Invert `join_words` for `word_count` words."""
    return [bits >> word_bit_count * index & (1 << word_bit_count) - 1 for index in reversed(range(word_count))]


def unpack_fields(layout: Sequence[BitField], bits: int, total_bit_count: int) -> dict[str, Any]:
    """Return the values of the fields in `layout`, read from the top of the `total_bit_count` bits in `bits`."""
    shift, values = total_bit_count, {}
    for name, bit_count, scale, signed in layout:
        shift -= bit_count
        integer = bits >> shift & (1 << bit_count) - 1
        values[name] = scale * (integer - (integer >> bit_count - 1 << bit_count) if signed else integer)
    return values


def pack_fields(layout: Sequence[BitField], values: Mapping[str, Any], total_bit_count: int) -> int:
    """Invert `unpack_fields`, rounding `values` to each field's scale. Reserved bits are zero, and angles wrap."""
    shift, bits = total_bit_count, 0
    for name, bit_count, scale, signed in layout:
        shift -= bit_count
        value = values[name] if name else 0
        integer = int(value) if scale == 1 else round(value / scale)
        if scale != _ANGLE_SCALE and not 0 <= integer + (1 << bit_count - 1) * signed < 1 << bit_count:
            raise GnssrxError(f"Invalid {name}={value:g}: it exceeds its {bit_count}-bit navigation message field.")
        bits |= integer % (1 << bit_count) << shift
    return bits
