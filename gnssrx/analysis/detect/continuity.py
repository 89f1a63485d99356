"""Jumps of time and position, and gaps. A jump remains evidence until the value returns, so these tests have state."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gnssrx.analysis.detect.arrays import Array, count_finite, fill_nan, wrap_to_period
from gnssrx.analysis.detect.epochs import HISTORY_EPOCH_COUNT, EpochBlock
from gnssrx.navigation.gps_time import DAY_S
from gnssrx.pipeline.tap_observables import PAUSE

MIN_POSITION_JUMP_M = 500.0
MIN_LOG_TIME_JUMP_S = 5.0  # A receiver that learns the leap second count steps by less.
MIN_SAMPLE_TIME_JUMP_S = 0.1
MIN_GAP_S = 10.0

_JUMP_LIFETIME_S = 600.0
_MIN_CONSISTENT_COUNT = 3
_MAX_TIME_REFERENCE_AGE_S = 120.0
_MAX_SAMPLE_DROP_S = 10.0
_SUBFRAME_S = 6
_GPS_UTC_OFFSET_S = 18
_EARTH_RADIUS_M = 6371e3
_MAX_ACCELERATION_M_S2 = 10.0
_MAX_SPEED_M_S = 350.0
_DEFAULT_ACCURACY_M = {"fix": 100.0, "pvt": 20.0}

type _Measure = Callable[[Array, Array], Array]
"""Maps earlier and later samples, [field, sample] with the time first, to the size of the jump between them."""


def compute_distance_m(first_deg: Array, second_deg: Array) -> Array:
    """Return the great-circle distance between points given as [latitude and longitude, ...]."""
    (latitude, longitude), (other_latitude, other_longitude) = np.radians(first_deg), np.radians(second_deg)
    haversine = np.sin((latitude - other_latitude) / 2) ** 2
    haversine += np.cos(latitude) * np.cos(other_latitude) * np.sin((longitude - other_longitude) / 2) ** 2
    return np.asarray(2 * _EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(haversine, 1))))


def _measure_position_jump_m(before: Array, after: Array) -> Array:
    """The fields are time, latitude, longitude, speed and accuracy."""
    duration_s, speed_m_s = after[0] - before[0], np.fmax(before[3], after[3])
    speed_m_s = np.fmin(speed_m_s + _MAX_ACCELERATION_M_S2 * duration_s / 4, np.fmax(1.2 * speed_m_s, _MAX_SPEED_M_S))
    allowance_m = speed_m_s * duration_s + 3 * (before[4] + after[4])
    return np.maximum(compute_distance_m(before[1:3], after[1:3]) - allowance_m, 0)  # type: ignore[no-any-return]


def _measure_log_time_jump_s(before: Array, after: Array) -> Array:
    """A log's forward jump is a pause. Whole days and the UTC offset are errors of date handling."""
    jump_s = after[1] - before[1]
    is_benign = (np.abs(wrap_to_period(jump_s, DAY_S)) < 1) | (np.abs(jump_s + _GPS_UTC_OFFSET_S) < 0.5)
    return np.where(is_benign | (after[0] - before[0] > _MAX_TIME_REFERENCE_AGE_S), 0, np.minimum(jump_s, 0))


def _measure_sample_time_jump_s(before: Array, after: Array) -> Array:
    """Dropped samples advance time, but never by much or by whole subframes."""
    jump_s = after[1] - before[1]
    is_whole_subframes = (jump_s > 1) & (np.abs(wrap_to_period(jump_s, _SUBFRAME_S)) < 0.03)
    return np.where((jump_s < 0) | (jump_s > _MAX_SAMPLE_DROP_S) | is_whole_subframes, jump_s, 0)


@dataclass
class _JumpTracker:
    """Holds the size of a jump until a later sample agrees with the last one before it, or for `_JUMP_LIFETIME_S`."""

    measure: _Measure
    threshold: float
    has_returned: Callable[[Array, Array], bool]
    min_consistent_count: int
    _previous: Array | None = None
    _anchor: Array | None = None
    _consistent_count: int = 0
    _jump: float = 0.0
    _jump_time_s: float = 0.0

    def process(self, samples: Array) -> Array:
        """Return the jump at each of `samples`, [field, epoch], where a NaN second field means no sample."""
        result, epochs = np.full(samples.shape[1], np.nan), np.flatnonzero(np.isfinite(samples[1]))
        after = samples[:, epochs]
        before = np.column_stack([after[:, :1] if self._previous is None else self._previous, after])[:, :-1]
        result[epochs] = jumps = self.measure(before, after)
        self._previous = after[:, -1] if len(epochs) else self._previous
        if self._anchor is None and not (np.abs(jumps) >= self.threshold).any():
            self._consistent_count += len(epochs)
            return result
        index_by_epoch = {epoch: index for index, epoch in enumerate(epochs.tolist())}
        for epoch, time_s in enumerate(samples[0].tolist()):
            if time_s - self._jump_time_s > _JUMP_LIFETIME_S:
                self._anchor = None
            if (index := index_by_epoch.get(epoch)) is not None:
                result[epoch] = self._update(before[:, index], after[:, index], jumps[index])
            elif self._anchor is not None and self._is_confirmed:
                result[epoch] = self._jump
        return result

    @property
    def _is_confirmed(self) -> bool:
        """Whether a second sample has agreed with the jump, which an outlier before an outage does not achieve."""
        return self._consistent_count >= min(self.min_consistent_count - 1, 1)

    def _update(self, before: Array, after: Array, jump: float) -> float:
        is_jump = abs(jump) >= self.threshold
        if self._anchor is not None and self.has_returned(self._anchor, after) and (is_jump or self._jump < 0):
            self._anchor = None
        elif is_jump and (self._anchor is not None or self._consistent_count >= self.min_consistent_count):
            self._anchor = before if self._anchor is None else self._anchor
            self._jump, self._jump_time_s = jump, after[0]
        # A receiver's first fixes may be far off, so a jump counts only after some consistent samples.
        self._consistent_count = 0 if is_jump else self._consistent_count + 1
        return self._jump if self._anchor is not None else 0.0 if is_jump else jump


