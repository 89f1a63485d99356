"""Array operations that ignore NaN. Time is always the last axis.

Every function here looks back a fixed number of epochs, so its result does not depend on how the input is split.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


class OrderStatistics:
    """The sorted finite values along one axis, which by default is the satellite axis."""

    def __init__(self, values: Array, axis: int = -2) -> None:
        self.ascending = np.moveaxis(values, axis, -1).copy()
        self.ascending.sort(axis=-1)
        self.count = count_finite(values, axis)
        self._row_start = np.arange(0, self.ascending.size, self.ascending.shape[-1]).reshape(self.count.shape)

    def get_largest(self, rank: Any = 1) -> Array:
        """Return the value of `rank`, where 1 is the maximum, or NaN if there are fewer values."""
        index = self.count - np.maximum(rank, 1)
        return np.where(index >= 0, self.ascending.ravel()[self._row_start + np.maximum(index, 0)], np.nan)

    def get_reached_by(self, fraction: float, min_count: int = 1) -> Array:
        """Return the highest value that `fraction` of the values, and at least `min_count`, reach."""
        return self.get_largest(np.maximum(np.ceil(fraction * self.count - 1e-6).astype(np.intp), min_count))

    def get_median(self, min_count: int = 1) -> Array:
        middle = (self.get_largest((self.count + 1) // 2) + self.get_largest(self.count // 2 + 1)) / 2
        return np.where(self.count >= min_count, middle, np.nan)


def count_finite(values: Array, axis: int = -2) -> Array:
    return np.asarray((values == values).sum(axis, dtype=np.int16), np.intp)


def fill_nan(values: Array, fill_value: float = 0.0) -> Array:
    return np.where(np.isnan(values), fill_value, values)


def compute_max(values: Array, axis: int = 0) -> Array:
    return np.asarray(np.fmax.reduce(values, axis, initial=np.nan))


def compute_mean(values: Array, axis: int, min_count: int = 1) -> Array:
    count = count_finite(values, axis)
    return np.where(count >= min_count, fill_nan(values).sum(axis) / np.maximum(count, 1).astype(values.dtype), np.nan)


def compute_moving_sum(values: Array, length: int) -> Array:
    """Sum each epoch and the `length` - 1 before it. `length` is a power of two, and the result is shorter by that."""
    span = 1
    while span < length:
        values, span = values[..., span:] + values[..., :-span], 2 * span
    return values


def compute_moving_mean(values: Array, length: int, min_count: int = 1) -> Array:
    """Average the finite values in the windows of `compute_moving_sum`."""
    count = compute_moving_sum(np.isfinite(values).astype(np.int8), length)
    return compute_moving_sum(fill_nan(values), length) / np.where(count >= min_count, count, np.float32(np.nan))


def hold_last_value(values: Array, max_age: int) -> Array:
    """Replace each NaN by the last finite value, if that is at most `max_age` epochs old."""
    epoch = np.arange(values.shape[-1], dtype=np.int32)
    last = np.maximum.accumulate(np.where(np.isnan(values), np.int32(-max_age - 1), epoch), axis=-1)
    return np.where(epoch - last <= max_age, np.take_along_axis(values, np.maximum(last, 0), -1), np.nan)


def look_up_rows(sorted_keys: Array, rows: Array, keys: Array) -> Array:
    """Return the row of each of `keys`, of any shape, or a row of NaN for a key that is not in `sorted_keys`."""
    result = np.full((*keys.shape, rows.shape[-1]), np.nan, rows.dtype)
    if len(sorted_keys):
        index = np.searchsorted(sorted_keys, keys).clip(None, len(sorted_keys) - 1)
        is_found = sorted_keys[index] == keys
        result[is_found] = rows[index[is_found]]
    return result


def wrap_to_period(values: Any, period: float) -> Any:
    return values - period * np.rint(values * (1 / period))
