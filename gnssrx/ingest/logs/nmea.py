"""NMEA 0183 sentences of any talker: C/N0, elevation and azimuth from GSV, and the receiver's time and fix.

Field positions and the coordinate conversion come from pynmeagps. Its message objects are several times slower
than splitting the fields, so they serve as the tests' reference.
"""

import functools
import math
import re
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from pynmeagps import NMEA_PAYLOADS_GET, dmm2ddd

from gnssrx.ingest.logs.decoder import add_direction
from gnssrx.ingest.logs.epochs import CyclicClock, EpochAssembler, EpochLookup, TimeStep
from gnssrx.ingest.logs.frames import Frames
from gnssrx.ingest.logs.record import encode_satellite, encode_signal
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.navigation.gps_time import DAY_S, SECOND_NS, UNKNOWN_NS, convert_datetime_to_gps_s

_RANK = 100  # Binary messages of the same epoch take precedence.
_DAY_NS = DAY_S * SECOND_NS
_MAX_REORDER_NS = 2 * SECOND_NS
_KNOT_M_S = 1852 / 3600
_MIN_YEAR = 1990  # Receivers without a date send 1980 or 2080.
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d)((?:[0-5]\d|60)(?:\.\d*)?)")
_FIELD_NAMES = {name: tuple(NMEA_PAYLOADS_GET[name]) for name in ("GGA", "GLL", "GNS", "GST", "RMC", "VTG", "ZDA")}
_GNSS_QUALITIES, _GNSS_MODES = frozenset("123459"), frozenset("ADFPR")  # Not estimated, manual or simulated.

# (first ID, last ID, system, number of the first). GP and GN carry any system, in NMEA's and vendors' ranges.
_MIXED_RANGES = (
    (1, 32, "G", 1), (33, 64, "S", 20), (65, 96, "R", 1), (120, 158, "S", 20), (193, 200, "J", 1), (201, 263, "C", 1),
    (301, 336, "E", 1), (401, 463, "C", 1),
)  # fmt: skip
_BEIDOU_RANGES = ((1, 63, "C", 1), (101, 163, "C", 1), (164, 199, "C", 4), (201, 263, "C", 1), (401, 463, "C", 1))
_QZSS_RANGES = ((1, 10, "J", 1), (193, 202, "J", 1))
_NAVIC_RANGES = ((1, 18, "I", 1), (401, 418, "I", 1), (901, 918, "I", 1))
_TALKER_RANGES = {
    "GP": _MIXED_RANGES, "GN": _MIXED_RANGES, "PQ": _MIXED_RANGES,
    "GL": ((1, 32, "R", 1), (65, 96, "R", 1)),
    "GA": tuple((first, first + 35, "E", 1) for first in (1, 101, 201, 301)),
    "GB": _BEIDOU_RANGES, "BD": _BEIDOU_RANGES, "GQ": _QZSS_RANGES, "QZ": _QZSS_RANGES,
    "GI": _NAVIC_RANGES, "IR": _NAVIC_RANGES,
}  # fmt: skip
_TALKER_INDEX = {talker: index for index, talker in enumerate(_TALKER_RANGES)}
_SYSTEM_TALKERS = {"1": "GP", "2": "GL", "3": "GA", "4": "GB", "5": "GQ", "6": "GI"}
_MAX_ID = 999
# RINEX codes by NMEA 4.11 signal ID. ID 0, or none, is the system's legacy open signal.
_SIGNALS = {
    "G": "1C 1C 1W 1M 2W 2S 2L 5I 5Q",
    "S": "1C 1C -- -- -- -- -- 5I 5Q",
    "R": "1C 1C 1P 2C 2P",
    "E": "1C 5Q 7Q 8Q 6A 6C 1A 1C",
    "C": "2I 2I 2Q 1P 1S 5P 7D 8X 6I 6Q 6D 7I 7Q",
    "J": "1C 1C 1S 1L 1Z 2S 2L 5I 5Q 6S 6E",
    "I": "5A 5A 9A 5B 9B 1P",
}
_SIGNAL_IDS = {f"{number:X}": number for number in range(16)} | {"": 0}


def _build_tables() -> tuple[np.ndarray, np.ndarray]:
    satellites, signals = np.zeros((len(_TALKER_RANGES), _MAX_ID + 1), np.uint16), np.zeros((256, 17), np.uint16)
    for row, ranges in zip(satellites, _TALKER_RANGES.values(), strict=True):
        for first, last, system, number in ranges:
            row[first : last + 1] = encode_satellite(system) + number + np.arange(last + 1 - first)
    for system, names in _SIGNALS.items():
        codes = [encode_signal(name.strip("-")) for name in names.split()]
        signals[ord(system), : len(codes)] = codes
    return satellites, signals


_SATELLITE_CODES, _SIGNAL_CODES = _build_tables()


