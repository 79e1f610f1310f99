"""The objects that are tried, and what a statement asks of their numbers.

An object has small sizes, equally likely outcomes, a quadratic or Huber loss and affine functions. Its sequences run
by their recurrences, which therefore hold at every step. Any other line about all steps is met whatever the step and
those sequences are. Each line becomes a list of numbers and the signs that they must have. The same code runs on exact
numbers, which confirms a counterexample, and on `Expression`s, for a search.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import combinations, islice
from itertools import product as choices
from math import comb
from typing import Any, NamedTuple

import numpy as np

from ..checker.deadline import in_time, seconds_left
from ..checker.facts import below, definite, loss, loss_gradient, matrix_inverse, matrix_root, smooth
from ..checker.notation import equal, matrix, squared_norm, zero_like
from ..checker.printing import is_property, written
from ..checker.proofs import ASSERTED, Sign
from ..checker.symbols import power, root
from ..checker.terms import NO_AXIS, Symbol, Term, as_term, is_step, is_whole, make, rewrite, substitute, walk
from ..evaluation import Evaluator, Place, Rule, Values, definitions
from .expressions import Expression, Unsupported, anything, everywhere, invariants, inverse_of, root_of, sign_of
from .losses import on_huber
from .semidefinite import symmetric_from
from .sequences import is_of_numbers, tidied, values_in

Supply = Callable[[str, tuple[int, ...]], Any]
"""An array of numbers for this name and shape, the same each time."""
Condition = tuple[Any, Sign]
"""A number, and the sign that it must have."""
Lines = Sequence[Term]
Counts = dict[Term, int]
"""Each size's number, how many outcomes each outcome index has, and the step at which the conclusions are taken."""

_MOST_COUNTS, _LONGEST_AXIS = 14, 12
_STEPS = (0, 1, 2, 4, 12)


class Family(NamedTuple):
    """The objects that differ only in their numbers."""

    counts: Counts
    is_huber: bool = False
    is_at_rest: bool = False
    """Whether only sequences of numbers run by their recurrences, and the others stay where they start."""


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

    combined = islice(choices(*map(numbers, letters)), 4096)
    smallest_first = sorted(combined, key=lambda chosen: sum(min(number, 5) ** 2 for number in chosen))
    everyone = (dict(zip(letters, chosen, strict=True)) for chosen in smallest_first)
    return list(islice(filter(meets, everyone), _MOST_COUNTS))


def families(assumptions: Lines, conclusions: Lines) -> Iterator[Family]:
    """The simplest first: quadratic losses and early steps."""
    everyone, terms = counts_to_try(assumptions, conclusions), walk([*assumptions, *conclusions])
    counters = {each for line in conclusions for each in line.free_over("steps")}
    has_steps = any(line.free_over("steps") for line in assumptions)
    stepped = [counts | dict.fromkeys(counters, step) for counts in everyone[:3] for step in _STEPS if counters]
    for counts in stepped or everyone:
        yield Family(counts)
        if has_steps and not conclusions:
            yield Family(counts, is_at_rest=True)
    if conclusions and any(term.data in (loss, loss_gradient) for term in terms):
        yield from (Family(counts, is_huber=True) for counts in stepped[: len(_STEPS)] or everyone[:2])


class _Exactly(Evaluator):
    def __init__(self, values: Values, rules: Sequence[Rule]) -> None:
        super().__init__(values)
        self._rules = rules

    def _computed(self, term: Term, place: Place) -> Any:
        for rule in (each for each in self._rules if each.symbol == term.data):
            step, (left, right) = self.value(rule.step_in(term), place), rule.line.args
            if isinstance(step, Expression):
                return anything(self.shape(term))
            if step % 1 or step < 0:
                raise Unsupported("a sequence is taken at what may be no step")
            if step == rule.ahead or (step > rule.ahead and rule.counter is not None):
                given = {own: self.value(each, place) for own, each in zip(left.arguments, term.arguments, strict=True)}
                return self.value(right, given | dict.fromkeys(left.free_over("steps"), step - rule.ahead))
        return super()._computed(term, place)

    def value(self, term: Term, place: Place) -> Any:
        """An irrational formula that comes to 0 is made 0, so that nothing divides by it."""
        seconds_left()
        if term.op == "symbol" and term.data not in self._values:
            raise Unsupported(f"{term.name} has no value on these objects")
        value = super().value(term, place)
        return 0 if hasattr(value, "is_real") and not sign_of(value) else value


