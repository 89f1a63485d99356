"""The audit of a user's detector on the user's features: train, freeze a threshold and test, on separate sessions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from gnssrx.analysis.audit.evaluation import Audit, evaluate_scores
from gnssrx.analysis.audit.folds import assign_session_folds, calibrate_threshold, check_session_splits
from gnssrx.analysis.audit.metrics import compute_auroc
from gnssrx.analysis.audit.shortcuts import compute_twin_changes
from gnssrx.analysis.audit.table import add_shortcut_checks
from gnssrx.analysis.audit.verdicts import evaluate_split_leakage, evaluate_twins
from gnssrx.analysis.detectors import train_detector
from gnssrx.analysis.stats.metrics import Floats, Mask
from gnssrx.analysis.stats.verdicts import make_verdict
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.artifact import create_artifact
from gnssrx.ingest.tables.audit_table import DEVELOPMENT, SHIFTED, TEST, TRAIN, AuditTable

type Roles = NDArray[Any]
"""Each case's split in one round of cross-validation."""

_UNUSED = ""


def audit_estimator(
    detector: Any,
    features: Any,
    cases: AuditTable,
    twins: Mapping[str, Any],
    seeds: Sequence[int],
    false_alarm: float,
    unit: str,
) -> Audit:
    """Audit `detector`. Unless `cases`, with one row per row of `features`, name training sessions, cross-validate."""
    name = type(detector[-1] if hasattr(detector, "steps") else detector).__name__
    rows, labels = cases.rows.assign(detector=name), cases.rows["label"].to_numpy()
    check_session_splits(rows)
    scored, comparisons, changes = [], [], []
    for seed in seeds:
        rng, model = np.random.default_rng(seed), _set_random_state(detector, seed)
        held_out, random_windows, twin_scores = [], [], []
        for roles in _iterate_roles(rows, rng):
            is_tested = ~np.isin(roles, [TRAIN, DEVELOPMENT, _UNUSED])
            score = _train_model(name, model, features, labels, roles)
            is_calibration = (roles == DEVELOPMENT) & ~labels
            negatives = score(features[is_calibration]) if is_calibration.any() else np.empty(0)
            threshold = calibrate_threshold(negatives, false_alarm)
            held_out.append(rows[is_tested].assign(seed=seed, score=score(features[is_tested]), threshold=threshold))
            twin_scores.append(pd.DataFrame({nuisance: score(twin[is_tested]) for nuisance, twin in twins.items()}))
            random_windows.append(_score_random_split(name, model, features, labels, roles, rng))
        if not held_out:
            continue
        scored.append(seed_rows := pd.concat(held_out))
        tables = {
            "held_out_sessions": seed_rows[seed_rows["split"] == TEST],
            "random_windows": pd.concat(random_windows),
        }
        aurocs = {
            key: compute_auroc(each["score"].to_numpy(), each["label"].to_numpy()) for key, each in tables.items()
        }
        if np.isfinite(list(aurocs.values())).all():
            comparisons.append({"detector": name, "seed": seed} | aurocs)
        label_change = float(np.ptp(seed_rows.groupby("label")["score"].mean()))
        twin_columns = {nuisance: column.to_numpy() for nuisance, column in pd.concat(twin_scores).items()}
        seed_changes = compute_twin_changes(seed_rows["score"].to_numpy(), twin_columns, label_change)
        changes += [{"detector": name, "seed": seed} | change for change in seed_changes]
    configuration = {"source": "estimator", "detector": name, "seeds": seeds, "false_alarm": false_alarm}
    configuration |= {"nuisances": cases.nuisances, "cases": len(rows)}
    if not scored:
        return Audit(create_artifact("audit", configuration, _build_untestable_results(name, rows)), rows.iloc[:0])
    scores = pd.concat(scored).rename_axis("row").reset_index()
    scores, results = evaluate_scores(scores, cases.nuisances, false_alarm, unit)
    results = add_shortcut_checks(scores, cases.nuisances, results) | {"splits": comparisons, "twins": changes}
    results["notes"] = cases.notes + results["notes"]
    results["verdicts"]["Split"] = evaluate_split_leakage(pd.DataFrame(comparisons))
    if changes:
        results["verdicts"][f"Twins of {name}"] = evaluate_twins(pd.DataFrame(changes))
    if untested := sorted(set(rows["session"][rows["split"] == TEST]) - set(scores["session"])):
        results["notes"].append(f"Session {', '.join(untested)} was not tested: training lacks a label without it.")
    return Audit(create_artifact("audit", configuration, results), scores)


