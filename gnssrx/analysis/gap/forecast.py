"""Forecast the AUC that a detector loses under weaker impairments, from its scores in a reference condition."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gnssrx.analysis.gap.features import compute_baseline_gap
from gnssrx.analysis.gap.forecasters import (
    FORECASTERS,
    LEVEL,
    PROBE_STRENGTH_RANGE,
    Probe,
    compute_self_slope,
    load_model,
)
from gnssrx.analysis.gap.own_fit import fit_realised_gaps
from gnssrx.analysis.notes import format_names
from gnssrx.analysis.results import TabularResult
from gnssrx.analysis.stats.metrics import Floats, Mask, compute_delong_terms
from gnssrx.analysis.stats.resampling import CASES, Estimate, estimate_gap
from gnssrx.analysis.stats.score_sets import Comparison, DetectorClassPair, build_pairs, group_scores
from gnssrx.core.display import Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.tables.score_table import (
    ScoreSource,
    find_condition,
    get_condition_strengths,
    read_scores,
    select_reference,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ASSUMED_SHIFT = (
    "the impairments weaken to 0.8, 0.6, 0.4 and 0.2 of their strength, equally often, while nominal conditions "
    "stay the same; learned from simulations"
)

_MAX_DETECTOR_COUNT = 2000
_MIN_CASE_COUNT = 30  # the smallest class size in the training set
_FLAG_WARNINGS = {
    "reversed": "Scores are lower for impaired cases than for nominal ones, and were not inverted",
    "unfamiliar": "Score distributions lie outside the forecaster's training set, so do not rely on the forecast",
    "few_cases": f"A class has under {_MIN_CASE_COUNT} scores, fewer than in the forecaster's training set",
}


@dataclass(frozen=True, repr=False)
class GapForecast(TabularResult):
    """The result of `forecast_gap`.

    Attributes:
        rows: One row per detector and class.
        reference: The condition from which gaps are forecast and measured.
        probes: The relative strength of each probe condition.
        forecaster: "trees" or "ridge".
        assumed_shift: The shift that the forecast is for.
        own_fit: Accuracy of the forecast, and of a ridge fitted to the table's realised gaps; None with too few.
        notes: Assumptions, exclusions and warnings.
    """

    KEY_COLUMNS = ("detector", "class")

    rows: pd.DataFrame
    reference: str
    probes: dict[str, float]
    forecaster: str
    assumed_shift: str
    own_fit: dict[str, Any] | None
    notes: list[str]

    def to_dataframe(self) -> pd.DataFrame:
        """Return a copy of `rows`."""
        return self.rows.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `gnssrx gap --json` prints. Rows omit their missing values."""
        rows = [
            {key: value for key, value in row.items() if not (isinstance(value, float) and np.isnan(value))}
            for row in self.rows.to_dict("records")
        ]
        return {"format": "gnssrx.gap", "format_version": 1, "level": LEVEL} | vars(self) | {"rows": rows}

    def plot(self) -> Figure:
        """Draw each forecast with its interval, beside the baseline and the realised gap."""
        # The plotting backend is loaded by name, because `analysis` must not depend on `report`.
        figure: Figure = importlib.import_module("gnssrx.report.gap_figures").plot_forecast(self.rows)
        return figure

    def summarise(self) -> Summary:
        table = self.rows.filter(["detector", "class", "auc", "baseline_gap", "predicted_gap", "realised_gap"])
        facts = {"reference": self.reference, "probes": ", ".join(self.probes) or "none", "notes": len(self.notes)}
        return Summary("GapForecast", facts, list(table), table.to_numpy().tolist())


