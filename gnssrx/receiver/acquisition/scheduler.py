"""When to search, and for what. Everything follows the chunk count, so a pipe and a file get the same searches."""

import itertools
import math
import statistics
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from gnssrx.core.channel import ChannelId
from gnssrx.receiver.acquisition.fft_search import LONG_INTEGRATION, SHORT_INTEGRATION
from gnssrx.receiver.acquisition.refinement import verify_and_refine_candidate
from gnssrx.receiver.acquisition.second_peaks import TrackedSignal
from gnssrx.receiver.acquisition.sky_search import (
    FAR_MEDIUM,
    FAR_SHORT,
    NEAR_LONG,
    NEAR_SHORT,
    DopplerPrior,
    SearchConfig,
    find_satellites,
    group_by_signal,
    predict_dopplers,
)
from gnssrx.receiver.acquisition.snapshot import Snapshot
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import CHUNKS_PER_S
from gnssrx.receiver.thread_pool import SINGLE_THREAD, ThreadPool
from gnssrx.receiver.tracking.batch import REVIEW_CHUNKS
from gnssrx.receiver.tracking.channel_pool import DOPPLER_MATCH_TOLERANCE_HZ, ChannelStatus
from gnssrx.signals.registry import get_signal

ROUTINE_REVIEW_CHUNKS = 2 * CHUNKS_PER_S  # also how long a background search may run beside the tracking
BACKGROUND_INTERVAL_CHUNKS = 8 * CHUNKS_PER_S
_COLD_START_HOLDOFF_CHUNKS = 5 * CHUNKS_PER_S  # between two fresh starts, however often the power changes
# In each background search. A signal with a pilot costs the most, and a geostationary satellite never rises.
_LONG_SEARCHES_PER_SIGNAL, _ROTATED_SHORT_SEARCHES = 2, 6
_PILOT_LONG_INTERVAL_CHUNKS = 3 * BACKGROUND_INTERVAL_CHUNKS
_MAX_GEO_DOPPLER_HZ = 1e3
_REACQUISITION_DELAY_S, _REACQUISITION_TIMEOUT_S = 0.2, 600
_SIDE_LOBE_LEAD_DB = 12
_FALSE_LOCK_FALSE_ALARM = 0.1


class _LastLock(NamedTuple):
    doppler_hz: float
    chunk: int


@dataclass
class SearchResults:
    """The channels to start or restart from this chunk, and those that follow interference."""

    acquisitions: list[Acquisition] = field(default_factory=list)
    false_locks: list[ChannelId] = field(default_factory=list)


def convert_to_tracked_signal(channel: ChannelStatus) -> TrackedSignal:
    return TrackedSignal(
        channel.channel_id.satellite, channel.start_s, channel.doppler_hz, channel.code_bias_chips_s, channel.cn0_dbhz
    )


def _search_sky(
    snapshot: Snapshot, short: list[DopplerPrior], long: list[DopplerPrior], bias_chips_s: float, threads: ThreadPool
) -> list[Acquisition]:
    found = find_satellites(snapshot, short, SHORT_INTEGRATION, bias_chips_s, threads)
    return found + find_satellites(snapshot, long, LONG_INTEGRATION, bias_chips_s, threads)


