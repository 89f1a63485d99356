"""Time `gnssrx track` over sample rates, formats, taps, skies and inputs and outputs.

    python benchmarks/track.py --list
    python benchmarks/track.py 'rate-*' format-c2 long     # names or patterns; all cases if none is given

Each case differs in one way from `base`: ten satellites in 10 s of ci16_le at 25 Msps, from a cached file to HDF5.
Wall time and memory are the whole process's. The cost of a sample leaves out start-up: it is the CPU time beyond that
of tracking the first second alone. "Locked" is the fraction of code periods in lock (for streamed rows, written).
"""

import argparse
import fnmatch
import functools
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from recordings import (
    SAMPLES_NAME,
    TRACKS_NAME,
    build_track_command,
    compute_lock_fraction,
    count_code_periods,
    write_samples,
)
from timing import STDOUT_NAME, combine_runs, measure_process

from gnssrx.ingest.tracks import read_tracks
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Jammer, Scene, random_sky

RATES_MSPS = (2, 5, 10, 16.368, 50, 100)
WIDE_TYPES = [f"{word}_{order}" for word in ("i16", "u16", "i32", "u32", "f32", "f64") for order in ("le", "be")]
FORMATS = [kind + word for kind in "cr" for word in ("i8", "u8", *WIDE_TYPES, "1", "2", "4", "2_lsb")]
LONG_SAMPLES = 1.05 * 2**32


@dataclass(frozen=True)
class Case:
    scene: Scene
    flags: tuple[str, ...] = ()
    piped: bool = False
    rows: str | None = None


def build_cases(base: Scene) -> dict[str, Case]:
    """By name. Those that share a recording are adjacent, so that it is simulated once."""
    found = {
        "base": Case(base),
        "one-thread": Case(base, ("--threads=1",)),
        "taps-41": Case(base, ("--taps=-1:1:0.05",)),
        "mitigate": Case(base, ("--mitigate",)),
        "peaks-2": Case(base, ("--peaks=2",)),
        "systems-all": Case(base, ("--systems=all",)),
        "pipe": Case(base, piped=True),
        "rows-jsonl": Case(base, rows="jsonl"),
        "rows-csv": Case(base, rows="csv"),
    }
    for count in (0, 4, 14):
        found[f"satellites-{count}"] = Case(replace(base, satellites=random_sky(count, seed=base.seed)))
    # From 1 s on, the noise is 30 dB up, and the gain is down by as much so that nothing clips.
    jammer = Jammer("noise", 30, amplitude=((1, 0), (1.001, 1)))
    found["jammed"] = Case(replace(base, jammers=[jammer], gain=((1, 1), (1.001, 0.03))))
    chirped = replace(base, jammers=[Jammer("chirp", 30)], gain=0.03)
    found["chirp-mitigated"] = Case(chirped, ("--mitigate",))
    found["complex-if"] = Case(replace(base, if_hz=2.42e6))
    for msps in RATES_MSPS:
        duration_s = base.duration_s * max(base.rate_hz / (msps * 1e6), 1)
        found[f"rate-{msps}"] = Case(replace(base, rate_hz=msps * 1e6, duration_s=duration_s))
    for name in FORMATS:
        if name != base.format:
            found[f"format-{name}"] = Case(replace(base, format=name, if_hz=6.39e6 if name[0] == "r" else 0))
    return found


def read_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from iter(functools.partial(file.read, 2**20), b"")


def time_case(case: Case, directory: Path, runs: int) -> tuple[float, str]:
    """CPU nanoseconds a sample, and the case's other columns."""
    scene = case.scene
    command = build_track_command(scene, "-" if case.piped else SAMPLES_NAME, "-" if case.rows else TRACKS_NAME)
    command += [*case.flags, *([f"--rows={case.rows}"] if case.rows else [])]
    start, whole = (
        combine_runs(
            measure_process(
                command + limit,
                directory,
                stdin_blocks=read_blocks(directory / SAMPLES_NAME) if case.piped else (),
                expects_error=not scene.satellites,
            )
            for _ in range(runs + len(limit))  # One more short run, since the first may compile.
        )
        for limit in (["--duration=1"], list[str]())
    )
    if case.rows:
        fraction = sum(block.count(b"\n") for block in read_blocks(directory / STDOUT_NAME)) / count_code_periods(scene)
    else:
        fraction = compute_lock_fraction(scene, directory)
    sample_ns = (whole.cpu_s - start.cpu_s) / (scene.sample_count - scene.rate_hz) * 1e9
    speed = scene.duration_s / whole.wall_s
    return sample_ns, f"{start.wall_s:>12.2f}{whole.wall_s:>8.2f}{speed:>13.1f}{whole.peak_mb:>9.0f}{fraction:>8.1%}"


