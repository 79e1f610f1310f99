"""The objects that are tried, and what a statement asks of their numbers.

An object has small sizes, equally likely outcomes, a quadratic loss and affine functions. Each line becomes a list of
numbers and the signs that they must have. The same code runs on exact numbers, which confirms a counterexample, and on
`Expression`s, which leaves the numbers open for a search.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import combinations, count, islice
from itertools import product as choices
from math import comb, isqrt, prod
from typing import Any

import numpy as np

from ..checker.deadline import in_time, seconds_left
from ..checker.facts import below, definite, loss, loss_gradient, matrix_inverse, matrix_root, smooth
from ..checker.notation import equal, matrix, squared_norm, zero_like
from ..checker.printing import is_property, written
from ..checker.proofs import ASSERTED, Sign
from ..checker.symbols import root
from ..checker.terms import NO_AXIS, Symbol, Term, is_whole, make, rewrite, substitute, walk
from ..evaluation import Evaluator, Place
from .semidefinite import symmetric_from
from .variables import Laurent, Powers, combined, degree, product, times, variables_in

Lines = Sequence[Term]
Counts = dict[Term, int]
"""Each size's number, and how many outcomes each outcome index has."""
Supply = Callable[[str, tuple[int, ...]], Any]
"""An array of numbers for this name and shape, the same each time."""
Condition = tuple[Any, Sign]
"""A number, and the sign that it must have."""

_MOST_COUNTS, _LONGEST_AXIS, _LARGEST_MATRIX = 14, 12, 7


class Unsupported(Exception):
    """No object of the family can be checked against this statement."""


