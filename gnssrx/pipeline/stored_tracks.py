"""Tracks that already exist, in memory or in a file: selection by the recording options, and reading in blocks."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeIs

import numpy as np

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions
from gnssrx.core.tracks import PILOT_COLUMNS, Event, Tracks, select_channels, slice_tracks
from gnssrx.ingest.tracks import TracksReader, is_tracks_file
from gnssrx.signals.registry import SIGNALS, parse_systems
from gnssrx.signals.selection import select_satellites

_MAX_BULK_BLOCK_S = 20.0
_MAX_BULK_TAP_COUNT = 2**18  # of one channel in one block
_MAX_ROW_RATE_HZ = 1000
_MAX_ZERO_FILLED_PAUSE_S = 1.0


class _Selection(NamedTuple):
    """`header` has the selected span and all events. `read_span` maps a start and an end to the selected tracks."""

    header: Tracks
    read_span: Callable[[float, float], Tracks]


def is_stored_tracks(source: Any) -> TypeIs[Tracks | PathLike]:
    """Return whether `source` is `Tracks` or the path of a tracks file."""
    return isinstance(source, Tracks) or (isinstance(source, str | os.PathLike) and is_tracks_file(source))


def compute_bulk_block_s(tap_count: int) -> float:
    """Return the block duration for a consumer with no latency requirement: long blocks cost less per row."""
    return min(_MAX_BULK_BLOCK_S, _MAX_BULK_TAP_COUNT / tap_count / _MAX_ROW_RATE_HZ)


def explain_missing_systems(name: str, channel_names: Collection[str], options: RecordingOptions) -> str | None:
    """Return an error message if `systems` names a system of which there is no channel. "all" names none."""
    systems = options.get("systems")
    if systems is None or "".join(systems).strip().lower() == "all":
        return None
    selected = {satellite[0] for satellite in select_satellites(options.get("prns"), systems)}
    present = {channel_name[0] for channel_name in channel_names}
    if missing := [system for system in parse_systems(systems) if system in selected - present]:
        labels = " or ".join(f"{SIGNALS[system].label} ({system})" for system in missing)
        return f"{name} has no {labels} satellite, which systems={','.join(parse_systems(systems))} requests."
    return None


def select_channel_names(channel_names: Collection[str], options: RecordingOptions) -> set[str]:
    """Return the names that `prns`, `systems` and `peaks` select. An option that is absent excludes nothing."""
    prns, systems, peak_count = options.get("prns"), options.get("systems"), options.get("peaks") or math.inf
    satellites = None if prns is None and systems is None else set(select_satellites(prns, systems))
    return {
        name
        for name, (satellite, peak_index) in zip(channel_names, map(parse_channel_name, channel_names), strict=True)
        if peak_index < peak_count and (satellites is None or satellite in satellites)
    }


@contextlib.contextmanager
def _open_selection(
    source: Tracks | PathLike, options: RecordingOptions, columns: Sequence[str] = PILOT_COLUMNS
) -> Iterator[_Selection]:
    with contextlib.ExitStack() as stack:
        if isinstance(source, Tracks):
            name, header, stored_names = source.source, source, list(source.satellites)
            reader = None
        else:
            reader = stack.enter_context(TracksReader(source))
            name, header, stored_names = str(source), replace(reader.header, events=reader.events), reader.channel_names
        if message := explain_missing_systems(name, stored_names, options):
            raise GnssrxError(f"{message} If the recording has that signal, track it again with those `systems`.")
        start_s, duration_s = options.get("start_s"), options.get("duration_s")
        if start_s is not None and not 0 <= start_s < max(header.end_s, 1e-9):
            raise GnssrxError(f"Invalid start_s={start_s:g}: {name} covers {header.start_s:g} to {header.end_s:g} s.")
        if duration_s is not None and not duration_s > 0:
            raise GnssrxError(f"Invalid duration_s={duration_s:g}: it must be greater than 0.")
        first_s = -math.inf if start_s is None else start_s
        last_s = (header.start_s if start_s is None else start_s) + (duration_s or math.inf)
        names = select_channel_names(stored_names, options)
        header = replace(header, start_s=max(header.start_s, first_s), end_s=min(header.end_s, last_s))

        def read_span(from_s: float, to_s: float) -> Tracks:
            span_s = max(from_s, first_s), min(to_s, last_s)
            tracks = reader.read_span(sorted(names), *span_s, columns) if reader else slice_tracks(header, *span_s)
            return tracks if len(names) == len(stored_names) else select_channels(tracks, names)

        yield _Selection(header, read_span)


def load_stored_tracks(source: Tracks | PathLike, options: RecordingOptions) -> Tracks:
    """Return all that `options` select."""
    with _open_selection(source, options) as selection:
        return selection.read_span(-math.inf, math.inf)


def iterate_stored_blocks(
    source: Tracks | PathLike,
    options: RecordingOptions,
    block_s: float | None = None,
    progress: Callable[[float, float | None], None] | None = None,
    columns: Sequence[str] = PILOT_COLUMNS,
) -> Iterator[Tracks]:
    """Yield what `options` select in blocks of `block_s`, by default long ones. Only `columns` are read from a file."""
    with _open_selection(source, options, columns) as (header, read_span):
        bulk_block_s = compute_bulk_block_s(len(header.tap_offsets_chips) if "taps" in columns else 1)
        block_s = block_s or bulk_block_s
        spans_s = _split_into_blocks(header, block_s)
        # Each block is cut at the next one's start, so that no row or event falls between two blocks.
        edges_s = [-math.inf, *(start_s for start_s, _ in spans_s[1:]), math.inf]
        for indices in itertools.batched(range(len(spans_s)), max(1, int(bulk_block_s / block_s)), strict=False):
            tracks = read_span(edges_s[indices[0]], edges_s[indices[-1] + 1])
            for index in indices:
                yield replace(slice_tracks(tracks, *edges_s[index : index + 2]), end_s=spans_s[index][1])
                if progress:
                    progress(spans_s[index][1] - header.start_s, header.end_s - header.start_s)


def _split_into_blocks(header: Tracks, block_s: float) -> list[tuple[float, float]]:
    """Return the start and end of each block. As in the receiver's output, there is none during a long pause."""
    boundaries_s = np.clip(
        [header.start_s, *_find_long_pauses(header.events), header.end_s], header.start_s, header.end_s
    )
    return [
        (start_s, min(start_s + block_s, segment_end_s))
        for segment_start_s, segment_end_s in boundaries_s.reshape(-1, 2).tolist()
        for start_s in np.arange(segment_start_s, segment_end_s - 1e-9, block_s).tolist()
    ] or [(header.start_s, header.end_s)]


def _find_long_pauses(events: Sequence[Event]) -> Iterator[float]:
    """Yield the start and the end of each pause across which the receiver was restarted."""
    pauses = (event for event in events if event.kind in ("pause", "unpause"))
    for first, second in itertools.pairwise(pauses):
        if (first.kind, second.kind) == (
            "pause",
            "unpause",
        ) and second.time_s - first.time_s > _MAX_ZERO_FILLED_PAUSE_S:
            yield from (first.time_s, second.time_s)
