"""Track a recording segment by segment: the receiver restarts after each declared pause."""

import collections
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from gnssrx.core.recording import Samples
from gnssrx.core.tracks import Event, Tracks
from gnssrx.ingest.samples.stream_bytes import StreamBytes
from gnssrx.pipeline.samples.read_ahead import prefetch_chunks, warn_if_behind
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.receiver.receiver import run_receiver
from gnssrx.receiver.settings import ReceiverSettings


def split_at_pauses(recording: Recording) -> Iterator[Recording]:
    """Yield the parts of `recording` between its declared pauses."""
    first, end = recording.first_sample, recording.get_end_sample()
    for gap in recording.gap_ranges:
        if gap.is_pause and end is not None and gap.end_sample > first and gap.first_sample < end:
            if gap.first_sample > first:
                yield replace(recording, first_sample=first, end_sample=gap.first_sample)
            first = gap.end_sample
    if first == recording.first_sample:
        yield recording
    elif end is not None and first < end:
        yield replace(recording, first_sample=first)


def track_segments(
    recording: Recording,
    settings: ReceiverSettings,
    block_chunks: int,
    progress: Callable[[float, float | None], None] | None = None,
) -> Iterator[Tracks]:
    """Yield blocks of `block_chunks` chunks, with "pause" and "unpause" events around each declared gap."""
    description, source = recording.description, recording.source
    end_sample = recording.get_end_sample() or math.inf
    edges = collections.deque(
        Event(sample / description.rate_hz, kind)
        for gap in recording.gap_ranges
        if recording.first_sample < gap.end_sample and gap.first_sample < end_sample
        for sample, kind in ((max(gap.first_sample, recording.first_sample), "pause"), (gap.end_sample, "unpause"))
    )
    for segment in split_at_pauses(recording):
        chunks = prefetch_chunks(segment, settings.threads)
        if isinstance(source, StreamBytes):
            chunks = warn_if_behind(chunks, source, description.rate_hz)
        if progress:
            chunks = _report_progress(chunks, recording, segment.start_s - recording.start_s, progress)
        for block in run_receiver(
            chunks, description, settings, source=recording.name, start_s=segment.start_s, block_chunks=block_chunks
        ):
            description, events = block.description, []
            while edges and edges[0].time_s <= block.end_s + 0.5 / description.rate_hz:
                events.append(edges.popleft())
            yield replace(block, events=sorted(block.events + events)) if events else block
        source.check_integrity()


def _report_progress(
    chunks: Iterator[Samples], recording: Recording, done_s: float, progress: Callable[[float, float | None], None]
) -> Iterator[Samples]:
    total_s = recording.duration_s
    for chunk in chunks:
        yield chunk
        done_s += len(chunk) / recording.description.rate_hz
        progress(done_s, total_s)
