"""Phase, frequency and code discriminators."""

import math

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.trigonometry import compute_arctangent_cycles


@inner_kernel
def compute_power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@inner_kernel
def compute_phase_error_cycles(prompt: complex, is_sign_known: bool) -> float:
    """Return atan2(Q, I) / 2 pi if `is_sign_known`, and otherwise the Costas discriminator atan(Q / I) / 2 pi."""
    cycles = compute_arctangent_cycles(prompt.imag, prompt.real)
    return cycles + math.copysign(0.5, prompt.imag) if is_sign_known and prompt.real < 0 else cycles


@inner_kernel
def compute_frequency_error_hz(first: complex, second: complex, interval_s: float) -> float:
    """Return the phase advance between two prompts, modulo half a cycle, over `interval_s`."""
    product = second * first.conjugate()
    return compute_arctangent_cycles(product.imag, product.real) / interval_s


@inner_kernel
def compute_code_error_chips(early: complex, late: complex, spacing_chips: float, peak_slope: float) -> float:
    """Return the signal's delay after the replica: (1/s - d/2) (|L| - |E|) / (|L| + |E|), s = `peak_slope`."""
    early_magnitude, late_magnitude = math.sqrt(compute_power(early)), math.sqrt(compute_power(late))
    imbalance = (late_magnitude - early_magnitude) / max(late_magnitude + early_magnitude, 1e-300)
    return (1 / peak_slope - spacing_chips / 2) * imbalance
