"""The estimator on problems whose one-step gain is exact. Each allowance is the step's own bound on its rounding."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trainability as tr
from trainability.numerics.diagnostics.forecast_estimator import TINY, RolloutBudget, design, forecast_gains
from trainability.numerics.smooth.problems import Problem
from trainability.numerics.smooth.steps import take_step

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
seeds = st.integers(0, 2**32)
rollout_counts = st.sampled_from([1, 2, 5, 12])


def mini_batch_steps(problems=None):
    return tr.strategies.sgd_steps(problems=problems).filter(lambda step: step.batch_size)


@dataclass
class OneStep:
    problem: Problem
    lr: float

    def gradient(self, rows):
        return self._loss(self.problem.parameters, rows)[None], self.problem.gradients()[rows].mean(axis=0)[None]

    def falls(self, batches, steps, rows):
        start = self.problem.parameters
        reached = start - self.lr * self.problem.gradients()[batches[:, 0]].mean(axis=1)
        return (self._loss(start, rows) - self._loss(reached, rows))[None, :, None]

    def _loss(self, points, rows):
        return self.problem.losses(points)[..., rows].mean(axis=-1)


def one_step_forecast(step, rollouts, seed):
    """The forecast, and the gradient that each rollout stepped along."""
    budget = RolloutBudget(rollouts, rollouts, 0, TINY.evaluated, shared_out=False)
    plan = design(np.arange(len(step.problem.inputs)), [1], step.batch_size, budget, seed)
    drawn = step.problem.gradients()[plan.trials[0].batches[0, :, 0]].mean(axis=1)
    return forecast_gains(OneStep(step.problem, step.lr), plan, step.lr)[1].item(), drawn


@seeded
@given(mini_batch_steps(), rollout_counts, seeds)
def test_the_error_is_of_second_order_whatever_is_drawn(step, rollouts, seed):
    forecast, drawn = one_step_forecast(step, rollouts, seed)
    drawn_moment, true_moment = np.sum(drawn**2) / rollouts, step.strength * step.loss / step.reliability
    bound = step.smoothness * step.lr**2 * (3 * drawn_moment + true_moment) / (2 * step.loss)
    assert abs(forecast - step.gain) <= bound + step.rounding


@seeded
@given(mini_batch_steps(tr.strategies.smooth_problems(max_examples=1)), rollout_counts, seeds)
def test_with_no_gradient_noise_it_is_exact(step, rollouts, seed):
    assert one_step_forecast(step, rollouts, seed)[0] == pytest.approx(step.gain, rel=0, abs=step.rounding)


@seeded
@given(tr.strategies.sgd_steps(max_batch_size=1), st.integers(1, 3), seeds)
def test_it_is_exact_when_the_strata_hold_each_example_equally_often(step, repeats, seed):
    step = take_step(step.problem, 1, step.relative_lr)
    forecast, _ = one_step_forecast(step, repeats * len(step.problem.inputs), seed)
    assert forecast == pytest.approx(step.gain, rel=0, abs=step.rounding)


@seeded
@given(mini_batch_steps(tr.strategies.least_squares_problems()), rollout_counts, seeds)
def test_on_a_quadratic_it_lies_between_plain_rollouts_and_the_full_weight(step, rollouts, seed):
    forecast, drawn = one_step_forecast(step, rollouts, seed)
    bend = step.lr**2 * np.mean((drawn @ step.problem.inputs.T) ** 2) / step.loss
    linear = step.lr * drawn.mean(axis=0) @ step.problem.gradients().mean(axis=0) / step.loss
    low, high = sorted([linear - bend, step.lr * step.strength - bend])
    allowance = step.rounding * (1 + bend)
    assert low - allowance <= forecast <= high + allowance
