"""The interface to a recording's bytes, and its implementations for arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.buffers import Bytes


class ByteSource(ABC):
    size_bytes: int | None = None
    """None for a stream."""

    @abstractmethod
    def read(self, offset: int, count: int) -> Bytes:
        """Return `count` bytes from `offset`, or fewer at the end. They stay valid for as long as they are held."""

    def release(self, offset: int) -> None:  # noqa: B027
        """Declare that nothing before `offset` will be read again."""

    def check_integrity(self) -> None:  # noqa: B027
        """Raise `GnssrxError` if bytes that were returned earlier have become invalid."""


class MemoryBytes(ByteSource):
    def __init__(self, data: Bytes) -> None:
        self._data, self.size_bytes = data, len(data)

    def read(self, offset: int, count: int) -> Bytes:
        return self._data[offset : offset + count]


class RowBytes(ByteSource):
    """The bytes of an array whose rows are assembled on demand, such as one with separate I and Q planes."""

    def __init__(self, read_rows: Callable[[int, int], NDArray[Any]], row_count: int, row_bytes: int) -> None:
        """`read_rows(first, end)` returns that range of rows, each of `row_bytes`."""
        self._read_rows, self._row_count, self._row_bytes = read_rows, row_count, row_bytes
        self.size_bytes = row_count * row_bytes

    def read(self, offset: int, count: int) -> Bytes:
        first, skipped_bytes = divmod(offset, self._row_bytes)
        end = min(-(-(offset + count) // self._row_bytes), self._row_count)
        if first >= end:
            return np.empty(0, np.uint8)
        return view_as_bytes(self._read_rows(first, end))[skipped_bytes:][:count]


def interleave_planes(planes: list[tuple[ByteSource, np.dtype[Any]]], dtype: np.dtype[Any]) -> RowBytes:
    """Return the rows of `dtype` whose columns are `planes`: each a source, and the type of its values."""

    def read_rows(first: int, end: int) -> NDArray[Any]:
        rows = np.empty((end - first, len(planes)), dtype)
        for column, (source, word) in enumerate(planes):
            with np.errstate(all="ignore"):  # the receiver handles values that are not finite
                rows[:, column] = source.read(first * word.itemsize, len(rows) * word.itemsize).view(word)
            source.check_integrity()
        return rows

    row_count = min((source.size_bytes or 0) // word.itemsize for source, word in planes)
    return RowBytes(read_rows, row_count, len(planes) * dtype.itemsize)


def view_as_bytes(block: Any) -> Bytes:
    """Return an array or a bytes-like object as flat bytes. It is copied only if it is not contiguous."""
    if hasattr(block, "dtype"):
        return np.ascontiguousarray(block).reshape(-1).view(np.uint8)
    return np.frombuffer(block, np.uint8)
