import importlib.util
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from gnssrx.analysis.audit import audit, experiment, verdicts
from gnssrx.analysis.audit.fixture import NUISANCES, draw_nuisance_twins, draw_records, render
from gnssrx.analysis.audit.folds import assign_session_folds
from gnssrx.analysis.audit.shortcuts import run_nuisance_only_check
from gnssrx.analysis.stats.metrics import compute_auc
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.artifact import read_artifact
from gnssrx.report import audit_figures, audit_text
from gnssrx.report.style import save_figures


def make_table(session_count=10, session_size=200, seed=0):
    """Return a table whose score depends on the label, and whose nuisances do not."""
    rng, count = np.random.default_rng(seed), session_count * session_size
    table = pd.DataFrame({"label": rng.integers(2, size=count), "session": np.arange(count) // session_size})
    table["score"] = 1 / (1 + np.exp(-2 * rng.normal(2 * table["label"] - 1)))
    return table.assign(snr_db=rng.normal(20, 5, count), site=rng.choice(["roof", "$^car$"], count))


def get_status(result, name):
    return result.artifact["verdicts"][name]["status"]


@pytest.fixture(scope="module")
def output_directory(cli, tmp_path_factory):
    """The audit of one seed, as it runs without the extra `neural`."""
    output_directory, find_spec = tmp_path_factory.mktemp("audit"), importlib.util.find_spec
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            importlib.util, "find_spec", lambda name, *more: None if name == "torch" else find_spec(name, *more)
        )
        outcome = cli("audit", "-o", output_directory, "--seeds=1")
    assert outcome.exit_code == 0 and "gnssrx[neural]" in outcome.stdout
    return output_directory


def test_fixture_audit_flags_only_the_defective_set(output_directory):
    artifact = read_artifact(output_directory, "audit")
    summary = artifact["summary"]
    assert summary.pop("shortcut_flagged") == {"sound": False, "defective": True}
    assert (
        list(summary) == ["energy", "statistical", "spectral", "combined"]
        and len(list(output_directory.glob("*.png"))) == 8
    )
    assert summary["statistical"]["test"]["auroc"] > 0.99 and summary["statistical"]["shifted"]["false_alarm"] < 0.15
    energy = artifact["defective"][0]
    assert energy["auroc_on_defective"] > 0.8 and energy["auroc_on_sound"] < 0.6
    envelope = pd.DataFrame(artifact["envelope"]).set_index(["view", "samples", "snr_db"])["auroc"]["spectral"]
    assert envelope[64, -10] < 0.6 and envelope[64, 0] + 0.1 < envelope[512, 0] < envelope[512, 10]


def test_stored_probabilities_reproduce_the_metrics(output_directory):
    scores, first = (
        pd.read_csv(output_directory / "scores.csv"),
        read_artifact(output_directory, "audit")["summary"]["energy"],
    )
    second = audit(scores[scores["detector"] == "energy"].drop(columns="threshold"), nuisances=[]).summary["energy"]
    for figure in ("auroc", "brier", "false_alarm"):
        assert second["shifted"][figure] == pytest.approx(first["shifted"][figure])


def test_stored_records_render_the_same_samples(output_directory):
    stored = pd.read_csv(output_directory / "records.csv").query("fixture == 'sound'").iloc[[7, 2000]]
    assert render(stored) == pytest.approx(render(draw_records(1))[[7, 2000]], abs=1e-6)


def test_fixture_matches_its_specification():
    records = draw_records(3)
    sessions = records.groupby("split")["session"].nunique().to_dict()
    assert sessions == {"train": 20, "development": 5, "test": 5, "shifted": 5} and len(records) == 3500
    assert (records.groupby(["session", "pair"])[list(NUISANCES)].nunique() == 1).all(axis=None)
    offset = abs(records["frequency_cycles"] - 0.08)
    assert np.where(records["split"] == "shifted", offset.between(0.02, 0.04), offset < 0.01).all()
    pair = records[:2].assign(snr_db=300, echo_gain=0, timing_samples=0)
    envelope = 1 + 0.25 * np.sin(2 * np.pi * np.arange(256) / 32)
    assert abs(render(pair)) == pytest.approx(np.array([np.ones(256), envelope / np.sqrt(1 + 0.25**2 / 2)]), abs=1e-5)
    noise = render(records[:200].assign(snr_db=10)) - render(records[:200].assign(snr_db=300))
    assert np.mean(abs(noise) ** 2) == pytest.approx(0.1, rel=0.02)
    twins = draw_nuisance_twins(records, np.random.default_rng(0))
    assert list(records.columns[(twins["noise"] != records).any()]) == ["snr_db"]


def test_network_learns_and_is_deterministic():
    pytest.importorskip("torch")
    replicate = experiment.Replicate(1, 400, draw_records(1), draw_records(1, defective=True))
    rows = replicate.evaluate_detector("sequence", retrain=False)[0].query("split == 'test'")
    assert compute_auc(rows["score"][rows["label"]], rows["score"][~rows["label"]]) > 0.8
    replicate.step_count = 3
    first, second = (
        replicate.train_scorer("sequence", replicate.sound, replicate.splits)(replicate.label_flipped) for _ in range(2)
    )
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("network", "brier", "statuses"),
    [
        ([0.95, 0.96, 0.97], [0.4, 0.5, 0.45], ["supported", "supported"]),
        ([0.9, 0.9, 0.9], [0.1, 0.1, 0.1], ["refuted", "refuted"]),
        ([0.99, 0.85, 0.99], [0.1, 0.1, 0.5], ["refuted", "underpowered"]),
        ([0.99], [0.5], ["underpowered", "underpowered"]),
    ],
)
def test_hypothesis_rules(network, brier, statuses):
    names = {
        "detector": ["statistical", "spectral", "sequence"],
        "split": ["test", "shifted"],
        "seed": range(len(brier)),
    }
    runs = pd.MultiIndex.from_product(names.values(), names=names).to_frame(index=False)
    runs = runs.assign(auroc=0.9, brier=0.1, false_alarm=0.05)
    runs.loc[runs.index[-len(brier) :], ["auroc", "brier"]] = np.transpose([network, brier])
    rules = verdicts.evaluate_network_advantage, verdicts.evaluate_calibration_shift
    assert [rule(runs)["status"] for rule in rules] == statuses


