"""A recording's bytes from a pipe, a file object or an iterable of blocks."""

import collections
import contextlib
import io
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gnssrx.core.buffers import BufferPool, Bytes
from gnssrx.ingest.samples.byte_sources import ByteSource, view_as_bytes

type ReadInto = Callable[[Bytes], int]
"""Blocks until some bytes are available, writes them to the start of a buffer, and returns their count or 0."""

_PIPE_BYTES = 2**20  # the most that Linux grants without privileges
_MAX_BACKLOG_BYTES = 2**26  # seconds of any radio that fits through a pipe; beyond it the writer blocks


class StreamBytes(ByteSource):
    """Bytes are received into pooled buffers that match the consumer's reads, so they are never copied again.

    With `drain`, a thread receives them as they arrive, so a radio is not blocked while the receiver is busy.
    """

    def __init__(self, read_into: ReadInto, *, drain: bool) -> None:
        self._read_into, self._has_thread, self._pool = read_into, drain, BufferPool()
        self._buffers: collections.deque[Bytes] = collections.deque()
        self._unfilled: Bytes = np.empty(0, np.uint8)  # the end of the last buffer
        self._first_offset = self._end_offset = self._requested_offset = self._released_offset = 0
        self._read_origin, self._read_bytes = 0, _PIPE_BYTES
        self._has_ended = False
        self._error: Exception | None = None
        self._changed = threading.Condition()
        if drain:
            threading.Thread(target=self._drain_input, daemon=True).start()

    @property
    def is_backlogged(self) -> bool:
        """Whether the writer is about to be blocked."""
        return self._end_offset - self._requested_offset > _MAX_BACKLOG_BYTES // 2

    def align_buffers(self, offset: int, count: int) -> None:
        """Declare that reads of `count` bytes will follow each other from `offset`."""
        with self._changed:
            self._read_origin, self._read_bytes = offset, count

    def discard_prefix(self, count: int) -> None:
        """Make later offsets count from `count` bytes on, which have already been read."""
        with self._changed:
            self._first_offset -= count
            self._end_offset -= count
            self._requested_offset -= count

    def read(self, offset: int, count: int) -> Bytes:
        with self._changed:
            self._requested_offset = max(self._requested_offset, offset + count)
            self._changed.notify_all()
            while self._end_offset < offset + count and not self._has_ended:
                self._changed.wait() if self._has_thread else self._receive_bytes()
            if self._error and self._end_offset <= offset:
                raise self._error
            parts, start, end = [], self._first_offset, min(offset + count, self._end_offset)
            for buffer in self._buffers:
                if start >= end:
                    break
                if len(part := buffer[max(offset - start, 0) : end - start]):
                    parts.append(part)
                start += len(buffer)
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])

    def release(self, offset: int) -> None:
        with self._changed:
            self._released_offset = offset
            while self._buffers and self._first_offset + len(self._buffers[0]) <= min(offset, self._end_offset):
                self._first_offset += len(self._buffers.popleft())

    def _receive_bytes(self) -> None:
        if not len(self._unfilled):
            with self._changed:
                self.release(self._released_offset)
                size_bytes = self._read_bytes - (self._end_offset - self._read_origin) % self._read_bytes
                self._unfilled = self._pool.allocate(size_bytes)
                self._buffers.append(self._unfilled)
        limit = None if self._has_thread else self._requested_offset - self._end_offset
        try:
            count = self._read_into(self._unfilled[:limit])
        except Exception as error:
            count, self._error = 0, error
        with self._changed:
            self._unfilled, self._has_ended = self._unfilled[count:], not count
            self._end_offset += count
            if self._has_ended or self._end_offset >= self._requested_offset > self._end_offset - count:
                self._changed.notify_all()

    def _drain_input(self) -> None:
        while not self._has_ended:
            self._receive_bytes()
            with self._changed:
                self._changed.wait_for(lambda: self._end_offset - self._requested_offset < _MAX_BACKLOG_BYTES)


def make_block_reader(blocks: Iterable[Any]) -> ReadInto:
    """Read from arrays or bytes. Each is copied before the next is requested, so a generator may reuse its buffer."""
    iterator, pending = iter(blocks), np.empty(0, np.uint8)

    def read_into(buffer: Bytes) -> int:
        nonlocal pending
        while not len(pending):
            if (block := next(iterator, None)) is None:
                return 0
            pending = view_as_bytes(block)
        count = min(len(pending), len(buffer))
        buffer[:count], pending = pending[:count], pending[count:]
        return count

    return read_into


def make_file_reader(file: Any) -> ReadInto:
    """Read from a binary file object."""
    if not isinstance(file, io.RawIOBase | io.BufferedIOBase):
        return make_block_reader(iter(lambda: file.read(_PIPE_BYTES), b""))
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # not a pipe
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            if isinstance(file, io.FileIO):
                return _make_splicing_reader(file)
    return lambda buffer: file.readinto(buffer.data) or 0


def _make_splicing_reader(pipe: io.FileIO) -> ReadInto:
    """Move the pages to a private pipe before copying them. Linux locks a pipe during a copy, blocking its writer."""
    import fcntl

    reader, writer = (io.FileIO(descriptor, mode) for descriptor, mode in zip(os.pipe(), "rw", strict=True))
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def read_into(buffer: Bytes) -> int:
        count = os.splice(pipe.fileno(), writer.fileno(), len(buffer))
        return count and (reader.readinto(buffer.data) or 0)

    return read_into
