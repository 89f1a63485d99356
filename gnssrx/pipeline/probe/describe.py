"""Determine a recording's metadata: from options, then a sidecar, then a data set's file name, then the signal."""

import logging
import math
from dataclasses import fields, replace

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions, SampleMetadata, Source
from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.gaps import Gap, find_gaps
from gnssrx.ingest.samples.multiplex import MAX_CHANNEL_COUNT, check_channel, select_channel
from gnssrx.pipeline.probe.presets import PartialSampleMetadata, get_dataset, is_rate_supported
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.pipeline.samples.sources import OpenedSource, check_signature, open_source
from gnssrx.receiver.settings import MAX_RATE_HZ, MIN_RATE_HZ

MIN_DURATION_S = 0.01

_MAX_TIME_S = 1e9
_SEEK_MARGIN_BYTES = 1024  # the probe rounds its offsets down

_logger = logging.getLogger(__name__)


def open_recording(source: Source, options: RecordingOptions) -> Recording:
    return describe_recording(open_checked_source(source, options), options)


def open_checked_source(source: Source, options: RecordingOptions) -> OpenedSource:
    """Validate `options` and open `source`, without waiting for any sample."""
    start_s, duration_s = options.get("start_s"), options.get("duration_s")
    if start_s is not None and not 0 <= start_s < _MAX_TIME_S:
        raise GnssrxError(f"Invalid start_s={start_s:g}: it must be from 0 to {_MAX_TIME_S:g} seconds.")
    if duration_s is not None and not 0 < duration_s < _MAX_TIME_S:
        raise GnssrxError(f"Invalid duration_s={duration_s:g}: it must be above 0 and below {_MAX_TIME_S:g} seconds.")
    channel, channel_count = options.get("channel"), options.get("channel_count")
    for name, value in (("channel_count", channel_count), ("channel", channel)):
        if value is not None and not 1 <= value <= MAX_CHANNEL_COUNT:
            raise GnssrxError(f"Invalid {name}={value}: it counts from 1, up to {MAX_CHANNEL_COUNT}.")
    check_channel(channel or 1, channel_count or MAX_CHANNEL_COUNT)
    _check_ranges(_get_stated_metadata(options), "")
    return open_source(source, any_band=options.get("if_hz") is not None, channel=None if channel_count else channel)


def describe_recording(
    opened: OpenedSource, options: RecordingOptions, min_duration_s: float = MIN_DURATION_S
) -> Recording:
    """Complete the metadata of `opened`. Each step fills only the fields that earlier ones left open."""
    if not len(opened.source.read(0, 1)):
        raise GnssrxError(f"{opened.name} is empty: it holds no samples.")
    check_signature(opened)
    sidecar, known, origins = opened.sidecar, PartialSampleMetadata(), []

    def merge_metadata(more: PartialSampleMetadata, origin: str) -> None:
        nonlocal known
        open_names = [field.name for field in fields(known) if getattr(known, field.name) is None]
        if additions := {name: getattr(more, name) for name in open_names if getattr(more, name) is not None}:
            known = replace(known, **additions)
            origins.append(origin)

    merge_metadata(_get_stated_metadata(options), "flags")
    if name := options.get("dataset"):
        merge_metadata(get_dataset(name).get_metadata(), f"the {name.lower()} preset")
    merge_metadata(PartialSampleMetadata(opened.format), "the array's type")
    if sidecar:
        metadata = PartialSampleMetadata(sidecar.format, sidecar.rate_hz, sidecar.if_hz, sidecar.conjugate)
        merge_metadata(metadata, f"the {sidecar.kind}")
    _check_ranges(known, f"{opened.name}: ")

    layout = _apply_channel_options(opened, known.format, options)
    start_s = options.get("start_s") or 0.0
    if layout is None or known.rate_hz is None or known.if_hz is None:
        from gnssrx.pipeline.probe.inference import infer_metadata

        first_byte = _seek_to_start(opened, layout, known.rate_hz, start_s)
        if inferred := infer_metadata(opened, known, layout, options, first_byte):
            layout = inferred[0].format
            known = known if layout == known.format else replace(known, format=None)
            merge_metadata(*inferred)
    if layout is None and options.get("channel") == 1:
        layout = known.format  # no signal shows a channel count
    if layout is None or known.rate_hz is None:
        from gnssrx.pipeline.probe.diagnose import explain_failed_probe

        raise GnssrxError(explain_failed_probe(opened.name, opened.source, known.format))
    rate_hz, if_hz, conjugate = known.rate_hz, known.if_hz, known.conjugate
    if if_hz is None:
        if_hz = 0.0 if layout.is_complex else rate_hz / 4
        _logger.info("The signal does not show its IF, so if_hz=%.10g is assumed.", if_hz)
    if conjugate and not layout.is_complex:
        if_hz, conjugate = -if_hz, False

    start_time = sidecar.start_time if sidecar else None
    description = SampleMetadata(layout.name, rate_hz, if_hz, conjugate, start_time, " and ".join(origins))
    first_sample, duration_s = round(start_s * rate_hz), options.get("duration_s")
    end_sample = None if duration_s is None else first_sample + round(duration_s * rate_hz)
    gaps = _find_declared_gaps(opened, layout, rate_hz)
    recording = Recording(opened.name, opened.source, layout, description, first_sample, end_sample, gaps)
    _require_duration(recording, min_duration_s)
    for gap in recording.gap_ranges:
        if gap.is_pause and gap.first_sample <= first_sample < gap.end_sample >= (end_sample or math.inf):
            raise GnssrxError(
                f"{opened.name} is paused throughout the selected interval. "
                f"It continues at start_s={gap.end_sample / rate_hz:.9g}."
            )
    return recording


