"""Position, velocity and time with RAIM fault detection and exclusion. Epochs are independent of each other."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.ephemeris import EphemerisTable, NavigationData
from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.measurements.record import RangeMeasurements
from gnssrx.navigation.pvt.geometry import SatelliteGeometry, build_geometry, resolve_ephemeris_index
from gnssrx.navigation.pvt.least_squares import (
    HEIGHT_LIMITS_M,
    compute_norm,
    count_by_clock,
    invert_normal_matrix,
    solve_position,
    solve_velocity,
)
from gnssrx.navigation.pvt.raim import DEFAULT_FALSE_ALARM, compute_raim_threshold, identify_faulty_measurement
from gnssrx.navigation.systems import PVT_SYSTEMS, Names, list_systems

DEFAULT_MASK_DEG = 10.0

_BATCH_EPOCH_COUNT = 512
_MAX_GDOP = 30.0
_UNVERIFIED_HEIGHT_LIMITS_M = (-1e3, 100e3)  # without redundancy, only the height can reveal a gross error
_MAX_RANGE_SPREAD_M = 12e6  # range minus orbit radius varies by under 7000 km above the horizon


class Fixes(NamedTuple):
    """One entry per epoch, NaN where there is no fix.

    `satellites` counts those that RAIM tested. `faulty_satellite`, unless empty, is among them but excluded from the
    fix. The `system_` fields have one column for each of `PVT_SYSTEMS`. `clock_bias_m` and `clock_drift_m_s` are those
    of the first system in the fix.
    """

    position_m: Floats
    clock_bias_m: Floats
    velocity_m_s: Floats
    clock_drift_m_s: Floats
    pdop: Floats
    satellites: NDArray[np.intp]
    raim_statistic: Floats
    raim_dof: NDArray[np.intp]
    raim_threshold: Floats
    raim_alarm: NDArray[np.bool_]
    faulty_satellite: Names
    system_clock_bias_m: Floats
    system_clock_drift_m_s: Floats
    system_satellite_count: NDArray[np.intp]

    def select_epochs(self, epochs: Any) -> Fixes:
        """Index every field with `epochs`."""
        return Fixes._make(column[epochs] for column in self)


@np.errstate(all="ignore")
def solve_pvt(
    ranges: RangeMeasurements,
    navigation: NavigationData,
    *,
    mask_deg: float = DEFAULT_MASK_DEG,
    false_alarm: float = DEFAULT_FALSE_ALARM,
) -> Fixes:
    """Compute a joint fix of all systems at each epoch, with one clock bias and one clock drift per system.

    Args:
        ranges: The measurements, with at most one row per epoch and satellite.
        navigation: Ephemerides and corrections. Rows without a valid, healthy ephemeris are ignored.
        mask_deg: The elevation mask.
        false_alarm: RAIM's false alarm probability per epoch.
    """
    table, batches = EphemerisTable(navigation), []
    ranges = ranges._replace(ephemeris_index=resolve_ephemeris_index(ranges, table))
    for start in range(0, max(len(ranges.time_s), 1), _BATCH_EPOCH_COUNT):
        epochs = slice(start, start + _BATCH_EPOCH_COUNT)
        batch = ranges.select_rows(slice(*np.searchsorted(ranges.epoch, [epochs.start, epochs.stop])))
        batch = batch._replace(time_s=batch.time_s[epochs], gps_ns=batch.gps_ns[epochs], epoch=batch.epoch - start)
        geometry = build_geometry(batch, navigation, table)
        batches.append(_solve_batch(geometry, navigation, np.radians(mask_deg), false_alarm))
    return Fixes(*map(np.concatenate, zip(*batches, strict=True)))


def solve_pvt_by_system(ranges: RangeMeasurements, navigation: NavigationData, **options: float) -> dict[str, Fixes]:
    """Return independent fixes of each system in `ranges`, by letter. The arguments are those of `solve_pvt`."""
    systems = [system for system in PVT_SYSTEMS if system in list_systems(ranges.satellite)]
    return {system: solve_pvt(ranges.select_systems(system), navigation, **options) for system in systems}


def _compute_median(values: Floats, used: NDArray[np.bool_]) -> Floats:
    ordered = np.sort(np.where(used, values, np.inf), axis=1)
    return np.take_along_axis(ordered, used.sum(axis=1, keepdims=True) // 2, axis=1)


def _compute_gross_error_m(geometry: SatelliteGeometry, clock_systems: NDArray[np.intp]) -> Floats:
    """Return the error of each pseudorange that is so far from its system's median that it must have another time."""
    is_present, excess_m = geometry.row >= 0, geometry.range_m - compute_norm(geometry.position_m)
    error_m = excess_m - _compute_median(excess_m, is_present)
    for system_index in clock_systems:
        in_system = is_present & (geometry.system_index == system_index)
        in_system &= in_system.sum(axis=1, keepdims=True) >= 3
        error_m = np.where(in_system, excess_m - _compute_median(excess_m, in_system), error_m)
    return np.where(is_present & (np.abs(error_m) > _MAX_RANGE_SPREAD_M), error_m, 0)


