"""Any output and any forward pass, signed losses, and data without labels."""

import math

import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal, TanhTransform, TransformedDistribution
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import trainability as tr
from tests.numerics import oracle
from tests.numerics.agreement import assert_measured_rightly
from tests.numerics.zoo import Net
from trainability.numerics.problem.inspection import open_problem

X, Y = torch.arange(24.0).view(6, 4).sin().double(), torch.arange(6) % 3


def net(function):
    torch.manual_seed(0)
    return Net(function, a=nn.Linear(4, 5), b=nn.Linear(5, 3), c=nn.Linear(5, 1)).double()


def heads(finish):
    return lambda s, x: finish(s.b(hidden := s.a(x).tanh()), s.c(hidden), hidden)


def slope(values, x):
    return torch.autograd.grad(values.sum(), x, create_graph=True)[0]


def plain(s, x):
    return s.b(s.a(x).tanh())


def checkpointed(reentrant):
    return lambda s, x: checkpoint(lambda h: s.b(h.tanh()), s.a(x), use_reentrant=reentrant)


# The forward pass, the loss, and the widths of the outputs that the loss reads.
KINDS = {
    "actor and critic": (
        heads(lambda b, c, h: (Categorical(logits=b), c)),
        lambda out, y: (out[1][:, 0].square() - out[0].log_prob(y)).mean(),
        [3, 1],
    ),
    "gaussian": (
        heads(lambda b, c, h: Independent(Normal(b, 1 + c.exp()), 1)),
        lambda out, y: -out.log_prob(F.one_hot(y, 3).double()).mean(),
        [3, 3],
    ),
    "squashed": (
        heads(lambda b, c, h: TransformedDistribution(Normal(b, 1 + c.exp()), TanhTransform(cache_size=1))),
        lambda out, y: -out.log_prob(F.one_hot(y, 3).double() / 2).mean(),
        [3, 3],
    ),
    "an unread head": (
        heads(lambda b, c, h: {"hidden": h, "policy": b, "value": c}),
        lambda out, y: F.cross_entropy(out["policy"], y) + out["value"].square().mean(),
        [3, 1],
    ),
    "the model differentiates": (lambda s, x: slope(plain(s, x.requires_grad_()), x), F.cross_entropy, [4]),
    "by inputs that require it": (lambda s, x: slope(plain(s, x), x), F.cross_entropy, [4]),
    "the loss differentiates": (
        lambda s, x: (plain(s, x.requires_grad_()), x),
        lambda out, y: F.cross_entropy(out[0] + slope(*out)[:, :3], y),
        [3, 4],
    ),
    "reentrant checkpoint": (checkpointed(True), F.cross_entropy, [3]),
    "other checkpoint": (checkpointed(False), F.cross_entropy, [3]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_measurement(kind):
    function, loss, widths = KINDS[kind]
    model, written_out = net(function), plain if "checkpoint" in kind else function

    def loss_of_rows(each, rows):
        return loss(written_out(each, X[list(rows)].requires_grad_()), Y[list(rows)])

    diagnosis = assert_measured_rightly(model, (X, Y), loss, loss_of_rows, 6)
    assert diagnosis["hessian_rank"] >= 1
    with open_problem(model, (X, Y), loss) as problem:
        assert [
            each.shape[1] for each in problem.read_outputs(problem.outputs(problem.take(problem.trial_rows).inputs))
        ] == widths


@pytest.mark.parametrize("kind", ["actor and critic", "gaussian"])
def test_distributions_are_run_many_at_once(kind):
    assert tr.readiness(net(KINDS[kind][0]), (X, Y), KINDS[kind][1]).route.name == "vmap"


@pytest.mark.parametrize("kind", ["the model differentiates", "by inputs that require it", "reentrant checkpoint"])
def test_stalling_labels(kind):
    model, inputs = net(KINDS[kind][0]), torch.randn(30, 4, generator=torch.Generator().manual_seed(0)).double()
    for found in (tr.stalling_labels(model, inputs), tr.strongest_labels(model, inputs)):
        written_out = plain if "checkpoint" in kind else model.function
        loss = F.mse_loss(written_out(model, inputs.clone().requires_grad_()), found.labels)
        assert oracle.flat_gradient(loss, model).square().sum().item() == pytest.approx(
            found.strength, rel=1e-9, abs=1e-20
        )


@pytest.mark.parametrize(
    "data", [(X, None), {"x": X}, TensorDataset(X), DataLoader(list(X)), DataLoader(list(X), collate_fn=torch.stack)]
)
@pytest.mark.parametrize("own", [False, True])
def test_data_without_labels(data, own):
    def error(s, x):
        return (plain(s, x) - x[:, :3]).square()

    model = net(lambda s, x: error(s, x).mean() if own else error(s, x))
    loss = "model" if own else lambda out, labels: out.mean() + (labels is not None)
    expected = oracle.enumerated_readiness(model, lambda rows: error(model, X[rows]).mean(), 6, 2)
    assert tr.readiness(model, data, loss, 2).to_dict() == pytest.approx(expected)
    with open_problem(model, data, loss) as problem:
        assert not problem.labelled


def surrogate(outputs, labels):
    chosen = outputs.log_softmax(1).gather(1, labels[0][:, None])[:, 0]
    return -(labels[1] * (chosen - labels[2]).exp()).mean()


def normalising(outputs, labels):
    return surrogate(outputs, (labels[0], (labels[1] - labels[1].mean()) / (labels[1].std() + 1e-8), labels[2]))


def policy_task(advantages):
    model, inputs, actions = net(plain).float(), torch.randn(len(advantages), 4), torch.randint(3, (len(advantages),))
    before = model(inputs).log_softmax(1).gather(1, actions[:, None])[:, 0].detach()
    return model, (inputs, (actions, advantages, before))


@pytest.mark.parametrize("shift", [-1e-7, 0, 1e-7, -0.3, 0.3])
def test_a_signed_loss_has_a_reliability_and_nothing_relative(shift):
    model, data = policy_task(torch.linspace(-1, 1, 12) + shift)
    found = tr.diagnose(model, data, surrogate, 2, lr=0.01, steps=1)
    for name in ("readiness", "strength", "forecast"):
        assert math.isnan(found[name])
        assert "no meaningful zero" in found.details[name].description
    assert {"loss", "effective_rank", "entk_rank", "smoothness", "best_lr"} <= found.to_dict().keys()

    def shifted(rows):
        return surrogate(model(data[0][rows]), [each[rows] for each in data[1]]) + 10

    assert found.details["reliability"].method == "exact"
    assert found["reliability"] == pytest.approx(
        oracle.enumerated_readiness(model, shifted, 12, 2)["reliability"], 1e-4
    )
    gains = tr.k_step_gain(model, data, surrogate, 1, 0.01, None)
    assert math.isnan(gains[1].mean)
    assert gains.to_dict() == {
        "fall_1": pytest.approx(
            0.01 * oracle.flat_gradient(shifted(list(range(12))), model).square().sum().item(), rel=0.05
        ),
        "gain_1_diverged": 0,
    }


@pytest.mark.parametrize("loss", [surrogate, normalising])
@pytest.mark.parametrize("rewarded", [1, 333, 998])
def test_one_reward_among_many_examples(loss, rewarded):
    model, data = policy_task(F.one_hot(torch.tensor(rewarded), 1000) - 0.001 - 1e-9)
    assert tr.readiness(model, data, loss, batches=2).to_dict().keys() == {"loss", "reliability"}
    assert math.isnan(tr.k_step_gain(model, data, loss, 1, 0.1, None)[1].mean)


def test_a_likelihood_of_raw_scores_is_signed():
    model = net(plain)
    model.b.bias.data = torch.tensor([-3.0, -3.0, 2.0]).double()
    found = tr.readiness(model, (X, Y), lambda f, y: F.nll_loss(f, y))
    assert (found.loss > 0, math.isnan(found.readiness)) == (True, True)


def test_a_loss_that_is_merely_small_is_not_signed():
    model = net(plain)
    found = tr.readiness(model, (X, model(X).detach() + 1e-7), lambda f, y: (f - y).square().mean())
    assert found.readiness > 0


@pytest.mark.parametrize(
    "pool",
    [nn.MaxPool2d(2), nn.MaxPool2d(3), nn.MaxPool2d(3, 2), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d((2, 3))],
)
def test_max_pooling_gives_torchs_numbers_with_and_without_gradients(pool):
    torch.manual_seed(0)
    images = torch.randn(6, 1, 7, 9).double()
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU(), pool, nn.Flatten(), nn.LazyLinear(3)).double()
    model(images)

    def loss_of_rows(each, rows):
        return F.cross_entropy(each(images[list(rows)]), Y[list(rows)])

    assert_measured_rightly(model, (images, Y), "cross_entropy", loss_of_rows, 6)
