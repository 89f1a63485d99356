"""The long table of observables, converted back into logs."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.logs.record import Log, encode_satellite, encode_signal
from gnssrx.navigation.gps_time import UNKNOWN_NS, convert_datetime64_to_gps_ns

if TYPE_CHECKING:
    import pandas as pd

_REQUIRED_COLUMNS = ("time_s", "satellite", "signal", "observable", "value")
_OPTIONAL_COLUMNS = ("source", "gps_time")
_PARQUET_MAGIC = b"PAR1"
_HEAD_BYTES = 4096
_HEADER = re.compile(rb"observable\W+value", re.IGNORECASE)


def is_observables_table(source: Any) -> bool:
    """Return whether `source` is a DataFrame, a Parquet file, or delimited text with the table's header."""
    if not isinstance(source, str | os.PathLike):
        return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)
    if not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return head.startswith(_PARQUET_MAGIC) or _HEADER.search(head) is not None


def convert_table_to_logs(source: Any) -> list[Log]:
    """Return one log for each value of the column `source` in a table of `read_observables`, or in its file."""
    name = str(source) if isinstance(source, str | os.PathLike) else "The table"
    table = _read_table(Path(source)) if isinstance(source, str | os.PathLike) else source
    if missing := [column for column in _REQUIRED_COLUMNS if column not in table]:
        raise GnssrxError(f"{name} is not a table of observables: it lacks the column(s) {', '.join(missing)}.")
    table = table[table["time_s"].notna()]
    groups = table.groupby("source", observed=True, sort=False) if "source" in table else [(name, table)]
    try:
        return [_convert_rows(str(own_name), rows) for own_name, rows in groups]
    except (ValueError, TypeError, OverflowError) as error:
        raise GnssrxError(f"{name} has an invalid time, satellite, signal or value: {error}") from error


def _read_table(path: Path) -> pd.DataFrame:
    import pandas as pd

    from gnssrx.ingest.tables.delimited import read_columns

    with path.open("rb") as file:
        if file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC:
            return pd.read_parquet(path)
    return read_columns(path, _REQUIRED_COLUMNS, numbers=("time_s", "value"), optional=_OPTIONAL_COLUMNS)


def _encode_labels(labels: pd.Series, encode: Callable[[str], int]) -> Any:
    index, names = labels.factorize()
    codes = [encode(text) if (text := str(name).strip().upper()) else 0 for name in names]
    return np.array([*codes, 0], np.uint16)[index]  # A missing label has the index -1.


def _convert_rows(name: str, rows: pd.DataFrame) -> Log:
    import pandas as pd

    time_s, first_row, epoch = np.unique(rows["time_s"].to_numpy(float), return_index=True, return_inverse=True)
    log = Log(name, time_s, np.full(len(time_s), UNKNOWN_NS))
    if "gps_time" in rows:
        dates = pd.to_datetime(rows["gps_time"].iloc[first_row].astype(object), format="ISO8601")
        log.gps_ns = convert_datetime64_to_gps_ns(dates.to_numpy())
    satellite = _encode_labels(rows["satellite"], encode_satellite)
    signal = _encode_labels(rows["signal"], lambda text: encode_signal(text.removesuffix(".0")))
    values, (observable_index, observables) = rows["value"].to_numpy(float), rows["observable"].factorize()
    for index, observable in enumerate(observables):
        log.add(str(observable).strip().lower(), epoch, satellite, signal, values, observable_index == index)
    return log
