"""A worker's job: reduce one recording or log to a table with one row per window, satellite and signal."""

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gnssrx.analysis.detect import detect
from gnssrx.analysis.detect.result import Detection
from gnssrx.analysis.detect.session import DetectionSession
from gnssrx.analysis.measurement.tap_means import TapMeanAccumulator
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.datasets.jammertest import read_scenario, read_scenario_spans
from gnssrx.ingest.datasets.labelled import ReadRequest
from gnssrx.ingest.datasets.yunnan import read_capture
from gnssrx.ingest.logs.record import RAW_MEASUREMENTS, Log
from gnssrx.ingest.tables.observables import build_observables_table
from gnssrx.navigation.gps_time import SECOND_NS, convert_datetime64_to_gps_ns
from gnssrx.pipeline.attenuation import track_attenuated
from gnssrx.pipeline.dispatch import is_log_source, read_track_blocks
from gnssrx.pipeline.observables import convert_tracks_to_log, read_observables
from gnssrx.pipeline.positioning.measurement_generator import MeasurementGenerator
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore
from gnssrx.receiver.signal_quality import compute_window_index, compute_window_start_s

KEY_COLUMNS = ["time_s", "satellite", "signal"]
STATISTIC_PREFIX = "detect "
"""Starts the name of each column that holds a test statistic of `detect`."""

_EPOCH_JITTER_STEPS = 0.05  # A log's epoch that is this much early still belongs to the next window.
_ORIGIN_SPAN_S = 60


@dataclass(frozen=True)
class Measurement:
    """The windows of one recording.

    Attributes:
        table: `KEY_COLUMNS`, one column per observable and, from tracks, three per tap.
        gps_origin_s: The GPS time at which `time_s` is zero, if known.
        warnings: What was logged while reading, since a worker has no terminal.
    """

    table: pd.DataFrame
    gps_origin_s: float | None
    warnings: list[str] = field(default_factory=list)


