"""Terms as polynomials in numbered variables, and monomials as terms again.

A variable is a factor that the checker cannot expand. Exponents may be negative, so these are Laurent polynomials.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache, lru_cache, reduce
from itertools import product as choices
from math import prod
from operator import mul
from typing import Any, TypeAlias

from ..checker.deadline import in_time
from ..checker.expansion import Atom, Polynomial, Rational, atoms, expand
from ..checker.proofs import Sign, positive_among
from ..checker.terms import Term, as_term, rewrite_all

Powers: TypeAlias = tuple[tuple[int, int], ...]
"""A monomial: its variables in order, each with an exponent other than 0."""
Laurent: TypeAlias = dict[Powers, Any]

_NO_POWERS: Powers = ()
ONE: Laurent = {_NO_POWERS: 1}


@lru_cache(maxsize=1 << 16)
def times(left: Powers, right: Powers, exponent: int = 1) -> Powers:
    """The left monomial, times the right one to this power."""
    exponents = dict(left)
    for variable, power in right:
        exponents[variable] = exponents.get(variable, 0) + exponent * power
    return tuple(sorted(pair for pair in exponents.items() if pair[1]))


def shifted(polynomial: Laurent, by: Powers, factor: Rational = 1) -> Laurent:
    """The polynomial times a monomial and a number."""
    return {times(powers, by): factor * coefficient for powers, coefficient in polynomial.items()}


def combined(terms: Iterable[tuple[Any, dict[Any, Any]]]) -> dict[Any, Any]:
    """The sum of these numbers times these polynomials, or times any sparse vectors."""
    result: dict[Any, Any] = defaultdict(int)
    for factor, vector in in_time(terms):
        for key, value in vector.items():
            result[key] += factor * value
    # Python's integers are many times quicker than its fractions.
    return {
        key: int(each) if type(each) is Fraction and each.denominator == 1 else each
        for key, each in result.items()
        if each
    }


def product(left: Laurent, right: Laurent) -> Laurent:
    if left is ONE or right is ONE:
        return right if left is ONE else left
    return combined((coefficient, shifted(left, powers)) for powers, coefficient in right.items())


def common(monomials: Iterable[Powers]) -> Powers:
    """Each variable at the lowest exponent that it has among the monomials."""
    exponents = list(map(dict, monomials))
    lowest = ((variable, min(each.get(variable, 0) for each in exponents)) for variable in set().union(*exponents))
    return times((), tuple(lowest))


def degree(*monomials: Powers) -> int:
    return max((sum(abs(power) for _, power in powers) for powers in monomials), default=0)


def variables_in(*monomials: Powers) -> set[int]:
    return {variable for powers in monomials for variable, _ in powers}


class Variables:
    """Numbers the factors of terms, and knows how each is written and what is known of its sign.

    It cancels the divisors that the checker would cancel.
    """

    def __init__(self, known: Sequence[Term], equations: Sequence[Term]) -> None:
        self._equations = equations
        signed = choices(positive_among(known), (1, -1))
        self._divisors = {expand(side * self.rewritten(line)): (line, side) for line, side in signed}
        self._not_zero = set(atoms(*(each for each in self._divisors if len(each) == 1)))
        self._numbers: dict[Atom | Term, int] = {}
        self._to_clear: dict[int, Polynomial] = {}
        """The variables that are inverses of sums, with those sums."""
        self._names: dict[int, tuple[Term, Fraction]] = {}
        self._signs: dict[int, tuple[Term, Fraction]] = {}
        """A term, and how many times the variable it is. Those in `_signs` are plainly not negative."""
        self.invertible: set[int] = set()
        self.parameters: set[int] = set()
        """The variables that hold no vector or matrix, such as a step size."""
        self.strict: set[int] = set()
        """The variables whose terms in `_signs` are plainly positive."""

    def rewritten(self, term: Term) -> Term:
        return rewrite_all(term, self._equations)

    def polynomial(self, term: Term) -> Laurent:
        return self._converted(expand(self.rewritten(term)))

    def name(self, term: Term, sign: Sign) -> None:
        """If the term is a multiple of one variable, let it stand for that variable in certificates."""
        match list(self.polynomial(term).items()):
            case [(((variable, 1),), factor)]:
                named = term, Fraction(factor)
                self._names.setdefault(variable, named)
                if sign is Sign.POSITIVE and variable not in self.strict:
                    self._signs[variable] = named
                    self.strict.add(variable)
                elif sign is Sign.NOT_NEGATIVE:
                    self._signs.setdefault(variable, named)

    def is_named(self, powers: Powers) -> bool:
        """Whether a certificate can write the monomial."""
        return all(variable in self._names and (power > 0 or variable in self.invertible) for variable, power in powers)

    def orientation(self, powers: Powers) -> int:
        """1 if the monomial is known not to be negative, −1 if its negative is, and otherwise 0."""
        odd = (self._signs.get(variable) for variable, power in powers if power % 2)
        return prod(0 if each is None else 1 if each[1] > 0 else -1 for each in odd)

    def apart_from_parameters(self, powers: Powers) -> Powers:
        return tuple(pair for pair in powers if pair[0] not in self.parameters)

    def is_strict(self, powers: Powers) -> bool:
        return variables_in(powers) <= self.strict

    def cleared(self, term: Term) -> tuple[Laurent, Powers]:
        """The term times a positive monomial that leaves no divisor and no common factor, and that monomial."""
        polynomial, scale = self.polynomial(term), _NO_POWERS
        while inverses := variables_in(*polynomial) & self._to_clear.keys():
            inverse = max(inverses)
            line, side = self._divisors[self._to_clear[inverse]]
            divisor, over = self._converted(self._to_clear[inverse]), ((inverse, -1),)
            polynomial = combined(
                (side * number, {times(powers, over): 1} if inverse in dict(powers) else shifted(divisor, powers))
                for powers, number in polynomial.items()
            )
            scale = times(scale, ((self._standing_for(line), 1),))
        lowest = [(variable, power) for variable, power in common(polynomial) if variable in self.invertible]
        factor = times((), tuple((v, -p if v in self.strict else max(0, p % 2 - p)) for v, p in lowest))
        return shifted(polynomial, factor, self.orientation(factor)), times(scale, factor)

    def written(self, number: Fraction, powers: Powers, factors: Sequence[Term] = (), *, signed: bool = False) -> Term:
        """The product of all three. With `signed`, the monomial is taken at its orientation, and cites lines."""
        above, below = [], []
        for variable, power in powers:
            cites = signed and (power % 2 or variable in self.strict)
            term, factor = (self._signs if cites else self._names)[variable]
            number /= (abs(factor) if signed else factor) ** power
            if power > 0:
                above.append(term if power == 1 else term**power)
            else:
                # A product of sums would be a new divisor to the checker, so each factor divides by itself.
                below += [term] * -power
        above += factors
        if number != 1 or not above:
            above.insert(0, as_term(number))
        return reduce(Term.__truediv__, below, reduce(mul, above))

    def _standing_for(self, line: Term) -> int:
        """A variable for a positive sum. It occurs in scales only."""
        variable = self._numbers.setdefault(line, len(self._numbers))
        self._names[variable] = self._signs[variable] = line, Fraction(1)
        self.strict.add(variable)
        self.invertible.add(variable)
        return variable

    def _converted(self, polynomial: Polynomial) -> Laurent:
        terms = _by_spelling(polynomial)
        return combined((number, {reduce(times, map(self._powers, each), _NO_POWERS): 1}) for each, number in terms)

    def _powers(self, factor: Atom) -> Powers:
        if factor.kind == "inverse" and len(factor.args[0]) == 1:
            (inner,) = atoms(*factor.args)
            if inner.kind == "size" or inner in self._not_zero:
                return times((), self._powers(inner), -1)
        if factor not in self._numbers:
            if factor.kind == "inverse" and factor.args[0] in self._divisors:
                self._converted(*factor.args)  # So that an outer divisor has the higher number.
                self._to_clear[len(self._numbers)] = factor.args[0]
            self._numbers[factor] = len(self._numbers)
        if factor.kind == "size" or factor in self._not_zero:
            self.invertible.add(self._numbers[factor])
        if not factor.height:
            self.parameters.add(self._numbers[factor])
        return ((self._numbers[factor], 1),)


@cache
def _by_spelling(polynomial: Polynomial) -> list[tuple[list[Atom], Rational]]:
    """The terms, and the factors in each, in an order that is the same in every run.

    The checker sorts atoms by when it first met them, which depends on all that the process has proved before.
    """
    terms = [(sorted(monomial, key=_spelling), coefficient) for monomial, coefficient in polynomial]
    return sorted(terms, key=lambda term: list(map(_spelling, term[0])))


@cache
def _spelling(factor: Atom, marked: Atom | None = None) -> tuple[Any, ...]:
    """Bound indices have no names, so a sum is spelled once with each of them marked. That tells uᵀAv from vᵀAu."""

    def parts(mark: Atom | None) -> list[Any]:
        spelled = [
            sorted((sorted(_spelling(each, mark) for each in monomial), number) for monomial, number in part)
            for part in factor.args
        ]
        return sorted(spelled) if factor.kind == "delta" else spelled

    label = factor.label[0] if isinstance(factor.label, tuple) else factor.label
    name = "*" if factor is marked else label if isinstance(label, str) else getattr(label, "name", "")
    return factor.kind, name, parts(marked), sorted(map(parts, factor.bound))
