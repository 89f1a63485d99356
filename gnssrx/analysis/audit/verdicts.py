"""The audit's verdicts: on a detector and its data, and on the three hypotheses of the paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.audit.metrics import compute_alarms
from gnssrx.analysis.audit.shortcuts import MIN_SHORTCUT_AUROC
from gnssrx.analysis.notes import format_names
from gnssrx.analysis.stats.resampling import SESSIONS, Cases, Estimate, estimate_mean
from gnssrx.analysis.stats.score_sets import encode_sessions
from gnssrx.analysis.stats.verdicts import SIGNIFICANCE, Verdict, make_verdict
from gnssrx.ingest.tables.audit_table import SHIFTED, TEST

MAX_FALSE_ALARM_FACTOR = 2
MAX_LEAKAGE_AUROC = 0.05
MAX_TWIN_CHANGE_RATIO = 1 / 3
MIN_BRIER_INCREASE = 0.01

_MIN_SEED_COUNT = 3
_BASELINE_DETECTORS = ("statistical", "spectral")


def evaluate_shortcuts(checks: Sequence[Mapping[str, Any]]) -> Verdict:
    """Return the verdict on `checks`, the nuisance-only predictor's result for each seed."""
    claim = "The nuisances alone do not predict the label"
    if not (tested := [check for check in checks if "auroc" in check]):
        return make_verdict(claim, "untestable", checks[0]["reason"])
    status = {True: "refuted", False: "supported", None: "underpowered"}[get_majority_flag(checks)]
    evidence = f"They reach an AUROC of {np.mean([check['auroc'] for check in tested]):.3f} on held-out sessions."
    aurocs = pd.DataFrame([check["auroc_by_nuisance"] for check in tested]).mean().sort_values(ascending=False)
    if status == "refuted" and len(predictive := aurocs[aurocs > MIN_SHORTCUT_AUROC]):
        evidence += f" Alone: {format_names(f'{name} {auroc:.3f}' for name, auroc in predictive.items())}."
    if status == "refuted" and not np.isnan(stratified := tested[0].get("auroc_at_equal_nuisance", np.nan)):
        evidence += f" Between cases with similar nuisances, the detector's AUROC is {stratified:.3f}."
    if status == "underpowered":
        evidence += " The sessions are too few or too heterogeneous to decide."
    return make_verdict(claim, status, evidence)


def get_majority_flag(checks: Sequence[Mapping[str, Any]]) -> bool | None:
    """Return the value of `flagged` in most of `checks`, or None if neither True nor False has a majority."""
    flags = [check["flagged"] for check in checks]
    return next((flag for flag in (True, False) if 2 * flags.count(flag) > len(flags)), None)


def evaluate_threshold(rows: pd.DataFrame, target: float, unit: str) -> Verdict:
    """Refute if the false-alarm rate of a split or session of `rows` is significantly above twice `target`."""
    limit = MAX_FALSE_ALARM_FACTOR * target
    claim = f"The frozen threshold keeps false alarms under {100 * limit:g}% of {unit}s"
    negatives = rows[~rows["label"] & rows["threshold"].notna()]
    if negatives.empty:
        return make_verdict(claim, "untestable", "No threshold could be frozen on some sessions and tested on others.")
    evidence, intervals = [], []
    for split, split_rows in negatives.groupby("split", observed=True, sort=False):
        rate = estimate_mean(Cases(compute_alarms(split_rows), encode_sessions(split_rows["session"])))
        low, high = rate.compute_wilson_interval() if rate.resampled == SESSIONS else (0.0, 1.0)
        interval_text = f"{low:.1%} to {high:.1%}" if rate.resampled == SESSIONS else "one session, so no interval"
        evidence.append(f"{rate.value:.1%} on {split} ({interval_text})")
        intervals.append((low, high))
    max_low, max_high = np.max(intervals, axis=0)
    sessions = _find_drifted_sessions(negatives, limit)
    status = "refuted" if max_low > limit or sessions else "supported" if max_high < limit else "underpowered"
    suffix = f" Significantly above the limit: session {format_names(sessions)}." if sessions else ""
    return make_verdict(claim, status, f"{'; '.join(evidence)}.{suffix}", drifted_sessions=sessions)


def evaluate_split_leakage(comparisons: pd.DataFrame) -> Verdict:
    """Refute if, in `comparisons`, a detector's AUROC on random windows is over 0.05 above held-out sessions."""
    claim = "A random split of windows does not inflate the AUROC"
    if comparisons.empty:
        return make_verdict(claim, "untestable", "No session can be held out.")
    means = comparisons.groupby("detector")[["random_windows", "held_out_sessions"]].mean()
    inflation = means["random_windows"] - means["held_out_sessions"]
    random_auroc, held_out_auroc = means.loc[inflation.idxmax()]
    evidence = f"AUROC is {random_auroc:.3f} on random windows and {held_out_auroc:.3f} on held-out sessions"
    evidence += f" for {inflation.idxmax()}, which gains most." if len(inflation) > 1 else "."
    return make_verdict(claim, "refuted" if inflation.max() > MAX_LEAKAGE_AUROC else "supported", evidence)


