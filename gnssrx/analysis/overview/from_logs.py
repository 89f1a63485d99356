"""Reduction of a log: binned observables, and the sky and the fixes that the receiver itself reported."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pymap3d
from numpy.typing import NDArray

from gnssrx.analysis.overview.grid import Grid, build_grid
from gnssrx.analysis.overview.result import SkyPositions, Solution
from gnssrx.analysis.overview.trajectory import MAX_SKY_EPOCH_COUNT, select_reference_epochs
from gnssrx.core.recording import RecordingOptions
from gnssrx.ingest.logs.record import Log, Series, decode_satellite, sort_series
from gnssrx.ingest.logs.signal_codes import select_l1_signals
from gnssrx.signals.selection import filter_satellites


class LogReducer:
    """Reads the values of a log that are within a span of time and belong to the satellites that `prns` selects."""

    def __init__(self, log: Log, start_s: float, end_s: float, step_s: float | None, options: RecordingOptions) -> None:
        self._log, self._step_s, self._options = log, step_s, options
        self._is_inside = (log.time_s >= start_s) & (log.time_s <= end_s)

    def bin_satellite_observable(self, observable: str) -> Grid | None:
        series = select_l1_signals(self._gather_series(observable))
        return self._bin_series(series, series.satellite, decode_satellite)

    def bin_front_end_observable(self, observable: str) -> Grid | None:
        series = select_l1_signals(self._gather_series(observable))
        return self._bin_series(series, np.zeros_like(series.satellite), decode_satellite)

    def bin_cn0_by_band(self) -> Grid | None:
        series = self._gather_series("cn0_dbhz")
        keys = series.satellite & 0xFF00 | series.signal >> 8
        grid = self._bin_series(series, keys, lambda key: key.to_bytes(2).decode("ascii").strip("\0"))
        return grid if grid and len(grid.names) > 1 else None

    def extract_sky_positions(self) -> SkyPositions | None:
        elevation = sort_series(self._gather_series("elevation_deg"))
        epochs = np.unique(elevation.epoch)
        elevation = elevation.take(
            np.isin(elevation.epoch, epochs[:: math.ceil(len(epochs) / MAX_SKY_EPOCH_COUNT) or 1])
        )
        azimuth_deg = self._log.get_values("azimuth_deg", elevation)
        cn0 = select_l1_signals(self._gather_series("cn0_dbhz"))
        cn0_log = Log("", self._log.time_s, self._log.gps_ns, [cn0._replace(signal=np.zeros_like(cn0.signal))])
        cn0_dbhz = cn0_log.get_values("cn0_dbhz", elevation)
        if not (is_tracked := np.isfinite(azimuth_deg) & np.isfinite(cn0_dbhz)).any():
            return None
        names = np.array(list(map(decode_satellite, elevation.satellite[is_tracked].tolist())))
        return SkyPositions(names, azimuth_deg[is_tracked], elevation.value[is_tracked], cn0_dbhz[is_tracked])

    def extract_fixes(self, attack_s: float) -> Solution | None:
        """Return the reported fixes, relative to their median before `attack_s`. Their clock is NaN."""
        latitude = sort_series(self._gather_series("fix_latitude_deg"))
        longitude_deg, height_m = (
            self._log.get_values(f"fix_{name}", latitude) for name in ("longitude_deg", "height_m")
        )
        time_s, has_fix = self._log.time_s[latitude.epoch], np.isfinite(longitude_deg)
        if not has_fix.any():
            return None
        position_m = np.column_stack(pymap3d.geodetic2ecef(latitude.value, longitude_deg, np.nan_to_num(height_m)))
        origin_m = np.median(position_m[select_reference_epochs(time_s, has_fix, attack_s)[0]], axis=0)
        east_m, north_m, up_m = pymap3d.ecef2enuv(*(position_m - origin_m).T, *pymap3d.ecef2geodetic(*origin_m)[:2])
        east_north_up_m = np.column_stack([east_m, north_m, np.where(np.isnan(height_m), np.nan, up_m)])
        return Solution(time_s, east_north_up_m, np.full(len(time_s), np.nan))

    def _gather_series(self, observable: str) -> Series:
        series = self._log.gather(observable)
        is_selected = self._is_inside[series.epoch]
        if (prns := self._options.get("prns")) is not None:
            codes = {decode_satellite(code): code for code in np.unique(series.satellite).tolist() if code & 255}
            selected_codes = [codes[name] for name in filter_satellites(codes, prns, self._options.get("systems"))]
            is_selected &= np.isin(series.satellite, selected_codes) | (series.satellite & 255 == 0)
        return series.take(is_selected)

    def _bin_series(self, series: Series, keys: NDArray[Any], format_key: Callable[[int], str]) -> Grid | None:
        if not len(keys):
            return None
        unique_keys, row_indices = np.unique(keys, return_inverse=True)
        names = list(map(format_key, unique_keys.tolist()))
        return build_grid(names, row_indices, self._log.time_s[series.epoch], series.value, self._step_s)
