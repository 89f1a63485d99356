"""Time `gnssrx simulate`, and `gnssrx track` and `gnssrx detect` on its output.

python benchmarks/simulate.py [DURATION_S] [RATE_HZ] [COMMAND...]
"""

import sys
import tempfile
from pathlib import Path

from timing import GNSSRX, combine_runs, measure_process

SKY = "sky = { time = 2024-06-01T00:00:00 }\n"  # ten GPS satellites
SPOOFER = 'bandwidth_hz = 4e6\n[[attack]]\nkind = "time-push"\nnoise_db = 0\nstart_s = 10\n'
SCENES = {"clean sky": SKY, "band-limited, with a noisy spoofer": SKY + SPOOFER}
RUN_COUNT = 2


def run_benchmark(duration_s: float, rate_hz: float, commands: list[str]) -> None:
    arguments = {
        "simulate": ["scene.toml", "-o", "x.bin", "--duration", duration_s, "--rate", rate_hz],
        "track": ["x.bin", "--force"],
        "detect": ["x.bin", "--systems", "G"],
    }
    for title, text in SCENES.items():
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            (directory / "scene.toml").write_text(text)
            for command in dict.fromkeys(["simulate", *commands]):
                costs = []
                for _ in range(RUN_COUNT):
                    if command == "simulate":
                        for path in directory.glob("x.*"):
                            path.unlink()
                    costs.append(measure_process([GNSSRX, command, *arguments[command]], directory))
                cost = combine_runs(costs)
                print(
                    f"{title:35} {command:9} {cost.wall_s:5.2f} s ({duration_s / cost.wall_s:5.1f}x real time),"
                    f" {cost.cpu_s:5.2f} s of CPU, {cost.peak_mb:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    numbers = [*map(float, sys.argv[1:3]), *(30, 5e6)[len(sys.argv[1:3]) :]]
    run_benchmark(numbers[0], numbers[1], sys.argv[3:] or ["track", "detect"])
