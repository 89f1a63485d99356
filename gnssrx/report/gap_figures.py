"""The figure of a gap forecast."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gnssrx.report.style import BLUE, GREY, RED, create_figure, escape_label

_MAX_ROW_COUNT = 60


def plot_forecast(rows: pd.DataFrame) -> Figure:
    """Draw the forecast, its interval, the baseline and the realised gap of the first 60 `rows` of a `GapForecast`."""
    rows = rows[:_MAX_ROW_COUNT]
    figure, axes = create_figure("Forecast gap, with 90 % intervals", height_in=1.8 + 0.25 * len(rows))
    positions = np.arange(len(rows))
    axes.hlines(positions, *np.transpose(rows["interval"].tolist()), color=BLUE, alpha=0.45)
    axes.plot(rows["predicted_gap"], positions, "o", color=BLUE, label="Forecast")
    axes.plot(rows["baseline_gap"], positions, "|", color=GREY, markersize=10, label="Baseline, from the AUC alone")
    if "realised_gap" in rows:
        axes.plot(rows["realised_gap"], positions, "x", color=RED, label="Realised")
    axes.set_yticks(positions, map(escape_label, rows["detector"] + " on " + rows["class"]))
    axes.set(xlabel="AUC lost", ylim=(len(rows) - 0.5, -0.5))
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure
