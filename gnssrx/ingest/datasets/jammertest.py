"""Scenario directories of the Jammertest 2024 data set: scenario.json, mon_rf.csv and rinex.csv from a ZED-F9P."""

import io
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import decompress_members
from gnssrx.ingest.datasets.dated_log import DatedValues, build_dated_log, parse_dates_gps_ns, parse_json_object
from gnssrx.ingest.logs.record import Log, encode_satellite, encode_signal
from gnssrx.ingest.separators import normalise_column_name
from gnssrx.ingest.tables.delimited import find_header

_CN0_RANGE_DBHZ = (10, 64)  # In rows that have shifted, the column holds a range.
_BANDS = ("1", "2")
_MONITOR_OBSERVABLES = {"agcCnt": "agc_count", "jamInd": "jam_indicator"}


def find_scenario_files(path: Path) -> tuple[Path, Path, Path]:
    """Return the paths of the labels, the RF monitor and the observations, from the directory or any file in it."""
    directory = path if path.is_dir() else path.parent
    return directory / "scenario.json", directory / "mon_rf.csv", directory / "rinex.csv"


def read_scenario_spans(path: Path) -> list[dict[str, Any]]:
    """Return the attack's spans in manifest form. One that is never closed lasts to the end."""
    file = find_scenario_files(path)[0]
    scenario = parse_json_object(next(decompress_members(file)))
    try:
        impairment = re.sub(r"\W+", " ", scenario["attack_type"]).strip()
        events = [(_parse_timestamp(each["timestamp_utc"]), each["event"].lower()) for each in scenario["attack_log"]]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise GnssrxError(
            f"{file}: needs attack_type, and an attack_log of timestamp_utc and event ({error!r:.80})."
        ) from None
    spans: list[dict[str, Any]] = []
    for timestamp, event in sorted(events, key=lambda each: each[0]):
        is_open = bool(spans) and "end" not in spans[-1]
        if "start" in event:
            spans += [] if is_open else [{"class": impairment, "start": timestamp}]
        elif is_open and re.search("(?<![a-z])(end|stop)", event):
            spans[-1]["end"] = timestamp
    if not spans:
        raise GnssrxError(f"{file}: no event of its attack_log starts an attack. Give this scenario's spans yourself.")
    return spans


def read_scenario(path: Path) -> Log:
    """Return C/N0, AGC and the jamming indicator of both bands. Both tables are in GPS time. Either may be absent."""
    _, monitor, observations = find_scenario_files(path)
    if not (monitor.exists() or observations.exists()):
        raise GnssrxError(
            f"{monitor.parent}: has neither {monitor.name} nor {observations.name}. Extract the whole archive."
        )
    parts = [
        *(_read_monitor(monitor) if monitor.exists() else ()),
        *(_read_cn0(observations) if observations.exists() else ()),
    ]
    return build_dated_log(str(monitor.parent), parts)


def _parse_timestamp(text: str) -> datetime:
    timestamp = datetime.fromisoformat(text)
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _read_monitor(path: Path) -> Iterator[DatedValues]:
    table = _read_text_columns(
        path, ["real_time", *(f"{name}_0{band}" for name in _MONITOR_OBSERVABLES for band in _BANDS)]
    )
    gps_ns = parse_dates_gps_ns(table["real_time"], None)
    for name, observable in _MONITOR_OBSERVABLES.items():
        for band in _BANDS:
            yield DatedValues(
                observable, gps_ns, 0, encode_signal(band), _parse_numbers(path, table[f"{name}_0{band}"])
            )


def _read_cn0(path: Path) -> Iterator[DatedValues]:
    table = _read_text_columns(path, ["time", "satellite", *(f"snr_L{band}" for band in _BANDS)])
    table = table[table["satellite"].str.fullmatch(r"[A-Z]\d\d?", na=False)]
    epoch, times = pd.factorize(table["time"], use_na_sentinel=False)
    gps_ns = parse_dates_gps_ns(times, None)[epoch]
    satellite = table["satellite"].astype("category").map(encode_satellite).to_numpy(np.uint16)
    for band in _BANDS:
        cn0_dbhz = _parse_numbers(path, table[f"snr_L{band}"])
        if shifted_count := np.count_nonzero(abs(cn0_dbhz) > _CN0_RANGE_DBHZ[1]):
            logging.getLogger(__name__).warning(
                "%s: skipped %d values of snr_L%s that are no C/N0.", path, shifted_count, band
            )
        is_valid = (cn0_dbhz >= _CN0_RANGE_DBHZ[0]) & (cn0_dbhz <= _CN0_RANGE_DBHZ[1])
        yield DatedValues("cn0_dbhz", gps_ns, satellite, encode_signal(band), np.where(is_valid, cn0_dbhz, np.nan))


def _read_text_columns(path: Path, names: list[str]) -> pd.DataFrame:
    """Unlike `read_columns`, this drops cells past the header's, such as those of a payload with commas."""
    text, keys = next(decompress_members(path)).data, list(map(normalise_column_name, names))
    offset, separator, header = find_header(path, text, keys)
    rows = io.BytesIO(text)
    rows.seek(offset)
    names_by_index = {header.index(key): name for key, name in zip(keys, names, strict=True)}
    try:
        table = pd.read_csv(
            rows, sep=separator, names=range(len(header)), usecols=list(names_by_index), dtype=str, index_col=False,
            skipinitialspace=True, encoding_errors="replace",
        )  # fmt: skip
    except ValueError as error:
        raise GnssrxError(f"{path}: cannot be read as a table ({str(error)[:120]}). Extract it again.") from None
    table.attrs["decimal"] = "," if separator == ";" else "."
    return table.rename(columns=names_by_index)


def _parse_numbers(path: Path, cells: pd.Series) -> Any:
    codes, texts = pd.factorize(cells)
    distinct = pd.to_numeric(texts.str.replace(cells.attrs["decimal"], "."), errors="coerce").to_numpy(float)
    values = np.append(distinct, np.nan)[codes]
    if count := np.count_nonzero(np.isnan(values) & (codes >= 0)):
        logging.getLogger(__name__).warning("%s: skipped %d values of %s that are no number.", path, count, cells.name)
    return values
