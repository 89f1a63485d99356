"""Cross-validation splits that hold out each case with its neighbours in time, in every replay of its scenario."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from gnssrx.analysis.panel import Member, score_panel
from gnssrx.analysis.stats.metrics import Floats, Mask
from gnssrx.ingest.datasets.labelled import LabelledRecording

type Split = tuple[Mask, Mask]
"""The training cases and the test cases."""

_FOLD_COUNT = 3
_TIME_BLOCK_COUNT = 12
_EMBARGO_BLOCKS = 0.15


def group_dependent_recordings(recordings: Sequence[LabelledRecording]) -> dict[str, str]:
    """Map each recording's name to the first session of those connected to it by a shared session or base scenario."""
    count = len(recordings)
    sessions = pd.factorize(np.array([recording.session for recording in recordings]))[0]
    scenarios = pd.factorize(np.array([recording.base_scenario for recording in recordings]))[0]
    graph = scipy.sparse.coo_array((np.ones(count), (sessions, scenarios + count)), (2 * count, 2 * count))
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][sessions]
    first_sessions: dict[int, str] = {}
    return {
        recording.name: first_sessions.setdefault(component, recording.session)
        for recording, component in zip(recordings, components, strict=True)
    }


def make_reference_splits(cases: pd.DataFrame, reference: str) -> tuple[list[Split], bool]:
    """Return splits of `cases` that train on condition `reference` only, and whether they hold out whole sessions.

    They do if every class remains in each training set. Otherwise they hold out blocks of each scenario's time.
    """
    is_reference = (cases["condition"] == reference).to_numpy()
    by_session = cases[is_reference].groupby("session", observed=True)["class"]
    class_sets = by_session.agg(lambda names: " ".join(sorted(set(names))))
    # Round-robin assignment in order of class stratifies the folds.
    sessions = list(dict.fromkeys([*class_sets.sort_values(kind="stable").index, *cases["session"].unique()]))
    folds = pd.Index(sessions).get_indexer(cases["session"]) % _FOLD_COUNT
    splits = [(is_reference & (folds != fold), folds == fold) for fold in np.unique(folds)]
    if all(cases["class"][train].nunique() == cases["class"][is_reference].nunique() for train, _ in splits):
        return splits, True
    return [(is_reference & train, test) for train, test in _make_time_splits(cases)], False


def make_recording_splits(cases: pd.DataFrame) -> Iterator[Split]:
    """Yield leave-one-recording-out splits of `cases`, which also exclude the tested times of any replay."""
    time_splits = _make_time_splits(cases)
    for rows in cases.groupby("recording", observed=True).indices.values():
        is_held_out = np.isin(np.arange(len(cases)), rows)
        is_replay = (cases["sky"] == cases["sky"].iloc[rows[0]]).to_numpy() & ~is_held_out
        if is_replay.any():
            yield from ((~is_held_out & (train | ~is_replay), is_held_out & test) for train, test in time_splits)
        else:
            yield ~is_held_out, is_held_out


def score_held_out(panel: Mapping[str, Member], cases: pd.DataFrame, splits: Iterable[Split]) -> dict[str, Floats]:
    """Score the test cases of each of `splits`. NaN marks a missing input, or a training set with one label."""
    scores = {name: np.full(len(cases), np.nan) for name in panel}
    for train, test in splits:
        for name, values in score_panel(panel, cases[train], cases[test]).items():
            scores[name][test] = values
    return scores


def _make_time_splits(cases: pd.DataFrame) -> list[Split]:
    """Assign time blocks of each scenario to the folds in turn, with an embargo on both sides of a test block."""
    by_scenario = cases.groupby("sky", observed=True)["time_s"]
    first_s, last_s = by_scenario.transform("min"), by_scenario.transform("max")
    position = ((cases["time_s"] - first_s) / (last_s - first_s + 1e-6) * _TIME_BLOCK_COUNT).to_numpy()
    folds = np.floor(position + np.array([[-_EMBARGO_BLOCKS], [0], [_EMBARGO_BLOCKS]])) % _FOLD_COUNT
    return [((folds != fold).all(axis=0), folds[1] == fold) for fold in range(_FOLD_COUNT)]
