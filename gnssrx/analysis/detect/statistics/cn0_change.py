"""Changes of C/N0 and of the satellite count. Obstacles and antennas cause them too, so none alone shows an attack."""

import numpy as np

from gnssrx.analysis.detect.arrays import Array, OrderStatistics, compute_max
from gnssrx.analysis.detect.baseline import Scope
from gnssrx.analysis.detect.statistics.features import (
    Features,
    Statistic,
    average_over_groups,
    max_over_groups,
    sum_over_groups,
)

OPEN_SKY_CN0_DBHZ = 50.0
"""The usual C/N0 of the strongest satellite, at an antenna with an unobstructed view."""

_SLOW_DROP_MARGIN_DB = 3.0  # The strongest satellites change by this much as the constellation moves.
_MIN_HEALTHY_CN0_DBHZ = 42.0


def _get_min_satellite_count(features: Features) -> int:
    return 3 if features.is_from_samples else 4


def _compute_change_quantiles_db(features: Features) -> Array:
    """Return [group, quantile, epoch]: the 75th, 80th and 20th percentile of the changes on a carrier."""

    def reduce(change_db: Array) -> Array:
        fall_db, min_count = OrderStatistics(-change_db), _get_min_satellite_count(features)
        quantiles = (fall_db.get_reached_by(0.75, min_count), fall_db.get_reached_by(0.81), fall_db.get_reached_by(0.2))
        return -np.stack(quantiles)

    return features.layout.reduce_by_carrier(features.cn0_change_db, reduce)


def _compute_sky_level_dbhz(features: Features) -> Array:
    """Return the highest second-strongest C/N0 of the groups on each carrier."""
    has_enough = features.sorted_cn0.count >= _get_min_satellite_count(features)
    level_dbhz = np.where(has_enough, features.sorted_cn0.get_largest(2), np.nan)
    return max_over_groups(features.layout.is_same_carrier, level_dbhz)


def compute_cn0_drop(features: Features) -> Statistic:
    """Use the longer baseline of the strongest satellites as well, because a slow ramp drags the shorter one along."""
    level_dbhz = features.compute_once(_compute_sky_level_dbhz)
    level_drop_db = features.estimate_group_baseline("sky_level", Scope.RECEIVER, level_dbhz).level - level_dbhz
    drop_db = -features.compute_once(_compute_change_quantiles_db)[:, 0]
    drop_db = np.where(
        level_drop_db > _SLOW_DROP_MARGIN_DB, np.fmax(drop_db, level_drop_db - _SLOW_DROP_MARGIN_DB), drop_db
    )
    return Statistic(drop_db, lambda group, _: f"C/N0 fell on most satellites at {_format_carrier(features, group)}")


def get_common_rise_db(features: Features) -> Array:
    """Return the rise of C/N0 that 80 % of a carrier's satellites reach."""
    return np.asarray(features.compute_once(_compute_change_quantiles_db)[:, 2])


def compute_cn0_rise(features: Features) -> Statistic:
    """Ignore a rise from a weak baseline to an ordinary level: that is an antenna that gains a view of the sky."""
    was_healthy = compute_max(features.cn0_baseline.level, 1) >= _MIN_HEALTHY_CN0_DBHZ
    is_strong = features.sorted_cn0.get_largest() > OPEN_SKY_CN0_DBHZ + 1
    rise_z = np.where(features.sorted_cn0_change_z.count >= 3, features.sorted_cn0_change_z.get_largest(2), np.nan)

    def describe(group: int, epoch: int) -> str:
        change_db = features.cn0_change_db[group, :, epoch]
        count = np.isfinite(change_db).sum()
        return f"C/N0 of {count} satellites changed by {np.nanmin(change_db):+.1f} to {np.nanmax(change_db):+.1f} dB"

    return Statistic(np.where(was_healthy | is_strong, rise_z, np.minimum(rise_z, 0)), describe)


