"""A proof under way: what is known, and the ways to show one more line."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from functools import reduce
from math import inf

from ..checker.certificates import ASSERTED, Sign, sign
from ..checker.deadline import OutOfTime, seconds_left, within
from ..checker.expansion import is_zero
from ..checker.facts.elementary import ANTISYMMETRY
from ..checker.language.notation import equal, x, zero_like
from ..checker.language.substitution import rewrite, substitute
from ..checker.language.terms import RELATIONS, SCALAR, Rejected, Term, as_term, make
from ..checker.proofs import Algebra, Application, Cases, Instantiation, ProofStep, Statement
from ..checker.rules import Context
from .certificates.finding import ABSURD, CHEAP, QUICK, Attempt, Finder, Found
from .certificates.variables import Centre, Variables
from .certificates.words import walk
from .certificates.writing import spelled_out

Attempts = Sequence[Attempt]
_DEEPEST_CASE = 3


class Derivation:
    def __init__(self, known: Iterable[Term], equations: Iterable[Term] = ()) -> None:
        self.known, self.equations = list(known), list(equations)
        """The equations are substituted, in order, wherever their left sides stand."""
        self.symmetric: dict[Term, Term] = {}
        """For a matrix M, the line M = (M + Mᵀ)/2."""
        self._steps: list[tuple[ProofStep, set[Term]]] = []
        """Each with the lines that it needs."""
        self._depth = 0

    def steps_to(self, lines: Iterable[Term]) -> tuple[list[ProofStep], set[Term]]:
        """Only the steps that these lines need, and what those need in turn."""
        needed, kept = set(lines), []
        for step, needs in reversed(self._steps):
            if needed.intersection(step.lines):
                kept.append(step)
                needed |= needs
        return kept[::-1], needed

    def finder(self, line: Term, centre: Centre | None = None) -> Finder:
        return Finder(line, self.known, Variables(self.known, self.equations, self.symmetric, centre or {}))

    def directly(self, line: Term, attempts: Attempts, centre: Centre | None = None) -> bool:
        """Show the line by one certificate, once it is multiplied by something positive if need be."""
        if line in self.known:
            return True
        finder = self.finder(line, centre)
        for attempt in attempts:
            found = None
            # No one attempt may use up the time of those after it.
            with suppress(OutOfTime), within((seconds_left() or inf) / 2):
                found = finder.find(attempt)
            if found and self._accept(line, found, attempts):
                return True
        seconds_left()
        return False

    def show(self, line: Term, attempts: Attempts) -> bool:
        """Directly, by cases on a divisor, by two inequalities, or by contradiction."""
        if self.directly(line, attempts) or self._by_divisor(line, attempts):
            return True
        if line.shape != SCALAR:
            return False
        gap = spelled_out(line)
        if line.op == "=":
            both = all(self.show(each, attempts) for each in (gap >= 0, gap <= 0))
            return both and self.apply(ANTISYMMETRY, {x: gap}) and self.directly(line, CHEAP)
        return line is not ABSURD and not line.free and self._by_contradiction(line, gap, attempts)

    def apply(self, fact: Statement, values: dict[Term, Term]) -> bool:
        """Add the fact's conclusions, if its premises are known lines or restate them."""
        premises = [substitute(premise, values) for premise in fact.assumptions]
        context = Context(tuple(self.known))
        cited = [
            next((line for line in [each, *self.known] if line in self.known and context.restates(each, [line])), None)
            for each in premises
        ]
        if any(line is None for line in cited):
            return False
        lines = tuple(substitute(conclusion, values) for conclusion in fact.conclusions)
        needs = {line for line in cited if line is not None}
        divisors = set() if set(premises) == needs else set(context.positive)
        if not all(line in self.known for line in lines):
            self._add(ProofStep(lines, Application(fact, values, tuple(cited))), needs | divisors)  # type: ignore[arg-type]
        return True

    def instance(self, line: Term, values: dict[Term, Term]) -> Term:
        if (instance := substitute(line, values)) not in self.known:
            self._add(ProofStep((instance,), Instantiation(line, values)), {line})
        return instance

    def have(self, line: Term, certificate: Term, equations: Sequence[Term] | None = None) -> bool:
        """Add the line if the certificate fits it, citing no equation and no divisor that it can do without."""
        if not sign(certificate, self.known).implies(ASSERTED[line.op]):
            return False

        def fits(equations: Sequence[Term], positive: Sequence[Term]) -> bool:
            rewritten = [reduce(rewrite, equations, each) for each in positive]
            return is_zero(reduce(rewrite, equations, line - certificate), [*positive, *rewritten])

        positive = Context(tuple(self.known)).positive
        if equations is None:
            outermost_first = sorted(self.symmetric, key=lambda matrix: -len(matrix.subterms))
            equations = [*self.equations, *(self.symmetric[matrix] for matrix in outermost_first)]
        if fits([], positive):
            equations = []
        elif not fits(equations, positive):
            return False
        used = _fewest(equations, lambda fewer: fits(fewer, positive))
        divisors = _fewest(positive[::-1], lambda fewer: fits(used, fewer))
        cited = {term for term in certificate.subterms if term.op in RELATIONS}
        self._add(ProofStep((line,), Algebra(certificate, tuple(used))), {*cited, *used, *divisors})
        return True

    def is_signed(self, divisor: Term) -> bool:
        return sign(divisor, ()) is Sign.POSITIVE or any(each in self.known for each in (divisor > 0, divisor < 0))

    def _add(self, step: ProofStep, needs: set[Term]) -> None:
        self._steps.append((step, needs))
        self.known += [line for line in step.lines if line not in self.known]

    def _accept(self, line: Term, found: Found, attempts: Attempts) -> bool:
        for general, values in found.instances.values():
            self.instance(general, values)
        if found.multiplier is None:
            return self.have(line, found.certificate)
        multiplier = spelled_out(found.multiplier)
        if sign(found.multiplier, self.known) is Sign.POSITIVE:
            is_positive = (multiplier > 0) in self.known or self.have(multiplier > 0, found.multiplier)
            return is_positive and self.have(line, found.certificate / (multiplier > 0))
        return self._by_cases(
            line,
            multiplier,
            lambda case: case.have(line, found.certificate / (multiplier > 0)),
            lambda case: case.show(line, [each for each in (*CHEAP, *attempts) if each.multiplier != "any"]),
        )

    def _by_cases(
        self, line: Term, scalar: Term, *ways: "Callable[[Derivation], bool]", deepest: int = _DEEPEST_CASE
    ) -> bool:
        if scalar.free or self._depth >= deepest:
            return False
        branches, needs = [], set()
        for condition, way in zip((scalar > 0, scalar <= 0), ways, strict=True):
            case = copy(self)
            case.known, case.equations = [*self.known, condition], list(self.equations)
            case._steps, case._depth = [], self._depth + 1
            if not way(case):
                return False
            steps, needed = case.steps_to([line])
            branches.append(tuple(steps))
            needs |= needed
        self._add(ProofStep((line,), Cases(scalar, *branches)), needs)
        return True

    def _by_contradiction(self, line: Term, gap: Term, attempts: Attempts) -> bool:
        plain = [
            each
            for each in attempts
            if each.multiplier == "none" and not (each in QUICK and each.squares and each.rounds)
        ]
        deepest = _DEEPEST_CASE + 1
        if ASSERTED[line.op] is Sign.POSITIVE:
            return self._by_cases(
                line,
                gap,
                lambda case: line in case.known or case.have(line, gap > 0),
                lambda case: case.directly(ABSURD, plain) and case.have(line, ABSURD * (gap <= 0) + ABSURD + 1),
                deepest=deepest,
            )
        return self._by_cases(
            line,
            -gap,
            lambda case: case.directly(ABSURD, plain) and case.have(line, ABSURD * (-gap > 0)),
            lambda case: line in case.known or case.have(line, -gap <= 0),
            deepest=deepest,
        )

    def _by_divisor(self, line: Term, attempts: Attempts) -> bool:
        """A divisor of no known sign is positive, negative or 0, and then its inverse is 0."""
        terms = [reduce(rewrite, self.equations, each) for each in (line, *self.known)]
        inverses = [term for term in walk(terms) if term.op == "inverse" and not term.free]
        unsigned = [
            term.args[0] for term in inverses if not self.is_signed(term.args[0]) and term.args[0].op != "number"
        ]
        if not unsigned:
            return False
        divisor = unsigned[0]

        def at_zero(case: Derivation) -> bool:
            vanishes = equal(make("inverse", divisor), 0)
            if not (case.directly(divisor >= 0, CHEAP) and case.apply(ANTISYMMETRY, {x: divisor})):
                return False
            try:
                case.have(vanishes, zero_like(vanishes), [equal(divisor, 0)])
            except Rejected:
                return False
            case.equations.append(vanishes)
            return vanishes in case.known and case.show(line, attempts)

        def negative(case: Derivation) -> bool:
            return case.have(divisor < 0, -divisor > as_term(0)) and case.show(line, attempts)

        def not_positive(case: Derivation) -> bool:
            if case.directly(divisor >= 0, CHEAP):
                return at_zero(case)
            return case._by_cases(line, -divisor, negative, at_zero, deepest=2 * _DEEPEST_CASE)

        return self._by_cases(line, divisor, lambda case: case.show(line, attempts), not_positive)


def _fewest(lines: Sequence[Term], suffice: Callable[[list[Term]], bool]) -> list[Term]:
    if not lines or suffice([]):
        return []
    kept = list(lines)
    for line in lines:
        if suffice(fewer := [each for each in kept if each is not line]):
            kept = fewer
    return kept
