"""The optimism-gap study's corpus: five observables of five classes, modelled without samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gnssrx.analysis.stats.metrics import Floats
from gnssrx.ingest.tables.score_table import NOMINAL

OBSERVABLES = ("js_db", "cn0_drop_db", "agc_excess_db", "sqm", "parity")
ORACLE = "js_db"
"""The true jammer-to-signal ratio, which no receiver can measure."""

CLASSES = (NOMINAL, "jamming", "time_spoofing", "position_spoofing", "multipath")
SEVERITIES = (0.8, 0.6, 0.4, 0.2)

_NOMINAL_JS_DB = -10.0


def compute_cn0_drop_db(js_db: Floats | float) -> Floats:
    """Return the C/N0 loss of a 45 dB-Hz signal under a matched-bandwidth jammer at a J/S of `js_db`."""
    return np.asarray(10 * np.log10(1 + 10 ** ((45 + js_db) / 10) / 1.023e6))


def draw_observables(rng: np.random.Generator, case_count: int, severity: float) -> Floats:
    """Return an array [class, case, observable]. Within a class, strength increases linearly with the case index."""

    def draw_noise(deviation: float) -> Floats:
        return rng.normal(0, deviation, case_count)

    def draw_unjammed() -> tuple[Floats, Floats]:
        return _NOMINAL_JS_DB + draw_noise(0.6), abs(draw_noise(0.18))

    def draw_spoofer_power_db(max_db: float) -> Floats:
        return max_db * strength * severity + draw_noise(0.4) + draw_noise(0.6)

    def draw_parity(mean: Floats | float = 0) -> Floats:
        return abs(mean + draw_noise(1))

    strength = (np.arange(case_count) + 0.5) / case_count
    nominal_js_db, nominal_drop_db = draw_unjammed()
    nominal_drop_db += compute_cn0_drop_db(_NOMINAL_JS_DB)
    js_db = (4 + 24 * strength) * severity + draw_noise(0.5)
    position_parity, multipath_sqm = (3 + 9 * strength) * severity, (0.1 + 0.3 * strength) * severity
    jammed_drop_db = compute_cn0_drop_db(js_db)
    by_class = [
        (nominal_js_db, nominal_drop_db, draw_noise(0.6), draw_noise(0.018), draw_parity()),
        (js_db, jammed_drop_db + draw_noise(0.18), 0.45 * js_db + draw_noise(0.6), draw_noise(0.018), draw_parity()),
        (*draw_unjammed(), draw_spoofer_power_db(9), 0.14 + draw_noise(0.03), draw_parity(0.6)),
        (*draw_unjammed(), draw_spoofer_power_db(7), 0.09 + draw_noise(0.03), draw_parity(position_parity)),
        (*draw_unjammed(), draw_noise(0.6), multipath_sqm + draw_noise(0.024), draw_parity(0.8)),
    ]
    return np.array(by_class).transpose(0, 2, 1)


def simulate_observables(seed: int | Sequence[int] = 0, *, cases: int = 400, severity: float = 1.0) -> pd.DataFrame:
    """Return one row per case: `class`, a `key` that is unique in the corpus, and the five observables.

    Args:
        seed: Determines the corpus exactly.
        cases: Cases per class.
        severity: Scales the impairments, from 1 (the training condition) down to 0.
    """
    values = draw_observables(np.random.default_rng(seed), cases, severity).reshape(-1, len(OBSERVABLES))
    labels = pd.Categorical.from_codes(np.repeat(np.arange(len(CLASSES)), cases), CLASSES)
    columns = dict(zip(OBSERVABLES, values.T, strict=True))
    return pd.DataFrame({"class": labels, "key": np.arange(len(values)), **columns})
