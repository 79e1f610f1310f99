"""Which multiples of the generators a search tries: those that can meet the goal's terms, or all up to a degree.

A solution's weights, written as a term that shows its sign.

What is left of a goal that has no certificate.

The certificate of one line, by attempts of growing size.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce
from itertools import combinations_with_replacement, product
from math import comb, gcd, lcm, prod
from operator import mul
from typing import Literal

from ..checker.deadline import in_time
from ..checker.notation import table, zero_like
from ..checker.proofs import ASSERTED, Sign
from ..checker.terms import NO_AXIS, RELATIONS, SCALAR, Term, as_term, make
from . import variables as laurent
from .generators import SQUARE, UNIT, Form, Generator, Generators, unused_names
from .semidefinite import Cone, Program, Vector, solve, triangle
from .variables import Laurent, Powers, Variables, common, times

_MOST_MONOMIALS = 1500
_MOST_IN_A_SQUARE = 24

Element = tuple[Powers, int]
"""A monomial times one of a form's words."""


@dataclass(frozen=True, eq=False)
class Block:
    """A generator, times a monomial of known sign, times a sum of the form's values at combinations of a basis."""

    generator: Generator
    form: Form
    weight: Powers
    basis: tuple[Element, ...]

    def entry(self, row: int, column: int, variables: Variables) -> Laurent:
        (left, first), (right, second) = self.basis[row], self.basis[column]
        inner = _weighted(self.generator, self.form, first, second)
        return laurent.shifted(inner, times(self.weight, times(left, right)), variables.orientation(self.weight))


def _weighted(generator: Generator, form: Form, row: int, column: int) -> Laurent:
    if form is SQUARE or generator is UNIT:
        return laurent.product(generator.polynomial, form.entry(row, column))
    if (key := (form, row, column)) not in generator.products:
        generator.products[key] = laurent.product(generator.polynomial, form.entry(row, column))
    return generator.products[key]


