"""Fixes as the table that `position` returns, and its summary."""

import math
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.navigation.gps_time import convert_gps_ns_to_datetime64
from gnssrx.navigation.pvt.clock import compute_clock_excursion_m
from gnssrx.navigation.pvt.geodesy import convert_ecef_to_geodetic
from gnssrx.navigation.pvt.solver import Fixes
from gnssrx.navigation.systems import PVT_SYSTEMS, SYSTEM_NAMES
from gnssrx.pipeline.positioning.measurement_set import MeasurementSet

_POSITION_COLUMNS = ["x_m", "y_m", "z_m"]


def build_fix_table(measurements: MeasurementSet, fixes: Fixes, **columns: Any) -> pd.DataFrame:
    """Return one row per epoch of `measurements` and `fixes`, from the first pseudorange on. `columns` are appended."""
    ranges = measurements.ranges
    first_epoch = ranges.epoch[np.isfinite(ranges.pseudorange_m)][0]
    latitude_rad, longitude_rad, height_m = convert_ecef_to_geodetic(fixes.position_m)
    events = np.full(len(ranges.time_s), "", object)
    for event in measurements.events:
        epoch = np.searchsorted(ranges.time_s, event.time_s).clip(first_epoch, len(ranges.time_s) - 1)
        events[epoch] += f"{'; ' if events[epoch] else ''}{event.satellite} {event.kind}"
    used_systems = np.flatnonzero(np.isfinite(fixes.system_clock_bias_m).any(axis=0))
    system_columns: dict[str, Any] = {}
    for index in used_systems if len(used_systems) > 1 else ():
        name = SYSTEM_NAMES[PVT_SYSTEMS[index]].lower()
        system_columns[f"{name}_satellites"] = fixes.system_satellite_count[:, index]
        system_columns[f"{name}_clock_bias_m"] = fixes.system_clock_bias_m[:, index]
        system_columns[f"{name}_clock_drift_m_s"] = fixes.system_clock_drift_m_s[:, index]
    table = pd.DataFrame({
        "time_s": ranges.time_s,
        "gps_time": convert_gps_ns_to_datetime64(ranges.gps_ns),
        **dict(zip(_POSITION_COLUMNS, fixes.position_m.T, strict=True)),
        "latitude_deg": np.degrees(latitude_rad),
        "longitude_deg": np.degrees(longitude_rad),
        "height_m": height_m,
        "clock_bias_m": fixes.clock_bias_m,
        "satellites": fixes.satellites,
        "raim_statistic": fixes.raim_statistic,
        "raim_dof": fixes.raim_dof,
        "raim_alarm": fixes.raim_alarm,
        "raim_threshold": fixes.raim_threshold,
        "faulty_satellite": fixes.faulty_satellite,
        **dict(zip(("vx_m_s", "vy_m_s", "vz_m_s"), fixes.velocity_m_s.T, strict=True)),
        "clock_drift_m_s": fixes.clock_drift_m_s,
        "pdop": fixes.pdop,
        "events": events,
        "integrity": classify_integrity(fixes),
        **system_columns,
        **columns,
    })  # fmt: skip
    table = table.iloc[first_epoch:].reset_index(drop=True)
    table.attrs = {
        "source": measurements.source,
        "week_from": measurements.week_source,
        "systems": [PVT_SYSTEMS[index] for index in used_systems],
    }
    return table


def classify_integrity(fixes: Fixes) -> Any:
    """Return the outcome of RAIM for each of `fixes`: passed, corrected, failed or unverified. No fix gives ""."""
    is_corrected = (fixes.faulty_satellite != "") & (fixes.raim_dof > 1)
    cases = [np.isnan(fixes.clock_bias_m), fixes.raim_dof < 1, ~fixes.raim_alarm, is_corrected]
    return np.select(cases, ["", "unverified", "passed", "corrected"], "failed")


