"""Signal-quality metrics from correlator taps. Each is a ratio of sums over a window, because a prompt can be 0."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gnssrx.signals.signal import Signal

_OFFSET_TOLERANCE_CHIPS = 1e-6


class Correlations(NamedTuple):
    """One satellite's rows. `early`, `prompt` and `late` are complex, or magnitudes if the receiver logs only those.

    `prompt_iq` is the complex prompt of one code period. C/N0 and lock are the receiver's own, NaN where it has none.
    """

    time_s: NDArray[np.float64]
    early: NDArray[Any]
    prompt: NDArray[Any]
    late: NDArray[Any]
    prompt_iq: NDArray[Any]
    cn0_dbhz: NDArray[Any]
    carrier_lock: NDArray[Any]


class WindowSums(NamedTuple):
    """The windows that have rows, and in `totals` one column of sums for each."""

    window: NDArray[np.int64]
    totals: NDArray[np.float64]


def compute_ideal_correlation(signal: Signal, offsets_chips: ArrayLike) -> NDArray[np.float64]:
    """The autocorrelation of `signal` at `offsets_chips`, for unlimited bandwidth and without code side lobes."""
    part_count = len(signal.subcarrier)
    corners = np.pad(np.correlate(signal.subcarrier, signal.subcarrier, "full"), 1) / part_count
    return np.interp(np.asarray(offsets_chips, np.float64), np.linspace(-1, 1, len(corners)), corners)


def compute_main_lobe_chips(signal: Signal | None) -> float:
    """The offset of the first zero of the correlation of `signal`: 1 chip for BPSK or None, and 1/3 for BOC(1,1)."""
    if signal is None:
        return 1.0
    return signal.side_peak_chips / (1 - float(compute_ideal_correlation(signal, signal.side_peak_chips)))


def list_tap_spacings(offsets_chips: NDArray[np.float64]) -> list[float]:
    """The early-to-late spacing, in chips, of each symmetric pair in `offsets_chips`."""
    return [2 * float(late) for late in offsets_chips if late > 0 and find_tap_index(offsets_chips, -late) is not None]


def select_tap_spacing(offsets_chips: NDArray[np.float64], signal: Signal | None = None) -> float:
    """The spacing of the pair on the main lobe of `signal` that is nearest to half its height. NaN if there is none."""
    lobe_chips = compute_main_lobe_chips(signal)
    spacings = [spacing for spacing in list_tap_spacings(offsets_chips) if spacing < 2 * lobe_chips]
    return min(spacings, key=lambda spacing: abs(spacing - lobe_chips), default=np.nan)


def find_tap_index(offsets_chips: NDArray[np.float64], offset_chips: float) -> int | None:
    """The index of `offset_chips` in `offsets_chips`, or None."""
    matches = np.flatnonzero(np.abs(offsets_chips - offset_chips) < _OFFSET_TOLERANCE_CHIPS)
    return int(matches[0]) if len(matches) else None


def select_tap(taps: NDArray[Any], offsets_chips: NDArray[np.float64], offset_chips: float) -> NDArray[Any]:
    """The column of `taps` at `offset_chips`. It is all NaN if `offsets_chips` lacks that offset."""
    index = find_tap_index(offsets_chips, offset_chips)
    return np.full(len(taps), complex(np.nan, np.nan), taps.dtype) if index is None else taps[:, index]


def select_early_prompt_late(
    taps: NDArray[Any], offsets_chips: NDArray[np.float64], signal: Signal | None = None
) -> tuple[Any, Any, Any]:
    """The prompt and the pair of `select_tap_spacing`, from `taps[row, tap]`. A `signal` of None means BPSK."""
    late_chips = select_tap_spacing(offsets_chips, signal) / 2
    early, prompt, late = (select_tap(taps, offsets_chips, offset) for offset in (-late_chips, 0.0, late_chips))
    return early, prompt, late


def compute_imbalance(early: Any, late: Any) -> Any:
    """(E - L) / (E + L) of real values: in-phase sums of `project_on_prompt`, or magnitudes."""
    return (early - late) / (early + late)


def compute_ratio(early: Any, prompt: Any, late: Any) -> Any:
    """(E + L) / 2P of real values. An undistorted peak gives `compute_ideal_correlation` at half the spacing."""
    return (early + late) / (2 * prompt)


def project_on_prompt(tap: NDArray[Any], prompt: NDArray[Any]) -> NDArray[Any]:
    """`tap` times the conjugate of `prompt`, which can be summed over any window.

    Data symbols, secondary code and carrier phase cancel in the product. Noise is correlated between complex taps
    as the signal is, so a low C/N0 does not bias ratios of the sums.
    """
    return np.asarray(tap * np.conj(prompt))


def compute_window_index(time_s: Any, step_s: float) -> Any:
    """Window k covers [k, k + 1) times `step_s`. The tolerance puts time_s=0.3 in window 3 of step_s=0.1."""
    return np.floor(time_s / step_s + 1e-9).astype(np.int64)


def compute_window_start_s(windows: NDArray[np.int64] | range, step_s: float) -> NDArray[np.float64]:
    """The start time of each index in `windows`, rounded to 1 ns."""
    return np.asarray(np.round(np.asarray(windows) * step_s, 9), np.float64)


def compute_window_range(start_s: float, end_s: float, step_s: float) -> range:
    """The indices of the windows that overlap the span from `start_s` to `end_s`."""
    first = int(compute_window_index(start_s, step_s))
    return range(first, max(int(np.ceil(end_s / step_s - 1e-9)), first + 1))


def sum_by_window(window: NDArray[np.int64], terms: Iterable[NDArray[Any]]) -> WindowSums:
    """Sum each of `terms` over the rows of each window. `window` is each row's index, and must not decrease."""
    starts = np.flatnonzero(np.diff(window, prepend=window[:1] - 1))
    return WindowSums(window[starts], np.array([np.add.reduceat(term, starts, dtype=np.float64) for term in terms]))


