"""PVT solutions as observables: RAIM, the clock of each system, and the distance between single-system fixes."""

import numpy as np

from gnssrx.analysis.detect.arrays import Array, OrderStatistics, compute_max
from gnssrx.analysis.detect.result import Fix
from gnssrx.ingest.logs.record import Log, encode_satellite
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS
from gnssrx.navigation.pvt.geodesy import convert_ecef_to_geodetic
from gnssrx.navigation.pvt.solver import Fixes, solve_pvt, solve_pvt_by_system
from gnssrx.navigation.systems import PVT_SYSTEMS
from gnssrx.pipeline.positioning.measurement_set import MeasurementSet

type Solutions = dict[tuple[str, int], Array]
"""One value per solved epoch, by observable and satellite code."""

_MAX_PDOP = 8.0
_MIN_SYSTEM_SATELLITE_COUNT = 3
_MIN_LOG_RAIM_DOF = 3  # Phones log the odd wild pseudorange, and it takes this many to show that two are wrong.
_MAX_FIX_SEARCH_COUNT = 16


def _passes_raim(fixes: Fixes, min_dof: int = 1) -> Array:
    """Return whether RAIM could test each fix, and passed it, if necessary after one exclusion."""
    is_consistent = ~fixes.raim_alarm | (fixes.faulty_satellite != "")
    return np.asarray((fixes.raim_dof >= min_dof + fixes.raim_alarm) & is_consistent & (fixes.pdop < _MAX_PDOP))


def solve_observables(measurements: MeasurementSet, is_from_samples: bool) -> Solutions:
    """Solve every epoch of `measurements`."""
    ranges = measurements.ranges
    offset_s = np.where(ranges.gps_ns == UNKNOWN_NS, np.nan, ranges.gps_ns / SECOND_NS - ranges.time_s)
    solutions: Solutions = {("pvt_time_offset_s", 0): offset_s} if is_from_samples else {}
    if not measurements.navigation.records:
        return solutions
    fixes = solve_pvt(ranges, measurements.navigation)
    is_valid, has_fault = _passes_raim(fixes, 2), fixes.faulty_satellite != ""
    residual_db = 10 * np.log10(np.maximum(fixes.raim_statistic / fixes.raim_dof, 1))
    is_testable = fixes.raim_dof >= (1 if is_from_samples else _MIN_LOG_RAIM_DOF)
    latitude_rad, longitude_rad, _ = convert_ecef_to_geodetic(np.where(is_valid[:, None], fixes.position_m, np.nan))
    receiver_series = {
        "pvt_raim_db": residual_db * (is_testable & ~has_fault),
        "pvt_fault_db": residual_db * has_fault,
        "pvt_faulty_satellite": np.array(
            [encode_satellite(name) if name else 0 for name in fixes.faulty_satellite], float
        ),
        "pvt_latitude_deg": np.degrees(latitude_rad),
        "pvt_longitude_deg": np.degrees(longitude_rad),
        "pvt_speed_m_s": np.linalg.norm(fixes.velocity_m_s, axis=1),
        "pvt_clock_bias_m": np.where(_passes_raim(fixes, 0), fixes.clock_bias_m, np.nan),
        "pvt_clock_drift_m_s": np.where(_passes_raim(fixes, 0), fixes.clock_drift_m_s, np.nan),
    }
    solutions |= {(name, 0): values for name, values in receiver_series.items()}
    is_compared = is_valid[:, None] & (fixes.system_satellite_count >= _MIN_SYSTEM_SATELLITE_COUNT)
    distance_m = _compute_system_distances_m(measurements, fixes, is_compared, 1 if is_from_samples else 2)
    for index, system in enumerate(PVT_SYSTEMS):
        for name, values in (("bias_m", fixes.system_clock_bias_m), ("drift_m_s", fixes.system_clock_drift_m_s)):
            solutions[f"pvt_system_{name}", encode_satellite(system)] = np.where(is_compared, values, np.nan)[:, index]
        solutions["pvt_system_distance_m", encode_satellite(system)] = distance_m[index]
    return solutions


