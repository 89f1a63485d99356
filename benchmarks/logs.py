"""Reading logs, against georinex and pyubx2, and at ten times the size.

python benchmarks/logs.py read DATA       # DATA holds the rinex/, ubx/, android/ and field/ samples
python benchmarks/logs.py stream DATA     # throughput and memory of piped logs, and the delay of an epoch
python benchmarks/logs.py peers DATA      # takes minutes
python benchmarks/logs.py large DATA      # a day at 1 Hz and 500 MB of UBX, through four commands
python benchmarks/logs.py tracks DIRECTORY   # keeps a 2.4 GB simulated recording there
"""

import argparse
import gzip
import io
import itertools
import logging
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import hatanaka
import numpy as np
from timing import GNSSRX, combine_runs, measure_process, print_call_cost, time_call_s

from gnssrx import position, read_observables, track
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.compression import ByteStream, decompress_members
from gnssrx.ingest.logs.registry import stream_log
from gnssrx.signals.bands import L1_HZ
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.sky import sky_scene

DAY = "rinex/NYA100NOR_S_20241240000_01D_30S_MO.crx.gz"
DAY_NAV = "rinex/NYA100NOR_S_20241240000_01D_GN.rnx.gz"
UBX = "ubx/16dBatt_no_interference_coldstart.ubx.gz"
STREAMS = {
    "UBX": UBX,
    "NMEA": "field/logs/nmea_07.gz",
    "RINEX": "field/logs/rinex_11.gz",
    "Android": "field/logs/android_05.gz",
}


def write_repeated(text: bytes, body_after: bytes, repeat_count: int, path: Path) -> Path:
    """Repeat the epochs after `body_after`, which a reader treats as a replay."""
    head, mark, body = text.partition(body_after) if body_after else (b"", b"", text)
    path.write_bytes(head + mark + body * repeat_count)
    return path


def write_plain_day(data: Path, repeat_count: int, directory: Path) -> Path:
    text = hatanaka.decompress(data / DAY)
    return write_repeated(text, re.findall(rb"END OF HEADER *\n", text)[0], repeat_count, directory / "day.rnx")


def write_day_at_1_hz(data: Path, hours: float, path: Path) -> Path:
    """NYA1 with 29 epochs added after each. GPS L1 ranges are interpolated, so that they give fixes; the rest stays."""
    head, *epochs = hatanaka.decompress(data / DAY).split(b"\n>")
    with path.open("wb") as file:
        file.write(head + b"\n")
        for epoch, following in itertools.islice(itertools.pairwise(epochs), round(hours * 120)):
            epoch_line, *lines = epoch.splitlines()
            next_m = {line[:3]: float(line[3:17]) for line in following.splitlines()[1:]}
            others = [line + b"\n" for line in lines if line[:1] != b"G"]
            arcs = []
            for line in (line for line in lines if line[:1] == b"G" and line[:3] in next_m):
                range_m, rate_m_s = float(line[3:17]), -float(line[35:49]) * SPEED_OF_LIGHT_M_S / L1_HZ
                arcs.append((line, range_m, rate_m_s, (next_m[line[:3]] - range_m - 30 * rate_m_s) / 900))
            for t in range(30):
                second, count = float(epoch_line[17:28]) + t, len(arcs) + len(others)
                file.write(b">%s%11.7f  0%3d\n" % (epoch_line[:17], second, count))
                file.writelines(b"%s%14.3f%s\n" % (x[:3], a + t * (b + t * c), x[17:]) for x, a, b, c in arcs)
                file.writelines(others)
    return path


