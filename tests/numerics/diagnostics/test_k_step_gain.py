import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import ZOO, N, Net
from trainability.numerics.seeds import draw_batches


def problem(name="mlp"):
    model, inputs, labels = ZOO[name]()
    return model.double(), (inputs.double(), labels)


def assert_matches(found, model, data, loss, make_optimizer, train=False):
    expected = oracle.gains(model, *data, loss, draw_batches(N, 4, 3, 3, 0), (1, 3), make_optimizer, train)
    np.testing.assert_allclose(np.stack([found[1].values, found[3].values], 1), expected, rtol=1e-7)
    assert found[3].mean == pytest.approx(expected[:, 1].mean())
    assert found[3].stderr == pytest.approx(expected[:, 1].std(ddof=1) / 2)


gain = partial(tr.k_step_gain, steps=(3, 1), batch_size=3, rollouts=4)


class Normalised(optim.SGD):
    """Not elementwise, so a stack of rollouts would share one norm."""

    def step(self):
        nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.01)
        super().step()


@pytest.mark.parametrize(
    "kind", [optim.Adam, partial(optim.SGD, momentum=0.9, weight_decay=0.1), optim.Adagrad, Normalised]
)
def test_the_users_optimiser(kind):
    model, data = problem()
    for found in (
        gain(model, data, "cross_entropy", lr=0.05, optimizer=kind),
        gain(model, data, "cross_entropy", optimizer=lambda weights: kind(weights, lr=0.05)),
    ):
        assert_matches(found, model, data, F.cross_entropy, lambda net: kind(net.parameters(), lr=0.05))


def test_a_live_optimiser_goes_on_from_its_state_and_keeps_it():
    def make(net):
        return optim.AdamW([{"params": net[0].parameters(), "lr": 0.1}, {"params": net[4].parameters()}], 0.02)

    model, data = problem()
    live = make(model)
    optim.lr_scheduler.StepLR(live, 10)
    F.cross_entropy(model(data[0]), data[1]).backward()
    live.step()
    state = copy.deepcopy(live.state_dict())

    def resumed(net):
        optimizer = make(net)
        optimizer.load_state_dict(copy.deepcopy(state))
        return optimizer

    assert_matches(gain(model, data, "cross_entropy", optimizer=live), model, data, F.cross_entropy, resumed)
    torch.testing.assert_close(live.state_dict()["state"], state["state"], rtol=0, atol=0)
    assert_matches(
        gain(model, data, "cross_entropy", optimizer=lambda _: make(model)), model, data, F.cross_entropy, make
    )
    assert_matches(gain(model, data, "cross_entropy", optimizer=lambda _: live), model, data, F.cross_entropy, resumed)
    torch.testing.assert_close(live.state_dict()["state"], state["state"], rtol=0, atol=0)
    other = make(problem()[0])
    for foreign in (other, lambda _: other):
        with pytest.raises(ValueError, match="model's parameters"):
            gain(model, data, "cross_entropy", optimizer=foreign)


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(torch.tensor([1.0, 5, 2]).double()), lambda f, y: F.cross_entropy(f, y).sqrt()]
)
def test_each_rollout_has_its_own_batch_loss(loss):
    model, data = problem()
    assert_matches(gain(model, data, loss, lr=0.1), model, data, loss, lambda net: optim.SGD(net.parameters(), 0.1))


def test_batch_statistics_in_train_mode():
    model, data = problem()
    model.insert(1, nn.BatchNorm1d(8).double())
    found = gain(model, data, "cross_entropy", lr=0.1, train=True)
    assert_matches(found, model, data, F.cross_entropy, lambda net: optim.SGD(net.parameters(), 0.1), train=True)


def test_full_batch_descent_on_a_quadratic():
    model = nn.Linear(4, 1, bias=False).double()
    found = tr.k_step_gain(model, (torch.eye(4), torch.arange(4.0)), "mse", (1, 10), lr=0.5, batch_size=None)
    assert found.to_dict() == pytest.approx(
        {
            f"gain_{k}{suffix}": 0 if suffix else 1 - 0.75 ** (2 * k)
            for k in (1, 10)
            for suffix in ("", "_stderr", "_diverged")
        }
    )


