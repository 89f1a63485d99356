"""`info`: the metadata of a recording or of tracks, and its origin."""

import collections
import math
from dataclasses import dataclass
from typing import Unpack

from gnssrx.core.display import Displayable, Summary
from gnssrx.core.recording import RecordingOptions, SampleMetadata, Source
from gnssrx.core.tracks import Event, Tracks
from gnssrx.pipeline.acquire import acquire_recording
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.pipeline.stored_tracks import is_stored_tracks, iterate_stored_blocks
from gnssrx.pipeline.summary import SUMMARY_COLUMNS, SatelliteSummary, TrackStatisticsAccumulator
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import ReceiverSettings


@dataclass(frozen=True, repr=False)
class RecordingInfo(Displayable):
    """A recording's metadata, and the satellites at its start.

    `duration_s` is None for a stream. `gaps_s` has the start and end of each gap that the metadata declares.
    """

    source: str
    description: SampleMetadata
    duration_s: float | None
    satellites: list[Acquisition]
    diagnosis: str | None
    gaps_s: list[tuple[float, float]]

    def summarise(self) -> Summary:
        facts = _list_common_facts(self.source, self.description, self.duration_s)
        if self.gaps_s:
            facts["gaps"] = (
                f"{len(self.gaps_s)} declared, {sum(end - start for start, end in self.gaps_s):.6g} s in all"
            )
        facts["satellites"] = " ".join(each.satellite for each in self.satellites) or "none at the start"
        return Summary("RecordingInfo", facts)


@dataclass(frozen=True, repr=False)
class TracksInfo(Displayable):
    """A summary of tracks. `complete` is false while their file is being written, and if that was interrupted."""

    source: str
    description: SampleMetadata
    duration_s: float
    satellites: list[SatelliteSummary]
    complete: bool
    tap_offsets_chips: list[float]
    events: list[Event]
    interference: str | None

    def summarise(self) -> Summary:
        facts = _list_common_facts(self.source, self.description, self.duration_s)
        facts["complete"] = "yes" if self.complete else "no: still being written, or interrupted"
        facts["taps"] = ", ".join(f"{offset:g}" for offset in self.tap_offsets_chips) + " chips"
        if counts := collections.Counter(event.kind for event in self.events):
            facts["events"] = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        if self.interference:
            facts["interference"] = self.interference
        rows = [(each.satellite, each.locked_s, each.cn0_dbhz, each.doppler_hz) for each in self.satellites]
        return Summary("TracksInfo", facts, ("satellite", "locked_s", "cn0_dbhz", "doppler_hz"), rows)


def info(source: Tracks | Source, **options: Unpack[RecordingOptions]) -> RecordingInfo | TracksInfo:
    """Describe a recording or tracks.

    Args:
        source: A recording, as `track` takes it; or `Tracks`, or a tracks file.
    """
    settings = ReceiverSettings.from_options(options)
    if is_stored_tracks(source):
        statistics, events = TrackStatisticsAccumulator(), []
        start_s = math.inf
        for tracks in iterate_stored_blocks(source, options, columns=SUMMARY_COLUMNS):
            statistics.add_block(tracks)
            start_s = min(start_s, tracks.start_s)
            events += tracks.events
        return TracksInfo(
            tracks.source,
            tracks.description,
            tracks.end_s - start_s,
            statistics.get_summaries(),
            tracks.complete,
            tracks.tap_offsets_chips.tolist(),
            events,
            statistics.describe_interference(),
        )
    recording = open_recording(source, options)
    result, rate_hz = acquire_recording(recording, settings), recording.description.rate_hz
    gaps_s = [(gap.first_sample / rate_hz, gap.end_sample / rate_hz) for gap in recording.gap_ranges]
    return RecordingInfo(
        recording.name, result.description, recording.duration_s, result.satellites, result.diagnosis, gaps_s
    )


def _list_common_facts(source: str, metadata: SampleMetadata, duration_s: float | None) -> dict[str, str]:
    is_inverted = (metadata.format[0] == "r" and metadata.if_hz < 0) or metadata.conjugate
    facts = {
        "recording": source,
        "samples": f"{metadata.format} at {metadata.rate_hz / 1e6:.9g} Msps, IF {metadata.if_hz:.10g} Hz",
        "spectrum": {None: "inversion unknown", True: "inverted", False: "not inverted"}[is_inverted],
        "duration": "unknown" if duration_s is None else f"{duration_s:.3f} s",
    }
    if metadata.start_time:
        facts["recorded"] = f"{metadata.start_time:%Y-%m-%d %H:%M:%S} UTC"
    return facts | {"decided by": metadata.decided_by, "flags": metadata.flags}
