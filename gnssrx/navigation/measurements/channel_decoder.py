"""Decode frames from one channel's prompt correlator, and interpolate code phase, carrier phase and Doppler at epochs.

A run is a sequence of consecutive code periods. An arc is a part of a run with one lock state. Rows are numbered from
the channel's first, and a run or an arc is identified by the number of its first row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.tracks import Rows
from gnssrx.navigation.messages.formats import MESSAGE_FORMATS
from gnssrx.navigation.messages.framing import FRAME_DTYPE
from gnssrx.navigation.messages.symbol_sync import find_symbols
from gnssrx.signals.registry import get_signal

CHANNEL_FRAME_DTYPE = np.dtype([*FRAME_DTYPE.descr, ("time_s", "f8"), ("run", "i8"), ("arc", "i8")])
OBSERVATION_DTYPE = np.dtype(
    [(name, "i8") for name in ("epoch", "row", "run", "arc")]
    + [(name, "f8") for name in ("code_phase_s", "phase_cycles", "doppler_hz", "cn0_dbhz")]
)
"""A channel's state at an epoch, which is `code_phase_s` of transmit time after the start of the period `row`."""

DOPPLER_HALF_WINDOW_S = 0.1

_PERIOD_TOLERANCE_S = 1e-6
_PULL_IN_S = 0.5  # the DLL is still converging when the PLL locks
# Rows are finalised in fixed chunks, so that results do not depend on the block size. A subframe fits in the lookahead.
_LOOKBACK_S, _CHUNK_S, _LOOKAHEAD_S = 2, 40, 8


class ChannelMeasurements(NamedTuple):
    """One channel's frames (`CHANNEL_FRAME_DTYPE`) and its observations at epochs in lock (`OBSERVATION_DTYPE`)."""

    name: str
    satellite: str
    peak_index: int
    frames: NDArray[Any]
    observations: NDArray[Any]


