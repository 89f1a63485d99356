"""The figures of the optimism-gap study, drawn from its artifact alone."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gnssrx.ingest.artifact import Artifact
from gnssrx.report.style import BLUE, GREY, INK, ORANGE, create_figure, escape_label, get_series_colour

_GAP_LABEL = "Optimism gap (AUC lost)"
_PAPER_MARKER: dict[str, Any] = {
    "linestyle": "", "marker": "D", "markersize": 7, "fillstyle": "none", "color": INK, "label": "Paper",
}  # fmt: skip


def figures(artifact: Artifact) -> dict[str, Figure]:
    """Return every figure of `artifact`, keyed by its file name."""
    return {
        "figure1_gap_by_shift": plot_gap_by_shift(artifact),
        "figure2_gap_by_family": plot_gap_by_family(artifact),
        "figure3_gap_by_class": plot_gap_by_class(artifact),
        "figure4_predicted_gap": plot_predicted_gap(artifact),
    }


def plot_gap_by_shift(artifact: Artifact) -> Figure:
    """Figure 1: the gap against the size of the shift, for each detector and class and pooled."""
    figure, axes = create_figure(_format_title(artifact, "H1"))
    cells, design = pd.DataFrame(artifact["cells"]), artifact["design"]
    conditions = list(artifact["summary"]["gap_by_severity"])
    has_shifts = all(name in design["shifts"] for name in conditions)
    positions = design["shifts"] if has_shifts else {name: index for index, name in enumerate(conditions)}
    cells["x"] = cells["condition"].map(positions)
    lines = cells.pivot_table("gap", "x", ["detector", "class"])
    axes.plot(lines, color=GREY, alpha=0.35, linewidth=0.7, marker=".", markersize=3)[0].set_label(
        "A detector on a class"
    )
    axes.plot(cells.groupby("x")["gap"].mean(), "o-", color=BLUE, linewidth=2.2, label="Mean")
    published = artifact["paper"]["gap_by_severity"]
    if has_shifts and (shared := [name for name in conditions if name in published]):
        axes.plot([positions[name] for name in shared], [published[name] for name in shared], **_PAPER_MARKER)
    if not has_shifts:
        axes.set_xticks(range(len(conditions)), map(escape_label, conditions))
    axes.set(xlabel=escape_label(f"Shift ({design['shift_name']})") if has_shifts else "Condition", ylabel=_GAP_LABEL)
    axes.legend(frameon=False)
    return figure


def plot_gap_by_family(artifact: Artifact) -> Figure:
    """Figure 2: the gap of each family of detectors, also without the oracle."""
    figure, axes = create_figure(_format_title(artifact, "H2"))
    _draw_mean_bars(axes, artifact, "family", "detector", artifact["summary"].get("gap_by_family_without_oracle"))
    return figure


def plot_gap_by_class(artifact: Artifact) -> Figure:
    """Figure 3: the gap on each class of impairment."""
    figure, axes = create_figure(_format_title(artifact, "H3"))
    dot_column = "replicate" if len({row["replicate"] for row in artifact["rows"]}) > 1 else "detector"
    _draw_mean_bars(axes, artifact, "class", dot_column, None)
    return figure


def plot_predicted_gap(artifact: Artifact) -> Figure:
    """Figure 4: predicted against realised gaps, with a detector, a class or a rank-equivalent set held out."""
    figure, panels = create_figure(_format_title(artifact, "H4"), columns=3, width_in=11, sharex=True, sharey=True)
    rows, held_out = pd.DataFrame(artifact["rows"]), artifact["predictor"]["held_out"]
    fits = {
        "Detector held out": held_out["detector"],
        "Class held out": held_out["class"],
        "Equivalent detectors held out": artifact["checks"]["leave_twins_out"],
    }
    for axes, (name, fit) in zip(panels, fits.items(), strict=True):
        axes.set_xlabel("Realised gap")
        axes.set_title(f"{name}: R² {fit['r2']:.2f}" if fit else f"{name}: too few to test", fontsize=10)
        if fit:
            for impairment, class_rows in rows.groupby("class", sort=False):
                predicted = np.take(fit["predicted"], class_rows.index)
                axes.scatter(
                    class_rows["gap"], predicted, s=14, alpha=0.7, linewidths=0, label=escape_label(impairment)
                )
            axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    panels[0].set_ylabel("Predicted gap")
    if used_panels := [axes for axes in panels if axes.collections]:
        used_panels[0].legend(frameon=False, fontsize=8)
    return figure


def _draw_mean_bars(
    axes: Any, artifact: Artifact, by: str, dot_column: str, without_oracle: dict[str, float] | None
) -> None:
    """Draw mean gaps as bars, with a dot for each value of `dot_column` and the paper's values."""
    means, published = artifact["summary"][f"gap_by_{by}"], artifact["paper"][f"gap_by_{by}"]
    positions, width = np.arange(len(means), dtype=float), 0.36 if without_oracle else 0.6
    axes.set_xticks(positions, map(escape_label, means))
    if without_oracle:
        axes.bar(
            positions + width / 2,
            [without_oracle.get(name, np.nan) for name in means],
            width,
            color=ORANGE,
            label="No J/S oracle",
        )
        positions = positions - width / 2
    axes.bar(positions, list(means.values()), width, color=get_series_colour(5), label="Mean")
    dots = pd.DataFrame(artifact["rows"]).groupby([by, dot_column], as_index=False)["gap"].mean()
    offsets = (dots.groupby(by).cumcount() + 0.5) / dots.groupby(by)["gap"].transform("size") - 0.5
    dot_positions = dots[by].map(dict(zip(means, positions, strict=True))) + 0.7 * width * offsets
    axes.plot(dot_positions, dots["gap"], ".", color=BLUE, label=f"One {dot_column}")
    if means.keys() & published.keys():
        axes.plot(positions, [published.get(name, np.nan) for name in means], **_PAPER_MARKER)
    axes.set_ylabel(_GAP_LABEL)
    axes.figure.legend(frameon=False, loc="outside lower center", ncols=4)


def _format_title(artifact: Artifact, hypothesis: str) -> str:
    verdict = artifact["verdicts"][hypothesis]
    return f"{hypothesis}. {verdict['claim']}: {verdict['status']}"
