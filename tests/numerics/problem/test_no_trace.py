"""Measuring changes nothing."""

import random
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import trainability as tr
from tests.marks import needs_torchscript
from tests.numerics.zoo import ZOO

every_measure = pytest.mark.parametrize(
    "measure",
    [
        partial(tr.readiness, batches=3),
        partial(tr.k_step_gain, steps=2, rollouts=3, lr=0.1),
        partial(tr.diagnose, batch_size=None, layer="first"),
    ],
)


class Restless(nn.Module):
    """Changes whatever it can reach."""

    def __init__(self, calls_left=-1):
        super().__init__()
        self.first, self.norm, self.dropout, self.last = (
            nn.Linear(4, 5),
            nn.BatchNorm1d(5),
            nn.Dropout(),
            nn.Linear(5, 3),
        )
        self.words = nn.Embedding(1, 5, max_norm=0.1)
        self.register_buffer("seen", torch.zeros(()))
        self.log, self.calls_left = [], calls_left

    def forward(self, x):
        self.seen += 1
        self.log.append(torch.rand(()).item())
        self.calls_left = max(self.calls_left - 1, min(self.calls_left, 0))
        if not self.calls_left:
            raise KeyError("broken")
        hidden = self.first(x.mul_(2)) + self.words(torch.zeros(1, dtype=torch.long))
        return self.last(self.dropout(self.norm(hidden).relu()))


def everything(model, *data):
    tensors = [
        *model.parameters(),
        *model.buffers(),
        *(p.grad for p in model.parameters() if p.grad is not None),
        *data,
    ]
    modules = [
        {
            key: repr(value) if isinstance(value, list) else list(value) if isinstance(value, dict) else value
            for key, value in vars(module).items()
        }
        for module in model.modules()
    ]
    return (
        [(id(each), each.data_ptr(), each._version, each.requires_grad, each.tolist()) for each in tensors],
        modules,
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        (torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.mha.get_fastpath_enabled()),
    )


def batch():
    return torch.randn(9, 4), torch.arange(9) % 3


@every_measure
@pytest.mark.parametrize("train", [False, True])
def test_nothing_changes(measure, train):
    model, data = Restless(), batch()
    model.dropout.eval()
    model.first.weight.grad = torch.ones(5, 4)
    model.first.weight.register_hook(lambda gradient: gradient / 2)
    before = everything(model, *data)
    measure(model, data, "cross_entropy", train=train)
    assert everything(model, *data) == before


@every_measure
@pytest.mark.parametrize("calls", [1, 3, 5])
def test_nothing_changes_after_an_exception(measure, calls):
    model, data = Restless(calls), batch()
    before = everything(model, *data)
    with pytest.raises(KeyError, match="broken"):
        measure(model, data, "cross_entropy", train=True)
    assert everything(model, *data) == before


@every_measure
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu")])
def test_the_callers_context_does_not_matter(measure, context):
    model, data = Restless(), batch()
    expected = measure(model, data, "cross_entropy").to_dict()
    with context():
        assert measure(model, [each.clone() for each in data], "cross_entropy").to_dict() == expected
    assert all(type(value) is float for value in expected.values())


@every_measure
def test_between_the_forward_and_the_backward_pass(measure):
    model, (inputs, labels) = nn.Sequential(), batch()
    model.add_module("first", nn.Linear(4, 5))
    model.extend([nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3)])
    loss = F.cross_entropy(model(inputs), labels)
    (expected,) = torch.autograd.grad(loss, model.first.weight, retain_graph=True)
    measure(model, (inputs, labels), "cross_entropy", train=True)
    loss.backward()
    assert torch.equal(model.first.weight.grad, expected)


@pytest.mark.parametrize("name", ["mlp", "in_place", "hand_written_mlp"])
def test_the_users_inputs_are_only_read(name):
    model, inputs, labels = ZOO[name]()
    before = inputs.clone()
    tr.diagnose(model, (inputs, labels), "cross_entropy", layer=next(model.children()))
    assert torch.equal(inputs, before)


def test_a_loaders_generator_is_not_advanced():
    generator = torch.Generator().manual_seed(0)
    before = generator.get_state()
    tr.readiness(nn.Linear(4, 3), DataLoader(TensorDataset(*batch()), 2, True, generator=generator), "cross_entropy")
    assert torch.equal(generator.get_state(), before)


def scripted(model):
    return torch.jit.script(model)


@pytest.mark.parametrize("wrap", [pytest.param(scripted, marks=needs_torchscript), nn.DataParallel])
def test_wrapped_models(wrap):
    model, inputs, labels = ZOO["mlp"]()
    expected = tr.readiness(model, (inputs, labels), "cross_entropy").to_dict()
    with warnings.catch_warnings(action="ignore"):
        wrapped = wrap(model)
    weights = list(wrapped.parameters())
    assert tr.diagnose(wrapped, (inputs, labels), "cross_entropy")["readiness"] == pytest.approx(
        expected["readiness"], rel=1e-5
    )
    assert wrapped.training
    assert all(now is before for now, before in zip(wrapped.parameters(), weights, strict=True))


def test_a_recurrent_layer_still_trains_its_own_weights():
    model, inputs, labels = ZOO["lstm"]()
    tr.k_step_gain(model, (inputs, labels), "cross_entropy", steps=1, rollouts=3)
    F.cross_entropy(model(inputs), labels).backward()
    assert all(weight.grad is not None for weight in model.parameters())
