"""The figures of sky, position and clock, drawn from an overview."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from gnssrx.analysis.detect.result import ATTACK_KINDS
from gnssrx.analysis.overview.grid import compute_change_from_start, compute_nanmedian
from gnssrx.analysis.overview.result import Overview, Trajectory
from gnssrx.navigation.gps_time import Floats
from gnssrx.report.signal_figures import SYSTEM_NAMES, compute_cn0_limits_dbhz
from gnssrx.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, create_figure
from gnssrx.report.time_axes import (
    FRAME_COLOUR,
    KIND_COLOURS,
    NARROW_IN,
    SYSTEM_COLOURS,
    WIDE_IN,
    NothingToDrawError,
    TimeFigure,
    draw_line,
    set_min_span,
)

_MIN_HALF_SPAN_M = 5.0
_AUTHENTICITY_COLOURS = {"authentic": GREEN, "spoofed": PURPLE}
_UNKNOWN_COLOURS = (GREY, INK)


def sky_plot(overview: Overview, width_in: float = NARROW_IN) -> Figure:
    """Draw each satellite's path by azimuth and elevation, coloured by C/N0 and named at its last position."""
    sky = overview.sky or _get_trajectory(overview).sky
    figure, axes = create_figure(width_in=width_in, height_in=width_in, subplot_kw={"projection": "polar"})
    figure.set_layout_engine(None)
    axes.set_position((0.08, 0.15, 0.84, 0.78))
    axes.set(theta_zero_location="N", theta_direction=-1, rlim=(90, 0), rlabel_position=22.5)
    axes.set_thetagrids(range(0, 360, 45), ["N", "", "E", "", "S", "", "W", ""])
    axes.set_rgrids([30, 60], ["30°", "60°"], color=GREY, fontsize=8)
    axes.spines["polar"].set_color(FRAME_COLOUR)
    azimuth_rad, elevation_deg = np.radians(sky.azimuth_deg), sky.elevation_deg.clip(0, 90)
    last_rows = {name: row for row, name in enumerate(sky.satellite.tolist())}
    is_dense = len(last_rows) > 16
    sizes = np.full(len(azimuth_rad), 4.0)
    sizes[list(last_rows.values())] = 30 if is_dense else 90
    order = np.argsort(sizes, kind="stable")
    points = {"x": azimuth_rad[order], "y": elevation_deg[order], "s": sizes[order], "linewidths": 0, "clip_on": False}
    if np.isfinite(sky.cn0_dbhz).any():
        low, high = compute_cn0_limits_dbhz(sky.cn0_dbhz)
        markers = axes.scatter(**points, c=sky.cn0_dbhz[order], vmin=low, vmax=high, plotnonfinite=True)
        markers.set_cmap(markers.get_cmap().with_extremes(bad=GREY))
        colour_bar = figure.colorbar(markers, figure.add_axes((0.38, 0.055, 0.4, 0.018)), orientation="horizontal")
        colour_bar.ax.spines["outline"].set_visible(False)
        colour_bar.ax.tick_params(labelsize=8, length=0)
        figure.text(0.36, 0.064, "C/N0 (dB-Hz)", ha="right", va="center", fontsize=8.5, color=INK)
    else:
        axes.scatter(**points, color=BLUE)
    style = {"fontsize": 6.5 if is_dense else 8, "path_effects": [withStroke(linewidth=2, foreground="white")]}
    for name, row in last_rows.items():
        position = (azimuth_rad[row], elevation_deg[row])
        axes.annotate(name, position, (0, 4 if is_dense else 7), textcoords="offset points", ha="center", **style)
    return figure


