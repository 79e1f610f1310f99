"""On every route, copies train as they would in a plain loop."""

import copy
import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

import trainability as tr
from tests.numerics.zoo import ZOO, Net
from trainability.numerics.seeds import draw_batches

STEPS = 4


def plain_loop(model, optimizer, data, loss):
    """The loss of each full-batch step, and then the loss in eval mode."""
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        value = loss(model.train()(data[0].clone()), data[1])
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return [*losses, loss(model.eval()(data[0].clone()), data[1]).item()]


def trained(model, data, loss, optimizer, **options):
    options = {"batch_size": None, "steps": STEPS, "repeats": 2, "eval_data": data, "reference": model} | options
    return tr.plasticity(model, data, loss, optimizer, **options)


def assert_same(found, expected, tolerance):
    for curve in *found.curve, *found.reference_curve:
        np.testing.assert_allclose([*curve, found.loss.mean], expected, rtol=tolerance, atol=tolerance)


def momentum(parameters):
    return optim.SGD(parameters, 0.05, momentum=0.9)


def perceptron(activation=nn.Tanh):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 7), activation(), nn.Linear(7, 5, bias=False), activation(), nn.Linear(5, 2))


def regression(count=9):
    return torch.arange(3.0 * count).view(-1, 3).sin(), torch.arange(2.0 * count).view(-1, 2).cos()


NAMES = "cnn residual_with_norms tied_embedding gru causal_self_attention unused_and_frozen routed_experts branching"


@pytest.mark.parametrize("route", ["vmap", "loop"])
@pytest.mark.parametrize("name", NAMES.split())
def test_any_model_trains_as_in_a_plain_loop(name, route):
    model, inputs, labels = ZOO[name]()
    data = inputs.double() if inputs.is_floating_point() else inputs, labels
    loss = "cross_entropy" if len(name) % 2 else lambda outputs, labels: F.cross_entropy(outputs, labels)
    with tr.force(route=route):
        found = trained(model.double(), data, loss, momentum)
    assert found.route.name == route or name in ("routed_experts", "branching")
    assert_same(found, plain_loop(model, momentum(model.parameters()), data, F.cross_entropy), 1e-8)


def test_batch_norm_and_dropout_are_stacked():
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    found = trained(model, regression(), "mse", momentum)
    assert (found.route.name, math.isfinite(found.loss.mean)) == ("vmap", True)


def test_a_perceptron_with_dropout_is_not_backpropagated_by_hand():
    found = trained(perceptron().insert(2, nn.Dropout()), regression(), "mse", momentum)
    assert found.route == ("vmap", "the model is not a plain perceptron")


LOSSES = {"mse": F.mse_loss, "logistic": F.soft_margin_loss, "cross_entropy": F.cross_entropy}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU])
def test_backpropagation_by_hand_trains_as_float64_does(activation, loss):
    model, (inputs, targets) = perceptron(activation), regression()
    labels = targets.argmax(1) if loss == "cross_entropy" else targets.sign()
    found = trained(model, (inputs, labels), loss, momentum)
    assert found.route.name == "perceptron"
    wide = inputs.double(), labels.double() if labels.ndim > 1 else labels
    assert_same(found, plain_loop(model.double(), momentum(model.parameters()), wide, LOSSES[loss]), 1e-5)


@pytest.mark.parametrize("route", ["perceptron", "loop"])
@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW, optim.Adagrad, optim.NAdam])
def test_a_start_keeps_drops_or_partly_clears_a_live_optimisers_state(kind, route):
    model, fresh, data = perceptron().double(), perceptron().double(), [each.double() for each in regression()]
    plain_loop(model, optimizer := kind(model.parameters(), lr=0.03), data, F.mse_loss)
    options = {"batch_size": None, "steps": STEPS, "repeats": 2, "eval_data": data, "reference": lambda: fresh}
    with tr.force(route=route):
        found = tr.repairs(model, data, "mse", optimizer=optimizer, **options).loss
    for repair in "none", "reset_head", "reset_optimizer":
        twin, own = copy.deepcopy((model, optimizer))
        if repair == "reset_head":
            twin[4].load_state_dict(fresh[4].state_dict())
            for moment in [*own.state[twin[4].weight].values(), *own.state[twin[4].bias].values()]:
                moment.mul_(moment.ndim == 0)
        own = kind(twin.parameters(), lr=0.03) if repair == "reset_optimizer" else own
        assert found[repair] == pytest.approx(plain_loop(twin, own, data, F.mse_loss)[-1], rel=1e-8)


