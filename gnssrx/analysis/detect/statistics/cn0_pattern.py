"""Patterns of C/N0 across satellites that one transmitter causes and the sky does not. None needs a baseline."""

import math
from typing import NamedTuple

import numpy as np

from gnssrx.analysis.detect.arrays import (
    Array,
    OrderStatistics,
    compute_max,
    compute_mean,
    compute_moving_mean,
    fill_nan,
    look_up_rows,
)
from gnssrx.analysis.detect.statistics.features import (
    MIN_TRACKED_CN0_DBHZ,
    Features,
    Statistic,
    average_over_groups,
    max_over_groups,
    sum_over_groups,
)
from gnssrx.signals.bands import L1_HZ

_WINDOW_EPOCH_COUNT = 8
_MIN_CLUSTER_SIZE = 6
_MIN_CLUSTER_CN0_DBHZ = 25.0  # Phones clamp the C/N0 of weak satellites to one value below this.
_SKY_WIDTH_DB = 10.0  # An authentic C/N0 falls into any 1 dB interval with a probability of at most 1 / this.
_CN0_RESOLUTION_DB = 0.5
_MAX_INDEPENDENT_COUNT = 11  # More satellites than this share elevations, and so C/N0.
_MIN_STRONG_CN0_DBHZ = 40.0
_MIN_SUSPECT_CN0_DBHZ = 45.0
_MIN_PAIR_CN0_DBHZ = 51.0  # At this level, two satellites suffice.
_OTHER_CARRIER_LOSS_DB = 6.0  # An antenna for GPS alone attenuates GLONASS G1 and BeiDou B1I.
_MAX_LOW_ELEVATION_DEG = 15.0
_MAX_FLAT_RANGE_DB = 4.0
# Without a low satellite, a flat and strong sky may be an elevation mask, so it can only support another test.
_NO_LOW_SATELLITE_DB, _MAX_HIGH_SKY_DBHZ = 3.0, 46.0
_MAX_ORDINARY_CN0_DBHZ = 52.0
_ROUNDING_DB = np.float32(0.4)  # the fading that C/N0 in whole decibels can hide
_SELF_NOISE_S = 2 / (3 * 1.023e6)  # The spectral separation coefficient of C/A codes.
_LOG10_FACTORIALS = np.array([math.lgamma(count + 1) / math.log(10) for count in range(257)], np.float32)


def compute_cn0_uniformity(features: Features) -> Statistic:
    """Return -log10 of a bound on the probability that an authentic sky has the tightest cluster that is present.

    Of n values with a density of at most 1 / W, some k lie within w with a probability of at most
    C(n, k) k (w / W)^(k - 1). The cluster starts at the strongest or the second strongest satellite.
    """
    history_dbhz = features.select_current(features.cn0_history_dbhz, history=_WINDOW_EPOCH_COUNT - 1)
    mean_dbhz = compute_moving_mean(history_dbhz, _WINDOW_EPOCH_COUNT)
    negated = OrderStatistics(np.where(features.cn0_dbhz >= MIN_TRACKED_CN0_DBHZ, -mean_dbhz, np.nan))
    descending_dbhz, count = np.negative(np.moveaxis(negated.ascending, -1, 0), order="C"), negated.count
    values = np.where(count >= _MIN_CLUSTER_SIZE, np.float32(0), np.nan)
    sizes, widths_db = count.copy(), descending_dbhz[0] + negated.get_largest()
    for first in range(min(2, len(descending_dbhz))):
        top_dbhz = descending_dbhz[first]
        sky_width_db = np.clip(top_dbhz - MIN_TRACKED_CN0_DBHZ, 4, _SKY_WIDTH_DB)
        for size in range(_MIN_CLUSTER_SIZE, len(descending_dbhz) - first + 1):
            width_db = top_dbhz - descending_dbhz[first + size - 1]
            if not (width_db < _SKY_WIDTH_DB / 2).any():
                break
            log_choices = _LOG10_FACTORIALS[count] - _LOG10_FACTORIALS[np.maximum(count - size, 0)]
            log_density = np.log10((width_db + _CN0_RESOLUTION_DB) / sky_width_db)
            value = _LOG10_FACTORIALS[size - 1] - log_choices - (min(size, _MAX_INDEPENDENT_COUNT) - 1) * log_density
            is_best = (value > values) & (width_db < _SKY_WIDTH_DB / 2) & (top_dbhz >= _MIN_CLUSTER_CN0_DBHZ)
            values[is_best], sizes[is_best], widths_db[is_best] = value[is_best], size, width_db[is_best]
    return Statistic(
        values,
        lambda group, epoch: (
            f"{sizes[group, epoch]} of {count[group, epoch]} satellites have a C/N0 within "
            f"{widths_db[group, epoch]:.1f} dB, as from one transmitter"
        ),
    )


