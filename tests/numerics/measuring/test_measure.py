import numpy as np
import pytest
import torch
from torch.func import functional_call, grad, jacrev, vmap

from tests.numerics.engine.oracle import flat_weights, torch_rollout_losses
from tests.numerics.testbeds.small import small_setup, trained
from trainability.numerics.generators import draw_batches
from trainability.numerics.measuring.forecasting import plain_rollouts
from trainability.numerics.measuring.outcome import OUTCOME_COLUMNS
from trainability.numerics.measuring.settings import rollout_seed, sampled_batches
from trainability.numerics.problem.losses import NamedLoss
from trainability.numerics.quantities import effective_rank, energy_rank
from trainability.numerics.testbeds.tasks import held_out_arrays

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
    if setup.hessian_method == "exact":
        return found | {"hessian_rank": energy_rank(jacrev(grad(mean_loss))(weights, inputs, labels))}
    chosen = gradients[: setup.settings.hessian_examples]
    return found | {"hessian_rank": energy_rank(chosen @ chosen.T)}


@pytest.mark.parametrize("case", CASES)
def test_every_column_against_float64_torch(case):
    setup = small_setup(CASES[case][0], **CASES[case][1])
    settings, checkpoints = setup.settings, trained(setup, 1).checkpoints
    measured = setup.measurer.measure(1, 2, checkpoints)
    inputs, labels = map(torch.from_numpy, held_out_arrays(setup.stream, 1, 2))
    inputs, labels = inputs.double(), labels.double() if setup.stream.loss == "mse" else labels
    for index, checkpoint in enumerate(checkpoints):
        model = setup.trainer.module(checkpoint).double()
        for size, columns in [(None, measured.cells), *measured.subsampled.items()]:
            batches = sampled_batches(settings, len(inputs), 1, 2, size)
            expected = slow_diagnostics(setup, model, inputs[:size], labels[:size], batches)
            found = {
                name: column[index]
                for name, column in columns.items()
                if not (name[-1].isdigit() or "gain" in name or name in (*OUTCOME_COLUMNS, "probe"))
            }
            assert found == pytest.approx(expected, rel=1e-7 if setup.stream.loss == "mse" else 1e-4)
        plan = draw_batches(len(inputs), 4, 5, 4, rollout_seed(settings, 1, 2)), settings.steps, settings.lr
        losses = torch_rollout_losses(model, inputs, labels, NamedLoss(setup.stream.loss), *plan)
        for k, gains in zip(settings.steps, (1 - losses[:, 1:] / losses[:, :1]).T, strict=True):
            found = [
                measured.cells[f"gain_{k}{part}"][index] for part in ("", "_stderr", "_half_a", "_half_b", "_diverged")
            ]
            expected = gains.mean(), gains.std(ddof=1) / 2, gains[:2].mean(), gains[2:].mean(), 0
            assert found == pytest.approx(expected, abs=2e-6)
        count, seed = plain_rollouts(settings, setup.trainer.network.parameter_count, 1, 2)
        plan = draw_batches(len(inputs), count, settings.steps[-1], settings.batch_size, seed)[:, :1], (1,), settings.lr
        losses = torch_rollout_losses(model, inputs, labels, NamedLoss(setup.stream.loss), *plan)
        assert measured.cells["plain_rollouts_1"][index] == pytest.approx(
            (1 - losses[:, 1] / losses[:, 0]).mean(), abs=2e-6
        )


@pytest.mark.parametrize("name", ["scr", "pmnist"])
def test_the_torch_route_agrees_with_the_engine(name):
    setup = small_setup(name, repeated_tasks=2)
    checkpoints = trained(setup).checkpoints
    checkpoints.model["0.weight"][1, 0, 3] = np.nan
    engine, general = (
        each.measure(0, 1, checkpoints) for each in (setup.measurer, setup.measurer.through_torch("cpu"))
    )
    for ours, theirs in [(engine.cells, general.cells), (engine.subsampled[10], general.subsampled[10])]:
        assert ours.keys() == theirs.keys()
        for column in ours:
            np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-4, atol=2e-6, err_msg=column)


def test_an_unusable_device_is_named():
    setup = small_setup("scr")
    with pytest.raises(ValueError, match="'cuda:99' cannot be used"):
        setup.measurer.through_torch("cuda:99").measure(0, 0, trained(setup).checkpoints)


@pytest.mark.parametrize("name", ["scr", "pmnist"])
def test_a_checkpoint_measures_the_same_alone(name):
    setup = small_setup(name)
    checkpoints = trained(setup).checkpoints
    together, alone = setup.measurer.measure(0, 0, checkpoints), setup.measurer.measure(0, 0, checkpoints.take([1]))
    assert all(alone.cells[column][0] == values[1] for column, values in together.cells.items())


@pytest.mark.parametrize("name", ["scr", "pmnist"])
@pytest.mark.parametrize("fault", [np.nan, -np.inf])
def test_a_diverged_checkpoint_gets_no_numbers(name, fault):
    setup = small_setup(name)
    checkpoints = trained(setup).checkpoints
    checkpoints.model["0.bias"][1, 0] = fault
    cells = setup.measurer.measure(0, 0, checkpoints).cells
    for column, values in cells.items():
        assert np.isfinite(values[[0, 2]]).all()
        assert column.endswith("diverged") or np.isnan(values[1]), column


def test_diverged_rollouts_are_counted():
    setup = small_setup("scr", lr=1e4, steps=(30,))
    cells = setup.measurer.measure(0, 0, trained(setup).checkpoints).cells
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
    assert setup.measurer.measure(0, 0, checkpoints).cells["frozen_fraction"] == 0.03


def test_one_living_unit_has_rank_exactly_one():
    setup = small_setup("scr", widths=(3,))
    checkpoints = trained(setup).checkpoints
    checkpoints.model["0.bias"][0] = 0.3, 0.7, 1.1
    checkpoints.model["0.weight"][0] = 0
    assert setup.measurer.measure(0, 0, checkpoints).cells["effective_rank"][0] == 1


def test_large_batches_are_no_burden_where_rows_are_few():
    setup = small_setup("scr", batch_size=4096, sampled_batches=128)
    cells = setup.measurer.measure(0, 0, trained(setup).checkpoints).cells
    np.testing.assert_allclose(cells["readiness_sampled"], cells["readiness"], rtol=0.05)
