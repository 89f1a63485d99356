"""`caf`: the cross-ambiguity function of one satellite, at one time or as a sequence."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.caf import Caf, CafPeak
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.pipeline.acquire import acquire_recording
from gnssrx.pipeline.probe.describe import open_recording
from gnssrx.receiver.acquisition.caf import (
    CafCorrelator,
    count_available_intervals,
    count_period_points,
    count_required_periods,
)
from gnssrx.receiver.frontend.resampler import resample
from gnssrx.receiver.frontend.stage import process_chunk
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.signals.registry import get_signal
from gnssrx.signals.selection import select_satellites

MAX_SPAN_S = 2.0
MAX_PILOT_COHERENT_S = 0.1
MAX_CELL_COUNT = 2**27

_DEFAULT_COHERENT_S = 0.004
_DEFAULT_TOTAL_S = 0.04
_SEARCH_HALF_WIDTH_HZ = 10e3
_SEQUENCE_HALF_WIDTH_HZ = 1e3
_POINTS_PER_SUBCHIP = 4
_MIN_FOLLOWED_RATIO = 0.25  # of the strongest cell; under it, the sequence moves to that cell
_FOLLOW_HALF_WIDTH_CHIPS = 0.5


def compute_caf(
    source: Source,
    satellite: str | int,
    *,
    coherent_s: float | None = None,
    noncoherent_count: int | None = None,
    doppler_hz: float | None = None,
    doppler_half_width_hz: float = _SEARCH_HALF_WIDTH_HZ,
    doppler_step_hz: float | None = None,
    points_per_chip: float | None = None,
    **options: Unpack[RecordingOptions],
) -> Caf:
    """Return the cross-ambiguity function at `start_s`, over every code phase.

    Args:
        source: A recording, as in `track`.
        satellite: A name, such as "G05" or "E11", or a PRN.
        coherent_s: The coherent integration time: whole code periods, up to one data symbol, or up to 0.1 s on a
            pilot. The default is 4 ms, or one symbol if that is shorter.
        noncoherent_count: The number of coherent integrations that are added in power. The default gives 40 ms.
        doppler_hz: The centre of the Doppler axis. The default is 0, or the oscillator offset if that exceeds 5 kHz.
        doppler_half_width_hz: From the centre to each end of the Doppler axis.
        doppler_step_hz: The default is 1 / (2 `coherent_s`).
        points_per_chip: The least resolution of the code phase. The default is 4 for C/A and 8 for BOC(1,1).
        **options: The description of the recording, `start_s` and `mitigate`, as in `track`.
    """
    reader = _CafReader(source, satellite, coherent_s, noncoherent_count, doppler_step_hz, points_per_chip, options)
    center_hz = reader.find_center_hz(doppler_hz)
    return reader.compute_frame(0.0, reader.list_dopplers_hz(center_hz, doppler_half_width_hz))


def compute_caf_sequence(
    source: Source,
    satellite: str | int,
    *,
    step_s: float = 1.0,
    coherent_s: float | None = None,
    noncoherent_count: int | None = None,
    doppler_hz: float | None = None,
    doppler_half_width_hz: float = _SEQUENCE_HALF_WIDTH_HZ,
    doppler_step_hz: float | None = None,
    points_per_chip: float | None = None,
    code_half_width_chips: float = 8.0,
    progress: Callable[[float, float | None], None] | None = None,
    **options: Unpack[RecordingOptions],
) -> list[Caf]:
    """Return the cross-ambiguity function every `step_s`, in a window of constant size that follows one peak.

    The window starts on the strongest peak, and moves to another only when that one is 6 dB stronger.

    Args:
        source: A recording, as in `track`.
        satellite: A name, such as "G05" or "E11", or a PRN.
        step_s: The time between frames.
        coherent_s: As in `compute_caf`.
        noncoherent_count: As in `compute_caf`.
        doppler_hz: The initial centre of the window. The default is the result of a search.
        doppler_half_width_hz: From the followed peak to each end of the Doppler axis.
        doppler_step_hz: As in `compute_caf`.
        points_per_chip: As in `compute_caf`.
        code_half_width_chips: From the followed peak to each end of the code phase axis.
        progress: Called with the seconds done, and the seconds in total if they are known.
        **options: The description of the recording, `start_s`, `duration_s` and `mitigate`, as in `track`.
    """
    _require_range("step_s", step_s, 1e-3, 1e6)
    _require_range("code_half_width_chips", code_half_width_chips, 0.1, 1e5)
    reader = _CafReader(source, satellite, coherent_s, noncoherent_count, doppler_step_hz, points_per_chip, options)
    search_hz = reader.list_dopplers_hz(reader.find_center_hz(doppler_hz), _SEARCH_HALF_WIDTH_HZ)
    frames: list[Caf] = []
    followed: CafPeak | None = None
    for offset_s in (index * step_s for index in itertools.count()):
        if not reader.has_samples(offset_s):
            break
        center_hz = followed.doppler_hz if followed else doppler_hz
        if center_hz is None:
            center_hz = reader.compute_frame(offset_s, search_hz).find_peak().doppler_hz
        caf = reader.compute_frame(offset_s, reader.list_dopplers_hz(center_hz, doppler_half_width_hz))
        expected_chips = followed and reader.predict_code_phase(followed, caf.time_s - frames[-1].time_s)
        peak = _select_peak(caf, expected_chips)
        frames.append(caf.crop(code_half_width_chips, peak.code_phase_chips))
        followed = peak if peak.power > reader.compute_noise_threshold() else None
        if progress:
            progress(offset_s + step_s, reader.recording.duration_s)
    return frames


def write_caf_arrays(result: Caf | Sequence[Caf], path: PathLike) -> None:
    """Write `result` to the NumPy archive `path`. A sequence adds a leading time axis to each array."""
    first = result if isinstance(result, Caf) else result[0]
    arrays = {name: getattr(first, name) for name in ("satellite", "coherent_s", "noncoherent_count")}
    for name in "time_s", "doppler_hz", "code_phase_chips", "power":
        arrays[name] = getattr(result, name) if isinstance(result, Caf) else [getattr(caf, name) for caf in result]
    with Path(path).open("wb") as file:
        np.savez(file, **arrays)


def _select_peak(caf: Caf, expected_chips: float | None) -> CafPeak:
    strongest = caf.find_peak()
    if expected_chips is None:
        return strongest
    nearby = caf.crop(_FOLLOW_HALF_WIDTH_CHIPS, expected_chips).find_peak()
    return nearby if nearby.power > _MIN_FOLLOWED_RATIO * strongest.power else strongest


def _require_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise GnssrxError(f"Invalid {name}={value:g}: it must be from {low:g} to {high:g}.")


class _CafReader:
    """Validates the integration settings, and computes CAFs at increasing times of one recording."""

    def __init__(
        self,
        source: Source,
        satellite: str | int,
        coherent_s: float | None,
        noncoherent_count: int | None,
        doppler_step_hz: float | None,
        points_per_chip: float | None,
        options: RecordingOptions,
    ) -> None:
        try:
            self._satellite = select_satellites([satellite], options.get("systems"))[0]
        except GnssrxError as error:
            raise GnssrxError(str(error).replace("`prns`", "`satellite`")) from None
        self._signal = signal = get_signal(self._satellite)
        self._settings = ReceiverSettings.from_options(options)
        self._coherent_periods = self._count_coherent_periods(coherent_s)
        self._coherent_s = self._coherent_periods * signal.code_period_s
        self._doppler_step_hz = 0.5 / self._coherent_s if doppler_step_hz is None else doppler_step_hz
        _require_range("doppler_step_hz", self._doppler_step_hz, 0.1, 1e4)
        if points_per_chip is None:
            points_per_chip = _POINTS_PER_SUBCHIP * len(signal.subcarrier)
        _require_range("points_per_chip", points_per_chip, 1, 64)
        self._period_points = count_period_points(signal, points_per_chip)
        self._correlator = CafCorrelator(self._satellite, self._period_points)
        if noncoherent_count is not None:
            _require_range("noncoherent_count", noncoherent_count, 1, int(MAX_SPAN_S / 2 / self._coherent_s + 1e-6))
        self.recording = open_recording(source, options)
        self._set_noncoherent_count(noncoherent_count)

    def _count_coherent_periods(self, coherent_s: float | None) -> int:
        signal = self._signal
        period_s = signal.code_period_s
        max_count = max(round(MAX_PILOT_COHERENT_S / period_s), 1) if signal.has_pilot else signal.symbol_periods
        if coherent_s is None:
            return min(max(round(_DEFAULT_COHERENT_S / period_s), 1), max_count)
        count = coherent_s / period_s
        if not 0.999 <= count <= max_count + 1e-3 or abs(count - round(count)) > 1e-3:
            raise GnssrxError(
                f"Invalid coherent_s={coherent_s:g}: {signal.label} takes a multiple of {period_s:g} s, up to "
                f"{max_count * period_s:g} s. Raise `noncoherent_count` for a longer integration."
            )
        return round(count)

    def _set_noncoherent_count(self, requested_count: int | None) -> None:
        """The default count is reduced to what a short recording holds; a requested one is not."""
        signal, rate_hz = self._signal, self.recording.description.rate_hz
        count = requested_count or max(round(_DEFAULT_TOTAL_S / self._coherent_s), 1)
        required_s = (count_required_periods(signal, self._coherent_periods, count) + 1) * signal.code_period_s
        available_s = self._count_samples(0.0, math.ceil(required_s * rate_hz)) / rate_hz
        period_count = int(available_s / signal.code_period_s + 1e-3) - 1
        self._noncoherent_count = count_available_intervals(signal, self._coherent_periods, count, period_count)
        if self._noncoherent_count < (requested_count or 1):
            raise GnssrxError(
                f"{self.recording.name} has {available_s:g} s from start_s={self.recording.start_s:g}, but "
                f"coherent_s={self._coherent_s:g} with noncoherent_count={count} needs {required_s:g} s."
            )
        period_count = count_required_periods(signal, self._coherent_periods, self._noncoherent_count) + 1
        self._sample_count = min(math.ceil(period_count * signal.code_period_s * rate_hz), round(available_s * rate_hz))

    def _get_first_sample(self, offset_s: float) -> int:
        return self.recording.first_sample + round(offset_s * self.recording.description.rate_hz)

    def _count_samples(self, offset_s: float, max_count: int) -> int:
        first_sample, end_sample = self._get_first_sample(offset_s), self.recording.end_sample
        self.recording.release(first_sample)
        count = max_count if end_sample is None else min(max_count, end_sample - first_sample)
        return len(self.recording.read_samples(first_sample, count, as_stored=True)) if count > 0 else 0

    def has_samples(self, offset_s: float) -> bool:
        """Whether a whole frame starts at `offset_s`. A stream discards the samples before it."""
        return self._count_samples(offset_s, self._sample_count) == self._sample_count

    def find_center_hz(self, doppler_hz: float | None) -> float:
        """Return `doppler_hz` or its default, and resolve spectral inversion if the description leaves it open."""
        if doppler_hz is not None:
            _require_range("doppler_hz", doppler_hz, -5e5, 5e5)
            if self.recording.description.conjugate is not None:
                return doppler_hz
        result = acquire_recording(self.recording, self._settings)
        self.recording = replace(self.recording, description=result.description)
        if doppler_hz is not None:
            return doppler_hz
        median_hz = float(np.median([found.doppler_hz for found in result.satellites] or [0]))
        return round(median_hz, -3) if abs(median_hz) > _SEARCH_HALF_WIDTH_HZ / 2 else 0.0

    def list_dopplers_hz(self, center_hz: float, half_width_hz: float) -> NDArray[np.float64]:
        _require_range("doppler_half_width_hz", half_width_hz, 0, 2e5)
        half_count = int(half_width_hz / self._doppler_step_hz + 1e-6)
        if (cell_count := (2 * half_count + 1) * self._period_points) > MAX_CELL_COUNT:
            raise GnssrxError(
                f"The CAF would have {cell_count:,} cells, and the limit is {MAX_CELL_COUNT:,}. Reduce "
                "`doppler_half_width_hz` or `points_per_chip`, or raise `doppler_step_hz`."
            )
        return center_hz + self._doppler_step_hz * np.arange(-half_count, half_count + 1, dtype=np.float64)

    def compute_noise_threshold(self) -> float:
        """The power that one noise cell exceeds with a probability of about 1e-9 (Wilson-Hilferty)."""
        variance = 1 / (9 * self._noncoherent_count)
        return (1 - variance + 6 * math.sqrt(variance)) ** 3

    def predict_code_phase(self, peak: CafPeak, elapsed_s: float) -> float:
        signal = self._signal
        chips = elapsed_s * (signal.chip_rate_hz + peak.doppler_hz / signal.cycles_per_chip)
        return (peak.code_phase_chips - chips) % signal.code_length_chips

    def compute_frame(self, offset_s: float, dopplers_hz: NDArray[np.float64]) -> Caf:
        description, signal = self.recording.description, self._signal
        first_sample = self._get_first_sample(offset_s)
        samples = self.recording.read_samples(first_sample, self._sample_count, as_stored=True)
        if self._settings.mitigate:
            samples = process_chunk(samples, description.rate_hz, description.if_hz, mitigate=True).samples
        points = resample(samples, description, self._correlator.point_rate_hz)
        power = self._correlator.compute_power(points, dopplers_hz, self._coherent_periods, self._noncoherent_count)
        # Point 0 begins half a sample before sample 0, which moves the first lags to the end of the code.
        step_chips = signal.code_length_chips / self._period_points
        lead_points = 0.5 * self._correlator.point_rate_hz / description.rate_hz
        shift = math.ceil(lead_points)
        return Caf(
            self._satellite,
            first_sample / description.rate_hz,
            dopplers_hz,
            (np.arange(self._period_points, dtype=np.float64) + shift - lead_points) * step_chips,
            np.roll(power, -shift, axis=1),
            self._coherent_s,
            self._noncoherent_count,
            signal.code_length_chips,
        )
