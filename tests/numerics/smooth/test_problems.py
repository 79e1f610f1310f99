import numpy as np
import pytest
import torch

import trainability as tr
from tests.numerics.smooth.oracle import curvatures, example_losses, sample
from trainability.numerics.smooth.problems import (
    LeastSquares,
    LogisticRegression,
    RobustRegression,
    SoftmaxRegression,
    TanhNetwork,
)

FAMILIES = [
    "least_squares_problems",
    "logistic_problems",
    "softmax_problems",
    "nonconvex_problems",
    "network_problems",
]


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_and_gradients_agree_with_autograd(family):
    for problem in sample(getattr(tr.strategies, family)(), 30):
        start = torch.from_numpy(problem.parameters)
        gradients = torch.func.jacrev(example_losses, argnums=1)(problem, start)
        np.testing.assert_allclose(problem.losses(problem.parameters), example_losses(problem, start), 1e-8, 1e-14)
        np.testing.assert_allclose(problem.gradients(), gradients, 1e-8, 1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_certificate_bounds_the_true_hessian_on_its_ball(family):
    rng = np.random.default_rng(0)
    for problem in sample(getattr(tr.strategies, family)(), 25):
        for radius in (0, 0.1, 1, 10):
            direction = rng.standard_normal(problem.parameters.size)
            point = problem.parameters + radius * direction / np.linalg.norm(direction)
            assert np.abs(curvatures(problem, point)).max() <= problem.smoothness(radius) * (1 + 1e-12)


@pytest.mark.parametrize(
    ("family", "labels", "size"),
    [
        (LeastSquares, np.ones(4), 3),
        (RobustRegression, np.zeros(4), 3),
        (LogisticRegression, np.ones(4), 3),
        (SoftmaxRegression, np.eye(2)[[0, 1, 1, 0]], 6),
    ],
)
def test_linear_certificates_are_attained(family, labels, size):
    problem = family(np.random.default_rng(0).standard_normal((4, 3)), labels, np.zeros(size))
    assert curvatures(problem, problem.parameters).max() == pytest.approx(problem.smoothness(0))


def test_network_certificate_is_attained_at_zero_and_must_grow_with_the_ball():
    problem = TanhNetwork(np.array([[2.0]]), np.array([3.0]), np.zeros(2))
    assert curvatures(problem, problem.parameters).max() == pytest.approx(problem.smoothness(0))
    assert problem.smoothness(0) < curvatures(problem, np.array([0.0, 3.0])).max() < problem.smoothness(3)


@pytest.mark.parametrize("family", ["nonconvex_problems", "network_problems"])
def test_nonconvex_families_reach_negative_curvature(family):
    problems = sample(getattr(tr.strategies, family)(), 40)
    assert any(curvatures(each, each.parameters).min() < -1e-3 * each.smoothness(0) for each in problems)
