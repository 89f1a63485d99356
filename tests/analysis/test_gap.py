import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor

from gnssrx.analysis.corpus import SEVERITIES, simulate_observables
from gnssrx.analysis.gap import forecast_gap
from gnssrx.analysis.gap.boosted_trees import export_trees, predict_trees
from gnssrx.analysis.gap.features import compute_baseline_gap, compute_probe_features, compute_reference_features
from gnssrx.analysis.gap.forecasters import MODELS_FILE
from gnssrx.analysis.panel import build_default_panel, score_panel
from gnssrx.analysis.stats.metrics import compute_coverage, compute_r_squared
from gnssrx.analysis.stats.paper_features import compute_paper_features
from gnssrx.analysis.training import examples
from gnssrx.analysis.training.models import compute_recipe_fingerprint
from gnssrx.core.errors import GnssrxError

EXAMPLE = Path(__file__).parents[2] / "data" / "example_scores.csv"


@pytest.fixture(scope="module")
def panel_table():
    sizes = {1.0: 120} | dict.fromkeys(SEVERITIES, 400)
    cases = pd.concat(
        simulate_observables([77, n], cases=count, severity=severity).assign(condition=severity)
        for n, (severity, count) in enumerate(sizes.items())
    )
    scores = score_panel(build_default_panel(), simulate_observables(78), cases)
    return pd.concat(cases.assign(detector=name, score=values) for name, values in scores.items())


def make_table(*groups, detector="d"):
    """Each group is a class, a condition and its scores."""
    frames = [
        pd.DataFrame({"class": name, "condition": condition, "score": scores}) for name, condition, scores in groups
    ]
    return pd.concat(frames).assign(detector=detector)


def draw_normal(mean, count=200, seed=0):
    return np.random.default_rng(seed).normal(mean, 1, count)


def test_panel_gaps_are_forecast_and_fitted(panel_table):
    result = forecast_gap(panel_table)
    fit = result.own_fit
    assert result.reference == "1.0" and "first condition" in result.notes[0] and len(result.rows) == 52
    assert fit["forecast_r2"] > 0.5 and fit["forecast_coverage"] > 0.8
    assert ["agc", "logistic_agc"] in fit["twins"] and fit["leave_twins_out"]["r2"] < fit["leave_detector_out"]["r2"]
    assert result.rows["own_forecast"].notna().all()


def test_ridge_forecaster_is_less_accurate_than_trees(panel_table):
    result = forecast_gap(panel_table, forecaster="ridge")
    assert 0.2 < result.own_fit["forecast_r2"] < forecast_gap(panel_table).own_fit["forecast_r2"]


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (3.7, -1e4), (1e200, 0)])
def test_affine_map_of_scores_changes_no_forecast(scale, shift):
    scores = pd.read_csv(EXAMPLE).round(1)
    before, after = (forecast_gap(each).rows for each in (scores, scores.assign(score=scores["score"] * scale + shift)))
    assert np.allclose(after["predicted_gap"], before["predicted_gap"], atol=1e-9)
    assert np.allclose(after["interval"].tolist(), before["interval"].tolist(), atol=1e-9)


@given(*[st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=20).map(np.array)] * 2)
def test_features_are_finite_for_any_scores(high, low):
    pair = np.sort(high), np.sort(low)
    features = (
        compute_reference_features(*pair),
        compute_paper_features(*pair),
        compute_probe_features(pair, pair[::-1], 0.7),
    )
    assert np.isfinite(np.concatenate(features)).all()


def test_paper_features_match_a_manual_calculation():
    low, deviation = np.arange(101.0), np.sqrt(850)
    pooled = deviation * np.sqrt(2.5)
    expected = [150 / pooled * 2 / 3, 23 / 101, 2, (60 - 95) / pooled, 78 / 101]
    assert compute_paper_features(2 * low + 50, low)[1:] == pytest.approx(expected)


def test_condition_without_negatives_uses_those_of_the_reference():
    scores = make_table(("nominal", "a", [0, 1, 2, 3]), ("x", "a", [3, 5]), ("x", "b", [1, 1.5]))
    result = forecast_gap(scores)
    row = result.rows.iloc[0]
    assert (row["auc"], row["realised_gap"], row["borrowed_nominal"]) == (7.5 / 8, 4 / 8, ["b"])
    assert any("No nominal rows" in note for note in result.notes) and "few_cases" in row["flags"]


