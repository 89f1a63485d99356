"""The incremental parser of RINEX 2, 3 and 4 observation files. Values are read one column at a time."""

import functools
import itertools
import logging
import re
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.logs.epochs import EpochAssembler, TimeStep
from gnssrx.ingest.logs.fixed_columns import FIELD_WIDTH, ZERO, Lines
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import Integers, encode_satellite, encode_signal
from gnssrx.ingest.logs.rinex_header import get_header_label, read_header
from gnssrx.ingest.logs.rinex_layout import ObservationLayout
from gnssrx.ingest.logs.rinex_records import EpochSpan, Records, find_epoch_lines, find_records, locate_cell
from gnssrx.ingest.logs.signal_codes import LOG_SYSTEMS, is_l1_signal
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.ingest.logs.slips import HALF_CYCLE, SLIP
from gnssrx.navigation.gps_time import SECOND_NS, convert_datetime_to_gps_s, get_leap_seconds

_OBSERVABLES = {
    "S": "cn0_dbhz", "C": "pseudorange_m", "P": "pseudorange_m", "L": "carrier_phase_cycles", "D": "doppler_hz",
}  # fmt: skip
_BEIDOU_LAG_S = 14
_MIN_PEAK_CN0_DBHZ, _MAX_MEDIAN_CN0_DBHZ = 10, 65
_MAX_RECORD_BYTES = 1 << 20
"""The limit for a header, and for the text of one epoch."""
_POWER_FAILURE, _MOVING_ANTENNA, _NEW_SITE, _CYCLE_SLIP_RECORDS = 1, 2, 3, 6
_VERSION_LABEL, _LABEL_COLUMN = b"RINEX VERSION / TYPE", 60
_HEADER_END = re.compile(rb"END OF HEADER[^\n]*\n", re.IGNORECASE)
_HEADER_EVENT_END = re.compile(rb" [34][ \d]{2}\d *\n\Z")


@functools.lru_cache(maxsize=64)
def _parse_minute_gps_ns(text: str, time_system: str) -> int:
    year, month, day, hour, minute = map(int, text.split())
    year += 0 if year > 99 else 1900 if year >= 80 else 2000
    if not 1980 <= year < 2200:
        raise ValueError(f"year={year} is outside GPS time")
    minute_s = int(convert_datetime_to_gps_s(datetime(year, month, day, hour, minute)))
    if time_system in ("GLO", "UTC"):
        minute_s += int(get_leap_seconds(minute_s))
    return (minute_s + (_BEIDOU_LAG_S if time_system in ("BDT", "BDS") else 0)) * SECOND_NS