class Expression:
    """Arithmetic on unknowns, recorded to be done later. The evaluator computes with it as it does with fractions."""

    def __init__(self, op: str, *parts: Any) -> None:
        """The op is "+", "*", "inverse" or "root", or else "unknown" or "any" with a number to tell it from others.

        "any" is an entry of a letter of a for_all.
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


def counts_to_try(assumptions: Lines, conclusions: Lines) -> list[Counts]:
    """The smallest ones that meet the assumptions about sizes alone, and those near the numbers that are mentioned."""
    lines = [*assumptions, *conclusions]
    terms = walk(lines)
    letters = [term for term in terms if term.op == "size" or term.over == "outcomes"]
    about_sizes = [line for line in lines if not any(each.op in ("symbol", "index") for each in line.subterms)]
    mentioned = {int(term.data) + more for term in walk(about_sizes) if is_whole(term, 1) for more in (0, 1)}

    def numbers(letter: Term) -> list[int]:
        is_axis = any(letter in term.shape for term in terms)
        more = [each for each in {*mentioned, 100} if letter.op == "size" and (each <= _LONGEST_AXIS or not is_axis)]
        return sorted({1, 2, 3, 4, *more})

    def meets(counts: Counts) -> bool:
        return not any(Evaluator(counts).counterexample(line) for line in about_sizes if line in assumptions)

    ranked = islice(choices(*(enumerate(numbers(letter), start=1) for letter in letters)), 4096)
    smallest_first = sorted(ranked, key=lambda chosen: sum(rank**2 for rank, _ in chosen))
    everyone = (dict(zip(letters, [number for _, number in chosen], strict=True)) for chosen in smallest_first)
    return list(islice(filter(meets, everyone), _MOST_COUNTS))


class _Exactly(Evaluator):
    def value(self, term: Term, place: Place) -> Any:
        """An irrational formula that comes to 0 is made 0, so that nothing divides by it."""
        seconds_left()
        if term.op == "symbol" and term.data not in self._values:
            raise Unsupported(f"{term.name} has no value on these objects")
        value = super().value(term, place)
        return 0 if hasattr(value, "is_real") and not _sign(value) else value


class Conditions:
    """An object refutes the statement if it meets all that is `assumed`, and fails something that is `concluded`."""

    def __init__(self, assumptions: Lines, conclusions: Lines, counts: Counts, supply: Supply) -> None:
        self._conclusions, self._counts, self._supply = conclusions, counts, supply
        # A conclusion about all vectors fails if it fails at one, which becomes part of the object.
        lines = [*(substitute(line, _as_letters(line, "")) for line in conclusions), *assumptions]
        # Each root of a matrix becomes a letter, which is assumed to be the one semidefinite root.
        while roots := [term for term in walk(lines) if term.data == matrix_root]:
            if roots[0].free:
                raise Unsupported("a random matrix has a root")
            letter = matrix(written(roots[0]).text, *roots[0].shape)
            lines = [rewrite(line, equal(roots[0], letter)) for line in lines]
            lines += [below(zero_like(letter), letter) > 0, equal(letter @ letter, *roots[0].arguments)]
        self._opened, assumed = lines[: len(conclusions)], lines[len(conclusions) :]
        self._values = self._meanings(assumed + self._opened)
        self._evaluator = _Exactly(self._values)
        self.assumed = [each for line in assumed for each in self._for_all(line)]
        self.concluded = [list(self._of(line, self._evaluator)) for line in self._opened]

    def failure(self) -> str | None:
        """With exact numbers: how the first conclusion to fail does so, or None if none does."""
        for line, opened, conditions in zip(self._conclusions, self._opened, self.concluded, strict=True):
            if not are_met(conditions):
                where = "" if is_property(line.args[0]) else f": {self._evaluator.counterexample(opened)}"
                return f"{written(line)} fails{where}"
        return None

    def _meanings(self, lines: list[Term]) -> dict[Any, Any]:
        """What each symbol of these lines is on the object with the supplied numbers."""
        supply, sizes = self._supply, Evaluator(self._counts)

        def gradient(at: Any) -> Any:
            at_zero, upper = supply("∇L(0)", (len(at),)), supply("∇²L", (comb(len(at) + 1, 2),))
            return at_zero + symmetric_from(upper, len(at)) @ at.ravel()

        def quadratic(at: Any) -> Any:
            return supply("L(0)", ())[()] + (supply("∇L(0)", (len(at),)) + gradient(at)) @ at.ravel() * Fraction(1, 2)

        values: dict[Any, Any] = {root: _root, matrix_inverse: _inverse, loss: quadratic, loss_gradient: gradient}
        calls: dict[Symbol, list[Term]] = {}
        for term in walk(lines):
            if term.is_arbitrary:
                calls.setdefault(term.data, []).append(term)
        for symbol, uses in calls.items():
            shape = tuple(sizes.count(axis) for axis in uses[0].shape if axis is not NO_AXIS)
            function = self._affine(symbol.name, shape, zip(*(use.arguments for use in uses), strict=True))
            values[symbol] = function if symbol.arity else function()
        return values | self._counts

    def _affine(self, name: str, shape: tuple[int, ...], by_position: Iterable[tuple[Term, ...]]) -> Callable[..., Any]:
        """A function that at each outcome is affine in the arguments that are not the same at every call."""
        outcomes, varying = {}, []
        for position, given in enumerate(by_position):
            number, *others = {each.over == "outcomes" and self._counts[each] for each in given}
            if others:
                raise Unsupported("a function takes two kinds of argument")
            if number:
                outcomes[position] = number
            elif len(set(given)) > 1 or given[0].free:
                varying.append(position)
        shape = (*outcomes.values(), *shape)

        def function(*arguments: Any) -> Any:
            picked = tuple(arguments[position] for position in outcomes)
            value = self._supply(name, shape)[picked]
            entries = [entry for position in varying for entry in np.asarray(arguments[position], dtype=object).flat]
            return value + self._supply(f"∂{name}", (*shape, len(entries)))[picked] @ entries if entries else value

        return function

    def _for_all(self, line: Term) -> Iterator[Condition]:
        """A quadratic polynomial is nowhere negative just if the matrix of its coefficients is semidefinite."""
        if not (letters := _as_letters(line, "?")):
            yield from self._of(line, self._evaluator)
            return
        entries = (Expression("any", number) for number in count())
        values = self._values | {letter: filled(entries, self._evaluator.shape(letter)) for letter in letters.values()}
        for value, needed in self._of(substitute(line, letters), _Exactly(values)):
            coefficients = _quadratic(value)
            if needed is Sign.ZERO:
                yield from ((each, needed) for each in coefficients.values())
                continue
            if needed is Sign.POSITIVE:
                # It is enough that the polynomial stays above half its value at 0.
                coefficients[()] = coefficients.get((), 0) * Fraction(1, 2)
                yield coefficients[()], needed
            basis: list[Powers] = [((variable, 1),) for variable in sorted(variables_in(*coefficients))]
            basis += [()] * any(degree(each) < 2 for each in coefficients)
            gram = (coefficients.get(times(a, b), 0) * (1 + (a == b)) for a, b in choices(basis, repeat=2))
            yield from ((each, Sign.NOT_NEGATIVE) for each, _ in _invariants(filled(gram, (len(basis),) * 2)))

    def _of(self, line: Term, evaluator: Evaluator) -> Iterator[Condition]:
        if not line.free <= self._counts.keys():
            raise Unsupported("a line has an index that is no outcome")
        left = line.args[0]
        for place in in_time(evaluator.places(line.free_over(), {})):
            if not is_property(left):
                entries = np.asarray(evaluator.value(line.body, place), dtype=object).flat
                yield from ((entry, ASSERTED[line.op]) for entry in entries)
            elif left.data == smooth:
                # A quadratic loss has one Hessian, so the ends of a segment speak for all of it.
                start, end, beta = left.arguments
                first, last = (make("symbol", *each.shape, each, data=loss_gradient) for each in (start, end))
                allowed = beta * squared_norm(end - start)
                for each in allowed, beta * allowed - squared_norm(last - first):
                    yield evaluator.value(each, place), Sign.NOT_NEGATIVE
            elif left.data in (below, definite):
                *lower, upper = left.arguments
                gap = evaluator.value(upper - lower[0] if lower else upper, place)
                yield from ((gap[a, b] - gap[b, a], Sign.ZERO) for a, b in combinations(range(len(gap)), 2))
                yield from ((each, Sign.NOT_NEGATIVE if lower else Sign.POSITIVE) for each, _ in _invariants(gap))
            else:
                raise Unsupported(f"{left.name} has no value on these objects")


def _as_letters(line: Term, mark: str) -> dict[Term, Term]:
    return {index: matrix(mark + index.name, *index.shape) for index in line.free_over("everything")}


def _quadratic(value: Any) -> Laurent:
    """The value as a polynomial of degree at most 2 in the entries of the letters of a for_all."""

    def of_constant(function: Callable[[Any], Any], polynomial: Laurent) -> Laurent:
        if degree(*polynomial):
            raise Unsupported("a for_all divides by its letter, or takes its root")
        return {(): function(polynomial.get((), 0))}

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
        "root": partial(of_constant, _root),
    }
    return Formulas([value]).computed(lambda number: {(): number}, operations)[0]


def _invariants(square: Any) -> Iterator[tuple[Any, Any]]:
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


def _inverse(square: Any) -> Any:
    *_, (determinant, adjugate) = _invariants(square)
    return adjugate * (len(square) * _reciprocal(determinant))


def _reciprocal(number: Any) -> Any:
    return Fraction(1) / number if isinstance(number, Expression) or _sign(number) else 0


def _root(square: Any) -> Any:
    if isinstance(square, Expression):
        return Expression("root", square)
    if _sign(square) <= 0:
        return 0
    if isinstance(square, int | Fraction) and (near := Fraction(*map(isqrt, square.as_integer_ratio()))) ** 2 == square:
        return near
    import sympy

    return sympy.sqrt(square)


def _sign(number: Any) -> int:
    """Exactly, for an algebraic number too: sympy finds its minimal polynomial if its digits do not tell."""
    try:
        return bool(number > 0) - bool(number < 0)
    except TypeError:
        raise Unsupported("the sign of an irrational number is unknown") from None


def are_met(conditions: Iterable[Condition]) -> bool:
    signs = {-1: Sign.UNKNOWN, 0: Sign.ZERO, 1: Sign.POSITIVE}
    return all(signs[_sign(value)].implies(needed) for value, needed in conditions)


def filled(entries: Iterable[Any], shape: tuple[int, ...]) -> Any:
    """An array of this shape from the next so many entries, which may be any objects."""
    return np.fromiter(entries, dtype=object, count=prod(shape)).reshape(shape)
