"""Measurements and navigation data from blocks of tracks."""

import datetime
import math

import numpy as np

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.errors import GnssrxError
from gnssrx.core.tracks import SECOND_PEAK_DTYPE, Tracks
from gnssrx.navigation.gps_time import DAY_S, convert_datetime_to_gps_s
from gnssrx.navigation.measurements.channel_decoder import ChannelDecoder, ChannelMeasurements
from gnssrx.navigation.measurements.pseudoranges import compute_measurements
from gnssrx.navigation.measurements.transmit_time import (
    assume_week_reference,
    find_galileo_time_s,
    find_week_references,
    get_timed_frames,
    remove_unconfirmed_times,
)
from gnssrx.navigation.messages.assembly import MessageDecoder
from gnssrx.navigation.pvt.geometry import MIN_SATELLITE_COUNT
from gnssrx.navigation.systems import Systems, select_pvt_systems
from gnssrx.pipeline.positioning.measurement_set import (
    EphemerisStore,
    MeasurementSet,
    NoFixError,
    attach_navigation,
    check_navigation_files,
)
from gnssrx.receiver.signal_quality import compute_window_range, compute_window_start_s, select_early_prompt_late

type Date = datetime.date | str


class MeasurementGenerator:
    """Reduces blocks of tracks to navigation message frames and one measurement per channel and epoch.

    Args:
        step_s: The interval between epochs.
        store: Navigation files.
        date: A date within years of the recording, which resolves the week rollover.
        systems: As for `select_pvt_systems`.
        peaks: With 2, second-peak channels are included, and the receiver clock is never reset.
    """

    def __init__(
        self,
        step_s: float,
        store: EphemerisStore,
        date: Date | None = None,
        systems: Systems | None = "all",
        peaks: int = 1,
    ) -> None:
        self._step_s, self._store, self._date_gps_s = step_s, store, parse_date_gps_s(date)
        self._systems, self._peaks = systems, peaks
        self._decoders: dict[str, ChannelDecoder] = {}
        self._peak_searches = [np.empty(0, SECOND_PEAK_DTYPE)]
        self._start_s = math.inf
        self._last_block: Tracks | None = None

    def process_block(self, block: Tracks) -> None:
        """Add the next `block`."""
        self._start_s, self._last_block = block.start_s if self._last_block is None else self._start_s, block
        if self._peaks > 1:
            if block.settings.get("peaks", self._peaks) < self._peaks:
                raise GnssrxError(f"{block.source}: was tracked with one peak. Track again with peaks={self._peaks}.")
            self._peak_searches.append(block.second_peaks)
        for name, rows in block.satellites.items():
            if len(rows["time_s"]) and parse_channel_name(name)[1] < self._peaks:
                if name not in self._decoders:
                    self._decoders[name] = ChannelDecoder(name, self._step_s)
                prompt = select_early_prompt_late(rows["taps"], block.tap_offsets_chips)[1]
                self._decoders[name].process_rows(rows, prompt)

    def discard_before(self, time_s: float) -> None:
        """Drop the epochs and frames before `time_s`, which bounds memory for an endless stream."""
        self._start_s = max(self._start_s, time_s)
        self._decoders = {
            name: decoder for name, decoder in self._decoders.items() if decoder.last_row_time_s >= time_s
        }
        for decoder in self._decoders.values():
            decoder.discard_before(time_s)

    def get_measurements(self) -> MeasurementSet:
        """Return all epochs so far. `NoFixError` is raised if the time is not known yet."""
        block, channels = self._get_channels()
        near_gps_s, week_source = self._estimate_gps_time(block, channels)
        weeks = find_week_references(channels, near_gps_s)
        if len(weeks.time_s):
            week_source = f"the signal, its 1024-week era by {week_source}"
        elif near_gps_s is not None:
            weeks = assume_week_reference(near_gps_s)
        else:
            raise NoFixError(
                f"{block.source}: {block.end_s - self._start_s:.1f} s hold neither the week nor an ephemeris, which "
                "take up to 37 s of lock. Give that day's RINEX navigation file with `nav`, or a longer recording."
            )
        epochs, decoder = compute_window_range(self._start_s, block.end_s, self._step_s), MessageDecoder()
        time_s = compute_window_start_s(epochs, self._step_s)
        decoded = compute_measurements(channels, weeks, epochs, time_s, allow_clock_reset=self._peaks == 1)
        decoder.process_frames(decoded.frames)
        ranges, navigation = attach_navigation(decoded.ranges, decoder, self._store.navigation)
        check_navigation_files(block.source, ranges, self._store)
        events = sorted(decoded.events + decoder.events)
        searches = np.concatenate(self._peak_searches)
        return MeasurementSet(block.source, ranges, navigation, events, week_source, decoded.clock_segment, searches)

    def _get_channels(self) -> tuple[Tracks, list[ChannelMeasurements]]:
        """Return the last block and the selected channels. Raise `NoFixError` if none has a confirmed time of week."""
        if (block := self._last_block) is None:
            raise NoFixError("The input holds no samples.")
        if not np.isclose(block.tap_offsets_chips, 0).any():
            raise NoFixError(f"{block.source}: has no prompt tap to decode. Track again with 0 among `taps_chips`.")
        names = sorted(self._decoders)
        if names:
            systems = select_pvt_systems(self._systems, {name[0] for name in names}, block.source)
            names = [name for name in names if name[0] in systems]
        channels = remove_unconfirmed_times([self._decoders[name].get_measurements() for name in names])
        if not any(len(get_timed_frames(channel)) for channel in channels):
            has_enough = len(names) >= MIN_SATELLITE_COUNT
            reason = (
                "That takes 8 s of lock, or 15 s for Galileo."
                if has_enough
                else f"A position needs {MIN_SATELLITE_COUNT}."
            )
            raise NoFixError(
                f"{block.source}: {len(names)} satellite(s) tracked in {block.end_s - self._start_s:.1f} s, and no "
                f"time of week was confirmed. {reason} Give a longer recording, with a navigation message."
            )
        return block, channels

    def _estimate_gps_time(self, block: Tracks, channels: list[ChannelMeasurements]) -> tuple[float | None, str]:
        """Return a coarse GPS time of the recording, if there is one, and its source."""
        if self._date_gps_s is not None:
            return self._date_gps_s, "--date"
        if (galileo_time_s := find_galileo_time_s(channels)) is not None:
            return galileo_time_s, "Galileo's week number"
        # A navigation file must match the recording in any case, whereas a recorder's clock may never have been set.
        toes_s = [record.toe_gps_s for record in self._store.navigation.records]
        if toes_s and np.ptp(toes_s) < 6 * DAY_S:
            return (min(toes_s) + max(toes_s)) / 2, "the navigation file"
        if block.description.start_time:
            return convert_datetime_to_gps_s(block.description.start_time), "the recording's metadata"
        return None, "taking the latest that is not in the future (--date chooses another)"


def parse_date_gps_s(date: Date | None) -> float | None:
    """Return `date`, a date or an ISO 8601 string, as GPS seconds."""
    if date is None:
        return None
    try:
        gps_s = convert_datetime_to_gps_s(datetime.datetime.fromisoformat(str(date).strip().replace("/", "-")))
    except ValueError, OverflowError:
        gps_s = math.nan
    if not 0 <= gps_s < 200 * 365 * DAY_S:
        raise GnssrxError(f"Invalid date={date}: give a date from 1980 on, such as 2012-09-14.")
    return gps_s
