"""The real losses that the bounds are evaluated on: quadratics in exact arithmetic, with every batch enumerated.

The product's own readiness and forecast must give the values that the theorems define.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from trainability.numerics.quantities import ReadinessFactors, batch_second_moment, readiness_factors
from trainability.theory.checker import facts
from trainability.theory.checker.symbols import K, eta, n, omega, p
from trainability.theory.evaluation import Example, Values
from trainability.theory.sgd import buffer, momentum, preconditioner, readiness, reliability, strength
from trainability.theory.theorems import many_steps
from trainability.theory.theorems.many_steps import AT_HORIZON, ON_QUADRATIC, ONE_STEP
from trainability.theory.theorems.one_step import batch_reliability, estimate, example_gradient, round_loss

from .checkpoints import FUNCTIONS, Array, every_draw, exact

START = exact([3, -2]) * Fraction(1)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A loss of two weights, on which example i has the loss floor + (θ − c_i)ᵀH_i(θ − c_i)/2."""

    description: str
    hessians: Array
    centres: Array
    smoothness: Fraction
    batch_size: int = 2
    floor: int = 1

    @property
    def batches(self) -> list[tuple[int, ...]]:
        return list(product(range(len(self.centres)), repeat=self.batch_size))

    def on(self, rows: Any) -> "Quadratic":
        """The loss of these examples alone."""
        return replace(self, hessians=self.hessians[list(rows)], centres=self.centres[list(rows)])

    def example_gradients(self, at: Array) -> Array:
        return (self.hessians * (at.ravel() - self.centres)[:, None]).sum(axis=2)

    def loss(self, at: Array) -> Fraction:
        return self.floor + ((at.ravel() - self.centres) * self.example_gradients(at)).sum(axis=1).mean() / 2

    def gradient(self, at: Array) -> Array:
        return self.example_gradients(at).mean(axis=0)

    def estimate(self, at: Array, batch: int) -> Array:
        return self.on(self.batches[batch]).gradient(at)

    def is_smooth(self, start: Array, end: Array, beta: Fraction) -> bool:
        """The gradient changes at one rate along a segment, so its two ends decide."""
        change = self.gradient(end) - self.gradient(start)
        return beta >= 0 and sum(change**2) <= beta**2 * ((end - start) ** 2).sum()

    def best_lr(self, at: Array) -> Fraction:
        """R/β."""
        moment = np.mean([sum(self.estimate(at, batch) ** 2) for batch in range(len(self.batches))])
        return sum(self.gradient(at) ** 2) / moment / self.smoothness

    def measured(self, at: Array) -> ReadinessFactors:
        """S, R and OR, by the product's own floating-point formulas."""
        signal = float(sum(self.gradient(at) ** 2))
        mean_square = float((self.example_gradients(at) ** 2).sum(axis=1).mean())
        moment = batch_second_moment(signal, mean_square, self.batch_size)
        return readiness_factors(float(self.loss(at)), signal, moment)

    def example(self, where: str, values: Values) -> Example:
        """The letters of a step of SGD from `START`, and these values too."""
        own = {
            p: 2,
            facts.batch: len(self.batches),
            facts.theta: START,
            facts.beta: self.smoothness,
            facts.loss: self.loss,
            facts.loss_gradient: self.gradient,
            facts.smooth: self.is_smooth,
            estimate: self.estimate,
            strength: lambda at: self.measured(at).strength,
            reliability: lambda at: self.measured(at).reliability,
            readiness: lambda at: self.measured(at).readiness,
        }
        return Example(self.description + where, {**FUNCTIONS, **own, **values})


def _quadratic(description: str, hessians: Any, smoothness: Fraction) -> Quadratic:
    return Quadratic(description, exact(hessians) * Fraction(1), exact([[0, 1], [2, -1], [-1, 0]]), smoothness)


