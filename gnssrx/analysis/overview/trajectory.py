"""Fixes as departures from a reference position and clock, and the satellites' directions."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pymap3d
from numpy.typing import NDArray

from gnssrx.analysis.overview.result import SkyPositions, Solution, Trajectory
from gnssrx.navigation.gps_time import SECOND_NS, Floats
from gnssrx.navigation.pvt.clock import remove_clock_resets
from gnssrx.navigation.pvt.geodesy import compute_azimuth_elevation, convert_ecef_to_geodetic
from gnssrx.navigation.pvt.orbits import compute_broadcast_states
from gnssrx.navigation.pvt.solver import Fixes, solve_pvt, solve_pvt_by_system
from gnssrx.navigation.systems import PVT_SYSTEMS
from gnssrx.pipeline.positioning.measurement_set import MeasurementSet, NoFixError, check_measurements
from gnssrx.pipeline.positioning.separation import separate_solutions

_MIN_REFERENCE_FIX_COUNT = 5
MAX_SKY_EPOCH_COUNT = 600


class _ClockLine(NamedTuple):
    rate_m_s: float
    offset_m: float


def build_trajectory(
    measurements: MeasurementSet, start_s: float, end_s: float, attack_s: float, spoofed_systems: Collection[str]
) -> Trajectory:
    """Solve the epochs from `start_s` to `end_s`. `attack_s` is the onset of the first attack, or infinity."""
    check_measurements(measurements)
    navigation, all_time_s = measurements.navigation, measurements.ranges.time_s
    ranges = measurements.ranges.select_epochs(
        slice(all_time_s.searchsorted(start_s), all_time_s.searchsorted(end_s, "right"))
    )
    ranges = ranges.select_rows(ranges.peak_index == 0)
    time_s = ranges.time_s
    fixes = joint_fixes = solve_pvt(ranges, navigation)
    systems = _list_used_systems(joint_fixes)
    # A fix of spoofed and authentic systems together is neither the attacker's position nor the true one.
    if set() < set(systems) & set(spoofed_systems) < set(systems):
        spoofed_fixes = solve_pvt(ranges.select_systems(tuple(spoofed_systems)), navigation)
        fixes = spoofed_fixes if _has_fix(spoofed_fixes).any() else fixes
    if not _has_fix(fixes).any():
        raise NoFixError("no epoch has a fix: too few satellites are above the mask, or their ranges fit no position.")
    is_reference, attack_s = select_reference_epochs(time_s, _has_fix(fixes), attack_s)
    origin_m = np.median(fixes.position_m[is_reference], axis=0)
    latitude_rad, longitude_rad, height_m = convert_ecef_to_geodetic(origin_m)
    clock_line = _fit_clock_line(time_s, fixes, attack_s)
    solution = _build_solution(time_s, fixes, origin_m, clock_line)
    by_system = solve_pvt_by_system(ranges, navigation) if len(systems) > 1 else {}
    return Trajectory(
        time_s=time_s,
        fixes=fixes,
        systems=_list_used_systems(fixes),
        latitude_deg=math.degrees(latitude_rad),
        longitude_deg=math.degrees(longitude_rad),
        height_m=float(height_m),
        east_north_up_m=solution.east_north_up_m,
        clock_rate_m_s=clock_line.rate_m_s,
        clock_departure_m=solution.clock_departure_m,
        reference_end_s=attack_s,
        sky=_compute_sky_positions(MeasurementSet(measurements.source, ranges, navigation), origin_m),
        system_solutions={
            system: _build_solution(time_s, system_fixes, origin_m, clock_line)
            for system, system_fixes in by_system.items()
            if _has_fix(system_fixes).any()
        },
        inter_system_bias_m=_subtract_first_system(joint_fixes.system_clock_bias_m, systems),
        inter_system_drift_m_s=_subtract_first_system(joint_fixes.system_clock_drift_m_s, systems),
        peak_solutions=_separate_peaks(measurements, time_s, origin_m, attack_s),
    )


def select_reference_epochs(
    time_s: Floats, has_fix: NDArray[np.bool_], attack_s: float
) -> tuple[NDArray[np.bool_], float]:
    """Return the fixes before `attack_s` and that time or, if they are too few, all fixes and infinity."""
    is_before = has_fix & (time_s < attack_s)
    return (is_before, attack_s) if is_before.sum() >= _MIN_REFERENCE_FIX_COUNT else (has_fix, math.inf)


def _has_fix(fixes: Fixes) -> NDArray[np.bool_]:
    return np.isfinite(fixes.clock_bias_m)


def _list_used_systems(fixes: Fixes) -> tuple[str, ...]:
    is_used = np.isfinite(fixes.system_clock_bias_m).any(axis=0)
    return tuple(system for system, used in zip(PVT_SYSTEMS, is_used, strict=True) if used)


def _subtract_first_system(values: Floats, systems: tuple[str, ...]) -> dict[str, Floats]:
    first, *others = systems
    differences = {
        f"{s}-{first}": values[:, PVT_SYSTEMS.index(s)] - values[:, PVT_SYSTEMS.index(first)] for s in others
    }
    return {name: difference for name, difference in differences.items() if np.isfinite(difference).any()}


def _get_continuous_bias_m(time_s: Floats, fixes: Fixes) -> Floats:
    bias_m, has_fix = fixes.clock_bias_m.copy(), _has_fix(fixes)
    bias_m[has_fix] = remove_clock_resets(time_s[has_fix], bias_m[has_fix])
    return bias_m


def _fit_clock_line(time_s: Floats, fixes: Fixes, end_s: float) -> _ClockLine:
    is_reference = _has_fix(fixes) & (time_s < end_s)
    bias_m = _get_continuous_bias_m(time_s, fixes)[is_reference]
    if len(np.unique(time_s[is_reference])) < 2:
        return _ClockLine(0.0, float(bias_m[0]))
    return _ClockLine(*np.polyfit(time_s[is_reference], bias_m, 1).tolist())


def _build_solution(time_s: Floats, fixes: Fixes, origin_m: Floats, clock_line: _ClockLine) -> Solution:
    latitude_rad, longitude_rad, _ = convert_ecef_to_geodetic(origin_m)
    offsets_m = pymap3d.ecef2enuv(*(fixes.position_m - origin_m).T, latitude_rad, longitude_rad, deg=False)
    departure_m = _get_continuous_bias_m(time_s, fixes) - np.polyval(clock_line, time_s)
    return Solution(time_s, np.column_stack(offsets_m), departure_m)


def _separate_peaks(
    measurements: MeasurementSet, time_s: Floats, origin_m: Floats, attack_s: float
) -> dict[str, Solution]:
    """Return each solution at `time_s`, by label. The result is empty unless some epoch has two solutions."""
    if not measurements.ranges.peak_index.any():
        return {}
    grouped, fixes, labels = separate_solutions(measurements)
    entry_time_s = grouped.ranges.time_s
    is_valid = _has_fix(fixes) & np.isin(entry_time_s, time_s)
    if len(np.unique(entry_time_s[is_valid])) == is_valid.sum():
        return {}
    # Both solutions share the receiver's clock, so one line is subtracted from both.
    is_reference = is_valid & (labels.authenticity == "authentic")
    if is_reference.sum() < _MIN_REFERENCE_FIX_COUNT:
        is_reference = select_reference_epochs(entry_time_s, is_valid & (labels.solution == 1), attack_s)[0]
    clock_line = _fit_clock_line(entry_time_s[is_reference], fixes.select_epochs(is_reference), math.inf)
    names = np.where(
        labels.authenticity == "unknown", np.char.add("unknown ", labels.solution.astype(str)), labels.authenticity
    )
    if "unknown 2" not in names[is_valid]:
        names = labels.authenticity
    solutions = {}
    for name in sorted(set(names[is_valid])):
        entries = is_valid & (names == name)
        solution = _build_solution(entry_time_s[entries], fixes.select_epochs(entries), origin_m, clock_line)
        values = np.full((len(time_s), 4), np.nan)
        values[time_s.searchsorted(solution.time_s)] = np.column_stack(solution[1:])
        solutions[name] = Solution(time_s, values[:, :3], values[:, 3])
    return solutions


def _compute_sky_positions(measurements: MeasurementSet, origin_m: Floats) -> SkyPositions:
    """The signal's travel time moves a satellite by a thousandth of a degree, and is ignored."""
    ranges = measurements.ranges
    ranges = ranges.select_rows(ranges.epoch % math.ceil(len(ranges.time_s) / MAX_SKY_EPOCH_COUNT) == 0)
    states = compute_broadcast_states(
        measurements.navigation, ranges.satellite, ranges.gps_ns[ranges.epoch] / SECOND_NS
    )
    has_orbit = np.isfinite(states.position_m[:, 0])
    azimuth_deg, elevation_deg = np.degrees(
        compute_azimuth_elevation(states.position_m[has_orbit] - origin_m, *convert_ecef_to_geodetic(origin_m)[:2])
    )
    return SkyPositions(ranges.satellite[has_orbit], azimuth_deg % 360, elevation_deg, ranges.cn0_dbhz[has_orbit])