class Sentences(NamedTuple):
    """The content of one buffer. Each entry starts with the byte offset of its sentence."""

    tags: list[tuple[int, TimeStep]]
    values: dict[str, list[tuple[int, float]]]
    gsv_headers: list[tuple[int, int, int, int]]
    """Offset, talker index, signal ID and satellite count."""
    gsv_fields: list[str]


@functools.lru_cache(maxsize=4096)
def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


@functools.lru_cache(maxsize=8)
def _parse_midnight_gps_ns(day: str, month: str, year: str) -> int:
    try:
        full_year = int(year) + (0 if len(year) == 4 else 1900 if year >= "80" else 2000)
        midnight = datetime(full_year, int(month), int(day), tzinfo=UTC)
    except ValueError, OverflowError:
        return UNKNOWN_NS
    return int(convert_datetime_to_gps_s(midnight)) * SECOND_NS if _MIN_YEAR <= full_year < 2080 else UNKNOWN_NS


@functools.lru_cache(maxsize=4)
def _parse_coordinate_deg(text: str, hemisphere: str, hemispheres: tuple[str, str], max_deg: float) -> float:
    # `dmm2ddd` needs the leading zeros and the decimal point that some receivers omit.
    degrees = dmm2ddd(f"{_parse_number(text):014.8f}")
    if degrees == "" or hemisphere not in hemispheres or not 0 <= degrees <= max_deg:
        return math.nan
    return float(degrees if hemisphere == hemispheres[0] else -degrees)


class NmeaDecoder:
    """RMC, GGA and GNS start epochs, or GLL and ZDA in their absence. Without any time, a repeated sentence does."""

    def __init__(self, assembler: EpochAssembler) -> None:
        self._assembler = assembler
        self._clock = CyclicClock(_DAY_NS, _MAX_REORDER_NS, allows_long_gaps=False)
        self._epoch_types: set[str] = set()
        self._cycle_addresses: set[str] = set()
        self._time_text, self._midnight_gps_ns = "", UNKNOWN_NS
        self._time_of_day_ns = self._leap_ns = 0
        self._leap_date_ns, self._leap_error_ns = UNKNOWN_NS, 0
        self.unidentified = SkippedInput(assembler.source, "GSV value(s) of an unknown satellite or signal", "byte")

    def parse_sentences(self, frames: Frames) -> Sentences:
        text, result = frames.data.tobytes().decode("latin-1"), Sentences([], defaultdict(list), [], [])
        for start, end in zip(frames.start.tolist(), (frames.start + frames.length).tolist(), strict=True):
            sentence_type = text[start + 2 : start + 5]
            if sentence_type == "GSV":
                self._parse_gsv(start, text[start:end].split(","), result)
            elif sentence_type in _FIELD_NAMES and text[start] != "P" and text[start + 5] == ",":
                fields = defaultdict(str, zip(_FIELD_NAMES[sentence_type], text[start + 6 : end].split(",")))  # noqa: B905
                if sentence_type not in ("GST", "VTG"):
                    self._parse_time(start, text[start : start + 5], fields, result)
                for name, value in _read_fix(sentence_type, fields).items():
                    result.values[name].append((start, value))
        return result

    def _parse_gsv(self, offset: int, fields: list[str], result: Sentences) -> None:
        count, remainder = divmod(len(fields) - 4, 4)
        name = fields[0][:2]
        if name == "PQ" and remainder == 2:  # Qualcomm appends a system ID to the signal ID.
            name, remainder = _SYSTEM_TALKERS.get(fields[-1], ""), 1
        talker = _TALKER_INDEX.get(name)
        if count < 0 or talker is None:
            return
        signal_id = _SIGNAL_IDS.get(fields[4 + 4 * count].upper(), 16) if remainder == 1 else 0
        if not self._epoch_types and fields[2].lstrip("0") == "1":
            self._count_cycle(offset, f"{fields[0]}{signal_id}", result)
        result.gsv_headers.append((offset, talker, signal_id, count))
        result.gsv_fields.extend(fields[4 : 4 + 4 * count])

    def _count_cycle(self, offset: int, address: str, result: Sentences) -> None:
        if address in self._cycle_addresses or not self._cycle_addresses:
            result.tags.append((offset, self._clock.compute_step(None)))
            self._cycle_addresses, self._time_text = set(), ""
        self._cycle_addresses.add(address)

    def _parse_time(self, offset: int, address: str, fields: dict[str, str], result: Sentences) -> None:
        sentence_type, time_text, date = address[2:], fields["time"], fields["date"]
        self._epoch_types.add(sentence_type)
        midnight_gps_ns = UNKNOWN_NS
        if sentence_type in ("RMC", "ZDA"):
            day_month_year = (
                (date[:2], date[2:4], date[4:]) if date else (fields["day"], fields["month"], fields["year"])
            )
            midnight_gps_ns = _parse_midnight_gps_ns(*day_month_year)
        if time_text == self._time_text != "":
            self._cycle_addresses.add(address)
            # Only a date that the epoch lacks is new.
            if midnight_gps_ns == UNKNOWN_NS or self._midnight_gps_ns != UNKNOWN_NS:
                return
        elif sentence_type in ("GLL", "ZDA") and not self._epoch_types.isdisjoint(("RMC", "GGA", "GNS")):
            # Their times may be the time of output, so ZDA only dates the current epoch, away from midnight.
            is_same_day = bool(self._time_text) and time_text[:2] == self._time_text[:2]
            if midnight_gps_ns == UNKNOWN_NS or self._midnight_gps_ns != UNKNOWN_NS or not is_same_day:
                return
        elif match := _TIME.fullmatch(time_text):
            self._time_text, self._cycle_addresses = time_text, {address}
            self._set_time_of_day((int(match[1]) * 60 + int(match[2])) * 60 * SECOND_NS + round(float(match[3]) * 1e9))
        else:
            self._count_cycle(offset, address, result)
            return
        self._midnight_gps_ns = midnight_gps_ns
        result.tags.append((offset, self._clock.compute_step(self._time_of_day_ns + self._leap_ns, self._get_gps_ns())))

    def _set_time_of_day(self, time_of_day_ns: int) -> None:
        if self._time_of_day_ns >= _DAY_NS > time_of_day_ns:
            self._leap_ns += SECOND_NS
        self._time_of_day_ns = time_of_day_ns

    def _get_gps_ns(self) -> int:
        """A day with a second 60 is one second longer, even if the leap-second table does not list it."""
        if self._midnight_gps_ns == UNKNOWN_NS:
            return UNKNOWN_NS
        if self._time_of_day_ns >= _DAY_NS:
            self._leap_date_ns = self._midnight_gps_ns
        elif self._leap_date_ns != UNKNOWN_NS:
            self._leap_error_ns += SECOND_NS * (self._midnight_gps_ns - self._leap_date_ns == _DAY_NS)
            self._leap_date_ns = UNKNOWN_NS
        return self._midnight_gps_ns + self._time_of_day_ns + self._leap_error_ns

    def add_values(self, sentences: Sentences, stream_offset: int, get_epoch: EpochLookup) -> None:
        for name, rows in sentences.values.items():
            offset, value = np.array(rows).T
            self._assembler.add(f"fix_{name}", get_epoch(offset.astype(np.int64)), 0, 0, value, rank=_RANK)
        if not sentences.gsv_fields:
            return
        headers = np.array(sentences.gsv_headers)
        offset, talker, signal_id = np.repeat(headers[:, :3], headers[:, 3], axis=0).T
        numbers = np.fromiter(map(_parse_number, sentences.gsv_fields), np.float64, len(sentences.gsv_fields))
        satellite_id, elevation_deg, azimuth_deg, cn0_dbhz = numbers.reshape(-1, 4).T
        is_in_range = (satellite_id > 0) & (satellite_id <= _MAX_ID)
        satellite = _SATELLITE_CODES[talker, np.where(is_in_range, satellite_id, 0).astype(np.intp)]
        signal, epoch = _SIGNAL_CODES[satellite >> 8, signal_id], get_epoch(offset)
        is_tracked = (cn0_dbhz > 0) & (cn0_dbhz < 100)
        self.unidentified.add(stream_offset + offset[is_tracked & (signal == 0)])
        self._assembler.add("cn0_dbhz", epoch, satellite, signal, cn0_dbhz, is_tracked & (signal > 0), _RANK)
        add_direction(self._assembler, epoch, satellite, elevation_deg, azimuth_deg, _RANK)


