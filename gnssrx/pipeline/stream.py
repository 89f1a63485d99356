"""Tracks as a stream of blocks, or whole in memory."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Unpack

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions, Source
from gnssrx.core.tracks import Tracks, concatenate_tracks
from gnssrx.ingest.tracks.layout import SETTING_NAMES
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.pipeline.samples.segments import track_segments
from gnssrx.pipeline.stored_tracks import (
    compute_bulk_block_s,
    explain_missing_systems,
    is_stored_tracks,
    iterate_stored_blocks,
    load_stored_tracks,
)
from gnssrx.receiver.settings import CHUNKS_PER_S, ReceiverSettings
from gnssrx.signals.registry import get_signal

type Progress = Callable[[float, float | None], None]
"""Is called with the seconds of signal processed, and their total if that is known."""

_MAX_BLOCK_S = 60


def stream(source: Source, *, block_s: float | None = None, **options: Unpack[RecordingOptions]) -> Iterator[Tracks]:
    """Track a recording, and yield the new rows block by block.

    The receiver waits for the caller, so no row is lost. A new channel's rows are yielded once it has locked, and may
    then begin before their block's `start_s`.

    Args:
        source: A path, "-" for standard input, an open binary file, an array, or an iterable of arrays or bytes.
        block_s: Signal per block, up to 60 s. Default: 0.1 s for a stream, and 1 s for a file or an array.
    """
    if block_s is not None and not 0 < block_s <= _MAX_BLOCK_S:
        raise GnssrxError(f"Invalid block_s={block_s:g}: it must be greater than 0 and at most {_MAX_BLOCK_S}.")
    settings = ReceiverSettings.from_options(options)
    return track_recording(open_recording(source, options), settings, block_s)


def load_tracks(source: Tracks | Source, **options: Unpack[RecordingOptions]) -> Tracks:
    """Return whole tracks in memory.

    Args:
        source: A recording, as `stream` takes it, which is tracked. Or `Tracks` or a tracks file, from which
            `start_s`, `duration_s`, `prns`, `systems` and `peaks` select; by default, everything.
    """
    if is_stored_tracks(source):
        return load_stored_tracks(source, options)
    return concatenate_tracks(list(iterate_blocks(source, **options)))


def iterate_blocks(
    source: Tracks | Source,
    *,
    block_s: float | None = None,
    progress: Progress | None = None,
    **options: Unpack[RecordingOptions],
) -> Iterator[Tracks]:
    """Yield blocks of `Tracks`, a tracks file or a recording: by default long ones, and 0.1 s of a live source.

    After the last block, raise `GnssrxError` if `systems` names a system of which no satellite was found.
    """
    if is_stored_tracks(source):
        return iterate_stored_blocks(source, options, block_s, progress)
    settings, recording = ReceiverSettings.from_options(options), open_recording(source, options)
    blocks = track_recording(recording, settings, block_s or select_block_duration_s(recording, settings), progress)
    return _require_systems(blocks, recording.name, options)


def select_block_duration_s(recording: Recording, settings: ReceiverSettings) -> float | None:
    """Return a long duration, which costs less per row, or None for a live source, whose latency matters."""
    return None if recording.source.size_bytes is None else compute_bulk_block_s(len(settings.taps_chips))


def track_recording(
    recording: Recording, settings: ReceiverSettings, block_s: float | None, progress: Progress | None = None
) -> Iterator[Tracks]:
    """Run the receiver on an open recording. `block_s` is as in `stream`."""
    description, source = recording.description, recording.source
    if description.decided_by != "flags":
        logging.getLogger(__name__).info("%s: %s, from %s.", recording.name, description.flags, description.decided_by)
    block_chunks = max(1, round((block_s or (0 if source.size_bytes is None else 1)) * CHUNKS_PER_S))
    return _attach_settings(track_segments(recording, settings, block_chunks, progress), settings)


def _attach_settings(blocks: Iterator[Tracks], settings: ReceiverSettings) -> Iterator[Tracks]:
    attributes = _describe_settings(settings)
    for block in blocks:
        if not block.satellites.keys().isdisjoint(settings.fallback_satellites):
            settings = replace(settings, satellites=settings.fallback_satellites, fallback_satellites=())
            attributes = _describe_settings(settings)
        yield replace(block, settings=attributes)


def _describe_settings(settings: ReceiverSettings) -> dict[str, Any]:
    selection = {
        "systems": ",".join(settings.systems),
        "satellites": ",".join(settings.satellites),
        "prns": sorted({get_signal(satellite).parse_prn(satellite) for satellite in settings.satellites}),
    }
    return selection | {name: getattr(settings, name) for name in SETTING_NAMES if name not in selection}


def _require_systems(blocks: Iterator[Tracks], name: str, options: RecordingOptions) -> Iterator[Tracks]:
    channel_names: set[str] = set()
    for block in blocks:
        channel_names.update(block.satellites)
        yield block
    if message := explain_missing_systems(name, channel_names, options):
        raise GnssrxError(message)
