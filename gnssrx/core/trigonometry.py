"""Polynomial phasors and angles in cycles. They inline, and have a third of the latency of the C library's."""

import math

import numpy as np

from gnssrx.core.kernel import inner_kernel


@inner_kernel
def compute_phasor(cycles: float) -> complex:
    """Return exp(2 pi j cycles) to 1e-5, from the Taylor series of the half angle."""
    x = math.pi * (cycles - np.rint(cycles))
    x2 = x * x
    x4 = x2 * x2
    sine = x * (1 - x2 / 6 + x4 * (1 / 120 - x2 / 5040 + x4 / 362_880))
    cosine = 1 - x2 / 2 + x4 * (1 / 24 - x2 / 720 + x4 * (1 / 40_320 - x2 / 3_628_800))
    return complex(cosine * cosine - sine * sine, 2 * sine * cosine)


@inner_kernel
def compute_arctangent_cycles(numerator: float, denominator: float) -> float:
    """Return atan(numerator / denominator) / 2 pi to 2e-6 (Abramowitz and Stegun, 4.4.47), and 0 for 0 / 0."""
    rise, run = abs(numerator), abs(denominator)
    x = min(rise, run) / max(rise, run, 1e-300)
    x2 = x * x
    radians = x * (0.999866 - 0.3302995 * x2 + x2 * x2 * (0.180141 - 0.085133 * x2 + 0.0208351 * x2 * x2))
    cycles = radians / (2 * math.pi)
    return math.copysign(0.25 - cycles if rise > run else cycles, numerator * denominator)
