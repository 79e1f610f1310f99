"""Each remedy, on a torch model and on the engine, against its slow version."""

import copy
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from tests.numerics.engine.oracle import as_vectors, build_module, join
from tests.numerics.remedies.cases import (
    ON_UNITS,
    ON_WEIGHTS,
    assert_same,
    batch,
    each_of,
    perceptron,
    started,
    train,
)
from tests.numerics.remedies.slow import slow_version
from tests.numerics.testbeds.small import small_setup
from trainability import remedies
from trainability.numerics.perceptrons import random_layers
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.seeds import Purpose, generator
from trainability.numerics.training.continual import train_runs

OPTIMIZERS = {"sgd": torch.optim.SGD, "momentum": partial(torch.optim.SGD, momentum=0.9), "adam": torch.optim.Adam}


def on_the_engine(setup, runs, remedy):
    return train_runs(setup.trainer, setup.settings, runs, remedy)


def torch_sources(model):
    """The same random numbers that a remedy with seed 0 draws."""
    random = np.random.default_rng(0)

    def fresh():
        twin = copy.deepcopy(model)
        torch.manual_seed(int(random.integers(2**62)))
        for layer in twin[::2]:
            layer.reset_parameters()
        return twin.state_dict()

    def fresh_head():
        head = copy.deepcopy(model[4])
        torch.manual_seed(int(random.integers(2**62)))
        head.reset_parameters()
        return head.state_dict(prefix="4.")

    def noise(like):
        return torch.empty_like(like).normal_(generator=torch.Generator().manual_seed(int(random.integers(2**62))))

    def draw(inputs, count):
        return torch.tensor(random.uniform(-1, 1, (count, inputs)) * (6 / inputs) ** 0.5)

    return draw, fresh, fresh_head, noise


@each_of(ON_WEIGHTS + ON_UNITS)
@pytest.mark.parametrize(("optimizer", "activation"), [("sgd", nn.ELU), ("momentum", nn.ReLU), ("adam", nn.ReLU)])
def test_on_a_torch_model(remedy, optimizer, activation):
    if isinstance(remedy, remedies.UPGD):
        optimizer = "sgd"  # The paper's rule has no other.
    bias = -0.5 if isinstance(remedy, remedies.Spectral) else -20  # The fourth power of that would diverge.
    model, own, attached = started(remedy, perceptron(activation, bias), OPTIMIZERS[optimizer])
    train(model, own, attached, range(76))
    twin = perceptron(activation, bias)
    draw, fresh, fresh_head, noise = torch_sources(twin)
    fresh = fresh_head if isinstance(remedy, remedies.ResetHead) else fresh
    slow = slow_version(remedy, twin, OPTIMIZERS[optimizer](twin.parameters(), lr=0.01), draw, fresh, noise)
    for step in range(76):
        inputs, targets = batch(step)
        slow.step(inputs, partial(nn.functional.mse_loss, target=targets))
        if step % 25 == 24:
            slow.end_task()
    assert_same(model, twin, 1e-7)
    assert sum(attached.resets.values()) == slow.resets
    assert bool(slow.resets) == bool(remedy.reads)


def test_the_spectral_gradient_is_exact_once_the_iteration_has_settled():
    model, optimizer, _ = started(remedies.Spectral(0.3), optimizer=lambda weights, lr: torch.optim.SGD(weights, 0))
    for _ in range(300):
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
    terms = [(torch.linalg.svdvals(each.weight)[0] ** 2 - 1) ** 2 + each.bias.norm() ** 4 for each in model[::2]]
    exact = torch.autograd.grad(0.3 * sum(terms), list(model.parameters()))
    torch.testing.assert_close([weight.grad for weight in model.parameters()], list(exact))


@each_of([each for each in ON_WEIGHTS + ON_UNITS if each.on_engine])
@pytest.mark.parametrize(
    ("testbed", "optimizer", "activation"),
    [("scr", "adam", "relu"), ("scr", "sgd", "silu"), ("pmnist", "adam", "relu"), ("pmnist", "sgd", "relu")],
)
def test_on_the_engine(remedy, testbed, optimizer, activation):
    patient = isinstance(remedy, remedies.SelfNormalizedResets)
    sizes = {"train_tasks": 4 if patient else 2, "train_examples": 110 if patient else 45, "checkpoint_every": 1}
    setup = small_setup(testbed, optimizer=optimizer, activation=activation, train_lr=0.003, **sizes)
    network, random = setup.trainer.network, generator(0, Purpose.REMEDY, 1)
    run = on_the_engine(setup, [0, 1][-setup.trainer.runs_per_job :], remedy)[-1]

    def draw(inputs, count):
        return torch.tensor(random.uniform(-1, 1, (inputs + 1, count))[:-1].T * (6 / inputs) ** 0.5)

    def fresh():
        return build_module(network, join(random_layers(network, "kaiming", [random]))[0]).double().state_dict()

    twin, last = (build_module(network, each).double() for each in as_vectors(run.checkpoints)[[0, -1]])
    slow = slow_version(remedy, twin, OPTIMIZERS[optimizer](twin.parameters(), lr=0.003), draw, fresh)
    loss = nn.functional.mse_loss if testbed == "scr" else nn.functional.cross_entropy
    for age, task in enumerate(islice(setup.stream.training_tasks([1]), sizes["train_tasks"])):
        if age:
            slow.end_task()
        for inputs, targets in zip(*(torch.tensor(part[task.picks[0]]).double() for part in task.table), strict=True):
            slow.step(inputs[None], partial(loss, target=targets[None]))
    assert_same(last, twin, 1e-4)
    assert bool(slow.resets) == bool(remedy.reads)


def test_a_remedy_between_tasks_leaves_the_engines_rounding_alone():
    setup = small_setup("pmnist")
    idle, plain = (on_the_engine(setup, [0], each)[0] for each in (remedies.ShrinkPerturb(1, 0), remedies.Remedy()))
    np.testing.assert_equal(idle.checkpoints.model, plain.checkpoints.model)


@each_of(ON_UNITS)
def test_a_run_on_the_engine_does_not_depend_on_those_beside_it(remedy):
    setup = small_setup("scr", train_examples=150)
    together, alone = on_the_engine(setup, range(5), remedy)[3], on_the_engine(setup, [3], remedy)[0]
    np.testing.assert_equal(vars(together.checkpoints), vars(alone.checkpoints))


@pytest.mark.parametrize("name", list(REMEDIES)[1:])
def test_each_has_a_grid_that_holds_its_default_and_options_of_its_own(name):
    kind = REMEDIES[name]
    assert getattr(remedies, kind.__name__) is kind
    assert kind.grid
    for setting, values in kind.grid.items():
        assert kind() in [kind(**{setting: value}) for value in values]
    others = {option for each in REMEDIES.values() if each is not kind for option in each.options()}
    assert not others & set(kind.options())
    assert sorted(kind.options().values()) == sorted(kind.model_fields)
