"""Running a session over an input, with records for alarms, status and silence as they occur."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Unpack

from gnssrx.analysis.detect.alarms import Transition
from gnssrx.analysis.detect.catalogue import DEFAULT_FALSE_ALARMS_PER_HOUR
from gnssrx.analysis.detect.result import Detection
from gnssrx.analysis.detect.session import DetectionSession
from gnssrx.analysis.detect.sources import Block, Progress, get_source_name, is_live_source, open_blocks
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.logs.record import Log
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore

if TYPE_CHECKING:
    import pandas as pd

type Record = dict[str, Any]
type Nav = PathLike | Sequence[PathLike] | EphemerisStore | None

DEFAULT_TIMEOUT_S = 10.0
DEFAULT_STATUS_INTERVAL_S = 10.0
MAX_LIVE_SCORE_EPOCH_COUNT = 43_200

_POLL_INTERVAL_S = 0.1
_TIMEOUT_EPOCH_COUNT = 3
_END = object()


class Monitor:
    """One run of the detector over one input. The arguments are those of `detect` and `monitor`."""

    def __init__(
        self,
        source: Any,
        *,
        baseline: Any = None,
        nav: Nav = None,
        false_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
        follow: bool = False,
        timeout_s: float | None = None,
        keeps_all_scores: bool = True,
        on_read: Callable[[Block], None] | None = None,
        progress: Progress | None = None,
        options: RecordingOptions,
    ) -> None:
        if timeout_s is not None and not timeout_s > 0:
            raise GnssrxError(f"Invalid timeout_s={timeout_s:g}: it must be greater than 0.")
        store = nav if isinstance(nav, EphemerisStore) else EphemerisStore(nav)
        self.is_live = is_live_source(source, follow)
        self._session = DetectionSession(
            get_source_name(source),
            store,
            false_alarms_per_hour=false_alarms_per_hour,
            max_score_epoch_count=None if keeps_all_scores else MAX_LIVE_SCORE_EPOCH_COUNT,
        )
        # A caller that watches the blocks may need observables that the detector does not.
        selection: dict[str, Any] = {"observables": None} if on_read else {}
        self._blocks = open_blocks(source, store, options, follow=follow, progress=progress, **selection)
        self._baseline, self._options, self._progress = baseline, options, progress
        self._timeout_s, self._on_read = timeout_s, on_read
        self.first_block: Block | None = None

    def run(self, status_interval_s: float | None = None) -> Generator[Transition | Record]:
        """Yield each alarm transition, and a status record every `status_interval_s` of wall time."""
        if status_interval_s is not None and not status_interval_s > 0:
            raise GnssrxError(f"Invalid status_interval_s={status_interval_s:g}: it must be greater than 0.")
        session, last_epoch_s, next_status_s, epoch_interval_s = self._session, time.monotonic(), 0.0, 0.0
        last_time_s = None
        with contextlib.closing(_prefetch_blocks(self._blocks)) as blocks:
            for block in blocks:
                if has_epochs := isinstance(block, Tracks) or (block is not None and len(block.time_s) > 0):
                    assert block is not None
                    self._prepare_block(block)
                    if not isinstance(block, Tracks):
                        previous_s = block.time_s[-2] if len(block.time_s) > 1 else last_time_s
                        last_time_s = float(block.time_s[-1])
                        epoch_interval_s = 0.0 if previous_s is None else min(last_time_s - previous_s, 60)
                yield from () if block is None else session.process(block)
                now_s = time.monotonic()
                last_epoch_s = now_s if has_epochs else last_epoch_s
                timeout_s = self._timeout_s or max(DEFAULT_TIMEOUT_S, _TIMEOUT_EPOCH_COUNT * epoch_interval_s)
                if self.is_live and now_s - last_epoch_s > timeout_s:
                    yield from session.report_silence(now_s - last_epoch_s, timeout_s)
                if status_interval_s and now_s >= next_status_s:
                    next_status_s = now_s + status_interval_s
                    yield _build_record("status", session.get_status() | {"silence_s": round(now_s - last_epoch_s, 1)})
        yield from session.flush()

    def finish(self) -> Detection:
        """Return the result for the input so far."""
        return self._session.finish()

    def _prepare_block(self, block: Block) -> None:
        if self.first_block is None:
            self.first_block = block
            if self._baseline is not None:
                self._load_reference(block)
        if self._on_read:
            self._on_read(block)

    def _load_reference(self, block: Block) -> None:
        whole: Any = {key: value for key, value in self._options.items() if key not in ("start_s", "duration_s")}
        clean = Monitor(self._baseline, keeps_all_scores=False, progress=self._progress, options=whole)
        for _ in clean.run():
            pass
        name, result = get_source_name(self._baseline), clean.finish()
        if (receiver := _describe_receiver(clean.first_block)) != _describe_receiver(block):
            raise GnssrxError(
                f"Invalid `baseline`: {name} is {receiver}, and {self._session.name} is {_describe_receiver(block)}. "
                "A baseline must come from the same receiver, with the same settings."
            )
        if result.status != "clean":
            raise GnssrxError(f"Invalid `baseline`: {name} is not clean. {result.verdict}")
        self._session.reference = clean._session.get_reference_levels()


def _describe_receiver(block: Block | None) -> str:
    """Name what determines the shape of the correlation peak."""
    if not isinstance(block, Tracks):
        return "a receiver's log"
    return f"{block.description.rate_hz / 1e6:.4g} Msps with taps out to {block.tap_offsets_chips.max():g} chips"


def _prefetch_blocks(blocks: Iterator[Block]) -> Generator[Block | None]:
    """Read one block ahead in a thread, and yield None whenever none has arrived for `_POLL_INTERVAL_S`.

    The caller thus runs its timers and receives signals even while the reader is blocked.
    """
    results: queue.Queue[Any] = queue.Queue(1)
    is_cancelled = threading.Event()

    def put_result(result: Any) -> None:
        while not is_cancelled.is_set():
            with contextlib.suppress(queue.Full):
                return results.put(result, timeout=_POLL_INTERVAL_S)
        return None

    def read_blocks() -> None:
        try:
            while not is_cancelled.is_set():
                put_result(block := next(blocks, _END))
                if block is _END:
                    return
        except BaseException as error:
            put_result(error)

    threading.Thread(target=read_blocks, name="gnssrx-detect-reader", daemon=True).start()
    try:
        while True:
            try:
                result = results.get(timeout=_POLL_INTERVAL_S)
            except queue.Empty:
                result = None
            if result is _END:
                return
            if isinstance(result, BaseException):
                raise result
            yield result
    finally:
        is_cancelled.set()


def _build_record(record_type: str, fields: Record) -> Record:
    host_time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"type": record_type} | fields | {"host_utc_time": host_time}


def convert_to_record(item: Transition | Detection | Record, is_live: bool) -> Record:
    """Return the `--jsonl` record of `item`. Where a live input has no date, `utc_time` is the host's."""
    if isinstance(item, Detection):
        return _build_record("summary", item.to_dict())
    if isinstance(item, Transition):
        item = _build_record(item.type, asdict(item.event) | {"time_s": item.time_s, "utc_time": item.utc_time})
    return item | {"utc_time": item["host_utc_time"]} if is_live and item["utc_time"] is None else item


