"""Consistency of code and carrier, and of the bands. Neither needs an ephemeris."""

from typing import NamedTuple

import numpy as np

from gnssrx.analysis.detect.arrays import (
    Array,
    OrderStatistics,
    compute_max,
    compute_moving_sum,
    wrap_to_period,
)
from gnssrx.analysis.detect.baseline import Scope
from gnssrx.analysis.detect.statistics.features import Features, Statistic, average_over_groups
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.signal_codes import get_carrier_hz

MILLISECOND_M = SPEED_OF_LIGHT_M_S / 1000  # the step of receiver clocks, and the ambiguity of a C/A code phase
_WINDOW_EPOCH_COUNTS = (8, 16, 64)
_MIN_SATELLITE_COUNT = 4
_MAX_CHANNEL_STEP_M = 30.0
_MAX_COMMON_STEP_M = 3.0
_MIN_DIVERGENCE_SIGMA_M = 0.8
_IONOSPHERE_RATE_M_S = 0.01
_MAX_COHERENT_RATE_M_S = 0.15
_MIN_BAND_CN0_DBHZ = 28.0


class _CodeMinusCarrier(NamedTuple):
    """Arrays of the upper band's groups, with history. `is_break` marks the first epoch of a new arc."""

    value_m: Array
    is_break: Array
    common_step_m: Array
    step_count: Array


def _get_code_minus_carrier_m(features: Features, is_selected: Array) -> Array:
    channels, layout = features.block.channels, features.layout
    if features.has("code_minus_carrier_m"):
        return np.asarray(channels["code_minus_carrier_m"][is_selected])
    value_m = channels["carrier_phase_cycles"][is_selected]
    for row, group in zip(value_m, np.flatnonzero(is_selected), strict=True):
        carrier_hz = layout.carriers_hz[group]
        if layout.systems[group] == "R":
            channel = channels["frequency_channel"][group] if features.has("frequency_channel") else np.nan
            carrier_hz = get_carrier_hz(layout.group_keys[group] >> 16, layout.group_keys[group] & 0xFFFF, channel)
        row *= -SPEED_OF_LIGHT_M_S / carrier_hz
        row += channels["pseudorange_m"][group]
    return np.asarray(value_m)


def _compute_code_minus_carrier(features: Features) -> _CodeMinusCarrier | None:
    """A step is a change of the rate, so that a constant tuner error causes none."""
    if not (features.has("code_minus_carrier_m") or features.has("pseudorange_m", "carrier_phase_cycles")):
        return None
    is_selected, step_s = features.layout.is_upper_band, features.block.step_s
    value_m = _get_code_minus_carrier_m(features, is_selected)
    increment_m = wrap_to_period(np.diff(value_m, prepend=np.nan), MILLISECOND_M).astype(np.float32)
    if features.has("loss_of_lock"):
        increment_m[features.block.channels["loss_of_lock"][is_selected] % 2 == 1] = np.nan
    step_m = np.full_like(increment_m, np.nan)
    step_m[..., 1:] = increment_m[..., 1:] - increment_m[..., :-1] * (step_s[1:] / step_s[:-1]).astype(np.float32)
    steps = OrderStatistics(step_m)
    common_step_m = _get_common_change(steps)
    is_break = ~(np.abs(step_m) <= _MAX_CHANNEL_STEP_M) | (np.abs(common_step_m) > _MAX_COMMON_STEP_M)[:, None]
    return _CodeMinusCarrier(value_m, is_break, common_step_m, steps.count)


def _get_common_change(changes: OrderStatistics, offset: Array | float = 0.0) -> Array:
    """Return the change from `offset` that 70 % of the satellites, and at least four, reach in one direction."""
    rank = np.maximum(np.ceil(0.7 * changes.count).astype(np.intp), _MIN_SATELLITE_COUNT)
    rise, fall = changes.get_largest(rank) - offset, changes.get_largest(changes.count + 1 - rank) - offset
    return np.asarray(np.maximum(rise, 0) + np.minimum(fall, 0))


def _expand_upper_band(features: Features, values: Array) -> Array:
    result = np.full(features.tracked_count.shape, np.nan, np.float32)
    result[features.layout.is_upper_band] = values
    return result


