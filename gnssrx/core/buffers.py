"""A pool of large buffers. Page faults on fresh memory cost more than decoding samples does."""

import weakref

import numpy as np
from numpy.typing import NDArray

type Bytes = NDArray[np.uint8]


class BufferPool:
    """Reuses each buffer once no view of it is left, so consumers may keep samples for as long as they need."""

    def __init__(self) -> None:
        self._free: list[Bytes] = []

    def allocate(self, size_bytes: int) -> Bytes:
        try:
            storage = self._free.pop()
        except IndexError:
            storage = np.empty(size_bytes, np.uint8)
        if len(storage) < size_bytes:
            storage = np.empty(size_bytes, np.uint8)
        buffer = np.frombuffer(storage.data, np.uint8, size_bytes)  # through a memoryview, so views keep `buffer` alive
        weakref.finalize(buffer, self._free.append, storage)
        return buffer
