"""Verify a candidate on the whole snapshot, and refine its Doppler, code phase and code rate.

With Doppler and data removed, a satellite's periods add up to one sharp peak. Cross-correlation from a stronger
satellite and CW interference add up at every lag, so their peaks never stand far above the rest: one test rejects both.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.core.simd import LANES, broadcast, load_vector, multiply_by_j, store_vector
from gnssrx.receiver.acquisition.carrier_fit import count_unbroken_prompts, fit_carrier
from gnssrx.receiver.acquisition.fft_search import Candidate, compute_detection_threshold
from gnssrx.receiver.acquisition.snapshot import (
    CodePeriods,
    compute_code_points,
    compute_code_spectrum,
    get_min_period_count,
    get_part_count,
)
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.fft import get_fft_plan
from gnssrx.receiver.frontend.prefix_sums import generate_carrier

FALSE_ALARM = 1e-5  # for one satellite and one search
_MAX_CODE_RATE_OFFSET = 112e-6  # an oscillator 100 ppm off, and Doppler
_DRIFT_STEP_CHIPS_S = 2.5


class DespreadCandidate(NamedTuple):
    """Whole periods from the candidate's lag on, correlated in parts of about a millisecond.

    `baseband` has the candidate's Doppler mixed off, and its first period starts at index `first_point`. `lags` has
    the lag of each part from there, rounded from `exact_lags`.
    """

    baseband: NDArray[np.complex64]
    first_point: int
    drift_chips_s: float
    drift_count: int
    exact_lags: NDArray[np.float64]
    lags: NDArray[np.int64]
    prompts: NDArray[np.complex64]


@kernel
def _correlate_parts(
    baseband: NDArray[np.complex64], first_point: int, code_pairs: NDArray[np.float32], part_floats: int,
    sums: NDArray[np.complex64],
) -> None:  # fmt: skip
    for part in range(sums.shape[0]):
        code_index = part * part_floats % len(code_pairs)
        for lag in range(sums.shape[1]):
            index, even, odd = 2 * (first_point + lag) + part * part_floats, broadcast(0.0), broadcast(0.0)
            for n in range(0, part_floats, 2 * LANES):
                even = even + load_vector(baseband, index + n) * load_vector(code_pairs, code_index + n)
                odd = odd + load_vector(baseband, index + n + LANES) * load_vector(code_pairs, code_index + n + LANES)
            store_vector(sums, (part * sums.shape[1] + lag) * LANES, even + odd)


@kernel
def _fold_parts(
    baseband: NDArray[np.complex64], starts: NDArray[np.int64], weights: NDArray[np.complex64], part_floats: int,
    folded: NDArray[np.complex64],
) -> None:  # fmt: skip
    for part in range(len(starts)):
        source, target = 2 * starts[part], part * part_floats % (2 * folded.size)
        cosine, sine = broadcast(weights[part].real), broadcast(weights[part].imag)
        for n in range(0, part_floats, LANES):
            points = load_vector(baseband, source + n)
            total = load_vector(folded, target + n) + points * cosine + multiply_by_j(points) * sine
            store_vector(folded, target + n, total)


def correlate_parts(
    baseband: NDArray[np.complex64], satellite: str, first_point: int, part_points: int, shape: tuple[int, int]
) -> NDArray[np.complex64]:
    """Return the correlation of `shape[0]` consecutive parts at `shape[1]` consecutive lags from `first_point` on."""
    sums = np.empty((*shape, LANES // 2), np.complex64)
    _correlate_parts(baseband, first_point, compute_code_points(satellite).repeat(2), 2 * part_points, sums)
    return np.asarray(sums.sum(axis=2))


def despread_candidate(
    periods: CodePeriods, candidate: Candidate, code_bias_chips_s: float | None
) -> DespreadCandidate:
    """Find the code rate and lag that collect most power. Without a code bias, any code rate is tried."""
    signal, point_count = periods.signal, periods.points.size
    part_points = periods.points.shape[1] // get_part_count(signal)
    parts = np.arange((len(periods.points) - 1) * get_part_count(signal))
    times_s = ((parts + 0.5) * part_points + candidate.lag_points) / periods.point_rate_hz - candidate.lag_time_s
    drifts_chips_s = np.array([candidate.doppler_hz / signal.cycles_per_chip + (code_bias_chips_s or 0)])
    if code_bias_chips_s is None:
        limit = _MAX_CODE_RATE_OFFSET * signal.chip_rate_hz
        drifts_chips_s = np.append(
            drifts_chips_s, np.arange(-limit, limit, _DRIFT_STEP_CHIPS_S / len(signal.subcarrier))
        )
    paths = -drifts_chips_s[:, None] * periods.points_per_chip * times_s
    margin = math.ceil(abs(paths).max()) + 4

    baseband = np.zeros(point_count + 2 * margin, np.complex64)
    carrier = generate_carrier(candidate.doppler_hz - periods.centre_hz, periods.point_rate_hz, point_count)
    np.multiply(periods.points.ravel(), carrier[:point_count] if len(carrier) else 1, out=baseband[margin:-margin])
    # Lags reach three points less than the margin, which leaves room for the callers' own neighbours.
    reach, first_point = margin - 3, margin + candidate.lag_points
    grid = correlate_parts(baseband, candidate.satellite, first_point - reach, part_points, (len(parts), 2 * reach + 1))
    lags = np.rint(paths).astype(np.int64)[:, None] + np.arange(-1, 2)[:, None]
    energies = (grid.real**2 + grid.imag**2)[parts, reach + lags].sum(axis=2)
    energies[0] *= 1 + 2 / math.sqrt(len(parts))  # the expected code rate is favoured
    path, offset = divmod(int(energies.argmax()), 3)
    return DespreadCandidate(
        baseband,
        first_point,
        float(drifts_chips_s[path]),
        len(drifts_chips_s),
        paths[path],
        lags[path, offset],
        grid[parts, reach + lags[path, offset]],
    )


def _fold_periods(
    periods: CodePeriods, satellite: str, despread: DespreadCandidate, signs: NDArray[np.floating], frequency_hz: float
) -> NDArray[np.float32]:
    """Add up the parts, each from its own lag, without carrier or sign. Return the correlation's magnitude by lag."""
    period_points = periods.points.shape[1]
    part_points = period_points // get_part_count(periods.signal)
    starts = despread.first_point + np.arange(len(signs)) * part_points + despread.lags
    period_starts = starts - np.arange(len(signs)) * part_points % period_points
    weights = signs * np.exp(-2j * np.pi * frequency_hz / periods.point_rate_hz * period_starts)
    forward, inverse = get_fft_plan(1, period_points), get_fft_plan(1, period_points, inverse=True)
    forward.input_array[:] = 0
    _fold_parts(despread.baseband, starts, weights.astype(np.complex64), 2 * part_points, forward.input_array)
    if frequency_hz:
        forward.input_array[0] *= generate_carrier(frequency_hz, periods.point_rate_hz, period_points)[:period_points]
    forward.execute()
    np.multiply(forward.output_array, compute_code_spectrum(satellite), out=inverse.input_array)
    inverse.execute()
    return np.asarray(abs(inverse.output_array[0]) / period_points)


