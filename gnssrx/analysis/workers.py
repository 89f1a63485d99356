"""Run independent jobs on local processes, a Dask cluster or the caller's executor."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, as_completed
from dataclasses import dataclass
from typing import Any

from joblib.externals import loky

from gnssrx.core.errors import GnssrxError

type Jobs[Key, Result] = Mapping[Key, Callable[[], Result]]

_MAX_WORKER_COUNT = 1024
_CONNECT_TIMEOUT_S = 10
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class WorkerPool:
    """Where jobs run: on `workers` local cores (by default all), on a Dask `scheduler`, or on an `executor`."""

    workers: int | None = None
    scheduler: str | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if len(given := [f"`{name}`" for name, value in vars(self).items() if value is not None]) > 1:
            raise GnssrxError(f"{' and '.join(given)} are mutually exclusive: a cluster has its own workers.")
        if self.workers is not None and self.workers not in range(1, _MAX_WORKER_COUNT + 1):
            raise GnssrxError(f"Invalid workers={self.workers!r}: expected 1 to {_MAX_WORKER_COUNT}.")

    def get_threads_per_job(self, job_count: int) -> int:
        """Return more than 1 only if `job_count` jobs would leave local cores idle."""
        return 1 if self.scheduler or self.executor else max(1, self._core_count // max(job_count, 1))

    def run_jobs[Key, Result](self, jobs: Jobs[Key, Result]) -> Iterator[tuple[Key, Result | BaseException]]:
        """Yield the key of each of `jobs` with its result or exception, in order of completion."""
        if self.executor:
            yield from _run_on_executor(self.executor, jobs)
        elif self.scheduler and jobs:
            with _connect_to_cluster(self.scheduler) as executor:
                yield from _run_on_executor(executor, jobs)
        else:
            yield from _run_locally(dict(jobs), self._core_count)

    @property
    def _core_count(self) -> int:
        return int(self.workers or loky.cpu_count())


def _run_on_executor[Key, Result](executor: Executor, jobs: Jobs[Key, Result]) -> Iterator[tuple[Key, Any]]:
    futures = {}
    for key, job in jobs.items():
        try:
            futures[executor.submit(job)] = key
        except BrokenExecutor as error:
            yield key, error
    for future in as_completed(futures):
        if future.cancelled():
            yield futures.pop(future), GnssrxError("the job was cancelled. Run again to resume.")
        else:
            yield futures.pop(future), future.exception() or future.result()


def _run_locally[Key, Result](jobs: dict[Key, Callable[[], Result]], core_count: int) -> Iterator[tuple[Key, Any]]:
    """A terminated worker breaks its pool, so the jobs that were running are then retried one at a time."""
    while jobs:
        is_single_job = len(jobs) == 1
        worker_end, parent_end = multiprocessing.Pipe(duplex=False)
        # Unlike the standard library's pool, loky does not import the caller's script in each process.
        pool = loky.ProcessPoolExecutor(
            min(core_count, len(jobs)),
            initializer=_exit_with_parent,
            initargs=(worker_end,),
            env=_SINGLE_THREAD_ENVIRONMENT,
        )
        try:
            for key, outcome in _run_on_executor(pool, dict(jobs)):
                if is_single_job and isinstance(outcome, BrokenExecutor):
                    outcome = GnssrxError("its process terminated, possibly out of memory. Retry with workers=1.")
                if not isinstance(outcome, BrokenExecutor):
                    del jobs[key]
                    yield key, outcome
        finally:
            pool.shutdown(kill_workers=True)
            parent_end.close()
        for key in list(jobs)[:core_count]:
            yield from _run_locally({key: jobs.pop(key)}, 1)


def _exit_with_parent(pipe: Any) -> None:
    """End this worker when the other end of `pipe` closes, as it does if the parent is killed."""

    def wait_for_close() -> None:
        with contextlib.suppress(EOFError, OSError):
            pipe.recv_bytes()
        os._exit(1)

    threading.Thread(target=wait_for_close, daemon=True).start()


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise GnssrxError("`scheduler` requires Dask. Install it with: pip install 'gnssrx[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GnssrxError(f"Invalid scheduler={address!r}: no Dask scheduler responds ({error!s:.100}).") from None
    with client:
        yield client.get_executor(pure=False)
