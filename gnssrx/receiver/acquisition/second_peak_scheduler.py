"""When to search for second peaks: rarely on a steady sky, and every second while something changes."""

import itertools
import math
import statistics
from collections.abc import Sequence

from gnssrx.receiver.acquisition.scheduler import (
    BACKGROUND_INTERVAL_CHUNKS,
    ROUTINE_REVIEW_CHUNKS,
    convert_to_tracked_signal,
)
from gnssrx.receiver.acquisition.second_peaks import SecondPeak, acquire_second_peak, survey_second_peaks
from gnssrx.receiver.acquisition.snapshot import Snapshot
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import CHUNKS_PER_S
from gnssrx.receiver.thread_pool import ThreadPool
from gnssrx.receiver.tracking.channel_pool import ChannelStatus

_ALERT_CHUNKS = 10 * CHUNKS_PER_S
_POWER_CHANGE_DB, _CN0_CHANGE_DB = 0.5, 1.5


class SecondPeakScheduler:
    def __init__(self, threads: ThreadPool, *, acquires: bool) -> None:
        self._threads, self._acquires = threads, acquires
        self._survey_chunk, self._alert_end_chunk = ROUTINE_REVIEW_CHUNKS // 2 - BACKGROUND_INTERVAL_CHUNKS, 0
        self._power, self._cn0_dbhz = 0.0, dict[str, float]()
        self._turns = itertools.count()
        self.next_chunk = CHUNKS_PER_S
        """The chunk at which a review is needed even if every channel is locked."""

    def review(
        self, chunk: int, snapshot: Snapshot, channels: Sequence[ChannelStatus], power: float
    ) -> tuple[dict[str, SecondPeak], list[Acquisition]]:
        """Return the survey by satellite if one is due, and the second peaks to start tracking."""
        first_peaks = {
            each.channel_id.satellite: each for each in channels if each.has_locked and not each.channel_id.peak_index
        }
        if self._has_changed(first_peaks, power):
            self._alert_end_chunk = chunk + _ALERT_CHUNKS
        peaks, acquisitions = {}, []
        if chunk >= self._survey_chunk + self._get_interval_chunks(chunk):
            peaks = survey_second_peaks(snapshot, list(map(convert_to_tracked_signal, first_peaks.values())))
            self._survey_chunk, self._power = chunk, power
            self._cn0_dbhz = {name: each.cn0_dbhz for name, each in first_peaks.items()}
            found = {name for name, peak in peaks.items() if not math.isnan(peak.delay_chips)}
            if found:
                self._alert_end_chunk = chunk + _ALERT_CHUNKS
            if self._acquires:
                acquisitions = self._acquire(chunk, snapshot, channels, found)
        self.next_chunk = self._survey_chunk + self._get_interval_chunks(chunk)
        return peaks, acquisitions

    def _get_interval_chunks(self, chunk: int) -> int:
        if chunk < self._alert_end_chunk:
            return CHUNKS_PER_S
        return ROUTINE_REVIEW_CHUNKS if self._acquires and self._power else BACKGROUND_INTERVAL_CHUNKS

    def _has_changed(self, channels: dict[str, ChannelStatus], power: float) -> bool:
        changes_db = [
            abs(each.cn0_dbhz - self._cn0_dbhz[name]) for name, each in channels.items() if name in self._cn0_dbhz
        ]
        has_power_changed = power and self._power and abs(10 * math.log10(power / self._power)) > _POWER_CHANGE_DB
        return bool(has_power_changed or (changes_db and statistics.median(changes_db) > _CN0_CHANGE_DB))

    def _acquire(
        self, chunk: int, snapshot: Snapshot, channels: Sequence[ChannelStatus], found: set[str]
    ) -> list[Acquisition]:
        """Cancellation costs too much to run for every satellite on a steady sky, so they take turns."""
        paired = {each.channel_id.satellite for each in channels if each.channel_id.peak_index and each.unlocked_s < 1}
        unpaired = [
            convert_to_tracked_signal(each)
            for each in channels
            if each.locked and not each.channel_id.peak_index and each.channel_id.satellite not in paired
        ]
        if unpaired and not (found or paired or chunk < self._alert_end_chunk):
            unpaired = [unpaired[next(self._turns) % len(unpaired)]]
        acquisitions = self._threads.map_in_parallel(lambda tracked: acquire_second_peak(snapshot, tracked), unpaired)
        if any(acquisitions):
            self._alert_end_chunk = chunk + _ALERT_CHUNKS
        return list(filter(None, acquisitions))
