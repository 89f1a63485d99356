"""Run the receiver on an excerpt of a recording, under a hypothesis about its layout."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.core.tracks import Tracks, concatenate_tracks, slice_tracks
from gnssrx.ingest.samples import SampleFormat
from gnssrx.ingest.samples.byte_sources import ByteSource
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.receiver.acquisition.cold_start import ColdStartResult, acquire_cold_start
from gnssrx.receiver.acquisition.fft_search import LONG_INTEGRATION, SHORT_INTEGRATION
from gnssrx.receiver.acquisition.sky_search import NEAR_HZ, SearchConfig, find_first
from gnssrx.receiver.acquisition.snapshot import Snapshot
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.frontend.stage import process_chunk
from gnssrx.receiver.receiver import run_receiver
from gnssrx.receiver.settings import CHUNKS_PER_S, ReceiverSettings

_JAMMER_TEST_SAMPLES = 2**18
_MAX_UNJAMMED_POWER_FRACTION = 0.7
_VERIFICATION_S = 0.5
_MIN_VERIFIABLE_S = 0.29
_DLL_SETTLING_S = 0.2


class Hypothesis(NamedTuple):
    """`if_hz` is the frequency of L1 in the stored samples, whether or not their spectrum is inverted."""

    format: SampleFormat
    rate_hz: float
    if_hz: float = 0.0

    def describe(self, conjugate: bool | None) -> SampleMetadata:
        return SampleMetadata(self.format.name, self.rate_hz, self.if_hz, conjugate)


@dataclass(frozen=True)
class Excerpt:
    """The samples from `offset_bytes` on. With `mitigate`, interference is removed from all that is read."""

    source: ByteSource
    offset_bytes: int
    mitigate: bool = False

    def read_samples(self, hypothesis: Hypothesis, count: int) -> Samples:
        recording = self._open_recording(hypothesis)
        samples = recording.read_samples(recording.first_sample, count)
        return self._mitigate_samples(samples, hypothesis) if self.mitigate else samples

    def find_satellite(
        self, hypothesis: Hypothesis, satellites: Sequence[str], half_range_hz: float = NEAR_HZ, *, deep: bool = False
    ) -> Acquisition | None:
        """Return the first of `satellites` that is acquired, searching outwards from the IF."""
        samples = self.read_samples(hypothesis, int((0.1 if deep else 0.03) * hypothesis.rate_hz))
        if not len(samples):
            return None
        snapshot = Snapshot(samples, hypothesis.describe(False))
        search = SearchConfig(LONG_INTEGRATION if deep else SHORT_INTEGRATION, half_range_hz)
        return find_first(snapshot, satellites, search)

    def acquire_satellites(
        self,
        hypothesis: Hypothesis,
        satellites: Sequence[str],
        half_range_hz: float = NEAR_HZ,
        *,
        resolve_inversion: bool = False,
    ) -> ColdStartResult:
        """Acquire all of `satellites`. `resolve_inversion` also tracks them, to compare code with carrier."""
        searches = [SearchConfig(SHORT_INTEGRATION, half_range_hz), SearchConfig(LONG_INTEGRATION, NEAR_HZ)]
        description = hypothesis.describe(None if resolve_inversion else False)
        chunks = functools.partial(self._iterate_chunks, hypothesis)
        return acquire_cold_start(chunks, description, satellites, searches, both_sides=False)

    def has_jammer(self, layout: SampleFormat) -> bool:
        """Return whether mitigation removes much of the power."""
        hypothesis = Hypothesis(layout, 10.0 * _JAMMER_TEST_SAMPLES)
        samples = replace(self, mitigate=False).read_samples(hypothesis, _JAMMER_TEST_SAMPLES)
        with np.errstate(all="ignore"):
            powers = [each.var(axis=0).sum() for each in (samples, self._mitigate_samples(samples, hypothesis))]
        return bool(powers[1] < _MAX_UNJAMMED_POWER_FRACTION * powers[0])

    def measure_cn0_dbhz(
        self, layout: SampleFormat, description: SampleMetadata, satellites: Sequence[str]
    ) -> dict[str, float] | None:
        """Return the mean C/N0 of each satellite that reaches lock, or None if the excerpt is too short for lock."""
        tracks = self._track_satellites(layout, description, ReceiverSettings(tuple(satellites)))
        if tracks is None or tracks.end_s < _MIN_VERIFIABLE_S:
            return None
        return {
            name: float(rows["cn0_dbhz"][rows["locked"]].mean())
            for name, rows in tracks.satellites.items()
            if rows["locked"].mean() > 0.25
        }

    def measure_code_starts_s(
        self, layout: SampleFormat, description: SampleMetadata, satellites: Sequence[str]
    ) -> dict[str, NDArray[np.float64]]:
        """Return the times at which code periods start, once a wide DLL has settled, for each satellite in lock."""
        settings = ReceiverSettings(tuple(satellites), dll_bandwidth_hz=10)
        if not (tracks := self._track_satellites(layout, description, settings)):
            return {}
        settled = slice_tracks(tracks, _DLL_SETTLING_S, _VERIFICATION_S).satellites
        return {name: rows["time_s"] for name, rows in settled.items() if rows["locked"].all()}

    def _track_satellites(
        self, layout: SampleFormat, description: SampleMetadata, settings: ReceiverSettings
    ) -> Tracks | None:
        chunk_count = round(_VERIFICATION_S * CHUNKS_PER_S)
        chunks = self._iterate_chunks(Hypothesis(layout, description.rate_hz, description.if_hz))
        blocks = list(
            run_receiver(itertools.islice(chunks, chunk_count), description, settings, block_chunks=chunk_count)
        )
        return concatenate_tracks(blocks) if blocks else None

    def _open_recording(self, hypothesis: Hypothesis) -> Recording:
        first_sample = self.offset_bytes // hypothesis.format.frame_bytes * hypothesis.format.frame_samples
        return Recording("", self.source, hypothesis.format, hypothesis.describe(False), first_sample)

    def _iterate_chunks(self, hypothesis: Hypothesis) -> Iterator[Samples]:
        for chunk in self._open_recording(hypothesis).iterate_chunks():
            yield self._mitigate_samples(chunk, hypothesis) if self.mitigate else chunk

    @staticmethod
    def _mitigate_samples(samples: Samples, hypothesis: Hypothesis) -> Samples:
        """Always return float32, so that all chunks have one type."""
        mitigated = process_chunk(samples, hypothesis.rate_hz, hypothesis.if_hz, mitigate=True).samples
        return mitigated.astype("f4", copy=False)