def test_table_metrics_match_scikit_learn():
    table = make_table().round(2)
    result = audit(table, unit="second")
    metrics, pair = result.summary["detector"]["test"], (table["label"], table["score"])
    expected = [metric(*pair) for metric in (roc_auc_score, average_precision_score, brier_score_loss)]
    assert [metrics["auroc"], metrics["average_precision"], metrics["brier"]] == pytest.approx(expected)
    assert metrics["false_alarm"] == pytest.approx(0.05, abs=0.01) and metrics["calibration_error"] < 0.03
    assert metrics["unit"] == "second" and set(result.verdicts["status"]) == {"supported"} and not result.notes


def test_shortcut_nuisance_is_named():
    table = make_table()
    table["snr_db"] -= 8 * table["label"]
    result = audit(table.assign(score=-table["snr_db"]))
    check = result.artifact["shortcuts"]["detector"][0]
    assert result.summary["shortcut_flagged"] == {"detector": True} and "Alone: snr_db" in audit_text.format_artifact(
        result.artifact
    )
    assert check["auroc_at_equal_nuisance"] < 0.65 < 0.85 < result.summary["detector"]["test"]["auroc"]
    assert result.summary["detector"]["test"]["brier"] is None


def test_independent_nuisances_are_not_flagged():
    flags = [
        run_nuisance_only_check(make_table(8, 50, seed).astype({"label": bool}), ["snr_db"])["flagged"]
        for seed in range(10)
    ]
    assert True not in flags and flags.count(False) >= 8


