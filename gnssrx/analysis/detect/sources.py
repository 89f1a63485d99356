"""Opening any input of `detect` as a sequence of log chunks or of blocks of tracks."""

import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnssrx.analysis.detect.epochs import MAX_BLOCK_EPOCH_COUNT
from gnssrx.analysis.detect.statistics.front_end import SENSOR_OBSERVABLES
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.live import POLL_INTERVAL_S, is_live_path, open_live_stream
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import Log, concatenate_logs
from gnssrx.ingest.logs.registry import stream_log, stream_logs
from gnssrx.ingest.logs.signal_codes import LOG_SYSTEMS
from gnssrx.ingest.sidecars import find_sidecar
from gnssrx.ingest.tables.observables_reader import convert_table_to_logs, is_observables_table
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s
from gnssrx.pipeline.dispatch import add_navigation_file, is_log_source, read_track_blocks
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore

type Progress = Callable[[float, float | None], None]
type Block = Tracks | Log

_LOG_OBSERVABLES = (
    "cn0_dbhz", "pseudorange_m", "pseudorange_sigma_m", "carrier_phase_cycles", "doppler_hz", "loss_of_lock",
    "frequency_channel", "elevation_deg", "discontinuity", "clock_bias_m", "clock_drift_m_s", "jamming_state",
    "spoofing_state", "prompt_power_db", "sqm_ratio", "quadrature_ratio", "fix_latitude_deg", "fix_longitude_deg",
    "fix_speed_m_s", "fix_accuracy_m", "network_latitude_deg", "network_longitude_deg", "network_accuracy_m",
    *SENSOR_OBSERVABLES,
)  # fmt: skip
_MAX_JOINED_VALUE_COUNT = 2_000_000
_L1_OBSERVABLES = ("carrier_phase_cycles", "doppler_hz")
_TRACKS_SUFFIXES = (".h5", ".hdf5")


def get_source_name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else str(source)
    if isinstance(source, Tracks | Log):
        return source.source
    return (
        str(source["source"].iloc[0])
        if is_observables_table(source) and "source" in source and len(source)
        else "samples"
    )


def is_live_source(source: Any, follow: bool) -> bool:
    return follow or (isinstance(source, str | os.PathLike) and is_live_path(source))


def open_blocks(
    source: Any,
    store: EphemerisStore,
    options: RecordingOptions,
    *,
    follow: bool = False,
    progress: Progress | None = None,
    observables: Iterable[str] | None = _LOG_OBSERVABLES,
) -> Iterator[Block]:
    """Yield the blocks of `source`. While a live one is silent, it may yield logs without epochs."""
    if follow:
        yield from _follow_file(source, store, options)
    elif isinstance(source, Log):
        yield from _select_from_logs([source], options)
    elif is_observables_table(source):
        yield from _select_from_logs(_merge_receiver_logs(source, convert_table_to_logs(source)), options)
    elif is_log_source(source, options):
        log_options = _build_log_options(store, options, observables, is_live_path(source))
        logs: Iterable[Log] = stream_logs(source, log_options, partial(add_navigation_file, store))
        if Path(source).is_dir():  # Its navigation files serve the log, in whichever order they come.
            logs = list(logs)
        logs = _merge_receiver_logs(source, logs)
        yield from _select_from_logs(logs if is_live_path(source) else _join_chunks(logs), options)
    else:
        yield from read_track_blocks(source, _select_all_systems(options), progress=progress)


def _select_all_systems(options: RecordingOptions) -> RecordingOptions:
    return options if options.get("systems") or options.get("prns") else options | {"systems": "all"}


def _build_log_options(
    store: EphemerisStore, options: RecordingOptions, observables: Iterable[str] | None, is_live: bool
) -> LogOptions:
    """An RTCM stream has no week number, so it is dated by `store` or, if live, by the host."""
    now_gps_s = convert_datetime_to_gps_s(datetime.now(UTC))
    toes_s = [ephemeris.toe_gps_s for ephemeris in store.navigation.ephemerides]
    names = None if observables is None else set(observables)
    reference_gps_s = statistics.median(toes_s) if toes_s else now_gps_s if is_live else None
    return LogOptions(names, options.get("systems"), reference_gps_s=reference_gps_s, l1_observables=_L1_OBSERVABLES)


def _follow_file(source: Any, store: EphemerisStore, options: RecordingOptions) -> Iterator[Block]:
    if not isinstance(source, str | os.PathLike) or Path(source).is_dir():
        raise GnssrxError("Invalid `source` for follow=True: it must be the path of a file.")
    path, stream = Path(source), open_live_stream(source, follow=True)
    is_described = any(options.get(key) for key in ("format", "rate_hz", "dataset"))
    if path.suffix.lower() in _TRACKS_SUFFIXES:
        yield from _follow_tracks(path, options)
    elif is_described or (path.is_file() and not is_log_source(path, options) and find_sidecar(path)):
        if not is_described:
            from gnssrx.pipeline.probe.describe import open_recording

            described = open_recording(path, options).description
            layout: Any = {key: getattr(described, key) for key in ("format", "rate_hz", "if_hz", "conjugate")}
            options = options | layout
        blocks = read_track_blocks(filter(None, stream.chunks), _select_all_systems(options))
        yield from (replace(block, source=str(source)) for block in blocks)
    else:
        yield from _select_from_logs(
            stream_log(stream, _build_log_options(store, options, _LOG_OBSERVABLES, True)), options
        )


