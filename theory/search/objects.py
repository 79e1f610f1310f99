"""Two stand-ins for a number, with which the evaluator computes as it does with fractions.

The objects that are tried: small sizes, equally likely outcomes, a quadratic loss and affine functions.

What a line asks of an object of the family, as the signs of some numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import combinations, count, islice, product
from math import isqrt, prod
from typing import Any

import numpy as np

from ..checker import facts as order
from ..checker import facts as smoothness
from ..checker import notation
from ..checker.deadline import in_time, seconds_left
from ..checker.notation import equal, matrix_root, squared_norm, zero_like
from ..checker.printing import is_property, written
from ..checker.proofs import ASSERTED, Sign
from ..checker.terms import NO_AXIS, Symbol, Term, is_whole, make, rewrite, substitute
from ..evaluation import Evaluator, Place, Values
from .generators import ordered, universal, walk


class Unsupported(Exception):
    """No object of the family can be checked against this statement."""


class _Arithmetic:
    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self if _is(other, 0) else self._plus(other)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return 0 if _is(other, 0) else self if _is(other, 1) else self._times(other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, exponent: int) -> Any:
        half = 1 if exponent < 2 else self ** (exponent // 2)
        return half * half * (self if exponent % 2 else 1)

    def _plus(self, other: Any) -> Any:
        raise NotImplementedError

    def _times(self, other: Any) -> Any:
        raise NotImplementedError


class Expression(_Arithmetic):
    """Arithmetic on unknowns, recorded to be done later."""

    def __init__(self, op: str, *parts: Any) -> None:
        seconds_left()
        self.op, self.parts = op, parts

    def _plus(self, other: Any) -> Any:
        return other + self if isinstance(other, QuadraticPolynomial) else Expression("+", self, other)

    def _times(self, other: Any) -> Any:
        return other * self if isinstance(other, QuadraticPolynomial) else Expression("*", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return Expression("inverse", self) * other


class QuadraticPolynomial(_Arithmetic):
    """A polynomial of degree at most 2 in the entries of the letters of a for_all, which are numbered from 1."""

    def __init__(self, coefficients: dict[tuple[int, int], Any]) -> None:
        self.coefficients = coefficients
        """By the two factors of each term, in order, where 0 is the factor 1."""

    def _plus(self, other: Any) -> Any:
        mine, theirs = self.coefficients, coefficients_of(other)
        return QuadraticPolynomial({key: mine.get(key, 0) + theirs.get(key, 0) for key in mine | theirs})

    def _times(self, other: Any) -> Any:
        result = QuadraticPolynomial({})
        for first, a in self.coefficients.items():
            for second, b in coefficients_of(other).items():
                _, vanishing, low, high = sorted(first + second)
                if vanishing:
                    raise Unsupported("a for_all is of degree above 2")
                result += QuadraticPolynomial({(low, high): a * b})
        return result

    def __rtruediv__(self, other: Any) -> Any:
        raise Unsupported("a for_all divides by its letter")


def coefficients_of(value: Any) -> dict[tuple[int, int], Any]:
    return value.coefficients if isinstance(value, QuadraticPolynomial) else {(0, 0): value}


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int | Fraction) and value == number


def in_order(values: Iterable[Any]) -> list[Expression]:
    """Every expression inside these, each after its parts."""
    found: dict[Expression, None] = {}
    waiting = [value for value in values if isinstance(value, Expression)]
    while waiting:
        missing = [part for part in waiting[-1].parts if isinstance(part, Expression) and part not in found]
        if missing:
            waiting += missing
        else:
            found[waiting.pop()] = None
    return list(found)


def in_floats(values: Sequence[Any], order: Sequence[Expression], points: Any) -> list[Any]:
    """The values at many points at once. The points have a row for each unknown."""
    done: dict[Expression, Any] = {}

    def of(value: Any) -> Any:
        return done[value] if isinstance(value, Expression) else np.float64(value)

    with np.errstate(all="ignore"):
        for each in in_time(order):
            match each.op, each.parts:
                case "unknown", (number,):
                    done[each] = points[number]
                case "+", (left, right):
                    done[each] = of(left) + of(right)
                case "*", (left, right):
                    done[each] = of(left) * of(right)
                case "inverse", (divisor,):
                    done[each] = np.where(of(divisor) == 0, 0, 1 / of(divisor))
                case "root", (square,):
                    done[each] = np.sqrt(np.maximum(of(square), 0))
                case _:
                    raise ValueError(f"unknown operation {each.op}")
    return [np.broadcast_to(of(value), points.shape[1:]) for value in values]


def in_smt(values: Sequence[Any]) -> tuple[list[str], list[str]]:
    """SMT-LIB commands that define the values from the unknowns u0, u1 …, and each value's name there."""
    names: dict[Expression, str] = {}
    commands, defined = [], {}  # type: tuple[list[str], dict[str, str]]

    def of(value: Any) -> str:
        if isinstance(value, Expression):
            return names[value]
        above, below = Fraction(value).as_integer_ratio()
        return f"(/ {above}.0 {below}.0)" if above >= 0 else f"(- {of(-value)})"

    for each in in_time(in_order(values)):
        if each.op == "unknown":
            names[each] = f"u{each.parts[0]}"
            continue
        first, *_ = parts = [of(part) for part in each.parts]
        formula, name = f"({each.op} {' '.join(parts)})", f"e{len(defined)}"
        names[each] = defined.setdefault(formula, name)
        if names[each] != name:
            continue
        if each.op in "+*":
            commands.append(f"(define-fun {name} () Real {formula})")
            continue
        meaning = {
            "inverse": f"(ite (= {first} 0.0) (= {name} 0.0) (= (* {first} {name}) 1.0))",
            "root": f"(ite (<= {first} 0.0) (= {name} 0.0) (and (> {name} 0.0) (= (* {name} {name}) {first})))",
        }
        commands += [f"(declare-const {name} Real)", f"(assert {meaning[each.op]})"]
    return commands, [of(value) for value in values]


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
    import sympy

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


