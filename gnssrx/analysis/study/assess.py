"""The analysis of the optimism gap, on scores from the corpus, from tracked scenes or from recordings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from gnssrx.analysis.results import ArtifactResult
from gnssrx.analysis.stats.paper_features import SELF_SLOPE
from gnssrx.analysis.stats.ridge import (
    PERMUTATION_COUNT,
    cross_validate,
    fit_coefficients,
    permute_rows,
    run_leakage_checks,
)
from gnssrx.analysis.stats.score_sets import ScoreSet
from gnssrx.analysis.stats.verdicts import SIGNIFICANCE, evaluate_predictability
from gnssrx.analysis.study.grid import Design, GapGrid, compute_cells, compute_trends, measure_gaps
from gnssrx.analysis.study.hypotheses import CLAIMS, evaluate_breadth, evaluate_class_order, evaluate_growth
from gnssrx.analysis.study.published import PAPER
from gnssrx.ingest.artifact import create_artifact

BOOTSTRAP_DRAW_COUNT = 2000

_AXES = ("detector", "class")


@dataclass(frozen=True, repr=False)
class Study(ArtifactResult):
    """The result of `study`. `artifact` is the content of study.json."""

    KEY_COLUMNS: ClassVar[tuple[str, ...]] = ("detector", "class", "condition")

    @property
    def cells(self) -> pd.DataFrame:
        """The gap of each detector, class and condition."""
        return pd.DataFrame(self.artifact.get("cells", []))

    @property
    def comparison(self) -> pd.DataFrame:
        """Each figure of the summary beside the paper's, NaN where there is none."""
        ours, paper = (pd.json_normalize(figures, sep=": ").iloc[0] for figures in (self.summary, PAPER))
        order = sorted(ours.index, key=lambda name: list(self.summary).index(name.partition(":")[0]))
        return pd.DataFrame({"paper": paper, "ours": ours}, dtype=float).loc[order]

    def to_dataframe(self) -> pd.DataFrame:
        """Return `cells`."""
        return self.cells


def assess(
    replicates: Mapping[Any, ScoreSet],
    design: Design,
    configuration: Mapping[str, Any],
    *,
    without_oracle: Mapping[Any, ScoreSet] | None = None,
    permutations: int = PERMUTATION_COUNT,
    draws: int = BOOTSTRAP_DRAW_COUNT,
) -> Study:
    """Test H1 to H4, and run the leakage checks.

    Args:
        replicates: The scores of each seed or independent session.
        design: The roles of their conditions and detectors.
        configuration: The origin of the scores, which the artifact stores and hashes.
        without_oracle: The same replicates from a panel without the true J/S.
        permutations: Size of each permutation null.
        draws: Size of each bootstrap.
    """
    rng = np.random.default_rng(0)
    grid = measure_gaps(replicates, design)
    rows, features = grid.rows, grid.features
    row_permutations = permute_rows(len(rows), permutations, rng)
    held_out = {axis: cross_validate(rows, features, axis, row_permutations) for axis in _AXES}
    ablations = {
        name: {axis: cross_validate(rows, [each for each in features if each != dropped], axis) for axis in _AXES}
        for name, dropped in (("shape_only", "auc"), ("no_self_slope", SELF_SLOPE))
        if dropped in features
    }
    checks = run_leakage_checks(rows, features, permutations, rng)
    trends = compute_trends(grid.gaps)
    correlations = np.array([trend["spearman"] for trend in trends])
    summary = {
        "gap_by_severity": _compute_mean_gap(grid, "condition"),
        "trends": len(trends),
        "trends_positive": np.sum(correlations > 0),
        "trends_significant": sum(trend["p"] < SIGNIFICANCE for trend in trends),
        "mean_spearman": correlations.mean() if trends else None,
        "gap_by_family": _compute_mean_gap(grid, "family"),
        "gap_by_class": _compute_mean_gap(grid, "class"),
        **{
            f"{key}_leave_{axis}_out": _get_metric(held_out[axis], key) for axis in _AXES for key in ("r2", "rmse", "p")
        },
        **{f"r2_{name}": {axis: _get_metric(fits[axis], "r2") for axis in _AXES} for name, fits in ablations.items()},
        "r2_leave_twins_out": _get_metric(checks["leave_twins_out"], "r2"),
        "p_whole_detectors": _get_metric(checks["whole_detector_null"], "p"),
        "r2_distinct_detectors": _get_metric(checks["distinct_detectors"], "r2"),
        "p_distinct_detectors": _get_metric(checks["distinct_detectors"], "p"),
    }
    verdicts = {
        "H1": evaluate_growth(trends),
        "H2": evaluate_breadth(rows),
        "H3": evaluate_class_order(_compute_mean_gap(grid, "class")),
        "H4": evaluate_predictability(CLAIMS["H4"], held_out, rows.groupby(["detector", "class"]).ngroups),
        "H4 without twins": evaluate_predictability(
            "It can still be predicted with one of each set of rank-equivalent detectors, against block permutations",
            {"distinct detector": checks["distinct_detectors"]},
            rows.groupby(["twin", "class"]).ngroups,
        ),
    }
    if without_oracle is not None:
        ablated = measure_gaps(without_oracle, design)
        summary["gap_by_family_without_oracle"] = _compute_mean_gap(ablated, "family")
        summary["r2_without_oracle"] = {
            axis: _get_metric(cross_validate(ablated.rows, ablated.features, axis), "r2") for axis in (*_AXES, "twin")
        }
        verdicts["H2 without the oracle"] = evaluate_breadth(ablated.rows)
    results = {
        "seeds": list(replicates),
        "design": asdict(design),
        "summary": summary,
        "paper": PAPER,
        "verdicts": verdicts,
        "notes": grid.notes,
        "matched_pairs": _match_physics_to_learned(rows),
        "predictor": {"coefficients": fit_coefficients(rows, features), "held_out": held_out, "ablations": ablations},
        "checks": checks,
        "cells": compute_cells(grid.gaps, draws, rng),
        "trends": trends,
        "rows": rows.to_dict("records"),
    }
    return Study(create_artifact("study", {**configuration, "permutations": permutations, "draws": draws}, results))


def _match_physics_to_learned(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Pair each single-feature learned detector with its rank-equivalent physics detector."""
    detectors = rows.groupby(["detector", "family", "twin"], as_index=False, sort=False)["gap"].mean()
    physics, learned = (
        detectors[detectors["family"] == family].rename(columns={"detector": role, "gap": f"{role}_gap"})
        for role, family in (("physics", "physics"), ("learned", "learned_single"))
    )
    matched = physics.merge(learned, on="twin")[["physics", "learned", "physics_gap", "learned_gap"]]
    return list(matched.to_dict("records"))


def _compute_mean_gap(grid: GapGrid, column: str) -> dict[str, float]:
    return dict(grid.gaps.groupby(column, sort=False)["gap"].mean())


def _get_metric(fit: Mapping[str, Any] | None, key: str) -> Any:
    return None if fit is None else fit[key]
