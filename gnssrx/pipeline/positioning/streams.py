"""Causal measurements from an endless stream of tracks or logs, in bounded memory."""

import math
from dataclasses import replace

from gnssrx.core.tracks import Event, Tracks
from gnssrx.ingest.logs.record import Log
from gnssrx.navigation.ephemeris import NavigationData
from gnssrx.navigation.gps_time import DAY_S
from gnssrx.navigation.measurements.channel_decoder import DOPPLER_HALF_WINDOW_S
from gnssrx.navigation.measurements.pseudoranges import ClockState, compute_measurements
from gnssrx.navigation.measurements.transmit_time import WeekReferences, assume_week_reference, find_week_references
from gnssrx.navigation.messages.assembly import MessageDecoder
from gnssrx.navigation.systems import PVT_SYSTEMS, Systems
from gnssrx.pipeline.positioning.log_measurements import extract_frames, extract_ranges
from gnssrx.pipeline.positioning.measurement_generator import MeasurementGenerator
from gnssrx.pipeline.positioning.measurement_set import (
    EphemerisStore,
    MeasurementSet,
    NoFixError,
    attach_navigation,
    check_navigation_files,
)
from gnssrx.receiver.signal_quality import compute_window_range, compute_window_start_s
from gnssrx.signals.registry import parse_systems

_HISTORY_S = 60.0


class TrackMeasurementStream(MeasurementGenerator):
    """Takes blocks through `process_block`, and returns each epoch once. Its arguments are those of its base class.

    Ephemerides, the week and the receiver clock persist between reads.
    """

    def __init__(self, store: EphemerisStore, step_s: float = 1.0) -> None:
        super().__init__(step_s, store)
        self._message_decoder = MessageDecoder()
        self._clock: ClockState | None = None
        self._weeks: WeekReferences | None = None
        self._near_gps_s: float | None = None
        self._next_epoch = 0
        self._last_frame_s: dict[str, float] = {}
        self._time_jumps: set[Event] = set()

    def process_block(self, block: Tracks) -> None:
        """Add the next `block`."""
        # A recorder's date may be wrong, and its correction by the signal must not look like a time jump.
        super().process_block(replace(block, description=replace(block.description, start_time=None)))

    def read_measurements(self) -> MeasurementSet | None:
        """Return the epochs since the previous result, or None if there are none or the time is not known."""
        try:
            return self._read_new_epochs()
        except NoFixError:
            return None
        finally:
            if self._last_block:
                self.discard_before(self._last_block.end_s - _HISTORY_S)

    def _read_new_epochs(self) -> MeasurementSet | None:
        block, channels = self._get_channels()
        if self._near_gps_s is None:
            self._near_gps_s = self._estimate_gps_time(block, channels)[0]
        if len((weeks := find_week_references(channels, self._near_gps_s)).time_s):
            self._weeks = weeks
            self._near_gps_s = self._near_gps_s or float(weeks.offset_s[0])
        elif self._weeks is None and self._near_gps_s is not None:
            self._weeks = assume_week_reference(self._near_gps_s)
        available = compute_window_range(self._start_s, block.end_s - 2 * DOPPLER_HALF_WINDOW_S, self._step_s)
        epochs = range(max(available.start, self._next_epoch), available.stop)
        if self._weeks is None or not epochs:
            return None
        time_s = compute_window_start_s(epochs, self._step_s)
        decoded = compute_measurements(channels, self._weeks, epochs, time_s, self._clock)
        if decoded.clock is None:
            return None
        if self._clock is None:  # later, a mismatch means that a spoofer has changed the date
            check_navigation_files(block.source, decoded.ranges, self._store)
        frames = [
            frame for frame in decoded.frames if frame.time_s > self._last_frame_s.get(frame.satellite, -math.inf)
        ]
        events = [event for event in decoded.events if event not in self._time_jumps]
        self._last_frame_s |= {frame.satellite: frame.time_s for frame in frames}
        self._time_jumps = set(decoded.events)
        self._message_decoder.discard_before(time_s[0])
        self._message_decoder.process_frames(frames)
        ranges, navigation = attach_navigation(decoded.ranges, self._message_decoder, self._store.navigation)
        self._clock, self._next_epoch = decoded.clock, epochs.stop
        events = sorted(events + self._message_decoder.events)
        return MeasurementSet(block.source, ranges, navigation, events, "the signal", decoded.clock_segment)


class LogMeasurementStream:
    """Takes a log in consecutive chunks. A decoded ephemeris or correction is used only after it was received.

    Args:
        store: Navigation files.
        systems: RINEX system letters, or "all". A system that the log lacks is no error.
    """

    def __init__(self, store: EphemerisStore, systems: Systems = "all") -> None:
        self._store, self._systems = store, parse_systems(systems, (*PVT_SYSTEMS, "S", "I"))
        self._message_decoder, self._logged_navigation = MessageDecoder(), NavigationData()
        self._has_checked_files = False

    def process_log(self, log: Log) -> MeasurementSet | None:
        """Return the measurements of the next chunk `log`, or None if it has no pseudoranges."""
        if not len(log.time_s):
            return None
        self._message_decoder.discard_before(log.time_s[0])
        self._message_decoder.process_frames(extract_frames(log, {*self._systems, "G"}))
        if logged_navigation := log.navigation:
            self._add_logged_navigation(logged_navigation)
        ranges = extract_ranges(log).select_systems(self._systems)
        if not len(ranges.epoch):
            return None
        if not self._has_checked_files:
            check_navigation_files(log.source, ranges, self._store)
            self._has_checked_files = True
        external = NavigationData()
        external.merge(self._logged_navigation)
        external.merge(self._store.navigation)
        ranges, navigation = attach_navigation(ranges, self._message_decoder, external, causal=True)
        return MeasurementSet(log.source, ranges, navigation, self._message_decoder.events)

    def _add_logged_navigation(self, logged: NavigationData) -> None:
        """Keep the distinct ephemerides whose toe is within a day of the most recently logged one."""
        previous = self._logged_navigation
        records = [*previous.records, *logged.records]
        self._logged_navigation = replace(previous, ephemerides=[], glonass_ephemerides=[])
        self._logged_navigation.merge(replace(logged, ephemerides=[], glonass_ephemerides=[]))
        for record in dict.fromkeys(records):
            if abs(record.toe_gps_s - records[-1].toe_gps_s) < DAY_S:
                self._logged_navigation.add_record(record)