class RinexParser:
    """Takes text with line feeds. A further header, as in joined or rotated files, replaces the first."""

    def __init__(self, source: str, options: LogOptions) -> None:
        self.assembler = EpochAssembler(source, options)
        self._source, self._options = source, options
        self._layout: ObservationLayout | None = None
        self._line_count = 0
        self._previous_gps_ns: int | None = None
        self._has_pending_event = False
        self._strength_observable: str | None = None
        self._skipped = SkippedInput(source, "truncated or corrupt line(s), wholly or in part", "line")

    def parse_buffer(self, data: bytes, is_final: bool) -> int:
        text = data + b"\n" if is_final and not data.endswith(b"\n") else data
        position = 0
        while True:
            if self._layout is None:
                header_end = _HEADER_END.search(text, position, position + _MAX_RECORD_BYTES)
                if not header_end and not is_final and len(text) - position < _MAX_RECORD_BYTES:
                    return position
                if not header_end and self.assembler.has_values:
                    self._skipped.add([self._line_count + 1], item_count=text.count(b"\n", position))
                    return len(data)
                self._read_header(text[position : header_end.end() if header_end else position])
                position = header_end.end() if header_end else position
            next_header = _find_next_header(text, position)
            body = text[position:next_header]
            if next_header is None:
                return min(position + self._parse_body(body, is_final), len(data))
            self._parse_body(body if body.endswith(b"\n") or not body else body + b"\n", True)
            self._layout, position = None, next_header

    def _read_header(self, text: bytes) -> None:
        header = read_header(self._source, text)
        try:
            self._layout = ObservationLayout(header.version, header.system).apply_header_lines(header.lines)
        except ValueError as error:
            raise GnssrxError(f"{self._source}: a SYS / SCALE FACTOR line of the header is unreadable.") from error
        if not self._layout.types:
            raise GnssrxError(f"{self._source}: holds no measurements: its header lists no observation types.")
        self._line_count += text.count(b"\n")

    def _parse_body(self, text: bytes, is_final: bool) -> int:
        """Read the epochs that a later epoch line or the end of input terminates. Return the bytes consumed."""
        assert self._layout is not None
        lines = Lines(text)
        starts = find_epoch_lines(lines, self._layout.version).tolist()
        is_final |= bool(starts) and len(text) - int(lines.starts[starts[-1]]) > _MAX_RECORD_BYTES
        filled = np.flatnonzero(lines.lengths > 0)
        skipped = [filled[filled < (starts[0] if starts else len(lines))]]
        spans: list[tuple[ObservationLayout, list[EpochSpan]]] = [(self._layout, [])]
        consumed_count = len(lines) if is_final or not starts else starts[-1]
        resume = 0
        for start, end in itertools.pairwise([*starts, len(lines)]):
            if start < resume:
                continue
            try:
                flag, count, gps_ns = self._parse_epoch_line(lines[start])
                if gps_ns is not None:
                    # The last line's tag completes the epoch before it. Repeating the tag later changes nothing.
                    epoch_id = self._add_tag(gps_ns, flag)
                    spans[-1][1].extend([EpochSpan(epoch_id, start, end, count)] if start < consumed_count else [])
                elif flag != _CYCLE_SLIP_RECORDS:
                    if start + 1 + count > consumed_count and not is_final:
                        consumed_count = start
                        break
                    self._apply_event(
                        flag, [lines[line] for line in range(start + 1, min(start + 1 + count, len(lines)))]
                    )
                    resume = start + 1 + count
                    spans += [] if self._layout == spans[-1][0] else [(self._layout, [])]
                    skipped.append(np.arange(resume, end))
            except ValueError, IndexError, OverflowError:
                skipped.append(np.arange(start, min(end, consumed_count)))
        for layout, epochs in spans:
            if epochs:
                self._add_values(lines, layout, find_records(lines, layout, epochs, skipped), skipped)
        self._count_skipped_lines(lines, np.concatenate(skipped))
        self._line_count += consumed_count
        consumed_bytes = int(lines.starts[consumed_count])
        return len(text) if len(text) - consumed_bytes > 2 * _MAX_RECORD_BYTES else consumed_bytes

    def _parse_epoch_line(self, line: str) -> tuple[int, int, int | None]:
        """Return the flag, the count, and for an epoch of observations its time."""
        assert self._layout is not None
        date_column, flag_column = (1, 31) if self._layout.version >= 3 else (0, 28)
        flag, count = int(line[flag_column]), int(line[flag_column + 1 : flag_column + 4].strip() or 0)
        if flag > _CYCLE_SLIP_RECORDS or count < 0:
            raise ValueError(f"flag={flag} or count={count} is invalid")
        if flag > _POWER_FAILURE:
            return flag, count, None
        second = float(line[flag_column - 13 : flag_column - 2])
        if not 0 <= second < 61:
            raise ValueError(f"second={second} is invalid")
        minute_ns = _parse_minute_gps_ns(line[date_column : flag_column - 13], self._layout.get_time_system())
        return flag, count, minute_ns + round(second * SECOND_NS)

    def _add_tag(self, gps_ns: int, flag: int) -> int:
        """A repeated time continues its epoch: some writers split an epoch by system, and joined files repeat one."""
        if gps_ns != self._previous_gps_ns:
            step_ns = gps_ns - (self._previous_gps_ns or gps_ns)
            self._previous_gps_ns = gps_ns
            epoch_id = self.assembler.add_tag(TimeStep(step_ns, gps_ns, step_ns < 0))
            if flag == _POWER_FAILURE or self._has_pending_event:
                self.assembler.add("discontinuity", [epoch_id], 0, 0, 1)
                self._has_pending_event = False
        return self.assembler.current_id

    def _apply_event(self, flag: int, header_lines: list[str]) -> None:
        assert self._layout is not None
        if not all(get_header_label(line)[:1] in "#ABCDEGILMNOPRSTW" for line in header_lines):
            raise ValueError("the lines after an event are not header records")
        self._layout = self._layout.apply_header_lines(header_lines)
        self._has_pending_event |= flag in (_MOVING_ANTENNA, _NEW_SITE)

    def _select_types(self, layout: ObservationLayout, system: str) -> Iterator[tuple[int, str, int]]:
        """Yield the index, name and signal code of each type to read. A file without C/N0 gives all its ranges."""
        has_strengths = any(name[0] == "S" for names in layout.types.values() for name in names)
        range_systems = self._options.range_systems if has_strengths else None
        for index, name in enumerate(layout.types[system]):
            if name[0] in _OBSERVABLES and (signal_name := layout.get_signal_name(system, name)):
                signal = encode_signal(signal_name)
                is_l1 = is_l1_signal(encode_satellite(system), signal)
                is_needed = name[0] == "S" or range_systems is None or (system in range_systems and is_l1)
                is_needed = is_needed and (is_l1 or _OBSERVABLES[name[0]] not in self._options.l1_observables)
                if is_needed and self._options.is_requested(_OBSERVABLES[name[0]]):
                    yield index, name, signal

    def _add_values(self, lines: Lines, layout: ObservationLayout, records: Records, skipped: list[Integers]) -> None:
        strengths = []
        for system in LOG_SYSTEMS:
            system_records = [part[records.satellite >> 8 == ord(system)] for part in records]
            for index, name, signal in self._select_types(layout, system) if len(system_records[0]) else ():
                line_offset, column = locate_cell(layout.version, index)
                # Only the last record can be cut short by the end of the text.
                count = np.searchsorted(system_records[2], len(lines) - line_offset)
                epoch, satellite, line = (part[:count] for part in system_records)
                line = line + line_offset
                value, is_invalid = lines.parse_numbers(line, column)
                skipped.append(line[is_invalid])
                value /= layout.get_scale(system, name)
                if name[0] == "S":
                    strengths.append((epoch, satellite, signal, value))
                    continue
                self.assembler.add(_OBSERVABLES[name[0]], epoch, satellite, signal, value)
                if name[0] == "L":
                    digit = lines.get_characters(line, column + FIELD_WIDTH) - ZERO
                    indicator = np.where(digit < 8, digit & (SLIP | HALF_CYCLE), 0)
                    self.assembler.add("loss_of_lock", epoch, satellite, signal, indicator, indicator > 0)
                if system == "R" and signal >> 8 in b"12" and layout.glonass_channels:
                    channels = np.array([layout.glonass_channels.get(slot, np.nan) for slot in range(100)])
                    self.assembler.add(
                        "frequency_channel", epoch, satellite, signal, channels[satellite & 255], ~np.isnan(value)
                    )
        self._add_strengths(layout, strengths)

    def _add_strengths(
        self, layout: ObservationLayout, strengths: list[tuple[Integers, Integers, int, np.ndarray]]
    ) -> None:
        """Without a stated unit, S values are the receiver's choice. The first epoch that has any decides."""
        if self._strength_observable is None and strengths:
            epoch, value = (np.concatenate([part[index] for part in strengths]) for index in (0, 3))
            if (is_known := ~np.isnan(value)).any():
                first = value[is_known & (epoch == epoch[is_known].min())]
                is_plausible = first.max() >= _MIN_PEAK_CN0_DBHZ and np.median(first) < _MAX_MEDIAN_CN0_DBHZ
                self._strength_observable = (
                    "cn0_dbhz" if layout.strength_unit == "DBHZ" or is_plausible else "signal_strength"
                )
                if self._strength_observable != "cn0_dbhz":
                    logging.getLogger(__name__).warning(
                        "%s: its S values (median %g) are not dB-Hz, so they are named signal_strength.",
                        self._source, np.median(first),
                    )  # fmt: skip
        for part in strengths if self._strength_observable else ():
            self.assembler.add(str(self._strength_observable), *part)

    def _count_skipped_lines(self, lines: Lines, skipped: Integers) -> None:
        skipped = np.unique(skipped[lines.lengths[skipped] > 0])
        self._skipped.add(self._line_count + 1 + skipped, self._line_count + 2 + skipped)
        self.assembler.skipped_byte_count += int(lines.lengths[skipped].sum())

    def finish_input(self) -> None:
        self._skipped.report()
        if self._previous_gps_ns is None:
            raise GnssrxError(f"{self._source}: holds no measurements: it has no readable observation epoch.")


def _find_next_header(text: bytes, position: int) -> int | None:
    """Return the offset of a version line that starts another file, and is not part of a header event."""
    label_offset = position + _LABEL_COLUMN - 1
    while (label_offset := text.find(_VERSION_LABEL, label_offset + 1)) >= 0:
        start = label_offset - _LABEL_COLUMN
        if not _HEADER_EVENT_END.search(text, max(start - 80, position), start):
            return start
    return None
