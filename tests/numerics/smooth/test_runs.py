"""The exact gains of several steps, against torch's own optimiser and against rationals, one ordered run at a time."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from tests.numerics.smooth.oracle import example_losses, sample
from tests.numerics.smooth.test_step import ordered_batches
from trainability import strategies

METHODS = [
    {},
    {"adaptive": True},
    {"momentum": (0.9, 0.3), "with_buffer": True},
    {"momentum": 0.5, "preconditioner": "any"},
]


def readiness_and_reliability(step, point, drawn):
    at = point.detach().requires_grad_()
    losses = example_losses(step.problem, at)
    moves = torch.stack([torch.autograd.grad(losses[each].mean(), at, retain_graph=True)[0] for each in drawn])
    signal, loss = moves.mean(0).square().sum().item(), losses.mean().item()
    reliability = signal / moves.square().sum(1).mean().item() if signal else 0
    return (signal / loss * reliability if loss else 0), reliability


def run_in_torch(step, drawn, sequence):
    """The last loss, the least readiness on the way, and the furthest distance from the start."""
    start = torch.tensor(step.problem.parameters)
    point = start.clone().requires_grad_()
    optimizer, readiness, reach = torch.optim.SGD([point], lr=step.lr, momentum=step.momentum), [], 0
    # P commutes with the buffer's recursion, so it can be applied to each gradient instead.
    matrix = torch.tensor(np.eye(len(start)) if step.preconditioner is None else step.preconditioner)
    if step.buffer is not None:
        optimizer.state[point]["momentum_buffer"] = matrix @ torch.tensor(step.buffer)
    for batch in sequence:
        if step.adaptive:
            here, reliability = readiness_and_reliability(step, point, drawn)
            optimizer.param_groups[0]["lr"] = reliability / step.smoothness
            readiness.append(here)
        point.grad = matrix @ torch.autograd.grad(example_losses(step.problem, point)[batch].mean(), point)[0]
        optimizer.step()
        reach = max(reach, (point - start).norm().item())
    return example_losses(step.problem, point).mean().item(), min(readiness, default=0), reach


@pytest.mark.parametrize("method", METHODS)
def test_gains_agree_with_torchs_sgd_on_every_ordered_sequence(method):
    problems = strategies.smooth_problems(min_examples=2, max_examples=2, max_dimension=3)
    steps = sample(strategies.sgd_steps(problems=problems, max_batch_size=2, horizon=(2, 3), **method), 60)
    assert len({step.problem.family for step in steps}) == 5 and {step.batch_size for step in steps} == {None, 1, 2}
    for step in steps:
        drawn = ordered_batches(2, step.batch_size)
        runs = np.array([run_in_torch(step, drawn, each) for each in itertools.product(drawn, repeat=step.horizon)])
        assert step.gain == pytest.approx(1 - runs[:, 0].mean() / step.loss, rel=1e-7, abs=1e-8)
        assert runs[:, 2].max() <= step.radius * (1 + 1e-9) and step.smoothness == step.problem.smoothness(step.radius)
        if step.adaptive and step.gain < 1 - 1e-9:
            assert step.least_readiness == pytest.approx(runs[:, 1].min(), rel=1e-5, abs=1e-12)


def rational_gain(step):
    exact = np.vectorize(Fraction, otypes=[object])
    inputs, labels, start = map(exact, (step.problem.inputs, step.problem.labels, step.problem.parameters))
    matrix = exact(np.eye(len(start)) if step.preconditioner is None else step.preconditioner)
    drawn = ordered_batches(len(inputs), step.batch_size)

    def expected_loss(point, buffer, left):
        residuals = inputs @ point - labels
        if not left:
            return (residuals**2).sum()
        buffers = [Fraction(step.momentum) * buffer + 2 * residuals[b] @ inputs[b] / len(b) for b in drawn]
        return sum(expected_loss(point - Fraction(step.lr) * matrix @ v, v, left - 1) for v in buffers) / len(drawn)

    buffer = 0 * start if step.buffer is None else exact(step.buffer)
    return 1 - expected_loss(start, buffer, step.horizon) / expected_loss(start, buffer, 0)


@pytest.mark.parametrize("method", [METHODS[0], *METHODS[2:]])
def test_the_rounding_allowance_is_far_above_the_error_against_rationals(method):
    problems = strategies.least_squares_problems(max_examples=2, max_dimension=2)
    steps = sample(strategies.sgd_steps(problems=problems, max_batch_size=1, horizon=(2, 4, 6), **method), 60)
    assert all(abs(step.gain - rational_gain(step)) < step.rounding / 100 for step in steps)
    assert np.median([step.rounding for step in steps]) < 1e-9


def test_the_longest_horizon_still_has_mini_batches():
    assert any(step.batch_size and step.reliability < 0.9 for step in sample(strategies.sgd_steps(horizon=12), 20))


@pytest.mark.parametrize(
    ("kind", "expected"), [("diagonal", {(1, 1)}), ("definite", {(1, 1), (0, 1)}), ("any", {(1, 1), (0, 1), (0, 0)})]
)
def test_preconditioners_are_of_their_kind(kind, expected):
    matrices = [step.preconditioner for step in sample(strategies.sgd_steps(preconditioner=kind), 80)]
    kinds = {
        (
            np.array_equal(each, np.diag(np.diag(each))),
            np.array_equal(each, each.T) and min(np.linalg.eigvalsh(each)) > 0,
        )
        for each in matrices
        if len(each) > 1
    }
    assert kinds == expected