def _iterate_roles(rows: pd.DataFrame, rng: np.random.Generator) -> Iterator[Roles]:
    """In each round one fold is tested, another calibrates the threshold, and the rest train."""
    splits, labels = rows["split"].to_numpy(object), rows["label"].to_numpy()
    if TRAIN in splits:
        if len(np.unique(labels[splits == TRAIN])) < 2:
            raise GnssrxError("The training sessions have only one label. They need both.")
        if np.isin(splits, [TRAIN, DEVELOPMENT]).all():
            raise GnssrxError(f"Every case is for {TRAIN} or {DEVELOPMENT}. Mark some sessions as {TEST}.")
        yield splits
        return
    if not (is_test := splits == TEST).any() or DEVELOPMENT in splits:
        raise GnssrxError(
            f"`split` must name {TRAIN} sessions, or only separate {TEST} from others, such as {SHIFTED}."
        )
    folds = np.full(len(rows), -1)
    folds[is_test] = assign_session_folds(rows[is_test], rng)
    fold_order, is_first_round = np.unique(folds[is_test]), True
    for index, fold in enumerate(fold_order):
        is_remaining = is_test & (folds != fold)
        if len(np.unique(labels[is_remaining])) < 2:
            continue
        # Shifted sessions are scored once, in the first round.
        roles = np.where(is_remaining, TRAIN, np.where(is_test | is_first_round, splits, _UNUSED))
        for candidate in np.roll(fold_order, -index)[1:]:
            is_candidate = folds == candidate
            if not labels[is_candidate].all() and len(np.unique(labels[is_remaining & ~is_candidate])) == 2:
                roles[is_candidate] = DEVELOPMENT
                break
        is_first_round = False
        yield roles


def _train_model(name: str, model: Any, features: Any, labels: Mask, roles: Roles) -> Callable[[Any], Floats]:
    return train_detector(name, model, features[roles == TRAIN], labels[roles == TRAIN], prefer_probabilities=True)


def _score_random_split(
    name: str, model: Any, features: Any, labels: Mask, roles: Roles, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the test scores after `roles` are shuffled across sessions within each label."""
    shuffled = roles.copy()
    for is_class in (labels, ~labels):
        is_shuffled = is_class & np.isin(roles, [TRAIN, DEVELOPMENT, TEST])
        shuffled[is_shuffled] = rng.permutation(roles[is_shuffled])
    score, is_tested = _train_model(name, model, features, labels, shuffled), shuffled == TEST
    return pd.DataFrame({"label": labels[is_tested], "score": score(features[is_tested]) if is_tested.any() else []})


def _set_random_state(detector: Any, seed: int) -> Any:
    """Return an estimator whose unset random states are `seed`, so that an audit is reproducible."""
    if not isinstance(detector, BaseEstimator):
        return detector
    unset = [key for key, value in detector.get_params().items() if key.endswith("random_state") and value is None]
    return clone(detector).set_params(**dict.fromkeys(unset, seed))


def _build_untestable_results(name: str, rows: pd.DataFrame) -> dict[str, Any]:
    count = rows["session"].nunique()
    cause = "There is one session" if count == 1 else f"Each of the {count} sessions has one label only"
    note = (
        f"{cause}, so none can be held out with both labels left to train on, and nothing can be concluded about new "
        "sessions. A random split would leak. Add sessions that have both labels, ideally five or more."
    )
    return {
        "summary": {"shortcut_flagged": {name: None}},
        "verdicts": {"Sessions": make_verdict("The detector works on unseen sessions", "untestable", f"{cause}.")},
        "notes": [note],
        "runs": [],
        "shortcuts": {},
    }
