"""Rollouts on the exact quadratics. The product's own estimator must give the theorems' forecast on each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from trainability.numerics.diagnostics.forecast_estimator import (
    Design,
    RolloutBudget,
    RolloutGroup,
    corrected,
    design,
    forecast_gains,
)
from trainability.numerics.generators import Rows
from trainability.numerics.quantities import Floats
from trainability.theory.checker import facts as probability
from trainability.theory.checker.notation import eta, relu
from trainability.theory.evaluation import Example, Values
from trainability.theory.theorems.bounds import control_variate, forecast, forecast_weight

from .runs import ListedRuns, every_sequence
from .smooth import CONVEX, Array, Quadratic, one_step

_ROLLOUTS = 4
_WEIGHT: Values = {
    relu: lambda x: max(x, 0),
    forecast_weight.corrected: lambda *parts: corrected(*np.array(parts, float)),
}
NOISELESS = replace(
    CONVEX,
    description="a quadratic whose examples are all alike",
    hessians=CONVEX.hessians[[2, 2]],
    centres=CONVEX.centres[[2, 2]],
)


@dataclass(frozen=True)
class _Descent:
    """SGD in fractions, rounded only where the estimator reads it."""

    problem: Quadratic
    lr: Fraction

    def on(self, rows: Rows) -> Quadratic:
        return replace(self.problem, hessians=self.problem.hessians[rows], centres=self.problem.centres[rows])

    def reached(self, batches: Rows) -> Array:
        at = self.problem.start
        for batch in batches:
            at = at - self.lr * self.on(batch).gradient(at)
        return at

    def gradient(self, rows: Rows) -> tuple[Floats, Floats]:
        part, start = self.on(rows), self.problem.start
        return np.array([part.loss(start)], float), np.array([part.gradient(start)], float)

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        loss, start = self.on(rows).loss, self.problem.start
        return np.array([[[loss(start) - loss(self.reached(run[:k])) for k in steps] for run in batches]], float)

    def estimate(self, runs: Rows, *, with_variate: bool = True) -> float:
        """From rollouts on these batches, as (rollouts, steps, batch size), each judged on all the examples."""
        steps, examples = runs.shape[1], np.arange(len(self.problem.centres))
        plan = Design([RolloutGroup((steps,), runs[None])], [examples], examples[:0])
        return float(forecast_gains(self, plan, float(self.lr), unbiased=with_variate)[steps][0])


def one_forecast(problem: Quadratic, alpha: Fraction) -> Example:
    """One step of each rollout, on the batches that the product's own design draws."""
    step, examples = one_step(problem, alpha), np.arange(len(problem.centres))
    budget = RolloutBudget(_ROLLOUTS, _ROLLOUTS, steps=0, judged=len(examples), shared_out=False)
    (runs,) = design(examples, [1], problem.batch_size, budget, seed=0).trials[0].batches
    descent = _Descent(problem, step.values[eta])
    values: Values = {
        probability.rollouts: _ROLLOUTS,
        forecast.step_gradient: lambda run: descent.on(runs[run, 0]).gradient(problem.start),
        forecast.ONE_STEP.plain: lambda: descent.estimate(runs, with_variate=False),
        forecast.ONE_STEP.forecast: lambda: descent.estimate(runs),
    }
    description = f"{problem.description} at α = {alpha}, with the estimator's own code on {_ROLLOUTS} rollouts"
    return Example(description, {**step.values, **_WEIGHT, **values})


def every_forecast(problem: Quadratic, horizon: int) -> Example:
    """Two rollouts. The second draws the example after the first's, so they are far from independent."""
    problem = replace(problem, batch_size=1)
    step, sequences = one_step(problem, Fraction(1, 4)), every_sequence(problem, horizon)
    descent, runs = _Descent(problem, step.values[eta]), ListedRuns(problem, sequences, lambda _: step.values[eta])
    firsts = np.array(sequences)
    # By outcome, rollout, step and place in the batch.
    draws = np.stack([firsts, (firsts + 1) % len(problem.centres)], axis=1)[..., None]

    def followed(rollout: int, outcome: int) -> int:
        return sequences.index(tuple(draws[outcome, rollout].ravel()))

    def summed(steps: Fraction, rollout: int, outcome: int) -> Array:
        return problem.example_gradients(problem.start)[draws[outcome, rollout, : int(steps), 0]].sum(axis=0)

    def are_fair(rollouts: int) -> bool:
        outcomes = range(len(draws))
        return all(
            sorted(followed(t, each) for each in outcomes) == list(range(len(sequences))) for t in range(rollouts)
        )

    values: Values = {
        probability.draws: len(draws),
        probability.rollouts: 2,
        probability.followed: followed,
        probability.fair_rollouts: are_fair,
        control_variate.fixed_weight: Fraction(2, 3),
        control_variate.rollout_iterate: lambda steps, t, outcome: descent.reached(draws[outcome, t, : int(steps)]),
        control_variate.gradient_sum: summed,
        control_variate.hessian: problem.hessians.mean(axis=0),
        control_variate.any_quadratic: problem.loss,
        control_variate.AT_HORIZON.forecast: lambda outcome: descent.estimate(draws[outcome]),
        control_variate.ON_QUADRATIC.plain: lambda outcome: descent.estimate(draws[outcome, :, :1], with_variate=False),
    }
    description = (
        f"{problem.description}, with the estimator's own code on all {len(draws)} draws of two dependent rollouts "
        f"of {horizon} steps"
    )
    return Example(description, {**step.values, **runs.values, **_WEIGHT, **values})
