"""Score every case with every detector: the channels, the study's panel and the user's detectors."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.batch.cases import LABEL_COLUMNS
from gnssrx.analysis.batch.folds import Split, make_recording_splits, make_reference_splits, score_held_out
from gnssrx.analysis.panel import Member, build_default_panel
from gnssrx.analysis.panel_inputs import PANEL_INPUTS
from gnssrx.analysis.stats.metrics import Floats, Integers, Mask
from gnssrx.analysis.stats.resampling import Cases
from gnssrx.analysis.stats.score_sets import Comparison, ScoreSet, encode_sessions, group_score_columns
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.tables.score_table import NOMINAL

_SATELLITE_COLUMNS = ["satellite", "signal"]


@dataclass(frozen=True)
class ScoredCases:
    """One replicate's cases and scores.

    Attributes:
        cases: `LABEL_COLUMNS`, and with absolute scoring `satellite` and `signal`.
        scores: Each detector's score for each case; NaN for none.
        members: The detectors that are not plain channels.
        splits: The cross-validation splits of the learned detectors.
        holds_out_sessions: Whether those hold out whole sessions, or only blocks of time.
    """

    cases: pd.DataFrame
    scores: dict[str, Floats]
    members: dict[str, Member]
    splits: list[Split]
    holds_out_sessions: bool

    def group_scores(self) -> ScoreSet:
        return group_score_columns(self.cases, self.scores)

    def compare_rows(
        self, detector: str, positive_rows: Integers, negative_rows: Integers, *, level: float = 0.95
    ) -> dict[str, Any] | None:
        """Return the AUC record of `detector` between two sets of rows, or None if either has under two scores."""
        comparison = Comparison(self._get_cases(detector, positive_rows), self._get_cases(detector, negative_rows))
        return build_auc_record(comparison, level) if min(map(len, comparison.sorted_scores)) > 1 else None

    @functools.cached_property
    def _sessions_and_times_s(self) -> tuple[Integers, Floats]:
        return encode_sessions(self.cases["session"]), self.cases["time_s"].to_numpy(float)

    def _get_cases(self, detector: str, rows: Integers) -> Cases:
        sessions, times_s = self._sessions_and_times_s
        rows = rows[np.lexsort([times_s[rows], sessions[rows]])]
        scores = self.scores[detector][rows]
        return Cases(scores, sessions[rows], times_s[rows]).select(np.isfinite(scores))


def build_auc_record(comparison: Comparison, level: float = 0.95) -> dict[str, Any]:
    """Return the AUC of `comparison` with its interval at `level`, as an artifact stores it."""
    estimate = comparison.estimate_auc()
    return {
        "auc": estimate.value,
        "interval": estimate.compute_wilson_interval(level),
        "resampled": estimate.resampled,
        "positives": len(comparison.positives.scores),
        "negatives": len(comparison.negatives.scores),
    }


def score_builtin_detectors(cases: pd.DataFrame, reference: str) -> ScoredCases:
    """Score the channels of `cases`, and the panel members that their inputs allow, trained on `reference`."""
    keys = [name for name in (*LABEL_COLUMNS, *_SATELLITE_COLUMNS) if name in cases]
    channels = sorted(cases.columns.difference([*keys, *PANEL_INPUTS]))
    panel = build_default_panel([name for name in PANEL_INPUTS if name in cases and cases[name].notna().any()])
    splits, holds_out_sessions = make_reference_splits(cases, reference)
    scores = {name: cases[name].to_numpy(float) for name in channels} | score_held_out(panel, cases, splits)
    return ScoredCases(cases[keys], scores, panel, splits, holds_out_sessions)


def add_user_detectors(
    scored: ScoredCases, rows: pd.DataFrame, features: pd.DataFrame, detectors: Mapping[str, Any], pooling: str
) -> tuple[ScoredCases, list[dict[str, Any]]]:
    """Return `scored` with the scores of `detectors` on the same cases, and their leave-one-recording-out AUCs.

    A detector is trained on, and scores, the rows of single satellites. Its scores are then pooled into the cases.

    Args:
        scored: The cases, with the splits of the built-in detectors.
        rows: `recording`, `is_probe`, `time_s`, `satellite` and `signal` of each row of `features`.
        features: One column per feature.
        detectors: The user's detectors by name.
        pooling: The aggregate over a window's satellites: "mean", "median" or "max".
    """
    if duplicates := scored.scores.keys() & detectors.keys():
        raise GnssrxError(f"the batch already has a detector called {min(duplicates)}. Rename it in `detectors`.")
    if "class" in features:
        raise GnssrxError("a feature is called class, which is the name of the label. Rename it in `features`.")
    cases = scored.cases
    keys = [name for name in rows if name in cases]
    case_index = pd.MultiIndex.from_frame(cases[keys]).get_indexer(pd.MultiIndex.from_frame(rows[keys]))
    features, case_index = features[case_index >= 0], case_index[case_index >= 0]
    table = features.assign(**{"class": cases["class"].to_numpy()[case_index]})
    panel = {name: Member(detector, "added", tuple(features)) for name, detector in detectors.items()}

    def score_cases(splits: Iterable[Split]) -> dict[str, Floats]:
        row_scores = score_held_out(panel, table, ((train[case_index], test[case_index]) for train, test in splits))
        is_scorable = np.isfinite(features.to_numpy()).all(axis=1)
        has_row = np.isin(np.arange(len(cases)), case_index[is_scorable])
        pooled = pd.DataFrame(row_scores).groupby(case_index).agg(pooling).reindex(cases.index)
        return {name: _fill_outages(values, cases, has_row) for name, values in pooled.items()}

    is_measured = ~cases["is_probe"].to_numpy()
    recording_splits = ((train & is_measured, test & is_measured) for train, test in make_recording_splits(cases))
    left_out = _compute_recording_aucs(replace(scored, scores=score_cases(recording_splits)))
    return replace(scored, scores=scored.scores | score_cases(scored.splits), members=scored.members | panel), left_out


def _fill_outages(scores: pd.Series, cases: pd.DataFrame, has_row: Mask) -> Floats:
    """Give a window without a scorable satellite the median nominal score, as a channel without data gets."""
    if "satellite" in cases:
        return np.asarray(scores, float)
    is_recording_scored = scores.notna().groupby(cases["recording"]).transform("any")
    return np.asarray(scores.mask(is_recording_scored & ~has_row, scores[cases["class"] == NOMINAL].median()), float)


def _compute_recording_aucs(scored: ScoredCases) -> list[dict[str, Any]]:
    """The negatives are the recording's own nominal cases, or if it has none, those of all recordings."""
    cases, records = scored.cases, []
    is_nominal = ((cases["class"] == NOMINAL) & ~cases["is_probe"]).to_numpy()
    for (recording, impairment), rows in cases.groupby(["recording", "class"], sort=False).indices.items():
        is_own_nominal = is_nominal & (cases["recording"] == recording).to_numpy()
        negative_rows = np.flatnonzero(is_own_nominal if is_own_nominal.any() else is_nominal)
        for detector in scored.scores if impairment != NOMINAL else ():
            if record := scored.compare_rows(detector, rows, negative_rows):
                records.append({"detector": detector, "recording": recording, "class": impairment} | record)
    return records
