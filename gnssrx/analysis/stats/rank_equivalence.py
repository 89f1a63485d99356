"""Rank-equivalent detectors ("twins" in artifacts): those that order the same cases in the same way."""

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from gnssrx.analysis.stats.resampling import Cases
from gnssrx.analysis.stats.score_sets import ScoreSet

MIN_RANK_CORRELATION = 0.99
_SAMPLE_SIZE_PER_CLASS = 300
_MIN_SHARED_CASE_COUNT = 20


def group_rank_equivalent_detectors(scores: ScoreSet, condition: str) -> dict[str, str]:
    """Map each detector to the first of those connected to it by Spearman correlations above 0.99 in `condition`.

    Cases are matched by session and time where `scores` has them, and otherwise by their order within a class.
    """
    samples: dict[str, list[pd.Series]] = {}
    class_indices: dict[str, int] = {}
    for (detector, impairment, case_condition), cases in scores.items():
        if case_condition == condition:
            hashes = _hash_cases(cases, class_indices.setdefault(impairment, len(class_indices)))
            # MinHash sampling selects the same cases for every detector.
            sample = np.argpartition(hashes, min(_SAMPLE_SIZE_PER_CLASS, len(hashes)) - 1)[:_SAMPLE_SIZE_PER_CLASS]
            samples.setdefault(detector, []).append(pd.Series(cases.scores[sample], hashes[sample]))
    table = pd.DataFrame({detector: pd.concat(parts) for detector, parts in samples.items()})
    correlation = table.corr("spearman", min_periods=_MIN_SHARED_CASE_COUNT).to_numpy()
    _, components = scipy.sparse.csgraph.connected_components(correlation > MIN_RANK_CORRELATION, directed=False)
    representatives: dict[int, str] = {}
    return {
        detector: representatives.setdefault(component, detector)
        for detector, component in zip(samples, components, strict=True)
    }


def _hash_cases(cases: Cases, class_index: int) -> NDArray[np.uint64]:
    """Hash each case's class, session, time, and index among the cases that share those three."""
    count = len(cases.scores)
    hashes = np.full(count, class_index, np.uint64)
    for column in (cases.session, cases.time_s):
        if column is not None:
            # The odd factor makes the combination asymmetric; adding 0 turns -0.0 into 0.0.
            hashes = pd.util.hash_array(hashes + np.uint64(1)) * np.uint64(1_000_003)
            hashes += pd.util.hash_array(column + 0.0)
    run_starts = np.where(np.concatenate([[True], hashes[1:] != hashes[:-1]]), np.arange(count), 0)
    index_in_run = np.arange(count) - np.maximum.accumulate(run_starts)
    return np.asarray(pd.util.hash_array(pd.util.hash_array(hashes + np.uint64(1)) + index_in_run.astype(np.uint64)))
