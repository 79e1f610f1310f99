"""Each remedy, on a torch model and on the engine, against its slow version."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from tests.numerics.engine.oracle import as_vectors, build_module, join
from tests.numerics.remedies.cases import (
    ALL,
    ON_UNITS,
    ON_UNITS_BY_WEIGHTS,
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


def with_halved_targets(remedy, learner, start=remedies.Spectral.start):
    state = start(remedy, learner)
    return state | {"targets": {name: each / 2 for name, each in state["targets"].items()}}


def torch_sources(model):
    """The same random numbers that a remedy with seed 0 draws."""
    random, initial = np.random.default_rng(0), {name: each.clone() for name, each in model.state_dict().items()}

    def generator():
        return torch.Generator().manual_seed(int(random.integers(2**62)))

    def bound(name):
        return (3 * initial[name].square().mean().item()) ** 0.5

    def drawn(weight):
        mean, spread = weight.mean().item(), weight.std(correction=0).item()
        if abs(mean) < 4 * spread / weight.numel() ** 0.5:
            mean, spread = 0, weight.square().mean().sqrt().item()
        return torch.empty_like(weight).uniform_(mean - 3**0.5 * spread, mean + 3**0.5 * spread, generator=generator())

    def fresh(names):
        return {name: drawn(initial[name]) for name in names}

    def noise(like):
        return torch.empty_like(like).normal_(generator=generator())

    def draw(depth, count):
        return torch.tensor(random.uniform(-1, 1, (count, model[2 * depth].in_features)) * bound(f"{2 * depth}.weight"))

    return draw, fresh, noise


@each_of(ALL)
@pytest.mark.parametrize(("optimizer", "activation"), [("sgd", nn.ELU), ("momentum", nn.ReLU), ("adam", nn.ReLU)])
def test_on_a_torch_model(remedy, optimizer, activation):
    if isinstance(remedy, remedies.UPGD):
        optimizer = "sgd"  # The paper's rule has no other.
    model, own, attached = started(remedy, perceptron(activation), OPTIMIZERS[optimizer])
    train(model, own, attached, range(76))
    twin = perceptron(activation)
    slow = slow_version(remedy, twin, OPTIMIZERS[optimizer](twin.parameters(), lr=0.01), *torch_sources(twin))
    for step in range(76):
        inputs, targets = batch(step)
        slow.step(inputs, partial(nn.functional.mse_loss, target=targets))
        if step % 25 == 24:
            slow.end_task()
    assert_same(model, twin, 1e-7)
    assert sum(attached.resets.values()) == slow.resets
    assert bool(slow.resets) == bool(remedy.reads)


def test_the_spectral_gradient_is_exact_once_the_iteration_has_settled():
    model = perceptron(bias=-0.4)
    _, optimizer, _ = started(remedies.Spectral(0.3), model, lambda weights, lr: torch.optim.SGD(weights, 0))
    for _ in range(300):
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
    terms = [(torch.linalg.svdvals(each.weight)[0] ** 2 - 1) ** 2 + each.bias.norm() ** 4 for each in model[::2]]
    exact = torch.autograd.grad(0.3 * sum(terms), list(model.parameters()))
    torch.testing.assert_close([weight.grad for weight in model.parameters()], list(exact))


@each_of(ALL)
@pytest.mark.parametrize(
    ("testbed", "optimizer", "activation", "batch_size"),
    [
        ("scr", "adam", "relu", 1),
        ("scr", "sgd", "silu", 1),
        ("pmnist", "adam", "relu", 1),
        ("pmnist", "sgd", "relu", 1),
        ("scr", "sgd", "silu", 2),
        ("pmnist", "adam", "relu", 4),
    ],
)
def test_on_the_engine(remedy, testbed, optimizer, activation, batch_size, monkeypatch):
    # At its targets, Spectral's gradient is only rounding, of which Adam makes a whole step for a silent unit.
    starts_off_target = isinstance(remedy, remedies.Spectral) and optimizer == "adam"
    if starts_off_target:
        monkeypatch.setattr(remedies.Spectral, "start", with_halved_targets)
    if isinstance(remedy, remedies.UPGD):
        optimizer = "sgd"
    patient = isinstance(remedy, remedies.SelfNormalizedResets)
    examples = 110 if patient else 45 * batch_size + batch_size // 2
    sizes = {"train_tasks": 4 if patient else 2, "train_examples": examples, "train_batch_size": batch_size}
    setup = small_setup(
        testbed, optimizer=optimizer, activation=activation, train_lr=0.003, checkpoint_every=1, **sizes
    )
    network, random = setup.trainer.network, generator(0, Purpose.REMEDY, 1)
    run = on_the_engine(setup, [0, 1][-setup.trainer.runs_per_job :], remedy)[-1]

    def draw(depth, count):
        inputs = network.sizes[depth]
        return torch.tensor(random.uniform(-1, 1, (inputs + 1, count))[:-1].T * (6 / inputs) ** 0.5)

    def fresh(names):
        return build_module(network, join(random_layers(network, "kaiming", [random]))[0]).double().state_dict()

    def noise(like):
        own = torch.Generator().manual_seed(int(random.integers(2**62)))
        return torch.randn(like.shape, generator=own).double()

    twin, last = (build_module(network, each).double() for each in as_vectors(run.checkpoints)[[0, -1]])
    stepper = OPTIMIZERS[optimizer](twin.parameters(), lr=0.003)
    slow = slow_version(remedy, twin, stepper, draw, fresh, noise, is_default=False, negates=False)
    if starts_off_target:
        slow.targets = [(sigma / 2, bias / 2) for sigma, bias in slow.targets]
    loss = nn.functional.mse_loss if testbed == "scr" else nn.functional.cross_entropy
    for age, task in enumerate(islice(setup.stream.training_tasks([1]), sizes["train_tasks"])):
        if age:
            slow.end_task()
        parts = [torch.tensor(part[task.picks[0]]).double().split(batch_size) for part in task.table]
        losses = [
            loss(slow.step(inputs, partial(loss, target=targets)), targets)
            for inputs, targets in zip(*parts, strict=True)
            if len(inputs) == batch_size
        ]
        assert run.online["loss"][age] == pytest.approx(np.mean(losses), rel=1e-4)
    assert_same(last, twin, 1e-4)
    assert bool(slow.resets) == bool(remedy.reads)


def test_a_remedy_between_tasks_leaves_the_engines_rounding_alone():
    setup = small_setup("pmnist")
    idle, plain = (on_the_engine(setup, [0], each)[0] for each in (remedies.ShrinkPerturb(1, 0), remedies.Remedy()))
    np.testing.assert_equal(idle.checkpoints.model, plain.checkpoints.model)


@each_of([*ON_UNITS, *ON_UNITS_BY_WEIGHTS, remedies.WeightClipping(0.9), remedies.UPGD()])
@pytest.mark.parametrize("batch_size", [1, 9])
def test_a_run_on_the_engine_does_not_depend_on_those_beside_it(remedy, batch_size):
    setup = small_setup("scr", train_examples=150, train_batch_size=batch_size)
    together, alone = on_the_engine(setup, range(5), remedy)[3], on_the_engine(setup, [3], remedy)[0]
    np.testing.assert_equal(vars(together.checkpoints), vars(alone.checkpoints))


@pytest.mark.parametrize("name", list(REMEDIES)[1:])
def test_each_has_a_grid_that_holds_its_default_and_its_published_settings_and_options_of_its_own(name):
    kind = REMEDIES[name]
    assert getattr(remedies, kind.__name__) is kind
    assert kind.grid
    for setting, values in kind.grid.items():
        assert kind() in [kind(**{setting: value}) for value in values]
    for settings in kind.published:
        assert all(value in kind.grid[setting] for setting, value in settings.items())
    others = {option for each in REMEDIES.values() if each is not kind for option in each.options()}
    assert not others & set(kind.options())
    assert sorted(kind.options().values()) == sorted(kind.model_fields)
