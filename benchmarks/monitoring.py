"""`detect` as a live monitor, and its cost next to `ingest` and `track`.

python benchmarks/monitoring.py latency            # from the bytes that complete an alarm to its record
python benchmarks/monitoring.py week               # memory and false alarms over a simulated week at 1 Hz
python benchmarks/monitoring.py logs ../shared/data
python benchmarks/monitoring.py samples
"""

import gzip
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import reduce
from operator import xor
from pathlib import Path

import click
import numpy as np
from logs import DAY_NAV, UBX, write_day_at_1_hz, write_repeated
from scipy.signal import lfilter
from timing import GNSSRX, STDOUT_NAME, combine_runs, measure_process

START = datetime(2016, 12, 28)  # The week from here has a leap second and a GPS week rollover.
SATELLITE_COUNT = 31
ORBIT_PERIOD_S = 43_082
BATCH_S = 3600


def encode_sentence(body: str) -> str:
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def generate_nmea(duration_s: int, spoofed_from_s: float = np.inf, seed: int = 0) -> Iterator[list[bytes]]:
    """Yield batches of epochs. Satellites rise and set, and C/N0 follows elevation, with multipath near the horizon."""
    rng = np.random.default_rng(seed)
    phase, peak_deg = rng.uniform(0, 2 * np.pi, (SATELLITE_COUNT, 1)), rng.uniform(30, 89, (SATELLITE_COUNT, 1))
    offset_db, state = rng.normal(0, 1, (SATELLITE_COUNT, 1)), np.zeros((SATELLITE_COUNT, 1))
    for first_s in range(0, duration_s, BATCH_S):
        time_s = np.arange(first_s, min(first_s + BATCH_S, duration_s))
        elevation_deg = peak_deg * (np.sin(2 * np.pi * time_s / ORBIT_PERIOD_S + phase) - 0.45) / 0.55
        multipath, state = lfilter([0.25], [1, -0.97], rng.normal(size=elevation_deg.shape), zi=state)
        sine = np.sin(np.radians(elevation_deg))
        cn0_dbhz = 35 + 14 * sine + offset_db + multipath * (2.3 - 2 * sine) + rng.normal(0, 0.3, sine.shape)
        cn0_dbhz[:, time_s >= spoofed_from_s] = 51
        epochs = []
        for second, elevations, levels in zip(
            time_s.tolist(), elevation_deg.T.round().astype(int).tolist(), cn0_dbhz.T.round().tolist(), strict=True
        ):
            moment = START + timedelta(seconds=second)
            bodies = [
                f"GPRMC,{moment:%H%M%S}.00,A,{47 + (second >= spoofed_from_s)}00.0,N,00800.0,E,0,,{moment:%d%m%y},,,A"
            ]
            blocks = [f"{k + 1:02},{one},000,{levels[k]:.0f}" for k, one in enumerate(elevations) if one >= 5]
            for part in range(part_count := -(-len(blocks) // 4)):
                bodies.append(
                    f"GPGSV,{part_count},{part + 1},{len(blocks)},{','.join(blocks[4 * part : 4 * part + 4])}"
                )
            epochs.append("".join(map(encode_sentence, bodies)).encode())
        yield epochs


@click.group()
def main() -> None:
    pass


@main.command("latency")
@click.option("--runs", "run_count", default=5)
def measure_latency(run_count: int) -> None:
    """The third spoofed epoch raises the alarm, and is complete when the next one starts."""
    delays_s = []
    for _ in range(run_count):
        (epochs,) = generate_nmea(64, spoofed_from_s=60)
        command = [GNSSRX, "detect", "-", "--jsonl", "--status-interval=0.1"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
            assert process.stdin and process.stdout
            records = map(json.loads, process.stdout)
            process.stdin.write(b"".join(epochs[:-1]))
            next(record for record in records if record["time_s"] == len(epochs) - 3)
            start_s = time.perf_counter()
            process.stdin.write(epochs[-1])
            next(record for record in records if record["type"] == "alarm")
            delays_s.append(time.perf_counter() - start_s)
            process.terminate()
            process.stdout.read()
    print(f"Alarm latency: median {statistics.median(delays_s):.3f} s, maximum {max(delays_s):.3f} s")


@main.command("week")
@click.option("--days", "day_counts", multiple=True, type=float, default=(1, 7))
def measure_week(day_counts: tuple[float, ...]) -> None:
    for day_count in day_counts:
        with tempfile.TemporaryDirectory() as directory:
            feed = (b"".join(epochs) for epochs in generate_nmea(round(day_count * 86_400)))
            cost = measure_process([GNSSRX, "detect", "-", "--json"], Path(directory), stdin_blocks=feed)
            result = json.loads(Path(directory, STDOUT_NAME).read_text())
        print(f"{day_count:g} day(s): {cost}, {len(result['events'])} event(s). {result['verdict']}")


def compare_commands(title: str, commands: dict[str, list[object]], directory: Path, run_count: int) -> None:
    costs = {
        name: combine_runs(measure_process([GNSSRX, *command], directory) for _ in range(run_count))
        for name, command in commands.items()
    }
    for name, cost in costs.items():
        print(f"{title}, {name}: {cost}; detect takes {costs['detect'].wall_s / cost.wall_s:.2f} times as long")


@main.command("logs")
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--scale", default=0.25, help="The fraction of a day of 1 Hz RINEX, and of 500 MB of UBX.")
def measure_logs(data: Path, scale: float) -> None:
    """The logs repeat real epochs, so they raise alarms, which is the slower case."""
    with tempfile.TemporaryDirectory() as name:
        directory, ubx = Path(name), gzip.decompress((data / UBX).read_bytes())
        logs = {
            write_day_at_1_hz(data, 24 * scale, directory / "day.rnx"): ["--nav", data / DAY_NAV],
            write_repeated(ubx, b"", max(round(scale * 500e6 / len(ubx)), 1), directory / "log.ubx"): [],
        }
        for path, nav in logs.items():
            commands = {"ingest": ["ingest", path, *nav, "-o", "x.csv", "--force"], "detect": ["detect", path, *nav]}
            compare_commands(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB", commands, directory, 1)


@main.command("samples")
@click.option("--duration", "duration_s", default=60.0)
def measure_samples(duration_s: float) -> None:
    with tempfile.TemporaryDirectory() as name:
        scene = ["clean", "--systems=G,E", "--rate=4e6", f"--duration={duration_s}", "-o", "x.sigmf-data"]
        measure_process([GNSSRX, "simulate", *scene], Path(name))
        for systems in ("G", "all"):
            source = ["x.sigmf-meta", f"--systems={systems}"]
            commands: dict[str, list[object]] = {
                "track": ["track", *source, "-o", "x.h5", "--force"],
                "detect": ["detect", *source],
            }
            compare_commands(f"systems={systems}", commands, Path(name), 3)


if __name__ == "__main__":
    main()
