"""Proofs about iterations: which steps, points and lemmas each line is given, and induction.

A line about all steps or all points has too many instances to offer them at once. So each goal gets a `Prover` of its
own, which knows only the instances that the goal leads to, and whose steps then join the whole proof.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import islice
from operator import add

from ..checker import facts
from ..checker.expansion import expand
from ..checker.notation import equal, squared_norm, zero_like
from ..checker.proofs import Theorem
from ..checker.symbols import k, p, power, root, x
from ..checker.terms import SCALAR, Term, as_term, rewrite, substitute, walk
from . import lemmas
from .certificates import CHEAP, LINEAR, QUICK, THOROUGH
from .derivation import Attempts, Derivation, Values
from .generators import universal
from .losses import convexity, smoothness
from .prover import Prover
from .sequences import earlier, is_of_numbers, offset, step_for, step_of, tidied, values_in

_MOST_LINES = 100
Effort = Sequence[Attempts]
"""The attempts in groups. Each group is tried on each view of the lines before the next."""
_QUICK, _THOROUGH = (LINEAR[:3], LINEAR[3:5]), (QUICK, LINEAR[5:], THOROUGH)
_EFFORTS: dict[Attempts, Effort] = {(): (), QUICK: _QUICK}


class RateProver:
    """Shows lines one after another, as a `Prover` does, where there are steps or the loss is smooth and convex.

    It may use induction on the `counter`. With no attempts it uses only the lines that hold no vector.
    """

    def __init__(self, assumptions: Sequence[Term], wanted: Sequence[Term], counter: Term | None = None) -> None:
        self.derivation, self._counter = Derivation(assumptions), counter
        self._terms, self._shown_so_far = walk([*assumptions, *wanted]), set[Term]()
        self._lines = list(assumptions)
        """Those whose instances are offered to each goal."""
        self._views: list[dict[Term, Term]] = [{}]
        """Each puts an interpolation inequality in the place of the lines that it follows from."""
        self._prover, self._prepare = cache(Prover), cache(self._add_lemmas)
        self._failures: list[tuple[Prover, Term]] = []

    def show(self, line: Term, attempts: Attempts) -> bool:
        if line in self._shown_so_far:
            return True
        self._prepare()
        ways, self._failures = [self._directly, self._by_induction], []
        # Induction comes first unless the line compares two steps, or may follow from a hint.
        if not self._shown_so_far and sum(bool(step.free) for step in {*values_in([line]).values()}) < 2:
            ways.reverse()
        if is_shown := any(way(line, _EFFORTS.get(attempts, _THOROUGH)) for way in ways):
            self._lines.append(line)
            self._shown_so_far.add(line)
            for bound in islice(self._bounds(line), 1):
                self._lines += [bound] * self._by_induction(bound, _QUICK)
        return is_shown

    def remainder(self, _: Term) -> Term | None:
        """Of the first goal that failed: the line itself, or the start, the step or the factor of its induction."""
        return Prover.remainder(*self._failures[0]) if self._failures else None

    def _add_lemmas(self) -> None:
        for counter in (term for term in self._terms if term.over == "steps"):
            self._apply(lemmas.by_induction(*lemmas.NOT_NEGATIVE_STEP), {k: counter})
        for line in filter(smoothness, self.derivation.assumptions):
            self._use_smoothness(line)
        # A certificate is linear in squared norms, so ‖u‖ ≤ R is offered as ‖u‖² ≤ R².
        for line in (each for each in self.derivation.assumptions if each.sides[1].data == root and each.op != "="):
            squared = line.sides[1].arguments[0] <= line.sides[0] ** 2
            self._lines += [squared] * self._follows(squared, (line,))
        if self._counter is not None:
            self._bound_growth(self._counter)

    def _bound_growth(self, counter: Term) -> None:
        """A sequence of numbers, such as Nesterov's t, may grow from its start at a rate that the statement needs."""
        for line in self.derivation.assumptions:
            value, first = line.args
            if line.op == "=" and first.op == "number" and value.is_arbitrary and value.arguments == (as_term(0),):
                sequence = value.data(counter)
                for guess in sequence >= first, sequence > 0, sequence >= first + counter / 2:
                    if self._by_induction(guess, ()):
                        self._lines.append(guess)

    def _apply(self, lemma: Theorem, values: Values) -> Term:
        """Offer the lemma's first conclusion to every goal, and return its last."""
        conclusions = [substitute(each, values) for each in lemma.statement.conclusions]
        self._lines += conclusions[: self.derivation.apply(lemma, values)]
        return conclusions[-1]

    def _use_smoothness(self, smooth: Term) -> None:
        """With convexity it gives the interpolation inequality, and with a minimiser a gradient of 0."""
        derivation, (first, second, beta) = self.derivation, smoothness(smooth)
        values = {p: first.shape[0], facts.beta: beta}
        u, v = (substitute(each, values) for each in (lemmas.U, lemmas.V))
        derivation.instance(smooth, {first: u, second: v})
        for line in derivation.assumptions:
            if (found := convexity(line)) and found[0].shape == u.shape:
                start, end, mu = found
                at_both = values | {facts.theta: start, facts.moved: end}
                strong, plain = (at_both | {lemmas.mu: each} for each in (mu, as_term(0)))
                derivation.instance(line, {start: u, end: v}, substitute(lemmas.CONVEX, strong))
                # Most textbook proofs pair strong convexity with the inequality of a loss that is only convex.
                if mu is not as_term(0) and self._has_sign(mu >= 0):
                    weaker = substitute(lemmas.CONVEX, strong) + (mu >= 0) * squared_norm(v - u) / 2
                    derivation.have(substitute(lemmas.CONVEX, plain), weaker)
                    self._views.append({smooth: self._apply(lemmas.interpolation(), plain)})
                self._views.append(dict.fromkeys((smooth, line), self._apply(lemmas.interpolation(), strong)))
            elif [each.shape for each in line.free] == [u.shape]:
                derivation.instance(line, dict.fromkeys(line.free, u))
                for point in (each for each in self._terms if each.is_letter and each.shape == u.shape):
                    if derivation.directly(facts.loss(u) >= facts.loss(point), CHEAP[:1]) and self._has_sign(beta > 0):
                        self._apply(lemmas.stationary(), values | {facts.theta: point})

    def _directly(self, line: Term, effort: Effort) -> bool:
        """With no effort, only the lines about single numbers are tried."""
        if line not in self.derivation.known and (shown := self._shown(line, effort)):
            self.derivation.adopt(shown, line)
        return line in self.derivation.known

    def _by_induction(self, line: Term, effort: Effort) -> bool:
        counter = self._counter
        if counter is None or counter not in line.free or not self._directly(_at(line, counter, 0), effort):
            return False
        for contraction, factor in _contractions(line, counter):
            if self._directly(contraction, effort):
                self._lines += [contraction, *[factor >= 0] * self._directly(factor >= 0, ())]
        if step := self._shown(_at(line, counter, counter + 1), effort, line):
            self.derivation.induct(line, counter, step)
        return bool(step)

    def _bounds(self, line: Term) -> Iterator[Term]:
        """If the line says that V(k + 1) ≤ c·V(k), the line V(k) ≤ cᵏ·V(0)."""
        for counter in line.free & {self._counter}:
            parts = [term for term in walk(line.args) if counter in term.free and term.shape == SCALAR]
            products = [each for term in parts if term.op == "times" for each in (term.args, term.args[::-1])]
            for factor, potential in [*((as_term(1), each) for each in parts), *products]:
                first, following = (_at(potential, counter, step) for step in (0, counter + 1))
                if not factor.free and expand(line) == expand(factor * potential - following):
                    yield potential <= (first if factor is as_term(1) else factor**counter * first)

    def _shown(self, line: Term, effort: Effort, *supposed: Term) -> Derivation | None:
        """A derivation that reaches the line from those known here, and from an induction's supposition."""
        goal, *given = map(tidied, (line, *supposed))
        known, fixed = self._instances([goal, *given]), goal.free & {self._counter}
        ways: list[tuple[list[Term], Attempts]] = [([*filter(is_of_numbers, known)], QUICK)] * is_of_numbers(goal)
        ways += [([each for each in known if not universal(each)], LINEAR[:1])] * bool(effort)
        ways += [([*dict.fromkeys(map(view.get, known, known))], each) for each in effort for view in self._views]
        for lines, attempts in ways:
            prover = self._prover((*lines, *given), (goal,), (*filter(_is_solved, lines),), fixed if supposed else ())
            prover.derivation.cut_short = self.derivation.cut_short
            if prover.show(goal, attempts):
                derivation = Derivation([*self.derivation.known, *supposed])
                for old, new in zip(supposed, given, strict=True):
                    derivation.have(new, old)
                derivation.adopt(prover.derivation, goal)
                derivation.have(line, goal)
                return derivation
        self._failures += [(prover, goal)] if ways and goal.shape == SCALAR else []
        return None

    def _instances(self, goals: list[Term]) -> list[Term]:
        """The known lines, with each about all steps taken where it tells of a value that the goals lead to."""
        stepwise = [line for line in self._lines if len(line.free_over("steps")) == 1]
        lines = [*goals, *(line for line in self._lines if line not in stepwise)]
        for line in (each for each in stepwise if not (values_in([each]) and values_in(goals))):
            lines += [line, self._instance(line, as_term(0))]
        met = set[Term]()
        for term in (each for line in lines for each in walk([line]) if each not in met):  # The lines grow meanwhile.
            met.add(term)
            if term.data == power:
                lines += self._about_power(*term.arguments)
            for line in stepwise if step_of(term) is not None and len(lines) < _MOST_LINES else ():
                # The start of an induction has been dealt with, but for what its values stand for.
                base = step_for(line, term)
                if base is not None and (base.free or _is_solved(line) or not goals[0].free & line.free):
                    lines += {self._solved_for_root(self._instance(line, base))} - {*lines}
        return list(dict.fromkeys(lines[len(goals) :]))

    def _instance(self, line: Term, step: Term) -> Term:
        (counter,) = line.free_over("steps")
        return self.derivation.instance(line, {counter: step}, tidied(_at(line, counter, step)))

    def _solved_for_root(self, line: Term) -> Term:
        """From t = a + b·√c, that √c = (t − a)/b. Certificates are then polynomials in t."""
        left, right = line.args
        for term in (each for each in walk([right]) if each.data == root and is_of_numbers(line) and _is_solved(line)):
            constant, at_one = (rewrite(right, equal(term, each)) for each in (0, 1))
            if self.derivation.have(turned := equal(term, (left - constant) / (at_one - constant)), as_term(0), [line]):
                return turned
        return line

    def _about_power(self, base: Term, exponent: Term) -> Iterator[Term]:
        """The power as a product with the one before it, or else its sign."""
        before = earlier(exponent, 1)
        values = {x: base, k: exponent if before is None else before}
        first, following = (substitute(each, values) for each in facts.POWER_STEPS.conclusions)
        self.derivation.apply(facts.POWER_STEPS, values)
        if exponent is as_term(0):
            yield first
        elif before is not None:
            self.derivation.have(tidied(following), following)
            yield tidied(following)
        else:
            for title, claim, *premises in lemmas.OF_POWERS:
                if all(self._has_sign(substitute(each, values)) for each in premises):
                    self.derivation.apply(lemmas.by_induction(title, claim, *premises), values)
                    yield substitute(claim, values)

    def _has_sign(self, line: Term) -> bool:
        """Show a line about constants from the lines about constants."""
        return self._follows(line, tuple(each for each in self._lines if is_of_numbers(each) and not each.free))

    def _follows(self, line: Term, known: tuple[Term, ...]) -> bool:
        if (prover := self._prover(known, (line,))).show(line, QUICK):
            self.derivation.adopt(prover.derivation, line)
        return line in self.derivation.known


