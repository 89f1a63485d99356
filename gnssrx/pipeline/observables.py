"""One table of observables from logs, tracks and recordings."""

import itertools
import logging
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.logs.record import RAW_MEASUREMENTS, Log, encode_satellite, encode_signal
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.tables.columns import Columns, convert_to_dataframe
from gnssrx.ingest.tables.observables import build_observable_columns, write_table
from gnssrx.navigation.gps_time import Floats
from gnssrx.pipeline.dispatch import check_step, is_log_source, read_logs, read_track_blocks
from gnssrx.pipeline.positioning.measurement_generator import Date, MeasurementGenerator, parse_date_gps_s
from gnssrx.pipeline.positioning.measurement_set import (
    RANGING_OBSERVABLES,
    EphemerisStore,
    MeasurementSet,
    NoFixError,
    compute_pvt,
    extract_measurements,
)
from gnssrx.pipeline.tap_observables import TapWindowAccumulator
from gnssrx.signals.registry import get_signal

if TYPE_CHECKING:
    import pandas as pd

_logger = logging.getLogger(__name__)


def read_observables(
    *sources: Source | Tracks | Sequence[PathLike],
    output: PathLike | None = None,
    nav: PathLike | Sequence[PathLike] | None = None,
    date: Date | None = None,
    step_s: float = 1.0,
    raw: bool = False,
    force: bool = False,
    **options: Unpack[RecordingOptions],
) -> pd.DataFrame:
    """Return one row per value: `source`, `time_s`, `gps_time`, `satellite`, `signal`, `observable` and `value`.

    `raim_statistic` is added wherever there are pseudoranges and ephemerides.

    Args:
        sources: Receiver logs, archives or directories of them, tracks, or recordings. The content gives the format.
        output: A CSV or Parquet file to write as well, or "-" for CSV on standard output.
        nav: RINEX navigation files, for inputs that lack ephemerides.
        date: The approximate date, for tracks and RTCM streams that lack the full week number.
        step_s: Length of the windows over which correlator outputs are summed.
        raw: Whether to add pseudorange, carrier phase, Doppler and their flags.
        force: Whether to replace an existing `output`.
    """
    return convert_to_dataframe(ingest_sources(sources, output, nav, date, step_s, raw, force, **options))


def ingest_sources(
    sources: Sequence[Any],
    output: PathLike | None,
    nav: PathLike | Sequence[PathLike] | None,
    date: Date | None,
    step_s: float,
    raw: bool,
    force: bool,
    **options: Unpack[RecordingOptions],
) -> Columns:
    """Like `read_observables`, without a DataFrame, so that the command need not import pandas."""
    check_step(step_s)
    inputs, store = _flatten_sources(sources), EphemerisStore(nav)
    with OutputTransaction(force=force, inputs=[*inputs, *store.paths]) as outputs:
        path = outputs.claim_file(output)
        logs = _read_sources(inputs, store, date, step_s, raw, options)
        for log in () if raw else logs:
            _remove_raw_measurements(log)
        table = build_observable_columns(logs)
        if path:
            write_table(table, path, "observables")
    return table


def _read_sources(
    inputs: list[Any], store: EphemerisStore, date: Date | None, step_s: float, raw: bool, options: RecordingOptions
) -> list[Log]:
    systems = options.get("systems")
    raw_observables = RAW_MEASUREMENTS if raw else RANGING_OBSERVABLES
    log_options = {
        "systems": systems,
        "reference_gps_s": parse_date_gps_s(date),
        "range_systems": None if raw or systems else "G",
    }
    # All logs are read first, since navigation files among them serve every other input.
    logs_by_input = [
        list(read_logs(source, raw_observables, step_s, store, **log_options))
        if is_log_source(source, options)
        else None
        for source in inputs
    ]
    logs = []
    for source, source_logs in zip(inputs, logs_by_input, strict=True):
        if source_logs is None:
            generator = MeasurementGenerator(step_s, store, date)
            logs.append(convert_tracks_to_log(read_track_blocks(source, options), step_s, generator))
        for log in source_logs or ():
            _add_log_raim(log, store, "all" if systems else None)
            logs.append(log)
    if not logs:
        raise GnssrxError(f"{', '.join(store.names) or 'No input'}: only ephemerides, no measurements. Give a log too.")
    return logs


