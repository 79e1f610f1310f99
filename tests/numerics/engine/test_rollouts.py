from dataclasses import replace

import numpy as np
import pytest

from tests.numerics.engine.oracle import (
    random_problem,
    split,
    torch_problem,
    torch_rollout_losses,
)
from trainability.numerics.activations import ACTIVATIONS
from trainability.numerics.engine import jobs
from trainability.numerics.engine.jobs import rollout_losses
from trainability.numerics.engine.learners import RolloutPlan
from trainability.numerics.engine.narrow import narrow_rollouts
from trainability.numerics.engine.wide_rollouts import wide_rollouts
from trainability.numerics.perceptrons import Architecture, ExampleTable, fold_constant_inputs

FAMILIES = pytest.mark.parametrize("family", [narrow_rollouts, wide_rollouts])


def random_plan(rollouts=2, steps=(1, 3, 12), batch_size=4, lr=0.03, rows=70):
    batches = np.random.default_rng(2).integers(rows, size=(rollouts, steps[-1], batch_size))
    return RolloutPlan(batches, steps, lr, np.full(rows, 1 / rows))


def torch_losses(network, parameters, examples, plan):
    return np.array([torch_rollout_losses(*torch_problem(network, row, examples), *plan[:3]) for row in parameters])


def assert_follows_torch(family, problem, plan):
    network, parameters, examples = problem
    losses = family(network, split(network, parameters), examples, plan)
    np.testing.assert_allclose(losses, torch_losses(*problem, plan), rtol=2e-6)


@FAMILIES
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", ["mse", "logistic", "cross_entropy"])
def test_every_activation_and_loss(family, activation, loss):
    """With 20 inputs, a wide network's first two horizons are of low rank and its third is not."""
    assert_follows_torch(family, random_problem((20, 9, 8, 3), activation, loss), random_plan())


@FAMILIES
@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 32, 2), (64, 130, 9, 11), (5, 4, 3, 8, 3, 4, 2)])
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize("batch_size", [1, 3, 37])
def test_any_shape_and_batch_size(family, sizes, activation, batch_size):
    plan = random_plan(rollouts=1, steps=(2, 7), batch_size=batch_size, lr=0.01)
    assert_follows_torch(family, random_problem(sizes, activation, "mse"), plan)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_multiplying_in_blocks_changes_no_digit(monkeypatch, activation):
    network, parameters, examples = problem = random_problem((20, 13, 7, 3), activation, "mse", networks=2)
    found = []
    for density in (0, 2):
        monkeypatch.setattr("trainability.numerics.engine.wide_rollouts._LEAST_DENSITY", density)
        found.append(wide_rollouts(network, split(network, parameters), examples, random_plan()))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], torch_losses(*problem, random_plan()), rtol=2e-6)


@FAMILIES
def test_networks_with_dead_units_in_every_number(family):
    network, parameters, examples = random_problem((20, 4, 9, 2), "relu", "mse", networks=5)
    for dead, row in enumerate(parameters):
        row[80 : 80 + dead] = -100
    assert_follows_torch(family, (network, parameters, examples), random_plan(rollouts=9, steps=(1, 4)))


@FAMILIES
def test_a_dead_unit_of_a_later_layer_can_wake(family):
    """The second layer's second unit sleeps until the first layer's output, 1 at the start, passes 1.05."""
    network = Architecture.with_biases((1, 1, 2, 1), "relu", "mse")
    parameters = np.array([[1, 0, 1, 1, 0, -1.05, 1, 5, 0]], np.float32)
    examples = ExampleTable(np.ones((1, 1), np.float32), np.full((1, 1), 90, np.float32))
    assert_follows_torch(family, (network, parameters, examples), random_plan(1, (1, 3), lr=0.0002, rows=1))


@FAMILIES
def test_folding_constant_inputs_changes_no_loss(family):
    network, parameters, examples = random_problem((9, 6, 2), "tanh", "mse")
    examples.inputs[:, [0, 4, 5]] = 0, 1, -2
    folded = fold_constant_inputs(network, split(network, parameters), examples)
    assert folded[0].sizes == (6, 6, 2)
    expected = torch_losses(network, parameters, examples, random_plan())
    np.testing.assert_allclose(family(*folded, random_plan()), expected, rtol=2e-6)


@FAMILIES
def test_inputs_that_are_all_constant(family):
    network, parameters, examples = random_problem((3, 6, 2), "relu", "mse")
    examples.inputs[:] = 0.5
    folded = fold_constant_inputs(network, split(network, parameters), examples)
    expected = torch_losses(network, parameters, examples, random_plan())
    np.testing.assert_allclose(family(*folded, random_plan()), expected, rtol=2e-6)


@FAMILIES
def test_shares_weigh_the_examples(family):
    network, parameters, examples = random_problem((5, 4, 2), "relu", "cross_entropy")
    plan = random_plan(rows=3)
    repeated = ExampleTable(*(part[[0, 1, 2, 2, 2]] for part in examples))
    distinct = ExampleTable(*(part[:3] for part in examples))
    losses = family(network, split(network, parameters), distinct, plan._replace(shares=np.array([0.2, 0.2, 0.6])))
    np.testing.assert_allclose(losses, torch_losses(network, parameters, repeated, plan), rtol=2e-6)


@FAMILIES
@pytest.mark.parametrize("loss", ["logistic", "cross_entropy"])
@pytest.mark.parametrize("margin", [-300, 0, 1, 30])
def test_losses_keep_their_digits_at_any_margin(family, loss, margin):
    network = Architecture.with_biases((1, 1, 2), "relu", loss)
    parameters = np.array([[0, 0, 0, 0, margin, 0 if loss == "cross_entropy" else -margin]], np.float32)
    examples = ExampleTable(
        np.ones((1, 1), np.float32), np.array([[1, 0 if loss == "cross_entropy" else -1]], np.float32)
    )
    losses = family(network, split(network, parameters), examples, random_plan(rows=1))
    assert losses[0, 0, 0] == pytest.approx(np.logaddexp(0, -margin), rel=1e-6, abs=0)


