"""Reading tracks files of every format version."""

import bisect
import contextlib
import dataclasses
import math
import os
import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.errors import GnssrxError
from gnssrx.core.interference import INTERFERENCE_DTYPE
from gnssrx.core.recording import PathLike, SampleMetadata
from gnssrx.core.tracks import FRONT_END_SERIES, PILOT_COLUMNS, SECOND_PEAK_DTYPE, Event, FrontEnd, Rows, Tracks
from gnssrx.ingest.tracks.layout import FORMAT, FORMAT_VERSION, SETTING_NAMES
from gnssrx.signals.selection import Prns, select_satellites

type Cursors = dict[str, int]
"""The index of the first unread row of each table, by its HDF5 path."""

_SUPERBLOCK = struct.Struct("<8xB2xB16xQ")  # version, file consistency flags, end-of-file address
_SWMR_WRITE_FLAG = 0b100
_VERSION_1_SETTINGS = {"systems": "G", "peaks": 1, "mitigate": False}


def _open_hdf5(path: PathLike) -> h5py.File:
    """Only SWMR mode opens a file whose writer is running or was killed, but it hangs on a truncated one."""
    with Path(path).open("rb") as file:
        version, flags, size_bytes = _SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size).ljust(_SUPERBLOCK.size))
    if version != 3 or not flags & _SWMR_WRITE_FLAG:
        return h5py.File(path, rdcc_nbytes=0)
    for delay_s in (0, 0.2):  # A flush updates the superblock just before it extends the file.
        time.sleep(delay_s)
        if Path(path).stat().st_size >= size_bytes:
            return h5py.File(path, swmr=True, rdcc_nbytes=0)
    raise OSError("it is truncated")


def is_tracks_file(path: PathLike) -> bool:
    """Return whether `path` is a tracks file, or HDF5 too damaged to tell, which `read_tracks` then explains."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK) or not h5py.is_hdf5(path):  # noqa: PTH113
        return False
    try:
        with _open_hdf5(path) as file:
            return bool(np.array_equal(file.attrs.get("format"), FORMAT))
    except OSError:
        return True


class TracksReader:
    """An open tracks file, from which spans of time are read. Use it as a context manager.

    Attributes:
        channel_names: The channels that have rows.
        header: The file's attributes and tap offsets, as `Tracks` without rows or records.
        events: Every event, in order of time.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path
        with self._translate_errors(), contextlib.ExitStack() as on_error:
            self._file = file = on_error.enter_context(_open_hdf5(path))
            if not np.array_equal(file.attrs.get("format"), FORMAT):
                raise GnssrxError(f"{path} is not a tracks file. Create one with `gnssrx track`.")
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise GnssrxError(f"{path} was written by a newer gnssrx. Upgrade to read it.")
            self.header = _read_header(file)
            self.channel_names = [
                name
                for name in sorted(file)
                if name[0].isupper() and h5py.h5d.open(file.id, f"{name}/time_s".encode()).shape[0]
            ]
            self._tables: dict[str, dict[str, h5py.Dataset]] = {}
            self._records = {"events": file["events"][:], "second_peaks": np.empty(0, SECOND_PEAK_DTYPE)}
            if "second_peaks" in file:
                self._records["second_peaks"] = file["second_peaks"][:]
            self.events = _decode_events(self._records["events"])
            on_error.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._file.close()

    def read_span(
        self,
        channel_names: Iterable[str],
        start_s: float = -math.inf,
        end_s: float = math.inf,
        columns: Sequence[str] = PILOT_COLUMNS,
        cursors: Cursors | None = None,
    ) -> Tracks:
        """Read the rows and records that begin from `start_s` up to `end_s`.

        With `cursors`, which it advances, each table is instead read from its first unread row. That also returns
        rows that a running writer appended late, as it does those of a newly locked channel.
        """

        def find_span(key: str, time_s: Any, row_count: int) -> slice:
            while row_count > 1 and not time_s[row_count - 1]:  # A killed writer leaves allocated, unwritten rows.
                row_count -= 1
            first = bisect.bisect_left(time_s, start_s, hi=row_count) if cursors is None else cursors.get(key, 0)
            end = bisect.bisect_left(time_s, end_s, first, row_count)
            if cursors is not None:
                cursors[key] = end
            return slice(first, end)

        def read_table(group: str, stored_columns: Sequence[str], selected_columns: Sequence[str]) -> Rows:
            key = f"{group}/{stored_columns[0]}"
            if key not in self._tables:
                self._tables[key] = {n: self._file[group][n] for n in stored_columns if n in self._file[group]}
            table = self._tables[key]
            # A killed writer leaves columns of different lengths.
            span = find_span(key, table[stored_columns[0]], min(map(len, table.values())))
            return {name: table[name][span] for name in selected_columns if name in table}

        def select_records(name: str) -> Any:
            records = self._records[name]
            if cursors is not None:
                return records[find_span(name, records["time_s"], len(records))]
            return records[(records["time_s"] >= start_s) & (records["time_s"] < end_s)]

        with self._translate_errors():
            channels = {name: read_table(name, PILOT_COLUMNS, columns) for name in channel_names}
            series: Rows = {}
            for names in (FRONT_END_SERIES[:2], FRONT_END_SERIES[2:]):
                series |= read_table("front_end", names, names)
            interference = np.empty(0, INTERFERENCE_DTYPE)
            if (dataset := self._file.get("interference")) is not None:
                interference = dataset[find_span("interference", dataset.fields("time_s"), len(dataset))]
        second_peaks = select_records("second_peaks")
        return dataclasses.replace(
            self.header,
            satellites={name: rows for name, rows in channels.items() if len(rows["time_s"])},
            front_end=dataclasses.replace(self.header.front_end, **series),
            start_s=max(self.header.start_s, start_s),
            end_s=min(self.header.end_s, end_s),
            events=_decode_events(select_records("events")),
            second_peaks=second_peaks[second_peaks["satellite"] != b""],
            interference=interference,
        )

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError) as error:
            cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise GnssrxError(f"{self._path} cannot be read as a tracks file: {cause}.") from error


