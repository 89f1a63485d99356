"""Runs the tracking kernel over chunks of samples, on one or more threads."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.core.simd import LANES, allocate_aligned
from gnssrx.receiver.frontend.prefix_sums import allocate_tile_buffers, generate_carrier
from gnssrx.receiver.frontend.tile_loop import SEGMENT_COUNT, describe_chunks
from gnssrx.receiver.settings import SPANS_PER_CHUNK, compute_block_sizes
from gnssrx.receiver.thread_pool import ThreadPool
from gnssrx.receiver.tracking.batch import CHUNK_LIMIT, PROGRESS_LENGTH, run_tasks
from gnssrx.receiver.tracking.batch_state import (
    GROUP_DTYPE,
    PERIOD_DTYPE,
    PERIOD_PADDING,
    SEGMENT_DTYPE,
    STATE_DTYPE,
    SharedState,
    Workspace,
    plan_group,
)
from gnssrx.receiver.tracking.channel_pool import ChannelPool
from gnssrx.receiver.tracking.correlator import MAX_LAG_COUNT, PIECE_DTYPE

_MAX_RESIDUAL_DOPPLER_HZ = 7e3  # one weight per run loses 0.012 dB there
_BACKOFF_S = 5e-5


class Tracker:
    """Tracks the channels of `pool` through consecutive chunks, of which only the last may be short."""

    def __init__(
        self, pool: ChannelPool, description: SampleMetadata, threads: ThreadPool, start_s: float = 0.0
    ) -> None:
        self.pool, self.description, self._threads = pool, description, threads
        self.next_sample, self.mixer_doppler_hz = 0, 0.0
        rate_hz, sizes = description.rate_hz, compute_block_sizes(description.rate_hz)
        samples_per_chip = rate_hz / min(signal.chip_rate_hz for signal in pool.signals)
        plans = [plan_group(period_s, samples_per_chip, rate_hz, sizes.chunk_samples) for period_s in pool.periods_s]
        groups = np.array(plans, GROUP_DTYPE)
        task_count = int((groups["slice_count"] * groups["split_count"]).max())
        slot_count, tap_count = pool.replicas.taps.shape
        self._state = np.zeros(1, STATE_DTYPE)
        self._state[["rate_hz", "start_s", "span_samples", "chunk_samples"]] = rate_hz, start_s, *sizes
        self._state[["tap_stride", "lag_stride"]] = task_count * LANES, tap_count * task_count * LANES
        self._shared = SharedState(
            self._state,
            groups,
            pool.channels,
            pool.replicas,
            pool.autocorrelations,
            allocate_aligned((slot_count * MAX_LAG_COUNT * tap_count * task_count * SEGMENT_COUNT,), np.complex64),
            np.zeros(task_count * SEGMENT_COUNT, SEGMENT_DTYPE),
            pool.rows,
        )
        row_count = int(groups["slice_count"].max()) * SEGMENT_COUNT
        self._workspaces = [
            Workspace(
                allocate_tile_buffers(int(groups["tile_columns"].max()), math.ceil(samples_per_chip) + 4),
                allocate_aligned((slot_count * MAX_LAG_COUNT * SEGMENT_COUNT,), PIECE_DTYPE),
                allocate_aligned((tap_count, row_count + 2 * PERIOD_PADDING), np.complex64),
                allocate_aligned((2, row_count), np.complex64),
                np.zeros(row_count, PERIOD_DTYPE),
                pool.channels[:1].copy(),
            )
            for _ in range(min(threads.count, task_count))
        ]
        self._workers: list[Future[None] | None] = [None] * (len(self._workspaces) - 1)
        self.set_description(description)

    def set_description(self, description: SampleMetadata) -> None:
        """Adopt another IF or spectral inversion, while no channel is locked."""
        self.description = description
        self._state[["if_hz", "dc", "dc_variant"]] = description.if_hz, 0, -1
        self._tune_mixer(0.0)

    def _tune_mixer(self, doppler_hz: float) -> None:
        groups, mixer_hz = self._shared.groups, self.description.if_hz + doppler_hz
        column_count = int((groups["split_count"] * groups["split_columns"]).max()) + SEGMENT_COUNT
        self.mixer_doppler_hz, self._state["mixer_hz"] = doppler_hz, mixer_hz
        self._carrier = generate_carrier(mixer_hz, self.description.rate_hz, column_count)

    def follow_common_doppler(self) -> None:
        """Mix off an oscillator's offset before the sums, since the carrier must be nearly constant within a run."""
        pool = self.pool
        residuals_hz = pool.channels["doppler_hz"][pool.active_slots] - self.mixer_doppler_hz
        if not len(residuals_hz) or abs(residuals_hz).max() < _MAX_RESIDUAL_DOPPLER_HZ:
            return
        if step_hz := round(float(residuals_hz.min() + residuals_hz.max()) / 2, -3):
            self._tune_mixer(self.mixer_doppler_hz + step_hz)
            middles_s = pool.channels["start_sample"] / self.description.rate_hz + pool.channels["period_s"] / 2
            pool.replicas.taps["pending"] *= np.exp(-2j * np.pi * step_hz * middles_s)[:, None]

    def start_chunks(self, chunks: Sequence[Samples]) -> None:
        """Start the other threads on `chunks`. Only `finish_chunks` may touch the channels or rows after this."""
        self._chunks, self._progress = chunks, np.zeros(PROGRESS_LENGTH, np.int64)
        self._progress[CHUNK_LIMIT] = len(chunks)
        self._levels = np.zeros((len(chunks), SPANS_PER_CHUNK, 3))
        records = describe_chunks(chunks, bool(self.description.conjugate))
        arguments = records, self.next_sample, self._carrier, self.pool.active_slots, self._levels, self._progress
        self._jobs = [(arguments, chunks)]
        for index, worker in enumerate(self._workers):
            if worker:  # it has no task left, but may not have noticed yet
                worker.cancel()
            self._workers[index] = self._threads.submit(self._work, index + 1, self._jobs)

    def finish_chunks(self) -> NDArray[np.float64]:
        """Join the work. Return each span's energy, sample count and gap count, for each chunk that was tracked.

        That is all of them, unless a channel needs a review earlier.
        """
        self._work(0, self._jobs)
        self._jobs.clear()  # a cancelled call stays queued behind a long search, and must not keep the samples
        chunk_count = int(self._progress[CHUNK_LIMIT])
        self.next_sample += sum(map(len, self._chunks[:chunk_count]))
        self._chunks = ()
        return self._levels[:chunk_count]

    def track_chunk(self, samples: Samples) -> None:
        self.follow_common_doppler()
        self.start_chunks([samples])
        self.finish_chunks()

    def _work(self, thread_index: int, jobs: list[tuple[tuple[Any, ...], Sequence[Samples]]]) -> None:
        """A job's chunks keep the samples alive, since the kernel has only their addresses."""
        for arguments, _chunks in jobs:
            while not run_tasks(self._shared, self._workspaces[thread_index], *arguments):
                time.sleep(_BACKOFF_S)
