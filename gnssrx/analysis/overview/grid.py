"""Reduction of series of any length to a bounded number of equal time bins."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.gps_time import Floats

MAX_BIN_COUNT = 560  # Each bin still gets a pixel in a figure for a phone.


class Grid(NamedTuple):
    """One row per name and one column per time bin, with NaN where nothing was measured.

    Each bin's extremes are kept beside its mean, so that a short burst in a long input remains visible.
    """

    names: tuple[str, ...]
    edges_s: Floats
    mean: Floats
    minimum: Floats
    maximum: Floats

    @property
    def time_s(self) -> Floats:
        """The centre of each bin."""
        return (self.edges_s[:-1] + self.edges_s[1:]) / 2


class Image(NamedTuple):
    """`values[axis index, time bin]`, where `axis` is a quantity such as frequency."""

    axis: Floats
    edges_s: Floats
    values: Floats


def compute_median_step_s(time_s: Floats) -> float:
    """Return the median interval between distinct times, or 1 s if there is only one time."""
    steps_s = np.diff(np.unique(time_s))
    return float(np.median(steps_s)) if len(steps_s) else 1.0


def assign_time_bins(time_s: Floats, step_s: float | None = None) -> tuple[NDArray[np.intp], Floats]:
    """Return each time's bin index, and the bin edges. A bin is a whole number of steps, so none is left empty."""
    step_s, start_s = step_s or compute_median_step_s(time_s), time_s.min()
    steps = np.round((time_s - start_s) / step_s).astype(np.intp)
    is_irregular = np.abs(time_s - start_s - steps * step_s).max() > step_s / 4  # One step might then hold no value.
    steps_per_bin = max(math.ceil((steps.max() + 1) / MAX_BIN_COUNT), 2 if is_irregular else 1)
    edges = np.minimum(np.arange(steps.max() // steps_per_bin + 2) * steps_per_bin, steps.max() + 1)
    return steps // steps_per_bin, start_s + edges * step_s


def build_grid(
    names: Sequence[str], row_indices: NDArray[Any], time_s: Floats, values: Floats, step_s: float | None = None
) -> Grid:
    """Bin `values`. `row_indices` is each value's index in `names`."""
    bins, edges_s = assign_time_bins(time_s, step_s)
    shape, is_valid = (len(names), len(edges_s) - 1), ~np.isnan(values)
    cells, values = (row_indices * shape[1] + bins)[is_valid], values[is_valid].astype(np.float64, copy=False)
    totals, counts = (np.bincount(cells, weights, math.prod(shape)) for weights in (values, None))
    minimum, maximum = np.full((2, len(counts)), np.nan)
    np.fmin.at(minimum, cells, values)
    np.fmax.at(maximum, cells, values)
    mean = totals / np.where(counts, counts, np.nan)
    return Grid(tuple(names), edges_s, *(statistic.reshape(shape) for statistic in (mean, minimum, maximum)))


def build_grid_from_series(series: dict[str, tuple[Floats, NDArray[Any]]], step_s: float | None = None) -> Grid:
    """Bin one pair of times and values per name."""
    row_indices = np.repeat(np.arange(len(series)), [len(time_s) for time_s, _ in series.values()])
    time_s, values = map(np.concatenate, zip(*series.values(), strict=True))
    return build_grid(list(series), row_indices, time_s, values, step_s)


def compute_bin_means(time_s: Floats, rows: NDArray[Any], step_s: float | None = None) -> tuple[Floats, NDArray[Any]]:
    """Return the bin edges, and `means[column, bin]` of `rows[time, column]`, which are in order of time."""
    bins, edges_s = assign_time_bins(time_s, step_s)
    filled_bins, starts, counts = np.unique(bins, return_index=True, return_counts=True)
    means = np.full((rows.shape[1], len(edges_s) - 1), np.nan, np.result_type(rows, np.float64))
    means[:, filled_bins] = np.add.reduceat(rows, starts, dtype=means.dtype).T / counts
    return edges_s, means


def compute_nanmedian(values: Floats, axis: int) -> Floats:
    """Return `np.nanmedian`, without its warning where every value is NaN."""
    is_empty = np.isnan(values).all(axis)
    return np.where(is_empty, np.nan, np.nanmedian(np.where(np.expand_dims(is_empty, axis), 0, values), axis))


def compute_change_from_start(values: Floats, fraction: float = 0.1) -> Floats:
    """Subtract from each row the median of the first `fraction` of its finite values."""
    is_finite = np.isfinite(values)
    is_reference = is_finite.cumsum(axis=1) <= 1 + is_finite.sum(axis=1, keepdims=True) * fraction
    return values - compute_nanmedian(np.where(is_reference, values, np.nan), 1)[:, None]
