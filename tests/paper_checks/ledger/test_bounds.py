"""The claims on smooth losses: what each covers, and that real problems meet their assumptions."""

from dataclasses import replace
from fractions import Fraction

import pytest
import torch

from trainability.paper_checks.ledger.claims import CLAIMS
from trainability.paper_checks.ledger.examples import smooth
from trainability.paper_checks.ledger.examples.runs import ListedRuns, adapted_runs, every_sequence
from trainability.paper_checks.ledger.judge import failure, judge
from trainability.paper_checks.ledger.support import Support, bounds
from trainability.theory import sgd
from trainability.theory.checker.notation import eta, k
from trainability.theory.checker.rules import check
from trainability.theory.checker.terms import Rejected
from trainability.theory.checker.writeup import write_up
from trainability.theory.evaluation import Evaluator
from trainability.theory.theorems.bounds import curvature, definitions, many_steps, one_step

ANY_DISTRIBUTION = ["readiness-bound", "readiness-bound-sharp", "readiness-upper-bound", "forecast-one-step"]
ANY_DISTRIBUTION += ["readiness-preconditioned", "momentum-one-step"]
FINITE = ["batch-second-moment", "readiness-k-step", "forecast-control-variate"]


def only_theorem(claim):
    (theorem,) = bounds.SUPPORT[claim]().parts
    return theorem


def stating(theorem, **fields):
    return replace(theorem, statement=replace(theorem.statement, **fields))


@pytest.mark.parametrize("claim", bounds.SUPPORT)
def test_each_statement_prints_the_distributions_that_its_words_name(claim):
    for theorem in bounds.SUPPORT[claim]().parts:
        letters = " ".join(write_up(theorem).letters)
        assert (
            ("any distribution" in letters)
            == ("any distribution" in CLAIMS[claim].statement)
            == (claim in ANY_DISTRIBUTION)
        )
        assert ("finitely many" in letters) == (claim in FINITE)


@pytest.mark.parametrize("claim", FINITE)
def test_a_proof_by_independence_cannot_claim_any_distribution(claim):
    with pytest.raises(Rejected, match="how the outcomes are distributed"):
        check(stating(only_theorem(claim), square_integrable=definitions.ANY_DISTRIBUTION))


@pytest.mark.parametrize("horizon", [1, 2, 6])
def test_a_noisy_problem_has_one_rho_at_every_horizon(horizon):
    example, statement = adapted_runs(smooth.LEAST_SQUARES, horizon), many_steps.MANY_STEPS
    evaluator = Evaluator({**example.values, many_steps.rho: Fraction(1, 2)})
    assert failure(statement.assumptions + statement.conclusions, evaluator, example) is None
    assert evaluator.counterexample(sgd.reliability < 1) is None


def test_a_batch_that_repeats_is_not_fresh():
    problem = smooth.LEAST_SQUARES
    sequences = every_sequence(problem, 3)
    assert ListedRuns(problem, sequences, lambda _: Fraction(1, 7)).are_fresh(3)
    repeating = ListedRuns(problem, [run for run in sequences if run[2] == run[0]], lambda _: Fraction(1, 7))
    assert repeating.are_fresh(2)
    assert not repeating.are_fresh(3)


def test_an_assumption_that_fails_past_the_steps_tried_fails_the_claim():
    sound = one_step.strength_ceiling()
    vacuous = stating(sound, assumptions=(*sound.statement.assumptions, k <= 2))
    result = judge(CLAIMS["strength-ceiling"], Support({vacuous: [smooth.one_step(smooth.ROUND, Fraction(1))]}))
    assert result.holds is False
    assert "k ≤ 2 is assumed at every step" in result.evidence[1].description


@pytest.mark.parametrize("step_size", [1e-4, 0.3, 50.0])
def test_torch_finds_equal_readiness_and_opposite_gains_on_one_task(step_size):
    assert eta not in curvature.loss.body.subterms
    found = []
    for start in (7.0, 1.0), (5.0, 5.0):
        weights = (torch.tensor(start, dtype=torch.float64) / (2 * step_size) ** 0.5).requires_grad_()
        before = weights.prod() ** 2
        (slope,) = torch.autograd.grad(before, weights)
        found += [slope.square().sum() / before, 1 - (weights - step_size * slope).prod() ** 2 / before]
    assert [each.item() for each in found] == pytest.approx([100 / step_size, 1, 100 / step_size, 1 - 24**4])
