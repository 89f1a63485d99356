"""Destinations of blocks of tracks: the HDF5 file, lines of text, or GNSS-SDR dumps."""

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gnssrx.core.errors import GnssrxError
from gnssrx.core.tracks import Tracks, concatenate_tracks
from gnssrx.ingest.tracks import TracksWriter
from gnssrx.signals.registry import SIGNALS

type Sink = Callable[[Tracks], None]

_FLUSH_INTERVAL_S = 1.0  # of wall time
_MIN_WRITE_S = 1.0  # of signal


class _WriterThread:
    """Writes a tracks file off the receiver's thread. It flushes by wall time, so also while the input is idle."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._queue: queue.Queue[Tracks] = queue.Queue(1)
        self._is_complete = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run_writer)
        self._thread.start()

    def write_block(self, block: Tracks) -> None:
        try:
            self._queue.put(block)
        except queue.ShutDown:
            self.close(complete=False)

    def close(self, *, complete: bool) -> None:
        self._is_complete = complete
        self._queue.shutdown()
        self._thread.join()
        if self._error:
            raise self._error

    def _run_writer(self) -> None:
        try:
            with contextlib.suppress(queue.ShutDown):  # The run ended before its first block.
                first_block = self._queue.get()
                writer, is_complete = TracksWriter(self._path, first_block), False
                try:
                    self._write_queued_blocks(writer, [first_block])
                    is_complete = self._is_complete and first_block.complete
                finally:
                    writer.close(complete=is_complete)
        except Exception as error:
            self._error = error
        finally:
            self._queue.shutdown(immediate=True)

    def _write_queued_blocks(self, writer: TracksWriter, pending: list[Tracks]) -> None:
        """Short blocks are joined first, since each write has a fixed cost per dataset."""
        flush_time_s, is_shut_down = time.monotonic() + _FLUSH_INTERVAL_S, False
        while True:
            is_flush_due = time.monotonic() >= flush_time_s
            if pending and (is_flush_due or is_shut_down or pending[-1].end_s - pending[0].start_s >= _MIN_WRITE_S):
                writer.write_block(concatenate_tracks(pending))
                pending = []
            if is_shut_down:
                return
            if is_flush_due:
                writer.flush()
                flush_time_s = time.monotonic() + _FLUSH_INTERVAL_S
            try:
                pending.append(self._queue.get(timeout=max(flush_time_s - time.monotonic(), 0)))
            except queue.Empty:
                continue
            except queue.ShutDown:
                is_shut_down = True


@contextlib.contextmanager
def open_hdf5_sink(path: Path) -> Iterator[Sink]:
    thread, is_complete = _WriterThread(path), False
    try:
        yield thread.write_block
        is_complete = True
    finally:
        thread.close(complete=is_complete)


@contextlib.contextmanager
def open_text_sink(path: Path | None, *, as_csv: bool) -> Iterator[Sink]:
    """Write to standard output if `path` is None. The CSV header waits for the first rows, which decide its columns."""
    from gnssrx.ingest.tables.track_rows import format_csv_header, format_rows

    file: BinaryIO
    last_block: Tracks | None = None
    is_header_due, has_data_prompt = as_csv, False

    def write_bytes(text: Any) -> None:
        remainder = memoryview(text)
        try:
            while remainder:  # An unbuffered file may accept only a part.
                remainder = remainder[file.write(remainder) :]
            file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise GnssrxError(f"{path or 'Standard output'} cannot be written: {error.strerror}.") from error

    def write_header(block: Tracks) -> None:
        nonlocal is_header_due, has_data_prompt
        systems = {*block.settings.get("systems", "").split(","), *(name[0] for name in block.satellites)}
        is_header_due, has_data_prompt = False, any(SIGNALS[s].has_pilot for s in systems if s in SIGNALS)
        write_bytes(format_csv_header(block.tap_offsets_chips, has_data_prompt=has_data_prompt))

    def write_block(block: Tracks) -> None:
        nonlocal last_block
        last_block = block
        if is_header_due and block.satellites:
            write_header(block)
        write_bytes(format_rows(block, as_csv=as_csv, has_data_prompt=has_data_prompt))

    with path.open("wb", buffering=0) if path else contextlib.nullcontext(sys.stdout.buffer) as file:
        yield write_block
        if is_header_due and last_block:
            write_header(last_block)


@contextlib.contextmanager
def open_dump_sink(directory: Path) -> Iterator[Sink]:
    from gnssrx.ingest.logs.gnss_sdr_writer import DumpWriter

    with DumpWriter(directory) as writer:
        yield writer.write
