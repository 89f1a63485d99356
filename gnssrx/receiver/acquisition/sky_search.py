"""Find satellites in a snapshot: near those already known, or anywhere that an oscillator can put them."""

import functools
import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gnssrx.receiver.acquisition.fft_search import (
    LONG_INTEGRATION,
    MEDIUM_INTEGRATION,
    SHORT_INTEGRATION,
    IntegrationConfig,
    Search,
)
from gnssrx.receiver.acquisition.refinement import verify_and_refine_candidate
from gnssrx.receiver.acquisition.snapshot import MIN_SNAPSHOT_S, Snapshot
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.thread_pool import SINGLE_THREAD, ThreadPool
from gnssrx.signals.registry import get_signal
from gnssrx.signals.signal import Signal

NEAR_HZ = 7e3
_FAR_HZ = 168e3  # an oscillator 100 ppm off, and Doppler
_MEO_DOPPLER_HZ = 5e3
_DYNAMICS_HZ = 2e3  # allowance for a fast antenna, whose Dopplers spread more than the satellites' motion explains


class SearchConfig(NamedTuple):
    integration: IntegrationConfig
    doppler_half_range_hz: float


class DopplerPrior(NamedTuple):
    satellite: str
    low_hz: float
    high_hz: float


NEAR_SHORT, NEAR_LONG = SearchConfig(SHORT_INTEGRATION, NEAR_HZ), SearchConfig(LONG_INTEGRATION, NEAR_HZ)
FAR_SHORT, FAR_MEDIUM = SearchConfig(SHORT_INTEGRATION, _FAR_HZ), SearchConfig(MEDIUM_INTEGRATION, _FAR_HZ)
ALL_SEARCHES = (NEAR_SHORT, NEAR_LONG, FAR_SHORT, FAR_MEDIUM)


def group_by_signal(satellites: Iterable[str]) -> dict[Signal, list[str]]:
    groups: dict[Signal, list[str]] = {}
    for satellite in satellites:
        groups.setdefault(get_signal(satellite), []).append(satellite)
    return groups


def predict_dopplers(
    satellites: Iterable[str], known_hz: dict[str, float], *, is_static: bool = False
) -> list[DopplerPrior]:
    """Bound the oscillator's offset by the Dopplers of satellites of any system, and so the Doppler of the others.

    `is_static` narrows the range of a slow satellite, such as a GEO. A fast antenna or a spoofer may exceed that range.
    """
    low_hz, high_hz = max(known_hz.values()) - _MEO_DOPPLER_HZ, min(known_hz.values()) + _MEO_DOPPLER_HZ
    if high_hz - low_hz < _DYNAMICS_HZ:
        low_hz, high_hz = min(low_hz, high_hz) - _DYNAMICS_HZ / 2, max(low_hz, high_hz) + _DYNAMICS_HZ / 2
    half_ranges_hz = {name: get_signal(name).max_doppler_hz if is_static else _MEO_DOPPLER_HZ for name in satellites}
    return [DopplerPrior(name, low_hz - half_hz, high_hz + half_hz) for name, half_hz in half_ranges_hz.items()]


def _acquire(search: Search, prior: DopplerPrior, code_bias_chips_s: float | None) -> Acquisition | None:
    candidate = search.find_candidate(prior.satellite, prior[1:], code_bias_chips_s or 0.0)
    return candidate and verify_and_refine_candidate(search.periods, candidate, code_bias_chips_s)


def find_satellites(
    snapshot: Snapshot,
    priors: Sequence[DopplerPrior],
    integration: IntegrationConfig,
    code_bias_chips_s: float | None,
    threads: ThreadPool = SINGLE_THREAD,
) -> list[Acquisition]:
    """Search for each prior's satellite in its range of Doppler."""
    signal_periods = map(snapshot.get_periods, group_by_signal(prior.satellite for prior in priors))
    searches = {periods.signal: Search(periods, integration) for periods in signal_periods if periods.is_searchable}
    jobs = [(search, prior) for prior in priors if (search := searches.get(get_signal(prior.satellite)))]
    return list(filter(None, threads.map_in_parallel(lambda job: _acquire(*job, code_bias_chips_s), jobs)))


def _iterate_bands(centre_hz: float, half_range_hz: float) -> Iterator[tuple[float, float]]:
    band_count = round((half_range_hz - NEAR_HZ) / (2 * NEAR_HZ))
    for band in sorted(range(-band_count, band_count + 1), key=abs):
        yield centre_hz + (2 * band - 1) * NEAR_HZ, centre_hz + (2 * band + 1) * NEAR_HZ


def find_first(
    snapshot: Snapshot, satellites: Sequence[str], config: SearchConfig, threads: ThreadPool = SINGLE_THREAD
) -> Acquisition | None:
    """Search signal by signal, outwards from the snapshot's centre, until a satellite is found."""
    for signal, names in group_by_signal(satellites).items():
        if not (periods := snapshot.get_periods(signal)).is_searchable:
            continue
        search = Search(periods, config.integration)
        bands = _iterate_bands(snapshot.centre_hz, config.doppler_half_range_hz)
        priors = [DopplerPrior(name, *band) for band, name in itertools.product(bands, names)]
        if first := threads.find_in_parallel(functools.partial(_acquire, search, code_bias_chips_s=None), priors):
            return first
    return None


def find_remaining(
    snapshot: Snapshot,
    satellites: Sequence[str],
    found: Sequence[Acquisition],
    threads: ThreadPool,
    *,
    thorough: bool,
) -> list[Acquisition]:
    """Return `found` and the other `satellites`, down to the weakest.

    A signal with a pilot costs thirty times a C/A code, so its long search runs only if its short one found a
    satellite, or if `thorough`.
    """
    found = list(found)
    for signal, names in group_by_signal(satellites).items():
        # The long search of a slow satellite covers less Doppler, so the one before it must be more sensitive.
        is_slow = signal.max_doppler_hz < _MEO_DOPPLER_HZ - _DYNAMICS_HZ / 2
        for integration in (MEDIUM_INTEGRATION if is_slow else SHORT_INTEGRATION, LONG_INTEGRATION):
            known_hz = {each.satellite: each.doppler_hz for each in found}
            missing = [name for name in names if name not in known_hz]
            priors = predict_dopplers(missing, known_hz, is_static=integration == LONG_INTEGRATION)
            # Biases agree unless the spectrum is inverted, and then to within a few chips per second.
            code_bias_chips_s = statistics.median_low(each.code_bias_chips_s for each in found)
            found += find_satellites(snapshot, priors, integration, code_bias_chips_s, threads)
            if signal.has_pilot and not thorough and all(each.signal is not signal for each in found):
                break
    return found


def select_unbroken_part(
    snapshot: Snapshot, satellites: Sequence[str], first: Acquisition
) -> tuple[Snapshot, Acquisition]:
    """Return the first part without dropped samples that is long enough, and one satellite in it."""
    while first.unbroken_s <= MIN_SNAPSHOT_S < snapshot.duration_s - first.unbroken_s:
        later = snapshot.slice(first.unbroken_s, snapshot.duration_s)
        names = [name for name in satellites if get_signal(name) is first.signal]
        priors = predict_dopplers(names, {first.satellite: first.doppler_hz})
        if not (found := find_satellites(later, priors, SHORT_INTEGRATION, None)):
            break
        snapshot, first = later, max(found, key=lambda each: each.cn0_dbhz)
    if first.unbroken_s > snapshot.duration_s - first.signal.code_period_s:
        return snapshot, first
    return snapshot.slice(0, max(first.unbroken_s, MIN_SNAPSHOT_S)), first
