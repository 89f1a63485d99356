"""Figures of the table from `compute_sqm_metrics`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gnssrx.core.errors import GnssrxError
from gnssrx.report.style import GREY, create_figure

_MAX_POINT_COUNT = 50_000
_METRIC_LABELS = {
    "delta": "Delta",
    "ratio": "Ratio",
    "early_late_phase_rad": "Early-late\nphase (rad)",
    "double_delta": "Double delta",
    "symmetric_difference": "Symmetric\ndifference",
}


def plot_sqm_metrics(metrics: pd.DataFrame) -> Figure:
    """Draw each metric over time, with one line per satellite.

    Args:
        metrics: The result of `compute_sqm_metrics`, or some of its rows.
    """
    _require_columns(metrics, "time_s", "satellite", *_METRIC_LABELS)
    labels = {name: label for name, label in _METRIC_LABELS.items() if metrics[name].notna().any()}
    figure, grid = create_figure(rows=len(labels), height_in=1.4 * len(labels) + 0.6, sharex=True, squeeze=False)
    for axes, (name, label) in zip(grid[:, 0], labels.items(), strict=True):
        for satellite, rows in metrics.groupby("satellite"):
            axes.plot(rows["time_s"], rows[name], linewidth=0.7, label=satellite)
        axes.set_ylabel(label, fontsize=9)
    axes.set_xlabel("Time (s)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=8, frameon=False)
    return figure


def plot_power_distortion(metrics: pd.DataFrame, *, baseline_s: float = 1.0) -> Figure:
    """Draw received power against correlation distortion, with one point per satellite and window.

    A jammer raises the power alone, multipath the distortion alone, and a spoofer both.

    Args:
        metrics: The result of `compute_sqm_metrics`, or some of its rows.
        baseline_s: The length of the initial interval whose median power is 0 dB.
    """
    _require_columns(metrics, "time_s", "power_db", "symmetric_difference_sigma")
    if not baseline_s > 0:
        raise GnssrxError(f"Invalid baseline_s={baseline_s}: it must be above 0.")
    baseline_db = metrics["power_db"][metrics["time_s"] < metrics["time_s"].min() + baseline_s].median()
    rows = metrics.sort_values("time_s").iloc[:: 1 + len(metrics) // _MAX_POINT_COUNT]
    figure, axes = create_figure("Power and distortion", width_in=6.5)
    points = axes.scatter(
        rows["symmetric_difference_sigma"], rows["power_db"] - baseline_db, 6, rows["time_s"], rasterized=True
    )
    # Noise alone gives a Rayleigh variable with a mean square of 1.
    axes.axvline(np.sqrt(np.log(1000)), color=GREY, linestyle="--", linewidth=0.8, label="99.9 % of thermal noise")
    axes.set(xlabel="Symmetric difference |E - L| (noise standard deviations)", ylabel="Received power (dB)")
    axes.set_xlim(left=0)
    axes.legend(fontsize=8, frameon=False)
    figure.colorbar(points, label="Time (s)")
    return figure


def _require_columns(metrics: pd.DataFrame, *names: str) -> None:
    if missing := [name for name in names if name not in metrics.columns]:
        raise GnssrxError(f"`metrics` lacks the column {missing[0]}. Pass the result of compute_sqm_metrics.")
    if metrics.empty:
        raise GnssrxError("`metrics` has no rows.")
