"""The certificate of one line: a sum of products of known lines times squares, plus multiples of equations.

An `Attempt` says how large a family of such sums to try. Within it, finding the weights is a semidefinite program.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import chain, combinations_with_replacement
from itertools import product as choices
from math import comb, prod
from operator import mul
from typing import NamedTuple

from ..checker.deadline import in_time
from ..checker.notation import table, zero_like
from ..checker.printing import written
from ..checker.proofs import ASSERTED, Sign
from ..checker.terms import NO_AXIS, RELATIONS, SCALAR, Term, as_term, make
from .generators import SQUARE, UNIT, Form, Generator, Generators, new_index
from .semidefinite import Cone, Program, Solution, Square, solve, triangle
from .variables import Laurent, Powers, Variables, combined, common, degree, product, shifted, times, variables_in

ABSURD = as_term(-1) >= 0
_MOST_PRODUCTS, _SHORT_PRODUCT, _MOST_ENTRIES = 300, 36, 60_000
_MOST_MONOMIALS, _MOST_IN_A_SQUARE, _LONGEST_SUM = 1500, 24, 24
_SCALE = "the weights of the goal's multiplier add up to 1"

Diagonal = tuple[Generator, Form, int]
"""A generator times a form's value at one of its words."""


@dataclass(frozen=True)
class Attempt:
    rounds: int = 0
    """How many times to add the multiples that share a monomial with those so far. With 0, take all up to a degree."""
    above: int = 0
    """How far the degree of a multiple may be above those of the goal and the known lines."""
    factors: int = 1
    """How many known lines a product may have."""
    squares: bool = True
    """Without squares of sums, the program is a linear one."""
    rich: bool = False
    """Whether to use the larger set of `Generators`."""
    dividing: bool = False
    """Whether a multiple may divide by what is known not to be 0."""
    multiplier: Sign | None = None
    """If the goal itself may be multiplied by something, the sign that this must have."""
    linear: bool = False
    """Whether lines about vectors are multiplied by parameters only. Then `factors` counts lines about parameters."""


CHEAP = (Attempt(1, above=2, squares=False), Attempt(3, above=1, squares=False), Attempt(2), Attempt(factors=2))
BY_PRODUCTS = Attempt(3, above=2, factors=2, squares=False, rich=True)
QUICK = (
    *CHEAP,
    Attempt(2, factors=2, squares=False, dividing=True),
    Attempt(2, factors=2),
    Attempt(3, rich=True),
    BY_PRODUCTS,
)
LINEAR = (
    Attempt(linear=True, squares=False),
    Attempt(linear=True, factors=0),
    Attempt(linear=True),
    Attempt(linear=True, multiplier=Sign.POSITIVE),
    Attempt(linear=True, factors=2),
    Attempt(linear=True, factors=2, above=1),
)
THOROUGH = (
    Attempt(above=1, factors=3),
    Attempt(above=2, factors=2, multiplier=Sign.POSITIVE),
    Attempt(3, factors=2, multiplier=Sign.POSITIVE),
    Attempt(3, above=1, factors=2, rich=True),
    Attempt(above=1, factors=3, multiplier=Sign.NOT_NEGATIVE),
    Attempt(above=2, factors=2, multiplier=Sign.NOT_NEGATIVE),
    Attempt(3, factors=2, rich=True, multiplier=Sign.NOT_NEGATIVE),
    Attempt(2, factors=2, rich=True, dividing=True),
)


class _Block(NamedTuple):
    """A generator, times a monomial of known sign, times a sum of the form's values at combinations of a basis."""

    generator: Generator
    form: Form
    weight: Powers
    basis: tuple[tuple[Powers, int], ...]
    """Each element is a monomial times one of the form's words."""


