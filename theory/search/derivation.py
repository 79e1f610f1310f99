"""A proof under way: the ways to show one more line, and the facts that a statement's own terms call for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from fractions import Fraction
from itertools import islice, product
from math import inf

from ..checker import facts, proofs, terms
from ..checker.deadline import OutOfTime, seconds_left, within
from ..checker.notation import equal, ones, squared_norm, zero_like
from ..checker.printing import asserted
from ..checker.proofs import ASSERTED, ProofStep, Sign, Statement, Theorem, positive_among, sign
from ..checker.rules import check, expands_to
from ..checker.symbols import n, p, root, x
from ..checker.terms import NO_AXIS, RELATIONS, SCALAR, Rejected, Symbol, Term, as_term, make, substitute, walk
from ..checker.writeup import require_legible
from .certificates import ABSURD, BY_PRODUCTS, CHEAP, QUICK, Attempt, Finder, spelled_out
from .generators import columns, is_quadratic_form, new_index, outside_calls, summable, universal, words_in
from .variables import Variables

Attempts = Sequence[Attempt]
Values = dict[Term, Term]
_DEEPEST_CASE, _MOST_INSTANCES = 3, 36


class Derivation:
    """The lines that are known, and the steps that showed them. Its methods return whether they showed their line."""

    def __init__(self, known: Iterable[Term], equations: Iterable[Term] = ()) -> None:
        self.known, self.equations = list(known), list(equations)
        """The equations are substituted, in order, wherever their left sides stand."""
        self.symmetric: dict[Term, Term] = {}
        """For a matrix M, the line M = (M + Mᵀ)/2."""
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

    def finder(self, line: Term, equations: Iterable[Term] = ()) -> Finder:
        return Finder(line, self.known, Variables(self.known, [*self.equations, *equations], self.symmetric))

    def directly(self, line: Term, attempts: Attempts, centre: Iterable[tuple[Term, Fraction]] = ()) -> bool:
        """Show the line by one certificate, once it is multiplied by something positive if need be.

        A letter of the centre is measured from its value there. Where the line is tight at that point, its certificate
        then has no constant terms, which no rounding could have cancelled.
        """
        if line in self.known:
            return True
        moved = [(letter, at, Symbol(f"?{letter.name}")()) for letter, at in centre]
        back = {offset: letter - at if at > 0 else letter + -at for letter, at, offset in moved}
        finder = self.finder(line, [equal(letter, offset + at) for letter, at, offset in moved])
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
                    self.instance(general, {index: substitute(value, back) for index, value in values.items()})
                if self._divided(line, substitute(found.certificate, back), found.multiplier, attempts):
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
        return not line.free and self._by_cases(line, scalar, by_contradiction)

    def apply(self, fact: Statement, values: Values) -> bool:
        """Add the fact's conclusions, if its assumptions are known lines."""
        premises, lines = ([substitute(line, values) for line in each] for each in (fact.assumptions, fact.conclusions))
        if holds := set(premises) <= set(self.known):
            self._add(lines, proofs.Application(fact, values, tuple(premises)), premises)
        return holds

    def instance(self, line: Term, values: Values) -> Term:
        self._add([instance := substitute(line, values)], proofs.Instantiation(line, values), [line])
        return instance

    def have(self, line: Term, certificate: Term, equations: Sequence[Term] | None = None) -> bool:
        """Add the line if the certificate fits it, citing no equation and no divisor that it can do without."""
        positive = positive_among(self.known)
        if equations is None:
            outermost_first = sorted(self.symmetric, key=lambda matrix: -len(matrix.subterms))
            equations = [*self.equations, *map(self.symmetric.__getitem__, outermost_first)]
        if not sign(certificate, self.known).implies(ASSERTED[line.op]):
            return False
        used = _fewest(equations, lambda fewer: expands_to(line, certificate, fewer, positive))
        if used is None:
            return False
        divisors = _fewest(positive[::-1], lambda fewer: expands_to(line, certificate, used, fewer)) or []
        cited = [term for term in certificate.subterms if term.op in RELATIONS]
        self._add([line], proofs.Algebra(certificate, tuple(used)), cited + used + divisors)
        return True

    def is_signed(self, divisor: Term) -> bool:
        return sign(divisor, ()) is Sign.POSITIVE or (divisor > 0) in self.known or (divisor < 0) in self.known

    def _add(self, lines: list[Term], reason: proofs.Reason, needs: list[Term]) -> None:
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
            return case.show(line, [each for each in (*CHEAP, *attempts) if each.multiplier is not Sign.NOT_NEGATIVE])

        return not value.free and self._by_cases(line, value, by_sign)

    def _by_cases(self, line: Term, scalar: Term, way: "Callable[[Derivation, Term], bool]") -> bool:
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
        divisors = (term.args[0] for term in parts if term.op == "inverse" and not term.free)
        divisor = next((each for each in divisors if each.op != "number" and not self.is_signed(each)), None)
        if divisor is None or self._depth >= _DEEPEST_CASE:
            return False

        def by_sign(case: Derivation, condition: Term) -> bool:
            if condition.op == ">":
                is_signed = condition is (divisor > 0) or case.have(divisor < 0, condition)
                return is_signed and case.show(line, attempts)
            if not case.directly(divisor >= 0, CHEAP):
                return condition is (divisor <= 0) and case._by_cases(line, -divisor, by_sign)
            vanishes = equal(make("inverse", divisor), 0)
            case.apply(facts.ANTISYMMETRY, {x: divisor})
            with suppress(Rejected):  # Not every divisor can be rewritten.
                case.have(vanishes, as_term(0), [equal(divisor, 0)])
            case.equations.append(vanishes)
            return vanishes in case.known and case.show(line, attempts)

        return self._by_cases(line, divisor, by_sign)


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


