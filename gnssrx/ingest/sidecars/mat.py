"""Samples in MATLAB MAT-files: level 5 (versions 5 to 7, with or without compression) and 7.3 (HDF5).

`scipy.io.loadmat` loads a whole variable into memory, so the elements are located here and then read on demand.
"""

import contextlib
import functools
import io
import itertools
import math
import re
import struct
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples import get_array_format
from gnssrx.ingest.samples.byte_sources import ByteSource, RowBytes, interleave_planes
from gnssrx.ingest.samples.file_bytes import FileBytes
from gnssrx.ingest.samples.multiplex import check_channel
from gnssrx.ingest.samples.sidecar_record import Sidecar, compute_l1_if_hz, translate_parse_errors

MAX_VARIABLE_COUNT = 10_000

_HEADER_BYTES, _ELEMENT_HEAD_BYTES, _INFLATE_BYTES = 128, 1024, 2**20
_MAX_ELEMENT_BYTES = 2**32 + 8
_MAX_COLUMN_COUNT = 64
_MATRIX, _COMPRESSED, _COMPLEX_FLAG = 14, 15, 0x800
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CLASS_TYPES = {6: "f8", 7: "f4", 8: "i1", 9: "u1", 10: "i2", 11: "u2", 12: "i4", 13: "u4", 14: "i8", 15: "u8"}
_RATE_NAME = re.compile(r"f_?s(_?hz)?|samp(le|ling)?_?(rate|freq(uency)?)(_?hz)?", re.IGNORECASE)
_CENTRE_NAME = re.compile(r"f_?c(_?hz)?|cent(er|re)_?freq(uency)?(_?hz)?", re.IGNORECASE)
_IQ_NAMES = (("i", "q"), ("re", "im"), ("real", "imag"))


class _Variable(NamedTuple):
    """A numeric array. `open_planes(column)` returns that column's real part, and its imaginary part if it has one."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_complex: bool
    open_planes: Callable[[int], list[tuple[ByteSource, np.dtype[Any]]]]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def column_count(self) -> int:
        return self.size // max(self.shape)


def read_mat(path: Path, channel: int | None = None) -> Sidecar:
    """Read the largest numeric variable, or a pair named I and Q. Scalars such as `fs` and `fc` give the tuning.

    Two real columns are I and Q unless `channel` selects one. Other columns are channels.
    """
    with _translate_errors(path):
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
        listing = _list_hdf5_variables(path) if header.startswith(b"MATLAB 7.3") else _list_variables(path, header)
        variables = [variable for variable in itertools.islice(listing, MAX_VARIABLE_COUNT) if variable.size]
        selected = _select_variables(variables)
        first = selected[0]
        check_channel(channel or 1, first.column_count)
        columns = [(variable, (channel or 1) - 1) for variable in selected]
        if len(selected) == 1 and first.column_count == 2 and not first.is_complex and channel is None:
            columns.append((first, 1))
        is_complex = first.is_complex or len(columns) == 2
        dtype = first.dtype if first.dtype.itemsize < 8 else np.dtype(np.float32)
        layout = get_array_format(dtype, is_complex=is_complex)
        rate_hz = _read_scalar(variables, _RATE_NAME, 1e5, 1e9)
        centre_hz = _read_scalar(variables, _CENTRE_NAME, 1e9, 1e10)

    def open_samples() -> ByteSource:
        with _translate_errors(path):
            planes = [plane for variable, column in columns for plane in variable.open_planes(column)]
            return interleave_planes(planes, dtype)

    return Sidecar(
        path,
        f"MAT-file variable {' and '.join(variable.name for variable in selected)}",
        path,
        (),
        layout if is_complex else None,
        rate_hz,
        compute_l1_if_hz(centre_hz, layout),
        centre_hz=centre_hz,
        word_format=None if is_complex else layout,
        open_samples=open_samples,
    )


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    with translate_parse_errors(path, "a MATLAB MAT-file"):
        try:
            yield
        except (struct.error, zlib.error, KeyError, IndexError, RuntimeError) as error:
            raise ValueError(f"it is truncated or corrupt ({error})") from None


def _select_variables(variables: list[_Variable]) -> list[_Variable]:
    if not variables:
        raise ValueError("it has no numeric variable outside structs and cell arrays")
    size = max(variable.size for variable in variables)
    largest = {variable.name.lower(): variable for variable in variables if variable.size == size}
    selected = list(largest.values())
    for names in _IQ_NAMES:
        if all(name in largest and not largest[name].is_complex for name in names):
            selected = [largest[name] for name in names]
            break
    else:
        if len(complex_ones := [variable for variable in selected if variable.is_complex]) == 1:
            selected = complex_ones  # beside a time axis, for example
        elif len(selected) > 1:
            listed = ", ".join(variable.name for variable in selected[:6])
            raise ValueError(f"its variables {listed} have equal sizes; save the samples alone, or as I and Q")
    shape = selected[0].shape
    if len(shape) > 2 or selected[0].column_count > _MAX_COLUMN_COUNT:
        raise ValueError(f"{selected[0].name} has shape {shape}; save a vector, or one column per channel")
    return selected


def _read_scalar(variables: list[_Variable], name: re.Pattern[str], minimum: float, maximum: float) -> float | None:
    """Return the value of a matching variable if it is in range, and so in hertz."""
    for variable in variables:
        if variable.size == 1 and name.fullmatch(variable.name):
            for source, word in variable.open_planes(0)[:1]:
                values = source.read(0, word.itemsize).view(word)
                if len(values) and minimum <= values[0] <= maximum:
                    return float(values[0])
    return None


def _read_tag(file: IO[bytes], order: str) -> tuple[int, int, int, int]:
    """Return the type, data offset and size of the element at the file position, and the next element's offset."""
    offset = file.tell()
    kind, size_bytes = struct.unpack(order + "II", file.read(8))
    if kind >> 16:  # up to four bytes are stored in the tag itself
        return kind & 0xFFFF, offset + 4, kind >> 16, offset + 8
    return kind, offset + 8, size_bytes, offset + 8 + size_bytes + (0 if kind == _COMPRESSED else -size_bytes % 8)


