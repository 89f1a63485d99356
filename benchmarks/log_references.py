"""Compare the RTCM 3 reader with RTKLIB's convbin, and the SBF reader with pysbf2, on real files.

python benchmarks/log_references.py rtcm FILE...   # test/data/rcvraw/*.rtcm3 of tomojitakasu/RTKLIB
python benchmarks/log_references.py sbf FILE...    # tests/pygpsdata_x5*.log of semuconsulting/pysbf2
"""

import argparse
import logging
import math
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pyrtcm import crc2bytes
from pysbf2 import SBFReader
from pysbf2.sbftypes_decodes import SIGNAL_TYPE

from gnssrx import read_observables
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.frames import Protocol, scan_frames

OBSERVABLES = ["cn0_dbhz", "pseudorange_m", "carrier_phase_cycles", "doppler_hz"]
KEY = ["gps_time", "satellite", "signal", "observable"]
GPS_MSM7, BEIDOU_MSM7 = 1077, 1127


def correct_beidou_time(data: bytes) -> bytes:
    """convbin drops the other systems if BeiDou messages carry GPS time, as in GMSD7_20121014.rtcm3."""
    frames, corrected, gps_time_ms = scan_frames(data).frames[Protocol.RTCM], b"", None
    for start, length, message_type in zip(frames.start, frames.length, frames.message_type, strict=True):
        time_ms, flags = divmod(int.from_bytes(data[start + 3 : start + 7]), 4)
        if message_type == GPS_MSM7:
            gps_time_ms = time_ms
        elif message_type == BEIDOU_MSM7 and time_ms == gps_time_ms:
            time_ms = (time_ms - 14_000) % 604_800_000
        frame = data[start - 3 : start + 3] + (4 * time_ms + flags).to_bytes(4) + data[start + 7 : start + length]
        corrected += frame + crc2bytes(frame)
    return corrected


def compare_rtcm(path: Path) -> None:
    actual = read_observables(path, raw=True)
    with tempfile.TemporaryDirectory() as directory:
        stream, converted, start = Path(directory, "x.rtcm3"), Path(directory, "x.obs"), actual.gps_time.min()
        stream.write_bytes(correct_beidou_time(path.read_bytes()))
        options = ["-tr", f"{start:%Y/%m/%d}", f"{start:%H:%M:%S}", "-od", "-os", "-f", "7", "-o", converted]
        subprocess.run(["convbin", *map(str, options), stream], check=True, capture_output=True)
        both = read_observables(converted, raw=True).merge(actual, "left", on=KEY)
    both = both[both.observable.isin(OBSERVABLES)]
    difference = (both.value_x - both.value_y).abs()
    print(f"{path.name}: {difference.count()} of convbin's {len(both)} values, within {difference.max():.4f}")


def list_signal_values(block: Any) -> list[dict[str, float]]:
    """Apply the SBF reference guide's formulas to the fields that pysbf2 gives for a MeasEpoch block."""
    rows = []
    for master in range(1, block.N1 + 1):
        suffixes = [
            f"{master:02}",
            *(f"{master:02}_{slave + 1:02}" for slave in range(getattr(block, f"N2_{master:02}"))),
        ]
        fields = [
            {name.partition("_")[0]: value for name, value in vars(block).items() if name.partition("_")[2] == suffix}
            for suffix in suffixes
        ]
        first, master_hz = fields[0], math.nan
        for one in fields:
            number = one["SigIdxLo"] if one["SigIdxLo"] < 31 else 32 + one["SigIdxHi"]
            carrier_hz = 1575.42e6 if number == 0 else 1e6 * SIGNAL_TYPE[number][2]
            carrier_hz *= 1 + (first["SigIdxHi"] - 8) * 0.5625 / 1602 if 8 <= number <= 11 else 1
            range_m, doppler_hz, phase_high = first["CodeMSB"] + first["CodeLSB"], first["Doppler"], one["CarrierMSB"]
            if one is first:
                master_hz = carrier_hz
            else:
                range_m += math.remainder(one["CodeOffsetMSB"], 8 * 65.536) + one["CodeOffsetLSB"]
                doppler_hz = (
                    doppler_hz * carrier_hz / master_hz
                    + math.remainder(one["DopplerOffsetMSB"], 32 * 6.5536)
                    + one["DopplerOffsetLSB"]
                )
                phase_high *= 65.536
            phase_offset = phase_high + one["CarrierLSB"]
            phase_cycles = (
                range_m * carrier_hz / SPEED_OF_LIGHT_M_S + phase_offset if phase_offset > -8388.6075 else math.nan
            )
            cn0_dbhz = one["CN0"] + (0 if number in (1, 2) else 10)
            rows.append(dict(zip(OBSERVABLES, (cn0_dbhz, range_m, phase_cycles, doppler_hz), strict=True)))
    return rows


def compare_sbf(path: Path) -> None:
    expected = defaultdict(list)
    with path.open("rb") as file:
        for _, block in SBFReader(file):
            rows = list_signal_values(block) if block.identity == "MeasEpoch" else []
            if block.identity == "ReceiverStatus":
                rows = [
                    {"agc_db": getattr(block, f"Gain_{k + 1:02}")}
                    for k in range(block.N)
                    if getattr(block, f"FrontEndID_{k + 1:02}") != 10
                ]
            elif block.identity == "SatVisibility":
                rows = [
                    {f"{name.lower()}_deg": getattr(block, f"{name}_{k + 1:02}") for name in ("Elevation", "Azimuth")}
                    for k in range(block.N)
                ]
            elif block.identity == "PVTGeodetic":
                rows = [{"fix_latitude_deg": math.degrees(block.Latitude), "fix_height_m": block.Height}]
            for name, value in (item for row in rows for item in row.items() if not math.isnan(item[1])):
                expected[name].append(value)
    table = read_observables(path, raw=True)
    for name, values in expected.items():
        actual = np.sort(table.value[table.observable == name])
        difference = np.abs(actual - np.sort(values)).max() if len(actual) == len(values) else math.nan
        print(f"{path.name}, {name}: {len(actual)} of pysbf2's {len(values)} values, within {difference:.1e}")


if __name__ == "__main__":
    comparisons = {"rtcm": compare_rtcm, "sbf": compare_sbf}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=comparisons)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for file_path in arguments.files:
        comparisons[arguments.format](file_path)
