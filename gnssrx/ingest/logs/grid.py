"""The MAT-files of UT Austin's GRID receiver (pprx), as published with TEXBAT. One directory is one log."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import FileContent
from gnssrx.ingest.logs.decoder import convert_ecef_to_fix
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import Integers, Log, encode_signal, sort_series
from gnssrx.ingest.logs.skipped_input import warn_skipped
from gnssrx.ingest.logs.slips import HALF_CYCLE, SLIP
from gnssrx.ingest.matlab import read_arrays
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, WEEK_NS, WEEK_S, Floats

_FIELD_COUNTS = {"channel": 14, "navsol": 12, "txinfo": 8}
_FILE_NAME = re.compile(r"(channel|navsol|txinfo|.*power(\d+)MHz)\.mat(\.\w+)?", re.IGNORECASE)
_POWER_OBSERVABLES = {"2": "power_db", "4": "power_4mhz_db", "8": "power_8mhz_db"}
_UNKNOWN_WEEK = 9999
_PHASE_LOCK_STATUS = 5
_PHASE_ANOMALY, _HALF_CYCLE_ERROR = 1, 4
_MAX_CLOCK_JITTER_NS = 100
_SIGNAL_TYPES = {0: ("G", "1C"), 13: ("S", "1C"), 15: ("E", "1X"), 16: ("E", "1X"), 17: ("E", "1X")}
_SYSTEM_IDS = {0: "G", 1: "E", 4: "S"}


def is_grid_file(name: str, variables: Collection[str]) -> bool:
    """A power file's variables have generic names, so its file name must match as well."""
    is_power = "t" in variables and "power" in variables and _FILE_NAME.fullmatch(Path(name).name)
    return bool(is_power) or any(variable in variables for variable in _FIELD_COUNTS)


def list_grid_files(path: Path) -> list[Path]:
    """Return the files that are read together with `path`, which is only `path` unless it has a GRID file name."""
    if not _FILE_NAME.fullmatch(path.name) or not path.is_file():
        return [path]
    return sorted(other for other in path.parent.iterdir() if _FILE_NAME.fullmatch(other.name) and other.is_file())


@np.errstate(all="ignore")
def read_grid(source: str, contents: Sequence[FileContent], options: LogOptions) -> Log:
    """`time_s` is the receiver's own time, which counts from the first sample of the recording."""
    tables: dict[str, Floats] = {}
    powers: dict[str, tuple[Floats, Floats]] = {}
    for content in contents:
        arrays = read_arrays(content, [*_FIELD_COUNTS, "t", "power"])
        for name in arrays.keys() & _FIELD_COUNTS:
            if name in tables:
                raise GnssrxError(f"{source}: holds two GRID {name} tables. Put each recording in its own directory.")
            tables[name] = _check_table(content.name, name, arrays[name])
        match = _FILE_NAME.fullmatch(Path(content.name).name)
        if match and match[2] in _POWER_OBSERVABLES and arrays["t"].size == arrays["power"].size:
            powers[_POWER_OBSERVABLES[match[2]]] = arrays["t"].ravel(), arrays["power"].ravel()
    if not len(tables.get("channel", ())):
        raise GnssrxError(f"{source}: holds no measurements: GRID outputs need a channel.mat with at least one record.")
    log = _read_channels(source, tables["channel"], next(iter(powers.values()), (np.empty(0),))[0])
    for observable, (time_s, power_db) in powers.items():
        epoch, is_near = _find_nearest(log.time_s, time_s)
        log.add(observable, epoch, 0, encode_signal("1"), power_db, is_near)
    if (log.gps_ns != UNKNOWN_NS).any():
        _add_solutions(log, tables.get("navsol", np.empty((0, _FIELD_COUNTS["navsol"]))))
        _add_directions(log, tables.get("txinfo", np.empty((0, _FIELD_COUNTS["txinfo"]))))
    log.series = [sort_series(series) for series in log.series if options.is_requested(series.observable)]
    return log


def _check_table(file_name: str, name: str, table: Floats) -> Floats:
    """Return one row per record, without the records that hold a value that is not finite."""
    field_count = _FIELD_COUNTS[name]
    if table.size and (table.ndim != 2 or field_count not in table.shape):
        raise GnssrxError(f"{file_name}: {name} has shape {table.shape[::-1]}, but GRID writes {field_count} fields.")
    table = table.reshape(-1, field_count) if table.shape[-1] == field_count or not table.size else table.T
    is_valid = (np.abs(table) < 1e13).all(axis=1)
    warn_skipped(file_name, "record(s) with invalid values", "record", np.flatnonzero(~is_valid) + 1)
    return table[is_valid]


def _compute_gps_ns(week: Floats, whole_s: Floats, fraction_s: Floats) -> Integers:
    is_known = (week > 0) & (week < _UNKNOWN_WEEK) & (np.abs(whole_s + fraction_s) <= 2 * WEEK_S)
    second_ns = whole_s.astype(np.int64) * SECOND_NS + np.round(fraction_s * SECOND_NS).astype(np.int64)
    return np.where(is_known, week.astype(np.int64) * WEEK_NS + second_ns, UNKNOWN_NS)


