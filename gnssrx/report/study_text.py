"""A study's artifact as text: its figures beside the paper's, and the verdicts."""

from typing import Any

from gnssrx.ingest.artifact import Artifact
from gnssrx.report.text import TextTable, format_number, format_table, format_verdicts, wrap_paragraph

_LABELS = {
    "gap_by_severity": "Mean gap at {}",
    "trends": "Trends",
    "trends_positive": "  positive",
    "trends_significant": "  significant at 5 %",
    "mean_spearman": "  mean Spearman",
    "gap_by_family": "Mean gap of {}",
    "gap_by_class": "Mean gap on {}",
    "r2_leave_detector_out": "R², detector held out",
    "rmse_leave_detector_out": "  RMSE",
    "p_leave_detector_out": "  permutation p",
    "r2_leave_class_out": "R², class held out",
    "rmse_leave_class_out": "  RMSE",
    "p_leave_class_out": "  permutation p",
    "r2_shape_only": "R² from shape only, {} held out",
    "r2_no_self_slope": "R² without the self-slope, {} held out",
    "r2_leave_twins_out": "R², rank-equivalent detectors held out together",
    "p_whole_detectors": "p of the detector R², whole detectors permuted",
    "r2_distinct_detectors": "R², one of each rank-equivalent set",
    "p_distinct_detectors": "  p, whole detectors permuted",
    "gap_by_family_without_oracle": "Without the J/S oracle: mean gap of {}",
    "r2_without_oracle": "Without the J/S oracle: R², {} held out",
}


def build_main_table(artifact: Artifact) -> TextTable:
    """Return the summary of `artifact` beside the paper's."""
    return ("", "Paper", "Ours"), list_comparison_rows(artifact)


def list_comparison_rows(artifact: Artifact) -> list[tuple[str, str, str]]:
    """Return the label, the paper's value and the measured value of each entry in the summary of `artifact`."""
    rows = []
    for key, label in _LABELS.items():
        ours, paper = artifact["summary"].get(key), artifact["paper"].get(key)
        if isinstance(ours, dict):
            rows += [
                (label.format(name), _format_cell(key, (paper or {}).get(name)), _format_cell(key, ours[name]))
                for name in ours
            ]
        elif key in artifact["summary"]:
            rows.append((label, _format_cell(key, paper), _format_cell(key, ours)))
    return rows


def format_artifact(artifact: Artifact) -> str:
    """Return what `gnssrx study` prints for `artifact`."""
    parts = [format_table(*build_main_table(artifact))]
    if shifts := artifact.get("shifts"):
        header = ("Shift", "Mean gap", "Mean forecast of `gap`", "Its R²", "Baseline R²", "90 % coverage")
        keys = ("mean_gap", "mean_forecast", "forecast_r2", "baseline_r2", "forecast_coverage")
        parts.append(
            format_table(header, [(each["shift"], *(format_number(each.get(key)) for key in keys)) for each in shifts])
        )
    if pairs := artifact["matched_pairs"]:
        rows = [
            (pair["physics"], format_number(pair["physics_gap"]), pair["learned"], format_number(pair["learned_gap"]))
            for pair in pairs
        ]
        parts.append(format_table(("Physics", "Gap", "Learned on the same observable", "Gap"), rows))
    coefficients = (f"{name} {format_number(value)}" for name, value in artifact["predictor"]["coefficients"].items())
    parts.append(wrap_paragraph("Standardised coefficients: " + ", ".join(coefficients)))
    if groups := artifact["checks"]["twins"]:
        parts.append(wrap_paragraph("Rank-equivalent detectors: " + "; ".join(" = ".join(names) for names in groups)))
    return "\n\n".join([*parts, format_verdicts(artifact["verdicts"]), *map(wrap_paragraph, artifact["notes"])])


def _format_cell(key: str, value: Any) -> str:
    return str(value) if isinstance(value, int) else format_number(value, 4 if key.startswith("p_") else 3)