class _WarningCollector(logging.Handler):
    """Collects the warnings of the thread that creates it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self.messages.append(record.getMessage())


def measure_recording(request: ReadRequest, thread_count: int = 1) -> Measurement:
    """Track or read the files of `request` with `thread_count` threads."""
    logger, collector = logging.getLogger("gnssrx"), _WarningCollector()
    logger.addHandler(collector)
    try:
        measurement = _measure_logs(request) if is_log_request(request) else _measure_samples(request, thread_count)
    finally:
        logger.removeHandler(collector)
    return replace(measurement, warnings=collector.messages)


def is_log_request(request: ReadRequest) -> bool:
    """Return whether `request` names receiver logs, as opposed to samples or tracks."""
    return bool(request.reader) or any(is_log_source(path, request.options) for path in request.paths)


def measure_tracks(
    blocks: Iterable[Tracks], step_s: float, ephemerides: EphemerisStore, *, run_detect: bool = False
) -> Measurement:
    """Reduce `blocks` to windows of `step_s` in one pass. `run_detect` adds the statistics of `detect`."""
    tap_means, session = TapMeanAccumulator(step_s), None
    if run_detect:
        session = DetectionSession("the recording", nav=EphemerisStore(ephemerides.paths))

    def tee_blocks() -> Iterator[Tracks]:
        for block in blocks:
            tap_means.process_block(block)
            if session:
                session.process(block)
            yield block

    log = convert_tracks_to_log(tee_blocks(), step_s, MeasurementGenerator(step_s, ephemerides))
    measurement = _average_over_windows([_convert_log_to_table(log)], step_s)
    table = tap_means.add_columns(measurement.table)
    return replace(measurement, table=_add_statistics(table, session.finish(), step_s) if session else table)


def _measure_samples(request: ReadRequest, thread_count: int) -> Measurement:
    path, options = request.paths[0], RecordingOptions(**request.options) | {"threads": thread_count}
    if len(request.paths) > 1:
        raise GnssrxError(f"{path}: only logs can be joined. Remove join from this entry.")
    if request.attenuation:
        blocks = track_attenuated(path, options, request.attenuation)
    else:
        blocks = read_track_blocks(path, options)
    return measure_tracks(blocks, request.step_s, EphemerisStore(request.nav), run_detect=request.run_detect)


def _measure_logs(request: ReadRequest) -> Measurement:
    if request.reader == "jammertest":
        read_scenario_spans(request.paths[0])  # raises for a scenario whose labels the manifest could not read
        tables = [_convert_log_to_table(read_scenario(request.paths[0]))]
    elif request.reader == "yunnan":
        tables = [_convert_log_to_table(read_capture(request.paths))]
    else:
        tables = _read_log_tables(request)
    measurement = _average_over_windows(tables, request.step_s)
    if not request.run_detect:
        return measurement
    is_single_log = not request.reader and len(tables) == len(request.paths) == 1
    source = request.paths[0] if is_single_log else _concatenate_aligned(tables, request.step_s).assign(source="log")
    detection = detect(source, nav=request.nav or None)
    return replace(measurement, table=_add_statistics(measurement.table, detection, request.step_s))


def _read_log_tables(request: ReadRequest) -> list[pd.DataFrame]:
    """Return one table per source. Unreadable ones, such as channels that never tracked, are skipped."""
    tables, errors = [], []
    for path in request.paths:
        try:
            table = read_observables(path, nav=request.nav, step_s=request.step_s)
            tables += [part for _, part in table.groupby("source")]
        except GnssrxError as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    for skipped in errors:
        logging.getLogger(__name__).warning("Skipped %s", skipped)
    return tables


def _convert_log_to_table(log: Log) -> pd.DataFrame:
    return build_observables_table([log], {series.observable for series in log.series})


def _concatenate_aligned(tables: Sequence[pd.DataFrame], step_s: float) -> pd.DataFrame:
    """If all `tables` have dates, shift each by whole steps to the time base of the earliest."""
    origins_s = np.array([_estimate_gps_origin_s(table) for table in tables])
    shifts_s = np.nan_to_num(np.round((origins_s - origins_s.min()) / step_s) * step_s)
    return pd.concat(table.assign(time_s=table["time_s"] + s) for table, s in zip(tables, shifts_s, strict=True))


def _average_over_windows(tables: Sequence[pd.DataFrame], step_s: float) -> Measurement:
    rows = _concatenate_aligned(tables, step_s)
    rows = rows[~rows["observable"].isin(RAW_MEASUREMENTS)]
    windows = compute_window_index(rows["time_s"].to_numpy() + _EPOCH_JITTER_STEPS * step_s, step_s)
    rows = rows.assign(time_s=compute_window_start_s(windows, step_s))
    wide = rows.groupby([*KEY_COLUMNS, "observable"], observed=True)["value"].mean().unstack()
    if wide.empty:
        raise GnssrxError(f"{tables[0]['source'].iloc[0]}: has pseudoranges, but no C/N0 or AGC. Add nav for RAIM.")
    wide = wide.set_axis(list(map(str, wide.columns)), axis=1).reset_index().astype({"satellite": str, "signal": str})
    origin_s = float(np.min([_estimate_gps_origin_s(table) for table in tables]))
    return Measurement(wide, origin_s if np.isfinite(origin_s) else None)


def _estimate_gps_origin_s(table: pd.DataFrame) -> float:
    """Use the first dated minute: a receiver may set its clock after a cold start, and a spoofer may move it later."""
    dated = table.loc[table["gps_time"].notna(), ["time_s", "gps_time"]]
    dated = dated[dated["time_s"] < dated["time_s"].min() + _ORIGIN_SPAN_S]
    return float((convert_datetime64_to_gps_ns(dated["gps_time"]) / SECOND_NS - dated["time_s"]).median())


def _add_statistics(table: pd.DataFrame, detection: Detection, step_s: float) -> pd.DataFrame:
    """Add to each window's receiver-wide row the mean of each statistic over the epochs centred in it."""
    if len(detection.time_s) < 2:
        return table
    epoch_s = float(np.median(np.diff(detection.time_s)))
    epochs = pd.DataFrame({STATISTIC_PREFIX + name: score.values for name, score in detection.scores.items()})
    epochs = epochs.where(np.isfinite(epochs)).dropna(axis=1, how="all")
    means = epochs.groupby(compute_window_start_s(compute_window_index(detection.time_s - epoch_s / 2, step_s), step_s))
    # Windows shorter than an epoch take the value of the epoch that contains them.
    windows_s = pd.Index(np.unique(table["time_s"]), name="time_s")
    rows = means.mean().reindex(windows_s, method="nearest", tolerance=epoch_s / 2 + 1e-9)
    return table.merge(rows.reset_index().assign(satellite="", signal=""), "outer", KEY_COLUMNS)
