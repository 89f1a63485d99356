"""Scores grouped by detector, class and condition, and the comparisons of positives with negatives that they allow."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gnssrx.analysis.notes import format_names
from gnssrx.analysis.stats.metrics import Floats, Integers, compute_placements
from gnssrx.analysis.stats.resampling import Cases, Estimate, estimate_auc
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.tables.score_table import NOMINAL, normalise_label

type ScoreSet = Mapping[tuple[str, str, str], Cases]
"""Cases by (detector, class, condition)."""

MAX_GROUP_COUNT = 100_000

_KEY_COLUMNS = ("detector", "class", "condition")


@dataclass(frozen=True)
class Comparison:
    """Positives and negatives of one condition. With `uses_reference_negatives`, it had no negatives of its own."""

    positives: Cases
    negatives: Cases
    uses_reference_negatives: bool = False

    @property
    def sorted_scores(self) -> tuple[Floats, Floats]:
        return self.positives.sorted_scores, self.negatives.sorted_scores

    def compute_auc(self) -> float:
        return float(compute_placements(*self.sorted_scores).mean())

    def estimate_auc(self) -> Estimate:
        return estimate_auc(self.positives, self.negatives)


@dataclass(frozen=True)
class DetectorClassPair:
    """One detector on one class: in the reference condition, and in each other condition that contains the class."""

    detector: str
    impairment: str
    reference: Comparison
    shifted: dict[str, Comparison]


def group_scores(table: pd.DataFrame) -> ScoreSet:
    """Group `table`, as `read_scores` returns it. Groups are ordered by the first appearance of their labels."""
    scores = table["score"].to_numpy()
    return {
        (detector, impairment, condition): Cases(scores[rows], session, time_s)
        for (detector, impairment, condition), rows, session, time_s in _iterate_groups(table, _KEY_COLUMNS)
    }


def group_score_columns(cases: pd.DataFrame, scores: Mapping[str, Floats]) -> ScoreSet:
    """Group `scores`, one array per detector with NaN for no score, by the `class` and `condition` of `cases`."""
    groups = list(_iterate_groups(cases, ("class", "condition")))
    return {
        (detector, impairment, condition): Cases(values[rows], session, time_s).select(is_scored)
        for detector, values in scores.items()
        for (impairment, condition), rows, session, time_s in groups
        if (is_scored := np.isfinite(values[rows])).any()
    }


def build_score_table(scores: ScoreSet) -> pd.DataFrame:
    """Invert `group_scores`, for `scores` that have sessions and times."""
    counts = [len(cases.scores) for cases in scores.values()]
    labels = pd.DataFrame(list(scores), columns=list(_KEY_COLUMNS), dtype="category")
    values = {
        column: np.concatenate([getattr(cases, attribute) for cases in scores.values()])
        for column, attribute in (("score", "scores"), ("session", "session"), ("time_s", "time_s"))
    }
    return labels.loc[labels.index.repeat(counts)].reset_index(drop=True).assign(**values)


def build_pairs(
    scores: ScoreSet, reference: str, *, keep_constant: bool = False
) -> tuple[list[DetectorClassPair], list[str]]:
    """Return each detector and class that has an AUC in condition `reference`, and notes on exclusions.

    Scores that are constant in the reference are excluded, unless `keep_constant` is set.
    """
    comparisons_by_pair: dict[tuple[str, str], dict[str, Comparison]] = {}
    for (detector, impairment, condition), positives in scores.items():
        if impairment != NOMINAL:
            comparisons = comparisons_by_pair.setdefault((detector, impairment), {})
            own_negatives = scores.get((detector, NOMINAL, condition))
            if negatives := own_negatives or scores.get((detector, NOMINAL, reference)):
                comparisons[condition] = Comparison(positives, negatives, own_negatives is None)
    pairs = []
    excluded: dict[str, list[str]] = {}
    for (detector, impairment), comparisons in comparisons_by_pair.items():
        if (detector, NOMINAL, reference) not in scores:
            reason = f"no rows of class {NOMINAL} in the reference condition {reference}"
        elif (comparison := comparisons.pop(reference, None)) is None:
            reason = f"no rows of the class in the reference condition {reference}"
        elif min(map(len, comparison.sorted_scores)) < 2:
            reason = "only one score of a class"
        elif not keep_constant and len({side[index] for side in comparison.sorted_scores for index in (0, -1)}) == 1:
            reason = "constant scores"
        else:
            pairs.append(DetectorClassPair(detector, impairment, comparison, comparisons))
            continue
        excluded.setdefault(reason, []).append(f"{detector} on {impairment}")
    with_positives = {detector for detector, _ in comparisons_by_pair}
    if without_positives := [detector for detector, _, _ in scores if detector not in with_positives]:
        excluded[f"only one class, {NOMINAL}; an AUC needs impaired cases too"] = without_positives
    notes = [f"Excluded, with {reason}: {format_names(names)}." for reason, names in excluded.items()]
    if not pairs:
        classes = list(dict.fromkeys(impairment for _, impairment, _ in scores))
        if NOMINAL not in classes:
            extent = "is only one class," if len(classes) == 1 else "are only the classes"
            raise GnssrxError(
                f"No class is called {NOMINAL}, which marks the negatives: there {extent} {format_names(classes)}."
            )
        raise GnssrxError(f"No AUC can be computed. {' '.join(notes)}")
    if conditions := [
        name for pair in pairs for name, comparison in pair.shifted.items() if comparison.uses_reference_negatives
    ]:
        notes.append(f"No {NOMINAL} rows in condition {format_names(conditions)}: those of the reference are used.")
    return pairs, notes


def encode_sessions(sessions: pd.Series) -> Integers:
    """Return a code for each of `sessions`. Codes follow the order of the names, not that of the rows."""
    labels = pd.Categorical(sessions)
    used_codes = labels.unique().codes
    ranks = np.zeros(len(labels.categories), np.int32)
    ranks[used_codes] = np.argsort(np.argsort([normalise_label(name) for name in labels.categories[used_codes]]))
    return np.asarray(ranks[labels.codes])


def _iterate_groups(
    table: pd.DataFrame, columns: Sequence[str]
) -> Iterator[tuple[list[str], Integers, Integers | None, Floats | None]]:
    """Yield each group's labels, and its row indices, sessions and times, ordered by session and time."""
    labels = [_factorize_labels(table[column]) for column in columns]
    group, group_count = np.zeros(len(table), np.uint8), 1
    for codes, names in labels:
        group_count *= len(names)
        dtype = np.min_scalar_type(group_count)
        group = group.astype(dtype) * dtype.type(len(names)) + codes.astype(dtype)
        if group_count > MAX_GROUP_COUNT:  # few of the possible combinations may occur
            group, distinct = pd.factorize(group, sort=True)
            group_count = len(distinct)
    if group_count > MAX_GROUP_COUNT:
        raise GnssrxError(
            f"The table has {group_count} combinations of {', '.join(columns)}, and the limit is {MAX_GROUP_COUNT}. "
            "Check that none of those columns contains a measurement or a case number."
        )
    session = encode_sessions(table["session"]) if "session" in table else None
    time_s = table["time_s"].to_numpy(float) if "time_s" in table else None
    order = np.argsort(group, kind="stable")

    def sort_group(rows: Integers) -> tuple[list[str], Integers, Integers | None, Floats | None]:
        # Stable sorts are linear for times that are in order already, and radix sorts for small integers.
        if time_s is not None:
            rows = rows[np.argsort(time_s[rows], kind="stable")]
        if session is not None:
            codes = session[rows]
            rows = rows[np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")]
        return (
            [names[codes[rows[0]]] for codes, names in labels],
            rows,
            None if session is None else session[rows],
            None if time_s is None else time_s[rows],
        )

    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        yield from executor.map(
            sort_group, np.split(order, np.flatnonzero(np.diff(group[order]) != 0) + 1), buffersize=16
        )


def _factorize_labels(labels: pd.Series) -> tuple[Integers, list[str]]:
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return labels.cat.codes.to_numpy(), list(map(str, labels.cat.categories))
    codes, names = pd.factorize(labels)
    return codes, list(map(str, names))
