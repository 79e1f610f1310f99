"""A proof under way: the lines that are known, and the ways to show one more."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import inf

from ..checker import facts, proofs, terms
from ..checker.deadline import OutOfTime, seconds_left, within
from ..checker.notation import equal
from ..checker.proofs import ASSERTED, ProofStep, Sign, Statement, Theorem, positive_among, sign
from ..checker.rules import check, expands_to
from ..checker.symbols import x
from ..checker.terms import RELATIONS, SCALAR, Rejected, Term, as_term, make, substitute, walk
from ..checker.writeup import require_legible
from .certificates import ABSURD, CHEAP, QUICK, Attempt, Finder, spelled_out
from .generators import outside_calls, summable
from .variables import Variables

Attempts = Sequence[Attempt]
Values = dict[Term, Term]
_DEEPEST_CASE = 3


class Derivation:
    """The lines that are known, and the steps that showed them. Its methods return whether they showed their line."""

    def __init__(self, known: Iterable[Term], equations: Iterable[Term] = (), fixed: Iterable[Term] = ()) -> None:
        self.assumptions, self.fixed = tuple(known), frozenset(fixed)
        """`fixed` holds the index of an induction whose step this is."""
        self.known, self.equations = list(self.assumptions), list(equations)
        """The equations are substituted, in order, wherever their left sides stand."""
        self.cut_short: set[Attempt] = set()
        """The attempts that ran out of their share of the time, also inside a case."""
        self._steps: list[tuple[ProofStep, Iterable[Term]]] = []
        """Each with the lines that it needs."""
        self._depth = 0

    def steps_to(self, lines: Iterable[Term]) -> tuple[list[ProofStep], set[Term]]:
        """Only the steps that these lines need, and the lines that those need in turn."""
        needed, kept = set(lines), []
        for step, needs in reversed(self._steps):
            if needed.intersection(step.lines):
                kept.append(step)
                needed.update(needs)
        return kept[::-1], needed

    def theorem(self, statement: Statement, hints: Iterable[Term] = ()) -> Theorem:
        """The statement, with the steps to its conclusions and to these other lines."""
        steps, _ = self.steps_to([*statement.conclusions, *hints])
        if not steps or steps[-1].lines != statement.conclusions:
            steps.append(ProofStep(statement.conclusions, proofs.Gathering()))
        return Theorem(statement, tuple(steps))

    def finder(self, line: Term) -> Finder:
        return Finder(line, self.known, Variables(self.known, self.equations))

    def directly(self, line: Term, attempts: Attempts) -> bool:
        """Show the line by one certificate, once it is multiplied by something positive if need be."""
        if line in self.known:
            return True
        finder = self.finder(line)
        for attempt in attempts:
            try:
                # No one attempt may use up the time of those after it.
                with within((seconds_left() or inf) / 2):
                    found = finder.find(attempt)
            except OutOfTime:
                self.cut_short.add(attempt)
                continue
            if found:
                for general, values in found.instances:
                    self.instance(general, values)
                if self._divided(line, found.certificate, found.multiplier, attempts):
                    return True
        seconds_left()
        return False

    def show(self, line: Term, attempts: Attempts) -> bool:
        """Show the line directly, by cases on a divisor, by two inequalities, or by contradiction."""
        if self.directly(line, attempts) or self._by_divisor(line, attempts):
            return True
        if line.shape != SCALAR or line is ABSURD:
            return False
        gap = spelled_out(line)
        if line.op == "=":
            both = self.show(gap >= 0, attempts) and self.show(gap <= 0, attempts)
            return both and self.apply(facts.ANTISYMMETRY, {x: gap}) and self.directly(line, CHEAP)
        plain = [each for each in attempts if not (each.multiplier or (each in QUICK and each.squares and each.rounds))]

        def by_contradiction(case: Derivation, condition: Term) -> bool:
            # Once −1 ≥ 0 is known, −1 + 1 is a positive term that expands to 0.
            certificate = ABSURD * condition + ABSURD + 1
            return case.have(line, condition) or (case.directly(ABSURD, plain) and case.have(line, certificate))

        scalar = gap if ASSERTED[line.op] is Sign.POSITIVE else -gap
        return line.free <= self.fixed and self.by_cases(line, scalar, by_contradiction)

    def apply(self, source: Statement | Theorem, values: Values) -> bool:
        """Add the conclusions of a fact or a lemma, if its assumptions are known lines."""
        fact = source.statement if isinstance(source, Theorem) else source
        premises, lines = ([substitute(line, values) for line in each] for each in (fact.assumptions, fact.conclusions))
        if holds := set(premises) <= set(self.known):
            self._add(lines, proofs.Application(source, values, tuple(premises)), premises)
        return holds

    def instance(self, line: Term, values: Values, restated: Term | None = None) -> Term:
        instance = substitute(line, values) if restated is None else restated
        self._add([instance], proofs.Instantiation(line, values), [line])
        return instance

    def adopt(self, other: "Derivation", line: Term) -> None:
        """Take over the steps to a line from a derivation that started from lines known here."""
        steps, needed = other.steps_to([line])
        for step in steps:
            self._add(list(step.lines), step.reason, needed)

    def induct(self, line: Term, index: Term, step: "Derivation") -> None:
        """Add a line that is known at 0, and that the other derivation has led from k to k + 1."""
        first, following = (substitute(line, {index: each}) for each in (as_term(0), index + 1))
        steps, needed = step.steps_to([following])
        self._add([line], proofs.Induction(index, tuple(steps)), {first, *needed})

    def have(self, line: Term, certificate: Term, equations: Sequence[Term] = ()) -> bool:
        """Add the line if the certificate fits it, citing no equation and no divisor that it can do without."""
        positive = positive_among(self.known)
        if not sign(certificate, self.known).implies(ASSERTED[line.op]):
            return False
        used = _fewest(equations or self.equations, lambda fewer: expands_to(line, certificate, fewer, positive))
        if used is None:
            return False
        divisors = _fewest(positive[::-1], lambda fewer: expands_to(line, certificate, used, fewer)) or []
        cited = [term for term in certificate.subterms if term.op in RELATIONS]
        self._add([line], proofs.Algebra(certificate, tuple(used)), cited + used + divisors)
        return True

    def is_signed(self, divisor: Term) -> bool:
        return sign(divisor, ()) is Sign.POSITIVE or (divisor > 0) in self.known or (divisor < 0) in self.known

    def _add(self, lines: list[Term], reason: proofs.Reason, needs: Iterable[Term]) -> None:
        if new := [line for line in lines if line not in self.known]:
            self._steps.append((ProofStep(tuple(lines), reason), needs))
            self.known += new

    def _divided(self, line: Term, certificate: Term, multiplier: Term | None, attempts: Attempts) -> bool:
        """Show the line from a certificate of its product with a multiplier. Where that may be 0, start again."""
        if multiplier is None:
            return self.have(line, certificate)
        value = spelled_out(multiplier)
        if self.have(value > 0, multiplier):
            return self.have(line, certificate / (value > 0))

        def by_sign(case: Derivation, condition: Term) -> bool:
            if condition.op == ">":
                return case.have(line, certificate / condition)
            return case.show(line, [each for each in (*CHEAP, *attempts) if not each.multiplier])

        return value.free <= self.fixed and self.by_cases(line, value, by_sign)

    def by_cases(self, line: Term, scalar: Term, way: "Callable[[Derivation, Term], bool]") -> bool:
        """Show the line where the scalar is positive, and where it is not. `way` is given the case's condition."""
        branches = []
        needs: list[Term] = []
        for condition in scalar > 0, scalar <= 0:
            case = copy(self)
            case.known, case.equations = [*self.known, condition], list(self.equations)
            case._steps, case._depth = [], self._depth + 1
            if not way(case, condition):
                return False
            steps, needed = case.steps_to([line])
            branches.append(tuple(steps))
            needs += needed
        self._add([line], proofs.Cases(scalar, *branches), needs)
        return True

    def _by_divisor(self, line: Term, attempts: Attempts) -> bool:
        """A divisor of no known sign is positive, negative or 0, and then its inverse is 0."""
        parts = outside_calls(terms.rewrite_all(each, self.equations) for each in (line, *self.known))
        divisors = (term.args[0] for term in parts if term.op == "inverse" and term.free <= self.fixed)
        divisor = next((each for each in divisors if each.op != "number" and not self.is_signed(each)), None)
        if divisor is None or self._depth >= _DEEPEST_CASE:
            return False

        def by_sign(case: Derivation, condition: Term) -> bool:
            if condition.op == ">":
                is_signed = condition is (divisor > 0) or case.have(divisor < 0, condition)
                return is_signed and case.show(line, attempts)
            if not case.directly(divisor >= 0, CHEAP):
                return condition is (divisor <= 0) and case.by_cases(line, -divisor, by_sign)
            vanishes = equal(make("inverse", divisor), 0)
            case.apply(facts.ANTISYMMETRY, {x: divisor})
            with suppress(Rejected):  # Not every divisor can be rewritten.
                case.have(vanishes, as_term(0), [equal(divisor, 0)])
            case.equations.append(vanishes)
            return vanishes in case.known and case.show(line, attempts)

        return self.by_cases(line, divisor, by_sign)


def _fewest(lines: Sequence[Term], suffice: Callable[[list[Term]], bool]) -> list[Term] | None:
    """Some of the lines that suffice, none of which can be left out. None if all of them do not."""
    if suffice([]):
        return []
    if not suffice(kept := list(lines)):
        return None
    for line in lines:
        if suffice(fewer := [each for each in kept if each is not line]):
            kept = fewer
    return kept


def checked(finite: Theorem) -> Theorem:
    """The theorem under any distribution if the checker accepts that, and otherwise for finitely many outcomes."""
    statement = finite.statement
    require_legible(finite)
    if random := tuple(term for term in walk(statement.lines) if term.is_arbitrary and summable(term)):
        with suppress(Rejected):
            check(general := replace(finite, statement=replace(statement, square_integrable=random)))
            return general
    check(finite)
    return finite
