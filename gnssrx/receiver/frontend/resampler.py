"""Integrate-and-dump resampling, from the same prefix sums that tracking uses."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.core.trigonometry import compute_phasor
from gnssrx.receiver.frontend.prefix_sums import (
    MAX_DC_ITERATIONS,
    TileBuffers,
    allocate_tile_buffers,
    correct_dc,
    generate_carrier,
    get_mean,
    reset_moments,
    sum_tile,
)
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT, describe_chunks

_SEGMENT_SAMPLES = 512
_DC_MEMORY_TILES = 256
_MAX_DC_POWER_FRACTION = 0.25


def resample(
    samples: Samples, description: SampleMetadata, point_rate_hz: float, centre_hz: float = 0.0
) -> NDArray[np.complex64]:
    """Return the integral of `samples` over each point, at baseband, without DC or spectral inversion.

    `centre_hz` of Doppler is mixed off with the IF. Point 0 starts half a sample before the time of sample 0.
    """
    samples_per_point, mixer_hz = description.rate_hz / point_rate_hz, description.if_hz + centre_hz
    points = np.zeros(int(len(samples) / samples_per_point + 1e-6), np.complex64)
    chunks = describe_chunks([samples], bool(description.conjugate))
    carrier = generate_carrier(mixer_hz, description.rate_hz, _SEGMENT_SAMPLES)
    buffers = allocate_tile_buffers(_SEGMENT_SAMPLES, 1)
    sums = buffers.sums[1:].view(np.complex64)
    _integrate_points(chunks, buffers, sums, carrier, mixer_hz / description.rate_hz, samples_per_point, points)
    return points


@kernel
def _integrate_points(
    chunks: NDArray[Any],
    buffers: TileBuffers,
    sums: NDArray[np.complex64],
    carrier: NDArray[np.complex64],
    cycles_per_sample: float,
    samples_per_point: float,
    points: NDArray[np.complex64],
) -> None:
    chunk, tile, dc, tile_count = chunks[0], buffers.tiles[0], 0j, 0
    for first_sample in range(0, chunk.sample_count, SEGMENT_COUNT * _SEGMENT_SAMPLES):
        for segment in range(SEGMENT_COUNT):
            start = first_sample + segment * _SEGMENT_SAMPLES
            tile.starts[segment], tile.dc[segment] = start, dc
            tile.lengths[segment] = min(max(chunk.sample_count - start, 0), _SEGMENT_SAMPLES)
        for iteration in range(MAX_DC_ITERATIONS):
            reset_moments(tile)
            sum_tile(chunk, buffers, 0, _SEGMENT_SAMPLES, carrier, 0)
            if iteration == MAX_DC_ITERATIONS - 1 or not correct_dc(tile, _MAX_DC_POWER_FRACTION):
                break
            tile_count = 0  # the DC has stepped
        tile_count, mean = min(tile_count + 1, _DC_MEMORY_TILES), 0j
        for segment in range(SEGMENT_COUNT):
            mean += (tile.dc[segment] + get_mean(tile, segment)) * (1 / SEGMENT_COUNT)
            start, previous = tile.starts[segment], np.complex64(0)
            phasor = np.complex64(compute_phasor(-cycles_per_sample * start))
            end_point = min(math.ceil((start + _SEGMENT_SAMPLES) / samples_per_point), len(points))
            for point in range(int(start / samples_per_point), end_point):
                end = min(max((point + 1) * samples_per_point - start, 0.0), float(_SEGMENT_SAMPLES))
                row, fraction = np.uint64(int(end)), np.float32(end - int(end))
                before = sums[row, np.uint64(segment)]
                step = sums[row + np.uint64(1), np.uint64(segment)] - before
                current = before + np.complex64(complex(step.real * fraction, step.imag * fraction))
                points[np.uint64(point)] += (current - previous) * phasor
                previous = current
        dc += (mean - dc) * (1 / tile_count)
