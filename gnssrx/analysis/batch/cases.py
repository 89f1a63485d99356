"""Build labelled cases from measured recordings, with each channel's score and the panel's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gnssrx.analysis.measurement.channels import OBSERVABLE_SIGNS, compute_absolute_scores, compute_relative_scores
from gnssrx.analysis.stats.metrics import Floats
from gnssrx.ingest.datasets.labelled import LabelledRecording
from gnssrx.ingest.datasets.manifest import Manifest
from gnssrx.ingest.tables.score_table import NOMINAL

LABEL_COLUMNS = ["recording", "session", "sky", "time_s", "class", "condition", "phase", "is_probe"]
"""In a table of cases, `time_s` is the time of the base scenario, which replays share."""


@dataclass(frozen=True)
class MeasuredRecording:
    """A recording with its table of windows, and their labels indexed by time."""

    recording: LabelledRecording
    table: pd.DataFrame
    labels: pd.DataFrame


def build_cases(manifest: Manifest, members: Sequence[MeasuredRecording]) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Return the cases of `members`, and notes by recording. Baseline windows are not cases.

    A case is a window, or with absolute scoring one satellite and signal in a window.
    """
    observables = manifest.channels or OBSERVABLE_SIGNS
    baseline_times_s = {each.recording.name: _select_baseline_times_s(each.labels, manifest) for each in members}
    candidates = [each for each in members if len(baseline_times_s[each.recording.name])]
    parts, notes = [], []
    for member in members:
        recording, own_baseline_s = member.recording, baseline_times_s[member.recording.name]
        if manifest.scoring == "absolute":
            scores = compute_absolute_scores(member.table, observables)
        elif candidates:
            source = member if len(own_baseline_s) else _select_baseline_recording(member, candidates)
            if source is not member:
                note = f"no nominal time, so the baseline is that of {source.recording.name}."
                if unscored := [name for name in observables if name in member.table and name not in source.table]:
                    note += f" It lacks {', '.join(unscored)}, which are not scored."
                notes.append((recording.name, note))
            baseline = source.table[source.table["time_s"].isin(baseline_times_s[source.recording.name])]
            scores = compute_relative_scores(member.table, baseline, observables, manifest.pooling).drop(own_baseline_s)
        else:
            scores = pd.DataFrame(index=member.labels.index[:0].rename("time_s"))
        cases = scores.reset_index()
        cases = cases.join(member.labels.drop(columns="severity"), on="time_s").dropna(subset="class")
        time_s = cases["time_s"] + recording.scenario_offset_s
        parts.append(cases.assign(recording=recording.name, sky=recording.base_scenario, time_s=time_s))
    return pd.concat(parts, ignore_index=True), notes


def compute_baseline_match_rank(recording: LabelledRecording, other: LabelledRecording) -> tuple[bool, ...]:
    """Return a sort key that is greater the better `other` represents the nominal state of `recording`."""
    return (
        other.base_scenario == recording.base_scenario,
        other.session == recording.session,
        not other.attacks,
        other.condition == recording.condition,
    )


def _select_baseline_recording(member: MeasuredRecording, candidates: Sequence[MeasuredRecording]) -> MeasuredRecording:
    def compute_rank(other: MeasuredRecording) -> tuple[int, ...]:
        same_scenario, same_session, *rest = compute_baseline_match_rank(member.recording, other.recording)
        return same_scenario, same_session, len(member.table.columns.intersection(other.table.columns)), *rest

    return max(candidates, key=compute_rank)


def _select_baseline_times_s(labels: pd.DataFrame, manifest: Manifest) -> Floats:
    """Return the first `baseline_s` of nominal time, and at most half of it."""
    nominal_s = labels.index[labels["class"] == NOMINAL].to_numpy()
    interval_s = np.median(np.diff(nominal_s)) if len(nominal_s) > 1 else manifest.step_s
    return np.asarray(nominal_s[: min(max(round(manifest.baseline_s / interval_s), 1), len(nominal_s) // 2)])
