"""How often the audit's nuisance-only check flags data with and without a shortcut."""

import collections

import numpy as np
import pandas as pd

from gnssrx.analysis.audit.fixture import NUISANCES, draw_records
from gnssrx.analysis.audit.shortcuts import run_nuisance_only_check


def make_unmatched_table(seed: int, separation: float) -> pd.DataFrame:
    """Ten sessions of 100 cases that are not in matched pairs, with one nuisance that differs by label."""
    rng, sessions = np.random.default_rng(seed), np.arange(1000) // 100
    labels = rng.random(1000) < 0.5
    snr_db = 0.6 * rng.normal(size=10)[sessions] + 0.8 * rng.normal(size=1000) + separation * labels
    return pd.DataFrame({"label": labels, "session": sessions, "snr_db": snr_db, "gain_db": rng.normal(size=1000)})


if __name__ == "__main__":
    for defective in (False, True):
        fixtures = (draw_records(seed, defective=defective).query("split != 'shifted'") for seed in range(101, 121))
        flags = collections.Counter(run_nuisance_only_check(each, NUISANCES)["flagged"] for each in fixtures)
        print(f"fixture, defective {defective}: {dict(flags)}")
    for separation in (0, 0.5, 1):
        tables = (make_unmatched_table(seed, separation) for seed in range(101, 141))
        flags = collections.Counter(run_nuisance_only_check(each, ["snr_db", "gain_db"])["flagged"] for each in tables)
        print(f"unmatched cases, nuisance {separation} deviations apart: {dict(flags)}")
