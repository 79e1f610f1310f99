"""A proof under way: what is known, and the ways to show one more line.

At which values an assumption about all values is used.

The facts and instances that a statement's own terms call for, added before a certificate is sought.

Handing a finished derivation to the checker.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import reduce
from itertools import islice, product
from math import inf

from ..checker import facts as elementary
from ..checker import facts as order
from ..checker import facts as smoothness
from ..checker.deadline import OutOfTime, seconds_left, within
from ..checker.expansion import is_zero
from ..checker.facts import ANTISYMMETRY
from ..checker.notation import equal, every, matrix_inverse, matrix_root, n, ones, p, root, squared_norm, x, zero_like
from ..checker.proofs import (
    ASSERTED,
    Algebra,
    Application,
    Cases,
    Gathering,
    Instantiation,
    ProofStep,
    Sign,
    Statement,
    Theorem,
    positive_among,
    sign,
)
from ..checker.rules import check, restates
from ..checker.terms import NO_AXIS, RELATIONS, SCALAR, Rejected, Term, as_term, make, rewrite, substitute
from ..checker.writeup import require_legible
from .certificates import ABSURD, BY_PRODUCTS, CHEAP, QUICK, Attempt, Finder, Found, spelled_out
from .generators import factors_of, is_quadratic_form, ordered, summable, universal, unused_names, walk, words_in
from .variables import Centre, Variables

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
        cited = [
            next(
                (line for line in [each, *self.known] if line in self.known and restates(each, line, self.known)), None
            )
            for each in premises
        ]
        if any(line is None for line in cited):
            return False
        lines = tuple(substitute(conclusion, values) for conclusion in fact.conclusions)
        needs = {line for line in cited if line is not None}
        divisors = set() if set(premises) == needs else set(positive_among(self.known))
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

        positive = positive_among(self.known)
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


_MOST_INSTANCES = 36


class Instances:
    def __init__(self, assumptions: Sequence[Term], stated: list[Term]) -> None:
        self._assumptions, self._stated = assumptions, stated
        """The stated lines grow as the proof goes on, and the last is the one to show."""

    def points(self, function: object) -> list[Term]:
        calls = [term for term in walk(self._stated, into_calls=True) if term.op == "symbol" and term.data == function]
        return [point for call in calls for point in call.args[2:] if not universal(point)]

    def add_to(self, derivation: Derivation, attempts: Attempts) -> None:
        """Take each line about all values at the points where the statement calls the functions that the line does."""
        further = [] if attempts is QUICK else self._best_steps()
        for line in self._assumptions:
            bound = ordered(universal(line))
            if not bound or is_quadratic_form(line):
                continue
            ranges = [list(dict.fromkeys(self._candidates(line, index, further))) for index in bound]
            for chosen in islice(product(*ranges), _MOST_INSTANCES):
                if len(set(chosen)) > 1 or len(chosen) == 1 or not asserts(line, smoothness.smooth):
                    try:
                        derivation.instance(line, dict(zip(bound, chosen, strict=True)))
                    except Rejected:
                        continue

    def _best_steps(self) -> list[Term]:
        """The points θ − ∇L(θ)/β, which many proofs visit though their statements do not."""
        gradients = [
            term for term in walk(self._stated) if term.op == "symbol" and term.data == smoothness.loss_gradient
        ]
        constants = [arguments_of(line)[2] for line in self._assumptions if asserts(line, smoothness.smooth)]
        return [
            each.args[2] - each / beta for each in gradients for beta in constants if not universal(each + each * beta)
        ]

    def _candidates(self, line: Term, index: Term, further: list[Term]) -> list[Term]:
        called = {term.data for term in walk([line], into_calls=True) if term.op == "symbol" and index in term.args}
        if called & {smoothness.loss, smoothness.loss_gradient, smoothness.smooth}:
            called = {smoothness.loss_gradient, smoothness.loss}
        goal = self._stated[-1]
        found = [point for function in sorted(called, key=lambda each: each.name) for point in self.points(function)]
        if not found:
            inside = walk([goal, *self._stated], into_calls=True)
            found = (
                words_in(self._stated) if index.shape != SCALAR else [each for each in inside if each in _letters(each)]
            )
            found += [zero_like(index)]
        fitting = [*found, *further, *ordered(universal(goal))]
        return [each for each in fitting if each.shape == index.shape and universal(each) <= goal.free]


def _letters(term: Term) -> set[Term]:
    return {each for each in term.subterms if each.op in ("symbol", "size", "index")}


def asserts(line: Term, fixed: object) -> bool:
    left, right = line.args
    return line.op == ">" and right is as_term(0) and left.op == "symbol" and left.data == fixed


def arguments_of(line: Term) -> tuple[Term, ...]:
    return line.args[0].args[2:]


_WITH_MULTIPLIER = tuple(Attempt(3, multiplier=each) for each in ("none", "positive", "any"))


class Prover:
    """Shows lines one after another, from these assumptions."""

    def __init__(self, assumptions: Sequence[Term], wanted: Sequence[Term]) -> None:
        self.derivation = Derivation(assumptions, _solved_forms(assumptions))
        self._assumptions = assumptions
        self._name = next(unused_names("u", [*assumptions, *wanted]))
        self._symmetries: list[Term] = []
        self._failed: set[tuple[Term, Attempts]] = set()
        self._norms: list[Term] = []
        self._done: set[object] = set()
        self._stated: list[Term] = list(assumptions)
        self._instances = Instances(assumptions, self._stated)

    def show(self, line: Term, attempts: Attempts) -> bool:
        if line in self.derivation.known:
            return True
        if (line, attempts) in self._failed:
            return False
        self._stated.append(line)
        self._instances.add_to(self.derivation, attempts)
        self._unfold()
        self._norm_bounds()
        if line is ABSURD:
            self._forms_at_ones()
        for term in walk([*self.derivation.known, line], into_calls=True):
            if universal(term) <= line.free and self._is_new(term, attempts, len(self._stated)):
                self._settle(term, QUICK if attempts is QUICK else (*QUICK, *attempts[:2]))
        if not self._shown(line, attempts):
            self._failed.add((line, attempts))
        return line in self.derivation.known

    def _shown(self, line: Term, attempts: Attempts) -> bool:
        derivation = self.derivation
        if asserts(line, order.below):
            lower, upper = arguments_of(line)
            values = {n: lower.shape[0], order.A: lower, order.B: upper}
            symmetric, form = (substitute(each, values) for each in order.BY_FORMS.assumptions)
            holds = derivation.directly(line, CHEAP[:1]) or (
                derivation.show(symmetric, QUICK)
                and derivation.show(form, attempts)
                and derivation.apply(order.BY_FORMS, values)
            )
        elif asserts(line, order.definite):
            holds = derivation.directly(line, CHEAP[:1]) or self._by_margin(arguments_of(line)[0], attempts)
        else:
            return derivation.show(line, attempts)
        self._unfold()
        return holds

    def _by_margin(self, matrix: Term, attempts: Attempts) -> bool:
        """Try each c that some line cI ⪯ … mentions, and 1."""
        lowers = [term for term in walk(self._stated, into_calls=True) if term.op == "times"]
        margins = [term.args[0] for term in lowers if term.args[1].op == "identity"]
        for margin in [*margins, as_term(1)]:
            values = {n: matrix.shape[0], order.A: matrix, elementary.a: margin}
            above, positive = (substitute(each, values) for each in order.BY_MARGIN.assumptions)
            if self.derivation.directly(positive, CHEAP) and self._shown(above, attempts):
                return self.derivation.apply(order.BY_MARGIN, values)
        return False

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def _settle(self, term: Term, attempts: Attempts) -> None:
        """Find a divisor's sign, or what a root or an inverse needs in order to be one."""
        derivation = self.derivation
        if term.op == "inverse":
            *factors, divisor = [*factors_of(term.args[0]), term.args[0]]
            for each in factors:
                if not derivation.is_signed(each) and self._is_new(each, "sign", attempts, len(self._stated)):
                    _ = derivation.show(each > 0, attempts) or derivation.directly(each < 0, CHEAP)
            if factors and not derivation.is_signed(divisor):
                _ = derivation.directly(divisor > 0, CHEAP) or derivation.directly(divisor < 0, CHEAP)
        elif term.op == "symbol" and term.data in (root, matrix_root, matrix_inverse) and self._is_new(term, attempts):
            argument = term.args[2]
            values = {n: argument.shape[0], order.A: argument}
            if term.data == root:
                derivation.apply(elementary.ROOT_SIGN, {x: argument})
                if derivation.show(argument >= 0, attempts):
                    derivation.apply(elementary.ROOT_SQUARED, {x: argument})
                    self._cauchy_schwarz(term)
                return
            fact = order.ROOT if term.data == matrix_root else order.INVERSE
            if self._shown(substitute(fact.assumptions[0], values), attempts):
                derivation.apply(fact, values)
                self._unfold()

    def _norm_bounds(self) -> None:
        """Where M ⪯ cI and a norm holds M, try ‖Mu‖² ≤ c²‖u‖². It follows if M is semidefinite."""
        norms = [term for term in walk([*self._stated, *self.derivation.known]) if term.op == "squared norm"]
        for line in self._assumptions:
            if not asserts(line, order.below) or universal(line):
                continue
            matrix, upper = arguments_of(line)
            if upper.op == "identity":
                upper = 1 * upper
            is_multiple = upper.op == "times" and upper.args[1].op == "identity"
            if is_multiple and any(matrix in each.subterms for each in norms) and self._is_new(line, "norms"):
                size, limit = matrix.shape[0], upper.args[0]
                self._sign_from_forms(limit)
                u = every(self._name, (size, NO_AXIS))
                self.derivation.directly(squared_norm(matrix @ u) <= limit**2 * squared_norm(u), _WITH_MULTIPLIER)

    def _sign_from_forms(self, scalar: Term) -> None:
        """From μI ⪯ M ⪯ cI, c ≥ μ follows at any one vector. No later step needs that vector."""
        derivation, instances = self.derivation, self._forms_at_ones()
        derivation.directly(scalar > 0, [Attempt(3, squares=False, dividing=True)])
        derivation.known = [line for line in derivation.known if line not in instances]

    def _forms_at_ones(self) -> list[Term]:
        forms = [(line, *universal(line)) for line in self.derivation.known if len(universal(line)) == 1]
        return [
            self.derivation.instance(line, {index: ones(index.shape[0])})
            for line, index in forms
            if index.shape[1] is NO_AXIS is not index.shape[0]
        ]

    def _cauchy_schwarz(self, norm: Term) -> None:
        """Bound the inner product of each two vectors whose norms are mentioned."""
        if norm.args[2].op != "squared norm" or norm.args[2].args[0].shape[1] is not NO_AXIS:
            return
        for other in self._norms[:4]:
            u, v = (each.args[2].args[0] for each in (other, norm))
            for line in (u.T @ v <= other * norm, u.T @ v >= -(other * norm)) if u.shape == v.shape else ():
                self.derivation.show(line, [BY_PRODUCTS])
        self._norms.append(norm)

    def _unfold(self) -> None:
        """Turn each property into the formulas that it stands for."""
        derivation = self.derivation
        for line in derivation.known:  # It grows meanwhile.
            if universal(line) or not self._is_new(line):
                continue
            if asserts(line, smoothness.smooth):
                start, end, beta = arguments_of(line)
                values = {p: start.shape[0], smoothness.theta: start, smoothness.moved: end, smoothness.beta: beta}
                derivation.apply(smoothness.DESCENT, values)
                if all(each in self._instances.points(smoothness.loss_gradient) for each in (start, end)):
                    derivation.apply(smoothness.LIPSCHITZ, values)
            elif asserts(line, order.definite):
                (matrix,) = arguments_of(line)
                values = {n: matrix.shape[0], order.A: matrix}
                derivation.apply(order.DEFINITE, values)
                for vector in words_in(self._stated):
                    if vector.shape == (matrix.shape[0], NO_AXIS) and derivation.directly(
                        squared_norm(vector) > 0, CHEAP[:1]
                    ):
                        derivation.apply(order.STRICT_FORM, values | {order.v: vector})
            elif asserts(line, order.below):
                lower, upper = arguments_of(line)
                vector = every(self._name, (lower.shape[0], NO_AXIS))
                derivation.apply(order.FORMS, {n: lower.shape[0], order.A: lower, order.B: upper, order.v: vector})
        for line in list(derivation.known):
            if line.op == "=" and not line.free and line.args[0] is not line.args[1] and self._is_new(line, "symmetry"):
                self._note_symmetry(line)

    def _note_symmetry(self, line: Term) -> None:
        """If the line says that a combination of matrices is symmetric, each may be so once the others are."""
        left, right = line.args
        if line.shape == SCALAR or not (left is right.T or right is left.T):
            return
        self._symmetries.append(line)
        derivation = self.derivation
        squares = [term for term in walk(self._symmetries) if term.op == "symbol" and term.shape == line.shape]
        for matrix in (each for each in squares if each not in derivation.symmetric):
            symmetric = equal(matrix, (matrix + matrix.T) / 2)
            found = Derivation(self._symmetries).finder(symmetric).find(CHEAP[1])
            if found and derivation.have(symmetric, found.certificate, []):
                derivation.symmetric[matrix] = symmetric


