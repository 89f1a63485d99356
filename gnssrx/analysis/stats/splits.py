"""Train-test splits, and checks for leakage across them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from gnssrx.core.errors import GnssrxError

NEAR_DUPLICATE_DISTANCE = 1e-6
_MAX_SEED_COUNT = 200


def resolve_seeds(seeds: int | Sequence[int]) -> list[int]:
    """Return the seeds of an experiment's replicates. An integer `seeds` stands for 1 to `seeds`."""
    values = range(1, seeds + 1) if isinstance(seeds, int) else seeds
    is_valid = (
        isinstance(values, Sequence | np.ndarray)
        and 0 < len(values) <= _MAX_SEED_COUNT
        and all(isinstance(seed, int | np.integer) and 0 <= seed < 2**32 for seed in values)
    )
    if not is_valid or len(set(values)) < len(values):
        raise GnssrxError(
            f"Invalid seeds={seeds!r:.60}: expected 1 to {_MAX_SEED_COUNT} distinct seeds, each from 0 to 2^32 - 1."
        )
    return [int(seed) for seed in values]


def split_stratified(
    corpus: pd.DataFrame, columns: Sequence[str], train_fraction: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split each class of `corpus` at `train_fraction`, and check its keys and `columns` for leakage."""
    is_training = np.zeros(len(corpus), bool)
    for rows in corpus.groupby("class", observed=True).indices.values():
        is_training[rng.choice(rows, round(train_fraction * len(rows)), replace=False)] = True
    train, test = corpus[is_training], corpus[~is_training]
    check_disjoint_keys(train["key"], test["key"])
    check_near_duplicates(train, test, columns)
    return train, test


def check_disjoint_keys(train_keys: ArrayLike, test_keys: ArrayLike, kind: str = "case") -> None:
    """Raise if a key is in both `train_keys` and `test_keys`. `kind` names what the keys identify."""
    if len(shared := np.intersect1d(train_keys, test_keys)):
        raise GnssrxError(f"The split leaks: {kind} {shared[0]} is on both sides ({len(shared)} in total).")


def check_near_duplicates(
    train: pd.DataFrame, test: pd.DataFrame, columns: Sequence[str], distance: float = NEAR_DUPLICATE_DISTANCE
) -> None:
    """Raise if a case of `test` is within `distance` of a case of `train` of its class in all `columns`."""
    train_values, test_values = (part[list(columns)].to_numpy(float, na_value=0) for part in (train, test))
    train_classes, test_classes = (part["class"].to_numpy(object) for part in (train, test))
    for name in dict.fromkeys(test_classes):
        tree = scipy.spatial.KDTree(train_values[train_classes == name])
        nearest, _ = tree.query(test_values[test_classes == name], p=np.inf, distance_upper_bound=2 * distance)
        if duplicate_count := np.count_nonzero(nearest <= distance):
            raise GnssrxError(
                f"The split leaks: {duplicate_count} test cases of {name} are within {distance:g} of a training case."
            )
