"""Counting and reporting the input that a reader skips."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_POSITIONS_SHOWN = 5


class SkippedInput:
    """Accumulates skipped spans in constant memory. `description` names the items, and `unit` their positions."""

    def __init__(self, source: str, description: str, unit: str) -> None:
        self.source, self.description, self.unit = source, description, unit
        self.item_count = 0
        self._positions: list[int] = []
        self._span_count, self._last_end = 0, -1

    def add(self, starts: ArrayLike, ends: ArrayLike | None = None, item_count: int | None = None) -> None:
        """Add ascending positions, or spans from `starts` to `ends`, of which adjacent ones are merged."""
        first = np.asarray(starts, np.int64)
        if not len(first):
            return
        self.item_count += len(first) if item_count is None else item_count
        if ends is not None:
            last = np.append(self._last_end, ends)
            first, self._last_end = first[first != last[:-1]], int(last[-1])
        self._span_count += len(first)
        self._positions += first[: _MAX_POSITIONS_SHOWN - len(self._positions)].tolist()

    def report(self, level: int = logging.WARNING) -> None:
        """Log one message, such as "x.obs: skipped 2 unreadable lines, at line 70, 81.", if anything was skipped."""
        if self.item_count:
            hidden_count = self._span_count - len(self._positions)
            positions = ", ".join(map(str, self._positions)) + (f" and {hidden_count} more" if hidden_count else "")
            message = f"{self.source}: skipped {self.item_count} {self.description}, at {self.unit} {positions}."
            logging.getLogger(__name__).log(level, "%s", message)


def warn_skipped(
    source: str, description: str, unit: str, positions: Sequence[int] | NDArray[Any], item_count: int | None = None
) -> None:
    """Warn once about `positions`. `item_count` defaults to one per position."""
    skipped = SkippedInput(source, description, unit)
    skipped.add(positions, item_count=item_count)
    skipped.report()