def _get_stated_metadata(options: RecordingOptions) -> PartialSampleMetadata:
    layout = None if (name := options.get("format")) is None else sample_format(name)
    return PartialSampleMetadata(layout, options.get("rate_hz"), options.get("if_hz"), options.get("conjugate"))


def _check_ranges(known: PartialSampleMetadata, prefix: str) -> None:
    if known.rate_hz is not None and not is_rate_supported(known.rate_hz):
        raise GnssrxError(
            f"{prefix}A sample rate of {known.rate_hz:.9g} Hz is outside {MIN_RATE_HZ / 1e6:g} to "
            f"{MAX_RATE_HZ / 1e6:g} Msps. The unit is hertz, as in rate_hz=25e6."
        )
    # An IF beyond half the rate is band-pass sampling, and aliases correctly.
    if known.if_hz is not None and not abs(known.if_hz) < 1e9:
        raise GnssrxError(f"{prefix}Invalid if_hz={known.if_hz:g}: it is the offset of L1 in the samples, often 0.")


def _apply_channel_options(
    opened: OpenedSource, layout: SampleFormat | None, options: RecordingOptions
) -> SampleFormat | None:
    """Return the format of the selected channel, or None if the format or the channel count must be probed."""
    channel, channel_count, sidecar = options.get("channel") or 1, options.get("channel_count"), opened.sidecar
    if layout is None:
        return None
    if sidecar and sidecar.format:
        if layout is sidecar.format and not channel_count:
            return layout  # the reader has selected the channel
        if layout is sidecar.format and layout.word is None and layout.bit_fields is None:
            raise GnssrxError(f"Invalid channel_count={channel_count}: the {sidecar.kind} defines the channels.")
        channel_count = channel_count or sidecar.channel_count
    if options.get("channel") and not channel_count:
        return layout if sidecar else None  # a container's reader has selected the column
    return select_channel(layout, channel, channel_count or 1)


def _seek_to_start(opened: OpenedSource, layout: SampleFormat | None, rate_hz: float | None, start_s: float) -> int:
    """Return the byte offset of `start_s`, or 0 if that depends on open fields. A stream discards what precedes it."""
    if not (layout and rate_hz):
        return 0
    gaps = _find_declared_gaps(opened, layout, rate_hz)
    timeline = Recording("", opened.source, layout, SampleMetadata(layout.name, rate_hz), gaps=gaps)
    first_byte = timeline.get_offset_bytes(round(start_s * rate_hz))
    opened.source.release(max(first_byte - _SEEK_MARGIN_BYTES, 0))
    return first_byte


def _find_declared_gaps(opened: OpenedSource, layout: SampleFormat, rate_hz: float) -> tuple[Gap, ...]:
    """Return the sidecar's gaps, except those beyond the end of a truncated file."""
    if not (sidecar := opened.sidecar):
        return ()
    if sidecar.rate_hz and math.isclose(sidecar.rate_hz, rate_hz, rel_tol=0.01):
        rate_hz = sidecar.rate_hz  # the writer derived its timestamps from this one
    stored_count = (opened.source.size_bytes or 0) // layout.frame_bytes * layout.frame_samples
    return tuple(gap for gap in find_gaps(sidecar.segment_starts, rate_hz) if 0 < gap.stored_index < stored_count)


def _require_duration(recording: Recording, min_duration_s: float) -> None:
    rate_hz = recording.description.rate_hz
    recording.release(recording.first_sample)
    duration_s = len(recording.read_samples(recording.first_sample, math.ceil(min_duration_s * rate_hz) + 1)) / rate_hz
    if not duration_s and recording.first_sample:
        raise GnssrxError(f"{recording.name} ends before start_s={recording.start_s:g}.")
    if (duration_s := min(duration_s, recording.duration_s or duration_s)) < min_duration_s * 0.999:
        raise GnssrxError(
            f"{recording.name} is too short: {duration_s * 1e3:.3g} ms of {recording.format.name} at "
            f"{rate_hz / 1e6:.7g} Msps, and acquisition needs {min_duration_s * 1e3:g} ms."
        )
