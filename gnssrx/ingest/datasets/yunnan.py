"""The Yunnan University data set: C/N0 from its hourly observation files, or from its single RXM-RAWX messages."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import decompress_members
from gnssrx.ingest.datasets.dated_log import DatedValues, build_dated_log, parse_dates_gps_ns, parse_json_object
from gnssrx.ingest.logs.record import Log, encode_satellite, encode_signal
from gnssrx.ingest.logs.ubx_ids import SATELLITE_CODES, SIGNAL_CODES

_UTC_OFFSET_H = 8
# The files' system letter, then RINEX's, and the RINEX bands of a ZED-F9P's two signals.
_SYSTEMS = {"G": ("G", "12"), "E": ("E", "17"), "B": ("C", "27"), "Q": ("J", "12"), "R": ("R", "12")}
_RECORD_ERRORS = (GnssrxError, KeyError, TypeError, ValueError, OverflowError)


def read_capture(paths: Sequence[Path]) -> Log:
    """Return one log from files of either layout. Among several, a damaged one is skipped with a warning."""
    parts: list[DatedValues] = []
    messages, errors = [], []
    for path in paths:
        try:
            record = parse_json_object(next(decompress_members(path)))
            if "recordTime" in record:
                parts += list(_read_hour_file(record))
            else:
                messages.append((str(record["start_time"]), _read_rawx_blocks(record)))
        except _RECORD_ERRORS as error:
            cause = f"{path}: is neither an observation file nor an RXM-RAWX message of the Yunnan set ({error!r:.80})."
            errors.append(str(error) if isinstance(error, GnssrxError) else cause)
    if len(errors) == len(paths):
        raise GnssrxError(errors[0])
    if errors:
        logging.getLogger(__name__).warning("Skipped %d file(s), the first being %s", len(errors), errors[0])
    if messages:
        times, blocks = zip(*messages, strict=True)
        gnss, sv, signal, cn0_dbhz = np.concatenate(blocks).T
        gps_ns = np.repeat(parse_dates_gps_ns(times, _UTC_OFFSET_H), list(map(len, blocks)))
        satellites, signals = SATELLITE_CODES[gnss, sv], SIGNAL_CODES[gnss, signal]
        is_known = (satellites > 0) & (signals > 0) & (cn0_dbhz > 0)
        parts.append(DatedValues("cn0_dbhz", gps_ns, satellites, signals, np.where(is_known, cn0_dbhz, np.nan)))
    return build_dated_log(str(paths[0]), parts)


def _read_hour_file(record: Mapping[str, Any]) -> Iterator[DatedValues]:
    gps_ns = parse_dates_gps_ns(record["recordTime"], _UTC_OFFSET_H)
    for letter, (system, bands) in _SYSTEMS.items():
        for number, band in enumerate(bands, start=1):
            if rows := record.get(f"cn0_{letter}{number}"):
                cn0_dbhz = np.array(rows, float).reshape(len(rows), -1)[: len(gps_ns), :99]
                satellites = encode_satellite(system) + 1 + np.arange(cn0_dbhz.shape[1])
                tracked_dbhz = np.where(cn0_dbhz > 0, cn0_dbhz, np.nan)
                yield DatedValues("cn0_dbhz", gps_ns[: len(rows), None], satellites, encode_signal(band), tracked_dbhz)


def _read_rawx_blocks(record: Mapping[str, Any]) -> Any:
    fields, count = ("gnssId", "svId", "sigId", "cno"), int(record["numMeas"])
    return np.array([[record[f"{f}_{n:02}"] for f in fields] for n in range(1, count + 1)], np.uint8).reshape(-1, 4)
