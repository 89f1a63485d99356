"""Training examples for the forecaster: random detectors, and the gap of each as its impairments weaken."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gnssrx.analysis.corpus import CLASSES, SEVERITIES, draw_observables
from gnssrx.analysis.gap.features import compute_probe_features, compute_reference_features
from gnssrx.analysis.gap.forecasters import PROBE_STRENGTH_RANGE
from gnssrx.analysis.stats.metrics import Floats, compute_auc
from gnssrx.analysis.training.responses import (
    Transform,
    choose_weighted,
    draw_noise_distribution,
    draw_response_law,
    draw_score_type,
)

type Sampler = Callable[[int, float], Floats]
"""Maps a case count and a strength to observables as [class, case, observable]. Class 0 is nominal."""

SCENES_FILE = Path(__file__).with_name("scenes.npz")
"""`observables` of tracked scenes as [seed, class, scene, severity, window, observable]."""

_DETECTORS_PER_SAMPLER = 2
_CASE_COUNT_RANGE = (30, 1500)
_SHIFTED_CASE_COUNT_RANGE = (100, 400)
_TRAINING_CASE_COUNT = 60

# Two common scalings of the corpus's observables: by their noise, and by their alarm level.
_NOISE_LEVELS = np.array([0.6, 0.18, 0.6, 0.018, 1.0])
_ALARM_LEVELS = np.array([20.0, 6.0, 3.0, 0.1, 3.0])


class Examples(NamedTuple):
    """One row per detector and class."""

    reference_features: Floats
    probe_features: Floats
    gaps: Floats

    def get_features(self, has_probe: bool) -> Floats:
        """Return the inputs of the model variant with or without a probe."""
        return np.hstack([self.reference_features, self.probe_features]) if has_probe else self.reference_features


def draw_examples(seed: int, sampler_count: int, *, corpus_only: bool = False) -> Examples:
    """Draw `sampler_count` random data sets with two detectors each, and return up to eight examples of each.

    With `corpus_only`, every data set is the study's corpus as published.
    """
    rng, rows = np.random.default_rng(seed), []
    for _ in range(sampler_count):
        make_sampler = choose_weighted(
            rng,
            (0.26, make_corpus_sampler),
            (0.09, make_warped_corpus_sampler),
            (0.3, make_single_score_sampler),
            (0.15, make_synthetic_sampler),
            (0.2, make_tracked_sampler),
        )
        if corpus_only:
            make_sampler = make_corpus_sampler
        sample = make_sampler(rng)
        case_count = int(np.exp(rng.uniform(*np.log(_CASE_COUNT_RANGE))))
        if make_sampler is make_tracked_sampler:
            strength = rng.choice(SEVERITIES, p=[0.7, 0.2, 0.05, 0.05])
        else:
            strength = rng.uniform(0.6, 0.9) if rng.random() < 0.7 else rng.uniform(*PROBE_STRENGTH_RANGE)
        training = sample(_TRAINING_CASE_COUNT, 1.0)
        reference, probe = sample(case_count, 1.0), sample(case_count, strength)
        shifted_count = np.clip(case_count, *_SHIFTED_CASE_COUNT_RANGE)
        shifted = np.concatenate([sample(shifted_count, severity) for severity in SEVERITIES], axis=1)
        for _ in range(_DETECTORS_PER_SAMPLER):
            detector = _draw_detector(rng, training)
            reference_scores, probe_scores, shifted_scores = (
                np.sort(detector(observables)) for observables in (reference, probe, shifted)
            )
            # A probe shares the reference's negatives, has its own, or has them rescaled, as by added noise.
            if (probe_kind := rng.random()) < 0.3:
                probe_scores[0] = reference_scores[0]
            elif probe_kind < 0.45:
                probe_scores = probe_scores / strength
            for index in range(1, len(CLASSES)):
                pair = reference_scores[index], reference_scores[0]
                if np.ptp(pair) == 0:
                    continue
                # Strength does not change the nominal class, so the mean shifted AUC is that of the pooled scores.
                gap = compute_auc(*pair) - compute_auc(shifted_scores[index], shifted_scores[0])
                probe_features = compute_probe_features(pair, (probe_scores[index], probe_scores[0]), strength)
                rows.append((compute_reference_features(*pair), probe_features, gap))
    return Examples(*map(np.array, zip(*rows, strict=True)))


def make_corpus_sampler(rng: np.random.Generator) -> Sampler:
    """Sample the study's corpus, in nine draws of ten without the true J/S."""
    scale, first_column = _draw_scale(rng), int(rng.random() > 0.1)

    def sample(case_count: int, strength: float) -> Floats:
        values = draw_observables(rng, case_count, strength)
        values[..., 0] += 10
        values[..., 3] = abs(values[..., 3])
        return np.asarray((values / scale)[..., first_column:])

    return sample


def make_warped_corpus_sampler(rng: np.random.Generator) -> Sampler:
    """Sample the study's corpus under a random response law."""
    sample, law = make_corpus_sampler(rng), draw_response_law(rng)
    return lambda case_count, strength: sample(case_count, law(strength))


