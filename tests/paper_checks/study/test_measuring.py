"""Every column of a study against float64 oracles, on checkpoints that the tests may change."""

import numpy as np
import pytest
import torch
from torch.func import functional_call, grad, jacrev, vmap

import trainability as tr
from tests.numerics.engine.oracle import flat_weights, torch_rollout_losses
from tests.numerics.testbeds.small import measured, small_setup, trained
from trainability.numerics.diagnostics.forecast_estimator import TINY_PARAMETERS
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.quantities import effective_rank, energy_rank
from trainability.numerics.seeds import Purpose, derived_seed, draw_batches, generator
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.paper_checks.study.scores import OUTCOME_COLUMNS
from trainability.paper_checks.study.store import group_of
from trainability.paper_checks.study.torch_measuring import measure_in_torch

CASES = {
    "scr": ("scr", {}),
    "scr with dead units": ("scr", {"train_lr": 0.1}),
    "scr, too wide for a Hessian": ("scr", {"widths": (50, 50), "hessian_examples": 20}),
    "scr with unseen rows": ("scr", {"random_bits": 7, "slow_bits": 2, "widths": (6,)}),
    **{
        f"scr, {activation}": ("scr", {"activation": activation, "widths": (3, 4, 2), "init": "torch"})
        for activation in ("leaky_relu", "tanh", "sigmoid", "gelu", "silu")
    },
    "pmnist": ("pmnist", {"hessian_examples": 20}),
    "pmnist with dead units": ("pmnist", {"train_lr": 0.05}),
    "pmnist, narrow and smooth": ("pmnist", {"widths": (6,), "activation": "tanh"}),
}


@np.errstate(all="ignore")
def in_torch(small, checkpoints, task=0):
    return measure_in_torch(small.setup, small.setup.columns(), 0, task, checkpoints)


def slow_diagnostics(setup, model, inputs, labels, batches):
    """From the definitions, in float64, with every example and every parameter."""
    loss, weights = NamedLoss(setup.stream.loss), torch.tensor(flat_weights(model))
    shapes = {name: weight.shape for name, weight in model.named_parameters()}

    def outputs(vector, x):
        parts = vector.split([shape.numel() for shape in shapes.values()])
        return functional_call(
            model, {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}, x
        )

    def mean_loss(vector, x, y):
        return loss(outputs(vector, x), y)

    gradients = vmap(grad(mean_loss), in_dims=(None, 0, 0))(weights, inputs[:, None], labels[:, None]).numpy()
    value, squared = mean_loss(weights, inputs, labels).item(), np.sum(gradients.mean(axis=0) ** 2)
    second_moment = squared + gradients.var(axis=0).sum() / setup.settings.batch_size
    sampled = np.mean(np.sum(gradients[batches].mean(axis=1) ** 2, axis=1))
    hidden = [model[:end](inputs).detach().numpy() for end in range(2, len(model), 2)]
    activities = [np.abs(layer).mean(axis=0) for layer in hidden]
    found = {
        "loss": value,
        "strength": squared / value,
        "reliability": squared / second_moment,
        "readiness": squared**2 / value / second_moment,
        "readiness_sampled": squared**2 / value / sampled,
        "effective_rank": effective_rank(hidden[-1]),
        "energy_rank": energy_rank(hidden[-1]),
        "active_fraction": np.mean(np.hstack(hidden).any(axis=0)),
        "dormant_fraction": np.mean(np.hstack([layer <= 0.1 * layer.mean() for layer in activities])),
        "weight_norm": weights.norm().item(),
    }
    slopes = [grad(lambda z, end=end: model[end](z).sum())(model[:end](inputs)) for end in range(1, len(model), 2)]
    found["frozen_fraction"] = (torch.cat(slopes, dim=1).abs() < 1e-4).all(dim=0).double().mean().item()
    if setup.stream.loss == "mse":
        jacobian = jacrev(outputs)(weights, inputs)[:, 0]
        found["entk_rank"] = energy_rank(jacobian @ jacobian.T)
    if setup.setup.hessian_method == "exact":
        return found | {"hessian_rank": energy_rank(jacrev(grad(mean_loss))(weights, inputs, labels))}
    chosen = gradients[: setup.settings.hessian_examples]
    return found | {"hessian_rank": energy_rank(chosen @ chosen.T)}


