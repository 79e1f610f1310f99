"""The objects that are tried: small sizes, equally likely outcomes, a quadratic loss and affine functions."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import islice, product
from math import isqrt, prod
from typing import Any

import numpy as np
import sympy

from ...checker.facts import smoothness
from ...checker.language import notation
from ...checker.language.substitution import Symbol
from ...checker.language.terms import NO_AXIS, Term, is_whole
from ...evaluation import Evaluator, Values
from ..certificates.words import walk
from .expressions import Expression, QuadraticPolynomial, Unsupported

Counts = dict[Term, int]
"""Each size's number, and how many outcomes each outcome index has."""
Supply = Callable[[str, tuple[int, ...]], Any]
"""An array of numbers for this name and shape, the same each time."""

_MOST_COUNTS = 14
_LONGEST_AXIS = 12


def counts_to_try(assumptions: Sequence[Term], conclusions: Sequence[Term]) -> list[Counts]:
    """The smallest ones that meet the assumptions about sizes alone, and those near the numbers that are mentioned."""
    terms = walk([*assumptions, *conclusions], into_calls=True)
    letters = [term for term in terms if term.op == "size" or (term.op == "index" and term.args[0].op == "outcomes")]
    axes = {axis for term in terms for axis in term.shape}
    about_sizes = [
        line
        for line in (*assumptions, *conclusions)
        if not any(each.op in ("symbol", "index") for each in line.subterms)
    ]
    mentioned = {int(term.data) + more for term in walk(about_sizes) if is_whole(term, 1) for more in (0, 1)}

    def numbers(letter: Term) -> list[int]:
        is_counted = letter in axes or letter.op == "index"
        near = [each for each in mentioned if letter.op == "size" and (each <= _LONGEST_AXIS or not is_counted)]
        return sorted({1, 2, 3, 4, *near, *([] if is_counted else [100])})

    def meets(counts: Counts) -> bool:
        return not any(Evaluator(counts).counterexample(line) for line in about_sizes if line in assumptions)

    ranges = [list(enumerate(numbers(letter))) for letter in letters]
    ranked = sorted(islice(product(*ranges), 4096), key=lambda chosen: sum((rank + 1) ** 2 for rank, _ in chosen))
    everyone = (dict(zip(letters, (number for _, number in chosen), strict=True)) for chosen in ranked)
    return list(islice(filter(meets, everyone), _MOST_COUNTS))


def values_of(lines: Sequence[Term], counts: Counts, supply: Supply) -> Values:
    """What each symbol of these lines is on the object with the supplied numbers."""
    values: dict[Any, Any] = {**counts, notation.root: root, notation.matrix_inverse: matrix_inverse}

    def hessian(size: int) -> Any:
        upper = supply("∇²L", (size * (size + 1) // 2,))
        return symmetric_from(upper, size)

    def gradient(at: Any) -> Any:
        return supply("∇L(0)", (len(at),)) + hessian(len(at)) @ at.ravel()

    def loss(at: Any) -> Any:
        return supply("L(0)", ())[()] + (supply("∇L(0)", (len(at),)) + gradient(at)) @ at.ravel() * Fraction(1, 2)

    values |= {smoothness.loss: loss, smoothness.loss_gradient: gradient}
    calls: dict[Symbol, list[Term]] = {}
    for term in walk(lines, into_calls=True):
        if term.op == "symbol" and not term.data.meaning:
            calls.setdefault(term.data, []).append(term)
    for symbol, (first, *others) in calls.items():
        shape = tuple(_count(axis, counts) for axis in first.shape if axis is not NO_AXIS)
        if symbol.arity:
            values[symbol] = partial(_called, first, _varying([first, *others], counts), shape, counts, supply)
        else:
            values[symbol] = supply(symbol.name, shape) if shape else supply(symbol.name, ())[()]
    return values


def symmetric_from(upper: Any, size: int) -> Any:
    matrix = np.zeros((size, size), dtype=object)
    matrix[np.triu_indices(size)] = matrix.T[np.triu_indices(size)] = upper
    return matrix


def _varying(calls: list[Term], counts: Counts) -> list[int]:
    """The positions of the arguments that are no outcome, and are not the same at every call."""
    by_position = list(zip(*(call.args[2:] for call in calls), strict=True))
    if any(
        len({each in counts and each.op == "index" and counts[each] for each in given}) > 1 for given in by_position
    ):
        raise Unsupported("a function takes two kinds of argument")
    return [
        position
        for position, given in enumerate(by_position)
        if not _is_outcome(given[0]) and (len(set(given)) > 1 or given[0].free)
    ]


def _is_outcome(term: Term) -> bool:
    return term.op == "index" and term.args[0].op == "outcomes"


def _called(call: Term, varying: list[int], shape: tuple[int, ...], counts: Counts, supply: Supply, *given: Any) -> Any:
    """At each outcome, the function is affine in the arguments that vary."""
    drawn = [(counts[term], value) for term, value in zip(call.args[2:], given, strict=True) if _is_outcome(term)]
    outcomes, picked = (tuple(pair[side] for pair in drawn) for side in (0, 1))
    value = supply(call.data.name, outcomes + shape)[picked]
    if not varying:
        return value
    entries = np.concatenate([np.ravel(np.asarray(given[position], dtype=object)) for position in varying])
    return value + supply(f"∂{call.data.name}", outcomes + shape + entries.shape)[picked] @ entries


def _count(axis: Term, counts: Counts) -> int:
    return int(axis.data) if axis.op == "number" else counts[axis]


def root(square: Any) -> Any:
    if isinstance(square, QuadraticPolynomial):
        raise Unsupported("a for_all takes a root of its letter")
    if isinstance(square, Expression):
        return Expression("root", square)
    if sign_of(square) <= 0:
        return 0
    if isinstance(square, int | Fraction):
        nearest = Fraction(*map(isqrt, square.as_integer_ratio()))
        if nearest**2 == square:
            return nearest
    return sympy.sqrt(square)


def sign_of(number: Any) -> int:
    """Exactly, for an algebraic number too: sympy finds its minimal polynomial if its digits do not tell."""
    try:
        return int(bool(number > 0)) - int(bool(number < 0))
    except TypeError:
        raise Unsupported("the sign of an irrational number is unknown") from None


def determinant(matrix: Any) -> Any:
    if len(matrix) > 7:
        raise Unsupported("a matrix is too large")
    known: dict[tuple[int, ...], Any] = {(): 1}

    def minor(columns: tuple[int, ...]) -> Any:
        if columns not in known:
            row = matrix[len(matrix) - len(columns)]
            parts = (row[c] * minor(columns[:k] + columns[k + 1 :]) * (-1) ** k for k, c in enumerate(columns))
            known[columns] = sum(parts)
        return known[columns]

    return minor(tuple(range(len(matrix))))


def matrix_inverse(matrix: Any) -> Any:
    size, whole = len(matrix), determinant(matrix)
    if not isinstance(whole, Expression | QuadraticPolynomial) and not sign_of(whole):
        return np.zeros((size, size), dtype=object)
    scale = Fraction(1) / whole
    cofactors: Iterator[Any] = (
        determinant(np.delete(np.delete(matrix, column, 0), row, 1)) * (-1) ** (row + column) * scale
        for row, column in product(range(size), repeat=2)
    )
    return filled(cofactors, (size, size))


def filled(entries: Any, shape: tuple[int, ...]) -> Any:
    return np.fromiter(entries, dtype=object, count=prod(shape)).reshape(shape)
