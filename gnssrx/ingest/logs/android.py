"""The incremental parser of Android GnssLogger files and the decimeter challenge's device_gnss.csv."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.logs.android_rows import RowFormat, Rows, match_lines, parse_header_line
from gnssrx.ingest.logs.android_signals import METRES_PER_NS, compute_raw_measurements, identify_signals, read_clock_ns
from gnssrx.ingest.logs.decoder import add_direction, add_fix
from gnssrx.ingest.logs.epochs import EpochAssembler, EpochLookup, TimeStep, build_epoch_lookup
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.record import RAW_MEASUREMENTS, Integers
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, convert_unix_ms_to_gps_ns

_READ_TYPES = ("raw", "agc", "status", "fix")
# Rows that logs hold without declaring them in their header.
_OTHER_TYPES = ("nmea", "nav", r"(uncal)?(accel|gyro|mag)", r"\w*orientation\w*", "pressure", r"gnssantennainfo")
_COMMENT_HEADER, _TABLE_HEADER = r'^"?#+ *\w+"? *[,;\t]', r"^[^#]*Cn0DbHz"
_PROVIDERS = {"GPS": "fix", "GNSS": "fix", "NLP": "network", "NETWORK": "network", "FLP": "fused", "FUSED": "fused"}
_FIX_COLUMNS = {
    "latitude_deg": ("LatitudeDegrees", "Latitude"),
    "longitude_deg": ("LongitudeDegrees", "Longitude"),
    "height_m": ("AltitudeMeters", "Altitude"),
    "speed_m_s": ("SpeedMps", "Speed"),
    "accuracy_m": ("AccuracyMeters", "Accuracy"),
    "satellite_count": ("NumberOfUsedSignals",),
}
_FIX_TIME = ("UnixTimeMillis", "(UTC)TimeInMs", "UtcTimeInMs")
_MIN_UNIX_MS, _MAX_UNIX_MS = 10**12, 7 * 10**12
_MAX_LINE_BYTES = 1 << 20
_MAX_CONSTELLATION_TYPE = 7  # More is a shifted row, or a row of totals.


def _convert_to_gps_ns(unix_ms: Integers) -> Integers:
    is_known = (unix_ms > _MIN_UNIX_MS) & (unix_ms < _MAX_UNIX_MS)
    return np.where(is_known, convert_unix_ms_to_gps_ns(np.where(is_known, unix_ms, 0)), UNKNOWN_NS)


class AndroidParser:
    """Takes text with line feeds. Raw and Agc rows define the epochs, and Status rows do while there are none.

    Status and Fix rows belong to the epoch that precedes them in the file, since their own times are often stale.
    """

    def __init__(self, source: str, options: LogOptions) -> None:
        self.assembler = EpochAssembler(source, options)
        self._source = source
        self._formats: dict[str, RowFormat] = {}
        self._line_count = 0
        self._clock: tuple[int, int, int] | None = None
        """TimeNanos, the discontinuity count and GPS time of the latest epoch."""
        self._last_status_row = np.array([[1 << 30], [-1]])
        self._status_gps_ns, self._is_status_time_fresh = UNKNOWN_NS, False
        self._tag_gps_ns = UNKNOWN_NS
        self._has_signals = self._has_raw_rows = False
        self._skipped = SkippedInput(source, "truncated or corrupt row(s), wholly or in part", "line")
        self._unidentified = SkippedInput(source, "row(s) of an unknown signal or unidentified satellite", "line")

    def parse_buffer(self, data: bytes, is_final: bool) -> int:
        end = data.rfind(b"\n") + 1
        end = len(data) if is_final or len(data) - end > _MAX_LINE_BYTES else end
        if not end:
            return 0
        text = data[:end].removesuffix(b"\n")
        line_lengths = np.diff(np.flatnonzero(np.frombuffer(b"\n" + text + b"\n", np.uint8) == ord("\n"))) - 1
        filled = np.flatnonzero(line_lengths)
        if len(filled):
            lines = pc.split_pattern(pa.array([text], pa.large_binary()), b"\n").values
            lines = lines if len(filled) == len(lines) else lines.take(filled)
            # Searching whole lines is slow, so the buffer is first tested for the last letter of Cn0DbHz.
            may_have_table = b"z" in text or b"Z" in text
            pattern = f"{_COMMENT_HEADER}|{_TABLE_HEADER}" if may_have_table else _COMMENT_HEADER
            headers = np.flatnonzero(match_lines(lines, pattern)).tolist()
            for header, stop in itertools.pairwise([-1, *headers, len(lines)]):
                if header >= 0 and (row_format := parse_header_line(lines[header].as_py())):
                    self._formats[row_format.row_type] = row_format
                if self._formats and stop > header + 1:
                    with np.errstate(all="ignore"):
                        skipped = self._parse_lines(
                            lines[header + 1 : stop], self._line_count + 1 + filled[header + 1 : stop]
                        )
                    self._skipped.add(skipped)
                    self.assembler.skipped_byte_count += int(line_lengths[skipped - self._line_count - 1].sum())
        self._line_count += len(line_lengths)
        return end

    def _parse_lines(self, lines: Any, numbers: Integers) -> Integers:
        """Read lines under the current header, and return the numbers of the unreadable ones."""
        if "table" in self._formats and "raw" not in self._formats:
            selections = {"raw": (self._formats["table"], match_lines(lines, r"^[^#]*?\d"))}
            unreadable = [numbers[:0]]
        else:
            selections = {
                name: (self._formats[name], match_lines(lines, f'^[ "]*{name}[ "]*[,;\t]'))
                for name in _READ_TYPES
                if name in self._formats
            }
            known_types = "|".join([*self._formats, *_READ_TYPES, *_OTHER_TYPES])
            unreadable = [numbers[~match_lines(lines, f'^[ "]*(#|[ ",;\t]*$|({known_types})[ "]*[,;\t])')]]
        rows = {
            name: row_format.split_rows(lines.filter(is_selected), numbers[is_selected], unreadable)
            for name, (row_format, is_selected) in selections.items()
            if is_selected.any()
        }
        self._has_raw_rows |= "raw" in rows
        for name in rows.keys() & {"raw", "agc"}:
            is_valid = rows[name].read_integers("TimeNanos") > 0
            is_valid &= rows[name].read_integers("ConstellationType") <= _MAX_CONSTELLATION_TYPE
            unreadable.append(rows[name].line[~is_valid])
            rows[name] = rows[name].take(is_valid)
        if rows:
            self._add_rows(rows)
        return np.unique(np.concatenate(unreadable))

    def _add_rows(self, rows: dict[str, Rows]) -> None:
        clock_rows = [rows[name] for name in ("raw", "agc") if name in rows]
        tags = self._read_clock_tags(clock_rows) if clock_rows else []
        tags = sorted(tags + (self._read_status_tags(rows["status"]) if "status" in rows else []))
        assembler = self.assembler
        ids, gps_ns = [assembler.current_id], [self._tag_gps_ns]
        for _, is_primary, step, _ in tags:
            ids.append(assembler.add_tag(step, is_raw=True) if is_primary else assembler.add_fallback_tag(step))
            gps_ns.append(step.gps_ns if is_primary or ids[-1] != ids[-2] else gps_ns[-1])
        self._tag_gps_ns = gps_ns[-1]
        tag_lines = [tag[0] for tag in tags]
        get_epoch = build_epoch_lookup(tag_lines, ids)
        assembler.add("discontinuity", np.array(ids[1:], int), 0, 0, 1, np.array([tag[3] for tag in tags], bool))
        for name in ("raw", "agc", "status"):
            if name in rows:
                self._add_signals(name, rows[name], get_epoch)
        if "fix" in rows:
            self._add_fixes(rows["fix"], get_epoch, build_epoch_lookup(tag_lines, gps_ns)(rows["fix"].line))

    def _refuse_rounded(self, rows: Rows, column: str) -> None:
        if rows.is_rounded(column):
            raise GnssrxError(
                f"{self._source}: a spreadsheet has rounded {column} to six digits, which invalidates its times and "
                "pseudoranges. Give the log as the phone wrote it."
            )

    def _read_clock_tags(self, parts: list[Rows]) -> list[tuple[int, bool, TimeStep, bool]]:
        """Return the line, True for the primary clock, the step, and the discontinuity flag of each new epoch."""
        columns: list[tuple[int, ...]] = []
        for rows in parts:
            clock = np.array([rows.read_integers(name) for name in ("TimeNanos", "HardwareClockDiscontinuityCount")])
            is_new = np.diff(clock, prepend=-1).any(axis=0)
            first_rows = rows.take(is_new)
            self._refuse_rounded(first_rows, "FullBiasNanos")
            columns += zip(
                first_rows.line.tolist(), *clock[:, is_new].tolist(), read_clock_ns(first_rows)[0].tolist(), strict=True
            )
        tags = []
        for line, hardware_ns, restart_count, gps_ns in sorted(columns):
            previous_ns, previous_count, previous_gps_ns = self._clock or (hardware_ns - 1, restart_count, gps_ns)
            if (hardware_ns, restart_count) != (previous_ns, previous_count):
                has_restarted = restart_count != previous_count
                # The hardware clock ignores a spoofer's time, but it stops while the chip sleeps.
                uses_gps = has_restarted and UNKNOWN_NS not in (gps_ns, previous_gps_ns)
                step_ns = gps_ns - previous_gps_ns if uses_gps else hardware_ns - previous_ns
                tags.append((line, True, TimeStep(step_ns, gps_ns, step_ns <= 0), has_restarted))
                self._clock = hardware_ns, restart_count, gps_ns
        return tags

    def _read_status_tags(self, rows: Rows) -> list[tuple[int, bool, TimeStep, bool]]:
        """A list of satellites starts where SignalIndex falls. Its time is that of the latest fix, if there is one."""
        if not len(rows):
            return []
        if not self._has_raw_rows:
            self._refuse_rounded(rows, "UnixTimeMillis")
        columns = np.array([rows.read_integers("SignalIndex"), rows.read_integers("UnixTimeMillis")])
        index_step, time_step = np.diff(columns, prepend=self._last_status_row)
        self._last_status_row = columns[:, -1:]
        is_first = index_step <= 0 if "SignalIndex" in rows else time_step != 0
        tags = []
        for line, gps_ns in zip(
            rows.line[is_first].tolist(), _convert_to_gps_ns(columns[1, is_first]).tolist(), strict=True
        ):
            is_fresh = gps_ns not in (UNKNOWN_NS, self._status_gps_ns)
            step_ns = gps_ns - self._status_gps_ns if is_fresh and self._is_status_time_fresh else None
            tags.append((line, False, TimeStep(step_ns, gps_ns if is_fresh else UNKNOWN_NS, (step_ns or 0) < 0), False))
            self._status_gps_ns, self._is_status_time_fresh = gps_ns, is_fresh
        return tags

    def _add_signals(self, row_type: str, rows: Rows, get_epoch: EpochLookup) -> None:
        assembler, signals, epoch = self.assembler, identify_signals(rows), get_epoch(rows.line)
        satellite, signal, is_identified = signals.satellite, signals.signal, signals.is_identified
        if row_type != "status":
            # Older phones repeat the AGC level of a system and band in each Raw row.
            gain_db, has_band = rows.read_floats("AgcDb"), signals.band > 0
            assembler.add("agc_db", epoch, signals.system_code, signals.band << 8, gain_db, has_band, row_type == "raw")
            self._has_signals |= bool(np.isfinite(gain_db).any())
        if row_type == "agc":
            return
        cn0_dbhz = rows.read_floats("Cn0DbHz")
        self._has_signals |= bool((cn0_dbhz > 0).any())
        assembler.add(
            "cn0_dbhz", epoch, satellite, signal, cn0_dbhz, is_identified & (cn0_dbhz > 0), row_type == "status"
        )
        if row_type == "status":
            add_direction(
                assembler, epoch, satellite, rows.read_floats("ElevationDegrees"), rows.read_floats("AzimuthDegrees")
            )
            return
        self._unidentified.add(rows.line[~is_identified])
        if assembler.options.is_requested("clock_drift_m_s"):
            assembler.add("clock_drift_m_s", epoch, 0, 0, rows.read_floats("DriftNanosPerSecond") * METRES_PER_NS)
        if "State" in rows and assembler.options.is_requested(*RAW_MEASUREMENTS):
            for observable, (value, is_valid) in compute_raw_measurements(rows, signals).items():
                assembler.add(observable, epoch, satellite, signal, value, is_identified & is_valid)

    def _add_fixes(self, rows: Rows, get_epoch: EpochLookup, epoch_gps_ns: Integers) -> None:
        values = {name: rows.read_floats(*spellings) for name, spellings in _FIX_COLUMNS.items()}
        gps_ns = _convert_to_gps_ns(rows.read_integers(*_FIX_TIME))
        is_dated = (gps_ns != UNKNOWN_NS) & (epoch_gps_ns != UNKNOWN_NS)
        values["time_offset_s"] = np.where(is_dated, (gps_ns - epoch_gps_ns) / SECOND_NS, np.nan)
        is_valid = (np.abs(values["latitude_deg"]) <= 90) & (np.abs(values["longitude_deg"]) <= 180)
        is_valid &= rows.find_choices("MockLocation", ["1", "TRUE"]) < 0
        providers = np.array([*_PROVIDERS.values(), ""])[rows.find_choices("Provider", list(_PROVIDERS))]
        for provider in set(providers[is_valid].tolist()) - {""}:
            add_fix(self.assembler, get_epoch(rows.line), values, is_valid & (providers == provider), provider=provider)

    def finish_input(self) -> None:
        if self._has_raw_rows and self._clock is None:
            raise GnssrxError(f"{self._source}: no Raw row has a readable TimeNanos. Give the log as it was written.")
        if not self._has_signals:
            raise GnssrxError(f"{self._source}: holds no measurements: no Raw rows. Enable Measurements in GnssLogger.")
        self._skipped.report()
        self._unidentified.report()