class _Multiples:
    """The multiples of the generators that one attempt tries."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._bases: dict[tuple[Generator, Form, Powers], dict[tuple[Powers, int], None]] = defaultdict(dict)
        self._weighted = cache(lambda generator, form, *place: product(generator.polynomial, form.entry(*place)))
        self.of_zeros: dict[tuple[Generator, Powers], Laurent] = {}

    def blocks(self, *, squares: bool = False) -> Iterator[_Block]:
        """Without `squares`, each element of a basis is a block of its own."""
        if squares:
            return (_Block(*key, tuple(basis)) for key, basis in self._bases.items())
        return (_Block(*key, (element,)) for key, basis in self._bases.items() for element in basis)

    def entry(self, block: _Block, row: int = 0, column: int = 0) -> Laurent:
        generator, form, weight, basis = block
        (left, first), (right, second) = basis[row], basis[column]
        inner = self._weighted(generator, form, first, second)
        return shifted(inner, times(weight, times(left, right)), self._variables.orientation(weight))

    def add(self, generator: Generator, form: Form, word: int, powers: Powers) -> bool:
        """Take this multiple of the form's value at one word, if the monomial has a known sign."""
        if not (self._variables.is_named(powers) and self._variables.orientation(powers)):
            return False
        weight = tuple((variable, 1) for variable, power in powers if power % 2)
        root = tuple((variable, power // 2) for variable, power in powers if power // 2)
        self._bases[generator, form, weight][root, word] = None
        return True

    def add_all(self, letters: Sequence[int], highest: int, diagonals: list[Diagonal], zeros: list[Generator]) -> None:
        """Take every multiple by these variables up to this degree."""
        for diagonal in in_time(diagonals):
            for powers in _monomials(letters, highest - degree(*self._weighted(*diagonal, diagonal[2]))):
                self.add(*diagonal, powers)
        for zero in zeros:
            for powers in _monomials(letters, highest - degree(*zero.polynomial)):
                self.of_zeros[zero, powers] = shifted(zero.polynomial, powers)

    def add_around(
        self, seeds: list[Powers], highest: int, diagonals: list[Diagonal], zeros: list[Generator], attempt: Attempt
    ) -> None:
        """Take the multiples that share a monomial with the seeds, then with those multiples, and so on."""
        variables, dividing = self._variables, attempt.dividing
        met: set[Powers] = set()

        def quotients(polynomial: Laurent) -> Iterator[Powers]:
            room = highest - degree(*polynomial)
            for powers in in_time(polynomial):
                needed = variables_in(powers) - variables.invertible if dividing else variables_in(powers)
                for monomial, held in newest.items():
                    if needed <= held:
                        quotient = times(monomial, powers, -1)
                        if dividing or (all(power > 0 for _, power in quotient) and degree(quotient) <= room):
                            yield quotient

        for number in range(attempt.rounds + 1):
            unmet = [each for each in dict.fromkeys(seeds) if each not in met]
            newest = {each: variables_in(each) for each in unmet[:_MOST_MONOMIALS]}
            met.update(newest)
            seeds = []
            for zero in zeros:
                for quotient in filter(variables.is_named, quotients(zero.polynomial)):
                    seeds += self.of_zeros.setdefault((zero, quotient), shifted(zero.polynomial, quotient))
            # The last round only lets equations cancel what the rounds before it have left.
            if number == attempt.rounds or len(met) > _MOST_MONOMIALS:
                return
            for diagonal in diagonals:
                polynomial = self._weighted(*diagonal, diagonal[2])
                for quotient in dict.fromkeys(quotients(polynomial)):
                    if self.add(*diagonal, quotient):
                        seeds += shifted(polynomial, quotient)
            # A square of a sum brings its cross terms.
            for block in self.blocks(squares=True) if attempt.squares else ():
                if block.form is not SQUARE and len(block.basis) <= _MOST_IN_A_SQUARE:
                    seeds += chain(*(self.entry(block, *place) for place in triangle(len(block.basis))))

    def add_linear(self, seeds: list[Powers], generators: Generators, attempt: Attempt) -> None:
        """Take the multiples that the seeds lead to, by parameters at about the exponents that the seeds have."""
        variables, rest = self._variables, cache(self._variables.apart_from_parameters)
        lines = [each for each in (*generators.signed, *generators.norms) if any(map(rest, each.polynomial))]
        highest = _highest(powers for each in lines + generators.zeros for powers in each.polynomial) | _highest(seeds)
        divisors = variables_in(*(each.scale for each in lines))

        def height(powers: Powers) -> int:
            return sum(power for each, power in powers if power > 0 and each in variables.parameters)

        tallest = max(map(height, seeds), default=0)

        @cache
        def is_modest(powers: Powers, above: int) -> bool:
            is_within = all(-(each in divisors) <= power <= highest.get(each, 0) + above for each, power in powers)
            return is_within and height(powers) <= tallest + above

        # The lines about parameters, but for those that their variables' signs imply.
        bounds = [
            each
            for each in generators.signed
            if each not in lines
            and variables_in(*each.polynomial) <= highest.keys()
            and any(variables.orientation(powers) * number <= 0 for powers, number in each.polynomial.items())
        ]
        chosen = (each for count in range(attempt.factors + 1) for each in combinations_with_replacement(bounds, count))
        offers = defaultdict(list)
        for weight in (reduce(mul, each, UNIT) for each in chosen):
            forms = [(weight, form, word) for form in generators.forms for word in range(len(form.words))]
            for diagonal in [(weight * line, SQUARE, 0) for line in (UNIT, *lines)] + forms * attempt.squares:
                for powers in self._weighted(*diagonal, diagonal[2]):
                    offers[rest(powers)].append((powers, weight, diagonal))
        met, tried = set(seeds), set()
        for monomial in in_time(waiting := list(dict.fromkeys(seeds))):  # It grows meanwhile.
            found: list[Powers] = []
            for powers, weight, diagonal in offers[rest(monomial)]:
                if (key := (*diagonal, quotient := times(monomial, powers, -1))) not in tried:
                    tried.add(key)
                    above = attempt.above + (diagonal[1] is not SQUARE)
                    if all(is_modest(times(quotient, each), above) for each in weight.polynomial) and self.add(*key):
                        found += shifted(self._weighted(*diagonal, diagonal[2]), quotient)
            for zero in generators.zeros:
                for quotient in (times(monomial, powers, -1) for powers in zero.polynomial):
                    is_linear = not (rest(quotient) and any(map(rest, zero.polynomial)))
                    if is_linear and variables.is_named(quotient) and is_modest(quotient, attempt.above):
                        found += self.of_zeros.setdefault((zero, quotient), shifted(zero.polynomial, quotient))
            waiting += dict.fromkeys(each for each in found if each not in met)
            met.update(found)


def _highest(monomials: Iterable[Powers]) -> dict[int, int]:
    """The highest exponent of each variable."""
    return dict(sorted(chain(*monomials)))


def _monomials(letters: Sequence[int], highest: int) -> list[Powers]:
    chosen = (each for count in range(highest + 1) for each in combinations_with_replacement(letters, count))
    return [tuple(Counter(each).items()) for each in chosen]


class Found(NamedTuple):
    """The line, times the multiplier if there is one, expands to the certificate."""

    certificate: Term
    multiplier: Term | None = None
    instances: Sequence[tuple[Term, dict[Term, Term]]] = ()
    """The lines about all vectors that the certificate cites, with the values at which it does."""


class Finder:
    """Looks for the certificate of one line, from the known lines."""

    def __init__(self, line: Term, known: Sequence[Term], variables: Variables) -> None:
        self._line, self._variables = line, variables
        self._is_strict = ASSERTED[line.op] is Sign.POSITIVE
        # A line about a matrix is one about its entry at new indices. Their names tell their sizes apart.
        self._place = [
            size
            if size is NO_AXIS
            else new_index(f"{name}_{written(size).text.replace('_', '')}", size, [line, *known])
            for name, size in zip("ij", line.shape, strict=True)
        ]
        goal = line if line.shape == SCALAR else make("entry", line.body, *self._place)
        self._generators = cache(partial(Generators, goal, known, variables))
        self._generators(False)  # It finds the variables' signs, which clearing the goal needs.
        self._goal, self._scale = variables.cleared(goal)

    def find(self, attempt: Attempt) -> Found | None:
        if not self._goal and not self._is_strict:
            return Found(zero_like(self._line))
        generators, multiples = self._generators(attempt.rich), _Multiples(self._variables)
        multipliers = self._multipliers(attempt, generators)
        multiplied = [product(multiples.entry(block), self._goal) for block in multipliers]
        if attempt.linear:
            generators.name_inner_products()
            multiples.add_linear(list(chain(*multiplied)), generators, attempt)
        else:
            self._choose(multiples, attempt, generators, list(chain(*multiplied)))
        blocks = list(multiples.blocks(squares=attempt.squares))
        if attempt.linear:
            # Squares of sums of parameters are seldom needed, and stall the solver.
            blocks = [each for each in blocks if each.form is not SQUARE]
            blocks += [each for each in multiples.blocks() if each.form is SQUARE]
        if sum(len(block.basis) ** 2 + 8 for block in blocks) > _MOST_ENTRIES:
            return None
        cones = [_cone(block, multiples) for block in in_time(blocks)]
        positive = filter(self._is_positive, multiples.blocks())
        if self._line is ABSURD:
            # The negative of any positive term will do for −1.
            multipliers += positive
        elif self._is_strict:
            cones += [replace(_cone(block, multiples), is_strict=True) for block in positive]
        for position, block in enumerate(multipliers):
            counts = attempt.multiplier is Sign.NOT_NEGATIVE or self._is_positive(block)
            column = combined([(-1, product(multiples.entry(block), self._goal)), (counts, {_SCALE: 1})])
            cones.append(Cone(position, {(0, 0): column}, cost=position > 0))
        solution = solve(Program(cones, multiples.of_zeros, {_SCALE: 1}, self._is_strict))
        return self._found(solution, multipliers, generators) if solution else None

    def remainder(self) -> Term | None:
        """The shortest part of the line that is left when known lines and squares take up the rest."""
        variables, multiples = self._variables, _Multiples(self._variables)
        self._choose(multiples, Attempt(2, above=1, squares=False), self._generators(True), list(self._goal))
        cones = [_cone(block, multiples) for block in multiples.blocks()]
        # Any monomial may stand in the certificate with either sign, at a cost that grows with its length.
        monomials = dict.fromkeys(chain(self._goal, *Program(cones, multiples.of_zeros, {}).columns))
        for powers, side in choices(filter(variables.is_named, monomials), (1, -1)):
            length = len(variables.written(Fraction(1), powers).subterms)
            cones.append(Cone((powers, side), {(0, 0): {powers: side}}, cost=10 + length**2))
        solution = self._goal and solve(Program(cones, multiples.of_zeros, self._goal))
        left = [
            self._summand(label[1] * weight * variables.orientation(self._scale), times(label[0], self._scale, -1))
            for label, weight, _ in (solution.squares if solution else ())
            if not isinstance(label, _Block)
        ]
        return spelled_out(_sum(left)) if left else None

    def _multipliers(self, attempt: Attempt, generators: Generators) -> list[_Block]:
        """What the goal may be multiplied by a sum of. The first is 1."""
        multiples, highest = _Multiples(self._variables), attempt.above or 1
        multiples.add(UNIT, SQUARE, 0, ())
        if attempt.multiplier and self._line.shape == SCALAR and self._line.op != "=":
            for variable, power in choices(() if attempt.linear else self._letters(generators), range(1, highest + 1)):
                multiples.add(UNIT, SQUARE, 0, ((variable, power),))
            for generator in generators.signed:
                is_plain = variables_in(*generator.polynomial) <= self._variables.parameters
                if is_plain if attempt.linear else degree(*generator.polynomial) <= highest:
                    multiples.add(generator, SQUARE, 0, ())
        return list(multiples.blocks())

    def _letters(self, generators: Generators) -> list[int]:
        """The named variables of the goal and of the known lines."""
        found = variables_in(*self._goal, *chain(*(each.polynomial for each in generators.signed + generators.zeros)))
        return [variable for variable in sorted(found) if self._variables.is_named(((variable, 1),))]

    def _choose(self, multiples: _Multiples, attempt: Attempt, generators: Generators, seeds: list[Powers]) -> None:
        signed, zeros = generators.signed, generators.zeros
        highest = max(1, degree(*self._goal, *(powers for each in signed + zeros for powers in each.polynomial)))
        products = [UNIT]
        diagonals: list[Diagonal] = []
        if self._line.op != "=":
            for count in range(1, attempt.factors + 1):
                chosen = [
                    factors
                    for factors in in_time(combinations_with_replacement(signed, count))
                    if sum(degree(*each.polynomial) for each in factors) <= highest + attempt.above + attempt.dividing
                    or (attempt.rounds and prod(len(each.polynomial) for each in factors) <= _SHORT_PRODUCT)
                ]
                if count == 1 or len(products) + len(chosen) <= _MOST_PRODUCTS:
                    products += [reduce(mul, each) for each in in_time(chosen)]
            diagonals += [(each, SQUARE, 0) for each in products]
            for form in generators.forms if attempt.squares else ():
                diagonals += choices([UNIT, *signed] if attempt.factors > 1 else [UNIT], [form], range(len(form.words)))
        if not attempt.rounds:
            letters, highest = self._letters(generators), highest + attempt.above
            if comb(len(letters) + highest, highest) <= _MOST_MONOMIALS:
                multiples.add_all(letters, highest, diagonals, zeros)
            return
        # A strict goal needs a positive term, and a contradiction may end in any.
        if self._is_strict or self._line is ABSURD:
            seeds += [(), *(((variable, 1),) for variable in sorted(self._variables.strict) if attempt.squares)]
        if self._line is ABSURD:
            seeds += [((variable, 2),) for variable in sorted(self._variables.strict)]
            seeds += [powers for each in products if each.is_strict for powers in each.polynomial]
        multiples.add_around(seeds, max(highest, degree(*seeds)) + attempt.above, diagonals, zeros, attempt)

    def _is_positive(self, block: _Block) -> bool:
        generator, form, weight, ((root, _),) = block
        return form is SQUARE and generator.is_strict and self._variables.is_strict(weight + root)

    def _found(self, solution: Solution, multipliers: list[_Block], generators: Generators) -> Found:
        """A cone's label is its block, or the position of a multiplier."""
        of_goal = [(multipliers[at], weight, vector) for at, weight, vector in solution.squares if isinstance(at, int)]
        squares = [each for each in solution.squares if isinstance(each[0], _Block)]
        if self._line is ABSURD:
            # All the positive terms together may cancel to 0, so only one of them divides.
            of_goal, squares = of_goal[:1], squares + of_goal[1:]
        (first, divisor, _), *more = of_goal
        parts = self._squares(squares, divisor, self._scale)
        for (zero, powers), weight in solution.free.items():
            scale = times(zero.scale, self._scale, -1)
            number = weight / divisor * self._variables.orientation(scale)
            parts.append(self._summand(number, times(powers, scale), zero.factors))
        certificate = _sum(parts) if self._line.shape == SCALAR else table(_sum(parts), *self._place)
        multiplier = _sum(self._squares(of_goal, divisor, ())) if more or first is not multipliers[0] else None
        instances = [how for line, how in generators.instances.items() if line in certificate.subterms]
        return Found(certificate, multiplier, instances)

    def _squares(self, squares: Iterable[Square], divisor: Fraction, scale: Powers) -> list[Term]:
        """The squares, divided by a positive number and a positive monomial, as terms that show their signs."""
        weights: dict[tuple[Powers, tuple[Term, ...]], Fraction] = defaultdict(Fraction)
        for (generator, form, sign, basis), weight, vector in squares:
            # What the terms of a combination have in common goes outside its square.
            shared, size = common(basis[position][0] for position in vector), Fraction(vector[min(vector)])
            parts = []
            for position, value in vector.items():
                root, word = basis[position]
                words = [] if form.words[word] is as_term(1) else [form.words[word]]
                parts.append(self._summand(value / size, times(root, shared, -1), words))
            square = () if form is SQUARE and len(parts) == 1 else (form.of(_sum(parts)),)
            powers = times(times(sign, shared, 2), times(generator.scale, scale, -1))
            weights[powers, generator.factors + square] += weight * size**2 / divisor
        return [self._variables.written(weight, *key, signed=True) for key, weight in weights.items()]

    def _summand(self, number: Fraction, powers: Powers, factors: Sequence[Term] = ()) -> Term:
        term = self._variables.written(abs(number), powers, factors)
        return -term if number < 0 else term


def _cone(block: _Block, multiples: _Multiples) -> Cone:
    size, cost = len(block.basis), 1 + len(block.generator.factors) / 4
    entries = {place: multiples.entry(block, *place) for place in in_time(triangle(size))}
    return Cone(block, entries, cost, [{each: 1} for each in range(size)])


def _sum(parts: Sequence[Term]) -> Term:
    """A long sum is written in groups, since the checker descends into a term by recursion."""
    if len(parts) > _LONGEST_SUM:
        return _sum([_sum(parts[start : start + _LONGEST_SUM]) for start in range(0, len(parts), _LONGEST_SUM)])
    return reduce(Term.__add__, parts or [as_term(0)])


def spelled_out(term: Term) -> Term:
    """The term with each line that it cites replaced by its value."""
    if term.op in RELATIONS:
        greater, lesser = term.sides
        return greater if lesser is as_term(0) else -lesser if greater is as_term(0) else greater - lesser
    cites = any(inner.op in RELATIONS for inner in term.subterms)
    return make(term.op, *map(spelled_out, term.args), data=term.data) if cites else term