class Prover:
    """Shows lines one after another from some assumptions, with the facts and instances that their terms call for."""

    def __init__(self, assumptions: Sequence[Term], wanted: Sequence[Term]) -> None:
        self.derivation = Derivation(assumptions, _solved_forms(assumptions))
        self._assumptions, self._lines = assumptions, [*assumptions, *wanted]
        self._stated = list(assumptions)
        """The assumptions and the lines that were asked for. The last is the one to show."""
        self._symmetries: list[Term] = []
        self._norms: list[Term] = []
        self._done: set[object] = set()

    def show(self, line: Term, attempts: Attempts) -> bool:
        if line not in self.derivation.known and (line, attempts) not in self._done:
            self._stated.append(line)
            self._instantiate(attempts)
            self._unfold()
            self._bound_norms()
            if line is ABSURD:
                self._forms_at_ones()
            for term in walk([*self.derivation.known, line]):
                if universal(term) <= line.free:
                    self._settle(term, QUICK if attempts is QUICK else (*QUICK, *attempts[:2]))
            self._shown(line, attempts)
            self._done.add((line, attempts))
        return line in self.derivation.known

    def _shown(self, line: Term, attempts: Attempts) -> bool:
        """A ⪯ B follows from its quadratic forms, and A ≻ 0 from cI ⪯ A, for 1 or a c that some line has in cI."""
        derivation = self.derivation
        if orders := _arguments(line, facts.below):
            ways = [(facts.BY_FORMS, _matrices(*orders))]
        elif matrices := _arguments(line, facts.definite):
            scaled = [term for term in walk(self._stated) if term.op == "times" and term.args[1].op == "identity"]
            margins = [*(term.args[0] for term in scaled), as_term(1)]
            ways = [(facts.BY_MARGIN, _matrices(*matrices) | {facts.a: each}) for each in margins]
        else:
            return derivation.show(line, attempts)
        holds = derivation.directly(line, CHEAP[:1]) or any(self._by_fact(*way, attempts) for way in ways)
        self._unfold()
        return holds

    def _by_fact(self, fact: Statement, values: Values, attempts: Attempts) -> bool:
        """Show the fact's assumptions, and add its conclusions."""
        premises = (substitute(each, values) for each in fact.assumptions)
        return all(self._shown(each, attempts) for each in premises) and self.derivation.apply(fact, values)

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def _settle(self, term: Term, attempts: Attempts) -> None:
        """Find a divisor's sign, or what a root or an inverse needs in order to be one."""
        derivation = self.derivation
        if term.op == "inverse":
            for each in [*_factors(*term.args), *term.args]:
                is_open = each.op != "number" and not derivation.is_signed(each)
                if is_open and self._is_new(each, attempts, len(self._stated)):
                    _ = derivation.show(each > 0, attempts) or derivation.directly(each < 0, CHEAP)
        elif term.data == root and self._is_new(term, attempts):
            values = {x: term.arguments[0]}
            derivation.apply(facts.ROOT_SIGN, values)
            if self._by_fact(facts.ROOT_SQUARED, values, attempts):
                self._cauchy_schwarz(term)
        elif term.data in (facts.matrix_root, facts.matrix_inverse) and self._is_new(term, attempts):
            fact = facts.ROOT if term.data == facts.matrix_root else facts.INVERSE
            self._by_fact(fact, _matrices(*term.arguments), attempts)
            self._unfold()

    def _cauchy_schwarz(self, norm: Term) -> None:
        """Bound the inner product of each two vectors whose norms are mentioned."""
        (square,) = norm.arguments
        if square.op == "squared norm" and (v := square.args[0]).shape[1] is NO_AXIS:
            for other in self._norms[:4]:
                if (u := other.arguments[0].args[0]).shape == v.shape:
                    self.derivation.show(u.T @ v <= other * norm, [BY_PRODUCTS])
                    self.derivation.show(u.T @ v >= -(other * norm), [BY_PRODUCTS])
            self._norms.append(norm)

    def _bound_norms(self) -> None:
        """Where M ⪯ cI and a norm holds M, try ‖Mu‖² ≤ c²‖u‖². It follows if M is semidefinite."""
        derivation = self.derivation
        in_norms = walk(term for term in outside_calls(self._stated + derivation.known) if term.op == "squared norm")
        for line in self._assumptions:
            match _arguments(line, facts.below):
                case matrix, upper if matrix in in_norms and not universal(line) and self._is_new(line, "norms"):
                    limit, unit = upper.args if upper.op == "times" else (as_term(1), upper)
                    if unit.op == "identity":
                        # From μI ⪯ M ⪯ cI, c ≥ μ follows at any one vector. No later step needs that vector.
                        instances, u = self._forms_at_ones(), self._any_vector(matrix)
                        derivation.directly(limit > 0, [Attempt(3, squares=False, dividing=True)])
                        derivation.known = [each for each in derivation.known if each not in instances]
                        bound = squared_norm(matrix @ u) <= limit**2 * squared_norm(u)
                        derivation.directly(bound, [Attempt(3), Attempt(3, multiplier=Sign.POSITIVE)])

    def _forms_at_ones(self) -> list[Term]:
        """Take each line about all vectors at the vector of ones."""
        forms = [(line, *universal(line)) for line in self.derivation.known if len(universal(line)) == 1]
        of_vectors = [(line, index) for line, index in forms if index.shape[1] is NO_AXIS is not index.shape[0]]
        return [self.derivation.instance(line, {index: ones(index.shape[0])}) for line, index in of_vectors]

    def _any_vector(self, matrix: Term) -> Term:
        return new_index("u", make("everything", matrix.shape[0], NO_AXIS), self._lines)

    def _unfold(self) -> None:
        """Turn each property into the formulas that it stands for."""
        derivation = self.derivation
        for line in derivation.known:  # It grows meanwhile.
            if universal(line) or not self._is_new(line):
                continue
            if segment := _arguments(line, facts.smooth):
                start, end, beta = segment
                values = {p: start.shape[0], facts.theta: start, facts.moved: end, facts.beta: beta}
                derivation.apply(facts.DESCENT, values)
                if {start, end} <= set(self._points([facts.loss_gradient])):
                    derivation.apply(facts.LIPSCHITZ, values)
            elif matrices := _arguments(line, facts.definite):
                values = _matrices(*matrices)
                derivation.apply(facts.DEFINITE, values)
                for vector in columns(words_in(self._stated), values[n]):
                    derivation.directly(squared_norm(vector) > 0, CHEAP[:1])
                    derivation.apply(facts.STRICT_FORM, values | {facts.v: vector})
            elif matrices := _arguments(line, facts.below):
                derivation.apply(facts.FORMS, _matrices(*matrices) | {facts.v: self._any_vector(matrices[0])})
            elif line.op == "=" and line.shape != SCALAR and not line.free:
                self._note_symmetry(line)

    def _note_symmetry(self, line: Term) -> None:
        """If the line says that a combination of matrices is symmetric, each may be so once the others are."""
        left, right = line.args
        if left is right.T or right is left.T:
            self._symmetries.append(line)
            for matrix in outside_calls(self._symmetries):
                if matrix.op == "symbol" and matrix.shape == line.shape and matrix not in self.derivation.symmetric:
                    symmetric = equal(matrix, (matrix + matrix.T) / 2)
                    found = Derivation(self._symmetries).finder(symmetric).find(CHEAP[1])
                    if found and self.derivation.have(symmetric, found.certificate, []):
                        self.derivation.symmetric[matrix] = symmetric

    def _instantiate(self, attempts: Attempts) -> None:
        """Take each assumption about all values at the points where the statement calls the functions that it does."""
        # Many proofs visit the points θ − ∇L(θ)/β, though their statements do not.
        gradients = [term for term in outside_calls(self._stated) if term.data == facts.loss_gradient]
        constants = [beta for line in self._assumptions for beta in _arguments(line, facts.smooth)[2:]]
        further = [each.arguments[0] - each / beta for each in gradients for beta in constants if attempts is not QUICK]
        for line in self._assumptions:
            if (bound := line.free_over("everything")) and not is_quadratic_form(line):
                candidates = [self._candidates(line, index, further) for index in bound]
                for chosen in islice(product(*candidates), _MOST_INSTANCES):
                    # A segment from a point to itself says nothing.
                    if len(set(chosen)) > 1 or len(chosen) == 1 or not _arguments(line, facts.smooth):
                        with suppress(Rejected):
                            self.derivation.instance(line, dict(zip(bound, chosen, strict=True)))

    def _candidates(self, line: Term, index: Term, further: list[Term]) -> Iterable[Term]:
        called = {term.data for term in line.subterms if term.op == "symbol" and index in term.args}
        if called & {facts.loss, facts.loss_gradient, facts.smooth}:
            called = {facts.loss, facts.loss_gradient}
        goal, found = self._stated[-1], self._points(called)
        if not found:
            letters = [each for each in walk([goal, *self._stated]) if each.op in ("symbol", "size", "index")]
            found = [*(letters if index.shape == SCALAR else words_in(self._stated)), zero_like(index)]
        found += [*further, *goal.free_over("everything")]
        return dict.fromkeys(each for each in found if each.shape == index.shape and universal(each) <= goal.free)

    def _points(self, functions: Iterable[Symbol]) -> list[Term]:
        """The arguments at which the stated lines call these functions."""
        calls = [term for term in walk(self._stated) if term.data in functions]
        return [point for call in calls for point in call.arguments if not universal(point)]


