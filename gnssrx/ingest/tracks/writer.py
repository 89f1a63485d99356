"""Writing tracks files in HDF5's single-writer, multiple-reader (SWMR) mode."""

import errno
import math
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gnssrx import __version__
from gnssrx.core.channel import parse_channel_name
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.tracks import COLUMNS, FRONT_END_SERIES, PILOT_COLUMNS, Tracks, slice_tracks
from gnssrx.ingest.tracks.layout import FORMAT, FORMAT_VERSION
from gnssrx.ingest.tracks.reader import Cursors, TracksReader
from gnssrx.signals.registry import SIGNALS

_COLUMN_DTYPES = dict(zip(PILOT_COLUMNS, ("f8", "c8", "f4", "f8", "f4", "?", "c8"), strict=True))
_EVENT_DTYPE = np.dtype([("time_s", "f8"), ("kind", "S16"), ("satellite", "S8")])
_MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES, _RECORD_CHUNK_ROWS = 8192, 2**18, 256
_METADATA_RESERVE_BYTES = 2**18
_COPY_SPAN_S = 10.0


class TracksWriter:
    """Appends blocks of tracks to a new file.

    A file in SWMR mode cannot gain datasets. It therefore starts with an empty group for every channel of the systems
    in the `settings` and rows of `first_block`, and is rewritten if a later block needs others or other tap offsets.
    """

    def __init__(self, path: Path, first_block: Tracks) -> None:
        self._path = path.resolve() if path.is_symlink() else path
        if self._path.exists() and not self._path.is_file():
            raise GnssrxError(f"{path} is not a regular file, which HDF5 needs. For a pipe, use rows=jsonl or csv.")
        self._path.unlink(missing_ok=True)  # A process that has the old file open keeps it.
        self._create_file(self._path, first_block, first_block.satellites)

    def write_block(self, block: Tracks) -> None:
        """Append `block`. On a full disk, append as much of it as fits, and raise `GnssrxError`."""
        if block.satellites and not (
            self._channel_names.issuperset(block.satellites)
            and np.array_equal(block.tap_offsets_chips, self._tap_offsets_chips)
        ):
            self._rewrite_file(block)
        series = {f"front_end/{name}": getattr(block.front_end, name) for name in FRONT_END_SERIES}
        series["events"] = np.array([tuple(event) for event in block.events], _EVENT_DTYPE)
        series |= {"second_peaks": block.second_peaks, "interference": block.interference}
        for name, rows in block.satellites.items():
            series |= {f"{name}/{column}": values for column, values in rows.items()}
        series = {name: values for name, values in series.items() if len(values)}
        size_bytes = sum(values.nbytes for values in series.values())
        # A dataset grows by whole chunks, so the file grows by `size_bytes` to within one chunk of each.
        chunk_bytes = sum(min(_MAX_CHUNK_ROWS * values[:1].nbytes, _MAX_CHUNK_BYTES) for values in series.values())
        try:
            self._require_space(size_bytes + chunk_bytes)
        except GnssrxError:
            if block.end_s - block.start_s <= 1:
                raise
            middle_s = (block.start_s + block.end_s) / 2
            self.write_block(slice_tracks(block, -math.inf, middle_s))
            self.write_block(slice_tracks(block, middle_s, math.inf))
            return
        if sys.platform == "linux" and size_bytes > chunk_bytes:
            # Writing to preallocated blocks costs a third less. Freeing an excess would cost more than that.
            os.posix_fallocate(self._raw_file.fileno(), self._file.id.get_filesize(), size_bytes - chunk_bytes)
        for name, values in series.items():
            self._append_rows(name, values)
        self._end_s, self._description = block.end_s, block.description

    def flush(self) -> None:
        """Make everything written so far visible to readers."""
        for name, value in (_get_mutable_attributes(self._description) | {"end_s": self._end_s}).items():
            self._file.attrs.modify(name, value)
        self._file.flush()

    def close(self, *, complete: bool) -> None:
        """Close the file. `complete` says whether the whole input has been tracked."""
        self.flush()
        self._file.attrs.modify("complete", complete)
        self._file.close()
        self._raw_file.close()

    def _create_file(self, path: Path, block: Tracks, channel_names: Iterable[str]) -> None:
        self._raw_file = path.open("wb", buffering=0)
        try:
            self._require_space(_METADATA_RESERVE_BYTES)
        except GnssrxError:
            self._raw_file.close()
            path.unlink()
            raise
        self._file = file = h5py.File(path, "w", libver=("v110", "v110"), rdcc_nbytes=0)
        self._tap_offsets_chips, self._description, self._end_s = (
            block.tap_offsets_chips,
            block.description,
            block.start_s,
        )
        self._datasets: dict[str, Any] = {}
        self._row_counts: dict[str, int] = {}
        channel_names = list(channel_names)
        systems = {*block.settings.get("systems", "").split(","), *(name[0] for name in channel_names)} - {""}
        peak_count = max([block.settings.get("peaks", 1), *(parse_channel_name(n)[1] + 1 for n in channel_names)])
        self._channel_names: set[str] = {
            name for system in systems for name in self._create_channel_groups(system, peak_count)
        }
        settings = {**block.settings, "systems": ",".join(s for s in SIGNALS if s in systems), "peaks": peak_count}
        file.attrs.update(_get_attributes(block) | settings)
        file["tap_offsets_chips"] = block.tap_offsets_chips
        file["front_end/frequency_hz"] = block.front_end.frequency_hz
        for name in FRONT_END_SERIES:
            values = getattr(block.front_end, name)
            _create_dataset(file.id, f"front_end/{name}", values.dtype, values.shape[1:])
        _create_dataset(file.id, "events", _EVENT_DTYPE)
        _create_dataset(file.id, "second_peaks", block.second_peaks.dtype)
        _create_dataset(file.id, "interference", block.interference.dtype)
        file.swmr_mode = True

    def _create_channel_groups(self, system: str, peak_count: int) -> list[str]:
        """Create one group and copy it, which takes a quarter of the time of creating each."""
        signal, file_id = SIGNALS[system], self._file.id
        names = [signal.get_channel_id(prn, peak).name for prn in signal.prns for peak in range(peak_count)]
        group_id = h5py.h5g.create(file_id, names[0].encode())
        for column in PILOT_COLUMNS if signal.has_pilot else COLUMNS:
            _create_dataset(
                group_id, column, _COLUMN_DTYPES[column], self._tap_offsets_chips.shape * (column == "taps")
            )
        for name in names[1:]:
            h5py.h5o.copy(file_id, names[0].encode(), file_id, name.encode())
        return names

    def _rewrite_file(self, block: Tracks) -> None:
        """Copy the file into one that also has the groups and tap offsets of `block`, and rename that over it."""
        self.close(complete=False)
        new_path = self._path.with_name(f".{self._path.name}.{os.getpid()}")
        with TracksReader(self._path) as reader:
            header = reader.header
            cursors: Cursors = {}
            self._create_file(
                new_path, replace(block, start_s=header.start_s), [*block.satellites, *reader.channel_names]
            )
            edges_s = np.arange(header.start_s, header.end_s, _COPY_SPAN_S)
            for end_s in (*edges_s[1:], math.inf):
                self.write_block(reader.read_span(reader.channel_names, end_s=end_s, cursors=cursors))
        self.flush()
        new_path.replace(self._path)

    def _require_space(self, size_bytes: int) -> None:
        """Fail before HDF5 does, since it leaves a corrupt file."""
        size_bytes += _METADATA_RESERVE_BYTES
        file_size_bytes = os.fstat(self._raw_file.fileno()).st_size
        try:
            if shutil.disk_usage(self._path.absolute().parent).free < size_bytes:
                raise OSError(errno.ENOSPC, "the disk is full")
            self._raw_file.truncate(file_size_bytes + size_bytes)  # tests the limits on file size
            self._raw_file.truncate(file_size_bytes)
        except OSError as error:
            raise GnssrxError(
                f"{self._path} cannot be written: {error.strerror}. Free some space, or choose another `output`."
            ) from error

    def _append_rows(self, name: str, values: NDArray[Any]) -> None:
        """Use h5py's low-level API, which takes a fifth of the time and writes from `values` without a copy."""
        if name not in self._datasets:
            self._datasets[name], self._row_counts[name] = h5py.h5d.open(self._file.id, name.encode()), 0
        dataset, row_count = self._datasets[name], self._row_counts[name]
        dataset.set_extent((row_count + len(values), *values.shape[1:]))
        file_space = dataset.get_space()
        file_space.select_hyperslab((row_count, *[0] * (values.ndim - 1)), values.shape)
        dataset.write(h5py.h5s.create_simple(values.shape), file_space, np.ascontiguousarray(values))
        self._row_counts[name] += len(values)


