"""The cost of `--mitigate` on a clean and on a jammed recording, and that of `filter`, `caf` and the monitor.

python benchmarks/mitigation_speed.py     # 25 Msps; needs 2.5 GB of scratch space
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
from mitigation_loss import generate_unstable_chirp
from timing import GNSSRX, combine_runs, measure_process

from gnssrx.receiver.frontend.stage import process_chunk
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Scene, random_sky

CHIRP_AMPLITUDE_RATIO = 10  # a J/N of 20 dB


def time_command(label: str, arguments: list[str], scene: Scene, directory: Path, run_count: int) -> float:
    """Print and return the least wall time of a gnssrx command on scene.bin."""
    command = [
        GNSSRX,
        *arguments,
        "scene.bin",
        f"--format={scene.format}",
        f"--rate={scene.rate_hz}",
        "--if=0",
        "--force",
    ]
    measure_process([*command, "--duration=0.5"], directory)  # compiles the kernels
    cost = combine_runs(measure_process(command, directory) for _ in range(run_count))
    speed = f"{scene.duration_s / cost.wall_s:.1f}x real time"
    print(f"{label:<28}{cost.wall_s:7.2f} s wall{cost.cpu_s:7.2f} s CPU{cost.peak_mb:6.0f} MB  {speed}", flush=True)
    return cost.wall_s


def add_chirp(path: Path, rate_hz: float) -> None:
    """Add an unstable chirp, which has no lines to notch and so needs a short STFT, the most expensive filter."""
    words = np.memmap(path, np.int16)
    chirp = generate_unstable_chirp(6e6, 23.7e-6, rate_hz, round(rate_hz / 10)).view(np.float32)
    chirp_words = (CHIRP_AMPLITUDE_RATIO * 2**0.5 * words[:100_000].std() * chirp).astype(np.int16)
    for start in range(0, len(words), len(chirp_words)):
        block = words[start : start + len(chirp_words)]
        block += chirp_words[: len(block)]
    words.flush()


def time_monitor(scene: Scene, directory: Path) -> None:
    chunk = np.fromfile(directory / "scene.bin", np.int16, 2 * round(scene.rate_hz / 10)).reshape(-1, 2)
    monitor_s = min(timeit.repeat(lambda: process_chunk(chunk, scene.rate_hz), number=1, repeat=50))
    print(f"{'monitor, cached chunk':<28}{monitor_s * 1e6:7.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=float, default=25e6, metavar="HZ")
    parser.add_argument("--duration", type=float, default=20.0, metavar="S")
    parser.add_argument("--runs", type=int, default=3, help="keep the best of this many runs on the clean file [3]")
    options = parser.parse_args()
    scene = Scene(random_sky(10, seed=1, cn0_dbhz=(42, 48)), options.rate, options.duration, gain=0.3, seed=1)
    track = ["track", "-o", "tracks.h5"]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        print("Clean")
        with (directory / "scene.bin").open("wb") as file:
            file.writelines(byte_blocks(scene))
        time_monitor(scene, directory)
        plain_s = time_command("track", track, scene, directory, options.runs)
        mitigated_s = time_command("track --mitigate", [*track, "--mitigate"], scene, directory, options.runs)
        print(f"--mitigate costs {100 * (mitigated_s / plain_s - 1):.0f} %")
        caf = ["caf", "--satellite", scene.satellites[0].name, "-o", "caf.npz"]
        time_command("caf", caf, scene, directory, 1)
        time_command("caf --step 1", [*caf, "--step=1"], scene, directory, 1)
        print("Under a chirp")
        add_chirp(directory / "scene.bin", options.rate)
        time_monitor(scene, directory)
        time_command("track --mitigate", [*track, "--mitigate"], scene, directory, 1)
        time_command("filter", ["filter", "-o", "/dev/null"], scene, directory, 1)


if __name__ == "__main__":
    main()
