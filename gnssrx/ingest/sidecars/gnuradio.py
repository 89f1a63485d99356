"""Output of GNU Radio's File Meta Sink: segments with inline headers, or samples with a detached `NAME.hdr`.

A header is a serialised PMT dictionary of fixed keys, followed by one of extra keys such as `rx_freq`.
"""

import logging
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.gaps import SegmentStart
from gnssrx.ingest.samples.multiplex import select_channel
from gnssrx.ingest.samples.sidecar_record import (
    Sidecar,
    check_size,
    compute_l1_if_hz,
    parse_integer,
    parse_number,
    resolve_data_path,
    translate_parse_errors,
)

MAX_SEGMENT_COUNT = 1_000_000
MAX_HEADER_BYTES = 2**20

_TRUE, _FALSE, _SYMBOL, _NULL, _PAIR, _VECTOR, _DICT, _UNIFORM_VECTOR, _TUPLE = 0, 1, 2, 6, 7, 8, 9, 10, 12
_NUMBER_LAYOUTS = {3: ">i", 4: ">d", 5: ">d8x", 11: ">Q", 13: ">q"}  # of a complex number, only the real part is kept
_VECTOR_ITEM_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)
_WORD_NAMES = {0: "i8", 1: "i16", 2: "i32", 3: "i32", 5: "f32", 6: "f64"}  # by gr_file_types
_MAX_CHANNEL_COUNT = 16
_MIN_UNIX_TIME_S = 10**9  # a smaller rx_time counts from the start of the flowgraph or the device


class _Segment(NamedTuple):
    offset_bytes: int
    size_bytes: int
    fields: dict[str, Any]


def read_gnuradio(path: Path, given: Path | None = None, channel: int | None = None) -> Sidecar:
    """Read a file with inline headers, or a .hdr file. Reading ends where the rate, frequency or type changes."""
    with translate_parse_errors(path, "a GNU Radio metadata file"), path.open("rb") as file:
        is_detached = path.suffix.lower() == ".hdr"
        data_path = resolve_data_path(path, path.with_suffix(""), given) if is_detached else path
        segments = list(_iterate_segments(file, data_path.stat().st_size, is_detached))
        if not segments:
            raise ValueError("it holds no samples")
        segments = _select_constant_tuning(segments, path)
        fields = segments[-1].fields
        rate_hz = parse_number(fields.get("rx_rate"), "rx_rate", positive=True)
        centre_hz = parse_number(fields.get("rx_freq", 0), "rx_freq") or None
        one_channel, channel_count = _parse_item_format(fields)
        layout = select_channel(one_channel, channel or 1, channel_count)
        starts = _list_segment_starts(segments, layout.frame_bytes, rate_hz)
    spans = [(segment.offset_bytes, segment.size_bytes) for segment in segments]
    if is_detached:
        spans = [(spans[0][0], sum(spans[-1]) - spans[0][0])]
    start_time = None
    if starts and starts[0].stored_index == 0 and (time_ns := starts[0].time_ns or 0) > _MIN_UNIX_TIME_S * 10**9:
        start_time = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_ns // 1000)
    return Sidecar(
        path,
        f"GNU Radio header {'' if is_detached else 'of '}{path.name}",
        data_path,
        tuple(spans),
        layout,
        rate_hz,
        compute_l1_if_hz(centre_hz, layout),
        start_time=start_time,
        centre_hz=centre_hz,
        channel_count=channel_count,
        segment_starts=starts,
    )


def _unpack_value(file: BinaryIO, layout: str) -> Any:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]


def _read_pmt(file: BinaryIO) -> Any:
    """Return the next serialised object. A chain of pairs becomes a flat list whose last item is its tail."""
    items = []
    while (tag := _unpack_value(file, "B")) in (_PAIR, _DICT):
        items.append(_read_pmt(file))
    value: Any = None
    if tag in (_TRUE, _FALSE):
        value = tag == _TRUE
    elif tag in _NUMBER_LAYOUTS:
        value = _unpack_value(file, _NUMBER_LAYOUTS[tag])
    elif tag == _SYMBOL:
        value = file.read(_unpack_value(file, ">H")).decode("latin-1")
    elif tag in (_VECTOR, _TUPLE):
        check_size(item_count := _unpack_value(file, ">I"), MAX_HEADER_BYTES)
        value = tuple(_read_pmt(file) for _ in range(item_count))
    elif tag == _UNIFORM_VECTOR:
        item_type, item_count, padding_bytes = struct.unpack(">BIB", file.read(6))
        file.seek(padding_bytes + item_count * _VECTOR_ITEM_BYTES[item_type & 0x7F], 1)
    elif tag != _NULL:
        raise ValueError(f"the PMT tag {tag} at byte {file.tell() - 1} is undefined")
    return [*items, value] if items else value


