"""Artifacts that the first release wrote, from simulated data, are still read, printed and plotted."""

import gzip
import importlib
from pathlib import Path

import pytest

from gnssrx.ingest.artifact import read_artifact

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(
    ("kind", "text", "figure"),
    [
        ("study", "Mean gap at 0.2", "figure4_predicted_gap"),
        ("audit", "Threshold of detector", "alarms_by_session"),
        ("batch", "cn0_dbhz G1", "auc_by_detector"),
    ],
)
def test_released_artifact_opens(tmp_path, kind, text, figure):
    (tmp_path / f"{kind}.json").write_bytes(gzip.decompress((STORED / f"{kind}-v1.json.gz").read_bytes()))
    artifact = read_artifact(tmp_path, kind)
    assert text in importlib.import_module(f"gnssrx.report.{kind}_text").format_artifact(artifact)
    assert figure in importlib.import_module(f"gnssrx.report.{kind}_figures").figures(artifact)
