"""The standard signal quality monitoring (SQM) metrics, from sums over windows."""

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.tracks import Rows
from gnssrx.receiver.signal_quality import (
    WindowSums,
    compute_ratio,
    compute_window_index,
    project_on_prompt,
    select_tap,
    sum_by_window,
)


@np.errstate(all="ignore")
def compute_sqm_sums(
    rows: Rows, offsets_chips: NDArray[np.float64], spacing_chips: float, inner_spacing_chips: float, step_s: float
) -> WindowSums:
    """The input of `compute_sqm_columns`, which `merge_sums` combines across blocks.

    Args:
        rows: One channel's rows.
        offsets_chips: The offset of each tap.
        spacing_chips: From the early to the late tap.
        inner_spacing_chips: The same for the second pair of the double delta, or NaN.
        step_s: The length of a window.
    """
    offsets = (0, -spacing_chips / 2, spacing_chips / 2, -inner_spacing_chips / 2, inner_spacing_chips / 2)
    taps = [select_tap(rows["taps"], offsets_chips, offset).astype(np.complex128) for offset in offsets]
    prompt, early, late, inner_early, inner_late = (project_on_prompt(tap, taps[0]) for tap in taps)
    has_cn0 = rows["cn0_dbhz"] > 0
    terms = [prompt.real, early.real, early.imag, late.real, late.imag, (inner_early - inner_late).real]
    terms += [np.abs(taps[1] - taps[2]) ** 2, np.ones(len(prompt)), rows["locked"]]
    terms += [np.where(has_cn0, rows["cn0_dbhz"], 0), has_cn0]
    return sum_by_window(compute_window_index(rows["time_s"], step_s), terms)


@np.errstate(all="ignore")
def compute_sqm_columns(sums: WindowSums) -> dict[str, NDArray[np.float64]]:
    """Each metric in each window of `sums`."""
    prompt, early_i, early_q, late_i, late_q, inner_difference = sums.totals[:6]
    difference_energy, row_count, locked_count, cn0_sum, cn0_count = sums.totals[6:]
    early, late = early_i + 1j * early_q, late_i + 1j * late_q
    delta = (early_i - late_i) / (2 * prompt)
    # Least squares of E - L on P: the fitted energy, and the residual variance of one row.
    fitted_energy = np.abs(early - late) ** 2 / prompt
    variance = np.where(row_count > 1, (difference_energy - fitted_energy) / (row_count - 1), np.nan)
    return {
        "delta": delta,
        "ratio": compute_ratio(early_i, prompt, late_i),
        "early_late_phase_rad": np.angle(early * late.conj()),
        "double_delta": delta - inner_difference / (2 * prompt),
        "symmetric_difference": np.abs(early - late) / prompt,
        "symmetric_difference_sigma": np.sqrt(fitted_energy / variance),
        "cn0_dbhz": cn0_sum / cn0_count,
        "locked_fraction": locked_count / row_count,
    }