def _read_fix(sentence_type: str, fields: dict[str, str]) -> dict[str, float]:
    """Return the values of a sentence that reports a GNSS fix, by the suffix of their observable."""
    mode = fields["posMode"]
    match sentence_type:
        case "GGA" if fields["quality"] in _GNSS_QUALITIES:
            values = _read_height(fields)
        case "GNS" if not _GNSS_MODES.isdisjoint(mode):
            values = _read_height(fields)
        case "RMC" | "GLL" if fields["status"] == "A" and (not mode or mode[0] in _GNSS_MODES):
            values = {"speed_m_s": _parse_number(fields["spd"]) * _KNOT_M_S}
        case "VTG" if not mode or mode[0] in _GNSS_MODES:
            return {"speed_m_s": _parse_number(fields["sogn"]) * _KNOT_M_S}
        case "GST" if 0 < (accuracy_m := math.hypot(*map(_parse_number, (fields["stdLat"], fields["stdLong"])))) < 1e5:
            return {"accuracy_m": accuracy_m}
        case _:
            return {}
    latitude_deg = _parse_coordinate_deg(fields["lat"], fields["NS"], ("N", "S"), 90)
    longitude_deg = _parse_coordinate_deg(fields["lon"], fields["EW"], ("E", "W"), 180)
    if math.isnan(latitude_deg + longitude_deg):
        return {}
    return values | {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg}


def _read_height(fields: dict[str, str]) -> dict[str, float]:
    height_m = _parse_number(fields["alt"]) + _parse_number(fields["sep"] or "0")
    return {"height_m": height_m, "satellite_count": _parse_number(fields["numSV"])}
