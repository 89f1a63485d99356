"""The front-end monitor's record of one chunk of samples."""

import numpy as np
from numpy.typing import NDArray

INTERFERENCE_DTYPE = np.dtype(
    [
        ("time_s", np.float64),  # start of the chunk
        ("kurtosis", np.float32),  # of I and Q: 3 for Gaussian noise, 1 for 1-bit samples
        ("spectral_kurtosis", np.float32),  # E[p^2] / E[p]^2 of STFT power p: 2 for stationary noise of any spectrum
        ("spectral_peak_db", np.float32),  # highest bin of the spectrum over the passband level
        ("jammer_type", "S10"),  # b"cw", b"narrowband", b"pulsed", b"chirp", or empty without a jammer
        ("jammer_to_noise_db", np.float32),  # mean power of all jammers over the noise power in the sampled band
        ("center_frequency_hz", np.float32),  # on the axis of `FrontEnd.frequency_hz`
        ("bandwidth_hz", np.float32),  # inside the sampled band
        ("sweep_period_s", np.float32),  # of a chirp, or the repetition interval of pulses; NaN if aperiodic
        ("duty_cycle", np.float32),  # fraction of the time that the jammer is inside the sampled band
        ("blanked_fraction", np.float32),  # of the samples, by pulse blanking
        ("excised_fraction", np.float32),  # of the time-frequency plane, by STFT excision
        ("removed_power_db", np.float32),  # power before mitigation over power after it
    ]
)
"""Measured before mitigation, with no baseline.

The five values after `jammer_type` are NaN without a jammer, and the last three are 0 if nothing was removed.
"""

_JAMMER_LABELS = {b"cw": "CW", b"narrowband": "narrowband", b"pulsed": "pulsed", b"chirp": "chirp"}


def find_mitigated_rows(records: NDArray[np.void]) -> NDArray[np.bool_]:
    """Whether mitigation changed the chunk of each row of `records`."""
    return np.asarray(records["removed_power_db"] != 0)


def describe_jammer(records: NDArray[np.void]) -> str | None:
    """A phrase for the most frequent jammer type in `records`, with its median parameters. None without a jammer."""
    types, counts = np.unique(records["jammer_type"][records["jammer_type"] != b""], return_counts=True)
    if not len(types):
        return None
    jammer_type = types[counts.argmax()]
    rows = records[records["jammer_type"] == jammer_type]
    parts = [
        f"J/N {np.median(rows['jammer_to_noise_db']):.0f} dB",
        f"centre {np.median(rows['center_frequency_hz']) / 1e6:+.3f} MHz",
    ]
    if jammer_type != b"cw":
        parts.append(f"bandwidth {np.median(rows['bandwidth_hz']) / 1e6:.2f} MHz")
    if len(periods_s := rows["sweep_period_s"][np.isfinite(rows["sweep_period_s"])]):
        parts.append(f"period {np.median(periods_s) * 1e6:.1f} us")
    if jammer_type == b"pulsed":
        parts.append(f"duty cycle {100 * np.median(rows['duty_cycle']):.0f} %")
    return f"a {_JAMMER_LABELS[jammer_type]} jammer ({', '.join(parts)})"
