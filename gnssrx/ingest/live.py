"""Byte streams from inputs that are still being written: pipes, serial devices and followed files."""

import contextlib
import errno
import io
import logging
import os
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.compression import CHUNK_BYTES, ByteStream, open_file_stream

POLL_INTERVAL_S = 0.1
"""A live stream yields an empty chunk after each interval of this length without input."""
STANDARD_INPUT = "standard input"
_BATCH_DURATION_S = 0.05
_TAIL_BYTES = 256

_logger = logging.getLogger(__name__)


def is_live_path(path: PathLike) -> bool:
    """Return whether `path` is standard input ("-"), a named pipe or a device, which can be read only once."""
    return str(path) == "-" or Path(path).is_fifo() or Path(path).is_char_device()


def open_live_stream(path: PathLike, follow: bool = False) -> ByteStream:
    """Return the bytes of `path` as they arrive.

    Args:
        path: A file, a named pipe, a serial device, or "-" for standard input. A serial device is put in raw mode
            and keeps its baud rate.
        follow: Wait for more at the end of a file, as `tail -F` does, and restart after rotation or truncation.
    """
    if str(path) == "-":
        return ByteStream(STANDARD_INPUT, _read_available(STANDARD_INPUT, sys.stdin.buffer))
    if is_live_path(path):
        return ByteStream(str(path), _read_device(Path(path), follow))
    stream = open_file_stream(path)
    return ByteStream(stream.name, _follow_file(Path(path))) if follow else stream


def _read_available(name: str, file: Any) -> Iterator[bytes]:
    """Yield what arrives within `_BATCH_DURATION_S` of a first byte as one chunk, since pipes deliver 64 kB at most."""
    try:
        file.fileno()
    except io.UnsupportedOperation:
        yield from iter(lambda: file.read1(CHUNK_BYTES), b"")
        return
    is_open = True
    while is_open:
        chunk, deadline_s = bytearray(), time.monotonic() + POLL_INTERVAL_S
        while len(chunk) < CHUNK_BYTES and (timeout_s := deadline_s - time.monotonic()) > 0:
            if not select.select([file], [], [], timeout_s)[0]:
                break
            try:
                piece = file.read1(CHUNK_BYTES)
            except OSError as error:
                if error.errno not in (errno.EIO, errno.ENXIO, errno.ENODEV):
                    raise
                _logger.warning("%s: the device was disconnected (%s).", name, error.strerror)
                piece = b""
            if not (is_open := bool(piece)):
                break
            deadline_s = deadline_s if chunk else time.monotonic() + _BATCH_DURATION_S
            chunk += piece
        if chunk or is_open:
            yield bytes(chunk)


def _read_device(path: Path, follow: bool) -> Iterator[bytes]:
    while True:
        try:
            # A blocking open would wait for a pipe's writer, or for a modem's carrier.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        except OSError as error:
            raise GnssrxError(f"{path}: cannot be opened: {error.strerror}.") from error
        with os.fdopen(descriptor, "rb") as file:
            os.set_blocking(descriptor, True)
            if file.isatty():  # Otherwise the driver rewrites control bytes, and echoes them to the receiver.
                import termios  # These two exist only on POSIX systems.
                import tty

                tty.setraw(descriptor, termios.TCSANOW)
            yield from _read_available(str(path), file)
        if not (follow and path.is_fifo()):
            return


def _follow_file(path: Path) -> Iterator[bytes]:
    while True:
        with path.open("rb") as file:
            yield from _follow_descriptor(path, file.fileno())
        _logger.info("%s: was replaced or truncated, so it is read from its start.", path)


def _follow_descriptor(path: Path, descriptor: int) -> Iterator[bytes]:
    """Return when the bytes last read have changed, or when the file is exhausted and another has data at `path`."""
    position, tail = 0, b""
    while True:
        is_replaced = False
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            is_replaced = status.st_size > 0 and not os.path.samestat(status, os.fstat(descriptor))
        data = os.pread(descriptor, len(tail) + CHUNK_BYTES, position - len(tail))
        chunk = data[len(tail) :]
        if not data.startswith(tail) or (is_replaced and not chunk):
            return
        position, tail = position + len(chunk), data[-_TAIL_BYTES:]
        if not chunk:
            time.sleep(POLL_INTERVAL_S)
        yield chunk
