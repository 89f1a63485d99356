"""The per-sample loops. Each works on `planes`, with I in row 0 and Q in row 1, in steps of `STEP_SAMPLES`."""

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel, kernel
from gnssrx.synth.table_lookup import FRACTION_BITS, LANE_COUNT, sample_table

STEP_SAMPLES = 1024
"""Within a step, phases are linear and amplitudes are constant."""

SOURCE_DTYPE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "table_offset", "row_length", "phase_count", "has_pilot", "symbol_offset", "symbol_count",
            "symbol_periods", "secondary_offset", "secondary_length", "code_length_chips",
        )
    ]
    + [("period_samples", np.float64)]
)  # fmt: skip
"""Locates one signal's waveform table, data symbols and secondary code. `phase_count` is 0 for rectangular chips."""

type Floats32 = NDArray[np.float32]
type Floats64 = NDArray[np.float64]

f32, u64 = np.float32, np.uint64
_CACHE_LINE_BYTES = 64
_ROW_SAMPLES = 128


@kernel
def allocate_planes(sample_count: int) -> Floats32:
    """Return two uninitialised rows that start on a cache line, without which vector stores take twice as long."""
    buffer = np.empty(2 * sample_count + _CACHE_LINE_BYTES // 4, np.float32)
    start = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES // 4
    return buffer[start : start + 2 * sample_count].reshape(2, sample_count)


@inner_kernel
def compute_phasor(cycles: np.float32) -> tuple[np.float32, np.float32]:
    """Return cosine and sine to 1e-5, from series of the half angle. Unlike libm's, these vectorise."""
    x = (cycles - np.rint(cycles)) * f32(np.pi)
    y = x * x
    sin = x * (f32(1) + y * (f32(-1 / 6) + y * (f32(1 / 120) + y * (f32(-1 / 5040) + y * f32(1 / 370_000)))))
    cos = f32(1) + y * (f32(-1 / 2) + y * (f32(1 / 24) + y * (f32(-1 / 720) + y * f32(1 / 41_400))))
    return cos * cos - sin * sin, f32(2) * sin * cos


@inner_kernel
def _select_waveform(source: np.void, bits: NDArray[np.int8], period: int) -> tuple[int, np.float32]:
    """Return the table offset and the sign of code period number `period`."""
    data_bit = bits[source["symbol_offset"] + period // source["symbol_periods"] % source["symbol_count"]]
    combined_bit = data_bit ^ bits[source["secondary_offset"] + period % source["secondary_length"]]
    if source["has_pilot"]:
        waveform_length = (source["phase_count"] + 1) * source["row_length"]
        return source["table_offset"] + waveform_length * combined_bit, f32(1 - 2 * data_bit)
    return source["table_offset"], f32(1 - 2 * combined_bit)


@inner_kernel
def _sample_rectangular_code(
    code: Floats32, source: np.void, tables: NDArray[np.int16], bits: NDArray[np.int8], first: float, last: float
) -> None:
    """Sample one step from code phase `first` to `last`, in periods. Each vector overwrites the last one's excess."""
    length, unit = source["row_length"], 1 << FRACTION_BITS
    nominal_points = length / source["period_samples"]
    points = min(max((last - first) * length / STEP_SAMPLES, nominal_points / 2), nominal_points * 2)
    valid_count = min(int((LANE_COUNT - 2) / points) + 1, LANE_COUNT)
    period, advance = int(np.floor(first)), int(points * unit) + 1
    position = int((first - period) * length * unit)
    start = 0
    while start < STEP_SAMPLES:
        end = min(start + (length * unit - position + advance - 1) // advance, STEP_SAMPLES)
        offset, sign = _select_waveform(source, bits, period)
        waveform = tables[offset:]
        for n in range(0, end - start, valid_count):
            sample_table(code, start + n, waveform, position + n * advance, advance, sign)
        start, period, position = end, period + 1, position + (end - start) * advance - length * unit


@inner_kernel
def _sample_filtered_code(
    code: Floats32, source: np.void, tables: NDArray[np.int16], bits: NDArray[np.int8], first: float, last: float
) -> None:
    """Sample one step from a polyphase table: at the nominal code rate, and exact at the middle of the step."""
    period_samples, row_length = source["period_samples"], source["row_length"]
    periods = (first + last) / 2 - STEP_SAMPLES / 2 / period_samples
    period = int(np.floor(periods))
    position = (periods - period) * period_samples
    start = 0
    while start < STEP_SAMPLES:
        count = min(int(np.ceil(period_samples - position)), STEP_SAMPLES - start)
        phase = (position - int(position)) * source["phase_count"]
        offset, sign = _select_waveform(source, bits, period)
        lower = u64(offset + int(phase) * row_length + int(position))
        upper, upper_weight = lower + u64(row_length), sign * f32(phase - int(phase))
        for n in range(count):
            value = (sign - upper_weight) * f32(tables[lower + u64(n)]) + upper_weight * f32(tables[upper + u64(n)])
            code[u64(start) + u64(n)] = value
        start, period, position = start + count, period + 1, max(position + count - period_samples, 0.0)


@kernel
def add_signals(
    planes: Floats32,
    sources: NDArray[np.void],
    tables: NDArray[np.int16],
    bits: NDArray[np.int8],
    truth: Floats64,
    first_step: int,
) -> None:
    """Add every signal. `truth[source]` has rows of amplitude, code phase in chips and carrier phase at step edges."""
    code = allocate_planes(STEP_SAMPLES + LANE_COUNT)[0]
    row_phasors = allocate_planes(_ROW_SAMPLES)
    row_cos, row_sin = row_phasors[0], row_phasors[1]
    i, q = planes[0], planes[1]
    for step in range(len(i) // STEP_SAMPLES):
        edge = first_step + step
        for index in range(len(sources)):
            amplitude = f32((truth[index, 0, edge] + truth[index, 0, edge + 1]) / 2)
            if amplitude == 0:
                continue
            source = sources[index]
            first = truth[index, 1, edge] / source["code_length_chips"]
            last = truth[index, 1, edge + 1] / source["code_length_chips"]
            if source["phase_count"]:
                _sample_filtered_code(code, source, tables, bits, first, last)
            else:
                _sample_rectangular_code(code, source, tables, bits, first, last)
            # The carrier is the outer product of the phasors within the first row and those of the rows' starts.
            cycles = truth[index, 2, edge]
            phase, frequency = f32(cycles - np.floor(cycles)), f32((truth[index, 2, edge + 1] - cycles) / STEP_SAMPLES)
            for n in range(_ROW_SAMPLES):
                row_cos[n], row_sin[n] = compute_phasor(phase + frequency * f32(np.int32(n)))
            rotation_cos, rotation_sin = compute_phasor(frequency * f32(_ROW_SAMPLES))
            cos, sin = amplitude, f32(0)
            for row_start in range(0, STEP_SAMPLES, _ROW_SAMPLES):
                start = u64(step * STEP_SAMPLES + row_start)
                for n in range(_ROW_SAMPLES):
                    value = code[u64(row_start) + u64(n)]
                    i[start + u64(n)] += value * (cos * row_cos[n] - sin * row_sin[n])
                    q[start + u64(n)] += value * (cos * row_sin[n] + sin * row_cos[n])
                cos, sin = cos * rotation_cos - sin * rotation_sin, cos * rotation_sin + sin * rotation_cos


@kernel
def fill_noise(planes: Floats32, quantiles: Floats32, key: np.uint64, first_sample: int) -> None:
    """Look up 16 bits of SplitMix64 for each value, so that noise depends only on `key` and the sample index."""
    i, q, mask = planes[0], planes[1], u64(0xFFFF)
    words = np.empty(STEP_SAMPLES // 2, np.uint64)
    for start in range(0, len(i), STEP_SAMPLES):
        for n in range(STEP_SAMPLES // 2):
            z = key + u64(np.int64((first_sample + start) // 2 + n)) * u64(0x9E3779B97F4A7C15)
            z = (z ^ z >> u64(30)) * u64(0xBF58476D1CE4E5B9)
            z = (z ^ z >> u64(27)) * u64(0x94D049BB133111EB)
            words[n] = z ^ z >> u64(31)
        for n in range(STEP_SAMPLES // 2):
            z, even, odd = words[n], u64(start + 2 * n), u64(start + 2 * n + 1)
            i[even], q[even] = quantiles[z & mask], quantiles[z >> u64(16) & mask]
            i[odd], q[odd] = quantiles[z >> u64(32) & mask], quantiles[z >> u64(48)]


@kernel
def fill_sweep(planes: Floats32, first_sample: int, centre: float, span: float, period_samples: float) -> None:
    """Write a unit sawtooth chirp. `centre` and `span` are in cycles per sample. It is 0 outside the sampled band."""
    i, q = planes[0], planes[1]
    for n in range(len(i)):
        index = float(first_sample + n)
        fraction = index / period_samples - np.floor(index / period_samples)
        cycles = centre * index + span * period_samples * fraction * (fraction - 1) / 2
        cos, sin = compute_phasor(f32(cycles - np.floor(cycles)))
        is_in_band = f32(abs(centre + span * (fraction - 0.5)) < 0.5)
        i[n], q[n] = is_in_band * cos, is_in_band * sin


@kernel
def shift_frequency(planes: Floats32, first_sample: int, frequency: float) -> None:
    """Move `planes` up by `frequency` cycles per sample, with zero phase at sample 0."""
    for start in range(0, planes.shape[1], STEP_SAMPLES):
        i, q = planes[0, start : start + STEP_SAMPLES], planes[1, start : start + STEP_SAMPLES]
        phase = f32((first_sample + start) * frequency % 1)
        for n in range(STEP_SAMPLES):
            cos, sin = compute_phasor(phase + f32(frequency) * f32(np.int32(n)))
            i[n], q[n] = i[n] * cos - q[n] * sin, i[n] * sin + q[n] * cos


@kernel
def add_pulsed(
    planes: Floats32, source: Floats32, amplitude: Floats64, first_sample: int, period_samples: float, duty: float
) -> None:
    """Add `source` during the first `duty` of each `period_samples`. `amplitude` is given at step edges."""
    gate = np.ones(STEP_SAMPLES, np.float32)
    for step in range(len(amplitude) - 1):
        level, start = f32((amplitude[step] + amplitude[step + 1]) / 2), step * STEP_SAMPLES
        if duty < 1:
            first_periods = (first_sample + start) / period_samples % 1
            for n in range(STEP_SAMPLES):
                periods = first_periods + np.int32(n) / period_samples
                gate[n] = periods - np.floor(periods) < duty
        for row in range(2):
            out, values = planes[row, start : start + STEP_SAMPLES], source[row, start : start + STEP_SAMPLES]
            for n in range(STEP_SAMPLES):
                out[n] += level * gate[n] * values[n]


@kernel
def apply_fir_filter(planes: Floats32, taps: Floats32) -> Floats32:
    """Return `planes` after a symmetric filter without delay, less the first and the last step."""
    half_length = len(taps) // 2
    result = allocate_planes(planes.shape[1] - 2 * STEP_SAMPLES)
    for row in range(2):
        for start in range(STEP_SAMPLES, planes.shape[1] - STEP_SAMPLES, STEP_SAMPLES):
            out, centre = result[row, start - STEP_SAMPLES : start], planes[row, start : start + STEP_SAMPLES]
            for n in range(STEP_SAMPLES):
                out[n] = taps[half_length] * centre[n]
            for lag in range(1, half_length + 1):
                before, after, tap = planes[row, start - lag :], planes[row, start + lag :], taps[half_length + lag]
                for n in range(STEP_SAMPLES):
                    out[n] += tap * (before[n] + after[n])
    return result


@kernel
def measure_step_powers(planes: Floats32) -> Floats64:
    """Return the mean of I^2 + Q^2 in each step."""
    powers = np.empty(planes.shape[1] // STEP_SAMPLES)
    for step in range(len(powers)):
        i, q = planes[0, step * STEP_SAMPLES :], planes[1, step * STEP_SAMPLES :]
        total = f32(0)
        for n in range(STEP_SAMPLES):
            total += i[n] * i[n] + q[n] * q[n]
        powers[step] = total / STEP_SAMPLES
    return powers


@kernel
def smooth_exponentially(values: Floats64, state: float, weight: float) -> None:
    """Replace `values` by their exponential moving average, continued from `state`."""
    for n in range(len(values)):
        state += weight * (values[n] - state)
        values[n] = state


@kernel
def interleave_scaled(planes: Floats32, gain: Floats64, q_sign: float, offset: float) -> Floats32:
    """Return I and Q interleaved, times each step's `gain` and plus `offset`."""
    result = np.empty(2 * planes.shape[1], np.float32)
    for step in range(len(gain)):
        i, q = planes[0, step * STEP_SAMPLES :], planes[1, step * STEP_SAMPLES :]
        out = result[2 * step * STEP_SAMPLES :]
        i_gain, q_gain = f32(gain[step]), f32(q_sign * gain[step])
        for n in range(STEP_SAMPLES):
            out[2 * n], out[2 * n + 1] = i_gain * i[n] + f32(offset), q_gain * q[n] + f32(offset)
    return result
