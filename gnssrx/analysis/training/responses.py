"""Random response laws, score distributions and score types, over which the forecaster is trained."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import scipy

from gnssrx.analysis.stats.metrics import Floats

type ResponseLaw = Callable[[float], float]
"""Maps an impairment's strength, from 0 to 1, to its effect on an observable. The effect at strength 1 is 1."""

type NoiseSampler = Callable[[tuple[int, ...]], Floats]
type Transform = Callable[[Floats], Floats]

_MAX_EXPONENT = 3.0


def choose_weighted[Item](rng: np.random.Generator, *choices: tuple[float, Item]) -> Item:
    """Return one item of the (probability, item) pairs in `choices`."""
    return choices[rng.choice(len(choices), p=[probability for probability, _ in choices])][1]


def draw_response_law(rng: np.random.Generator) -> ResponseLaw:
    """Return a power law with an exponent from 1/3 to 3, or one of five other monotone laws."""
    exponent, level, rate = _MAX_EXPONENT ** rng.uniform(-1, 1), rng.uniform(0.1, 0.5), rng.uniform(1, 4)
    return choose_weighted(
        rng,
        (0.74, lambda strength: strength**exponent),
        (0.16, lambda strength: strength),
        (0.025, lambda strength: np.tanh(rate * strength) / np.tanh(rate)),  # saturation
        (0.025, lambda strength: max(strength - level, 0) / (1 - level)),  # dead zone
        (0.025, lambda strength: np.exp(rate * (strength - 1))),  # strength in dB
        (0.025, lambda strength: 2 * level + (1 - 2 * level) * strength),  # a part that does not weaken
    )


def draw_noise_distribution(rng: np.random.Generator) -> NoiseSampler:
    """Return a sampler of a given shape, from a symmetric, heavy-tailed or skewed distribution of about unit scale."""
    degrees_of_freedom = rng.choice([3, 5, 10])
    sampler: Any = choose_weighted(
        rng,
        (0.55, lambda shape: rng.normal(size=shape)),
        (0.15, lambda shape: rng.standard_t(degrees_of_freedom, shape)),
        (0.1, lambda shape: rng.chisquare(degrees_of_freedom, shape) / np.sqrt(2 * degrees_of_freedom)),
        (0.1, lambda shape: rng.gumbel(size=shape)),
        (0.05, lambda shape: rng.exponential(size=shape)),
        (0.05, lambda shape: rng.uniform(-1.7, 1.7, shape)),
    )
    return cast(NoiseSampler, sampler)


def draw_score_type(rng: np.random.Generator, nominal_scores: Floats) -> Transform:
    """Return a non-decreasing map to a common type of score, placed about an upper quantile of `nominal_scores`."""
    threshold = np.quantile(nominal_scores, rng.uniform(0.8, 1))
    scale = max(nominal_scores.std(), 1e-9) * rng.lognormal(0.3, 0.6)
    transform: Transform = choose_weighted(
        rng,
        (0.6, lambda score: score),
        (0.08, scipy.special.expit),  # probability
        (0.05, np.arcsinh),  # logarithmic, as in dB
        (0.06, lambda score: (score + 2) * abs(score + 2)),  # energy
        (0.05, lambda score: np.round(2 * score)),  # quantised indicator
        (0.03, lambda score: np.clip(np.ceil(score), 0, 4)),  # vote count
        (0.03, lambda score: np.maximum(score, 0)),  # excess over a threshold
        (0.1, lambda score: 1.0 * (score > 0)),  # binary alarm
    )
    return lambda scores: transform((scores - threshold) / scale)