def summarise_fixes(table: pd.DataFrame) -> dict[str, Any]:
    """Return the summary of `table`, the result of `position`, that the command prints.

    With two peaks, `solutions` summarises the rows of each authenticity, and the other values are those of the
    authentic rows or, if there are none, of each epoch's first row.
    """
    events = table.loc[table["events"] != "", ["time_s", "events"]].to_dict("records")
    if "authenticity" not in table:
        return {**table.attrs, **_summarise_solution(table), "events": events}
    groups = table.dropna(subset="x_m").groupby("authenticity")
    solutions = {name: _summarise_solution(rows.drop_duplicates("time_s")) for name, rows in groups}
    return {
        **table.attrs,
        **(solutions.get("authentic") or _summarise_solution(table.drop_duplicates("time_s"))),
        "epochs": table["time_s"].nunique(),
        "two_solution_epochs": int(table["time_s"].duplicated().sum()),
        "last_difference": _compute_last_difference(table),
        "solutions": solutions,
        "events": events,
    }


def _compute_last_difference(table: pd.DataFrame) -> dict[str, float] | None:
    """Return solution 2 minus solution 1 at the last epoch with both."""
    fixes = table.dropna(subset="x_m")
    if (pair := fixes[fixes["time_s"].duplicated(keep=False)].tail(2)).empty:
        return None
    *offset_m, clock_bias_m = np.diff(pair[[*_POSITION_COLUMNS, "clock_bias_m"]], axis=0)[0].tolist()
    return {"time_s": float(pair["time_s"].iloc[0]), "distance_m": math.hypot(*offset_m), "clock_bias_m": clock_bias_m}


def _summarise_solution(table: pd.DataFrame) -> dict[str, Any]:
    """The position is the median of the verified fixes, or of all fixes if none is verified."""
    fixes = table.dropna(subset="x_m")
    is_verified = fixes["integrity"].isin(["passed", "corrected"]).to_numpy()
    positions_m = fixes[_POSITION_COLUMNS].to_numpy()
    median_m = np.median(positions_m[is_verified] if is_verified.any() else positions_m, axis=0)
    distance_m = np.linalg.norm(positions_m - median_m, axis=1)
    latitude_rad, longitude_rad, height_m = convert_ecef_to_geodetic(median_m)
    # A reset of the receiver clock moves gps_time against time_s, and counts towards the excursion.
    time_s, clock_s = fixes["time_s"].to_numpy(), (fixes["gps_time"] - fixes["gps_time"].iloc[0]) / pd.Timedelta("1s")
    reset_s = np.round(clock_s.to_numpy() - (time_s - time_s[0]), 9)
    free_running_bias_m = fixes["clock_bias_m"].to_numpy() - SPEED_OF_LIGHT_M_S * reset_s
    return {
        "epochs": len(table),
        "fixes": len(fixes),
        "verified_fixes": int(is_verified.sum()),
        "unverified_fixes": int((fixes["integrity"] == "unverified").sum()),
        "failed_fixes": int((fixes["integrity"] == "failed").sum()),
        "first_fix": fixes["gps_time"].iloc[0].isoformat(),
        "last_fix": fixes["gps_time"].iloc[-1].isoformat(),
        "ecef_m": median_m.tolist(),
        "latitude_deg": float(np.degrees(latitude_rad)),
        "longitude_deg": float(np.degrees(longitude_rad)),
        "height_m": float(height_m),
        "spread_p95_m": float(np.quantile(distance_m, 0.95)),
        "spread_max_m": float(distance_m.max()),
        "verified_spread_p95_m": float(np.quantile(distance_m[is_verified], 0.95)) if is_verified.any() else None,
        "clock_excursion_m": compute_clock_excursion_m(time_s, free_running_bias_m),
        "raim_tested_epochs": int((table["raim_dof"] > 0).sum()),
        "raim_alarms": int(table["raim_alarm"].sum()),
        "faulty_satellites": table["faulty_satellite"].value_counts().drop("", errors="ignore").to_dict(),
    }