def _read_dictionary(file: BinaryIO) -> dict[str, Any]:
    entries = _read_pmt(file)
    pairs = [entry for entry in entries if isinstance(entry, list)] if isinstance(entries, list) else []
    return {pair[0]: pair[1] for pair in pairs if isinstance(pair[0], str)}


def _iterate_segments(file: BinaryIO, data_bytes: int, is_detached: bool) -> Iterator[_Segment]:
    """Yield the segments that hold samples. After a kill, the last header states a size of 0."""
    header_offset = data_offset = 0
    file_bytes = file.seek(0, 2)
    for _ in range(MAX_SEGMENT_COUNT):
        file.seek(header_offset)
        try:
            fields = _read_dictionary(file)
            header_bytes = parse_integer(fields.get("strt"), "strt", file.tell() - header_offset, MAX_HEADER_BYTES)
            if file.tell() < header_offset + header_bytes:
                fields = _read_dictionary(file) | fields
        except (struct.error, IndexError) as error:
            if header_offset and file.tell() >= file_bytes:
                return  # truncated inside a header
            raise ValueError(f"its header at byte {header_offset} is invalid ({error})") from None
        header_offset += header_bytes
        data_offset = data_offset if is_detached else header_offset
        size_bytes = parse_integer(fields.get("bytes"), "bytes")
        if not size_bytes:
            file.seek(header_offset)
            if file.read(3) not in (b"\x09\x07\x02", b"\x07\x07\x02"):
                size_bytes = data_bytes
        if (size_bytes := min(size_bytes, data_bytes - data_offset)) > 0:
            yield _Segment(data_offset, size_bytes, fields)
        data_offset += size_bytes
        header_offset = header_offset if is_detached else data_offset
        if data_offset >= data_bytes or header_offset >= file_bytes:
            return
    raise ValueError(f"it has over {MAX_SEGMENT_COUNT:,} segments")


def _select_constant_tuning(segments: list[_Segment], path: Path) -> list[_Segment]:
    for index in range(1, len(segments)):
        earlier, later = segments[index - 1].fields, segments[index].fields
        for key in ("rx_rate", "rx_freq", "type", "size", "cplx"):
            if key in earlier and earlier[key] != later.get(key):
                note = "%s: %s changes at segment %d of %d; reading up to there."
                logging.getLogger(__name__).warning(note, path, key, index + 1, len(segments))
                return segments[:index]
    return segments


def _parse_item_format(fields: dict[str, Any]) -> tuple[SampleFormat, int]:
    """Return the format of one channel, and the vector length of an item."""
    type_code = parse_integer(fields.get("type"), "type")
    if type_code not in _WORD_NAMES:
        raise ValueError(f"its item type is {type_code}, not byte, short, int, float or double")
    layout = sample_format(("c" if fields.get("cplx") else "r") + _WORD_NAMES[type_code])
    item_bytes = parse_integer(fields.get("size", layout.frame_bytes), "size", 1)
    channel_count, remainder = divmod(item_bytes, layout.frame_bytes)
    if 2 * item_bytes == layout.frame_bytes:  # interleaved I and Q, written as a stream of scalars
        return layout, 1
    if remainder or channel_count > _MAX_CHANNEL_COUNT:
        raise ValueError(f"its items of {item_bytes} bytes are not 1 to {_MAX_CHANNEL_COUNT} samples of {layout.name}")
    if channel_count == 2 and not layout.is_complex:  # a vector of two scalars is I and Q
        return sample_format("c" + layout.name[1:]), 1
    return layout, channel_count


def _list_segment_starts(segments: list[_Segment], frame_bytes: int, rate_hz: float) -> tuple[SegmentStart, ...]:
    """Return the timestamps that came from the source. The sink repeats or extrapolates `rx_time` in other headers."""
    starts: list[SegmentStart] = []
    stored_index = previous_count = 0
    previous_ns = None
    for segment in segments:
        stamp = segment.fields.get("rx_time")
        if isinstance(stamp, tuple) and len(stamp) == 2:
            time_ns = parse_integer(stamp[0], "rx_time", 0, 2**33) * 10**9
            time_ns += round(parse_number(stamp[1], "rx_time") % 1e3 * 1e9)
            if previous_ns is None or (
                time_ns != previous_ns and abs((time_ns - previous_ns) / 1e9 * rate_hz - previous_count) > 0.5
            ):
                starts.append(SegmentStart(stored_index, time_ns=time_ns))
            previous_ns = time_ns
        previous_count = segment.size_bytes // frame_bytes
        stored_index += previous_count
    return tuple(starts)
