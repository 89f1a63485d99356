"""A batch over a dozen simulated recordings: python benchmarks/batch.py DIRECTORY [one] [two] [cached] [dask] [killed].

The recordings are made in DIRECTORY on first use. Every run's artifact is compared with that of the others there.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from timing import GNSSRX, measure_process

DURATION_S = 60
MANIFEST = """
[defaults]
taps_chips = [-2, -1.75, -1.5, -1.25, -1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2]

[[recording]]
files = "nominal_*.sigmf-data"
class = "nominal"

[[recording]]
files = "*ing_*.sigmf-data"
path_labels = '(?P<class>.+)_(?P<severity>[\\d.]+)\\.sigmf'
onset_s = 20
"""


def make_recordings(directory: Path) -> None:
    from gnssrx import simulate

    levels = (1, 0.3, 0.1, 0.03, 0.01)
    scenes = [("nominal", "clean", level) for level in levels[:2]]
    scenes += [(*kind, level) for kind in (("jamming", "noise-jammer"), ("spoofing", "time-push")) for level in levels]
    directory.mkdir(exist_ok=True)
    for seed, (name, preset, severity) in enumerate(scenes):
        settings = {"rate_hz": 2.5e6, "duration_s": DURATION_S, "severity": severity, "seed": seed}
        simulate(preset, directory / f"{name}_{severity}.sigmf-data", force=True, **settings)
    (directory / "manifest.toml").write_text(MANIFEST)


def time_batch(directory: Path, mode: str) -> None:
    output = "two" if mode == "cached" else mode
    if mode != "cached":
        shutil.rmtree(directory / output, ignore_errors=True)
    command = [GNSSRX, "batch", "manifest.toml", "-o", output, "--figures=none"]
    if mode == "killed":
        with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr or () if line.startswith("[6/12]"))
            process.kill()
    if mode == "dask":
        from distributed import LocalCluster

        with LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster:
            cost = measure_process([*command, "--scheduler", cluster.scheduler_address], directory)
    else:
        cost = measure_process([*command, "--workers", 1 if mode == "one" else 2], directory)
    artifacts = [path.read_bytes() for path in directory.glob("*/batch.json")]
    distinct_count = len(set(artifacts))
    print(f"{mode:8} {cost.wall_s:5.1f} s {cost.peak_mb:5.0f} MB; {len(artifacts)} runs, {distinct_count} distinct")


if __name__ == "__main__":
    root = Path(sys.argv[1])
    if not (root / "manifest.toml").exists():
        make_recordings(root)
    for each in sys.argv[2:] or ("one", "two", "cached", "dask", "killed"):
        time_batch(root, each)
