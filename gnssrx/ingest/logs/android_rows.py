"""The rows of one type from a GnssLogger text file or a decimeter-challenge CSV, as numeric columns."""

import codecs
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gnssrx.ingest.logs.record import Integers
from gnssrx.ingest.separators import detect_separator, normalise_column_name
from gnssrx.navigation.gps_time import Floats

_NUMBER = r"^[-+]?(\d{1,40}\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"
_INTEGER = r"^-?(\d{1,18}|[1-8]\d{18})$"
_SPREADSHEET_NUMBER = r"^ *-?\d([.,]\d{1,5})?E\+\d\d *$"  # As in -1.38343E+18.
_STATUS_DECIMAL_COLUMNS = ["cn0dbhz", "azimuthdegrees", "elevationdegrees"]


def match_lines(lines: Any, pattern: str) -> NDArray[np.bool_]:
    return np.array(pc.match_substring_regex(lines, pattern, ignore_case=True))


@dataclass
class RowFormat:
    """The columns that a header line names, and what the rows so far have shown."""

    row_type: str
    names: list[str]
    separator: str | None = None
    first_field_count: int | None = None
    """Some versions write more or fewer fields than they name, so the first row's count is accepted as well."""

    def split_rows(self, lines: Any, line_numbers: Integers, unreadable: list[Integers]) -> Rows:
        """Split `lines` into fields. Rows of the wrong length are listed in `unreadable`."""
        lines = pc.replace_substring(pc.replace_substring(lines, '"', ""), "\u2212", "-")
        self.separator = self.separator or detect_separator(lines[0].as_py(), [self.row_type]).separator
        lines = self._join_decimal_commas(lines)
        fields = pc.split_pattern(lines.view(pa.large_string()), self.separator)
        offsets = fields.offsets.to_numpy()
        counts = np.diff(offsets)
        self.first_field_count = self.first_field_count or int(counts[0])
        is_whole = (counts == len(self.names)) | (counts == self.first_field_count)
        unreadable.append(line_numbers[~is_whole])
        return Rows(self.names, fields.values, offsets[:-1], counts, line_numbers, unreadable).take(is_whole)

    def _join_decimal_commas(self, lines: Any) -> Any:
        """Some versions format three Status fields in the phone's locale, as in 21,10 for 21.10."""
        before = self.names.index("cn0dbhz") if self.row_type == "status" and "cn0dbhz" in self.names else 0
        if self.separator != "," or self.names[before : before + 3] != _STATUS_DECIMAL_COLUMNS:
            return lines
        after = len(self.names) - before - 3
        pattern = rf"^((?:[^,]*,){{{before}}}\d+),(\d+,-?\d+),(\d+,-?\d+),(\d+(?:,[^,]*){{{after}}})$"
        if pc.any(pc.equal(pc.count_substring(lines, ","), len(self.names) + 2)).as_py():
            return pc.replace_substring_regex(lines, pattern, r"\1.\2.\3.\4")
        return lines


def parse_header_line(line: bytes) -> RowFormat | None:
    """Return the format that "# Raw,..." declares, or that the header of a plain table of Raw rows does."""
    line = line.removeprefix(codecs.BOM_UTF8)
    if match := re.match(rb'"?#+ *(\w+)"? *[,;\t]', line):
        row_type = match[1].decode().lower()
        return RowFormat(row_type, detect_separator(line, [row_type]).names)
    score, separator, names = detect_separator(line, ("cn0dbhz", "timenanos"))
    return RowFormat("table", names, separator, len(names)) if score == 2 else None


@dataclass(frozen=True)
class Rows:
    """Columns by name, in any letter case. A column that the file lacks is empty. Bad cells go to `unreadable`."""

    names: list[str]
    fields: Any
    first_field: Integers
    field_count: Integers
    line: Integers
    unreadable: list[Integers]

    def __len__(self) -> int:
        return len(self.line)

    def __contains__(self, name: str) -> bool:
        return normalise_column_name(name) in self.names

    def take(self, rows: Any) -> Rows:
        return Rows(
            self.names, self.fields, self.first_field[rows], self.field_count[rows], self.line[rows], self.unreadable
        )

    def read_text(self, *spellings: str) -> Any:
        """Return the first column that exists among `spellings`, null where empty."""
        index = next((self.names.index(normalise_column_name(name)) for name in spellings if name in self), None)
        if index is None:
            return pa.nulls(len(self), pa.large_string())
        text = pc.ascii_trim_whitespace(
            self.fields.take(pa.array(self.first_field + index, mask=index >= self.field_count))
        )
        return pc.if_else(pc.equal(text, ""), None, text)

    def is_rounded(self, name: str) -> bool:
        """Return whether a value has only the six digits that a spreadsheet displays, and saves, of a long number."""
        return bool(pc.any(pc.match_substring_regex(self.read_text(name), _SPREADSHEET_NUMBER)).as_py())

    def read_floats(self, *spellings: str) -> Floats:
        """Return NaN where the field is empty or unreadable."""
        text = self.read_text(*spellings)
        try:
            values = pc.cast(text, pa.float64())
        except pa.ArrowInvalid, UnicodeError:
            text = pc.replace_substring(text, ",", ".")
            is_number = pc.match_substring_regex(text, _NUMBER)
            is_invalid = pc.invert(pc.or_(is_number, pc.match_substring_regex(text, "^[-+]?(NaN|Infinity)$")))
            self.unreadable.append(self.line[is_invalid.fill_null(False).to_numpy(zero_copy_only=False)])
            values = pc.cast(pc.if_else(is_number, text, None), pa.float64())
        return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)

    def read_integers(self, *spellings: str) -> Integers:
        """Return exact values, since GPS nanoseconds exceed the digits of a float, or 0 where empty or unreadable."""
        text = self.read_text(*spellings)
        try:
            return np.asarray(pc.cast(text, pa.int64()).fill_null(0).to_numpy())
        except pa.ArrowInvalid, UnicodeError:
            rounded, text = self.read_floats(*spellings), pc.replace_substring_regex(text, r"[.,]0*$", "")
            exact = pc.cast(pc.if_else(pc.match_substring_regex(text, _INTEGER), text, None), pa.int64())
            exact = exact.fill_null(0).to_numpy()
            return np.where(exact, exact, np.where(np.abs(rounded) < 9e18, rounded, 0).astype(np.int64))

    def find_choices(self, name: str, choices: list[str]) -> Integers:
        """Return the index of each field in `choices`, which are upper case, or -1."""
        index = pc.index_in(pc.ascii_upper(self.read_text(name)), pa.array(choices, pa.large_string()))
        return np.asarray(index.fill_null(-1).to_numpy(), np.int64)