def _flatten_sources(sources: Sequence[Any]) -> list[Any]:
    """Expand lists of paths, and remove duplicates."""
    unique: dict[Any, Any] = {}
    for source in sources:
        is_list = isinstance(source, list | tuple) and all(
            isinstance(one, str | os.PathLike | Tracks) for one in source
        )
        for one in source if is_list else [source]:
            unique.setdefault(os.fspath(one) if isinstance(one, str | os.PathLike) else id(one), one)
    return list(unique.values())


def _remove_raw_measurements(log: Log) -> None:
    if kept := [series for series in log.series if series.observable not in RAW_MEASUREMENTS]:
        log.series = kept
    else:
        _logger.warning("%s: holds no C/N0 or AGC, so its pseudoranges are given instead. `nav` adds RAIM.", log.source)


def _add_log_raim(log: Log, store: EphemerisStore, systems: str | None) -> None:
    if store.names or log.navigation_words is not None or log.navigation is not None:
        try:
            _add_raim(log, extract_measurements(log, store, systems))
        except NoFixError as error:
            _logger.warning("No raim_statistic. %s", error)


def _add_raim(log: Log, measurements: MeasurementSet) -> MeasurementSet:
    measurements, fixes = compute_pvt(measurements)
    for observable, value in (("raim_statistic", fixes.raim_statistic), ("raim_dof", fixes.raim_dof)):
        log.add(observable, np.arange(len(value)), 0, encode_signal("1C"), value, fixes.raim_dof > 0)
    if not fixes.raim_dof.any():
        _logger.warning("No raim_statistic. %s: no epoch has the 5 satellites that it needs.", log.source)
    return measurements


def convert_tracks_to_log(blocks: Iterable[Tracks], step_s: float, generator: MeasurementGenerator) -> Log:
    """Return tap observables and power over windows of `step_s`, with raw measurements and RAIM where time is known."""
    windows = TapWindowAccumulator(step_s)
    for block in blocks:
        windows.process_block(block)
        generator.process_block(block)
    log, measurements = windows.build_log(), None
    try:
        measurements = generator.get_measurements()
        measurements = _add_raim(log, measurements)
    except NoFixError as error:
        _logger.info("No raim_statistic. %s", error)
    if measurements and len(measurements.ranges.epoch):
        _logger.info("%s: dated by %s.", log.source, measurements.week_source)
        ranges = measurements.ranges.select_rows(measurements.ranges.peak_index == 0)
        log.gps_ns = ranges.gps_ns
        names, name_index = np.unique(ranges.satellite, return_inverse=True)
        codes = np.array(
            [(encode_satellite(name), encode_signal(get_signal(name).rinex_code)) for name in names.tolist()]
        )
        satellite, signal = codes[name_index].T
        for observable in ("pseudorange_m", "carrier_phase_cycles", "doppler_hz"):
            log.add(observable, ranges.epoch, satellite, signal, getattr(ranges, observable))
        log.add("loss_of_lock", ranges.epoch, satellite, signal, 1, ranges.slipped)
    if not log.series:
        raise GnssrxError(f"{log.source}: holds no measurements, neither satellites nor power. Track it again.")
    return log


def summarise_observables(columns: Columns) -> list[dict[str, Any]]:
    """Return, for each source and observable, the counts of values and satellites, the time span and the range."""
    source, observable, satellite = columns["source"], columns["observable"], columns["satellite"]
    groups = list(itertools.product(source.names, observable.names))
    group = source.codes.astype(np.intp) * len(observable.names) + observable.codes

    def reduce_groups(operation: np.ufunc, name: str) -> Floats:
        result = np.full(len(groups), np.nan)
        operation.at(result, group, columns[name])
        return result

    has_satellite = np.zeros((len(groups), len(satellite.names)), bool)
    has_satellite[group, satellite.codes] = True
    counts = np.bincount(group, minlength=len(groups))
    statistics = {
        "values": counts,
        # A letter alone names a system.
        "satellites": has_satellite[:, [len(name) > 1 for name in satellite.names]].sum(axis=1),
        "start_s": reduce_groups(np.fmin, "time_s"),
        "end_s": reduce_groups(np.fmax, "time_s"),
        "lowest": reduce_groups(np.fmin, "value"),
        "mean": np.bincount(group, columns["value"], len(groups)) / np.maximum(counts, 1),
        "highest": reduce_groups(np.fmax, "value"),
    }
    return [
        {"source": groups[index][0], "observable": groups[index][1]}
        | {name: values[index].item() for name, values in statistics.items()}
        for index in np.flatnonzero(counts)
    ]