def test_threshold_is_frozen_on_development_and_drift_is_detected():
    table = make_table()
    table["split"] = np.take(["Dev"] * 3 + ["test"] * 4 + ["shifted"] * 3, table["session"])
    table.loc[table["split"] == "shifted", "score"] += 0.5
    result = audit(table)
    negatives = np.sort(table.query("split == 'Dev' and label == 0")["score"])
    assert set(result.scores["threshold"]) == {negatives[-1 - len(negatives) // 20]}
    assert result.artifact["verdicts"]["Threshold of detector"]["drifted_sessions"] == ["7", "8", "9"]
    assert get_status(result, "Threshold of detector") == "refuted"


def test_session_does_not_affect_its_own_threshold():
    table = make_table()
    before, after = (
        audit(each, nuisances=[]).scores
        for each in (table, table.assign(score=table["score"] + (table["session"] == 4)))
    )
    assert after["threshold"][table["session"] == 4].equals(before["threshold"][table["session"] == 4])


@pytest.mark.parametrize(
    ("sessions", "message"),
    [
        (lambda table: 0, "one session, so nothing can be concluded"),
        (lambda table: table["label"], "one label only"),
        (lambda table: table["session"] * 2 + table["label"], "one label only"),
    ],
)
def test_too_few_sessions_give_no_ranking_metrics(sessions, message, tmp_path):
    result = audit(make_table(3).assign(session=sessions))
    metrics = result.summary["detector"]["test"]
    assert (metrics["auroc"], metrics["average_precision"], metrics["brier"]) == (None, None, None)
    assert message in " ".join(audit_text.format_artifact(result.artifact).split())
    save_figures(audit_figures.figures(result.artifact), tmp_path)


def test_single_label_session_does_not_raise_auroc():
    table = make_table(4)
    result = audit(pd.concat([table, table.assign(label=1, score=1.0, session="attack")]))
    assert result.summary["detector"]["test"]["auroc"] == pytest.approx(roc_auc_score(table["label"], table["score"]))
    assert "session attack has one label only" in result.notes[0]


@pytest.mark.parametrize("names", [("0", "1"), ("FALSE", "True"), ("-1", "+1"), ("0,0", "1,0"), ("Clean", "spoofed")])
def test_command_reads_label_spellings(cli, tmp_path, names):
    table = make_table(3, 30).drop(columns="site")
    table.assign(label=np.take(names, table["label"])).to_csv(tmp_path / "scores.csv", sep=";", decimal=",")
    before = (tmp_path / "scores.csv").read_bytes()
    outcome = cli("audit", tmp_path / "scores.csv", "--json", "-o", tmp_path, "--force", "--figures=none")
    artifact = json.loads(outcome.stdout)
    assert artifact["summary"]["detector"]["test"]["auroc"] == pytest.approx(
        roc_auc_score(table["label"], table["score"])
    )
    assert artifact["configuration"]["nuisances"] == ["snr_db"] and (tmp_path / "scores.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(columns="session"), "no column session"),
        (lambda table: table.drop(columns="label"), "no column label or class"),
        (lambda table: table.assign(label=1), "only one label"),
        (lambda table: table.assign(label=table["label"] + 1), "Use 0 and 1"),
        (lambda table: table.assign(score=np.nan), "NaN in row 1"),
        (lambda table: table.assign(split=["dev", "test"] * 30), "leaks: session 0"),
        (lambda table: table.assign(split="train"), "Mark some sessions as test"),
    ],
)
def test_invalid_table_error_names_the_cause(change, cause):
    with pytest.raises(GnssrxError, match=cause):
        audit(change(make_table(2, 30)))


def test_non_numeric_nuisance_cell_is_named(cli):
    table = make_table(2, 30).astype({"snr_db": object})
    table.loc[4, "snr_db"] = "2O.1"
    assert "snr_db holds '2O.1' in row 5" in cli("audit", "-", input=table.to_csv(index=False)).stderr


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), min_size=1, max_size=40))
def test_folds_are_balanced_and_keep_sessions_whole(rows):
    table = pd.DataFrame(rows, columns=["session", "label"])
    folds = table.assign(fold=assign_session_folds(table, np.random.default_rng(0))).drop_duplicates(
        ["session", "fold"]
    )
    assert folds["session"].is_unique and np.ptp(np.bincount(folds["fold"], minlength=5)) <= 1


