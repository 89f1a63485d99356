"""Reduction of tracks block by block, so that a recording is tracked once and never held in memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gnssrx.analysis.overview.grid import Grid, Image, build_grid, compute_bin_means
from gnssrx.analysis.overview.result import SampleOverview
from gnssrx.core.channel import parse_channel_name
from gnssrx.core.tracks import Event, FrontEnd, Rows, Tracks
from gnssrx.ingest.logs.record import Log
from gnssrx.navigation.gps_time import Floats
from gnssrx.pipeline.tap_observables import TapWindowAccumulator
from gnssrx.receiver.signal_quality import (
    WindowSums,
    compute_window_index,
    compute_window_start_s,
    find_tap_index,
    merge_sums,
    sum_by_window,
)

STEP_S = 0.1

_INITIAL_FRACTION = 0.1
_MAX_TAP_COUNT_PER_STEP = 100  # A denser grid gets longer windows, which bounds the memory per second.


class OverviewAccumulator:
    """Keeps sums over windows, and the front end's records.

    Attributes:
        start_s: Start of the first block.
        events: The receiver's events so far.
        doppler_hz: By satellite, the time and Doppler of one locked row per second.
    """

    def __init__(self) -> None:
        self.start_s = math.inf
        self.events: list[Event] = []
        self.doppler_hz: dict[str, list[Floats]] = defaultdict(list)
        self._windows = TapWindowAccumulator(STEP_S)
        self._records: list[Tracks] = []  # the blocks without their rows
        self._tap_power: dict[str, list[WindowSums]] = defaultdict(list)

    @property
    def end_s(self) -> float:
        return self._records[-1].end_s

    def add_block(self, block: Tracks) -> None:
        self.start_s = min(self.start_s, block.start_s)
        self.events += block.events
        self._records.append(replace(block, satellites={}))
        locked = {name: select_locked_rows(rows) for name, rows in block.satellites.items() if rows["locked"].any()}
        first_peaks = {name: rows for name, rows in locked.items() if not parse_channel_name(name)[1]}
        self._windows.process_block(replace(block, satellites=first_peaks))
        tap_count = len(block.tap_offsets_chips)
        for name, rows in first_peaks.items():
            self.doppler_hz[name].append(np.array([rows["time_s"][::1000], rows["doppler_hz"][::1000]]))
            if tap_count > 1 and find_tap_index(block.tap_offsets_chips, 0) is not None:
                self._tap_power[name].append(sum_tap_power(rows, tap_count))

    def build_log(self) -> Log:
        return self._windows.build_log()

    def compute_power_grid_db(self) -> Grid | None:
        return compute_power_grid_db([block.front_end for block in self._records])

    def build_sample_overview(self) -> SampleOverview:
        last = self._records[-1]
        return SampleOverview(
            last.description,
            last.complete,
            last.settings,
            compute_spectrogram_db([block.front_end for block in self._records]),
            compute_l1_offset_hz(last),
            last.tap_offsets_chips,
            {
                name: compute_tap_power_image(sums, last.tap_offsets_chips)
                for name, sums in sorted(self._tap_power.items())
            },
            np.concatenate([block.second_peaks for block in self._records]),
            np.concatenate([block.interference for block in self._records]),
            cafs={},
        )


def select_locked_rows(rows: Rows) -> Rows:
    """Return the locked rows, or all if the column `locked` was not loaded."""
    if "locked" not in rows or (is_locked := rows["locked"].astype(bool, copy=False)).all():
        return rows
    return {name: column[is_locked] for name, column in rows.items()}


def compute_power_grid_db(front_ends: Sequence[FrontEnd]) -> Grid | None:
    """Bin the 10 ms values, whose extremes show a pulsed jammer. Return None if the samples are constant."""
    time_s, power = (np.concatenate([getattr(part, name) for part in front_ends]) for name in ("time_s", "power"))
    if not (power > 0).any():
        return None
    linear = build_grid([""], np.zeros(len(power), np.intp), time_s, np.where(power > 0, power, np.nan))
    return Grid(linear.names, linear.edges_s, *(10 * np.log10(values) for values in linear[2:]))


def compute_spectrogram_db(front_ends: Sequence[FrontEnd]) -> Image | None:
    """Return the spectra relative to their initial median, or None if the samples are constant."""
    spectra = np.concatenate([part.spectrum for part in front_ends])
    if not (spectra > 0).any():
        return None
    edges_s, power = compute_bin_means(np.concatenate([part.spectrum_time_s for part in front_ends]), spectra)
    level_db = 10 * np.log10(np.where(power > 0, power, np.nan))
    valid_db = level_db[:, np.isfinite(level_db).any(axis=0)]
    initial_db = np.nanmedian(valid_db[:, : 1 + int(_INITIAL_FRACTION * valid_db.shape[1])])
    return Image(front_ends[-1].frequency_hz, edges_s, level_db - initial_db)


def compute_l1_offset_hz(tracks: Tracks) -> float:
    """Return the position of L1 on the axis `FrontEnd.frequency_hz`."""
    description = tracks.description
    aliased_hz = (description.if_hz + description.rate_hz / 2) % description.rate_hz - description.rate_hz / 2
    if tracks.front_end.frequency_hz.min() >= 0:  # The spectrum of real samples is one-sided.
        return abs(aliased_hz)
    return -aliased_hz if description.conjugate else aliased_hz


def sum_tap_power(rows: Rows, tap_count: int) -> WindowSums:
    """Sum each tap's squared magnitude by window. A coherent sum would cancel a signal at another Doppler."""
    power: NDArray[np.float32] = rows["taps"].real ** 2 + rows["taps"].imag ** 2
    return sum_by_window(compute_window_index(rows["time_s"], _get_power_step_s(tap_count)), power.T)


def compute_tap_power_image(parts: Sequence[WindowSums], offsets_chips: Floats) -> Image:
    """Return the results of `sum_tap_power` relative to the prompt, in order of offset."""
    sums, step_s, order = merge_sums(parts), _get_power_step_s(len(offsets_chips)), np.argsort(offsets_chips)
    edges_s, power = compute_bin_means(compute_window_start_s(sums.window, step_s), sums.totals.T, step_s)
    prompt_power = power[find_tap_index(offsets_chips, 0)]
    return Image(offsets_chips[order], edges_s, power[order] / np.where(prompt_power > 0, prompt_power, np.nan))


def _get_power_step_s(tap_count: int) -> float:
    return STEP_S * math.ceil(tap_count / _MAX_TAP_COUNT_PER_STEP)
