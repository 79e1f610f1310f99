"""Arithmetic that works alike on exact numbers and on `Expression`s, which leave the numbers open for a search."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import count
from math import isqrt, prod
from typing import Any

import numpy as np

from ..checker.deadline import in_time, seconds_left
from ..checker.proofs import Sign
from .variables import Laurent, Powers, combined, degree, product, times, variables_in

_LARGEST_MATRIX = 7
_serials = count()


class Unsupported(Exception):
    """No object of the family can be checked against this statement."""


class Expression:
    """Arithmetic on unknowns, recorded to be done later. The evaluator computes with it as it does with fractions."""

    def __init__(self, op: str, *parts: Any) -> None:
        """The op is "+", "*", "inverse" or "root", or else "unknown" or "any" with a number to tell it from others.

        "any" stands for every number: an entry of a letter of a for_all, a step, or a sequence at such a step.
        """
        seconds_left()
        self.op, self.parts = op, parts

    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self if other == 0 else Expression("+", self, other)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return 0 if other == 0 else self if other == 1 else Expression("*", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -1 * other

    def __rsub__(self, other: Any) -> Any:
        return -1 * self + other

    def __rtruediv__(self, other: Any) -> Any:
        return Expression("inverse", self) * other

    def __pow__(self, exponent: int) -> Any:
        return prod([self] * exponent)


def anything(shape: tuple[int, ...] = ()) -> Any:
    return filled((Expression("any", number) for number in _serials), shape)[()]


class Formulas:
    """Some numbers and expressions, ready to be computed in another arithmetic."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        self.order: dict[Expression, None] = {}
        """Every expression inside them, each after its parts."""
        waiting = [value for value in values if isinstance(value, Expression)]
        while waiting:  # A long sum is too deep for recursion.
            missing = [part for part in waiting[-1].parts if isinstance(part, Expression) and part not in self.order]
            waiting += missing
            if not missing:
                self.order[waiting.pop()] = None

    def computed(self, constant: Callable[[Any], Any], operations: Mapping[str, Callable[..., Any]]) -> list[Any]:
        """Their values, given the function that converts a constant and one for each op."""
        done: dict[Expression, Any] = {}

        def of(value: Any) -> Any:
            return done[value] if isinstance(value, Expression) else constant(value)

        for each in in_time(self.order):
            done[each] = operations[each.op](*(each.parts if each.op in ("unknown", "any") else map(of, each.parts)))
        return list(map(of, self._values))


def everywhere(value: Any, needed: Sign, root: Callable[[Any], Any]) -> Iterator[tuple[Any, Sign]]:
    """Numbers, and signs for them that give the value its sign whatever stands for every number in it.

    A quadratic polynomial is nowhere negative just if the matrix of its coefficients is semidefinite.
    """
    coefficients = _as_quadratic(value, root)
    if needed is Sign.ZERO:
        yield from ((each, needed) for each in coefficients.values())
        return
    if needed is Sign.POSITIVE:
        # It is enough that the polynomial stays above half its value at 0.
        coefficients[()] = coefficients.get((), 0) * Fraction(1, 2)
        yield coefficients[()], needed
    basis: list[Powers] = [((variable, 1),) for variable in sorted(variables_in(*coefficients))]
    basis += [()] * any(degree(each) < 2 for each in coefficients)
    gram = (coefficients.get(times(a, b), 0) * (1 + (a == b)) for a in basis for b in basis)
    yield from ((each, Sign.NOT_NEGATIVE) for each, _ in invariants(filled(gram, (len(basis),) * 2)))


def _as_quadratic(value: Any, root: Callable[[Any], Any]) -> Laurent:
    """The value as a polynomial of degree at most 2 in what stands for every number, and in its inverses and roots."""

    def of_constant(function: Callable[[Any], Any], polynomial: Laurent) -> Laurent:
        return {((next(_serials), 1),): 1} if degree(*polynomial) else {(): function(polynomial.get((), 0))}

    def times_within_degree(left: Laurent, right: Laurent) -> Laurent:
        if degree(*left) + degree(*right) > 2:
            raise Unsupported("a for_all is of degree above 2")
        return product(left, right)

    operations: dict[str, Callable[..., Laurent]] = {
        "unknown": lambda number: {(): Expression("unknown", number)},
        "any": lambda number: {((number, 1),): 1},
        "+": lambda left, right: combined([(1, left), (1, right)]),
        "*": times_within_degree,
        "inverse": partial(of_constant, _reciprocal),
        "root": partial(of_constant, root),
    }
    return Formulas([value]).computed(lambda number: {(): number}, operations)[0]


def invariants(square: Any) -> Iterator[tuple[Any, Any]]:
    """For k from 1, k! times the sum of the principal k × k minors, by the Faddeev–LeVerrier recursion.

    A symmetric matrix is semidefinite just if none is negative, and definite just if all are positive. The matrix that
    comes with the last is (n − 1)! times the adjugate.
    """
    if len(square) > _LARGEST_MATRIX:
        raise Unsupported("a matrix is too large")
    adjugate = unit = np.eye(len(square), dtype=object)
    for k in range(1, len(square) + 1):
        whole = square @ adjugate
        yield whole.trace(), adjugate
        adjugate = unit * whole.trace() - k * whole


def inverse_of(square: Any) -> Any:
    *_, (determinant, adjugate) = invariants(square)
    return adjugate * (len(square) * _reciprocal(determinant))


def _reciprocal(number: Any) -> Any:
    return Fraction(1) / number if isinstance(number, Expression) or sign_of(number) else 0


def root_of(square: Any) -> Any:
    if isinstance(square, Expression):
        return Expression("root", square)
    if sign_of(square) <= 0:
        return 0
    if isinstance(square, int | Fraction) and (near := Fraction(*map(isqrt, square.as_integer_ratio()))) ** 2 == square:
        return near
    import sympy

    return sympy.sqrt(square)


def sign_of(number: Any) -> int:
    """Exactly, for an algebraic number too: sympy finds its minimal polynomial if its digits do not tell."""
    try:
        return bool(number > 0) - bool(number < 0)
    except TypeError:
        raise Unsupported("the sign of an irrational number is unknown") from None


def filled(entries: Iterable[Any], shape: tuple[int, ...]) -> Any:
    """An array of this shape from the next so many entries, which may be any objects."""
    return np.fromiter(entries, dtype=object, count=prod(shape)).reshape(shape)
