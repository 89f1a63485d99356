"""The shape of the tracked correlation peak, and second peaks."""

from typing import NamedTuple

import numpy as np

from gnssrx.analysis.detect.arrays import Array, OrderStatistics, compute_max, count_finite, fill_nan, hold_last_value
from gnssrx.analysis.detect.baseline import Scope
from gnssrx.analysis.detect.statistics.features import Features, Statistic
from gnssrx.pipeline.tap_observables import NO_SECOND_PEAK_DB

_MIN_CN0_DBHZ = 33.0  # Below this, cross-correlation with stronger satellites distorts the peak.
_MIN_SIGMA = 0.004
_MIN_SPREAD_SIGMA = 0.008
_NOISE_BIAS = 0.05  # Noise correlates between taps nearly, but not exactly, as the signal does.
_MOST_SATELLITES = 0.7
_MAX_SEARCH_AGE = 24
_MAX_REFLECTION_POWER_DB = -1.0


class _Distortion(NamedTuple):
    """The distance of (ratio, skew) from its expected value, per channel: as it is, and in sigmas."""

    distance: Array
    z: Array


def _get_shape(features: Features) -> tuple[Array, Array, Array]:
    """Return Re (E + L) / 2P, Im (E - L) / 2P, and the variance that thermal noise gives each."""
    channels, is_strong = features.block.channels, features.cn0_dbhz >= _MIN_CN0_DBHZ
    ratio = np.where(is_strong, features.select_current(channels["sqm_ratio"]), np.nan)
    skew = features.select_current(channels["sqm_skew"]) + 0 * ratio if features.has("sqm_skew") else 0 * ratio
    return ratio, skew, 10 ** (-features.cn0_dbhz / 10) / (2 if features.is_from_samples else 4)


def _compute_noise_fraction(cn0_dbhz: Array) -> Array:
    """Return the fraction of noise in the power of a 1 ms correlation."""
    return np.asarray(1 / (1 + 1e-3 * 10 ** (cn0_dbhz / 10)))


def _compute_distortion(features: Features) -> _Distortion:
    ratio, skew, thermal_variance = features.compute_once(_get_shape)
    ratio_baseline = features.baselines.estimate("ratio", Scope.SKY, features.layout.keys, ratio)
    skew_baseline = features.baselines.estimate("skew", Scope.SKY, features.layout.keys, skew)
    noise_change = _compute_noise_fraction(features.cn0_dbhz) - _compute_noise_fraction(features.cn0_baseline.level)
    # Taps that are logged as magnitudes have the whole bias of the noise.
    bias = (_NOISE_BIAS if features.has("sqm_skew") else 0.5) * fill_nan(noise_change)
    variance = np.maximum(thermal_variance, np.maximum(ratio_baseline.sigma, skew_baseline.sigma) ** 2)
    distance = np.hypot(ratio - ratio_baseline.level, skew - skew_baseline.level)
    return _Distortion(distance, distance / np.sqrt(_MIN_SIGMA**2 + variance + bias**2))


def _compare_with_common_shape(features: Features, common_ratio: Array, common_skew: Array) -> _Distortion:
    ratio, skew, thermal_variance = features.compute_once(_get_shape)
    distance = np.hypot(ratio - common_ratio[:, None], skew - common_skew[:, None])
    return _Distortion(distance, distance / np.sqrt(_MIN_SPREAD_SIGMA**2 + thermal_variance))


def _summarise_z(distortion: _Distortion, fraction: float, min_count: int, remark: str) -> Statistic:
    def describe(group: int, epoch: int) -> str:
        distance = OrderStatistics(distortion.distance[group, :, epoch, None])
        change = distance.get_reached_by(fraction, min_count)[0]
        count = (distortion.distance[group, :, epoch] >= change).sum()
        return f"{count} of {distance.count[0]} correlation peaks differ by at least {change:.3f} {remark}"

    return Statistic(OrderStatistics(distortion.z).get_reached_by(fraction, min_count), describe, distortion.z)


def compute_distortion(features: Features) -> Statistic | None:
    if not features.has("sqm_ratio"):
        return None
    return _summarise_z(features.compute_once(_compute_distortion), 0.5, 3, "from their baseline")


def compute_echo(features: Features) -> Statistic | None:
    if not features.has("sqm_ratio"):
        return None
    statistic = _summarise_z(features.compute_once(_compute_distortion), 0, 1, "from their baseline")
    return statistic._replace(
        values=statistic.values / 2, channel_values=features.compute_once(_compute_distortion).z / 2
    )


