"""`filter`: write a recording's samples with the interference removed, for other receivers."""

import array
import itertools
import logging
import math
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import BinaryIO, Unpack

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.buffers import BufferPool
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.interference import INTERFERENCE_DTYPE, describe_jammer, find_mitigated_rows
from gnssrx.core.recording import PathLike, RecordingOptions, SampleMetadata, Samples, Source
from gnssrx.core.words import read_words
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.samples import SampleFormat, encode, sample_format
from gnssrx.ingest.samples.gaps import SegmentStart
from gnssrx.ingest.sigmf import Annotation, write_sigmf
from gnssrx.pipeline.probe.describe import describe_recording, open_checked_source
from gnssrx.pipeline.samples.read_ahead import prefetch_chunks
from gnssrx.pipeline.samples.recording import Recording
from gnssrx.pipeline.samples.segments import split_at_pauses
from gnssrx.receiver.frontend.stage import process_chunk
from gnssrx.receiver.settings import ReceiverSettings, compute_block_sizes

_CREST_FACTOR = 8  # of an integer format's full scale over the RMS level


@dataclass(frozen=True, repr=False)
class FilterResult(Displayable):
    """The result of `filter_recording`.

    Attributes:
        data_path: The file of samples, or None for standard output.
        meta_path: Its SigMF metadata, or None for a stream.
        description: The format, rate and IF of the output.
        duration_s: The length of the output.
        interference: One row of `INTERFERENCE_DTYPE` for each 0.1 s, at the times of the input.
    """

    data_path: Path | None
    meta_path: Path | None
    description: SampleMetadata
    duration_s: float
    interference: NDArray[np.void]

    def summarise(self) -> Summary:
        return Summary(
            f"{self.duration_s:.2f} s written to {self.data_path or 'standard output'}",
            {
                "samples": self.description.flags,
                "jammer": describe_jammer(self.interference) or "none",
                "mitigated": f"{100 * find_mitigated_rows(self.interference).mean():.3g} % of the time",
            },
        )


def filter_recording(
    source: Source,
    output: PathLike,
    *,
    output_format: str | None = None,
    force: bool = False,
    progress: Callable[[float, float | None], None] | None = None,
    **options: Unpack[RecordingOptions],
) -> FilterResult:
    """Mitigate the interference in a recording as `mitigate=True` does, and write the samples as SigMF.

    Args:
        source: A path, "-" for standard input, an open file, an array, or blocks of samples.
        output: The data file, beside which the metadata is written. "-" is standard output, without metadata.
        output_format: A sample type of 8 bits or more. The default, cf32_le or rf32_le, keeps the input's scale.
            An integer type is scaled once, to an RMS level of 1/8 of its full scale.
        force: Whether to replace existing files.
        progress: Called with the seconds done, and the seconds in total if they are known.
        **options: `format`, `rate_hz`, `if_hz`, `conjugate`, `dataset`, `channel`, `start_s`, `duration_s` and
            `threads`, as in `track`.
    """
    threads = ReceiverSettings.from_options(options).threads
    data_path = Path(output)
    if output == "-" and sys.stdout.isatty():
        raise GnssrxError("Standard output is a terminal. Pipe the samples to a program, or set `output` to a file.")
    is_stream = output == "-" or (data_path.exists() and not data_path.is_file())
    if not is_stream and data_path.suffix in ("", ".sigmf-meta", ".sigmf"):
        data_path = data_path.with_suffix(".sigmf-data")
    meta_path = None if is_stream else data_path.with_suffix(".sigmf-meta")

    with OutputTransaction(force=force, inputs=[source]) as outputs:
        opened = open_checked_source(source, options)
        write_paths = outputs.claim_growing_files(*filter(None, (data_path, meta_path)))
        recording = describe_recording(opened, options)
        writer = _SampleWriter(recording, _select_output_format(output_format, recording), threads, progress)
        if output == "-":
            writer.write_samples(sys.stdout.buffer)
        elif meta_path is None:
            with data_path.open("wb") as file:
                writer.write_samples(file)
        else:
            writer.write_files(write_paths[0], write_paths[1], data_path)
    return FilterResult(
        None if output == "-" else data_path, meta_path, writer.description, writer.duration_s, writer.interference
    )


def _select_output_format(name: str | None, recording: Recording) -> SampleFormat:
    prefix = "c" if recording.format.is_complex else "r"
    layout = sample_format(name or f"{prefix}f32_le")
    if layout.is_complex != recording.format.is_complex or layout.word is None:
        raise GnssrxError(
            f"Invalid output_format={name}: {recording.format.name} samples need a "
            f"{'complex' if prefix == 'c' else 'real'} type of 8 bits or more, such as {prefix}i8 or {prefix}i16_le."
        )
    return layout


