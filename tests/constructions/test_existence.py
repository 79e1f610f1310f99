"""The theorems' explicit matrices are the ones that the product builds, and nothing is assumed of them."""

from fractions import Fraction

import pytest

from tests.paper_checks.ledger.support import parts_of
from trainability.constructions.blocks import HALVES, QUARTERS, quarter
from trainability.constructions.comparisons import chance, logistic_chance
from trainability.constructions.families import STUCK_FAMILIES
from trainability.constructions.stuck import FORMULAS
from trainability.paper_checks.ledger.checkpoints import FUNCTIONS, balanced_labels, counted_starts, every_start, member
from trainability.theory.checker.notation import number
from trainability.theory.checker.terms import SCALAR
from trainability.theory.evaluation import Evaluator


def failures(statement, values):
    evaluator = Evaluator(values)
    return [
        found for line in (*statement.assumptions, *statement.conclusions) if (found := evaluator.counterexample(line))
    ]


@pytest.mark.parametrize("family", STUCK_FAMILIES)
@pytest.mark.parametrize(("size", "repeats"), [(4, 1), (10, 3), (6, 5)])
def test_the_blocks_are_the_family_and_have_its_properties(family, size, repeats):
    matrices, values = FORMULAS[family].members, member(family, size, repeats).values
    assert failures(matrices.existence().statement, values) == []
    # Evaluating a definition compares it with the matrix that `counterexample` builds.
    features = Evaluator(values).value(*matrices.fill(FORMULAS[family].features), {})
    assert features.shape == (size, repeats * STUCK_FAMILIES[family].own_width(size))


@pytest.mark.parametrize("size", [4, 12])
def test_two_orthogonal_labellings_exist(size):
    assert failures(QUARTERS.existence().statement, {**FUNCTIONS, **balanced_labels(size), quarter: size // 4}) == []


@pytest.mark.parametrize(
    "claim", ["regression-counterexample", "classification-counterexample", "rank-inversion", "readiness-inversion"]
)
def test_no_matrix_is_left_arbitrary(claim):
    for theorem, *_ in parts_of(claim):
        lines = (*theorem.statement.assumptions, *theorem.statement.conclusions)
        symbols = {term for line in lines for term in line.subterms if term.op == "symbol" and not term.data.meaning}
        # What is left is the weights at step k, which descent defines.
        assert {term.data.name for term in symbols if term.shape != SCALAR and not term.data.arity} == set()
        assert {term.data.name for term in symbols if term.data.arity} <= {"W", "v", "b"}


@pytest.mark.parametrize("probability", [chance, logistic_chance])
def test_counting_starts_by_kind_agrees_with_listing_them(probability):
    listed, counted = Evaluator(every_start(2, 3).values), Evaluator(counted_starts(3).values)
    terms = HALVES.fill(*(probability(number(tenths, 10)) for tenths in range(1, 10)))
    chances = [listed.value(term, {}) for term in terms]
    assert chances == [counted.value(term, {}) for term in terms]
    assert any(0 < each < Fraction(1) for each in chances)
