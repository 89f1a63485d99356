"""Per-epoch metrics with PVT, from the chunks of a log or from blocks of tracks."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gnssrx.analysis.detect.fixes import Solutions, add_solutions, solve_observables, summarise_solutions
from gnssrx.core.tracks import Tracks, slice_tracks
from gnssrx.ingest.logs.record import Log
from gnssrx.navigation.gps_time import SECOND_NS
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore, MeasurementSet
from gnssrx.pipeline.positioning.streams import LogMeasurementStream, TrackMeasurementStream
from gnssrx.pipeline.tap_observables import TapWindowAccumulator

LOG_STEP_S = 1.0
TRACKS_STEP_S = 0.5

_LOG_FIX_INTERVAL_S = 3.0
_TRACKS_FIX_INTERVAL_S = 10.0
_TIME_TOLERANCE_S = 0.05


class LogMetrics:
    """Adds a PVT solution to a log every `_LOG_FIX_INTERVAL_S`."""

    step_s = LOG_STEP_S

    def __init__(self, store: EphemerisStore) -> None:
        self.measurements: MeasurementSet | None = None
        """Those of the latest solutions."""
        self._store, self._stream = store, LogMeasurementStream(store)
        self._last_interval = -math.inf
        self._has_navigation = False

    def process(self, log: Log) -> Iterator[Log]:
        interval = np.floor((log.time_s + _TIME_TOLERANCE_S) / _LOG_FIX_INTERVAL_S)
        epochs = np.flatnonzero(np.diff(interval, prepend=self._last_interval) > 0)
        self._last_interval = interval[-1]
        self._has_navigation |= (
            bool(self._store.names) or log.navigation_words is not None or log.navigation is not None
        )
        if self._has_navigation and (measurements := self._stream.process_log(_select_ranges(log, epochs))):
            self.measurements = replace(measurements, ranges=measurements.ranges.select_epochs(epochs))
            log = replace(log, series=list(log.series))
            add_solutions(log, epochs, solve_observables(self.measurements, False))
        yield log

    def finish(self) -> Iterator[Log]:
        yield from ()


def _select_ranges(log: Log, epochs: np.ndarray) -> Log:
    """Return what PVT needs, at `epochs` only."""
    is_solved = np.zeros(len(log.time_s), bool)
    is_solved[epochs] = True
    names = ("pseudorange_m", "pseudorange_sigma_m", "doppler_hz", "cn0_dbhz")
    return replace(log, series=[part.take(is_solved[part.epoch]) for part in log.series if part.observable in names])


class TracksMetrics:
    """Reduces tracks to windows of `TRACKS_STEP_S`, with a PVT solution every `_TRACKS_FIX_INTERVAL_S` of signal."""

    step_s = TRACKS_STEP_S

    def __init__(self, store: EphemerisStore) -> None:
        self.measurements: MeasurementSet | None = None
        self._store = store
        self._end_s: float | None = None
        self._time_shift_s = 0.0
        self._start_segment()

    def _start_segment(self) -> None:
        self._reducer = TapWindowAccumulator(TRACKS_STEP_S, for_detection=True)
        self._stream = TrackMeasurementStream(self._store)
        self._solutions: dict[float, Solutions] = {}
        self._gps_offset_s = math.nan

    def process(self, block: Tracks) -> Iterator[Log]:
        if self._end_s is not None and abs(block.start_s - self._end_s) > TRACKS_STEP_S:
            yield from self.finish()
            # A followed file that was replaced starts again at 0 s, but the detector's time never decreases.
            self._time_shift_s += math.ceil(max(self._end_s - block.start_s, 0))
            self._start_segment()
        self._end_s = block.end_s
        self._reducer.process_block(block)
        self._solve_intervals(block)
        yield from self._read_windows(False)

    def finish(self) -> Iterator[Log]:
        if self._end_s is not None:
            yield from self._read_windows(True)

    def _solve_intervals(self, block: Tracks) -> None:
        """Solve at fixed times of the signal, so that the result does not depend on the block length."""
        first, last = (math.floor(time_s / _TRACKS_FIX_INTERVAL_S + 1e-7) for time_s in (block.start_s, block.end_s))
        start_s = -math.inf
        for end_s in (index * _TRACKS_FIX_INTERVAL_S for index in range(first + 1, last + 1)):
            self._stream.process_block(slice_tracks(block, start_s, end_s))
            start_s = end_s
            if measurements := self._stream.read_measurements():
                self.measurements = measurements
                self._solutions[end_s] = summarise_solutions(solve_observables(measurements, True))
        if block.end_s > start_s:
            self._stream.process_block(slice_tracks(block, start_s, math.inf))

    def _read_windows(self, is_final: bool) -> Iterator[Log]:
        log = self._reducer.read_complete_windows(is_final=is_final)
        if not len(log.time_s):
            return
        offset_s = np.full(len(log.time_s), self._gps_offset_s)
        for time_s in [time_s for time_s in self._solutions if time_s <= log.time_s[-1] + 1e-6]:
            epoch, solutions = np.searchsorted(log.time_s, [time_s - 1e-6]), self._solutions.pop(time_s)
            add_solutions(log, epoch, solutions)
            offset_s[epoch[0] :] = self._gps_offset_s = solutions["pvt_time_offset_s", 0][0]
        is_dated = np.isfinite(offset_s)
        log.gps_ns[is_dated] = (log.time_s + offset_s)[is_dated] * SECOND_NS
        log.time_s += self._time_shift_s
        yield log
