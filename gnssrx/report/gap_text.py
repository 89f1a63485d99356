"""A gap forecast as text."""

from collections.abc import Mapping
from typing import Any

from gnssrx.report.text import format_number, format_table, format_verdicts, format_with_interval, wrap_paragraph

_FIT_LABELS = {
    "leave_detector_out": "detector held out",
    "leave_twins_out": "rank-equivalent detectors held out together",
    "leave_class_out": "class held out",
}


def format_forecast(document: Mapping[str, Any]) -> str:
    """Return what `gnssrx gap` prints for `document`, the result of `GapForecast.to_dict`."""
    rows = document["rows"]
    columns = {
        "Detector": [row["detector"] for row in rows],
        "Class": [row["class"] for row in rows],
        "AUC": [format_with_interval(row["auc"], row["auc_interval"]) for row in rows],
        "Baseline gap": [format_number(row["baseline_gap"]) for row in rows],
        "Forecast gap": [format_with_interval(row["predicted_gap"], row["interval"]) for row in rows],
        "Realised gap": [format_with_interval(row.get("realised_gap"), row.get("realised_interval")) for row in rows],
        "Flags": [", ".join(row["flags"]) or "-" for row in rows],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    units = " or ".join(dict.fromkeys(row["resampled"] for row in rows))
    probes = ", ".join(f"{name} at strength {strength:g}" for name, strength in document["probes"].items())
    caption = (
        f"AUC is in condition {document['reference']}. Intervals are at 90 %, over {units}. The baseline uses that "
        f"AUC alone. The forecast ({document['forecaster']}) assumes this shift: {document['assumed_shift']}. "
        + (f"Probe: {probes}." if probes else "A mildly weakened condition, given with --probe, narrows it.")
    )
    parts = [format_table(list(columns), zip(*columns.values(), strict=True)), wrap_paragraph(caption)]
    if fit := document["own_fit"]:
        ridge = [f"{label} {format_number(fit[key]['r2'], 2)}" for key, label in _FIT_LABELS.items() if fit[key]]
        summary = (
            f"On the table's {fit['gaps']} realised gaps, the forecast has R² {format_number(fit['forecast_r2'], 2)} "
            f"and the baseline {format_number(fit['baseline_r2'], 2)}; the intervals cover "
            f"{fit['forecast_coverage']:.0%}. R² of a ridge fitted to them: {', '.join(ridge)}."
        )
        parts.append(wrap_paragraph(summary) + "\n" + format_verdicts({"Own fit": fit["verdict"]}))
    return "\n\n".join([*parts, *map(wrap_paragraph, document["notes"])])
