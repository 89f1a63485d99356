"""WAV and RF64 recordings, as SDR programs save them: I in the first channel, Q in the second."""

import contextlib
import io
import logging
import re
import struct
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.multiplex import check_channel, embed_format
from gnssrx.ingest.samples.sidecar_record import Sidecar, compute_l1_if_hz, parse_number, translate_parse_errors

MAX_CHUNK_COUNT = 1000

_MAX_CHUNK_BYTES = 65_536
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_TYPES = {(_PCM, 1): "u8", (_PCM, 2): "i16_le", (_PCM, 4): "i32_le", (_FLOAT, 4): "f32_le", (_FLOAT, 8): "f64_le"}


def read_wav(path: Path, channel: int | None = None) -> Sidecar:
    """Read the header of a WAV file. `channel` selects a pair of WAV channels, counted from 1."""
    with translate_parse_errors(path, "a WAV file"), path.open("rb") as file:
        chunks, span = _read_chunks(file, path.stat().st_size)
        layout, rate_hz = _parse_format_chunk(chunks.get(b"fmt ", b""), path, channel)
        centre_hz, start_time = _parse_auxi_chunk(chunks.get(b"auxi", b""))
    if_hz = compute_l1_if_hz(centre_hz, layout)
    return Sidecar(
        path, f"WAV header of {path.name}", path, (span,), layout, rate_hz, if_hz, None, start_time, centre_hz
    )


def find_data_offset(head: bytes) -> int:
    """Return the offset of the first sample in a WAV stream that starts with `head`."""
    with translate_parse_errors(Path("The stream"), "a WAV file"):
        return _read_chunks(io.BytesIO(head), len(head))[1][0]


def _read_chunks(file: BinaryIO, file_bytes: int) -> tuple[dict[bytes, bytes], tuple[int, int]]:
    """Return the metadata chunks, before or after the data chunk, and the span of the samples."""
    chunks: dict[bytes, bytes] = {}
    span, offset = None, 12
    for _ in range(MAX_CHUNK_COUNT):
        file.seek(offset)
        if len(head := file.read(8)) < 8:
            break
        name, size = head[:4], int.from_bytes(head[4:], "little")
        offset += 8
        if name in (b"fmt ", b"ds64", b"auxi"):
            chunks.setdefault(name, file.read(min(size, _MAX_CHUNK_BYTES)))
        elif name == b"data" and span is None:
            stated = int.from_bytes(chunks[b"ds64"][8:16], "little") if b"ds64" in chunks else size
            size = _correct_data_size(file, offset, stated, file_bytes)
            span = (offset, size)
        offset += size + size % 2
    if span is None:
        raise ValueError(f"it has no data chunk among its first {MAX_CHUNK_COUNT}")
    return chunks, span


def _correct_data_size(file: BinaryIO, offset: int, stated: int, file_bytes: int) -> int:
    """A stated size may have wrapped at 4 GiB or never been updated, so a chunk or the end must follow it."""
    remaining = file_bytes - offset
    for size in range(stated, remaining + 1, 2**32):
        after = size + size % 2
        file.seek(offset + after)
        head = file.read(8)
        if not head or (
            re.match(rb"[A-Za-z_][\w ]{3}", head) and after + 8 + int.from_bytes(head[4:], "little") <= remaining
        ):
            return size
    return remaining


def _parse_format_chunk(fmt: bytes, path: Path, channel: int | None) -> tuple[SampleFormat, float]:
    if len(fmt) < 16:
        raise ValueError("its fmt chunk is missing or truncated")
    coding, channel_count, rate_hz, _, _, bits = struct.unpack_from("<HHIIHH", fmt)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(fmt[24:26], "little")
    value_bytes, is_complex = -(-bits // 8), parse_number(channel_count, "its channel count", positive=True) > 1
    kind = "c" if is_complex else "r"
    if (coding, value_bytes) == (_PCM, 3):
        full_scale = (-(2**23), 2**23 - 1)
        one = SampleFormat(
            f"{kind}i24_le", is_complex, 3 + 3 * is_complex, 1, full_scale, np.dtype("f4"), _decode_int24
        )
    elif (coding, value_bytes) in _TYPES:
        one = sample_format(kind + _TYPES[coding, value_bytes])
    else:
        raise ValueError(f"its samples (coding {coding}, {bits} bits) are not plain integers or floats")
    if channel_count > 2 and channel is None:
        note = "%s has %d channels; reading the first two as I and Q. `channel` selects another pair."
        logging.getLogger(__name__).info(note, path, channel_count)
    pair = channel or 1
    check_channel(pair, max(channel_count // 2, 1))
    layout = embed_format(
        one,
        f"{one.name}, channels {2 * pair - 1} and {2 * pair} of {channel_count}",
        frame_bytes=channel_count * value_bytes,
        offset_bytes=(pair - 1) * one.frame_bytes,
    )
    return layout, parse_number(rate_hz, "its sample rate", positive=True)


def _decode_int24(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
    from gnssrx.ingest.samples.kernels import widen_int24

    widen_int24(raw, out)


def _parse_auxi_chunk(auxi: bytes) -> tuple[float | None, datetime | None]:
    """Return the centre frequency and start time of an auxi chunk, which is binary or, from SDR Console, XML."""
    text = auxi.replace(b"\0", b"")
    if b"<?xml" in text[:8] or b"<SDR-XML" in text:
        match = re.search(rb'RadioCenterFreq="(\d{1,12})', text)
        return (float(match[1]) or None) if match else None, None
    if len(auxi) < 36:
        return None, None
    year, month, _, day, hour, minute, second, millisecond, centre_hz = struct.unpack_from("<8H16xI", auxi)
    start_time = None
    with contextlib.suppress(ValueError):  # Writers leave it zero.
        start_time = datetime(year, month, day, hour, minute, second, 1000 * millisecond, UTC)
    return float(centre_hz) or None, start_time
