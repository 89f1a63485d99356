"""The integrated autocorrelation time of a score series, which is its length over its effective sample size."""

import numpy as np

from gnssrx.analysis.stats.metrics import Floats

_MIN_CASE_COUNT = 12
_LAG_1_SIGNIFICANCE_Z = 2.5
_WINSORISING_SIGMAS = 3.0


def estimate_autocorrelation_time(scores: Floats) -> float:
    """Return 1 + 2 (sum of the autocorrelations of `scores`), by Geyer's initial monotone sequence estimator.

    The result is 1 if the lag-1 autocorrelation is not significant, and for sorted scores, whose order is not that
    of time. A linear trend, such as an attack strength swept over the cases, counts as variance but not as dependence.
    """
    count = len(scores)
    if count < _MIN_CASE_COUNT:
        return 1.0
    # Scores with ties can be monotone in time order too, as after a single step of a binary detector.
    steps = np.diff(scores)
    if (steps.min() >= 0 or steps.max() <= 0) and np.count_nonzero(steps) > 1:
        return 1.0
    centred = scores - scores.mean()
    if not (peak := abs(centred).max()):
        return 1.0
    centred /= peak
    limit = _WINSORISING_SIGMAS * np.sqrt(centred @ centred / count)
    centred.clip(-limit, limit, out=centred)
    centred -= centred.mean()
    ramp = np.arange(count) - (count - 1) / 2
    residual = centred - ramp * (ramp @ centred / (ramp @ ramp))
    residual_power = residual @ residual
    if residual[1:] @ residual[:-1] <= _LAG_1_SIGNIFICANCE_Z / np.sqrt(count) * residual_power:
        return 1.0
    fft_size = 1 << (2 * count - 1).bit_length()
    autocovariance = np.fft.irfft(abs(np.fft.rfft(residual, fft_size)) ** 2)[: count - count % 2]
    pair_sums = np.minimum.accumulate(autocovariance.reshape(-1, 2).sum(axis=1))
    pair_sums = pair_sums[pair_sums > 0]
    excess = 2 * (pair_sums.sum() - residual_power) / (centred @ centred)
    # Fitting a mean and a trend lowers each of the summed autocovariances by about 2 / count of their total.
    bias = min(2 * (4 * len(pair_sums) - 1) / count, 0.6)
    return float(np.clip((1 + excess) / (1 - bias), 1, count / 3))
