"""Detect spectral inversion: the code drifts with the carrier's Doppler, or against it."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.core.tracks import Rows
from gnssrx.receiver.acquisition.carrier_fit import count_unbroken_prompts
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import CHUNKS_PER_S, ReceiverSettings
from gnssrx.receiver.thread_pool import SINGLE_THREAD
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.tracker import Tracker

_MAX_CHUNK_COUNT = 20
_DECISION_INTERVAL_CHUNKS = 4
_MIN_ROW_COUNT = 10
_SYSTEMATIC_ERROR_CHIPS = 0.015  # multipath and sampling move a code by this much, which noise alone does not show
_TUNER_ERROR_PENALTY = 12.0  # in chi-square: an offset of the carrier alone is possible, but rare
_DECISION_MARGIN = 10.0


class SpectralInversionEstimate(NamedTuple):
    """`tuner_error_hz` is the common offset of carrier from code, as samples without inversion would show it."""

    is_inverted: bool | None
    tuner_error_hz: float
    tuner_error_sigma_hz: float


def detect_spectral_inversion(
    chunks: Iterable[Samples], description: SampleMetadata, satellites: list[Acquisition]
) -> SpectralInversionEstimate:
    """Track the first signal among `satellites` until the test decides. `is_inverted` is None if it never does."""
    signal = satellites[0].signal
    satellites = [each for each in satellites if each.signal is signal]
    settings = ReceiverSettings(tuple(each.satellite for each in satellites))
    pool = ChannelPool(settings, description.rate_hz, _MAX_CHUNK_COUNT / CHUNKS_PER_S)
    tracker = Tracker(pool, description, SINGLE_THREAD)
    for satellite in satellites:
        pool.start(satellite, 0)
    for count, samples in zip(range(1, _MAX_CHUNK_COUNT + 1), chunks, strict=False):
        tracker.track_chunk(samples)
        if count % _DECISION_INTERVAL_CHUNKS == 0 and _test_inversion(pool, settings).is_inverted is not None:
            break
    return _test_inversion(pool, settings)


def _estimate_dopplers_hz(rows: Rows, settings: ReceiverSettings) -> tuple[float, float, float]:
    """Return the carrier's Doppler, the one that the code's drift implies, and the latter's standard error."""
    (signal,) = settings.signals
    loop_taps_chips = settings.get_loop_taps_chips(signal)[:3]
    early, prompt, late = rows["taps"][:, list(map(settings.taps_chips.index, loop_taps_chips))].astype(complex).T
    imbalance = ((late - early) * prompt.conj()).real / ((late + early) * prompt.conj()).real.mean()
    error_chips = (1 / signal.peak_slope - loop_taps_chips[2]) * imbalance - rows["replica_lead_chips"]
    elapsed_s = np.arange(len(prompt)) * signal.code_period_s
    delay_chips = (rows["time_s"] - elapsed_s) * signal.chip_rate_hz + error_chips
    (slope, _), covariance = np.polyfit(elapsed_s, delay_chips, 1, cov=True)
    sigma = np.sqrt(covariance[0, 0] + (_SYSTEMATIC_ERROR_CHIPS / elapsed_s[-1]) ** 2)
    return rows["doppler_hz"].mean(), -slope * signal.cycles_per_chip, sigma * signal.cycles_per_chip


def _test_inversion(pool: ChannelPool, settings: ReceiverSettings) -> SpectralInversionEstimate:
    channels, prompt_index = pool.peek_rows().values(), settings.taps_chips.index(0.0)
    # Dropped samples end all signals at once, but show clearly only in the strong ones.
    row_count = min(count_unbroken_prompts(rows["taps"][:, prompt_index]) for rows in channels)
    if row_count < _MIN_ROW_COUNT:
        return SpectralInversionEstimate(None, 0.0, np.inf)
    unbroken = [{name: values[:row_count] for name, values in rows.items()} for rows in channels]
    carrier_hz, code_hz, sigma_hz = np.array([_estimate_dopplers_hz(rows, settings) for rows in unbroken]).T
    weights = sigma_hz**-2.0
    costs, offsets_hz = [], []
    for sign in (1, -1):
        excess_hz = sign * carrier_hz - code_hz
        offsets_hz.append(float(np.average(excess_hz, weights=weights)))
        # A logarithmic loss, so that one spoofed or faded satellite cannot outweigh the rest.
        plain_cost, offset_cost = (
            np.sum(9 * np.log1p(weights * (excess_hz - common_hz) ** 2 / 9)) for common_hz in (0, offsets_hz[-1])
        )
        costs.append(min(plain_cost, offset_cost + _TUNER_ERROR_PENALTY))
    is_inverted = bool(costs[1] < costs[0]) if abs(costs[1] - costs[0]) > _DECISION_MARGIN else None
    return SpectralInversionEstimate(is_inverted, offsets_hz[bool(is_inverted)], float(weights.sum() ** -0.5))


def log_spectral_inversion(
    estimate: SpectralInversionEstimate | None, stated: SampleMetadata, decided: SampleMetadata
) -> None:
    """Log the outcome of the test, unless it is as `stated`."""
    logger = logging.getLogger(__name__)
    if estimate and estimate.is_inverted is None:
        logger.warning(
            "Too little signal to test for spectral inversion, so Doppler may have the wrong sign. "
            "If you know, pass conjugate=True or conjugate=False."
        )
    if estimate and (decided.conjugate or decided.if_hz != stated.if_hz):
        values = ["conjugate=True"] * bool(decided.conjugate) + [f"if_hz={decided.if_hz:.10g}"] * bool(decided.if_hz)
        finding = "The spectrum is inverted" if decided.conjugate or decided.if_hz < 0 else "L1 is on the other side"
        logger.info("%s, as code drift against Doppler shows: continuing with %s.", finding, " ".join(values))
