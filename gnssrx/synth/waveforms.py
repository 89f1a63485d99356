"""Lookup tables of one primary code period of a signal, with its subcarrier and after its filters."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from gnssrx.signals.galileo_e1 import GALILEO_E1
from gnssrx.signals.signal import Signal
from gnssrx.synth.curves import Floats
from gnssrx.synth.filters import design_low_pass_filter

WAVEFORM_SCALE = 8192
"""Table value of unit amplitude. The headroom holds two components and the filter's overshoot."""

CBOC_BANDWIDTH_HZ = 14 * GALILEO_E1.chip_rate_hz
"""Two-sided width of the main lobes of BOC(6,1)."""

_MIN_POINTS_PER_CHIP = 64
_MIN_OVERSAMPLING = 4  # of the bandwidth, so that linear interpolation is accurate
# Galileo OS SIS ICD, 2.3.3: E1-B has the sum of the two subcarriers, and E1-C their difference.
_BOC11 = math.sqrt(10 / 11) * np.repeat([1.0, -1.0], 6)
_BOC61 = math.sqrt(1 / 11) * np.tile([1.0, -1.0], 6)


@functools.lru_cache(128)
def tabulate_waveforms(
    signal: Signal, prn: int, rate_hz: float, bandwidths_hz: tuple[float, ...], cboc: bool
) -> NDArray[np.int16]:
    """Return one code period at unit power. Filtering precedes sampling, as in a front end, so nothing aliases.

    Args:
        signal: With a pilot, waveform 0 is data plus pilot, and waveform 1 is data minus pilot.
        prn: Selects the codes.
        rate_hz: The scene's sample rate.
        bandwidths_hz: Two-sided width of each low-pass filter in the signal's path.
        cboc: Give Galileo E1 its CBOC(6,1,1/11) subcarriers instead of BOC(1,1).

    Returns:
        An array [waveform, phase, point]. Without a filter it has one phase, and a point per constant part of a chip.
        With one it is polyphase: a point per sample, and phases from 0 to 1 sample of advance, both included.
    """
    data_subcarrier = pilot_subcarrier = np.array(signal.subcarrier, np.float64)
    if cboc and signal is GALILEO_E1:
        data_subcarrier, pilot_subcarrier = _BOC11 + _BOC61, _BOC11 - _BOC61
    waveforms = np.kron(signal.generate_code(prn, data_component=True), data_subcarrier)[np.newaxis]
    if signal.has_pilot:
        pilot = np.kron(signal.generate_code(prn), pilot_subcarrier)
        waveforms = (waveforms + np.array([pilot, -pilot])) / math.sqrt(2)
    if bandwidths_hz:
        points_per_chip = max(
            _MIN_POINTS_PER_CHIP, _MIN_OVERSAMPLING * min(rate_hz, *bandwidths_hz) / signal.chip_rate_hz
        )
        upsampled = np.repeat(waveforms, math.ceil(points_per_chip / len(data_subcarrier)), axis=1)
        filtered = _filter_circularly(upsampled, upsampled.shape[1] / signal.code_period_s, bandwidths_hz)
        phase_count = math.ceil(points_per_chip * signal.chip_rate_hz / rate_hz)
        waveforms = _resample_polyphase(filtered, rate_hz * signal.code_period_s, phase_count)
    else:
        waveforms = waveforms[:, np.newaxis]
    return np.rint(WAVEFORM_SCALE * waveforms).astype(np.int16)


def _resample_polyphase(waveforms: Floats, period_samples: float, phase_count: int) -> Floats:
    """Interpolate periodic `waveforms`, each point of which is the value at the centre of its interval."""
    samples = np.add.outer(np.linspace(0, 1, phase_count + 1), np.arange(math.ceil(period_samples) + 1))
    points = samples * (waveforms.shape[1] / period_samples) - 0.5
    indices = np.floor(points).astype(np.intp)
    lower, upper = (waveforms.take(indices + lag, axis=1, mode="wrap") for lag in (0, 1))
    return np.asarray(lower + (points - indices) * (upper - lower))


def _filter_circularly(waveforms: Floats, rate_hz: float, bandwidths_hz: tuple[float, ...]) -> Floats:
    point_count = waveforms.shape[1]
    spectra = np.fft.rfft(waveforms)
    for bandwidth_hz in bandwidths_hz:
        taps = design_low_pass_filter(bandwidth_hz, rate_hz)
        lags = np.arange(len(taps)) - len(taps) // 2
        spectra *= np.fft.rfft(np.bincount(lags % point_count, taps, point_count)).real
    return np.fft.irfft(spectra, point_count)