def compute_cn0_dispersion(features: Features) -> Statistic:
    _, high_db, low_db = np.moveaxis(features.compute_once(_compute_change_quantiles_db), 1, 0)
    return Statistic(high_db - low_db, lambda *_: "the satellites' C/N0 changes differ, which no gain change causes")


def compute_system_cn0_change(features: Features) -> Statistic:
    """Compare a rise on most satellites of one system with the fall of the other systems on its carrier."""
    layout, change_z = features.layout, features.sorted_cn0_change_z
    median_z, is_other = change_z.get_median(), layout.is_other_system
    others_z = average_over_groups(is_other & layout.is_same_carrier, median_z, change_z.count, 2)
    values = np.minimum(change_z.get_reached_by(0.75, 4), -others_z)
    is_alone = ~(max_over_groups(is_other & layout.is_same_band, np.where(change_z.count >= 3, median_z, np.nan)) > 2)

    def describe(group: int, epoch: int) -> str:
        change_db = features.cn0_change_db[:, :, epoch]
        own_db, other_db = change_db[group], change_db[is_other[group] & layout.is_same_carrier[group]]
        return (
            f"C/N0 changed by {np.nanmedian(own_db):+.1f} dB, and by {np.nanmedian(other_db):+.1f} dB on other systems"
        )

    return Statistic(np.where(is_alone, values, np.minimum(values, 0)), describe)


def compute_lock_loss(features: Features) -> Statistic:
    layout = features.layout
    count = sum_over_groups(layout.is_same_carrier, features.tracked_count.astype(np.float32))
    carrier_keys, first_group, carrier_index = np.unique(
        np.nan_to_num(layout.carriers_hz).astype(np.int64), return_index=True, return_inverse=True
    )
    # A carrier that the input has not had yet must not enter the baseline as a count of zero.
    known_count = np.where(count > 0, count, np.nan)[first_group]
    expected = features.baselines.estimate("count", Scope.SKY, carrier_keys, known_count).level[carrier_index]
    # Few satellites send the newer signals, so their count varies more.
    min_count = np.where(layout.is_upper_band, _get_min_satellite_count(features), 7)[:, None]
    return Statistic(
        np.where(expected >= min_count, 1 - count / expected, np.nan),
        lambda group, epoch: (
            f"{count[group, epoch]:.0f} of {expected[group, epoch]:.0f} signals at "
            f"{_format_carrier(features, group)} remain tracked"
        ),
    )


def compute_weak_sky(features: Features) -> Statistic:
    """A sky with fewer than three satellites counts as 0 dB-Hz, once the input has had more."""
    count = features.tracked_count.sum(axis=0)
    strongest_dbhz = compute_max(features.sorted_cn0.get_largest())
    is_lost = (count < 3) & (features.get_receiver_series("has_had_sky") > 0)
    return Statistic(
        OPEN_SKY_CN0_DBHZ - np.where(is_lost, 0, np.where(count >= 3, strongest_dbhz, np.nan)),
        lambda _, epoch: (
            f"{count[epoch]} signal(s) remain tracked"
            if is_lost[epoch]
            else f"the strongest of {count[epoch]} signals has {strongest_dbhz[epoch]:.1f} dB-Hz"
        ),
    )


def _compare_with_reference(features: Features, sign: int) -> Statistic | None:
    if features.reference is None:
        return None
    level_dbhz = features.compute_once(_compute_sky_level_dbhz)
    expected_dbhz = features.get_reference_level("sky_level", features.layout.group_keys)
    return Statistic(
        sign * (level_dbhz - expected_dbhz),
        lambda group, epoch: (
            f"the strong satellites have {level_dbhz[group, epoch]:.1f} dB-Hz, "
            f"and {expected_dbhz[group, 0]:.1f} dB-Hz in the baseline file"
        ),
    )


def compute_reference_cn0_drop(features: Features) -> Statistic | None:
    return _compare_with_reference(features, -1)


def compute_reference_cn0_rise(features: Features) -> Statistic | None:
    return _compare_with_reference(features, 1)


def _format_carrier(features: Features, group: int) -> str:
    return f"{features.layout.carriers_hz[group] / 1e6:.0f} MHz"
