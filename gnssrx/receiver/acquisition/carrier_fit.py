"""Estimate the frequency and the signs of a sequence of prompts of about a millisecond each."""

import functools

import numpy as np
from numpy.typing import NDArray

from gnssrx.signals.signal import Signal

_PILOT_FFT_LENGTH = 1024
_MIN_LONG_SYMBOL_PARTS = 10


def count_unbroken_prompts(prompts: NDArray[np.complexfloating]) -> int:
    """Return all of them, unless a clear signal ends early. Front ends often drop samples just after they start."""
    running = np.cumsum(abs(prompts).astype(float) ** 2)
    counts = np.arange(2, len(prompts) - 3)
    if not len(counts):
        return len(prompts)
    before, after = running[counts - 1] / counts, (running[-1] - running[counts - 1]) / (len(prompts) - counts)
    best = np.argmax((before - after) * np.sqrt(counts * (len(prompts) - counts)))
    return int(counts[best]) if before[best] > 6 * after[best] else len(prompts)


def fit_carrier(
    prompts: NDArray[np.complex64], signal: Signal, part_count: int, *, is_tracked: bool = False
) -> tuple[float, NDArray[np.floating], float]:
    """Return the frequency in cycles per prompt and the signs that maximise the sum of `prompts`.

    There are `part_count` prompts per code period. The third value is the number of sign patterns that were possible.
    If `is_tracked`, the frequency is known to be near zero.
    """
    if signal.has_pilot:
        code, periods = np.array(signal.secondary_code or [1], np.float32), np.arange(len(prompts)) // part_count
        signs = code.take(np.arange(len(code))[:, None] + periods, mode="wrap")
        magnitudes = abs(np.fft.fft(prompts * signs, _PILOT_FFT_LENGTH))
        if is_tracked:
            magnitudes[:, _PILOT_FFT_LENGTH // 64 : -_PILOT_FFT_LENGTH // 64] = 0
        shift, line = divmod(int(magnitudes.argmax()), _PILOT_FFT_LENGTH)
        return (line / _PILOT_FFT_LENGTH + 0.5) % 1 - 0.5, signs[shift], len(code)

    # Long symbols show the frequency by their energy. Short ones need the sum of squares too, on a finer grid.
    symbol_parts = part_count * (1 if signal.secondary_code else signal.symbol_periods)
    is_long = symbol_parts >= _MIN_LONG_SYMBOL_PARTS
    bounds, lengths = _get_symbol_bounds(len(prompts), symbol_parts, part_count)
    frequencies, phasors = _get_trial_phasors(
        len(prompts), *((0.0, 1) if is_tracked else (0.5, 100 if is_long else 400))
    )
    symbols = _sum_symbols(prompts * phasors, bounds) * lengths**-0.5
    scores = (symbols.real**2 + symbols.imag**2).sum(axis=2)
    trial, edge = divmod(int((scores if is_long else scores + abs((symbols**2).sum(axis=2))).argmax()), len(bounds))
    # Squaring removes the signs, so that the whole sequence determines the frequency.
    offsets, fine_phasors = _get_trial_phasors(len(prompts), 0.015, 60)
    symbols = _sum_symbols(prompts * phasors[trial] * fine_phasors, bounds[edge]) * lengths[edge] ** -0.5
    squares = (symbols**2).sum(axis=1)
    best = abs(squares).argmax()
    signs = np.where((symbols[best] * np.sqrt(squares[best]).conjugate()).real < 0, -1.0, 1.0)
    return float(frequencies[trial] + offsets[best]), signs.repeat(np.diff(bounds[edge])), 2.0 ** (len(signs) - 1)


@functools.lru_cache(16)
def _get_trial_phasors(length: int, limit: float, count: int) -> tuple[NDArray[np.float64], NDArray[np.complex64]]:
    frequencies = np.linspace(-limit, limit, count, endpoint=False)
    return frequencies, np.exp(-2j * np.pi * frequencies[:, None] * np.arange(length)).astype(np.complex64)


@functools.lru_cache(16)
def _get_symbol_bounds(length: int, symbol_parts: int, step: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the index at which each symbol starts, for each position of the first edge, and the symbols' lengths."""
    starts = np.arange(0, length + 2 * symbol_parts, symbol_parts)
    bounds = (starts - np.arange(0, symbol_parts, step)[:, None]).clip(0, length)
    return bounds, np.diff(bounds).clip(1).astype(np.float32)


def _sum_symbols(rows: NDArray[np.complex64], bounds: NDArray[np.int64]) -> NDArray[np.complex64]:
    running = np.cumulative_sum(rows, axis=1, include_initial=True)
    return np.diff(running[:, bounds])
