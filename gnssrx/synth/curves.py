"""Piecewise linear functions of time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

type Curve = float | Sequence[Sequence[float]] | Floats
"""A constant, or (seconds, value) breakpoints: linear between them, and constant outside them."""


def get_breakpoints(curve: Curve) -> Floats:
    """Return one (seconds, value) row per breakpoint."""
    points = np.asarray(curve, np.float64)
    return np.array([[0.0, float(points)]]) if points.ndim == 0 else points


def evaluate_curve(curve: Curve, time_s: ArrayLike) -> Floats:
    """Return the value of `curve` at `time_s`."""
    times, values = get_breakpoints(curve).T
    if len(times) == 1:
        return np.full(np.shape(time_s), values[0])
    return np.asarray(np.interp(np.asarray(time_s, np.float64), times, values))


def integrate_curve(curve: Curve, time_s: ArrayLike) -> Floats:
    """Return the exact integral of `curve` from 0 to `time_s`."""
    times, values = get_breakpoints(curve).T
    if len(times) == 1:
        return np.asarray(values[0] * np.asarray(time_s, np.float64))
    areas = np.concatenate([[0], np.cumsum(np.diff(times) * (values[1:] + values[:-1]) / 2)])

    def integrate_from_first_breakpoint(t: Floats) -> Floats:
        index = np.maximum(np.searchsorted(times, t, "right") - 1, 0)
        return np.asarray(areas[index] + (t - times[index]) * (values[index] + np.interp(t, times, values)) / 2)

    origin = integrate_from_first_breakpoint(np.zeros(()))
    return integrate_from_first_breakpoint(np.asarray(time_s, np.float64)) - origin


def merge_breakpoint_times(*curves: Curve) -> Floats:
    """Return the sorted union of the breakpoint times of `curves`."""
    return np.unique(np.concatenate([get_breakpoints(curve)[:, 0] for curve in curves]))


def add_curves(*curves: Curve) -> Curve:
    """Return the exact sum of `curves`."""
    times = merge_breakpoint_times(*curves)
    return np.column_stack([times, np.sum([evaluate_curve(curve, times) for curve in curves], 0)])


def multiply_curves(*curves: Curve) -> Curve:
    """Return the product of `curves`, which is exact at every breakpoint of any factor."""
    times = merge_breakpoint_times(*curves)
    return np.column_stack([times, np.prod([evaluate_curve(curve, times) for curve in curves], 0)])


def is_curve(curve: Curve) -> bool:
    """Return whether `curve` is a finite number, or finite breakpoints in strictly increasing order of time."""
    try:
        points = get_breakpoints(curve)
    except TypeError, ValueError, OverflowError:
        return False
    has_valid_shape = points.ndim == 2 and points.shape[1] == 2 and len(points) > 0
    is_numeric = not isinstance(curve, str | bool)
    return bool(is_numeric and has_valid_shape and np.isfinite(points).all() and (np.diff(points[:, 0]) > 0).all())
