"""The repetition period of a chirp or of pulses, from an autocorrelation."""

import math

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.recording import Samples
from gnssrx.core.words import read_words
from gnssrx.receiver.fft import get_fft_plan
from gnssrx.receiver.frontend.segments import MAX_SAMPLE_VALUE

_POINT_COUNT = 1024
_POINT_SAMPLES = 4
_MIN_CORRELATION = 0.4
_FUNDAMENTAL_RATIO = 0.8  # of the highest peak, which may be a multiple of the period


def estimate_period_samples(samples: Samples, is_chirp: bool) -> float:
    """Return the period in samples, or NaN if there is none up to half the length of `samples`.

    Args:
        samples: One chunk, of at least 8192 samples.
        is_chirp: Whether the instantaneous frequency repeats. Otherwise the envelope does.
    """
    max_stride = (len(samples) - _POINT_SAMPLES) // _POINT_COUNT
    for stride in (1, math.isqrt(max_stride), max_stride):
        if not math.isnan(lag := _find_fundamental_lag(_compute_feature(samples, stride, is_chirp))):
            return lag * stride
    return math.nan


def _compute_feature(samples: Samples, stride: int, is_chirp: bool) -> NDArray[np.complex64]:
    """One value every `stride` samples that depends on frequency or envelope, but not on carrier phase."""
    step, column_count = samples.strides[0], samples.shape[1]
    words = np.ndarray((_POINT_SAMPLES, _POINT_COUNT), f"V{step}", samples, strides=(step, stride * step)).copy()
    values = np.empty((_POINT_SAMPLES, _POINT_COUNT * column_count), np.float32)
    read_words(words.view(samples.dtype), values)
    values[~(np.abs(values) < MAX_SAMPLE_VALUE)] = 0
    points = values.view(np.complex64) if column_count == 2 else values
    points -= points.sum() / points.size
    if not is_chirp:
        feature = np.abs(points).sum(axis=0)
    elif column_count == 2:
        feature = (points[1:] * points[:-1].conj()).sum(axis=0)
    else:  # Teager operators: sin(w) sin(w) and sin(w) sin(2w) for a real sinusoid of frequency w
        first, second, third, fourth = points
        feature = second * second - first * third + 1j * (second * third - first * fourth)
    feature -= feature.sum() / _POINT_COUNT
    return np.asarray(feature / (np.abs(feature).max() or 1), np.complex64)


def _find_fundamental_lag(feature: NDArray[np.complex64]) -> float:
    plan = get_fft_plan(1, 2 * _POINT_COUNT)
    plan.input_array[0, :_POINT_COUNT], plan.input_array[0, _POINT_COUNT:] = feature, 0
    plan.execute()
    np.multiply(plan.output_array, plan.output_array.conj(), out=plan.input_array)
    plan.execute()  # the real part of the result is the same as that of the inverse transform
    lag_count = _POINT_COUNT // 2
    correlation = plan.output_array[0, :lag_count].real / np.arange(_POINT_COUNT, _POINT_COUNT - lag_count, -1)
    first_negative = int((correlation < 0).argmax())
    highest = correlation[first_negative:].max()
    if not first_negative or highest < _MIN_CORRELATION * correlation[0]:
        return math.nan
    start = first_negative + int((correlation[first_negative:] >= _FUNDAMENTAL_RATIO * highest).argmax())
    lag = start + int(correlation[start : start + first_negative].argmax())
    if lag == lag_count - 1:
        return math.nan
    before, peak, after = correlation[lag - 1 : lag + 2].tolist()
    return float(lag + 0.5 * (after - before) / (2 * peak - before - after)) if peak > after else float(lag)
