"""Detection of the separator of delimited text, from the names that a line is expected to hold."""

import csv
import re
from collections.abc import Collection
from typing import NamedTuple

SEPARATORS = ",;\t| "


class SplitLine(NamedTuple):
    match_score: float
    separator: str
    names: list[str]


def normalise_column_name(text: object) -> str:
    """Return the canonical spelling of a column name: `Time (s)` becomes `time_s`."""
    return re.sub(r"[\W_]+", "_", str(text).casefold()).strip("_")


def detect_separator(line: bytes, expected_names: Collection[str]) -> SplitLine:
    """Split `line` at the separator that yields most of `expected_names`, which are normalised column names."""
    text = line.decode("utf-8-sig", "replace").strip("\r\n")[: csv.field_size_limit()]

    def split_line(separator: str) -> SplitLine:
        names = [normalise_column_name(cell) for cell in next(csv.reader([text], delimiter=separator), [])]
        # A title may hold the same words, so spaces win only where no other separator does as well.
        return SplitLine(len(set(names).intersection(expected_names)) - (separator == " ") / 2, separator, names)

    return max(map(split_line, SEPARATORS), key=lambda split: split.match_score)
