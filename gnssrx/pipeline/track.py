"""`track`: a recording to a tracks file, to lines of text or to GNSS-SDR dumps."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Unpack

from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, SampleMetadata, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.samples.byte_sources import MemoryBytes
from gnssrx.pipeline.probe.describe import describe_recording, open_checked_source
from gnssrx.pipeline.probe.diagnose import DIAGNOSIS_SAMPLE_COUNT, explain_no_satellites, find_sample_faults
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.pipeline.sinks import Sink, open_dump_sink, open_hdf5_sink, open_text_sink
from gnssrx.pipeline.stored_tracks import explain_missing_systems, is_stored_tracks, iterate_stored_blocks
from gnssrx.pipeline.stream import Progress, select_block_duration_s, track_recording
from gnssrx.pipeline.summary import SatelliteSummary, TrackStatisticsAccumulator
from gnssrx.receiver.settings import ReceiverSettings

_SUFFIXES = {"hdf5": ".tracks.h5", "jsonl": ".tracks.jsonl", "csv": ".tracks.csv", "gnss-sdr": ".dumps"}
_TEXT_FORMATS = ("jsonl", "csv")
_DUMP_PATTERNS = ("tracking_ch*.dat", "tracking_ch*.mat")
_TEXT_BLOCK_S = 2.0  # so that a block's text stays in the processor's cache
_NO_SIGNAL_WARNING_TIMEOUT_S = 5.0
_HEAD_S, _MAX_HEAD_BYTES = 0.5, 2**25

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class TrackResult(Displayable):
    """The outcome of `track`.

    Attributes:
        output: Where the rows are, or None for standard output.
        description: How the samples were interpreted.
        duration_s: Seconds of signal tracked.
        satellites: A summary of each channel that locked.
        diagnosis: The cause, if no satellite was found, or none of a system that `systems` names.
        interference: The jammer that the front-end monitor found, and how long it was present and mitigated.
    """

    output: Path | None
    description: SampleMetadata
    duration_s: float
    satellites: list[SatelliteSummary]
    diagnosis: str | None = None
    interference: str | None = None

    def summarise(self) -> Summary:
        facts = {"output": self.output, "samples": self.description.flags, "diagnosis": self.diagnosis}
        facts["interference"] = self.interference
        return Summary(
            f"TrackResult of {self.duration_s:g} s",
            {name: value for name, value in facts.items() if value},
            ("satellite", "locked (s)", "C/N0 (dB-Hz)", "Doppler (Hz)", "losses"),
            list(map(astuple, self.satellites)),
        )


def track(
    source: Source | Tracks,
    output: PathLike | None = None,
    *,
    rows: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Unpack[RecordingOptions],
) -> TrackResult:
    """Track every satellite, and write one row per code period for each.

    After Ctrl-C or an error, the output holds what was tracked. An existing output is replaced only after success:
    until then, the new one is NAME.partial.h5.

    Args:
        source: A path, "-" for standard input, an open binary file, an array, or an iterable of arrays or bytes.
            `Tracks` or a tracks file is converted to the output's format.
        output: Where to write; "-" is standard output. Default: NAME.tracks.h5 in the working directory.
        rows: Output format: "hdf5", "jsonl", "csv" or "gnss-sdr" (a directory of tracking dumps). Default: by the
            suffix of `output`.
        force: Whether an existing output may be replaced.
        progress: Called with the seconds of signal processed and their total, or None if that is unknown.
    """
    settings = ReceiverSettings.from_options(options)
    output_format = _select_output_format(output, rows)
    block_s = _TEXT_BLOCK_S if output_format in _TEXT_FORMATS else None
    with OutputTransaction(force=force, inputs=[source]) as outputs:
        if is_stored_tracks(source):
            name, head = source.source if isinstance(source, Tracks) else str(source), None
            path = _get_output_path(output, output_format, Path(name))
            write_path = _claim_output(outputs, path, output_format)
            blocks = iterate_stored_blocks(source, options, block_s, progress)
        else:
            opened = open_checked_source(source, options)
            path = _get_output_path(output, output_format, opened.paths[0] if opened.paths else Path("samples"))
            write_path = _claim_output(outputs, path, output_format)
            recording = describe_recording(opened, options)
            name, head = recording.name, _retain_head(recording)
            bulk_block_s = select_block_duration_s(recording, settings)
            blocks = track_recording(
                recording, settings, bulk_block_s and min(bulk_block_s, block_s or bulk_block_s), progress
            )
            blocks = _warn_if_no_signal(blocks, head)

        statistics, duration_s = TrackStatisticsAccumulator(), 0.0
        with _open_sink(output_format, write_path) as write_block:
            for block in blocks:
                write_block(block)
                statistics.add_block(block)
                duration_s += block.end_s - block.start_s
        satellites = statistics.get_summaries()
        diagnosis = explain_missing_systems(name, [summary.satellite for summary in satellites], options)
        if not satellites:
            cause = f"{name} has no locked satellite in the selection."
            if head:
                cause = explain_no_satellites(head, mitigate=settings.mitigate)
            diagnosis = f"{diagnosis}\n{cause}" if diagnosis else cause
        if diagnosis:
            _logger.warning("%s", diagnosis)
            outputs.abort()
    path, interference = write_path if diagnosis else path, statistics.describe_interference()
    return TrackResult(path, block.description, duration_s, satellites, diagnosis, interference)


def _select_output_format(output: PathLike | None, rows: str | None) -> str:
    by_suffix = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}.get(Path(output or "").suffix.lower(), "hdf5")
    output_format = rows.lower() if rows else "jsonl" if output == "-" else by_suffix
    if output_format not in _SUFFIXES:
        raise GnssrxError(f"Invalid rows={rows!r}: use one of {', '.join(_SUFFIXES)}.")
    if output == "-" and output_format not in _TEXT_FORMATS:
        raise GnssrxError(f"Invalid rows={output_format}: standard output takes jsonl or csv. Set `output` to a path.")
    return output_format


def _get_output_path(output: PathLike | None, output_format: str, input_path: Path) -> Path | None:
    return None if output == "-" else Path(output or input_path.stem.removesuffix(".tracks") + _SUFFIXES[output_format])


def _claim_output(outputs: OutputTransaction, path: Path | None, output_format: str) -> Path | None:
    if output_format == "gnss-sdr":
        return outputs.claim_directory(path, stale_patterns=_DUMP_PATTERNS, grows=True)
    return path and outputs.claim_growing_files(path)[0]


def _open_sink(output_format: str, path: Path | None) -> AbstractContextManager[Sink]:
    if path == Path(os.devnull):
        return nullcontext(lambda block: None)
    if path is None or output_format in _TEXT_FORMATS:
        return open_text_sink(path, as_csv=output_format == "csv")
    return open_hdf5_sink(path) if output_format == "hdf5" else open_dump_sink(path)


def _retain_head(recording: Recording) -> Recording:
    """Return a recording that a diagnosis can read after tracking: for a stream, a copy of its first samples."""
    if recording.source.size_bytes is not None:
        return recording
    size_bytes = min(recording.get_offset_bytes(int(_HEAD_S * recording.description.rate_hz)), _MAX_HEAD_BYTES)
    head = recording.source.read(recording.get_offset_bytes(recording.first_sample), size_bytes)
    return replace(recording, source=MemoryBytes(head), first_sample=0, end_sample=None)


def _warn_if_no_signal(blocks: Iterator[Tracks], head: Recording) -> Iterator[Tracks]:
    """Log a note early if no satellite is found, since the input may last for hours."""
    elapsed_s = 0.0
    for block in blocks:
        elapsed_s += block.end_s - block.start_s
        if not block.satellites and elapsed_s >= _NO_SIGNAL_WARNING_TIMEOUT_S:
            samples = head.read_samples(head.first_sample, DIAGNOSIS_SAMPLE_COUNT)
            faults = find_sample_faults(samples, head.format, head.description.rate_hz)
            _logger.info("No satellite yet (%s). The search continues.", "; ".join(faults) or "check the sample format")
        yield block
        if block.satellites or elapsed_s >= _NO_SIGNAL_WARNING_TIMEOUT_S:
            break
    yield from blocks
