"""The six scale-invariant score features of the paper's gap predictor."""

import numpy as np

from gnssrx.analysis.stats.metrics import Floats, compute_placements, compute_threshold

FALSE_ALARM = 0.05
PAPER_FEATURES = ("auc", "d_prime", "overlap", "deviation_ratio", "tail_margin", "detection_rate")
SELF_SLOPE = "self_slope"
"""The seventh feature: the slope of the AUC over the strength of mildly weakened impairments."""

# Saturated probabilities have almost no variance, and would dominate a linear fit. The paper's panel is within these.
_MAX_DEVIATION_RATIO = 50.0
_MAX_SEPARATION = 12.0


def compute_paper_features(sorted_positives: Floats, sorted_negatives: Floats) -> Floats:
    """Return the features in the order of PAPER_FEATURES."""
    positives, negatives = standardise_scores(sorted_positives, sorted_negatives)
    tail_margin = interpolate_quantiles(positives, 0.05) - interpolate_quantiles(negatives, 0.95)
    return np.array(
        [
            compute_placements(sorted_positives, sorted_negatives).mean(),
            np.clip(positives.mean(), -_MAX_SEPARATION, _MAX_SEPARATION),
            np.mean(sorted_positives <= interpolate_quantiles(sorted_negatives, 0.95)),
            min(positives.std() / max(negatives.std(), 1e-9), _MAX_DEVIATION_RATIO),
            np.clip(tail_margin, -_MAX_SEPARATION, _MAX_SEPARATION),
            np.mean(sorted_positives > compute_threshold(sorted_negatives, FALSE_ALARM)),
        ]
    )


def standardise_scores(sorted_positives: Floats, sorted_negatives: Floats, *others: Floats) -> list[Floats]:
    """Subtract the negatives' mean from every array, and divide by the pooled deviation of the first two.

    Results are rounded, so that an affine map of the scores gives identical values.
    """
    origin = sorted_negatives[0]
    span = max(sorted_positives[-1], sorted_negatives[-1]) - min(sorted_positives[0], origin) or 1.0
    positives, negatives, *rest = ((each - origin) / span for each in (sorted_positives, sorted_negatives, *others))
    centre, deviation = negatives.mean(), max(np.sqrt((positives.var() + negatives.var()) / 2), 1e-3)
    return [((scores - centre) / deviation).round(9) for scores in (positives, negatives, *rest)]


def interpolate_quantiles(sorted_scores: Floats, probabilities: Floats | float) -> Floats:
    """Return `np.quantile(sorted_scores, probabilities)` without partitioning."""
    position = np.multiply(probabilities, len(sorted_scores) - 1)
    index = position.astype(np.intp)
    lower = sorted_scores[index]
    return np.asarray(lower + (position - index) * (sorted_scores.take(index + 1, mode="clip") - lower))
