"""Reading GNSS-SDR tracking dumps, in .dat and .mat form."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import FileContent
from gnssrx.ingest.logs.record import Log, encode_satellite, encode_signal
from gnssrx.ingest.logs.skipped_input import warn_skipped
from gnssrx.ingest.matlab import is_mat_file, read_arrays
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, WEEK_NS, convert_unix_ms_to_gps_ns, resolve_week
from gnssrx.receiver.signal_quality import Correlations, compute_tap_metrics, compute_tap_sums, compute_window_start_s
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.signals.registry import SIGNALS

SAMPLE_COUNT = "PRN_start_sample_count"
_TAP_FIELDS = ("abs_VE", "abs_E", "abs_P", "abs_L", "abs_VL", "Prompt_I", "Prompt_Q")
_LOOP_FIELDS = (
    "acc_carrier_phase_rad", "carrier_doppler_hz", "carrier_doppler_rate_hz", "code_freq_chips",
    "code_freq_rate_chips", "carr_error_hz", "carr_error_filt_hz", "code_error_chips", "code_error_filt_chips",
    "CN0_SNV_dB_Hz", "carrier_lock_test", "aux1",
)  # fmt: skip
_FIELDS = [
    *((name, "<f4") for name in _TAP_FIELDS),
    (SAMPLE_COUNT, "<u8"),
    *((name, "<f4") for name in _LOOP_FIELDS),
    ("aux2", "<f8"),
    ("PRN", "<u4"),
]
RECORD = np.dtype(_FIELDS)
LAYOUTS = (RECORD, np.dtype([*_FIELDS, ("utc_millis", "<i8")]), np.dtype([*_FIELDS, ("TOW_ms", "<u8"), ("WN", "<i4")]))
_OPTIONAL_VALUES = ("CN0_SNV_dB_Hz", "carrier_lock_test")
_REQUIRED_FIELDS = ("abs_E", "abs_P", "abs_L", "Prompt_I", "Prompt_Q", SAMPLE_COUNT, "PRN", *_OPTIONAL_VALUES)
_ALL_FIELDS = sorted({name for layout in LAYOUTS for name in layout.names or ()})
_SEARCH_BYTES = 1 << 16
_BATCH_RECORDS = 4096
_ROW_INTERVALS_MS = (1, 2, 4, 5, 10, 20)
# The GPS week of each system's week 0, and the seconds by which its time lags GPS time.
_WEEK_EPOCHS = {"E": (1024, 0), "C": (1356, 14)}

type Columns = dict[str, NDArray[Any]]


class _DumpSignal(NamedTuple):
    system: str
    rinex_code: str
    chip_rate_hz: float
    carrier_hz: float
    period_ms: float
    has_five_taps: bool
    prns: Collection[int]
    prn_offset: int = 0


_BEIDOU_B1I = _DumpSignal("C", "2I", 2.046e6, 1561.098e6, 1, False, range(1, 64))


def is_dat_dump(head: bytes) -> bool:
    return _detect_layout(head) is not None


def is_mat_dump(variables: Collection[str]) -> bool:
    return SAMPLE_COUNT in variables or "abs_P" in variables


def _validate_records(records: NDArray[Any]) -> NDArray[np.bool_]:
    """Each record holds its sample count twice, which distinguishes it from any other bytes."""
    count = records[SAMPLE_COUNT]
    with np.errstate(invalid="ignore"):
        return np.asarray((count == records["aux2"]) & (count > 0) & (records["PRN"] < 256))


def _find_record_starts(data: bytes, offset: int) -> NDArray[np.intp]:
    """Return the offsets of valid records within `_SEARCH_BYTES` of `offset`, at any alignment."""
    count = max(min(len(data) - offset - RECORD.itemsize + 1, _SEARCH_BYTES), 0)
    records: NDArray[Any] = np.ndarray(count, RECORD, data, offset if count else 0, (1,))
    return offset + np.flatnonzero(_validate_records(records))


def _detect_layout(data: bytes) -> np.dtype[Any] | None:
    starts = _find_record_starts(data, 0)
    if len(starts) == 1:
        return next((layout for layout in LAYOUTS if layout.itemsize == len(data)), None)
    steps = np.diff(starts)
    return next((layout for layout in LAYOUTS if 2 * np.sum(steps == layout.itemsize) > len(steps)), None)


def _read_dat_columns(content: FileContent, layout: np.dtype[Any]) -> Columns:
    name, data = content
    runs, skipped_offsets, skipped_bytes, offset = [], [], 0, 0
    while offset < len(data):
        records = np.frombuffer(data, layout, min((len(data) - offset) // layout.itemsize, _BATCH_RECORDS), offset)
        runs.append(records[: np.argmin(np.append(_validate_records(records), False))])
        offset += runs[-1].nbytes
        if len(runs[-1]) < _BATCH_RECORDS and offset < len(data):
            # Bytes may have been lost or inserted, so the next record can start at any offset.
            searches = (_find_record_starts(data, first) for first in range(offset + 1, len(data), _SEARCH_BYTES))
            next_offset = next((int(starts[0]) for starts in searches if len(starts)), len(data))
            skipped_offsets.append(offset)
            skipped_bytes, offset = skipped_bytes + next_offset - offset, next_offset
    warn_skipped(name, "bytes of truncated or corrupt records", "byte", skipped_offsets, skipped_bytes)
    return {field: np.concatenate([run[field] for run in runs]) for field in layout.names or ()}


def _read_mat_columns(content: FileContent) -> Columns:
    columns = {name: values.ravel() for name, values in read_arrays(content, _ALL_FIELDS).items()}
    if missing := [name for name in _REQUIRED_FIELDS if name not in columns]:
        raise GnssrxError(f"{content.name}: not a GNSS-SDR tracking dump: it has no {', '.join(missing)}.")
    if len({len(column) for column in columns.values()}) > 1:
        raise GnssrxError(f"{content.name}: its variables differ in length. Give the .dat file of the same channel.")
    return columns


def _identify_signal(name: str, columns: Columns) -> _DumpSignal:
    """A dump names no signal. The code rate, the very early tap of a BOC signal and the PRN identify it."""
    chip_rate_hz = np.median(columns.get("code_freq_chips", GPS_L1CA.chip_rate_hz))
    has_five_taps, prn = np.median(columns.get("abs_VE", 0)) > 0, int(np.quantile(columns["PRN"], 0.5, method="lower"))
    signals = [
        _DumpSignal(
            signal.system, signal.rinex_code[0] + "X" if signal.has_pilot else signal.rinex_code, signal.chip_rate_hz,
            signal.carrier_hz, 1e3 * signal.code_period_s, len(signal.subcarrier) > 1, signal.prns, signal.prn_offset,
        )
        for signal in SIGNALS.values()
    ]  # fmt: skip
    for signal in (*signals, _BEIDOU_B1I):
        has_rate = abs(chip_rate_hz / signal.chip_rate_hz - 1) < 0.01
        if has_rate and signal.has_five_taps == has_five_taps and prn in signal.prns:
            return signal
    raise GnssrxError(
        f"{name}: no known signal has PRN {prn} and a code rate of {chip_rate_hz / 1e6:.3f} Mchip/s. "
        f"Dumps of {', '.join(signal.label for signal in SIGNALS.values())} and BeiDou B1I are read."
    )


def _estimate_rate_hz(name: str, columns: Columns, signal: _DumpSignal) -> float:
    """The sample rate is not stored. The shortest frequent step of the count is a whole number of code periods."""
    steps = np.diff(columns[SAMPLE_COUNT].astype(np.float64))
    if not np.any(steps > 0):
        raise GnssrxError(f"{name}: has too few rows to determine its sample rate. Give a longer dump.")
    log_steps, counts = np.unique(np.round(np.log(steps[steps > 0]), 1), return_counts=True)
    shortest_log_step = log_steps[np.argmax(counts >= counts.max().clip(0, 10))]
    is_shortest = np.abs(np.log(np.maximum(steps, 1e-9)) - shortest_log_step) < 0.1
    is_shortest &= np.abs(steps - np.quantile(steps[is_shortest], 0.5, method="lower")) <= 2
    row_ms = signal.period_ms
    if "acc_carrier_phase_rad" in columns and "carrier_doppler_hz" in columns:
        # In a dump that starts after bit synchronisation, only the carrier shows that rows are 20 ms apart.
        intervals_s = np.diff(columns["acc_carrier_phase_rad"]) / (-2 * np.pi * columns["carrier_doppler_hz"][1:])
        interval_ms = 1e3 * np.median(intervals_s[is_shortest])
        row_ms = next((ms for ms in (row_ms, *_ROW_INTERVALS_MS) if abs(interval_ms / ms - 1) < 0.1), row_ms)
    doppler_hz = np.median(columns["carrier_doppler_hz"]) if "carrier_doppler_hz" in columns else 0
    code_rate_ratio = 1 + np.clip(doppler_hz / signal.carrier_hz, -1e-4, 1e-4)
    return float(f"{steps[is_shortest].mean() * code_rate_ratio * 1e3 / row_ms:.6g}")


def _estimate_origin_gps_ns(columns: Columns, time_s: NDArray[np.float64], system: str) -> int | None:
    """Return the GPS time of sample 0, from the decoded time or the host's clock, if the dump has either."""
    if "WN" in columns and "TOW_ms" in columns and (is_dated := (columns["WN"] > 0) & (columns["WN"] < 8192)).any():
        week = int(columns["WN"][is_dated][0])
        weeks_passed = (columns["WN"][is_dated] - week + 512) % 1024 - 512
        origin_s = np.median(
            columns["TOW_ms"][is_dated] / 1e3 + weeks_passed * (WEEK_NS / SECOND_NS) - time_s[is_dated]
        )
        first_week, lag_s = _WEEK_EPOCHS.get(system, (resolve_week(week) - week if week < 1024 else 0, 0))
        if abs(origin_s) < 1e6:
            return (first_week + week) * WEEK_NS + round(float(origin_s + lag_s) * SECOND_NS)
    # A file is processed faster or slower than it was recorded. Only a live run follows the host's clock.
    if "utc_millis" in columns:
        low_ms, median_ms, high_ms = np.quantile(columns["utc_millis"] - 1e3 * time_s, [0.05, 0.5, 0.95])
        if high_ms - low_ms < min(1e3, 50 * np.ptp(time_s)) and 3.2e11 < median_ms < 7e12:
            return int(convert_unix_ms_to_gps_ns(np.array([median_ms], np.int64))[0])
    return None


