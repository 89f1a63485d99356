"""Folds of whole sessions, and thresholds calibrated on other sessions than those that they are tested on."""

import numpy as np
import pandas as pd

from gnssrx.analysis.stats.metrics import Floats, Integers, compute_threshold
from gnssrx.analysis.stats.score_sets import encode_sessions
from gnssrx.analysis.stats.splits import check_disjoint_keys
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.tables.audit_table import DEVELOPMENT, TEST, TRAIN

FOLD_COUNT = 5


def assign_session_folds(rows: pd.DataFrame, rng: np.random.Generator) -> Integers:
    """Return the fold of each of `rows`. Sessions are assigned in turn, stratified by the labels that they contain."""
    sessions = encode_sessions(rows["session"])
    positive_fraction = np.bincount(sessions, rows["label"]) / np.bincount(sessions)
    strata = (positive_fraction > 0).astype(int) + (positive_fraction == 1)
    order = np.lexsort([rng.random(len(strata)), strata])
    return np.asarray((np.argsort(order) % FOLD_COUNT)[sessions])


def check_session_splits(rows: pd.DataFrame) -> None:
    """Raise if a training or development session of `rows` also occurs in another split."""
    sessions = rows[["session", "split"]].drop_duplicates().astype(str)
    for split in (TRAIN, DEVELOPMENT):
        is_inside = sessions["split"] == split
        try:
            check_disjoint_keys(sessions["session"][is_inside], sessions["session"][~is_inside], "session")
        except GnssrxError as error:
            raise GnssrxError(f"{error} Give each session one split, or omit the split.") from None


def calibrate_threshold(negatives: Floats, false_alarm: float) -> float:
    """Return the threshold for the rate `false_alarm`; NaN if there are fewer than 1 / `false_alarm` `negatives`."""
    return compute_threshold(negatives, false_alarm) if len(negatives) * false_alarm >= 1 - 1e-9 else np.nan


def add_thresholds(rows: pd.DataFrame, false_alarm: float) -> pd.DataFrame:
    """Return one detector's `rows` with a `threshold` from its development sessions, or else from the other folds."""
    if "threshold" in rows:
        return rows
    scores, is_negative = rows["score"].to_numpy(), ~rows["label"].to_numpy(bool)
    if (is_development := (rows["split"] == DEVELOPMENT).to_numpy()).any():
        return rows.assign(threshold=calibrate_threshold(scores[is_negative & is_development], false_alarm))
    # Shifted sessions form an extra fold, which never contributes to a threshold.
    is_test, folds = (rows["split"] == TEST).to_numpy(), np.full(len(rows), FOLD_COUNT)
    if is_test.any():
        folds[is_test] = assign_session_folds(rows[is_test], np.random.default_rng(0))
    thresholds = [
        calibrate_threshold(scores[is_negative & is_test & (folds != fold)], false_alarm)
        for fold in range(FOLD_COUNT + 1)
    ]
    return rows.assign(threshold=np.take(thresholds, folds))
