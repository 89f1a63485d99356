"""Compiled loops that convert stored samples. Each fills all of `out`; the caller sizes the input to match."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel, kernel

_TILE_FRAMES = 1024  # frames are read once per table, so a tile must stay in the L1 cache


@kernel
def look_up_bytes(raw: NDArray[np.uint8], stride: int, table: NDArray[Any], out: NDArray[Any]) -> None:
    """Write one table entry, which may hold several values, for every `stride`-th byte."""
    for n in range(out.size):
        out[n] = table[raw[np.uint64(n * stride)]]  # an unsigned index avoids the check for a negative one


@kernel
def look_up_pairs(
    raw: NDArray[np.uint8], frame_bytes: int, plan: NDArray[Any], mask: int, tables: NDArray[Any], out: NDArray[Any]
) -> None:
    """Write one entry per frame and row of `plan`: the offsets of two bytes, their shift, and a table's offset."""
    frame_count = out.size // len(plan)
    for first in range(0, frame_count, _TILE_FRAMES):
        for row in range(len(plan)):
            low, high, shift, table = plan[row, 0], plan[row, 1], plan[row, 2], plan[row, 3]
            for frame in range(first, min(first + _TILE_FRAMES, frame_count)):
                start = np.uint64(frame * frame_bytes)
                pair = np.uint64(raw[start + high]) << np.uint64(8) | np.uint64(raw[start + low])
                out[np.uint64(frame * len(plan) + row)] = tables[table + (pair >> shift & np.uint64(mask))]


@inner_kernel
def _decode_field_pair(word: np.uint32, coding: tuple[Any, ...]) -> np.uint32:
    first_shift, second_shift, mask, sign_mask, step, lowest = coding
    first = (np.uint32(word >> (first_shift & 31)) & mask ^ sign_mask) * step + lowest
    second = (np.uint32(word >> (second_shift & 31)) & mask ^ sign_mask) * step + lowest
    return np.uint32(first & 0xFFFF | second << 16)


@kernel
def unpack_field_pairs(
    raw: NDArray[np.uint8], byte_shifts: NDArray[np.int32], coding: NDArray[np.int32], out: NDArray[np.uint32]
) -> None:
    """Write two int16 values per word of 3 or 4 bytes. Each loop has a constant stride, so LLVM vectorises it.

    `coding` holds both fields' shifts, their mask, the XOR mask that gives offset binary, the step and the minimum.
    """
    scalars = (coding[0], coding[1], coding[2], coding[3], coding[4], coding[5])
    a, b, c, d = 1 << byte_shifts[0], 1 << byte_shifts[1], 1 << byte_shifts[2], 1 << byte_shifts[-1]
    if len(byte_shifts) == 3:
        for n in range(out.size):
            word = raw[3 * n] * a + raw[3 * n + 1] * b + raw[3 * n + 2] * c
            out[n] = _decode_field_pair(np.uint32(word), scalars)
    else:
        for n in range(out.size):
            word = raw[4 * n] * a + raw[4 * n + 1] * b + raw[4 * n + 2] * c + raw[4 * n + 3] * d
            out[n] = _decode_field_pair(np.uint32(word), scalars)


@kernel
def widen_int24(raw: NDArray[np.uint8], out: NDArray[Any]) -> None:
    """Convert little-endian 24-bit integers to float32."""
    for n in range(out.size):
        out[n] = np.int32(
            np.int64(np.int8(raw[3 * n + 2])) << 16 | np.int64(raw[3 * n + 1]) << 8 | np.int64(raw[3 * n])
        )
