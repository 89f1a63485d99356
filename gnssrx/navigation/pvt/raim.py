"""Receiver autonomous integrity monitoring: the chi-square test of the residuals, and fault identification."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.gps_time import Floats

DEFAULT_FALSE_ALARM = 1e-5
# A fault is identified only if it is 100 times more likely than a fault of any other measurement.
_MIN_IDENTIFICATION_MARGIN = 2 * np.log(100)


def compute_raim_threshold(dof: NDArray[np.intp], false_alarm: float) -> Floats:
    """Return the statistic that fault-free residuals exceed with probability `false_alarm`, or NaN where `dof` < 1."""
    quantiles = [_compute_chi_square_quantile(count, false_alarm) for count in range(1, dof.max(initial=0) + 1)]
    return np.array([np.nan, *quantiles])[np.maximum(dof, 0)]


@functools.lru_cache(maxsize=256)
def _compute_chi_square_quantile(dof: int, tail_probability: float) -> float:
    """Bisect the finite series of the tail. Importing `scipy.special.chdtri` takes 0.2 s, as long as a short run."""
    powers = [dof / 2 - k for k in range(1, dof // 2 + 1)]
    low, high = 0.0, dof - 2 * math.log(tail_probability)  # half the statistic, at most the Chernoff bound
    for _ in range(50):
        half = (low + high) / 2
        tail = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
        tail += math.erfc(math.sqrt(half)) if dof % 2 else 0
        low, high = (half, high) if tail > tail_probability else (low, half)
    return low + high


def compute_statistic_reduction(residual: Floats, leverage: Floats) -> Floats:
    """Return how much excluding each measurement lowers the statistic: `residual`^2 / (1 - `leverage`)."""
    return np.where(leverage < 1 - 1e-6, residual**2 / np.maximum(1 - leverage, 1e-6), 0)


def identify_faulty_measurement(residual: Floats, leverage: Floats) -> NDArray[np.intp]:
    """Return, for each epoch, the column of the faulty measurement, or -1 if it is ambiguous.

    Args:
        residual: Normalised residuals, shaped (epoch, measurement).
        leverage: The diagonal of each epoch's hat matrix, of the same shape.
    """
    reduction = compute_statistic_reduction(residual, leverage)
    second_largest, largest = np.sort(reduction, axis=1)[:, -2:].T
    return np.where(largest - second_largest > _MIN_IDENTIFICATION_MARGIN, reduction.argmax(axis=1), -1)
