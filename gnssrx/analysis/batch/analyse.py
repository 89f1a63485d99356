"""Compute a batch's scores, AUCs, controls and verdicts from its measured recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gnssrx.analysis.batch.cases import MeasuredRecording, build_cases
from gnssrx.analysis.batch.conditions import Conditions, group_replicates
from gnssrx.analysis.batch.controls import run_pre_onset_controls, run_unaffected_controls
from gnssrx.analysis.batch.folds import group_dependent_recordings
from gnssrx.analysis.batch.probes import PROBE_CONDITION
from gnssrx.analysis.batch.scoring import ScoredCases, add_user_detectors, build_auc_record, score_builtin_detectors
from gnssrx.analysis.batch.windows import (
    FeatureFunction,
    Windows,
    build_windows,
    compute_features,
    list_default_features,
)
from gnssrx.analysis.notes import format_names, summarise_notes
from gnssrx.analysis.stats.score_sets import ScoreSet, build_pairs, build_score_table
from gnssrx.analysis.stats.verdicts import mark_underpowered
from gnssrx.analysis.study.assess import assess
from gnssrx.analysis.study.grid import Design
from gnssrx.analysis.study.hypotheses import make_untestable_verdicts
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.datasets.manifest import Manifest
from gnssrx.ingest.tables.score_table import NOMINAL, STRENGTH

_MIN_WINDOW_COUNT = 30
_STUDY_KEYS = (
    "design", "summary", "paper", "verdicts", "matched_pairs", "predictor", "checks", "cells", "trends", "rows",
)  # fmt: skip


@dataclass(frozen=True)
class BatchData:
    """What a batch analyses.

    Attributes:
        manifest: Its settings.
        conditions: The reference and the severities.
        measured: The recordings of the manifest.
        probes: Attenuated copies of those of the reference condition, under the same names.
        probe_strengths: The strength of the probe condition by its name; empty without a probe.
    """

    manifest: Manifest
    conditions: Conditions
    measured: Sequence[MeasuredRecording]
    probes: Sequence[MeasuredRecording]
    probe_strengths: Mapping[str, float]


def analyse_batch(
    data: BatchData, features: FeatureFunction | None, detectors: Mapping[str, Any]
) -> tuple[dict[str, Any], pd.DataFrame, Windows]:
    """Return the artifact's results, the score table and the windows, with the user's `features` and `detectors`."""
    replicates, windows = group_replicates(data.conditions.recordings, data.manifest), build_windows(data.measured)
    sessions = group_dependent_recordings(data.conditions.recordings)
    scored, baseline_notes, left_out = {}, [], []
    for name, recordings in replicates.items():
        cases, case_notes = _build_replicate_cases(data, {recording.name for recording in recordings})
        if not (cases["class"] == NOMINAL).any():
            raise GnssrxError(
                f"no nominal data remains in {format_names(each.entry for each in recordings)} after the guard "
                "intervals and the baseline. Add a clean recording, or lower guard_s or step_s."
            )
        baseline_notes += case_notes
        with threadpool_limits(1):  # The order of summation must not depend on the thread count.
            cases["session"] = cases["recording"].map(sessions)
            scored[name] = score_builtin_detectors(cases, data.conditions.reference)
    notes = summarise_notes(baseline_notes)
    if detectors:
        rows, values = _compute_feature_rows(data, windows, features)
        for name in scored:
            scored[name], records = add_user_detectors(scored[name], rows, values, detectors, data.manifest.pooling)
            left_out += records
        if untested := sorted(detectors.keys() - {record["detector"] for record in left_out}):
            notes.append(f"No recording can be held out for {format_names(untested)}: the rest lack a class.")
    score_sets = {name: each.group_scores() for name, each in scored.items()}
    aucs, auc_notes = _compute_aucs(data, score_sets)
    if any(_has_learned_members(each) and not each.holds_out_sessions for each in scored.values()):
        notes.append(
            "The reference condition has too few independent sessions to hold any out, so learned detectors were "
            "trained on other time blocks of the same recordings, which inflates their AUC there."
        )
    results = {
        "reference": data.conditions.reference,
        "pooling": data.manifest.pooling if data.manifest.scoring == "relative" else None,
        **_run_study(data, scored, score_sets, aucs),
        "aucs": aucs,
        "controls": {
            key: [record for name, each in scored.items() for record in run_controls(each, replicates[name])]
            for key, run_controls in (("before_onset", run_pre_onset_controls), ("untouched", run_unaffected_controls))
        },
        "leave_one_recording_out": left_out,
        "notes": list(dict.fromkeys(notes + auc_notes)),
    }
    return results, _build_table(data, score_sets), windows


def _build_replicate_cases(data: BatchData, names: set[str]) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    cases, notes = build_cases(data.manifest, [each for each in data.measured if each.recording.name in names])
    cases["is_probe"] = False
    if probes := [each for each in data.probes if each.recording.name in names]:
        probe_cases = build_cases(data.manifest, probes)[0]
        is_kept = (probe_cases["condition"] == data.conditions.reference) | (probe_cases["class"] == NOMINAL)
        probe_cases = probe_cases[is_kept].assign(condition=PROBE_CONDITION, is_probe=True)
        cases = pd.concat([cases, probe_cases], ignore_index=True)
    return cases, notes


def _compute_feature_rows(
    data: BatchData, windows: Windows, features: FeatureFunction | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the case keys and the features of every satellite's windows, those of the probe included."""
    default_columns = list_default_features(windows)
    features = features or (lambda part: part.table.reindex(columns=default_columns))
    parts = {False: windows} | ({True: build_windows(data.probes)} if data.probes else {})
    values = pd.concat([compute_features(part, features) for part in parts.values()], ignore_index=True)
    if values.empty:
        raise GnssrxError("there are no windows of satellites with features for `detectors`.")
    keys = [
        part.table[["recording", "satellite", "signal"]]
        .astype(str)
        .assign(time_s=part.table["sky_time_s"], is_probe=is_probe)
        for is_probe, part in parts.items()
    ]
    return pd.concat(keys, ignore_index=True), values


