"""Finding UBX, SBF, RTCM 3 and NMEA frames in any mixture, and viewing their payloads as records.

Each sync word is a candidate, and its checksum decides. A frame that starts inside an accepted frame is payload.
"""

import binascii
import enum
import functools
import itertools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.ingest.logs.record import Integers

_MAX_PAYLOAD_BYTES = 16_384  # A false sync word delays a live stream by at most this much.
_PADDING_BYTES = 24  # Headers and bit fields are read before their length is checked.
_SPARSE_GAP_DIVISOR = 32
_RTCM_SYNC, _MAX_RTCM_FRAME_BYTES = 0xD3, 1029
_CRC24Q_POLYNOMIAL = 0x1864CFB
_CRC_BATCH_FRAMES = 1024
_NMEA_SENTENCE = re.compile(rb"\$[A-Z][ -#%-)+-~]{4,400}+(\*[0-9A-Fa-f]{2}|[\r\n])")
_NMEA_PREFIX = re.compile(rb"\$[ -#%-)+-~]{0,401}(\*[0-9A-Fa-f]?)?\Z")
_HEX_VALUE = np.zeros(256, np.uint8)
_HEX_VALUE[list(b"0123456789ABCDEFabcdef")] = [*range(16), *range(10, 16)]

type Bytes = NDArray[np.uint8]


class Protocol(enum.IntEnum):
    UBX = 0
    SBF = 1
    RTCM = 2
    NMEA = 3


def define_record(size: int, **fields: tuple[str, int]) -> np.dtype[Any]:
    """Return a little-endian record of `size` bytes, from the type and offset of each field."""
    types, offsets = zip(*fields.values(), strict=True)
    formats = [f"<{name}" for name in types]
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


def expand_groups(counts: NDArray[Any]) -> tuple[Integers, Integers]:
    """For groups of `counts` members, return each member's group and its index within the group."""
    counts = counts.astype(np.int64, copy=False)
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


