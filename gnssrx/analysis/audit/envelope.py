"""The detectability envelope: the AUROC of each feature set by sequence length and SNR."""

import itertools
from typing import Any

import pandas as pd

from gnssrx.analysis.audit.feature_sets import FEATURE_SETS, make_logistic_detector
from gnssrx.analysis.audit.fixture import render
from gnssrx.analysis.audit.metrics import compute_auroc
from gnssrx.analysis.detectors import train_detector
from gnssrx.ingest.tables.audit_table import TRAIN

SAMPLE_COUNTS = (64, 128, 256, 512)
SNRS_DB = (-10, -5, 0, 5, 10)
_PAIRS_PER_SESSION = 12


def compute_envelope(records: pd.DataFrame) -> list[dict[str, Any]]:
    """Train each feature set on `records` at each length and SNR, and return its AUROC on the other sessions."""
    subset = records[records["pair"] < _PAIRS_PER_SESSION]
    is_training, labels = (subset["split"] == TRAIN).to_numpy(), subset["label"].to_numpy(bool)
    cells = []
    for sample_count, snr_db in itertools.product(SAMPLE_COUNTS, SNRS_DB):
        sequences = render(subset.assign(samples=sample_count, snr_db=snr_db))
        for name in FEATURE_SETS:
            score = train_detector(name, make_logistic_detector(name), sequences[is_training], labels[is_training])
            auroc = compute_auroc(score(sequences[~is_training]), labels[~is_training])
            cells.append({"view": name, "samples": sample_count, "snr_db": snr_db, "auroc": auroc})
    return cells