def _arguments(line: Term, function: Symbol) -> tuple[Term, ...]:
    """The arguments of this property, if the line asserts it, and otherwise none."""
    claim = asserted(line)
    return claim.arguments if claim is not None and claim.data == function else ()


def _matrices(*matrices: Term) -> Values:
    """The values for a fact about the square matrix A, or about A and B."""
    return {n: matrices[0].shape[0], **dict(zip((facts.A, facts.B), matrices, strict=False))}


def _factors(term: Term) -> list[Term]:
    """The factors of a scalar that is written as a product, a power or a quotient."""
    inner = term.body if term.op == "defined" else term
    is_product = inner.op in ("times", "power", "inverse")
    return [factor for part in inner.args for factor in _factors(part)] if is_product else [term]


def _solved_forms(assumptions: Sequence[Term]) -> list[Term]:
    """The assumptions "letter = …", each before those whose letters it holds."""
    solved = [line for line in assumptions if line.op == "=" and line.args[0].is_letter and not line.free]
    waiting = {line.args[0]: line for line in solved}
    found = []
    while ready := [letter for letter in waiting if letter not in walk(each.args[1] for each in waiting.values())]:
        found.append(waiting.pop(ready[0]))
    return found


def checked_theorem(derivation: Derivation, statement: Statement, lines: Sequence[Term]) -> Theorem:
    """The steps to these lines, under any distribution if the checker accepts that, else for finitely many outcomes."""
    steps, _ = derivation.steps_to(lines)
    if not steps or steps[-1].lines != statement.conclusions:
        steps.append(ProofStep(statement.conclusions, proofs.Gathering()))
    finite = Theorem(statement, tuple(steps))
    require_legible(finite)
    if random := tuple(term for term in walk(statement.lines) if term.is_arbitrary and summable(term)):
        with suppress(Rejected):
            check(general := replace(finite, statement=replace(statement, square_integrable=random)))
            return general
    check(finite)
    return finite
