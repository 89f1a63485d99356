"""The one reducer from tracks, which arrive block by block, to per-epoch metrics."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.core.tracks import Rows, Tracks
from gnssrx.ingest.logs.record import Log, encode_satellite, encode_signal
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, Floats, convert_datetime_to_gps_s
from gnssrx.receiver.signal_quality import (
    Correlations,
    WindowSums,
    compute_tap_metrics,
    compute_tap_sums,
    compute_window_index,
    compute_window_range,
    compute_window_start_s,
    merge_sums,
    project_on_prompt,
    select_early_prompt_late,
    sum_by_window,
)
from gnssrx.signals.registry import get_signal

JAMMER_TYPES = ("cw", "narrowband", "pulsed", "chirp")
"""The values of the observable `jammer_type` index this."""
DROP, GAP, PAUSE = 1, 2, 3
"""The values of the observable `sample_discontinuity`."""
NO_SECOND_PEAK_DB = -100.0

_DISCONTINUITIES = {"slip": DROP, "gap": GAP, "resume": GAP, "pause": PAUSE, "unpause": PAUSE}
_JAMMER_FIELDS = {
    "jammer_to_noise_db": "jammer_to_noise_db", "jammer_center_frequency_hz": "center_frequency_hz",
    "jammer_bandwidth_hz": "bandwidth_hz", "jammer_sweep_period_s": "sweep_period_s", "jammer_kurtosis": "kurtosis",
}  # fmt: skip
_ROW_LAG_S = 0.025  # A row is delivered only after its code period has ended.
_MIN_ROW_FRACTION = 0.97
_DETECTION_SUM_COUNT = 8

type _AddValues = Callable[[str, NDArray[np.int64], Any, str, ArrayLike], None]


class TapWindowAccumulator:
    """Keeps sums over windows that start at multiples of `step_s`. They add up across blocks of any size.

    Args:
        step_s: Window length.
        for_detection: Also keep what `read_complete_windows` needs.
    """

    def __init__(self, step_s: float, *, for_detection: bool = False) -> None:
        self._step_s, self._for_detection = step_s, for_detection
        self._channels: dict[str, list[WindowSums]] = defaultdict(list)
        self._power: list[WindowSums] = []
        self._records: dict[str, NDArray[np.void]] = {}
        self._discontinuities: list[tuple[float, int]] = []
        self._start_s = math.inf
        self._next_window: int | None = None

    def process_block(self, block: Tracks) -> None:
        """Add the next `block`. Channels that track a second peak are left out."""
        self._start_s, self._last_block = min(self._start_s, block.start_s), block
        for name, rows in block.satellites.items():
            if len(rows["time_s"]) and parse_channel_name(name)[1] == 0:
                self._channels[name].append(self._sum_rows(name, rows, block.tap_offsets_chips))
        power = block.front_end.power
        window = compute_window_index(block.front_end.time_s, self._step_s)
        self._power.append(sum_by_window(window, [power, np.ones(len(power)), power <= 0]))
        if self._for_detection:
            for name, records in (("second_peaks", block.second_peaks), ("interference", block.interference)):
                self._records[name] = np.concatenate([self._records.get(name, records[:0]), records])
            events = (event for event in block.events if event.kind in _DISCONTINUITIES)
            self._discontinuities += [(event.time_s, _DISCONTINUITIES[event.kind]) for event in events]

    def _sum_rows(self, name: str, rows: Rows, tap_offsets_chips: Floats) -> WindowSums:
        time_s = rows["time_s"]
        early, prompt, late = select_early_prompt_late(rows["taps"], tap_offsets_chips, get_signal(name))
        cn0_dbhz = np.where(rows["cn0_dbhz"] > 0, rows["cn0_dbhz"], np.nan)
        sums = compute_tap_sums(
            Correlations(time_s, early, prompt, late, prompt, cn0_dbhz, rows["locked"]), self._step_s
        )
        if not self._for_detection:
            return sums
        start_s = compute_window_start_s(sums.window, self._step_s)
        starts = np.searchsorted(time_s, start_s - 1e-9 * self._step_s)
        ends = np.append(starts[1:], len(time_s))
        # The receiver's C/N0 is a trailing mean, so the last row's value describes the window with the least lag.
        has_last_row = time_s[ends - 1] + 1.0001 * get_signal(name).code_period_s >= start_s + self._step_s
        columns = (
            project_on_prompt(early - late, prompt).imag,
            time_s,
            rows["carrier_phase_cycles"],
            rows["doppler_hz"],
        )
        totals = [np.add.reduceat(column, starts, dtype=np.float64) for column in (*columns, np.abs(prompt) ** 2)]
        totals += [ends - starts, has_last_row, np.where(has_last_row, cn0_dbhz[ends - 1], 0)]
        return WindowSums(sums.window, np.vstack([sums.totals, *totals]))

    def build_log(self) -> Log:
        """Return each satellite's metrics and the received power so far, dated by the start of each window."""
        windows = compute_window_range(self._start_s, self._last_block.end_s, self._step_s)
        log, add_values = self._create_log(windows, compute_window_start_s(windows, self._step_s))
        for name, parts in self._channels.items():
            sums = merge_sums(parts)
            for observable, values in compute_tap_metrics(_select_tap_sums(sums, self._for_detection)).items():
                add_values(observable, sums.window, encode_satellite(name), get_signal(name).rinex_code, values)
        sums = merge_sums(self._power)
        with np.errstate(divide="ignore"):
            add_values("power_db", sums.window, 0, "1", 10 * np.log10(sums.totals[0] / sums.totals[1]))
        return log

    @np.errstate(all="ignore")
    def read_complete_windows(self, *, is_final: bool = False) -> Log:
        """Return the windows that are complete, dated by their ends, and discard their sums.

        A satellite has values only in windows in which it was locked throughout. Call this after every block, and
        with `is_final` at the end of the input or before a pause.
        """
        block, step_s = self._last_block, self._step_s
        first = int(compute_window_index(self._start_s, step_s)) if self._next_window is None else self._next_window
        stop = int(compute_window_index(block.end_s - (0 if is_final else _ROW_LAG_S), step_s))
        if is_final and stop == first == compute_window_index(self._start_s, step_s):  # shorter than one window
            stop += 1
        windows, self._next_window = range(first, max(stop, first)), max(stop, first)
        end_s = np.minimum(compute_window_start_s(range(first + 1, stop + 1), step_s), block.end_s)
        log, add_values = self._create_log(windows, end_s)
        if not windows:
            return log
        for name, parts in list(self._channels.items()):
            sums = _pop_complete_sums(parts, stop)
            for observable, values in _compute_detection_metrics(name, sums, step_s).items():
                add_values(observable, sums.window, encode_satellite(name), get_signal(name).rinex_code, values)
            if not parts:
                del self._channels[name]
        window, (power, count, blank_count) = _pop_complete_sums(self._power, stop)
        add_values("power_db", window, 0, "1", np.where(blank_count == 0, 10 * np.log10(power / count), np.nan))
        self._add_second_peaks(add_values, self._pop_records("second_peaks", stop))
        self._add_interference(add_values, self._pop_records("interference", stop))
        for time_s, kind in sorted(self._discontinuities, key=lambda entry: entry[1]):
            window = np.maximum(compute_window_index(np.array([time_s]), step_s), first)
            add_values("sample_discontinuity", window, 0, "", kind)
        self._discontinuities = [entry for entry in self._discontinuities if entry[0] >= stop * step_s]
        return log

    def _create_log(self, windows: range, time_s: Floats) -> tuple[Log, _AddValues]:
        start_time, gps_ns = self._last_block.description.start_time, np.full(len(time_s), UNKNOWN_NS)
        if start_time and 1980 < start_time.year < 2200:
            start_ns = round(convert_datetime_to_gps_s(start_time) * 1e6) * 1000
            gps_ns = start_ns + np.round(time_s * SECOND_NS).astype(np.int64)
        log = Log(self._last_block.source, time_s, gps_ns)

        def add_values(
            observable: str, window: NDArray[np.int64], satellite: Any, signal: str, values: ArrayLike
        ) -> None:
            is_inside = (window >= windows.start) & (window < windows.stop)
            log.add(observable, window - windows.start, satellite, encode_signal(signal), values, is_inside)

        return log, add_values

    def _pop_records(self, name: str, stop_window: int) -> NDArray[np.void]:
        records = self._records[name]
        is_complete = compute_window_index(records["time_s"], self._step_s) < stop_window
        self._records[name] = records[~is_complete]
        return np.asarray(records[is_complete])

    def _add_second_peaks(self, add_values: _AddValues, searches: NDArray[np.void]) -> None:
        for satellite in np.unique(searches["satellite"]):
            own, name = searches[searches["satellite"] == satellite], satellite.decode()
            key = compute_window_index(own["time_s"], self._step_s), encode_satellite(name), get_signal(name).rinex_code
            add_values("second_peak_delay_chips", *key, np.nan_to_num(own["delay_chips"]))
            add_values("second_peak_power_db", *key, np.nan_to_num(own["relative_power_db"], nan=NO_SECOND_PEAK_DB))

    def _add_interference(self, add_values: _AddValues, records: NDArray[np.void]) -> None:
        """Describe each window's jammer by its last record with one."""
        if not len(records):
            return
        window, has_jammer = compute_window_index(records["time_s"], self._step_s), records["jammer_type"] != b""
        sums = sum_by_window(window, [np.ones(len(window)), has_jammer, records["spectral_peak_db"]])
        add_values("jammer_fraction", sums.window, 0, "1", sums.totals[1] / sums.totals[0])
        add_values("spectrum_peak_db", sums.window, 0, "1", sums.totals[2] / sums.totals[0])
        is_last = np.diff(window[has_jammer], append=np.iinfo(np.int64).max) > 0
        window, records = window[has_jammer][is_last], records[has_jammer][is_last]
        add_values(
            "jammer_type", window, 0, "1", [JAMMER_TYPES.index(name.decode()) for name in records["jammer_type"]]
        )
        for observable, field in _JAMMER_FIELDS.items():
            add_values(observable, window, 0, "1", records[field])


