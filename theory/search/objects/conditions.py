"""What a line asks of an object of the family, as the signs of some numbers."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations, count, product
from typing import Any

import numpy as np
import sympy

from ...checker.certificates import ASSERTED, Sign
from ...checker.deadline import in_time, seconds_left
from ...checker.facts import order, smoothness
from ...checker.language.notation import equal, matrix_root, squared_norm, zero_like
from ...checker.language.printing import is_property, written
from ...checker.language.substitution import Symbol, rewrite, substitute
from ...checker.language.terms import NO_AXIS, Term, make
from ...evaluation import Evaluator, Place
from ..certificates.words import ordered, universal, walk
from .expressions import QuadraticPolynomial, Unsupported, coefficients_of
from .family import Counts, Supply, determinant, filled, sign_of, values_of

Condition = tuple[Any, Sign]
"""A number, and the sign that it must have."""


class _Exactly(Evaluator):
    def value(self, term: Term, place: Place) -> Any:
        """An irrational formula that comes to 0 is made 0, so that nothing divides by it."""
        seconds_left()
        if term.op == "symbol" and term.data.meaning and term.data not in self._values:
            raise Unsupported(f"{term.data.name} has no value on these objects")
        value = super().value(term, place)
        return 0 if isinstance(value, sympy.Expr) and not sign_of(value) else value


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
