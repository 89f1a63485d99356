"""Chunks that have passed the front-end stage. Acquisition and tracking both read from here."""

import collections
import itertools
from collections.abc import Iterable, Iterator

from gnssrx.core.buffers import BufferPool
from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.receiver.frontend.stage import FrontEndOutput, process_chunk
from gnssrx.receiver.settings import compute_block_sizes
from gnssrx.receiver.thread_pool import SINGLE_THREAD, ThreadPool


class ChunkQueue:
    """Reads on demand, and keeps only what has not been popped. An error of the source waits behind its chunks."""

    def __init__(
        self,
        chunks: Iterable[Samples],
        description: SampleMetadata,
        *,
        mitigate: bool,
        start_s: float = 0.0,
        threads: ThreadPool = SINGLE_THREAD,
    ) -> None:
        self._source, self._description, self._start_s = enumerate(chunks), description, start_s
        self._mitigate, self._pool = mitigate, BufferPool()
        self._threads = threads if mitigate else SINGLE_THREAD  # monitoring alone is too short to share
        self._chunk_s = compute_block_sizes(description.rate_hz).chunk_samples / description.rate_hz
        self._outputs: collections.deque[FrontEndOutput] = collections.deque()
        self._error: BaseException | None = None

    def peek(self, count: int) -> list[FrontEndOutput]:
        """Return the next `count` chunks, or fewer at the end of the source."""
        items = []
        if not self._error:
            try:
                for item in itertools.islice(self._source, max(count - len(self._outputs), 0)):
                    items.append(item)  # one by one, so that those before an error are kept
            except (Exception, KeyboardInterrupt) as error:
                self._error = error
        self._outputs += self._threads.map_in_parallel(self._process, items) if items else ()
        if self._error and not self._outputs:
            raise self._error
        return list(itertools.islice(self._outputs, count))

    def pop(self, count: int) -> list[FrontEndOutput]:
        return [self._outputs.popleft() for _ in range(count)]

    def iterate_samples(self) -> Iterator[Samples]:
        """Yield the samples of the next chunks, without popping them."""
        for count in itertools.count(1):
            if len(outputs := self.peek(count)) < count:
                return
            yield outputs[-1].samples

    def _process(self, item: tuple[int, Samples]) -> FrontEndOutput:
        (index, samples), rate_hz, if_hz = item, self._description.rate_hz, self._description.if_hz
        time_s = self._start_s + index * self._chunk_s
        return process_chunk(samples, rate_hz, if_hz, time_s=time_s, mitigate=self._mitigate, pool=self._pool)
