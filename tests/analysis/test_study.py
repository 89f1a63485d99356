import json

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from gnssrx.analysis.stats.ridge import permute_detectors
from gnssrx.analysis.stats.score_sets import group_scores
from gnssrx.analysis.stats.verdicts import evaluate_predictability
from gnssrx.analysis.study import hypotheses, study
from gnssrx.analysis.study.assess import assess
from gnssrx.analysis.study.grid import Design
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.artifact import read_artifact
from gnssrx.ingest.tables.score_table import read_scores
from gnssrx.report import study_figures, study_text
from gnssrx.report.style import save_figures

SMALL_STUDY = {"seeds": 1, "cases": 40, "permutations": 20, "draws": 20}


@pytest.fixture(scope="module")
def output_directory(cli, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("study")
    outcome = cli("study", "-o", output_directory)
    assert outcome.exit_code == 0 and "Paper" in outcome.stdout and "can be predicted: SUPPORTED" in outcome.stdout
    return output_directory


def test_study_replicates_the_paper(output_directory):
    artifact = read_artifact(output_directory, "study")
    ours, paper = artifact["summary"], artifact["paper"]
    assert [len(artifact[part]) for part in ("cells", "trends", "rows")] == [208, 52, 260]
    for key in ("gap_by_severity", "gap_by_family", "gap_by_class"):
        assert ours[key] == pytest.approx(paper[key], abs=0.012)
    for key in ("r2_leave_detector_out", "r2_leave_class_out", "r2_shape_only", "r2_no_self_slope"):
        assert ours[key] == pytest.approx(paper[key], abs=0.2)
    assert {artifact["verdicts"][f"H{n}"]["status"] for n in range(1, 5)} == {"supported"}
    assert all(pair["physics_gap"] == pytest.approx(pair["learned_gap"]) for pair in artifact["matched_pairs"])
    assert len(artifact["matched_pairs"]) == 3 and len(list(output_directory.glob("figure*.png"))) == 4


def test_checks_measure_leakage_and_the_oracle(output_directory):
    summary = read_artifact(output_directory, "study")["summary"]
    assert summary["r2_leave_twins_out"] < summary["r2_leave_detector_out"] - 0.1
    with_oracle, without_oracle = summary["gap_by_family"], summary["gap_by_family_without_oracle"]
    assert (
        without_oracle["learned_full"] > 1.8 * with_oracle["learned_full"]
        and without_oracle["physics"] == with_oracle["physics"]
    )


def test_existing_output_and_other_versions_are_rejected(cli, output_directory, tmp_path):
    assert "--force" in cli("study", "-o", output_directory).stderr
    (tmp_path / "study.json").write_text(json.dumps(read_artifact(output_directory, "study") | {"format_version": 99}))
    with pytest.raises(GnssrxError, match="version 99"):
        read_artifact(tmp_path, "study")


def test_study_is_deterministic_and_hash_follows_configuration():
    first, second, other = (study(**SMALL_STUDY | change).artifact for change in ({}, {}, {"severities": [0.5]}))
    assert first == second and first["configuration_hash"] != other["configuration_hash"]
    assert other["verdicts"]["H1"]["status"] == "untestable"


def test_user_detectors_join_the_panel():
    class Gain:
        def fit(self, cases, impaired):
            self.nominal_db = cases["agc_excess_db"][~impaired].mean()

        def score(self, cases):
            return cases["agc_excess_db"] - self.nominal_db

    result = study(**SMALL_STUDY | {"cases": 400}, detectors={"gain": Gain(), "bayes": GaussianNB()})
    gaps = result.cells.groupby("detector")["gap"].mean()
    assert len(gaps) == 15 and gaps["gain"] == pytest.approx(gaps["agc"])
    assert ["agc", "logistic_agc", "gain"] in result.artifact["checks"]["twins"]
    assert result.summary["r2_leave_detector_out"] > -1  # The saturated scores of "bayes" do not dominate the fit.
    assert result.comparison.loc["trends"].tolist() == [52, 60]


@pytest.mark.parametrize(
    "option",
    ["--seeds=0", "--seeds=3,3", "--seeds=x", "--cases=4", "--cases=900000000", "--severities=1.5", "--draws=0"],
)
def test_invalid_options_are_rejected(cli, option):
    outcome = cli("study", option)
    assert outcome.exit_code != 0 and "Error" in outcome.stderr


def test_small_unbalanced_score_set_is_assessed_and_plotted(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.concat(
        pd.DataFrame({"score": rng.normal(mean * gain, 1, 300), "time_s": np.arange(300)}).assign(
            detector=f"$d_{gain}$^", condition=condition, **{"class": name}
        )
        for gain in (1, 2, 3, 4)
        for name, condition, mean in [("nominal", "still", 0), ("spoof", "still", 1), ("spoof", "$^moving$", 0.3)]
    )
    artifact = assess({"day": group_scores(read_scores(table))}, Design("still"), {}).artifact
    assert all(cell["resampled"] == "blocks of time" and cell["interval"][0] > 0 for cell in artifact["cells"])
    assert {each["status"] for each in artifact["verdicts"].values()} == {"untestable"}
    assert "No nominal rows" in study_text.format_artifact(artifact)
    assert all(path.stat().st_size for path in save_figures(study_figures.figures(artifact), tmp_path, "pdf"))


def test_detector_permutations_move_whole_detectors():
    rows = pd.DataFrame({"detector": list("abcabcd"), "class": list("xxyyyxx")})
    permutations = permute_detectors(rows, 50, np.random.default_rng(0))
    sources = rows["detector"].to_numpy()[permutations]
    assert (rows["class"].to_numpy()[permutations] == rows["class"].to_numpy()).all()
    assert (
        (sources[:, :3] == sources[:, 3:6]).all() and set(sources[:, 0]) == set("abc") and set(sources[:, 6]) == {"d"}
    )


@pytest.mark.parametrize(
    ("correlations", "status"),
    [([0.5, 0.5, -0.1, -0.1], "supported"), ([1, -0.1, -0.1, -0.1], "refuted"), ([0.1, 0.1, 0.1, -1], "refuted")],
)
def test_h1_rule(correlations, status):
    uninformative = [{"auc": 0.55, "spearman": -1}] * 9
    assert (
        hypotheses.evaluate_growth(uninformative + [{"auc": 0.9, "spearman": rho} for rho in correlations])["status"]
        == status
    )


@pytest.mark.parametrize(("narrow_auc", "status"), [(0.9, "refuted"), (0.7, "untestable")])
def test_h2_compares_at_matched_auc(narrow_auc, status):
    full = pd.DataFrame({"class": list("wxyz"), "detector": "f", "family": "learned_full", "inputs": 5, "auc": 0.92})
    narrow = full.assign(detector="n", family="physics", inputs=1, auc=narrow_auc, gap=0.01)
    assert hypotheses.evaluate_breadth(pd.concat([full.assign(gap=0.05), narrow]))["status"] == status


def test_h3_is_refuted_by_the_opposite_order():
    gaps = {"jamming": 0.03, "time_spoofing": 0.04, "position_spoofing": 0.01, "multipath": 0.02}
    assert hypotheses.evaluate_class_order(gaps)["status"] == "refuted"


@pytest.mark.parametrize(
    ("r2", "p", "pairs", "status"),
    [
        (0.1, 0.01, 50, "supported"),
        (-0.2, 0.01, 50, "refuted"),
        (0.1, 0.2, 50, "refuted"),
        (-0.2, 0.2, 20, "underpowered"),
    ],
)
def test_h4_requires_both_axes(r2, p, pairs, status):
    results = {"detector": {"r2": 0.11, "p": 0.009}, "class": {"r2": r2, "p": p}}
    assert evaluate_predictability("", results, pairs)["status"] == status
