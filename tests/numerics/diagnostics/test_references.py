import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from tests.numerics.zoo import ZOO, Net
from trainability.numerics.backend.model.isolation import private_copy
from trainability.numerics.diagnostics.references import has_own_initialisation
from trainability.numerics.problem.initialisation import Initialiser


def fresh(model, seed=0):
    with private_copy(model, train=True) as copy:
        return Initialiser(copy)(seed)


def worn(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight.uniform_(5, 6)
    return model


def mlp():
    return nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))


def test_it_draws_what_the_constructor_would():
    torch.manual_seed(3)
    expected, drawn = mlp().state_dict(), fresh(worn(mlp()), 3)
    assert all(torch.equal(drawn[name], each) for name, each in expected.items())


@pytest.mark.parametrize("name", ["lstm", "tied_embedding", "causal_self_attention", "cells"])
def test_nothing_of_the_old_weights_is_left(name):
    model = worn(ZOO[name]()[0])
    drawn = fresh(model)
    assert all(drawn[name].max() < 5 <= weight.min() for name, weight in model.named_parameters())


def old_weight_norm(layer):
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(layer)


@pytest.mark.parametrize(
    "wrap", [parametrizations.weight_norm, old_weight_norm, partial(prune.identity, name="weight")]
)
def test_a_reparametrized_weight_gets_the_plain_ones_value(wrap):
    expected, inputs = fresh(nn.Linear(5, 4)), torch.randn(2, 5)
    layer = worn(wrap(nn.Linear(5, 4)))
    layer.load_state_dict(fresh(layer), strict=False)
    torch.testing.assert_close(layer(inputs), nn.functional.linear(inputs, **expected))


@pytest.mark.parametrize("wrap", [parametrizations.spectral_norm, nn.utils.spectral_norm, parametrizations.orthogonal])
def test_constrained_weights_are_drawn_anew(wrap):
    layer = wrap(nn.Linear(5, 5))
    layer(torch.ones(5))
    before = layer.weight.detach().clone()
    layer.load_state_dict(fresh(layer, 1), strict=False)
    layer(torch.ones(5))
    assert 0.3 < (layer.weight - before).norm() < 10


def test_statistics_are_reset_and_frozen_parts_stay():
    model = nn.Sequential(nn.BatchNorm1d(3).requires_grad_(False), nn.Linear(3, 3), nn.BatchNorm1d(3))
    model(torch.randn(8, 3))
    drawn = fresh(model)
    assert {name[0] for name in drawn} == {"1", "2"}
    assert not drawn["2.running_mean"].any()


def test_a_weight_without_an_initialiser_is_named():
    with pytest.raises(ValueError, match=r"cannot re-initialise 0\.position: .*reference"):
        fresh(nn.Sequential(Net(None, position=nn.Parameter(torch.ones(3)), layer=nn.Linear(3, 3))))
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="re-initialise weight, bias"):
        fresh(torch.jit.script(nn.Linear(2, 2)))


def test_transformers_models_use_their_own_scheme():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, vocab_size=50, initializer_range=0.05)
    model = transformers.GPT2LMHeadModel(config)
    expected = {name: each.detach().norm().item() for name, each in model.named_parameters()}
    drawn = fresh(worn(model))
    assert all(drawn[name].norm().item() == pytest.approx(each, rel=0.1) for name, each in expected.items())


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
    model = mlp()
    for layer in model[::2]:
        scheme(layer.weight.detach())
    assert has_own_initialisation(dict(model.named_parameters()), fresh(model, 1)) == own
