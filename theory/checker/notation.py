"""Shorthand for writing terms."""

from fractions import Fraction

from .terms import NO_AXIS, Definition, Operand, Shape, Symbol, Term, as_term, make, relation


def size(name: str) -> Term:
    """An arbitrary whole number, at least 1."""
    return make("size", data=name)


def indices(names: str, domain: Term) -> list[Term]:
    return [make("index", domain, data=name) for name in names.split()]


def outcome(name: str, space: str) -> Term:
    """An index over the outcomes of a probability space, finite unless a statement says otherwise.

    A sum over it is an expectation.
    """
    return make("index", make("outcomes", data=space), data=name)


def steps_before(horizon: Term) -> Term:
    """The range 0, 1 … horizon − 1 of an index, where the horizon is a size."""
    return make("horizon", horizon)


def every(name: str, shape: Shape) -> Term:
    """An index over all the real scalars, vectors or matrices of this shape. Nothing sums over it."""
    return make("index", make("everything", *shape), data=name)


def scalars(names: str) -> list[Term]:
    return [Symbol(name)() for name in names.split()]


def matrix(name: str, rows: Term, columns: Term = NO_AXIS) -> Term:
    """With no columns, a column vector."""
    return Symbol(name, shape=(rows, columns))()


def named(name: str, body: Term, meaning: str = "") -> Term:
    return Definition(name, (), body, meaning)()


def number(numerator: int, denominator: int = 1) -> Term:
    return as_term(Fraction(numerator, denominator))


def identity(rows: Term) -> Term:
    return make("identity", rows)


def ones(rows: Term) -> Term:
    return make("filled", rows, NO_AXIS, data=1)


def zero_like(term: Term) -> Term:
    return equal(term, 0).args[1]


def equal(left: Operand, right: Operand) -> Term:
    return relation("=", left, right)


def trace(square: Term) -> Term:
    return make("trace", square)


def squared_norm(term: Term) -> Term:
    return make("squared norm", term)


def table(entry: Term, row: Term, column: Term = NO_AXIS) -> Term:
    """The matrix, or column vector, that has this entry at these indices."""
    return make("table", entry, row, column)


def total(body: Term, *over: Term) -> Term:
    for index in reversed(over):
        body = make("sum", body, index)
    return body


expectation = total
