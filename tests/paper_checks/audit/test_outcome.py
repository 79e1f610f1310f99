"""The audit against the loss at which a checkpoint ends, checked by plain torch."""

import copy

import numpy as np
import pytest
import torch

import trainability as tr
from tests.paper_checks.audit.test_pairs import constant, pairs, with_gains
from tests.paper_checks.audit.test_run import fallen


def curve(model, inputs, labels, loss, lr, steps):
    """The loss before each full-batch step, and after the last."""
    moved, losses = copy.deepcopy(model), []
    weights = list(moved.parameters())
    for _ in range(steps + 1):
        value = loss(moved(inputs), labels)
        losses.append(value.item())
        for weight, slope in zip(weights, torch.autograd.grad(value, weights), strict=True):
            weight.data -= lr * slope
    return losses


def final_loss(model, inputs, labels, loss, *, lr, steps):
    return -curve(model, inputs, labels, loss, lr, steps)[-1]


def online_loss(model, inputs, labels, loss, *, lr, steps):
    return -np.mean(curve(model, inputs, labels, loss, lr, steps)[:-1])


@pytest.mark.parametrize("name", ["readiness", "gain"])
def test_readiness_and_the_gain_prefer_the_checkpoint_that_ends_higher(name, tmp_path):
    audit = tr.audit(name, target="outcome", examples=0, out=tmp_path)
    assert fallen(audit) == {"start"} and audit.target == "outcome"
    witness = tr.load_witness(tmp_path / "start")
    assert witness.to_dict() == audit.witnesses[0].to_dict() == witness.replay().to_dict()
    better, worse = witness.cases
    assert torch.equal(better.inputs, worse.inputs) and torch.equal(better.labels, worse.labels)
    assert worse.score > better.score and worse.final_loss > better.final_loss + 0.25
    for case in witness.cases:
        losses = curve(*case[:4], witness.lr, witness.steps)
        assert (case.initial_loss, case.final_loss) == pytest.approx((losses[0], losses[-1]))


@pytest.mark.parametrize(("metric", "examples"), [("outcome", 0), (final_loss, 8), (online_loss, 8)])
def test_a_measurement_of_the_outcome_survives(metric, examples):
    audit = tr.audit(metric, target="outcome", examples=examples)
    assert audit.survived and all(verdict.cases >= 4 for verdict in audit.verdicts.values())


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (lambda model, inputs, labels, loss: -loss(model(inputs), labels), {"recovery", "rank"}),
        (lambda model, inputs, labels, loss: 7, {"start", "recovery", "rank"}),
        ("effective_rank", {"rank"}),
    ],
)
def test_each_kind_fells_its_own_shortcut(metric, expected):
    assert fallen(tr.audit(metric, target="outcome", examples=0)) == expected


def test_a_witness_without_a_bias_loads(tmp_path):
    (witness,) = tr.audit("effective_rank", target="outcome", kinds="rank", out=tmp_path).witnesses
    assert witness.cases[1].score > witness.cases[0].score == pytest.approx(2)
    assert tr.load_witness(tmp_path / "rank").replay().to_dict() == witness.to_dict()


@pytest.mark.parametrize("kind", ["start", "recovery", "rank"])
def test_the_second_checkpoint_never_does_better_than_a_constant(kind):
    for pair in pairs(kind, "outcome"):
        learner, (failure, inputs, labels, *_) = pair.cases
        assert repr(learner.model) == repr(failure)
        assert torch.equal(learner.inputs, inputs) and torch.equal(learner.labels, labels)
        floor = pair.loss(labels.mean().expand_as(labels), labels).item()
        assert min(curve(failure, inputs, labels, pair.loss, pair.lr, 2 * pair.steps)) > floor - 1e-9


@pytest.mark.parametrize(
    ("lower", "higher", "stderr", "expected"),
    [(0.5, 1, 0, True), (0.1, 0.3, 0, False), (1, 1.4, 0, False), (1, 0.5, 0, False), (0.5, 1, 0.11, False)],
)
def test_final_losses_must_differ_widely_and_certainly(lower, higher, stderr, expected):
    (witness,) = tr.audit(constant, target="outcome", kinds="start").witnesses
    first, second = (case.initial_loss for case in witness.cases)
    assert with_gains(witness, (1 - lower / first, 0), (1 - higher / second, stderr / second)).fooled == expected