def _solved_forms(assumptions: Sequence[Term]) -> list[Term]:
    """The assumptions "letter = …", each before those whose letters it holds."""
    waiting = {
        line.args[0]: line
        for line in assumptions
        if line.op == "=" and line.args[0].op == "symbol" and not line.args[0].data.arity and not line.free
    }
    found = []
    while ready := [
        letter for letter in waiting if all(letter not in each.args[1].subterms for each in waiting.values())
    ]:
        found.append(waiting.pop(ready[0]))
    return found


def checked_theorem(derivation: Derivation, statement: Statement, lines: Sequence[Term]) -> Theorem:
    """The steps to these lines, under any distribution if the checker accepts that, else for finitely many outcomes."""
    steps, _ = derivation.steps_to(lines)
    if not steps or steps[-1].lines != statement.conclusions:
        steps.append(ProofStep(statement.conclusions, Gathering()))
    finite = Theorem(replace(statement, square_integrable=()), tuple(steps))
    require_legible(finite)
    terms = walk([*statement.assumptions, *statement.conclusions], into_calls=True)
    if random := tuple(term for term in terms if term.op == "symbol" and not term.data.meaning and summable(term)):
        with suppress(Rejected):
            check(general := replace(finite, statement=replace(statement, square_integrable=random)))
            return general
    check(finite)
    return finite
