"""Symbol (bit) synchronisation of stored prompt correlator values."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_BLOCK_SYMBOL_COUNT = 50
_WINDOW_BLOCK_COUNT = 5


def find_symbols(in_phase: NDArray[Any], symbol_periods: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the first row and the soft value, which is the sum over its rows, of each complete data symbol.

    The symbol edge is the offset that maximises the magnitude of the sums. It is estimated for every 50 symbols from
    the surrounding 250, because a spoofer can move it.

    Args:
        in_phase: The real part of the prompt correlator in consecutive code periods.
        symbol_periods: Code periods per data symbol.
    """
    cumulative = np.concatenate([[0], np.cumsum(in_phase, dtype=np.float64)])
    sums = cumulative[symbol_periods:] - cumulative[:-symbol_periods]
    if symbol_periods == 1 or not len(sums):
        return np.arange(len(sums)), sums
    symbol_count = len(sums) // symbol_periods
    magnitude = np.zeros((symbol_count // _BLOCK_SYMBOL_COUNT + 1, _BLOCK_SYMBOL_COUNT, symbol_periods))
    magnitude.reshape(-1)[: symbol_count * symbol_periods] = np.abs(sums[: symbol_count * symbol_periods])
    by_block = np.pad(magnitude.sum(axis=1), ((_WINDOW_BLOCK_COUNT // 2,) * 2, (0, 0)))
    edge = sliding_window_view(by_block, _WINDOW_BLOCK_COUNT, axis=0).sum(axis=-1).argmax(axis=1)
    rows = np.repeat(edge, _BLOCK_SYMBOL_COUNT) + symbol_periods * np.arange(len(edge) * _BLOCK_SYMBOL_COUNT)
    rows = rows[rows < len(sums)]
    return rows, sums[rows]
