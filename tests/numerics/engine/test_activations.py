import numpy as np
import pytest
import torch
from torch import nn

from tests.numerics.engine.oracle import random_problem, split
from trainability.constructions.families import RANGES
from trainability.numerics.activations import ACTIVATIONS, activation_derivative, activation_module
from trainability.numerics.engine.jobs import rollout_losses
from trainability.numerics.engine.learners import RolloutPlan
from trainability.numerics.perceptrons import Architecture, example_losses


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_row_is_its_torch_module_to_the_second_derivative(name):
    z = torch.linspace(-6, 6, 41, dtype=torch.float64, requires_grad=True)
    expected = activation_module(name)(z)
    for order in range(3):
        np.testing.assert_allclose(
            activation_derivative(name, z.detach().numpy(), order), expected.detach(), atol=1e-13
        )
        (expected,) = torch.autograd.grad((expected + 0 * z**3).sum(), z, create_graph=True)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_row_has_torchs_name_and_settings(name):
    z = torch.linspace(-6, 6, 41)
    assert torch.equal(getattr(nn.functional, name)(z, **ACTIVATIONS[name].settings), activation_module(name)(z))


def test_counterexamples_use_only_activations_of_the_table():
    assert set(RANGES) <= set(ACTIVATIONS)


def test_unknown_names_are_errors():
    for activation, loss, wrong in ("mish", "mse", "mish"), ("relu", "huber", "huber|not in"):
        with pytest.raises(ValueError, match=wrong):
            _ = Architecture.with_biases((1, 1, 1), activation, loss).codes
    with pytest.raises(ValueError, match="no loss 'huber'"):
        example_losses("huber", np.ones((1, 1)), np.ones((1, 1)))


def test_a_kernel_gives_no_number_for_an_activation_that_it_lacks(monkeypatch):
    network, parameters, examples = random_problem((3, 4, 2), "tanh", "mse", rows=5)
    monkeypatch.setattr(Architecture, "codes", (99, 0))
    plan = RolloutPlan(np.zeros((1, 1, 1), np.int64), (1,), 0.1, np.full(5, 0.2))
    assert np.isnan(rollout_losses(network, split(network, parameters), examples, plan)).all()
