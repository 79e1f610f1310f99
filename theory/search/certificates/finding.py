"""The certificate of one line, by attempts of growing size."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import combinations_with_replacement
from math import prod
from operator import mul
from typing import Literal

from ...checker.certificates import ASSERTED, Sign
from ...checker.deadline import in_time
from ...checker.language.notation import table, zero_like
from ...checker.language.terms import NO_AXIS, SCALAR, Term, as_term, make
from . import laurent
from .blocks import Block, Choice, dense, directed
from .forms import SQUARE, UNIT, Generator
from .generators import Generators
from .remainder import shortest_remainder
from .solving.program import Cone, Program, triangle
from .solving.rounding import solve
from .variables import Variables
from .words import unused_names
from .writing import summands, written_sum

ABSURD = as_term(-1) >= 0
_MOST_PRODUCTS, _SHORT_PRODUCT, _MOST_ENTRIES = 300, 36, 60_000
_SCALE = "the weights of the goal's multiplier add up to 1"


@dataclass(frozen=True)
class Attempt:
    rounds: int = 0
    """Of multiples that meet the goal's terms. With 0, every multiple up to a degree."""
    above: int = 0
    """How far the degree of a multiple may be above those of the goal and the known lines."""
    factors: int = 1
    """How many known lines a product may have."""
    squares: bool = True
    rich: bool = False
    dividing: bool = False
    multiplier: Literal["none", "positive", "any"] = "none"
    """What the goal itself may be multiplied by."""


CHEAP = (Attempt(1, above=2, squares=False), Attempt(3, above=1, squares=False), Attempt(2), Attempt(factors=2))
BY_PRODUCTS = Attempt(3, above=2, factors=2, squares=False, rich=True)
QUICK = (
    *CHEAP,
    Attempt(2, factors=2, squares=False, dividing=True),
    Attempt(2, factors=2),
    Attempt(3, rich=True),
    BY_PRODUCTS,
)
CENTRED = (Attempt(factors=2), Attempt(above=1, factors=3))
THOROUGH = (
    Attempt(above=1, factors=3),
    Attempt(above=2, factors=2, multiplier="positive"),
    Attempt(3, factors=2, multiplier="positive"),
    Attempt(3, above=1, factors=2, rich=True),
    Attempt(above=1, factors=3, multiplier="any"),
    Attempt(above=2, factors=2, multiplier="any"),
    Attempt(3, factors=2, rich=True, multiplier="any"),
    Attempt(2, factors=2, rich=True, dividing=True),
)


@dataclass(frozen=True)
class Found:
    """The line, times the multiplier if there is one, expands to the certificate."""

    certificate: Term
    multiplier: Term | None
    instances: dict[Term, tuple[Term, dict[Term, Term]]]