class ContinuityMonitor:
    """Adds the series `time_jump_s`, `position_jump_m`, `undeclared_gap_s` and `has_had_sky` to each block."""

    def __init__(self, is_from_samples: bool) -> None:
        self._is_from_samples = is_from_samples
        self._has_had_sky = False
        min_consistent_count = 1 if is_from_samples else _MIN_CONSISTENT_COUNT
        threshold_s = MIN_SAMPLE_TIME_JUMP_S if is_from_samples else MIN_LOG_TIME_JUMP_S
        self._time = _JumpTracker(
            _measure_sample_time_jump_s if is_from_samples else _measure_log_time_jump_s,
            threshold_s,
            lambda anchor, sample: abs(sample[1] - anchor[1]) < threshold_s,
            min_consistent_count,
        )
        self._positions = {
            prefix: _JumpTracker(
                _measure_position_jump_m,
                MIN_POSITION_JUMP_M,
                lambda anchor, sample: bool(_measure_position_jump_m(anchor, sample) < MIN_POSITION_JUMP_M),
                min_consistent_count,
            )
            for prefix in _DEFAULT_ACCURACY_M
        }

    def process(self, block: EpochBlock) -> EpochBlock:
        def get_series(observable: str) -> Array:
            return block.select_current(block.get_receiver_series(observable))

        def count_channels(observable: str) -> Array:
            values = block.channels.get(observable, np.full((1, 1, len(block.time_s)), np.nan))
            return np.asarray(count_finite(block.select_current(values)).sum(axis=0))

        time_s, jumps_m = block.select_current(block.time_s), []
        for prefix, tracker in self._positions.items():
            fix = [get_series(f"{prefix}_{name}") for name in ("latitude_deg", "longitude_deg", "speed_m_s")]
            accuracy_m = np.fmax(get_series(f"{prefix}_accuracy_m"), _DEFAULT_ACCURACY_M[prefix])
            jumps_m.append(tracker.process(np.stack([time_s, *fix, accuracy_m])))
        range_count = count_channels("pseudorange_m")
        if self._is_from_samples:
            offset_s = get_series("pvt_time_offset_s")
        else:  # Before its first fix, a receiver's time is only its own guess.
            is_timed = np.isfinite(get_series("fix_latitude_deg")) | (range_count >= 4)
            offset_s = np.where(is_timed, block.select_current(block.gps_s) - time_s, np.nan)
        has_had_sky = (
            np.logical_or.accumulate(np.maximum(range_count, count_channels("cn0_dbhz")) >= 5) | self._has_had_sky
        )
        self._has_had_sky = bool(has_had_sky[-1])
        series = {
            "time_jump_s": self._time.process(np.stack([time_s, offset_s])),
            "position_jump_m": np.fmax(*jumps_m),
            "undeclared_gap_s": np.where(find_declared_pauses(block) | _has_kept_lock(block), 0, compute_gaps_s(block)),
            "has_had_sky": has_had_sky.astype(np.float64),
        }
        padding, key = np.full(HISTORY_EPOCH_COUNT, np.nan), np.zeros(1, np.int64)
        return replace(
            block,
            keyed=block.keyed | {name: (key, np.append(padding, values)[None]) for name, values in series.items()},
        )


def compute_gaps_s(block: EpochBlock) -> Array:
    """Return the interval before each current epoch if it is over 2.5 times one of the two before it, and else 0."""
    step_s, select = block.step_s, block.select_current
    usual_s = np.fmin(select(step_s, 1), select(step_s, 2))
    return np.where(select(step_s) > 2.5 * usual_s, fill_nan(select(step_s)), 0)


def _has_kept_lock(block: EpochBlock) -> Array:
    """Return whether most carrier phases go on without a slip, so that a gap before the epoch was in the log alone."""
    has_kept_lock = np.zeros(block.epoch_count, bool)
    if "carrier_phase_cycles" in block.channels:
        for epoch in np.flatnonzero(compute_gaps_s(block)):
            before, now = np.moveaxis(
                block.channels["carrier_phase_cycles"][..., HISTORY_EPOCH_COUNT + epoch - 1 :][..., :2], -1, 0
            )
            flags = (
                block.channels["loss_of_lock"][..., HISTORY_EPOCH_COUNT + epoch]
                if "loss_of_lock" in block.channels
                else 0
            )
            kept_count = (np.isfinite(before + now) & (flags % 2 != 1)).sum()
            has_kept_lock[epoch] = kept_count >= max(4, np.isfinite(before).sum() / 2)
    return has_kept_lock


def find_declared_pauses(block: EpochBlock) -> Array:
    is_declared = (block.get_receiver_series("sample_discontinuity") == PAUSE) | (
        block.get_receiver_series("discontinuity") > 0
    )
    return block.select_current(is_declared)
