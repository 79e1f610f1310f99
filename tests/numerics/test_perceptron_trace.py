import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.numerics.zoo import Net
from trainability.numerics.perceptron_trace import read_perceptron

LAYERS = [("a.weight", "a.bias"), ("b.weight", "b.bias")]


def read(function, train=False):
    model = Net(function, a=nn.Linear(4, 4), b=nn.Linear(4, 1), calls=0).train(train)
    if function is drawing_by_itself:
        model.generator = random.Random(0)
    inputs = torch.randn(9, 4)
    before = inputs.clone()
    found = read_perceptron(model, inputs)
    assert torch.equal(inputs, before)
    assert torch.is_grad_enabled()
    return found


@pytest.mark.parametrize(
    ("function", "activation"),
    [
        (lambda s, x: s.b(F.relu(s.a(x))), "relu"),
        (lambda s, x: s.b(torch.tanh(s.a(x.reshape(x.shape[0], -1)))).squeeze(-1), "tanh"),
        (lambda s, x: s.b(F.dropout(F.silu(s.a(x.flatten(1)), inplace=True), training=s.training)), "silu"),
        (lambda s, x: s.b(nn.LeakyReLU()(s.a(x))), "leaky_relu"),
        (lambda s, x: s.b(nn.GELU()(s.a(x))), "gelu"),
        (lambda s, x: s.b(s.a(x).sigmoid_()), "sigmoid"),
    ],
)
def test_a_perceptron_is_recognised_however_it_is_written(function, activation):
    assert read(function) == (LAYERS, activation)


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: s.b(F.elu(s.a(x))),
        lambda s, x: s.b(F.leaky_relu(s.a(x), 0.2)),
        lambda s, x: s.b(F.leaky_relu_(s.a(x), 0.2)),
        lambda s, x: s.b(F.gelu(s.a(x), approximate="tanh")),
        lambda s, x: s.b(s.a(x).relu()).tanh(),
        lambda s, x: s.b(s.a(x)),
        lambda s, x: s.b(s.a(x.view(len(x), 1, 4)).relu()),
        lambda s, x: s.b(s.a(x).relu()).view(-1, 1, 1),
    ],
)
def test_another_chain_keeps_rows_apart_but_has_no_plain_form(function):
    assert read(function) == (LAYERS, None)


def test_a_plain_form_trains_each_of_its_parameters_and_no_other():
    assert read(lambda s, x: s.b(s.a(s.a(x).relu()).relu())).activation is None
    assert read(lambda s, x: s.b(F.linear(x, s.a.weight).relu())).activation is None
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU(), nn.Linear(4, 1)).train()
    assert read_perceptron(model, torch.ones(3, 4)) == ([("0.weight", None), ("2.weight", "2.bias")], "relu")
    model[2].bias.requires_grad_(False)
    assert read_perceptron(model, torch.ones(3, 4)).activation is None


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


def catching_everything(s, x):
    try:
        x = x.sin()
    except BaseException:
        x = x.view(-1, 4)
    return s.b(s.a(x).relu())


def drawing_by_itself(s, x):
    return s.b(s.a(x).relu() if s.generator.random() < 2 else x)


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: s.b(s.a(x).relu() + x),
        lambda s, x: s.b(s.a(x).relu().detach()),
        lambda s, x: s.b(s.a(x).relu() if x.min() > -5 else x),
        lambda s, x: s.b(s.a(x).relu() if random.random() < 2 else x),
        lambda s, x: s.b(s.a(x).relu() if np.random.rand() < 2 else x),
        lambda s, x: s.b(F.linear(x, s.a.weight * 2).relu()),
        lambda s, x: s.b(F.dropout(s.a(x).relu())),
        lambda s, x: s.b(torch.dropout(s.a(x).relu(), 0.5, True)),
        lambda s, x: s.b(s.a(x).relu().view(4, -1).view(-1, 4)),
        lambda s, x: s.b(s.a(x.relu_()).relu()),
        lambda s, x: s.b(s.a(F.relu(x, inplace=True)).relu()),
        counting,
        without_gradient,
        returning_early,
        catching_everything,
        drawing_by_itself,
    ],
)
def test_anything_more_is_no_perceptron(function):
    assert read(function) is None


def test_dropout_counts_only_while_it_drops():
    def function(s, x):
        return s.b(F.dropout(s.a(x).relu(), training=s.training))

    assert read(function) == (LAYERS, "relu")
    assert read(function, train=True) is None
