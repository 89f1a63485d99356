"""The figures of events, C/N0, power and correlation shape, drawn from an overview."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from gnssrx.analysis.overview.grid import Grid, Image, compute_change_from_start
from gnssrx.analysis.overview.result import Overview
from gnssrx.ingest.tracks.reader import match_channel_names
from gnssrx.report.style import BLUE, INK, RED
from gnssrx.report.time_axes import (
    KIND_COLOURS,
    WIDE_IN,
    NothingToDrawError,
    TimeFigure,
    compute_lines_height_in,
    compute_strips_height_in,
    draw_line,
    set_min_span,
)

SYSTEM_NAMES = {"G": "GPS", "E": "Galileo", "C": "BeiDou", "R": "GLONASS", "J": "QZSS", "S": "SBAS", "I": "NavIC"}

_DEFAULT_PEAK_COUNT = 3
_MIN_IMAGE_TAP_COUNT = 9
# Blue below the threshold, which is the middle, and orange above it.
_SCORE_COLOUR_MAP = LinearSegmentedColormap.from_list(
    "scores", [(0, "#DCE8F1"), (0.4999, "#7FA9C9"), (0.5, "#F2A65A"), (0.75, RED), (1, "#8C2400")]
)
_SPECTRUM_COLOUR_MAP = colormaps["magma"].resampled(48)  # Finer steps would only spend PNG bytes on noise.
# Title, and the minimum span of the axis.
_FRONT_END_AXES = {
    "power_db": ("Received power (dB, in the file's units)", 2),
    "agc_db": ("AGC gain (dB); a jammer lowers it", 4),
    "agc_count": ("AGC count; a jammer lowers it", 500),
    "jam_indicator": ("Jamming indicator (0 to 255)", 50),
}
_BAND_NAMES = {
    "E1": "E1", "E5": "E5a", "E6": "E6", "E7": "E5b", "E8": "E5",
    "C1": "B1C", "C2": "B1I", "C5": "B2a", "C6": "B3", "C7": "B2b", "C8": "B2", "I9": "S",
}  # fmt: skip


def timeline(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw events as bars with a mark at each alarm, above each test's score as a multiple of its threshold."""
    if not (tests := overview.tests):
        raise NothingToDrawError("No test could be run on this input, so there is no event to show.")
    plot = TimeFigure.from_overview(overview, [0.8, compute_strips_height_in(tests)], width_in)
    event_axes, score_axes = plot.axes
    plot.set_title(event_axes, "Events (▼ alarm)" if overview.detection.events else "Events: none")
    for row, (kind, colour) in enumerate(KIND_COLOURS.items()):
        events = [event for event in overview.detection.events if event.kind == kind]
        event_axes.broken_barh([(e.start_s, e.end_s - e.start_s) for e in events], (row - 0.3, 0.6), color=colour)
        event_axes.plot([e.alarm_s for e in events], [row] * len(events), "v", color=INK, markersize=5, clip_on=False)
    event_axes.set_yticks(range(len(KIND_COLOURS)), KIND_COLOURS, fontsize=8)
    event_axes.set_ylim(len(KIND_COLOURS) - 0.5, -0.5)
    event_axes.tick_params(axis="y", length=0)
    plot.set_title(score_axes, "Each test's score over its threshold")
    image = plot.draw_strips(
        score_axes, tests.names, tests.edges_s, tests.maximum.clip(0, 2), cmap=_SCORE_COLOUR_MAP, vmin=0, vmax=2
    )
    plot.add_colour_bar(score_axes, image, [0, 1, 2]).set_ticklabels(["0", "1", "≥ 2"])
    return plot.figure


