"""Compute the parts of an artifact that all audits share, from scored cases of any origin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.audit.folds import add_thresholds
from gnssrx.analysis.audit.metrics import HEADLINE_METRICS, bin_nuisance, compute_split_metrics
from gnssrx.analysis.audit.verdicts import evaluate_threshold
from gnssrx.analysis.notes import format_names, summarise_notes
from gnssrx.analysis.results import ArtifactResult
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.tables.audit_table import DEVELOPMENT, TRAIN


@dataclass(frozen=True, repr=False)
class Audit(ArtifactResult):
    """The result of `audit`.

    Attributes:
        artifact: The content of audit.json.
        scores: Every scored case.
        records: The parameters of the fixture's sequences; None for other audits.
    """

    KEY_COLUMNS = ("detector", "split")

    scores: pd.DataFrame
    records: pd.DataFrame | None = None

    def to_dataframe(self) -> pd.DataFrame:
        """Return the summary's metrics, with one row per detector and split."""
        return pd.DataFrame(
            {"detector": detector, "split": split} | metrics
            for detector, splits in self.summary.items()
            if detector != "shortcut_flagged"
            for split, metrics in splits.items()
        )


def evaluate_scores(
    scores: pd.DataFrame, nuisances: Sequence[str], false_alarm: float, unit: str
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return `scores` with thresholds, and the artifact's `summary`, `verdicts`, `notes` and `runs`.

    `scores` has the columns detector, seed, split, session, label and score, and may have threshold and time_s.
    """
    replicates = scores.groupby(["detector", "seed"], observed=True, sort=False)
    scores = pd.concat([add_thresholds(rows, false_alarm) for _, rows in replicates], ignore_index=True)
    tested = scores[~scores["split"].isin([TRAIN, DEVELOPMENT])]
    if tested.empty:
        raise GnssrxError(f"Every row is for {TRAIN} or {DEVELOPMENT}. Mark some sessions as test.")
    runs: list[dict[str, Any]] = []
    summary: dict[str, Any] = {}
    verdicts = {}
    notes: list[tuple[str, str]] = []
    for detector, detector_rows in tested.groupby("detector", observed=True, sort=False):
        if not (are_probabilities := bool(detector_rows["score"].between(0, 1).all())):
            notes.append((detector, "Scores outside 0 to 1 get no Brier score or calibration curve."))
        if np.ptp(detector_rows["score"]) == 0:
            notes.append((detector, "The scores are constant."))
        for split, rows in detector_rows.groupby("split", observed=True, sort=False):
            bins = {name: bin_nuisance(rows[name]) for name in nuisances}
            split_runs = [
                {"detector": detector, "split": split, "seed": seed}
                | compute_split_metrics(seed_rows, bins, are_probabilities=are_probabilities)
                for seed, seed_rows in rows.groupby("seed", observed=True)
            ]
            metrics = _aggregate_seeds(split_runs)
            summary.setdefault(detector, {})[split] = metrics | {"unit": unit}
            limitations = _list_limitations(split_runs[0], rows["threshold"].isna().mean(), false_alarm)
            if metrics["auroc"] is not None and metrics["auroc_interval"][1] < 0.5:
                limitations.append("Scores are lower for positives than for negatives, and were not inverted.")
            notes += [(f"{detector} on {split}", text) for text in limitations]
            runs += split_runs
        verdicts[f"Threshold of {detector}"] = evaluate_threshold(detector_rows, false_alarm, unit)
    return scores, {"summary": summary, "verdicts": verdicts, "notes": summarise_notes(notes), "runs": runs}


def _aggregate_seeds(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return each metric's mean and standard deviation over the seeds, and the union of their intervals."""
    metrics: dict[str, Any] = {"sessions": runs[0]["sessions"], "positive_share": runs[0]["positive_share"]}
    for name in (*HEADLINE_METRICS, "sessions_with_a_false_alarm"):
        values = [run[name] for run in runs if run.get(name) is not None]
        metrics[name] = np.mean(values) if values else None
        if len(values) > 1:
            metrics[f"{name}_deviation"] = np.std(values, ddof=1)
        if intervals := [run[f"{name}_interval"] for run in runs if f"{name}_interval" in run]:
            metrics[f"{name}_interval"] = [np.min(intervals), np.max(intervals)]
    return metrics


def _list_limitations(run: Mapping[str, Any], unthresholded_fraction: float, false_alarm: float) -> list[str]:
    notes = []
    single_label_sessions = [each["session"] for each in run["by_session"] if np.isnan(each["auroc"])]
    if run["sessions"] == 1:
        notes.append(
            "The split has one session, so nothing can be concluded about any other, and there are no intervals. "
            "That session's own metrics are under by_session. Add sessions, ideally five or more."
        )
    elif single_label_sessions:
        note = f"Label and session are confounded: session {format_names(single_label_sessions)} has one label only."
        if not np.isnan(pooled_auroc := run["auroc_confounded_with_session"]):
            note += f" The AUROC of all rows, {pooled_auroc:.3f}, includes that effect."
        if (mixed_count := run["sessions_with_both_labels"]) > 1:
            notes.append(f"{note} Ranking and calibration use the {mixed_count} sessions with both labels.")
        else:
            notes.append(f"{note} Ranking and calibration require two sessions that each have both labels.")
    if unthresholded_fraction:
        notes.append(
            f"{unthresholded_fraction:.0%} of the rows have no threshold, and so no detection or false-alarm rate: a "
            f"threshold requires {np.ceil(1 / false_alarm - 1e-9):.0f} negatives in other sessions."
        )
    return notes