def ground_track(overview: Overview, width_in: float = NARROW_IN) -> Figure:
    """Draw the horizontal fixes around the reference position, coloured by attack or by solution."""
    groups = _group_horizontal_fixes(overview)
    groups = {label: (colour, points_m[np.isfinite(points_m[:, 0])]) for label, (colour, points_m) in groups.items()}
    groups = {label: group for label, group in groups.items() if len(group[1])}
    figure, axes = create_figure(width_in=width_in, height_in=width_in)
    figure.set_layout_engine(None)
    axes.set_position((0.19, 0.14, 0.77, 0.77))
    all_points_m = np.concatenate([points_m for _, points_m in groups.values()])
    marker_size = 6 if len(all_points_m) < 500 else 3
    for label, (colour, points_m) in groups.items():
        axes.plot(*points_m.T, ".", color=colour, alpha=0.7, markersize=marker_size, mew=0, label=label)
    low_m, high_m = all_points_m.min(axis=0), all_points_m.max(axis=0)
    half_span_m = max(0.55 * (high_m - low_m).max(), _MIN_HALF_SPAN_M)
    east_m, north_m = ((centre_m - half_span_m, centre_m + half_span_m) for centre_m in (low_m + high_m) / 2)
    axes.set(xlim=east_m, ylim=north_m)
    axes.set_xlabel("East (m)", fontsize=9)
    axes.set_ylabel("North (m)", fontsize=9)
    axes.locator_params(nbins=5)
    axes.spines[:].set_color(FRAME_COLOUR)
    if list(groups) != ["no attack"]:
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=8, handletextpad=0,
            columnspacing=0.4, borderaxespad=0.2,
        )  # fmt: skip
    return figure