def _select_tap_sums(sums: WindowSums, has_detection_sums: bool) -> WindowSums:
    return WindowSums(sums.window, sums.totals[:-_DETECTION_SUM_COUNT]) if has_detection_sums else sums


def _pop_complete_sums(parts: list[WindowSums], stop_window: int) -> WindowSums:
    """Return the sums of the windows before `stop_window`, and leave the others in `parts`."""
    window, totals = (
        merge_sums(parts) if len(parts) > 1 else parts[0] if parts else (np.empty(0, np.int64), np.empty((3, 0)))
    )
    split = np.searchsorted(window, stop_window)
    parts[:] = [WindowSums(window[split:], totals[:, split:])] if split < len(window) else []
    return WindowSums(window[:split], totals[:, :split])


def _compute_detection_metrics(name: str, sums: WindowSums, step_s: float) -> dict[str, Floats]:
    signal, metrics = get_signal(name), compute_tap_metrics(_select_tap_sums(sums, True))
    skew, time_s, phase_cycles, doppler_hz, prompt_power, row_count, tail_count, tail_cn0_dbhz = sums.totals[
        -_DETECTION_SUM_COUNT:
    ]
    time_s, phase_cycles, doppler_hz = time_s / row_count, phase_cycles / row_count, doppler_hz / row_count
    # Each row starts a code period, so the rows' mean time less their mean offset from the first is a code phase.
    code_s = time_s - (row_count - 1) / 2 * signal.code_period_s
    centre_s = compute_window_start_s(sums.window, step_s) + step_s / 2
    values = {
        "cn0_dbhz": np.where(tail_count > 0, tail_cn0_dbhz / tail_count, metrics["cn0_dbhz"]),
        "sqm_skew": skew / (2 * prompt_power),
        "carrier_phase_cycles": -(phase_cycles + doppler_hz * (centre_s - time_s)),
        "code_minus_carrier_m": (code_s + phase_cycles / signal.carrier_hz) % signal.code_period_s * SPEED_OF_LIGHT_M_S,
    } | {observable: metrics[observable] for observable in ("prompt_power_db", "sqm_ratio", "quadrature_ratio")}
    is_locked = (metrics["carrier_lock"] == 1) & (row_count * signal.code_period_s >= _MIN_ROW_FRACTION * step_s)
    return {observable: np.where(is_locked, value, np.nan) for observable, value in values.items()}
