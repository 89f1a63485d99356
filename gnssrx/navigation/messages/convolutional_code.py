"""Galileo's convolutional code: rate 1/2, constraint length 7, generators 171 and 133 (octal), the second inverted."""

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel

_MEMORY_BITS = 6
_STATE_COUNT = 1 << _MEMORY_BITS
# The two output symbols for each content of the shift register, whose top bit is the newest.
_OUTPUT_SYMBOLS = np.bitwise_count(np.arange(2 * _STATE_COUNT)[:, None] & [0o171, 0o133]) & 1 ^ np.array(
    [0, 1], np.uint8
)


def encode_convolutional(bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return two symbols for each bit in each row of `bits`, starting from the zero state."""
    padded = np.pad(bits, ((0, 0), (_MEMORY_BITS, 0)))
    register = np.lib.stride_tricks.sliding_window_view(padded, _MEMORY_BITS + 1, axis=1) @ (1 << np.arange(7))
    return np.asarray(_OUTPUT_SYMBOLS[register].reshape(len(bits), -1))


def decode_viterbi(soft_symbols: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Return the most likely bits for each row of `soft_symbols`, which are positive for a symbol of 0.

    Each row starts and ends in the zero state, so its last six bits are the tail.
    """
    bits = np.empty((len(soft_symbols), soft_symbols.shape[1] // 2), np.uint8)
    _run_viterbi(np.ascontiguousarray(soft_symbols, np.float32), 1 - 2 * _OUTPUT_SYMBOLS.astype(np.float32), bits)
    return bits


@kernel
def _run_viterbi(soft_symbols: NDArray[np.float32], signs: NDArray[np.float32], bits: NDArray[np.uint8]) -> None:
    decisions = np.empty((bits.shape[1], _STATE_COUNT), np.uint8)
    metrics, next_metrics = np.empty(_STATE_COUNT), np.empty(_STATE_COUNT)
    for row in range(len(bits)):
        for state in range(_STATE_COUNT):
            metrics[state] = -1e300 if state else 0.0
        for step in range(bits.shape[1]):
            first, second = soft_symbols[row, 2 * step], soft_symbols[row, 2 * step + 1]
            for state in range(_STATE_COUNT):
                # Both generators tap the oldest bit, so the two branches into a state have opposite metrics.
                branch = signs[2 * state, 0] * first + signs[2 * state, 1] * second
                from_zero = metrics[2 * state % _STATE_COUNT] + branch
                from_one = metrics[2 * state % _STATE_COUNT + 1] - branch
                decisions[step, state] = from_one > from_zero
                next_metrics[state] = max(from_zero, from_one)
            metrics, next_metrics = next_metrics, metrics
        state = 0
        for step in range(bits.shape[1] - 1, -1, -1):
            bits[row, step] = state >> _MEMORY_BITS - 1
            state = 2 * state % _STATE_COUNT + (1 if decisions[step, state] else 0)
