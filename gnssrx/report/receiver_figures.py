"""The figures that only this receiver's own records can give: interference, second peaks and the CAF."""

import numpy as np
from matplotlib.figure import Figure

from gnssrx.analysis.overview.grid import build_grid, build_grid_from_series
from gnssrx.analysis.overview.result import Overview
from gnssrx.report.caf_figures import plot_caf_comparison
from gnssrx.report.style import BLUE, COLOURS, RED
from gnssrx.report.time_axes import (
    WIDE_IN,
    NothingToDrawError,
    TimeFigure,
    compute_lines_height_in,
    draw_line,
    set_min_span,
)

_JAMMER_TYPES = ("cw", "narrowband", "pulsed", "chirp")


def plot_interference(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw the front-end monitor's jammer-to-noise ratio by jammer type, and what mitigation removed."""
    if not overview.samples or not len(records := overview.samples.interference):
        raise NothingToDrawError("This input has no record of the front-end monitor.")
    is_mitigated = overview.samples.settings.get("mitigate") or records["removed_power_db"].any()
    if not is_mitigated and not (records["jammer_type"] != b"").any():
        raise NothingToDrawError("The front-end monitor found no jammer.")
    plot = TimeFigure.from_overview(overview, [1.2, 0.9, 0.9] if is_mitigated else [1.2], width_in)
    for axes in plot.axes:
        plot.shade_events(axes)
    time_s, ratio_axes = records["time_s"], plot.axes[0]
    for jammer_type, colour in zip(_JAMMER_TYPES, COLOURS, strict=False):
        if (is_type := records["jammer_type"] == jammer_type.encode()).any():
            ratio_db = np.where(is_type, records["jammer_to_noise_db"], np.nan)
            grid = build_grid([jammer_type], np.zeros(len(time_s), np.intp), time_s, ratio_db)
            draw_line(ratio_axes, grid.time_s, grid.maximum[0], color=colour, label=jammer_type)
    plot.set_title(ratio_axes, "J/N (dB)" if ratio_axes.lines else "J/N (dB): no jammer")
    set_min_span(ratio_axes, 10)
    if ratio_axes.lines:
        plot.add_legend(ratio_axes)
    if is_mitigated:
        names = ("removed_power_db", "blanked_fraction", "excised_fraction")
        grid = build_grid_from_series({name: (time_s, records[name]) for name in names})
        _, power_axes, fraction_axes = plot.axes
        plot.set_title(power_axes, "Power removed by mitigation (dB)")
        draw_line(power_axes, grid.time_s, grid.mean[0], color=BLUE)
        set_min_span(power_axes, 2)
        plot.set_title(fraction_axes, "Removed (%)")
        for values, label, colour in ((grid.mean[1], "blanked", BLUE), (grid.mean[2], "excised", RED)):
            draw_line(fraction_axes, grid.time_s, 100 * values, color=colour, label=label)
        set_min_span(fraction_axes, 5)
        plot.add_legend(fraction_axes)
    return plot.figure


def plot_second_peaks(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw the delay and relative power of each second correlation peak that the receiver's searches found."""
    if not overview.samples or not np.isfinite((searches := overview.samples.second_peaks)["delay_chips"]).any():
        raise NothingToDrawError("The receiver found no second correlation peak.")
    records = searches[np.isfinite(searches["delay_chips"])]
    names, row_indices = np.unique(records["satellite"].astype(str), return_inverse=True)
    first_time_s = records["time_s"][row_indices == np.bincount(row_indices).argmax()]
    step_s = float(np.median(np.diff(first_time_s))) if len(first_time_s) > 1 else 1.0
    delay, level = (
        build_grid(names.tolist(), row_indices, records["time_s"], records[column], step_s)
        for column in ("delay_chips", "relative_power_db")
    )
    plot = TimeFigure.from_overview(overview, [compute_lines_height_in(delay, 1.2)] * 2, width_in)
    plot.draw_labelled_lines(plot.axes[0], delay, "Second peak's delay (chips)", 2)
    plot.draw_labelled_lines(plot.axes[1], level, "Its power over the tracked peak's (dB)", 6)
    return plot.figure


def plot_attack_caf(overview: Overview) -> Figure:
    """Draw one satellite's cross-ambiguity function before and during the first attack."""
    if not overview.samples or not overview.samples.cafs:
        raise NothingToDrawError("The cross-ambiguity function needs an attack in a recording that can be read twice.")
    return plot_caf_comparison(overview.samples.cafs)
