"""Position and time error of the authentic solution under simulated attacks, with `position(peaks=2)`.

Each seed has its own position, time and sky. Errors are counted from 5 s after the peaks have separated, which is when
they are 1.5 chips apart on five satellites. A run of one seed takes about a minute.
"""

import argparse
import logging
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gnssrx import NoFixError, Place, Scene, attack, attacked, byte_blocks, position, sky_scene
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.rinex_nav import write_navigation
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s
from gnssrx.synth.constellation import build_nominal_navigation_data

DURATION_S, ONSET_S, SETTLING_S = 45, 10, 5
SEPARATION_CHIPS, SEPARATED_SATELLITE_COUNT = 1.5, 5
MAX_POSITION_ERROR_M, MAX_TIME_ERROR_NS = 15, 50
ATTACKS = {
    "time-push": {"push_m": 1200, "push_m_s": 50, "hold_s": 2},
    "position-push": {"push_m": 2000, "push_m_s": 80, "hold_s": 2},
    "meaconing": {"delay_m": 900},
}
XYZ = ["x_m", "y_m", "z_m"]


class Outcome(NamedTuple):
    """The errors have one entry per scored epoch, and are NaN where no solution is labelled authentic."""

    position_error_m: np.ndarray
    time_error_ns: np.ndarray
    mislabelled_count: int


def build_scene(kind: str, advantage_db: float, seed: int) -> Scene:
    rng = np.random.default_rng(seed)
    antenna = Place(rng.uniform(-55, 55), rng.uniform(-180, 180), 100)
    start = datetime(2024, 6, 1, 0, 29, 57) + timedelta(hours=int(rng.integers(24 * 30)))
    clean = sky_scene(antenna, start, duration_s=DURATION_S, rate_hz=2.6e6, bandwidth_hz=2.2e6, format="ci8", seed=seed)
    settings = ATTACKS[kind] | {"power_db": advantage_db, "start_s": ONSET_S, "azimuth_deg": rng.uniform(0, 360)}
    if kind == "meaconing":
        settings["noise_db"] = advantage_db - 4  # the repeater's own noise, as in the preset
    return attacked(clean, attack(kind, **settings))


def find_separation_s(scene: Scene) -> float:
    time_s = np.arange(ONSET_S, DURATION_S, 0.1)
    differences_chips = [
        scene.code_phase_chips(signal, time_s) - scene.code_phase_chips(signal.name, time_s)
        for signal in scene.satellites
        if signal.origin == "spoofed"
    ]
    is_separated = (np.abs(differences_chips) >= SEPARATION_CHIPS).sum(axis=0) >= SEPARATED_SATELLITE_COUNT
    return time_s[is_separated].min(initial=DURATION_S)


def score_fixes(scene: Scene, fixes: pd.DataFrame) -> Outcome:
    """The simulated clock is perfect, so a solution's GPS time has an error of its own."""
    rows = fixes[fixes.authenticity == "authentic"].dropna(subset="x_m")
    time_s, trajectory = rows.time_s.to_numpy(), scene.labels[0].trajectory
    start = pd.Timestamp(scene.start_time.replace(tzinfo=None)) + pd.Timedelta("18s")
    clock_m = rows.clock_bias_m - SPEED_OF_LIGHT_M_S * ((rows.gps_time - start) / pd.Timedelta("1s") - time_s)
    error_m = np.column_stack([rows[XYZ] - scene.place.position_m(time_s), clock_m])
    spoofed_m = scene.place.convert_to_ecef_m(trajectory.compute_position_offset_m(time_s)) - scene.place.position_m(
        time_s
    )
    spoofed_m = np.column_stack([spoofed_m, trajectory.compute_clock_offset_m(time_s)]) * (time_s > ONSET_S)[:, None]
    is_mislabelled = np.linalg.norm(error_m - spoofed_m, axis=1) < np.linalg.norm(error_m, axis=1)
    is_mislabelled &= np.linalg.norm(spoofed_m, axis=1) > MAX_POSITION_ERROR_M
    errors = pd.DataFrame({"position": np.linalg.norm(error_m[:, :3], axis=1), "clock": np.abs(error_m[:, 3])}, time_s)
    errors = errors.reindex(np.arange(np.ceil(find_separation_s(scene) + SETTLING_S), DURATION_S))
    return Outcome(errors.position.to_numpy(), errors.clock.to_numpy() / SPEED_OF_LIGHT_M_S * 1e9, is_mislabelled.sum())


def run_scene(scene: Scene) -> Outcome:
    """The scene is too short to decode ephemerides reliably under attack, so a navigation file supplies them."""
    start_gps_s = convert_datetime_to_gps_s(scene.start_time)
    try:
        with tempfile.TemporaryDirectory() as directory:
            nav_path = Path(directory) / "scene.nav"
            write_navigation(nav_path, build_nominal_navigation_data(start_gps_s, start_gps_s + DURATION_S))
            return score_fixes(scene, position(byte_blocks(scene), nav=nav_path, peaks=2, **scene.options))
    except NoFixError:
        missing = np.full(int(DURATION_S - find_separation_s(scene) - SETTLING_S), np.nan)
        return Outcome(missing, missing, 0)


def format_row(kind: str, advantage_db: float, outcomes: list[Outcome]) -> str:
    position_m = np.concatenate([outcome.position_error_m for outcome in outcomes])
    time_ns = np.concatenate([outcome.time_error_ns for outcome in outcomes])
    is_labelled = np.isfinite(position_m)
    is_accurate = (position_m <= MAX_POSITION_ERROR_M) & (time_ns <= MAX_TIME_ERROR_NS)
    quantiles = [
        ", ".join(f"{value:.1f}" for value in np.quantile(errors[is_labelled], [0.5, 0.95]))
        if is_labelled.any()
        else "-"
        for errors in (position_m, time_ns)
    ]
    cells = [kind, f"{advantage_db:g}", len(position_m), is_labelled.sum(), is_accurate.sum(), *quantiles]
    return "| " + " | ".join(map(str, [*cells, sum(outcome.mislabelled_count for outcome in outcomes)])) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--advantages", type=float, nargs="+", default=[0, 3, 6, 10], metavar="DB")
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=list(ATTACKS))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Attack | dB | Epochs | Authentic fix | Within 15 m and 50 ns | Position, m | Time, ns | Mislabelled |")
    print("| --- " * 8 + "|")
    for kind in arguments.attacks:
        for advantage_db in arguments.advantages:
            outcomes = [run_scene(build_scene(kind, advantage_db, seed)) for seed in arguments.seeds]
            print(format_row(kind, advantage_db, outcomes), flush=True)


if __name__ == "__main__":
    main()
