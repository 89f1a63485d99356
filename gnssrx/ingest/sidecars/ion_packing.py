"""The ION metadata standard's packing: the bit addresses and encoding of one stream in a block."""

from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.encodings import compute_levels
from gnssrx.ingest.samples.multiplex import embed_format, make_bit_field_format
from gnssrx.ingest.samples.sidecar_record import parse_integer

MAX_CYCLE_BYTES = 65_536
MAX_BLOCK_BYTES = 64 * 2**20

_REAL_FORMATS = ("if", "ifn")
# Swapping I and Q, or negating one of them, inverts the spectrum; doing both only rotates the phase.
_IS_INVERTED = {
    "iq": False,
    "iqn": True,
    "inq": True,
    "inqn": False,
    "qi": True,
    "qin": False,
    "qni": False,
    "qnin": True,
}
_WORD_TYPES = {"tc": ("i", (8, 16, 32)), "ob": ("u", (8, 16, 32)), "fp": ("f", (32, 64))}


@dataclass(frozen=True)
class Packing:
    format: SampleFormat
    is_inverted: bool
    """The decoded samples are the conjugate of the stream, but for a constant phase."""


def get_child_text(element: Element, tag: str) -> str:
    """Return a child's text in lower case, or "" if there is none."""
    return element.findtext(tag, "").strip().lower()


def get_child_integer(element: Element, tag: str, minimum: int, maximum: int, default: int | None = None) -> int:
    return parse_integer(get_child_text(element, tag) or default, f"<{tag}>", minimum, maximum)


def parse_packing(block: Element, stream: Element) -> Packing:
    """Return the decoder of `stream`, which is one of the streams of `block`."""
    name, order = f"ION stream {stream.get('id', '')[:40]}".strip(), get_child_text(stream, "format")
    if order not in (*_REAL_FORMATS, *_IS_INVERTED):
        raise ValueError(f"<format> is {order[:40]!r}, not IF, IQ or QI, with or without n")
    is_complex, is_inverted = order in _IS_INVERTED, _IS_INVERTED.get(order, False)
    cycle_bytes, parts = 0, []
    for chunk in block.iterfind("chunk"):
        bits = _get_chunk_addresses(chunk, MAX_CYCLE_BYTES - cycle_bytes) + 8 * cycle_bytes
        parts += _get_stream_addresses(chunk, bits, stream, 1 + is_complex)
        cycle_bytes += len(bits) // 8
    frame_bytes, samples = _find_shortest_frame(np.concatenate(parts), cycle_bytes)
    if is_complex and samples.shape[2] % 8 == 0 and samples[0, 0, 0] > samples[0, 1, 0]:
        samples, is_inverted = samples[:, ::-1], not is_inverted  # Taking whole words in file order avoids a copy.
    layout = _match_word_format(name, samples, frame_bytes, get_child_text(stream, "encoding")) or _make_coded_format(
        name, samples, frame_bytes, get_child_text(stream, "encoding")
    )

    header, footer = (get_child_integer(block, tag, 0, MAX_BLOCK_BYTES, 0) for tag in ("sizeheader", "sizefooter"))
    if (cycles := get_child_integer(block, "cycles", 0, 2**63, 0)) and header + footer:
        if (block_bytes := header + cycles * cycle_bytes + footer) > MAX_BLOCK_BYTES:
            raise ValueError(f"its blocks of {block_bytes:,} bytes are over the limit of {MAX_BLOCK_BYTES:,}")
        frames = cycles * cycle_bytes // frame_bytes
        layout = embed_format(layout, name, frame_bytes=block_bytes, offset_bytes=header, count=frames)
    return Packing(layout, is_inverted)


def _is_right(element: Element, tag: str) -> bool:
    return get_child_text(element, tag).startswith("r")  # Some writers give only the initial.


def _get_chunk_addresses(chunk: Element, max_bytes: int) -> NDArray[Any]:
    """Return a chunk's bit addresses in the order in which lumps fill them: from the top of the first word down."""
    size, words = get_child_integer(chunk, "sizeword", 1, 8), get_child_integer(chunk, "countwords", 1, MAX_CYCLE_BYTES)
    if size * words > max_bytes:
        raise ValueError(f"its chunks are over the limit of {MAX_CYCLE_BYTES:,} bytes")
    bits = np.arange(8 * size * words).reshape(words, size, 8)
    word_step, byte_step = (
        -1 if _is_right(chunk, "wordshift") else 1,
        1 if get_child_text(chunk, "endian")[:1] == "b" else -1,
    )
    return bits[::word_step, ::byte_step, ::-1].ravel()