def compute_excess_distortion(features: Features) -> Statistic | None:
    """Reflections are weak and have independent delays and phases, so they leave some satellites nearly undistorted."""
    if not features.has("sqm_ratio"):
        return None
    distance, z = features.compute_once(_compute_distortion)
    significant = distance * np.minimum(z / 4, 1)
    return Statistic(
        OrderStatistics(significant).get_reached_by(_MOST_SATELLITES, 4),
        lambda *_: f"the correlation peak changed this much on {_MOST_SATELLITES:.0%} of the satellites at once",
        significant,
    )


def _compute_median_shape(features: Features) -> tuple[Array, Array]:
    ratio, skew, _ = features.compute_once(_get_shape)
    return OrderStatistics(ratio).get_median(3), OrderStatistics(skew).get_median(3)


def compute_shape_spread(features: Features) -> Statistic | None:
    """One front end gives all satellites of a signal the same shape."""
    if not features.has("sqm_ratio"):
        return None
    ratio, skew = features.compute_once(_compute_median_shape)
    for name, values in (("median_ratio", ratio), ("median_skew", skew)):  # for use as a baseline file
        features.estimate_group_baseline(name, Scope.RECEIVER, values)
    return _summarise_z(_compare_with_common_shape(features, ratio, skew), 0.5, 3, "from the median shape")


def compute_reference_distortion(features: Features) -> Statistic | None:
    if features.reference is None or not features.has("sqm_ratio"):
        return None
    shape = (features.get_reference_level(name, features.layout.group_keys) for name in ("median_ratio", "median_skew"))
    return _summarise_z(_compare_with_common_shape(features, *shape), _MOST_SATELLITES, 4, "from the baseline file's")


def compute_carrier_lock(features: Features) -> Statistic | None:
    if not features.has("quadrature_ratio"):
        return None
    ratio = features.select_current(features.block.channels["quadrature_ratio"])
    level, sigma = features.baselines.estimate("quadrature", Scope.SKY, features.layout.keys, ratio)
    z = (ratio - level) / np.hypot(0.015, sigma)
    return Statistic(OrderStatistics(z).get_reached_by(0.5, 3), lambda *_: "phase noise rose on half the satellites", z)


def _get_second_peaks(features: Features) -> tuple[Array, Array]:
    """Return the delay and the power of each satellite's last search. The power is -inf if it found no second peak."""
    delay_chips, power_db = (
        features.select_current(hold_last_value(features.block.channels[name], _MAX_SEARCH_AGE))
        for name in ("second_peak_delay_chips", "second_peak_power_db")
    )
    return delay_chips, np.where(power_db <= NO_SECOND_PEAK_DB, -np.inf, power_db)


def compute_second_peak(features: Features) -> Statistic | None:
    if not features.has("second_peak_delay_chips"):
        return None
    delay_chips, power_db = features.compute_once(_get_second_peaks)
    is_found = np.isfinite(power_db)
    found_count, searched_count = is_found.sum(axis=1), count_finite(power_db)

    def describe(group: int, epoch: int) -> str:
        found = is_found[group, :, epoch]
        return (
            f"{found.sum()} of {searched_count[group, epoch]} satellites have a second peak, with a median delay of "
            f"{np.median(delay_chips[group, found, epoch]):+.1f} chips and a median power of "
            f"{np.median(power_db[group, found, epoch]):+.1f} dB relative to the tracked one"
        )

    fraction = found_count * (found_count >= 3) / np.where(searched_count >= 3, searched_count, np.nan)
    return Statistic(fraction, describe, is_found)


def compute_reflection_geometry(features: Features) -> Statistic | None:
    """Count the second peaks that no reflection explains: of two peaks, the later one must be the weaker."""
    if not features.has("second_peak_delay_chips"):
        return None
    delay_chips, power_db = features.compute_once(_get_second_peaks)
    later_power_db = np.where(np.isfinite(power_db), np.sign(delay_chips) * power_db, np.nan)
    is_implausible = later_power_db > _MAX_REFLECTION_POWER_DB
    return Statistic(
        np.where(count_finite(power_db) > 0, is_implausible.sum(axis=1), np.nan),
        lambda group, epoch: (
            f"the later of two peaks is not the weaker, by up to {compute_max(later_power_db[group, :, epoch]):+.1f} dB"
        ),
        np.where(is_implausible, np.inf, 0),
    )
