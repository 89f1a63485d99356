"""Ranking, calibration and alarm rates of one detector on one split, also by session and by nuisance."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve

from gnssrx.analysis.stats.metrics import Floats, Mask, compute_auc
from gnssrx.analysis.stats.resampling import Cases, Estimate, estimate_auc, estimate_mean
from gnssrx.analysis.stats.score_sets import encode_sessions

HEADLINE_METRICS = ("auroc", "average_precision", "brier", "calibration_error", "detection", "false_alarm")

_NUISANCE_BIN_COUNT = 4
_MAX_CATEGORY_COUNT = 8
_CALIBRATION_BIN_COUNT = 10
_RECALL_GRID = np.linspace(0.02, 1, 50)


def compute_split_metrics(
    rows: pd.DataFrame, nuisance_bins: Mapping[str, pd.Series], *, are_probabilities: bool
) -> dict[str, Any]:
    """Return the metrics of `rows`, which have `score`, `label`, `session` and `threshold`. Unknown ones are omitted.

    Ranking and calibration use only sessions with both labels, and require two. In the other sessions the label is
    confounded with the session.
    """
    scores, labels, sessions = rows["score"].to_numpy(), rows["label"].to_numpy(bool), encode_sessions(rows["session"])
    alarms = compute_alarms(rows)
    positive_fraction = np.bincount(sessions, labels) / np.bincount(sessions)
    has_both_labels = (positive_fraction > 0) & (positive_fraction < 1)
    metrics: dict[str, Any] = {
        "cases": len(rows),
        "sessions": len(has_both_labels),
        "sessions_with_both_labels": has_both_labels.sum(),
        "positive_share": labels.mean(),
        "threshold": rows["threshold"].median(),
    }
    if has_both_labels.sum() >= 2:
        is_used, cases = has_both_labels[sessions], Cases(scores, sessions)
        metrics |= _format_estimate(
            "auroc", estimate_auc(cases.select(is_used & labels), cases.select(is_used & ~labels))
        )
        metrics |= _compute_precision_recall(scores[is_used], labels[is_used])
        if are_probabilities:
            squared_errors = Cases((scores - labels) ** 2, sessions).select(is_used)
            metrics |= _format_estimate("brier", estimate_mean(squared_errors))
            metrics |= _compute_calibration(scores[is_used], labels[is_used])
    if len(has_both_labels) > 1 and not has_both_labels.all():
        metrics["auroc_confounded_with_session"] = compute_auroc(scores, labels)
    for name, is_class in (("detection", labels), ("false_alarm", ~labels)):
        is_counted = is_class & ~np.isnan(alarms)
        if len(np.unique(sessions[is_counted])) >= 2:
            metrics |= _format_estimate(name, estimate_mean(Cases(alarms, sessions).select(is_counted)))
    by_session = _compute_group_metrics(rows["session"], scores, labels, alarms, "session")
    rates = np.array([each["false_alarm"] for each in by_session if not np.isnan(each["false_alarm"])])
    return metrics | {
        "sessions_with_a_false_alarm": np.mean(rates > 0) if len(rates) > 1 else None,
        "by_session": by_session,
        "by_nuisance": {
            name: _compute_group_metrics(bins[rows.index], scores, labels, alarms, "bin")
            for name, bins in nuisance_bins.items()
        },
        "bins": {name: list(map(str, bins.cat.categories)) for name, bins in nuisance_bins.items()},
    }


def compute_alarms(rows: pd.DataFrame) -> Floats:
    """Return 1 for each of `rows` whose score exceeds its threshold, 0 otherwise, and NaN without a threshold."""
    return np.asarray(np.where(rows["threshold"].isna(), np.nan, rows["score"] > rows["threshold"]))


def compute_auroc(scores: Floats, labels: Mask) -> float:
    """Return the AUC of `scores` for the boolean `labels`; NaN if they have one value."""
    return compute_auc(scores[labels], scores[~labels]) if 0 < labels.sum() < len(labels) else np.nan


def bin_nuisance(values: pd.Series) -> pd.Series:
    """Return ordered categories: `values` themselves if they are few, else quartiles or the most frequent names."""
    if not pd.api.types.is_numeric_dtype(values):
        names = values.astype(object).where(values.notna(), None)
        is_kept = names.isin(names.value_counts().index[:_MAX_CATEGORY_COUNT]) | names.isna()
        return names.where(is_kept, "(other)").astype("category")
    if values.nunique() <= _MAX_CATEGORY_COUNT:
        return values.astype("category")
    edges = np.unique(values.quantile(np.linspace(0, 1, _NUISANCE_BIN_COUNT + 1)))
    digits = next(count for count in range(2, 18) if len({f"{edge:.{count}g}" for edge in edges}) == len(edges))
    names = [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in itertools.pairwise(edges)]
    return pd.cut(values, edges, labels=names, include_lowest=True)


def _format_estimate(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name: estimate.value, f"{name}_interval": estimate.compute_wilson_interval()}


def _compute_precision_recall(scores: Floats, labels: Mask) -> dict[str, Any]:
    precision, recall = (curve[::-1] for curve in precision_recall_curve(labels, scores)[:2])
    return {
        "average_precision": np.diff(recall) @ precision[1:],
        "precision_recall": {"recall": _RECALL_GRID, "precision": precision[recall.searchsorted(_RECALL_GRID - 1e-12)]},
    }


def _compute_calibration(scores: Floats, labels: Mask) -> dict[str, Any]:
    """Return the reliability curve in ten equal bins, and the expected calibration error."""
    bins = np.minimum(scores * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(int)
    used_bins = np.unique(bins)
    counts, forecast, observed = (np.bincount(bins, weights)[used_bins] for weights in (None, scores, labels))
    return {
        "calibration_error": abs(forecast - observed).sum() / len(scores),
        "calibration": {
            "bin": used_bins,
            "cases": counts,
            "forecast": forecast / counts,
            "observed": observed / counts,
        },
    }


def _compute_group_metrics(
    groups: pd.Series, scores: Floats, labels: Mask, alarms: Floats, key: str
) -> list[dict[str, Any]]:
    records = []
    for name, rows in groups.groupby(groups, observed=True).indices.items():
        record = {key: str(name), "cases": len(rows), "positives": labels[rows].sum()}
        record["auroc"] = compute_auroc(scores[rows], labels[rows])
        for rate, is_class in (("detection", labels[rows]), ("false_alarm", ~labels[rows])):
            counted = alarms[rows][is_class & ~np.isnan(alarms[rows])]
            record[rate] = counted.mean() if len(counted) else np.nan
        records.append(record)
    return records