def _read_header(file: h5py.File) -> Tracks:
    attributes: Mapping[str, Any] = file.attrs
    description = SampleMetadata(
        attributes["sample_format"],
        float(attributes["rate_hz"]),
        float(attributes["if_hz"]),
        bool(attributes["conjugate"]),
        datetime.fromisoformat(attributes["start_time"]) if attributes["start_time"] else None,
        attributes["decided_by"],
    )
    settings = {name: np.asarray(attributes[name]).tolist() for name in SETTING_NAMES if name in attributes}
    series = {name: file["front_end"][name][:0] for name in FRONT_END_SERIES}
    return Tracks(
        source=attributes["source"],
        description=description,
        tap_offsets_chips=file["tap_offsets_chips"][:],
        satellites={},
        front_end=FrontEnd(**series, frequency_hz=file["front_end/frequency_hz"][:]),
        start_s=float(attributes["start_s"]),
        end_s=float(attributes["end_s"]),
        complete=bool(attributes["complete"]),
        settings=_VERSION_1_SETTINGS | settings if attributes["format_version"] == 1 else settings,
    )


def _decode_events(records: NDArray[np.void]) -> list[Event]:
    return sorted(Event(time_s, kind.decode(), name.decode()) for time_s, kind, name in records.tolist() if kind)


def read_tracks(
    path: PathLike,
    *,
    satellites: Prns | None = None,
    columns: str | Iterable[str] | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
) -> Tracks:
    """Load a tracks file, or a part of it. Channels without rows in the span are omitted.

    Args:
        path: The file. It may still be growing.
        satellites: Names ("G05", "E11") or PRNs (5), each with its second peak, or channel names ("G05_2").
            Default: all.
        columns: Names of the columns to load. `time_s` is always loaded. Default: all.
        start_s: Start of the span, in seconds from the recording's first sample.
        end_s: End of the span, which is excluded.
    """
    selected_columns = list(PILOT_COLUMNS if columns is None else dict.fromkeys(["time_s", *_to_list(columns)]))
    if unknown_columns := [name for name in selected_columns if name not in PILOT_COLUMNS]:
        raise GnssrxError(f"Invalid `columns`: no column {unknown_columns[0]!r}. Use {', '.join(PILOT_COLUMNS)}.")
    with TracksReader(path) as reader:
        names = reader.channel_names if satellites is None else match_channel_names(reader.channel_names, satellites)
        span_s = -math.inf if start_s is None else start_s, math.inf if end_s is None else end_s
        return reader.read_span(names, *span_s, selected_columns)


def match_channel_names(channel_names: Iterable[str], satellites: Prns) -> list[str]:
    """Return the members of `channel_names` that `satellites` selects, as described in `read_tracks`."""
    selected: set[str] = set()
    for item in _to_list(satellites):
        is_channel_name = isinstance(item, str) and "_" in item
        selected.update([item.upper()] if is_channel_name else select_satellites([item], None, parameter="satellites"))
    return [name for name in channel_names if name in selected or parse_channel_name(name)[0] in selected]


def _to_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]
