"""The real losses that the bounds are evaluated on: quadratics in exact arithmetic, with every batch enumerated."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.quantities import ReadinessFactors, batch_second_moment, readiness_factors
from trainability.theory import sgd
from trainability.theory.checker import facts as probability
from trainability.theory.checker import facts as smoothness
from trainability.theory.checker.notation import eta, m, n, p
from trainability.theory.evaluation import Example, Values
from trainability.theory.theorems.bounds import definitions, second_moment
from trainability.theory.theorems.bounds.one_step import round_loss

from ..meanings import FUNCTIONS

Array = NDArray[Any]


def _exact(rows: Any) -> Array:
    return np.vectorize(Fraction, otypes=[object])(np.array(rows, dtype=object))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Example i has the loss floor + (θ − c_i)ᵀH_i(θ − c_i)/2 of two weights."""

    description: str
    hessians: Array
    centres: Array
    smoothness: Fraction
    start: Array
    batch_size: int = 2
    floor: int = 1

    @property
    def batches(self) -> list[tuple[int, ...]]:
        return list(product(range(len(self.centres)), repeat=self.batch_size))

    def loss(self, at: Array) -> Fraction:
        offsets = at.ravel() - self.centres
        return self.floor + (offsets * self.example_gradients(at)).sum() / (2 * len(offsets))

    def example_gradients(self, at: Array) -> Array:
        return np.array(
            [each @ (at.ravel() - centre) for each, centre in zip(self.hessians, self.centres, strict=True)]
        )

    def gradient(self, at: Array) -> Array:
        return self.example_gradients(at).mean(axis=0)

    def estimate(self, at: Array, batch: int) -> Array:
        return self.example_gradients(at)[list(self.batches[batch])].mean(axis=0)

    def is_smooth(self, start: Array, end: Array, beta: Fraction) -> bool:
        """Whether βI − H and βI + H have no negative eigenvalue, by their traces and determinants."""
        margins = [beta * np.eye(2, dtype=object) + sign * self.hessians.mean(axis=0) for sign in (1, -1)]
        return all(each.trace() >= 0 and each[0, 0] * each[1, 1] >= each[0, 1] * each[1, 0] for each in margins)

    def reliability(self, at: Array) -> Fraction:
        moments = [(self.estimate(at, batch) ** 2).sum() for batch in range(len(self.batches))]
        return (self.gradient(at) ** 2).sum() * len(moments) / sum(moments)

    def measured(self, at: Array) -> ReadinessFactors:
        """By the product's own floating-point formulas."""
        signal = float((self.gradient(at) ** 2).sum())
        mean_square = float((self.example_gradients(at) ** 2).sum() / len(self.centres))
        return readiness_factors(
            float(self.loss(at)), signal, batch_second_moment(signal, mean_square, self.batch_size)
        )


_CENTRES, _START = _exact([[0, 1], [2, -1], [-1, 0]]), _exact([3, -2])
CONVEX = Quadratic(
    "a convex quadratic",
    _exact([[[4, 2], [2, 1]], [[1, -1], [-1, 1]], [[1, 0], [0, 2]]]),
    _CENTRES,
    Fraction(9, 4),
    _START,
)
SADDLE = Quadratic(
    "a quadratic with a saddle",
    _exact([[[4, 0], [0, -1]], [[1, 1], [1, -1]], [[1, -1], [-1, -1]]]),
    _CENTRES,
    Fraction(2),
    _START,
)
ROUND = Quadratic("a quadratic with Hessian 2I", _exact([2 * np.eye(2, dtype=int)] * 3), _CENTRES, Fraction(2), _START)
LEAST_SQUARES = Quadratic(
    "least squares on two examples that one model fits",
    CONVEX.hessians[:2],
    _CENTRES[[0, 0]],
    Fraction(3),
    _START,
    batch_size=1,
    floor=0,
)
"""Its batches are noisy everywhere, and yet its readiness stays away from 0 at any horizon."""


def smooth_values(problem: Quadratic) -> Values:
    return {
        p: 2,
        probability.batch: len(problem.batches),
        smoothness.theta: problem.start,
        smoothness.beta: problem.smoothness,
        smoothness.loss: problem.loss,
        smoothness.loss_gradient: problem.gradient,
        smoothness.smooth: problem.is_smooth,
        definitions.estimate: problem.estimate,
        sgd.strength: lambda at: problem.measured(at).strength,
        sgd.reliability: lambda at: problem.measured(at).reliability,
        sgd.readiness: lambda at: problem.measured(at).readiness,
    }


def one_step(problem: Quadratic, alpha: Fraction) -> Example:
    values: Values = {
        eta: alpha * problem.reliability(problem.start) / problem.smoothness,
        **({round_loss: problem.loss} if problem is ROUND else {}),
    }
    description = f"{problem.description} at α = {alpha}, over all {len(problem.batches)} batches"
    return Example(description, {**smooth_values(problem), **values})


def preconditioned(problem: Quadratic, step_size: Fraction) -> Example:
    """P divides by a rounded root mean square of the examples' gradients, as RMSprop does."""
    squares = (problem.example_gradients(problem.start) ** 2).mean(axis=0)
    scales = np.diag([1 / Fraction(float(each) ** 0.5).limit_denominator(10) for each in squares])
    description = f"{problem.description} with RMSprop's P at η = {step_size}, over all {len(problem.batches)} batches"
    return Example(description, {**smooth_values(problem), eta: step_size, sgd.preconditioner: scales})


def with_momentum(problem: Quadratic) -> Example:
    """The buffer is what one earlier step leaves in it."""
    values = {eta: Fraction(1, 4), sgd.momentum: Fraction(9, 10), sgd.buffer: problem.estimate(problem.start + 1, 1)}
    description = f"{problem.description} at η = 1/4 and γ = 9/10, over all {len(problem.batches)} batches"
    return Example(description, {**smooth_values(problem), **values})


def two_weights(step_size: Fraction) -> Example:
    return Example(f"the network vwx with η = {step_size}", {**FUNCTIONS, eta: step_size})


def every_batch(problem: Quadratic) -> Example:
    gradients, batches = problem.example_gradients(problem.start), problem.batches
    values: Values = {
        p: 2,
        n: len(gradients),
        m: problem.batch_size,
        probability.batch: len(batches),
        second_moment.example_gradient: gradients.__getitem__,
        second_moment.reliability: lambda: problem.measured(problem.start).reliability,
        probability.drawn: lambda batch: np.eye(len(gradients), dtype=object)[list(batches[batch])],
        probability.with_replacement: lambda draws, examples: len(set(batches)) == examples**draws,
    }
    return Example(f"{problem.description}, over all {len(batches)} batches of {problem.batch_size}", values)
