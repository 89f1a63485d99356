"""The forecaster on tracked scenes: python benchmarks/forecaster_scenes.py CACHE_DIRECTORY [SEED ...].

It is evaluated on the study's panel, which is not among its training detectors, under six attack types that its
training scenes lack. Each seed tracks 252 scenes, which are cached. With `rebuild` as the only argument, the
script instead tracks the training scenes again; run `python -m gnssrx.analysis.training` afterwards.
"""

import functools
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from gap_accuracy import PROBE_STRENGTH, print_table_accuracy

from gnssrx.analysis.corpus import CLASSES, SEVERITIES
from gnssrx.analysis.gap import forecast_gap
from gnssrx.analysis.panel import build_default_panel
from gnssrx.analysis.panel_inputs import PANEL_INPUTS
from gnssrx.analysis.stats.score_sets import build_score_table
from gnssrx.analysis.study.scenes import ATTACK_TIMING, SceneCondition, track_scene_cases
from gnssrx.analysis.study.signal_level import TRAINING, score_corpus
from gnssrx.analysis.training.examples import SCENES_FILE
from gnssrx.analysis.workers import WorkerPool
from gnssrx.synth.attacks import Attack, attack

TRAINING_SEEDS, SCENE_COUNT = (101, 102, 103, 104), 6
HELD_OUT_CLASSES = ("tone", "chirp", "pulsed", "meaconing", "unlocked_spoofing", "partial_spoofing")
CONDITIONS = {"reference": SceneCondition(), "probe": SceneCondition(PROBE_STRENGTH)}
CONDITIONS |= {f"{severity:g}": SceneCondition(severity) for severity in SEVERITIES}


def make_held_out_attacks(
    impairment: str, strength: float, severity: float, prns: list[int], rng: np.random.Generator
) -> list[Attack]:
    """Severity scales the attack's amplitude, as the probe of `batch` does. The training scenes scale decibels."""
    scale_db = 20 * math.log10(severity)
    push = ATTACK_TIMING | {"hold_s": 0.0, "push_m_s": 60.0, "push_m": 240.0}
    match impairment:
        case "tone":
            return [
                attack("tone", power_db=scale_db - 6 + 14 * strength, offset_hz=rng.uniform(1e5, 4e5), **ATTACK_TIMING)
            ]
        case "chirp":
            return [attack("chirp", power_db=scale_db - 6 + 14 * strength, **ATTACK_TIMING)]
        case "pulsed":
            return [attack("pulsed", power_db=scale_db + 4 + 14 * strength, **ATTACK_TIMING)]
        case "meaconing":
            return [attack("meaconing", power_db=scale_db - 2 + 10 * strength, **ATTACK_TIMING)]
        case "unlocked_spoofing":
            return [attack("time-push", power_db=scale_db - 9 + 8 * strength, **push)]
        case "partial_spoofing":
            return [attack("time-push", power_db=scale_db - 4 + 10 * strength, prns=prns[:2], **push)]
    return []


def track_scenes(jobs: dict) -> list[pd.DataFrame]:
    outcomes = dict(WorkerPool().run_jobs(jobs))
    for outcome in outcomes.values():
        if isinstance(outcome, BaseException):
            raise outcome
    return [outcomes[key] for key in jobs]


def track_held_out_corpus(seed: int) -> pd.DataFrame:
    """The panel is trained on the study's attack types, and tested on the held-out ones."""
    jobs = {}
    for index in range(SCENE_COUNT):
        track = functools.partial(track_scene_cases, seed, strength=(index + 0.5) / SCENE_COUNT)
        for name in CLASSES:
            conditions = {TRAINING: SceneCondition()}
            jobs[TRAINING, name, index] = functools.partial(track, SCENE_COUNT + index, name, conditions=conditions)
        jobs["nominal", index] = functools.partial(track, index, "nominal", conditions={"reference": SceneCondition()})
        for name in HELD_OUT_CLASSES:
            options = {"conditions": CONDITIONS, "make_attacks": make_held_out_attacks}
            jobs[name, index] = functools.partial(track, index, name, **options)
    return pd.concat(track_scenes(jobs), ignore_index=True)


def evaluate_forecaster(cache_directory: Path, seeds: list[int]) -> None:
    tables = []
    for seed in seeds:
        if not (path := cache_directory / f"held-out-{seed}.parquet").exists():
            track_held_out_corpus(seed).to_parquet(path)
        tables.append(build_score_table(score_corpus(pd.read_parquet(path), build_default_panel(PANEL_INPUTS, seed))))
    plain = pd.concat(forecast_gap(table[table["condition"] != "probe"]).rows for table in tables)
    probed = pd.concat(forecast_gap(table, probe={"probe": PROBE_STRENGTH}).rows for table in tables)
    print_table_accuracy("without a probe", plain)
    print_table_accuracy(f"with a probe at {PROBE_STRENGTH}", probed)
    for name, rows in probed.groupby("class"):
        print_table_accuracy(f"  {name}", rows)


def rebuild_training_scenes() -> None:
    conditions = {str(severity): SceneCondition(severity) for severity in (1, *SEVERITIES)}
    jobs = {
        (seed, name, index): functools.partial(
            track_scene_cases, seed, index, name, (index + 0.5) / SCENE_COUNT, class_conditions
        )
        for seed in TRAINING_SEEDS
        for name, class_conditions in zip(CLASSES, [{"1": SceneCondition()}] + [conditions] * 4, strict=True)
        for index in range(SCENE_COUNT)
    }
    tables = track_scenes(jobs)
    shape = (len(conditions), len(tables[0]), len(PANEL_INPUTS))
    # Resizing repeats the nominal class, which is the same at every severity.
    values = [np.resize(table[list(PANEL_INPUTS)], shape) for table in tables]
    observables = np.reshape(values, (len(TRAINING_SEEDS), len(CLASSES), SCENE_COUNT, *shape)).astype(np.float32)
    assert np.isfinite(observables).all()
    np.savez_compressed(SCENES_FILE, format_version=1, observables=observables)


if __name__ == "__main__":
    if sys.argv[1:] == ["rebuild"]:
        rebuild_training_scenes()
    else:
        evaluate_forecaster(Path(sys.argv[1]), [int(seed) for seed in sys.argv[2:]] or [1, 2])
