"""The registry of log formats: how each is recognised from its first bytes, and which parser reads it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gnssrx.ingest.logs.decoder import LogParser
from gnssrx.ingest.logs.gnss_sdr import is_dat_dump
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.receiver_stream import ReceiverStreamParser, is_receiver_stream
from gnssrx.ingest.logs.rinex_header import get_rinex_type
from gnssrx.ingest.logs.rinex_nav import NAVIGATION_FILE_SYSTEMS
from gnssrx.ingest.logs.rinex_obs import RinexParser
from gnssrx.ingest.matlab import is_mat_file

HEAD_BYTES = 1 << 18
MAX_TEXT_PREFIX_BYTES = 16 << 20
"""Frames are searched for within `HEAD_BYTES` of binary data, or after this much text or zeros."""

_ANDROID_HEADER_BYTES = 1 << 16
_ANDROID_HEADER = re.compile(
    rb'(?i)(^|[\n\r\xbf])("?#+ *\w+"? *[,;\t][^\n\r]*Cn0DbHz|(?=[^\n\r#]*TimeNanos)[^\n\r#]*Cn0DbHz)'
)
_TEXT_OR_ZERO = bytes([0, *range(9, 14), 27, *range(32, 127), *range(128, 256)])


class LogFormat(NamedTuple):
    """`create_parser` is None for a format that is read whole. A text parser gets normalised line ends."""

    name: str
    matches: Callable[[bytes], object]
    create_parser: Callable[[str, LogOptions], LogParser] | None = None
    is_text: bool = False


def _is_android(head: bytes) -> bool:
    head = head[:_ANDROID_HEADER_BYTES]
    return b"cn0dbhz" in head.lower() and bool(_ANDROID_HEADER.search(head))


def _create_android_parser(source: str, options: LogOptions) -> LogParser:
    from gnssrx.ingest.logs.android import AndroidParser  # It imports pyarrow.compute and pandas.

    return AndroidParser(source, options)


RINEX_NAVIGATION = LogFormat("RINEX navigation", lambda head: get_rinex_type(head) in NAVIGATION_FILE_SYSTEMS)
MAT_FILE = LogFormat("MAT-file", is_mat_file)
GNSS_SDR_DUMP = LogFormat("GNSS-SDR", is_dat_dump)
RECEIVER_STREAM = LogFormat("UBX, NMEA, RTCM 3 or SBF", is_receiver_stream, ReceiverStreamParser)
LOG_FORMATS = (
    LogFormat("RINEX", lambda head: get_rinex_type(head) == "O", RinexParser, is_text=True),
    RINEX_NAVIGATION,
    LogFormat("RINEX of another type", get_rinex_type),
    MAT_FILE,
    GNSS_SDR_DUMP,
    LogFormat("Android", _is_android, _create_android_parser, is_text=True),
    RECEIVER_STREAM,
)


class FormatDetector:
    """Accumulates the start of an input in `head` until its `format` is known, or `is_exhausted`."""

    def __init__(self) -> None:
        self.head = bytearray()
        self.format: LogFormat | None = None
        self.is_exhausted = False
        self._is_text = True

    def add_chunk(self, chunk: bytes) -> None:
        position = len(self.head)
        self.head += chunk
        while position < len(self.head) and not (self.format or self.is_exhausted):
            end = min(len(self.head), (position // HEAD_BYTES + 1) * HEAD_BYTES)
            window = bytes(self.head[max(position - HEAD_BYTES // 8, 0) if position >= HEAD_BYTES else 0 : end])
            candidates = LOG_FORMATS if position < HEAD_BYTES else (RECEIVER_STREAM,)
            self.format = next((candidate for candidate in candidates if candidate.matches(window)), None)
            self._is_text = self._is_text and not self.head[position:end].translate(None, _TEXT_OR_ZERO)
            self.is_exhausted = end >= MAX_TEXT_PREFIX_BYTES or (end % HEAD_BYTES == 0 and not self._is_text)
            position = end
