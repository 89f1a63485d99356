"""The GPS time at which each decoded frame was transmitted, from its time of week and the broadcast week numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.tracks import Event
from gnssrx.navigation.gps_time import WEEK_S, Floats, resolve_week, wrap_week
from gnssrx.navigation.measurements.channel_decoder import ChannelMeasurements
from gnssrx.navigation.messages.formats import MESSAGE_FORMATS

type Integers = NDArray[np.int64]

TRANSIT_TOLERANCE_S = 0.05  # transit times differ from their system's nominal value by up to 0.02 s
MAX_CLOCK_DRIFT = 2e-4

_CONFIRMATION_WINDOW_S = 61
_MIN_TIME_JUMP_S = 0.5e-3
_SOURCE_PENALTY_S = 1.0


class WeekReferences(NamedTuple):
    """When each frame with a week number was received, in order, its GPS time minus that `time_s`, and its channel."""

    time_s: Floats
    offset_s: Floats
    channel_name: NDArray[np.str_]


def assume_week_reference(start_gps_s: float) -> WeekReferences:
    """Return one reference that puts the start of the recording within half a week of `start_gps_s`."""
    return WeekReferences(np.zeros(1), np.array([start_gps_s]), np.array([""]))


def get_nominal_transit_s(satellite: str) -> float:
    return MESSAGE_FORMATS[satellite[0]].nominal_transit_s


def get_timed_frames(channel: ChannelMeasurements) -> NDArray[Any]:
    """Return the frames of `channel` that have a time of week."""
    return channel.frames[channel.frames["tow_s"] >= 0]


def remove_unconfirmed_times(channels: Sequence[ChannelMeasurements]) -> list[ChannelMeasurements]:
    """Drop each frame of `channels` whose time of week agrees with that of no other frame, of any channel."""

    def compute_offset_s(channel: ChannelMeasurements, frames: NDArray[Any]) -> Floats:
        transit_s = get_nominal_transit_s(channel.satellite) if len(frames) else 0
        return np.asarray(frames["tow_s"] + transit_s - frames["time_s"])

    timed_frames = [get_timed_frames(channel) for channel in channels]
    time_s = np.concatenate([[], *(frames["time_s"] for frames in timed_frames)])
    order = np.argsort(time_s)
    time_s, offset_s = (
        time_s[order],
        np.concatenate([[], *map(compute_offset_s, channels, timed_frames, strict=True)])[order],
    )

    def is_tow_consistent(frame_time_s: float, frame_offset_s: float) -> bool:
        window = np.searchsorted(time_s, [frame_time_s - _CONFIRMATION_WINDOW_S, frame_time_s + _CONFIRMATION_WINDOW_S])
        difference_s = wrap_week(offset_s[slice(*window)] - frame_offset_s)
        return int(np.count_nonzero(np.abs(difference_s) < TRANSIT_TOLERANCE_S)) > 1

    confirmed = []
    for channel, frames in zip(channels, timed_frames, strict=True):
        keep = channel.frames["tow_s"] < 0
        keep[~keep] = list(map(is_tow_consistent, frames["time_s"], compute_offset_s(channel, frames), strict=True))
        confirmed.append(channel._replace(frames=channel.frames[keep]))
    return confirmed


def find_galileo_time_s(channels: Sequence[ChannelMeasurements]) -> float | None:
    """Return the start of the first week that a Galileo channel broadcast. Its twelve bits have no rollover to 2078."""
    weeks = np.concatenate([[], *(channel.frames["week"] for channel in channels if channel.satellite[0] == "E")])
    return float(weeks[weeks >= 0][0] * WEEK_S) if np.any(weeks >= 0) else None


def find_week_references(channels: Sequence[ChannelMeasurements], near_gps_s: float | None) -> WeekReferences:
    """Collect the week numbers in the frames of `channels`. `near_gps_s` resolves their rollover."""
    frames_by_channel = [channel.frames[channel.frames["week"] >= 0] for channel in channels]
    names = np.repeat([channel.name for channel in channels], list(map(len, frames_by_channel)))
    order = np.argsort((frames := np.concatenate(frames_by_channel))["time_s"])
    frames = frames[order]
    broadcast_weeks, week_index = np.unique(frames["week"], return_inverse=True)
    weeks = np.array([resolve_week(week, near_gps_s) for week in broadcast_weeks.tolist()])[week_index]
    return WeekReferences(frames["time_s"], weeks * WEEK_S + frames["tow_s"] - frames["time_s"], names[order])


def compute_frame_gps_s(channel_name: str, frames: NDArray[Any], weeks: WeekReferences) -> Integers:
    """Return the transmit time of the timed `frames` of `channel_name`.

    The week is that of the previous or the next of `weeks`, whichever fits the time of week. The channel's own
    references have priority over those of its system, and those over others, since a spoofer may send another date.
    """
    sources = [weeks.channel_name == channel_name, weeks.channel_name.astype("U1") == channel_name[0], slice(None)]
    offsets_s, costs_s = [], []
    for rank, source in enumerate(sources):
        if len(time_s := weeks.time_s[source]):
            following = np.searchsorted(time_s, frames["time_s"])
            candidates_s = weeks.offset_s[source][np.stack([following - 1, following]).clip(0, len(time_s) - 1)]
            difference_s = wrap_week(frames["tow_s"] - frames["time_s"] - candidates_s)
            offsets_s.append(candidates_s + difference_s)
            costs_s.append(np.abs(difference_s) + rank * _SOURCE_PENALTY_S)
    offset_s = np.take_along_axis(np.vstack(offsets_s), np.vstack(costs_s).argmin(axis=0)[None], axis=0)[0]
    return np.asarray(np.round(offset_s + frames["time_s"]), np.int64)


def find_time_jumps(satellite: str, frames: NDArray[Any], gps_s: Integers, origin_ms: Integers) -> list[Event]:
    """Return an event for each of the timed `frames` of `satellite` whose time does not follow from the previous one.

    Within a run, code periods are counted exactly, and `origin_ms`, the transmit time of row 0, is constant. Across a
    gap, the frames' times `gps_s` are compared with the sample clock.
    """
    elapsed_s, is_same_run = np.diff(frames["time_s"]), np.diff(frames["run"]) == 0
    jump_s = np.where(is_same_run, np.diff(origin_ms) / 1e3, np.diff(gps_s) - elapsed_s)
    is_jump = np.abs(jump_s) > _MIN_TIME_JUMP_S + np.where(is_same_run, 0, elapsed_s * MAX_CLOCK_DRIFT)
    return [
        Event(float(time_s), f"time of week jumped by {size_s:+.3f} s", satellite)
        for time_s, size_s in zip(frames["time_s"][1:][is_jump], jump_s[is_jump], strict=True)
    ]