def compute_cn0_level(features: Features) -> Statistic:
    """Test the upper L band only: wideband pilots on L5 and E5 do reach these levels."""
    cn0_dbhz = features.cn0_dbhz
    if features.is_from_samples:  # Our estimator counts the other satellites as noise, which limits it.
        power_hz = fill_nan(10 ** (cn0_dbhz / 10))
        self_noise = _SELF_NOISE_S * (power_hz.sum(axis=1, keepdims=True) - power_hz)
        cn0_dbhz = cn0_dbhz - 10 * np.log10(np.maximum(1 - self_noise / 2, 0.1))
    layout, strongest_dbhz = features.layout, compute_max(cn0_dbhz, 1)
    values = np.where(layout.is_upper_band[:, None], strongest_dbhz, np.nan)
    if not features.is_from_samples:  # Some geodetic receivers report a higher C/N0 on all systems.
        values -= np.clip(fill_nan(max_over_groups(layout.is_other_system, values)) - _MAX_ORDINARY_CN0_DBHZ, 0, 3)
    return Statistic(values, lambda *_: "signals from orbit rarely exceed 55 dB-Hz", cn0_dbhz)


def compute_cn0_elevation(features: Features) -> Statistic | None:
    """Return the C/N0 near the horizon, lowered by twice the excess of the sky's range over `_MAX_FLAT_RANGE_DB`."""
    if not features.has("elevation_deg"):
        return None
    elevation_deg = look_up_rows(*features.elevation_deg, features.layout.satellites)
    is_low = (elevation_deg > 0) & (elevation_deg <= _MAX_LOW_ELEVATION_DEG)
    low_dbhz, cn0 = compute_mean(np.where(is_low, features.cn0_dbhz, np.nan), 1), features.sorted_cn0
    weak_dbhz, strongest_dbhz = np.fmin(low_dbhz, cn0.get_largest(cn0.count - 1)), cn0.get_largest()
    values = weak_dbhz - 2 * np.maximum(strongest_dbhz - weak_dbhz - _MAX_FLAT_RANGE_DB, 0)
    values = np.where(np.isnan(low_dbhz), np.minimum(values - _NO_LOW_SATELLITE_DB, _MAX_HIGH_SKY_DBHZ), values)
    return Statistic(
        np.where((cn0.count >= _MIN_CLUSTER_SIZE) & features.layout.is_upper_band[:, None], values, np.nan),
        lambda group, epoch: (
            f"C/N0 ranges only from {weak_dbhz[group, epoch]:.1f} to {strongest_dbhz[group, epoch]:.1f} dB-Hz, with "
            f"{(is_low & np.isfinite(features.cn0_dbhz))[group, :, epoch].sum()} satellite(s) "
            f"below {_MAX_LOW_ELEVATION_DEG:.0f} degrees"
        ),
    )


def compute_system_cn0(features: Features) -> Statistic:
    """Compare the third strongest satellite of a system with the second strongest of the others, in the upper band.

    A few satellites seen through a window also stand out, so they must be as strong as under an open sky.
    """
    layout, cn0 = features.layout, features.sorted_cn0
    # A jammer on 1575 MHz leaves the other carriers stronger, so only the signals on 1575 MHz can be suspects.
    is_other = layout.is_other_system & layout.is_upper_band & (layout.carriers_hz == L1_HZ)[:, None]
    strongest_dbhz = np.stack([cn0.get_largest(1), cn0.get_largest(2)], axis=1)
    is_pair = cn0.get_largest(2) >= _MIN_PAIR_CN0_DBHZ
    own_dbhz, others_dbhz = cn0.get_largest(3 - is_pair), np.full(cn0.count.shape, np.nan, np.float32)
    for group in np.flatnonzero(is_other.any(axis=1)):
        others_dbhz[group] = OrderStatistics(np.concatenate(strongest_dbhz[is_other[group]])).get_largest(2)
    has_same_carrier = sum_over_groups(is_other & layout.is_same_carrier, cn0.count) >= 2
    excess_db = own_dbhz - others_dbhz - np.where(has_same_carrier, 0, _OTHER_CARRIER_LOSS_DB)
    excess_db = np.where(own_dbhz >= _MIN_SUSPECT_CN0_DBHZ, excess_db, np.minimum(excess_db, 0))
    return Statistic(
        np.where(sum_over_groups(is_other, cn0.count) >= 4, excess_db, np.nan),
        lambda group, epoch: (
            f"{3 - is_pair[group, epoch]} satellites have at least {own_dbhz[group, epoch]:.1f} dB-Hz, "
            f"and all but one of the other systems' at most {others_dbhz[group, epoch]:.1f} dB-Hz"
        ),
        features.cn0_dbhz - others_dbhz[:, None],
    )