@dataclass(frozen=True)
class Frames:
    """Valid frames of one protocol: the offset in `data`, the length and the message type of each payload."""

    data: Bytes
    start: Integers
    length: Integers
    message_type: Integers

    def __len__(self) -> int:
        return len(self.start)

    def select_type(self, *message_types: int) -> Frames:
        is_single = len(message_types) == 1
        return self.take(
            self.message_type == message_types[0] if is_single else np.isin(self.message_type, message_types)
        )

    def take(self, rows: Any) -> Frames:
        return Frames(self.data, self.start[rows], self.length[rows], self.message_type[rows])

    def read_headers(self, layout: np.dtype[Any]) -> tuple[Integers, NDArray[Any]]:
        """Return the start and the first record of each payload that is long enough for `layout`."""
        start = self.start[self.length >= layout.itemsize]
        return start, self.read_records(start, layout)

    def read_blocks(self, header_bytes: int, layout: np.dtype[Any]) -> tuple[Integers, NDArray[Any]]:
        """Return the records that repeat after `header_bytes`, each with the start of its payload."""
        frame, index = expand_groups(np.maximum(self.length - header_bytes, 0) // layout.itemsize)
        start = self.start[frame]
        return start, self.read_records(start + header_bytes + index * layout.itemsize, layout)

    def read_records(self, offsets: Integers, layout: np.dtype[Any]) -> NDArray[Any]:
        if not len(offsets):
            return np.empty(0, layout)
        count = len(self.data) - layout.itemsize + 1
        at_every_byte: NDArray[Any] = np.ndarray(count, f"V{layout.itemsize}", self.data, 0, (1,))
        return at_every_byte[offsets].view(layout)


class FrameScan(NamedTuple):
    """The frames of each protocol that occurs, and the gaps between them, within the first `consumed_bytes`."""

    frames: dict[Protocol, Frames]
    gap_start: Integers
    gap_end: Integers
    consumed_bytes: int


class _Spans(NamedTuple):
    """Candidates that are valid, or that are incomplete because `end` lies past the data."""

    start: Integers
    end: Integers


def scan_frames(data: bytes, *, is_final: bool = True) -> FrameScan:
    """Find the frames in `data`. Unless `is_final`, stop at the first candidate that more bytes could complete."""
    size = len(data)
    padded = np.frombuffer(data + bytes(_PADDING_BYTES), np.uint8)
    ubx = _find_ubx(padded, size)
    is_whole = ubx.end <= size
    # Other sync words are frequent inside UBX payloads, and their checksums are slower, so only gaps are searched.
    gap_start = np.maximum.accumulate(np.append(0, ubx.end[is_whole]))
    gap_length = np.maximum(np.append(ubx.start[is_whole], size) - gap_start, 0)
    if gap_length.sum() < size // _SPARSE_GAP_DIVISOR:
        gap, index = expand_groups(gap_length)
        candidates = gap_start[gap] + index
    else:
        candidates = np.flatnonzero((padded == ord("$")) | (padded == _RTCM_SYNC))
        candidates = candidates[candidates >= gap_start[np.searchsorted(ubx.start[is_whole], candidates)]]
    dollars, rtcm_syncs = (candidates[padded[candidates] == value] for value in (ord("$"), _RTCM_SYNC))
    spans = [ubx, _find_sbf(padded, size, dollars), _find_rtcm(padded, size, rtcm_syncs)]
    spans.append(_find_nmea(data, padded, int(dollars[0])) if len(dollars) else _Spans(dollars, dollars))
    start, end = (np.concatenate(column) for column in zip(*spans, strict=True))
    protocol = np.repeat(np.arange(len(spans)), [len(span.start) for span in spans])
    order = np.argsort(start, kind="stable")
    order = order[end[order] <= size] if is_final else order
    order = order[_find_outermost(start[order], end[order])]
    if len(order) and end[order[-1]] > size:
        size, order = int(start[order[-1]]), order[:-1]
    start, end, protocol = start[order], end[order], protocol[order]
    frames = {
        Protocol(number): _build_frames(Protocol(number), padded, start[protocol == number], end[protocol == number])
        for number in np.flatnonzero(np.bincount(protocol)).tolist()
    }
    gap_start, gap_end = np.append(0, end), np.append(start, size)
    return FrameScan(frames, gap_start[gap_end > gap_start], gap_end[gap_end > gap_start], size)


def _find_outermost(start: Integers, end: Integers) -> Any:
    """Return the indices of the spans that a sequential reader accepts."""
    if np.all(start[1:] >= end[:-1]):
        return slice(None)
    accepted, position = [], 0
    for index, (first, last) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
        if first >= position:
            accepted.append(index)
            position = last
    return accepted


def _build_frames(protocol: Protocol, data: Bytes, start: Integers, end: Integers) -> Frames:
    """An SBF payload includes its header, as its layouts do. The type of a sentence is 1 if it has a checksum."""
    byte_2, byte_3, byte_4, byte_5 = (data[start + offset].astype(np.int64) for offset in range(2, 6))
    match protocol:
        case Protocol.UBX:
            return Frames(data, start + 6, end - start - 8, byte_2 << 8 | byte_3)
        case Protocol.SBF:
            return Frames(data, start, end - start, (byte_5 << 8 | byte_4) & 0x1FFF)
        case Protocol.RTCM:
            return Frames(data, start + 3, end - start - 6, np.where(end - start >= 8, byte_3 << 4 | byte_4 >> 4, 0))
        case Protocol.NMEA:
            has_checksum = (data[end - 3] == ord("*")).astype(np.int64)
            return Frames(data, start + 1, end - start - 2 - 2 * has_checksum, has_checksum)


def _select_spans(start: Integers, end: Integers, size: int, is_valid: Any) -> _Spans:
    """`is_valid` has one entry per candidate that ends within `size`."""
    is_kept = end > size
    is_kept[~is_kept] = is_valid
    return _Spans(start[is_kept], end[is_kept])


def _find_ubx(data: Bytes, size: int) -> _Spans:
    start = np.flatnonzero(data[:size] == 0xB5)
    start = start[(data[start + 1] == 0x62) | (start == size - 1)]
    length = data[start + 4] | data[start + 5].astype(np.int64) << 8
    start, end = (column[length <= _MAX_PAYLOAD_BYTES] for column in (start, start + length + 8))
    checksum_offset = end[end <= size] - 2
    if not len(checksum_offset):
        return _Spans(start, end)
    sum_a, sum_b = _compute_fletcher_sums(data, start[end <= size] + 2, checksum_offset)
    return _select_spans(start, end, size, (sum_a == data[checksum_offset]) & (sum_b == data[checksum_offset + 1]))


def _compute_fletcher_sums(data: Bytes, start: Integers, end: Integers) -> tuple[Bytes, Bytes]:
    """Both 8-bit sums over spans that may overlap, from prefix sums at the span edges, so each byte is added once."""
    edges = np.column_stack([start, end]).ravel()
    order = np.argsort(edges, kind="stable")
    edges = edges[order]

    def sum_spans(values: Bytes) -> Bytes:
        segments = np.add.reduceat(values, edges, dtype=np.uint8)
        segments[:-1] *= edges[1:] > edges[:-1]  # For an empty segment, `reduceat` gives its first element.
        prefix = np.empty_like(segments)
        prefix[order] = np.cumsum(segments, dtype=np.uint8) - segments
        return np.asarray(prefix[1::2] - prefix[::2])

    sum_a = sum_spans(data)
    weighted = np.tile(np.arange(256, dtype=np.uint8), len(data) // 256 + 1)[: len(data)]
    weighted *= data
    # The second sum weights each byte by its distance from the end.
    return sum_a, end.astype(np.uint8) * sum_a - sum_spans(weighted)


def _find_sbf(data: Bytes, size: int, start: Integers) -> _Spans:
    start = start[data[start + 1] == ord("@")]
    length = np.where(start + 8 > size, 8, data[start + 6] | data[start + 7].astype(np.int64) << 8)
    is_plausible = (length >= 8) & (length % 4 == 0) & (length <= _MAX_PAYLOAD_BYTES)
    start, end = start[is_plausible], (start + length)[is_plausible]
    view, whole = data.data, start[end <= size]
    spans = zip(whole.tolist(), end[end <= size].tolist(), strict=True)
    crc = np.array([binascii.crc_hqx(view[first + 4 : last], 0) for first, last in spans], np.int64)
    return _select_spans(start, end, size, crc == data[whole + 2] | data[whole + 3].astype(np.int64) << 8)


@functools.cache
def _build_crc24q_table() -> NDArray[np.uint32]:
    """The CRC is linear, so it is the XOR of `table[distance from the frame's end, byte]` over the frame."""
    remainder = np.arange(256, dtype=np.uint32) << 16
    for _ in range(8):
        remainder = remainder << 1 ^ (remainder >> 23) * _CRC24Q_POLYNOMIAL
    rows = [remainder]
    for _ in range(_MAX_RTCM_FRAME_BYTES - 1):
        rows.append(rows[-1] << 8 & 0xFFFFFF ^ remainder[rows[-1] >> 16])
    return np.array(rows)


def _find_rtcm(data: Bytes, size: int, start: Integers) -> _Spans:
    start = start[data[start + 1] < 4]
    end = start + 6 + (data[start + 1].astype(np.int64) << 8 | data[start + 2])
    whole_end, lengths = end[end <= size], (end - start)[end <= size]
    is_valid = np.empty(len(lengths), bool)
    for first in range(0, len(lengths), _CRC_BATCH_FRAMES):
        batch = slice(first, first + _CRC_BATCH_FRAMES)
        frame, distance = expand_groups(lengths[batch])
        terms = _build_crc24q_table().take(distance << 8 | data[whole_end[batch][frame] - 1 - distance])
        is_valid[batch] = np.bitwise_xor.reduceat(terms, np.cumsum(lengths[batch]) - lengths[batch]) == 0
    return _select_spans(start, end, size, is_valid)


def _find_nmea(text: bytes, data: Bytes, first_offset: int) -> _Spans:
    spans = map(re.Match.span, _NMEA_SENTENCE.finditer(text, first_offset))
    start, end = np.fromiter(itertools.chain.from_iterable(spans), np.int64).reshape(-1, 2).T
    checksum = np.bitwise_xor.reduceat(data, np.column_stack([start + 1, end - 3]).ravel())[::2]
    is_valid = checksum == _HEX_VALUE[data[end - 2]] << 4 | _HEX_VALUE[data[end - 1]]
    # Before version 2.0 the checksum was optional, so a standard address and a line end suffice.
    is_valid = np.where(
        data[end - 3] == ord("*"), is_valid, (data[start + 1] == ord("G")) & (data[start + 6] == ord(","))
    )
    start, end = start[is_valid], end[is_valid]
    if prefix := _NMEA_PREFIX.match(text, max(text.rfind(b"$"), 0)):
        start, end = np.append(start, prefix.start()), np.append(end, len(text) + 1)
    return _Spans(start, end)
