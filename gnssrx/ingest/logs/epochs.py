"""Grouping time-tagged values into epochs. Every decision uses earlier input only, so chunking cannot change it."""

import bisect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import (
    Integers,
    Log,
    NavigationWords,
    Series,
    Spectra,
    build_series,
    concatenate_rows,
    concatenate_series,
    merge_navigation,
    sort_series,
)
from gnssrx.navigation.ephemeris import NavigationData
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS

NO_EPOCH = -1
_MAX_RAW_CLOCK_OFFSET_NS = SECOND_NS // 10
_MIN_INTERVAL_NS = SECOND_NS // 200
_MIN_REORDER_DELAY_NS = 3 * SECOND_NS // 10
_MAX_UNDATED_GAP_NS = 3600 * SECOND_NS
_FALLBACK_DELAY_NS = 5 * SECOND_NS // 2
_MAX_ELAPSED_NS = 1 << 62
_MAX_PENDING_ROWS = 1 << 16

type EpochLookup = Callable[[Integers], Integers]
"""Maps byte offsets or line numbers to the ID of the epoch that is current there."""

_logger = logging.getLogger(__name__)


class TimeStep(NamedTuple):
    """A clock's change since its previous tag (None if unknown), its GPS time, and whether the clock was set."""

    step_ns: int | None
    gps_ns: int = UNKNOWN_NS
    is_reset: bool = False


class CyclicClock:
    """Converts times of week or of day to steps across rollovers, and carries the date to undated tags.

    A step backwards by more than `max_reorder_ns` is a reset. So is a step forwards by over an hour, unless both of
    its ends are dated and `allows_long_gaps` is true.
    """

    def __init__(self, period_ns: int, max_reorder_ns: int, *, allows_long_gaps: bool) -> None:
        self._period_ns, self._max_reorder_ns, self._allows_long_gaps = period_ns, max_reorder_ns, allows_long_gaps
        self._reading_ns: int | None = None
        self._gps_ns = UNKNOWN_NS

    def compute_step(self, reading_ns: int | None, gps_ns: int = UNKNOWN_NS) -> TimeStep:
        """Return the step to `reading_ns`, which is None for an epoch without a time."""
        previous_ns, previous_gps_ns = self._reading_ns, self._gps_ns
        self._reading_ns, self._gps_ns = reading_ns, gps_ns
        if previous_ns is None or reading_ns is None:
            return TimeStep(None, gps_ns)
        is_dated = gps_ns != UNKNOWN_NS and previous_gps_ns != UNKNOWN_NS
        half_period_ns = self._period_ns // 2
        wrapped_ns = (reading_ns - previous_ns + half_period_ns) % self._period_ns - half_period_ns
        step_ns = gps_ns - previous_gps_ns if is_dated else wrapped_ns
        is_long_gap = step_ns > _MAX_UNDATED_GAP_NS and not (is_dated and self._allows_long_gaps)
        if step_ns < -self._max_reorder_ns or is_long_gap:
            return TimeStep(step_ns, gps_ns, True)
        if gps_ns == UNKNOWN_NS and previous_gps_ns != UNKNOWN_NS:
            self._gps_ns = previous_gps_ns + step_ns
        return TimeStep(step_ns, self._gps_ns)


@dataclass(slots=True)
class _Epoch:
    id: int
    elapsed_ns: int
    gps_ns: int = UNKNOWN_NS
    has_raw_tag: bool = False


