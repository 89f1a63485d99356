"""The coherent mean and the mean power of each correlator tap over windows of time."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gnssrx.core.tracks import Tracks
from gnssrx.navigation.messages.symbol_sync import find_symbols
from gnssrx.receiver.signal_quality import (
    WindowSums,
    compute_window_index,
    compute_window_start_s,
    merge_sums,
    sum_by_window,
)
from gnssrx.signals.registry import get_signal

TAP_PARTS = ("i", "q", "power")
TAP_COLUMN_PATTERN = re.compile(rf"tap_(?:{'|'.join(TAP_PARTS)}):(?P<offset>.+)")


class TapMeanAccumulator:
    """Keeps only per-window sums, so that memory does not grow with the row count."""

    def __init__(self, step_s: float) -> None:
        self._step_s = step_s
        self._sums: dict[str, list[WindowSums]] = defaultdict(list)
        self._offsets_chips: list[float] = []

    def process_block(self, block: Tracks) -> None:
        self._offsets_chips = block.tap_offsets_chips.tolist()
        prompt_index = int(np.abs(block.tap_offsets_chips).argmin())
        for name, rows in block.satellites.items():
            if len(rows["time_s"]):
                taps = wipe_off_symbols(rows["taps"], prompt_index, get_signal(name).symbol_periods).T
                terms = [np.ones(taps.shape[1]), *taps.real, *taps.imag, *(taps.real**2 + taps.imag**2)]
                self._sums[name].append(sum_by_window(compute_window_index(rows["time_s"], self._step_s), terms))

    def add_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with columns such as "tap_power:0.5", matched by its `time_s` and `satellite`."""
        columns = [f"tap_{part}:{offset!r}" for part in TAP_PARTS for offset in self._offsets_chips]
        means = []
        for name, parts in self._sums.items():
            windows, totals = merge_sums(parts)
            part = pd.DataFrame((totals[1:] / totals[0]).T, columns=columns, dtype=np.float32)
            means.append(part.assign(time_s=compute_window_start_s(windows, self._step_s), satellite=name))
        return table.merge(pd.concat(means), "left", ["time_s", "satellite"]) if means else table


def wipe_off_symbols(taps: NDArray[Any], prompt_index: int, symbol_periods: int) -> NDArray[Any]:
    """Multiply `taps[row, tap]` by the sign of each symbol, decided over its `symbol_periods` rows of the prompt.

    With one period per symbol, as on Galileo E1, this also removes the secondary code of a pilot.
    """
    in_phase = np.nan_to_num(taps[:, prompt_index].real)
    if symbol_periods > 1:
        whole_starts = find_symbols(in_phase, symbol_periods)[0]
        starts = np.union1d([0], [*whole_starts, *(whole_starts[-1:] + symbol_periods)]).astype(np.intp)
        starts = starts[starts < len(taps)]
        in_phase = np.repeat(np.add.reduceat(in_phase, starts), np.diff(starts, append=len(taps)))
    return np.where(in_phase[:, None] < 0, -taps, taps)
