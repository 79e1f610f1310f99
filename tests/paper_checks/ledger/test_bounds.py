"""The claims on smooth losses: what each covers, and that real problems meet their assumptions."""

from fractions import Fraction

import pytest
import torch

from tests.paper_checks.ledger.support import judged_with, parts_of, stating
from trainability.paper_checks.ledger.claims import CLAIMS, Part
from trainability.paper_checks.ledger.quadratics import (
    LEAST_SQUARES,
    ROUND,
    adapted_runs,
    every_run,
    listed_runs,
    one_step,
)
from trainability.paper_checks.ledger.verify import failure
from trainability.theory import sgd
from trainability.theory.checker.facts import fresh_batches
from trainability.theory.checker.rules import check
from trainability.theory.checker.symbols import eta, k
from trainability.theory.checker.terms import Rejected
from trainability.theory.checker.writeup import write_up
from trainability.theory.evaluation import Evaluator
from trainability.theory.theorems.many_steps import k_step_bound
from trainability.theory.theorems.one_step import curvature_blindness, strength_ceiling

ANY_DISTRIBUTION = ["readiness-bound", "readiness-bound-sharp", "readiness-upper-bound", "forecast-one-step"]
ANY_DISTRIBUTION += ["readiness-preconditioned", "momentum-one-step"]
FINITE = ["batch-second-moment", "readiness-k-step", "forecast-control-variate"]


@pytest.mark.parametrize("claim", [*ANY_DISTRIBUTION, *FINITE, "strength-ceiling", "readiness-curvature-blind"])
def test_each_statement_prints_the_distributions_that_its_words_name(claim):
    for theorem, *_ in parts_of(claim):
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
        check(stating(parts_of(claim)[0].theorem, square_integrable=(sgd.g_hat,)))


@pytest.mark.parametrize("horizon", [1, 2, 6])
def test_a_noisy_problem_has_one_rho_at_every_horizon(horizon):
    example, statement = adapted_runs(horizon), k_step_bound().statement
    evaluator = Evaluator(example.values)
    assert failure(statement.assumptions + statement.conclusions, evaluator, example) is None
    assert evaluator.counterexample(sgd.reliability < 1) is None


def test_a_batch_that_repeats_is_not_fresh():
    def are_fresh(runs, horizon):
        return listed_runs(LEAST_SQUARES, runs, lambda _: Fraction(1, 7))[fresh_batches](horizon, 2)

    runs = every_run(LEAST_SQUARES, 3)
    assert are_fresh(runs, 3)
    repeating = [run for run in runs if run[2] == run[0]]
    assert are_fresh(repeating, 2)
    assert not are_fresh(repeating, 3)


def test_an_assumption_that_fails_past_the_steps_tried_fails_the_claim():
    sound = strength_ceiling()
    vacuous = stating(sound, assumptions=(*sound.statement.assumptions, k <= 2))
    result = judged_with("strength-ceiling", Part(vacuous, [one_step(ROUND, 1)]))
    assert result.holds is False
    assert "k ≤ 2 is assumed at every step" in result.evidence[1].description


@pytest.mark.parametrize("step_size", [1e-4, 0.3, 50.0])
def test_torch_finds_equal_readiness_and_opposite_gains_on_one_task(step_size):
    terms = curvature_blindness().statement.conclusions[1].subterms
    (loss,) = {term.data for term in terms if term.op == "defined" and term.name == "L"}
    assert eta not in loss.body.subterms
    found = []
    for start in (7.0, 1.0), (5.0, 5.0):
        weights = (torch.tensor(start, dtype=torch.float64) / (2 * step_size) ** 0.5).requires_grad_()
        before = weights.prod() ** 2
        (slope,) = torch.autograd.grad(before, weights)
        found += [slope.square().sum() / before, 1 - (weights - step_size * slope).prod() ** 2 / before]
    assert [each.item() for each in found] == pytest.approx([100 / step_size, 1, 100 / step_size, 1 - 24**4])