def _get_stream_addresses(chunk: Element, bits: NDArray[Any], stream: Element, columns: int) -> list[NDArray[Any]]:
    """Return the stream's addresses in each lump of the chunk, indexed by sample, column and bit."""
    members = [(lump, member) for lump in chunk.iterfind("lump") for member in lump.iterfind("stream")]
    widths = [get_child_integer(member, "packedbits", 1, len(bits)) for _, member in members]
    if not 0 < sum(widths) <= len(bits):
        raise ValueError(f"a chunk of {len(bits)} bits has streams of {sum(widths)} bits")
    padding_bits = len(bits) % sum(widths)
    repeats = (
        bits[padding_bits:] if get_child_text(chunk, "padding")[:1] == "h" else bits[: len(bits) - padding_bits]
    ).reshape(-1, sum(widths))
    factor, quantization = (
        get_child_integer(stream, "ratefactor", 1, len(bits) * 8),
        get_child_integer(stream, "quantization", 1, 64),
    )
    used, parts = factor * columns * quantization, []
    for (lump, member), width, end in zip(members, widths, np.cumsum(widths), strict=True):
        if member is stream or (stream.get("id") and member.get("id") == stream.get("id")):
            if used > width:
                raise ValueError(f"<packedbits> is {width}, but the stream's samples need {used}")
            start = end - (used if _is_right(member, "alignment") else width)
            samples = repeats[:, start : start + used].reshape(-1, factor, columns, quantization)
            parts.append(samples[:: -1 if _is_right(lump, "shift") else 1, :: -1 if _is_right(member, "shift") else 1])
    return [np.concatenate(parts, axis=1).reshape(-1, columns, quantization)] if parts else []


def _find_shortest_frame(samples: NDArray[Any], cycle_bytes: int) -> tuple[int, NDArray[Any]]:
    """Return the size of the shortest frame that repeats to fill a cycle, and the samples in it."""
    common = int(np.gcd(cycle_bytes, len(samples)))
    for frames in (n for n in range(common, 1, -1) if common % n == 0):
        stacked = samples.reshape(frames, -1, *samples.shape[1:])
        if (np.diff(stacked, axis=0) == 8 * cycle_bytes // frames).all():
            return cycle_bytes // frames, stacked[0]
    return cycle_bytes, samples


def _match_word_format(name: str, samples: NDArray[Any], frame_bytes: int, encoding: str) -> SampleFormat | None:
    """Return a SigMF datatype if the stream is one contiguous run of its words."""
    _, columns, quantization = samples.shape
    letter, sizes = _WORD_TYPES.get(encoding, ("", ()))
    if quantization not in sizes:
        return None
    offset = int(samples.min()) // 8
    run = 8 * offset + np.arange(samples.size).reshape(-1, quantization // 8, 8)[:, :, ::-1]
    for suffix, expected in (("_le", run[:, ::-1]), ("_be", run)):
        if np.array_equal(samples.ravel(), expected.ravel()):
            one = sample_format(f"{'rc'[columns - 1]}{letter}{quantization}{suffix}")
            return embed_format(one, name, frame_bytes=frame_bytes, offset_bytes=offset, count=len(samples))
    return None


def _make_coded_format(name: str, samples: NDArray[Any], frame_bytes: int, encoding: str) -> SampleFormat:
    """Return a bit-field format, or the named packed format that equals it."""
    _, columns, quantization = samples.shape
    if quantization > 16:
        raise ValueError(f"{quantization}-bit values are supported only as adjacent TC, OB or FP words")
    addresses, levels = samples.reshape(-1, quantization), compute_levels(encoding, quantization)
    layout = make_bit_field_format(
        name, is_complex=columns == 2, frame_bytes=frame_bytes, addresses=addresses, levels=levels
    )
    if frame_bytes == 1 and quantization in (1, 2, 4):
        every_byte = np.arange(256, dtype=np.uint8)
        for suffix in ("", "_lsb", "_sm", "_sm_lsb", "_ob", "_ob_lsb")[: 2 if quantization == 1 else None]:
            named = sample_format(f"{'rc'[columns - 1]}{quantization}{suffix}")
            if np.array_equal(named.decode(every_byte), layout.decode(every_byte)):
                return named
    return layout
