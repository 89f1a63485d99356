"""Features from which the trees forecast the gap. An increasing affine map of the scores changes none of them."""

from typing import Any

import numpy as np
import scipy

from gnssrx.analysis.corpus import SEVERITIES
from gnssrx.analysis.stats.metrics import Floats, compute_placements
from gnssrx.analysis.stats.paper_features import interpolate_quantiles, standardise_scores

SHAPE_FEATURE_COUNT = 40
"""The leading features, which describe the distributions. The two that follow are the logarithms of the class sizes."""

_MAX_CASE_COUNT = 4000
_PROBABILITIES = np.array([0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_QUANTILE_GRID = (np.arange(64) + 0.5) / 64
_STRENGTHS = np.array(SEVERITIES)
_MAX_EXPONENT = 8.0
_EPSILON = 1e-6


def compute_baseline_gap(auc: float, pair_count: int) -> float:
    """Return the gap of an equal-variance binormal detector with this `auc`, whose d' is proportional to strength.

    An `auc` of 0 or 1 is moved inwards by half of one of the `pair_count` positive-negative pairs.
    """
    return auc - float(scipy.special.ndtr(_compute_probit(auc, pair_count) * _STRENGTHS).mean())


def compute_reference_features(sorted_positives: Floats, sorted_negatives: Floats) -> Floats:
    """Describe the two score distributions of the reference condition."""
    positives, negatives = standardise_scores(_subsample(sorted_positives), _subsample(sorted_negatives))
    placements = compute_placements(positives, negatives)
    auc, separation = placements.mean(), positives.mean()
    positive_deviation, negative_deviation = max(positives.std(), _EPSILON), max(negatives.std(), _EPSILON)
    positive_quantiles = interpolate_quantiles(positives, _PROBABILITIES)
    negative_quantiles = interpolate_quantiles(negatives, _PROBABILITIES)
    z_scores = ((positives - separation) / positive_deviation, negatives / negative_deviation)
    base, displacement = _compute_displacement(positives, negatives)
    unbounded: list[Any] = [
        [separation, positive_quantiles[1] - negative_quantiles[-1]],
        positive_quantiles / negative_deviation,
        (positive_quantiles[[0, 2, 3, 4, 5, 7]] - separation) / positive_deviation,
        negative_quantiles[[0, 3, 4, 7]] / negative_deviation,
        [positive_quantiles[2] / max(abs(positive_quantiles[6]), _EPSILON)],
        [(z * z) @ power / len(z) for z in z_scores for power in (z, z * z)],  # skewness and kurtosis
    ]
    features: list[Any] = [
        [auc, compute_baseline_gap(auc, len(positives) * len(negatives))],
        [np.log(positive_deviation / negative_deviation)],
        interpolate_quantiles(placements, _PROBABILITIES[1:5]),
        [_extrapolate_gap(base, displacement * _STRENGTHS[:, None] ** power, negatives, auc) for power in (0.5, 1, 2)],
        [auc - compute_placements((positives * _STRENGTHS[:, None]).round(9).ravel(), negatives).mean()],
        [_compute_tie_fraction(positives), _compute_tie_fraction(negatives)],
        [np.mean(positives == positives[-1]), np.mean(negatives == negatives[0])],
        np.arcsinh(np.concatenate(unbounded)),
        np.log([len(positives), len(negatives)]),
    ]
    return np.concatenate(features)


def compute_probe_features(reference: tuple[Floats, Floats], probe: tuple[Floats, Floats], strength: float) -> Floats:
    """Describe how the scores respond to a weaker impairment, and extrapolate that response to the assumed shift.

    Args:
        reference: Sorted positives and negatives of the reference condition.
        probe: Those of the probe condition.
        strength: Impairment strength of the probe, relative to the reference.
    """
    positives, negatives, probe_positives, probe_negatives = standardise_scores(*map(_subsample, (*reference, *probe)))
    auc = compute_placements(positives, negatives).mean()
    probe_auc = compute_placements(probe_positives, probe_negatives).mean()
    pair_count = min(len(positives) * len(negatives), len(probe_positives) * len(probe_negatives))
    probits = _compute_probit(np.array([auc, probe_auc]), pair_count)
    detection_probits = [
        _compute_detection_probit(positives, negatives),
        _compute_detection_probit(probe_positives, probe_negatives),
    ]
    probe_positives, scale_z = _align_probe(probe_positives, probe_negatives, negatives)
    base, displacement = _compute_displacement(positives, negatives)
    probe_displacement = _compute_displacement(probe_positives, negatives)[1]

    def fit_exponent(reference_effect: float, probe_effect: float) -> float:
        """Solve probe_effect = reference_effect * strength ** exponent."""
        ratio = probe_effect / reference_effect if abs(reference_effect) > _EPSILON else strength
        return float(np.clip(np.log(max(ratio, _EPSILON)) / np.log(strength), -1, _MAX_EXPONENT))

    rank_exponents = [fit_exponent(*probits), fit_exponent(*detection_probits)]
    shift_exponents = [
        fit_exponent(displacement[part].mean(), probe_displacement[part].mean())
        for part in (slice(None), slice(16), slice(24, 40), slice(48, None))
    ]
    shift_error = np.sqrt(positives.var() / len(positives) + probe_positives.var() / len(probe_positives))
    slope = (displacement - probe_displacement) / (1 - strength)
    linear_displacement = np.maximum(displacement - slope * (1 - _STRENGTHS[:, None]), np.minimum(displacement, 0))
    features: list[Any] = [
        [strength, probe_auc, (auc - probe_auc) / (1 - strength), probits[1], scale_z, np.log(len(probe_positives))],
        rank_exponents,
        shift_exponents,
        [np.log(shift_error / -np.log(strength) / max(abs(displacement.mean()), _EPSILON) + _EPSILON)],
        [np.log(max(probe_positives.std(), _EPSILON) / max(positives.std(), _EPSILON)) / np.log(strength)],
        [auc - scipy.special.ndtr(probits[0] * _STRENGTHS ** max(power, 0)).mean() for power in rank_exponents],
        [
            _extrapolate_gap(base, displacement * _STRENGTHS[:, None] ** max(power, 0), negatives, auc)
            for power in shift_exponents[:2]
        ],
        [_extrapolate_gap(base, linear_displacement, negatives, auc)],
    ]
    return np.concatenate(features)


def _align_probe(probe_positives: Floats, probe_negatives: Floats, negatives: Floats) -> tuple[Floats, float]:
    """Map the probe to the reference's location and scale, as far as their negatives differ significantly.

    Added noise changes the negatives too, but an unconditional correction would double the sampling error.
    Also return the z-score of the difference in scale.
    """
    variance, probe_variance = max(negatives.var(), _EPSILON), max(probe_negatives.var(), _EPSILON)
    inverse_count = 1 / len(negatives) + 1 / len(probe_negatives)
    kurtosis = max(np.mean(np.square(negatives * negatives)) / variance**2, 2)
    offset, log_scale = probe_negatives.mean(), np.log(probe_variance / variance) / 2
    z_scores = np.array([offset / np.sqrt(variance), 2 * log_scale / np.sqrt(kurtosis - 1)]) / np.sqrt(inverse_count)
    offset_weight, scale_weight = 1 - 4 / np.maximum(z_scores**2, 4)  # positive-part James-Stein shrinkage
    aligned = (probe_positives - offset_weight * offset) * np.exp(-scale_weight * log_scale)
    return aligned.round(9), float(np.arcsinh(z_scores[1]))


def _compute_displacement(positives: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    """Return the negatives' quantiles, and the distance from each to the same quantile of the positives."""
    base = interpolate_quantiles(negatives, _QUANTILE_GRID)
    return base, interpolate_quantiles(positives, _QUANTILE_GRID) - base


def _extrapolate_gap(base: Floats, displacements: Floats, negatives: Floats, auc: float) -> float:
    """Return the gap if the positives' quantiles were `base + displacements`, as [strength, quantile]."""
    return float(auc - compute_placements((base + displacements).round(8).ravel(), negatives).mean())


def _compute_detection_probit(positives: Floats, negatives: Floats) -> float:
    """Return d' from the detection and false-alarm rates at one threshold, which suits discrete scores."""
    threshold = min(negatives[int(0.8 * len(negatives))], np.nextafter(max(positives[-1], negatives[-1]), -np.inf))
    detection, false_alarm = (
        _compute_probit(1 - scores.searchsorted(threshold, "right") / len(scores), len(scores))
        for scores in (positives, negatives)
    )
    return float(detection - false_alarm)


def _compute_probit(fraction: Floats | float, count: int) -> Floats:
    return np.asarray(scipy.special.ndtri(np.minimum(np.maximum(fraction, 0.5 / count), 1 - 0.5 / count)))


def _compute_tie_fraction(sorted_scores: Floats) -> float:
    """Return the probability that two of the scores are equal."""
    tie_counts = sorted_scores.searchsorted(sorted_scores, "right") - np.arange(1, len(sorted_scores) + 1)
    return float(2 * tie_counts.sum() / len(sorted_scores) ** 2)


def _subsample(sorted_scores: Floats) -> Floats:
    """Return at most 4000 evenly spaced order statistics."""
    if len(sorted_scores) <= _MAX_CASE_COUNT:
        return sorted_scores
    return sorted_scores.take((2 * np.arange(_MAX_CASE_COUNT) + 1) * len(sorted_scores) // (2 * _MAX_CASE_COUNT))