def _solve_batch(geometry: SatelliteGeometry, navigation: NavigationData, mask_rad: float, false_alarm: float) -> Fixes:
    is_present, epochs = geometry.row >= 0, np.arange(len(geometry.row))
    clock_systems = np.flatnonzero(np.bincount(geometry.system_index[is_present])) if is_present.any() else np.arange(1)
    # Least squares does not converge with gross outliers, so they are excluded first and added to the statistic.
    gross_error_m = _compute_gross_error_m(geometry, clock_systems)
    is_gross_outlier = gross_error_m != 0
    outlier_count = is_gross_outlier.sum(axis=1)
    solution = solve_position(geometry, is_present & ~is_gross_outlier, clock_systems, navigation, mask_rad)
    satellite_count = np.count_nonzero(solution.weight, axis=1) + outlier_count
    dof = np.maximum(solution.dof + outlier_count, 0)
    outlier_statistic = np.where(is_gross_outlier, gross_error_m**2 / geometry.variance_m2, 0).sum(axis=1)
    statistic = np.where(dof > 0, solution.statistic + outlier_statistic, np.nan)
    threshold = compute_raim_threshold(dof, false_alarm)
    alarm = statistic > threshold
    faulty_satellite = np.where(outlier_count == 1, geometry.satellite[epochs, is_gross_outlier.argmax(axis=1)], "")

    suspect_index = identify_faulty_measurement(solution.residual, solution.leverage)
    if len(retried := np.flatnonzero(alarm & (dof > 1) & (suspect_index >= 0) & (outlier_count == 0))):
        remaining = is_present[retried] & (np.arange(is_present.shape[1]) != suspect_index[retried, None])
        subset = solve_position(geometry.select_epochs(retried), remaining, clock_systems, navigation, mask_rad)
        exclusion_succeeded = subset.statistic <= compute_raim_threshold(subset.dof, false_alarm)
        corrected = retried[exclusion_succeeded]
        for column, subset_column in zip(solution, subset, strict=True):
            column[corrected] = subset_column[exclusion_succeeded]
        faulty_satellite[corrected] = geometry.satellite[corrected, suspect_index[corrected]]

    counts = count_by_clock(solution.design, solution.weight)
    reference_column = 3 + (counts > 0).argmax(axis=1)
    dilution = np.diagonal(invert_normal_matrix(solution.design * (solution.weight > 0)[..., None]), axis1=1, axis2=2)
    position_dilution = dilution[:, :3].sum(axis=1)
    min_height_m, max_height_m = np.where(solution.dof[:, None] > 0, HEIGHT_LIMITS_M, _UNVERIFIED_HEIGHT_LIMITS_M).T
    has_fix = (solution.dof >= 0) & (position_dilution + dilution[epochs, reference_column] < _MAX_GDOP**2)
    has_fix &= (solution.height_m > min_height_m) & (solution.height_m < max_height_m)
    state_m = np.where(has_fix[:, None], solution.state_m, np.nan)
    state_m[:, 3:][counts == 0] = np.nan
    rates_m_s = np.where(has_fix[:, None], solve_velocity(geometry, solution), np.nan)

    def expand_to_all_systems(values: Any, missing: float) -> Any:
        expanded = np.full((len(epochs), len(PVT_SYSTEMS)), missing)
        expanded[:, clock_systems] = values
        return expanded

    return Fixes(
        position_m=state_m[:, :3],
        clock_bias_m=state_m[epochs, reference_column],
        velocity_m_s=rates_m_s[:, :3],
        clock_drift_m_s=rates_m_s[epochs, reference_column],
        pdop=np.where(has_fix, np.sqrt(position_dilution), np.nan),
        satellites=satellite_count,
        raim_statistic=statistic,
        raim_dof=dof,
        raim_threshold=threshold,
        raim_alarm=alarm,
        faulty_satellite=faulty_satellite,
        system_clock_bias_m=expand_to_all_systems(state_m[:, 3:], np.nan),
        system_clock_drift_m_s=expand_to_all_systems(rates_m_s[:, 3:], np.nan),
        system_satellite_count=expand_to_all_systems(counts, 0),
    )