class Conditions:
    """An object refutes the statement if it meets all that is `assumed`, and fails something that is `concluded`."""

    def __init__(
        self, assumptions: Lines, conclusions: Lines, family: Family, supply: Supply, *, is_exact: bool
    ) -> None:
        # Where the numbers are left open, so are the roots of constants: no solver is handed an irrational number.
        self._root = root_of if is_exact else partial(Expression, "root")
        self._conclusions, self._family, self._counts, self._supply = conclusions, family, family.counts, supply
        # A conclusion about all vectors or steps fails if it fails at one, which becomes part of the object.
        steps = {each: as_term(number) for each, number in self._counts.items() if each.over == "steps"}
        lines = [*(substitute(line, _as_letters(line, "") | steps) for line in conclusions), *map(tidied, assumptions)]
        if family.is_huber:
            lines = on_huber(lines[: len(conclusions)], lines[len(conclusions) :])
        # Each root of a matrix becomes a letter, which is assumed to be the one semidefinite root.
        while roots := [term for term in walk(lines) if term.data == matrix_root]:
            if roots[0].free:
                raise Unsupported("a random matrix has a root")
            letter = matrix(written(roots[0]).text, *roots[0].shape)
            lines = [rewrite(line, equal(roots[0], letter)) for line in lines]
            lines += [below(zero_like(letter), letter) > 0, equal(letter @ letter, *roots[0].arguments)]
        self._opened, assumed = lines[: len(conclusions)], lines[len(conclusions) :]
        self._rules = definitions(line for line in assumed if is_of_numbers(line) or not family.is_at_rest)
        recurrences = [rule.line for rule in self._rules if rule.counter is not None]
        self._values = self._meanings(assumed + self._opened)
        self._evaluator = _Exactly(self._values, self._rules)
        self.assumed = [each for line in assumed if line not in recurrences for each in self._for_all(line)]
        self.concluded = [list(self._of(line, self._evaluator)) for line in self._opened]

    def failure(self) -> str | None:
        """With exact numbers: how the first conclusion to fail does so, or None if none does."""
        for line, opened, conditions in zip(self._conclusions, self._opened, self.concluded, strict=True):
            if not are_met(conditions):
                where = "" if is_property(line.args[0]) else f": {self._evaluator.counterexample(opened)}"
                return f"{written(line)} fails{where}"
        return None

    def derived(self) -> dict[str, Any]:
        """The numbers that follow from those supplied. A sequence is given as far as the conclusions take it."""
        evaluator, found = self._evaluator, {}
        last = max((evaluator.value(step, {}) for step in values_in(self._opened).values()), default=0)
        for rule in self._rules:
            left = rule.line.args[0]
            ranges = [
                range(int(last) + 1) if is_step(each) else range(evaluator.count(each.args[0]))
                for each in left.arguments
            ]
            entries = [
                evaluator.value(make("symbol", *left.shape, *chosen, data=left.data), {}) for chosen in choices(*ranges)
            ]
            axes = [evaluator.count(axis) for axis in left.shape if axis is not NO_AXIS]
            found[left.name] = np.array(entries, dtype=object).reshape([*map(len, ranges), *axes])[()]
        return found

    def _meanings(self, lines: list[Term]) -> dict[Any, Any]:
        """What each symbol of these lines is on the object with the supplied numbers."""
        supply, sizes = self._supply, Evaluator(self._counts)

        def gradient(at: Any) -> Any:
            at_zero, upper = supply("∇L(0)", (len(at),)), supply("∇²L", (comb(len(at) + 1, 2),))
            return at_zero + symmetric_from(upper, len(at)) @ at.ravel()

        def quadratic(at: Any) -> Any:
            return supply("L(0)", ())[()] + (supply("∇L(0)", (len(at),)) + gradient(at)) @ at.ravel() * Fraction(1, 2)

        values: dict[Any, Any] = {root: self._root, power: _power, matrix_inverse: inverse_of}
        values |= {loss: quadratic, loss_gradient: gradient}
        calls: dict[Symbol, list[Term]] = {}
        for term in walk(lines):
            if term.is_arbitrary:
                calls.setdefault(term.data, []).append(term)
        for symbol, uses in calls.items():
            shape = tuple(sizes.count(axis) for axis in uses[0].shape if axis is not NO_AXIS)
            function = self._affine(symbol, shape, zip(*(use.arguments for use in uses), strict=True))
            is_given = any(rule.symbol == symbol for rule in self._rules)
            values[symbol] = function if symbol.arity or is_given else function()
        return values | self._counts

    def _affine(self, symbol: Symbol, shape: tuple[int, ...], by_position: Iterable[Lines]) -> Callable[..., Any]:
        """A function that at each outcome is affine in the arguments that are not the same at every call.

        A sequence that has a recurrence has any values at the steps before that begins.
        """
        name, varying = symbol.name, []
        own = (rule for rule in self._rules if rule.symbol == symbol and rule.counter is not None)
        outcomes = {rule.argument: rule.ahead for rule in own if rule.argument is not None}
        for position, given in enumerate(by_position):
            number, *others = {each.over == "outcomes" and self._counts[each] for each in given}
            if others:
                raise Unsupported("a function takes two kinds of argument")
            if number:
                outcomes[position] = number
            elif position in outcomes or (self._family.is_at_rest and all(map(is_step, given))):
                continue
            elif len(set(given)) > 1 or given[0].free:
                varying.append(position)
        shape = (*outcomes.values(), *shape)

        def function(*given: Any) -> Any:
            picked = tuple(int(given[position]) for position in outcomes)
            value = self._supply(name, shape)[picked]
            entries = [entry for position in varying for entry in np.asarray(given[position], dtype=object).flat]
            return value + self._supply(f"∂{name}", (*shape, len(entries)))[picked] @ entries if entries else value

        return function

    def _for_all(self, line: Term) -> Iterator[Condition]:
        """Conditions under which an assumption holds at all the steps and values that it speaks of."""
        if not (letters := _as_letters(line, "?")) and not line.free_over("steps"):
            yield from self._of(line, self._evaluator)
            return
        values = self._values | {letter: anything(self._evaluator.shape(letter)) for letter in letters.values()}
        for value, needed in self._of(substitute(line, letters), _Exactly(values, self._rules)):
            yield from everywhere(value, needed, self._root)

    def _of(self, line: Term, evaluator: Evaluator) -> Iterator[Condition]:
        if line.free_over("size", "horizon"):
            raise Unsupported("a line has an index that is no outcome and no step")
        left, steps = line.args[0], {counter: anything() for counter in line.free_over("steps")}
        for place in in_time(evaluator.places(line.free_over("outcomes"), steps)):
            if not is_property(left):
                entries = np.asarray(evaluator.value(line.body, place), dtype=object).flat
                yield from ((entry, ASSERTED[line.op]) for entry in entries)
            elif left.data == smooth and not self._family.is_huber:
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
                yield from ((each, Sign.NOT_NEGATIVE if lower else Sign.POSITIVE) for each, _ in invariants(gap))
            else:
                raise Unsupported(f"{left.name} has no value on these objects")


def are_met(conditions: Iterable[Condition]) -> bool:
    signs = {-1: Sign.UNKNOWN, 0: Sign.ZERO, 1: Sign.POSITIVE}
    return all(signs[sign_of(value)].implies(needed) for value, needed in conditions)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Expression):
        return anything()
    if exponent % 1 or exponent < 0:
        raise Unsupported("an exponent is not whole")
    return base ** int(exponent)


def _as_letters(line: Term, mark: str) -> dict[Term, Term]:
    return {index: matrix(mark + index.name, *index.shape) for index in line.free_over("everything")}