@FAMILIES
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_standing_still_changes_no_digit(family, activation):
    network, parameters, examples = random_problem((20, 9, 8, 3), activation, "cross_entropy")
    losses = family(network, split(network, parameters), examples, random_plan(lr=0))
    assert (losses == losses[0, 0, 0]).all()


@FAMILIES
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_diverged_rollout_shows(family, activation):
    network, parameters, examples = random_problem((20, 9, 8, 1), activation, "mse", networks=2)
    plan = random_plan(rollouts=3, steps=(1, 30), lr=1e4)
    with np.errstate(all="ignore"):
        losses = family(network, split(network, parameters), examples, plan)
    assert np.isfinite(losses[:, :, :2]).all()
    assert not np.isfinite(losses[:, :, 2]).any()


@FAMILIES
def test_no_number_depends_on_the_company(family):
    network, parameters, examples = random_problem((20, 9, 8, 3), "relu", "mse", networks=3)
    plan = random_plan(rollouts=11)
    together = family(network, split(network, parameters), examples, plan)
    alone = family(network, split(network, parameters[2:]), examples, plan._replace(batches=plan.batches[9:10]))
    assert (alone[0, 0] == together[2, 9]).all()


@FAMILIES
def test_a_layer_without_biases_never_grows_them(family):
    network, parameters, examples = random_problem((20, 9, 8, 3), "relu", "mse")
    model, *rest = torch_problem(network, parameters[0], examples)
    model[0].bias = model[4].bias = None
    losses = family(replace(network, bias_inputs=(0, 1, 0)), split(network, parameters), examples, random_plan())
    np.testing.assert_allclose(losses[0], torch_rollout_losses(model, *rest, *random_plan()[:3]), rtol=2e-6)


@FAMILIES
def test_a_diverged_rollout_spares_the_others(family):
    """Only the first rollout draws the huge example."""
    network, parameters, examples = random_problem((20, 9, 8, 1), "relu", "mse")
    examples.inputs[0] *= 1e12
    plan = random_plan(rollouts=3)
    plan.batches.clip(1, out=plan.batches)
    plan.batches[0] = 0
    with np.errstate(all="ignore"):
        losses = family(network, split(network, parameters), examples, plan)
    assert np.isfinite(losses[0, :, -1]).tolist() == [False, True, True]


def test_batches_cannot_reach_past_the_examples():
    network, parameters, examples = random_problem((3, 2, 1), "relu", "mse", rows=5)
    with pytest.raises(ValueError, match="from the 5 examples"):
        rollout_losses(network, split(network, parameters), examples, random_plan())


def changes(losses):
    return losses[..., 1:] - losses[..., :1]


@FAMILIES
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize(("batch_size", "lr", "steps"), [(512, 1e-5, 10), (4, 1e-8, 3000)])
def test_small_steps_are_not_lost_to_rounding(family, activation, batch_size, lr, steps):
    """Each example's change to a weight is below float32's spacing; the kernels alone must still add them up."""
    network, parameters, examples = problem = random_problem((30, 20, 20, 5), activation, "cross_entropy", rows=2000)
    plan = random_plan(1, (steps,), batch_size, lr, rows=2000)
    found = family(network, split(network, parameters), examples, plan)
    np.testing.assert_allclose(changes(found), changes(torch_losses(*problem, plan)), rtol=0.01)


@pytest.mark.parametrize("width", [6, 60])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("loss", ["mse", "logistic", "cross_entropy"])
@pytest.mark.parametrize("lr", [1e-6, 1e-10])
def test_changes_too_small_for_float32_are_found_in_float64(width, activation, loss, lr):
    network, parameters, examples = problem = random_problem((40, width, 5, 3), activation, loss, networks=2)
    plan = random_plan(rollouts=3, steps=(1, 3, 30), lr=lr)
    found = rollout_losses(network, split(network, parameters), examples, plan)
    np.testing.assert_allclose(changes(found), changes(torch_losses(*problem, plan)), rtol=0.01)
    alone = rollout_losses(network, split(network, parameters[1:]), examples, plan._replace(batches=plan.batches[2:]))
    assert (alone[0, 0] == found[1, 2]).all()


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("stack_values", [1, 2**18])
def test_float64_follows_torch_in_stacks_and_whichever_horizons_need_it(monkeypatch, activation, stack_values):
    """The first horizon is brief enough for the first layer's change to be applied as factors."""
    monkeypatch.setattr(jobs, "_STACK_VALUES", stack_values)
    monkeypatch.setattr(jobs, "_BLOCK_VALUES", 70 * 11)  # Several blocks of examples, and a short last one.
    network, parameters, examples = problem = random_problem((90, 70, 9, 3), activation, "cross_entropy", networks=2)
    plan = random_plan(rollouts=4, lr=1e-6)
    expected = torch_losses(*problem, plan)
    wanted = np.random.default_rng(0).integers(2, size=(2, 4, 3)).astype(bool)
    losses = expected.copy()
    losses[:, :, 1:] = losses[:, :, :1] + ~wanted
    jobs.refine(network, split(network, parameters), examples, plan, losses)
    changes = [each[:, :, 1:] - each[:, :, :1] for each in (losses, expected)]
    np.testing.assert_allclose(changes[0], np.where(wanted, changes[1], 1), rtol=1e-7, atol=1e-14)
