"""Which multiples of the generators a search tries: those that can meet the goal's terms, or all up to a degree."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, product
from math import comb

from ...checker.deadline import in_time
from . import laurent
from .forms import SQUARE, UNIT, Form, Generator
from .laurent import Laurent, Powers, times
from .variables import Variables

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