CONVEX = _quadratic("a convex quadratic", [[[4, 2], [2, 1]], [[1, -1], [-1, 1]], [[1, 0], [0, 2]]], Fraction(9, 4))
SADDLE = _quadratic(
    "a quadratic with a saddle", [[[4, 0], [0, -1]], [[1, 1], [1, -1]], [[1, -1], [-1, -1]]], Fraction(2)
)
ROUND = _quadratic("a quadratic with Hessian 2I", [[[2, 0], [0, 2]]] * 3, Fraction(2))
NOISELESS = replace(CONVEX.on([2, 2]), description="a quadratic whose examples are all alike")
LEAST_SQUARES = Quadratic(
    "least squares on two examples that one model fits",
    CONVEX.hessians[:2],
    CONVEX.centres[[0, 0]],
    Fraction(3),
    batch_size=1,
    floor=0,
)
"""Its batches are noisy everywhere, and yet its readiness stays away from 0 at any horizon."""


def one_step(problem: Quadratic, alpha: int | str) -> Example:
    """A step of size αR/β, where α may be a fraction such as "2/3"."""
    values: dict[Any, Any] = {eta: Fraction(alpha) * problem.best_lr(START)}
    if problem is ROUND:
        values[round_loss] = ROUND.loss
    return problem.example(f" at α = {alpha}, over every batch", values)


def preconditioned(problem: Quadratic, lr: int | str) -> Example:
    """P is not symmetric, since the theorem does not ask for that."""
    values = {eta: Fraction(lr), preconditioner: exact([[2, 1], [0, 3]])}
    return problem.example(f" with a triangular P at η = {lr}, over every batch", values)


def with_momentum(problem: Quadratic) -> Example:
    """The buffer is what one earlier step leaves in it."""
    values = {eta: Fraction(1, 4), momentum: Fraction(9, 10), buffer: problem.estimate(START + 1, 1)}
    return problem.example(" at η = 1/4 and γ = 9/10, over every batch", values)


def two_weights(lr: int | str) -> Example:
    return Example(f"the network vwx with η = {lr}", FUNCTIONS | {eta: Fraction(lr)})


def every_batch(batch_size: int) -> Example:
    problem, size = replace(CONVEX, batch_size=batch_size), len(CONVEX.centres)
    values = {
        n: size,
        example_gradient: problem.example_gradients(START).__getitem__,
        batch_reliability: lambda: problem.measured(START).reliability,
        **every_draw(size, batch_size),
    }
    return problem.example(f", over all {len(problem.batches)} batches of {batch_size}", values)


def listed_runs(problem: Quadratic, runs: Sequence[tuple[int, ...]], lr: Callable[[Array], Fraction]) -> Values:
    """Equally likely runs of SGD, each given by the numbers of its batches. The step size depends on the iterate."""

    @cache
    def reached(taken: tuple[int, ...]) -> Array:
        if not taken:
            return START
        at = reached(taken[:-1])
        return at - lr(at) * problem.estimate(at, taken[-1])

    def are_fresh(horizon: int, _: int) -> bool:
        """Whether, at each step and each iterate, every batch is equally likely to come next."""
        counts = Counter((k, *reached(run[:k]), run[k]) for run in runs for k in range(horizon))
        return all(counts[*key[:-1], other] == counts[key] for key in counts for other in range(len(problem.batches)))

    return {
        K: len(runs[0]),
        omega: len(runs),
        facts.iterate: lambda steps, run: reached(runs[run][: int(steps)]),
        facts.batch_used: lambda steps, run: runs[run][int(steps)],
        facts.fresh_batches: are_fresh,
    }


def every_run(problem: Quadratic, horizon: int) -> list[tuple[int, ...]]:
    return list(product(range(len(problem.batches)), repeat=horizon))


def adapted_runs(horizon: int) -> Example:
    """Steps of size R/β on `LEAST_SQUARES`, whose readiness stays above ρ = 1/2."""
    runs = every_run(LEAST_SQUARES, horizon)
    values = {**listed_runs(LEAST_SQUARES, runs, LEAST_SQUARES.best_lr), many_steps.rho: Fraction(1, 2)}
    return LEAST_SQUARES.example(f", over all {len(runs)} runs of {horizon} steps on fresh batches, at ρ = 1/2", values)