class EpochAssembler:
    """Assigns an epoch ID to each time tag, holds values by ID, and releases the epochs that are complete.

    An epoch is complete when a later one starts. With `allows_reordering`, it stays open for 0.3 s of log time, or
    for the largest delay of a message so far. Values that precede the first tag belong to the first epoch.
    """

    def __init__(self, source: str, options: LogOptions, *, allows_reordering: bool = False) -> None:
        self.source, self.options = source, options
        self.current_id = 0
        self.has_values = False
        self.skipped_byte_count = 0
        self._open = [_Epoch(0, 0)]
        self._complete: list[_Epoch] = []
        self._next_id = 1
        self._delay_ns = _MIN_REORDER_DELAY_NS if allows_reordering else 0
        self._complete_until_ns = -_MAX_ELAPSED_NS
        self._origin_ns: int | None = None
        self._has_tag = False
        self._primary_ns: int | None = None
        self._fallback_ns = 0
        self._fallback_wait_ns: int | None = None
        # Indexed by is_raw: the latest tag, and the latest interval between tags.
        self._last_tag_ns: list[int | None] = [None, None]
        self._interval_ns = [SECOND_NS, SECOND_NS]
        self._epoch_intervals_ns = (_MAX_ELAPSED_NS, _MAX_ELAPSED_NS)
        self._clock_steps: list[tuple[int, float]] = []
        self._reset_count, self._first_reset_s, self._late_tag_count = 0, 0.0, 0
        self._series: dict[str, dict[tuple[int, int], list[Series]]] = {}
        self._words: list[NavigationWords] = []
        self._spectra: list[Spectra] = []
        self._navigation: list[tuple[int, NavigationData]] = []

    def add_tag(self, step: TimeStep, *, is_raw: bool = False) -> int:
        """Return the epoch ID of a tag of the primary clock.

        `is_raw` marks the time of raw measurements. It may differ from the navigation time by the receiver's clock
        bias, and it takes precedence, because pseudoranges refer to it.
        """
        if self._primary_ns is None:
            self._primary_ns, step = self._open[-1].elapsed_ns, TimeStep(0, step.gps_ns)
            self._last_tag_ns = [None, None]
        elif self._fallback_wait_ns is not None and self._fallback_wait_ns >= _FALLBACK_DELAY_NS:
            self._last_tag_ns = [None, None]
            self._primary_ns = max(self._primary_ns, self._open[-1].elapsed_ns - max(step.step_ns or 0, 0))
        self._has_tag, self._fallback_wait_ns = True, None
        self._primary_ns = self._advance(self._primary_ns, step, is_raw)
        return self.current_id

    def add_fallback_tag(self, step: TimeStep) -> int:
        """Return the epoch ID of a tag of a secondary clock, which starts epochs only while the primary is silent."""
        if not self._has_tag:
            self._has_tag, step = True, TimeStep(0, step.gps_ns)
        elif self._primary_ns is not None:
            if self._fallback_wait_ns is None:
                self._fallback_wait_ns, self._fallback_ns = 0, self._open[-1].elapsed_ns
                return self.current_id
            if self._fallback_wait_ns < _FALLBACK_DELAY_NS:
                self._fallback_wait_ns += SECOND_NS if step.step_ns is None or step.is_reset else step.step_ns
                if self._fallback_wait_ns < _FALLBACK_DELAY_NS:
                    return self.current_id
                step = TimeStep(self._fallback_wait_ns, step.gps_ns)
        self._fallback_ns = self._advance(self._fallback_ns, step, False)
        return self.current_id

    def _advance(self, previous_ns: int, step: TimeStep, is_raw: bool) -> int:
        """Set `current_id` to the epoch at `step` after `previous_ns`, and return the tag's elapsed time."""
        step_ns, gps_ns, is_reset = step
        if step_ns is None or is_reset or previous_ns + step_ns > _MAX_ELAPSED_NS:
            interval_ns = min(self._epoch_intervals_ns)
            interval_ns = SECOND_NS if interval_ns == _MAX_ELAPSED_NS else interval_ns
            elapsed_ns = self._open[-1].elapsed_ns + interval_ns
            epoch = self._open_epoch(elapsed_ns)
            self._last_tag_ns = [None, None]
            if step_ns is not None:
                self._clock_steps.append((epoch.id, (step_ns - interval_ns) / SECOND_NS))
                self._first_reset_s = self._first_reset_s if self._reset_count else elapsed_ns / SECOND_NS
                self._reset_count += 1
        else:
            elapsed_ns = previous_ns + step_ns
            if (last_ns := self._last_tag_ns[is_raw]) is not None and abs(elapsed_ns - last_ns) >= _MIN_INTERVAL_NS:
                self._interval_ns[is_raw] = abs(elapsed_ns - last_ns)
            if (found := self._find_epoch(elapsed_ns)) is None:
                self.current_id = NO_EPOCH
                return elapsed_ns
            epoch = found
        self._last_tag_ns[is_raw] = elapsed_ns
        if is_raw and not epoch.has_raw_tag:
            carried_ns = UNKNOWN_NS if epoch.gps_ns == UNKNOWN_NS else epoch.gps_ns + elapsed_ns - epoch.elapsed_ns
            epoch.elapsed_ns, epoch.gps_ns = elapsed_ns, carried_ns if gps_ns == UNKNOWN_NS else gps_ns
            epoch.has_raw_tag = True
        elif epoch.gps_ns == UNKNOWN_NS and gps_ns != UNKNOWN_NS:
            epoch.gps_ns = gps_ns + epoch.elapsed_ns - elapsed_ns
        self.current_id = epoch.id
        return elapsed_ns

    def _find_epoch(self, elapsed_ns: int) -> _Epoch | None:
        """Return the open epoch at `elapsed_ns`, a new one, or None if that time has been released."""
        tolerance_ns = min(_MAX_RAW_CLOCK_OFFSET_NS, min(self._interval_ns) * 2 // 5)
        for epoch in reversed(self._open):
            if abs(epoch.elapsed_ns - elapsed_ns) <= tolerance_ns:
                return epoch
            if epoch.elapsed_ns < elapsed_ns:
                break
        if elapsed_ns > self._complete_until_ns + tolerance_ns:
            return self._open_epoch(elapsed_ns)
        self._late_tag_count += 1
        self._delay_ns = max(self._delay_ns, min(self._open[-1].elapsed_ns - elapsed_ns, _FALLBACK_DELAY_NS) * 11 // 10)
        return None

    def _open_epoch(self, elapsed_ns: int) -> _Epoch:
        epoch = _Epoch(self._next_id, elapsed_ns)
        self._next_id += 1
        if (interval_ns := elapsed_ns - self._open[-1].elapsed_ns) < 0:
            bisect.insort(self._open, epoch, key=lambda other: other.elapsed_ns)
            return epoch
        self._epoch_intervals_ns = (self._epoch_intervals_ns[1], interval_ns)
        while self._open and elapsed_ns - self._open[0].elapsed_ns > self._delay_ns:
            self._complete.append(self._open.pop(0))
            self._complete_until_ns = self._complete[-1].elapsed_ns
        self._open.append(epoch)
        return epoch

    def add(
        self,
        observable: str,
        epoch: ArrayLike,
        satellite: ArrayLike,
        signal: ArrayLike,
        value: ArrayLike,
        where: Any = True,
        rank: int = 0,
        priority: int = 0,
    ) -> None:
        """Like `Log.add`, with epoch IDs.

        Each epoch keeps only the lowest `rank` that it has of `observable`. Within that rank, each satellite and
        signal keeps the value of the lowest `priority`, and among those the first.
        """
        if self.options.is_requested(observable):
            series = build_series(observable, epoch, satellite, signal, value, where & (np.asarray(epoch) != NO_EPOCH))
            if len(series.value):
                self.has_values |= observable != "clock_step_s"
                self._series.setdefault(observable, {}).setdefault((rank, priority), []).append(series)

    def add_navigation_words(self, words: NavigationWords) -> None:
        self._words.append(words)

    def add_spectra(self, spectra: Spectra) -> None:
        self._spectra.append(spectra)

    def add_navigation(self, epoch_id: int, navigation: NavigationData) -> None:
        if len(self._navigation) < _MAX_PENDING_ROWS:
            self._navigation.append((self._open[-1].id if epoch_id == NO_EPOCH else epoch_id, navigation))

    def release_epochs(self, *, is_final: bool = False) -> Log:
        """Return the epochs that are complete and not yet released. `is_final` completes all of them."""
        if is_final:
            self._complete += self._open
            self._report_time_faults()
        complete, self._complete = self._complete, []
        elapsed_ns = np.array([epoch.elapsed_ns for epoch in complete], np.int64)
        if complete and self._origin_ns is None:
            self._origin_ns = complete[0].elapsed_ns
        gps_ns = np.array([epoch.gps_ns for epoch in complete], np.int64)
        log = Log(self.source, (elapsed_ns - (self._origin_ns or 0)) / SECOND_NS, gps_ns)
        log.skipped_byte_count, self.skipped_byte_count = self.skipped_byte_count, 0
        if self._clock_steps:
            ids, steps_s = zip(*self._clock_steps, strict=True)
            self.add("clock_step_s", ids, 0, 0, steps_s)
            self._clock_steps = []
        first_id = min(epoch.id for epoch in (*complete, *self._open))
        index_of_id = np.full(self._next_id - first_id, NO_EPOCH, np.int32)
        index_of_id[[epoch.id - first_id for epoch in complete]] = range(len(complete))
        for observable, ranks in sorted(self._series.items()):
            series = _release_series(observable, ranks, index_of_id, first_id)
            log.series += [series] if len(series.value) else []
        log.navigation_words = _release_rows(self._words, index_of_id, first_id)
        log.spectra = _release_rows(self._spectra, index_of_id, first_id)
        log.navigation = merge_navigation(part for key, part in self._navigation if index_of_id[key - first_id] >= 0)
        self._navigation = [(key, part) for key, part in self._navigation if index_of_id[key - first_id] < 0]
        return log

    def _report_time_faults(self) -> None:
        if self._reset_count:
            _logger.warning(
                "%s: the receiver's clock is set or runs backwards %d time(s), first at %g s. time_s keeps counting.",
                self.source, self._reset_count, self._first_reset_s,
            )  # fmt: skip
        if self._late_tag_count:
            _logger.warning("%s: skipped the messages of %d out-of-order time(s).", self.source, self._late_tag_count)


def _release_series(
    observable: str, ranks: dict[tuple[int, int], list[Series]], index_of_id: NDArray[np.int32], first_id: int
) -> Series:
    """Remove the values of complete epochs from `ranks`, and return them sorted, with epoch indices for IDs."""
    released: list[Series] = []
    best_rank = np.full(len(index_of_id), np.inf)
    for key in sorted(ranks):
        series = concatenate_series(observable, ranks.pop(key))
        index = index_of_id[series.epoch - first_id]
        if (is_open := index == NO_EPOCH).any():
            ranks[key] = [sort_series(series.take(is_open))]
        is_released = ~is_open & (best_rank[index] >= key[0]) if released else ~is_open
        released.append(series._replace(epoch=index).take(is_released))
        best_rank[released[-1].epoch] = key[0]
    return sort_series(concatenate_series(observable, released))


def _take_rows(rows: Any, indices: Integers) -> Any:
    return rows._make(column[indices] for column in rows)


def _release_rows[Rows: (NavigationWords, Spectra)](
    parts: list[Rows], index_of_id: NDArray[np.int32], first_id: int
) -> Rows | None:
    """Remove the rows of complete epochs from `parts`, and return them in order of epoch."""
    if (rows := concatenate_rows(parts)) is None:
        return None
    is_known = rows.epoch != NO_EPOCH
    index = index_of_id[np.where(is_known, rows.epoch - first_id, 0)]
    pending = np.flatnonzero(is_known & (index == NO_EPOCH))[:_MAX_PENDING_ROWS]
    parts[:] = [_take_rows(rows, pending)] if len(pending) else []
    released = np.flatnonzero(is_known & (index != NO_EPOCH))
    released = released[np.argsort(index[released], kind="stable")]
    return _take_rows(rows._replace(epoch=index), released) if len(released) else None


def build_epoch_lookup(positions: ArrayLike, ids: list[int]) -> EpochLookup:
    """Return the lookup for tags at ascending `positions`. `ids` starts with the ID in force before the first tag."""
    tag_positions, tag_ids = np.asarray(positions, np.int64), np.array(ids, np.int64)
    return lambda position: tag_ids[np.searchsorted(tag_positions, position, side="right")]