class _SampleWriter:
    """Mitigates chunks on worker threads, and encodes and writes them in order."""

    def __init__(
        self,
        recording: Recording,
        layout: SampleFormat,
        threads: int,
        progress: Callable[[float, float | None], None] | None,
    ) -> None:
        self._recording, self._layout, self._threads, self._progress = recording, layout, threads, progress
        self._chunk_samples = compute_block_sizes(recording.description.rate_hz).chunk_samples
        self._records, self._buffers = bytearray(), BufferPool()
        self._record_ends = array.array("q", [0])
        self._segment_starts: list[SegmentStart] = []
        self._sample_count = self._clipped_count = 0
        self._gain = 0.0
        start_time = recording.description.start_time
        self.description = replace(
            recording.description,
            format=layout.name,
            start_time=start_time and start_time + timedelta(seconds=recording.start_s),
        )

    @property
    def duration_s(self) -> float:
        return self._sample_count / self.description.rate_hz

    @property
    def interference(self) -> NDArray[np.void]:
        return np.frombuffer(self._records, INTERFERENCE_DTYPE).copy()

    def write_files(self, data_path: Path, meta_path: Path, final_data_path: Path) -> None:
        """Write the metadata first too, so that a killed run leaves a readable recording."""
        self._write_metadata(meta_path, data_path)
        try:
            with data_path.open("wb") as file:
                self.write_samples(file)
        except KeyboardInterrupt:  # the usual end of a live input
            self._write_metadata(meta_path, data_path)
            raise
        self._write_metadata(meta_path, final_data_path)

    def write_samples(self, file: BinaryIO) -> None:
        for values, record in self._mitigate_chunks():
            file.write(self._encode_values(values))
            file.flush()
            self._records += record.tobytes()
            self._sample_count += len(values)
            self._record_ends.extend([self._sample_count] * len(record))
            if self._progress:
                self._progress(self.duration_s, self._recording.duration_s)
        if self._clipped_count > 0.01 * self._sample_count:
            logging.getLogger(__name__).warning(
                "The level rose after the start, and output_format=%s clips %.0f %% of the samples. "
                "The default format does not clip.",
                self._layout.name,
                100 * self._clipped_count / self._sample_count,
            )

    def _mitigate_chunks(self) -> Iterator[tuple[NDArray[np.float32], NDArray[np.void]]]:
        """A declared pause is not written as samples, but as a new capture."""
        with ThreadPoolExecutor(self._threads) as pool:
            for segment in split_at_pauses(self._recording):
                if global_index := segment.first_sample - self._recording.first_sample:
                    self._segment_starts.append(SegmentStart(self._sample_count, global_index))
                first_samples = itertools.count(segment.first_sample, self._chunk_samples)
                chunks = prefetch_chunks(segment, thread_count=1)
                yield from pool.map(self._mitigate_chunk, first_samples, chunks, buffersize=self._threads)
        self._recording.source.check_integrity()

    def _mitigate_chunk(self, first_sample: int, samples: Samples) -> tuple[NDArray[np.float32], NDArray[np.void]]:
        rate_hz = self.description.rate_hz
        result = process_chunk(
            samples, rate_hz, self.description.if_hz, time_s=first_sample / rate_hz, mitigate=True, pool=self._buffers
        )
        if result.samples is not samples:
            return result.samples, result.interference
        values = np.empty(samples.shape, np.float32)
        read_words(samples, values)
        if samples.dtype == np.uint8:
            values -= 127.5
        return values, result.interference

    def _encode_values(self, values: NDArray[np.float32]) -> memoryview:
        if self._layout.full_scale:
            low, high = self._layout.full_scale
            np.nan_to_num(values, copy=False, posinf=0, neginf=0)
            if not self._gain and (level := math.sqrt(np.square(values, dtype=np.float64).mean())):
                self._gain = (high - low) / 2 / _CREST_FACTOR / level
            values *= np.float32(self._gain)
            self._clipped_count += int(np.count_nonzero(np.abs(values[:, 0]) > (high - low) / 2))
            if low >= 0:
                values += (low + high) / 2
        return encode(values if self._layout.is_complex else values[:, 0], self._layout.name)

    def _write_metadata(self, meta_path: Path, data_path: Path) -> None:
        description = self.description
        write_sigmf(
            meta_path,
            format=description.format,
            rate_hz=description.rate_hz,
            if_hz=description.if_hz,
            conjugate=description.conjugate,
            start_time=description.start_time,
            annotations=self._list_annotations(),
            description=f"{Path(self._recording.name).name}, after interference mitigation by gnssrx",
            data_name=None if data_path.suffix == ".sigmf-data" else data_path.name,
            segment_starts=self._segment_starts,
        )

    def _list_annotations(self) -> list[Annotation]:
        """One annotation for each run of mitigated chunks."""
        records = self.interference
        edges = np.flatnonzero(np.diff(find_mitigated_rows(records), prepend=False, append=False)).reshape(-1, 2)
        annotations = []
        for first, end in edges.tolist():
            start_sample = self._record_ends[first]
            length_samples = self._record_ends[end] - start_sample
            comment = f"Removed {describe_jammer(records[first:end]) or 'weak interference'}"
            annotations.append(Annotation(start_sample, length_samples, "mitigated", comment))
        return annotations
