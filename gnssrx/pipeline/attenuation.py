"""Weaken the attack in a raw recording, by mixing it with noise or with its clean counterpart, and track the result."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.datasets.labelled import Attenuation, SampleExcerpt
from gnssrx.pipeline.dispatch import read_track_blocks
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.pipeline.samples.recording import Recording

type Block = NDArray[np.float32]
"""One row per sample, with one column, or two for I and Q."""

_BLOCK_SAMPLE_COUNT = 2**17
_NOISE_POOL_SAMPLE_COUNT = 2**23
_MIN_ALIGNMENT_CORRELATION = 0.9


def track_attenuated(path: Path, options: RecordingOptions, attenuation: Attenuation) -> Iterator[Tracks]:
    """Track the recording at `path`, described by `options`, with its attack's amplitude scaled by `attenuation`."""
    recording = open_recording(path, options)
    metadata = recording.description
    stream_options: RecordingOptions = {**options, "format": None, "dataset": None, "channel": None}
    stream_options |= {"rate_hz": metadata.rate_hz, "if_hz": metadata.if_hz, "conjugate": metadata.conjugate}
    return read_track_blocks(generate_attenuated_blocks(recording, attenuation), stream_options, block_s=5.0)


def generate_attenuated_blocks(recording: Recording, attenuation: Attenuation) -> Iterator[Block]:
    """Yield s x + (1 - s) clean, or without a clean recording s x + sqrt(1 - s²) noise, where s is the strength.

    Both keep the nominal power, and scale the attack's amplitude relative to the noise floor by s. Samples before
    the start of `recording` are zero, so that times are those of the original.
    """
    strength, rng = attenuation.strength, np.random.default_rng(attenuation.seed)
    nominal, nominal_index = _open_excerpt(attenuation.nominal)
    if attenuation.clean:
        clean, clean_index = _open_excerpt(attenuation.clean)
        clean_weight = (1 - strength) * fit_clean_gain(attenuation.nominal, attenuation.clean)
    else:
        deviation = math.sqrt((1 - strength**2) * _read_block(nominal, nominal_index).var(axis=0).mean())
        # Random slices of one pool cost a twentieth of fresh Gaussian noise.
        noise_pool = deviation * rng.standard_normal((_NOISE_POOL_SAMPLE_COUNT, 2), np.float32)
        noise_pool = noise_pool.reshape(-1, 1 + recording.format.is_complex)
    start = recording.first_sample
    for index in range(0, start, _BLOCK_SAMPLE_COUNT):
        yield np.zeros((min(_BLOCK_SAMPLE_COUNT, start - index), 1 + recording.format.is_complex), np.float32)
    while len(block := _read_block(recording, start)):
        if attenuation.clean:
            if not len(other := _read_block(clean, start + clean_index - nominal_index)[: len(block)]):
                return
            yield strength * block[: len(other)] + clean_weight * other
        else:
            offset = rng.integers(len(noise_pool) - len(block))
            yield strength * block + noise_pool[offset : offset + len(block)]
        start += _BLOCK_SAMPLE_COUNT


def fit_clean_gain(attacked: SampleExcerpt, clean: SampleExcerpt) -> float:
    """Return the gain from `clean` to `attacked`. Raise unless the two excerpts are copies of the same samples."""
    attacked_block, clean_block = (_read_block(*_open_excerpt(excerpt)) for excerpt in (attacked, clean))
    correlation = gain = 0.0
    if attacked_block.shape == clean_block.shape and attacked_block.size and clean_block.std() * attacked_block.std():
        x, y = ((block - block.mean(axis=0)).ravel().astype(float) for block in (clean_block, attacked_block))
        correlation, gain = x @ y / math.sqrt((x @ x) * (y @ y)), x @ y / (x @ x)
    if not correlation >= _MIN_ALIGNMENT_CORRELATION:
        raise GnssrxError(
            f"{attacked.path} at {attacked.time_s:g} s is not a copy of {clean.path} at {clean.time_s:g} s (sample "
            f"correlation {correlation:z.2f}), so mixing them would superimpose two sets of satellites."
        )
    return float(gain)


def _open_excerpt(excerpt: SampleExcerpt) -> tuple[Recording, int]:
    recording = open_recording(excerpt.path, excerpt.options)
    return recording, round(excerpt.time_s * recording.description.rate_hz)


def _read_block(recording: Recording, first_sample: int) -> Block:
    """Return fewer samples at the end of the file, and zeros for those before its start."""
    padding = min(max(-first_sample, 0), _BLOCK_SAMPLE_COUNT - 1)
    samples = recording.read_samples(max(first_sample, 0), _BLOCK_SAMPLE_COUNT - padding).astype(np.float32)
    return np.pad(samples, ((padding, 0), (0, 0))) if padding else samples
