"""The detector protocol, and one function that trains a detector or a scikit-learn estimator."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_outlier_detector
from sklearn.exceptions import ConvergenceWarning

from gnssrx.analysis.stats.metrics import Floats, Mask
from gnssrx.core.errors import GnssrxError


class Detector(Protocol):
    """An object that learns from labelled cases and scores new ones. A scikit-learn estimator is accepted too."""

    def fit(self, cases: Any, impaired: Mask, /) -> object: ...

    def score(self, cases: Any, /) -> ArrayLike:
        """Return one number per case, higher for an impairment."""


def train_detector(
    name: str, detector: Any, cases: Any, impaired: Mask, *, prefer_probabilities: bool = False
) -> Callable[[Any], Floats]:
    """Train a copy of `detector`, and return its scoring function.

    Args:
        name: Identifies the detector in errors.
        detector: A `Detector` or a scikit-learn estimator.
        cases: Training features, one row per case.
        impaired: Whether each case is a positive.
        prefer_probabilities: Use `predict_proba` even if the estimator has a `decision_function`.
    """
    is_estimator = isinstance(detector, BaseEstimator)
    if isinstance(detector, type) or not hasattr(detector, "fit") or not (is_estimator or hasattr(detector, "score")):
        raise GnssrxError(f"{name} is not a detector. Pass an object with fit and score, or a scikit-learn estimator.")
    model = clone(detector) if is_estimator else copy.deepcopy(detector)
    is_one_class = is_estimator and is_outlier_detector(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # An iteration limit is part of a detector's definition.
        if is_one_class:
            model.fit(cases[~impaired])
        else:
            model.fit(cases, impaired)

    def compute_raw_scores(new_cases: Any) -> Any:
        if is_one_class:
            return -model.decision_function(new_cases)  # scikit-learn scores inliers high.
        if hasattr(model, "predict_proba") and (prefer_probabilities or not hasattr(model, "decision_function")):
            return np.asarray(model.predict_proba(new_cases))[:, 1]
        if hasattr(model, "decision_function"):
            return model.decision_function(new_cases)
        return model.predict(new_cases) if is_estimator and hasattr(model, "predict") else model.score(new_cases)

    def compute_scores(new_cases: Any) -> Floats:
        scores = np.asarray(compute_raw_scores(new_cases), float).ravel()
        if len(scores) != len(new_cases):
            raise GnssrxError(f"{name} returned {len(scores)} scores for {len(new_cases)} cases, not one per case.")
        if not np.isfinite(scores).all():
            raise GnssrxError(f"{name} returned NaN or infinite scores. Every case needs a finite score.")
        return scores

    return compute_scores
