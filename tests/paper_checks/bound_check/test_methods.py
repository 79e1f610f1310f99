"""Bounds beyond one plain step, each beside a false neighbour."""

import numpy as np
import pytest
from hypothesis.strategies import just

import trainability as tr
from tests.numerics.smooth.oracle import sample
from tests.paper_checks.bound_check.test_functions import sharp
from trainability.paper_checks.ledger.checkpoints import FUNCTIONS
from trainability.paper_checks.ledger.claims import CLAIMS
from trainability.theory.checker.facts import beta
from trainability.theory.checker.symbols import K
from trainability.theory.evaluation import Evaluator
from trainability.theory.theorems import many_steps


@pytest.mark.parametrize("name", ["k-step", "preconditioned", "momentum"])
def test_a_proved_lower_bound_holds_and_is_attained(name):
    result = tr.check_bound(name, examples=200)
    assert result.holds and (result.skipped, len(result.families)) == (0, 5)
    assert result.tightest.relative_slack < 1e-9


def test_the_upper_bound_holds_and_the_lower_bound_is_not_one():
    assert tr.check_bound("upper", examples=200).holds
    found = tr.check_bound("sharp", upper=True).counterexample
    assert found.gain > found.bound and found.slack < 0 and "gain ≤ bound" in str(found)


def test_the_k_step_bound_needs_readiness_all_along_the_run():
    def from_the_start(*, readiness, smoothness, horizon):
        return 1 - (1 - readiness / (2 * smoothness)) ** horizon

    assert tr.check_bound(from_the_start, examples=100, adaptive=True, horizon=1).holds
    found = tr.check_bound(from_the_start, adaptive=True).counterexample
    assert found.horizon > 1 and found.least_readiness < found.readiness


def test_the_k_step_bound_says_nothing_of_a_fixed_step():
    with pytest.raises(ValueError, match="made no claim"):
        tr.check_bound("k-step", examples=10, steps=tr.strategies.sgd_steps(horizon=2))


def test_a_bound_that_forgets_the_buffer_or_the_preconditioner_falls():
    def at_rest(*, buffer, **rest):
        return sharp(**rest)

    def as_if_a_number(*, preconditioner, lr, **rest):
        return sharp(lr=lr * np.linalg.norm(preconditioner, 2), **rest)

    assert tr.check_bound(at_rest).counterexample.buffer.any()
    assert len(tr.check_bound(as_if_a_number).counterexample.preconditioner) > 1
    assert tr.check_bound("sharp", examples=50, momentum=0.9).holds
    assert not tr.check_bound("sharp", momentum=0.9, horizon=2).holds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 13}, "at most 12"),
        ({"horizon": []}, "empty"),
        ({"momentum": 1.5}, "at most 1"),
        ({"preconditioner": "adam"}, "choose from diagonal"),
        ({"preconditioner": True}, "choose from diagonal"),
        ({"steps": 3}, "the number of steps is horizon"),
        ({"steps": tr.strategies.sgd_steps(), "horizon": 2}, "to sgd_steps instead"),
        (
            {"steps": tr.strategies.sgd_steps(problems=tr.strategies.smooth_problems(min_examples=8), horizon=6)},
            "lower",
        ),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.check_bound(**options)


@pytest.mark.parametrize(
    ("name", "claim"),
    [
        ("sharp", "readiness-bound-sharp"),
        ("paper", "readiness-bound"),
        ("upper", "readiness-upper-bound"),
        ("k-step", "readiness-k-step"),
        ("preconditioned", "readiness-preconditioned"),
        ("momentum", "momentum-one-step"),
    ],
)
def test_a_named_bound_answers_to_the_id_of_its_claim(name, claim):
    assert claim in CLAIMS
    assert tr.check_bound(claim, examples=10).to_dict() == tr.check_bound(name, examples=10).to_dict()


def test_the_k_step_function_is_the_right_side_of_the_theorem():
    (conclusion,) = many_steps.k_step_bound().statement.conclusions
    assert conclusion is (many_steps.gain_at_horizon >= conclusion.args[1])
    for step in sample(tr.strategies.sgd_steps(horizon=(1, 2, 4), adaptive=True), 20):
        values = {many_steps.rho: step.least_readiness, beta: step.smoothness, K: step.horizon}
        tested = tr.check_bound("k-step", examples=1, steps=just(step)).tightest.bound
        assert Evaluator({**FUNCTIONS, **values}).value(conclusion.args[1], {}) == pytest.approx(tested, abs=1e-14)
