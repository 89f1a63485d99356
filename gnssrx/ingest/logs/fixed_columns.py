"""Text in fixed columns, parsed for many lines at once."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SPACE, ZERO = np.uint8(ord(" ")), np.uint8(ord("0"))
FIELD_WIDTH, POINT_INDEX = 14, 10
"""The width of an F14.3 field, and the index of its decimal point."""
_PAIR_WEIGHTS = np.array([1e11, 1e9, 1e7, 1e5, 1e3, 1e2, 1])  # In thousandths. The sixth pair starts with the point.


class Lines:
    """The lines of `text` that end in a line feed."""

    def __init__(self, text: bytes) -> None:
        self.text = text.ljust(FIELD_WIDTH)
        self._bytes = np.frombuffer(self.text, np.uint8)
        edges = np.append(-1, np.flatnonzero(self._bytes == ord("\n")))
        self.starts, self.lengths = edges + 1, np.diff(edges) - 1

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, line: int) -> str:
        start = int(self.starts[line])
        return self.text[start : start + int(self.lengths[line])].decode("latin-1")

    def get_characters(self, lines: Any, column: Any) -> NDArray[np.uint8]:
        """Return the character at `column` of each of `lines`, or a space beyond its end."""
        characters = self._bytes.take(self.starts[lines] + column, mode="clip")
        return np.where(column < self.lengths[lines], characters, SPACE)

    def parse_numbers(self, lines: NDArray[np.int64], column: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return F14.3 fields, NaN where blank or zero, and which of them are neither blank nor a number."""
        lengths = self.lengths[lines]
        is_whole = lengths >= column + FIELD_WIDTH
        offsets = np.where(is_whole, self.starts[lines] + column, 0)
        cells = sliding_window_view(self._bytes, FIELD_WIDTH)[offsets].T.copy()
        digits = cells - ZERO
        is_digit, is_blank, is_minus = digits < 10, cells == SPACE, cells[:POINT_INDEX] == ord("-")
        # Blanks and a sign may only follow a blank.
        is_prefix = is_blank[:POINT_INDEX] | is_minus
        is_prefix[1:] &= is_blank[: POINT_INDEX - 1]
        is_number = (is_prefix | is_digit[:POINT_INDEX]).all(axis=0) & is_digit[POINT_INDEX + 1 :].all(axis=0)
        is_number &= is_whole & (cells[POINT_INDEX] == ord("."))
        digits *= is_digit
        pairs = digits[::2] * np.uint8(10) + digits[1::2]
        value = _PAIR_WEIGHTS @ pairs.astype(np.float64)
        value = np.where(is_number & (value > 0), np.where(is_minus.any(axis=0), -value, value) / 1000, np.nan)
        is_invalid = is_whole & ~is_number & ~is_blank.all(axis=0)
        partial = np.flatnonzero(~is_whole & (lengths > column))
        is_invalid[partial] = self.get_characters(lines[partial], lengths[partial] - 1) != SPACE
        return value, is_invalid