def _at(term: Term, counter: Term, step: Term | int) -> Term:
    return substitute(term, {counter: as_term(step)})


def _is_solved(line: Term) -> bool:
    """Whether it is an equation whose right side is to be put in the place of its left."""
    left, right = line.args
    is_named = step_of(left) is not None or left.data in (power, root, facts.loss_gradient)
    return line.op == "=" and is_named and left not in right.subterms and not universal(line)


def _contractions(line: Term, counter: Term) -> Iterator[tuple[Term, Term]]:
    """For the line V(k) ≤ cᵏ·a, the line V(k + 1) ≤ c·V(k), and c. It is free of the start, so it is easier to show."""
    for term in walk([line]) if line.op != "=" else ():
        if term.data == power and term.arguments[1].free == {counter} and not term.arguments[0].free:
            base, exponent = term.arguments
            rise = offset(_at(exponent, counter, 1)) - offset(exponent)
            factor = base if rise == 1 else base**rise
            greater, lesser = (_summands(rewrite(side, equal(term, 0))) for side in line.sides)
            potential = reduce(Term.__sub__, greater, reduce(add, lesser or [zero_like(line)]))
            yield _at(potential, counter, counter + 1) <= factor * potential, factor


def _summands(term: Term) -> list[Term]:
    """Those that are not 0."""
    if term.op == "plus":
        return [each for part in term.args for each in _summands(part)]
    return [term] if expand(term) else []