def time_cold(scene: Scene, directory: Path) -> None:
    """A file that is not in the page cache, against just reading it."""
    if not hasattr(os, "posix_fadvise"):
        print("\ncold: this system cannot drop a file from its page cache")
        return

    def evict_from_cache() -> None:
        with (directory / SAMPLES_NAME).open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    write_samples(scene, directory)
    cached_s = combine_runs(measure_process(build_track_command(scene), directory) for _ in range(2)).wall_s
    evict_from_cache()
    start_s = time.perf_counter()
    size_gb = sum(map(len, read_blocks(directory / SAMPLES_NAME))) / 1e9
    reading_s = time.perf_counter() - start_s
    evict_from_cache()
    cold_s = measure_process(build_track_command(scene), directory).wall_s
    print(
        f"\ncold: {size_gb:.1f} GB tracked in {cold_s:.2f} s; plain reading {reading_s:.2f} s; cached {cached_s:.2f} s;"
        f" {cold_s / max(reading_s, cached_s):.2f}x the slower of those"
    )


def format_errors(scene: Scene, directory: Path, start_s: float, end_s: float) -> str:
    """Root mean square errors against the truth. A Costas loop knows the phase only to half a cycle."""
    found = read_tracks(directory / TRACKS_NAME, start_s=start_s, end_s=end_s).satellites
    chips, cycles = [], []
    for satellite in scene.satellites:
        rows = found[satellite.name]
        chips.append(satellite.signal.wrap_chips(scene.code_phase_chips(satellite, rows["time_s"])))
        cycles.append(
            (rows["carrier_phase_cycles"] - scene.carrier_phase_cycles(satellite, rows["time_s"]) + 0.25) % 0.5
        )
    code, carrier = (np.sqrt(np.mean(error**2)) for error in (np.concatenate(chips), np.concatenate(cycles) - 0.25))
    return f"{start_s:.0f} to {end_s:.0f} s: code {code:.4f} chips, carrier {carrier:.4f} cycles"


def time_long(base: Scene, directory: Path) -> None:
    """A stream past 2^32 samples, against a tenth of it. The simulator sets the pace, so only CPU time counts."""
    print("\nlong:")
    for samples in (LONG_SAMPLES / 10, LONG_SAMPLES):
        scene = replace(base, satellites=base.satellites[-4:], format="ci8", duration_s=samples / base.rate_hz)
        cost = measure_process(build_track_command(scene, "-"), directory, stdin_blocks=byte_blocks(scene))
        print(
            f"  {samples:.2e} samples: {cost.cpu_s:.2f} s of CPU, {cost.cpu_s / samples * 1e9:.2f} ns a sample with"
            f" start-up, {cost.peak_mb:.0f} MB, {compute_lock_fraction(scene, directory):.1%} locked",
            flush=True,
        )
    for start_s in (3, scene.duration_s - 8):
        print(f"  {format_errors(scene, directory, start_s, start_s + 8)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument("--list", action="store_true", help="print the names of the cases")
    parser.add_argument("--duration", type=float, default=10, metavar="S", help="of the base case; at least 2 [10]")
    parser.add_argument("--runs", type=int, default=3, help="keep the best of this many runs [3]")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scratch", type=Path, metavar="DIRECTORY", help="where recordings of up to 4 GB are written")
    options = parser.parse_args()
    base = Scene(random_sky(10, seed=options.seed, cn0_dbhz=(42, 48)), 25e6, options.duration, seed=options.seed)
    table = build_cases(base)
    names = [*table, "cold", "long"]
    if options.list:
        print(*names)
        return
    if options.duration < 2:
        parser.error("--duration must be at least 2")
    if unknown := [pattern for pattern in options.names if not fnmatch.filter(names, pattern)]:
        parser.error(f"no case matches {unknown[0]}; see --list")
    selected = {name for pattern in options.names for name in fnmatch.filter(names, pattern)}

    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        directory, written, sample_ns = Path(scratch), None, {}
        if selected & table.keys():
            print(f"{'case':<16}ns a sample  x base  first 1 s  wall s  x real time  peak MB  locked")
            for name in (name for name in table if name in selected | {"base"}):
                if table[name].scene is not written:
                    write_samples(written := table[name].scene, directory)
                sample_ns[name], columns = time_case(table[name], directory, options.runs)
                ratio = sample_ns[name] / sample_ns["base"]
                print(f"{name:<16}{sample_ns[name]:>11.2f}{ratio:>7.2f}{columns}", flush=True)
        if "cold" in selected:
            time_cold(replace(base, duration_s=4 * base.duration_s), directory)
        if "long" in selected:
            time_long(base, directory)


if __name__ == "__main__":
    main()
