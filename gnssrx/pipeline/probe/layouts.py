"""Compare sample layouts by the strength of the same satellites, and detect interleaved channels.

A wrong decoding of the bytes can acquire satellites too, but it loses C/N0 or splits them between spectral images.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gnssrx.core.recording import SampleMetadata
from gnssrx.ingest.samples import SampleFormat
from gnssrx.ingest.samples.multiplex import select_channel
from gnssrx.pipeline.probe.excerpt import Excerpt, Hypothesis
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import MIN_RATE_HZ
from gnssrx.signals.registry import get_signal

CHANNEL_COUNTS = (2, 3, 4)

_MIN_IMAGE_DB = -13.0
_MIN_IMAGE_SEPARATION_HZ = 200e3
_MIN_RESOLVABLE_DELAY_CHIPS = 0.05
_MIN_DELAY_SATELLITE_COUNT = 3


def select_strongest(satellites: Iterable[Acquisition], count: int) -> list[str]:
    return [each.satellite for each in sorted(satellites, key=lambda each: -each.power_fraction)[:count]]


def compute_strength_db(satellites: Iterable[Acquisition]) -> float:
    """Return the satellites' total power, relative to all power in their band."""
    total = sum(each.power_fraction for each in satellites)
    return 10 * math.log10(total) if total > 0 else -math.inf


def compute_penalty_db(hypothesis: Hypothesis) -> float:
    """Return the margin by which a rare layout must beat a common one that explains the same bytes."""
    layout, rate_hz, if_hz = hypothesis
    edge_distance_hz = abs(abs(math.remainder(if_hz, rate_hz)) - rate_hz / 2)
    # Real samples with L1 near a quarter of their rate are, without loss, complex ones with L1 near the band edge.
    if layout.is_complex:
        is_implausible = edge_distance_hz < min(0.2 * rate_hz, max(0.9e6, 0.08 * rate_hz))
    else:
        is_implausible = abs(math.remainder(if_hz, rate_hz / 2)) < 0.6e6
    is_unusual = layout.is_complex and edge_distance_hz < 0.2 * rate_hz
    return 1.5 * is_implausible + 0.1 * is_unusual + 0.02 * ("_lsb" in layout.name)


def has_spectral_image(excerpt: Excerpt, hypothesis: Hypothesis, satellites: Sequence[Acquisition]) -> bool:
    """Return whether the satellites also appear where a wrong pairing of values, or interleaved channels, put them."""
    rate_hz, names = hypothesis.rate_hz, select_strongest(satellites, 3)
    carrier_hz = hypothesis.if_hz + float(np.median([each.doppler_hz for each in satellites]))
    images_hz = [carrier_hz + rate_hz / count for count in CHANNEL_COUNTS if rate_hz / count >= MIN_RATE_HZ]
    images_hz += [-carrier_hz] * hypothesis.format.is_complex
    originals_hz = [carrier_hz] if hypothesis.format.is_complex else [carrier_hz, -carrier_hz]
    threshold_db = compute_strength_db(each for each in satellites if each.satellite in names) + _MIN_IMAGE_DB
    for image_hz in images_hz:
        if min(abs(math.remainder(image_hz - each, rate_hz)) for each in originals_hz) > _MIN_IMAGE_SEPARATION_HZ:
            image = hypothesis._replace(if_hz=math.remainder(image_hz, rate_hz))
            if compute_strength_db(excerpt.acquire_satellites(image, names).satellites) > threshold_db:
                return True
    return False


def are_sample_pairs_simultaneous(
    excerpt: Excerpt, layout: SampleFormat, description: SampleMetadata, satellites: Sequence[str]
) -> bool:
    """Return whether even and odd samples have equal code phases, as two channels of equal gain and phase do.

    In a single channel they are one sample apart. That is resolved only at low rates, and matters only at zero IF:
    at any other, two channels have a spectral image.
    """
    signal, rate_hz = get_signal(satellites[0]), description.rate_hz
    if not 2 * MIN_RATE_HZ <= rate_hz <= signal.chip_rate_hz / _MIN_RESOLVABLE_DELAY_CHIPS:
        return False
    halved = replace(description, rate_hz=rate_hz / 2)
    even, odd = (excerpt.measure_code_starts_s(select_channel(layout, n, 2), halved, satellites) for n in (1, 2))
    delays_samples = []
    for name in even.keys() & odd.keys():
        row_count = min(len(even[name]), len(odd[name]))
        mean_delay_s = float(np.mean(even[name][:row_count] - odd[name][:row_count]))
        delays_samples.append(math.remainder(mean_delay_s, signal.code_period_s) * rate_hz)
    if len(delays_samples) < _MIN_DELAY_SATELLITE_COUNT:
        return False
    return bool(abs(np.mean(delays_samples)) < 0.2 and np.abs(delays_samples).max() < 0.4)