def compute_missing_system(features: Features) -> Statistic | None:
    """Count the satellites above the mask of those systems that the receiver lists but does not track at all."""
    if not features.has("elevation_deg"):
        return None
    (satellites, elevation_deg), layout = features.elevation_deg, features.layout
    missing_count = np.zeros(features.block.epoch_count)
    for system in np.unique(satellites >> 8):
        is_untracked = features.tracked_count[layout.systems == chr(system)].sum(axis=0) == 0
        missing_count += is_untracked * (elevation_deg[satellites >> 8 == system] > _MAX_LOW_ELEVATION_DEG).sum(axis=0)
    return Statistic(
        np.where(features.sorted_cn0.get_largest(3) >= _MIN_STRONG_CN0_DBHZ, missing_count, np.nan),
        lambda *_: "this system is strong, and another that is in view is not tracked at all",
    )


class _Fading(NamedTuple):
    """Mean absolute steps of C/N0 from epoch to epoch, [group, epoch]."""

    common_db: Array
    individual_db: Array
    others_individual_db: Array


def _compute_fading(features: Features) -> _Fading:
    """A step that the other systems in the band share comes from a jammer or the antenna, and is removed."""
    layout = features.layout
    cn0_dbhz = features.select_current(features.cn0_history_dbhz, history=_WINDOW_EPOCH_COUNT)[layout.is_upper_band]
    steps_db = np.diff(np.where(cn0_dbhz >= MIN_TRACKED_CN0_DBHZ, cn0_dbhz, np.nan))
    steps, is_other = OrderStatistics(steps_db), layout.is_other_system[layout.is_upper_band][:, layout.is_upper_band]
    common_db = steps.get_median(3)
    individual_db = OrderStatistics(np.abs(steps_db - common_db[:, None])).get_reached_by(0.3)
    is_rounded = ~(np.abs(steps_db - np.rint(steps_db)) > 0).any(axis=1)
    individual_db = np.hypot(individual_db, is_rounded * _ROUNDING_DB)
    others_db = average_over_groups(is_other, individual_db, steps.count, 4)
    common_db = common_db - fill_nan(average_over_groups(is_other, common_db, steps.count, 4))
    # Clipping keeps one large step, as from an amplifier, from passing for continuous fading.
    common_db = np.where(steps.count >= _MIN_CLUSTER_SIZE, np.minimum(np.abs(common_db), 1.5), np.nan)
    result = np.full((3, *features.tracked_count.shape), np.nan, np.float32)
    result[:, layout.is_upper_band] = compute_moving_mean(
        np.stack([common_db, individual_db, others_db]), _WINDOW_EPOCH_COUNT, 4
    )
    return _Fading(*result)


def compute_cn0_correlation(features: Features) -> Statistic:
    """Return the common fraction of the variance of C/N0 steps, which is their correlation between two satellites."""
    common_db, individual_db, _ = features.compute_once(_compute_fading)
    return Statistic(
        common_db**2 / (common_db**2 + individual_db**2 + 0.15**2),
        lambda group, epoch: (
            f"C/N0 moves by {common_db[group, epoch]:.2f} dB per epoch on all satellites together, "
            f"and by {individual_db[group, epoch]:.2f} dB individually"
        ),
    )


def compute_system_fading(features: Features) -> Statistic:
    _, individual_db, others_db = features.compute_once(_compute_fading)
    return Statistic(
        others_db / (individual_db + 0.1),
        lambda group, epoch: (
            f"satellites fade individually by {individual_db[group, epoch]:.2f} dB per epoch, "
            f"and those of other systems by {others_db[group, epoch]:.2f} dB"
        ),
    )
