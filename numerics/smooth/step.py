"""One SGD step on a smooth problem, with its expectation taken over every possible batch."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from trainability.numerics.quantities import Floats, batch_second_moment, readiness_factors, relative_gain
from trainability.numerics.smooth.problems import Problem

MOST_BATCHES = 100_000
ROUNDING_UNIT = 2.0**-40
"""4,096 times float64's precision."""


@dataclass(frozen=True, eq=False)
class Step:
    """A step of size `lr` on a batch of `batch_size` draws with replacement (None is the full batch)."""

    problem: Problem
    batch_size: int | None
    lr: float
    smoothness: float
    """β, certified within `radius` of θ. That ball holds every possible step, and θ − g/β."""
    radius: float
    loss: float
    strength: float
    reliability: float
    gain: float
    """G₁, exact but for `rounding`."""
    rounding: float

    @property
    def readiness(self) -> float:
        return self.strength * self.reliability

    @property
    def relative_lr(self) -> float:
        """α = ηβ/R."""
        return self.lr * self.smoothness / self.reliability

    def to_dict(self) -> dict[str, Any]:
        numbers = {name: value for name, value in vars(self).items() if name != "problem"}
        arrays = {name: array.tolist() for name, array in vars(self.problem).items()}
        derived = {"readiness": self.readiness, "relative_lr": self.relative_lr}
        return {"family": self.problem.family, **numbers, **derived, **arrays}


def take_step(problem: Problem, batch_size: int | None, size: float, *, over_reliability: bool = True) -> Step:
    """The step with η = size·R/β, or with η = size/β if not `over_reliability`.

    A full step of 1/β solves a problem whose Hessian is βI:

    >>> from trainability.numerics.smooth.problems import LeastSquares
    >>> round(take_step(LeastSquares(np.eye(2), np.ones(2), np.zeros(2)), None, 1.0).gain, 12)
    1.0
    """
    start, gradients = problem.parameters, problem.gradients()
    loss = float(problem.losses(start).mean())
    squared_gradient, squared_examples = np.sum(gradients.mean(axis=0) ** 2), np.sum(gradients**2, axis=1)
    second_moment = batch_second_moment(squared_gradient, squared_examples.mean(), batch_size)
    strength, reliability, _ = map(float, readiness_factors(loss, squared_gradient, second_moment))

    lr_times_smoothness = size * reliability if over_reliability else size
    # β only grows with the radius, so the step that the final β allows is shorter than this one.
    radius = max(lr_times_smoothness, 1) * math.sqrt(squared_examples.max()) / problem.smoothness(0)
    smoothness = problem.smoothness(radius)
    lr = lr_times_smoothness / smoothness

    shares, chances = batches(len(gradients), batch_size)
    expected_loss = chances @ problem.losses(start - lr * (shares @ gradients)).mean(axis=-1)
    gain = float(relative_gain(loss, expected_loss))
    # Near a perfect fit the loss is a small difference of large terms: this is its condition number.
    sensitivity = 1 + float(np.mean(np.abs(gradients) @ np.abs(start))) / loss if loss else math.inf
    rounding = ROUNDING_UNIT * sensitivity * (1 + abs(gain))
    return Step(problem, batch_size, lr, smoothness, radius, loss, strength, reliability, gain, rounding)


def count_batches(examples: int, batch_size: int) -> int:
    return math.comb(examples + batch_size - 1, batch_size)


@lru_cache(maxsize=256)
def batches(examples: int, batch_size: int | None) -> tuple[Floats, Floats]:
    """Every batch up to order, as each example's share of it, and each batch's multinomial probability."""
    if batch_size is None:
        return np.full((1, examples), 1 / examples), np.ones(1)
    draws = combinations_with_replacement(range(examples), batch_size)
    counts = np.array([np.bincount(batch, minlength=examples) for batch in draws])
    orders = [math.factorial(batch_size) // math.prod(map(math.factorial, row)) for row in counts.tolist()]
    return counts / batch_size, np.array([order / examples**batch_size for order in orders])