def merge_sums(parts: Sequence[WindowSums]) -> WindowSums:
    """Combine the sums of consecutive blocks, adding those of a window that two blocks share."""
    return sum_by_window(np.concatenate([part.window for part in parts]), np.hstack([part.totals for part in parts]))


@np.errstate(all="ignore")
def compute_tap_sums(rows: Correlations, step_s: float) -> WindowSums:
    """The input of `compute_tap_metrics`, for `rows` in order of time and windows of `step_s`."""
    terms = [project_on_prompt(tap, rows.prompt).real for tap in (rows.early, rows.prompt, rows.late)]
    in_phase, quadrature = np.abs(rows.prompt_iq.real), np.abs(rows.prompt_iq.imag)
    terms += [in_phase, quadrature]
    for values in (in_phase**2 + quadrature**2, rows.cn0_dbhz, rows.carrier_lock):
        is_finite = np.isfinite(values)
        terms += [values if is_finite.all() else np.where(is_finite, values, 0), is_finite]
    return sum_by_window(compute_window_index(rows.time_s, step_s), terms)


@np.errstate(all="ignore")
def compute_tap_metrics(sums: WindowSums) -> dict[str, NDArray[np.float64]]:
    """Each observable in each window of `sums`, by its name in the observables table."""
    early, prompt, late, in_phase, quadrature = sums.totals[:5]
    power, cn0_dbhz, lock = sums.totals[5::2] / sums.totals[6::2]
    return {
        "cn0_dbhz": cn0_dbhz,
        "prompt_power_db": 10 * np.log10(power),
        "sqm_imbalance": compute_imbalance(early, late),
        "sqm_ratio": compute_ratio(early, prompt, late),
        "carrier_lock": lock,
        "quadrature_ratio": quadrature / (in_phase + quadrature),
    }
