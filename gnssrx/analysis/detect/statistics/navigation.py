"""Consistency of time, position and receiver clock: over time, between systems, and with the network's fix."""

import itertools
from collections.abc import Callable

import numpy as np

from gnssrx.analysis.detect.arrays import Array, compute_max, fill_nan, hold_last_value, wrap_to_period
from gnssrx.analysis.detect.baseline import Scope
from gnssrx.analysis.detect.continuity import compute_distance_m
from gnssrx.analysis.detect.statistics.features import Features, Statistic
from gnssrx.analysis.detect.statistics.ranges import MILLISECOND_M
from gnssrx.ingest.logs.record import decode_satellite

_MAX_FIX_AGE = 60
_MIN_ASSUMED_SPEED_M_S = 60.0
_MAX_DISCIPLINED_RATE_M_S = 0.3  # 1 ppb. A free-running TCXO is some hundred times further off.
_MIN_CLOCK_RAMP_M = 10.0
_MIN_BIAS_SIGMA_M = 12.0  # Reflections in a street move a system's clock by this much.
_GALILEO_BIAS_SIGMA_M = 80.0  # GPS L1 and Galileo E1 share a carrier and nearly a time scale.


def _get_solution_lifetime(features: Features) -> int:
    """Return the number of epochs for which a PVT solution stands."""
    return 20 if features.is_from_samples else 3


def _hold_solutions(features: Features, observable: str) -> tuple[list[str], Array]:
    """Return the systems of a per-system PVT series, and its values with history."""
    keys, values = features.block.keyed[observable]
    return [chr(key >> 24) for key in keys.tolist()], hold_last_value(values, _get_solution_lifetime(features))


def _expand_to_groups(features: Features, systems: list[str], values: Array) -> Array:
    result = np.full(features.tracked_count.shape, np.nan)
    for system, row in zip(systems, values, strict=True):
        result[(features.layout.systems == system) & features.layout.is_upper_band] = row
    return result


def compute_raim(features: Features) -> Statistic | None:
    if not features.has("pvt_raim_db"):
        return None
    raim_db = features.get_receiver_series("pvt_raim_db", _get_solution_lifetime(features))
    return Statistic(
        raim_db, lambda _, epoch: f"pseudoranges miss any one position by {10 ** (raim_db[epoch] / 20):.0f} sigma"
    )


def compute_satellite_fault(features: Features) -> Statistic | None:
    if not features.has("pvt_fault_db"):
        return None
    fault_db, satellite = (
        features.get_receiver_series(name, _get_solution_lifetime(features))
        for name in ("pvt_fault_db", "pvt_faulty_satellite")
    )
    is_faulty = (features.layout.satellites[..., None] == satellite) & (satellite > 0)
    return Statistic(
        np.where(is_faulty.any(axis=1), fault_db, 0 * fault_db),
        lambda _, epoch: f"RAIM passes once {decode_satellite(int(satellite[epoch]))} is excluded",
        np.where(is_faulty, np.inf, 0),
    )


def _compare_systems(
    features: Features, observable: str, compute_z: Callable[[Array, Array], Array], unit: str
) -> Statistic | None:
    """Score each system by its smallest disagreement with another, so that of three only the odd one scores high.

    Of two systems, the suspect is the one whose own clock drift changed, or else GPS, which most spoofers send.
    """
    if not features.has(observable):
        return None
    systems, values = _hold_solutions(features, observable)
    if len(systems) < 2:
        return None
    values = features.select_current(values)
    first, second = np.transpose(list(itertools.combinations(range(len(systems)), 2)))
    difference = wrap_to_period(values[first] - values[second], MILLISECOND_M)
    pair_keys = np.array([ord(systems[a]) << 8 | ord(systems[b]) for a, b in zip(first, second, strict=True)])
    pair_z = np.full((len(systems), *values.shape), np.nan)
    pair_z[first, second] = pair_z[second, first] = compute_z(pair_keys, difference)
    z = -compute_max(-pair_z, 1)
    change_m_s = features.compute_once(_compute_system_drift_changes)
    suspicion = np.stack(
        [change_m_s.get(system, 0 * row) + 0.5 * (system == "G") for system, row in zip(systems, z, strict=True)]
    )
    is_pair = np.isfinite(values).sum(axis=0) == 2
    z = np.where(is_pair & (suspicion < compute_max(suspicion + 0 * z)), 0 * z, z)

    def describe(group: int, epoch: int) -> str:
        own = systems.index(features.layout.systems[group])
        other = int(np.nanargmin(pair_z[own, :, epoch]))
        value = wrap_to_period(values[own, epoch] - values[other, epoch], MILLISECOND_M)
        return f"the receiver clock by {systems[own]} minus that by {systems[other]} is {value:+.1f} {unit}"

    return Statistic(_expand_to_groups(features, systems, z), describe)


