import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.numerics.zoo import Net
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.engine.from_torch.perceptron import as_perceptron


def reaches_the_engine(function, **options):
    model = Net(function, a=nn.Linear(4, 4), b=nn.Linear(4, 1), calls=0)
    with open_task(model, (torch.rand(9, 4), torch.ones(9)), "mse", **options) as task:
        return as_perceptron(task) is not None


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: s.b(F.relu(s.a(x))),
        lambda s, x: s.b(torch.tanh(s.a(x.reshape(x.shape[0], -1)))).squeeze(-1),
        lambda s, x: s.b(F.dropout(F.silu(s.a(x.flatten(1)), inplace=True), training=s.training)),
    ],
)
def test_a_hand_written_perceptron_reaches_the_engine(function):
    assert reaches_the_engine(function)
    assert not reaches_the_engine(function, train=True)


def counting(s, x):
    s.calls += 1
    return s.b(s.a(x).relu())


def without_gradient(s, x):
    with torch.no_grad():
        hidden = s.a(x)
    return s.b(hidden.relu())


def returning_early(s, x):
    outputs = s.b(s.a(x).relu())
    outputs.tanh()
    return outputs


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: s.b(s.a(x).relu() + x),
        lambda s, x: s.b(s.a(x).relu().detach()),
        lambda s, x: s.b(s.a(x).relu() if x.min() > -5 else x),
        lambda s, x: s.b(F.linear(x, s.a.weight * 2).relu()),
        lambda s, x: s.b(F.dropout(s.a(x).relu())),
        lambda s, x: s.b(s.a(x).relu().view(4, -1).view(-1, 4)),
        counting,
        without_gradient,
        returning_early,
    ],
)
def test_anything_more_is_run_as_written(function):
    assert not reaches_the_engine(function)
