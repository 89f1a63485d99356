"""Negative controls: comparisons whose AUC should be 0.5."""

import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gnssrx.analysis.batch.cases import compute_baseline_match_rank
from gnssrx.analysis.batch.labels import BEFORE_ONSET
from gnssrx.analysis.batch.scoring import ScoredCases
from gnssrx.analysis.measurement.channels import get_channel_signal
from gnssrx.ingest.datasets.labelled import LabelledRecording
from gnssrx.ingest.tables.score_table import NOMINAL

MIN_FLAGGED_DEVIATION = 0.2
LEVEL = 0.99  # There are many controls, and each false flag discredits a detector.


def run_pre_onset_controls(scored: ScoredCases, recordings: Sequence[LabelledRecording]) -> Iterator[dict[str, Any]]:
    """Compare each attacked recording before its onset with the best-matching clean one, at equal times in a replay."""
    cases = scored.cases
    rows_by_recording = cases.groupby(cases["recording"].mask(cases["is_probe"])).indices
    time_s, is_pre_onset = cases["time_s"].to_numpy(), (cases["phase"] == BEFORE_ONSET).to_numpy()
    recordings = [recording for recording in recordings if recording.name in rows_by_recording]
    clean_recordings = [recording for recording in recordings if not recording.attacks]
    for recording in recordings if clean_recordings else ():
        rows = rows_by_recording[recording.name]
        if not len(rows := rows[is_pre_onset[rows]]):
            continue
        clean = max(clean_recordings, key=lambda other: compute_baseline_match_rank(recording, other))
        clean_rows = rows_by_recording[clean.name]
        is_simultaneous = (time_s[clean_rows] >= time_s[rows].min()) & (time_s[clean_rows] <= time_s[rows].max())
        if clean.base_scenario == recording.base_scenario and 2 * is_simultaneous.sum() >= len(rows):
            clean_rows = clean_rows[is_simultaneous]
        for detector in scored.scores:
            if record := scored.compare_rows(detector, rows, clean_rows, level=LEVEL):
                yield {"detector": detector, "recording": recording.name, "clean": clean.name} | _add_flag(record)


def run_unaffected_controls(scored: ScoredCases, recordings: Sequence[LabelledRecording]) -> Iterator[dict[str, Any]]:
    """Compare each channel under the attacks that do not affect it with the nominal cases of the same recordings."""
    cases = scored.cases
    is_nominal = (cases["class"] == NOMINAL) & ~cases["is_probe"]
    for channel in (name for name in scored.scores if name not in scored.members):
        names_by_class: dict[str, list[str]] = {}
        for recording in recordings:
            for impairment in dict.fromkeys(span.impairment for span in recording.attacks):
                spans = [span for span in recording.attacks if span.impairment == impairment]
                if not any(_is_affected(get_channel_signal(channel), span.affected_signals) for span in spans):
                    names_by_class.setdefault(impairment, []).append(recording.name)
        for impairment, names in names_by_class.items():
            is_selected = cases["recording"].isin(names) & ~cases["is_probe"]
            positive_rows = np.flatnonzero(is_selected & (cases["class"] == impairment))
            negative_rows = np.flatnonzero(is_nominal & is_selected if (is_nominal & is_selected).any() else is_nominal)
            if record := scored.compare_rows(channel, positive_rows, negative_rows, level=LEVEL):
                yield {"detector": channel, "class": impairment} | _add_flag(record)


def _is_affected(signal: str, affected_signals: Sequence[str]) -> bool:
    """Each name has a system, a band or both. Two names match unless they differ in a part that both have."""

    def split_name(name: str) -> tuple[str, str]:
        return name.rstrip(string.digits), name.lstrip(string.ascii_uppercase)

    def is_match(name: str) -> bool:
        return all(not a or not b or a == b for a, b in zip(split_name(name), split_name(signal), strict=True))

    return not affected_signals or any(map(is_match, affected_signals))


def _add_flag(record: dict[str, Any]) -> dict[str, Any]:
    low, high = record["interval"]
    return record | {"flagged": abs(record["auc"] - 0.5) >= MIN_FLAGGED_DEVIATION and (low > 0.5 or high < 0.5)}
