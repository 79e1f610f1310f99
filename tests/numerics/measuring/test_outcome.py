import numpy as np
import pytest
import torch

from tests.numerics.testbeds.small import small_setup, trained
from trainability.numerics.generators import Purpose, generator
from trainability.numerics.measuring.outcome import OUTCOME_COLUMNS
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.testbeds.tasks import held_out_arrays

CASES = {
    "scr": ("scr", {}),
    "scr with dead units, in more than one group": (
        "scr",
        {"train_lr": 0.05, "train_tasks": 10, "checkpoint_every": 1},
    ),
    "scr by sgd": ("scr", {"optimizer": "sgd", "train_lr": 0.003}),
    "scr, tanh": ("scr", {"activation": "tanh"}),
    "scr, wide": ("scr", {"widths": (50, 50), "train_lr": 0.001}),
    "pmnist": ("pmnist", {"train_lr": 0.003}),
    "pmnist, narrow": ("pmnist", {"widths": (6,)}),
}


def checkpoints_and_task(setup):
    """Each checkpoint as a float64 model, and the first held-out task."""
    checkpoints = trained(setup).checkpoints
    inputs, labels = map(torch.from_numpy, held_out_arrays(setup.stream, 0, 0))
    models = [setup.trainer.module(checkpoint).double() for checkpoint in checkpoints]
    return checkpoints, models, inputs.double(), labels.double() if labels.is_floating_point() else labels


def plain_loop(model, inputs, labels, loss, optimizer):
    losses = []
    for x, y in zip(inputs[:, None], labels[:, None], strict=True):
        optimizer.zero_grad()
        losses.append(loss(model(x), y))
        losses[-1].backward()
        optimizer.step()
    return np.array([each.item() for each in losses])


@pytest.mark.parametrize("case", CASES)
def test_the_outcome_is_that_of_a_plain_float64_loop(case):
    setup = small_setup(CASES[case][0], measure=("outcome",), held_out_examples=40, **CASES[case][1])
    settings, (checkpoints, _, inputs, labels) = setup.settings, checkpoints_and_task(setup)
    cells = setup.measurer.measure(0, 0, checkpoints).cells
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[settings.optimizer]

    def curve(index, order):
        model = setup.trainer.module(checkpoints[index]).double()
        optimizer = kind(model.parameters(), lr=settings.train_lr)
        return plain_loop(model, inputs[order], labels[order], NamedLoss(setup.stream.loss), optimizer)

    for index in (0, -1):
        first, again = (
            curve(index, np.arange(40)),
            curve(index, generator(0, Purpose.REPEATED_OUTCOME, 0, 0).permutation(40)),
        )
        expected = first.mean(), first[20:].mean(), again.mean(), again[20:].mean(), -first[:4].mean()
        assert [cells[name][index] for name in OUTCOME_COLUMNS] == pytest.approx(expected, rel=2e-4)


def test_only_the_first_tasks_are_repeated():
    setup = small_setup("scr", repeated_tasks=2)
    cells = [setup.measurer.measure(0, task, trained(setup).checkpoints).cells for task in range(3)]
    assert [np.isfinite(each["outcome_loss_repeat"]).all() for each in cells] == [True, True, False]
    assert np.isfinite(cells[2]["outcome_loss"]).all()


@pytest.mark.parametrize("through_torch", [False, True])
def test_learning_that_diverges_has_the_worst_outcome(through_torch):
    checkpoints = trained(small_setup("scr")).checkpoints.take([0])
    measurer = small_setup("scr", optimizer="sgd", train_lr=1e6, activation="leaky_relu", measure=("outcome",)).measurer
    cells = (measurer.through_torch("cpu") if through_torch else measurer).measure(0, 0, checkpoints).cells
    assert (cells["outcome_loss"][0], cells["outcome_late_loss"][0]) == (np.inf, np.inf)


def test_a_network_whose_last_layer_is_dead_learns_only_its_bias():
    setup = small_setup("scr", measure=("outcome",))
    checkpoints, _, inputs, labels = checkpoints_and_task(setup)
    checkpoints.model["2.bias"][1] = -100
    model = setup.trainer.module(checkpoints[1]).double()
    losses = plain_loop(model, inputs, labels, NamedLoss("mse"), torch.optim.Adam(model.parameters(), lr=0.01))
    assert setup.measurer.measure(0, 0, checkpoints).cells["outcome_loss"][1] == pytest.approx(losses.mean(), rel=1e-5)
