"""Infer the metadata that nothing states from the signal, by the cheapest sufficient means."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.pipeline.probe.candidates import Constraints
from gnssrx.pipeline.probe.excerpt import Excerpt, Hypothesis
from gnssrx.pipeline.probe.presets import DatasetPreset, PartialSampleMetadata, match_dataset
from gnssrx.pipeline.probe.search import RateLimitError, list_probe_offsets, probe_source
from gnssrx.pipeline.samples.sources import OpenedSource
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.signals.selection import select_satellites

_MIN_UNVERIFIED_CN0_DBHZ = 37


def infer_metadata(
    opened: OpenedSource,
    known: PartialSampleMetadata,
    layout: SampleFormat | None,
    options: RecordingOptions,
    first_byte: int,
) -> tuple[PartialSampleMetadata, str] | None:
    """Return the metadata that the signal from `first_byte` on supports, and its origin; or None if it shows none.

    `layout` is the format of the selected channel, or None if the format or the channel count is still open.
    """
    source, is_stream = opened.source, opened.source.size_bytes is None
    offsets_bytes, is_quick = list_probe_offsets(source, first_byte), False
    if layout and known.rate_hz:  # only the IF is open, and it has a default
        if layout.is_complex:
            satellites = select_satellites(None, GPS_L1CA.system)
            found = Excerpt(source, first_byte).find_satellite(Hypothesis(layout, known.rate_hz), satellites)
            if found and found.cn0_dbhz > _MIN_UNVERIFIED_CN0_DBHZ:
                return PartialSampleMetadata(layout, if_hz=0.0), "the signal"
        offsets_bytes, is_quick = offsets_bytes[: 1 if is_stream else None], is_stream or layout.is_complex

    has_channel_options = options.get("channel") or options.get("channel_count")
    if not has_channel_options and (match := match_dataset(Path(opened.name).name)):
        dataset, systems = match
        if _acquires_with_preset(opened, replace(known, format=layout), dataset, systems, offsets_bytes):
            preset = replace(dataset.get_metadata(), format=layout or sample_format(dataset.format))
            return preset, f"its {dataset.name.upper()} file name, confirmed by the signal"

    try:
        constraints = _build_constraints(opened, known, layout, options)
        metadata = probe_source(source, constraints, offsets_bytes, is_quick=is_quick)
    except RateLimitError as error:
        raise GnssrxError(f"{opened.name}: {error}.") from None
    if metadata is None or metadata.format is None:
        return None
    if metadata.format != layout and not metadata.format.name.isidentifier() and not options.get("channel"):
        note = "%s has interleaved channels; reading %s. `channel` selects another."
        logging.getLogger(__name__).warning(note, opened.name, metadata.format.name)
    return metadata, "the signal"


def _build_constraints(
    opened: OpenedSource, known: PartialSampleMetadata, layout: SampleFormat | None, options: RecordingOptions
) -> Constraints:
    sidecar, channel, channel_count = opened.sidecar, options.get("channel"), options.get("channel_count")
    prns, systems = options.get("prns"), options.get("systems")
    satellites = () if prns is None and systems is None else select_satellites(prns, systems)
    stated_systems = tuple(dict.fromkeys(name[0] for name in satellites))
    if layout and (channel_count or sidecar or known.rate_hz):
        return Constraints(known, (layout,), None, 1, stated_systems)
    formats: tuple[SampleFormat, ...] = (known.format,) if known.format else ()
    if sidecar and (word := sidecar.word_format):
        channel = channel if channel_count else None  # the reader has selected the column
        if not formats and word.frame_bytes > 1:  # 8-bit values may be packed samples
            formats = (sample_format("c" + word.name[1:]), word)
    return Constraints(known, formats, channel, channel_count, stated_systems)


def _acquires_with_preset(
    opened: OpenedSource,
    known: PartialSampleMetadata,
    dataset: DatasetPreset,
    systems: str,
    offsets_bytes: Sequence[int],
) -> bool:
    hypothesis = Hypothesis(
        known.format or sample_format(dataset.format),
        known.rate_hz or dataset.rate_hz,
        dataset.if_hz if known.if_hz is None else known.if_hz,
    )
    return any(
        Excerpt(opened.source, offset).find_satellite(hypothesis, select_satellites(None, system), deep=deep)
        for deep in (False, True)
        for system in systems
        for offset in offsets_bytes
    )