def _inflate_element(path: Path, offset: int, size_bytes: int) -> Iterator[bytes]:
    decompressor = zlib.decompressobj()
    with path.open("rb") as file:
        file.seek(offset)
        while not decompressor.eof:
            block = decompressor.unconsumed_tail or file.read(min(_INFLATE_BYTES, offset + size_bytes - file.tell()))
            if not (inflated := decompressor.decompress(block, _INFLATE_BYTES)) and not block:
                return
            yield inflated


def _list_variables(path: Path, header: bytes) -> Iterator[_Variable]:
    order, offset, file_bytes = ">" if header[126:] == b"MI" else "<", _HEADER_BYTES, path.stat().st_size
    with path.open("rb") as file:
        for _ in range(MAX_VARIABLE_COUNT):
            if offset + 8 > file_bytes:
                return
            file.seek(offset)
            kind, start, size_bytes, following = _read_tag(file, order)
            if kind == _COMPRESSED:
                head = next(_inflate_element(path, start, min(size_bytes, 4 * _ELEMENT_HEAD_BYTES)), b"")
                element = _Element(path, order, 0, (start, size_bytes))
            else:
                file.seek(offset)
                head, element = file.read(_ELEMENT_HEAD_BYTES), _Element(path, order, offset, None)
            if variable := _parse_matrix(head, element):
                yield variable
            offset = following


class _Element:
    """A top-level element. A compressed one is inflated to a temporary file on first use."""

    def __init__(self, path: Path, order: str, offset: int, compressed_span: tuple[int, int] | None) -> None:
        self.order, self.offset, self._path, self._compressed_span = order, offset, path, compressed_span

    @functools.cached_property
    def path(self) -> Path:
        if self._compressed_span is None:
            return self._path
        inflated = tempfile.NamedTemporaryFile(prefix="gnssrx-")  # noqa: SIM115
        weakref.finalize(self, inflated.close)
        for block in _inflate_element(self._path, *self._compressed_span):
            if inflated.write(block) and inflated.tell() > _MAX_ELEMENT_BYTES:
                raise ValueError(f"a variable expands to over {_MAX_ELEMENT_BYTES:,} bytes")
        inflated.flush()
        return Path(inflated.name)


