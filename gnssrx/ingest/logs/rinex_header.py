"""The header that RINEX observation and navigation files share."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from gnssrx import __version__
from gnssrx.core.errors import GnssrxError

_FIRST_LINE = re.compile(rb"^ *(\d+(?:\.\d*)?) +(\S).*RINEX VERSION / TYPE", re.MULTILINE | re.IGNORECASE)
_LAST_LINE = re.compile(rb"END OF HEADER[^\n]*\n?", re.IGNORECASE)
_SEARCHED_BYTES = 4096


class Header(NamedTuple):
    version: float
    system: str
    lines: list[str]
    body_offset: int


def get_rinex_type(data: bytes) -> str | None:
    """Return the file type letter: O for observations, N for navigation, and so on. None if it is not RINEX."""
    match = _FIRST_LINE.search(data[:_SEARCHED_BYTES].replace(b"\xef\xbb\xbf", b"").replace(b"\r", b"\n"))
    return match[2].decode("latin-1").upper() if match else None


def read_header(name: str, text: bytes) -> Header:
    first, last = _FIRST_LINE.search(text[:_SEARCHED_BYTES]), _LAST_LINE.search(text)
    if not first or not last or last.end() < first.end():
        raise GnssrxError(f"{name}: the RINEX header is truncated: it has no END OF HEADER line.")
    version = float(first[1])
    if not 2 <= version < 5:
        raise GnssrxError(f"{name}: RINEX {version:g} is not read. Convert it to version 2, 3 or 4.")
    lines = text[first.start() : last.end()].decode("latin-1").split("\n")
    return Header(version, lines[0][40:41].strip().upper() or "G", lines, last.end())


def get_header_label(line: str) -> str:
    return line[60:].strip().upper()


def format_header(file_type: str, records: Iterable[tuple[str, str]], system: str = "G") -> str:
    """Return a RINEX 3.04 header. `records` has the content and label of each line, and `system` is M for mixed."""
    lines = [
        (f"{3.04:9.2f}{'':11}{file_type:20}{system}", "RINEX VERSION / TYPE"),
        (f"{'gnssrx ' + __version__:40}{datetime.now(UTC):%Y%m%d %H%M%S} UTC", "PGM / RUN BY / DATE"),
        *records,
        ("", "END OF HEADER"),
    ]
    return "".join(f"{content:60.60}{name}\n" for content, name in lines)