def forecast_gap(
    scores: ScoreSource | Sequence[PathLike],
    *,
    reference: str | None = None,
    probe: Mapping[str, float] | None = None,
    forecaster: str = "trees",
) -> GapForecast:
    """Return each detector's AUC on each class, its forecast gap and, given other conditions, its realised gap.

    Every interval is at 90 %.

    Args:
        scores: A score table as a DataFrame, a file or several files.
        reference: The condition to forecast from. By default it is the one whose `relative_strength` is 1, else the
            one called "reference", else the first.
        probe: Conditions in which the same impairments are mildly weakened, each with its strength relative to the
            reference, as in {"mild": 0.8}. The forecast uses them, and the realised gap excludes them.
        forecaster: "trees", or "ridge" for the paper's predictor.
    """
    if not isinstance(forecaster, str) or forecaster not in FORECASTERS:
        raise GnssrxError(f"Invalid forecaster={forecaster!r}: expected {' or '.join(FORECASTERS)}.")
    table = read_scores(scores)
    with _prefix_errors_with_source(scores):
        if (detector_count := len(table["detector"].cat.categories)) > _MAX_DETECTOR_COUNT:
            raise GnssrxError(f"There are {detector_count} detectors, and the limit is {_MAX_DETECTOR_COUNT}.")
        conditions, strengths = list(table["condition"].cat.categories), get_condition_strengths(table)
        explicit_probes = _parse_probes({} if probe is None else probe, conditions)
        declared_probes = _parse_probes({name: each for name, each in strengths.items() if each < 1}, conditions)
        reference, shifted_conditions, notes = select_reference(table, reference, explicit_probes)
        score_set = group_scores(table)
        del table
        all_pairs, exclusion_notes = build_pairs(score_set, reference)
    # A declared strength is relative to the declared reference, and says nothing about another.
    is_other_reference = 1 in strengths.values() and strengths.get(reference) != 1
    probe_strengths = ({} if is_other_reference else declared_probes) | explicit_probes
    probes = [_select_probe(pair, probe_strengths) for pair in all_pairs]
    pairs = [
        replace(pair, shifted={name: each for name, each in pair.shifted.items() if name in shifted_conditions})
        for pair in all_pairs
    ]
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:  # NumPy sorts and searches without the GIL
        forecasts, is_out_of_distribution = _predict(forecaster, pairs, probes, executor)
        rows = pd.DataFrame(executor.map(_build_row, pairs, probes, forecasts, is_out_of_distribution))
    notes += exclusion_notes + _format_warnings(rows, has_probes=bool(probe_strengths))
    own_fit = None
    if "realised_gap" in rows:
        own_fit, rows["own_forecast"] = fit_realised_gaps(score_set, reference, pairs, rows)
    rows = rows.dropna(axis=1, how="all")
    return GapForecast(rows, reference, probe_strengths, forecaster, ASSUMED_SHIFT, own_fit, notes)


@contextlib.contextmanager
def _prefix_errors_with_source(scores: ScoreSource | Sequence[PathLike]) -> Iterator[None]:
    try:
        yield
    except GnssrxError as error:
        sources = scores if isinstance(scores, list | tuple) else [scores]
        if not (names := format_names(str(source) for source in sources if not isinstance(source, pd.DataFrame))):
            raise
        raise GnssrxError(f"{names}: {error}") from None


def _parse_probes(probe: Mapping[str, float], conditions: Sequence[str]) -> dict[str, float]:
    if not isinstance(probe, Mapping):
        raise GnssrxError(f"Invalid probe={probe!r:.60}: expected a mapping such as {{'mild': 0.8}}.")
    low, high = PROBE_STRENGTH_RANGE
    for name, strength in probe.items():
        if not isinstance(strength, float | np.floating) or not low <= strength <= high:
            raise GnssrxError(f"Invalid `probe` strength {strength!r} of {name}: expected {low} to {high}.")
    return {find_condition("probe", name, conditions): float(strength) for name, strength in probe.items()}


def _select_probe(pair: DetectorClassPair, strengths: Mapping[str, float]) -> Probe | None:
    """Return the weakest probe that has the pair's class, since it leaves the least to extrapolate."""
    probes = [
        Probe(name, comparison, strengths[name])
        for name, comparison in pair.shifted.items()
        if name in strengths and min(map(len, comparison.sorted_scores)) > 1
    ]
    return min(probes, key=lambda probe: probe.strength, default=None)