def position_and_clock(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw position and clock bias relative to their reference, the clock drift from Doppler, and RAIM.

    For a log without pseudoranges or ephemerides, draw the position that the receiver logged.
    """
    if reported := overview.reported_fixes:
        plot = TimeFigure.from_overview(overview, [1.6], width_in)
        plot.shade_events(plot.axes[0])
        _draw_position(plot, "Logged position (m)", reported.time_s, reported.east_north_up_m)
        return plot.figure
    trajectory = _get_trajectory(overview)
    time_s, fixes = trajectory.time_s, trajectory.fixes
    has_drift, has_raim = (bool(np.isfinite(values).any()) for values in (fixes.clock_drift_m_s, fixes.raim_statistic))
    plot = TimeFigure.from_overview(overview, [1.3, 1.0, *[0.8] * (has_drift + has_raim)], width_in)
    _, clock_axes, *other_axes = plot.axes
    for axes in plot.axes:
        plot.shade_events(axes)
    _draw_position(plot, f"Position, {'+'.join(trajectory.systems)} (m)", time_s, trajectory.east_north_up_m)
    plot.set_title(clock_axes, f"Clock bias (m), less a rate of {trajectory.clock_rate_m_s:z.2f} m/s")
    draw_line(clock_axes, time_s, trajectory.clock_departure_m, color=BLUE)
    set_min_span(clock_axes, 4 * _MIN_HALF_SPAN_M)
    if has_drift:
        plot.set_title(other_axes[0], "Clock drift from Doppler (m/s)")
        draw_line(other_axes[0], time_s, fixes.clock_drift_m_s, color=BLUE)
        set_min_span(other_axes[0], 2)
    if has_raim:
        raim_axes, ratio = other_axes[-1], np.maximum(fixes.raim_statistic / fixes.raim_threshold, 1e-3)
        plot.set_title(raim_axes, "RAIM statistic over its threshold")
        draw_line(raim_axes, time_s, ratio, color=BLUE)
        raim_axes.plot(time_s[fixes.raim_alarm], ratio[fixes.raim_alarm], ".", color=RED, markersize=4)
        raim_axes.axhline(1, color=ORANGE, linewidth=0.9, linestyle="--")
        raim_axes.set(yscale="log", ylim=(7e-4, max(10, 3 * np.nanmax(ratio))))
        raim_axes.yaxis.set_major_formatter("{x:g}")
        raim_axes.minorticks_off()
    return plot.figure


def plot_system_comparison(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw each system's change in C/N0 and its independent fix, and the inter-system clock bias and drift."""
    cn0, trajectory = overview.observables.get("cn0_dbhz"), overview.route
    letters = np.array([name[0] for name in cn0.names] if cn0 else [])
    if not cn0 or len(set(letters)) < 2:
        raise NothingToDrawError("This input has satellites of fewer than two systems.")
    change_db = compute_change_from_start(cn0.mean)
    systems = [system for system in SYSTEM_NAMES if system in letters]
    # By title: the minimum span, the times, and the series by a label that starts with a system letter.
    panels = {
        "C/N0 change (dB)": (6.0, cn0.time_s, {s: compute_nanmedian(change_db[letters == s], 0) for s in systems})
    }
    if trajectory:
        time_s, solutions = trajectory.time_s, trajectory.system_solutions
        distances_m = {system: np.linalg.norm(fix.east_north_up_m, axis=1) for system, fix in solutions.items()}
        biases_m = {
            name: compute_change_from_start(bias_m[None])[0] for name, bias_m in trajectory.inter_system_bias_m.items()
        }
        panels["From the reference (m)"] = 4 * _MIN_HALF_SPAN_M, time_s, distances_m
        panels["Clock bias change (m)"] = 4 * _MIN_HALF_SPAN_M, time_s, biases_m
        panels["Clock drift (m/s)"] = 2.0, time_s, trajectory.inter_system_drift_m_s
    panels = {title: panel for title, panel in panels.items() if panel[2]}
    plot = TimeFigure.from_overview(overview, [1.0] * len(panels), width_in)
    for axes, (title, (min_span, time_s, series)) in zip(plot.axes, panels.items(), strict=True):
        plot.set_title(axes, title)
        plot.shade_events(axes)
        for label, values in series.items():
            draw_line(axes, time_s, values, color=SYSTEM_COLOURS.get(label[0], GREY), label=label)
        set_min_span(axes, min_span)
        plot.add_legend(axes)
    return plot.figure


def plot_peak_solutions(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw position and clock of each solution that `peaks=2` separates."""
    if not (solutions := _get_trajectory(overview).peak_solutions):
        raise NothingToDrawError("There is one solution. Separating two needs peaks=2 and two resolvable signals.")
    plot = TimeFigure.from_overview(overview, [0.8, 0.8, 0.8, 1.1], width_in)
    colours = _assign_solution_colours(list(solutions))
    titles = ("East (m)", "North (m)", "Up (m)", "Clock bias (m)")
    for column, (axes, title) in enumerate(zip(plot.axes, titles, strict=True)):
        plot.set_title(axes, title)
        plot.shade_events(axes)
        for label, solution in solutions.items():
            values = np.column_stack([solution.east_north_up_m, solution.clock_departure_m])[:, column]
            draw_line(axes, solution.time_s, values, color=colours[label], label=label)
        set_min_span(axes, 4 * _MIN_HALF_SPAN_M)
    plot.add_legend(plot.axes[0])
    return plot.figure


def _draw_position(plot: TimeFigure, title: str, time_s: Floats, east_north_up_m: Floats) -> None:
    axes = plot.axes[0]
    plot.set_title(axes, title)
    for column, name, colour in ((2, "up", GREY), (0, "east", BLUE), (1, "north", GREEN)):
        draw_line(axes, time_s, east_north_up_m[:, column], color=colour, label=name)
    plot.add_legend(axes)
    set_min_span(axes, 4 * _MIN_HALF_SPAN_M)


def _assign_solution_colours(labels: list[str]) -> dict[str, str]:
    unknown_labels = [label for label in labels if label not in _AUTHENTICITY_COLOURS]
    return _AUTHENTICITY_COLOURS | dict(zip(unknown_labels, _UNKNOWN_COLOURS, strict=False))


def _group_horizontal_fixes(overview: Overview) -> dict[str, tuple[str, Floats]]:
    """Return a colour and the east and north offsets for each label of the legend."""
    trajectory, fixes = overview.route, overview.reported_fixes or _get_trajectory(overview)
    if trajectory and (solutions := trajectory.peak_solutions):
        colours = _assign_solution_colours(list(solutions))
        return {label: (colours[label], solution.east_north_up_m[:, :2]) for label, solution in solutions.items()}
    time_s, kinds = fixes.time_s, np.full(len(fixes.time_s), "no attack", object)
    for event in overview.detection.events:
        if event.kind in ATTACK_KINDS:
            kinds[(time_s >= event.start_s) & (time_s <= event.end_s)] = event.kind
    colours = {kind: KIND_COLOURS[kind] for kind in ATTACK_KINDS} | {"no attack": BLUE}
    groups = {kind: (colour, fixes.east_north_up_m[kinds == kind, :2]) for kind, colour in colours.items()}
    if trajectory and (
        others := [fix for s, fix in trajectory.system_solutions.items() if s not in trajectory.systems]
    ):
        groups["other systems"] = GREEN, np.concatenate([solution.east_north_up_m[:, :2] for solution in others])
    return groups


def _get_trajectory(overview: Overview) -> Trajectory:
    if not overview.route:
        raise NothingToDrawError(f"There is no position: {overview.no_fix_reason}")
    return overview.route
