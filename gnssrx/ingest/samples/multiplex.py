"""Sample formats for one stream among other bytes: interleaved channels, block headers and arbitrary bit fields."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples import Converter, SampleFormat, make_byte_table_converter

MAX_CHANNEL_COUNT = 1024


class ChannelError(GnssrxError):
    """The requested channel does not exist. Unlike a faulty sidecar, this is never skipped."""


def check_channel(channel: int, channel_count: int) -> None:
    if not 1 <= channel <= channel_count:
        raise ChannelError(f"Invalid channel={channel}: the recording has {channel_count}, numbered from 1.")


def select_channel(layout: SampleFormat, channel: int, channel_count: int) -> SampleFormat:
    """Return the format of one of `channel_count` channels of `layout`, interleaved sample by sample.

    `channel` counts from 1.
    """
    check_channel(channel, channel_count)
    if channel_count == 1:
        return layout
    name = f"{layout.name}, channel {channel} of {channel_count}"
    if layout.frame_samples == 1:
        frame_bytes = channel_count * layout.frame_bytes
        return embed_format(layout, name, frame_bytes=frame_bytes, offset_bytes=(channel - 1) * layout.frame_bytes)
    assert layout.bit_fields is not None
    addresses, levels = layout.bit_fields
    frame_bytes = math.lcm(layout.frame_samples, channel_count) // layout.frame_samples
    by_sample = (8 * np.arange(frame_bytes)[:, None, None] + addresses).reshape(
        -1, channel_count, 1 + layout.is_complex, addresses.shape[1]
    )
    selected = by_sample[:, channel - 1].reshape(-1, addresses.shape[1])
    return make_bit_field_format(
        name, is_complex=layout.is_complex, frame_bytes=frame_bytes, addresses=selected, levels=levels
    )


def embed_format(
    inner: SampleFormat, name: str, *, frame_bytes: int, offset_bytes: int = 0, count: int = 1
) -> SampleFormat:
    """Return the format whose frames hold `count` frames of `inner` at `offset_bytes`, among other bytes."""
    selected_bytes = count * inner.frame_bytes
    if selected_bytes == frame_bytes:
        return inner

    def convert(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
        # One opaque item per frame copies many times faster than short rows of bytes.
        frames = raw.reshape(-1, frame_bytes)
        selected = frames[:, offset_bytes : offset_bytes + selected_bytes].view(f"V{selected_bytes}")[:, 0]
        if inner.convert is None:
            np.copyto(out.view(np.uint8).view(selected.dtype), selected)
        else:
            inner.decode(selected.copy().view(np.uint8), out)

    return dataclasses.replace(
        inner,
        name=name,
        frame_bytes=frame_bytes,
        frame_samples=count * inner.frame_samples,
        convert=convert,
        word=None,
        bit_fields=None,
    )


def make_bit_field_format(
    name: str, *, is_complex: bool, frame_bytes: int, addresses: NDArray[Any], levels: NDArray[Any]
) -> SampleFormat:
    """Return the format whose values are codes in arbitrary bits of a frame. See `BitFields` for the last two."""
    lowest, highest = int(levels.min()), int(levels.max())
    magnitude = max(-lowest, highest + 1)
    levels = levels.astype(np.int8 if magnitude <= 2**7 else np.int16 if magnitude <= 2**15 else np.float32)
    convert = (
        _make_arithmetic_converter(frame_bytes, addresses, levels)
        or _make_byte_swapping_converter(frame_bytes, addresses, levels)
        or _make_table_converter(frame_bytes, addresses, levels)
    )
    frame_samples = len(addresses) // (1 + is_complex)
    return SampleFormat(name, is_complex, frame_bytes, frame_samples, (lowest, highest), levels.dtype, convert)


def _make_arithmetic_converter(frame_bytes: int, addresses: NDArray[Any], levels: NDArray[Any]) -> Converter | None:
    """Return a SIMD converter if a frame is a 24- or 32-bit word with two linear codes, such as 12-bit I and Q."""
    if frame_bytes not in (3, 4) or len(addresses) != 2 or levels.dtype != np.int16:
        return None
    sign_mask = int(levels.argmin())  # 0 for offset binary, the top bit for two's complement
    ordered = levels[np.arange(len(levels)) ^ sign_mask].astype(int)
    if np.ptp(np.diff(ordered)):
        return None
    for byte_shifts in (8 * np.arange(frame_bytes), 8 * np.arange(frame_bytes)[::-1]):
        positions = byte_shifts[addresses // 8] + addresses % 8
        if (np.diff(positions) == -1).all():
            break
    else:
        return None
    coding = np.array([*positions[:, -1], len(levels) - 1, sign_mask, ordered[1] - ordered[0], ordered[0]], np.int32)

    def convert(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
        from gnssrx.ingest.samples.kernels import unpack_field_pairs

        unpack_field_pairs(raw, byte_shifts.astype(np.int32), coding, out.view(np.uint32))

    return convert


def _make_byte_swapping_converter(frame_bytes: int, addresses: NDArray[Any], levels: NDArray[Any]) -> Converter | None:
    """Return a SIMD converter if a frame is three little-endian words, across which 24-bit pairs of codes run."""
    word_bytes, remainder = divmod(frame_bytes, 3)
    if remainder or word_bytes not in (2, 4, 8) or len(addresses) != 2 * word_bytes:
        return None
    pairs = (addresses ^ 8 * (word_bytes - 1)).reshape(word_bytes, 2, -1)
    if (np.diff(pairs, axis=0) != 24).any() or not (convert_pairs := _make_arithmetic_converter(3, pairs[0], levels)):
        return None

    def convert(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
        swapped = raw.view(f"<u{word_bytes}").astype(f">u{word_bytes}").view(np.uint8)
        swapped.flags.writeable = False
        convert_pairs(swapped, out)

    return convert


def _make_table_converter(frame_bytes: int, addresses: NDArray[Any], levels: NDArray[Any]) -> Converter:
    groups, span_bytes = _group_values(addresses, levels.itemsize)
    low, high = groups.min(axis=(1, 2)) // 8, groups.max(axis=(1, 2)) // 8
    index_bits = groups % 8 + 8 * (groups // 8 != low[:, None, None])
    # A byte pair's table omits unused bits, to fit in the L1 cache. A single byte's has all 256 entries.
    shift = index_bits.min(axis=(1, 2)) if span_bytes == 2 else np.zeros_like(low)
    patterns, pattern_of_group = np.unique(index_bits - shift[:, None, None], axis=0, return_inverse=True)
    indices = np.arange(2 << max(patterns.max(), 7), dtype=np.int32)[:, None, None]
    weights = 1 << np.arange(addresses.shape[1])[::-1]
    tables = np.array([levels[(indices >> pattern & 1) @ weights] for pattern in patterns])
    if len(groups) == span_bytes == 1:
        return make_byte_table_converter(tables[0], frame_bytes=frame_bytes, offset_bytes=int(low[0]))
    rows = tables.view(f"u{tables[0, 0].nbytes}").ravel()
    plan = np.column_stack([low, high, shift, pattern_of_group.ravel() * len(indices)]).astype(np.uint64)

    def convert(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
        from gnssrx.ingest.samples.kernels import look_up_pairs

        look_up_pairs(raw, frame_bytes, plan, len(indices) - 1, rows, out.view(rows.dtype))

    return convert


def _group_values(addresses: NDArray[Any], value_bytes: int) -> tuple[NDArray[Any], int]:
    """Return the longest runs of values that one lookup decodes, and whether each spans one byte or two."""
    for span_bytes in (1, 2):
        for size in (8, 4, 2, 1):
            if size * value_bytes <= 8 and len(addresses) % size == 0:
                groups = addresses.reshape(-1, size, addresses.shape[1])
                byte_indices = np.sort(groups.reshape(len(groups), -1) // 8)
                if np.count_nonzero(np.diff(byte_indices), axis=1).max() < span_bytes:
                    return groups, span_bytes
    raise ValueError(f"its {addresses.shape[1]}-bit values span more than two bytes, which is not supported")