def _follow_tracks(path: Path, options: RecordingOptions) -> Iterator[Block]:
    from gnssrx.core.tracks import select_channels
    from gnssrx.ingest.tracks.follower import TracksFollower
    from gnssrx.pipeline.stored_tracks import select_channel_names

    follower = TracksFollower(path)
    while not follower.is_finished:
        if block := follower.read_new_block():
            yield select_channels(block, select_channel_names(block.satellites, options))
        else:
            time.sleep(POLL_INTERVAL_S)
            yield Log(str(path), np.empty(0), np.empty(0, np.int64))


def _merge_receiver_logs(source: Any, logs: Iterable[Log]) -> Iterator[Log]:
    """Several files belong together only as the channel dumps of a software receiver, which share a sample clock."""
    dumps, name = [], None
    for log in logs:
        if any(part.observable == "sqm_ratio" for part in log.series):
            dumps.append(log)
        elif name in (None, log.source) or not len(log.time_s):
            name = log.source if len(log.time_s) else name
            yield log
        else:
            raise GnssrxError(f"{get_source_name(source)}: holds several logs. Give one, such as {name}, or use batch.")
    if dumps and name:
        raise GnssrxError(f"{get_source_name(source)}: holds both tracking dumps and the log {name}. Give one of them.")
    if dumps:
        time_s, first = np.unique(np.concatenate([dump.time_s for dump in dumps]), return_index=True)
        merged = Log(dumps[0].source, time_s, np.concatenate([dump.gps_ns for dump in dumps])[first])
        for dump in dumps:
            for part in dump.series:
                merged.add(part.observable, np.searchsorted(time_s, dump.time_s)[part.epoch], *part[2:])
        yield merged
    elif name is None and not is_live_source(source, False):
        raise GnssrxError(f"{get_source_name(source)}: holds no epoch. For a navigation file, use `nav`.")


def _join_chunks(logs: Iterable[Log]) -> Iterator[Log]:
    """Join the chunks of a file until they fill a block of epochs, because each block has a fixed cost."""
    chunks: list[Log] = []
    start_s, value_count = math.inf, 0
    for log in logs:
        chunks.append(log)
        value_count += sum(len(part.value) for part in log.series)
        start_s = min(start_s, log.time_s[0]) if len(log.time_s) else start_s
        is_long = len(log.time_s) and log.time_s[-1] - start_s > 0.7 * MAX_BLOCK_EPOCH_COUNT
        if is_long or value_count > _MAX_JOINED_VALUE_COUNT:
            yield _concatenate_chunks(chunks)
            chunks, start_s, value_count = [], math.inf, 0
    if chunks:
        yield _concatenate_chunks(chunks)


def _concatenate_chunks(chunks: list[Log]) -> Log:
    return chunks[0] if len(chunks) == 1 else concatenate_logs(chunks)


def _select_from_logs(logs: Iterable[Log], options: RecordingOptions) -> Iterator[Log]:
    """Apply `start_s`, `duration_s`, `prns` and `systems`."""
    start_s = options.get("start_s") or 0.0
    end_s = start_s + (options.get("duration_s") or math.inf)
    is_selected, last_s, present_systems = _select_satellite_codes(options), -math.inf, set[str]()
    required_systems = LogOptions(systems=options.get("systems")).required_systems
    for log in logs:
        last_s = log.time_s[-1] if len(log.time_s) else last_s
        for part in log.series if set(required_systems) - present_systems else ():
            present_systems.update(map(chr, np.flatnonzero(np.bincount(part.satellite >> 8))))
        first, stop = int(log.time_s.searchsorted(start_s)), int(log.time_s.searchsorted(end_s, side="right"))
        selected = log if (first, stop) == (0, len(log.time_s)) else slice_epochs(log, first, stop)
        if is_selected is not None:
            selected = replace(selected, series=[part.take(is_selected[part.satellite]) for part in selected.series])
        yield selected
        if stop < len(log.time_s):
            return
    if -math.inf < last_s < start_s:
        raise GnssrxError(f"Invalid start_s={start_s:g}: the log ends at {last_s:g} s.")
    if missing := [system for system in required_systems if system not in present_systems]:
        raise GnssrxError(f"Invalid systems={','.join(required_systems)}: the log has no satellite of {missing[0]}.")


def slice_epochs(log: Log, first: int, stop: int) -> Log:
    def select_rows(rows: Any) -> Any:
        is_inside = (rows.epoch >= first) & (rows.epoch < stop)
        columns = {name: column[is_inside] for name, column in rows._asdict().items() if name != "observable"}
        return rows._replace(**columns | {"epoch": columns["epoch"] - np.int32(first)})

    return replace(
        log,
        time_s=log.time_s[first:stop],
        gps_ns=log.gps_ns[first:stop],
        series=list(map(select_rows, log.series)),
        navigation_words=log.navigation_words and select_rows(log.navigation_words),
        spectra=log.spectra and select_rows(log.spectra),
    )


def _select_satellite_codes(options: RecordingOptions) -> np.ndarray | None:
    """Return a mask by satellite code. A bare PRN selects that number in each of `systems`, or else in GPS."""
    prns, systems = options.get("prns"), LogOptions(systems=options.get("systems")).required_systems
    if prns is None and not systems:
        return None
    is_selected = np.zeros((256, 256), bool)
    is_selected[:, 0] = True
    if prns is None:
        is_selected[list(map(ord, systems))] = True
    for prn in [] if prns is None else [prns] if isinstance(prns, int | str) else prns:
        text = str(prn).strip().upper()
        letters, number = (text[:1], text[1:].strip()) if text[:1].isalpha() else (systems or "G", text)
        if not (set(letters) <= set(LOG_SYSTEMS) and number.isdigit() and 0 < int(number) < 256):
            raise GnssrxError(f"Invalid `prns`: {prn!r} is neither a PRN, such as 5, nor a satellite, such as 'E11'.")
        is_selected[list(map(ord, letters)), int(number)] = True
    return is_selected.ravel()
