"""Delimited text as spreadsheets and people save it: any common separator, decimal mark, title or blank row."""

import functools
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.separators import SEPARATORS, detect_separator

MAX_FILE_BYTES = 4 << 30

_MAX_HEADER_LINE_COUNT = 50
_MAX_HEADER_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 21
_LABEL_TYPE = pa.dictionary(pa.int32(), pa.string())
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none", "-")
_NUMBER_PATTERN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_GROUPED_NUMBER_TEMPLATE = r"^[+-]?[1-9]\d{{0,2}}({0}\d{{3}})+({1}\d*)?$"  # as in 1,234.5, given both marks
_GROUP_SPACE_PATTERN = "[ \u00a0\u202f']"  # as in 1 234,5
_FORMULA_START_PATTERN = r"[=+\-@\t\r]"


def read_columns(
    path: PathLike, required: Sequence[str], *, numbers: Collection[str], optional: Collection[str] | None = None
) -> pd.DataFrame:
    """Read columns of a delimited text file: numbers as floats, NaN if empty, and others as categories, "" if empty.

    Args:
        path: The file; "-" is standard input.
        required: Columns whose absence is an error.
        numbers: The numeric columns.
        optional: Further columns to read. None is all, of which those that are almost entirely numeric become floats.
    """
    with _open_seekable(path) as file:
        offset, separator, header = find_header(path, file.read_at(_MAX_HEADER_BYTES, 0), required)
        names = [name for name in header if name and (optional is None or name in required or name in optional)]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise GnssrxError(f"{path} has two columns called {duplicates[0]}. Rename or remove one.")
        if offset >= file.size():
            raise GnssrxError(f"{path} has a header but no rows.")

        def parse_rows(types: Mapping[str, Any]) -> Any:
            return _parse_rows(path, file.get_stream(offset, file.size() - offset), separator, header, types)

        labels = [name for name in names if name not in numbers and (optional is not None or name in required)]
        text_types = {name: _LABEL_TYPE if name in labels else pa.string() for name in names}
        try:
            try:
                cells = parse_rows(text_types | {name: pa.float64() for name in names if name in numbers})
            except pa.ArrowInvalid:  # decimal commas, a repeated header or an invalid cell
                cells = parse_rows(text_types)
        except pa.ArrowInvalid as error:
            raise GnssrxError(f"{path} cannot be read as a table ({error!s:.120}). Save it as CSV UTF-8.") from None
    if not (cells := _drop_non_data_rows(cells, required[:2])).num_rows:
        raise GnssrxError(f"{path} has a header but no rows.")
    table = {}
    for name in names:
        column = pc.utf8_trim_whitespace(cells[name]) if cells[name].type == pa.string() else cells[name]
        if name in numbers or (name not in labels and _is_mostly_numeric(column)):
            table[name] = _parse_numbers(f"{path}: column {name}", column, separator).to_numpy()
        else:
            table[name] = _convert_to_categorical(column)
    return pd.DataFrame(table, copy=False)


def write_columns(table: pd.DataFrame, path: PathLike) -> None:
    """Write `table` as CSV to `path`, where "-" is standard output.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_columns` removes.
    """
    escaped = {
        name: cells.astype("category").map(lambda label: re.sub(f"^(?='*{_FORMULA_START_PATTERN})", "'", str(label)))
        for name, cells in table.items()
        if not pd.api.types.is_numeric_dtype(cells)
    }
    table.assign(**escaped).to_csv(sys.stdout if str(path) == "-" else path, index=False, lineterminator="\n")


