import pytest
import torch
from torch import nn

from tests.numerics import oracle
from trainability.numerics.backend.data.examples import unlabelled
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.losses.objective import NoLoss
from trainability.numerics.backend.per_example import gram, inner_products
from trainability.numerics.diagnostics.ranks.entk import entk, entk_matrix


@pytest.mark.parametrize("add", [inner_products.add_by_pairs, inner_products.add_by_carrying])
@pytest.mark.parametrize(("scalars", "positions"), [(1, 1), (1, 4), (3, 1), (3, 4)])
@pytest.mark.parametrize("block", [1, 150])
def test_each_order_of_summation(add, scalars, positions, block, monkeypatch):
    monkeypatch.setattr(inner_products, "CACHE_ELEMENTS", block // 4)
    monkeypatch.setattr(inner_products, "_ROWS_AT_ONCE", block // 4)
    torch.manual_seed(0)
    inputs, signals = torch.randn(7, positions, 2).double(), torch.randn(7, scalars, positions, 5).double()
    found = torch.ones(7 * scalars, 7 * scalars).double()
    add(found, inputs, signals)
    gradients = torch.einsum("ictq,itp->icqp", signals, inputs).reshape(7 * scalars, -1)
    torch.testing.assert_close(found.triu(), (1 + gradients @ gradients.T).triu())


def deep_narrow_images():
    """Its first convolution's gradients are smaller than their factors, and its second's far larger."""
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 32, 3),
        nn.Tanh(),
        nn.Conv2d(32, 8, 3, stride=2),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(128, 10),
    ]
    return nn.Sequential(*layers).double(), torch.randn(5, 1, 11, 11).double()


@pytest.mark.parametrize("limit", [1, 2**30])
def test_a_kernel_of_formed_and_carried_gradients(limit, monkeypatch):
    monkeypatch.setattr(gram, "SWEEP_BYTES", limit)
    monkeypatch.setattr(gram, "CHUNK_BYTES", limit)
    assert inner_products.factored_method(10, 16, 288, 8) is inner_products.add_by_carrying
    model, inputs = deep_narrow_images()
    torch.testing.assert_close(entk_matrix(model, inputs), oracle.entk(model, inputs, 5), rtol=1e-9, atol=1e-11)


def test_formed_gradients_save_sweeps(monkeypatch):
    """For 100 examples the first layer's factors take 42 MB, and all that is kept 6 MB."""
    monkeypatch.setattr(gram, "SWEEP_BYTES", 2**23)
    model, inputs = deep_narrow_images()
    with open_task(model, unlabelled(inputs), NoLoss()) as task:
        assert len(list(entk(task)._sweeps(100))) == 1
