"""Losses and labels in the forms that users bring."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import Net


def network(outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, outputs)).double(), torch.randn(20, 4).double()


def assert_exact(model, inputs, labels, loss, expected):
    found = tr.readiness(model, (inputs, labels), loss, batch_size=4)
    assert found.method == "exact"
    assert found.to_dict() == pytest.approx(expected, rel=1e-10)


SQUARED_ERRORS = [
    "mse",
    nn.MSELoss(),
    F.mse_loss,
    nn.MSELoss(reduction="none"),
    lambda f, y: ((f - y) ** 2).mean(),
    lambda f, y: F.mse_loss(f, y),
    lambda f, y: F.mse_loss(f.squeeze(), y),
    lambda f, y: (f[:, 0] - y).square(),
    partial(F.huber_loss, delta=1e9),
]


@pytest.mark.parametrize("loss", SQUARED_ERRORS)
@pytest.mark.parametrize("column", [False, True])
def test_labels_never_broadcast(loss, column):
    model, inputs = network(1)
    labels, scale = torch.randn(20).double(), 0.5 if isinstance(loss, partial) else 1
    expected = oracle.readiness(model, inputs, labels[:, None], lambda f, y: scale * F.mse_loss(f, y), 4)
    assert_exact(model, inputs, labels[:, None] if column else labels, loss, expected)


@pytest.mark.parametrize("loss", ["logistic", nn.BCEWithLogitsLoss(), F.soft_margin_loss])
@pytest.mark.parametrize(
    "coding", [lambda y: y, lambda y: y.long(), lambda y: 2.0 * y - 1, lambda y: 2 * y[:, None] - 1]
)
def test_binary_labels_in_any_coding(loss, coding):
    model, inputs = network(1)
    positive = torch.rand(20) < 0.5
    expected = oracle.readiness(model, inputs, 2.0 * positive - 1, lambda f, y: (1 + (-y * f).exp()).log().mean(), 4)
    assert_exact(model, inputs, coding(positive), loss, expected)


@pytest.mark.parametrize(
    "coding", [torch.Tensor.int, torch.Tensor.float, lambda y: y[:, None], F.one_hot, lambda y: 2 * y - 1]
)
def test_class_labels_in_any_coding(coding):
    model, inputs = network(2)
    labels = torch.arange(20) % 2
    assert_exact(
        model, inputs, coding(labels), "cross_entropy", oracle.readiness(model, inputs, labels, F.cross_entropy, 4)
    )


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(label_smoothing=0.1),
        nn.MultiMarginLoss(),
        nn.CrossEntropyLoss(torch.full((3,), 2.0).double()),
    ],
)
def test_other_means_are_exact(loss):
    model, inputs = network(3)
    labels = torch.arange(20) % 3
    assert_exact(model, inputs, labels, loss, oracle.readiness(model, inputs, labels, loss, 4))


def test_a_class_for_each_position():
    model, inputs = network(3)
    inputs, labels = inputs.view(5, 4, 4), torch.randint(3, (5, 4))
    expected = oracle.readiness(model, inputs, labels, lambda f, y: F.cross_entropy(f.mT, y), 4)
    assert_exact(model, inputs, labels, "cross_entropy", expected)
    with pytest.raises(ValueError, match="either axis"):
        tr.readiness(model, (inputs[:, :3], labels[:, :3]), "cross_entropy")


def test_a_loss_with_a_penalty_on_the_weights():
    model, inputs = network(1)
    labels, weights = torch.randn(20, 1).double(), list(model.parameters())

    def loss(outputs, labels):
        return F.mse_loss(outputs, labels) + 0.1 * sum(weight.square().sum() for weight in weights)

    assert_exact(model, inputs, labels, loss, oracle.readiness(model, inputs, labels, loss, 4))


def test_a_loss_over_several_outputs_and_labels():
    model, inputs = network(2)
    labels = torch.randn(20, 2).double()
    split = Net(lambda s, x: dict(zip("ab", s.body(x).unbind(1), strict=True)), body=model)

    def loss(outputs, labels):
        return (F.mse_loss(outputs["a"], labels[0]) + F.mse_loss(outputs["b"], labels[1])) / 2

    assert_exact(split, inputs, labels.unbind(1), loss, oracle.readiness(model, inputs, labels, F.mse_loss, 4))
    with pytest.raises(ValueError, match=r"which of the model's outputs \(a, b\)"):
        tr.readiness(split, (inputs, labels), "mse")


@pytest.mark.parametrize("finish", [torch.squeeze, lambda f: f.squeeze().log_softmax(1)])
def test_a_model_that_squeezes_away_a_batch_of_one(finish):
    model, inputs = network(3)
    labels = torch.arange(20) % 3
    expected = oracle.readiness(model, inputs, labels, F.cross_entropy, 4)
    assert_exact(Net(lambda s, x: finish(s.body(x)), body=model), inputs, labels, "cross_entropy", expected)


def test_gradients_too_small_to_square_in_float32():
    model, inputs = nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 0.5], [1.0, -1.0], [1.0, 0.25]])
    model.weight.data = torch.tensor([[60.0, 1.0]])
    expected = oracle.readiness(oracle.in_float64(model), inputs, torch.ones(3), lambda f, y: (-f).exp().mean(), 1)
    found = tr.diagnose(model, (inputs, torch.ones(3)), "logistic", 1, hessian="gram")
    assert found["reliability"] == pytest.approx(expected["reliability"], rel=1e-5)
    assert found["hessian_rank"] == 1


def test_whole_numbers_are_a_regressions_targets_for_ones_own_loss():
    (model, inputs), targets = network(1), torch.arange(20)[:, None] % 2
    found, expected = (
        tr.readiness(model, (inputs, y), lambda f, y: F.soft_margin_loss(f, y)) for y in (targets, targets.double())
    )
    assert found == expected


def test_a_collate_fn_may_give_its_labels_as_a_list():
    (model, inputs), labels = network(3), torch.arange(20) % 3
    loader = torch.utils.data.DataLoader(range(20), collate_fn=lambda rows: (inputs[rows], labels[rows].tolist()))
    expected = tr.readiness(model, (inputs, labels), "cross_entropy").to_dict()
    assert tr.readiness(model, loader, "cross_entropy").to_dict() == pytest.approx(expected)


def test_a_loss_that_overflows_is_not_taken_for_a_sum():
    model, inputs = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)), torch.randn(20, 4)
    for weight in model.parameters():
        weight.data *= 1e12
    with pytest.raises(ValueError, match="the loss is NaN or infinite"):
        tr.readiness(model, (inputs, inputs[:, :1]), lambda f, y: (f - y).square().mean())


WEIGHTS = torch.tensor([1.0, 5.0, 0.5]).double()
CLASSES = torch.arange(20) % 3
LATE_IGNORED = torch.where(torch.arange(20) == 17, -100, CLASSES)


def enumerated_reliability(model, inputs, labels, loss):
    """Over every batch of two."""

    def squared(rows):
        return oracle.flat_gradient(loss(model(inputs[rows]), labels[rows]), model).square().sum().item()

    return squared(slice(None)) * 400 / sum(squared([i, j]) for i in range(20) for j in range(20))


@pytest.mark.parametrize(
    ("loss", "labels", "reason"),
    [
        (lambda f, y: F.cross_entropy(f, y, WEIGHTS), CLASSES, "not the mean"),
        (lambda f, y: F.cross_entropy(f, y).nan_to_num(), LATE_IGNORED, "not the mean"),
        (lambda f, y: F.cross_entropy(f, y).sqrt(), CLASSES, "not the mean"),
    ],
)
def test_a_loss_that_is_no_mean_is_sampled(loss, labels, reason, force):
    force(memory=10**5)
    model, inputs = network(3)
    found = tr.readiness(model, (inputs, labels), loss, batch_size=2, batches=300)
    assert (found.method, found.batches) == ("sampled", 300)
    assert reason in found.notes[0]
    whole = loss(model(inputs), labels)
    assert found.loss == pytest.approx(whole.item(), rel=1e-12)
    assert found.strength == pytest.approx(
        (oracle.flat_gradient(whole, model).square().sum() / whole).item(), rel=1e-10
    )
    expected = found.strength * enumerated_reliability(model, inputs, labels, loss)
    assert abs(found.readiness - expected) < 4 * found.stderr < 0.2 * expected


@pytest.mark.parametrize("zero_head", [False, True])
@pytest.mark.parametrize(
    ("middle", "train", "reason"),
    [
        (nn.BatchNorm1d(5), True, "batch statistics"),
        (nn.BatchNorm1d(5, track_running_stats=False), False, "batch statistics"),
        (Net(lambda s, x: x - 0.5 * x.mean(0)), False, "batch"),
        (nn.Dropout(0.5), True, "random"),
    ],
)
def test_a_model_that_mixes_examples_is_sampled(middle, train, reason, zero_head):
    model, inputs = network(3)
    model.insert(1, middle.double())
    if zero_head:
        nn.init.zeros_(model[-1].weight)
    found = tr.diagnose(model, (inputs, CLASSES), "cross_entropy", diagnostics=["strength", "entk_rank"], train=train)
    assert reason in found.details["entk_rank"].notes[0]
    assert "entk_rank" not in found.to_dict()
    sampled = tr.readiness(model, (inputs, CLASSES), "cross_entropy", train=train, batches=2)
    assert sampled.method == "sampled"
    if reason != "random":
        whole = F.cross_entropy(model.train(train)(inputs), CLASSES)
        assert found["strength"] == pytest.approx((oracle.flat_gradient(whole, model).square().sum() / whole).item())


def test_outputs_that_compare_the_examples_are_sampled():
    body, inputs = network(3)
    model = Net(lambda s, x: s.body(x) @ s.body(x).T, body=body)
    found = tr.readiness(model, (inputs, CLASSES), "cross_entropy", batches=2)
    assert (found.method, "rest of its batch" in found.notes[0]) == ("sampled", True)


def test_the_papers_estimator_agrees_with_the_exact_value():
    model, inputs = network(3)
    exact = tr.readiness(model, (inputs, CLASSES), "cross_entropy")
    sampled = tr.readiness(model, (inputs, CLASSES), "cross_entropy", method="sampled")
    assert (sampled.batches, sampled.strength) == (128, pytest.approx(exact.strength))
    assert 0 < abs(sampled.readiness - exact.readiness) < 4 * sampled.stderr < 0.3 * exact.readiness


@pytest.mark.parametrize(
    ("outputs", "labels", "loss", "message"),
    [
        (3, torch.where(torch.arange(20) == 17, 3, CLASSES), "cross_entropy", "label 3 is out of range"),
        (3, CLASSES - 1, F.cross_entropy, "label -1 is out of range"),
        (2, CLASSES - 1, "cross_entropy", r"these include \[-1, 0\]"),
        (3, CLASSES / 2, "cross_entropy", "whole numbers"),
        (3, torch.full((20,), -100), "cross_entropy", "every label is ignored"),
        (1, CLASSES % 2, "cross_entropy", "logistic"),
        (1, CLASSES, "logistic", r"0/1 or -1/\+1, but these include \[0, 1, 2\]"),
        (1, CLASSES - 1, "logistic", r"these include \[-1, 0\]"),
        (3, CLASSES, "mse", r"shape \(3,\), but its label has shape \(\)"),
        (1, CLASSES, "mae", "unknown loss 'mae'"),
        (1, CLASSES, nn.MSELoss(reduction="sum"), "not a sum"),
        (1, CLASSES, lambda f, y: (f - y).square().sum(), "as a sum does"),
        (1, CLASSES, lambda f, y: f.detach().mean(), "no gradient"),
        (1, CLASSES, nn.MSELoss, r"nn.MSELoss\(\)"),
        (1, CLASSES, lambda f, y: 1.0, "must return a tensor"),
    ],
)
@pytest.mark.parametrize("measure", [tr.readiness, partial(tr.k_step_gain, steps=1, rollouts=2)])
def test_bad_labels_and_losses_are_named(outputs, labels, loss, message, measure):
    model, inputs = network(outputs)
    with pytest.raises((ValueError, TypeError), match=message):
        measure(model, (inputs, labels), loss)
