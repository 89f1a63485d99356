"""A described recording: random access to its samples, and iteration in the receiver's chunks."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gnssrx.core.buffers import BufferPool
from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.ingest.samples import SampleFormat
from gnssrx.ingest.samples.byte_sources import ByteSource
from gnssrx.ingest.samples.gaps import Gap
from gnssrx.ingest.samples.stream_bytes import StreamBytes
from gnssrx.receiver.settings import compute_block_sizes

_BATCH_BYTES = 40 * 2**20  # per read of a file: fewer, larger mappings cost less


class GapRange(NamedTuple):
    """A declared gap, in sample indices of the timeline."""

    first_sample: int
    end_sample: int
    is_pause: bool


@dataclass(frozen=True)
class Recording:
    """The samples from `first_sample` up to `end_sample`, or to the end of the source.

    Sample indices are on the recording's timeline: they include the declared `gaps`, which read as zeros.
    """

    name: str
    source: ByteSource
    format: SampleFormat
    description: SampleMetadata
    first_sample: int = 0
    end_sample: int | None = None
    gaps: tuple[Gap, ...] = ()
    _pool: BufferPool = field(default_factory=BufferPool, repr=False)

    @property
    def start_s(self) -> float:
        return self.first_sample / self.description.rate_hz

    @property
    def duration_s(self) -> float | None:
        """None for a stream without `end_sample`."""
        end = self.get_end_sample()
        return None if end is None else (end - self.first_sample) / self.description.rate_hz

    @functools.cached_property
    def gap_ranges(self) -> list[GapRange]:
        totals = itertools.accumulate(gap.length_samples for gap in self.gaps)
        return [
            GapRange(gap.stored_index + total - gap.length_samples, gap.stored_index + total, gap.is_pause)
            for gap, total in zip(self.gaps, totals, strict=True)
        ]

    def get_end_sample(self) -> int | None:
        """Return the index after the last sample, or None for a stream without `end_sample`."""
        if self.source.size_bytes is None:
            return self.end_sample
        total = self.source.size_bytes // self.format.frame_bytes * self.format.frame_samples
        if self.gaps:
            total += self.gap_ranges[-1].end_sample - self.gaps[-1].stored_index
        return total if self.end_sample is None else min(total, self.end_sample)

    def get_offset_bytes(self, sample: int) -> int:
        """Return the offset of the frame that holds `sample`, or, inside a gap, the next stored sample."""
        return self._get_stored_index(sample) // self.format.frame_samples * self.format.frame_bytes

    def release(self, sample: int) -> None:
        """Declare that nothing before `sample` will be read again."""
        self.source.release(self.get_offset_bytes(sample))

    def read_samples(self, first: int, count: int, *, as_stored: bool = False) -> Samples:
        """Return up to `count` samples from `first`. `as_stored` skips the conversion of integer and float words."""
        stored_first, stored_end = self._get_stored_index(first), self._get_stored_index(first + count)
        samples = self._read_stored_samples(stored_first, stored_end - stored_first, as_stored)
        if stored_end - stored_first == count:
            return samples
        word = samples.dtype
        zero = 1 << (8 * word.itemsize - 1) if word.kind == "u" else 0
        filled = np.full((count, samples.shape[1]), zero, word)
        position = first
        for gap in self.gap_ranges[bisect.bisect_right(self.gap_ranges, first, key=lambda gap: gap.end_sample) :]:
            if gap.first_sample >= first + count:
                break
            part, samples = np.split(samples, [max(gap.first_sample - position, 0)])
            filled[position - first :][: len(part)] = part
            position = gap.end_sample
        filled[position - first :][: len(samples)] = samples
        return filled[: position - first + len(samples)]

    def iterate_batches(self, *, consume: bool = False) -> Iterator[list[Samples]]:
        """Yield lists of consecutive chunks that are read together. `consume` lets a stream discard them."""
        chunk_samples, end = compute_block_sizes(self.description.rate_hz).chunk_samples, self.get_end_sample()
        batch_samples = chunk_samples
        if consume and isinstance(self.source, StreamBytes):
            self.source.align_buffers(self.get_offset_bytes(self.first_sample), self.get_offset_bytes(chunk_samples))
        elif consume:
            chunk_bytes = 2 * chunk_samples * (self.format.word or self.format.dtype).itemsize
            batch_samples *= max(1, _BATCH_BYTES // chunk_bytes)
        for first in itertools.count(self.first_sample, batch_samples):
            if consume:
                self.release(first)
            count = batch_samples if end is None else min(batch_samples, end - first)
            if count <= 0 or not len(samples := self.read_samples(first, count, as_stored=True)):
                return
            yield [samples[start : start + chunk_samples] for start in range(0, len(samples), chunk_samples)]

    def iterate_chunks(self) -> Iterator[Samples]:
        return itertools.chain.from_iterable(self.iterate_batches())

    def _get_stored_index(self, sample: int) -> int:
        if not (gap_count := bisect.bisect_right(self.gap_ranges, sample, key=lambda gap: gap.first_sample)):
            return sample
        return self.gaps[gap_count - 1].stored_index + max(sample - self.gap_ranges[gap_count - 1].end_sample, 0)

    def _read_stored_samples(self, first: int, count: int, as_stored: bool) -> Samples:
        layout = self.format
        first_frame, skipped_count = divmod(first, layout.frame_samples)
        frame_count = -(-(skipped_count + count) // layout.frame_samples)
        raw = self.source.read(first_frame * layout.frame_bytes, frame_count * layout.frame_bytes)
        frame_count, column_count = len(raw) // layout.frame_bytes, 1 + layout.is_complex
        if as_stored and layout.word is not None:
            return raw[: frame_count * layout.frame_bytes].view(layout.word).reshape(-1, column_count)
        size_bytes = frame_count * layout.frame_samples * column_count * layout.dtype.itemsize
        out = self._pool.allocate(size_bytes) if layout.convert and size_bytes else None
        return layout.decode(raw, out)[skipped_count : skipped_count + count]