def _parse_matrix(head: bytes, element: _Element) -> _Variable | None:
    """Parse the flags, dimensions and name at the start of an element. Return None unless it is a numeric array."""
    order, file, fields = element.order, io.BytesIO(head), []
    if _read_tag(file, order)[0] != _MATRIX:
        return None
    for _ in range(3):
        _, start, size_bytes, following = _read_tag(file, order)
        fields.append(head[start : start + size_bytes])
        file.seek(following)
        (flags,) = struct.unpack_from(order + "I", fields[0])
        if flags & 0xFF not in _CLASS_TYPES:
            return None
    shape = tuple(np.frombuffer(fields[1], order + "u4").tolist())
    is_complex, real_part_offset = bool(flags & _COMPLEX_FLAG), element.offset + file.tell()

    def open_planes(column: int) -> list[tuple[ByteSource, np.dtype[Any]]]:
        planes, offset = [], real_part_offset
        with element.path.open("rb") as stored:
            for _ in range(1 + is_complex):
                stored.seek(offset)
                kind, start, size_bytes, offset = _read_tag(stored, order)
                word = np.dtype(order + _STORED_TYPES[kind])  # integer values may be narrower than their class
                size_bytes = min(size_bytes, element.path.stat().st_size - start)
                planes.append((_open_column(FileBytes(element.path, [(start, size_bytes)]), word, shape, column), word))
        return planes

    name = fields[2].decode("latin-1")
    return _Variable(name, shape, np.dtype(_CLASS_TYPES[flags & 0xFF]), is_complex, open_planes) if shape else None


def _open_column(matrix: ByteSource, word: np.dtype[Any], shape: tuple[int, ...], column: int) -> ByteSource:
    """Return one line along the long axis of a column-major matrix."""
    sample_count = max(shape)
    stride, origin = (1, column * sample_count) if shape[0] == sample_count else (shape[0], column)

    def read_rows(first: int, end: int) -> NDArray[Any]:
        value_count = (end - first - 1) * stride + 1
        return matrix.read((origin + first * stride) * word.itemsize, value_count * word.itemsize).view(word)[::stride]

    stored_count = -(-((matrix.size_bytes or 0) // word.itemsize - origin) // stride)
    return RowBytes(read_rows, max(0, min(sample_count, stored_count)), word.itemsize)


def _list_hdf5_variables(path: Path) -> Iterator[_Variable]:
    import h5py

    try:
        file = h5py.File(path, rdcc_nbytes=2**26, locking=False)
    except OSError as error:
        raise ValueError(f"it is truncated or corrupt ({error})") from None
    for name in file:
        dataset = file.get(name)
        if isinstance(dataset, h5py.Dataset) and dataset.ndim > 1 and "MATLAB_empty" not in dataset.attrs:
            is_complex = dataset.dtype.names == ("real", "imag")
            word = dataset.dtype[0] if is_complex else dataset.dtype
            if word.kind in "iuf" and dataset.attrs.get("MATLAB_class") != b"char":
                open_planes = functools.partial(_open_hdf5_planes, path, dataset, word)
                yield _Variable(name, dataset.shape[::-1], word.newbyteorder("="), is_complex, open_planes)


def _open_hdf5_planes(
    path: Path, dataset: Any, word: np.dtype[Any], column: int
) -> list[tuple[ByteSource, np.dtype[Any]]]:
    @functools.lru_cache(1)  # both planes read the same range in turn
    def read_elements(first: int, end: int) -> Any:
        try:
            return dataset[column, first:end] if dataset.shape[1] > dataset.shape[0] else dataset[first:end, column]
        except OSError as error:
            raise GnssrxError(f"{path}: the MAT-file is truncated or corrupt ({error}).") from None

    def read_part(part: str | None, first: int, end: int) -> Any:
        return read_elements(first, end)[part] if part else read_elements(first, end)

    return [
        (RowBytes(functools.partial(read_part, part), max(dataset.shape), word.itemsize), word)
        for part in dataset.dtype.names or (None,)
    ]
