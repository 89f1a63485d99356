"""The scores so far, and the estimate of an onset from them."""

import numpy as np

from gnssrx.analysis.detect.arrays import Array
from gnssrx.analysis.detect.catalogue import DetectionTest

_ONSET_EPOCH_COUNT = 120
_TIME, _SATELLITE_COUNT = "time_s", "satellite_count"


class ScoreHistory:
    """Keeps every epoch, or at least the last `max_epoch_count` and at most twice as many."""

    def __init__(self, max_epoch_count: int | None) -> None:
        self._max_epoch_count = max_epoch_count
        self._series: dict[str, Array] = {_TIME: np.empty(0)}
        self.epoch_count = 0

    def append(self, time_s: Array, satellite_count: Array, scores: dict[str, Array]) -> None:
        """Append epochs. A score gets a series once it has had a finite value."""
        if self._max_epoch_count and self.epoch_count + len(time_s) > 2 * self._max_epoch_count:
            kept = slice(self.epoch_count - self._max_epoch_count, self.epoch_count)
            self._series = {name: values[kept] for name, values in self._series.items()}
            self.epoch_count = self._max_epoch_count
        start, end = self.epoch_count, self.epoch_count + len(time_s)
        if end > (capacity := len(self._series[_TIME])):
            padding = max(capacity // 2, end - capacity)
            for name, values in self._series.items():
                self._series[name] = np.pad(values, (0, padding), constant_values=np.nan)
        for name, values in ({_TIME: time_s, _SATELLITE_COUNT: satellite_count} | scores).items():
            if name not in self._series and np.isfinite(values).any():
                self._series[name] = np.full(len(self._series[_TIME]), np.nan, np.float32)
            if name in self._series:
                self._series[name][start:end] = values
        self.epoch_count = end

    def truncate(self, epoch_count: int) -> None:
        for values in self._series.values():
            values[epoch_count : self.epoch_count] = np.nan
        self.epoch_count = epoch_count

    def get_series(self, name: str) -> Array | None:
        return self._series[name][: self.epoch_count] if name in self._series else None

    def get_time_s(self) -> Array:
        return self._series[_TIME][: self.epoch_count]

    def get_satellite_count(self, index: int) -> int:
        return int(self._series[_SATELLITE_COUNT][index])

    def find_onset_index(self, test: DetectionTest, index: int) -> int:
        """Return the epoch at which the score of `test` left its nominal range, before it raised an alarm at `index`.

        That is the first epoch if a test without baseline has never been nominal.
        """
        first = max(index - _ONSET_EPOCH_COUNT, 0)
        scores = self._series[test.name][first:index]
        level = test.support / 2 if test.unit == "sigma" else test.support
        is_nominal = ~(scores >= level) if test.uses_baseline else scores < level
        if not (test.uses_baseline or is_nominal.any()) and first > 0:
            is_nominal = np.isnan(scores)
        onset = first + int(np.flatnonzero(is_nominal)[-1]) + 1 if is_nominal.any() else first
        return max(onset - test.lag_epoch_count, 0)