def _interpolate_peak(magnitudes: NDArray[np.float32], periods: CodePeriods, satellite: str) -> tuple[float, float]:
    """Return the lag and the height of the peak near lag 0."""
    if len(periods.signal.subcarrier) == 1:
        peak = max((0, -1, 1), key=lambda lag: magnitudes[lag])
        early, late = float(magnitudes[peak - 1]), float(magnitudes[peak + 1])
        half_width_points = periods.points_per_chip  # of the triangle
        height = (early + late) / (2 - 2 / half_width_points)
        return peak + (half_width_points - 1) * (late - early) / (late + early), height
    # The candidate may be on a side peak of a BOC signal: fit a parabola to each local maximum, and take the highest.
    peaks = [(float(magnitudes[0]), 0.0)]
    for lag in range(-math.ceil(periods.points_per_chip) + 1, math.ceil(periods.points_per_chip)):
        early, prompt, late = magnitudes[[lag - 1, lag, lag + 1]].tolist()
        if prompt > max(early, late):
            offset = (late - early) / (2 * (2 * prompt - early - late))
            peaks.append((prompt + offset * (late - early) / 4, lag + offset))
    height, peak_lag = max(peaks)
    return peak_lag, height / float(np.mean(compute_code_points(satellite) ** 2)) ** 0.5


def verify_and_refine_candidate(
    periods: CodePeriods, candidate: Candidate, code_bias_chips_s: float | None, false_alarm: float = FALSE_ALARM
) -> Acquisition | None:
    """Return the refined signal, or None. Without `code_bias_chips_s`, any code rate is tried."""
    signal, part_count = periods.signal, get_part_count(periods.signal)
    despread = despread_candidate(periods, candidate, code_bias_chips_s)
    prompts, part_s = despread.prompts, signal.code_period_s / part_count
    unbroken_count = count_unbroken_prompts(prompts) // part_count
    if (period_count := max(unbroken_count, get_min_period_count(signal)) + 1) < len(periods.points):
        shortened = periods._replace(points=periods.points[:period_count])
        return verify_and_refine_candidate(shortened, candidate, code_bias_chips_s, false_alarm)
    cycles_per_part, signs, pattern_count = fit_carrier(prompts, signal, part_count)
    magnitudes = _fold_periods(periods, candidate.satellite, despread, signs, cycles_per_part / part_s)
    peak_points = 2 * math.ceil(periods.points_per_chip - 0.1)
    noise_floor = float(np.mean(magnitudes[peak_points : 1 - peak_points] ** 2))
    # Each cell stood for many frequencies, symbol edges, signs and code rates.
    hypothesis_count = candidate.cell_count * len(prompts) * pattern_count * despread.drift_count
    threshold = noise_floor * compute_detection_threshold(false_alarm, hypothesis_count, 1)
    if not magnitudes[np.arange(1 - peak_points // 2, peak_points // 2)].max() ** 2 > threshold:
        return None

    peak_lag, height = _interpolate_peak(magnitudes, periods, candidate.satellite)
    lag_points = candidate.lag_points + peak_lag + np.mean(despread.lags - despread.exact_lags)
    start_s = (lag_points / periods.point_rate_hz + periods.start_s) % signal.code_period_s
    start_s -= despread.drift_chips_s / signal.chip_rate_hz * (start_s - periods.start_s - candidate.lag_time_s)
    aligned = prompts * signs * np.exp(-2j * np.pi * cycles_per_part * np.arange(len(prompts)))
    noise = max(float(np.mean(abs(np.diff(aligned)) ** 2)) / 2, 1e-9)
    power = (height / len(prompts)) ** 2 * (1 + signal.has_pilot)
    return Acquisition(
        satellite=candidate.satellite,
        doppler_hz=candidate.doppler_hz + cycles_per_part / part_s,
        code_phase_chips=float(start_s * signal.chip_rate_hz % signal.code_length_chips),
        cn0_dbhz=10 * math.log10(power / noise / part_s),
        code_bias_chips_s=despread.drift_chips_s - candidate.doppler_hz / signal.cycles_per_chip,
        unbroken_s=(unbroken_count + 1) * signal.code_period_s,
        power_fraction=power * (part_count / periods.points.shape[1]) ** 2,
    )
