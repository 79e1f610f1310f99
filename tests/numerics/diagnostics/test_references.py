import warnings
from functools import partial

import pytest
import torch
from torch import nn

import trainability as tr
from tests.marks import needs_torchscript
from tests.numerics.diagnostics.test_plasticity import dead, mlp, task
from tests.numerics.zoo import Net


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def small(model):
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    return model


@pytest.mark.parametrize("bias", [True, False])
def test_a_factory_is_called_once_for_each_repeat(bias):
    calls = []
    model = nn.Linear(3, 2)
    tr.plasticity(model, torch.randn(8, 3), steps=1, reference=lambda: calls.append(1) or nn.Linear(3, 2, bias))
    assert len(calls) == 4


def test_an_unknown_initialisation_gives_a_verdict_only_if_the_usual_ones_agree():
    measured = partial(tr.plasticity, data=task(), loss="cross_entropy", optimizer="sgd", lr=0.3, steps=200)
    model = small(mlp())
    assert measured(model, reference=mlp).verdict == "lost"
    assert measured(model, reference=lambda: small(mlp())).verdict == "kept"
    found = measured(model)
    assert (found.verdict, "pass as `reference`" in found.reason) == ("unclear", True)
    assert found.speed.low < 0.6 < 1 < found.speed.high
    assert measured(dead(model), optimizer="adam", lr=0.01).verdict == "lost"


def test_a_stated_initialisation_is_the_only_one_tried():
    class Own(nn.Sequential):
        def reset_parameters(self):
            small(list(self))

    found = tr.plasticity(Own(*small(mlp())), task(), "cross_entropy", steps=150)
    assert (found.verdict, "states" in found.reference) == ("kept", True)


@pytest.mark.parametrize(("size", "verdict"), [(1, "kept"), (200, "unclear")])
def test_a_bare_parameter_keeps_its_value_and_is_named(size, verdict):
    shift = nn.Parameter(torch.zeros(size, 3))
    model = Net(lambda self, x: self.body(x) + self.shift.mean(0), shift=shift, body=nn.Linear(8, 3))
    model.body.weight.data[:, :3] = torch.eye(3)
    found = tr.plasticity(model, task(), "cross_entropy", lr=0.01, steps=30)
    assert (found.verdict, "nothing initialises shift" in repr(found)) == (verdict, True)
    model.shift.data[:, 0] = 100
    assert tr.plasticity(model, task(), "cross_entropy", steps=1).reference_loss.mean > 50


@needs_torchscript
def test_a_model_that_nothing_initialises_is_refused():
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=r"weight, bias: .*`reference`"):
        tr.plasticity(torch.jit.script(nn.Linear(2, 2)), torch.randn(8, 2))