def _compute_system_drift_changes(features: Features) -> dict[str, Array]:
    if not features.has("pvt_system_drift_m_s"):
        return {}
    systems, drift_m_s = _hold_solutions(features, "pvt_system_drift_m_s")
    drift_m_s, keys = features.select_current(drift_m_s), features.block.keyed["pvt_system_drift_m_s"][0]
    level_m_s, sigma_m_s = features.baselines.estimate("system_drift", Scope.SKY, keys, drift_m_s)
    is_stable = compute_max(sigma_m_s) < 0.1
    return dict(zip(systems, fill_nan(np.abs(drift_m_s - level_m_s)) * is_stable, strict=True))


def compute_system_clock_bias(features: Features) -> Statistic | None:
    def compute_z(pair_keys: Array, bias_m: Array) -> Array:
        level_m, sigma_m = features.baselines.estimate("system_bias", Scope.RECEIVER, pair_keys, bias_m)
        is_galileo_gps = (pair_keys == ord("E") << 8 | ord("G"))[:, None]
        absolute_z = np.where(is_galileo_gps, np.abs(bias_m) / _GALILEO_BIAS_SIGMA_M, np.nan)
        return np.asarray(np.fmax(np.abs(bias_m - level_m) / np.hypot(_MIN_BIAS_SIGMA_M, sigma_m), absolute_z))

    return _compare_systems(features, "pvt_system_bias_m", compute_z, "m")


def compute_system_clock_drift(features: Features) -> Statistic | None:
    def compute_z(pair_keys: Array, drift_m_s: Array) -> Array:
        _, sigma_m_s = features.baselines.estimate("system_drift_pair", Scope.RECEIVER, pair_keys, drift_m_s)
        return np.asarray(np.abs(drift_m_s) / np.hypot(0.15, fill_nan(sigma_m_s, 0.5)))

    return _compare_systems(features, "pvt_system_drift_m_s", compute_z, "m/s")


def compute_system_position(features: Features) -> Statistic | None:
    if not features.has("pvt_system_distance_m"):
        return None
    systems, distance_m = _hold_solutions(features, "pvt_system_distance_m")
    return Statistic(
        _expand_to_groups(features, systems, features.select_current(distance_m)),
        lambda *_: "this system's own fix is this far from the nearest other system's, and both pass RAIM",
    )


def _compute_clock_rates_m_s(features: Features) -> tuple[Array, Array, Array] | None:
    """Return the rate of the clock bias over the last interval and the one before, and the interval's duration."""
    name = next((name for name in ("pvt_clock_bias_m", "clock_bias_m") if features.has(name)), None)
    if name is None:
        return None
    select, lifetime, lag = (
        features.select_current,
        _get_solution_lifetime(features),
        20 if features.is_from_samples else 10,
    )
    bias_m = features.block.get_receiver_series(name)
    bias_m, time_s = hold_last_value(np.stack([bias_m, features.block.time_s + 0 * bias_m]), lifetime)
    durations_s = [select(time_s, start) - select(time_s, start + lag) for start in (0, lag)]
    changes_m = [
        wrap_to_period(select(bias_m, start) - select(bias_m, start + lag), MILLISECOND_M) for start in (0, lag)
    ]
    return changes_m[0] / durations_s[0], changes_m[1] / durations_s[1], durations_s[0]


