from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

import trainability as tr
from tests.numerics.diagnostics.test_plasticity import dead, mlp, scaled, task, trained
from tests.numerics.zoo import Net

INPUTS = task()[0]
measured = partial(tr.plasticity, lr=0.02, steps=200)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def policy_gradient(outputs, labels):
    return -(outputs.log_softmax(1)[:, 0] * labels).mean()


@pytest.mark.parametrize(
    ("data", "loss"),
    [
        (INPUTS, None),
        ((INPUTS, None), "mse"),
        (DataLoader(INPUTS.unbind(), 16, collate_fn=lambda items: torch.stack(items)), lambda f, y: F.mse_loss(f, y)),
        ((INPUTS, INPUTS[:, 0]), policy_gradient),
    ],
)
def test_they_are_fitted_without_labels_or_with_a_signed_loss(data, loss):
    model = dead()
    model[4].bias.detach().fill_(100)
    found = measured(model, data, loss, steps=100, reference=mlp)
    assert (found.random_targets, found.verdict, found.loss.mean) == (True, "lost", pytest.approx(0.5, abs=0.05))
    assert "random targets" in repr(found)


def test_a_trained_network_has_nothing_to_unlearn_and_its_fit_alone_is_not_kept():
    model = mlp(width=64)
    trained(model, task(), 200)
    found = tr.plasticity(model, INPUTS, lr=3e-3)
    assert model(INPUTS).std() > 5
    assert found.curve[:, 0].mean() == pytest.approx(0.5, abs=0.05)
    assert (found.loss.mean < 0.015, found.curve.shape) == (True, (4, 2000))
    assert (found.speed.low < 0.6, found.verdict, found.reason.endswith("new task")) == (True, "unclear", True)


def test_a_network_that_is_still_catching_up_is_not_lost():
    found = measured(scaled(mlp(), 0.1), INPUTS, lr=3e-3, reference=mlp)
    assert (found.verdict, found.reason.endswith("use steps=2000")) == ("unclear", True)


def test_small_steps_on_few_dimensions_still_tell_dead_from_healthy():
    build = lambda: nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 2))  # noqa: E731
    slowly = partial(tr.plasticity, data=INPUTS[:, :4], lr=1e-3, steps=600, reference=build)
    assert [slowly(each).verdict for each in (build(), dead(build()))] == ["kept", "lost"]


def agent(forward, actor):
    return Net(forward, critic=mlp(), actor=actor, log_std=nn.Parameter(torch.zeros(3)))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: (self.critic(x), torch.distributions.Normal(self.actor(x), self.log_std.exp(), False)),
        lambda self, x: torch.cat([self.critic(x), self.actor(x)[:, :1]], 1),
    ],
)
def test_every_output_is_judged(forward):
    build = lambda: agent(forward, mlp())  # noqa: E731
    found = measured(agent(forward, dead()), INPUTS, reference=build)
    assert found.verdict == "lost"
    assert "output 1" in found.reason or "column 3 of the output" in found.reason


def test_a_part_that_is_not_exercised_rules_out_kept():
    model = agent(lambda self, x: (self.critic(x), self.actor(x).argmax(1)), mlp())
    found = measured(model, INPUTS, reference=model)
    assert found.verdict == "unclear"
    assert "does not exercise actor.0.weight, actor.2.weight, actor.4.weight:" in found.reason
    model.actor.requires_grad_(False)
    found = measured(model, INPUTS, reference=model)
    assert (found.verdict, "on random targets" in found.reason) == ("kept", True)


def test_repeated_inputs_are_given_one_target():
    assert measured(mlp(), INPUTS[:10].repeat(50, 1), reference=mlp).loss.mean < 0.01
