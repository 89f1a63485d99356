"""Error and wall time of `gnssrx position` on a station's RINEX files, beside RTKLIB's rnx2rtkp with the same models.

Both read the same decompressed files and write their fixes. The error is against the position in the header.
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

import hatanaka
import numpy as np
import pandas as pd
from timing import GNSSRX, measure_process

RUN_COUNT = 2
RTKLIB_SYSTEM_BITS = {"G": 1, "R": 4, "E": 8, "J": 16, "C": 32}
RTKLIB_SETTINGS = "pos1-posmode=single\npos1-elmask=10\npos1-ionoopt=brdc\npos1-tropopt=saas\nout-solformat=xyz\n"


def measure_wall_s(command: list[str], directory: Path) -> float:
    return min(measure_process(command, directory).wall_s for _ in range(RUN_COUNT))


def print_result(name: str, positions_m: np.ndarray, true_m: np.ndarray, wall_s: float) -> None:
    median_m, p95_m = np.quantile(np.linalg.norm(positions_m - true_m, axis=1), [0.5, 0.95])
    print(f"{name:20}{len(positions_m):6} fixes, median {median_m:5.2f} m, 95 % {p95_m:5.2f} m, {wall_s:5.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("observations", type=Path)
    parser.add_argument("navigation", type=Path, nargs="+")
    parser.add_argument("--systems", nargs="+", default=["G,E,C,R"], help="one run for each, as in G G,E")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, nav_names = Path(name), [f"{index}.nav" for index in range(len(arguments.navigation))]
        for file_name, path in zip(
            ["day.obs", *nav_names], [arguments.observations, *arguments.navigation], strict=True
        ):
            (directory / file_name).write_bytes(hatanaka.decompress(path))
        header_line = re.findall(r"(.*)APPROX POSITION XYZ", (directory / "day.obs").read_text("latin-1")[:20_000])[0]
        true_m = np.array(header_line.split(), float)
        for systems in arguments.systems:
            options = [f"--systems={systems}", *(f"--nav={nav_name}" for nav_name in nav_names)]
            wall_s = measure_wall_s([GNSSRX, "position", "day.obs", *options, "-o", "fixes.csv", "--force"], directory)
            fixes = pd.read_csv(directory / "fixes.csv").dropna(subset="x_m")
            print_result(f"gnssrx {systems}", fixes[["x_m", "y_m", "z_m"]].to_numpy(), true_m, wall_s)
            print(f"{'':20}{fixes.raim_alarm.sum():6} RAIM alarms")
            if shutil.which("rnx2rtkp"):
                system_mask = sum(RTKLIB_SYSTEM_BITS[system] for system in systems.split(","))
                (directory / "settings").write_text(f"{RTKLIB_SETTINGS}pos1-navsys={system_mask}\n")
                wall_s = measure_wall_s(
                    ["rnx2rtkp", "-k", "settings", "-o", "fixes.pos", "day.obs", *nav_names], directory
                )
                positions_m = np.loadtxt(directory / "fixes.pos", comments="%", usecols=(2, 3, 4), ndmin=2)
                print_result(f"rnx2rtkp {systems}", positions_m, true_m, wall_s)


if __name__ == "__main__":
    main()