def test_estimator_that_memorises_sessions_fails_the_split_check():
    rng, sessions = np.random.default_rng(1), np.arange(1200) // 40
    features = rng.normal(size=(30, 3))[sessions] + rng.normal(0, 0.05, (1200, 3))
    result = audit(KNeighborsClassifier(), features, sessions % 2, sessions, seeds=2)
    assert get_status(result, "Split") == "refuted" and result.artifact["splits"][0]["random_windows"] > 0.99


def test_valid_estimator_passes_and_twins_are_measured(tmp_path):
    table = make_table()
    features = table[["score", "snr_db"]]
    twins = {"noise": features.assign(snr_db=features["snr_db"] + 5)}
    options = {"nuisances": table[["snr_db", "site"]], "twins": twins, "seeds": 2, "output": tmp_path}
    result = audit(LogisticRegression(), features, table["label"], table["session"], **options)
    assert len(result.verdicts) == 4 and set(result.verdicts["status"]) == {"supported"}
    assert pd.read_csv(tmp_path / "scores.csv").groupby("row").size().tolist() == [2] * len(table)
    assert len(save_figures(audit_figures.figures(result.artifact), tmp_path)) == 7


def test_estimator_uses_the_given_split_and_is_deterministic():
    table = make_table(8, 100)
    split = np.take(["train", "development", "test", "shifted"], table["session"] // 2)
    arguments = RandomForestClassifier(5), table["score"] + (split == "shifted"), table["label"], table["session"]
    first, second = (audit(*arguments, split=split, seeds=1) for _ in range(2))
    assert first.artifact == second.artifact and set(first.scores["session"]) == set("4567")
    assert first.summary["RandomForestClassifier"]["shifted"]["auroc"] == 0.5


@pytest.mark.parametrize("sessions", [lambda labels: 0 * labels, lambda labels: labels])
def test_estimator_without_held_out_sessions_is_untestable(sessions):
    table = make_table(1)
    result = audit(LogisticRegression(), table[["score"]], table["label"], sessions(table["label"]))
    assert list(result.summary) == ["shortcut_flagged"] and "nothing can be concluded" in result.notes[0]
    assert "UNTESTABLE" in audit_text.format_artifact(result.artifact) and not audit_figures.figures(result.artifact)


def make_score_table():
    """Return a batch's table of 20 detectors: a probe, a shifted condition with raised negatives, and the reference."""
    table = make_table(6, 60)[["score", "label", "session"]]
    table["class"] = np.take(["nominal", "spoofing"], table.pop("label"))
    conditions = [
        table.assign(condition="probe", relative_strength=0.7),
        table.assign(condition="dynamic", score=table["score"] + 2),
        table.assign(condition="static", relative_strength=1),
    ]
    return pd.concat(part.assign(detector=f"d{index}") for index in range(20) for part in conditions)


def test_score_table_freezes_thresholds_on_its_declared_reference():
    table = make_score_table().query("detector == 'd0'")
    metrics = audit(table).to_dataframe().set_index("split")["false_alarm"]
    assert metrics.to_dict() == pytest.approx({"test": 0.05, "shifted: dynamic": 1}, abs=0.02)
    assert audit(table, reference="Dynamic").summary["d0"]["shifted: static"]["false_alarm"] == 0


def test_notes_and_verdicts_that_repeat_for_each_detector_are_printed_once():
    text = audit_text.format_artifact(audit(make_score_table()).artifact)
    assert text.count("get no Brier score") == text.count("no nuisance column") == 1
    assert "d0, d1, d2, d3 and 16 more" in text


def test_result_has_short_representations_and_figures():
    result = audit(make_table())
    assert "Threshold of detector" in repr(result) and len(repr(result)) < len(result._repr_html_()) < 2000
    assert result.to_xarray()["auroc"].dims == ("detector", "split")
    assert result.plot("calibration").get_suptitle() == "Calibration"
    with pytest.raises(GnssrxError, match=r"name='envelope'.*calibration"):
        result.plot("envelope")
