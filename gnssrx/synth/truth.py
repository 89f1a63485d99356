"""A scene's ground truth as JSON-compatible data, for SigMF metadata and `--json`."""

import math
from typing import Any

import numpy as np

from gnssrx.synth.curves import Floats, evaluate_curve, get_breakpoints
from gnssrx.synth.labels import Label
from gnssrx.synth.scene import Scene

_MAX_TRAJECTORY_INTERVALS = 3600


def describe_truth(scene: Scene) -> dict[str, Any]:
    """Return the antenna's position, each signal at the first sample as `acquire` would find it, and every label."""
    signals = [
        {
            "satellite": satellite.name,
            "origin": satellite.origin,
            "doppler_hz": float(scene.doppler_hz(satellite, 0)),
            "code_phase_chips": float(-scene.code_phase_chips(satellite, 0) % satellite.signal.code_length_chips),
            "cn0_dbhz": satellite.cn0_dbhz + 20 * math.log10(amplitude),
        }
        for satellite in scene.satellites
        if (amplitude := abs(float(evaluate_curve(satellite.amplitude, 0))))
    ]
    truth = {
        "seed": int(scene.seed),
        "position_m": scene.place.position_m(0).tolist() if scene.place else None,
        "satellites": signals,
        "labels": [_describe_label(scene, label) for label in scene.labels],
    }
    if scene.place and any(get_breakpoints(velocity)[:, 1].any() for velocity in scene.place.velocity_m_s):
        time_s = _get_trajectory_times(0, scene.duration_s)
        truth["trajectory"] = _round_columns(time_s=time_s, position_m=scene.place.position_m(time_s))
    return truth


def _describe_label(scene: Scene, label: Label) -> dict[str, Any]:
    description = {"start_s": label.start_s, "end_s": label.end_s, "kind": label.kind, "comment": label.comment}
    if label.trajectory is None:
        return description
    time_s = _get_trajectory_times(label.start_s, label.end_s)
    offset_m = label.trajectory.compute_position_offset_m(time_s)
    columns = {"clock_offset_m": label.trajectory.compute_clock_offset_m(time_s), "position_offset_m": offset_m}
    if scene.place:
        columns["position_m"] = scene.place.convert_to_ecef_m(scene.place.compute_displacement_m(time_s) + offset_m)
    trajectory = _round_columns(time_s=time_s, **columns)
    return description | {"satellites": list(label.trajectory.satellites), "trajectory": trajectory}


def _get_trajectory_times(start_s: float, end_s: float) -> Floats:
    """Return both ends, and the multiples of 1 s between them, or of a longer step after an hour."""
    step_s = max(math.ceil((end_s - start_s) / _MAX_TRAJECTORY_INTERVALS), 1)
    return np.union1d([start_s, end_s], np.arange(math.ceil(start_s), end_s, step_s))


def _round_columns(**columns: Floats) -> dict[str, Any]:
    return {name: np.round(values, 6).tolist() for name, values in columns.items()}
