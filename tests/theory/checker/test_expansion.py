import random
from fractions import Fraction

import numpy as np
import pytest

from tests.theory.checker.polynomial_values import PolynomialReader
from tests.theory.letters import A, B, M, a, b, c, column, f, g, u, v, w
from tests.theory.random_terms import random_place, random_term, random_values
from trainability.theory.checker.expansion import COLUMN, ROW, atoms, expand, is_zero
from trainability.theory.checker.notation import expectation, identity, matrix, ones, squared_norm, table, total, trace
from trainability.theory.checker.symbols import d, i, i2, i3, j, n, omega
from trainability.theory.checker.terms import NO_AXIS, SCALAR, Definition
from trainability.theory.evaluation import Evaluator

I = identity(n)  # noqa: E741


def _nested(term):
    return total(u[i] * f(total(w[i2] * f(total(term, i3) + u[i2]), i2) + u[i]), i)


EQUAL = {
    "a square": ((a + b) ** 2, a * a + 2 * a * b + b * b),
    "the transpose of a product": ((A @ B).T, B.T @ A.T),
    "products associate": ((A @ B) @ (M @ v), A @ (B @ M) @ v),
    "the trace is cyclic": (trace(A @ B @ A.T), trace(A.T @ A @ B)),
    "the trace of I": (trace(I), n),
    "an outer product's trace": (trace(u @ w.T), w.T @ u),
    "a norm": (squared_norm(M), trace(M @ M.T)),
    "the ones": (ones(n).T @ u, total(u[i], i)),
    "a bound index's name": (total(f(u[i]), i), total(f(u[i2]), i2)),
    "the order of sums": (total(f(M[i, j]), i, j), total(f(M[i, j]), j, i)),
    "a sum inside a function": (total(f(total(A[i, i2], i2)), i), total(f(total(A[i2, i], i)), i2)),
    "a delta picks a term": (total(I[i, i2] * f(u[i]), i), f(u[i2])),
    "a constant's expectation": (expectation(a + f(omega), omega), a + expectation(f(omega), omega)),
    "arguments expand": (f(A @ (u + w)), f(A @ w + A @ u)),
    "a table's entry": (table(A[i, i2], i2, i), A.T),
    "a size cancels": (total(a, i) / n, a),
    "a number's inverse": (a / 4 + a / 4, a * Fraction(1, 2)),
    "a difference from a number": (1 - a, -(a - 1)),
    "a name stands for its body": (Definition("twice", (a,), 2 * a)(b), b + b),
    "1/0": (a / (b - b), 0 * a),
    "a product's inverse": (1 / (2 * a * b), 1 / a / b / 2),
}
UNEQUAL = {
    "matrices do not commute": (A @ B, B @ A),
    "a square matrix is not symmetric": (A, A.T),
    "nor is its entry": (A[i, i2], A[i2, i]),
    "the trace is not symmetric in three": (trace(A @ B @ B.T), trace(A @ B.T @ B)),
    "a sum of products": (total(u[i] * w[i], i), total(u[i], i) * total(w[i], i)),
    "a diagonal": (total(A[i, i], i), total(A[i, i2], i, i2)),
    "a mean of products": (expectation(f(omega) ** 2, omega), expectation(f(omega), omega) ** 2),
    "a sum of a constant": (total(a, i), a),
    "an expectation of a constant": (expectation(a, omega), total(a, i)),
    "sums over two ranges": (total(f(i), i), total(f(j), j)),
    "a free index and a bound one": (total(A[i, i2], i2), total(A[i2, i2], i2)),
    "two free indices": (u[i], u[i2]),
    "nested sums in functions": (total(f(total(g(u[i], w[i2]), i2)), i), total(f(total(g(u[i2], w[i]), i2)), i)),
    "an inner index is not an outer one": (total(f(total(A[i, i2], i2)), i), total(f(total(A[i2, i2], i2)), i)),
    "a function of a row and of a column": (f(u), f(u.T)),
    "a function of a matrix and of its transpose": (f(A), f(A.T)),
    "a function of zeros of two sizes": (f(0 * u), f(0 * v)),
    "a function of a vector and of its entries": (column(u), table(column(u[i] * ones(n))[i], i)),
    "a row and a column of one name": (matrix("u", NO_AXIS, n).T, u),
    "a matrix argument under a sum": (total(f(u[i] * A), i), total(f(u[i] * A.T), i)),
    "three levels of sums": (_nested(g(u[i], w[i3])), _nested(g(u[i3], w[i3]))),
    "three levels, the middle one": (_nested(g(u[i2], w[i3])), _nested(g(u[i3], w[i3]))),
    "an outer index beside a shallower factor": (
        total(u[i] * f(total(A[i, i2], i2)), i),
        total(u[i] * f(total(A[i2, i2], i2) + 0 * u[i]), i),
    ),
    "the order of arguments": (g(a, b), g(b, a)),
    "a function is not additive": (f(a + b), f(a) + f(b)),
    "I is not all ones": (I, ones(n) @ ones(n).T),
    "a letter does not cancel": (a / a, 1 + 0 * a),
    "nor does a sum": ((a + b) / (a + b), 1 + 0 * a),
    "nor a difference of sizes": ((n - d) / (n - d), 1 + 0 * a),
    "an inverse is not additive": (1 / (a + b), 1 / a + 1 / b),
}


@pytest.mark.parametrize("name", EQUAL)
def test_an_identity_expands_to_zero(name):
    left, right = EQUAL[name]
    assert is_zero(left - right, [])


@pytest.mark.parametrize("name", UNEQUAL)
def test_a_false_identity_does_not(name):
    left, right = UNEQUAL[name]
    assert not is_zero(left - right, [])


def test_no_binder_shares_a_label_with_one_inside_it():
    def levels_below(polynomial):
        below = set()
        for atom in atoms(polynomial):
            inner = set().union(*map(levels_below, atom.args))
            assert inner.isdisjoint(atom.bound)
            below |= inner | set(atom.bound)
        return below

    assert len(levels_below(expand(_nested(g(u[i], f(w[i3] * A)))))) == 5


def test_only_a_positive_term_or_its_factor_cancels():
    assert is_zero(a / a - 1, [a * b > 0])
    assert is_zero((a + b) * c / (a + b) - c, [a + b > 0])
    assert is_zero(1 / (1 / a + 1) - a / (1 + a), [a > 0, 1 + a > 0, 1 / a + 1 > 0])
    assert not is_zero(a / a - 1, [a + b > 0])
    assert not is_zero(a / a - 1, [b > 0])
    assert not is_zero(a / a + 1, [a > 0])
    assert not is_zero(2 * a / a / 3 - 1, [a > 0])
    assert not is_zero(a / a / 2 - 1, [a > 0])
    assert not is_zero(a * f(a) - 1, [a > 0])
    assert not is_zero(u[i2] / u[i2] - 1, [u[i] > 0])


@pytest.mark.parametrize("seed", range(4))
def test_a_random_term_keeps_its_value_when_expanded(seed):
    generator = random.Random(seed)
    for _ in range(60):
        values, shape = random_values(generator), generator.choice([SCALAR, SCALAR, (n, n), (n, NO_AXIS), (d, n)])
        term = random_term(generator, shape, 3)
        place = random_place(generator)
        expected = np.atleast_2d(Evaluator(values).value(term, place))
        for (row, col), entry in np.ndenumerate(expected):
            assert PolynomialReader(values).polynomial(expand(term), place | {ROW: row, COLUMN: col}) == entry
