"""Figures of the cross-ambiguity function."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gnssrx.core.caf import Caf
from gnssrx.core.errors import GnssrxError
from gnssrx.report.style import create_figure, escape_label

_POWER_LABEL = "Power over the noise floor (dB)"
_MAX_COLUMN_COUNT = 256
_ZOOM_HALF_WIDTH_CHIPS = 8.0
_ZOOM_DOPPLER_LOBE_COUNT = 4
_MIN_SECOND_PEAK_RATIO = 0.1  # code side lobes are 20 dB down


def plot_caf(caf: Caf) -> Figure:
    """Draw the whole CAF, the region around its strongest cell, and the maximum over Doppler in that region.

    Args:
        caf: The result of `compute_caf`.
    """
    title = f"{caf.satellite} at {caf.time_s:g} s, {caf.noncoherent_count} x {caf.coherent_s * 1e3:g} ms"
    figure, (whole, zoom, profile) = create_figure(title, columns=3, width_in=12, height_in=3.8)
    max_db = float(_to_decibels(caf.power.max()))
    starts = np.arange(0, len(caf.code_phase_chips), -(-len(caf.code_phase_chips) // _MAX_COLUMN_COUNT))
    _draw_map(whole, caf.code_phase_chips[starts], caf.doppler_hz, np.maximum.reduceat(caf.power, starts, 1), max_db)
    mesh = _draw_zoom(zoom, caf, max_db)
    figure.colorbar(mesh, ax=zoom, label=_POWER_LABEL)
    cropped = caf.crop(_ZOOM_HALF_WIDTH_CHIPS)
    profile.plot(cropped.code_phase_chips, np.sqrt(cropped.power.max(axis=0)))
    profile.set(xlabel="Code phase (chips)", ylabel="Amplitude over the noise floor", ylim=(0, None))
    for axes in whole, zoom:
        axes.set(xlabel="Code phase (chips)", ylabel="Doppler (Hz)")
    return figure


def plot_caf_comparison(cafs: Mapping[str, Caf]) -> Figure:
    """Draw the region around the peaks of several CAFs side by side, on one colour scale.

    Args:
        cafs: Results of `compute_caf` by title, such as "Before" and "During".
    """
    if not cafs:
        raise GnssrxError("`cafs` is empty. Pass at least one result of compute_caf.")
    figure, grid = create_figure(columns=len(cafs), width_in=1 + 4 * len(cafs), height_in=3.6, squeeze=False)
    max_db = float(_to_decibels(max(caf.power.max() for caf in cafs.values())))
    for axes, (title, caf) in zip(grid[0], cafs.items(), strict=True):
        mesh = _draw_zoom(axes, caf, max_db)
        axes.set_title(f"{escape_label(title)}: {caf.satellite} at {caf.time_s:g} s", fontsize=10)
        axes.set(xlabel="Code phase (chips)", ylabel="Doppler (Hz)")
    figure.colorbar(mesh, ax=grid[0], label=_POWER_LABEL)
    return figure


def plot_caf_sequence(cafs: Sequence[Caf]) -> Figure:
    """Draw code phase and Doppler against time, relative to the peak that the sequence follows.

    Args:
        cafs: The result of `compute_caf_sequence`.
    """
    if not cafs:
        raise GnssrxError("`cafs` is empty. Pass the result of compute_caf_sequence.")
    first = cafs[0]
    title = f"{first.satellite}, {first.noncoherent_count} x {first.coherent_s * 1e3:g} ms"
    figure, (code, doppler) = create_figure(title, rows=2, height_in=5.5, sharex=True)
    time_s = np.array([caf.time_s for caf in cafs])
    max_db = float(_to_decibels(max(caf.power.max() for caf in cafs)))
    for axes, values, axis in (code, first.code_phase_chips, 0), (doppler, first.doppler_hz, 1):
        power = np.array([caf.power.max(axis=axis) for caf in cafs]).T
        mesh = _draw_map(axes, time_s, values - values[len(values) // 2], power, max_db)
    code.set_ylabel("Code offset (chips)")
    doppler.set(xlabel="Time (s)", ylabel="Doppler offset (Hz)")
    figure.colorbar(mesh, ax=[code, doppler], label=_POWER_LABEL)
    return figure


def _draw_zoom(axes: Any, caf: Caf, max_db: float) -> Any:
    """Draw the strongest cell's neighbourhood, widened in Doppler to hold any comparable peak in it."""
    cropped = caf.crop(_ZOOM_HALF_WIDTH_CHIPS)
    row_power = cropped.power.max(axis=1)
    peaks_hz = cropped.doppler_hz[row_power >= _MIN_SECOND_PEAK_RATIO * row_power.max()]
    margin_hz = _ZOOM_DOPPLER_LOBE_COUNT / caf.coherent_s
    rows = (cropped.doppler_hz > peaks_hz[0] - margin_hz) & (cropped.doppler_hz < peaks_hz[-1] + margin_hz)
    return _draw_map(axes, cropped.code_phase_chips, cropped.doppler_hz[rows], cropped.power[rows], max_db)


def _draw_map(axes: Any, x: NDArray[Any], y: NDArray[Any], power: NDArray[Any], max_db: float) -> Any:
    axes.grid(False)
    axes.locator_params("x", nbins=6)
    return axes.pcolormesh(x, y, _to_decibels(power), shading="nearest", vmin=0, vmax=max(max_db, 10), rasterized=True)


def _to_decibels(power: Any) -> Any:
    return 10 * np.log10(np.maximum(power, 1e-3))
