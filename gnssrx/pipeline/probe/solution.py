"""Turn a hypothesis that acquires satellites into a complete, tracked solution."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gnssrx.core.recording import SampleMetadata
from gnssrx.ingest.samples import SampleFormat
from gnssrx.pipeline.probe.excerpt import Excerpt, Hypothesis
from gnssrx.pipeline.probe.presets import PartialSampleMetadata
from gnssrx.pipeline.probe.tuning import Measurement, Tuning, fit_tuning
from gnssrx.receiver.acquisition.cold_start import ColdStartResult
from gnssrx.signals.bands import L1_HZ

_MAX_ITERATION_COUNT = 3
_MAX_UNCORRECTED_TUNER_ERROR_HZ = 3e3
_MAX_SIGMA_HZ = 5e3
_MIN_INVERSION_ODDS = 300


class Solution(NamedTuple):
    """A layout and its tuning.

    Attributes:
        format: The sample format.
        rate_hz: The fitted sample rate.
        if_hz: The fitted IF, after any inversion is corrected.
        is_inverted: None if the signal is too short or too weak to tell.
        centred: The equivalent metadata without oscillator error, at which a narrow search finds the satellites.
        strengths_db: C/N0 by satellite, in lock. For an excerpt too short to lock, the power at acquisition.
    """

    format: SampleFormat
    rate_hz: float
    if_hz: float
    is_inverted: bool | None
    centred: SampleMetadata
    strengths_db: dict[str, float]

    def complete_metadata(self, known: PartialSampleMetadata) -> PartialSampleMetadata:
        """Return `known` with the open fields filled in."""
        if known.if_hz is not None:  # the receiver resolves the inversion, and reports it
            return replace(known, format=self.format, rate_hz=self.rate_hz)
        if_hz, conjugate = self.if_hz, None if self.is_inverted is None else self.centred.conjugate
        if known.conjugate is not None:  # it overrules the signal
            is_flipped = self.centred.conjugate != known.conjugate if self.format.is_complex else if_hz < 0
            if_hz, conjugate = (-if_hz or 0.0) if is_flipped else if_hz, known.conjugate
        return PartialSampleMetadata(self.format, self.rate_hz, if_hz, conjugate)


def solve_hypothesis(
    excerpt: Excerpt, hypothesis: Hypothesis, satellites: Sequence[str], known: PartialSampleMetadata
) -> Solution | None:
    """Measure the inversion, rate and IF on `satellites`, and track with them. Return None if nothing locks."""
    layout = hypothesis.format
    for _ in range(_MAX_ITERATION_COUNT):  # a large error of the rate biases the first measurement
        result = excerpt.acquire_satellites(hypothesis, satellites, resolve_inversion=True)
        if not result.satellites or not result.inversion:
            return None
        measured, (_, rate_hz, if_hz), is_inverted = _fit_result(result, layout.is_complex, known)
        error_hz, conjugate = measured.compute_doppler_hz(rate_hz), bool(is_inverted) and layout.is_complex
        centred = SampleMetadata(layout.name, rate_hz / (1 + error_hz / L1_HZ), if_hz + error_hz, conjugate)
        if abs(result.inversion.tuner_error_hz) < _MAX_UNCORRECTED_TUNER_ERROR_HZ:
            break
        hypothesis = Hypothesis(layout, centred.rate_hz, -centred.if_hz if is_inverted else centred.if_hz)
    strengths_db = excerpt.measure_cn0_dbhz(layout, centred, [each.satellite for each in result.satellites])
    if strengths_db is None:
        strengths_db = {each.satellite: 10 * math.log10(max(each.power_fraction, 1e-9)) for each in result.satellites}
    return Solution(layout, rate_hz, if_hz, is_inverted, centred, strengths_db) if strengths_db else None


def _fit_result(
    result: ColdStartResult, is_complex: bool, known: PartialSampleMetadata
) -> tuple[Measurement, Tuning, bool | None]:
    """Return the measurement and tuning with any inversion corrected, and whether there is one: None if unknown."""
    tried, estimate = result.description, result.inversion
    assert estimate is not None
    doppler_hz = float(np.mean([each.doppler_hz for each in result.satellites]))
    sigma_hz = min(estimate.tuner_error_sigma_hz, _MAX_SIGMA_HZ)
    measured = Measurement(tried.rate_hz, tried.if_hz + doppler_hz, doppler_hz - estimate.tuner_error_hz, sigma_hz)
    tuning = fit_tuning(measured, is_complex, known.rate_hz, known.if_hz)
    if estimate.is_inverted is not None:
        return measured, tuning, estimate.is_inverted
    # With one satellite, or little signal, only the plausibility of the two tunings can decide.
    negated = measured._replace(carrier_hz=-measured.carrier_hz)
    inverted = fit_tuning(negated, is_complex, known.rate_hz, known.if_hz)
    if inverted.density > _MIN_INVERSION_ODDS * tuning.density:
        return negated, inverted, True
    return measured, tuning, False if tuning.density > _MIN_INVERSION_ODDS * inverted.density else None