@dataclass(frozen=True)
class _Descent:
    """SGD as the forecast's estimator asks for it, in fractions that are rounded only where it reads them."""

    problem: Quadratic
    lr: Fraction

    def reached(self, batches: Array) -> Array:
        return reduce(lambda at, rows: at - self.lr * self.problem.on(rows).gradient(at), batches, START)

    def gradient(self, rows: Array) -> tuple[Array, Array]:
        part = self.problem.on(rows)
        return np.array([part.loss(START)], float), np.array([part.gradient(START)], float)

    def falls(self, batches: Array, steps: Sequence[int], rows: Array) -> Array:
        judge = self.problem.on(rows).loss
        return np.array([[[judge(START) - judge(self.reached(run[:k])) for k in steps] for run in batches]], float)

    def forecast(self, runs: Array, *, with_variate: bool = True) -> float:
        """From rollouts on these batches, as (rollouts, steps, batch size), each judged on all the examples."""
        from trainability.numerics.diagnostics.forecast_estimator import Design, RolloutGroup, forecast_gains

        steps, examples = runs.shape[1], np.arange(len(self.problem.centres))
        plan = Design([RolloutGroup((steps,), runs[None])], [examples], examples[:0])
        # The estimator reads the step size only for its control variate.
        return float(forecast_gains(self, plan, float(self.lr) if with_variate else 0)[steps][0])


def _corrected(*parts: Fraction) -> Array:
    from trainability.numerics.diagnostics.forecast_estimator import corrected

    return corrected(*np.array(parts, float))


def one_forecast(problem: Quadratic, alpha: int | str) -> Example:
    """One step of each of four rollouts, on the first four batches."""
    descent, runs = _Descent(problem, Fraction(alpha) * problem.best_lr(START)), np.array(problem.batches)[:4, None]
    values = {
        eta: descent.lr,
        many_steps.corrected: _corrected,
        facts.rollouts: 4,
        many_steps.step_gradient: partial(problem.estimate, START),
        ONE_STEP.plain: lambda: descent.forecast(runs, with_variate=False),
        ONE_STEP.forecast: lambda: descent.forecast(runs),
    }
    return problem.example(f" at α = {alpha}, with the estimator's own code on 4 rollouts", values)


def every_forecast(problem: Quadratic, horizon: int) -> Example:
    """Two rollouts. The second draws the example after the first's, so they are far from independent."""
    problem = replace(problem, batch_size=1)
    descent, runs = _Descent(problem, problem.best_lr(START) / 4), every_run(problem, horizon)
    # By outcome, rollout, step and place in the batch.
    rows = np.stack([runs, np.add(runs, 1) % len(problem.centres)], axis=1)[..., None]
    taken = [[runs.index(tuple(each.flat)) for each in rows[:, rollout]] for rollout in (0, 1)]
    gradients = problem.example_gradients(START)
    values = {
        eta: descent.lr,
        many_steps.corrected: _corrected,
        facts.draws: len(rows),
        facts.rollouts: 2,
        facts.followed: lambda rollout, outcome: taken[rollout][outcome],
        facts.fair_rollouts: lambda count: all(sorted(each) == list(range(len(runs))) for each in taken[:count]),
        many_steps.fixed_weight: Fraction(2, 3),
        many_steps.rollout_iterate: lambda k, rollout, outcome: descent.reached(rows[outcome, rollout, : int(k)]),
        many_steps.gradient_sum: lambda k, rollout, outcome: gradients[rows[outcome, rollout, : int(k)]].sum(axis=0),
        many_steps.hessian: problem.hessians.mean(axis=0),
        many_steps.any_quadratic: problem.loss,
        AT_HORIZON.forecast: lambda outcome: descent.forecast(rows[outcome]),
        ON_QUADRATIC.plain: lambda outcome: descent.forecast(rows[outcome, :, :1], with_variate=False),
        **listed_runs(problem, runs, lambda _: descent.lr),
    }
    where = f", with the estimator's own code on all {len(rows)} draws of two dependent rollouts of {horizon} steps"
    return problem.example(where, values)
