"""The figures of an audit, drawn from its artifact alone."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gnssrx.ingest.artifact import Artifact
from gnssrx.report.style import GREY, create_figure, escape_label, get_series_colour

_MAX_PANEL_COUNT = 6


def figures(artifact: Artifact) -> dict[str, Figure]:
    """Return every figure for which `artifact` has results, keyed by its file name."""
    runs = artifact["runs"]
    has_rates = any(each["false_alarm"] is not None for run in runs for each in run["by_session"])
    plotters = {
        "alarms_by_session": (plot_alarms_by_session, has_rates),
        "alarms_by_nuisance": (plot_alarms_by_nuisance, has_rates and bool(_list_binned_nuisances(artifact))),
        "precision_recall": (plot_precision_recall, any("precision_recall" in run for run in runs)),
        "calibration": (plot_calibration, any("calibration" in run for run in runs)),
        "nuisance_only": (plot_nuisance_only, bool(_select_tested_shortcuts(artifact))),
        "nuisance_twins": (plot_nuisance_twins, artifact.get("twins")),
        "random_windows": (plot_random_windows, artifact.get("splits")),
        "envelope": (plot_envelope, artifact.get("envelope")),
    }
    return {name: draw(artifact) for name, (draw, has_data) in plotters.items() if has_data}


def plot_alarms_by_session(artifact: Artifact) -> Figure:
    """Detection and false alarms at the frozen threshold: one dot per session, and a bar at their mean."""
    figure, panels = create_figure("The frozen threshold, session by session", columns=2, width_in=10, sharey=True)
    sessions = _concatenate_runs(artifact, lambda run: run["by_session"])
    detectors, splits = (list(sessions[column].unique()) for column in ("detector", "split"))
    width = 0.8 / len(splits)
    for axes, rate, label in zip(panels, ("detection", "false_alarm"), ("Detection", "False alarms"), strict=True):
        for (detector, split), selected in sessions.groupby(["detector", "split"], sort=False):
            left, values = detectors.index(detector) - 0.4 + width * splits.index(split), selected[rate].astype(float)
            colour, has_label = get_series_colour(splits.index(split)), axes is panels[0] and detector == detectors[0]
            positions = left + width * np.linspace(0.1, 0.9, len(selected) + 2)[1:-1]
            axes.plot(positions, values, ".", color=colour, alpha=0.7, label=escape_label(split) if has_label else None)
            axes.plot([left, left + width], [values.mean()] * 2, color=colour, linewidth=2)
        axes.set_xticks(range(len(detectors)), map(escape_label, detectors), rotation=30 * (len(detectors) > 5))
        axes.set(title=label, ylim=(-0.03, 1.03))
    panels[0].set_ylabel(escape_label(f"Fraction of {_get_unit(artifact)}s"))
    _draw_target_line(panels[1], artifact)
    figure.legend(frameon=False, loc="outside lower center", ncols=6)
    return figure


def plot_alarms_by_nuisance(artifact: Artifact) -> Figure:
    """Detection (solid) and false alarms (dashed) by bin of the first six nuisances, with one row per split."""
    names = _list_binned_nuisances(artifact)[:_MAX_PANEL_COUNT]
    splits = list(dict.fromkeys(run["split"] for run in artifact["runs"]))[:_MAX_PANEL_COUNT]
    size = {"width_in": max(2.2 * len(names), 6.5), "height_in": 1.2 + 2.8 * len(splits)}
    title = "Detection (solid) and false alarms (dashed) by nuisance"
    figure, panels = create_figure(title, rows=len(splits), columns=len(names), squeeze=False, sharey=True, **size)
    for name, column in zip(names, panels.T, strict=True):
        bins = _concatenate_runs(artifact, lambda run, name=name: run["by_nuisance"][name])
        for split, axes in zip(splits, column, strict=True):
            selected = bins[bins["split"] == split]
            order = [run["bins"][name] for run in artifact["runs"] if run["split"] == split]
            labels = list(dict.fromkeys(itertools.chain(*order)))
            for detector, colour in _iterate_detector_colours(artifact):
                rates = selected[selected["detector"] == detector].groupby("bin")[["detection", "false_alarm"]].mean()
                rates = rates.reindex(labels).to_numpy(float)
                axes.plot(
                    rates[:, 0], ".-", color=colour, label=escape_label(detector) if axes is panels[0, 0] else None
                )
                axes.plot(rates[:, 1], ".--", color=colour)
            axes.set_xticks(range(len(labels)), map(escape_label, labels), rotation=40, ha="right", fontsize=7)
            axes.set(ylim=(-0.03, 1.03), ylabel=escape_label(split) if name == names[0] else None)
        column[0].set_title(escape_label(name), fontsize=10)
    figure.legend(frameon=False, loc="outside lower center", ncols=6)
    return figure


def plot_precision_recall(artifact: Artifact) -> Figure:
    """Precision against recall for each split, averaged over the seeds."""
    figure, curves = _create_curve_panels(artifact, "precision_recall", "Precision and recall")
    for axes, points, style in curves:
        axes.plot(points.groupby("recall")["precision"].mean(), **style)
        axes.set(xlabel="Recall", ylabel="Precision")
    figure.legend(frameon=False, loc="outside lower center", ncols=6)
    return figure


def plot_calibration(artifact: Artifact) -> Figure:
    """The fraction of positives against the predicted probability, with larger markers for more cases."""
    figure, curves = _create_curve_panels(artifact, "calibration", "Calibration")
    for axes, points, style in curves:
        cases = points.groupby("bin")["cases"].sum()
        forecast, observed = (
            (points[key] * points["cases"]).groupby(points["bin"]).sum() / cases for key in ("forecast", "observed")
        )
        axes.plot(forecast, observed, linewidth=0.8, **style)
        axes.scatter(forecast, observed, s=6 + 160 * cases / cases.sum(), color=style["color"], alpha=0.7)
        axes.set(xlabel="Predicted probability", ylabel="Fraction of positives")
    for axes in figure.axes:
        axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    figure.legend(frameon=False, loc="outside lower center", ncols=6)
    return figure


def plot_nuisance_only(artifact: Artifact) -> Figure:
    """How well the nuisances alone predict the label."""
    figure, axes = create_figure("Predicting the label from nuisances alone")
    aurocs = {
        name: pd.DataFrame([{"all together": each["auroc"]} | each["auroc_by_nuisance"] for each in checks]).mean()
        for name, checks in _select_tested_shortcuts(artifact).items()
    }
    _draw_grouped_bars(axes, pd.DataFrame(aurocs), "AUROC on held-out sessions")
    axes.axhline(0.5, color=GREY, linestyle="--", linewidth=1)
    return figure


def plot_nuisance_twins(artifact: Artifact) -> Figure:
    """How far the score moves when one nuisance changes, and when the label does."""
    figure, axes = create_figure("Nuisance twins against label flips", width_in=9)
    twins = pd.DataFrame(artifact["twins"])
    changes = twins.pivot_table("twin_change", "detector", "nuisance", sort=False)
    changes.insert(0, "label flipped", twins.groupby("detector")["label_change"].mean(), allow_duplicates=True)
    _draw_grouped_bars(axes, changes, "Mean change in score")
    return figure


def plot_random_windows(artifact: Artifact) -> Figure:
    """AUROC when cases are split at random, and when whole sessions are held out."""
    figure, axes = create_figure("Random windows against held-out sessions")
    means = pd.DataFrame(artifact["splits"]).groupby("detector", sort=False)[["random_windows", "held_out_sessions"]]
    _draw_grouped_bars(axes, means.mean().rename(columns=lambda name: name.replace("_", " ")), "AUROC")
    return figure


def plot_envelope(artifact: Artifact) -> Figure:
    """AUROC by duration and SNR, for each feature set."""
    views = pd.DataFrame(artifact["envelope"]).groupby("view", sort=False)
    figure, panels = create_figure("Detectability: AUROC", columns=len(views), width_in=11, height_in=3.4, sharey=True)
    for axes, (view, cells) in zip(panels, views, strict=True):
        aurocs = cells.pivot_table("auroc", "samples", "snr_db")
        axes.imshow(aurocs, vmin=0.5, vmax=1, origin="lower", aspect="auto", cmap="Blues")
        for (row, column), value in np.ndenumerate(aurocs):
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8, color="kw"[int(value > 0.8)])
        axes.set_xticks(range(aurocs.shape[1]), aurocs.columns)
        axes.set_yticks(range(len(aurocs)), aurocs.index)
        axes.set(title=view, xlabel="SNR, dB")
        axes.grid(False)
    panels[0].set_ylabel("Duration, samples")
    return figure


def _concatenate_runs(artifact: Artifact, get_records: Any) -> pd.DataFrame:
    """Return the records that `get_records` gives for each run as one table, with the run's detector and split."""
    return pd.DataFrame(
        {"detector": run["detector"], "split": run["split"]} | each
        for run in artifact["runs"]
        for each in get_records(run)
    )


