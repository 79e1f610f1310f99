"""Every run of a few steps of descent: one for each sequence of batches."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ..quantities import Floats, ReadinessFactors, batch_second_moment, readiness_factors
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


class RunExpectations(NamedTuple):
    expected_loss: float
    least_readiness: float
    """Over every iterate from which a step is taken."""
    reach: float
    """How far from θ any run gets."""


def every_run(
    problem: Problem, batch_size: int | None, method: Method, lr: float, smoothness: float
) -> RunExpectations:
    """The runs branch at each step, one branch for each batch, and a row of `points` is one of them."""
    shares, chances = batches(len(problem.inputs), batch_size)
    start, least, reach = problem.parameters, math.inf, 0.0
    points, weights = start[None], np.ones(1)
    buffers = np.zeros_like(points) if method.buffer is None else method.buffer[None]
    losses = problem.losses(points).mean(axis=-1)
    for _ in range(method.horizon):
        gradients = problem.gradients(points)
        _, reliability, readiness = factors(losses, gradients, batch_size)
        sizes = reliability[:, None, None] / smoothness if method.adaptive else lr
        buffers = method.momentum * buffers[:, None] + shares @ gradients
        moves = buffers if method.preconditioner is None else buffers @ method.preconditioner.T
        points, buffers = (points[:, None] - sizes * moves).reshape(-1, start.size), buffers.reshape(-1, start.size)
        weights, losses = np.outer(weights, chances).ravel(), problem.losses(points).mean(axis=-1)
        least, reach = min(least, readiness.min()), np.maximum(reach, np.square(points - start).sum(axis=1).max())
    return RunExpectations(float(weights @ losses), float(least), math.sqrt(reach))


def factors(losses: Floats, gradients: Floats, batch_size: int | None) -> ReadinessFactors:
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
