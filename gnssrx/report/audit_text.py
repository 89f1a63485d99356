"""An audit's artifact as text."""

import pandas as pd

from gnssrx.ingest.artifact import Artifact
from gnssrx.report.text import (
    TextTable,
    format_number,
    format_table,
    format_verdicts,
    format_with_interval,
    wrap_paragraph,
)

_METRIC_LABELS = {
    "auroc": "AUROC",
    "average_precision": "Avg precision",
    "brier": "Brier",
    "detection": "Detection",
    "false_alarm": "False alarms",
}


def build_main_table(artifact: Artifact) -> TextTable:
    """Return one row per detector and split of `artifact`, with a dash for an unknown metric."""
    rows = [
        [detector, split]
        + [
            format_with_interval(metrics[name], None if name == "brier" else metrics.get(f"{name}_interval"))
            for name in _METRIC_LABELS
        ]
        for detector, splits in artifact["summary"].items()
        if detector != "shortcut_flagged"
        for split, metrics in splits.items()
    ]
    return ["Detector", "Split", *_METRIC_LABELS.values()], rows


def format_artifact(artifact: Artifact) -> str:
    """Return what `gnssrx audit` prints for `artifact`."""
    header, rows = build_main_table(artifact)
    parts = []
    if any(cell != "-" for row in rows for cell in row[2:]):
        unit = artifact["summary"][rows[0][0]][rows[0][1]]["unit"]
        caption = f"Detection and false alarms are fractions of {unit}s. Intervals are at 95 %, over sessions."
        if (seed_count := len({run["seed"] for run in artifact["runs"]})) > 1:
            caption += f" Values are means over {seed_count} seeds, and an interval contains those of all seeds."
        parts += [format_table(header, rows), wrap_paragraph(caption)]
    elif session_rows := _list_session_rows(artifact):
        parts.append(
            format_table(("Detector", "Split", "AUROC in its session", "Detection", "False alarms"), session_rows)
        )
    if "defective" in artifact:
        means = pd.DataFrame(artifact["defective"]).groupby("detector", sort=False).mean()
        defective_rows = [
            (name, format_number(row.auroc_on_defective), format_number(row.auroc_on_sound))
            for name, row in means.iterrows()
        ]
        defective_header = ("Trained on the defective set", "AUROC there", "AUROC on the sound set")
        parts.append(format_table(defective_header, defective_rows))
    return "\n\n".join([*parts, format_verdicts(artifact["verdicts"]), *map(wrap_paragraph, artifact["notes"])])


def _list_session_rows(artifact: Artifact) -> list[list[str]]:
    """Return the metrics of the runs that have a single session, which do not generalise beyond it."""
    rows = [
        [run["detector"], run["split"]]
        + [format_number(run["by_session"][0][name]) for name in ("auroc", "detection", "false_alarm")]
        for run in artifact["runs"]
        if run["sessions"] == 1
    ]
    return [row for row in rows if set(row[2:]) != {"-"}]
