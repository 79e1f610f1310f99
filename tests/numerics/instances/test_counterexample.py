import math

import pytest
import torch

import trainability as tr
from trainability.constructions.families import FAMILIES, RANGES, STUCK_FAMILIES
from trainability.numerics.activations import activation_module
from trainability.numerics.instances.counterexample import first_step_gains

SUPPORTED = [(name, loss) for name, family in STUCK_FAMILIES.items() for loss in family.losses]


def largest_gain(c, lr=0.1):
    """Over 100 steps of full-batch descent in plain torch."""
    losses = []
    for _ in range(101):
        loss = c.loss(c.model(c.inputs), c.labels)
        losses.append(loss.item())
        for weight, slope in zip(
            c.model.parameters(), torch.autograd.grad(loss, list(c.model.parameters())), strict=True
        ):
            weight.data -= lr * slope
    return max(abs(1 - loss / losses[0]) for loss in losses)


def hidden_layers(c):
    return [c.model[:end](c.inputs).detach() for end in range(2, len(c.model), 2)]


@pytest.mark.parametrize(("family", "loss"), SUPPORTED)
@pytest.mark.parametrize(("n", "repeats", "seed"), [(6, 1, None), (6, 200, 3), (22, 2, 0)])
def test_the_model_is_the_exact_object_and_is_stuck(family, loss, n, repeats, seed):
    width = repeats * FAMILIES[family].own_width(n)
    c, exact = tr.counterexample(family, n, loss, width, seed), FAMILIES[family].instance(n, width, seed)
    assert hidden_layers(c)[0].tolist() == exact.features.exact().astype(float).tolist()
    assert c.labels[:, 0].tolist() == exact.labels.tolist()
    assert {each.dtype for each in (c.inputs, c.labels, *c.model.parameters())} == {torch.float64}
    assert c.model[0](c.inputs).ne(0).all()
    assert largest_gain(c) <= 1e-12


def test_one_flipped_label_frees_it():
    c = tr.counterexample("balanced")
    c.labels[0] *= -1
    assert largest_gain(c) > 0.1


def test_large_steps_amplify_an_error_as_small_as_rounding():
    c = tr.counterexample("balanced", n=100)
    c.model[-1].weight.data[0, 0] = 1e-17
    assert largest_gain(c, lr=20) > 0.5


def test_no_example_of_silent_has_a_gradient():
    c = tr.counterexample("silent", n=5, seed=1)
    for inputs, label in zip(*c.data, strict=True):
        assert not any(
            each.any() for each in torch.autograd.grad(c.loss(c.model(inputs), label), [*c.model.parameters()])
        )


@pytest.mark.parametrize("activation", RANGES)
@pytest.mark.parametrize(
    ("n", "depth", "repeats", "loss"), [(4, 1, 1, "mse"), (6, 3, 9, "logistic"), (6, 25, 1, "mse")]
)
def test_deep_models_are_stuck_at_high_rank_in_every_layer(activation, n, depth, repeats, loss):
    c = tr.counterexample("balanced", n, loss, n * repeats, seed=1, depth=depth, activation=activation)
    layers = hidden_layers(c)
    assert [type(module) for module in c.model[1::2]] == [type(activation_module(activation))] * depth
    assert min(map(tr.effective_rank, layers)) >= 0.9 * (n - 1)
    assert (layers[-1].T @ c.labels).abs().max() <= 1e-13 * layers[-1].abs().max()
    assert largest_gain(c) <= 1e-12


@pytest.mark.parametrize(("n", "width", "seed"), [(4, None, None), (10, 30, 5)])
def test_dead_scores_high_and_learns_only_a_constant(n, width, seed):
    c = tr.counterexample("dead", n, width=width, seed=seed)
    assert (c.model[0](c.inputs) < 0).all()
    assert tr.readiness(c.model, c.data, c.loss, batch_size=None).readiness == pytest.approx(3.2)
    assert tr.diagnose(c.model, c.data, c.loss, diagnostics=["entk_rank"])["entk_rank"] == 1
    assert largest_gain(c, lr=0.5) == pytest.approx(0.8)
    assert c.loss(c.model(c.inputs), c.labels).item() == pytest.approx(1)


def test_it_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    tr.counterexample("balanced", seed=1, depth=2)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"family": "balanced", "n": 7}, ValueError, "needs an even n"),
        ({"family": "balanced", "n": 2}, ValueError, "at least 4"),
        ({"family": "twins", "n": 3}, ValueError, "needs an even n"),
        ({"family": "silent", "n": 1}, ValueError, "at least 2"),
        ({"family": "twins", "n": 4.0}, TypeError, "whole number"),
        ({"family": "balansed"}, ValueError, "did you mean 'balanced'"),
        ({"family": "silent", "loss": "logistic"}, ValueError, "supports only mse"),
        ({"family": "dead", "loss": "logistic"}, ValueError, "supports only mse"),
        ({"family": "dead", "n": 5}, ValueError, "needs an even n"),
        ({"family": "dead", "activation": "tanh"}, ValueError, "only balanced"),
        ({"family": "twins", "loss": "hinge"}, ValueError, "unknown loss"),
        ({"family": "balanced", "width": 24}, ValueError, "multiple of 16"),
        ({"family": "balanced", "depth": 0}, ValueError, "depth must be at least 1"),
        ({"family": "balanced", "activation": "elu"}, ValueError, "unknown activation"),
        ({"family": "twins", "depth": 2}, ValueError, "only balanced"),
        ({"family": "balanced", "seed": -1}, ValueError, "seed"),
        ({"family": "balanced", "n": 10**6}, ValueError, "the limit is"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        tr.counterexample(**arguments)


def test_random_signs_gain_what_the_theorem_says():
    gains = first_step_gains(tr.counterexample("balanced", 4, width=8), "signs", lr=8 / 15, starts=2000, seed=0)
    assert abs(gains.mean() - 8 / 15) < 4 * gains.std() / math.sqrt(2000)