def test_reversed_and_out_of_distribution_scores_are_flagged():
    nominal = ("nominal", "a", draw_normal(0, seed=1))
    two_sided = draw_normal(0) + 1000 * (-1) ** np.arange(200)
    rows = forecast_gap(
        make_table(nominal, ("x", "a", draw_normal(2)), ("y", "a", draw_normal(-2)), ("z", "a", two_sided))
    ).rows
    assert rows["flags"][0] == [] and "reversed" in rows["flags"][1] and rows["flags"][2] == ["unfamiliar"]
    assert rows["auc"][1] < 0.1


def test_fully_reversed_series_has_an_interval():
    scores = make_table(("nominal", "a", np.arange(600) + 1000), ("x", "a", np.arange(600))).assign(
        time_s=np.arange(1200)
    )
    low, high = forecast_gap(scores).rows["auc_interval"][0]
    assert low == pytest.approx(0, abs=1e-12) and 0 < high < 0.01


def test_sessions_widen_the_intervals():
    offsets = np.repeat(draw_normal(0, 10, seed=2), 40)
    scores = make_table(
        ("nominal", "a", draw_normal(0, 400) + offsets), ("x", "a", draw_normal(1.5, 400, seed=1) - offsets)
    )
    tables = scores.sample(frac=1, random_state=0), scores.assign(session=np.arange(800) // 40)
    plain, grouped = (forecast_gap(each).rows.iloc[0] for each in tables)
    assert grouped["resampled"] == "sessions" and grouped["predicted_gap"] == plain["predicted_gap"]
    assert np.ptp(grouped["auc_interval"]) > 2 * np.ptp(plain["auc_interval"])
    assert np.ptp(grouped["interval"]) > 1.3 * np.ptp(plain["interval"])


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([("nominal", "a", [1, 2])], "only one class"),
        ([("jamming", "a", [1, 2])], "only one class"),
        ([("clean", "a", [1, 2]), ("x", "a", [1, 2])], "No class is called nominal"),
        ([("nominal", "a", [1, 1]), ("x", "a", [1, 1])], "constant"),
        ([("nominal", "a", [1, 2]), ("x", "a", [1, np.nan])], "NaN in row 4"),
        ([("x", "a", [1, 2]), ("nominal", "b", [1, 2])], "nominal in the reference condition a"),
    ],
)
def test_unscorable_table_error_names_the_cause(groups, cause):
    with pytest.raises(GnssrxError, match=cause):
        forecast_gap(make_table(*groups))


def test_constant_detector_is_excluded_alone():
    constant = make_table(("nominal", "reference", [0, 0]), ("jamming", "reference", [0, 0]), detector="dead")
    result = forecast_gap(pd.concat([constant, pd.read_csv(EXAMPLE)]))
    assert len(result.rows) == 6 and "constant scores" in result.notes[0] and "dead" in result.notes[0]


def test_command_prints_text_and_json(cli):
    document = json.loads(cli("gap", EXAMPLE, "--json", "--reference=WEAK").stdout)
    assert document["reference"] == "weak" and len(document["rows"]) == 6
    assert all(row["interval"][0] < row["predicted_gap"] < row["interval"][1] for row in document["rows"])
    assert "Baseline gap" in cli("gap", "-", input=EXAMPLE.read_bytes()).stdout
    assert "example_scores.csv: No condition is called x" in cli("gap", EXAMPLE, "--reference=x").stderr


def make_power_law_table(exponents, strengths, transform=np.positive):
    """Return scores of one detector per exponent, whose mean score is separation * strength ** exponent."""
    rng = np.random.default_rng(3)
    return pd.concat(
        make_table((name, condition, transform(rng.normal(mean, 1, 300))), detector=f"d{index}")
        for index, (exponent, separation) in enumerate(zip(exponents, rng.uniform(2, 5, len(exponents)), strict=True))
        for condition, strength in ({"reference": 1} | {str(each): each for each in SEVERITIES} | strengths).items()
        for name, mean in (("nominal", 0), ("x", separation * strength**exponent))
    )


