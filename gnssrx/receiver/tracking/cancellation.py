"""Post-correlation cancellation of one peak of a satellite from the taps of its other peak."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.kernel import inner_kernel
from gnssrx.core.trigonometry import compute_phasor
from gnssrx.signals.signal import Signal

MAX_CANCELLED_DELAY_CHIPS = 64  # further apart, the two periods share too few samples for a cyclic autocorrelation
_VALUES_PER_CHIP = 2
AUTOCORRELATION_LENGTH = MAX_CANCELLED_DELAY_CHIPS * _VALUES_PER_CHIP + 1


def compute_autocorrelation(signal: Signal, prn: int) -> NDArray[np.float64]:
    """Return the normalised cyclic autocorrelation of the replica at each half chip of delay."""
    replica = signal.generate_replica(prn)
    values = np.fft.irfft(abs(np.fft.rfft(replica)) ** 2, len(replica)) / len(replica)
    delays_cells = np.arange(AUTOCORRELATION_LENGTH) * len(signal.subcarrier) / _VALUES_PER_CHIP
    return np.asarray(np.interp(delays_cells, np.arange(len(values)), values))


@inner_kernel
def estimate_leakage(
    other: Any, channel: Any, autocorrelation: NDArray[np.float32], start_sample: float, offset_chips: float
) -> complex:
    """Return the other signal's part of a tap of `channel` whose period starts at `start_sample`.

    `other` is a `PERIOD_DTYPE` record, and the result has the phase reference of its prompt.
    """
    delay_s = (start_sample - other.start_sample) / channel.rate_hz
    position = abs(delay_s * channel.chip_rate_hz + offset_chips) * _VALUES_PER_CHIP
    if position >= AUTOCORRELATION_LENGTH - 1:
        return 0j
    index = int(position)
    correlation = autocorrelation[index] + (position - index) * (autocorrelation[index + 1] - autocorrelation[index])
    half_beat_cycles = max(abs(other.doppler_hz - channel.doppler_hz) * channel.period_s / 2, 1e-6)
    sinc = compute_phasor(half_beat_cycles).imag / (2 * math.pi * half_beat_cycles)
    return complex(other.prompt * compute_phasor(other.doppler_hz * delay_s) * (correlation * sinc))