def likelihood(outputs, labels):
    """Raises on NaN."""
    return -torch.distributions.Normal(outputs, 1.0).log_prob(labels).mean()


@pytest.mark.parametrize("loss", ["mse", likelihood])
@pytest.mark.parametrize("route", ["vmap", "loop"])
def test_one_diverging_copy_leaves_the_others_alone(route, loss):
    sound, huge = (nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)) for _ in range(2))
    for weight in huge.parameters():
        weight.detach().fill_(1e7)
    with tr.force(route=route):
        found = trained(huge, regression(), loss, momentum, reference=sound)
    expected = plain_loop(sound, momentum(sound.parameters()), regression(), LOSSES.get(loss, loss))
    assert (found.loss.mean, found.reference_loss.mean) == (math.inf, pytest.approx(expected[-1], rel=1e-5))


def test_each_pass_takes_an_example_at_most_once():
    seen = []

    class Noted(torch.utils.data.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            seen.append(index)
            return torch.randn(3), torch.ones(2)

    def after_step(label, done, total):
        batches.append(seen.copy())
        seen.clear()

    batches = []
    trained(
        perceptron(),
        Noted(),
        "mse",
        "sgd",
        batch_size=3,
        steps=7,
        repeats=1,
        eval_data=regression(),
        progress=after_step,
    )
    assert [len({*np.concatenate(batches[first : first + 3])}) for first in (1, 4)] == [9, 9]


@pytest.mark.parametrize("forced", [{"route": "vmap"}, {"route": "loop"}, {"memory": 3000}, {"chunk_size": 2}])
def test_what_is_forced_changes_only_the_rounding(forced):
    def gains():
        return tr.k_step_gain(perceptron().double(), regression(), "mse", 3, 0.05, 5, 7, optimizer="adam")

    usual = gains()
    with tr.force(**forced):
        found = gains()
    assert usual.route.name == "perceptron"
    assert "route" not in forced or found.route == (forced["route"], "it was forced")
    np.testing.assert_allclose(found[3].values, usual[3].values, rtol=1e-9)


def test_a_custom_loss_that_was_not_surveyed_is_given_whole_batches():
    def worst_ten(outputs, labels):
        """On the few examples of a trial, this is a plain mean."""
        return (outputs - labels).square().mean(1).topk(min(10, len(labels))).values.mean()

    model, data = perceptron(), regression(40)
    with tr.force(chunk_size=20):
        found = trained(model, data, worst_ten, momentum)
    expected = plain_loop(model, momentum(model.parameters()), data, worst_ten)
    np.testing.assert_allclose(found.curve[0], expected[:-1], rtol=1e-5)


def test_a_batch_norms_batch_that_had_to_be_split_is_noted():
    with tr.force(chunk_size=20):
        found = trained(perceptron().insert(1, nn.BatchNorm1d(7)), regression(40), "mse", momentum)
    assert "batches of up to 20 examples" in found.notes[0]


def test_a_result_says_why_its_copies_trained_one_at_a_time():
    found = tr.plasticity(perceptron(), regression(), "mse", optim.Rprop, steps=1)
    assert found.route == ("loop", "Rprop is not known to treat each number alone")
    assert found.route.reason in repr(found)
    model = Net(lambda self, x: self.body(x * x[0, 0].item()), body=perceptron())
    found = tr.k_step_gain(model, regression(), "mse", 1, rollouts=3)
    assert (found.route.name, "item" in found.route.reason, found.route.reason in repr(found)) == ("loop", True, True)


def test_a_stack_that_fails_on_later_data_falls_back_and_says_so():
    model = Net(lambda self, x: self.body(x if x.max() < 2 else x / x.max().item()), body=perceptron())
    inputs, labels = regression(40)
    inputs[1] = 3
    found = tr.k_step_gain(model.double(), (inputs, labels), "mse", 5, 0.05, rollouts=8)
    with tr.force(route="loop"):
        expected = tr.k_step_gain(model, (inputs, labels), "mse", 5, 0.05, rollouts=8)
    assert (found.route.name, bool(found.route.reason)) == ("loop", True)
    np.testing.assert_allclose(found[5].values, expected[5].values, rtol=1e-12)


class Waits(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    NAMES = "item tolist cpu numpy __bool__ __float__ __int__ __index__ equal nonzero unique".split()  # noqa: SIM905

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        # A custom loss's weights are made on the CPU, whatever the device.
        is_loss_weight = func is torch.Tensor.__float__ and args[0].dtype == torch.float64 and not args[0].requires_grad
        if getattr(func, "__name__", None) in self.NAMES and not is_loss_weight:
            self.counts[func.__name__] += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("route", ["perceptron", "vmap", "loop"])
@pytest.mark.parametrize("loss", ["mse", "cross_entropy", lambda f, y: (f - y).abs().mean()])
def test_a_step_does_not_wait_for_the_device(route, loss):
    inputs, targets = regression()
    data, counts = (inputs, targets.argmax(1) if loss == "cross_entropy" else targets), []
    for steps in 20, 30:  # Enough for a curve to have all its points.
        with tr.force(route=route), Waits() as waits:
            tr.k_step_gain(perceptron().double(), data, loss, steps, 0.05, rollouts=3)
            tr.plasticity(perceptron(), data, loss, steps=steps, repeats=2)
        counts.append(waits.counts)
    assert counts[0] == counts[1] != Counter()


@pytest.mark.parametrize("route", ["vmap", "loop"])
@pytest.mark.parametrize("positions", [(), (5,)], ids=["examples", "tokens"])
@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64)])
def test_ignored_labels_and_class_weights_step_as_torch_does_without_waiting(route, positions, weights):
    torch.manual_seed(0)
    model, loss = nn.Linear(4, 3).double(), nn.CrossEntropyLoss(weights)
    inputs, labels = torch.randn(40, *positions, 4).double(), torch.randint(3, (40, *positions))
    labels.view(-1)[::7] = -100
    counts = []
    for steps in 2, 12:
        with tr.force(route=route), Waits() as waits:
            found = tr.k_step_gain(model, (inputs, labels), loss, steps, 0.05, 6, rollouts=3)
        counts.append(waits.counts)
    assert (found.route.name, counts[0]) == (route, counts[1])

    def loss_on(module, rows):
        return loss(module(inputs[rows]).movedim(-1, 1), labels[rows])

    for batches, gain in zip(draw_batches(40, 3, 12, 6, 0), found[12].values, strict=True):
        twin = copy.deepcopy(model)
        optimizer = torch.optim.SGD(twin.parameters(), 0.05)
        for rows in batches:
            optimizer.zero_grad()
            loss_on(twin, rows).backward()
            optimizer.step()
        assert gain == pytest.approx(1 - (loss_on(twin, ...) / loss_on(model, ...)).item(), rel=1e-9)


