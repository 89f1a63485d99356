"""Writing measurements as a RINEX 3.04 observation file."""

import re
from pathlib import Path

import numpy as np

from gnssrx.ingest.logs.rinex_header import format_header
from gnssrx.navigation.gps_time import SECOND_NS, Floats, convert_gps_s_to_datetime
from gnssrx.navigation.measurements.record import RangeMeasurements
from gnssrx.signals.registry import SIGNALS


def _get_signal_name(system: str) -> str:
    return SIGNALS[system].rinex_code if system in SIGNALS else "2I" if system == "C" else "1C"


def _format_value(value: float) -> str:
    return f"{value:14.3f}" if -1e9 < value < 1e10 else " " * 14


def write_observations(path: Path, ranges: RangeMeasurements, marker: str, position_m: Floats) -> None:
    """Write the L1 pseudorange, carrier phase, Doppler and C/N0 of every system, without second peaks.

    Args:
        path: The file to write.
        ranges: The measurements, in order of epoch.
        marker: The marker name.
        position_m: The approximate Earth-fixed position.
    """
    ranges = ranges.select_rows(ranges.peak_index == 0)
    epochs, first_rows, row_counts = np.unique(ranges.epoch, return_index=True, return_counts=True)
    dates = [
        (convert_gps_s_to_datetime(gps_ns // SECOND_NS), gps_ns % SECOND_NS / SECOND_NS)
        for gps_ns in ranges.gps_ns[epochs].tolist()
    ]
    date, fraction_s = dates[0]
    first_time = "".join(f"{part:6}" for part in date.timetuple()[:5]) + f"{date.second + fraction_s:13.7f}     GPS"
    signals = {system: _get_signal_name(system) for system in np.unique(ranges.satellite.astype("U1")).tolist()}
    records = [
        (re.sub(r"[^ -~]", "?", marker), "MARKER NAME"),
        ("", "OBSERVER / AGENCY"),
        (f"{'':20}gnssrx", "REC # / TYPE / VERS"),
        ("", "ANT # / TYPE"),
        ("".join(f"{axis:14.4f}" for axis in position_m), "APPROX POSITION XYZ"),
        (f"{0:14.4f}" * 3, "ANTENNA: DELTA H/E/N"),
        *(
            (f"{system}    4 C{name} L{name} D{name} S{name}", "SYS / # / OBS TYPES")
            for system, name in signals.items()
        ),
        ("DBHZ", "SIGNAL STRENGTH UNIT"),
        (first_time, "TIME OF FIRST OBS"),
        *((f"{system} L{name}  0.00000", "SYS / PHASE SHIFT") for system, name in signals.items()),
    ]
    values = np.stack([ranges.pseudorange_m, ranges.carrier_phase_cycles, ranges.doppler_hz, ranges.cn0_dbhz], axis=1)
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(format_header("OBSERVATION DATA", records, next(iter(signals)) if len(signals) == 1 else "M"))
        for (date, fraction_s), first_row, row_count in zip(dates, first_rows, row_counts, strict=True):
            file.write(f"> {date:%Y %m %d %H %M}{date.second + fraction_s:11.7f}  0{row_count:3}\n")
            for row in range(first_row, first_row + row_count):
                code, phase, doppler, cn0 = map(_format_value, values[row].tolist())
                slip = "1" if ranges.slipped[row] else " "
                file.write(f"{ranges.satellite[row]}{code}  {phase}{slip} {doppler}  {cn0}\n")
