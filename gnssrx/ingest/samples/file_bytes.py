"""A recording's bytes from a regular file, through memory maps."""

import bisect
import contextlib
import io
import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gnssrx.core.buffers import BufferPool, Bytes
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples.byte_sources import ByteSource
from gnssrx.ingest.samples.mapping_guard import MappedFile, guard_mapping

_FAULT_AROUND_BYTES = 2**16  # what one page fault maps


class FileBytes(ByteSource):
    """Spans of a file, concatenated. Each read maps only its own range, which avoids a copy and bounds memory."""

    def __init__(self, path: Path, spans: Sequence[tuple[int, int]] | None = None) -> None:
        self._path, self._pool = path, BufferPool()
        file = io.FileIO(path)
        self._spans = [(0, file.seek(0, os.SEEK_END))] if spans is None else spans
        self._file = MappedFile(file.fileno(), max(map(sum, self._spans), default=0))
        weakref.finalize(self._file, file.close)
        self._span_ends = list(itertools.accumulate(length for _, length in self._spans))
        self.size_bytes = sum(length for _, length in self._spans)

    def read(self, offset: int, count: int) -> Bytes:
        self.check_integrity()
        ranges = []
        for index in range(bisect.bisect_right(self._span_ends, offset), len(self._spans)):
            remaining = self._span_ends[index] - offset
            if length := min(count, remaining):
                ranges.append((sum(self._spans[index]) - remaining, length))
            offset, count = offset + length, count - length
            if not count:
                break
        if not ranges:
            return np.empty(0, np.uint8)
        origin = ranges[0][0]
        mapped = self._map_range(origin, sum(ranges[-1]) - origin)
        if len(ranges) == 1:
            return mapped
        parts = [mapped[start - origin :][:length] for start, length in ranges]
        return np.concatenate(parts, out=self._pool.allocate(sum(map(len, parts))))

    def check_integrity(self) -> None:
        if self._file.is_truncated():
            raise GnssrxError(f"{self._path} was truncated while it was being read.")
        if self._file.has_faulted:
            raise GnssrxError(f"{self._path} could not be read: it was rewritten, or its device failed.")

    def _map_range(self, start: int, count: int) -> Bytes:
        padding = start % mmap.ALLOCATIONGRANULARITY
        try:
            mapping = mmap.mmap(self._file.descriptor, padding + count, access=mmap.ACCESS_READ, offset=start - padding)
        except ValueError:
            raise GnssrxError(f"{self._path} was truncated while it was being read.") from None
        data = np.frombuffer(mapping, np.uint8, count, padding)
        guard_mapping(mapping, data.ctypes.data - padding, self._file)
        if sys.platform != "win32":
            mapping.madvise(mmap.MADV_SEQUENTIAL)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # a kernel without transparent huge pages
                mapping.madvise(mmap.MADV_HUGEPAGE)  # read-ahead in 2 MiB folios halves the cost of a cold file
        # Page faults wait for the disk here, in the reading thread. NumPy releases the GIL only for many values.
        data[: count - count % _FAULT_AROUND_BYTES].reshape(-1, _FAULT_AROUND_BYTES)[:, :32].max(initial=0)
        return data
