import numpy as np
import pandas as pd
import pytest

import gnssrx
from gnssrx.analysis.corpus import compute_cn0_drop_db, simulate_observables
from gnssrx.analysis.panel import build_default_panel
from gnssrx.analysis.panel_inputs import PANEL_INPUTS
from gnssrx.analysis.study import signal_level
from gnssrx.analysis.study.scenes import SceneCondition, track_scene_cases
from gnssrx.analysis.workers import WorkerPool
from gnssrx.report.study_text import format_artifact


def test_receiver_measures_the_simulated_jammer():
    cases = track_scene_cases(7, 0, "jamming", 1.0, {"strong": SceneCondition(), "weak": SceneCondition(0.2)})
    means = cases.groupby("condition")[list(PANEL_INPUTS)].mean()
    assert len(cases) == len(cases.dropna()) == 16
    # The paper's formula is for a jammer as narrow as the code. Ours is twice as wide, and so 3 dB less dense.
    assert means.loc["strong", "cn0_drop_db"] == pytest.approx(compute_cn0_drop_db(28 - 3), abs=2)
    assert means["agc_excess_db"].diff()["weak"] == pytest.approx(-10 * np.log10(1 + 10**7.3 / 2e6), abs=1)
    assert abs(means.loc["weak", "cn0_drop_db"]) < 1


def test_multipath_raises_sqm_and_parity():
    echo, clean = (track_scene_cases(7, 0, name, 0.8, {"r": SceneCondition()}) for name in ("multipath", "nominal"))
    assert (echo[["sqm", "parity"]].mean() > 2 * clean[["sqm", "parity"]].mean()).all()


def test_study_assesses_severities_and_reports_every_shift(monkeypatch):
    """Modelled cases replace the tracked ones, which take minutes."""

    def model_scene_cases(seed, scene_index, impairment, strength, conditions):
        corpora = (
            simulate_observables([seed, scene_index], cases=16, severity=each.severity).assign(condition=name)
            for name, each in conditions.items()
        )
        cases = pd.concat(corpora).rename(columns={"key": "time_s"})
        return cases[cases["class"] == impairment].assign(session=f"{impairment} {scene_index}")

    monkeypatch.setattr(signal_level, "track_scene_cases", model_scene_cases)
    monkeypatch.setattr(WorkerPool, "run_jobs", lambda _, jobs: ((key, job()) for key, job in jobs.items()))
    result = gnssrx.study(signal_level=True, seeds=1, scenes=3, severities=[0.5, 0.1], permutations=20, draws=20)
    assert list(result.summary["gap_by_severity"]) == ["0.5", "0.1"]
    severity, *front_end = result.artifact["shifts"]
    assert severity["mean_gap"] == pytest.approx(result.cells["gap"].mean())
    assert [each["mean_gap"] for each in front_end] == [0, 0]
    assert "C/N0 -6 dB" in format_artifact(result.artifact)


def test_scene_in_training_and_test_is_rejected():
    cases = pd.DataFrame({"condition": [signal_level.TRAINING, "reference"], "session": "jamming 0"})
    with pytest.raises(gnssrx.GnssrxError, match="scene jamming 0 is on both sides"):
        signal_level.score_corpus(cases, build_default_panel())


@pytest.mark.parametrize(
    "options", [["--scenes=3"], ["--signal-level", "--cases=50"], ["--signal-level", "--scenes=1"]]
)
def test_incompatible_options_are_rejected(cli, options):
    outcome = cli("study", *options)
    assert (outcome.exit_code, "--scenes" in outcome.output) == (1, True)
