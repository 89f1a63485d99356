"""Figures whose axes share one time axis, aligned from figure to figure."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gnssrx.analysis.detect.result import Event
from gnssrx.analysis.overview.grid import Grid, compute_change_from_start
from gnssrx.analysis.overview.result import Overview
from gnssrx.core.errors import GnssrxError
from gnssrx.navigation.gps_time import Floats
from gnssrx.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, create_figure

WIDE_IN, NARROW_IN = 10.0, 4.6
KIND_COLOURS = {"jamming": ORANGE, "spoofing": PURPLE, "degradation": GREY, "multipath": SKY}
SYSTEM_COLOURS = {"G": BLUE, "E": RED, "C": GREEN, "R": PURPLE, "J": SKY, "S": ORANGE}
NO_DATA_COLOUR, FRAME_COLOUR = "#F1F1F1", "#B0B0B0"

_LEFT_IN, _RIGHT_IN, _TITLE_IN, _BOTTOM_IN = 1.02, 0.52, 0.3, 0.46
_STRIP_IN, _LABEL_IN = 0.16, 0.115
_MAX_SHADED_EVENT_COUNT = 100
_MAX_TICK_LABEL_LENGTH = 14
_LINE_COLOURS = [*colormaps["tab10"](range(10)), *colormaps["tab20b"](range(0, 20, 2))]


class NothingToDrawError(GnssrxError):
    """The input lacks the data for this figure. The message says which."""


class TimeFigure:
    """Axes stacked from the top, each under its title. Margins are fixed in inches; a layout engine would vary them."""

    def __init__(
        self, span_s: tuple[float, float], heights_in: Sequence[float], width_in: float, events: Sequence[Event] = ()
    ) -> None:
        self._events, self._width_in = events, width_in
        self._height_in = sum(heights_in) + _TITLE_IN * len(heights_in) + _BOTTOM_IN
        self.figure: Figure
        self.figure, grid = create_figure(
            rows=len(heights_in), width_in=width_in, height_in=self._height_in, squeeze=False
        )
        self.figure.set_layout_engine(None)
        self.axes: list[Any] = list(grid[:, 0])
        top_in = self._height_in
        for axes, height_in in zip(self.axes, heights_in, strict=True):
            top_in -= _TITLE_IN + height_in
            self._set_position(axes, _LEFT_IN, top_in, width_in - _LEFT_IN - _RIGHT_IN, height_in)
            axes.set_xlim(span_s[0], max(span_s[1], span_s[0] + 1e-3))
            axes.xaxis.set_major_locator(_create_time_locator(width_in))
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
            axes.ticklabel_format(useOffset=False, scilimits=(-5, 8))
            axes.tick_params(labelbottom=axes is self.axes[-1], color=FRAME_COLOUR, length=3)
            axes.spines[:].set_color(FRAME_COLOUR)
        self.axes[-1].set_xlabel("Time (s)", fontsize=9)

    @classmethod
    def from_overview(cls, overview: Overview, heights_in: Sequence[float], width_in: float) -> Self:
        return cls((overview.start_s, overview.end_s), heights_in, width_in, overview.detection.events)

    def set_title(self, axes: Any, text: str) -> None:
        axes.set_title(text, loc="left", fontsize=9.5, color=INK, y=1, pad=5)

    def shade_events(self, axes: Any) -> None:
        """Shade the interval of each attack and degradation."""
        events = [event for event in self._events if event.kind != "multipath"]
        for event in events[:_MAX_SHADED_EVENT_COUNT]:
            axes.axvspan(event.start_s, event.end_s, color=KIND_COLOURS[event.kind], alpha=0.16, linewidth=0, zorder=0)

    def draw_image(self, axes: Any, edges_s: Floats, values: Floats, bottom: float, top: float, **style: Any) -> Any:
        """Draw the rows of `values` from `bottom` to `top`, in grey where they are NaN."""
        limits_s = axes.get_xlim()
        end_s = edges_s[0] + (edges_s[1] - edges_s[0]) * values.shape[1]  # The last bin may be short.
        axes.set_facecolor(NO_DATA_COLOUR)
        axes.grid(visible=False)
        extent = (edges_s[0], end_s, bottom, top)
        image = axes.imshow(values, extent=extent, origin="lower", aspect="auto", interpolation="nearest", **style)
        axes.set_xlim(limits_s)
        return image

    def draw_strips(self, axes: Any, names: Sequence[str], edges_s: Floats, values: Floats, **style: Any) -> Any:
        """Draw one labelled strip of colour per name, from the top."""
        image = self.draw_image(axes, edges_s, values[::-1], 0, len(names), **style)
        axes.hlines(range(1, len(names)), *axes.get_xlim(), color="white", linewidth=0.8)
        font_size = 8 * min(1, _MAX_TICK_LABEL_LENGTH / max(map(len, names)))
        axes.set_yticks(np.arange(len(names)) + 0.5, names[::-1], fontsize=font_size)
        axes.tick_params(axis="y", length=0)
        return image

    def draw_labelled_lines(self, axes: Any, grid: Grid, title: str, min_span: float) -> None:
        """Draw one line per channel, named in the right margin. If the names do not fit, the largest changes are."""
        self.set_title(axes, title)
        self.shade_events(axes)
        label_count = int(axes.get_position().height * self._height_in / _LABEL_IN)
        changes = np.nan_to_num(np.abs(compute_change_from_start(grid.mean))).mean(axis=1)
        rows = np.flatnonzero(np.isfinite(grid.mean).any(axis=1))
        labelled_rows = sorted(rows[np.argsort(-changes[rows], kind="stable")][:label_count].tolist())
        colours = {row: _LINE_COLOURS[index % len(_LINE_COLOURS)] for index, row in enumerate(labelled_rows)}
        for row in rows.tolist():
            style = {"color": colours[row], "linewidth": 0.9} if row in colours else {"color": "#CCCCCC", "zorder": 1}
            draw_line(axes, grid.time_s, grid.mean[row], label=grid.names[row], **style)
        set_min_span(axes, min_span)
        bottom, top = axes.get_ylim()
        last_values = {row: grid.mean[row][np.isfinite(grid.mean[row])][-1] for row in labelled_rows}
        labelled_rows.sort(key=last_values.__getitem__)
        heights = _separate_labels([(last_values[row] - bottom) / (top - bottom) for row in labelled_rows], label_count)
        for row, height in zip(labelled_rows, heights, strict=True):
            position = {"xy": (1, height), "xycoords": "axes fraction", "xytext": (3, 0), "textcoords": "offset points"}
            axes.annotate(grid.names[row], **position, va="center", fontsize=7.5, color=colours[row])

    def add_colour_bar(self, axes: Any, image: Any, ticks: Any = None) -> Any:
        """Add a colour bar in the right margin."""
        bottom_in, height_in = np.multiply(axes.get_position().bounds[1::2], self._height_in)
        bar_in, bar_axes = min(max(height_in, 0.4), 1.6), self.figure.add_axes((0, 0, 1, 1))
        self._set_position(
            bar_axes, self._width_in - _RIGHT_IN + 0.07, bottom_in + (height_in - bar_in) / 2, 0.08, bar_in
        )
        colour_bar = self.figure.colorbar(image, bar_axes, ticks=ticks or MaxNLocator(4, steps=[1, 2, 5, 10]))
        colour_bar.ax.spines["outline"].set_visible(False)
        bar_axes.tick_params(labelsize=8, length=0, pad=2)
        return colour_bar

    def add_legend(self, axes: Any) -> None:
        """Add a legend on the line of the title, which must be short."""
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=6, frameon=False, fontsize=8,
            borderpad=0, borderaxespad=0.4, columnspacing=0.7, handlelength=0.8, handletextpad=0.3,
        )  # fmt: skip

    def _set_position(self, axes: Any, *box_in: float) -> None:
        axes.set_position(np.divide(box_in, (self._width_in, self._height_in) * 2))


def compute_strips_height_in(grid: Grid) -> float:
    return max(len(grid.names) * _STRIP_IN * (1 if len(grid.names) <= 16 else 0.8), 0.4)


def compute_lines_height_in(grid: Grid, min_height_in: float) -> float:
    """Return a height at which `draw_labelled_lines` can name every line, up to the number of colours."""
    return max(min_height_in, (min(len(grid.names), len(_LINE_COLOURS)) + 0.5) * _LABEL_IN)


def set_width(figure: Figure, width_in: float) -> None:
    """Stretch the time axes and keep the margins, which costs half as much as drawing the figure again."""
    old_width_in = figure.get_figwidth()
    for axes in figure.axes:
        box = axes.get_position()
        left_in, inner_width_in = box.x0 * old_width_in, box.width * old_width_in
        if math.isclose(left_in, _LEFT_IN):
            inner_width_in += width_in - old_width_in
            axes.xaxis.set_major_locator(_create_time_locator(width_in))
        else:  # a colour bar
            left_in += width_in - old_width_in
        axes.set_position((left_in / width_in, box.y0, inner_width_in / width_in, box.height))
    figure.set_figwidth(width_in)


def draw_line(axes: Any, time_s: Floats, values: Floats, **style: Any) -> None:
    """Draw a line with gaps at NaN. A value without neighbours is drawn as a dot."""
    is_finite = np.pad(np.isfinite(values), 1)
    is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]
    axes.plot(time_s, values, **{"linewidth": 1.1, "marker": ".", "markersize": 2.5, "markevery": is_isolated} | style)


def set_min_span(axes: Any, span: float) -> None:
    """Widen the vertical axis to at least `span`, so that noise does not look like an event."""
    bottom, top = axes.get_ylim()
    if top - bottom < span:
        axes.set_ylim((bottom + top - span) / 2, (bottom + top + span) / 2)


def _separate_labels(heights: Sequence[float], capacity: int) -> Floats:
    """Move ascending `heights`, as fractions of the axes, until they are `1 / capacity` apart and inside the axes."""
    offsets = (np.arange(len(heights)) + 0.5) / capacity
    slack = np.subtract(heights, offsets)
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return np.asarray(offsets + slack.clip(0, 1 - len(heights) / capacity))


def _create_time_locator(width_in: float) -> MaxNLocator:
    return MaxNLocator(round(width_in), steps=[1, 2, 5, 10])
