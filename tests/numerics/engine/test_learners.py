import numpy as np
import pytest
import torch

from tests.numerics.engine.oracle import (
    flat_weights,
    join,
    random_problem,
    split,
    take_step,
    torch_problem,
)
from trainability.numerics.activations import ACTIVATIONS
from trainability.numerics.engine.learners import OptimizerSettings
from trainability.numerics.engine.narrow import NarrowLearners
from trainability.numerics.engine.wide import EAGER_STEPS, WideLearner
from trainability.numerics.perceptrons import as_layers

FAMILIES = pytest.mark.parametrize("family", [NarrowLearners, WideLearner])
ADAM = OptimizerSettings("adam", lr=0.01)


def torch_optimizer(model, optimizer, steps_taken):
    if not optimizer.adam:
        return torch.optim.SGD(model.parameters(), lr=optimizer.lr, weight_decay=optimizer.weight_decay)
    adam = torch.optim.AdamW(model.parameters(), lr=optimizer.lr, weight_decay=optimizer.weight_decay)
    for weight in model.parameters():
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        adam.state[weight] = {"step": torch.tensor(float(steps_taken)), **moments}
    return adam


def assert_follows_torch(family, problem, optimizer, picks, steps_taken=0, tolerance=2e-5):
    """The outputs before every step, and the weights after the last."""
    network, parameters, examples = problem
    learners = family(network, optimizer, split(network, parameters))
    learners.steps_taken = steps_taken
    outputs = np.concatenate([learners.learn(examples, part) for part in np.array_split(picks, 2, axis=1)], axis=1)
    weights = join(as_layers(learners.by_name[0]))
    for index, rows in enumerate(picks):
        model, inputs, labels, loss = torch_problem(network, parameters[index], examples)
        stepper = torch_optimizer(model, optimizer, steps_taken)
        expected = [take_step(model, stepper, inputs[[row]], labels[[row]], loss)[0] for row in rows]
        np.testing.assert_allclose(outputs[index], expected, rtol=tolerance, atol=tolerance)
        np.testing.assert_allclose(weights[index], flat_weights(model), rtol=0, atol=tolerance)


def random_picks(networks, steps):
    return np.random.default_rng(1).integers(70, size=(networks, steps))


@FAMILIES
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", ["mse", "logistic", "cross_entropy"])
def test_adam_for_every_activation_and_loss(family, activation, loss):
    assert_follows_torch(family, random_problem((9, 7, 8, 3), activation, loss), ADAM, random_picks(1, 25))


@FAMILIES
@pytest.mark.parametrize(
    "optimizer",
    [ADAM, OptimizerSettings("adam", 0.003, 0.5), OptimizerSettings("sgd", 0.02), OptimizerSettings("sgd", 0.02, 0.5)],
)
@pytest.mark.parametrize("steps_taken", [0, EAGER_STEPS - 10, 10**6])
def test_every_optimizer_at_every_age(family, optimizer, steps_taken):
    problem = random_problem((16, 12, 5, 2), "relu", "mse")
    assert_follows_torch(family, problem, optimizer, random_picks(1, 40), steps_taken)


@FAMILIES
@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 32, 1), (40, 130, 9, 11), (5, 4, 3, 8, 3, 4, 2)])
@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_any_depth_and_width(family, sizes, activation):
    optimizer = OptimizerSettings("adam", lr=0.001)
    assert_follows_torch(family, random_problem(sizes, activation, "mse"), optimizer, random_picks(1, 20), EAGER_STEPS)


def test_networks_side_by_side_learn_separately():
    assert_follows_torch(
        NarrowLearners, random_problem((6, 5, 5, 1), "relu", "mse", networks=8), ADAM, random_picks(8, 20)
    )


@pytest.mark.parametrize("scale", [1, 1e-5, 1e-6, 1e-7, 1e-9])
def test_a_row_long_unread_is_moved_as_adam_moves_it(scale):
    """The scale puts √v above, at and below ε, and the first input is read only twice in 300 steps."""
    network, parameters, examples = random_problem((8, 6, 2), "tanh", "mse")
    examples.inputs[:, 0] = 0
    examples.inputs[0, 0] = scale
    picks = random_picks(1, 300).clip(1)
    picks[0, [0, 100]] = 0
    optimizer = OptimizerSettings("adam", 0.001, 0.1)
    assert_follows_torch(WideLearner, (network, parameters, examples), optimizer, picks, EAGER_STEPS)


@FAMILIES
def test_denormals_are_not_flushed_afterwards(family):
    network, parameters, examples = random_problem((4, 3, 1), "relu", "mse")
    family(network, ADAM, split(network, parameters)).learn(examples, random_picks(1, 3))
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) != 0


@FAMILIES
@pytest.mark.parametrize("steps_taken", [0, EAGER_STEPS])
def test_the_optimizer_state_is_torchs_and_training_resumes_from_it(family, steps_taken):
    network, parameters, examples = random_problem((16, 12, 5, 2), "relu", "mse")
    learners, picks = family(network, ADAM, split(network, parameters)), random_picks(1, 30)
    learners.steps_taken = steps_taken
    for part in np.split(picks, 2, axis=1):
        learners.learn(examples, part)
    model, inputs, labels, loss = torch_problem(network, parameters[0], examples)
    adam = torch_optimizer(model, ADAM, steps_taken)
    for row in picks[0]:
        take_step(model, adam, inputs[[row]], labels[[row]], loss)
    state = learners.true_moments()
    assert learners.steps_taken == steps_taken + 30
    for moments, name in zip(map(as_layers, state), ("exp_avg", "exp_avg_sq"), strict=True):
        expected = torch.cat([adam.state[weight][name].flatten() for weight in model.parameters()])
        np.testing.assert_allclose(join(moments)[0], expected, rtol=1e-4, atol=1e-5 * expected.abs().max())
    resumed = family(network, ADAM, as_layers(learners.by_name[0]))
    resumed.steps_taken = learners.steps_taken
    for views, moments in zip(resumed.by_name[1:], state, strict=True):
        for name, view in views.items():
            view[:] = moments[name]
    np.testing.assert_allclose(resumed.learn(examples, picks), learners.learn(examples, picks), atol=2e-5)


@FAMILIES
def test_an_unknown_optimizer_does_not_run_as_sgd(family):
    network, parameters, examples = random_problem((4, 3, 1), "relu", "mse")
    with pytest.raises(ValueError, match="rmsprop"):
        family(network, OptimizerSettings("rmsprop", 0.1), split(network, parameters)).learn(
            examples, random_picks(1, 3)
        )