Condition = tuple[Any, Sign]
"""A number, and the sign that it must have."""


class _Exactly(Evaluator):
    def value(self, term: Term, place: Place) -> Any:
        """An irrational formula that comes to 0 is made 0, so that nothing divides by it."""
        seconds_left()
        if term.op == "symbol" and term.data.meaning and term.data not in self._values:
            raise Unsupported(f"{term.data.name} has no value on these objects")
        value = super().value(term, place)
        return 0 if hasattr(value, "is_real") and not sign_of(value) else value


class Conditions:
    """An object refutes the statement if it meets all that is `assumed`, and fails something that is `concluded`."""

    def __init__(
        self, assumptions: Sequence[Term], conclusions: Sequence[Term], counts: Counts, supply: Supply
    ) -> None:
        # A conclusion about all vectors fails if it fails at one, which becomes part of the object.
        opened = [
            substitute(line, {index: _letter(index.data, index) for index in universal(line)}) for line in conclusions
        ]
        lines, self.lines = _without_matrix_roots([*assumptions, *opened]), list(conclusions)
        concluded, assumed = lines[len(assumptions) :][: len(conclusions)], lines[: len(assumptions)]
        assumed += lines[len(assumptions) + len(conclusions) :]
        self._counts, self._values = counts, values_of(lines, counts, supply)
        self._evaluator = _Exactly(self._values)
        self.assumed = [each for line in assumed for each in self._for_all(line)]
        self.concluded = [list(self._of(line, self._evaluator)) for line in concluded]
        self._concluded_lines = concluded

    def how_it_fails(self, position: int) -> str:
        line, shown = self._concluded_lines[position], written(self.lines[position]).text
        if is_property(line.args[0]):
            return f"{shown} fails"
        return f"{shown} fails: {self._evaluator.counterexample(line)}"

    def _for_all(self, line: Term) -> Iterator[Condition]:
        """A quadratic polynomial is nowhere negative just if the matrix of its coefficients is semidefinite."""
        if not universal(line):
            yield from self._of(line, self._evaluator)
            return
        letters, numbers = {index: _letter(f"?{index.data}", index) for index in ordered(universal(line))}, count(1)
        values = dict(self._values)
        for letter in letters.values():
            shape = tuple(1 if axis is NO_AXIS else int(self._evaluator.value(axis, {})) for axis in letter.shape)
            values[letter] = filled((QuadraticPolynomial({(0, number): 1}) for number in numbers), shape)
        for value, needed in self._of(substitute(line, letters), _Exactly(values)):
            coefficients = dict(coefficients_of(value))
            if needed is Sign.ZERO:
                yield from ((each, needed) for each in coefficients.values())
                continue
            if needed is Sign.POSITIVE:
                # It is enough that the polynomial stays above half its value at 0.
                yield coefficients.get((0, 0), 0), needed
                coefficients[0, 0] = coefficients.get((0, 0), 0) * Fraction(1, 2)
            factors = sorted({factor for key in coefficients for factor in key})
            entries = (
                coefficients.get((min(a, b), max(a, b)), 0) * (1 + (a == b)) for a, b in product(factors, repeat=2)
            )
            yield from _minors(filled(entries, (len(factors),) * 2), Sign.NOT_NEGATIVE)

    def _of(self, line: Term, evaluator: Evaluator) -> Iterator[Condition]:
        if any(index not in self._counts for index in line.free):
            raise Unsupported("a line has an index that is no outcome")
        left, indices = line.args[0], ordered(line.free)
        for chosen in in_time(product(*(range(self._counts[index]) for index in indices))):
            place = dict(zip(indices, chosen, strict=True))
            if not is_property(left):
                entries = np.ravel(np.asarray(evaluator.value(line.body, place), dtype=object))
                yield from ((entry, ASSERTED[line.op]) for entry in entries)
            elif left.data == smoothness.smooth:
                # A quadratic loss has one Hessian, so the ends of a segment speak for all of it.
                start, end, beta = left.args[2:]
                slopes = [make("symbol", *each.shape, each, data=smoothness.loss_gradient) for each in (start, end)]
                allowed = beta * squared_norm(end - start)
                for each in allowed, beta * allowed - squared_norm(slopes[1] - slopes[0]):
                    yield evaluator.value(each, place), Sign.NOT_NEGATIVE
            elif left.data in (order.below, order.definite):
                is_order = left.data == order.below
                matrix = evaluator.value(left.args[3] - left.args[2] if is_order else left.args[2], place)
                yield from ((matrix[a, b] - matrix[b, a], Sign.ZERO) for a, b in combinations(range(len(matrix)), 2))
                yield from _minors(matrix, Sign.NOT_NEGATIVE if is_order else Sign.POSITIVE)
            else:
                raise Unsupported(f"{left.data.name} has no value on these objects")


def is_met(condition: Condition) -> bool:
    value, needed = condition
    return {-1: Sign.UNKNOWN, 0: Sign.ZERO, 1: Sign.POSITIVE}[sign_of(value)].implies(needed)


def _minors(matrix: Any, needed: Sign) -> Iterator[Condition]:
    determinant(matrix)  # Refuses a large one at once.
    for size in range(1, len(matrix) + 1):
        for chosen in in_time(combinations(range(len(matrix)), size)):
            yield determinant(matrix[np.ix_(chosen, chosen)]), needed


def _letter(name: str, like: Term) -> Term:
    return Symbol(name, shape=like.shape)()


def _without_matrix_roots(lines: list[Term]) -> list[Term]:
    """Each root becomes a letter, and lines at the end say that it is the one semidefinite root."""
    while roots := [term for term in walk(lines, into_calls=True) if term.op == "symbol" and term.data == matrix_root]:
        if roots[0].free:
            raise Unsupported("a random matrix has a root")
        letter = _letter(written(roots[0]).text, roots[0])
        lines = [rewrite(line, equal(roots[0], letter)) for line in lines]
        lines += [order.below(zero_like(letter), letter) > 0, equal(letter @ letter, roots[0].args[2])]
    return lines