@np.errstate(all="ignore")
def read_dump(content: FileContent, step_s: float) -> Log:
    """Return tap observables over windows of `step_s`, counted from the receiver's first sample."""
    name, layout = content.name, None if is_mat_file(content.data) else _detect_layout(content.data)
    columns = _read_dat_columns(content, layout) if layout else _read_mat_columns(content)
    is_valid = (columns["PRN"] >= 1) & (columns["PRN"] < 256)
    is_valid &= (columns[SAMPLE_COUNT] >= 0) & (columns[SAMPLE_COUNT] < 2**48)
    for field in columns.keys() - _OPTIONAL_VALUES:
        is_valid &= np.isfinite(columns[field])
    if not is_valid.any():
        raise GnssrxError(f"{name}: holds no measurements: this channel never tracked. Give another channel's dump.")
    signal = _identify_signal(name, {field: column[is_valid] for field, column in columns.items()})
    is_valid &= np.isin(columns["PRN"], list(signal.prns))
    warn_skipped(name, "rows without a satellite or with non-finite values", "row", np.flatnonzero(~is_valid) + 1)
    order = np.flatnonzero(is_valid)[np.argsort(columns[SAMPLE_COUNT][is_valid], kind="stable")]
    columns = {field: column[order] for field, column in columns.items()}
    time_s = np.maximum(columns[SAMPLE_COUNT] / _estimate_rate_hz(name, columns, signal) - signal.period_ms / 1e3, 0)
    cn0_dbhz = columns["CN0_SNV_dB_Hz"]
    rows = Correlations(
        time_s, columns["abs_E"], columns["abs_P"], columns["abs_L"], columns["Prompt_I"] + 1j * columns["Prompt_Q"],
        np.where(cn0_dbhz > 0, cn0_dbhz, np.nan), np.where(cn0_dbhz != 0, columns["carrier_lock_test"], np.nan),
    )  # fmt: skip
    sums = {
        int(prn): compute_tap_sums(Correlations(*(column[columns["PRN"] == prn] for column in rows)), step_s)
        for prn in np.unique(columns["PRN"])
    }
    windows = np.unique(np.concatenate([part.window for part in sums.values()]))
    origin_ns, start_s = (
        _estimate_origin_gps_ns(columns, time_s, signal.system),
        compute_window_start_s(windows, step_s),
    )
    gps_ns = np.full(len(windows), UNKNOWN_NS) if origin_ns is None else origin_ns + np.round(start_s * 1e9).astype(int)
    log = Log(name, start_s, gps_ns)
    for prn, part in sums.items():
        epoch, satellite = (
            np.searchsorted(windows, part.window),
            encode_satellite(signal.system) + prn - signal.prn_offset,
        )
        for observable, value in compute_tap_metrics(part).items():
            log.add(observable, epoch, satellite, encode_signal(signal.rinex_code), value)
    return log