def cn0(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw the C/N0 of each satellite in the L1 band, as labelled lines and as strips."""
    if not (grid := overview.observables.get("cn0_dbhz")):
        raise NothingToDrawError(
            "No satellite was ever in lock." if overview.samples else "This log has no C/N0 in the L1 band."
        )
    heights_in = [compute_lines_height_in(grid, 1.6), compute_strips_height_in(grid)]
    plot = TimeFigure.from_overview(overview, heights_in, width_in)
    line_axes, strip_axes = plot.axes
    plot.draw_labelled_lines(line_axes, grid, "C/N0 (dB-Hz)", 10)
    plot.set_title(strip_axes, "By satellite (dB-Hz)")
    low, high = compute_cn0_limits_dbhz(grid.mean)
    image = plot.draw_strips(strip_axes, grid.names, grid.edges_s, grid.mean, cmap="viridis", vmin=low, vmax=high)
    plot.add_colour_bar(strip_axes, image)
    return plot.figure


def signals(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw the mean C/N0 of every system and band, relative to its own median."""
    if not (grid := overview.signals):
        raise NothingToDrawError("This input has the C/N0 of only one system and band.")
    plot = TimeFigure.from_overview(overview, [compute_strips_height_in(grid)], width_in)
    names = [f"{SYSTEM_NAMES.get(name[:1], name[:1])} {_BAND_NAMES.get(name, 'L' + name[1:])}" for name in grid.names]
    _draw_changes(plot, plot.axes[0], grid._replace(names=tuple(names)), "Change in mean C/N0 (dB)", 10, 1.0)
    return plot.figure


def power(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw received power or, for a log, AGC and the jamming indicator."""
    if not (names := [name for name in _FRONT_END_AXES if name in overview.observables]):
        raise NothingToDrawError(
            "The samples are constant." if overview.samples else "This log has neither power nor AGC for L1."
        )
    plot = TimeFigure.from_overview(overview, [1.5 if len(names) == 1 else 1.0] * len(names), width_in)
    for axes, name in zip(plot.axes, names, strict=True):
        draw_front_end_series(plot, axes, overview.observables[name], name)
    return plot.figure


def spectrogram(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw the spectrum of the samples over time, with L1 marked."""
    if not overview.samples:
        raise NothingToDrawError("A spectrogram needs samples or tracks, and this is a receiver's log.")
    plot = TimeFigure.from_overview(overview, [2.2], width_in)
    draw_spectrogram(plot, plot.axes[0], overview.samples.spectrum_db, overview.samples.l1_hz)
    return plot.figure


def correlation(overview: Overview, width_in: float = WIDE_IN) -> Figure:
    """Draw the shape of each satellite's correlation peak, from its early, prompt and late taps."""
    if not (ratio := overview.observables.get("sqm_ratio")):
        raise NothingToDrawError(_explain_missing_shape(overview))
    line_height_in = compute_lines_height_in(ratio, 1.2)
    plot = TimeFigure.from_overview(
        overview, [line_height_in, compute_strips_height_in(ratio), line_height_in], width_in
    )
    plot.draw_labelled_lines(plot.axes[0], ratio, "Ratio (E + L) / 2P", 0.2)
    _draw_changes(plot, plot.axes[1], ratio, "Change in the ratio, by satellite", 0.15, 0.1)
    plot.draw_labelled_lines(plot.axes[2], overview.observables["sqm_imbalance"], "Imbalance (E - L) / (E + L)", 0.2)
    return plot.figure


def peaks(overview: Overview, width_in: float = WIDE_IN, satellites: Sequence[str | int] | None = None) -> Figure:
    """Draw the power of every tap over time, for `satellites` or for the three whose peaks change most."""
    if not overview.samples or not (images := overview.samples.peaks):
        raise NothingToDrawError(
            "Tap power needs a satellite in lock, tracked with a prompt and at least one more tap."
        )
    if satellites is None:
        changes = {name: np.nanmean(np.abs(compute_change_from_start(image.values))) for name, image in images.items()}
        names = sorted(sorted(images, key=changes.__getitem__)[-_DEFAULT_PEAK_COUNT:])
    else:
        names = [find_channel_name(list(images), satellite) for satellite in satellites]
    plot = TimeFigure.from_overview(overview, [1.15] * len(names), width_in)
    for axes, name in zip(plot.axes, names, strict=True):
        draw_tap_power(plot, axes, images[name], name)
    return plot.figure


def find_channel_name(channel_names: Sequence[str], satellite: str | int) -> str:
    """Return the member of `channel_names` that a name or a PRN refers to."""
    if not (matches := match_channel_names(channel_names, satellite)):
        raise NothingToDrawError(f"Satellite {satellite} was never in lock. These were: {', '.join(channel_names)}.")
    return min(matches)


def compute_cn0_limits_dbhz(values: Any) -> tuple[float, float]:
    """Return the range of an open sky, widened if `values` need it."""
    low, high = np.nanquantile(values, (0.01, 0.99))
    return min(low, 35), max(high, 50)


def draw_front_end_series(plot: TimeFigure, axes: Any, grid: Grid, observable: str) -> None:
    title, min_span = _FRONT_END_AXES[observable]
    plot.set_title(axes, title)
    plot.shade_events(axes)
    axes.fill_between(grid.time_s, grid.minimum[0], grid.maximum[0], color=BLUE, alpha=0.25, linewidth=0)
    draw_line(axes, grid.time_s, grid.mean[0], color=BLUE)
    set_min_span(axes, min_span)


def draw_spectrogram(plot: TimeFigure, axes: Any, spectrum_db: Image | None, l1_hz: float) -> None:
    if not spectrum_db:
        raise NothingToDrawError("The samples are constant, or too few for a spectrum.")
    frequency_mhz = spectrum_db.axis / 1e6
    half_bin_mhz = (frequency_mhz[1] - frequency_mhz[0]) / 2
    low_db, high_db = np.nanquantile(spectrum_db.values, (0.01, 0.9995))
    limits_mhz = frequency_mhz[0] - half_bin_mhz, frequency_mhz[-1] + half_bin_mhz
    style = {"cmap": _SPECTRUM_COLOUR_MAP, "vmin": np.clip(low_db, -20, -3), "vmax": max(high_db, 9)}
    image = plot.draw_image(axes, spectrum_db.edges_s, spectrum_db.values, *limits_mhz, **style)
    plot.set_title(axes, "Power density (dB over the initial median)")
    plot.add_colour_bar(axes, image)
    axes.set_ylabel("From the centre (MHz)", fontsize=9)
    position = {"xy": (0, l1_hz / 1e6), "xycoords": axes.get_yaxis_transform()}
    outline = [withStroke(linewidth=2, foreground=INK)]
    axes.annotate("◀ L1", **position, va="center", color="white", fontsize=8, path_effects=outline)


def draw_tap_power(plot: TimeFigure, axes: Any, tap_power: Image, name: str) -> None:
    """Draw a dense tap grid as an image, and a sparse one as a line per tap, since interpolation would mislead."""
    offsets_chips, edges_s, values = tap_power
    title = f"{name}: tap power over the prompt's"
    if len(offsets_chips) < _MIN_IMAGE_TAP_COUNT:
        is_off_prompt = ~np.isclose(offsets_chips, 0)
        labels = tuple(f"{offset_chips:+.3g}" for offset_chips in offsets_chips[is_off_prompt])
        plot.draw_labelled_lines(axes, Grid(labels, edges_s, *[values[is_off_prompt]] * 3), title, 0.5)
        return
    uniform_chips = np.linspace(offsets_chips[0], offsets_chips[-1], max(len(offsets_chips), 129))
    uniform = np.transpose([np.interp(uniform_chips, offsets_chips, column) for column in values.T])
    image = plot.draw_image(axes, edges_s, uniform, *uniform_chips[[0, -1]], cmap="magma", norm=PowerNorm(0.5, 0, 1.5))
    plot.add_colour_bar(axes, image, [0, 0.1, 0.5, 1.5])
    plot.set_title(axes, title)
    axes.set_ylabel("Offset (chips)", fontsize=9)


def _draw_changes(plot: TimeFigure, axes: Any, grid: Grid, title: str, limit: float, reference_fraction: float) -> None:
    plot.set_title(axes, title)
    changes = compute_change_from_start(grid.mean, reference_fraction)
    image = plot.draw_strips(axes, grid.names, grid.edges_s, changes, cmap="RdBu_r", vmin=-limit, vmax=limit)
    plot.add_colour_bar(axes, image, [-limit, 0, limit])
    axes.set_facecolor("#D9D9D9")  # Zero change is nearly white in this colour map.


def _explain_missing_shape(overview: Overview) -> str:
    if not overview.samples:
        return "This log has no correlator taps. Recordings, tracks and GNSS-SDR dumps do."
    if "cn0_dbhz" not in overview.observables:
        return "No satellite was ever in lock."
    return "These tracks lack a prompt or a symmetric pair of taps. Track again with the default taps."