@pytest.mark.parametrize("case", CASES)
def test_every_column_against_float64_torch(case):
    setup = small_setup(CASES[case][0], **CASES[case][1])
    settings, checkpoints = setup.settings, trained(setup, 1).checkpoints
    arrays = setup.setup.measure(run=1, task=2, checkpoints=checkpoints)
    cells = group_of(arrays, "cells")
    inputs, labels = map(torch.from_numpy, held_out_arrays(setup.stream, 1, 2))
    inputs, labels = inputs.double(), labels.double() if setup.stream.loss == "mse" else labels
    for index, checkpoint in enumerate(checkpoints):
        model = setup.trainer.module(checkpoint).double()
        for size, columns in [(None, cells), (10, group_of(arrays, 10))]:
            random = np.random.default_rng(derived_seed(0, Purpose.SAMPLED_READINESS, 1, 2, size or 0))
            batches = random.integers(size or len(inputs), size=(16, 1) if size else (9, 4))
            expected = slow_diagnostics(setup, model, inputs[:size], labels[:size], batches)
            found = {
                name: column[index]
                for name, column in columns.items()
                if not (name[-1].isdigit() or "gain" in name or name in (*OUTCOME_COLUMNS, "probe"))
            }
            assert found == pytest.approx(expected, rel=1e-7 if setup.stream.loss == "mse" else 1e-4)
        plan = draw_batches(len(inputs), 4, 5, 4, derived_seed(0, Purpose.ROLLOUTS, 1, 2)), settings.steps, settings.lr
        losses = torch_rollout_losses(model, inputs, labels, NamedLoss(setup.stream.loss), *plan)
        for k, gains in zip(settings.steps, (1 - losses[:, 1:] / losses[:, :1]).T, strict=True):
            found = [cells[f"gain_{k}{part}"][index] for part in ("", "_stderr", "_half_a", "_half_b", "_diverged")]
            expected = gains.mean(), gains.std(ddof=1) / 2, gains[:2].mean(), gains[2:].mean(), 0
            assert found == pytest.approx(expected, abs=2e-6)
        count = 32 if setup.trainer.network.parameter_count <= TINY_PARAMETERS else 8
        seed = derived_seed(0, Purpose.PLAIN_ROLLOUTS, 1, 2)
        plan = draw_batches(len(inputs), count, settings.steps[-1], settings.batch_size, seed)[:, :1], (1,), settings.lr
        losses = torch_rollout_losses(model, inputs, labels, NamedLoss(setup.stream.loss), *plan)
        assert cells["plain_rollouts_1"][index] == pytest.approx((1 - losses[:, 1] / losses[:, 0]).mean(), abs=2e-6)


@pytest.mark.parametrize("name", ["scr", "pmnist"])
def test_the_torch_route_agrees_with_the_engine(name):
    setup = small_setup(name, repeated_tasks=2)
    checkpoints = trained(setup).checkpoints
    checkpoints.model["0.weight"][1, 0, 3] = np.nan
    engine, general = setup.setup.measure(run=0, task=1, checkpoints=checkpoints), in_torch(setup, checkpoints, task=1)
    assert engine.keys() == general.keys()
    for column in engine:
        np.testing.assert_allclose(engine[column], general[column], rtol=1e-4, atol=2e-6, err_msg=column)


def test_an_unusable_device_is_named(tmp_path):
    with pytest.raises(ValueError, match="'cuda:99' cannot be used"):
        tr.bench("scr", out=tmp_path, device="cuda:99")


@pytest.mark.parametrize("name", ["scr", "pmnist"])
def test_a_checkpoint_measures_the_same_alone(name):
    setup = small_setup(name)
    checkpoints = trained(setup).checkpoints
    together, alone = measured(setup, checkpoints), measured(setup, checkpoints.take([1]))
    assert all(alone[column][0] == values[1] for column, values in together.items())


