import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

import trainability as tr
from tests.numerics.smooth.oracle import example_losses, sample
from trainability.numerics.smooth.problems import LeastSquares
from trainability.numerics.smooth.steps import batches, take_step


def ordered_batches(examples, batch_size):
    everyone = list(range(examples))
    return [everyone] if batch_size is None else [list(b) for b in itertools.product(everyone, repeat=batch_size)]


def test_quantities_agree_with_sgd_in_torch_on_every_ordered_batch():
    strategy = tr.strategies.sgd_steps(problems=tr.strategies.smooth_problems(max_examples=3), max_batch_size=3)
    for step in sample(strategy, 80):
        start = torch.tensor(step.problem.parameters, requires_grad=True)
        losses = example_losses(step.problem, start)
        drawn = ordered_batches(len(losses), step.batch_size)
        moves = torch.stack([torch.autograd.grad(losses[b].mean(), start, retain_graph=True)[0] for b in drawn])
        after = np.mean([example_losses(step.problem, start - step.lr * move).mean().item() for move in moves])
        loss, squared = losses.mean().item(), moves.mean(0).square().sum().item()
        assert step.gain == pytest.approx(1 - after / loss, rel=1e-6, abs=1e-8)
        assert step.strength == pytest.approx(squared / loss, rel=1e-6)
        assert step.reliability == pytest.approx(squared / moves.square().sum(1).mean().item(), rel=1e-6)
        assert step.lr * moves.norm(dim=1).max() <= step.radius * (1 + 1e-6)
        assert step.smoothness == step.problem.smoothness(step.radius)


def exact_gain(step):
    exact = np.vectorize(Fraction, otypes=[object])
    inputs, labels = exact(step.problem.inputs), exact(step.problem.labels)
    residuals = inputs @ exact(step.problem.parameters) - labels
    drawn = ordered_batches(len(inputs), step.batch_size)
    moves = [Fraction(step.lr) * 2 * (residuals[b] @ inputs[b]) / len(b) for b in drawn]
    return 1 - sum(((residuals - inputs @ move) ** 2).sum() for move in moves) / len(drawn) / (residuals**2).sum()


def test_rounding_allowance_is_far_above_the_error_against_rationals():
    problems = tr.strategies.least_squares_problems(max_examples=4, max_dimension=4)
    steps = sample(tr.strategies.sgd_steps(problems=problems, max_batch_size=2), 150)
    nearly_solved = LeastSquares(np.array([[0.3], [0.7]]), np.array([0.3, 0.7]) * 1.1, np.array([1.1 + 1e-9]))
    for step in [*steps, take_step(nearly_solved, 1, 0.3)]:
        assert abs(step.gain - exact_gain(step)) < step.rounding / 100
    assert np.median([step.rounding for step in steps]) < 1e-10


@pytest.mark.parametrize(("examples", "batch_size"), [(1, 4), (8, 4), (2, 200), (5, None)])
def test_batches_are_a_distribution_and_unbiased(examples, batch_size):
    shares, chances = batches(examples, batch_size)
    assert chances.sum() == pytest.approx(1)
    np.testing.assert_allclose(chances @ shares, 1 / examples)
