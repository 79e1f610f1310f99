"""From a few settings and a seed to a problem, so that shrinking works on the settings and not on raw numbers."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..quantities import Floats
from .problems import LinearProblem, LogisticRegression, Problem, SoftmaxRegression, TanhNetwork


@dataclass(frozen=True)
class ProblemRecipe:
    examples: int
    dimension: int
    units: int
    """Classes of a softmax, hidden units of a network, and otherwise 1."""
    condition: float
    """The ratio of the largest non-zero eigenvalue of XᵀX to the smallest."""
    noise: float
    """Standard deviation of what is added to the outputs of the random teacher that gives the labels."""
    input_scale: float
    output_scale: float
    """Typical size of the outputs at θ."""
    warm_up: int
    """Full-batch steps taken beforehand. They bring θ near a minimum, where R is small."""
    seed: int


def build(family: type[Problem], recipe: ProblemRecipe) -> Problem:
    # Seeded by the whole recipe, so that two recipes that differ anywhere share no data.
    rng = np.random.default_rng(np.array(list(vars(recipe).values()), dtype=np.float64).view(np.uint32))
    inputs = _inputs(recipe, rng)
    teacher, learner = rng.standard_normal((2, recipe.units, recipe.dimension)) / recipe.input_scale
    noise = recipe.noise * rng.standard_normal((recipe.examples, recipe.units))
    if issubclass(family, LinearProblem):
        labels, start = _labels(family, inputs @ teacher.T + noise), recipe.output_scale * learner.ravel()
    else:
        assert family is TanhNetwork
        teacher_head, head = rng.standard_normal((2, recipe.units))
        labels = np.tanh(inputs @ teacher.T) @ teacher_head + noise[:, 0]
        start = np.concatenate([learner.ravel(), recipe.output_scale * head])
    problem = family(inputs, labels, start)
    for _ in range(recipe.warm_up):
        # Short of 1/β, which could land on the minimum, where the bounds say nothing.
        move = 0.9 * problem.gradients().mean(axis=0) / problem.smoothness(0)
        problem = replace(problem, parameters=problem.parameters - move)
    return problem


def _inputs(recipe: ProblemRecipe, rng: Generator) -> Floats:
    """Random singular vectors, and singular values that fall geometrically to meet the condition number."""
    left, spectrum, right = np.linalg.svd(rng.standard_normal((recipe.examples, recipe.dimension)), full_matrices=False)
    decay = recipe.condition ** (-0.5 * np.arange(len(spectrum)) / max(len(spectrum) - 1, 1))
    return recipe.input_scale * math.sqrt(recipe.examples) * (left * decay) @ right


def _labels(family: type[Problem], scores: Floats) -> Floats:
    if family is SoftmaxRegression:
        return np.eye(scores.shape[1])[scores.argmax(axis=1)]
    if family is LogisticRegression:
        return np.where(scores[:, 0] < 0, -1.0, 1.0)
    return scores[:, 0]
