"""Convert chunks of a log into dense blocks of epochs, each preceded by a bounded history."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gnssrx.analysis.detect.arrays import Array, look_up_rows
from gnssrx.ingest.logs.record import Log, Series, concatenate_series, decode_satellite, decode_signal
from gnssrx.ingest.logs.signal_codes import get_carrier_hz
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS

HISTORY_EPOCH_COUNT = 72
MAX_BLOCK_EPOCH_COUNT = 1024

CHANNEL_OBSERVABLES = (
    "cn0_dbhz", "pseudorange_m", "carrier_phase_cycles", "loss_of_lock", "frequency_channel", "code_minus_carrier_m",
    "prompt_power_db", "sqm_ratio", "sqm_skew", "quadrature_ratio", "second_peak_delay_chips", "second_peak_power_db",
)  # fmt: skip
"""Observables of one satellite and signal. Any other is kept by its own satellite and signal codes."""

_KEY_OBSERVABLES = ("cn0_dbhz", "pseudorange_m", "second_peak_delay_chips")
_SAMPLED_OBSERVABLES = ("pseudorange_m", "carrier_phase_cycles")  # valid only at the instant of their epoch
_DOUBLE_OBSERVABLES = (*_SAMPLED_OBSERVABLES, "code_minus_carrier_m")
_MIN_UPPER_BAND_HZ = 1.5e9
_SATELLITE_CODE_COUNT = 1 << 15
_CLOCK_TOLERANCE = 0.05


class Layout:
    """The axes of channel arrays: one group per system and signal, and one slot per satellite of the system.

    A key is `satellite code << 16 | signal code`. A satellite has the same slot in every group of its system. A group
    stays when its satellites are lost, so that the power in its band is still tested.
    """

    def __init__(self, channel_keys: Array, old_group_keys: Array) -> None:
        satellites = np.unique(channel_keys >> 16)
        group_keys = np.union1d(channel_keys & 0xFF00FFFF, old_group_keys[old_group_keys != 0])
        self.group_keys = group_keys if len(group_keys) else np.zeros(1, np.int64)
        members = [satellites[satellites >> 8 == key >> 24] for key in self.group_keys]
        self.satellites = np.zeros((len(members), max(1, *map(len, members))), np.int64)
        for row, codes in zip(self.satellites, members, strict=True):
            row[: len(codes)] = codes
        keys = self.satellites << 16 | self.group_keys[:, None] & 0xFFFF
        self.keys = np.where(np.isin(keys, channel_keys), keys, 0)
        self.systems = np.array([decode_satellite(key >> 16) for key in self.group_keys.tolist()], "U1")
        self.signals = [decode_signal(key & 0xFFFF) for key in self.group_keys.tolist()]
        self.carriers_hz = get_band_centre_hz(self.group_keys)
        self.is_upper_band = self.carriers_hz > _MIN_UPPER_BAND_HZ
        self.is_same_carrier = self.carriers_hz[:, None] == self.carriers_hz
        self.is_same_band = self.is_upper_band[:, None] == self.is_upper_band
        self.is_other_system = self.systems[:, None] != self.systems

    def reduce_by_carrier(self, values: Array, reduce: Callable[[Array], Array]) -> Array:
        """Apply `reduce` to all channels of each carrier frequency, and return its result for each group."""
        carriers_hz, carrier_index = np.unique(self.carriers_hz, return_inverse=True)
        results = []
        for index in range(len(carriers_hz)):
            is_member = (carrier_index == index)[:, None] & (self.keys != 0)
            results.append(reduce(values[is_member] if is_member.any() else values[carrier_index == index][0]))
        return np.stack(results)[carrier_index]

    def format_group(self, group: int) -> str:
        return f"{self.systems[group]} {self.signals[group]}"


def get_band_centre_hz(keys: Array) -> Array:
    """Return the carrier of each key, for GLONASS that of channel 0. A key without a signal code is taken as L1."""
    return get_carrier_hz(keys >> 16, np.where(keys & 0xFFFF, keys & 0xFFFF, ord("1") << 8), 0)


def is_upper_band(keys: Array) -> Array:
    return get_band_centre_hz(keys) > _MIN_UPPER_BAND_HZ


@dataclass(frozen=True)
class EpochBlock:
    """Observables of consecutive epochs. The first `HISTORY_EPOCH_COUNT` are history, NaN before the input starts.

    Attributes:
        time_s: End of each epoch.
        gps_s: The receiver's time of each epoch, or NaN.
        layout: The axes of `channels`.
        channels: Arrays [group, slot, epoch] by observable.
        keyed: Sorted keys and an array [key, epoch] by observable, for those that are not of a channel.
    """

    time_s: Array
    gps_s: Array
    layout: Layout
    channels: dict[str, Array]
    keyed: dict[str, tuple[Array, Array]]

    @property
    def epoch_count(self) -> int:
        """The number of epochs after the history."""
        return len(self.time_s) - HISTORY_EPOCH_COUNT

    @cached_property
    def step_s(self) -> Array:
        return np.diff(self.time_s, prepend=np.nan)

    def select_current(self, values: Array, lag: int = 0, history: int = 0) -> Array:
        """Return the epochs after the history, `lag` epochs earlier, and extended back by `history` epochs."""
        end = values.shape[-1] - lag
        return values[..., end - self.epoch_count - history : end]

    def get_receiver_series(self, observable: str) -> Array:
        """Return the first series of `observable` with its history, or NaN if there is none."""
        if observable in self.keyed and len(values := self.keyed[observable][1]):
            return np.asarray(values[0])
        return np.full(len(self.time_s), np.nan)

    def select_epochs(self, start: int, stop: int) -> EpochBlock:
        """Return a view of the current epochs `start` to `stop`, with their history."""
        span = slice(start, stop + HISTORY_EPOCH_COUNT)
        return replace(
            self,
            time_s=self.time_s[span],
            gps_s=self.gps_s[span],
            channels={name: values[..., span] for name, values in self.channels.items()},
            keyed={name: (keys, values[:, span]) for name, (keys, values) in self.keyed.items()},
        )


class EpochAssembler:
    """Decimates a log to at most one epoch per `min_step_s`, and keeps the history.

    The first log epoch of each interval completes a detector epoch, which takes the latest value of every series.
    """

    def __init__(self, min_step_s: float) -> None:
        self._min_step_s = min_step_s
        self._last_interval = -np.inf
        self._pending: dict[str, Series] = {}
        history = np.full(HISTORY_EPOCH_COUNT, np.nan)
        self._previous = EpochBlock(history, history, Layout(*np.empty((2, 0), np.int64)), {}, {})

    def process(self, log: Log) -> Iterator[EpochBlock]:
        """Yield the epochs that `log` completes."""
        interval = np.floor(log.time_s / self._min_step_s + _CLOCK_TOLERANCE)
        is_closing = np.diff(interval, prepend=self._last_interval) > 0
        self._last_interval = interval[-1]
        time_s, gps_ns = log.time_s[is_closing], log.gps_ns[is_closing]
        gps_s = np.where(gps_ns == UNKNOWN_NS, np.nan, gps_ns / SECOND_NS)
        series = self._decimate(log, is_closing)
        for start in range(0, len(time_s), MAX_BLOCK_EPOCH_COUNT):
            stop = min(start + MAX_BLOCK_EPOCH_COUNT, len(time_s))
            parts = [part.take(slice(*part.epoch.searchsorted(np.array([start, stop], np.int32)))) for part in series]
            self._previous = self._build_block(time_s[start:stop], gps_s[start:stop], parts, start)
            yield self._previous

    def _decimate(self, log: Log, is_closing: Array) -> list[Series]:
        """Index the series by detector epoch, in order. Rows of an incomplete epoch wait for the next chunk."""
        detector_epoch, closed_count = (np.cumsum(is_closing) - is_closing).astype(np.int32), is_closing.sum()
        result = []
        for name in sorted({part.observable for part in log.series} | self._pending.keys()):
            series = log.gather(name)
            if np.any(series.epoch[1:] < series.epoch[:-1]):
                series = series.take(np.argsort(series.epoch, kind="stable"))
            if closed_count < len(is_closing):
                series = series.take(is_closing[series.epoch]) if name in _SAMPLED_OBSERVABLES else series
                series = series._replace(epoch=detector_epoch[series.epoch])
            if name in self._pending:
                series = concatenate_series(name, [self._pending.pop(name), series])
            pending = series.take(slice(series.epoch.searchsorted(np.int32(closed_count)), None))
            if len(pending.value):
                self._pending[name] = pending._replace(epoch=np.zeros_like(pending.epoch))
            result.append(series)
        return result

    def _build_block(self, time_s: Array, gps_s: Array, series: list[Series], first_epoch: int) -> EpochBlock:
        previous, width = self._previous, HISTORY_EPOCH_COUNT + len(time_s)
        history, column_offset = slice(-HISTORY_EPOCH_COUNT, None), HISTORY_EPOCH_COUNT - first_epoch
        parts = {part.observable: part for part in series if len(part.value)}
        is_live = np.zeros(previous.layout.keys.shape, bool)
        for name in previous.channels.keys() & _KEY_OBSERVABLES:
            is_live |= np.isfinite(previous.channels[name][..., history]).any(axis=-1)
        cells = _CellIndex([parts[name] for name in _KEY_OBSERVABLES if name in parts], previous.layout, is_live)

        channels, order = {}, np.argsort(previous.layout.keys, axis=None)
        for name in (previous.channels.keys() | parts.keys()) & set(CHANNEL_OBSERVABLES):
            dtype = np.float64 if name in _DOUBLE_OBSERVABLES else np.float32
            # The last row receives the values of channels that have neither a C/N0 nor a pseudorange.
            rows = np.full((cells.layout.keys.size + 1, width), np.nan, dtype)
            if name in previous.channels:
                old_rows = previous.channels[name][..., history].reshape(-1, HISTORY_EPOCH_COUNT)[order]
                old_keys = previous.layout.keys.ravel()[order]
                rows[:-1, :HISTORY_EPOCH_COUNT] = look_up_rows(old_keys, old_rows, cells.layout.keys.ravel())
            if part := parts.get(name):
                rows.ravel()[cells.find_rows(part) * width + column_offset + part.epoch] = part.value
            channels[name] = rows[:-1].reshape(*cells.layout.keys.shape, width)

        keyed = {}
        for name in (previous.keyed.keys() | parts.keys()) - set(CHANNEL_OBSERVABLES):
            old_keys, old_rows = previous.keyed.get(name, (np.empty(0, np.int64), np.empty((0, HISTORY_EPOCH_COUNT))))
            part = parts.get(name) or concatenate_series(name, [])
            row_keys = part.key & 0xFFFFFFFF
            keys = np.union1d(old_keys[np.isfinite(old_rows[:, history]).any(axis=1)], row_keys)
            rows = np.full((len(keys), width), np.nan)
            rows[:, :HISTORY_EPOCH_COUNT] = look_up_rows(old_keys, old_rows[:, history], keys)
            rows[keys.searchsorted(row_keys), column_offset + part.epoch] = part.value
            keyed[name] = keys, rows
        time_s, gps_s = np.append(previous.time_s[history], time_s), np.append(previous.gps_s[history], gps_s)
        return EpochBlock(time_s, gps_s, cells.layout, channels, keyed)


class _CellIndex:
    """Builds the layout of some series, and maps rows to it through lookup tables, which is faster than sorting."""

    def __init__(self, series: list[Series], old_layout: Layout, is_live: Array) -> None:
        other_keys = old_layout.keys[is_live]
        is_used = np.zeros(1 << 16, bool)
        for signal in (other_keys & 0xFFFF, *(part.signal for part in series)):
            is_used[signal] = True
        signals = np.flatnonzero(is_used)
        self._signal_offset = np.full(1 << 16, len(signals) * _SATELLITE_CODE_COUNT, np.int32)
        self._signal_offset[signals] = np.arange(len(signals)) * _SATELLITE_CODE_COUNT
        is_used = np.zeros((len(signals) + 1) * _SATELLITE_CODE_COUNT, bool)
        for part in series:
            is_used[self._signal_offset[part.signal] + part.satellite] = True
        signal_index, satellite = np.divmod(np.flatnonzero(is_used), _SATELLITE_CODE_COUNT)
        self.layout = Layout(np.union1d(other_keys, satellite << 16 | signals[signal_index]), old_layout.group_keys)
        keys = self.layout.keys.ravel()
        self._rows = np.full(len(is_used), len(keys), np.int16)
        self._rows[self._signal_offset[keys[keys != 0] & 0xFFFF] + (keys[keys != 0] >> 16)] = np.flatnonzero(keys)

    def find_rows(self, series: Series) -> Array:
        return np.asarray(self._rows[self._signal_offset[series.signal] + series.satellite], np.intp)
