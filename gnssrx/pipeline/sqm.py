"""`compute_sqm_metrics`: the signal quality monitoring (SQM) metrics of the spoofing literature, as a table."""

from collections import defaultdict
from typing import Unpack, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.pipeline.dispatch import read_track_blocks
from gnssrx.pipeline.stored_tracks import is_stored_tracks
from gnssrx.receiver.settings import MAX_TAP_OFFSET_CHIPS, ReceiverSettings
from gnssrx.receiver.signal_quality import (
    WindowSums,
    compute_main_lobe_chips,
    compute_window_index,
    compute_window_start_s,
    find_tap_index,
    list_tap_spacings,
    merge_sums,
    select_tap_spacing,
    sum_by_window,
)
from gnssrx.receiver.sqm_metrics import compute_sqm_columns, compute_sqm_sums
from gnssrx.signals.registry import get_signal

_MIN_STEP_S = 0.001


def compute_sqm_metrics(  # type: ignore[misc]  # `spacing_chips` replaces the option of that name
    source: Tracks | Source,
    *,
    spacing_chips: float | None = None,
    inner_spacing_chips: float | None = None,
    step_s: float = 0.1,
    **options: Unpack[RecordingOptions],
) -> pd.DataFrame:
    """Return delta, ratio, early-late phase, double delta and symmetric difference, by channel and window.

    docs/sqm.md defines the columns.

    Args:
        source: Tracks, a tracks file, or a recording, which is then tracked with the taps that the spacings need.
        spacing_chips: From the early to the late tap. The default is the pair nearest to half the peak's height:
            1 chip for C/A, and about 1/3 chip for BOC(1,1). The DLL keeps its default spacing.
        inner_spacing_chips: The second pair of `double_delta`. The default is the narrower pair that is nearest to
            half of `spacing_chips`. Without such a pair, `double_delta` is NaN.
        step_s: The length of a window.
        **options: As in `track`.
    """
    for name, value in ("spacing_chips", spacing_chips), ("inner_spacing_chips", inner_spacing_chips):
        if value is not None and not 0 < value <= 2 * MAX_TAP_OFFSET_CHIPS:
            raise GnssrxError(f"Invalid {name}={value}: it must be above 0 and at most {2 * MAX_TAP_OFFSET_CHIPS}.")
    if not _MIN_STEP_S <= step_s < np.inf:
        raise GnssrxError(f"Invalid step_s={step_s}: it must be at least {_MIN_STEP_S}.")
    tracking = cast(RecordingOptions, options)
    if not is_stored_tracks(source) and tracking.get("taps_chips") is None:
        tracking["taps_chips"] = _list_required_taps(tracking, spacing_chips, inner_spacing_chips)

    sums: dict[str, list[WindowSums]] = defaultdict(list)
    spacings: dict[str, tuple[float, float]] = {}
    power_sums = []
    for block in read_track_blocks(source, tracking):
        offsets_chips, front_end = block.tap_offsets_chips, block.front_end
        for name, rows in block.satellites.items():
            if name not in spacings:
                spacings[name] = _select_spacings(offsets_chips, name, spacing_chips, inner_spacing_chips)
            sums[name].append(compute_sqm_sums(rows, offsets_chips, *spacings[name], step_s))
        windows = compute_window_index(front_end.time_s, step_s)
        power_sums.append(sum_by_window(windows, [front_end.power, np.ones(len(windows))]))
    if not sums:
        raise GnssrxError("`source` has no tracked satellite, so there is no correlation peak to measure.")

    power = merge_sums(power_sums)
    with np.errstate(divide="ignore"):
        power_db = 10 * np.log10(power.totals[0] / power.totals[1])
    tables = []
    for name, parts in sorted(sums.items()):
        merged = merge_sums(parts)
        keys = {"time_s": compute_window_start_s(merged.window, step_s), "satellite": name}
        preceding = np.maximum(power.window.searchsorted(merged.window, "right") - 1, 0)
        context = {"spacing_chips": spacings[name][0], "power_db": power_db[preceding] if len(power_db) else np.nan}
        tables.append(pd.DataFrame(keys | compute_sqm_columns(merged) | context))
    return pd.concat(tables, ignore_index=True)


def _list_required_taps(options: RecordingOptions, outer_chips: float | None, inner_chips: float | None) -> list[float]:
    settings = ReceiverSettings.from_options(options)
    signals = {get_signal(name) for name in (*settings.satellites, *settings.fallback_satellites)}
    outer_spacings = {outer_chips} if outer_chips else {compute_main_lobe_chips(signal) for signal in signals}
    spacings = outer_spacings | {inner_chips or spacing / 2 for spacing in outer_spacings}
    return sorted({0.0} | {sign * spacing / 2 for spacing in spacings for sign in (-1, 1)})


def _select_spacings(
    offsets_chips: NDArray[np.float64], channel: str, outer_chips: float | None, inner_chips: float | None
) -> tuple[float, float]:
    available = list_tap_spacings(offsets_chips)
    advice = (
        f"The tracks have spacings of {', '.join(f'{spacing:g}' for spacing in available) or 'no'} chips. "
        "Pass the recording itself, or track it with other `taps_chips`."
    )
    if find_tap_index(offsets_chips, 0) is None:
        raise GnssrxError("The tracks have no prompt tap. Track the recording with 0 among `taps_chips`.")
    for name, value in ("spacing_chips", outer_chips), ("inner_spacing_chips", inner_chips):
        if value is not None and find_tap_index(np.array(available), value) is None:
            raise GnssrxError(f"Invalid {name}={value:g}: there are no taps at +-{value / 2:g} chips. {advice}")
    outer_chips = outer_chips or select_tap_spacing(offsets_chips, get_signal(channel))
    if np.isnan(outer_chips):
        raise GnssrxError(f"No pair of taps is on the main lobe of {channel}. {advice}")
    half_chips = outer_chips / 2
    narrower = [spacing for spacing in available if spacing < outer_chips * (1 - 1e-6)]
    return outer_chips, inner_chips or min(narrower, key=lambda spacing: abs(spacing - half_chips), default=np.nan)
