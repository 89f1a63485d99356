"""`acquire`: which satellites a recording holds at its start."""

import logging
from dataclasses import dataclass
from typing import Unpack

from gnssrx.core.display import Displayable, Summary
from gnssrx.core.recording import RecordingOptions, SampleMetadata, Source
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.pipeline.probe.diagnose import explain_no_satellites
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.receiver.acquisition.cold_start import acquire_cold_start
from gnssrx.receiver.acquisition.sky_search import ALL_SEARCHES
from gnssrx.receiver.acquisition.spectral_inversion import log_spectral_inversion
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.chunk_queue import ChunkQueue
from gnssrx.receiver.settings import ReceiverSettings


@dataclass(frozen=True, repr=False)
class AcquireResult(Displayable):
    """`diagnosis` gives the cause if no satellite was found."""

    description: SampleMetadata
    satellites: list[Acquisition]
    diagnosis: str | None = None

    def summarise(self) -> Summary:
        facts = {"samples": self.description.flags} | ({"diagnosis": self.diagnosis} if self.diagnosis else {})
        header = "satellite", "cn0_dbhz", "doppler_hz", "code_phase_chips"
        rows = [[getattr(satellite, name) for name in header] for satellite in self.satellites]
        return Summary(f"Acquisition of {len(rows)} satellites", facts, header, rows)


def acquire(source: Source, **options: Unpack[RecordingOptions]) -> AcquireResult:
    """Search the first 0.1 s, or that from `start_s` on, for every selected satellite.

    Args:
        source: A path, "-" for standard input, an open binary file, an array of samples, or blocks of either.
    """
    settings = ReceiverSettings.from_options(options)
    return acquire_recording(open_recording(source, options), settings)


def acquire_recording(recording: Recording, settings: ReceiverSettings) -> AcquireResult:
    result = acquire_cold_start(
        ChunkQueue(recording.iterate_chunks(), recording.description, mitigate=settings.mitigate).iterate_samples,
        recording.description,
        settings.satellites,
        ALL_SEARCHES,
        fallback_satellites=settings.fallback_satellites,
        thorough=True,
        threads=settings.threads,
    )
    log_spectral_inversion(result.inversion, recording.description, result.description)
    diagnosis = None if result.satellites else explain_no_satellites(recording, mitigate=settings.mitigate)
    if diagnosis:
        logging.getLogger(__name__).warning("%s", diagnosis)
    return AcquireResult(result.description, result.satellites, diagnosis)
