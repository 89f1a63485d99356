"""The probe: find the sample format, rate, IF and spectral inversion that best explain a recording.

1. The bytes' statistics rank the sample formats.
2. The codes' period gives the byte rate, and the periodic part of the spectrum gives each format's IF. Common front
   ends are the fallback.
3. Once a hypothesis acquires satellites, every plausible layout is compared on them, interleaved channels included.
4. Carrier and code frequencies give the inversion, the exact rate and the IF. Tracking verifies them, and decides
   between close layouts.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples.byte_sources import ByteSource
from gnssrx.ingest.samples.multiplex import select_channel
from gnssrx.pipeline.probe.candidates import (
    Candidate,
    CandidateGenerator,
    Constraints,
)
from gnssrx.pipeline.probe.excerpt import Excerpt, Hypothesis
from gnssrx.pipeline.probe.layouts import (
    CHANNEL_COUNTS,
    are_sample_pairs_simultaneous,
    compute_penalty_db,
    compute_strength_db,
    has_spectral_image,
    select_strongest,
)
from gnssrx.pipeline.probe.presets import FRONT_ENDS, PartialSampleMetadata, is_rate_supported
from gnssrx.pipeline.probe.sample_types import STATISTICS_BYTES, is_stationary, rank_formats
from gnssrx.pipeline.probe.solution import Solution, solve_hypothesis
from gnssrx.receiver.acquisition.sky_search import NEAR_HZ
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import MAX_RATE_HZ, MIN_RATE_HZ
from gnssrx.signals.registry import SIGNALS
from gnssrx.signals.selection import select_satellites
from gnssrx.signals.signal import Signal

_STREAM_STEP_BYTES = 2**25
_OFFSET_ALIGNMENT_BYTES = 384  # whole frames of every format and channel count that is tried
_MAX_FORMAT_COUNT, _MAX_RIVAL_COUNT, _MAX_FINALIST_COUNT = 16, 8, 4
_COMPARED_SATELLITE_COUNT = 6
_FEW_PRESETS = 6
_MAX_FAILED_WIDE_SEARCH_COUNT = 4
_MIN_RIVAL_AMPLITUDE_RATIO = 0.4
_FINALIST_MARGIN_DB = 1.5
_NONSTATIONARY_PENALTY_DB = 0.5
_MIN_REAL_IF_HZ = 150e3
_MIN_UNACQUIRED_AMPLITUDE = 5
_MIN_SUPPORTED_RATIO = 0.75  # of the amplitude in a layout whose rate is unsupported


class RateLimitError(GnssrxError):
    """The code period implies a sample rate that the receiver does not support. The message is a clause."""


class _Detection(NamedTuple):
    """A hypothesis whose IF is centred on the satellites that it acquires."""

    hypothesis: Hypothesis
    satellites: list[Acquisition]


def list_probe_offsets(source: ByteSource, first_byte: int = 0) -> list[int]:
    """Return the byte offsets to probe at, since a recording may begin silent or jammed."""
    if source.size_bytes is None:
        return [first_byte, first_byte + _STREAM_STEP_BYTES]
    remaining_bytes = source.size_bytes - first_byte
    fractions = (0, 0.5, 0.85) if remaining_bytes > 2**23 else (0,)
    return [first_byte + int(remaining_bytes * fraction) for fraction in fractions]


def probe_source(
    source: ByteSource, constraints: Constraints, offsets_bytes: Iterable[int], *, is_quick: bool = False
) -> PartialSampleMetadata | None:
    """Return verified metadata, or None if no satellite is found. Raises `RateLimitError`.

    `is_quick` omits the long autocorrelation, and all signals but the first.
    """
    solution = _Probe(constraints).search_offsets(source, offsets_bytes, is_quick)
    return solution.complete_metadata(constraints.known) if solution else None


class _Probe:
    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self._failed_wide_search_count = 0  # bounds the time that a periodic jammer can cost
        self._unsupported: Hypothesis | None = None

    def search_offsets(self, source: ByteSource, offsets_bytes: Iterable[int], is_quick: bool) -> Solution | None:
        """Run the quick searches at every offset, and then the slow ones at the first that is not silent."""
        preferred = self._constraints.systems or tuple(SIGNALS)
        first_signal, *other_signals = sorted(SIGNALS.values(), key=lambda signal: signal.system not in preferred)
        generators: list[CandidateGenerator] = []
        for offset_bytes in offsets_bytes:
            excerpt = Excerpt(source, offset_bytes - offset_bytes % _OFFSET_ALIGNMENT_BYTES)
            raw = source.read(excerpt.offset_bytes, STATISTICS_BYTES)
            if len(raw) < 1024 or raw.min() == raw.max():
                continue
            formats = self._constraints.formats or rank_formats(raw)[:_MAX_FORMAT_COUNT]
            generator = CandidateGenerator(excerpt, self._constraints, formats)
            solution = self._search_measured(generator, first_signal, is_long=False)
            if not solution and excerpt.has_jammer(generator.list_layouts()[0]):
                generator = replace(generator, excerpt=replace(excerpt, mitigate=True))
                solution = self._search_measured(generator, first_signal, is_long=False)
            preset_count = _FEW_PRESETS if generators or first_signal.secondary_code else 3 * len(FRONT_ENDS)
            if solution := solution or self._search_presets(generator, first_signal, preset_count):
                return solution
            if self._unsupported:
                raise RateLimitError(
                    f"its code period shows {self._unsupported.format.name} at {self._unsupported.rate_hz / 1e6:.4g} "
                    f"Msps, which is outside the supported {MIN_RATE_HZ / 1e6:g} to {MAX_RATE_HZ / 1e6:g} Msps"
                )
            generators.append(generator)
        for generator in [] if is_quick else generators[:1]:
            if solution := self._search_measured(generator, first_signal, is_long=True):
                return solution
            for signal in other_signals:
                solution = self._search_measured(generator, signal, is_long=bool(signal.secondary_code))
                if solution := solution or self._search_presets(generator, signal, _FEW_PRESETS):
                    return solution
        return None

    def _search_measured(self, generator: CandidateGenerator, signal: Signal, *, is_long: bool) -> Solution | None:
        for rank, candidates in enumerate(generator.generate_measured(signal, is_long=is_long)):
            supported = [each for each in candidates if is_rate_supported(each.hypothesis.rate_hz)]
            if candidates and candidates[0] not in supported and candidates[0].amplitude > _MIN_UNACQUIRED_AMPLITUDE:
                if rank == 0 and not generator.excerpt.has_jammer(candidates[0].hypothesis.format):
                    self._unsupported = candidates[0].hypothesis
                supported = [
                    each for each in supported if each.amplitude > _MIN_SUPPORTED_RATIO * candidates[0].amplitude
                ]
            for candidate in supported[:2]:
                if detection := self._detect_any_satellite(generator.excerpt, candidate, signal):
                    if solution := self._select_solution(generator, detection, supported, signal):
                        return solution
                    break
        return None

    def _search_presets(self, generator: CandidateGenerator, signal: Signal, preset_count: int) -> Solution | None:
        """Try common front ends, which needs only one satellite and no measurable periodicity."""
        for candidate in generator.generate_presets(preset_count):
            if detection := self._detect_any_satellite(generator.excerpt, candidate, signal):
                rivals = generator.list_rivals(detection.hypothesis, generator.list_layouts(), signal)
                if solution := self._select_solution(generator, detection, rivals, signal):
                    return solution
                self._failed_wide_search_count += 1
                if self._failed_wide_search_count > 2 * _MAX_FAILED_WIDE_SEARCH_COUNT:
                    break
        return None

    def _detect_any_satellite(self, excerpt: Excerpt, candidate: Candidate, signal: Signal) -> _Detection | None:
        if self._failed_wide_search_count >= _MAX_FAILED_WIDE_SEARCH_COUNT:
            candidate = candidate._replace(half_range_hz=NEAR_HZ)
        detection = _detect_satellites(excerpt, candidate, select_satellites(None, signal.system))
        self._failed_wide_search_count += not detection and candidate.half_range_hz > NEAR_HZ
        return detection

    def _select_solution(
        self, generator: CandidateGenerator, first: _Detection, rivals: Sequence[Candidate], signal: Signal
    ) -> Solution | None:
        """Return the best of the layout `first` and its `rivals`, split into channels if it has several."""
        excerpt, constraints = generator.excerpt, self._constraints
        names = select_strongest(first.satellites, _COMPARED_SATELLITE_COUNT)
        min_amplitude = _MIN_RIVAL_AMPLITUDE_RATIO * max((each.amplitude for each in rivals), default=0)
        others = [
            each
            for each in rivals
            if each.amplitude >= min_amplitude and each.hypothesis.format != first.hypothesis.format
        ]
        detections = [first, *(_detect_satellites(excerpt, each, names) for each in others[:_MAX_RIVAL_COUNT])]
        finalists = _select_finalists(detections, names)
        may_split = not (constraints.channel_count or constraints.known.rate_hz or signal.secondary_code)
        if without_image := [each for each in finalists if not has_spectral_image(excerpt, *each)]:
            finalists = without_image
        elif may_split:
            channels = _separate_channels(generator, finalists[0].hypothesis, signal)
            if constraints.channel and not channels:
                return None  # the satellites are in another channel than the stated one
            finalists = channels or finalists
        solution = _solve_finalists(excerpt, finalists, constraints.known)
        if solution and may_split and not solution.if_hz and solution.format.name.isidentifier():
            tracked = list(solution.strengths_db)
            if are_sample_pairs_simultaneous(excerpt, solution.format, solution.centred, tracked):
                return solution._replace(format=select_channel(solution.format, 1, 2), rate_hz=solution.rate_hz / 2)
        return solution


def _detect_satellites(excerpt: Excerpt, candidate: Candidate, satellites: Sequence[str]) -> _Detection | None:
    hypothesis = candidate.hypothesis
    if not (first := excerpt.find_satellite(hypothesis, satellites, candidate.half_range_hz)):
        return None
    if abs(first.doppler_hz) > NEAR_HZ:
        hypothesis = hypothesis._replace(if_hz=hypothesis.if_hz + round(first.doppler_hz, -3))
    edge_distance_hz = abs(math.remainder(hypothesis.if_hz, hypothesis.rate_hz / 2))
    if not hypothesis.format.is_complex and edge_distance_hz < _MIN_REAL_IF_HZ:
        return None  # one component of a complex signal
    ordered = sorted(satellites, key=lambda name: name != first.satellite)
    if first.signal.has_pilot:  # the deep search for absent satellites would take seconds
        ordered = _list_strong_satellites(excerpt, hypothesis, ordered)
    acquired = excerpt.acquire_satellites(hypothesis, ordered).satellites
    if not acquired:
        return None
    dopplers_hz = [each.doppler_hz for each in acquired]
    shift_hz = round((min(dopplers_hz) + max(dopplers_hz)) / 2, -2)
    centred = [replace(each, doppler_hz=each.doppler_hz - shift_hz) for each in acquired]
    return _Detection(hypothesis._replace(if_hz=hypothesis.if_hz + shift_hz), centred)


def _list_strong_satellites(excerpt: Excerpt, hypothesis: Hypothesis, satellites: list[str]) -> list[str]:
    """Return the first of `satellites`, and the next few that a short search acquires."""
    strong = satellites[:1]
    while len(strong) < _COMPARED_SATELLITE_COUNT // 2:
        remaining = satellites[satellites.index(strong[-1]) + 1 :]
        if not (acquisition := excerpt.find_satellite(hypothesis, remaining)):
            break
        strong.append(acquisition.satellite)
    return strong


def _select_finalists(detections: Iterable[_Detection | None], names: Sequence[str]) -> list[_Detection]:
    """Return the detections that acquisition cannot tell from the best on the satellites `names`, the best first."""

    def compute_score_db(detection: _Detection) -> float:
        strength_db = compute_strength_db(each for each in detection.satellites if each.satellite in names)
        return strength_db - compute_penalty_db(detection.hypothesis)

    ranked = sorted(filter(None, detections), key=compute_score_db, reverse=True)[:_MAX_FINALIST_COUNT]
    return [each for each in ranked if compute_score_db(each) >= compute_score_db(ranked[0]) - _FINALIST_MARGIN_DB]


def _separate_channels(generator: CandidateGenerator, combined: Hypothesis, signal: Signal) -> list[_Detection]:
    """Return the finalists of the first channel that has satellites, at the lowest channel count without an image."""
    value_type, satellites = combined.format.name.partition(",")[0][1:], select_satellites(None, signal.system)
    generator = replace(generator, formats=[each for each in generator.formats if each.name[1:] == value_type])

    def get_channel_label(candidate: Candidate) -> str:
        return candidate.hypothesis.format.name.partition(",")[2]

    for channel_count in CHANNEL_COUNTS:
        candidates = generator.list_rivals(combined, generator.list_layouts([channel_count]), signal)
        strong = [each for each in candidates if each.amplitude > _MIN_RIVAL_AMPLITUDE_RATIO * candidates[0].amplitude]
        for _, channel in itertools.groupby(sorted(strong, key=get_channel_label), get_channel_label):
            detections = (_detect_satellites(generator.excerpt, each, satellites) for each in channel)
            if finalists := _select_finalists(detections, satellites):
                if not has_spectral_image(generator.excerpt, *finalists[0]):
                    return finalists
                break
    return []


def _solve_finalists(
    excerpt: Excerpt, finalists: Sequence[_Detection], known: PartialSampleMetadata
) -> Solution | None:
    """Track each finalist, and return the one with the highest C/N0 on the satellites that all of them lock."""
    names = select_strongest(finalists[0].satellites, _COMPARED_SATELLITE_COUNT)
    solved = [
        (solution, hypothesis)
        for hypothesis, _ in finalists
        if (solution := solve_hypothesis(excerpt, hypothesis, names, known))
    ]
    if len(solved) < 2:
        return solved[0][0] if solved else None
    common = [name for name in names if all(name in solution.strengths_db for solution, _ in solved)]
    raw = excerpt.source.read(excerpt.offset_bytes, STATISTICS_BYTES)

    def compute_score_db(solution: Solution, hypothesis: Hypothesis) -> float:
        strength_db = np.mean([solution.strengths_db.get(name, 0) for name in common or names])
        penalty_db = compute_penalty_db(hypothesis) + _NONSTATIONARY_PENALTY_DB * (
            not is_stationary(raw, solution.format)
        )
        return float(strength_db) - penalty_db

    return max(solved, key=lambda pair: compute_score_db(*pair))[0]
