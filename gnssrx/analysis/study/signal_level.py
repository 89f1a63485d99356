"""The paper's experiment through the receiver, with no modelled observables."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from gnssrx.analysis.corpus import CLASSES
from gnssrx.analysis.gap import forecast_gap
from gnssrx.analysis.panel import Member, compute_panel_score_set
from gnssrx.analysis.stats.metrics import compute_coverage, compute_r_squared
from gnssrx.analysis.stats.score_sets import ScoreSet, build_score_table
from gnssrx.analysis.stats.splits import check_disjoint_keys
from gnssrx.analysis.study.assess import Study, assess
from gnssrx.analysis.study.grid import Design
from gnssrx.analysis.study.scenes import SceneCondition, track_scene_cases
from gnssrx.analysis.study.simulated import REFERENCE
from gnssrx.analysis.workers import WorkerPool
from gnssrx.ingest.tables.score_table import NOMINAL

TRAINING = "training"
FRONT_END_SHIFTS = {
    "bandwidth 1.2 MHz": SceneCondition(bandwidth_hz=1.2e6),
    "C/N0 -6 dB": SceneCondition(cn0_loss_db=6.0),
}

_logger = logging.getLogger(__name__)


def track_corpus(
    seeds: Sequence[int], scene_count: int, severities: Mapping[str, float], pool: WorkerPool
) -> pd.DataFrame:
    """For each seed and class, track `scene_count` training scenes, and as many test scenes in every condition."""
    jobs: dict[tuple[int, str, int], Callable[[], pd.DataFrame]] = {}
    for seed in seeds:
        for impairment in CLASSES:
            test_conditions = {REFERENCE: SceneCondition(), **FRONT_END_SHIFTS}
            if impairment != NOMINAL:
                test_conditions |= {name: SceneCondition(severity) for name, severity in severities.items()}
            for index in range(2 * scene_count):
                conditions = test_conditions if index < scene_count else {TRAINING: SceneCondition()}
                strength = (index % scene_count + 0.5) / scene_count
                job = functools.partial(track_scene_cases, seed, index, impairment, strength, conditions)
                jobs[seed, impairment, index] = job
    tables: dict[tuple[int, str, int], pd.DataFrame] = {}
    for key, outcome in pool.run_jobs(jobs):
        if isinstance(outcome, BaseException):
            raise outcome
        tables[key] = outcome.assign(seed=key[0])
        if len(tables) % (len(jobs) // 10) == 0:
            _logger.info("Tracked %d of %d scenes.", len(tables), len(jobs))
    return pd.concat([tables[key] for key in jobs], ignore_index=True)


def assess_corpus(
    corpus: pd.DataFrame,
    panels: Mapping[int, Mapping[str, Member]],
    design: Design,
    configuration: Mapping[str, Any],
    sizes: Mapping[str, Any],
) -> Study:
    """Test H1 to H4 over the severities, and add the gap and the forecast's accuracy for each shift as `shifts`."""
    replicates = {seed: score_corpus(corpus[corpus["seed"] == seed], panel) for seed, panel in panels.items()}
    by_severity = {
        seed: {key: cases for key, cases in scores.items() if key[2] not in FRONT_END_SHIFTS}
        for seed, scores in replicates.items()
    }
    artifact = assess(by_severity, design, configuration, **sizes).artifact
    # Severity does not change the nominal class, so using the reference's nominal scenes needs no note.
    notes = [note for note in artifact["notes"] if not note.startswith(f"No {NOMINAL} rows")]
    return Study(artifact | {"notes": notes, "shifts": _evaluate_forecasts(replicates, list(design.shifts))})


def score_corpus(cases: pd.DataFrame, panel: Mapping[str, Member]) -> ScoreSet:
    """Train `panel` on the training scenes of one seed's `cases`, and score the others."""
    train, test = cases[cases["condition"] == TRAINING], cases[cases["condition"] != TRAINING]
    check_disjoint_keys(train["session"].unique(), test["session"].unique(), "scene")
    return compute_panel_score_set(panel, train, test)


def _evaluate_forecasts(replicates: Mapping[int, ScoreSet], severities: Sequence[str]) -> list[dict[str, Any]]:
    rows = pd.concat(forecast_gap(build_score_table(scores)).rows for scores in replicates.values())
    predicted, baseline = rows["predicted_gap"].to_numpy(), rows["baseline_gap"].to_numpy()
    losses = pd.DataFrame(rows["auc_by_condition"].tolist()).rsub(rows["auc"].to_numpy(), axis=0)
    gaps_by_shift = {"severity": losses[severities].mean(axis=1)} | {name: losses[name] for name in FRONT_END_SHIFTS}
    return [
        {
            "shift": name,
            "gaps": len(gaps),
            "mean_gap": float(gaps.mean()),
            "mean_forecast": float(predicted.mean()),
            "forecast_r2": float(compute_r_squared(gaps.to_numpy(), predicted)),
            "baseline_r2": float(compute_r_squared(gaps.to_numpy(), baseline)),
            "forecast_coverage": compute_coverage(gaps.to_numpy(), rows["interval"]),
        }
        for name, gaps in gaps_by_shift.items()
    ]
