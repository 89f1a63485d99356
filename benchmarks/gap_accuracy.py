"""Accuracy of the forecasters on unseen detectors: python benchmarks/gap_accuracy.py [forecast] [study].

`study` gives the spread of the study's figures between independent runs.
"""

import sys

import numpy as np
import pandas as pd

from gnssrx.analysis.corpus import SEVERITIES, simulate_observables
from gnssrx.analysis.gap import forecast_gap
from gnssrx.analysis.gap.forecasters import FORECASTERS, load_model, predict_with_trees
from gnssrx.analysis.panel import build_default_panel, score_panel
from gnssrx.analysis.stats.metrics import Floats, compute_coverage, compute_r_squared
from gnssrx.analysis.study import study
from gnssrx.analysis.training.examples import draw_examples

PROBE_STRENGTH = 0.7


def simulate_panel_scores(seed: int) -> pd.DataFrame:
    """Return the study's panel on 120 cases per class at the reference and the probe, and 400 in each shift."""
    case_counts = {1: 120, PROBE_STRENGTH: 120} | dict.fromkeys(SEVERITIES, 400)
    cases = pd.concat(
        simulate_observables([seed, stream], cases=count, severity=severity).assign(condition=severity)
        for stream, (severity, count) in enumerate(case_counts.items(), start=1)
    )
    scores = score_panel(build_default_panel(seed=seed), simulate_observables([seed, 0], cases=280), cases)
    return pd.concat(cases.assign(detector=name, score=values) for name, values in scores.items())


def print_accuracy(label: str, gaps: Floats, baseline: Floats, predicted: Floats, intervals: Floats) -> None:
    print(
        f"{label:48}{len(gaps):6} gaps: R² {compute_r_squared(gaps, predicted):5.2f}, baseline "
        f"{compute_r_squared(gaps, baseline):5.2f}, coverage {compute_coverage(gaps, intervals):.0%}"
    )


def print_table_accuracy(label: str, rows: pd.DataFrame) -> None:
    print_accuracy(label, *(rows[name] for name in ("realised_gap", "baseline_gap", "predicted_gap", "interval")))


def measure_forecasts() -> None:
    examples = draw_examples(1000, 400)
    for has_probe in (False, True):
        features = examples.get_features(has_probe)
        forecasts = predict_with_trees(load_model("trees", has_probe), features)
        label = f"trees, random detectors, probe {has_probe}"
        print_accuracy(label, examples.gaps, features[:, 1], forecasts[:, 0], forecasts[:, 1:])
    tables = [simulate_panel_scores(seed) for seed in range(2001, 2011)]
    for name in FORECASTERS:
        plain = [forecast_gap(table[table["condition"] != PROBE_STRENGTH], forecaster=name) for table in tables]
        probed = [forecast_gap(table, forecaster=name, probe={str(PROBE_STRENGTH): PROBE_STRENGTH}) for table in tables]
        for has_probe, results in ((False, plain), (True, probed)):
            print_table_accuracy(
                f"{name}, the study's panel, probe {has_probe}", pd.concat(each.rows for each in results)
            )


def measure_study_spread() -> None:
    runs = [study(seeds=range(first, first + 5)) for first in range(1001, 1061, 5)]
    print(np.round(pd.concat([run.comparison["ours"] for run in runs], axis=1).agg(["mean", "std"], axis=1), 4))
    print(pd.concat([run.verdicts["status"] for run in runs]).groupby(level=0).value_counts())


if __name__ == "__main__":
    topics = {"forecast": measure_forecasts, "study": measure_study_spread}
    for topic in sys.argv[1:] or topics:
        topics[topic]()
