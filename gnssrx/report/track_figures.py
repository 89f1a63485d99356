"""The figures of `Tracks.plot`."""

import numpy as np
from matplotlib.figure import Figure

from gnssrx.analysis.overview.from_tracks import (
    compute_l1_offset_hz,
    compute_power_grid_db,
    compute_spectrogram_db,
    compute_tap_power_image,
    select_locked_rows,
    sum_tap_power,
)
from gnssrx.analysis.overview.grid import build_grid_from_series
from gnssrx.core.errors import GnssrxError
from gnssrx.core.tracks import Rows, Tracks
from gnssrx.receiver.signal_quality import find_tap_index
from gnssrx.report.signal_figures import draw_front_end_series, draw_spectrogram, draw_tap_power, find_channel_name
from gnssrx.report.style import BLUE, ORANGE
from gnssrx.report.time_axes import WIDE_IN, NothingToDrawError, TimeFigure

_SUMMARY_KINDS = ("cn0", "doppler", "power")
_KINDS = ("summary", *_SUMMARY_KINDS, "spectrogram", "correlation", "prompt")
# Column, title and minimum span of the axis.
_CHANNEL_SERIES = {"cn0": ("cn0_dbhz", "C/N0 (dB-Hz)", 10), "doppler": ("doppler_hz", "Doppler (Hz)", 20)}
_MAX_PROMPT_POINT_COUNT = 20_000
_STEP_S = 0.02


def plot_tracks(tracks: Tracks, kind: str, satellite: str | int | None) -> Figure:
    """Implement `Tracks.plot`."""
    if kind not in _KINDS:
        raise GnssrxError(f"Invalid kind={kind!r}: use one of {', '.join(_KINDS)}.")
    channels = {name: rows for name, rows in tracks.satellites.items() if len(select_locked_rows(rows)["time_s"])}
    if satellite is not None:
        channels = {(name := find_channel_name(list(channels), satellite)): channels[name]}
    kinds = [kind]
    if kind == "summary":
        columns = {column for rows in channels.values() for column in rows}
        kinds = [each for each in _SUMMARY_KINDS if each == "power" or _CHANNEL_SERIES[each][0] in columns]
    height_in = 2.6 if len(kinds) == 1 else 1.7
    plot = TimeFigure((tracks.start_s, tracks.end_s), [height_in] * len(kinds), WIDE_IN)
    for axes, each in zip(plot.axes, kinds, strict=True):
        if each == "power":
            if not (power_db := compute_power_grid_db([tracks.front_end])):
                raise NothingToDrawError("The samples are constant.")
            draw_front_end_series(plot, axes, power_db, "power_db")
        elif each == "spectrogram":
            draw_spectrogram(plot, axes, compute_spectrogram_db([tracks.front_end]), compute_l1_offset_hz(tracks))
        elif each in _CHANNEL_SERIES:
            column, title, min_span = _CHANNEL_SERIES[each]
            _require_column(channels, column)
            locked = {name: select_locked_rows({c: r[c] for c in r if c != "taps"}) for name, r in channels.items()}
            series = {name: (rows["time_s"], rows[column]) for name, rows in locked.items()}
            plot.draw_labelled_lines(axes, build_grid_from_series(series, _STEP_S), title, min_span)
        else:
            _require_column(channels, "taps")
            _draw_taps(plot, each, tracks, next(iter(channels)))
    return plot.figure


def _require_column(channels: dict[str, Rows], column: str) -> None:
    if not channels:
        raise NothingToDrawError("No satellite was ever in lock.")
    if any(column not in rows for rows in channels.values()):
        raise NothingToDrawError(f"The column {column} was not loaded. Add it to `columns` in read_tracks.")


def _draw_taps(plot: TimeFigure, kind: str, tracks: Tracks, name: str) -> None:
    (axes,), rows, offsets_chips = plot.axes, tracks.satellites[name], tracks.tap_offsets_chips
    if (prompt_index := find_tap_index(offsets_chips, 0)) is None:
        raise NothingToDrawError("These tracks have no prompt tap. Track again with 0 among `taps_chips`.")
    if kind == "correlation":
        sums = sum_tap_power(select_locked_rows(rows), len(offsets_chips))
        draw_tap_power(plot, axes, compute_tap_power_image([sums], offsets_chips), name)
        return
    indices = np.linspace(0, len(rows["time_s"]) - 1, min(len(rows["time_s"]), _MAX_PROMPT_POINT_COUNT)).astype(int)
    prompt = rows["taps"][indices, prompt_index]
    for values, label, colour in ((prompt.real, "I", BLUE), (prompt.imag, "Q", ORANGE)):
        axes.plot(rows["time_s"][indices], values, ".", markersize=2, color=colour, label=label, rasterized=True)
    plot.set_title(axes, f"{name}: prompt")
    plot.add_legend(axes)
