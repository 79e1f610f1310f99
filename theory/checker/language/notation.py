"""Shorthand for writing terms, and the functions that have a fixed meaning."""

from fractions import Fraction

from .substitution import Definition, Symbol
from .terms import NO_AXIS, Operand, Shape, Term, as_term, make, relation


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

n, d, m, p = map(size, "ndmp")
i, i2, i3, i4 = indices("i i′ i″ i‴", n)
j, j2, j3, j4 = indices("j j′ j″ j‴", d)
(k,) = indices("k", make("steps"))
K = size("K")
(k_before,) = indices("k", steps_before(K))
omega = outcome("ω", "runs")
x, z, eta = scalars("x z η")

exp = Symbol("exp", 1, meaning="the exponential function")
log = Symbol("log", 1, meaning="the natural logarithm")
power = Symbol("power", 2, meaning="a positive number to a real power, or any number to a whole power")
ceiling = Symbol("ceiling", 1, meaning="the least whole number that is not smaller")
step = Symbol("step", 1, meaning="1 for a positive number, and otherwise 0")
relu = Symbol("relu", 1, meaning="max(x, 0)", derivative=step)
sigmoid = Symbol("sigmoid", 1, meaning="1/(1 + exp(−x))")
softplus = Symbol("softplus", 1, meaning="log(1 + exp(x))", derivative=sigmoid)
root = Symbol("root", 1, meaning="√(x) is the square root, and 0 for a negative number")
matrix_inverse = Symbol("inv", 1, (n, n), meaning="M⁻¹ is the inverse, and 0 for a singular matrix")
matrix_root = Symbol("sqrtm", 1, (n, n), meaning="M^½ is the semidefinite square root, and 0 if there is none")

singular = Symbol("σ", 2, meaning="σ(M, i) is the i-th largest singular value of M, and 0 past the last")
leading = Symbol("leading", 2, meaning="the sum of the r largest σ², the last counted in part if r is not whole")
rank = Symbol("rank", 1, meaning="the algebraic rank")
energy_rank = Symbol("energy_rank", 1, meaning="the least whole r whose r largest σ² hold 99% of Σσ²")
