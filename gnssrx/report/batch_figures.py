"""The figures of a batch, drawn from its artifact alone: the study's, and those that only recordings allow."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gnssrx.ingest.artifact import Artifact
from gnssrx.report import study_figures
from gnssrx.report.style import BLUE, GREY, RED, create_figure, escape_label, get_series_colour

_MAX_PANEL_COUNT = 12
_MAX_DETECTOR_COUNT = 60
_LINE_STYLES = ("-", "--", ":", "-.")


def figures(artifact: Artifact) -> dict[str, Figure]:
    """Return every figure that the data of `artifact` allow, keyed by its file name."""
    by_name = study_figures.figures(artifact) if artifact["summary"] else {}
    aucs = pd.DataFrame(artifact["aucs"])
    if aucs["severity"].nunique() > 1:
        by_name["figure5_auc_by_severity"] = plot_auc_by_severity(aucs.dropna(subset="severity"), artifact["reference"])
    by_name["auc_by_detector"] = plot_auc_by_detector(aucs, artifact["reference"])
    if rows := artifact["controls"]["before_onset"]:
        title = "Control: attacked files before their onset against a clean file; 0.5 is expected"
        by_name["control_before_onset"] = _plot_auc_records(pd.DataFrame(rows), title, "A recording")
    if rows := artifact["controls"]["untouched"]:
        title = "Control: channels that the attack should not affect; 0.5 is expected"
        by_name["control_untouched"] = _plot_auc_records(pd.DataFrame(rows), title, "A class")
    if rows := artifact["leave_one_recording_out"]:
        title = "Your detectors on each recording, trained on the others"
        by_name["leave_one_recording_out"] = _plot_auc_records(
            pd.DataFrame(rows).assign(flagged=False), title, "A recording"
        )
    return by_name


def plot_auc_by_severity(aucs: pd.DataFrame, reference: str) -> Figure:
    """The paper's figure 5: each detector's AUC against severity, with the reference circled."""
    groups = list(aucs.groupby(["replicate", "class"], sort=False))[:_MAX_PANEL_COUNT]
    detectors = list(aucs["detector"].unique())
    figure, panels = _create_panels(
        "AUC as severity moves from the reference (circled)", len(groups), max(3.6, 0.22 * len(detectors))
    )
    lines = {}
    for axes, ((replicate, impairment), rows) in zip(panels, groups, strict=False):
        for detector, selected in rows.sort_values("severity").groupby("detector", sort=False):
            index, reference_rows = detectors.index(detector), selected[selected["condition"] == reference]
            style = {"color": get_series_colour(index), "linestyle": _LINE_STYLES[index // 8 % len(_LINE_STYLES)]}
            lines[escape_label(detector)] = axes.plot(selected["severity"], selected["auc"], marker=".", **style)[0]
            axes.plot(
                reference_rows["severity"],
                reference_rows["auc"],
                "o",
                color=get_series_colour(index),
                fillstyle="none",
                markersize=9,
            )
        axes.axhline(0.5, color=GREY, linewidth=0.8)
        axes.set(xlabel="Severity", ylim=(-0.04, 1.04))
        axes.set_title(
            escape_label(impairment if aucs["replicate"].nunique() == 1 else f"{replicate}: {impairment}"), size=10
        )
    panels[0].set_ylabel("AUC")
    figure.legend(lines.values(), lines, frameon=False, fontsize=8, loc="outside right center")
    return figure


def plot_auc_by_detector(aucs: pd.DataFrame, reference: str) -> Figure:
    """For each class, every detector's AUC in the reference condition with its interval, and in the others."""
    detectors, groups = (
        list(aucs["detector"].unique())[:_MAX_DETECTOR_COUNT],
        list(aucs.groupby("class"))[:_MAX_PANEL_COUNT],
    )
    figure, panels = _create_panels(
        "AUC of each detector, with 95 % intervals", len(groups), 1.8 + 0.22 * len(detectors)
    )
    conditions, handles = list(dict.fromkeys([reference, *aucs["condition"]])), {}
    for axes, (impairment, rows) in zip(panels, groups, strict=False):
        for index, condition in enumerate(conditions):
            selected = rows[(rows["condition"] == condition) & rows["detector"].isin(detectors)]
            positions = selected["detector"].map(detectors.index) + 0.7 * ((index + 0.5) / len(conditions) - 0.5)
            name = escape_label(condition) + (" (reference)" if index == 0 and condition != "reference" else "")
            handles[name] = _draw_intervals(axes, selected, positions, get_series_colour(index))
        _label_detector_axis(axes, detectors)
        axes.set_title(escape_label(impairment), size=10)
    figure.legend(handles.values(), handles, frameon=False, loc="outside lower center", ncols=min(len(handles), 5))
    return figure


def _plot_auc_records(rows: pd.DataFrame, title: str, unit: str) -> Figure:
    detectors = list(rows["detector"].unique())[:_MAX_DETECTOR_COUNT]
    rows = rows[rows["detector"].isin(detectors)]
    figure, axes = create_figure(title, width_in=8.5, height_in=1.8 + 0.3 * len(detectors))
    by_detector = rows.groupby("detector")["auc"]
    positions = rows["detector"].map(detectors.index) + 0.7 * (
        (by_detector.cumcount() + 0.5) / by_detector.transform("size") - 0.5
    )
    for flagged, colour, name in ((False, BLUE, unit), (True, RED, "Far from 0.5")):
        if (selected := rows["flagged"] == flagged).any():
            _draw_intervals(axes, rows[selected], positions[selected], colour).set_label(name)
    _label_detector_axis(axes, detectors)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    return figure


def _create_panels(title: str, count: int, height_in: float) -> tuple[Figure, Any]:
    columns = min(count, 4)
    rows = -(-count // columns)
    size = {"width_in": max(7.5, 2.5 + 2.8 * columns), "height_in": rows * height_in}
    figure, grid = create_figure(title, rows=rows, columns=columns, sharey=True, squeeze=False, **size)
    for unused in grid.ravel()[count:]:
        unused.set_visible(False)
    return figure, grid.ravel()


def _draw_intervals(axes: Any, rows: pd.DataFrame, positions: pd.Series, colour: str) -> Any:
    low, high = np.array(rows["interval"].tolist(), float).reshape(-1, 2).T
    axes.hlines(positions, low, high, color=colour, linewidth=0.8, alpha=0.45)
    return axes.plot(rows["auc"], positions, ".", color=colour)[0]


def _label_detector_axis(axes: Any, detectors: list[str]) -> None:
    axes.axvline(0.5, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(detectors)), map(escape_label, detectors))
    axes.set(xlabel="AUC", xlim=(-0.03, 1.03), ylim=(len(detectors) - 0.5, -0.5))
