"""A table as plain arrays, and its CSV. Importing pandas takes longer than reading most logs, so it is deferred."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

if TYPE_CHECKING:
    import pandas as pd

_BATCH_ROWS = 1 << 18


class Labels(NamedTuple):
    """A column of text with few distinct values: row k is `names[codes[k]]`."""

    codes: NDArray[np.signedinteger[Any]]
    names: Sequence[str]


Columns = Mapping[str, Any]
"""Each value is `Labels` or converts to an array, so a DataFrame is accepted too."""


def convert_to_dataframe(columns: Columns) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(
        {name: pd.Categorical.from_codes(*one) if isinstance(one, Labels) else one for name, one in columns.items()},
        copy=False,
    )


def write_csv(columns: Columns, file: BinaryIO) -> None:
    """Write `columns`, which must include `time_s`. Missing values are empty cells."""
    file.write(",".join(columns).encode() + b"\n")
    table, quoting = dict(columns.items()), "none"
    if isinstance(source := table.get("source"), Labels):
        # A file name that a spreadsheet would run as a formula gets a prefix that names the same file.
        table["source"] = Labels(source.codes, [re.sub(r"^(?=[=+\-@\t\r])", "./", name) for name in source.names])
        quoting = "needed" if re.search('[,"\r\n]', "".join(source.names)) else "none"
    for first in range(0, len(table["time_s"]), _BATCH_ROWS):
        rows = slice(first, first + _BATCH_ROWS)
        batch = pa.RecordBatch.from_arrays([_convert_column(*item, rows) for item in table.items()], list(table))
        csv.write_csv(batch, file, csv.WriteOptions(include_header=False, quoting_style=quoting))


def _convert_column(name: str, column: Any, rows: slice) -> Any:
    if isinstance(column, Labels):
        return _convert_texts(column.names).take(_convert_numbers(column.codes[rows]))
    values = np.asarray(column)[rows]
    if name not in ("time_s", "gps_time"):
        return _convert_numbers(values) if values.dtype.kind in "fi" else pa.array(values, from_pandas=True)
    # Each time occurs in a run of rows, so it is formatted once.
    is_new = np.append(True, np.diff(values.view(np.int64)) != 0)
    times = values[is_new]
    if name == "gps_time":
        text = _convert_texts(np.datetime_as_string(times, "ns").tolist())
    else:
        text = _convert_numbers(times).cast(pa.string())
    return text.take(_convert_numbers(np.cumsum(is_new) - 1, np.isnan(values)))


# `pyarrow.array` imports pandas, which takes 0.4 s, so these two avoid it.
def _convert_numbers(values: NDArray[Any], is_missing: NDArray[np.bool_] | None = None) -> Any:
    array = pa.Array.from_dlpack(np.array(values))
    is_missing = np.isnan(values) if is_missing is None else is_missing
    if not is_missing.any():
        return array
    mask = pa.Array.from_dlpack(is_missing.view(np.uint8)).cast(pa.bool_())
    return pc.if_else(mask, pa.nulls(len(array), array.type), array)


def _convert_texts(texts: Sequence[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))
