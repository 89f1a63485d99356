"""The whole receiver: chunks of samples in, blocks of tracks out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.core.tracks import Tracks
from gnssrx.receiver.acquisition.cold_start import acquire_cold_start
from gnssrx.receiver.acquisition.scheduler import ROUTINE_REVIEW_CHUNKS, AcquisitionScheduler
from gnssrx.receiver.acquisition.second_peak_scheduler import SecondPeakScheduler
from gnssrx.receiver.acquisition.sky_search import group_by_signal
from gnssrx.receiver.acquisition.snapshot import Snapshot
from gnssrx.receiver.acquisition.spectral_inversion import log_spectral_inversion
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.chunk_queue import ChunkQueue
from gnssrx.receiver.settings import CHUNKS_PER_S, ReceiverSettings
from gnssrx.receiver.thread_pool import ThreadPool
from gnssrx.receiver.tracking.batch import REVIEW_CHUNKS
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.tracker import Tracker
from gnssrx.receiver.tracks_builder import TracksBuilder

_MAX_BATCH_BYTES = 42_000_000
_MITIGATED_SAMPLE_BYTES = 8
_SAMPLE_DROP_TOLERANCE_CHIPS = 0.5


def run_receiver(
    chunks: Iterable[Samples],
    description: SampleMetadata,
    settings: ReceiverSettings,
    *,
    source: str = "",
    start_s: float = 0.0,
    block_chunks: int = CHUNKS_PER_S,
) -> Iterator[Tracks]:
    """Track chunks cut by `compute_block_sizes`, and yield a block of tracks after every `block_chunks` of them.

    No chunk beyond the current block is awaited, except by the test for spectral inversion. If reading fails or is
    interrupted, what has been tracked is yielded before the exception propagates.
    """
    with ThreadPool(settings.threads) as threads:
        queue = ChunkQueue(chunks, description, mitigate=settings.mitigate, start_s=start_s, threads=threads)
        if not queue.peek(1):
            return
        receiver = _Receiver(queue, description, settings, threads, source, start_s, block_chunks)
        try:
            while queue.peek(1):
                receiver.track_batch()
                if receiver.chunk % block_chunks == 0:
                    yield receiver.take_block()
        except Exception, KeyboardInterrupt:
            if not receiver.builder.is_empty:
                yield receiver.take_block()
            raise
        if not receiver.builder.is_empty:
            yield receiver.take_block()


class _Receiver:
    """Reviews of the channels fall on chunks that the signal alone determines; batches are whatever lies between."""

    def __init__(
        self,
        queue: ChunkQueue,
        description: SampleMetadata,
        settings: ReceiverSettings,
        threads: ThreadPool,
        source: str,
        start_s: float,
        block_chunks: int,
    ) -> None:
        self._queue, self._threads, self._start_s, self._block_chunks = queue, threads, start_s, block_chunks
        first = queue.peek(1)[0].samples
        chunk_bytes = len(first) * _MITIGATED_SAMPLE_BYTES if settings.mitigate else first.nbytes
        self._max_batch_chunks = max(_MAX_BATCH_BYTES // chunk_bytes, min(threads.count, 4) if settings.mitigate else 1)
        self.builder = TracksBuilder(source, start_s, description.rate_hz, first.shape[1] == 2)
        self.chunk = self._next_review_chunk = 0
        self._configure(settings, description, 0)

    def _configure(self, settings: ReceiverSettings, description: SampleMetadata, next_sample: int) -> None:
        self._settings = settings
        self._pool = ChannelPool(settings, description.rate_hz, self._block_chunks / CHUNKS_PER_S)
        self._tracker = Tracker(self._pool, description, self._threads, self._start_s)
        self._tracker.next_sample = next_sample
        self._scheduler = AcquisitionScheduler(settings.satellites, self._threads)
        self._second_peak_scheduler = SecondPeakScheduler(self._threads, acquires=settings.peaks > 1)

    def track_batch(self) -> None:
        if self.chunk == self._next_review_chunk or (self.chunk % REVIEW_CHUNKS == 0 and self._pool.needs_review()):
            self._review()
        chunks_to_block_end = self._block_chunks - self.chunk % self._block_chunks
        count = min(self._next_review_chunk - self.chunk, chunks_to_block_end, self._max_batch_chunks)
        self._tracker.start_chunks([output.samples for output in self._queue.peek(count)])
        try:  # This thread prepares the next batch while the others start on this one.
            self._queue.peek(min(count + min(self._max_batch_chunks, ROUTINE_REVIEW_CHUNKS), chunks_to_block_end))
        finally:
            levels = self._tracker.finish_chunks()
            self.builder.add_chunks(self._queue.pop(len(levels)), levels)
            self.chunk += len(levels)

    def take_block(self) -> Tracks:
        return self.builder.take_block(self._tracker.description, self._settings.taps_chips, self._pool.take_rows())

    def _review(self) -> None:
        chunk, first_sample, pool = self.chunk, self._tracker.next_sample, self._pool
        pool.release_expired_channels(first_sample)
        channels = pool.review_channels(first_sample)
        snapshot = Snapshot(self._queue.peek(1)[0].samples, self._tracker.description, self._tracker.mixer_doppler_hz)
        self._scheduler.update_power(chunk, self.builder.last_power)
        results = self._scheduler.review(chunk, snapshot, channels)
        for channel_id in results.false_locks:
            pool.mark_false_lock(channel_id)
        if self._is_sample_drop(results.acquisitions):
            self.builder.add_event("slip")
        peaks, second_peaks = self._second_peak_scheduler.review(chunk, snapshot, channels, self.builder.last_power)
        self.builder.add_second_peaks(peaks)
        for acquisition in second_peaks:
            pool.start(acquisition, first_sample, peak_index=1)
        if any(channel.has_locked for channel in channels) and self._settings.fallback_satellites:
            self._settings = replace(self._settings, fallback_satellites=())
        has_lock = any(each.locked and each.channel_id not in results.false_locks for each in channels)
        for acquisition in results.acquisitions if results.acquisitions or has_lock else self._run_cold_start():
            self._pool.start(acquisition, first_sample)
        self._tracker.follow_common_doppler()

        step_chunks = REVIEW_CHUNKS if self._scheduler.is_busy else ROUTINE_REVIEW_CHUNKS
        next_chunk = min(chunk - chunk % step_chunks + step_chunks, self._second_peak_scheduler.next_chunk)
        self._next_review_chunk = max(next_chunk, chunk + REVIEW_CHUNKS)

    def _run_cold_start(self) -> list[Acquisition]:
        settings, stated = self._settings, self._tracker.description
        if not (searches := self._scheduler.get_due_cold_start_searches(self.chunk)):
            return []
        is_brief = len(searches) == 1  # then only the first signal is searched for
        result = acquire_cold_start(
            self._queue.iterate_samples,
            stated,
            next(iter(group_by_signal(settings.satellites).values())) if is_brief else settings.satellites,
            searches,
            fallback_satellites=() if is_brief else settings.fallback_satellites,
            centre_hz=self._tracker.mixer_doppler_hz,
            threads=settings.threads,
        )
        if result.satellites and result.satellites[0].satellite not in settings.satellites:
            self._configure(settings.select_fallback(), stated, self._tracker.next_sample)
        if result.inversion:
            log_spectral_inversion(result.inversion, stated, result.description)
            self._tracker.set_description(result.description)
        self._scheduler.record_acquisitions(self.chunk, result.satellites)
        return result.satellites

    def _is_sample_drop(self, acquisitions: list[Acquisition]) -> bool:
        """Whether the satellites all came back with one shift of their codes."""
        if not acquisitions:
            return False
        signal = min((each.signal for each in acquisitions), key=lambda signal: signal.code_period_s)
        shifts_chips = [
            self._pool.compute_delay_chips(channel_id, each, self._tracker.next_sample)
            for each in acquisitions
            if each.signal is signal and (channel_id := signal.get_channel_id(each.prn)) in self._pool.active
        ]
        return len(shifts_chips) > 1 and (
            max(abs(signal.wrap_chips(shift - shifts_chips[0])) for shift in shifts_chips)
            < _SAMPLE_DROP_TOLERANCE_CHIPS
            < abs(shifts_chips[0])
        )