def _create_dataset(parent_id: Any, name: str, dtype_like: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
    dtype = np.dtype(dtype_like)
    chunk_rows = min(_MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES // (dtype.itemsize * math.prod(row_shape)))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((_RECORD_CHUNK_ROWS if dtype.names else chunk_rows, *row_shape))
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    properties.set_obj_track_times(False)
    space = h5py.h5s.create_simple((0, *row_shape), (h5py.h5s.UNLIMITED, *row_shape))
    h5py.h5d.create(parent_id, name.encode(), h5py.h5t.py_create(dtype, logical=True), space, properties)


def _get_mutable_attributes(description: SampleMetadata) -> dict[str, Any]:
    """Return the attributes that change when spectral inversion is detected after tracking has begun."""
    return {"if_hz": float(description.if_hz), "conjugate": bool(description.conjugate)}


def _get_attributes(block: Tracks) -> dict[str, Any]:
    description = block.description
    return _get_mutable_attributes(description) | {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "complete": False,
        "gnssrx_version": __version__,
        "source": block.source.encode(errors="replace").decode(),
        "sample_format": description.format,
        "rate_hz": float(description.rate_hz),
        "start_time": description.start_time.isoformat() if description.start_time else "",
        "decided_by": description.decided_by.encode(errors="replace").decode(),
        "start_s": float(block.start_s),
        "end_s": float(block.start_s),
    }
