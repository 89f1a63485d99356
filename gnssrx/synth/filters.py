"""The low-pass filter of transmitters, jammers and the front end."""

import math

import numpy as np
from numpy.typing import NDArray

_SINC_LOBES = 4


def design_low_pass_filter(bandwidth_hz: float, rate_hz: float) -> NDArray[np.float32]:
    """Return the taps of a Hann-windowed sinc with unit DC gain and -6 dB at half the two-sided `bandwidth_hz`."""
    half_width = _SINC_LOBES * rate_hz / bandwidth_hz
    lags = np.arange(-math.floor(half_width), math.floor(half_width) + 1)
    taps = np.sinc(lags * bandwidth_hz / rate_hz) * np.cos(np.pi / 2 * lags / half_width) ** 2
    return np.asarray(taps / taps.sum(), np.float32)


def compute_noise_gain(taps: NDArray[np.float32]) -> float:
    """Return the power gain of a filter for white noise."""
    return float(np.square(taps).sum())
