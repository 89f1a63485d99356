"""The signal-level corpus: each case is a window of a scene that was simulated as samples and then tracked."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd

from gnssrx.analysis.corpus import CLASSES
from gnssrx.analysis.measurement.channels import compute_relative_scores
from gnssrx.analysis.measurement.windowing import measure_tracks
from gnssrx.analysis.panel_inputs import PANEL_INPUTS
from gnssrx.analysis.stats.metrics import Floats
from gnssrx.navigation.gps_time import convert_datetime_to_gps_s
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore
from gnssrx.pipeline.stream import stream
from gnssrx.synth.attacks import Attack, attack, attacked
from gnssrx.synth.constellation import build_nominal_navigation_data
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Place, Scene
from gnssrx.synth.sky import DEFAULT_TIME, sky_scene

type AttackFactory = Callable[[str, float, float, list[int], np.random.Generator], list[Attack]]
"""Maps a class, a scene's strength, the severity, shuffled PRNs and a random generator to attacks."""

ATTACK_TIMING = {"start_s": 2.5, "rise_s": 0.2}

_RATE_HZ = 2.2e6
_STEP_S = 0.25
_BASELINE_S = (1.0, 2.5)
_FIRST_CASE_S, _DURATION_S = 3.0, 5.0
_SATELLITE_COUNT = 7
# Without the variation of a real antenna and front end, received power is known to 0.01 dB and detects every attack.
_GAIN_SIGMA_DB, _FADING_SIGMA_DB = 0.6, 0.4


@dataclass(frozen=True)
class SceneCondition:
    """The parameters that shift: the impairments' severity, the two-sided front-end bandwidth, and every C/N0."""

    severity: float = 1.0
    bandwidth_hz: float = 2e6
    cn0_loss_db: float = 0.0


def make_study_attacks(
    impairment: str, strength: float, severity: float, prns: list[int], rng: np.random.Generator
) -> list[Attack]:
    """The study's `AttackFactory`. Severity scales J/S and power advantages in dB, speeds and echo amplitudes."""
    speed_m_s = (10 + 40 * strength) * severity
    push = ATTACK_TIMING | {"hold_s": 0.0, "push_m_s": speed_m_s, "push_m": 4 * speed_m_s, "carrier_locked": True}
    match impairment:
        case "jamming":
            # J/S refers to a 45 dB-Hz signal in the widest band, so the jammer's density is equal in all conditions.
            power_db = (4 + 24 * strength) * severity + 45 - 10 * math.log10(SceneCondition.bandwidth_hz)
            return [attack("noise", power_db=power_db, **ATTACK_TIMING)]
        case "time_spoofing":
            return [attack("time-push", power_db=9 * strength * severity, **push)]
        case "position_spoofing":
            target = {"azimuth_deg": rng.uniform(0, 360), "prns": prns[:4]}
            return [attack("position-push", power_db=7 * strength * severity, **push, **target)]
        case "multipath":
            echo = ATTACK_TIMING | {"power_db": 20 * math.log10((0.2 + 0.5 * strength) * severity)}
            paths = [{"delay_m": rng.uniform(60, 250), "carrier_offset_hz": rng.uniform(0.2, 1)} for _ in range(3)]
            return [attack("multipath", prns=[prn], **echo, **path) for prn, path in zip(prns, paths, strict=False)]
    return []


def track_scene_cases(
    seed: int,
    scene_index: int,
    impairment: str,
    strength: float,
    conditions: Mapping[str, SceneCondition],
    make_attacks: AttackFactory = make_study_attacks,
) -> pd.DataFrame:
    """Simulate and track one scene in each of `conditions`, and return the panel's inputs for its attacked windows.

    `seed`, `scene_index` and `impairment` determine the satellites and the noise, which all conditions share.
    `strength`, from 0 to 1, grades the scenes of a class.
    """
    class_index = CLASSES.index(impairment) if impairment in CLASSES else int.from_bytes(impairment.encode())
    stream_seed = [seed, class_index, scene_index]
    scene, ephemerides = _draw_nominal_scene(np.random.default_rng(stream_seed))
    parts = []
    for name, condition in conditions.items():
        rng = np.random.default_rng([*stream_seed, 1])
        satellites = [replace(each, cn0_dbhz=each.cn0_dbhz - condition.cn0_loss_db) for each in scene.satellites]
        shifted = replace(scene, satellites=satellites, bandwidth_hz=condition.bandwidth_hz)
        prns = rng.permutation([satellite.prn for satellite in satellites]).tolist()
        attacks = make_attacks(impairment, strength, condition.severity, prns, rng)
        parts.append(_track_panel_inputs(attacked(shifted, *attacks), ephemerides).assign(condition=name))
    return pd.concat(parts).assign(session=f"{impairment} {scene_index}", **{"class": impairment})


def _draw_nominal_scene(rng: np.random.Generator) -> tuple[Scene, EphemerisStore]:
    # A subframe starts 1 s into the scene, so that its time of week resolves the pseudoranges before the onset.
    time = DEFAULT_TIME + timedelta(seconds=2 + 6 * int(rng.integers(14_400)))
    position = Place(rng.uniform(-60, 60), rng.uniform(-180, 180), 100.0)
    noise_seed = int(rng.integers(2**32))
    scene = sky_scene(position, time, rate_hz=_RATE_HZ, duration_s=_DURATION_S, format="ci16_le", seed=noise_seed)
    strongest = sorted(scene.satellites, key=lambda satellite: -satellite.cn0_dbhz)[:_SATELLITE_COUNT]
    satellites = [replace(satellite, amplitude=_draw_gain_curve(rng, _FADING_SIGMA_DB)) for satellite in strongest]
    ephemerides, gps_s = EphemerisStore(), convert_datetime_to_gps_s(time)
    ephemerides.navigation = build_nominal_navigation_data(gps_s - 30, gps_s + 30)
    return replace(scene, satellites=satellites, gain=_draw_gain_curve(rng, _GAIN_SIGMA_DB)), ephemerides


def _draw_gain_curve(rng: np.random.Generator, sigma_db: float) -> Floats:
    time_s = np.arange(0, _DURATION_S + 0.5, 0.5)
    return np.column_stack([time_s, 10 ** (rng.normal(0, sigma_db, len(time_s)) / 20)])


def _track_panel_inputs(scene: Scene, ephemerides: EphemerisStore) -> pd.DataFrame:
    options = scene.options | {"threads": 1, "prns": [satellite.prn for satellite in scene.satellites]}
    blocks = stream(byte_blocks(scene, threads=1), block_s=_DURATION_S, **options)
    table = measure_tracks(blocks, _STEP_S, ephemerides).table
    baseline = table[table["time_s"].between(*_BASELINE_S, inclusive="left")]
    inputs = compute_relative_scores(table[table["time_s"] >= _BASELINE_S[1]], baseline, ())
    return inputs.reindex(columns=PANEL_INPUTS).loc[_FIRST_CASE_S:].reset_index()