def _find_nearest(grid: Any, times: Any) -> tuple[Integers, Any]:
    """Return the index of the nearest entry of the ascending `grid`, and whether it is within half a step."""
    index = np.searchsorted(grid[:-1] + np.diff(grid) / 2, times)
    return index, np.abs(grid[index] - times) <= (np.median(np.diff(grid)) if len(grid) > 1 else 0) / 2


def _encode_satellites(system: Any, prn: Floats) -> Integers:
    number = np.where(system == ord("S"), prn - 100, prn)
    return np.where((system > 0) & (number >= 1) & (number < 100), system << 8 | number.astype(np.int64), 0)


def _read_channels(source: str, channel: Floats, power_time_s: Floats) -> Log:
    doppler_hz, phase_cycles, range_m, cn0_dbhz, is_valid, errors, status, signal_type, prn = channel[:, 5:].T
    record_time_s = np.round(channel[:, 0] * WEEK_S + channel[:, 1], 9)
    time_s = np.unique(record_time_s)
    # While no channel tracks, only the power record shows that time passes.
    is_in_outage = ~_find_nearest(time_s, power_time_s)[1] & (power_time_s > time_s[0] + 1) & (power_time_s < 1e9)
    is_in_outage &= np.abs(power_time_s - time_s[-1]) > 1
    time_s = np.union1d(time_s, power_time_s[is_in_outage])
    epoch = np.searchsorted(time_s, record_time_s)
    log = Log(source, time_s, np.full(len(time_s), UNKNOWN_NS))
    log.gps_ns[epoch] = _compute_gps_ns(*channel[:, 2:5].T)
    systems, signals = np.zeros((2, 32), np.int64)
    for number, (system, name) in _SIGNAL_TYPES.items():
        systems[number], signals[number] = ord(system), encode_signal(name)
    signal_index, errors = signal_type.astype(np.int64) & 31, errors.astype(np.int64)
    satellite, signal = _encode_satellites(systems[signal_index], prn), signals[signal_index]
    warn_skipped(source, "record(s) of an unknown signal", "record", np.flatnonzero(satellite == 0) + 1)
    has_phase = (is_valid == 1) & (status >= _PHASE_LOCK_STATUS)
    indicator = SLIP * (errors & _PHASE_ANOMALY > 0) + HALF_CYCLE * (errors & _HALF_CYCLE_ERROR > 0)
    for observable, value, is_kept in (
        ("cn0_dbhz", cn0_dbhz, cn0_dbhz > 0),
        ("doppler_hz", doppler_hz, True),
        ("pseudorange_m", range_m, (is_valid == 1) & (range_m != 0) & (log.gps_ns[epoch] != UNKNOWN_NS)),
        ("carrier_phase_cycles", phase_cycles, has_phase),
        ("loss_of_lock", indicator, has_phase & (indicator > 0)),
    ):
        log.add(observable, epoch, satellite, signal, value, is_kept & (satellite > 0))
    # When the receiver adjusts its clock, time, pseudorange and phase step together.
    dated = np.flatnonzero(log.gps_ns != UNKNOWN_NS)
    adjustment_ns = np.diff(log.gps_ns[dated]) - np.diff(time_s[dated]) * SECOND_NS
    log.add("discontinuity", dated[1:], 0, 0, 1, np.abs(adjustment_ns) > _MAX_CLOCK_JITTER_NS)
    return log


def _match_epochs(log: Log, table: Floats) -> tuple[Integers, Any]:
    """Return the epoch at the GPS time in the first three fields of each record, and whether there is one."""
    dated = np.flatnonzero(log.gps_ns != UNKNOWN_NS)
    dated = dated[np.argsort(log.gps_ns[dated])]
    index, is_near = _find_nearest(log.gps_ns[dated] / SECOND_NS, _compute_gps_ns(*table[:, :3].T) / SECOND_NS)
    return dated[index], is_near


def _add_solutions(log: Log, navsol: Floats) -> None:
    navsol = navsol[navsol[:, 11] > 0]
    epoch, is_matched = _match_epochs(log, navsol)
    fix = convert_ecef_to_fix(navsol[:, 3:6]) | {"speed_m_s": np.linalg.norm(navsol[:, 7:10], axis=1)}
    values = {f"fix_{name}": value for name, value in fix.items()}
    for observable, value in (values | {"clock_bias_m": navsol[:, 6], "clock_drift_m_s": navsol[:, 10]}).items():
        log.add(observable, epoch, 0, 0, value, is_matched)


def _add_directions(log: Log, txinfo: Floats) -> None:
    epoch, is_matched = _match_epochs(log, txinfo)
    system = np.select([txinfo[:, 6] == number for number in _SYSTEM_IDS], list(map(ord, _SYSTEM_IDS.values())), 0)
    satellite = _encode_satellites(system, txinfo[:, 7])
    is_known = is_matched & (satellite > 0) & txinfo[:, 3:5].any(axis=1)
    log.add("azimuth_deg", epoch, satellite, 0, txinfo[:, 3], is_known)
    log.add("elevation_deg", epoch, satellite, 0, txinfo[:, 4], is_known)
