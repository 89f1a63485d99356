"""Time and memory of a process or a call. Requires `resource`, so Linux or macOS."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

GNSSRX = str(Path(sys.executable).with_name("gnssrx"))
STDOUT_NAME = "stdout.txt"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def measure_process(
    command: Sequence[object], directory: Path, *, stdin_blocks: Iterable[bytes] = (), expects_error: bool = False
) -> Cost:
    """Run `command` in `directory`, with `stdin_blocks` as standard input and standard output in STDOUT_NAME."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # without bytecode, start-up takes three times as long
    with tempfile.NamedTemporaryFile("r") as report, tempfile.TemporaryFile() as stderr:
        # A child inherits its parent's peak memory, so this file runs as a small launcher process.
        launcher = [sys.executable, "-S", __file__, report.name, *map(str, command)]
        with (
            (directory / STDOUT_NAME).open("wb") as stdout,
            contextlib.suppress(BrokenPipeError),  # A command may stop reading early.
            subprocess.Popen(
                launcher, cwd=directory, env=environment, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
            ) as process,
        ):
            assert process.stdin
            process.stdin.writelines(stdin_blocks)
        if bool(process.wait()) != expects_error:
            stderr.seek(0)
            message = stderr.read()[-2000:].decode(errors="replace")
            sys.exit(f"{' '.join(launcher[4:])} ended with status {process.returncode}:\n{message}")
        return Cost(*json.load(report))


def combine_runs(costs: Iterable[Cost]) -> Cost:
    """Return the minimum times, since other load only adds to them, and the maximum memory."""
    wall_s, cpu_s, peak_mb = zip(*costs, strict=True)
    return Cost(min(wall_s), min(cpu_s), max(peak_mb))


def time_call_s(function: Callable[[], object], runs: int = 2) -> float:
    times_s = []
    for _ in range(runs):
        start_s = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)


def print_call_cost(name: str, function: Callable[[], object]) -> None:
    """Print the wall time of a call in this process, and its peak allocation."""
    wall_s = time_call_s(function)
    tracemalloc.start()
    function()
    print(f"{name:44}{wall_s:8.3f} s{tracemalloc.get_traced_memory()[1] / 1e6:8.0f} MB")
    tracemalloc.stop()


if __name__ == "__main__":
    start_s = time.perf_counter()
    status = subprocess.call(sys.argv[2:])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cost = Cost(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, peak_mb)
    Path(sys.argv[1]).write_text(json.dumps(cost))
    sys.exit(status)