def make_single_score_sampler(rng: np.random.Generator) -> Sampler:
    """Sample one observable that each class shifts or scales, with its own effect size, spread and response law."""
    draw_noise, laws = draw_noise_distribution(rng), [draw_response_law(rng) for _ in CLASSES]
    shape = (len(CLASSES), 1)
    effect_size = rng.lognormal(1, 0.8, shape) * (np.arange(len(CLASSES)) > 0)[:, None]
    effect_spread = rng.uniform(0, 1, shape) * (rng.random(shape) < 0.4)
    affected_fraction = np.where(rng.random(shape) < 0.12, rng.uniform(0.3, 1, shape), 1)
    noise_gain = rng.uniform(0, 0.5, shape) * (rng.random(shape) < 0.2)
    is_magnitude = rng.random() < 0.2

    def sample(case_count: int, strength: float) -> Floats:
        size = (len(CLASSES), case_count)
        effect = effect_size * np.array([[law(strength)] for law in laws])
        effect = effect * (1 - effect_spread * rng.random(size)) * (rng.random(size) < affected_fraction)
        values = effect + draw_noise(size) * (1 + noise_gain * effect)
        return np.asarray(abs(values) if is_magnitude else values)[..., None]

    return sample


def make_synthetic_sampler(rng: np.random.Generator) -> Sampler:
    """Sample four observables, of which each class affects a random subset, some of them regardless of strength."""
    shape = (len(CLASSES), 1, 4)
    is_affected = (rng.random(shape) < 0.55) * (np.arange(len(CLASSES)) > 0)[:, None, None]
    effect_size, effect_spread = is_affected * rng.lognormal(2, 0.9, shape), rng.uniform(0, 1, shape)
    is_persistent, is_magnitude = rng.random(shape) < 0.15, rng.random(4) < 0.4
    draw_noise, laws = draw_noise_distribution(rng), [draw_response_law(rng) for _ in range(4)]

    def sample(case_count: int, strength: float) -> Floats:
        response = np.where(is_persistent, 1, [law(strength) for law in laws])
        effect = effect_size * (1 - effect_spread * rng.random((len(CLASSES), case_count, 1))) * response
        values = effect + draw_noise(effect.shape)
        return np.where(is_magnitude, abs(values), values) / 4

    return sample


def make_tracked_sampler(rng: np.random.Generator) -> Sampler:
    """Sample tracked scenes, each from a random seed. All their windows are returned, whatever the case count."""
    observables = _load_scenes() / _draw_scale(rng)[1:]
    seed_count, class_count, scene_count = observables.shape[:3]
    scenes = observables[
        rng.integers(seed_count, size=(class_count, scene_count)), *np.indices((class_count, scene_count))
    ]

    def sample(_case_count: int, strength: float) -> Floats:
        return np.asarray(scenes[:, :, (1, *SEVERITIES).index(strength)].reshape(class_count, -1, scenes.shape[-1]))

    return sample


@functools.cache
def _load_scenes() -> Floats:
    with np.load(SCENES_FILE) as arrays:
        return np.asarray(arrays["observables"], float)


def _draw_scale(rng: np.random.Generator) -> Floats:
    return np.asarray(_NOISE_LEVELS * (_ALARM_LEVELS / _NOISE_LEVELS) ** np.clip(rng.uniform(-0.2, 2), 0, 1))


def _draw_detector(rng: np.random.Generator, training: Floats) -> Transform:
    """Return a detector that weights a random subset of the observables, combines them and maps to a score type."""
    observable_count = training.shape[-1]
    columns = rng.choice(observable_count, rng.integers(1, observable_count + 1), replace=False)
    weights = rng.lognormal(0, rng.uniform(0.3, 1), len(columns))
    weighted = training[..., columns] * weights
    combine = _draw_combiner(rng, weighted) if observable_count > 1 else np.squeeze
    transform = draw_score_type(rng, combine(weighted)[0])
    return lambda observables: transform(combine(observables[..., columns] * weights))


def _draw_combiner(rng: np.random.Generator, training: Floats) -> Transform:
    nominal, impaired = training[0], training[1:].reshape(-1, training.shape[-1])
    covariance = np.atleast_2d(np.cov(nominal.T) + rng.uniform(0, 0.1) * np.cov(impaired.T))
    discriminant = np.linalg.solve(covariance, impaired.mean(axis=0) - nominal.mean(axis=0))
    knots, order = np.quantile(nominal, rng.uniform(0.3, 0.99), axis=0), rng.choice([1.5, 2, 2, 3])
    return choose_weighted(
        rng,
        (0.25, lambda values: values.sum(axis=-1)),
        (0.25, lambda values: values.max(axis=-1)),
        (0.25, lambda values: np.linalg.norm(values, float(order), axis=-1)),
        (0.15, lambda values: values @ discriminant),
        (0.1, lambda values: np.maximum(values - knots, 0.1 * (values - knots)).sum(axis=-1)),  # leaky ReLU
    )
