import warnings
from functools import partial

import pytest
import torch
from torch import nn

import trainability as tr
from tests.numerics.zoo import Net


def reference_of(model, width):
    return tr.plasticity(model, torch.randn(8, width), steps=1, repeats=1).reference


@pytest.mark.parametrize("bias", [True, False])
def test_a_factory_is_called_once_for_each_repeat(bias):
    calls = []
    model = nn.Linear(3, 2)
    tr.plasticity(model, torch.randn(8, 3), steps=1, reference=lambda: calls.append(1) or nn.Linear(3, 2, bias))
    assert len(calls) == 4


def test_a_weight_without_an_initialiser_is_named():
    block = Net(
        lambda self, x: self.layer(x + self.position), position=nn.Parameter(torch.ones(3)), layer=nn.Linear(3, 3)
    )
    with pytest.raises(ValueError, match=r"cannot re-initialise 0\.position: .*reference"):
        reference_of(nn.Sequential(block), 3)
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="re-initialise weight, bias"):
        reference_of(torch.jit.script(nn.Linear(2, 2)), 2)


@pytest.mark.parametrize(
    ("scheme", "own"),
    [
        (nn.init.kaiming_normal_, True),
        (nn.init.xavier_uniform_, True),
        (partial(nn.init.orthogonal_, gain=2**0.5), True),
        (partial(nn.init.normal_, std=0.02), True),
        (lambda weight: weight, False),
        (lambda weight: weight.mul_(5), False),
        (lambda weight: weight.mul_(1e-3), False),
        (lambda weight: nn.init.kaiming_normal_(weight, mode="fan_out"), True),
        (lambda weight: nn.init.kaiming_normal_(weight, mode="fan_out").mul_(2), False),
        (lambda weight: weight.abs_().mul_(-2), False),
    ],
)
def test_usual_schemes_are_told_from_faults(scheme, own):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
    for layer in model[::2]:
        scheme(layer.weight.detach())
    assert ("own scale" in reference_of(model, 20)) == own
