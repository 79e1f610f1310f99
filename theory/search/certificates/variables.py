"""Terms as polynomials, and monomials as terms again. A variable is a factor that the checker cannot expand."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from itertools import product as choices
from operator import mul

from ...checker.certificates import ASSERTED, Sign
from ...checker.expansion import expand
from ...checker.language.substitution import rewrite
from ...checker.language.terms import SCALAR, Term, as_term
from ...checker.polynomials import Atom, Polynomial, atom, atoms, constant, multiply, opened, single, total
from .laurent import Laurent, Powers, combined, common, product, shifted, times
from .ordering import by_spelling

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
