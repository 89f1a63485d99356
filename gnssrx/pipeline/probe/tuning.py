"""The most probable sample rate and IF, given the measured carrier and code frequencies.

Carrier against code fixes only the ratio of the local oscillator to the sample rate: a higher rate with a lower IF
fits equally well, at another common Doppler. The choice is the maximum of a prior over what people configure.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gnssrx.pipeline.probe.presets import FRONT_ENDS
from gnssrx.signals.bands import L1_HZ

_MAX_OSCILLATOR_ERROR = 1.1e-4
_MIN_IF_HZ = 10e3
_DIGIT_PROBABILITIES = {1: 0.3, 2: 0.35, 3: 0.2, 4: 0.1, 5: 0.05}  # of a round rate's significant digits
_IF_STEP_PROBABILITIES = {1e6: 0.2, 1e5: 0.3, 1e4: 0.4, 1e3: 0.08, 1e2: 0.02}  # that an IF is a multiple of each
_MASTER_CLOCKS_HZ = (100e6, 200e6, 120e6, 184.32e6)  # USRPs divide these by an integer
_CHIP_RATE_HZ = 1.023e6
_DETUNED_FRACTION = 0.2  # of the recordings near a nominal rate
_DOPPLER_MIXTURE = ((0.7, 2.5e3), (0.25, 20e3), (0.05, 100e3))  # weight and sigma: Doppler plus oscillator error
_TUNER_ERROR_MIXTURE = ((0.9, 40.0), (0.1, 700.0))


class Measurement(NamedTuple):
    """Mean frequencies over all satellites, if the sample rate were `rate_hz`.

    `carrier_hz` is IF plus Doppler. `code_doppler_hz` is the Doppler that the code rate implies, and `sigma_hz` its
    standard error.
    """

    rate_hz: float
    carrier_hz: float
    code_doppler_hz: float
    sigma_hz: float

    def compute_doppler_hz(self, rate_hz: float) -> float:
        return (L1_HZ + self.code_doppler_hz) * rate_hz / self.rate_hz - L1_HZ

    def compute_if_hz(self, rate_hz: float) -> float:
        return self.carrier_hz * rate_hz / self.rate_hz - self.compute_doppler_hz(rate_hz)

    def compute_rate_hz(self, if_hz: float) -> float:
        return self.rate_hz * (L1_HZ - if_hz) / (L1_HZ + self.code_doppler_hz - self.carrier_hz)


class Tuning(NamedTuple):
    """`density` is the posterior, up to a factor that is common to all tunings."""

    density: float
    rate_hz: float
    if_hz: float


def fit_tuning(measured: Measurement, is_complex: bool, rate_hz: float | None, if_hz: float | None) -> Tuning:
    """Return the most probable tuning. A `rate_hz`, or the magnitude of an `if_hz`, that is not None is kept."""
    return max(
        tuning._replace(
            density=tuning.density * _evaluate_mixture(_DOPPLER_MIXTURE, measured.compute_doppler_hz(tuning.rate_hz))
        )
        for tuning in _generate_tunings(measured, is_complex, rate_hz, if_hz)
    )


def _generate_tunings(
    measured: Measurement, is_complex: bool, stated_rate_hz: float | None, stated_if_hz: float | None
) -> Iterator[Tuning]:
    """Yield each combination of nominal or arbitrary rate with nominal or arbitrary IF, and its density."""

    def list_ifs(rate_hz: float) -> dict[float, float]:
        implied_hz = measured.compute_if_hz(rate_hz)
        if stated_if_hz is not None:
            return {math.copysign(stated_if_hz, implied_hz) or 0.0: 1.0}
        return _list_nominal_ifs(implied_hz, rate_hz, is_complex)

    centred_rate_hz = measured.rate_hz * L1_HZ / (L1_HZ + measured.code_doppler_hz)
    rates = {stated_rate_hz: 1.0} if stated_rate_hz else _list_nominal_rates(centred_rate_hz)
    tolerance_hz = 20 + measured.sigma_hz
    for rate_hz, rate_probability in rates.items():
        if not stated_rate_hz and abs(rate_hz / centred_rate_hz - 1) > _MAX_OSCILLATOR_ERROR:
            continue
        implied_hz = measured.compute_if_hz(rate_hz)
        for if_hz, if_probability in list_ifs(rate_hz).items():
            likelihood = _evaluate_mixture(_TUNER_ERROR_MIXTURE, implied_hz - if_hz, measured.sigma_hz)
            yield Tuning(rate_probability * if_probability * likelihood, rate_hz, if_hz)
        if stated_if_hz is None:
            density = rate_probability * (0.001 if is_complex else 0.03) / _get_if_span_hz(implied_hz, rate_hz)
            yield Tuning(density, rate_hz, _round_within(implied_hz, tolerance_hz))
    if stated_rate_hz:
        return
    for if_hz, if_probability in list_ifs(centred_rate_hz).items():
        rate_hz = measured.compute_rate_hz(if_hz)
        # Per unit of relative rate: uniform, plus log-uniform in the distance from each nominal rate.
        detuned = sum(probability / (abs(rate_hz / nominal_hz - 1) + 1e-6) for nominal_hz, probability in rates.items())
        density = (0.01 + _DETUNED_FRACTION * detuned / 20) / L1_HZ
        yield Tuning(density * if_probability, _round_within(rate_hz, tolerance_hz / L1_HZ * rate_hz), if_hz)


def _list_nominal_rates(rate_hz: float) -> dict[float, float]:
    """Return the nominal rates nearest to `rate_hz`, with their prior probabilities."""
    options = [
        (_round_to_digits(rate_hz, digits), 0.3 * p / 16 / 10 ** (digits - 1))
        for digits, p in _DIGIT_PROBABILITIES.items()
    ]
    options += [(clock_hz / max(round(clock_hz / rate_hz), 1), 5e-4) for clock_hz in _MASTER_CLOCKS_HZ]
    options += [(max(round(rate_hz / _CHIP_RATE_HZ), 1) * _CHIP_RATE_HZ, 1e-3)]
    options += [(float(preset.rate_hz), 0.5 / len(FRONT_ENDS)) for preset in FRONT_ENDS]
    return dict(sorted(options, key=lambda option: option[1]))  # the highest probability of each rate remains


def _list_nominal_ifs(if_hz: float, rate_hz: float, is_complex: bool) -> dict[float, float]:
    """Return the nominal IFs nearest to `if_hz`, with their prior probabilities."""
    density = (0.2 if is_complex else 0.6) / _get_if_span_hz(if_hz, rate_hz)
    options = [
        (rounded_hz, density * step_hz * probability)
        for step_hz, probability in _IF_STEP_PROBABILITIES.items()
        if abs(rounded_hz := round(if_hz / step_hz) * step_hz) >= _MIN_IF_HZ
    ]
    options += [(math.copysign(rate_hz / 4, if_hz), 0.005 if is_complex else 0.1), *[(0.0, 0.8)] * is_complex]
    options += [
        (math.copysign(preset.if_hz, if_hz), 0.3)
        for preset in FRONT_ENDS
        if preset.if_hz and preset.is_complex == is_complex and abs(preset.rate_hz / rate_hz - 1) < 2e-3
    ]
    return dict(sorted(options, key=lambda option: option[1]))


def _get_if_span_hz(if_hz: float, rate_hz: float) -> float:
    """Return the inverse of the prior density at `if_hz`: log-uniform for small IFs, and uniform for large ones."""
    return min(rate_hz, max(20 * abs(if_hz), 2e6))


def _evaluate_mixture(components: tuple[tuple[float, float], ...], value: float, noise_sigma: float = 0.0) -> float:
    """Return the density of zero-mean Gaussians, each given by its weight and sigma, widened by `noise_sigma`."""
    sigmas = [(weight, math.hypot(sigma, noise_sigma)) for weight, sigma in components]
    density = sum(weight / sigma * math.exp(-0.5 * (value / sigma) ** 2) for weight, sigma in sigmas)
    return max(density / math.sqrt(2 * math.pi), 1e-100)


def _round_to_digits(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")


def _round_within(value: float, tolerance: float) -> float:
    """Return the number with the fewest significant digits within `tolerance` of `value`."""
    return next(each for count in range(1, 18) if abs((each := _round_to_digits(value, count)) - value) <= tolerance)
