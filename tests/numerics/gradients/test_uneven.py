"""Exact readiness where examples weigh differently, against every mini-batch that can be drawn."""

import numpy as np
import pytest
import torch
from torch import nn

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, N
from trainability.numerics.diagnostics.readiness import uneven_coefficients

WEIGHTS = torch.tensor([1.0, 500.0, 0.01]).double()
LOSSES = [nn.CrossEntropyLoss(), nn.CrossEntropyLoss(WEIGHTS), nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1)]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("batch_size", "chunk_size"), [(1, None), (2, 1), (3, None)])
@pytest.mark.parametrize("name", ["mlp", "cnn", "tied_embedding", "routed_experts"])
def test_class_weights_and_ignored_labels(name, batch_size, chunk_size, loss):
    model, inputs, labels = ZOO[name]()
    model, labels[4] = oracle.in_float64(model), -100
    expected = oracle.enumerated_readiness(
        model, lambda rows: loss(oracle.call(model, inputs, rows), labels[rows]), N, batch_size
    )
    with tr.force(chunk_size=chunk_size):
        found = tr.readiness(model, (inputs, labels), loss, batch_size)
    assert (found.method, found.to_dict()) == ("exact", pytest.approx(expected, rel=1e-10))


def test_an_ignored_label_that_the_trial_does_not_see():
    torch.manual_seed(0)
    model, inputs, labels = nn.Linear(4, 3).double(), torch.randn(40, 4).double(), torch.arange(40) % 3
    labels[17] = -100
    expected = oracle.enumerated_readiness(model, lambda rows: LOSSES[0](model(inputs[rows]), labels[rows]), 40, 2)
    assert tr.readiness(model, (inputs, labels), "cross_entropy", 2).to_dict() == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("batch_size", [1, 2, 64, 10**7])
def test_equal_gradients_give_their_own_square_at_any_batch_size(batch_size):
    masses = np.random.default_rng(0).integers(1, 2000, 500).astype(float)
    a, c = uneven_coefficients(masses, batch_size, 1e-13)
    assert a @ masses**2 + np.square(masses @ c).sum() == pytest.approx(1, rel=1e-10)
