import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import trainability as tr
from tests.numerics.testbeds.small import small_setup, trained
from trainability.numerics.diagnostics.perceptron_stack import PerceptronStack
from trainability.numerics.diagnostics.probe import probe_plan
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.testbeds.tasks import TaskData, held_out_arrays


def slow_probe(model, inputs, labels, loss, kind, lr, batch_size, enlargement):
    """The rule as the manual states it, on examples in the order that they are learnt in."""
    model, size = copy.deepcopy(model), batch_size * enlargement
    steps, online = len(inputs) // 10 // size, []
    betas = {"betas": (max(0.5, 0.9**enlargement), 0.999)} if kind is torch.optim.Adam else {}
    optimizer = kind(model.parameters(), **betas)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(enlargement, 2 * enlargement**0.5) * min(1, 2 - 2 * step / steps)
        optimizer.zero_grad()
        rows = slice(step * size, (step + 1) * size)
        online.append(loss(model(inputs[rows]), labels[rows]))
        online[-1].backward()
        optimizer.step()
    final = loss(model.eval()(inputs[: steps * size]), labels[: steps * size])
    return -(0.1 * torch.stack(online).mean() + 0.9 * final).item()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("scr", {"train_lr": 0.002}),
        ("scr", {"train_lr": 0.001, "optimizer": "sgd", "activation": "tanh"}),
        ("scr", {"train_lr": 0.0003, "widths": (50, 50)}),
        ("pmnist", {"train_lr": 0.001}),
        ("pmnist", {"train_lr": 0.003, "optimizer": "sgd"}),
    ],
)
def test_the_engine_follows_the_rule(name, changes):
    setup = small_setup(name, measure=("probe",), **changes)
    checkpoints, (table, picks) = trained(setup).checkpoints.take([0, 2]), setup.stream.held_out_task(0, 0)
    rows = np.random.default_rng(0).integers(len(picks), size=4400)
    engine, held_out = setup.trainer, TaskData(table, picks[rows])
    found = PerceptronStack(engine.network, checkpoints, held_out, engine.optimizer, 2, exact_hessian=False).probe()
    inputs, labels = (torch.from_numpy(part[rows]) for part in held_out_arrays(setup.stream, 0, 0))
    data = inputs.double(), labels.double() if name == "scr" else labels, NamedLoss(setup.stream.loss)
    kind = torch.optim.SGD if "optimizer" in changes else torch.optim.Adam
    models = [setup.trainer.module(checkpoint).double() for checkpoint in checkpoints]
    assert found == pytest.approx(
        [slow_probe(each, *data, kind, changes["train_lr"], 1, 7) for each in models], rel=1e-3
    )


def convolutional_case(examples):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(1, 4, 3, bias=False), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    inputs = torch.randn(examples, 1, 6, dtype=torch.float64)
    return model.double(), inputs, (inputs[:, 0, 2] > 0).long()


@pytest.mark.parametrize("given", ["nothing", "class", "live"])
def test_diagnose_follows_the_rule_in_train_mode_and_leaves_no_trace(given):
    model, inputs, labels = convolutional_case(3000)
    live, before = torch.optim.SGD(model.parameters(), lr=0.02), copy.deepcopy(model.state_dict())
    options = {"nothing": {}, "class": {"optimizer": torch.optim.SGD, "lr": 0.02}, "live": {"optimizer": live}}[given]
    found = tr.diagnose(model, (inputs, labels), "cross_entropy", 2, diagnostics="probe", **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert live.param_groups[0]["lr"] == 0.02
    order, rule = (
        np.random.default_rng(0).permutation(3000),
        (torch.optim.SGD, 0.02) if options else (torch.optim.Adam, 1e-3),
    )
    expected = slow_probe(model, inputs[order], labels[order], nn.functional.cross_entropy, *rule, 2, 3)
    assert (found["probe"], found.details["probe"].examples) == (pytest.approx(expected, rel=1e-6), 300)


def test_a_dead_network_has_the_lower_probe():
    model, *data = convolutional_case(3000)
    dead = copy.deepcopy(model)
    dead[1].bias.data.fill_(-50)
    sound, stuck = (tr.diagnose(each, data, "cross_entropy", diagnostics="probe", lr=0.01) for each in (model, dead))
    assert sound["probe"] > -0.5 > -0.65 > stuck["probe"]


@pytest.mark.parametrize("batch_size", [None, 5])
def test_without_a_tenth_to_train_on_it_is_not_measured(batch_size):
    model, *data = convolutional_case(49)
    found = tr.diagnose(model, data, "cross_entropy", batch_size, diagnostics="probe")
    assert math.isnan(found["probe"])
    assert "10 times as many examples" in found.details["probe"].description


@pytest.mark.parametrize("batch_size", [1, 3, 32])
@pytest.mark.parametrize("examples", [320, 999, 10_000, 10**6])
def test_it_trains_once_on_nearly_all_of_a_tenth(examples, batch_size):
    rows = probe_plan(examples, batch_size).batches.ravel()
    assert 0.09 * examples < len(rows) == len(set(rows)) <= examples / 10
