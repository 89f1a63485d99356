"""Cycle slips, from the lock time that receivers report with each carrier phase."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SLIP, HALF_CYCLE = 1, 2
"""Bits of `loss_of_lock`, as in the RINEX loss-of-lock indicator."""


class ChannelHistory:
    """Stores the latest value of each satellite and signal, across chunks."""

    def __init__(self) -> None:
        self._latest: dict[int, float] = {}

    def exchange_values(self, satellite: NDArray[Any], signal: NDArray[Any], value: NDArray[Any]) -> NDArray[Any]:
        """Store `value`, whose rows are in order of time, and return each row's predecessor, or NaN for none."""
        channel = satellite.astype(np.int64) << 16 | signal
        order = np.argsort(channel, kind="stable")
        channel, ordered = channel[order], value[order].astype(np.float64)
        is_first = np.diff(channel, prepend=-1) != 0
        channels = channel[is_first].tolist()
        shifted, previous = np.roll(ordered, 1), np.empty(len(order))
        shifted[is_first] = [self._latest.get(code, np.nan) for code in channels]
        self._latest.update(zip(channels, ordered[np.roll(is_first, -1)].tolist(), strict=True))
        previous[order] = shifted
        return previous

    def find_lock_resets(self, satellite: NDArray[Any], signal: NDArray[Any], lock_time: NDArray[Any]) -> NDArray[Any]:
        """Return where `lock_time`, in any monotonic unit, is zero or below the channel's previous one."""
        return np.asarray((lock_time < self.exchange_values(satellite, signal, lock_time)) | (lock_time == 0))