class Finder:
    def __init__(self, line: Term, known: Sequence[Term], variables: Variables) -> None:
        self._line, self._known, self._variables = line, known, variables
        self._tried: set[object] = set()
        # A line about a matrix is one about its entry at new indices.
        self._entry = [
            size if size is NO_AXIS else make("index", size, data=next(unused_names(stem, [line, *known])))
            for size, stem in zip(line.shape, "ij", strict=True)
        ]
        goal = line if line.shape == SCALAR else make("entry", line, *self._entry)
        self._goal, self._generators = goal, {False: Generators(goal, known, self._variables, rich=False)}
        self._polynomial, self._scale = self._variables.cleared(self._variables.polynomial(goal))

    def find(self, attempt: Attempt) -> Found | None:
        needed = ASSERTED[self._line.op]
        if not self._polynomial and needed is not Sign.POSITIVE:
            return Found(zero_like(self._line), None, {})
        if attempt.rich not in self._generators:
            self._generators[True] = Generators(self._goal, self._known, self._variables, rich=True)
        generators = self._generators[attempt.rich]
        multipliers = self._multipliers(attempt, generators)
        if (choice := self._choice(attempt, generators, multipliers)) is None:
            return None
        if sum(len(block.basis) ** 2 + 8 for block in choice.blocks(squares=attempt.squares)) > _MOST_ENTRIES:
            return None
        program = self._program(choice, attempt, multipliers).pruned()
        if program is None or program.outline in self._tried:
            return None
        self._tried.add(program.outline)
        if (solution := solve(program)) is None:
            return None
        of_goal = [(block, weight, vector) for (block, multiplies), weight, vector in solution.squares if multiplies]
        others = [(block, weight, vector) for (block, multiplies), weight, vector in solution.squares if not multiplies]
        if self._line is ABSURD:
            # All the positive terms together may cancel to 0, so only one of them divides.
            of_goal, others = of_goal[:1], others + of_goal[1:]
        multiplier, divisor = None, of_goal[0][1]
        if len(of_goal) > 1 or of_goal[0][0] is not multipliers[0]:
            multiplier = written_sum(summands(self._variables, of_goal, {}, (divisor, ())))
        certificate = written_sum(summands(self._variables, others, solution.free, (divisor, self._scale)))
        if self._line.shape != SCALAR:
            certificate = table(certificate, *self._entry)
        cited = certificate.subterms
        return Found(
            certificate, multiplier, {line: how for line, how in generators.instances.items() if line in cited}
        )

    def remainder(self) -> Term | None:
        """The shortest part of the line that is left when known lines and squares take up the rest."""
        attempt = Attempt(2, above=1, squares=False)
        choice = self._choice(attempt, Generators(self._goal, self._known, self._variables, rich=True), [])
        assert choice is not None
        program = self._program(choice, attempt, [], strict=False)
        return shortest_remainder(program, self._polynomial, self._scale, self._variables)

    def _multipliers(self, attempt: Attempt, generators: Generators) -> list[Block]:
        """The first is 1."""
        choice = Choice(self._variables)
        choice.add(UNIT, SQUARE, 0, ())
        if attempt.multiplier != "none" and self._line.shape == SCALAR and self._line.op != "=":
            for variable in self._letters(generators):
                for power in (1, 2)[: attempt.above or 1]:
                    choice.add(UNIT, SQUARE, 0, ((variable, power),))
            for generator in generators.signed:
                if laurent.degree(generator.polynomial) <= (attempt.above or 1):
                    choice.add(generator, SQUARE, 0, ())
        return choice.blocks(squares=False)

    def _letters(self, generators: Generators) -> list[int]:
        """The named variables of the goal, and of the lines that are linked to it."""
        lines = [laurent.variables_in(each.polynomial) for each in (*generators.signed, *generators.zeros)]
        found = laurent.variables_in(self._polynomial) or set().union(*lines)
        while more := [each for each in lines if each & found and each - found]:
            found = found.union(*more)
        return [variable for variable in sorted(found) if self._variables.is_named(((variable, 1),))]

    def _choice(self, attempt: Attempt, generators: Generators, multipliers: list[Block]) -> Choice | None:
        is_equation = self._line.op == "="
        lines = [each.polynomial for each in (*generators.signed, *generators.zeros)]
        degree = max(1, *map(laurent.degree, [self._polynomial, *lines]))
        products = [UNIT]
        for count in range(1, 1 if is_equation else attempt.factors + 1):
            chosen = [
                factors
                for factors in in_time(combinations_with_replacement(generators.signed, count))
                if sum(laurent.degree(each.polynomial) for each in factors) <= degree + attempt.above + attempt.dividing
                or (attempt.rounds and prod(len(each.polynomial) for each in factors) <= _SHORT_PRODUCT)
            ]
            if count == 1 or len(products) + len(chosen) <= _MOST_PRODUCTS:
                products += [reduce(mul, each) for each in in_time(chosen)]
        pairs = [] if is_equation else [(each, SQUARE) for each in products]
        if attempt.squares and not is_equation:
            weights = products[: 1 + len(generators.signed) * (attempt.factors > 1)]
            pairs += [(each, form) for form in generators.forms for each in weights]
        if not attempt.rounds:
            return dense(self._letters(generators), degree + attempt.above, pairs, generators.zeros, self._variables)
        seeds = [*self._polynomial, *(powers for block in multipliers for powers in self._times_goal(block))]
        if self._line is ABSURD or ASSERTED[self._line.op] is Sign.POSITIVE:
            strict: list[Generator] = products if self._line is ABSURD else []
            seeds += [(), *(((variable, 1),) for variable in sorted(self._variables.strict) if attempt.squares)]
            seeds += [((variable, 2),) for variable in sorted(self._variables.strict) if strict]
            seeds += [powers for each in strict if each.is_strict for powers in each.polynomial]
        return directed(
            seeds,
            pairs,
            generators.zeros,
            self._variables,
            rounds=attempt.rounds,
            squares=attempt.squares,
            dividing=attempt.dividing,
            degree=max(degree, laurent.degree(seeds)) + attempt.above,
        )

    def _times_goal(self, block: Block) -> laurent.Laurent:
        return laurent.product(block.entry(0, 0, self._variables), self._polynomial)

    def _is_strict(self, block: Block) -> bool:
        ((root, _),) = block.basis
        is_product = block.form is SQUARE and block.generator.is_strict
        return is_product and self._variables.is_strict(block.weight) and self._variables.is_strict(root)

    def _program(self, choice: Choice, attempt: Attempt, multipliers: list[Block], *, strict: bool = True) -> Program:
        """A cone's label is its block, and whether that multiplies the goal."""
        strict &= self._line is ABSURD or ASSERTED[self._line.op] is Sign.POSITIVE
        positive = list(filter(self._is_strict, choice.blocks(squares=False))) if strict else []
        if self._line is ABSURD:
            multipliers, positive = multipliers[:1] + positive, []
        cones = [self._cone(block) for block in in_time(choice.blocks(squares=attempt.squares))]
        cones += [self._cone(block, is_strict=True) for block in positive]
        for block in multipliers:
            counts = attempt.multiplier == "any" or self._is_strict(block)
            column = laurent.shifted(self._times_goal(block), (), -1) | ({_SCALE: Fraction(1)} if counts else {})
            cones.append(Cone((block, True), {(0, 0): column}, ({0: Fraction(1)},), float(block is not multipliers[0])))
        free = {(zero, powers): laurent.shifted(zero.polynomial, powers) for zero, powers in choice.multiples}
        return Program(tuple(cones), free, {_SCALE: Fraction(1)}, strict and self._line is not ABSURD)

    def _cone(self, block: Block, *, is_strict: bool = False) -> Cone:
        size = len(block.basis)
        entries = {place: block.entry(*place, self._variables) for place in in_time(triangle(size))}
        cost = (1 + len(block.generator.factors) / 4) / (1 + is_strict)
        return Cone((block, False), entries, tuple({each: Fraction(1)} for each in range(size)), cost, is_strict)
