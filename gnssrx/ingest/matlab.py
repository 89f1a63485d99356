"""Real numeric arrays in MAT-files: versions 5 and 7.3 to read, and 7.3 to write."""

import io
import itertools
import struct
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.compression import MAX_CONTENT_BYTES, FileContent

_TEXT_BYTES, _HEADER_BYTES, _HDF5_OFFSET = 124, 128, 512
_VARIABLE_HEADER_BYTES = 512
_MAX_LISTED_VARIABLES = 1000
_MATRIX, _COMPRESSED = 14, 15
_NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CLASSES = {"float32": "single", "float64": "double"}
_FORMAT_ERRORS = (OSError, ValueError, TypeError, KeyError, RuntimeError, OverflowError, struct.error, zlib.error)


def is_mat_file(head: bytes) -> bool:
    return head.startswith(b"MATLAB")


def list_variables(file: IO[bytes]) -> set[str] | None:
    """Return the names of the variables without reading their data, or None if the file is damaged."""
    file.seek(0)
    header = file.read(_HEADER_BYTES)
    try:
        if header.startswith(b"MATLAB 7.3"):
            import h5py

            with h5py.File(file) as root:
                return set(root)
        return set(itertools.islice(_list_version_5(file, _get_byte_order(header)), _MAX_LISTED_VARIABLES))
    except _FORMAT_ERRORS:
        return None


def _get_byte_order(header: bytes) -> str:
    return ">" if header[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"MI" else "<"


def _list_version_5(file: IO[bytes], order: str) -> Iterator[str]:
    while tag := file.read(8):
        element_type, size = struct.unpack(order + "II", tag)
        body = file.read(min(size, _VARIABLE_HEADER_BYTES))
        file.seek(size - len(body), io.SEEK_CUR)
        if element_type == _COMPRESSED:
            body = zlib.decompressobj().decompress(body, _VARIABLE_HEADER_BYTES)[8:]
        _, _, (_, name) = itertools.islice(_iterate_elements(memoryview(body), order), 3)
        yield bytes(name).decode("latin-1")


def read_arrays(content: FileContent, names: Collection[str]) -> dict[str, NDArray[np.float64]]:
    """Return those of the variables `names` that the file has, each with MATLAB's dimensions reversed."""
    read = _read_version_7_3 if content.data.startswith(b"MATLAB 7.3") else _read_version_5
    try:
        with np.errstate(invalid="ignore"):
            return {name: np.asarray(values).astype(np.float64) for name, values in read(content.data, names)}
    except _FORMAT_ERRORS as error:
        raise GnssrxError(f"{content.name}: the MAT-file is truncated or damaged ({error}).") from error


def _read_version_7_3(data: bytes, names: Collection[str]) -> Iterator[tuple[str, Any]]:
    import h5py

    with h5py.File(io.BytesIO(data)) as file:
        for name in names:
            if isinstance(dataset := file.get(name), h5py.Dataset):
                if dataset.nbytes > MAX_CONTENT_BYTES // len(names):
                    raise ValueError(f"{name} claims {dataset.nbytes} bytes")
                # An empty variable stores its dimensions in place of data.
                yield name, [] if "MATLAB_empty" in dataset.attrs else dataset[()]


def _read_version_5(data: bytes, names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """SciPy's reader is not used, because it crashes the interpreter on some damaged files."""
    order = _get_byte_order(data)
    for element_type, body in _iterate_elements(memoryview(data)[_HEADER_BYTES:], order):
        if element_type == _COMPRESSED:
            inflated = zlib.decompressobj().decompress(body, MAX_CONTENT_BYTES // len(names))
            [(element_type, body)] = itertools.islice(_iterate_elements(memoryview(inflated), order), 1)
        parts = list(itertools.islice(_iterate_elements(body, order), 4)) if element_type == _MATRIX else []
        if len(parts) == 4 and (name := bytes(parts[2][1]).decode("latin-1")) in names:
            dimensions = np.frombuffer(parts[1][1], order + "i4")
            yield name, np.frombuffer(parts[3][1], order + _NUMBER_TYPES[parts[3][0]]).reshape(dimensions[::-1])


def _iterate_elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(data):
        element_type, size = struct.unpack_from(order + "II", data, offset)
        start, next_offset = offset + 8, offset + 8 + size + (0 if element_type == _COMPRESSED else -size % 8)
        if element_type >> 16:  # Up to four bytes of data share the tag.
            element_type, size, start, next_offset = element_type & 0xFFFF, element_type >> 16, offset + 4, offset + 8
        if not element_type or start + size > len(data):
            raise ValueError("a variable is incomplete")
        yield element_type, data[start : start + size]
        offset = next_offset


def write_vectors(path: Path, vectors: Mapping[str, NDArray[Any]]) -> None:
    import h5py

    with h5py.File(path, "w", userblock_size=_HDF5_OFFSET) as file:
        for name, values in vectors.items():
            dataset = file.create_dataset(name, data=values[:, None])
            dataset.attrs["MATLAB_class"] = np.bytes_(_CLASSES.get(values.dtype.name, values.dtype.name))
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file, Created by: gnssrx, HDF5 schema 1.00 .".ljust(_TEXT_BYTES) + b"\x00\x02IM")