class AcquisitionScheduler:
    """Reacquires lost satellites near their last Doppler, and searches the rest of the sky for rising ones."""

    def __init__(self, satellites: Sequence[str], threads: ThreadPool) -> None:
        self._threads, self._names = threads, group_by_signal(satellites)
        self._long_turns = {signal: itertools.cycle(names) for signal, names in self._names.items()}
        self._short_turns = {signal: itertools.cycle(names) for signal, names in self._names.items()}
        self._last_locks: dict[str, _LastLock] = {}
        self._code_bias_chips_s: float | None = None
        self._background: Future[list[Acquisition]] | None = None
        self._background_chunk = 0
        self._stable_power, self._stable_since_chunk, self._has_power_changed = 0.0, 0, False
        self.is_busy = True
        """Whether the next review is needed even if every channel is locked."""

    def update_power(self, chunk: int, power: float) -> None:
        """A jammer that stops, or samples that begin, may uncover satellites: search as thoroughly as at the start."""
        is_allowed = chunk - self._stable_since_chunk >= _COLD_START_HOLDOFF_CHUNKS or not self._stable_power
        if chunk <= REVIEW_CHUNKS and power:
            self._stable_power = power
        elif is_allowed and not self._stable_power / 2 <= power <= 2 * self._stable_power:
            self._stable_since_chunk, self._stable_power, self._has_power_changed = chunk, power, True

    def get_due_cold_start_searches(self, chunk: int) -> list[SearchConfig]:
        """Return what to try while nothing is locked. The costly searches grow rarer while nothing changes."""
        age_s, remainder = divmod(chunk - self._stable_since_chunk, CHUNKS_PER_S)
        if remainder:
            return []
        is_offset_unknown = not self._last_locks  # an oscillator that was found once does not jump
        is_due = {
            NEAR_SHORT: True,
            NEAR_LONG: age_s in (2, 6) or age_s % 20 == 0,
            FAR_SHORT: (is_offset_unknown or age_s > 0) and (age_s == 8 or age_s % 90 == 0),
            FAR_MEDIUM: is_offset_unknown and age_s % 600 == 1,
        }
        return [config for config, due in is_due.items() if due]

    def record_acquisitions(self, chunk: int, acquisitions: Sequence[Acquisition]) -> None:
        self._last_locks |= {each.satellite: _LastLock(each.doppler_hz, chunk) for each in acquisitions}

    def review(self, chunk: int, snapshot: Snapshot, channels: Sequence[ChannelStatus]) -> SearchResults:
        """Run the searches that are due at `chunk`, a multiple of `REVIEW_CHUNKS`."""
        results = SearchResults(false_locks=self._find_false_locks(snapshot, channels))
        first_peaks = {each.channel_id.satellite: each for each in channels if not each.channel_id.peak_index}
        locked = {
            name: each
            for name, each in first_peaks.items()
            if each.locked and each.channel_id not in results.false_locks
        }
        self._last_locks |= {name: _LastLock(each.held_doppler_hz, chunk) for name, each in locked.items()}
        if locked:
            self._code_bias_chips_s = statistics.median(each.code_bias_chips_s for each in locked.values())
        if self._background and chunk >= self._background_chunk + ROUTINE_REVIEW_CHUNKS:
            self.record_acquisitions(chunk, self._background.result())
            self._background = None
        if locked and (self._has_power_changed or chunk % BACKGROUND_INTERVAL_CHUNKS == ROUTINE_REVIEW_CHUNKS):
            results.acquisitions += self._search_for_new_satellites(chunk, snapshot, first_peaks, locked)

        self._last_locks = {
            name: last
            for name, last in self._last_locks.items()
            if chunk - last.chunk < _REACQUISITION_TIMEOUT_S * CHUNKS_PER_S
        }
        self.is_busy = not locked or len(locked) < len(self._last_locks)
        busy = {name for name, each in first_peaks.items() if each.unlocked_s < _REACQUISITION_DELAY_S}
        priors = self._get_reacquisition_priors(chunk, busy | {each.satellite for each in results.acquisitions})
        # After dropped samples, a lock that has become far weaker may sit on a side lobe of its own code.
        suspects = {name: each for name, each in locked.items() if each.has_fallen}
        priors += [DopplerPrior(name, each.doppler_hz - 100, each.doppler_hz + 100) for name, each in suspects.items()]
        for found in find_satellites(snapshot, priors, LONG_INTEGRATION, self._code_bias_chips_s, self._threads):
            suspect = suspects.get(found.satellite)
            if not suspect or (
                found.cn0_dbhz > suspect.cn0_dbhz + _SIDE_LOBE_LEAD_DB
                and abs(found.doppler_hz - suspect.doppler_hz) < DOPPLER_MATCH_TOLERANCE_HZ
            ):
                results.acquisitions.append(found)
        return results

    def _find_false_locks(self, snapshot: Snapshot, channels: Sequence[ChannelStatus]) -> list[ChannelId]:
        """CW interference on a spectral line of the code passes the lock detector, but carries no data and no peak."""
        false_locks = []
        for channel in channels:
            if channel.has_constant_data and math.isclose(snapshot.duration_s, 1 / CHUNKS_PER_S, rel_tol=0.01):
                periods = snapshot.get_periods(get_signal(channel.channel_id.satellite))
                candidate = convert_to_tracked_signal(channel).locate(periods)
                if not verify_and_refine_candidate(
                    periods, candidate, self._code_bias_chips_s, _FALSE_LOCK_FALSE_ALARM
                ):
                    false_locks.append(channel.channel_id)
        return false_locks

    def _get_reacquisition_priors(self, chunk: int, excluded: set[str]) -> list[DopplerPrior]:
        priors = []
        for name, (doppler_hz, last_chunk) in self._last_locks.items():
            lost_s = (chunk - last_chunk) / CHUNKS_PER_S
            interval_chunks = REVIEW_CHUNKS * (1 if lost_s < 5 else 6 if get_signal(name).has_pilot else 3)
            if name not in excluded and chunk % interval_chunks == 0:
                half_range_hz = min(200 + 250 * lost_s, 900)
                priors.append(DopplerPrior(name, doppler_hz - half_range_hz, doppler_hz + half_range_hz))
        return priors

    def _search_for_new_satellites(
        self, chunk: int, snapshot: Snapshot, active: dict[str, ChannelStatus], locked: dict[str, ChannelStatus]
    ) -> list[Acquisition]:
        """Search at once after a change in power, and otherwise in the background, for a later review to collect."""
        # One long search misses one satellite in five at 33 dB-Hz, so the first signal gets a second at the start.
        is_thorough = self._has_power_changed or chunk - self._stable_since_chunk < BACKGROUND_INTERVAL_CHUNKS
        short_names, long_names = list[str](), list[str]()
        for index, (signal, names) in enumerate(self._names.items()):
            missing = [name for name in names if name not in active]
            if is_thorough and not signal.has_pilot and (self._has_power_changed or index == 0):
                long_names += missing
                continue
            is_pilot_due = chunk % _PILOT_LONG_INTERVAL_CHUNKS >= 2 * BACKGROUND_INTERVAL_CHUNKS
            long_count = min(int(is_pilot_due) if signal.has_pilot else _LONG_SEARCHES_PER_SIGNAL, len(missing))
            is_rotated = not self._has_power_changed and (
                signal.has_pilot or signal.max_doppler_hz <= _MAX_GEO_DOPPLER_HZ
            )
            short_count = min(_ROTATED_SHORT_SEARCHES, len(missing)) if is_rotated else len(missing)
            long_names += itertools.islice(filter(missing.__contains__, self._long_turns[signal]), long_count)
            short_names += itertools.islice(filter(missing.__contains__, self._short_turns[signal]), short_count)
        known_hz = {name: each.held_doppler_hz for name, each in locked.items()}
        short = predict_dopplers((name for name in short_names if name not in long_names), known_hz)
        job = short, predict_dopplers(long_names, known_hz, is_static=True), self._code_bias_chips_s or 0.0
        if self._has_power_changed:
            self._has_power_changed = False
            found = _search_sky(snapshot, *job, self._threads)
            self.record_acquisitions(chunk, found)
            return found
        own_snapshot = Snapshot(snapshot.samples, snapshot.description, snapshot.centre_hz)
        self._background = self._threads.run_in_background(_search_sky, own_snapshot, *job, SINGLE_THREAD)
        self._background_chunk = chunk
        return []
