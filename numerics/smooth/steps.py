"""One step or a few on a smooth problem, with the expectation taken over every possible sequence of batches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ..quantities import Floats, ReadinessFactors, batch_second_moment, readiness_factors, relative_gain
from .problems import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Method:
    """`horizon` steps of v ← γv + ĝ and θ ← θ − ηPv. The defaults are one step of plain SGD."""

    horizon: int = 1
    momentum: float = 0.0
    """γ, as in `torch.optim.SGD`."""
    buffer: Floats | None = None
    """v before the first step. None starts from rest."""
    preconditioner: Floats | None = None
    """P, the same at every step. None is the identity."""
    adaptive: bool = False
    """Whether each step takes η = R/β, with R at its own iterate."""


def _every_run(problem: Problem, batch_size: int | None, method: Method, lr: float, beta: float) -> tuple[Any, ...]:
    """The expected final loss, the least readiness at which any run steps, and how far from θ any run gets.

    The runs branch at each step, one branch for each batch, and a row of `points` is one of them.
    """
    shares, chances = batches(len(problem.inputs), batch_size)
    start, least, reach = problem.parameters, math.inf, 0.0
    points, weights = start[None], np.ones(1)
    buffers = np.zeros_like(points) if method.buffer is None else method.buffer[None]
    losses = problem.losses(points).mean(axis=-1)
    for _ in range(method.horizon):
        gradients = problem.gradients(points)
        _, reliability, readiness = _factors(losses, gradients, batch_size)
        sizes = reliability[:, None, None] / beta if method.adaptive else lr
        buffers = method.momentum * buffers[:, None] + shares @ gradients
        moves = buffers if method.preconditioner is None else buffers @ method.preconditioner.T
        points, buffers = (points[:, None] - sizes * moves).reshape(-1, start.size), buffers.reshape(-1, start.size)
        weights, losses = np.outer(weights, chances).ravel(), problem.losses(points).mean(axis=-1)
        least, reach = min(least, readiness.min()), np.maximum(reach, np.square(points - start).sum(axis=1).max())
    return weights @ losses, least, math.sqrt(reach)


def _factors(losses: Floats, gradients: Floats, batch_size: int | None) -> ReadinessFactors:
    """At each point, from its mean loss and its examples' gradients (the last two axes)."""
    squared = np.square(gradients.mean(axis=-2)).sum(axis=-1)
    second_moment = batch_second_moment(squared, np.square(gradients).sum(axis=-1).mean(axis=-1), batch_size)
    return readiness_factors(losses, squared, second_moment)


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


ROUNDING_UNIT = 2.0**-40
"""4,096 times float64's precision."""
_PLAIN_SGD = Method()


@dataclass(frozen=True, eq=False)
class Step(Method):
    """`horizon` steps of size `lr`, each on `batch_size` draws with replacement (None is the full batch).

    The loss, the gradient, S and R are those at the start.
    """

    problem: Problem
    batch_size: int | None
    lr: float
    """η."""
    smoothness: float
    """β, certified within `radius` of θ. That ball holds every possible run, and θ − g/β."""
    radius: float
    loss: float
    strength: float
    """S = ‖g‖²/L, for the loss L and its gradient g."""
    reliability: float
    """R = ‖g‖²/E‖ĝ‖², for a batch's gradient ĝ."""
    gain: float
    """G_k, the expected share of the loss that the steps remove. It is exact but for `rounding`."""
    rounding: float
    """2⁻⁴⁰·(1 + |gain|), times the loss's condition number and the most that later steps can magnify an error."""
    least_readiness: float
    """The least S·R at any point from which any run takes a step."""

    @property
    def readiness(self) -> float:
        return self.strength * self.reliability

    @property
    def relative_lr(self) -> float:
        """α = ηβ/R."""
        return self.lr * self.smoothness / self.reliability

    @property
    def gradient(self) -> Floats:
        return self.problem.gradients().mean(axis=0)

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of ĝ."""
        return np.atleast_2d(np.cov(self.problem.gradients().T, bias=True)) / (self.batch_size or math.inf)

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        derived = {"family": self.problem.family, "readiness": self.readiness, "relative_lr": self.relative_lr}
        values = derived | vars(self) | vars(self.problem)
        del values["problem"]
        return plain(values)


def plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """With lists in place of arrays."""
    return {name: np.asarray(value).tolist() for name, value in values.items()}


@np.errstate(over="ignore", invalid="ignore")
def take_step(
    problem: Problem, batch_size: int | None, size: float, *, over_reliability: bool = True, method: Method = _PLAIN_SGD
) -> Step:
    """The step with η = size·R/β, or with η = size/β if not `over_reliability`.

    A full step of 1/β solves a problem whose Hessian is βI:

    >>> from trainability.numerics.smooth.problems import LeastSquares
    >>> round(take_step(LeastSquares(np.eye(2), np.ones(2), np.zeros(2)), None, 1.0).gain, 12)
    1.0
    """
    start, gradients = problem.parameters, problem.gradients()
    loss = problem.losses(start).mean()
    strength, reliability, _ = map(float, _factors(loss, gradients, batch_size))
    lr_times_smoothness = size * reliability if over_reliability else size
    stretch = 1 if method.preconditioner is None else np.linalg.norm(method.preconditioner, 2)
    longest = np.linalg.norm(gradients, axis=1).max()
    longest += 0 if method.buffer is None else method.momentum * np.linalg.norm(method.buffer)

    # β only grows with the radius, and η shrinks with it, so this holds one step and some doubling holds the runs.
    radius = method.horizon * max(lr_times_smoothness * stretch, 1) * longest / problem.smoothness(0)
    while True:
        smoothness = problem.smoothness(radius)
        lr = lr_times_smoothness / smoothness
        final_loss, least_readiness, reach = _every_run(problem, batch_size, method, lr, smoothness)
        if reach <= radius or problem.smoothness(reach) == smoothness:
            break
        radius *= 2

    gain = relative_gain(loss, final_loss)
    # Near a perfect fit the loss is a small difference of large terms: this is its condition number.
    sensitivity = 1 + np.mean(abs(gradients) @ abs(start)) / loss if loss else math.inf
    # Each later step may magnify an error in the iterate, and one example curves at most n times as much as the mean.
    curved = (1 if method.adaptive else lr_times_smoothness) * stretch * (len(gradients) if batch_size else 1)
    growth = (1 + method.momentum + curved) ** (method.horizon - 1) - 1
    rounding = ROUNDING_UNIT * sensitivity * (1 + abs(gain) + growth * math.sqrt(1 + abs(gain)))
    figures = lr, smoothness, max(radius, reach), loss, strength, reliability, gain, rounding, least_readiness
    return Step(problem, batch_size, *map(float, figures), **vars(method))
