"""The study's detector panel: five physics detectors, five learned on every observable and three learned on one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from gnssrx.analysis.corpus import OBSERVABLES
from gnssrx.analysis.detectors import train_detector
from gnssrx.analysis.stats.metrics import Floats, Mask
from gnssrx.analysis.stats.score_sets import ScoreSet, group_score_columns
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.tables.score_table import NOMINAL

ALARM_LEVELS = {"cn0_drop_db": 6.0, "agc_excess_db": 3.0, "sqm": 0.1, "parity": 3.0}
"""The value of each observable at which the combined detector scores 1."""

_DETECTOR_NAMES = {"cn0_drop_db": "cn0", "agc_excess_db": "agc", "sqm": "sqm", "parity": "parity"}
_CONTROL_COLUMNS = ("cn0_drop_db", "agc_excess_db", "parity")
_PERCEPTRON_ITERATIONS = 50  # Convergence takes twice as long, and changes the mean gap by under 0.001.


@dataclass(frozen=True)
class Member:
    """One detector of a panel.

    Attributes:
        detector: An object with `fit` and `score`, or a scikit-learn estimator.
        family: "physics", "learned_full", "learned_single" or any other name.
        columns: The observables that it reads.
    """

    detector: Any
    family: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class MaxRatioDetector:
    """Scores a case by the maximum over the columns in `levels` of value / level."""

    levels: Mapping[str, float]

    def fit(self, cases: pd.DataFrame, impaired: Mask) -> None:
        """Do nothing, since there are no learned parameters."""

    def score(self, cases: pd.DataFrame) -> Floats:
        return np.asarray(np.max(_rectify_sqm(cases[list(self.levels)]) / list(self.levels.values()), axis=1))


class Perceptron(MLPClassifier):  # type: ignore[misc]
    """One hidden ReLU layer, scored by its log-odds, which unlike probabilities do not saturate."""

    def decision_function(self, cases: Floats) -> Floats:
        hidden = np.maximum(cases @ self.coefs_[0] + self.intercepts_[0], 0)
        return np.asarray(hidden @ self.coefs_[1] + self.intercepts_[1]).ravel()


def build_default_panel(available: Collection[str] = OBSERVABLES, seed: int = 0) -> dict[str, Member]:
    """Return those of the thirteen detectors that the `available` observables allow. `seed` initialises weights."""
    columns = tuple(name for name in OBSERVABLES if name in available)
    levels = {name: level for name, level in ALARM_LEVELS.items() if name in available}
    panel = {_DETECTOR_NAMES[name]: Member(MaxRatioDetector({name: 1}), "physics", (name,)) for name in levels}
    if len(levels) > 1:
        panel["combined"] = Member(MaxRatioDetector(levels), "physics", tuple(levels))
    if len(columns) > 1:
        panel["logistic"] = Member(_add_preprocessing(LogisticRegression()), "learned_full", columns)
        for width in (4, 8, 16, 32):
            model = Perceptron([width], solver="lbfgs", alpha=0.05, max_iter=_PERCEPTRON_ITERATIONS, random_state=seed)
            panel[f"mlp_{width}"] = Member(_add_preprocessing(model), "learned_full", columns)
    for name in _CONTROL_COLUMNS:
        if name in available:
            control = _add_preprocessing(LogisticRegression())
            panel[f"logistic_{_DETECTOR_NAMES[name]}"] = Member(control, "learned_single", (name,))
    return panel


def score_panel(panel: Mapping[str, Member], train: pd.DataFrame, cases: pd.DataFrame) -> dict[str, Floats]:
    """Train each member of `panel` on `train`, impaired against nominal by its `class` column, and score `cases`.

    A case that lacks one of a member's columns scores NaN. A member without both labels to train on is omitted.
    """
    impaired = (train["class"] != NOMINAL).to_numpy(bool)
    scores = {}
    for name, member in panel.items():
        if missing := [column for column in member.columns if column not in cases]:
            raise GnssrxError(f"The detector {name} reads {missing[0]}, which is not among {', '.join(cases)}.")
        train_inputs, inputs = train[list(member.columns)], cases[list(member.columns)]
        is_trainable, is_complete = (np.isfinite(part.to_numpy(float)).all(axis=1) for part in (train_inputs, inputs))
        has_both_labels = len(np.unique(impaired[is_trainable])) == 2
        if is_complete.any() and (has_both_labels or isinstance(member.detector, MaxRatioDetector)):
            compute_scores = train_detector(name, member.detector, train_inputs[is_trainable], impaired[is_trainable])
            scores[name] = np.full(len(cases), np.nan)
            scores[name][is_complete] = compute_scores(inputs[is_complete])
    return scores


def compute_panel_score_set(panel: Mapping[str, Member], train: pd.DataFrame, cases: pd.DataFrame) -> ScoreSet:
    """Return `score_panel`, grouped by the `class` and `condition` of `cases`, with any `session` and `time_s`."""
    return group_score_columns(cases, score_panel(panel, train, cases))


def _rectify_sqm(cases: pd.DataFrame) -> Floats:
    """Return the observables with the absolute value of `sqm`, since a distortion has either sign."""
    values = cases.to_numpy(float)
    return np.asarray(np.where(cases.columns == "sqm", abs(values), values))


def _add_preprocessing(model: Any) -> Any:
    return make_pipeline(FunctionTransformer(_rectify_sqm), StandardScaler(), model)
