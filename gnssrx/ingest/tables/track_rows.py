"""Tracks as lines of text, in order of time: JSON Lines or CSV."""

import itertools
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from gnssrx.core.kernel import kernel
from gnssrx.core.tracks import COLUMNS, Rows, Tracks

_NO_COLUMN = -1
_COMMA, _CLOSING_BRACKET = b",]"


def format_csv_header(offsets_chips: NDArray[np.float64], *, has_data_prompt: bool) -> bytes:
    taps = [f"tap_{offset:g}_{part}" for offset in offsets_chips for part in "iq"]
    data_prompt = ["data_prompt_i", "data_prompt_q"] * has_data_prompt
    return ",".join(["satellite", COLUMNS[0], *taps, *COLUMNS[2:], *data_prompt]).encode() + b"\n"


def format_rows(block: Tracks, *, as_csv: bool, has_data_prompt: bool = False) -> NDArray[np.uint8]:
    """Return one line per row, with the shortest numbers that read back exactly.

    orjson formats each whole column, and a kernel interleaves the numbers with each channel's literal text.
    `has_data_prompt` says that the CSV header has those columns, which stay empty for a signal without a pilot.
    """
    if not block.satellites:
        return np.empty(0, np.uint8)
    texts: list[bytes] = []
    fields: list[tuple[int, int]] = []  # indices in `texts` of a literal and of the column whose number follows it
    first_fields, size_bytes = [0], 0
    for name, rows in block.satellites.items():
        columns = {column: len(texts) + index for index, column in enumerate(rows)}
        texts += map(_format_column, rows.values())
        size_bytes += sum(len(texts[index]) for index in columns.values())
        template = _build_csv_template(name, rows, has_data_prompt) if as_csv else _build_json_template(name, rows)
        for literal, column in template:
            fields.append((len(texts), columns.get(column, _NO_COLUMN)))
            texts.append(literal.encode())
        size_bytes += len(rows["time_s"]) * sum(len(literal) for literal, _ in template)
        first_fields.append(len(fields))
    times_s = [rows["time_s"] for rows in block.satellites.values()]
    channel_indices = np.repeat(np.arange(len(times_s)), list(map(len, times_s)))
    output = np.empty(size_bytes, np.uint8)
    end = _interleave_fields(
        np.frombuffer(b"".join(texts), np.uint8),
        np.array([0, *itertools.accumulate(map(len, texts))], np.uint64),
        np.array(fields),
        np.array(first_fields),
        channel_indices[np.argsort(np.concatenate(times_s), kind="stable")],
        output,
    )
    return output[:end]


def _format_column(values: NDArray[Any]) -> bytes:
    """Return a flat JSON array. A complex value gives two numbers."""
    flat = np.ascontiguousarray(values).view(values.real.dtype).ravel()
    return orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY)


def _build_json_template(name: str, rows: Rows) -> list[tuple[str, str]]:
    """Return a line as pairs of literal text and the column whose next number follows it."""
    template = [(f'{{"satellite":"{name}","time_s":', "time_s"), (',"taps":[[', "taps"), (",", "taps")]
    template += [("],[", "taps"), (",", "taps")] * (rows["taps"].shape[1] - 1)
    template += [(f']],"{COLUMNS[2]}":', COLUMNS[2]), *((f',"{column}":', column) for column in COLUMNS[3:])]
    if "data_prompt" in rows:
        return [*template, (',"data_prompt":[', "data_prompt"), (",", "data_prompt"), ("]}\n", "")]
    return [*template, ("}\n", "")]


def _build_csv_template(name: str, rows: Rows, has_data_prompt: bool) -> list[tuple[str, str]]:
    columns = [*["taps"] * (2 * rows["taps"].shape[1]), *COLUMNS[2:], *["data_prompt"] * (2 * has_data_prompt)]
    return [(f"{name},", "time_s"), *((",", column) for column in columns), ("\n", "")]


@kernel
def _interleave_fields(
    text: NDArray[np.uint8],
    offsets: NDArray[np.uint64],
    fields: NDArray[np.int64],
    first_fields: NDArray[np.int64],
    channel_indices: NDArray[np.int64],
    output: NDArray[np.uint8],
) -> int:
    """Write a line for each of `channel_indices`, and return the byte count. Unsigned indices need no wrap-around."""
    one, end = np.uint64(1), np.uint64(0)
    cursors = offsets.copy()  # at the bracket or comma before each column's next number
    for channel_index in channel_indices:
        for field_index in range(first_fields[channel_index], first_fields[channel_index + 1]):
            literal, column = fields[field_index, 0], fields[field_index, 1]
            position = offsets[literal]
            while position < offsets[literal + 1]:
                output[end] = text[position]
                position += one
                end += one
            if column == _NO_COLUMN:
                continue
            position = cursors[column] + one
            while text[position] != _COMMA and text[position] != _CLOSING_BRACKET:
                output[end] = text[position]
                position += one
                end += one
            cursors[column] = position
    return int(end)