def _compute_system_distances_m(measurements: MeasurementSet, fixes: Fixes, is_compared: Array, min_dof: int) -> Array:
    """Return [system, epoch]: the distance from each system's own fix to the nearest other system's.

    Systems are solved alone only where the joint fix fails RAIM. Of two that disagree, GPS is the suspect.
    """
    distance_m = np.where(is_compared & (is_compared.sum(axis=1, keepdims=True) >= 2), 0.0, np.nan).T
    epochs = np.flatnonzero(fixes.raim_alarm & (fixes.faulty_satellite == ""))
    ranges = measurements.ranges.select_epochs(epochs)
    if len(np.unique(ranges.satellite.astype("U1"))) < 2:
        return distance_m
    position_m = np.full((len(PVT_SYSTEMS), len(epochs), 3), np.nan)
    for system, own in solve_pvt_by_system(ranges, measurements.navigation).items():
        position_m[PVT_SYSTEMS.index(system)] = np.where(_passes_raim(own, min_dof)[:, None], own.position_m, np.nan)
    pair_m = np.linalg.norm(position_m[:, None] - position_m, axis=-1)
    pair_m[np.diag_indices(len(PVT_SYSTEMS))] = np.nan
    nearest_m, gps = -compute_max(-pair_m, 1), PVT_SYSTEMS.index("G")
    is_gps_pair = (np.isfinite(nearest_m).sum(axis=0) == 2) & np.isfinite(nearest_m[gps])
    is_trusted = is_gps_pair & (np.arange(len(PVT_SYSTEMS)) != gps)[:, None]
    distance_m[:, epochs] = nearest_m * ~is_trusted
    return distance_m


def summarise_solutions(solutions: Solutions) -> Solutions:
    """Reduce the solutions of one interval to one.

    RAIM counts at its best epoch, because dropped samples can misdate a pseudorange until the next subframe.
    """
    summary = {}
    for (name, satellite), values in solutions.items():
        finite = values[np.isfinite(values)]
        if len(finite) < len(values) / 2:
            finite = np.full(1, np.nan)
        elif name in ("pvt_raim_db", "pvt_fault_db"):
            finite = finite.min(keepdims=True)
        elif name.startswith("pvt_system_distance") or name.endswith("drift_m_s"):
            finite = OrderStatistics(finite[None], -1).get_median()
        summary[name, satellite] = finite[-1:]
    return summary


def add_solutions(log: Log, epochs: Array, solutions: Solutions) -> None:
    for (name, satellite), values in solutions.items():
        log.add(name, epochs, satellite, 0, values)


def solve_without(measurements: MeasurementSet, systems: tuple[str, ...], start_s: float, end_s: float) -> Fix | None:
    """Return the last fix from `start_s` to `end_s` that passes RAIM without `systems`."""
    ranges = measurements.ranges.select_systems(set(PVT_SYSTEMS) - set(systems))
    epochs = np.flatnonzero((ranges.time_s >= start_s) & (ranges.time_s <= end_s))
    ranges = ranges.select_epochs(epochs[-_MAX_FIX_SEARCH_COUNT:])
    if not (len(ranges.epoch) and measurements.navigation.records):
        return None
    fixes = solve_pvt(ranges, measurements.navigation)
    if not len(valid := np.flatnonzero(_passes_raim(fixes, 0))):
        return None
    latitude_rad, longitude_rad, height_m = convert_ecef_to_geodetic(fixes.position_m[valid[-1]])
    used = tuple(
        system for system, count in zip(PVT_SYSTEMS, fixes.system_satellite_count[valid[-1]], strict=True) if count
    )
    latitude_deg, longitude_deg = np.degrees([latitude_rad, longitude_rad]).tolist()
    return Fix(float(ranges.time_s[valid[-1]]), latitude_deg, longitude_deg, float(height_m), used)
