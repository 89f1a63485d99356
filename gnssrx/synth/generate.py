"""Generate a scene's samples, block by block, on a thread pool. No sample depends on the thread count."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.argument_types import check_argument_type
from gnssrx.ingest.samples import encode, sample_format
from gnssrx.synth.curves import Floats, evaluate_curve
from gnssrx.synth.filters import compute_noise_gain, design_low_pass_filter
from gnssrx.synth.kernels import (
    SOURCE_DTYPE,
    STEP_SAMPLES,
    Floats32,
    add_pulsed,
    add_signals,
    allocate_planes,
    apply_fir_filter,
    fill_noise,
    fill_sweep,
    interleave_scaled,
    measure_step_powers,
    shift_frequency,
    smooth_exponentially,
)
from gnssrx.synth.scene import Jammer, Scene
from gnssrx.synth.table_lookup import LANE_COUNT
from gnssrx.synth.validation import require_range
from gnssrx.synth.waveforms import CBOC_BANDWIDTH_HZ, WAVEFORM_SCALE, tabulate_waveforms

_BLOCK_SAMPLES = 128 * STEP_SAMPLES
_TRUTH_SAMPLES = 32 * _BLOCK_SAMPLES  # Truth is evaluated for this many at once, to amortise NumPy's call overhead.
_MAX_DEFAULT_THREADS = 8
_HEAP_RESERVE_BYTES = 1 << 24

# The uniform step, in standard deviations, that quantises Gaussian noise with least error (Max, 1960), by bit count.
_OPTIMAL_STEP_SIGMAS = {1: 1.596, 2: 0.996, 3: 0.586, 4: 0.335, 5: 0.188, 6: 0.104, 7: 0.057}


def byte_blocks(scene: Scene, *, threads: int | None = None) -> Iterator[bytes]:
    """Iterate over the bytes of a scene's file, in whole frames. Pass them to `track` with `**scene.options`.

    Args:
        scene: What to generate.
        threads: Worker threads. By default one per core, up to 8.
    """
    synthesiser = _Synthesiser(scene, threads)
    frame_samples = sample_format(scene.format).frame_samples

    def encode_block(block: NDArray[Any]) -> bytes:
        if scene.format[1:] == "u8":
            block.view(np.float32)[:] += 127.5
        return bytes(encode(block[: len(block) - len(block) % frame_samples], scene.format))

    return synthesiser.generate_blocks(encode_block)


def sample_blocks(scene: Scene, *, threads: int | None = None) -> Iterator[NDArray[Any]]:
    """Iterate over blocks of complex64, or float32 for a real format, in the file's units before rounding and clipping.

    Args:
        scene: What to generate.
        threads: Worker threads. By default one per core, up to 8.
    """
    return _Synthesiser(scene, threads).generate_blocks(lambda block: block)


def generate_samples(scene: Scene, *, threads: int | None = None) -> NDArray[Any]:
    """Return all `sample_blocks` of `scene` in one array, generated on `threads` threads."""
    blocks = sample_blocks(scene, threads=threads)
    samples = np.empty(scene.sample_count, np.float32 if scene.is_real else np.complex64)
    for index, block in enumerate(blocks):
        samples[index * _BLOCK_SAMPLES :][: len(block)] = block
    return samples


def get_noise_sigma(scene: Scene) -> float:
    """Return the standard deviation of thermal noise in I or in Q, in the file's units, at a gain of 1."""
    full_scale = sample_format(scene.format).full_scale
    max_value = full_scale[1] if full_scale else 0
    if bit_count := scene.adc_bits or (int(max_value).bit_length() if max_value < 127 else 0):
        return 2 / _OPTIMAL_STEP_SIGMAS[bit_count]
    return 1.0 if full_scale is None else 12.0 if max_value < 256 else 400.0


class _BlockPlan(NamedTuple):
    """One block's samples, and its signals' truth from step `first_step` of `truth` on, as `add_signals` takes it."""

    first_sample: int
    sample_count: int
    truth: Floats
    first_step: int


class _AnalogueBlock(NamedTuple):
    """A block before gain and quantisation. `powers` is per step, and empty without an AGC."""

    first_sample: int
    planes: Floats32
    powers: Floats