def monitor(
    source: Source | Tracks | Log | pd.DataFrame,
    *,
    follow: bool = False,
    timeout_s: float | None = None,
    status_interval_s: float = DEFAULT_STATUS_INTERVAL_S,
    baseline: Source | Tracks | Log | pd.DataFrame | None = None,
    nav: Nav = None,
    false_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
    **options: Unpack[RecordingOptions],
) -> Iterator[Record]:
    """Yield the records of `gnssrx detect --jsonl` as they occur, in bounded memory.

    Each is a dict whose `type` is "alarm", "clear", "status" or, at the end or on Ctrl-C, "summary".

    Args:
        source: Any input of `detect`, including "-", a named pipe and a serial device.
        follow: Wait for more data at the end of the file, also across rotation and truncation.
        timeout_s: Raise a degradation alarm when a live input delivers no epoch for this long. Default: 10 s, or
            three epoch intervals if that is longer.
        status_interval_s: Wall time between status records.
        baseline: A clean input of the same receiver and settings.
        nav: RINEX navigation files, for the tests that need PVT.
        false_alarms_per_hour: Scales the thresholds that are in sigmas.
    """
    run = Monitor(
        source, baseline=baseline, nav=nav, false_alarms_per_hour=false_alarms_per_hour, follow=follow,
        timeout_s=timeout_s, keeps_all_scores=False, options=options,
    )  # fmt: skip
    with contextlib.suppress(KeyboardInterrupt):
        yield from (convert_to_record(item, run.is_live) for item in run.run(status_interval_s))
    yield convert_to_record(run.finish(), run.is_live)
