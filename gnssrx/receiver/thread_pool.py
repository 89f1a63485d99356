"""The receiver's threads: the caller's own, and `count - 1` others."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor


class ThreadPool(ThreadPoolExecutor):
    """Threads start on first use, so a pool of one thread never has one of its own."""

    def __init__(self, count: int) -> None:
        super().__init__(max(count - 1, 1))
        self.count = count

    def run_in_background[Result, **Arguments](
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        """Like `submit`, but a pool of one thread runs `function` at once."""
        if self.count > 1:
            return self.submit(function, *args, **kwargs)
        future: Future[Result] = Future()
        future.set_result(function(*args, **kwargs))
        return future

    def map_in_parallel[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], *, stops_at_result: bool = False
    ) -> list[Result]:
        """Return `function` of each item, in order. The calling thread takes part, and waits for no idle thread.

        With `stops_at_result`, no further item is started once one has returned something other than None.
        """
        results: dict[int, Result] = {}
        indices, lock, stopped = iter(range(len(items))), threading.Lock(), threading.Event()

        def get_next_index() -> int | None:
            with lock:
                return None if stopped.is_set() else next(indices, None)

        def work() -> None:
            try:
                for index in iter(get_next_index, None):
                    results[index] = function(items[index])
                    if stops_at_result and results[index] is not None:
                        break
            finally:
                stopped.set()

        futures = [self.submit(work) for _ in range(min(self.count, len(items)) - 1)]
        work()
        for future in futures:
            if not future.cancel():
                future.result()
        items = ()  # a cancelled call stays queued behind a long task, and must keep neither items nor results
        return [results.pop(index) for index in range(len(results))]

    def find_in_parallel[Item, Result](
        self, function: Callable[[Item], Result | None], items: Sequence[Item]
    ) -> Result | None:
        """Return the first result other than None, in the order of `items`."""
        results = self.map_in_parallel(function, items, stops_at_result=True)
        return next((result for result in results if result is not None), None)


SINGLE_THREAD = ThreadPool(1)
