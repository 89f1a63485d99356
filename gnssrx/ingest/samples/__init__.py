"""Sample formats: decoding a recording's bytes to numbers, and encoding them."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import Samples
from gnssrx.core.words import get_unsigned_offset, get_value_dtype, read_words
from gnssrx.ingest.samples.encodings import compute_levels

type Converter = Callable[[NDArray[np.uint8], NDArray[Any]], None]
"""Fills a flat array of values from whole frames of bytes."""

_WORD_NAME = re.compile(r"([cr])([iu]8|[iu]16|[iuf]32|f64)(_le|_be)?")
_LOW_BIT_NAME = re.compile(r"[cr](?:1(?:_lsb|_unpacked)?|[24](?:_sm|_ms|_ob)?(?:_lsb)?|[234](?:_sm|_ms|_ob)?_unpacked)")


class BitFields(NamedTuple):
    """The bits of each value in a frame, and the value of each code.

    `addresses` has one row per value, most significant bit first. Bit k (weight 2^k) of byte n has address 8 n + k.
    """

    addresses: NDArray[Any]
    levels: NDArray[Any]


@dataclass(frozen=True)
class SampleFormat:
    """A layout of samples in bytes. A frame is the smallest whole number of both."""

    name: str
    is_complex: bool
    frame_bytes: int
    frame_samples: int
    full_scale: tuple[float, float] | None
    """The minimum and maximum decoded value; None for floats."""
    dtype: np.dtype[Any]
    """The type of decoded values."""
    convert: Converter | None = field(default=None, compare=False, repr=False)
    """None if the bytes are a native array of `dtype`."""
    word: np.dtype[Any] | None = None
    """The stored type, if the bytes are an array of integers or floats. The receiver reads those without a copy."""
    bit_fields: BitFields | None = field(default=None, compare=False, repr=False)
    """Set for the named formats of 1 to 4 bits."""

    @property
    def sample_bytes(self) -> float:
        return self.frame_bytes / self.frame_samples

    def decode(self, raw: NDArray[np.uint8], out: NDArray[Any] | None = None) -> Samples:
        """Return the samples in the whole frames of `raw`: one row per sample, with one column or two (I, Q).

        Args:
            raw: Stored bytes. The result is a view of them if no conversion is needed.
            out: A contiguous array of any type, with enough bytes for the converted samples. Default: a new one.
        """
        frame_count, column_count = raw.size // self.frame_bytes, 1 + self.is_complex
        raw = raw[: frame_count * self.frame_bytes]
        if self.convert is None:
            return raw.view(self.dtype).reshape(-1, column_count)
        values = np.ndarray(frame_count * self.frame_samples * column_count, self.dtype, out)
        raw.flags.writeable = False  # on this view only: each kernel then compiles for one array type
        self.convert(raw, values)
        return values.reshape(-1, column_count)


def sample_format(name: str) -> SampleFormat:
    """Return the format of a name in any letter case.

    Args:
        name: A SigMF datatype (little-endian by default), or 1 to 4 bits per value, as in "c1", "r2_lsb" or "r2_sm".
    """
    canonical = name.strip().lower()
    if _LOW_BIT_NAME.fullmatch(canonical):
        return _make_low_bit_format(canonical)
    if match := _WORD_NAME.fullmatch(canonical):
        kind, word, order = match.groups("_le")
        return _make_word_format(kind + word + ("" if word[1:] == "8" else order))
    raise GnssrxError(
        f"format={name[:40]!r} is not a sample format. Use a SigMF datatype (ci16_le, ci16_be, cu8, cf32_le, ri8, ...) "
        "or c1, r1, c2, r2, c4 or r4. Those take an encoding (_sm, _ms, _ob), then _lsb or _unpacked."
    )


def get_array_format(dtype: np.dtype[Any], *, is_complex: bool) -> SampleFormat:
    """Return the format whose values have the real type `dtype`. Raises ValueError if SigMF has no such type."""
    name = f"{'c' if is_complex else 'r'}{dtype.kind}{8 * dtype.itemsize}{'_be' if dtype.str[0] == '>' else '_le'}"
    if not _WORD_NAME.fullmatch(name):
        raise ValueError(f"its values are {dtype}, not float32, float64 or integers of up to 32 bits")
    return sample_format(name)


def encode(samples: NDArray[Any], name: str) -> memoryview:
    """Return the bytes that decode to the values nearest to `samples`, clipped to the format's full scale.

    Args:
        samples: Values in decoded units, so the zero of u8 is 127.5. A complex format takes complex numbers, or I and Q
            columns. The count must be a multiple of the format's `frame_samples`.
        name: The format, as `sample_format` takes it.
    """
    layout = sample_format(name)
    is_complex = np.iscomplexobj(samples) or samples.shape[1:] == (2,)
    if is_complex != layout.is_complex:
        raise GnssrxError(f"The format {layout.name} cannot hold {'complex' if is_complex else 'real'} samples.")
    if len(samples) % layout.frame_samples:
        raise GnssrxError(f"The format {layout.name} needs a multiple of {layout.frame_samples} samples.")
    values = np.ascontiguousarray(samples).view(samples.real.dtype).ravel()
    stored = _pack_codes(values, layout.bit_fields) if layout.bit_fields else _quantise_words(values, layout)
    return stored.view(np.uint8).data


def make_byte_table_converter(table: NDArray[Any], *, frame_bytes: int, offset_bytes: int) -> Converter:
    """Return a converter that looks up one byte of each frame in `table`: 256 rows of 1, 2, 4 or 8 bytes."""
    rows = np.ascontiguousarray(table).view(f"u{table[0].nbytes}").ravel()

    def convert(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
        from gnssrx.ingest.samples.kernels import look_up_bytes

        look_up_bytes(raw[offset_bytes:], frame_bytes, rows, out.view(rows.dtype))

    return convert


@functools.cache
def _make_word_format(name: str) -> SampleFormat:
    bits, _, order = name[2:].partition("_")
    stored, is_complex = np.dtype(f"{'>' if order == 'be' else '<'}{name[1]}{int(bits) // 8}"), name[0] == "c"
    decoded, full_scale = get_value_dtype(stored), None
    if stored.kind != "f":
        limits, offset = np.iinfo(stored), get_unsigned_offset(stored)
        full_scale = (limits.min - offset, limits.max - offset)
    convert = None if stored == decoded else lambda raw, out: read_words(raw.view(stored), out)
    return SampleFormat(name, is_complex, stored.itemsize * (1 + is_complex), 1, full_scale, decoded, convert, stored)


def _quantise_words(values: NDArray[Any], layout: SampleFormat) -> NDArray[Any]:
    stored = layout.word
    assert stored is not None
    if layout.full_scale is None:
        return values.astype(stored)
    # float32 holds every 16-bit value exactly, but not the ends of the 32-bit range.
    rounded = np.rint(values, dtype=np.result_type(values.dtype, np.float64 if stored.itemsize == 4 else np.float32))
    rounded.clip(*layout.full_scale, out=rounded)
    if offset := get_unsigned_offset(stored):
        rounded += offset
    return np.asarray(rounded.astype(stored))


@functools.cache
def _make_low_bit_format(name: str) -> SampleFormat:
    bit_count, is_complex, suffixes = int(name[1]), name[0] == "c", name.split("_")[1:]
    encoding = next((code for code in ("sm", "ms", "ob") if code in suffixes), "ob" if bit_count == 1 else "tc")
    levels = compute_levels(encoding + "a", bit_count).astype(np.int8)
    if encoding == "ms":
        levels = -levels  # in NTLab's front ends, unlike the ION standard, a sign bit of 1 is positive
    shifts = np.arange(0, 1 if "unpacked" in suffixes else 8, bit_count)[:: 1 if "lsb" in suffixes else -1]
    table = levels[np.arange(256)[:, None] >> shifts & len(levels) - 1]
    frame_bytes = 2 if is_complex and len(shifts) == 1 else 1
    addresses = (8 * np.arange(frame_bytes)[:, None] + shifts).reshape(-1, 1) + np.arange(bit_count)[::-1]
    return SampleFormat(
        name,
        is_complex,
        frame_bytes,
        len(addresses) // (1 + is_complex),
        (int(levels.min()), int(levels.max())),
        table.dtype,
        make_byte_table_converter(table, frame_bytes=1, offset_bytes=0),
        bit_fields=BitFields(addresses, levels),
    )


def _pack_codes(values: NDArray[Any], fields: BitFields) -> NDArray[np.uint8]:
    half = len(fields.levels) // 2
    ranks = values >= 0 if half == 1 else (np.floor(values / 2).clip(-half, half - 1) + half).astype(np.uint8)
    codes = np.argsort(fields.levels).astype(np.uint8).take(ranks.view(np.uint8))
    shifts = fields.addresses[fields.addresses[:, -1] < 8, -1]
    packed = np.zeros(len(codes) // len(shifts), np.uint8)
    for index, shift in enumerate(shifts):
        packed += codes[index :: len(shifts)] * np.uint8(1 << shift)
    return packed
