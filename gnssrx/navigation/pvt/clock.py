"""The receiver clock bias as a time series."""

import numpy as np

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.gps_time import Floats

_RESET_M = SPEED_OF_LIGHT_M_S * 1e-3
_RESET_TOLERANCE = 0.05
_MIN_REFERENCE_COUNT = 3


def remove_clock_resets(time_s: Floats, bias_m: Floats) -> Floats:
    """Remove the 1 ms steps with which receivers bound `bias_m`, given at `time_s`. Other steps may be spoofing."""
    steps_m, steps_s = np.diff(bias_m), np.diff(time_s)
    if np.count_nonzero(steps_s) < 2:
        return bias_m
    drift_m_s = np.median(steps_m[steps_s > 0] / steps_s[steps_s > 0])
    resets = (steps_m - drift_m_s * steps_s) / _RESET_M
    resets = np.where(np.abs(np.abs(resets) - 1) < _RESET_TOLERANCE, np.sign(resets), 0)
    return np.asarray(bias_m - _RESET_M * np.append(0, np.cumsum(resets)))


def compute_clock_excursion_m(time_s: Floats, bias_m: Floats) -> float | None:
    """Return the largest deviation of `bias_m` from the line fitted to the first quarter of `time_s`, with its sign.

    The result is None if there are too few values to fit a line and test it.
    """
    reference_count = max(len(time_s) // 4, _MIN_REFERENCE_COUNT)
    if len(time_s) <= reference_count or time_s[reference_count - 1] == time_s[0]:
        return None
    bias_m = remove_clock_resets(time_s, bias_m - bias_m[0])
    line = np.polynomial.Polynomial.fit(time_s[:reference_count], bias_m[:reference_count], 1)
    deviation_m = bias_m - line(time_s)
    return float(deviation_m[np.abs(deviation_m).argmax()])
