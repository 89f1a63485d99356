"""The style of all figures, and saving them."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from gnssrx.core.recording import PathLike

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442",
)  # fmt: skip
INK, GREY = "#222222", "#8A8A8A"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK, GREY)


def get_series_colour(index: int) -> str:
    """Return the colour of the series with this index."""
    return COLOURS[index % len(COLOURS)]


def escape_label(text: object) -> str:
    """Escape `text` for a label. Matplotlib parses mathtext between dollar signs, and hides a leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


class _DisplayableFigure(Figure):
    """A figure that a notebook shows even if pyplot's inline backend has not been loaded."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def create_figure(
    title: str = "",
    *,
    rows: int = 1,
    columns: int = 1,
    width_in: float = 7.5,
    height_in: float = 4.2,
    **subplots: Any,
) -> tuple[Figure, Any]:
    """Return a figure that pyplot does not manage, and its axes as `Figure.subplots` returns them."""
    figure = _DisplayableFigure(figsize=(width_in, height_in), dpi=120, layout="constrained")
    grid = figure.subplots(rows, columns, **subplots)
    if title:
        figure.suptitle(title, fontsize=12, color=INK)
    for axes in figure.axes:
        axes.set_prop_cycle(color=COLOURS)
        axes.grid(color="#E6E6E6", linewidth=0.7)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=9)
        for side in {"top", "right"} & set(axes.spines):
            axes.spines[side].set_visible(False)
    return figure, grid


def save_figures(figures: Mapping[str, Figure], directory: PathLike, file_format: str = "png") -> list[Path]:
    """Write each figure to `directory/name.png`, or `.pdf`, and return the paths."""
    Path(directory).mkdir(exist_ok=True)
    paths = [Path(directory, f"{name}.{file_format}") for name in figures]
    for figure, path in zip(figures.values(), paths, strict=True):
        figure.savefig(path)
    return paths
