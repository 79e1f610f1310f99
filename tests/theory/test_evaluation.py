import math
from fractions import Fraction

import pytest

from tests.theory.letters import a, b, f, u
from trainability.theory.checker.notation import equal
from trainability.theory.checker.symbols import i, k, n
from trainability.theory.evaluation import Evaluator


@pytest.mark.parametrize(
    ("line", "first", "second", "holds"),
    [
        (equal(a, b), Fraction(1), 1 + Fraction(1, 10**30), False),
        (equal(a, b), 0.1 + 0.2, Fraction(3, 10), True),
        (equal(a, b), 1 + 1e-6, 1, False),
        (equal(a, b), math.nan, 1, False),
        (a >= b, 1, 1, True),
        (a > b, 1, 1, False),
        (a > b, 1.0, 1.0, False),
        (a <= b, 2, 1, False),
        (a < b, 1, 2, True),
        (equal(a / b, 0), 1, 0, True),
    ],
)
def test_fractions_are_exact_and_floats_allow_for_rounding(line, first, second, holds):
    assert (Evaluator({a: first, b: second}).counterexample(line) is None) == holds


def test_a_witness_names_the_place_and_both_sides():
    evaluator = Evaluator({n: 3, u: [1, 2, -4], f: lambda steps: 2 - steps})
    assert evaluator.counterexample(u[i] >= 0) == "at i = 3, the left side is -4 and the right side is 0"
    assert evaluator.counterexample(f(k) > 0) == "at k = 2, the left side is 0 and the right side is 0"


def test_an_overflow_meets_no_relation():
    assert Evaluator({a: float("inf")}).counterexample(a <= 1)
