"""Samples and codes at two points per half-cycle of the code, so that a search costs the same at any sample rate."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.receiver.frontend.resampler import resample
from gnssrx.signals.registry import get_signal
from gnssrx.signals.signal import Signal

MIN_SNAPSHOT_S = 0.008
_MIN_PERIOD_COUNT = 3
_PART_S = 1e-3


def get_period_points(signal: Signal) -> int:
    """Return the power of two that gives at least two points per chip, or per half-cycle of a subcarrier."""
    return 1 << (2 * signal.code_length_chips * len(signal.subcarrier) - 1).bit_length()


def get_part_count(signal: Signal) -> int:
    """Return the power of two that cuts a code period into parts of about a millisecond."""
    return 1 << max(round(math.log2(signal.code_period_s / _PART_S)), 0)


def get_min_period_count(signal: Signal) -> int:
    return max(math.ceil(MIN_SNAPSHOT_S / signal.code_period_s - 1e-6), _MIN_PERIOD_COUNT)


class CodePeriods(NamedTuple):
    """One row of `points` per code period, with `centre_hz` of Doppler mixed off. The first starts at `start_s`."""

    signal: Signal
    points: NDArray[np.complex64]
    centre_hz: float
    start_s: float

    @property
    def point_rate_hz(self) -> float:
        return float(self.points.shape[1] / self.signal.code_period_s)

    @property
    def points_per_chip(self) -> float:
        return float(self.points.shape[1] / self.signal.code_length_chips)

    @property
    def is_searchable(self) -> bool:
        return len(self.points) >= get_min_period_count(self.signal) and bool(self.points[:, 0].any())


@dataclass(frozen=True)
class Snapshot:
    """Samples that are resampled on demand for each signal. They start at `start_s` of the chunk."""

    samples: Samples
    description: SampleMetadata
    centre_hz: float = 0.0
    start_s: float = 0.0
    _points: dict[tuple[int, float], NDArray[np.complex64]] = field(default_factory=dict, repr=False)

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.description.rate_hz

    def slice(self, start_s: float, end_s: float) -> Snapshot:
        rate_hz = self.description.rate_hz
        first, end = int(start_s * rate_hz), math.ceil(end_s * rate_hz) + 1
        if first == 0 and end >= len(self.samples):
            return self
        return Snapshot(self.samples[first:end], self.description, self.centre_hz, self.start_s + first / rate_hz)

    def get_periods(self, signal: Signal) -> CodePeriods:
        """Equal power in each millisecond keeps a jammer's pulse or a step in gain from drowning the rest."""
        period_points = get_period_points(signal)
        if (key := (period_points, signal.code_period_s)) not in self._points:
            points = resample(self.samples, self.description, period_points / signal.code_period_s, self.centre_hz)
            points = points[: len(points) // period_points * period_points].reshape(-1, period_points)
            parts = points.reshape(-1, period_points // get_part_count(signal)).view(np.float32)
            with np.errstate(over="ignore"):
                rms = np.sqrt(2 * np.einsum("ij,ij->i", parts, parts) / parts.shape[1])
            parts *= np.divide(1, rms, out=np.zeros_like(rms), where=rms > 0)[:, None]
            self._points[key] = points
        return CodePeriods(signal, self._points[key], self.centre_hz, self.start_s - 0.5 / self.description.rate_hz)


@functools.cache
def compute_code_points(satellite: str, period_points: int | None = None) -> NDArray[np.float32]:
    """Return the mean of the satellite's replica over each point. `period_points` defaults to that of a snapshot."""
    signal = get_signal(satellite)
    running, period_points = (
        np.append(0, signal.generate_replica(signal.parse_prn(satellite))).cumsum(),
        period_points or get_period_points(signal),
    )
    cells_per_point = (len(running) - 1) / period_points
    at_edges = np.interp(np.arange(period_points + 1) * cells_per_point, np.arange(len(running)), running)
    return np.asarray(np.diff(at_edges) / cells_per_point, np.float32)


@functools.cache
def compute_code_spectrum(satellite: str) -> NDArray[np.complex64]:
    """Return the conjugate spectrum of `compute_code_points`."""
    return np.fft.fft(compute_code_points(satellite)).conj().astype(np.complex64)
