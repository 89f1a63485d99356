"""Summary statistics of each channel, accumulated block by block."""

import collections
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.interference import INTERFERENCE_DTYPE, describe_jammer, find_mitigated_rows
from gnssrx.core.tracks import Tracks
from gnssrx.signals.registry import get_signal

SUMMARY_COLUMNS = ("time_s", "doppler_hz", "cn0_dbhz", "locked")

_INTERFERENCE_STEP_S = 0.1


@dataclass(frozen=True)
class SatelliteSummary:
    """`satellite` is a channel name. C/N0 is the mean while locked, and Doppler the last value while locked."""

    satellite: str
    locked_s: float
    cn0_dbhz: float
    doppler_hz: float
    losses: int


def describe_interference(records: NDArray[np.void]) -> str | None:
    """Return the jammer in `Tracks.interference` and the durations of jamming and mitigation, or None."""
    parts = []
    if jammer := describe_jammer(records):
        parts.append(f"{jammer} for {np.count_nonzero(records['jammer_type']) * _INTERFERENCE_STEP_S:.1f} s")
    if mitigated_count := np.count_nonzero(find_mitigated_rows(records)):
        parts.append(f"mitigated for {mitigated_count * _INTERFERENCE_STEP_S:.1f} s")
    return ", ".join(parts) or None


class TrackStatisticsAccumulator:
    def __init__(self) -> None:
        self._totals: dict[str, tuple[int, float, float]] = {}
        self._loss_counts: collections.Counter[str] = collections.Counter()
        self._interference = [np.empty(0, INTERFERENCE_DTYPE)]

    def add_block(self, block: Tracks) -> None:
        for name, rows in block.satellites.items():
            locked = slice(None) if rows["locked"].all() else np.flatnonzero(rows["locked"])
            if len(cn0_dbhz := rows["cn0_dbhz"][locked]):
                row_count, cn0_sum, _ = self._totals.get(name, (0, 0.0, 0.0))
                doppler_hz = float(rows["doppler_hz"][locked][-1])
                self._totals[name] = row_count + len(cn0_dbhz), cn0_sum + float(cn0_dbhz.sum()), doppler_hz
        self._loss_counts.update(event.satellite for event in block.events if event.kind == "loss")
        records = block.interference
        if (is_affected := (records["jammer_type"] != b"") | find_mitigated_rows(records)).any():
            self._interference.append(records[is_affected])

    def describe_interference(self) -> str | None:
        return describe_interference(np.concatenate(self._interference))

    def get_summaries(self) -> list[SatelliteSummary]:
        return [
            SatelliteSummary(
                name,
                row_count * get_signal(name).code_period_s,
                cn0_sum / row_count,
                doppler_hz,
                self._loss_counts[name],
            )
            for name, (row_count, cn0_sum, doppler_hz) in sorted(self._totals.items())
        ]
