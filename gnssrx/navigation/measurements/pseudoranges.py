"""Pseudorange, carrier phase and Doppler of decoded channels at common epochs.

A frame's time of week gives the transmit time of one code period. Counting periods extends it in both directions.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.core.tracks import Event
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, Floats
from gnssrx.navigation.measurements.channel_decoder import ChannelMeasurements
from gnssrx.navigation.measurements.record import RangeMeasurements, build_range_measurements
from gnssrx.navigation.measurements.transmit_time import (
    MAX_CLOCK_DRIFT,
    TRANSIT_TOLERANCE_S,
    Integers,
    WeekReferences,
    compute_frame_gps_s,
    find_time_jumps,
    get_nominal_transit_s,
    get_timed_frames,
)
from gnssrx.navigation.messages.assembly import ReceivedFrame
from gnssrx.navigation.messages.formats import MESSAGE_FORMATS
from gnssrx.signals.registry import get_signal

_MILLISECOND_NS = 1_000_000


class ClockState(NamedTuple):
    """The receiver clock at the last epoch with measurements, `time_s`.

    It reads `origin_ms` plus `time_s`. The satellites indicated an origin of `observed_origin_ms`, which differs by the
    accumulated drift. `segment` counts the clock resets.
    """

    time_s: float
    observed_origin_ms: int
    origin_ms: int
    segment: int


class DecodedMeasurements(NamedTuple):
    """`clock_segment` has one entry per epoch. `clock` is None if no epoch has a pseudorange."""

    ranges: RangeMeasurements
    frames: list[ReceivedFrame]
    events: list[Event]
    clock_segment: Integers
    clock: ClockState | None


class _ChannelRows(NamedTuple):
    """`transmit_ms` is the transmit time of each observation's code period, and `receive_ms` adds the nominal transit
    time. Both are -1 for a signal with no decoded time. The carrier phase is continuous within one `phase_segment`.
    """

    observations: NDArray[Any]
    transmit_ms: Integers
    receive_ms: Integers
    phase_segment: Integers


def compute_measurements(
    channels: Sequence[ChannelMeasurements],
    weeks: WeekReferences,
    epochs: range,
    time_s: Floats,
    clock: ClockState | None = None,
    *,
    allow_clock_reset: bool = True,
) -> DecodedMeasurements:
    """Form the measurements of `channels`. The receiver clock is the sample clock, reset when most satellites jump.

    Args:
        channels: The result of `remove_unconfirmed_times`.
        weeks: At least one reference for the week number.
        epochs: The epochs to return.
        time_s: The time of each of `epochs`.
        clock: The state after the previous epochs of a stream.
        allow_clock_reset: If false, a time jump of the satellites shows in the pseudoranges instead.
    """
    frames, events, parts = [], [], []
    for channel in channels:
        in_range = (channel.observations["epoch"] >= epochs.start) & (channel.observations["epoch"] < epochs.stop)
        observations, timed = channel.observations[in_range], get_timed_frames(channel)
        if len(timed):
            gps_s = compute_frame_gps_s(channel.name, timed, weeks)
            period_ms = round(get_signal(channel.satellite).code_period_s * 1e3)
            origin_ms = 1000 * gps_s - period_ms * timed["row"]
            events += find_time_jumps(channel.satellite, timed, gps_s, origin_ms)
            frames += _list_complete_frames(channel, timed, gps_s)
            parts.append(_assign_transmit_times(channel.satellite, observations, timed, origin_ms, period_ms))
        else:
            observations = observations[:0] if channel.satellite[0] in MESSAGE_FORMATS else observations
            unknown_ms = np.full(len(observations), -1)
            parts.append(_ChannelRows(observations, unknown_ms, unknown_ms, observations["arc"]))
    channel_index = np.repeat(np.arange(len(parts)), [len(part.observations) for part in parts])
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0]["epoch"], kind="stable")
    rows, channel_index = _ChannelRows(*(column[order] for column in columns)), channel_index[order]
    observations, is_timed = rows.observations, rows.transmit_ms >= 0
    epoch = observations["epoch"] - epochs.start
    clock_rows = np.flatnonzero(is_timed)
    if not allow_clock_reset:
        clock_rows = clock_rows[epoch[clock_rows] == epoch[clock_rows].min(initial=len(time_s))]
    gps_ns, clock_segment, clock = _compute_receiver_clock(
        time_s, epoch[clock_rows], rows.receive_ms[clock_rows], clock
    )
    transit_s = (gps_ns[epoch] - rows.transmit_ms * _MILLISECOND_NS) / SECOND_NS - observations["code_phase_s"]
    transit_s = np.where(is_timed, transit_s, np.nan)
    # RINEX phase grows with range. An integer number of cycles aligns the start of each segment with the code.
    segment_key = rows.phase_segment * len(channels) + channel_index
    _, first_rows, segment_index = np.unique(segment_key, return_index=True, return_inverse=True)
    carrier_hz = np.array([get_signal(channel.satellite).carrier_hz for channel in channels])[channel_index]
    ambiguity_cycles = np.round(np.nan_to_num(transit_s) * carrier_hz + observations["phase_cycles"])
    ranges = build_range_measurements(
        time_s,
        gps_ns,
        epoch,
        np.array([channel.satellite for channel in channels])[channel_index],
        SPEED_OF_LIGHT_M_S * transit_s,
        carrier_phase_cycles=ambiguity_cycles[first_rows][segment_index] - observations["phase_cycles"],
        doppler_hz=observations["doppler_hz"],
        cn0_dbhz=observations["cn0_dbhz"],
        slipped=first_rows[segment_index] == np.arange(len(epoch)),
        peak_index=np.array([channel.peak_index for channel in channels])[channel_index],
    )
    return DecodedMeasurements(ranges, sorted(frames, key=lambda frame: frame.time_s), events, clock_segment, clock)


def _list_complete_frames(channel: ChannelMeasurements, timed: NDArray[Any], gps_s: Integers) -> list[ReceivedFrame]:
    complete = channel.frames[channel.frames["complete"]]
    near_gps_s = gps_s[np.searchsorted(timed["row"], complete["row"]).clip(None, len(timed) - 1)]
    columns = complete["time_s"].tolist(), near_gps_s.tolist(), complete["words"].tolist()
    return [ReceivedFrame(channel.satellite, *values, channel.peak_index) for values in zip(*columns, strict=True)]


def _assign_transmit_times(
    satellite: str, observations: NDArray[Any], frames: NDArray[Any], origin_ms: Integers, period_ms: int
) -> _ChannelRows:
    """Time each observation by the previous frame of its arc, or else the next, and drop those that have none.

    An arc with no frame is kept if the frames before and after it are in one run and agree.
    """
    next_index = np.searchsorted(frames["row"], observations["row"], side="right")
    previous, following = (next_index - 1).clip(0), next_index.clip(None, len(frames) - 1)
    is_bridged = (previous != following) & (frames["run"][previous] == frames["run"][following])
    is_bridged &= origin_ms[previous] == origin_ms[following]
    cases = [
        frames["arc"][previous] == observations["arc"],
        frames["arc"][following] == observations["arc"],
        is_bridged,
    ]
    frame_index = np.select(cases, [previous, following, previous], -1)
    observations, frame_index = observations[frame_index >= 0], frame_index[frame_index >= 0]
    inverted = frames["inverted"][frame_index]
    observations["phase_cycles"] += inverted / 2  # the preamble resolves the Costas loop's half-cycle ambiguity
    phase_segment = np.cumsum(np.diff([observations["arc"], inverted, origin_ms[frame_index]], prepend=-1).any(axis=0))
    transmit_ms = origin_ms[frame_index] + period_ms * observations["row"]
    return _ChannelRows(
        observations, transmit_ms, transmit_ms + round(1e3 * get_nominal_transit_s(satellite)), phase_segment
    )


def _compute_receiver_clock(
    time_s: Floats, epoch: Integers, receive_ms: Integers, clock: ClockState | None
) -> tuple[Integers, Integers, ClockState | None]:
    """Return the clock reading and segment at each epoch, following the median satellite, and the final state."""
    measured, first_rows, counts = np.unique(epoch, return_index=True, return_counts=True)
    median_ms = receive_ms[np.lexsort((receive_ms, epoch))][first_rows + counts // 2]
    observed_ms = median_ms - np.round(1e3 * time_s[measured]).astype(np.int64)
    if clock is None:
        if not len(measured):
            return np.full(len(time_s), UNKNOWN_NS), np.zeros(len(time_s), np.int64), None
        clock = ClockState(time_s[measured[0]], observed_ms[0], observed_ms[0], 0)
    tolerance_ms = 1e3 * (TRANSIT_TOLERANCE_S + MAX_CLOCK_DRIFT * np.diff(time_s[measured], prepend=clock.time_s))
    is_reset = np.abs(np.diff(observed_ms, prepend=clock.observed_origin_ms)) > tolerance_ms
    reset_count = np.searchsorted(measured[is_reset], np.arange(len(time_s)), side="right")
    origin_ms, segment = np.append(clock.origin_ms, observed_ms[is_reset])[reset_count], clock.segment + reset_count
    if len(measured):
        clock = ClockState(time_s[measured[-1]], observed_ms[-1], origin_ms[-1], segment[-1])
    return origin_ms * _MILLISECOND_NS + np.round(time_s * SECOND_NS).astype(np.int64), segment, clock
