"""Compute the study's cells, trends and predictor rows from scores of any origin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.stats.metrics import Floats, compute_bootstrap_interval, compute_spearman
from gnssrx.analysis.stats.paper_features import PAPER_FEATURES, SELF_SLOPE, compute_paper_features
from gnssrx.analysis.stats.rank_equivalence import group_rank_equivalent_detectors
from gnssrx.analysis.stats.resampling import estimate_gap
from gnssrx.analysis.stats.score_sets import DetectorClassPair, ScoreSet, build_pairs
from gnssrx.core.errors import GnssrxError

_MIN_BOOTSTRAP_REPLICATE_COUNT = 3


@dataclass(frozen=True)
class Design:
    """The roles of a study's conditions and detectors.

    Attributes:
        reference: The condition from which gaps are measured.
        shifts: Each shifted condition's distance from the reference. Others have a gap but no part in the trends.
        probes: The severity of each condition that is used only for the self-slope feature.
        families: Each detector's family; "physics" if absent.
        inputs: Each detector's count of observables; 1 if absent.
        shift_name: Axis label of the distances in `shifts`.
    """

    reference: str
    shifts: Mapping[str, float] = field(default_factory=dict)
    probes: Mapping[str, float] = field(default_factory=dict)
    families: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, int] = field(default_factory=dict)
    shift_name: str = "1 - severity"


@dataclass(frozen=True)
class GapGrid:
    """`gaps` has one row per replicate, detector, class and condition; `rows` averages over the conditions."""

    gaps: pd.DataFrame
    rows: pd.DataFrame
    features: tuple[str, ...]
    notes: list[str]


def measure_gaps(replicates: Mapping[Any, ScoreSet], design: Design) -> GapGrid:
    """Return every gap and its predictor features. `replicates` are keyed by seed or independent session."""
    gaps, rows, notes = [], [], []
    for replicate, scores in replicates.items():
        pairs, pair_notes = build_pairs(scores, design.reference)
        notes += pair_notes
        for pair in pairs:
            labels = {
                "replicate": replicate,
                "detector": pair.detector,
                "class": pair.impairment,
                "family": design.families.get(pair.detector, "physics"),
                "inputs": design.inputs.get(pair.detector, 1),
            }
            row = dict(zip(PAPER_FEATURES, compute_paper_features(*pair.reference.sorted_scores), strict=True))
            aucs = {name: comparison.compute_auc() for name, comparison in pair.shifted.items()}
            probe_points = [(design.probes[name], aucs.pop(name)) for name in design.probes if name in aucs]
            if len(probe_points) == 1:
                probe_points.append((1.0, row["auc"]))
            if probe_points:
                row[SELF_SLOPE] = _fit_slope(*np.transpose(probe_points))
            if aucs:
                rows.append(labels | row | {"gap": row["auc"] - np.mean(list(aucs.values()))})
            gaps += [
                labels
                | {"condition": name, "shift": design.shifts.get(name, np.nan), "auc": row["auc"]}
                | {"gap": row["auc"] - auc, "pair": pair}
                for name, auc in aucs.items()
            ]
    if not rows:
        raise GnssrxError(f"No class occurs both in the reference condition {design.reference} and in another.")
    table = pd.DataFrame(rows).dropna(axis=1)
    table["twin"] = _label_equivalence_groups(replicates, design.reference, table["detector"])
    features = tuple(name for name in (*PAPER_FEATURES, SELF_SLOPE) if name in table)
    return GapGrid(pd.DataFrame(gaps), table, features, list(dict.fromkeys(notes)))


def compute_cells(gaps: pd.DataFrame, draw_count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Return the mean of `gaps` and its 95 % interval for each detector, class and condition.

    The interval is a bootstrap over replicates. With fewer than three, it is over sessions, time blocks or cases.
    """
    values, aucs, pairs = (gaps[column].to_numpy() for column in ("gap", "auc", "pair"))
    cells: list[dict[str, Any]] = []
    samples_by_size: dict[int, list[tuple[dict[str, Any], Floats]]] = {}
    for (detector, impairment, condition), rows in gaps.groupby(["detector", "class", "condition"]).indices.items():
        cell = {"detector": detector, "class": impairment, "condition": condition, "replicates": len(rows)}
        cell |= {"auc": aucs[rows].mean(), "gap": values[rows].mean()}
        cells.append(cell)
        if len(rows) >= _MIN_BOOTSTRAP_REPLICATE_COUNT:
            cell |= {"standard_error": values[rows].std(ddof=1) / np.sqrt(len(rows)), "resampled": "replicates"}
            samples_by_size.setdefault(len(rows), []).append((cell, values[rows]))
        else:
            cell |= _estimate_within_replicates(list(pairs[rows]), condition, cell["gap"])
    for samples in samples_by_size.values():
        intervals = compute_bootstrap_interval([sample for _, sample in samples], rng, draw_count)
        for (cell, _), interval in zip(samples, intervals, strict=True):
            cell["interval"] = interval
    return cells


def compute_trends(gaps: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the slope and rank correlation of gap against shift, for each detector and class with two shifts."""
    graded = gaps.dropna(subset="shift")
    shifts, values, aucs = (graded[column].to_numpy() for column in ("shift", "gap", "auc"))
    return [
        {"detector": detector, "class": name, "auc": aucs[rows].mean(), "slope": _fit_slope(shifts[rows], values[rows])}
        | dict(zip(("spearman", "p"), compute_spearman(shifts[rows], values[rows].round(12)), strict=True))
        for (detector, name), rows in graded.groupby(["detector", "class"]).indices.items()
        if np.ptp(shifts[rows]) > 0
    ]


def _estimate_within_replicates(pairs: Sequence[DetectorClassPair], condition: str, gap: float) -> dict[str, Any]:
    estimates = [
        estimate_gap(pair.reference.estimate_auc(), [pair.shifted[condition].estimate_auc()]) for pair in pairs
    ]
    margin = np.linalg.norm([estimate.compute_margin() for estimate in estimates]) / len(pairs)
    values = [estimate.value for estimate in estimates]
    return {
        "standard_error": np.linalg.norm([estimate.standard_error for estimate in estimates]) / len(pairs),
        "resampled": estimates[0].resampled,
        "interval": [min(gap - margin, *values), max(gap + margin, *values)],  # contains both of two replicates
    }


def _label_equivalence_groups(replicates: Mapping[Any, ScoreSet], reference: str, detectors: pd.Series) -> pd.Series:
    """Return each detector's group. Detectors that are rank-equivalent in any replicate share one."""
    groups = {name: name for name in detectors}
    for scores in replicates.values():
        for name, representative in group_rank_equivalent_detectors(scores, reference).items():
            old, new = groups.setdefault(name, name), groups.setdefault(representative, representative)
            groups = {detector: new if group == old else group for detector, group in groups.items()}
    return detectors.map(groups)


def _fit_slope(x: Floats, y: Floats) -> float:
    return float((x - x.mean()) @ y / (len(x) * x.var()))
