import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from gnssrx.analysis.corpus import OBSERVABLES, simulate_observables
from gnssrx.analysis.detectors import train_detector
from gnssrx.analysis.panel import build_default_panel, compute_panel_score_set, score_panel
from gnssrx.analysis.stats.metrics import compute_auc
from gnssrx.analysis.stats.rank_equivalence import group_rank_equivalent_detectors
from gnssrx.analysis.stats.splits import split_stratified
from gnssrx.core.errors import GnssrxError


def split_corpus(corpus):
    return split_stratified(corpus, OBSERVABLES, 0.7, np.random.default_rng(0))


def test_seed_determines_the_corpus():
    assert simulate_observables(3).equals(simulate_observables(3))
    assert not simulate_observables(3).equals(simulate_observables(4))


def test_corpus_means_match_the_model():
    means = simulate_observables(1, cases=40_000, severity=0.5).groupby("class")[list(OBSERVABLES)].mean()
    half_normal_mean = np.sqrt(2 / np.pi)
    assert means.loc["nominal"].tolist() == pytest.approx(
        [-10, 0.0134 + 0.18 * half_normal_mean, 0, 0, half_normal_mean], abs=0.01
    )
    assert means.loc["jamming", ["js_db", "agc_excess_db"]].tolist() == pytest.approx([8, 3.6], abs=0.01)
    assert means["agc_excess_db"].iloc[2:].tolist() == pytest.approx([2.25, 1.75, 0], abs=0.01)
    assert means["sqm"].iloc[2:].tolist() == pytest.approx([0.14, 0.09, 0.125], abs=0.001)
    assert means.loc["position_spoofing", "parity"] == pytest.approx(3.75, abs=0.02)


def test_split_is_stratified_by_class():
    train, test = split_corpus(simulate_observables(1, cases=50))
    assert (set(train["class"].value_counts()), set(test["class"].value_counts())) == ({35}, {15})


def test_split_rejects_shared_keys_and_near_duplicates():
    corpus = simulate_observables(1, cases=50)
    with pytest.raises(GnssrxError, match="on both sides"):
        split_corpus(corpus.assign(key=corpus["key"] // 2))
    duplicates = corpus.assign(key=corpus["key"] + 1000)
    with pytest.raises(GnssrxError, match="of a training case"):
        split_corpus(pd.concat([corpus, duplicates.assign(sqm=duplicates["sqm"] + 5e-7)]))
    train, _ = split_corpus(pd.concat([corpus, duplicates.assign(sqm=duplicates["sqm"] + 5e-6)]))
    assert len(train) == 350


def test_panel_size_follows_the_available_observables():
    families = pd.Series([member.family for member in build_default_panel().values()]).value_counts()
    assert families.to_dict() == {"physics": 5, "learned_full": 5, "learned_single": 3}
    assert list(build_default_panel(["cn0_drop_db"])) == ["cn0", "logistic_cn0"]


def test_combined_detector_takes_the_maximum_and_propagates_nan():
    cases = pd.DataFrame({"cn0_drop_db": [3, 12, 1], "sqm": [-0.3, 0, np.nan]})
    scores = score_panel(build_default_panel(cases.columns), simulate_observables(1, cases=30), cases)
    assert scores["combined"] == pytest.approx([3, 2, np.nan], nan_ok=True)
    assert scores["cn0"] == pytest.approx([3, 12, 1])


@pytest.mark.parametrize(
    "estimator", [GaussianNB(), LinearSVC(), LinearRegression(), IsolationForest(n_estimators=20, random_state=0)]
)
def test_every_estimator_type_scores_impairments_high(estimator):
    impaired = np.arange(200) % 2 == 1
    cases = np.random.default_rng(0).normal(size=(200, 2)) + 4 * impaired[:, None]
    scores = train_detector("mine", estimator, cases, impaired)(cases)
    assert compute_auc(scores[impaired], scores[~impaired]) > 0.95
    assert not hasattr(estimator, "n_features_in_")


@pytest.mark.parametrize(("scores", "cause"), [([1.0], "1 scores for 4"), ([np.nan] * 4, "NaN")])
def test_invalid_scores_name_the_detector(scores, cause):
    detector = type("Invalid", (), {"fit": lambda *_: None, "score": lambda *_: scores})()
    with pytest.raises(GnssrxError, match=f"mine.*{cause}"):
        train_detector("mine", detector, np.eye(4), np.arange(4) > 1)(np.eye(4))


@pytest.mark.parametrize("sessions", [1, 7])
@pytest.mark.parametrize("has_times", [False, True])
def test_equivalent_detectors_are_grouped_by_rank_not_name(has_times, sessions):
    panel, corpus = build_default_panel(), simulate_observables(2, cases=500).assign(condition="here")
    renamed = {"a": panel["agc"], "a_copy": panel["parity"], "z": panel["logistic_agc"]}
    corpus["session"] = corpus["key"] % sessions
    if has_times:
        corpus["time_s"] = corpus["key"] // 4
    scores = dict(compute_panel_score_set(renamed, corpus, corpus))
    if has_times:  # Cases are matched by time, although one detector lacks some.
        scores |= {key: cases.select(cases.time_s % 3 > 0) for key, cases in scores.items() if key[0] == "z"}
    assert group_rank_equivalent_detectors(scores, "here") == {"a": "a", "a_copy": "a_copy", "z": "a"}