@dataclass
class Choice:
    variables: Variables
    bases: dict[tuple[Generator, Form, Powers], dict[Element, None]] = field(default_factory=lambda: defaultdict(dict))
    multiples: dict[tuple[Generator, Powers], None] = field(default_factory=dict)
    """Of the generators that are zero."""

    def blocks(self, *, squares: bool) -> list[Block]:
        """Without `squares` nothing is combined, which leaves a linear program."""
        if squares:
            return [Block(*key, tuple(basis)) for key, basis in self.bases.items() if basis]
        return [Block(*key, (element,)) for key, basis in self.bases.items() for element in basis]

    def add(self, generator: Generator, form: Form, word: int, powers: Powers) -> bool:
        """Take this multiple of the form's value at one word, if the monomial has a known sign."""
        if not (self.variables.is_named(powers) and self.variables.orientation(powers)):
            return False
        weight = tuple((variable, 1) for variable, power in powers if power % 2)
        root = tuple((variable, power // 2) for variable, power in powers if power // 2)
        self.bases[generator, form, weight][root, word] = None
        return True


def directed(
    seeds: Iterable[Powers],
    pairs: Sequence[tuple[Generator, Form]],
    zeros: Sequence[Generator],
    variables: Variables,
    *,
    rounds: int,
    squares: bool,
    dividing: bool,
    degree: int,
) -> Choice:
    """The multiples that share a monomial with the seeds, then with those multiples, and so on, up to a degree."""
    choice, met = Choice(variables), dict.fromkeys(seeds)
    diagonals = [
        (generator, form, word, _weighted(generator, form, word, word))
        for generator, form in pairs
        for word in range(len(form.words))
    ]

    def quotients(polynomial: Laurent, monomials: Iterable[Powers]) -> Iterator[Powers]:
        room = degree - laurent.degree(polynomial)
        for powers in in_time(polynomial):
            needed = {variable for variable, _ in powers if not (dividing and variable in variables.invertible)}
            for monomial in monomials:
                if needed <= holds[monomial]:
                    quotient = times(monomial, powers, -1)
                    if dividing or (all(power > 0 for _, power in quotient) and _degree(quotient) <= room):
                        yield quotient

    newest = list(met)
    holds = {monomial: laurent.variables_in([monomial]) for monomial in met}
    for round_number in range(rounds + 1):
        reached: list[Powers] = []
        for zero in zeros:
            for quotient in quotients(zero.polynomial, newest):
                if variables.is_named(quotient) and (zero, quotient) not in choice.multiples:
                    choice.multiples[zero, quotient] = None
                    reached += (times(powers, quotient) for powers in zero.polynomial)
        # The last round only lets equations cancel what the rounds before it have left.
        if round_number == rounds or len(met) > _MOST_MONOMIALS:
            break
        for generator, form, word, polynomial in diagonals:
            for quotient in dict.fromkeys(quotients(polynomial, newest)):
                if choice.add(generator, form, word, quotient):
                    reached += (times(powers, quotient) for powers in polynomial)
        for (generator, form, weight), basis in choice.bases.items() if squares else ():
            if len(basis) > _MOST_IN_A_SQUARE:
                continue
            for (root, word), other in product(list(basis), range(len(form.words))):
                cross = _weighted(generator, form, word, other)
                for quotient in quotients(laurent.shifted(cross, times(weight, root)), newest):
                    own = laurent.degree(_weighted(generator, form, other, other)) + len(weight) + 2 * _degree(quotient)
                    if variables.is_named(quotient) and len(basis) < _MOST_IN_A_SQUARE and own <= degree + 2 * dividing:
                        basis[quotient, other] = None
            block = Block(generator, form, weight, tuple(basis))
            for row, column in combinations_with_replacement(range(len(basis)), 2):
                if form is not SQUARE or row == column:
                    reached += block.entry(row, column, variables)
        newest = [monomial for monomial in dict.fromkeys(reached) if monomial not in met][:_MOST_MONOMIALS]
        met |= dict.fromkeys(newest)
        holds |= {monomial: laurent.variables_in([monomial]) for monomial in newest}
    return choice


def _degree(powers: Powers) -> int:
    return laurent.degree([powers])


def dense(
    letters: Sequence[int],
    degree: int,
    pairs: Sequence[tuple[Generator, Form]],
    zeros: Sequence[Generator],
    variables: Variables,
) -> Choice | None:
    """Every multiple by these variables up to this degree, unless there are too many."""
    if comb(len(letters) + degree, degree) > _MOST_MONOMIALS:
        return None
    by_degree = [
        [tuple(Counter(chosen).items()) for chosen in combinations_with_replacement(letters, d)]
        for d in range(degree + 1)
    ]

    def fitting(used: int) -> list[Powers]:
        return [powers for each in by_degree[: max(0, degree + 1 - used)] for powers in each]

    choice = Choice(variables)
    for generator, form in in_time(pairs):
        for word in range(len(form.words)):
            for powers in fitting(laurent.degree(generator.polynomial) + laurent.degree(form.entry(word, word))):
                choice.add(generator, form, word, powers)
    choice.multiples = {(zero, powers): None for zero in zeros for powers in fitting(laurent.degree(zero.polynomial))}
    return choice


Summand = tuple[bool, Term]
"""Whether it is subtracted, and the term."""
_LONGEST_CHAIN = 24


def summands(
    variables: Variables,
    squares: Iterable[tuple[Block, Fraction, Vector]],
    zeros: Mapping[tuple[Generator, Powers], Fraction],
    divisor: tuple[Fraction, Powers],
) -> list[Summand]:
    """Each divided by a positive number and a positive monomial."""
    number, monomial = divisor
    weights: dict[tuple[Powers, tuple[Term, ...]], Fraction] = defaultdict(Fraction)
    for block, weight, vector in squares:
        shared = common(block.basis[position][0] for position in vector)
        first, *rest = vector
        size = Fraction(
            gcd(*(each.numerator for each in vector.values())), lcm(*(e.denominator for e in vector.values()))
        )
        parts = []
        for position, value in vector.items():
            root, word = block.basis[position]
            words = [each for each in block.form.words[word : word + 1] if each is not as_term(1)]
            parts.append(
                signed(variables, value / size * (1 if vector[first] > 0 else -1), times(root, shared, -1), words)
            )
        square = () if block.form is SQUARE and not rest else (block.form.of(written_sum(parts)),)
        powers = times(times(block.weight, shared, 2), times(block.generator.scale, monomial, -1))
        weights[powers, block.generator.factors + square] += weight * size**2 / number
    found = [(False, variables.written(weight, *key, signed=True)) for key, weight in weights.items()]
    for (zero, powers), weight in zeros.items():
        scale = times(zero.scale, monomial, -1)
        found.append(
            signed(variables, weight / number * variables.orientation(scale), times(powers, scale), zero.factors)
        )
    return found


def signed(variables: Variables, number: Fraction, powers: Powers, factors: Sequence[Term] = ()) -> Summand:
    return number < 0, variables.written(abs(number), powers, factors)


def written_sum(parts: Sequence[Summand]) -> Term:
    """A long sum is written in groups, since the checker descends into a term by recursion."""
    if len(parts) > _LONGEST_CHAIN:
        starts = range(0, len(parts), _LONGEST_CHAIN)
        return written_sum([(False, written_sum(parts[start : start + _LONGEST_CHAIN])) for start in starts])
    if not parts:
        return as_term(0)
    (is_negative, first), *rest = parts
    return reduce(
        lambda total, part: total - part[1] if part[0] else total + part[1], rest, -first if is_negative else first
    )


def spelled_out(term: Term) -> Term:
    """The term with each line that it cites replaced by its value."""
    if term.op in RELATIONS:
        greater, lesser = term.args[::-1] if term.op in "≤<" else term.args
        return greater if lesser is as_term(0) else -lesser if greater is as_term(0) else greater - lesser
    cites = any(inner.op in RELATIONS for inner in term.subterms)
    return make(term.op, *map(spelled_out, term.args), data=term.data) if cites else term


def shortest_remainder(program: Program, goal: Laurent, scale: Powers, variables: Variables) -> Term | None:
    """Let any monomial stand in the certificate with either sign, at a cost that grows with its length."""
    rows = dict.fromkeys([*goal, *(key for column in program.columns() for key in column)])
    left_over = [
        Cone(
            (powers, side),
            {(0, 0): {powers: Fraction(side)}},
            ({0: Fraction(1)},),
            10.0 + variables.length(powers) ** 2,
        )
        for powers in rows
        if variables.is_named(powers)
        for side in (1, -1)
    ]
    solution = solve(replace(program, cones=(*program.cones, *left_over), target=goal)) if goal else None
    if solution is None:
        return None
    labels = {cone.label for cone in left_over}
    parts = [
        signed(variables, label[1] * weight * variables.orientation(scale), times(label[0], scale, -1))
        for label, weight, _ in solution.squares
        if label in labels
    ]
    return spelled_out(written_sum(sorted(parts, key=lambda part: part[0]))) if parts else None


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