def find_header(path: PathLike, text: Any, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the byte offset of the rows, the separator and the column names of `text`, the content of `path`.

    The header is the first of the leading lines that names most of the `required` columns.
    """
    head = bytes(text[:_MAX_HEADER_BYTES])
    if b"\0" in head:
        raise GnssrxError(f"{path} is not UTF-8 text. Save the table as CSV UTF-8.")
    best_score, offset = 0.0, 0
    header: tuple[int, str, list[str]] = (0, ",", [])
    for line in head.splitlines(keepends=True)[:_MAX_HEADER_LINE_COUNT]:
        offset += len(line)
        if (split := detect_separator(line, required)).match_score > best_score:
            best_score, header = split.match_score, (offset, split.separator, split.names)
    if missing := [name for name in required if name not in header[2]]:
        found = f"it has {', '.join(filter(None, header[2]))[:200]}" if header[2] else "no header line was found"
        raise GnssrxError(f"{path} has no column {', '.join(missing)}: {found}. It needs {', '.join(required)}.")
    return header


def _open_seekable(path: PathLike) -> Any:
    """Return an Arrow file. A plain file is read in place, and a pipe or a compressed file is loaded into memory."""
    try:
        stream = pa.input_stream(sys.stdin.buffer if str(path) == "-" else path)
        if isinstance(stream, pa.OSFile) and stream.size() <= MAX_FILE_BYTES:
            return stream
        with stream:
            text = bytearray()
            while not isinstance(stream, pa.OSFile) and len(text) <= MAX_FILE_BYTES:
                if not (block := stream.read(_BLOCK_BYTES)):
                    return pa.BufferReader(pa.py_buffer(text))
                text += block
    except OSError as error:
        raise GnssrxError(f"{path} cannot be read: {error}") from None
    raise GnssrxError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GB for a table. Split it.")


def _parse_rows(path: PathLike, rows: Any, separator: str, header: Sequence[str], types: Mapping[str, Any]) -> Any:
    """Return an Arrow table of the columns in `types`."""
    invalid_rows: list[Any] = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.strip(SEPARATORS) or row.text.startswith(("#", "```")):
            return "skip"
        invalid_rows.append(row)
        return "error"

    column_names = [name if name in types else f"unused {index}" for index, name in enumerate(header)]
    try:
        return pyarrow.csv.read_csv(
            rows,
            pyarrow.csv.ReadOptions(column_names=column_names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, invalid_row_handler=handle_invalid_row, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types, null_values=[""]),
        ).unify_dictionaries()
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        raise GnssrxError(
            f"{path}: the row {row.text[:80]!r} has {row.actual_columns} cells, and the header {len(header)}. "
            f"Complete the row, or quote cells that contain {separator!r}."
        ) from None


def _drop_non_data_rows(cells: Any, header_names: Sequence[str]) -> Any:
    """Drop blank rows, and the repeated headers of concatenated tables, in which `header_names` name themselves."""

    def is_blank(values: Any) -> Any:
        return pc.is_null(values) if values.type == pa.float64() else pc.equal(pc.utf8_trim_whitespace(values), "")

    def is_name(name: str, values: Any) -> Any:
        return pc.equal(pc.ascii_lower(pc.utf8_trim_whitespace(values)), name)

    cells = _drop_matching_rows(cells, dict.fromkeys(cells.column_names, is_blank))
    if any(cells[name].type == pa.float64() for name in header_names):  # which a header cannot be parsed as
        return cells
    return _drop_matching_rows(cells, {name: functools.partial(is_name, name) for name in header_names})


def _drop_matching_rows(cells: Any, predicates: Mapping[str, Callable[[Any], Any]]) -> Any:
    """Drop the rows that satisfy every column's predicate. A dictionary column is tested on its distinct values."""
    is_match = True
    for name, predicate in predicates.items():
        if (column := cells[name]).type != _LABEL_TYPE:
            is_match = pc.and_(is_match, predicate(column))
        elif column.num_chunks and pc.any(is_label_match := predicate(column.chunk(0).dictionary)).as_py():
            is_match = pc.and_(is_match, is_label_match.take(column.combine_chunks().indices))
        else:
            return cells
        if not pc.any(is_match).as_py():
            return cells
    return cells.filter(pc.invert(is_match))


def _convert_to_categorical(column: Any) -> pd.Categorical:
    """Trim the labels and remove the apostrophe that `write_columns` adds, merging those that become equal."""
    chunks = (column if column.type == _LABEL_TYPE else column.dictionary_encode()).chunks  # with one dictionary
    labels = pc.utf8_trim_whitespace(chunks[-1].dictionary)
    labels = pc.replace_substring_regex(labels, f"^'('*{_FORMULA_START_PATTERN})", r"\1").dictionary_encode()
    merged_codes = labels.indices.to_numpy().astype(np.min_scalar_type(-len(labels) - 1))
    codes = np.concatenate([merged_codes.take(chunk.indices.to_numpy()) for chunk in chunks])
    categorical = pd.Categorical.from_codes(codes, labels.dictionary.to_pandas(), validate=False)
    is_used = np.zeros(len(categorical.categories), bool)
    is_used[codes] = True
    return categorical if is_used.all() else categorical.remove_unused_categories()


def _is_mostly_numeric(cells: Any) -> bool:
    is_number = pc.match_substring_regex(cells, r"^[+\x{2212}-]?[\d.,]*\d[.,]?([eE][+-]?\d+)?$")
    is_missing = pc.is_in(pc.utf8_lower(cells), pa.array([*_MISSING_VALUES, "nan"]))
    # A mistyped cell among numbers is an error to report, and does not make the column text.
    return bool(pc.sum(is_number).as_py() > 0.9 * (len(cells) - pc.sum(is_missing).as_py()))


def _parse_numbers(location: str, cells: Any, separator: str) -> Any:
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.utf8_lower(cells)
    text = pc.if_else(pc.is_in(text, pa.array(_MISSING_VALUES)), "nan", pc.replace_substring(text, "\u2212", "-"))
    if pc.any(pc.match_substring_regex(text, _GROUP_SPACE_PATTERN)).as_py():
        text = pc.replace_substring_regex(text, _GROUP_SPACE_PATTERN + r"(\d{3})", r"\1")
    if pc.any(pc.match_substring(text, ",")).as_py():
        text = _resolve_commas(location, text, separator)
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        row = max(pc.index(pc.match_substring_regex(text, _NUMBER_PATTERN), False).as_py(), 0)
        raise GnssrxError(
            f"{location} holds {cells[row].as_py()[:40]!r} in row {row + 1}, which is not a number. Correct that cell."
        ) from None


def _resolve_commas(location: str, cells: Any, separator: str) -> Any:
    """Treat commas as decimal marks or as thousands separators, whichever the whole column is consistent with."""

    def has_match(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())

    def is_valid_grouping(mark: str, decimal_mark: str) -> bool:
        pattern = _GROUPED_NUMBER_TEMPLATE.format(f"[{mark}]", f"[{decimal_mark}]")
        return bool(pc.all(pc.match_substring_regex(cells.filter(pc.match_substring(cells, mark)), pattern)).as_py())

    if not has_match(r"\."):
        # Spreadsheets use semicolons in locales whose decimal mark is the comma.
        if separator == ";" or not is_valid_grouping(",", "."):
            return pc.replace_substring(cells, ",", ".")
    elif has_match(r"\..*,") and is_valid_grouping(".", ","):
        return pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    elif has_match(r",.*\.") and is_valid_grouping(",", "."):
        return pc.replace_substring(cells, ",", "")
    example = cells.filter(pc.match_substring(cells, ","))[0].as_py()
    raise GnssrxError(
        f"{location} holds {example[:40]!r}, and the other rows do not determine what its comma means. "
        "Save the numbers with one decimal mark and no thousands separator."
    )
