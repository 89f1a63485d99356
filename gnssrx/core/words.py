"""Decode the integer and floating-point words of a recording."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def get_value_dtype(word: np.dtype[Any]) -> np.dtype[Any]:
    """Return the decoded type: 8-bit words are unchanged, 16-bit ones become int16, and wider ones float32."""
    return {1: word, 2: np.dtype(np.int16)}.get(word.itemsize, np.dtype(np.float32))


def get_unsigned_offset(word: np.dtype[Any]) -> int:
    """Return the offset that centres a wide unsigned word, since int16 and float32 cannot hold its range."""
    return 1 << (8 * word.itemsize - 1) if word.kind == "u" and word.itemsize > 1 else 0


def read_words(words: NDArray[Any], out: NDArray[Any]) -> None:
    """Fill `out` with the values of words of any width and byte order."""
    if offset := get_unsigned_offset(words.dtype):
        words = (words ^ offset).view(f"i{words.itemsize}")
    with np.errstate(over="ignore", invalid="ignore"):  # corrupt floats become infinite, which the receiver handles
        np.copyto(out, words, casting="unsafe")
