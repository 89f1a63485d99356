"""The long table of observables, and writing any of our tables as CSV or Parquet."""

import logging
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gnssrx.core.recording import PathLike
from gnssrx.ingest.logs.record import Log, decode_satellite, decode_signal
from gnssrx.ingest.tables.columns import Columns, Labels, convert_to_dataframe, write_csv
from gnssrx.navigation.gps_time import convert_gps_ns_to_datetime64

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_INDEX_BITS = 6  # Of the observable in a sort key, which leaves 25 bits for the epoch.


def build_observables_table(logs: Sequence[Log], observables: Collection[str] | None = None) -> pd.DataFrame:
    return convert_to_dataframe(build_observable_columns(logs, observables))


def build_observable_columns(logs: Sequence[Log], observables: Collection[str] | None = None) -> Columns:
    """Return one row per value of `observables` (default: all), by source, time, satellite, signal and observable."""
    present = {series.observable for log in logs for series in log.series}
    names = sorted(present if observables is None else present.intersection(observables))
    sources = list(dict.fromkeys(log.source for log in logs))
    parts = [_build_log_columns(log, sources.index(log.source), names) for log in logs]
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    source, time_s, gps_ns, satellite, signal, observable, value = joined
    return {
        "source": Labels(source, sources),
        "time_s": time_s,
        "gps_time": convert_gps_ns_to_datetime64(gps_ns),
        "satellite": _build_labels(satellite, decode_satellite),
        "signal": _build_labels(signal, decode_signal),
        "observable": Labels(observable, names),
        "value": value,
    }


def _build_log_columns(log: Log, source_index: int, names: list[str]) -> tuple[NDArray[Any], ...]:
    series = [part for part in log.series if part.observable in names] or [log.gather("")]
    indices = {name: index for index, name in enumerate(names)}
    key = np.concatenate([part.key << _INDEX_BITS | indices.get(part.observable, 0) for part in series])
    order = np.argsort(key, kind="stable")
    key = key[order]
    if (is_repeated := np.diff(key, prepend=-1) == 0).any():
        logging.getLogger(__name__).warning(
            "%s: skipped %d value(s) that repeat a satellite, signal and epoch, first at %g s.",
            log.source, is_repeated.sum(), log.time_s[key[is_repeated][0] >> 32 + _INDEX_BITS],
        )  # fmt: skip
        key, order = key[~is_repeated], order[~is_repeated]
    epoch, value = key >> 32 + _INDEX_BITS, np.concatenate([part.value for part in series])[order]
    satellite, signal = (key >> 16 + _INDEX_BITS).astype(np.uint16), (key >> _INDEX_BITS).astype(np.uint16)
    observable = (key & (1 << _INDEX_BITS) - 1).astype(np.int8)
    source = np.full(len(key), source_index, np.int32)
    return source, log.time_s[epoch], log.gps_ns[epoch], satellite, signal, observable, value


def _build_labels(codes: NDArray[np.uint16], decode: Callable[[int], str]) -> Labels:
    is_present = np.zeros(1 << 16, bool)
    is_present[codes] = True
    rank = (np.cumsum(is_present) - 1).astype(np.int16)
    return Labels(rank[codes], [decode(code) for code in np.flatnonzero(is_present).tolist()])


def write_table(table: Columns, output: PathLike, kind: str) -> None:
    """Write Parquet if the name ends in .parquet or .pq, else CSV. "-" is CSV on standard output."""
    if str(output) == "-":
        write_csv(table, sys.stdout.buffer)
    elif Path(output).suffix.lower() in (".parquet", ".pq"):
        from pyarrow import parquet

        columns = pa.Table.from_pandas(convert_to_dataframe(table), preserve_index=False)
        metadata = {"format": f"gnssrx.{kind}", "format_version": str(FORMAT_VERSION)}
        parquet.write_table(columns.replace_schema_metadata(columns.schema.metadata | metadata), output)
    else:
        with Path(output).open("wb") as file:
            write_csv(table, file)
