"""Random terms, and random values for their letters."""

from fractions import Fraction
from math import prod

import numpy as np

from tests.theory.letters import A, B, M, a, b, f, g, u, v
from trainability.theory.checker.notation import identity, ones, squared_norm, table, total, trace
from trainability.theory.checker.symbols import d, i, i2, i3, j, n, omega
from trainability.theory.checker.terms import NO_AXIS, SCALAR

I = identity(n)  # noqa: E741

SIZES = {n: 2, d: 3, omega: 2}


def _mix(*arguments):
    """A function that tells apart arguments that differ in any entry, or in the order of entries."""
    entries = [entry for each in arguments for entry in np.ravel(each)]
    return sum(Fraction(place + 2, 3) * entry * (entry + place + 1) for place, entry in enumerate(entries)) + 1


def random_values(generator):
    def filled(*shape):
        return np.array([Fraction(generator.randint(-3, 3)) for _ in range(prod(shape))], dtype=object).reshape(shape)

    letters = {a: Fraction(0), b: Fraction(-3, 2), A: filled(2, 2), B: filled(2, 2), M: filled(2, 3)}
    return SIZES | letters | {u: filled(2, 1), v: filled(3, 1), f: _mix, g: _mix}


def random_term(generator, shape, depth):
    def inner(*inner_shape):
        return random_term(generator, inner_shape or SCALAR, depth - 1)

    rows, columns = shape
    pick, size = generator.choice, generator.choice([n, n, d, NO_AXIS])
    index = {n: pick([i, i2, i3]), d: j, NO_AXIS: NO_AXIS}
    if depth == 0:
        letters = [
            a,
            b,
            n,
            f(omega),
            u[index[n]],
            A[i, i2],
            I[i, i3],
            I[i2, i],
            A,
            B,
            I,
            M,
            M.T,
            u,
            u.T,
            v,
            v.T,
            M.T @ M,
        ]
        return pick([each for each in [*letters, ones(n)] if each.shape == shape])
    forms = [
        lambda: inner(*shape) - inner(*shape),
        lambda: inner() * inner(*shape),
        lambda: inner(rows, size) @ inner(size, columns),
        lambda: inner(columns, rows).T,
        lambda: total(inner(*shape), pick([i, i2, i3, omega])),
    ]
    if shape == SCALAR:
        forms += [
            lambda: 1 / inner(),
            lambda: inner() ** 2,
            lambda: trace(inner(n, n)),
            lambda: squared_norm(inner(n, size)),
            lambda: inner(n, size)[pick([i, i2]), index[size]],
            lambda: f(inner(size, pick([n, NO_AXIS]))),
            lambda: g(inner(), inner()),
        ]
    elif rows is n:
        forms.append(lambda: table(inner(), i, i2 if columns is n else index[columns]))
    return pick(forms)()


def random_place(generator):
    return {index: generator.randrange(2) for index in (i, i2, i3, j, omega)}
