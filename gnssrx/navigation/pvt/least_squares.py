"""Weighted least squares for position and one clock bias per system, vectorised over epochs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.ephemeris import Ionosphere, NavigationData
from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.pvt.atmosphere import (
    compute_ionosphere_delay_m,
    compute_ntcm_delay_m,
    compute_troposphere_delay_m,
)
from gnssrx.navigation.pvt.geodesy import compute_azimuth_elevation, convert_ecef_to_geodetic
from gnssrx.navigation.pvt.geometry import SatelliteGeometry
from gnssrx.navigation.pvt.orbits import rotate_earth

HEIGHT_LIMITS_M = (-20e3, 3000e3)

_MAX_ITERATIONS = 12
_MAX_RESIDUAL_M = 10e3
_NIGHT_IONOSPHERE = Ionosphere((0.0,) * 4, (0.0,) * 4)

# One-sigma errors.
_MULTIPATH_M = 0.3
_IONOSPHERE_FRACTION, _UNMODELLED_IONOSPHERE_FRACTION = 0.25, 1.0
_TROPOSPHERE_FRACTION = 0.05


class Solution(NamedTuple):
    """One entry per epoch. `state_m` is x, y, z and the clock biases, and `design` has those columns.

    `weight` is one over sigma, and zero for an unused measurement. `residual` is normalised by it. `height_m` is
    infinite where the residuals show that no position fits.
    """

    state_m: Floats
    height_m: Floats
    design: Floats
    weight: Floats
    residual: Floats
    leverage: Floats
    transit_s: Floats

    @property
    def statistic(self) -> Floats:
        return np.asarray((self.residual**2).sum(axis=1))

    @property
    def dof(self) -> NDArray[np.intp]:
        return compute_dof(self.design, self.weight)


def count_by_clock(design: Floats, weight: Floats) -> NDArray[np.intp]:
    """Return the number of measurements with nonzero `weight` for each clock column of `design`."""
    return np.asarray(((weight > 0)[:, None, :] @ design[..., 3:])[:, 0], np.intp)


def compute_dof(design: Floats, weight: Floats) -> NDArray[np.intp]:
    """Return the number of measurements with nonzero `weight` minus the number of unknowns that they involve."""
    counts = count_by_clock(design, weight)
    return np.asarray(counts.sum(axis=1) - 3 - np.maximum(np.count_nonzero(counts, axis=1), 1))


def invert_normal_matrix(design: Floats) -> Floats:
    """Return (A'A)^-1 for A = `design`. A small ridge term keeps rank-deficient epochs from failing the batch."""
    normal = design.transpose(0, 2, 1) @ design
    ridge = 1e-13 * np.trace(normal, axis1=1, axis2=2) + 1e-30
    return np.asarray(np.linalg.inv(normal + ridge[:, None, None] * np.eye(design.shape[-1])), np.float64)


def solve_linear(design: Floats, observed: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Return the solution of `design` x = `observed` with `weight` (one over sigma), and its normalised residuals."""
    design, observed = design * weight[..., None], np.where(weight > 0, observed * weight, 0)[..., None]
    solution = invert_normal_matrix(design) @ (design.transpose(0, 2, 1) @ observed)
    return solution[..., 0], (observed - design @ solution)[..., 0]


def compute_norm(vector: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("...k,...k", vector, vector)))


def _iterate_gauss_newton(
    satellite_m: Floats, range_m: Floats, weight: Floats, design: Floats, state_m: Floats, tolerance_m: float
) -> tuple[Floats, Floats]:
    """Return the state and the normalised residuals, and update the position columns of `design` in place."""
    state_m, residual = state_m.copy(), np.zeros(weight.shape)
    epochs = np.flatnonzero(compute_dof(design, weight) >= 0)
    for _ in range(_MAX_ITERATIONS):
        active: Any = slice(None) if len(epochs) == len(weight) else epochs  # a slice avoids copies
        offset_m = state_m[active, None, :3] - satellite_m[active]
        distance_m = np.maximum(compute_norm(offset_m), 1)
        design[active, :, :3] = offset_m / distance_m[..., None]
        clock_m = (design[active, :, 3:] @ state_m[active, 3:, None])[..., 0]
        step_m, residual[active] = solve_linear(design[active], range_m[active] - clock_m - distance_m, weight[active])
        state_m[active] += np.nan_to_num(step_m).clip(-1e18, 1e18)
        if not len(epochs := epochs[compute_norm(step_m) > tolerance_m]):
            break
    return state_m, residual


def _compute_ionosphere_m(navigation: NavigationData, time_s: Floats, *arguments: Floats) -> tuple[Floats, Floats]:
    """Return the delay at L1 and its sigma: by Klobuchar, else by NTCM-G, else Klobuchar's night-time constant."""
    nequick = navigation.nequick if navigation.nequick and any(navigation.nequick) else None
    models: list[tuple[str, Any, Any, float]] = [
        ("ionosphere", navigation.ionosphere, compute_ionosphere_delay_m, _IONOSPHERE_FRACTION),
        ("nequick", nequick, compute_ntcm_delay_m, _IONOSPHERE_FRACTION),
        ("night", _NIGHT_IONOSPHERE, compute_ionosphere_delay_m, _UNMODELLED_IONOSPHERE_FRACTION),
    ]
    delay_m, sigma_m = np.zeros((2, *np.broadcast_shapes(*map(np.shape, arguments))))
    is_pending = np.ones(len(time_s), bool)
    for name, model, compute_delay_m, error_fraction in models:
        epochs = is_pending & (time_s >= navigation.received_s.get(name, -np.inf))
        if model and epochs.any():
            delay_m[epochs] = compute_delay_m(model, *(argument[epochs] for argument in arguments))
            sigma_m[epochs] = error_fraction * delay_m[epochs]
            is_pending &= ~epochs
    return delay_m, sigma_m


def solve_position(
    geometry: SatelliteGeometry,
    used: NDArray[np.bool_],
    clock_systems: NDArray[np.intp],
    navigation: NavigationData,
    mask_rad: float,
) -> Solution:
    """Iterate from the Earth's centre to a coarse position, then refine it with delays, elevation mask and weights.

    Args:
        geometry: The measurements and satellite states.
        used: The measurements to include, shaped (epoch, measurement).
        clock_systems: The index in `PVT_SYSTEMS` of each clock bias to estimate.
        navigation: The source of the ionosphere model.
        mask_rad: The elevation mask.
    """
    weight = used.astype(np.float64)
    design = np.zeros((*used.shape, 3 + len(clock_systems)))
    design[..., 3:] = geometry.system_index[..., None] == clock_systems
    state_m = np.zeros((len(used), design.shape[-1]))
    state_m, residual = _iterate_gauss_newton(geometry.position_m, geometry.range_m, weight, design, state_m, 1e4)
    reference_clock = 3 + (count_by_clock(design, weight) > 0).argmax(axis=1)
    gps_s = (geometry.gps_s - state_m[np.arange(len(used)), reference_clock] / SPEED_OF_LIGHT_M_S)[:, None]
    for _ in range(3):
        latitude, longitude, height_m = (value[:, None] for value in convert_ecef_to_geodetic(state_m[:, :3]))
        transit_s = compute_norm(geometry.position_m - state_m[:, None, :3]) / SPEED_OF_LIGHT_M_S
        satellite_m = rotate_earth(geometry.position_m, transit_s)
        azimuth, elevation = compute_azimuth_elevation(satellite_m - state_m[:, None, :3], latitude, longitude)
        # At an implausible position the elevations are meaningless, and the mask must not hide the faulty measurement.
        is_consistent = np.all(np.abs(residual) <= _MAX_RESIDUAL_M * weight, axis=1, keepdims=True)
        height_m = np.where(is_consistent, height_m, np.inf)
        is_near_earth = (height_m > HEIGHT_LIMITS_M[0]) & (height_m < HEIGHT_LIMITS_M[1])
        is_visible = used & ((elevation >= mask_rad) | ~is_near_earth)
        ionosphere_m, ionosphere_sigma_m = _compute_ionosphere_m(
            navigation, geometry.time_s, latitude, longitude, azimuth, elevation, gps_s
        )
        troposphere_m = compute_troposphere_delay_m(latitude, height_m, elevation)
        variance_m2 = (
            geometry.variance_m2
            + _MULTIPATH_M**2 * (1 + 1 / np.maximum(np.sin(elevation), 0.05) ** 2)
            + ionosphere_sigma_m**2
            + (troposphere_m * _TROPOSPHERE_FRACTION) ** 2
        )
        weight, previous_m = np.where(is_visible & np.isfinite(variance_m2), 1 / np.sqrt(variance_m2), 0), state_m
        range_m = geometry.range_m - geometry.ionosphere_factor * ionosphere_m - troposphere_m
        state_m, residual = _iterate_gauss_newton(satellite_m, range_m, weight, design, previous_m, 100)
        if np.all(compute_norm(state_m[:, :3] - previous_m[:, :3]) < 200):
            break
    weighted = design * weight[..., None]
    leverage = np.einsum("emk,emk->em", weighted @ invert_normal_matrix(weighted), weighted)
    return Solution(state_m, height_m[:, 0].copy(), design, weight, residual, leverage, transit_s)


def solve_velocity(geometry: SatelliteGeometry, solution: Solution) -> Floats:
    """Return velocity and the clock drifts, from the range rates in `geometry` of the measurements in `solution`."""
    weight = np.where(np.isfinite(geometry.range_rate_m_s), solution.weight, 0)
    satellite_m_s = rotate_earth(geometry.velocity_m_s, solution.transit_s)
    approach_m_s = np.einsum("emk,emk->em", solution.design[..., :3], satellite_m_s)
    rates_m_s = solve_linear(solution.design, geometry.range_rate_m_s + approach_m_s, weight)[0]
    rates_m_s[:, 3:][count_by_clock(solution.design, weight) == 0] = np.nan
    return np.where(compute_dof(solution.design, weight)[:, None] >= 0, rates_m_s, np.nan)
