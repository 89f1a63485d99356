"""Time, memory and output size of `gnssrx report` and `demo`: python benchmarks/report.py [RECORDING_OR_LOG ...].

Without arguments it simulates two minutes of spoofing at 5 Msps, which takes 1.2 GB of temporary space.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import GNSSRX, measure_process


def time_command(label: str, directory: Path, output: str, *arguments: object) -> None:
    cost, path = measure_process([GNSSRX, *arguments, "-o", output, "--force"], directory), directory / output
    size_mb = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
    print(f"{label:44} {cost.wall_s:5.1f} s {cost.cpu_s:5.1f} s CPU {cost.peak_mb:5.0f} MB, wrote {size_mb:.1f} MB")


def main(directory: Path, sources: list[Path]) -> None:
    time_command("demo", directory, "demo", "demo")
    for source in sources:
        time_command(f"report {source.name}", directory, "page.html", "report", source.resolve())
    if not sources:
        subprocess.run([GNSSRX, "simulate", "sim-ds3", "-o", "scene"], cwd=directory, check=True)
        time_command("track --systems all", directory, "scene.h5", "track", "scene.sigmf-meta", "--systems=all")
        time_command("report of the recording", directory, "page.html", "report", "scene.sigmf-meta")
        time_command("report of its tracks", directory, "page.html", "report", "scene.h5")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), [Path(argument) for argument in sys.argv[1:]])