def compute_code_carrier(features: Features) -> Statistic | None:
    """Return the largest common divergence of code from carrier over three windows, less the baseline slope.

    Phones do not keep code and carrier on one clock. In a log, the divergence therefore counts only if they have
    been coherent, or if the other systems do not share it.
    """
    if (series := features.compute_once(_compute_code_minus_carrier)) is None:
        return None
    select, layout, time_s = features.select_current, features.layout, features.block.time_s
    is_other = layout.is_other_system[layout.is_upper_band][:, layout.is_upper_band]
    scores, divergences_m, durations_s, slope = [], [], [], None
    for length in _WINDOW_EPOCH_COUNTS:
        duration_s = (select(time_s) - select(time_s, length)).astype(np.float32)
        change_m = wrap_to_period(select(series.value_m) - select(series.value_m, length), MILLISECOND_M)
        change_m = change_m.astype(np.float32)
        change_m[compute_moving_sum(select(series.is_break, history=length - 1), length)] = np.nan
        changes = OrderStatistics(change_m)
        median_m = changes.get_median()
        if slope is None:
            rate_m_s = np.where(changes.count >= 3, median_m / duration_s, np.nan)
            keys = layout.group_keys[layout.is_upper_band]
            slope = features.baselines.estimate("code_carrier_rate", Scope.RECEIVER, keys, rate_m_s)
        divergence_m = _get_common_change(changes, slope.level * duration_s)
        rate_sigma_m_s = slope.sigma + _IONOSPHERE_RATE_M_S + 0.005 * np.abs(slope.level)
        spread_m = (changes.get_reached_by(0.25) - changes.get_reached_by(0.75)) / 3
        z = np.abs(divergence_m) / np.sqrt(
            _MIN_DIVERGENCE_SIGMA_M**2 + (rate_sigma_m_s * duration_s) ** 2 + spread_m**2
        )
        if not features.is_from_samples:
            others_m = average_over_groups(is_other, median_m, changes.count, 2)
            is_coherent = np.maximum(np.abs(slope.level), slope.sigma) < _MAX_COHERENT_RATE_M_S
            is_shared = np.abs(median_m - others_m) < np.abs(divergence_m) / 2
            z = np.where(is_coherent | (np.isfinite(others_m) & ~is_shared), z, np.minimum(z, 0))
        scores.append(_expand_upper_band(features, z))
        divergences_m.append(_expand_upper_band(features, divergence_m))
        durations_s.append(duration_s)

    def describe(group: int, epoch: int) -> str:
        window = int(np.nanargmax([score[group, epoch] for score in scores]))
        return (
            f"code minus carrier changed by {divergences_m[window][group, epoch]:+.1f} m "
            f"in {durations_s[window][epoch]:g} s on most satellites"
        )

    return Statistic(compute_max(np.stack(scores)), describe)


def compute_code_step(features: Features) -> Statistic | None:
    """A step of the receiver's clock, or dropped samples, move the codes of all systems.

    In a log, only GPS is tested: a receiver steps the other systems when it updates their inter-system bias.
    """
    if (series := features.compute_once(_compute_code_minus_carrier)) is None:
        return None
    layout, step_m = features.layout, features.select_current(series.common_step_m)
    is_other = layout.is_other_system[layout.is_upper_band][:, layout.is_upper_band]
    others_m = average_over_groups(is_other, np.abs(step_m), features.select_current(series.step_count), 4)
    is_tested = (layout.systems == "G")[:, None] | features.is_from_samples
    return Statistic(
        _expand_upper_band(features, np.maximum(np.abs(step_m) - 10 * others_m, 0)) * is_tested,
        lambda *_: "code minus carrier stepped on most satellites of this system, and not on the other systems",
    )


def find_sample_drops(features: Features) -> Array:
    """Return the epochs at which all codes step together while the lock holds, as when a few samples are dropped."""
    series = features.compute_once(_compute_code_minus_carrier) if features.is_from_samples else None
    if series is None:
        return np.zeros(len(features.block.time_s), bool)
    return np.asarray(-compute_max(-np.abs(series.common_step_m)) > _MAX_CHANNEL_STEP_M / 2)


def compute_band_range(features: Features) -> Statistic | None:
    """Compare each satellite's upper-band pseudorange with its lower-band ones, which differ by metres of ionosphere.

    The statistic is the disagreement between satellites or, for a receiver with a stable inter-band bias, its change.
    """
    layout = features.layout
    upper, lower = np.nonzero(~layout.is_other_system & layout.is_upper_band[:, None] & ~layout.is_upper_band)
    if not (features.has("pseudorange_m") and len(upper)):
        return None
    range_m = features.select_current(features.block.channels["pseudorange_m"])
    difference_m = wrap_to_period(range_m[upper] - range_m[lower], MILLISECOND_M).astype(np.float32)
    is_weak = features.cn0_dbhz < _MIN_BAND_CN0_DBHZ
    difference_m[is_weak[upper] | is_weak[lower]] = np.nan
    differences = OrderStatistics(difference_m)
    median_m = differences.get_median(_MIN_SATELLITE_COUNT)
    spread_m = OrderStatistics(np.abs(difference_m - median_m[:, None])).get_reached_by(1 / 3, 3)
    keys = layout.group_keys[upper] << 16 | layout.group_keys[lower] & 0xFFFF
    level_m, sigma_m = features.baselines.estimate("band_bias", Scope.RECEIVER, keys, median_m)
    pair_values = np.fmax(
        spread_m / 10, np.where(sigma_m < 2, np.abs(_get_common_change(differences, level_m)), np.nan)
    )
    values = np.stack([compute_max(pair_values[upper == group]) for group in range(len(layout.systems))])

    def describe(group: int, epoch: int) -> str:
        pair = int(np.nanargmax(np.where(upper == group, pair_values[:, epoch], np.nan)))
        return (
            f"pseudoranges minus those of signal {layout.signals[lower[pair]]} have a median of "
            f"{median_m[pair, epoch]:+.0f} m (baseline {level_m[pair, epoch]:+.0f} m) "
            f"and a spread of {spread_m[pair, epoch]:.0f} m"
        )

    return Statistic(values, describe)