def test_training_does_not_import_sympy():
    """torch does so once `backward` is given a gradient, and it takes 35 MB."""
    script = """
import sys, torch.utils.checkpoint, trainability as tr
print("sympy" in sys.modules)
with tr.force(chunk_size=2):
    tr.forecast(torch.nn.Linear(1, 1), (torch.randn(9, 1), torch.randn(9, 1)), "mse", 2)
tr.forecast(torch.nn.Linear(1, 1), (torch.randn(9, 1), torch.randn(9, 1)), "mse", 2)
print("sympy" in sys.modules)
"""
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    if before == "True":
        pytest.skip("this torch imports sympy with its checkpointing, which a measurement needs")
    assert after == "False"


@pytest.mark.parametrize("route", ["perceptron", "vmap", "loop"])
def test_another_default_device_and_no_progress_change_nothing(route):
    model, data = perceptron(nn.ReLU), regression(50)

    def measured():
        options = {"steps": 2, "repeats": 2, "progress": None}
        return [
            tr.k_step_gain(model, data, "mse", 2, rollouts=3, progress=None)[2].mean,
            tr.plasticity(model, data, "mse", **options).gap.mean,
            tr.plasticity(model, data[0], **options).gap.mean,
            *tr.repairs(model, data, "mse", data, **options).loss,
            tr.diagnose(model, data, "mse", diagnostics="probe")["probe"],
        ]

    with tr.force(route=route):
        expected = measured()
        with torch.device("meta"):
            assert measured() == expected


@pytest.mark.parametrize("route", ["vmap", "loop"])
def test_dropout_keeps_each_unit_with_its_probability(route):
    """A unit of value 1 that is kept with the chance q, and then scaled by 1/q, has a mean square of 1/q."""
    model = nn.Sequential(nn.Linear(1, 200, bias=False), nn.Dropout(0.75))
    nn.init.ones_(model[0].weight)
    with tr.force(route=route):
        data = torch.ones(50, 1), torch.zeros(50, 200)
        found = tr.plasticity(model, data, "mse", "sgd", 1e-12, steps=20, eval_data=data)
    assert found.route.name == route and len(set(found.curve[0])) > 10
    assert found.curve.mean() == pytest.approx(4, rel=0.02)