class _Synthesiser:
    """The tables and filters of one scene. Thermal noise has unit variance in I and in Q before filtering."""

    def __init__(self, scene: Scene, threads: int | None) -> None:
        check_argument_type("scene", scene, Scene)
        check_argument_type("threads", threads, int | None)
        require_range("threads", threads, 1, 1024)
        self._scene = scene
        self._thread_count = threads or min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREADS)
        self._taps = design_low_pass_filter(scene.bandwidth_hz, scene.rate_hz) if scene.bandwidth_hz else None
        self._thermal_power = 2.0 if self._taps is None else 2 * compute_noise_gain(self._taps)
        self._noise_sigma = get_noise_sigma(scene)
        self._sources, self._tables, self._bits = _pack_sources(scene)

    def generate_blocks[Result](self, convert: Callable[[NDArray[Any]], Result]) -> Iterator[Result]:
        """Yield `convert` of each block, in order. Only the AGC's smoothing filter runs serially."""
        # Freeing one large allocation raises glibc's trim threshold (mallopt(3)), so blocks reuse mapped pages.
        np.empty(_HEAP_RESERVE_BYTES, np.uint8)
        with ThreadPoolExecutor(self._thread_count) as pool:
            map_blocks: Any = functools.partial(pool.map, buffersize=2 * self._thread_count)
            if self._thread_count == 1:
                map_blocks = map
            if self._scene.agc_s:
                blocks = self._smooth_powers(map_blocks(self._synthesise, self._plan_blocks()), self._scene.agc_s)
                yield from map_blocks(lambda block: convert(self._digitise(block)), blocks)
            else:
                yield from map_blocks(lambda plan: convert(self._digitise(self._synthesise(plan))), self._plan_blocks())

    def _plan_blocks(self) -> Iterator[_BlockPlan]:
        scene = self._scene
        # Taking the real part aliases unfiltered noise onto the signal, which halves C/N0.
        noise_density = (4 if scene.is_real and not scene.bandwidth_hz else 2) / scene.rate_hz
        padded_count = math.ceil(scene.sample_count / STEP_SAMPLES) * STEP_SAMPLES
        for start in range(0, padded_count, _TRUTH_SAMPLES):
            end = min(start + _TRUTH_SAMPLES, padded_count)
            time_s = np.arange(start, end + 1, STEP_SAMPLES) / scene.rate_hz
            truth = np.zeros((len(scene.satellites), 3, len(time_s)))
            for satellite, rows in zip(scene.satellites, truth, strict=True):
                scale = math.sqrt(noise_density * 10 ** (satellite.cn0_dbhz / 10)) / WAVEFORM_SCALE
                rows[0] = scale * evaluate_curve(satellite.amplitude, time_s)
                if rows[0].any():
                    rows[1], rows[2] = scene.compute_phases(satellite, time_s)
            for first in range(start, end, _BLOCK_SAMPLES):
                yield _BlockPlan(first, min(_BLOCK_SAMPLES, end - first), truth, (first - start) // STEP_SAMPLES)

    def _synthesise(self, plan: _BlockPlan) -> _AnalogueBlock:
        planes = self._generate_noise_and_jammers(plan.first_sample, plan.sample_count)
        add_signals(planes, self._sources, self._tables, self._bits, plan.truth, plan.first_step)
        return _AnalogueBlock(
            plan.first_sample, planes, measure_step_powers(planes) if self._scene.agc_s else np.empty(0)
        )

    def _smooth_powers(self, blocks: Iterator[_AnalogueBlock], time_constant_s: float) -> Iterator[_AnalogueBlock]:
        power, weight = self._thermal_power, -math.expm1(-STEP_SAMPLES / self._scene.rate_hz / time_constant_s)
        for block in blocks:
            smooth_exponentially(block.powers, power, weight)
            power = block.powers[-1]
            yield block

    def _digitise(self, block: _AnalogueBlock) -> NDArray[Any]:
        scene = self._scene
        time_s = (block.first_sample + np.arange(0, block.planes.shape[1], STEP_SAMPLES)) / scene.rate_hz
        gain = self._noise_sigma / math.sqrt(self._thermal_power / 2) * evaluate_curve(scene.gain, time_s)
        if scene.agc_s:
            gain *= np.sqrt(self._thermal_power / np.maximum(block.powers, 1e-12))
        if scene.if_hz:
            shift_frequency(block.planes, block.first_sample, math.remainder(scene.if_hz / scene.rate_hz, 1))
        dc_offset = scene.dc_sigmas * self._noise_sigma
        values = interleave_scaled(block.planes, gain, -1.0 if scene.conjugate else 1.0, dc_offset)
        if scene.adc_bits:
            max_level = 2**scene.adc_bits - 1
            values = np.clip(2 * np.floor(values / 2) + 1, -max_level, max_level)
        samples = values[::2].copy() if scene.is_real else values.view(np.complex64)
        return samples[: scene.sample_count - block.first_sample]

    def _generate_noise_and_jammers(self, first_sample: int, sample_count: int) -> Floats32:
        scene, margin = self._scene, 0 if self._taps is None else STEP_SAMPLES
        first_sample, sample_count = first_sample - margin, sample_count + 2 * margin
        edges_s = np.arange(first_sample, first_sample + sample_count + 1, STEP_SAMPLES) / scene.rate_hz
        planes = _generate_white_noise(scene.seed, 0, first_sample, sample_count)
        noise_scale = evaluate_curve(scene.noise, edges_s[:-1]).astype(np.float32)
        if (noise_scale != 1).any():
            planes.reshape(2, -1, STEP_SAMPLES)[:] *= noise_scale[:, np.newaxis]
        for stream, jammer in enumerate(scene.jammers, 1):
            amplitude = 10 ** (jammer.power_db / 20) * evaluate_curve(jammer.amplitude, edges_s)
            if amplitude.any():
                waveform, power = self._generate_jammer(jammer, stream, first_sample, sample_count)
                amplitude *= math.sqrt(self._thermal_power / power)
                add_pulsed(
                    planes, waveform, amplitude, first_sample, jammer.pulse_period_s * scene.rate_hz, jammer.duty
                )
        return planes if self._taps is None else apply_fir_filter(planes, self._taps)

    def _generate_jammer(
        self, jammer: Jammer, stream: int, first_sample: int, sample_count: int
    ) -> tuple[Floats32, float]:
        """Return a waveform and its power. That of white noise is the part within the front end's band."""
        seed, rate_hz = self._scene.seed, self._scene.rate_hz
        if jammer.kind != "noise":
            span = 0.0 if jammer.kind == "tone" else (jammer.bandwidth_hz or rate_hz) / rate_hz
            waveform = allocate_planes(sample_count)
            fill_sweep(waveform, first_sample, jammer.offset_hz / rate_hz, span, jammer.sweep_s * rate_hz)
            return waveform, 1.0
        if jammer.bandwidth_hz is None or jammer.bandwidth_hz >= rate_hz:
            return _generate_white_noise(seed, stream, first_sample, sample_count), self._thermal_power
        taps = design_low_pass_filter(jammer.bandwidth_hz, rate_hz)
        white = _generate_white_noise(seed, stream, first_sample - STEP_SAMPLES, sample_count + 2 * STEP_SAMPLES)
        waveform = apply_fir_filter(white, taps)
        if jammer.offset_hz:
            shift_frequency(waveform, first_sample, jammer.offset_hz / rate_hz)
        return waveform, 2 * compute_noise_gain(taps)


def _pack_sources(scene: Scene) -> tuple[NDArray[np.void], NDArray[np.int16], NDArray[np.int8]]:
    """Return the `sources`, `tables` and `bits` of `add_signals`. Replicas share those of their originals."""
    tables, symbols, secondary_codes, records = [], [], [], []
    for satellite in scene.satellites:
        signal = satellite.signal
        bandwidths_hz = tuple(filter(None, (satellite.bandwidth_hz, scene.bandwidth_hz)))
        cboc = bool(bandwidths_hz) or scene.rate_hz / (1 + scene.is_real) >= CBOC_BANDWIDTH_HZ
        tables.append(tabulate_waveforms(signal, satellite.prn, scene.rate_hz, bandwidths_hz, cboc))
        symbols.append(scene.get_data_bits(satellite))
        secondary_codes.append((np.array(signal.secondary_code or (1,)) < 0).view(np.uint8))
    packed_tables, table_offsets = _concatenate_distinct([*tables, np.zeros(LANE_COUNT, np.int16)], np.int16)
    bits, bit_offsets = _concatenate_distinct(symbols + secondary_codes, np.int8)
    for index, satellite in enumerate(scene.satellites):
        signal, (_, phase_edge_count, row_length) = satellite.signal, tables[index].shape
        records.append((
            table_offsets[index], row_length, phase_edge_count - 1, signal.has_pilot,
            bit_offsets[index], len(symbols[index]), signal.symbol_periods,
            bit_offsets[len(symbols) + index], len(secondary_codes[index]),
            signal.code_length_chips, scene.rate_hz * signal.code_period_s,
        ))  # fmt: skip
    return np.array(records, SOURCE_DTYPE), packed_tables, bits


def _concatenate_distinct(arrays: list[NDArray[Any]], dtype: type) -> tuple[NDArray[Any], list[int]]:
    """Return the distinct objects of `arrays` flattened end to end, and the offset of each item."""
    distinct = {id(array): array.ravel() for array in arrays}
    offsets = dict(zip(distinct, itertools.accumulate(map(len, distinct.values()), initial=0), strict=False))
    return np.concatenate([np.empty(0, dtype), *distinct.values()], dtype=dtype), [offsets[id(a)] for a in arrays]


def _generate_white_noise(seed: int, stream: int, first_sample: int, sample_count: int) -> Floats32:
    planes = allocate_planes(sample_count)
    fill_noise(planes, _tabulate_gaussian_quantiles(), _derive_noise_key(seed, stream), first_sample)
    return planes


@functools.lru_cache(64)
def _derive_noise_key(seed: int, stream: int) -> np.uint64:
    return np.uint64(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)[0])


@functools.cache
def _tabulate_gaussian_quantiles() -> Floats32:
    return np.array(list(map(NormalDist().inv_cdf, ((np.arange(2**16) + 0.5) / 2**16).tolist())), np.float32)
