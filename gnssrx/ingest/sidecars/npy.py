"""NumPy .npy files."""

import dataclasses
import math
import tokenize
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from gnssrx.ingest.samples import get_array_format
from gnssrx.ingest.samples.byte_sources import interleave_planes
from gnssrx.ingest.samples.file_bytes import FileBytes
from gnssrx.ingest.samples.multiplex import check_channel, select_channel
from gnssrx.ingest.samples.sidecar_record import Sidecar, translate_parse_errors

_MAX_COLUMN_COUNT = 64


def read_npy(path: Path, channel: int | None = None) -> Sidecar:
    """Read a vector, or a matrix whose long axis is time.

    Two real columns are I and Q unless `channel` selects one. Other columns are channels.
    """
    with translate_parse_errors(path, "a NumPy .npy file"):
        shape, dtype, offset = _read_header(path)
        word, is_complex = _get_word_dtype(dtype)
        size_bytes = min(math.prod(shape) * dtype.itemsize, path.stat().st_size - offset)
        sidecar = Sidecar(path, f"NumPy header of {path.name}", path, ((offset, size_bytes),))
        axes = [length for length in shape if length != 1] or [1]
        column_count = min(axes) if len(axes) == 2 else 1
        if len(axes) > 2 or not 1 <= column_count <= _MAX_COLUMN_COUNT:
            raise ValueError(f"its array has shape {shape}; save a vector, or one column per channel")
        check_channel(channel or 1, column_count)
        if column_count == 1 and not is_complex:
            return dataclasses.replace(sidecar, word_format=get_array_format(word, is_complex=False))
        is_iq_pair = column_count == 2 and not is_complex and channel is None
        layout = get_array_format(word, is_complex=is_complex or is_iq_pair)
        if column_count == 1 or axes[1] == column_count:
            channel_count = 1 if is_iq_pair else column_count
            layout = select_channel(layout, channel or 1, channel_count)
            return dataclasses.replace(sidecar, format=layout, channel_count=channel_count)

        plane_bytes = axes[1] * dtype.itemsize
        spans = [
            (offset + index * plane_bytes, max(0, min(plane_bytes, size_bytes - index * plane_bytes)))
            for index in ((0, 1) if is_iq_pair else ((channel or 1) - 1,))
        ]
        if not is_iq_pair:
            return dataclasses.replace(sidecar, format=layout, spans=tuple(span for span in spans if span[1]))
        return dataclasses.replace(
            sidecar,
            format=layout,
            spans=(),
            open_samples=lambda: interleave_planes([(FileBytes(path, [span]), word) for span in spans], word),
        )


def _read_header(path: Path) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """Return the shape in storage order, the element type, and the offset of the first element."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        major_version, _ = npy_format.read_magic(file)
        read = npy_format.read_array_header_1_0 if major_version == 1 else npy_format.read_array_header_2_0
        try:
            shape, is_fortran_order, dtype = read(file)
        except (tokenize.TokenError, SyntaxError, TypeError) as error:
            raise ValueError(f"its header is invalid ({error})") from None
        if min(shape, default=0) < 0:
            raise ValueError(f"its array has shape {shape}")
        return shape[::-1] if is_fortran_order else shape, dtype, file.tell()


def _get_word_dtype(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], bool]:
    """Return the type of one real value, and whether an element is an I/Q pair: complex, or two equal fields."""
    if dtype.names and len(dtype.names) == 2 and dtype[0] == dtype[1] and dtype.itemsize == 2 * dtype[0].itemsize:
        return dtype[0], True
    return (np.empty(0, dtype).real.dtype, True) if dtype.kind == "c" else (dtype, False)
