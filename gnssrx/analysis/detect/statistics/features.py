"""The input and the output of a statistic, and the intermediate results that several statistics share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gnssrx.analysis.detect.arrays import Array, OrderStatistics, compute_max, fill_nan, hold_last_value, look_up_rows
from gnssrx.analysis.detect.baseline import BaselineSet, Estimate, Scope
from gnssrx.analysis.detect.epochs import EpochBlock

type ReferenceLevels = dict[str, tuple[Array, Array]]
"""The final baselines of a clean file: sorted keys and levels, by baseline name."""

MIN_TRACKED_CN0_DBHZ = 18.0  # Below this, receivers report placeholders.
_CN0_RANGE_DBHZ = (1.0, 70.0)
_SEMI_CODELESS_ATTRIBUTES = "WYDN"  # Their C/N0 includes squaring loss, and changes with GPS flex power.
_MAX_CN0_AGE = 5
_MAX_UNLISTED_AGE = 40
_MAX_ELEVATION_AGE = 60


class Statistic(NamedTuple):
    """One test on one block.

    Attributes:
        values: [group, epoch], or [epoch] for a test of the whole receiver.
        describe: Maps a group and an epoch to the measured quantities, as text.
        channel_values: [group, slot, epoch]. A channel that reaches the test's support threshold is affected.
            Without it, all tracked channels of a group are.
    """

    values: Array
    describe: Callable[[int, int], str]
    channel_values: Array | None = None


@dataclass
class Features:
    """One block with its baselines. Arrays hold the current epochs only, unless a docstring says otherwise."""

    block: EpochBlock
    baselines: BaselineSet
    is_from_samples: bool
    reference: ReferenceLevels | None = None

    def __post_init__(self) -> None:
        self.layout = self.block.layout
        self.select_current = self.block.select_current
        self._cache: dict[Callable[[Features], object], object] = {}

    def compute_once[Result](self, compute: Callable[[Features], Result]) -> Result:
        """Return `compute(self)`, which is called only the first time."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]  # type: ignore[return-value]

    def clear_cache(self) -> None:
        """Cached statistics refer back to these features, and the cycle would keep their arrays until a collection."""
        self._cache.clear()

    def has(self, *observables: str) -> bool:
        return all(name in self.block.channels or name in self.block.keyed for name in observables)

    def get_receiver_series(self, observable: str, max_age: int = 0) -> Array:
        values = self.block.get_receiver_series(observable)
        return self.select_current(hold_last_value(values, max_age) if max_age else values)

    def get_reference_level(self, name: str, keys: Array) -> Array:
        """Return the level of a baseline in the clean file, with a time axis of length 1."""
        known_keys, levels = (self.reference or {}).get(name, (np.empty(0, np.int64), np.empty(0)))
        return look_up_rows(known_keys, levels[:, None], keys)

    def estimate_group_baseline(self, name: str, scope: Scope, values: Array) -> Estimate:
        return self.baselines.estimate(name, scope, self.layout.group_keys, values)

    @cached_property
    def cn0_history_dbhz(self) -> Array:
        """C/N0 with its history, without impossible values."""
        if not self.has("cn0_dbhz"):
            return np.full((*self.layout.keys.shape, len(self.block.time_s)), np.nan, np.float32)
        cn0_dbhz = self.block.channels["cn0_dbhz"]
        cn0_dbhz = np.where((cn0_dbhz >= _CN0_RANGE_DBHZ[0]) & (cn0_dbhz <= _CN0_RANGE_DBHZ[1]), cn0_dbhz, np.nan)
        cn0_dbhz[[signal[1:] != "" and signal[1:] in _SEMI_CODELESS_ATTRIBUTES for signal in self.layout.signals]] = (
            np.nan
        )
        if not self.is_from_samples:
            self._fill_unreported_epochs(cn0_dbhz)
        return cn0_dbhz

    def _fill_unreported_epochs(self, cn0_dbhz: Array) -> None:
        """Repeat a group's last C/N0 where it has none, because many receivers list satellites less often than fixes.

        That bridges a few epochs, or longer while the receiver has a fix and lists no satellite at all.
        """
        block, is_empty = self.block, np.isnan(compute_max(cn0_dbhz, 1))
        if not len(groups := np.flatnonzero(is_empty.any(axis=1) & ~is_empty.all(axis=1))):
            return
        is_unlisted = is_empty.all(axis=0) & np.isfinite(
            hold_last_value(block.get_receiver_series("fix_latitude_deg"), 1)
        )
        if self.has("elevation_deg"):
            is_unlisted &= np.isnan(compute_max(block.keyed["elevation_deg"][1]))
        max_age = np.where(is_unlisted, _MAX_UNLISTED_AGE, _MAX_CN0_AGE * (block.step_s < 1.5))
        epoch = np.arange(len(max_age))
        for group in groups:
            source = np.maximum.accumulate(np.where(is_empty[group], -len(epoch), epoch))
            is_held = is_empty[group] & (epoch - source <= max_age)
            cn0_dbhz[group][:, is_held] = cn0_dbhz[group][:, source[is_held]]

    @cached_property
    def cn0_dbhz(self) -> Array:
        return self.select_current(self.cn0_history_dbhz)

    @cached_property
    def sorted_cn0(self) -> OrderStatistics:
        return OrderStatistics(self.cn0_dbhz)

    @cached_property
    def tracked_history(self) -> Array:
        """Whether each channel is tracked, with the history."""
        is_tracked = self.cn0_history_dbhz >= MIN_TRACKED_CN0_DBHZ
        if self.has("pseudorange_m"):
            is_tracked |= np.isnan(self.cn0_history_dbhz) & np.isfinite(self.block.channels["pseudorange_m"])
        return is_tracked

    @cached_property
    def tracked_count(self) -> Array:
        """[group, epoch]"""
        return np.asarray(self.select_current(self.tracked_history).sum(axis=1, dtype=np.int16))

    @cached_property
    def cn0_baseline(self) -> Estimate:
        return self.baselines.estimate("cn0", Scope.SKY, self.layout.keys, self.cn0_dbhz)

    @cached_property
    def cn0_change_db(self) -> Array:
        return np.asarray(self.cn0_dbhz - self.cn0_baseline.level)

    @cached_property
    def cn0_change_z(self) -> Array:
        """The change of C/N0 in sigmas. The floor grows with the epoch interval, over which elevations change."""
        floor_db = 0.4 if self.is_from_samples else 0.7
        step_s = fill_nan(self.select_current(self.block.step_s), 1).astype(np.float32)
        return np.asarray(self.cn0_change_db / np.sqrt(floor_db**2 * (1 + step_s / 5) + self.cn0_baseline.sigma**2))

    @cached_property
    def sorted_cn0_change_z(self) -> OrderStatistics:
        return OrderStatistics(self.cn0_change_z)

    @cached_property
    def elevation_deg(self) -> tuple[Array, Array]:
        """Satellite codes, and the last reported elevation of each, whether it is tracked or not."""
        keys, values = self.block.keyed["elevation_deg"]
        return keys >> 16, self.select_current(hold_last_value(values.astype(np.float32), _MAX_ELEVATION_AGE))


def sum_over_groups(is_related: Array, values: Array) -> Array:
    """For each group, add the rows of `values` [group, epoch] that its row of `is_related` selects."""
    return np.asarray((is_related[:, :, None] * fill_nan(values)).sum(axis=1))


def average_over_groups(is_related: Array, values: Array, weights: Array, min_weight: float) -> Array:
    """Like `sum_over_groups`, but a weighted mean, which is NaN unless the weights add up to `min_weight`."""
    weights = np.where(np.isnan(values), 0, weights).astype(np.float32)
    total = sum_over_groups(is_related, weights)
    return np.asarray(sum_over_groups(is_related, values * weights) / np.where(total >= min_weight, total, np.nan))


def max_over_groups(is_related: Array, values: Array) -> Array:
    return np.stack([compute_max(values[row]) for row in is_related])
