"""The paper's experiment on the corpus of modelled observables."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from gnssrx.analysis.corpus import OBSERVABLES, ORACLE, simulate_observables
from gnssrx.analysis.panel import Member, compute_panel_score_set
from gnssrx.analysis.stats.score_sets import ScoreSet
from gnssrx.analysis.stats.splits import split_stratified

REFERENCE = "reference"
PROBES = {"probe 1": 1.0, "probe 0.9": 0.9, "probe 0.8": 0.8}


def simulate_scores(
    seed: int, panel: Mapping[str, Member], case_count: int, severities: Mapping[str, float], train_fraction: float
) -> tuple[ScoreSet, ScoreSet]:
    """Return one seed's scores with and without the J/S oracle. Each condition has its own random stream."""
    corpus = simulate_observables([seed, 0], cases=case_count)
    train, test = split_stratified(corpus, OBSERVABLES, train_fraction, np.random.default_rng([seed, 1]))
    corpora = [test.assign(condition=REFERENCE)]
    for stream, conditions in enumerate((severities, PROBES), start=2):
        for name, severity in conditions.items():
            shifted = simulate_observables([seed, stream, round(severity * 1e9)], cases=case_count, severity=severity)
            corpora.append(shifted.assign(condition=name))
    cases = pd.concat(corpora, ignore_index=True)
    scores = compute_panel_score_set(panel, train, cases)
    oracle_users = {name: member for name, member in panel.items() if ORACLE in member.columns}
    ablated_panel = {
        name: replace(member, columns=columns)
        for name, member in oracle_users.items()
        if (columns := tuple(column for column in member.columns if column != ORACLE))
    }
    unaffected = {key: each for key, each in scores.items() if key[0] not in oracle_users}
    return scores, unaffected | dict(compute_panel_score_set(ablated_panel, train, cases))