@pytest.mark.parametrize("name", ["scr", "pmnist"])
@pytest.mark.parametrize("fault", [np.nan, -np.inf])
def test_a_diverged_checkpoint_gets_no_numbers(name, fault):
    setup = small_setup(name)
    checkpoints = trained(setup).checkpoints
    checkpoints.model["0.bias"][1, 0] = fault
    cells = measured(setup, checkpoints)
    for column, values in cells.items():
        assert np.isfinite(values[[0, 2]]).all()
        assert np.isnan(values[1]), column


def test_diverged_rollouts_are_counted():
    setup = small_setup("scr", lr=1e4, steps=(30,))
    cells = measured(setup, trained(setup).checkpoints)
    assert (cells["gain_30"] == -np.inf).all()
    assert (cells["gain_30_diverged"] == setup.settings.rollouts).all()


@pytest.mark.parametrize("name", ["scr", "pmnist"])
@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
def test_a_planted_frozen_unit_is_counted(name, activation):
    setup = small_setup(name, activation=activation, widths=(50, 50))
    checkpoints = trained(setup).checkpoints.take([0])
    for weights in checkpoints.model.values():
        weights[:] = 0.01
    checkpoints.model["2.bias"][0, :3] = -30
    assert measured(setup, checkpoints)["frozen_fraction"] == 0.03


def test_one_living_unit_has_rank_exactly_one():
    setup = small_setup("scr", widths=(3,))
    checkpoints = trained(setup).checkpoints
    checkpoints.model["0.bias"][0] = 0.3, 0.7, 1.1
    checkpoints.model["0.weight"][0] = 0
    assert measured(setup, checkpoints)["effective_rank"][0] == 1


def test_large_batches_are_no_burden_where_rows_are_few():
    setup = small_setup("scr", batch_size=4096, sampled_batches=128)
    cells = measured(setup, trained(setup).checkpoints)
    np.testing.assert_allclose(cells["readiness_sampled"], cells["readiness"], rtol=0.05)


OUTCOME_CASES = {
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


@pytest.mark.parametrize("case", OUTCOME_CASES)
def test_the_outcome_is_that_of_a_plain_float64_loop(case):
    setup = small_setup(OUTCOME_CASES[case][0], measure=("outcome",), held_out_examples=40, **OUTCOME_CASES[case][1])
    settings, (checkpoints, _, inputs, labels) = setup.settings, checkpoints_and_task(setup)
    cells = measured(setup, checkpoints)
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
    cells = [measured(setup, trained(setup).checkpoints, task=task) for task in range(3)]
    assert [np.isfinite(each["outcome_loss_repeat"]).all() for each in cells] == [True, True, False]
    assert np.isfinite(cells[2]["outcome_loss"]).all()


@pytest.mark.parametrize("through_torch", [False, True])
def test_learning_that_diverges_has_the_worst_outcome(through_torch):
    checkpoints = trained(small_setup("scr")).checkpoints.take([0])
    setup = small_setup("scr", optimizer="sgd", train_lr=1e6, activation="leaky_relu", measure=("outcome",))
    cells = group_of(in_torch(setup, checkpoints), "cells") if through_torch else measured(setup, checkpoints)
    assert (cells["outcome_loss"][0], cells["outcome_late_loss"][0]) == (np.inf, np.inf)


def test_a_network_whose_last_layer_is_dead_learns_only_its_bias():
    setup = small_setup("scr", measure=("outcome",))
    checkpoints, _, inputs, labels = checkpoints_and_task(setup)
    checkpoints.model["2.bias"][1] = -100
    model = setup.trainer.module(checkpoints[1]).double()
    losses = plain_loop(model, inputs, labels, NamedLoss("mse"), torch.optim.Adam(model.parameters(), lr=0.01))
    assert measured(setup, checkpoints)["outcome_loss"][1] == pytest.approx(losses.mean(), rel=1e-5)