def time_large_logs(data: Path, directory: Path) -> None:
    ubx = gzip.decompress((data / UBX).read_bytes())
    for fraction in (0.1, 1):
        logs = {
            write_day_at_1_hz(data, 24 * fraction, directory / "day.rnx"): ["--nav", data / DAY_NAV],
            write_repeated(ubx, b"", round(fraction * 500e6 / len(ubx)), directory / "log.ubx"): [],
        }
        for path, nav in logs.items():
            commands = {
                "plain reading": [sys.executable, "-c", f"open({path.name!r}, 'rb').read()"],
                "ingest": [GNSSRX, "ingest", path, *nav, "-o", "x.csv", "--force"],
                "position": [GNSSRX, "position", path, *nav, "-o", "x.csv", "--force"],
                "detect": [GNSSRX, "detect", path, *nav],
                "report": [GNSSRX, "report", path, *nav, "-o", "x.html", "--force"],
            }
            for name, command in commands.items():
                print(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB, {name}: {measure_process(command, directory)}")


def time_reading(data: Path, directory: Path) -> None:
    print_call_cost("NYA1 as published", lambda: read_observables(data / DAY))
    print_call_cost("NYA1 as published, raw", lambda: read_observables(data / DAY, raw=True))
    for repeat_count in (1, 10):
        logs = {
            "RINEX": write_plain_day(data, repeat_count, directory),
            "UBX": write_repeated(gzip.decompress((data / UBX).read_bytes()), b"", repeat_count, directory / "log.ubx"),
        }
        for name, path in logs.items():
            print_call_cost(f"{name}, {path.stat().st_size / 1e6:.0f} MB", lambda path=path: read_observables(path))
    for name in (DAY, UBX, "android/pixel6.txt"):
        cost = combine_runs(
            measure_process([GNSSRX, "ingest", data / name, "-o", "x.csv", "--force"], directory) for _ in range(2)
        )
        print(f"gnssrx ingest {Path(name).name:.29}: {cost}")


def time_streams(data: Path, directory: Path) -> None:
    program = "from gnssrx.ingest.logs.registry import stream_logs; sum(len(log.time_s) for log in stream_logs('-'))"
    for name, file_name in STREAMS.items():
        content = next(decompress_members(data / file_name)).data
        for size_mb in (10, 60):
            feed = itertools.repeat(content, round(size_mb * 1e6 / len(content)))
            cost = measure_process([sys.executable, "-c", program], directory, stdin_blocks=feed)
            print(f"{name}, {size_mb} MB through a pipe: {cost.cpu_s:.2f} s of CPU, {cost.peak_mb:.0f} MB")
        chunks = [content[start : start + 2000] for start in range(0, 200_000, 2000)]
        total_s = time_call_s(lambda chunks=chunks: list(stream_log(ByteStream("stream", chunks))))
        print(f"{name}, 2 kB at a time: {1e3 * total_s / len(chunks):.1f} ms each")


def compare_with_peers(data: Path, _directory: Path) -> None:
    import georinex
    from pyubx2 import UBXReader

    warnings.simplefilter("ignore")
    start_s = time.process_time()
    reference = georinex.load(data / DAY, use="G").sortby("sv")
    print(f"georinex, GPS only: {time.process_time() - start_s:.1f} s of CPU")
    table = read_observables(data / DAY, raw=True)
    table, compared_count = table[table.satellite.str.startswith("G")], 0
    names = {"C": "pseudorange_m", "L": "carrier_phase_cycles", "D": "doppler_hz", "S": "cn0_dbhz"}
    for observation_type, values in reference.data_vars.items():
        expected = values.to_numpy()[np.nan_to_num(values.to_numpy()) != 0]
        np.testing.assert_array_equal(
            table.value[(table.signal == observation_type[1:]) & (table.observable == names[observation_type[0]])],
            expected,
        )
        compared_count += len(expected)
    print(f"{compared_count} of our {len(table)} GPS values compared, all equal")
    start_s = time.process_time()
    count = sum(1 for _ in UBXReader(io.BytesIO(gzip.decompress((data / UBX).read_bytes())), quitonerror=0))
    print(f"pyubx2, {count} messages: {time.process_time() - start_s:.1f} s of CPU")


def time_tracks(data: Path, directory: Path) -> None:
    scene, recording, output = (
        sky_scene(duration_s=300, rate_hz=4e6, format="ci8"),
        data / "sky.bin",
        directory / "sky.h5",
    )
    if not recording.exists():
        with recording.open("wb") as file:
            file.writelines(byte_blocks(scene))
    tracking_s = time_call_s(lambda: track(recording, output, force=True, **scene.options))
    print(f"track, {len(scene.satellites)} satellites for 300 s: {tracking_s:.2f} s")
    print_call_cost("position", lambda: position(output))
    print_call_cost("read_observables", lambda: read_observables(output))
    for command in (
        ["track", recording, "--format=ci8", "--rate=4e6", "-o", output],
        ["position", output, "-o", "x.csv"],
    ):
        cost = combine_runs(measure_process([GNSSRX, *command, "--force"], directory) for _ in range(2))
        print(f"gnssrx {command[0]}: {cost}")


if __name__ == "__main__":
    parts = {
        "read": time_reading, "stream": time_streams, "peers": compare_with_peers,
        "large": time_large_logs, "tracks": time_tracks,
    }  # fmt: skip
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](arguments.data, Path(scratch))
