"""Prefetch samples while earlier ones are tracked, and detect a live source that outruns the receiver."""

import collections
import contextlib
import itertools
import logging
import queue
import threading
import time
from collections.abc import Iterator

from gnssrx.core.recording import Samples
from gnssrx.ingest.samples.stream_bytes import StreamBytes
from gnssrx.pipeline.samples.recording import Recording

_MAX_READING_FRACTION, _MIN_OBSERVATION_S = 0.2, 0.2
_SPEED_WINDOW_S = 3.0
_WARNING_INTERVAL_S = 60.0


def prefetch_chunks(recording: Recording, thread_count: int) -> Iterator[Samples]:
    """Yield the recording's chunks. Raises `GnssrxError` if the source changed under any of them.

    A file is read in a thread of its own, if the consumer has more than one. With exactly two, that happens only once
    reading is slow, since the reader preempts one of them in a task for which the other then waits.
    """
    batches = recording.iterate_batches(consume=True)
    if thread_count > 1 and recording.source.size_bytes is not None:
        batches = itertools.chain(_read_while_fast(batches) if thread_count == 2 else (), _prefetch_in_thread(batches))
    for batch in batches:
        recording.source.check_integrity()
        yield from batch
    recording.source.check_integrity()


def _read_while_fast(batches: Iterator[list[Samples]]) -> Iterator[list[Samples]]:
    start_s = resume_s = time.perf_counter()
    reading_s = 0.0
    for batch in batches:
        reading_s += time.perf_counter() - resume_s
        yield batch
        resume_s = time.perf_counter()
        if reading_s > _MAX_READING_FRACTION * max(resume_s - start_s, _MIN_OBSERVATION_S):
            return


def _prefetch_in_thread(batches: Iterator[list[Samples]]) -> Iterator[list[Samples]]:
    ready: queue.Queue[list[Samples] | BaseException] = queue.Queue(1)
    stopped = threading.Event()

    def read_batches() -> None:
        recent: collections.deque[list[Samples]] = collections.deque(maxlen=3)  # so that this thread unmaps them
        try:
            for batch in batches:
                ready.put(batch)
                recent.append(batch)
                if stopped.is_set():
                    return
            ready.put([])
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=read_batches, daemon=True).start()
    try:
        while batch := ready.get():
            if isinstance(batch, BaseException):
                raise batch
            yield batch
    finally:
        stopped.set()
        with contextlib.suppress(queue.Empty):
            ready.get_nowait()  # unblocks the thread's put


def warn_if_behind(chunks: Iterator[Samples], source: StreamBytes, rate_hz: float) -> Iterator[Samples]:
    """Warn if the backlog is large and tracking is slower than real time. `cat` alone also fills the backlog."""
    window_start_s, signal_s, next_warning_s = time.monotonic(), 0.0, 0.0
    for chunk in chunks:
        yield chunk
        signal_s += len(chunk) / rate_hz
        if (now_s := time.monotonic()) - window_start_s > _SPEED_WINDOW_S:
            if source.is_backlogged and signal_s < now_s - window_start_s and now_s > next_warning_s:
                logging.getLogger(__name__).warning(
                    "The receiver is falling behind (%.2fx real time), so a radio will drop samples. "
                    "Use fewer taps or a lower rate, or read the output faster.",
                    signal_s / (now_s - window_start_s),
                )
                next_warning_s = now_s + _WARNING_INTERVAL_S
            window_start_s, signal_s = now_s, 0.0
