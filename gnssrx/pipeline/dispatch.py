"""The one input dispatcher: a source is a log, or else tracks or a recording."""

import logging
import os
import statistics
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.compression import FileContent
from gnssrx.ingest.live import is_live_path
from gnssrx.ingest.logs import registry
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import RAW_MEASUREMENTS, Log
from gnssrx.ingest.logs.registry import KNOWN_FORMATS, is_log, is_text
from gnssrx.ingest.logs.rinex_nav import add_navigation
from gnssrx.ingest.sidecars import find_sidecar
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore

_MIN_STEP_S, _MAX_STEP_S = 1e-3, 86_400
_SAMPLE_OPTIONS = ("format", "rate_hz", "dataset")

_notes = logging.getLogger(__name__)


def check_step(step_s: float) -> None:
    if not _MIN_STEP_S <= step_s <= _MAX_STEP_S:
        raise GnssrxError(f"Invalid step_s={step_s:g}: it must be from {_MIN_STEP_S} to {_MAX_STEP_S} seconds.")


def is_log_source(source: Any, options: RecordingOptions) -> bool:
    """Standard input, a named pipe or a device is a log unless its samples are described."""
    if not isinstance(source, str | os.PathLike):
        return False
    return not any(options.get(key) for key in _SAMPLE_OPTIONS) if is_live_path(source) else is_log(source)


def read_logs(
    source: PathLike, raw_observables: Collection[str], step_s: float, store: EphemerisStore, **log_options: Any
) -> Iterator[Log]:
    """Return the logs in a file, an archive or a directory, and add the navigation files among them to `store`.

    Of `RAW_MEASUREMENTS`, only `raw_observables` are read. `log_options` are further fields of `LogOptions`.
    """
    excluded = {*RAW_MEASUREMENTS, "spectrum"}.difference(raw_observables)
    if log_options.get("reference_gps_s") is None and store.navigation.ephemerides:
        log_options["reference_gps_s"] = statistics.median(one.toe_gps_s for one in store.navigation.ephemerides)
    options = LogOptions(step_s=step_s, excluded_observables=excluded, **log_options)
    return registry.read_logs(source, options, partial(add_navigation_file, store))


def add_navigation_file(store: EphemerisStore, content: FileContent) -> None:
    add_navigation(store.navigation, content)
    store.names.append(content.name)


def read_track_blocks(
    source: Any,
    options: RecordingOptions,
    *,
    block_s: float | None = None,
    progress: Callable[[float, float | None], None] | None = None,
) -> Iterator[Tracks]:
    """Return the blocks of a source that is not a log, as `iterate_blocks` does, with `source` set to its path."""
    from gnssrx.pipeline.stream import iterate_blocks  # Numba takes longer to import than most logs take to read.

    is_file = isinstance(source, str | os.PathLike) and Path(source).is_file()
    is_undescribed = is_file and not any(options.get(key) for key in _SAMPLE_OPTIONS)
    if is_undescribed and is_text(source) and not find_sidecar(Path(source)):
        raise GnssrxError(f"{source}: is text in an unknown format. {KNOWN_FORMATS} are read.")
    try:
        blocks = iterate_blocks(source, block_s=block_s, progress=progress, **options)
    except GnssrxError as error:
        if is_undescribed:
            raise GnssrxError(f"{error}\nIt is not a log in a known format either: {KNOWN_FORMATS}.") from error
        raise
    return (replace(block, source=str(source)) for block in blocks) if is_file else blocks