@pytest.mark.parametrize(
    ("exponent", "transform"), [(2, np.positive), (0.5, np.positive), (1, lambda scores: 1.0 * (scores > 1.6))]
)
def test_interval_covers_other_response_laws_and_binary_scores(exponent, transform):
    rows = forecast_gap(make_power_law_table([exponent] * 20, {}, transform)).rows
    assert compute_coverage(rows["realised_gap"], rows["interval"]) >= 0.8


@pytest.mark.parametrize(("forecaster", "min_r_squared"), [("trees", 0.8), ("ridge", -np.inf)])
def test_probe_improves_the_forecast_and_is_not_part_of_the_realised_gap(forecaster, min_r_squared):
    table = make_power_law_table(np.geomspace(0.5, 2, 30), {"Mild": 0.7})
    probed = forecast_gap(table, probe={"mild": 0.7}, forecaster=forecaster).rows
    plain = forecast_gap(table[table["condition"] != "Mild"], forecaster=forecaster).rows
    assert probed["realised_gap"].equals(plain["realised_gap"]) and (probed["probe"] == "Mild").all()
    with_probe, without_probe = (
        compute_r_squared(rows["realised_gap"], rows["predicted_gap"]) for rows in (probed, plain)
    )
    assert with_probe > max(min_r_squared, without_probe)


def test_table_declares_its_reference_and_probe():
    table = make_power_law_table([1], {"strong": 1, "mild": 0.7})
    table["relative_strength"] = table["condition"].map({"strong": 1, "mild": 0.7})
    declared, other = forecast_gap(table), forecast_gap(table, reference="0.8")
    assert (declared.reference, declared.probes, declared.notes) == ("strong", {"mild": 0.7}, [])
    assert other.probes == {} and "mild" not in other.rows["auc_by_condition"][0]


@pytest.mark.parametrize(
    ("option", "message"),
    [("weak", "CONDITION=STRENGTH"), ("weak=1", "0.1 to 0.95"), ("weak=nan", "0.1 to 0.95"), ("x=0.5", "called x")],
)
def test_invalid_probe_is_rejected(cli, option, message):
    outcome = cli("gap", EXAMPLE, "--probe", option)
    assert outcome.exit_code != 0 and message in outcome.stderr


def test_baseline_is_the_gap_of_a_binormal_detector():
    expected = norm.cdf(2) - np.mean([norm.cdf(2 * severity) for severity in SEVERITIES])
    assert compute_baseline_gap(norm.cdf(2), 10**6) == pytest.approx(expected)
    assert compute_baseline_gap(0.5, 100) == 0 < compute_baseline_gap(1, 10**6) < compute_baseline_gap(1, 100)


def test_exported_trees_predict_as_scikit_learn_does():
    features = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
    model = HistGradientBoostingRegressor(max_iter=7).fit(features, features[:, 0] * features[:, 1])
    assert predict_trees(export_trees(model), -features) == pytest.approx(model.predict(-features), abs=1e-6)


def test_shipped_models_are_stale_after_a_change_of_the_features(monkeypatch):
    """If the first assertion fails, run `python -m gnssrx.analysis.training`."""
    with np.load(MODELS_FILE) as arrays:
        stored = arrays["fingerprint"]
    assert compute_recipe_fingerprint() == pytest.approx(stored, abs=1e-3)
    monkeypatch.setattr(
        examples, "compute_reference_features", lambda high, low: compute_reference_features(high, low[1:])
    )
    assert compute_recipe_fingerprint() != pytest.approx(stored, abs=1e-3)


def test_result_has_short_representations_and_a_figure():
    result = forecast_gap(pd.read_csv(EXAMPLE).replace({"jamming": "<b>"}))
    assert "baseline_gap" in repr(result) and len(repr(result)) < 1000
    assert "&lt;b&gt;" in result._repr_html_()
    assert result.to_xarray()["auc"].dims == ("detector", "class")
    assert len(result.plot().axes[0].get_yticks()) == len(result.to_dataframe()) == 6