def _has_learned_members(scored: ScoredCases) -> bool:
    return any(member.family != "physics" for member in scored.members.values())


def _compute_aucs(data: BatchData, score_sets: Mapping[str, ScoreSet]) -> tuple[list[dict[str, Any]], list[str]]:
    reference, aucs, notes = data.conditions.reference, [], []
    for replicate, scores in score_sets.items():
        pairs, pair_notes = build_pairs(scores, reference, keep_constant=True)
        notes += pair_notes
        aucs += [
            {"replicate": replicate, "detector": pair.detector, "class": pair.impairment, "condition": condition}
            | {"severity": data.conditions.severities[replicate].get(condition)}
            | build_auc_record(comparison)
            for pair in pairs
            for condition, comparison in ({reference: pair.reference} | pair.shifted).items()
        ]
    return aucs, notes


def _run_study(
    data: BatchData, scored: Mapping[str, ScoredCases], score_sets: Mapping[str, ScoreSet], aucs: list[dict[str, Any]]
) -> dict[str, Any]:
    reference = data.conditions.reference
    if all(row["condition"] in (reference, *data.probe_strengths) for row in aucs):
        reason = f"No class was scored both in the reference condition {reference} and in another, so there is no gap."
        return {"summary": {}, "verdicts": make_untestable_verdicts(reason)}
    members = {name: member for each in scored.values() for name, member in each.members.items()}
    design = Design(
        reference,
        shifts=data.conditions.shifts,
        probes=data.probe_strengths,
        families={name: member.family for name, member in members.items()},
        inputs={name: len(member.columns) for name, member in members.items()},
        shift_name="distance in severity",
    )
    with threadpool_limits(1):
        artifact = assess(score_sets, design, {}).artifact
    if reason := _explain_low_power(score_sets, artifact["cells"]):
        artifact["verdicts"] = {name: mark_underpowered(each, reason) for name, each in artifact["verdicts"].items()}
    artifact["paper"]["gap_by_severity"] = {}  # A manifest's severities have their own scale.
    return {key: artifact[key] for key in _STUDY_KEYS}


def _explain_low_power(score_sets: Mapping[str, ScoreSet], cells: Sequence[Mapping[str, Any]]) -> str:
    """Many channels give many comparisons from any data, so their count alone does not show statistical power."""
    window_counts = [cases.compute_epoch_index()[-1] + 1 for each in score_sets.values() for cases in each.values()]
    if (median_count := np.median(window_counts)) < _MIN_WINDOW_COUNT:
        return f"A class has typically {median_count:g} windows per condition; a verdict requires {_MIN_WINDOW_COUNT}."
    gaps, errors = np.array([(cell["gap"], cell["standard_error"]) for cell in cells], float).T
    rms_error = np.sqrt(np.mean(np.nan_to_num(errors, nan=0.5) ** 2))
    if 2 * rms_error**2 > gaps.var():
        return f"The gaps' standard error, {rms_error:.3f}, explains over half of their variance ({gaps.std():.3f}²)."
    return ""


def _build_table(data: BatchData, score_sets: Mapping[str, ScoreSet]) -> pd.DataFrame:
    """Session numbers continue through the replicates. The last column marks the reference and the probe."""
    tables, first_session = [], 0
    for scores in score_sets.values():
        table = build_score_table(scores)
        tables.append(table.assign(session=table["session"] + first_session))
        first_session += table["session"].max() + 1
    table = pd.concat(tables, ignore_index=True)
    strengths = {data.conditions.reference: 1.0, **data.probe_strengths}
    return table.assign(**{STRENGTH: table["condition"].map(strengths).astype(float)})