def compute_clock_drift(features: Features) -> Statistic | None:
    drift_m_s = features.get_receiver_series("pvt_clock_drift_m_s", _get_solution_lifetime(features))
    drift_m_s = np.where(np.isnan(drift_m_s), features.get_receiver_series("clock_drift_m_s", 2), drift_m_s)
    if (rates := features.compute_once(_compute_clock_rates_m_s)) is not None:
        drift_m_s = np.where(np.isnan(drift_m_s), rates[0], drift_m_s)
    (level_m_s,), (sigma_m_s,) = features.baselines.estimate(
        "clock_drift", Scope.SKY, np.ones(1, np.int64), drift_m_s[None]
    )
    change_m_s = drift_m_s - level_m_s
    return Statistic(
        np.abs(change_m_s) / np.hypot(0.3, 2 * sigma_m_s),
        lambda _, epoch: f"the receiver clock's drift changed by {change_m_s[epoch]:+.1f} m/s",
    )


def compute_clock_ramp(features: Features) -> Statistic | None:
    """A free-running oscillator may change its rate, but one that has kept GNSS time does not. A step is no ramp."""
    if (rates := features.compute_once(_compute_clock_rates_m_s)) is None:
        return None
    rate_m_s, earlier_rate_m_s, duration_s = rates
    (level_m_s,), (sigma_m_s,) = features.baselines.estimate(
        "clock_rate", Scope.RECEIVER, np.ones(1, np.int64), rate_m_s[None]
    )
    ramp_m_s = np.minimum(np.abs(rate_m_s), np.abs(earlier_rate_m_s)) * (rate_m_s * earlier_rate_m_s > 0)
    is_disciplined = np.maximum(np.abs(level_m_s), sigma_m_s) < _MAX_DISCIPLINED_RATE_M_S
    return Statistic(
        np.where(is_disciplined, ramp_m_s * np.minimum(ramp_m_s * duration_s / _MIN_CLOCK_RAMP_M, 1), np.nan),
        lambda _, epoch: (
            f"the clock bias runs at {rate_m_s[epoch]:+.1f} m/s, after {level_m_s[epoch]:+.2f} m/s until then"
        ),
    )


def compute_time_jump(features: Features) -> Statistic:
    jump_s = features.get_receiver_series("time_jump_s")
    return Statistic(np.abs(jump_s), lambda _, epoch: f"GNSS time jumped by {jump_s[epoch]:+.1f} s")


def compute_position_jump(features: Features) -> Statistic:
    return Statistic(
        features.get_receiver_series("position_jump_m"),
        lambda *_: "the fix jumped this much farther than its speed and accuracy allow",
    )


def compute_network_position(features: Features) -> Statistic | None:
    """Return the distance between the last GNSS fix and the last network fix, less their errors and the travel."""
    if not features.has("network_latitude_deg", "fix_latitude_deg"):
        return None

    def get_last_fix(prefix: str) -> list[Array]:
        columns = [
            features.block.get_receiver_series(f"{prefix}_{name}")
            for name in ("latitude_deg", "longitude_deg", "accuracy_m")
        ]
        columns.append(features.block.time_s + 0 * columns[0])
        return list(features.select_current(hold_last_value(np.stack(columns), _MAX_FIX_AGE)))

    (*fix_deg, fix_accuracy_m, fix_time_s), (*network_deg, accuracy_m, network_time_s) = map(
        get_last_fix, ("fix", "network")
    )
    distance_m = compute_distance_m(np.stack(fix_deg), np.stack(network_deg))
    speed_m_s = np.fmax(features.get_receiver_series("fix_speed_m_s", _MAX_FIX_AGE), _MIN_ASSUMED_SPEED_M_S)
    allowance_m = 3 * (fill_nan(fix_accuracy_m) + fill_nan(accuracy_m)) + speed_m_s * np.abs(
        fix_time_s - network_time_s
    )
    return Statistic(
        np.maximum(distance_m - allowance_m, 0) / 1000,
        lambda _, epoch: f"the GNSS fix is {distance_m[epoch] / 1000:.1f} km from the network fix",
    )


def compute_data_gap(features: Features) -> Statistic:
    """Many receivers write no epoch while they track nothing, so a gap that is not declared may hide a loss."""
    gap_s = features.get_receiver_series("undeclared_gap_s")
    return Statistic(gap_s, lambda *_: "the input has no epoch for this long, and declares no pause")
