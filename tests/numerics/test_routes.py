"""`tr.force`, and what a result says of its route."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import trainability as tr

INPUTS = torch.arange(120.0).view(40, 3).sin()
DATA = INPUTS, INPUTS.sum(1).cos()
MEASURES = {
    "readiness": lambda model: ((found := tr.readiness(model, DATA, "mse")), found.readiness),
    "k_step_gain": lambda model: ((found := tr.k_step_gain(model, DATA, "mse", 3, 0.05, rollouts=8)), found[3].mean),
    "forecast": lambda model: ((found := tr.forecast(model, DATA, "mse", 3, 0.05, rollouts=8)), found[3]),
    "plasticity": lambda model: ((found := tr.plasticity(model, DATA, "mse", steps=10)), found.loss.mean),
}


def perceptron():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


class Unmappable(nn.Sequential):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        return outputs if outputs.abs().max().item() < 1e9 else 0 * outputs


@pytest.mark.parametrize("name", MEASURES)
def test_every_route_gives_the_same_number(name):
    taken, values = [], []
    for route in "engine", "perceptron", "vmap", "loop":
        with tr.force(route=route):
            found, value = MEASURES[name](perceptron())
        taken.append(found.route.name)
        values.append(value)
    fastest = "engine" if name in ("k_step_gain", "forecast") else "perceptron"
    assert taken == [fastest, "perceptron", "vmap", "loop"]
    assert values == pytest.approx([values[-1]] * 4, rel=1e-4)


@pytest.mark.parametrize("name", MEASURES)
def test_a_result_says_why_it_fell_back(name):
    found, _ = MEASURES[name](Unmappable(*perceptron()))
    assert found.route.name == "loop" and "forced" not in found.route.reason
    assert found.route.reason and found.route.reason in repr(found)


def test_forcing_nests_ends_with_its_block_and_stays_in_its_thread():
    def route():
        return tr.readiness(perceptron(), DATA, "mse").route.name

    with tr.force(route="loop"), tr.force(chunk_size=3), ThreadPoolExecutor(1) as another:
        assert (route(), another.submit(route).result()) == ("loop", "perceptron")
    assert route() == "perceptron"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"route": "vmpa"}, "did you mean 'vmap'"), ({"chunk_size": 0}, "at least 1"), ({"memory": 1e9}, "whole number")],
)
def test_what_cannot_be_forced_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message), tr.force(**options):
        pytest.fail("the block ran")
