"""Polynomials with rational coefficients in numbered variables, whose exponents may be negative.

An order of atoms that is the same in every run.

The checker sorts atoms by when it first met them, so that order depends on all that the process has proved before.

Terms as polynomials, and monomials as terms again. A variable is a factor that the checker cannot expand.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache, lru_cache, reduce
from itertools import product as choices
from operator import mul
from typing import Any, TypeAlias

from ..checker.deadline import in_time
from ..checker.expansion import Atom, Polynomial, atom, atoms, constant, expand, multiply, opened, single, total
from ..checker.proofs import ASSERTED, Sign
from ..checker.terms import SCALAR, Symbol, Term, as_term, rewrite

Powers: TypeAlias = tuple[tuple[int, int], ...]
"""A monomial: its variables in order, each with an exponent other than 0."""
Laurent: TypeAlias = dict[Powers, Fraction | int]
"""Whole coefficients stay ints, which are many times quicker."""

ONE: Laurent = {(): 1}


@lru_cache(maxsize=1 << 16)
def times(left: Powers, right: Powers, exponent: int = 1) -> Powers:
    """The left monomial, times the right one to this power."""
    exponents = dict(left)
    for variable, power in right:
        exponents[variable] = exponents.get(variable, 0) + exponent * power
    return tuple(sorted(pair for pair in exponents.items() if pair[1]))


def shifted(polynomial: Laurent, by: Powers, factor: Fraction | int = 1) -> Laurent:
    if factor == 1:
        return {times(powers, by): coefficient for powers, coefficient in polynomial.items()}
    return {times(powers, by): factor * coefficient for powers, coefficient in polynomial.items()}


def combined(terms: Iterable[tuple[Fraction | int, Laurent]]) -> Laurent:
    result: Laurent = defaultdict(int)
    for factor, polynomial in in_time(terms):
        for powers, coefficient in polynomial.items():
            result[powers] += factor * coefficient
    return {powers: each.numerator if each.denominator == 1 else each for powers, each in result.items() if each}


def product(*polynomials: Laurent) -> Laurent:
    result, *others = [each for each in polynomials if each is not ONE] or [ONE]
    for polynomial in others:
        result = combined(
            [(coefficient, shifted(result, powers)) for powers, coefficient in in_time(polynomial.items())]
        )
    return result


def common(monomials: Iterable[Powers]) -> Powers:
    """Each variable at the lowest exponent that it has among them."""
    exponents = [dict(powers) for powers in monomials]
    lowest = {variable: min(each.get(variable, 0) for each in exponents) for variable in set().union(*exponents)}
    return tuple(sorted(pair for pair in lowest.items() if pair[1]))


def degree(monomials: Iterable[Powers]) -> int:
    return max((sum(abs(power) for _, power in powers) for powers in monomials), default=0)


def variables_in(monomials: Iterable[Powers]) -> set[int]:
    return {variable for powers in monomials for variable, _ in powers}


@cache
def by_spelling(polynomial: Polynomial) -> Polynomial:
    """The same terms, and the same factors in each, sorted by how they are written."""
    terms = [(tuple(sorted(monomial, key=_spelling)), coefficient) for monomial, coefficient in polynomial]
    return tuple(sorted(terms, key=lambda term: tuple(map(_spelling, term[0]))))


@cache
def _spelling(factor: Atom, marked: Atom | None = None) -> tuple[Any, ...]:
    """Bound indices have no names, so a sum is spelled once with each of them marked. That tells uᵀAv from vᵀAu."""

    def parts(mark: Atom | None) -> tuple[Any, ...]:
        spelled = [
            tuple(sorted((sorted(_spelling(each, mark) for each in monomial), number) for monomial, number in part))
            for part in factor.args
        ]
        return tuple(sorted(spelled) if factor.kind == "delta" else spelled)

    name = "*" if factor is marked else _name(factor.label)
    return factor.kind, name, parts(marked), sorted(map(parts, factor.bound))


def _name(label: object) -> str:
    first = label[0] if isinstance(label, tuple) else label
    if isinstance(first, Symbol | Term):
        return first.name if isinstance(first, Symbol) else first.data
    return first if isinstance(first, str) else ""


Centre = Mapping[Term, Fraction]


class Variables:
    """It cancels the divisors that the checker would cancel, and takes a symmetric matrix for its transpose.

    A letter of the centre is measured from its value there. Where a goal is tight at that point, its certificate then
    has no constant terms, which no rounding could have cancelled.
    """

    def __init__(
        self, known: Sequence[Term], equations: Sequence[Term], symmetric: Iterable[Term], centre: Centre
    ) -> None:
        self._equations = equations
        self._symmetric = {(entry.label, entry.args[2:]) for each in symmetric for entry in atoms(expand(each))}
        self._divisors: dict[Polynomial, tuple[Term, int]] = {}
        for line in known:
            if ASSERTED[line.op] is Sign.POSITIVE and line.shape == SCALAR:
                value = expand(self.rewritten(line))
                self._divisors |= {multiply(constant(side), value): (line, side) for side in (1, -1)}
        self._not_zero = {factor for each in self._divisors if len(each) == 1 for factor in atoms(each)}
        self._numbers: dict[Atom | Term, int] = {}
        self._to_clear: dict[int, Polynomial] = {}
        self._names: dict[int, tuple[Term, Fraction]] = {}
        self._signs: dict[int, tuple[Term, Fraction]] = {}
        """A term, and how many times the variable it is. Those in `_signs` are plainly not negative."""
        self.invertible: set[int] = set()
        self.strict: set[int] = set()
        moved = {letter: at for letter, at in centre.items() if at and self._not_zero.isdisjoint(atoms(expand(letter)))}
        self._centre = {atoms(expand(letter))[0]: at for letter, at in moved.items()}
        for letter, at in moved.items():
            self.name(letter - at if at > 0 else letter + -at)

    def rewritten(self, term: Term) -> Term:
        return reduce(rewrite, self._equations, term)

    def polynomial(self, term: Term) -> Laurent:
        return self._converted(expand(self.rewritten(term)))

    def name(self, term: Term, sign: Sign = Sign.UNKNOWN) -> None:
        """If the term is a multiple of one variable, let it stand for that variable in certificates."""
        match list(self.polynomial(term).items()):
            case [(((variable, 1),), factor)]:
                self._names.setdefault(variable, (term, Fraction(factor)))
                if sign is Sign.POSITIVE and variable not in self.strict:
                    self._signs[variable] = term, Fraction(factor)
                    self.strict.add(variable)
                elif sign is Sign.NOT_NEGATIVE:
                    self._signs.setdefault(variable, (term, Fraction(factor)))

    def is_named(self, powers: Powers) -> bool:
        return all(variable in self._names and (power > 0 or variable in self.invertible) for variable, power in powers)

    def orientation(self, powers: Powers) -> int:
        """1 if the monomial is known not to be negative, −1 if its negative is, and otherwise 0."""
        odd = [self._signs.get(variable) for variable, power in powers if power % 2]
        return reduce(mul, (0 if each is None else 1 if each[1] > 0 else -1 for each in odd), 1)

    def is_strict(self, powers: Powers) -> bool:
        return all(variable in self.strict for variable, _ in powers)

    def length(self, powers: Powers) -> int:
        return sum(len(self._names[variable][0].subterms) for variable, _ in powers)

    def cleared(self, polynomial: Laurent) -> tuple[Laurent, Powers]:
        """The polynomial times a positive monomial that leaves no divisor and no common factor, and that monomial."""
        scale: Powers = ()
        while found := [variable for powers in polynomial for variable, _ in powers if variable in self._to_clear]:
            inverse = max(found)
            line, side = self._divisors[self._to_clear[inverse]]
            divisor, parts = self._converted(self._to_clear[inverse]), []
            highest = max(0, *(dict(powers).get(inverse, 0) for powers in polynomial))
            for powers, coefficient in polynomial.items():
                power = dict(powers).get(inverse, 0)
                rest = times(powers, ((inverse, -power),))
                parts.append((side**highest * coefficient, shifted(product(*[divisor] * (highest - power)), rest)))
            polynomial, scale = combined(parts), times(scale, ((self._standing_for(line), highest),))
        lowest = [(variable, power) for variable, power in common(polynomial) if variable in self.invertible]
        factor = times((), tuple((v, -p if v in self.strict else max(0, p % 2 - p)) for v, p in lowest))
        return shifted(polynomial, factor, self.orientation(factor)), times(scale, factor)

    def written(self, number: Fraction, powers: Powers, factors: Sequence[Term] = (), *, signed: bool = False) -> Term:
        """The product of all three. With `signed`, the monomial is taken at its orientation, and cites lines."""
        above: list[Term] = []
        below: list[Term] = []
        apart: list[Term] = []
        for variable, power in powers:
            cites = signed and (power % 2 or variable in self.strict)
            term, factor = (self._signs if cites else self._names)[variable]
            number /= (abs(factor) if signed else factor) ** power
            # A product of sums would be a new divisor to the checker, so each sum divides by itself.
            if power < 0 and (self._symmetric or len(expand(self.rewritten(term))) > 1):
                apart += [term] * -power
            else:
                (above if power > 0 else below).append(term if abs(power) == 1 else term ** abs(power))
        above += factors
        if number.numerator != 1 or not above:
            above.insert(0, as_term(number.numerator))
        below = [as_term(number.denominator), *below] if number.denominator != 1 else below
        return reduce(Term.__truediv__, [reduce(mul, below), *apart] if below else apart, reduce(mul, above))

    def _standing_for(self, line: Term) -> int:
        """A variable for a positive sum. It occurs in scales only."""
        variable = self._numbers.setdefault(line, len(self._numbers))
        self._names[variable] = self._signs[variable] = line, Fraction(1)
        self.strict.add(variable)
        self.invertible.add(variable)
        return variable

    def _converted(self, polynomial: Polynomial) -> Laurent:
        def converted(monomial: tuple[Atom, ...]) -> Laurent:
            centred = [each for each in monomial if each in self._centre]
            moved: list[Laurent] = [{self._powers(each): 1, (): self._centre[each]} for each in centred]
            powers: Powers = reduce(times, (self._powers(each) for each in monomial if each not in self._centre), ())
            return product({powers: 1}, *moved)

        return combined((coefficient, converted(monomial)) for monomial, coefficient in by_spelling(polynomial))

    def _powers(self, factor: Atom) -> Powers:
        is_divisor = factor.kind == "inverse" and factor.args[0] in self._divisors
        if factor.kind == "inverse" and len(factor.args[0]) == 1:
            (inner,) = atoms(*factor.args)
            if inner.kind == "size" or inner in self._not_zero:
                return times((), self._powers(inner), -1)
        if factor not in self._numbers:
            if is_divisor:
                self._converted(factor.args[0])  # So that an outer divisor has the higher number.
                self._to_clear[len(self._numbers)] = factor.args[0]
            self._numbers |= dict.fromkeys(self._mirrors(factor), len(self._numbers))
        if factor.kind == "size" or factor in self._not_zero:
            self.invertible.add(self._numbers[factor])
        return ((self._numbers[factor], 1),)

    def _mirrors(self, factor: Atom) -> set[Atom]:
        """The factor, with any of the symmetric matrices in it transposed."""
        if factor.kind == "symbol" and (factor.label, factor.args[2:]) in self._symmetric:
            row, column, *arguments = factor.args
            return {factor, atom("symbol", factor.label, column, row, *arguments)}
        if factor.kind != "sum" or not self._symmetric:
            return {factor}
        bound, body = opened(factor)
        bodies = {single(*chosen) for chosen in choices(*map(self._mirrors, atoms(body)))}
        return {factor, *atoms(*(reduce(lambda inner, index: total(index, inner), bound, each) for each in bodies))}
