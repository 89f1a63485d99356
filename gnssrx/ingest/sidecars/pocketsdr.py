"""Pocket SDR's .tag files, and the packed channels of its front ends."""

import contextlib
import logging
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from gnssrx.ingest.samples import SampleFormat, sample_format
from gnssrx.ingest.samples.multiplex import make_bit_field_format
from gnssrx.ingest.samples.sidecar_record import (
    Sidecar,
    compute_l1_if_hz,
    parse_integer,
    parse_number,
    read_key_values,
    resolve_data_path,
    select_l1_channel,
    translate_parse_errors,
)
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s, get_leap_seconds

_WORD_FORMATS = {"INT8": "ri8", "INT8X2": "ci8", "CS8": "ci8", "CS16": "ci16_le"}
_PACKED_FORMATS = {
    "RAW8": (2, 4),
    "RAW16": (4, 4),
    "RAW16I": (8, 2),
    "RAW32": (8, 4),
}  # channel count, bits per channel
_FORMAT_NAMES = (*_WORD_FORMATS, *_PACKED_FORMATS)


def read_tag(path: Path, given: Path | None = None, channel: int | None = None) -> Sidecar:
    """Read `<samples>.tag`. The default channel is the one tuned nearest to L1."""
    with translate_parse_errors(path, "a Pocket SDR tag"):
        tag = read_key_values(path)
        name = tag.get("FMT", "")
        if name not in _FORMAT_NAMES:
            raise ValueError(f"FMT is {repr(name[:40]) if name else 'missing'}, not one of {', '.join(_FORMAT_NAMES)}")
        rate_hz = round(parse_number(tag["F_S"], "F_S", positive=True) * 1e6, 5) if "F_S" in tag else None
        channel_count = _PACKED_FORMATS[name][0] if name in _PACKED_FORMATS else 1
        tunings_hz = [
            round(parse_number(mhz, "F_LO") * 1e6, 5) for mhz in _get_channel_values(tag, "F_LO", channel_count, "0")
        ]
        index = select_l1_channel(tunings_hz, channel)
        layout = _make_raw_format(tag, index) if name in _PACKED_FORMATS else sample_format(_WORD_FORMATS[name])
        centre_hz = tunings_hz[index] or None
        data_path = resolve_data_path(path, path.with_suffix(""), given)
        return Sidecar(
            path,
            f"Pocket SDR tag {path.name}",
            data_path,
            ((0, data_path.stat().st_size),),
            layout,
            rate_hz,
            compute_l1_if_hz(centre_hz, layout),
            not name.startswith("CS") if layout.is_complex else None,  # Its own front ends give I - jQ.
            _parse_start_time(tag.get("TIME", ""), path),
            centre_hz,
        )


def _get_channel_values(tag: dict[str, str], key: str, channel_count: int, default: str) -> list[str]:
    values = tag[key].rstrip(",").split(",") if tag.get(key) else []
    if len(values) > channel_count and key == "F_LO":
        raise ValueError(
            f"F_LO has {len(values)} values, but {tag['FMT']} has {channel_count}; write decimals with a point"
        )
    return (values + [default] * channel_count)[:channel_count]


def _make_raw_format(tag: dict[str, str], channel: int) -> SampleFormat:
    """Channels fill a frame from its lowest bit, with I below Q. A value is a sign bit above a magnitude bit."""
    channel_count, width = _PACKED_FORMATS[tag["FMT"]]
    is_complex = (
        width == 4 and parse_integer(_get_channel_values(tag, "IQ", channel_count, "2")[channel], "IQ", 1, 2) == 2
    )
    if is_complex:
        bits = [[1, 0], [3, 2]]
    elif width == 4 and parse_integer(_get_channel_values(tag, "BITS", channel_count, "2")[channel], "BITS", 2, 3) == 3:
        bits = [[1, 0, 3]]  # The third bit is stored in Q's sign position.
    else:
        bits = [[1, 0]]
    magnitudes = np.arange(1, 2 ** len(bits[0]), 2)
    return make_bit_field_format(
        f"Pocket SDR {tag['FMT']}, channel {channel + 1}",
        is_complex=is_complex,
        frame_bytes=channel_count * width // 8,
        addresses=np.array(bits) + channel * width,
        levels=np.concatenate([magnitudes, -magnitudes]),
    )


def _parse_start_time(text: str, path: Path) -> datetime | None:
    """Return UTC from a GPS time written as y/m/d h:m:s."""
    if match := re.fullmatch(r"(\d{4})[/-](\d\d?)[/-](\d\d?)[ T]+(\d\d?):(\d\d?):(\d\d?(?:\.\d*)?)", text):
        year, month, day, hour, minute = map(int, match.groups()[:5])
        with contextlib.suppress(ValueError, OverflowError):
            gps = datetime(year, month, day, hour, minute) + timedelta(seconds=float(match[6]))
            return (gps - timedelta(seconds=int(get_leap_seconds(convert_datetime_to_gps_s(gps))))).replace(tzinfo=UTC)
    if text:
        logging.getLogger(__name__).info("%s: TIME is not year/month/day h:m:s and is ignored.", path)
    return None