def evaluate_twins(changes: pd.DataFrame) -> Verdict:
    """Refute if, in one detector's `changes`, a nuisance moves the score by over a third of the label's effect."""
    means = changes.groupby("nuisance")[["twin_change", "label_change"]].mean()
    nuisance = means["twin_change"].idxmax()
    twin_change, label_change = means.loc[nuisance]
    status = "supported" if twin_change < MAX_TWIN_CHANGE_RATIO * label_change else "refuted"
    evidence = f"The label moves the score by {label_change:.3g}; the worst nuisance, {nuisance}, by {twin_change:.3g}."
    return make_verdict("The score depends on the label far more than on any nuisance", status, evidence)


def evaluate_network_advantage(runs: pd.DataFrame) -> Verdict:
    """Support H1 if, in `runs`, the network's AUROC on shifted sessions is significantly above both baselines."""
    claim = "A learned detector beats simple features under held-out nuisances"
    shifted = runs[runs["split"] == SHIFTED]
    if "sequence" not in set(shifted["detector"]):
        return make_verdict(claim, "untestable", "The network was not run.")
    aurocs = shifted.pivot_table("auroc", "seed", "detector")
    status, evidence = _compare_with_baselines(aurocs, "sequence", "AUROC on the shifted sessions")
    rates = shifted.groupby("detector")["false_alarm"].mean()
    evidence += f" False alarms there: sequence {rates['sequence']:.1%}, statistical {rates['statistical']:.1%}."
    return make_verdict(claim, status, evidence)


def evaluate_combined_features(envelope: pd.DataFrame) -> Verdict:
    """Test H2 over `envelope`, because either feature set alone is almost perfect at the fixture's own SNRs."""
    aurocs = envelope.pivot_table("auroc", "seed", "view")
    status, evidence = _compare_with_baselines(aurocs, "combined", "Mean AUROC over the envelope")
    return make_verdict("Two feature sets together beat either alone", status, evidence)


def evaluate_calibration_shift(runs: pd.DataFrame) -> Verdict:
    """Support H3 if, in `runs`, some detector's Brier score rises significantly, and by over 0.01, under the shift."""
    briers = runs.pivot_table("brier", ["detector", "seed"], "split")
    increases = {name: rows[SHIFTED] - rows[TEST] for name, rows in briers.groupby("detector")}
    degraded = [
        name for name, each in increases.items() if each.mean() > max(_compute_margin(each), MIN_BRIER_INCREASE)
    ]
    means = briers.groupby("detector").mean()
    changes = ", ".join(f"{name} {row[TEST]:.3f} to {row[SHIFTED]:.3f}" for name, row in means.iterrows())
    evidence = f"Brier score from test to shifted sessions: {changes}. Degraded: {format_names(degraded) or 'none'}."
    status = "underpowered" if runs["seed"].nunique() < _MIN_SEED_COUNT else "supported" if degraded else "refuted"
    if status == "refuted" and any(increase.mean() > 3 * MIN_BRIER_INCREASE for increase in increases.values()):
        status = "underpowered"  # A large increase on which the seeds disagree is not a refutation.
    return make_verdict("Calibration degrades under the shift", status, evidence)


def _compare_with_baselines(aurocs: pd.DataFrame, candidate: str, metric_name: str) -> tuple[str, str]:
    """Return a status and its evidence, from `aurocs` as [seed, detector]. A tie refutes."""
    differences = [aurocs[candidate] - aurocs[name] for name in _BASELINE_DETECTORS]
    is_better = all(difference.mean() > _compute_margin(difference) for difference in differences)
    status = "underpowered" if len(aurocs) < _MIN_SEED_COUNT else "supported" if is_better else "refuted"
    means = ", ".join(f"{name} {aurocs[name].mean():.3f}" for name in (candidate, *_BASELINE_DETECTORS))
    smallest = min(differences, key=lambda difference: difference.mean())
    spread = f" The difference is {smallest.mean():.3f} ± {_compute_margin(smallest):.3f} over seeds."
    return status, f"{metric_name}: {means}.{spread if len(smallest) > 1 else ''}"


def _compute_margin(by_seed: pd.Series) -> float:
    """Return the half-width of Student's 95 % interval of the mean."""
    return Estimate(by_seed.mean(), by_seed.sem(), len(by_seed), len(by_seed), "seeds").compute_margin()


def _find_drifted_sessions(negatives: pd.DataFrame, limit: float) -> list[str]:
    """Return the sessions whose false-alarm rate is above `limit`, with a Bonferroni correction."""
    groups = negatives.groupby(["seed", "session"], observed=True).indices
    alarms = compute_alarms(negatives)
    time_s = negatives["time_s"].to_numpy() if "time_s" in negatives else None
    drifted = []
    for (_, session), rows in groups.items():
        if alarms[rows].mean() > limit:
            ordered = rows if time_s is None else rows[np.argsort(time_s[rows])]
            rate = estimate_mean(Cases(alarms[ordered], time_s=None if time_s is None else time_s[ordered]))
            if rate.compute_wilson_interval(1 - SIGNIFICANCE / len(groups))[0] > limit:
                drifted.append(str(session))
    return list(dict.fromkeys(drifted))
