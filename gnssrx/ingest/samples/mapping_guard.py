"""Turn SIGBUS on a memory-mapped file into an error flag.

Reading a mapped page raises SIGBUS if the file was truncated or its device failed. The handler replaces the affected
mappings with zero pages, so the interrupted load succeeds on retry, and flags their files. Reads cost nothing extra.
"""

import ctypes
import functools
import mmap
import os
import signal
import sys
import weakref
from dataclasses import dataclass
from typing import Any

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs; the mmap module does not export it


@dataclass(eq=False)
class MappedFile:
    """An open file, the size that it must keep, and whether any mapped page of it was lost."""

    descriptor: int
    size_bytes: int
    has_faulted: bool = False

    def is_truncated(self) -> bool:
        return os.fstat(self.descriptor).st_size < self.size_bytes


_mappings: dict[int, tuple[weakref.ref[mmap.mmap], MappedFile]] = {}  # by address
_previous_handlers: list[int | None] = []  # not empty while the handler is installed


def guard_mapping(mapping: mmap.mmap, address: int, file: MappedFile) -> None:
    """Protect `mapping`, which starts at `address`, until it is unmapped."""
    if sys.platform == "win32":  # Windows refuses to truncate a mapped file
        return
    if not _previous_handlers:
        _previous_handlers.append(_load_libc().signal(signal.SIGBUS, _NATIVE_HANDLER))
    _mappings[address] = (weakref.ref(mapping, lambda _: _mappings.pop(address, None)), file)


@functools.cache
def _load_libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.signal.restype = libc.mmap.restype = ctypes.c_void_p
    libc.signal.argtypes = (ctypes.c_int, ctypes.c_void_p)
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    return libc


def _handle_bus_error(signal_number: int) -> None:
    """Runs in the faulting thread. A handler of the `signal` module cannot serve: it runs after the load is retried."""
    libc = _load_libc()
    live = [
        (address, mapping, file)
        for address, (reference, file) in _mappings.copy().items()
        if (mapping := reference()) is not None
    ]
    if not live:  # not a guarded mapping, or one that another thread has just replaced
        if _previous_handlers:
            libc.signal(signal_number, _previous_handlers.pop())
        return
    truncated = {file for _, _, file in live if file.is_truncated()}
    for address, mapping, file in live:
        if file in truncated or not truncated:
            file.has_faulted = True
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            libc.mmap(address, len(mapping), mmap.PROT_READ, flags, -1, 0)
            _mappings.pop(address, None)


_NATIVE_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_handle_bus_error)
