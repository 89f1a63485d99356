"""Feature sets of a sequence ("views" in the paper and in artifacts), and logistic detectors on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from gnssrx.analysis.audit.fixture import Sequences
from gnssrx.analysis.stats.metrics import Floats

_BAND_EDGES_CYCLES = np.array([0.01, 0.02, 0.04, 0.08, 0.16, 1])


def compute_energy_features(sequences: Sequences) -> Floats:
    """Return the mean power of each of `sequences`."""
    return np.asarray(np.mean(abs(sequences) ** 2, axis=1, keepdims=True, dtype=float))


def compute_statistical_features(sequences: Sequences) -> Floats:
    """Return mean power, the standard deviations of power and amplitude, and the mean squared amplitude step."""
    amplitude = abs(sequences).astype(float)
    variations = [np.std(amplitude**2, axis=1), amplitude.std(axis=1), np.mean(np.diff(amplitude) ** 2, axis=1)]
    return np.column_stack([compute_energy_features(sequences), *variations])


def compute_spectral_features(sequences: Sequences) -> Floats:
    """Return the logarithm of the power fraction in each octave of offset from the strongest spectral line."""
    fft_size = 4 * sequences.shape[1]
    window = scipy.signal.windows.tukey(sequences.shape[1]).astype(np.float32)
    power = abs(scipy.fft.fft(sequences * window, fft_size)) ** 2
    centred = np.take_along_axis(power, (np.arange(fft_size) + power.argmax(axis=1)[:, None]) % fft_size, axis=1)
    bands = _BAND_EDGES_CYCLES.searchsorted(abs(np.fft.fftfreq(fft_size)))
    band_power = centred @ np.eye(len(_BAND_EDGES_CYCLES))[bands]
    return np.asarray(np.log(band_power / band_power.sum(axis=1, keepdims=True)))


def compute_combined_features(sequences: Sequences) -> Floats:
    """Return the statistical and the spectral features."""
    return np.column_stack([compute_statistical_features(sequences), compute_spectral_features(sequences)])


FEATURE_SETS: dict[str, Callable[[Sequences], Floats]] = {
    "energy": compute_energy_features,
    "statistical": compute_statistical_features,
    "spectral": compute_spectral_features,
    "combined": compute_combined_features,
}


def make_logistic_detector(name: str) -> Any:
    """Return logistic regression on the standardised features of the set `name`."""
    return make_pipeline(FunctionTransformer(FEATURE_SETS[name]), StandardScaler(), LogisticRegression())