class ChannelDecoder:
    """Processes the rows of the channel `name` in blocks, and buffers under a minute. Epoch k is at k * `step_s`."""

    def __init__(self, name: str, step_s: float) -> None:
        self._satellite, self._peak_index = parse_channel_name(name)
        self._name, self._signal, self._step_s = name, get_signal(name), step_s
        self._message_format = MESSAGE_FORMATS.get(self._signal.system)
        self._finalised: list[ChannelMeasurements] = []
        self._buffer: list[tuple[NDArray[Any], ...]] = []
        self._first_row = self._finalised_row_count = self._row_count = self._first_run = self._first_arc = 0

    def process_rows(self, rows: Rows, prompt: NDArray[Any]) -> None:
        """Add the channel's next `rows`. `prompt` carries the data symbols, unless `rows` has `data_prompt`."""
        in_phase, locked = np.nan_to_num(rows.get("data_prompt", prompt).real), rows["locked"].astype(bool)
        self._buffer.append((rows["time_s"], in_phase, locked, rows["carrier_phase_cycles"], rows["cn0_dbhz"]))
        self._row_count += len(prompt)
        lookback, chunk, lookahead = map(self._count_periods, (_LOOKBACK_S, _CHUNK_S, _LOOKAHEAD_S))
        while self._row_count >= (end_row := self._finalised_row_count + chunk) + lookahead:
            columns = self._merge_buffer()
            window = [column[: end_row + lookahead - self._first_row] for column in columns]
            measurements, run_ids, arc_ids = self._decode_window(window, end_row)
            self._finalised.append(measurements)
            first_row = end_row - lookback
            self._buffer = [tuple(column[first_row - self._first_row :] for column in columns)]
            self._first_run, self._first_arc = (int(ids[_find_interval(ids, first_row)]) for ids in (run_ids, arc_ids))
            self._first_row, self._finalised_row_count = first_row, end_row

    def get_measurements(self) -> ChannelMeasurements:
        """Return the frames and observations of all rows so far."""
        parts = [*self._finalised, self._decode_window(self._merge_buffer(), self._row_count)[0]]
        return parts[0]._replace(
            frames=np.concatenate([part.frames for part in parts]),
            observations=np.concatenate([part.observations for part in parts]),
        )

    def discard_before(self, time_s: float) -> None:
        """Drop the finalised chunks that end before `time_s`."""
        self._finalised = [
            part
            for part in self._finalised
            if np.any(part.observations["epoch"] * self._step_s >= time_s) or np.any(part.frames["time_s"] >= time_s)
        ]

    @property
    def last_row_time_s(self) -> float:
        return float(self._buffer[-1][0][-1])

    def _count_periods(self, duration_s: float) -> int:
        return max(round(duration_s / self._signal.code_period_s), 1)

    def _merge_buffer(self) -> list[NDArray[Any]]:
        if len(self._buffer) > 1:
            self._buffer = [tuple(map(np.concatenate, zip(*self._buffer, strict=True)))]
        return list(self._buffer[0])

    def _find_frames(self, time_s: NDArray[Any], in_phase: NDArray[Any], run_starts: NDArray[Any]) -> NDArray[Any]:
        parts = [np.empty(0, FRAME_DTYPE)]
        if self._message_format:
            for start, end in zip(run_starts[:-1].tolist(), run_starts[1:].tolist(), strict=True):
                symbol_rows, soft_symbols = find_symbols(in_phase[start:end], self._signal.symbol_periods)
                parts.append(self._message_format.find_frames(symbol_rows + start, soft_symbols))
        found = np.concatenate(parts)
        frames = np.zeros(len(found), CHANNEL_FRAME_DTYPE)
        frames[list(FRAME_DTYPE.names or ())], frames["time_s"] = found, time_s[found["row"]]
        return frames

    def _decode_window(
        self, window: list[NDArray[Any]], end_row: int
    ) -> tuple[ChannelMeasurements, NDArray[Any], NDArray[Any]]:
        """Return the measurements of the rows before `end_row` that are not finalised, and the run and arc IDs."""
        time_s, in_phase, locked, phase, cn0_dbhz = window
        is_gap = np.abs(np.diff(time_s) - self._signal.code_period_s) > _PERIOD_TOLERANCE_S
        run_starts, arc_starts = (
            np.concatenate([[0], np.flatnonzero(is_break) + 1, [len(time_s)]])
            for is_break in (is_gap, is_gap | (locked[1:] != locked[:-1]))
        )
        run_ids = np.append(self._first_run, run_starts[1:] + self._first_row)
        arc_ids = np.append(self._first_arc, arc_starts[1:] + self._first_row)

        def assign_ids(records: NDArray[Any]) -> NDArray[Any]:
            records["run"] = run_ids[_find_interval(run_starts, records["row"])]
            records["arc"] = arc_ids[_find_interval(arc_starts, records["row"])]
            records["row"] += self._first_row
            return records[(records["row"] >= self._finalised_row_count) & (records["row"] < end_row)]

        epoch = np.arange(np.ceil(time_s[0] / self._step_s), np.ceil(time_s[-1] / self._step_s))
        row = _find_interval(time_s, epoch * self._step_s).clip(0)
        run_age = row + self._first_row - run_ids[_find_interval(run_starts, row)]
        arc = _find_interval(arc_starts, row)
        is_usable = locked[row] & (row + 1 < arc_starts[arc + 1]) & (run_age >= self._count_periods(_PULL_IN_S))
        epoch, row, arc = epoch[is_usable], row[is_usable], arc[is_usable]
        fraction = (epoch * self._step_s - time_s[row]) / (time_s[row + 1] - time_s[row])
        observations = np.zeros(len(row), OBSERVATION_DTYPE)
        observations["epoch"], observations["row"], observations["cn0_dbhz"] = epoch, row, cn0_dbhz[row]
        observations["code_phase_s"] = fraction * self._signal.code_period_s
        observations["phase_cycles"] = phase[row] + fraction * (phase[row + 1] - phase[row])
        # The slope of the carrier phase is much less noisy than the NCO frequency.
        half_window = self._count_periods(DOPPLER_HALF_WINDOW_S)
        first, last = (
            np.maximum(row - half_window, arc_starts[arc]),
            np.minimum(row + half_window, arc_starts[arc + 1] - 1),
        )
        observations["doppler_hz"] = (phase[last] - phase[first]) / (time_s[last] - time_s[first])
        frames = assign_ids(self._find_frames(time_s, in_phase, run_starts))
        observations = assign_ids(observations)
        return (
            ChannelMeasurements(self._name, self._satellite, self._peak_index, frames, observations),
            run_ids,
            arc_ids,
        )


def _find_interval(starts: NDArray[Any], values: Any) -> NDArray[np.intp]:
    return np.asarray(np.searchsorted(starts, values, side="right") - 1)