def _create_curve_panels(
    artifact: Artifact, curve: str, title: str
) -> tuple[Figure, list[tuple[Any, pd.DataFrame, Any]]]:
    """Create one panel per split. For each detector in it, return the axes, all seeds' points and the line style."""
    runs = [run for run in artifact["runs"] if curve in run]
    splits = list(dict.fromkeys(run["split"] for run in runs))[:_MAX_PANEL_COUNT]
    figure, panels = create_figure(title, columns=len(splits), width_in=2 + 3.6 * len(splits), squeeze=False)
    curves = []
    for split, axes in zip(splits, panels[0], strict=True):
        axes.set(title=escape_label(split), xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
        for detector, colour in _iterate_detector_colours(artifact):
            if selected := [
                pd.DataFrame(run[curve]) for run in runs if (run["detector"], run["split"]) == (detector, split)
            ]:
                style = {"color": colour, "label": escape_label(detector) if split == splits[0] else None}
                curves.append((axes, pd.concat(selected, ignore_index=True), style))
    return figure, curves


def _draw_grouped_bars(axes: Any, values: pd.DataFrame, label: str) -> None:
    """Draw one group of bars per row of `values`, with one colour per column."""
    width = 0.8 / values.shape[1]
    for index, (name, heights) in enumerate(values.items()):
        axes.bar(np.arange(len(values)) - 0.4 + width * (index + 0.5), heights, width, label=escape_label(name))
    tick_style = {"rotation": 25, "ha": "right"} if len(values) > 5 else {}
    axes.set_xticks(range(len(values)), map(escape_label, values.index), **tick_style)
    axes.set(ylabel=label, xlim=(-0.8, len(values) - 0.2))
    axes.figure.legend(frameon=False, loc="outside lower center", ncols=6)


def _draw_target_line(axes: Any, artifact: Artifact) -> None:
    axes.axhline(artifact["configuration"]["false_alarm"], color=GREY, linestyle="--", linewidth=1, label="Target")


def _iterate_detector_colours(artifact: Artifact) -> Iterator[tuple[str, str]]:
    detectors = dict.fromkeys(run["detector"] for run in artifact["runs"])
    return ((name, get_series_colour(index)) for index, name in enumerate(detectors))


def _list_binned_nuisances(artifact: Artifact) -> list[str]:
    return list(dict.fromkeys(name for run in artifact["runs"] for name, bins in run["by_nuisance"].items() if bins))


def _get_unit(artifact: Artifact) -> str:
    run = artifact["runs"][0]
    return str(artifact["summary"][run["detector"]][run["split"]]["unit"])


def _select_tested_shortcuts(artifact: Artifact) -> dict[str, list[dict[str, Any]]]:
    tested = {name: [each for each in checks if "auroc" in each] for name, checks in artifact["shortcuts"].items()}
    return {name: checks for name, checks in tested.items() if checks}
