"""Acquisition without prior knowledge: all satellites in one chunk, and spectral inversion if that is still open."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.receiver.acquisition.fft_search import LONG_INTEGRATION, SHORT_INTEGRATION
from gnssrx.receiver.acquisition.sky_search import (
    NEAR_HZ,
    DopplerPrior,
    SearchConfig,
    find_first,
    find_remaining,
    find_satellites,
    group_by_signal,
    select_unbroken_part,
)
from gnssrx.receiver.acquisition.snapshot import Snapshot
from gnssrx.receiver.acquisition.spectral_inversion import SpectralInversionEstimate, detect_spectral_inversion
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.thread_pool import ThreadPool

_RETRY_CHUNK = 3  # past the samples that front ends drop as they start
_MAX_OFF_CENTRE_HZ = 20e3
_REACQUISITION_HALF_RANGE_HZ = 200
_MAX_CODE_BIAS_ERROR_CHIPS_S = 2

type Chunks = Callable[[], Iterable[Samples]]
"""Returns the chunk to search and those after it, each time that it is called."""


class ColdStartResult(NamedTuple):
    """`inversion` is None if the description already stated it."""

    description: SampleMetadata
    satellites: list[Acquisition]
    inversion: SpectralInversionEstimate | None = None


def acquire_cold_start(
    chunks: Chunks,
    description: SampleMetadata,
    satellites: Sequence[str],
    searches: Iterable[SearchConfig],
    *,
    fallback_satellites: Sequence[str] = (),
    centre_hz: float = 0.0,
    both_sides: bool = True,
    thorough: bool = False,
    threads: int = 1,
) -> ColdStartResult:
    """Try each of `searches` until one finds a satellite, and then find the rest.

    Args:
        chunks: The samples. Those after the first chunk are read only to test for spectral inversion.
        description: Its `conjugate` of None asks for that test.
        satellites: Names. All `searches` apply to the first signal among them; the others get only the short one near
            `centre_hz`, until a satellite has shown the oscillator's offset.
        searches: In the order in which to try them.
        fallback_satellites: Those to return if there are some of them, and none of `satellites`.
        centre_hz: The Doppler around which to search.
        both_sides: Whether to try the other side of the spectrum too, if it may be inverted and has an IF.
        thorough: Whether to run the long search for every signal, even one of which the short search finds nothing.
        threads: The thread count.
    """
    if (samples := next(iter(chunks()), None)) is None:
        return ColdStartResult(description, [])
    snapshots = [Snapshot(samples, description, centre_hz)]
    if both_sides and description.conjugate is None and description.if_hz and samples.shape[1] == 2:
        snapshots.append(Snapshot(samples, replace(description, conjugate=True), centre_hz))
    with ThreadPool(threads) as pool:
        for config, snapshot in itertools.product(searches, snapshots):
            names = _select_searched(satellites, fallback_satellites, config, thorough=thorough)
            if not (first := find_first(snapshot, names, config, pool)):
                continue
            view = snapshot.description
            if abs(first.doppler_hz - centre_hz) > _MAX_OFF_CENTRE_HZ:
                snapshot = Snapshot(samples, view, first.doppler_hz)
            snapshot, first = select_unbroken_part(snapshot, names, first)
            found = find_remaining(snapshot, satellites, [first], pool, thorough=thorough)
            found = [each for each in found if each.satellite in satellites] or find_remaining(
                snapshot, fallback_satellites, [first], pool, thorough=thorough
            )
            order = [*satellites, *fallback_satellites]
            found.sort(key=lambda each: order.index(each.satellite))
            if description.conjugate is None:
                return _resolve_spectral_inversion(chunks, view, found, pool)
            return ColdStartResult(view, found)
    return ColdStartResult(description, [])


def _select_searched(
    satellites: Sequence[str], fallback_satellites: Sequence[str], config: SearchConfig, *, thorough: bool
) -> Sequence[str]:
    signal, first_names = next(iter(group_by_signal(satellites).items()))
    is_short, is_near = config.integration == SHORT_INTEGRATION, config.doppler_half_range_hz < 2 * NEAR_HZ
    if is_near and (is_short or thorough):
        return [*satellites, *(fallback_satellites if is_short else ())]
    return first_names if is_near or is_short or not signal.has_pilot else []


def _reacquire(
    samples: Samples, view: SampleMetadata, found: list[Acquisition], sign: int, bias_chips_s: float, pool: ThreadPool
) -> list[Acquisition]:
    half_range_hz = _REACQUISITION_HALF_RANGE_HZ
    priors = [
        DopplerPrior(each.satellite, sign * each.doppler_hz - half_range_hz, sign * each.doppler_hz + half_range_hz)
        for each in found
    ]
    snapshot = Snapshot(samples, view, sign * found[0].doppler_hz)
    return find_satellites(snapshot, priors, LONG_INTEGRATION, bias_chips_s, pool)


def _resolve_spectral_inversion(
    chunks: Chunks, view: SampleMetadata, found: list[Acquisition], pool: ThreadPool
) -> ColdStartResult:
    samples = next(iter(chunks()))
    estimate = detect_spectral_inversion(chunks(), view, found)
    if estimate.is_inverted is None:
        later = next(itertools.islice(chunks(), _RETRY_CHUNK, None), None)
        if later is not None and (again := _reacquire(later, view, found, 1, found[0].code_bias_chips_s, pool)):
            estimate = detect_spectral_inversion(itertools.islice(chunks(), _RETRY_CHUNK, None), view, again)
    view = replace(view, conjugate=bool(view.conjugate))
    if estimate.is_inverted is None:
        return ColdStartResult(view, found, estimate)
    if estimate.is_inverted:
        view = replace(view, if_hz=-view.if_hz or 0.0, conjugate=samples.shape[1] == 2 and not view.conjugate)
    bias_chips_s = -estimate.tuner_error_hz / found[0].signal.cycles_per_chip
    bias_error_chips_s = max(abs(each.code_bias_chips_s - bias_chips_s) for each in found)
    if estimate.is_inverted or bias_error_chips_s > _MAX_CODE_BIAS_ERROR_CHIPS_S:
        # They were refined along the wrong code rate, so their code phases are off.
        found = _reacquire(samples, view, found, -1 if estimate.is_inverted else 1, bias_chips_s, pool)
    return ColdStartResult(view, found, estimate)
