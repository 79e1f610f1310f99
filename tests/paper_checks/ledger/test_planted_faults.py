"""A fault in a theorem's definitions, or in an object that is said to be at rest, fails the claim on real objects."""

from dataclasses import replace
from fractions import Fraction

import pytest
import torch

from tests.paper_checks.ledger.support import judged_with, parts_of
from trainability.paper_checks.ledger import checkpoints, in_torch
from trainability.paper_checks.ledger.claims import CLAIMS, Part
from trainability.paper_checks.ledger.verify import failure, judge
from trainability.theory.checker.symbols import sigmoid
from trainability.theory.evaluation import Evaluator
from trainability.theory.theorems.networks import BIASED, DEEP, descent, y


def test_a_wrong_derivative_in_the_chain_rule_is_caught_by_differences(monkeypatch):
    """Only the chain rule brings in the sigmoid. With it 0.1% off, the loss is the same and its gradient is not."""
    sound = checkpoints.FUNCTIONS[sigmoid]
    monkeypatch.setitem(checkpoints.FUNCTIONS, sigmoid, lambda x: 1.001 * sound(x))
    result = judge(CLAIMS["zero-head-gradient"])
    failed = [each.description for each in result.evidence if not each.holds]
    assert result.holds is False
    assert any("∇_v L_logistic is defined as" in each and "but measured as" in each for each in failed)


def test_a_network_that_is_not_the_theorems_is_caught_by_its_kernel(monkeypatch):
    monkeypatch.setattr(checkpoints, "_features", lambda weights: abs(weights).T)
    result = judge(CLAIMS["zero-head-entk"])
    assert result.holds is False
    assert "K is defined as" in result.evidence[1].description


def not_descending(example, network, loss):
    return failure(descent(network, loss), Evaluator(example.values), example)


@pytest.mark.parametrize("loss", ["mse", "logistic"])
def test_a_deep_model_that_would_move_breaks_the_rule_of_descent(loss, monkeypatch):
    """One weight of the last hidden layer is off by 10⁻⁵, so that the head has a small gradient."""
    assert not_descending(in_torch.deep_model("tanh", 2), DEEP, loss) is None
    sound = in_torch.counterexample

    def disturbed(*arguments, **options):
        built = sound(*arguments, **options)
        with torch.no_grad():
            built.model[2].weight[0, 0] += 1e-5
        return built

    monkeypatch.setattr(in_torch, "counterexample", disturbed)
    model = in_torch.deep_model("tanh", 2)
    assert not_descending(model, DEEP, loss).startswith("v(k + 1) = ")
    theorem = parts_of("deep-counterexample")[0].theorem
    assert judged_with("deep-counterexample", Part(theorem, [model])).holds is False


@pytest.mark.parametrize("loss", ["mse", "logistic"])
def test_a_member_that_would_move_breaks_the_rule_of_descent(loss):
    checkpoint = checkpoints.member("twins", 2, 2)
    assert not_descending(checkpoint, BIASED, loss) is None
    relabelled = replace(checkpoint, values={**checkpoint.values, y: checkpoints.exact([1, 1])})
    assert not_descending(relabelled, BIASED, loss).startswith("v(k + 1) = ")


def test_a_dead_bias_on_another_path_breaks_the_rule_of_descent():
    slow, fast = (checkpoints.uneven_dead_network(Fraction(1, each)) for each in (4, 3))
    bias = BIASED.sequences[2]
    assert not_descending(slow, BIASED, "mse") is None
    hurried = replace(slow, values={**slow.values, bias: fast.values[bias]})
    assert not_descending(hurried, BIASED, "mse").startswith("b(k + 1) = ")
