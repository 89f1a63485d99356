"""Open any source of samples: a path, standard input, a file object, an array or an iterable of blocks."""

import io
import itertools
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import Source
from gnssrx.ingest.samples import SampleFormat, get_array_format
from gnssrx.ingest.samples.byte_sources import ByteSource, MemoryBytes, view_as_bytes
from gnssrx.ingest.samples.file_bytes import FileBytes
from gnssrx.ingest.samples.stream_bytes import StreamBytes, make_block_reader, make_file_reader
from gnssrx.ingest.sidecars import Sidecar, find_sidecar
from gnssrx.ingest.sidecars.signatures import HEAD_BYTES, WAV, match_signature


class OpenedSource(NamedTuple):
    """`format` is set if the source's array type gives it. `paths` starts with the path that the caller named."""

    name: str
    source: ByteSource
    format: SampleFormat | None = None
    sidecar: Sidecar | None = None
    paths: tuple[Path, ...] = ()


def open_source(source: Source, *, any_band: bool, channel: int | None = None) -> OpenedSource:
    """Open `source` without waiting for a stream. `any_band` and `channel` are those of `find_sidecar`."""
    if isinstance(source, str | os.PathLike):
        return _open_standard_input() if source == "-" else _open_path(Path(source), any_band, channel)
    if isinstance(source, io.TextIOBase):
        raise GnssrxError("Invalid `source`: the file is open in text mode. Open it with mode 'rb'.")
    if hasattr(source, "read"):
        name = str(getattr(source, "name", "the stream"))
        return OpenedSource(name, StreamBytes(make_file_reader(source), drain=False))
    if isinstance(source, np.ndarray | bytes | bytearray | memoryview):
        layout = _get_block_format(source)
        return OpenedSource("the array", MemoryBytes(view_as_bytes(source)), layout)
    blocks = iter(source if isinstance(source, Iterable) else [source])
    first = next(blocks, b"")
    if not isinstance(first, np.ndarray | bytes | bytearray | memoryview):
        raise GnssrxError(
            f"Invalid `source` of type {type(source).__name__}: pass a path, a binary file, a NumPy array, "
            "or an iterable of arrays or bytes."
        )
    stream = StreamBytes(make_block_reader(itertools.chain([first], blocks)), drain=False)
    return OpenedSource("the stream", stream, _get_block_format(first))


def check_signature(opened: OpenedSource) -> None:
    """Raise `GnssrxError` if bytes without metadata start with the magic number of anything but raw samples.

    The WAV header of a stream is skipped.
    """
    if opened.sidecar or opened.format:
        return None
    signature = match_signature(head := opened.source.read(0, HEAD_BYTES).tobytes())
    if signature is WAV and isinstance(opened.source, StreamBytes):
        from gnssrx.ingest.sidecars.wav import find_data_offset

        return opened.source.discard_prefix(find_data_offset(head))
    if signature is None:
        return None
    remedy = signature.remedy or "Pass it by its path, so that its header is parsed."
    raise GnssrxError(f"{opened.name} is {signature.name}, not raw samples. {remedy}")


def _open_standard_input() -> OpenedSource:
    if sys.stdin is None or sys.stdin.isatty():
        raise GnssrxError("Standard input is a terminal. Pipe samples in, as in: rtl_sdr ... - | gnssrx track -")
    # Unbuffered, since a thread that blocks inside a buffered reader makes Python abort at exit.
    file = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return OpenedSource("standard input", StreamBytes(make_file_reader(file), drain=True), paths=(Path("/dev/stdin"),))


def _open_path(path: Path, any_band: bool, channel: int | None) -> OpenedSource:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise GnssrxError(f"{path} is a directory. Pass a recording in it.")
        if not stat.S_ISREG(mode):
            return OpenedSource(str(path), StreamBytes(make_file_reader(io.FileIO(path)), drain=True), paths=(path,))
        if sidecar := find_sidecar(path, any_band=any_band, channel=channel):
            source = sidecar.open_samples() if sidecar.open_samples else FileBytes(sidecar.data_path, sidecar.spans)
            return OpenedSource(str(sidecar.data_path), source, None, sidecar, (path, sidecar.path, sidecar.data_path))
        opened = OpenedSource(str(path), FileBytes(path), paths=(path,))
        check_signature(opened)
    except OSError as error:
        raise GnssrxError(f"{error.filename or path} cannot be read: {error.strerror}.") from error
    return opened


def _get_block_format(block: Any) -> SampleFormat | None:
    """Return None for bytes and flat 8-bit arrays, which may hold any format."""
    if not isinstance(block, np.ndarray) or (block.ndim == 1 and block.itemsize == 1):
        return None
    has_two_columns, is_complex = block.shape[1:] == (2,), np.iscomplexobj(block)
    try:
        if block.shape[1:] not in ((), (1,)) and (is_complex or not has_two_columns):
            raise ValueError("pass complex numbers, or one or two real columns")
        return get_array_format(block.real.dtype, is_complex=is_complex or has_two_columns)
    except ValueError as error:
        raise GnssrxError(f"An array of {block.dtype} with shape {block.shape} cannot be samples: {error}.") from None
