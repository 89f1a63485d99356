"""Running baselines: the median level and the short-term spread of each series over its recent past.

A baseline summarises each segment of `SEGMENT_EPOCH_COUNT` epochs by its mean and variance, and takes the median over
the last segments. The medians follow the daily change of the sky, and ignore an anomaly until it fills half of them.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gnssrx.analysis.detect.arrays import Array, OrderStatistics, compute_mean, fill_nan, look_up_rows

SEGMENT_EPOCH_COUNT = 8
_MIN_SEGMENT_VALUE_COUNT = 4


class Scope(IntEnum):
    """What a series describes. The value is the number of segments in its baseline."""

    SKY = 16
    RECEIVER = 64


class Estimate(NamedTuple):
    """The baseline before each epoch, shaped like the series."""

    level: Array
    sigma: Array


class _Baseline:
    """One row per key: the segment means, the segment variances, and the values of the incomplete segment."""

    def __init__(self, segment_count: int, pending_count: int) -> None:
        self.keys = np.empty(0, np.int64)
        self._state = np.empty((0, 2 * segment_count + pending_count), np.float32)
        self._segment_count = segment_count

    def _append(self, keys: Array, values: Array) -> tuple[Array, Array, Array]:
        """Return the three parts of the state of `keys`, extended by `values`."""
        count = self._segment_count
        state = look_up_rows(self.keys, self._state, keys)
        values = np.concatenate([state[:, 2 * count :], values], axis=1, dtype=np.float32)
        end = values.shape[1] // SEGMENT_EPOCH_COUNT * SEGMENT_EPOCH_COUNT
        # With the segment's epochs on the first axis, they are added in the same order for any block length.
        segments = np.stack([values[:, offset:end:SEGMENT_EPOCH_COUNT] for offset in range(SEGMENT_EPOCH_COUNT)])
        new_means = compute_mean(segments, 0, _MIN_SEGMENT_VALUE_COUNT)
        means = np.concatenate([state[:, :count], new_means], axis=1)
        variances = compute_mean((segments - new_means) ** 2, 0) + fill_nan(np.diff(means[:, count - 1 :])) ** 2 / 2
        return means, np.concatenate([state[:, count : 2 * count], variances], axis=1), values[:, end:]

    def estimate(self, keys: Array, values: Array, is_frozen: bool) -> Estimate:
        means, variances, _ = self._append(keys, values[:, :0] if is_frozen else values)
        level, variance = (
            OrderStatistics(sliding_window_view(part, self._segment_count, axis=1), -1).get_median()
            for part in (means, variances)
        )
        pending_count = self._state.shape[1] - 2 * self._segment_count
        segment = (pending_count + np.arange(values.shape[1])) // SEGMENT_EPOCH_COUNT * (not is_frozen)
        return Estimate(level[:, segment], np.sqrt(variance)[:, segment])

    def update(self, keys: Array, values: Array) -> None:
        all_keys, order = np.union1d(self.keys, keys), np.argsort(keys)
        means, variances, pending = self._append(all_keys, look_up_rows(keys[order], values[order], all_keys))
        state = np.concatenate([means[:, -self._segment_count :], variances[:, -self._segment_count :], pending], 1)
        is_live = np.isfinite(state).any(axis=1)
        self.keys, self._state = all_keys[is_live], state[is_live]

    def discard_recent(self, segment_count: int) -> None:
        """Remove the incomplete segment and the last `segment_count` complete ones."""
        parts = self._state[:, : 2 * self._segment_count].reshape(len(self.keys), 2, self._segment_count)
        parts = np.roll(parts, segment_count, axis=-1)
        parts[..., :segment_count] = np.nan
        self._state = parts.reshape(len(self.keys), 2 * self._segment_count)

    def restart(self, keys: Array, levels: Array) -> None:
        """Set the level of `keys`, and keep their spread."""
        order = np.argsort(keys)
        new_levels = look_up_rows(keys[order], levels[order, None], self.keys)
        is_set = np.isfinite(new_levels[:, 0])
        for columns in (slice(self._segment_count), slice(2 * self._segment_count, None)):
            self._state[is_set, columns] = new_levels[is_set] + 0 * self._state[is_set, columns]

    def get_level(self) -> Array:
        return OrderStatistics(self._state[:, : self._segment_count], -1).get_median()


class BaselineSet:
    """All baselines of one input, by name.

    `estimate` changes no state. It stages its values, and `commit` adds as many epochs of them as the alarm state
    machine has accepted. A block can thus be evaluated at once, and again from the epoch at which an alarm freezes
    the baselines.
    """

    def __init__(self) -> None:
        self.frozen_scopes: frozenset[Scope] = frozenset()
        self._baselines: dict[str, tuple[Scope, _Baseline]] = {}
        self._staged: dict[str, tuple[Array, Array]] = {}
        self._epoch_counts = dict.fromkeys(Scope, 0)

    def estimate(self, name: str, scope: Scope, keys: Array, values: Array) -> Estimate:
        """Return the baseline of `values`, whose leading axes are those of `keys`. A key of 0 marks padding."""
        if name not in self._baselines:
            self._baselines[name] = scope, _Baseline(scope.value, self._epoch_counts[scope] % SEGMENT_EPOCH_COUNT)
        is_used = keys != 0
        self._staged[name] = keys[is_used], values[is_used]
        estimate = Estimate(*np.full((2, *values.shape), np.nan, np.float32))
        used = self._baselines[name][1].estimate(*self._staged[name], scope in self.frozen_scopes)
        estimate.level[is_used], estimate.sigma[is_used] = used
        return estimate

    def commit(self, epoch_count: int, restarted_names: Collection[str] = ()) -> None:
        """Add the first `epoch_count` staged epochs to the baselines that are not frozen.

        Those in `restarted_names` take the last of these epochs as their level.
        """
        for name, (scope, baseline) in self._baselines.items():
            if scope not in self.frozen_scopes:
                keys, values = self._staged.get(name, (np.empty(0, np.int64), np.empty((0, epoch_count), np.float32)))
                baseline.update(keys, values[:, :epoch_count])
                if name in restarted_names:
                    baseline.restart(keys, values[:, epoch_count - 1])
        for scope in set(Scope) - self.frozen_scopes:
            self._epoch_counts[scope] += epoch_count
        self._staged.clear()

    def freeze(self, scopes: frozenset[Scope], anomalous_epoch_count: int) -> None:
        """Freeze exactly `scopes`. A newly frozen one discards the last `anomalous_epoch_count` epochs."""
        for scope in scopes - self.frozen_scopes:
            complete_count, pending_count = divmod(self._epoch_counts[scope], SEGMENT_EPOCH_COUNT)
            discarded_count = -((pending_count - anomalous_epoch_count) // SEGMENT_EPOCH_COUNT)
            discarded_count = max(min(discarded_count, complete_count - 1, scope.value // 2), 0)
            self._epoch_counts[scope] = (complete_count - discarded_count) * SEGMENT_EPOCH_COUNT
            for baseline_scope, baseline in self._baselines.values():
                if baseline_scope is scope:
                    baseline.discard_recent(discarded_count)
        self.frozen_scopes = scopes

    def get_levels(self) -> dict[str, tuple[Array, Array]]:
        """Return the sorted keys and the current levels of each baseline."""
        return {name: (baseline.keys, baseline.get_level()) for name, (_, baseline) in self._baselines.items()}
