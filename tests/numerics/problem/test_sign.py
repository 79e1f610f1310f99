"""Losses that are positive at the checkpoint, with and without a meaningful zero."""

import math

import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal
from torch.nn import functional

import trainability as tr


class Ending(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))
        self.log_scale, self.finish = nn.Parameter(torch.zeros(())), finish

    def forward(self, inputs):
        return self.finish(self.body(inputs), self.log_scale)


def plain(outputs, _):
    return outputs


def classes(labels):
    return (labels > 0).long()


SIGNED = {
    "gaussian": (plain, lambda out, y: functional.gaussian_nll_loss(out[:, 0], y, out[:, 1].exp())),
    "one scale": (lambda out, scale: Normal(out[:, 0], scale.exp()), lambda out, y: -out.log_prob(y).mean()),
    "written out": (plain, lambda out, y: (out[:, 1] + (out[:, 0] - 30 * y).square() / out[:, 1].exp()).mean() / 2),
    "far critic": (plain, lambda out, y: (1000 - out[:, :2].amin(1)).mean()),
    "critic": (plain, lambda out, y: (out[:, 0] + 5).mean()),
    "q value": (plain, lambda out, y: (20 - out[:, 0] + 0.1 * (out[:, 1] - y) ** 2).mean()),
    "poisson": (plain, lambda out, y: functional.poisson_nll_loss(out[:, 0] - 1, (4 * y).abs().round() + 1)),
}
NEVER_NEGATIVE = {
    "huber": (plain, lambda out, y: functional.huber_loss(out[:, 0], y)),
    "probabilities": (lambda out, _: out.softmax(1), lambda out, y: -(out[:, 0] + 1e-7).log().mean()),
    "log-probabilities": (lambda out, _: out.log_softmax(1), lambda out, y: -(y.abs() * out[:, 0]).mean()),
    "categorical": (lambda out, _: Categorical(logits=out), lambda out, y: -out.log_prob(classes(y)).mean()),
    "fixed scale": (lambda out, _: Normal(out[:, 0], 1.0), lambda out, y: -out.log_prob(y).mean()),
    "divergence": (
        plain,
        lambda out, y: functional.kl_div(
            out.log_softmax(1), (y[:, None] * torch.arange(3)).softmax(1), reduction="none"
        ).mean(),
    ),
    "log-sum-exp": (plain, lambda out, y: (out.logsumexp(1) - out[:, 0]).mean()),
    "expanded square": (plain, lambda out, y: (out[:, 0] * out[:, 0] - 2 * out[:, 0] * y + y * y).mean()),
    "cosine": (plain, lambda out, y: (1 - functional.cosine_similarity(out, y[:, None].expand(-1, 3))).mean()),
}


def measured(finish, loss, seed):
    torch.manual_seed(seed)
    return tr.readiness(Ending(finish), (torch.randn(64, 4), torch.randn(64)), loss, batches=8)


@pytest.mark.parametrize("name", ["gaussian", "one scale", "critic", "q value", "poisson"])
def test_a_loss_that_a_rollout_makes_negative_has_no_gain(name):
    torch.manual_seed(0)
    (finish, loss), inputs = SIGNED[name], torch.randn(64, 4)
    data, optimizer = (inputs, inputs[:, 0]), torch.optim.Adam
    gains = tr.k_step_gain(Ending(finish), data, loss, 100, 0.03, None, optimizer=optimizer)
    assert math.isnan(gains[100].mean) and gains[100].fall > 0
    assert "no meaningful zero" in gains.notes[-1]


@pytest.mark.parametrize("name", SIGNED)
@pytest.mark.parametrize("seed", range(3))
def test_a_loss_that_other_weights_make_negative_has_no_readiness(name, seed):
    found = measured(*SIGNED[name], seed)
    assert found.loss > 0 and math.isnan(found.readiness) and found.reliability > 0


@pytest.mark.parametrize("name", NEVER_NEGATIVE)
@pytest.mark.parametrize("seed", range(3))
def test_a_loss_that_the_model_keeps_positive_has_one(name, seed):
    assert measured(*NEVER_NEGATIVE[name], seed).readiness > 0