@pytest.mark.parametrize(
    "options", [{}, {"train": True}, {"train": True, "batch_size": None}, {"optimizer": optim.AdamW}]
)
def test_no_step_is_exactly_no_gain(options):
    model, inputs, labels = ZOO["in_place"]()
    found = gain(model, (inputs, labels), "cross_entropy", lr=0, **options)
    assert set(found.to_dict().values()) == {0.0}


def test_dropout_masks_cancel_in_a_tiny_gain():
    model, data = problem("in_place")
    assert 0 < abs(gain(model, data, "cross_entropy", lr=1e-8, train=True)[3].mean) < 1e-6


@pytest.mark.parametrize("loss", ["mse", lambda f, y: F.mse_loss(f, y)])
def test_a_diverged_rollout_is_reported(loss):
    model, inputs = nn.Linear(1, 1), torch.tensor([[1e9]] + [[0.1]] * 9)
    found = tr.k_step_gain(model, (inputs, torch.ones(10)), loss, (1, 12), lr=0.1, batch_size=1, rollouts=16)[12]
    draws = (draw_batches(10, 16, 12, 1, 0) == 0).sum((1, 2))
    assert np.isneginf(found.values[draws > 1]).all() and np.isfinite(found.values[draws == 0]).all()
    assert 0 < found.diverged == np.isneginf(found.values).sum() < len(found.values) == 16
    assert found.mean == -math.inf and math.isnan(found.stderr)


def test_more_steps_or_rollouts_leave_the_earlier_ones():
    model, data = problem()
    few, many = gain(model, data, "cross_entropy"), gain(model, data, "cross_entropy", steps=(3, 5), rollouts=6)
    np.testing.assert_allclose(few[3].values, many[3].values[:4], rtol=1e-9)
    assert gain(model, data, "cross_entropy", seed=1)[3].mean != few[3].mean


def test_one_rollout_has_no_standard_error():
    assert math.isnan(gain(*problem(), "cross_entropy", rollouts=1)[1].stderr)


@pytest.mark.parametrize(
    "bad",
    [
        {"steps": 0},
        {"steps": ()},
        {"steps": 1.5},
        {"lr": -1},
        {"lr": math.nan},
        {"batch_size": 0},
        {"rollouts": 0},
        {"seed": -1},
        {"steps": 10**9},
        {"optimizer": "adan"},
        {"optimizer": 3},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        gain(*problem(), "cross_entropy", **bad)


@pytest.mark.parametrize("measure", [tr.k_step_gain, tr.forecast])
def test_two_parameters_over_one_memory_are_refused_on_every_route(measure):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))
    model[0].bias = nn.Parameter(model[0].weight.data[1])
    with pytest.raises(ValueError, match="same memory"):
        measure(model, (torch.randn(9, 4), torch.randn(9)), "mse")


def test_sparse_adam_is_refused_by_name():
    with pytest.raises(TypeError, match="SparseAdam cannot be followed"):
        gain(*problem(), "cross_entropy", optimizer=optim.SparseAdam)


def test_every_route_takes_the_same_steps():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(20, 5), nn.ReLU(), nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 1))
    data, values = (torch.randn(50, 20), torch.randn(50)), []
    for route in "engine", "perceptron", "vmap", "loop":
        with tr.force(route=route):
            found = gain(model, data, "mse", lr=0.05)
            assert gain(model, data, "mse", lr=0)[3].mean == 0
        assert found.route.name == route
        values.append(found[3].values)
    np.testing.assert_allclose(values, [values[-1]] * 4, atol=1e-6)


def test_a_weight_that_a_batch_does_not_use_has_a_gradient_of_zero():
    """So momentum goes on moving an expert to which the batch routes nothing."""

    def skipping(self, x):
        return self.a(x) if x[0, 0] > 0 else self.b(x)

    def multiplying(self, x):
        return self.a(x) * (x[0, 0] > 0) + self.b(x) * (x[0, 0] < 0)

    experts = {name: nn.Linear(1, 1).double() for name in "ab"}
    data, momentum = (torch.tensor([[1.0], [-1.0]] * 4), torch.arange(8.0)), partial(optim.SGD, momentum=0.9)
    found, expected = (
        tr.k_step_gain(Net(forward, **experts), data, "mse", 6, 0.05, 1, 4, optimizer=momentum)[6].values
        for forward in (skipping, multiplying)
    )
    np.testing.assert_allclose(found, expected)
