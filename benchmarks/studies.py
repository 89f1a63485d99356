"""Time and memory of `gnssrx study`, `gap` and `audit`: python benchmarks/studies.py [study] [gap] [audit]."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from timing import GNSSRX, measure_process

EXAMPLE = Path(__file__).resolve().parents[1] / "data" / "example_scores.csv"
ROW_COUNT = 10_000_000


def time_command(label: str, directory: Path, *arguments: object) -> None:
    cost = measure_process([GNSSRX, *arguments], directory)
    print(f"{label:52} {cost.wall_s:6.1f} s {cost.cpu_s:6.1f} s CPU {cost.peak_mb:6.0f} MB", flush=True)


def draw_labels(rng: np.random.Generator, names: list[str], rows: int) -> pd.Categorical:
    return pd.Categorical.from_codes(rng.integers(len(names), size=rows), names)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    pyarrow.csv.write_csv(pa.Table.from_pandas(table), path)


def time_study(directory: Path) -> None:
    time_command("study, no figures", directory, "study", "-o", "plain", "--figures=none")
    time_command("study", directory, "study", "-o", "drawn")


def time_gap(directory: Path) -> None:
    time_command("gap, the example", directory, "gap", EXAMPLE)
    rng = np.random.default_rng(0)
    names = {"detector": [f"d{n}" for n in range(13)], "class": ["nominal", *"abcd"], "condition": [*"vwxyz"]}
    table = pd.DataFrame({column: draw_labels(rng, values, ROW_COUNT) for column, values in names.items()})
    strength = (table["detector"].cat.codes + 3) / (table["condition"].cat.codes + 4)
    table["score"] = rng.normal(strength * (table["class"] != "nominal"))
    write_csv(table, directory / "scores.csv")
    time_command("gap, ten million scores", directory, "gap", "scores.csv")
    write_csv(
        table.assign(session=rng.integers(30, size=ROW_COUNT), time_s=np.arange(ROW_COUNT) / 50),
        directory / "scores.csv",
    )
    time_command("gap, ten million scores with sessions and times", directory, "gap", "scores.csv")


def time_audit(directory: Path) -> None:
    time_command("audit", directory, "audit", "-o", "fixture")
    rng, rows = np.random.default_rng(0), 1_000_000
    table = pd.DataFrame({"label": rng.integers(2, size=rows), "session": rng.integers(40, size=rows)})
    table = table.assign(score=rng.normal(2 * table["label"]), snr_db=rng.normal(20, 5, rows))
    write_csv(table.assign(site=draw_labels(rng, [*"abc"], rows)), directory / "audit.csv")
    time_command("audit, a million scores", directory, "audit", "audit.csv", "-o", "table")


if __name__ == "__main__":
    topics = {"study": time_study, "gap": time_gap, "audit": time_audit}
    for name in sys.argv[1:] or topics:
        with tempfile.TemporaryDirectory() as temporary_directory:
            topics[name](Path(temporary_directory))