def _predict(
    name: str, pairs: Sequence[DetectorClassPair], probes: Sequence[Probe | None], executor: Executor
) -> tuple[Floats, Mask]:
    forecaster = FORECASTERS[name]
    forecasts, is_out_of_distribution = np.empty((len(pairs), 3)), np.empty(len(pairs), bool)
    for has_probe in (False, True):
        if indices := [index for index, probe in enumerate(probes) if (probe is not None) == has_probe]:
            model = load_model(name, has_probe)
            features = np.array(
                list(executor.map(lambda i: forecaster.compute_features(pairs[i].reference, probes[i]), indices))
            )
            forecasts[indices] = forecaster.predict(model, features)
            is_out_of_distribution[indices] = forecaster.find_out_of_distribution(model, features)
    return forecasts, is_out_of_distribution


def _build_row(
    pair: DetectorClassPair, probe: Probe | None, forecast: Floats, is_out_of_distribution: bool
) -> dict[str, Any]:
    positive_count, negative_count = map(len, pair.reference.sorted_scores)
    auc = pair.reference.estimate_auc()
    auc_interval = auc.compute_wilson_interval(LEVEL)
    gap, low, high = np.clip(_widen_interval(forecast, auc, pair.reference), auc.value - 1, auc.value).tolist()
    flags = {
        # With many rows, some uninformative detector falls below 0.5 by chance, so the test is strict.
        "reversed": auc.compute_wilson_interval(0.999)[1] < 0.5 or (auc.value < 0.25 and auc_interval[1] < 0.5),
        "unfamiliar": is_out_of_distribution,
        "few_cases": min(positive_count, negative_count) < _MIN_CASE_COUNT,
    }
    row = {
        "detector": pair.detector,
        "class": pair.impairment,
        "positives": positive_count,
        "negatives": negative_count,
        "auc": auc.value,
        "auc_interval": list(auc_interval),
        "resampled": auc.resampled,
        "effective_cases": min(pair.reference.positives.effective_count, pair.reference.negatives.effective_count),
        "baseline_gap": compute_baseline_gap(auc.value, positive_count * negative_count),
        "predicted_gap": gap,
        "interval": [low, high],
        "flags": [flag for flag, is_set in flags.items() if is_set],
    }
    if probe:
        row |= {"probe": probe.condition, "self_slope": compute_self_slope(pair.reference, probe)}
    if pair.shifted:
        shifted = {name: comparison.estimate_auc() for name, comparison in pair.shifted.items()}
        realised = estimate_gap(auc, list(shifted.values()))
        bounds = realised.value + realised.compute_margin(LEVEL) * np.array([-1, 1])
        row |= {
            "realised_gap": realised.value,
            "realised_interval": np.clip(bounds, -1, 1).tolist(),
            "auc_by_condition": {name: estimate.value for name, estimate in shifted.items()},
            "borrowed_nominal": [name for name, each in pair.shifted.items() if each.uses_reference_negatives],
        }
    return row


def _widen_interval(forecast: Floats, auc: Estimate, reference: Comparison) -> Floats:
    """Add in quadrature the error of the reference AUC beyond that of independent cases, which the model covers."""
    if auc.resampled == CASES:
        return forecast
    independent_error = np.sqrt(sum(compute_delong_terms(*reference.sorted_scores)[1:]))
    case_count = min(map(len, reference.sorted_scores))
    independent = replace(auc, standard_error=independent_error, unit_count=case_count)
    excess = np.fmax(auc.compute_margin(LEVEL) ** 2 - independent.compute_margin(LEVEL) ** 2, 0)
    return np.asarray(forecast[0] + np.sqrt((forecast - forecast[0]) ** 2 + excess) * [0, -1, 1])


def _format_warnings(rows: pd.DataFrame, *, has_probes: bool) -> list[str]:
    names = rows["detector"] + " on " + rows["class"]
    masks = {text: [flag in flags for flags in rows["flags"]] for flag, text in _FLAG_WARNINGS.items()}
    if has_probes:
        masks["Forecast without a probe, which lacks their scores"] = rows.reindex(columns=["probe"])["probe"].isna()
    return [f"{text}: {format_names(names[mask])}." for text, mask in masks.items() if any(mask)]
