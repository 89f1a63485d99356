"""RINEX navigation files of GPS, Galileo, QZSS, BeiDou and GLONASS: read versions 2, 3 and 4, and write 3.04."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.compression import FileContent, decompress_members, normalise_text
from gnssrx.ingest.logs.rinex_header import format_header, get_header_label, get_rinex_type, read_header
from gnssrx.ingest.logs.skipped_input import warn_skipped
from gnssrx.navigation.ephemeris import (
    Ephemeris,
    EphemerisRecord,
    GlonassEphemeris,
    Ionosphere,
    NavigationData,
    NeQuick,
    TimeOffset,
    Utc,
)
from gnssrx.navigation.gps_time import (
    DAY_S,
    WEEK_S,
    convert_datetime_to_gps_s,
    convert_gps_s_to_datetime,
    convert_gps_s_to_utc_s,
    get_leap_seconds,
)
from gnssrx.navigation.systems import BEIDOU_TIME_OFFSET_S, BEIDOU_WEEK_OFFSET, PVT_SYSTEMS

NAVIGATION_FILE_SYSTEMS = {"N": "G", "G": "R", "L": "E", "E": "E", "J": "J", "C": "C", "H": "S"}
"""The file type letters of navigation files, and the system that each implies in version 2."""

_HEADER_NUMBER = re.compile(r"[-+]?\d*\.\d+(?:[DE][-+ ]?\d{2,3}|[-+]\d{3}(?![\d.]))|\d+", re.IGNORECASE)
_EXPONENT_WITHOUT_LETTER = re.compile(r"(?<=[\d.])(?=[-+]\d{3}\s*$)")
_FIELD_WIDTH = 19
_FNAV_SOURCES = 1 << 8 | 1 << 1
_EPHEMERIS_MESSAGE_TYPES = {"LNAV", "INAV", "FNAV", "D1", "D2", "FDMA"}
_HEADER_KEYS = {"ION ALPHA": "GPSA", "ION BETA": "GPSB", "DELTA-UTC": "GPUT", "GPGA": "GAGP"}

# The values of a record after its epoch, up to the last that is used. An empty name is a spare.
_ORBIT_FIELDS = Ephemeris._fields[Ephemeris._fields.index("af0") : Ephemeris._fields.index("idot") + 1]
_LNAV_FIELDS = (
    *_ORBIT_FIELDS, "l2_codes", "week", "l2p_flag", "accuracy_m", "health", "tgd_s", "iodc", "transmitted_s",
    "fit_interval_h",
)  # fmt: skip
_RECORD_FIELDS = {
    "G": _LNAV_FIELDS,
    "J": _LNAV_FIELDS,
    "E": (*_ORBIT_FIELDS, "data_sources", "week", "", "accuracy_m", "health", "tgd2_s", "tgd_s", "transmitted_s"),
    "C": (*_ORBIT_FIELDS, "", "week", "", "accuracy_m", "health", "tgd_s", "tgd2_s", "transmitted_s", "iodc"),
    "R": (
        "af0", "af1", "transmitted_gps_s", "x_m", "vx_m_s", "ax_m_s2", "health",
        "y_m", "vy_m_s", "ay_m_s2", "frequency_channel", "z_m", "vz_m_s", "az_m_s2", "age_days",
    ),
}  # fmt: skip
_KILOMETRE_FIELDS = [name for name in GlonassEphemeris._fields if "_m" in name]
_INTEGER_FIELDS = {
    name
    for kind in (Ephemeris, GlonassEphemeris)
    for name, field_type in kind.__annotations__.items()
    if field_type is int
}


def read_navigation(*paths: PathLike) -> NavigationData:
    """Read the ephemerides, ionosphere terms and time offsets of RINEX 2, 3 or 4 navigation files.

    GPS and QZSS LNAV, Galileo I/NAV and F/NAV, BeiDou D1 and D2, and GLONASS FDMA records are read, and others skipped.

    Args:
        paths: The files, which may be compressed. For a correction, the first file that has it is used.
    """
    navigation = NavigationData()
    for path in paths:
        previous_count = len(navigation.records)
        for content in decompress_members(path):
            if get_rinex_type(content.data) in NAVIGATION_FILE_SYSTEMS:
                add_navigation(navigation, content)
        if len(navigation.records) == previous_count:
            raise GnssrxError(
                f"{path}: holds no GPS, Galileo, QZSS, BeiDou or GLONASS ephemeris. "
                "Give a RINEX navigation file, such as brdc0010.22n or *_MN.rnx."
            )
    return navigation


def add_navigation(navigation: NavigationData, content: FileContent) -> None:
    """Parse the navigation file `content`, and merge it into `navigation`. Corrupt records are skipped and logged."""
    text = normalise_text(content.data)
    header, parsed = read_header(content.name, text), NavigationData()
    default_system = NAVIGATION_FILE_SYSTEMS.get(get_rinex_type(text) or "", "G")
    if default_system == "G" and header.system in PVT_SYSTEMS:
        default_system = header.system
    _parse_header_corrections(parsed, content.name, header.lines)
    body_lines = text[header.body_offset :].decode("latin-1").split("\n")
    first_line_number = text.count(b"\n", 0, header.body_offset) + 1
    line_numbers = [number for number, line in enumerate(body_lines, first_line_number) if line.strip()]
    lines = [line for line in body_lines if line.strip()]
    starts = [index for index, line in enumerate(lines) if line[:3].strip()]
    corrupt_line_numbers = []
    for start, end in itertools.pairwise([*starts, len(lines)]):
        try:
            if lines[start][0] == ">":
                _parse_correction_record(parsed, lines[start].split(), lines[start + 1 : end])
            elif header.version < 4 or _EPHEMERIS_MESSAGE_TYPES.intersection(lines[start - 1].split()):
                _parse_ephemeris_record(parsed, lines[start:end], default_system)
        except ValueError, IndexError, OverflowError:
            corrupt_line_numbers.append(line_numbers[start])
    warn_skipped(content.name, "unreadable navigation record(s)", "line", corrupt_line_numbers)
    # E1 carries I/NAV, so F/NAV is kept only for satellites that have nothing else.
    with_inav = {record.satellite for record in parsed.ephemerides if not _is_fnav(record.data_sources)}
    parsed.ephemerides = [
        record for record in parsed.ephemerides if not (_is_fnav(record.data_sources) and record.satellite in with_inav)
    ]
    navigation.merge(parsed)


def _is_fnav(data_sources: int) -> bool:
    return bool(data_sources & _FNAV_SOURCES)


def _parse_number(text: str) -> float:
    """Parse a Fortran real. A blank is zero, and an exponent of three digits has no letter."""
    text = text.upper().replace("D", "E")
    try:
        return float(text)
    except ValueError:
        return float(_EXPONENT_WITHOUT_LETTER.sub("E", text).replace("E ", "E+").strip() or 0)


def _parse_fields(lines: Sequence[str], indent: int, count: int) -> list[float]:
    """Return the first `count` values after the epoch, of which there are four per line."""
    columns = range(indent, indent + 4 * _FIELD_WIDTH, _FIELD_WIDTH)
    fields = [line[column : column + _FIELD_WIDTH] for line in lines for column in columns][1 : count + 1]
    if len(fields) < count or any(len(field) < _FIELD_WIDTH and field.strip() for field in fields):
        raise ValueError("truncated record")
    return [_parse_number(field) for field in fields]


def _parse_epoch_s(text: str) -> float:
    *integers, second = text.split()
    year, month, day, hour, minute = map(int, integers)
    year += 0 if year > 99 else 1900 if year >= 80 else 2000
    return convert_datetime_to_gps_s(datetime(year, month, day, hour, minute)) + float(second)


def _parse_ephemeris_record(navigation: NavigationData, lines: list[str], default_system: str) -> None:
    system, indent = (lines[0][0], 4) if lines[0][0].isalpha() else (default_system, 3)
    if system in "SI":
        return
    if system not in _RECORD_FIELDS or len(lines) not in ((4, 5) if system == "R" else (8,)):
        raise ValueError("unknown system, or wrong number of lines")
    navigation.add_record(
        build_ephemeris(
            f"{system}{int(lines[0][indent - 3 : indent - 1]):02}",
            _parse_epoch_s(lines[0][indent - 1 : indent + _FIELD_WIDTH]),
            _parse_fields(lines, indent, len(_RECORD_FIELDS[system])),
        )
    )


def build_ephemeris(satellite: str, epoch_s: float, values: Sequence[float]) -> EphemerisRecord:
    """Build an ephemeris from the values of a RINEX 3 record. Raise ValueError if they are implausible.

    Args:
        satellite: The RINEX name.
        epoch_s: The record's epoch, as calendar seconds since 1980-01-06 in its own time scale (UTC for GLONASS).
        values: The values after the epoch, in RINEX order and units. The week field is ignored.
    """
    if len(satellite) != 3 or not satellite[1:].isdigit():
        raise ValueError(f"invalid satellite={satellite}")
    fields: dict[str, Any] = {
        name: int(value) if name in _INTEGER_FIELDS else value
        for name, value in zip(_RECORD_FIELDS[satellite[0]], values, strict=False)
        if name
    }
    build_record = _build_glonass_ephemeris if satellite[0] == "R" else _build_keplerian_ephemeris
    if not (record := build_record(satellite, epoch_s, fields)).is_plausible:
        raise ValueError(f"implausible ephemeris of satellite={satellite}")
    return record


def _build_glonass_ephemeris(satellite: str, epoch_s: float, fields: dict[str, Any]) -> EphemerisRecord:
    toe_gps_s = epoch_s + int(get_leap_seconds(epoch_s))
    fields |= {name: 1e3 * fields[name] for name in _KILOMETRE_FIELDS}
    # The frame time counts from the start of the UTC day in version 2, and of the week later.
    fields["transmitted_gps_s"] = toe_gps_s + math.remainder(fields["transmitted_gps_s"] - epoch_s, DAY_S)
    fields["frequency_channel"] = (fields["frequency_channel"] + 128) % 256 - 128  # some writers store a byte
    return GlonassEphemeris(satellite, toe_gps_s, **fields)


def _build_keplerian_ephemeris(satellite: str, epoch_s: float, fields: dict[str, Any]) -> EphemerisRecord:
    system = satellite[0]
    offset_s = BEIDOU_TIME_OFFSET_S if system == "C" else 0
    # The epoch is more reliable than the week field, which some writers give modulo 1024 or for the transmit time.
    toe_gps_s = epoch_s + math.remainder(fields["toe_s"] - epoch_s, WEEK_S) + offset_s
    fields["week"], fields["toe_s"] = int(toe_gps_s // WEEK_S), toe_gps_s % WEEK_S
    fields["transmitted_s"] += offset_s
    if system == "J":
        fields["fit_interval_h"] = 6.0 if fields["fit_interval_h"] == 1 else 4.0
    if system == "E":
        fields["iodc"] = fields["iode"]
        _swap_fnav_group_delays(fields)
    return Ephemeris(satellite, toc_s=(epoch_s + offset_s) % WEEK_S, **fields)


def _swap_fnav_group_delays(fields: dict[str, Any]) -> None:
    """An F/NAV clock refers to E1 and E5a, so the group delay of E1 is the first BGD and not the second."""
    if _is_fnav(fields["data_sources"]):
        fields["tgd_s"], fields["tgd2_s"] = fields["tgd2_s"], fields["tgd_s"]


def _add_correction(navigation: NavigationData, key: str, terms: list[float]) -> None:
    """`key` is a RINEX 3 header key. The `terms` of a time offset are a0, a1, and the reference's seconds and week."""
    match key, terms:
        case "GPSA", _ if any(terms[:4]):
            if len(terms) != 8 or not (all(abs(a) < 1e-5 for a in terms[:4]) and all(abs(b) < 1e7 for b in terms[4:])):
                raise ValueError("invalid Klobuchar coefficients")
            navigation.ionosphere = navigation.ionosphere or Ionosphere(tuple(terms[:4]), tuple(terms[4:]))
        case "GAL", [ai0, ai1, ai2, *_] if 0 <= ai0 < 512 and abs(ai1) <= 4 and abs(ai2) <= 0.25:
            navigation.nequick = navigation.nequick or NeQuick(ai0, ai1, ai2)
        case (("GPUT" | "GAUT" | "GAGP"), [a0_s, a1, tot_s, week]) if abs(a0_s) < 1e-3 and abs(a1) < 1e-8:
            reference_s = week * WEEK_S + tot_s
            utc = Utc(a0_s, a1, reference_s % WEEK_S, int(reference_s // WEEK_S), int(get_leap_seconds(reference_s)))
            name = {"GPUT": "utc", "GAUT": "galileo_utc", "GAGP": "ggto"}[key]
            value = TimeOffset(a0_s, a1, reference_s) if name == "ggto" else utc
            setattr(navigation, name, getattr(navigation, name) or value)


def _parse_correction_record(navigation: NavigationData, record_type: list[str], lines: list[str]) -> None:
    """Parse an ION or STO record of version 4."""
    match record_type[1], record_type[2][0], record_type[3]:
        case "ION", "G", "LNAV":
            _add_correction(navigation, "GPSA", _parse_fields(lines, 4, 8))
        case "ION", "E", "IFNV":
            _add_correction(navigation, "GAL", _parse_fields(lines, 4, 3))
        case "STO", _, "LNAV" | "IFNV":
            terms = [*_parse_fields(lines[1:], 4, 2), _parse_epoch_s(lines[0][4:23]), 0]
            _add_correction(navigation, lines[0][24:28], terms)


def _parse_header_corrections(navigation: NavigationData, name: str, lines: list[str]) -> None:
    terms: dict[str, list[float]] = {}
    line_numbers: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        label = get_header_label(line)
        key = line[:4].strip() if label in ("IONOSPHERIC CORR", "TIME SYSTEM CORR") else label[:9]
        if (key := _HEADER_KEYS.get(key, key)) not in terms:
            terms[key], line_numbers[key] = (
                [_parse_number(text) for text in _HEADER_NUMBER.findall(line[:60])][:4],
                number,
            )
    for key, values in terms.items():
        try:
            _add_correction(navigation, key, values + terms.get("GPSB", []) if key == "GPSA" else values)
        except ValueError, OverflowError:
            warn_skipped(name, "unreadable set(s) of correction terms", "line", [line_numbers[key]])


def _format_fields(values: Iterable[float], number_format: str = "19.12E") -> str:
    return "".join(f"{value if abs(value) > 1e-99 else 0:{number_format}}" for value in values)


def _format_time_correction(key: str, a0_s: float, a1: float, reference_gps_s: float) -> tuple[str, str]:
    week, tot_s = divmod(reference_gps_s, WEEK_S)
    return f"{key} {a0_s:17.10E}{a1:16.9E}{tot_s:7.0f}{week:5.0f}", "TIME SYSTEM CORR"


def _format_header_corrections(navigation: NavigationData) -> list[tuple[str, str]]:
    coefficients = dict(zip(("GPSA", "GPSB"), navigation.ionosphere or (), strict=False))
    if navigation.nequick:
        coefficients["GAL"] = (*navigation.nequick, 0)
    lines = [(f"{key:5}{_format_fields(terms, '12.4E')}", "IONOSPHERIC CORR") for key, terms in coefficients.items()]
    for key, utc in (("GPUT", navigation.utc), ("GAUT", navigation.galileo_utc)):
        if utc:
            lines.append(_format_time_correction(key, utc.a0_s, utc.a1, utc.week * WEEK_S + utc.tot_s))
    if navigation.ggto:
        lines.append(_format_time_correction("GAGP", *navigation.ggto))
    if utc := navigation.utc or navigation.galileo_utc:
        lines.append((f"{utc.leap_s:6}", "LEAP SECONDS"))
    return lines


def _format_record(record: EphemerisRecord) -> str:
    system, fields = record.satellite[0], record._asdict() | {"": 0}
    if isinstance(record, GlonassEphemeris):
        epoch_s = convert_gps_s_to_utc_s(record.toe_gps_s)
        fields |= {name: fields[name] / 1e3 for name in _KILOMETRE_FIELDS}
        fields["transmitted_gps_s"] = convert_gps_s_to_utc_s(record.transmitted_gps_s) % WEEK_S
    else:
        offset_s, week_offset = (BEIDOU_TIME_OFFSET_S, BEIDOU_WEEK_OFFSET) if system == "C" else (0, 0)
        epoch_s = record.toc_gps_s - offset_s
        week, fields["toe_s"] = divmod(record.toe_gps_s - offset_s, WEEK_S)
        # The transmit time counts from the week of toe, so it may be negative.
        fields["week"], fields["transmitted_s"] = (
            week - week_offset,
            record.transmitted_gps_s - offset_s - week * WEEK_S,
        )
        if system == "J":
            fields["fit_interval_h"] = int(record.fit_interval_h > 4)
        _swap_fnav_group_delays(fields)
    values = [fields[name] for name in _RECORD_FIELDS[system]]
    first_line = (
        f"{record.satellite} {convert_gps_s_to_datetime(epoch_s):%Y %m %d %H %M %S}{_format_fields(values[:3])}"
    )
    other_lines = [f"    {_format_fields(line)}" for line in itertools.batched(values[3:], 4, strict=False)]
    return "\n".join([first_line, *other_lines, ""])


def write_navigation(path: Path, navigation: NavigationData) -> None:
    """Write `navigation` to `path` as RINEX 3.04."""
    records = navigation.records
    systems = {record.satellite[0] for record in records}
    file_system = systems.pop() if len(systems) == 1 else "M"
    header = format_header("N: GNSS NAV DATA", _format_header_corrections(navigation), file_system)
    path.write_text("".join([header, *map(_format_record, records)]), encoding="ascii", newline="\n")
