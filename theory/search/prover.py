"""The facts and the instances of assumptions that a statement's own terms call for."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, product

from ..checker import facts
from ..checker.notation import ones, squared_norm, zero_like
from ..checker.proofs import Statement
from ..checker.symbols import n, p, root, x
from ..checker.terms import NO_AXIS, SCALAR, Rejected, Symbol, Term, as_term, make, substitute, walk
from . import lemmas
from .certificates import ABSURD, CHEAP, QUICK, THOROUGH
from .derivation import Attempts, Derivation, Values
from .generators import columns, is_quadratic_form, new_index, outside_calls, universal, words_in
from .losses import arguments

Lines = Sequence[Term]
_MOST_INSTANCES = 64


class Prover:
    """Shows lines one after another from some assumptions, with the facts and instances that their terms call for.

    It substitutes the assumptions "letter = …", and those that are `solved`. `fixed` is as for a `Derivation`.
    """

    def __init__(self, assumptions: Lines, wanted: Lines, solved: Lines = (), fixed: Iterable[Term] = ()) -> None:
        letters = [line for line in assumptions if line.op == "=" and line.args[0].is_letter and not line.free]
        self.derivation = Derivation(assumptions, _in_order([*letters, *solved]), fixed)
        self._assumptions, self._lines = assumptions, [*assumptions, *wanted]
        self._stated = list(assumptions)
        """The assumptions and the lines that were asked for. The last is the one to show."""
        self._normed: list[Term] = []
        self._done: set[object] = set()

    def show(self, line: Term, attempts: Attempts) -> bool:
        if line not in self.derivation.known and (line, attempts) not in self._done:
            self._stated.append(line)
            self._instantiate(is_thorough := THOROUGH[0] in attempts)
            self._unfold()
            if line is ABSURD:
                self._forms_at_ones()
            for term in walk([*self.derivation.known, line]):
                if universal(term) <= line.free:
                    self._settle(term, (*QUICK, *attempts[:2]) if is_thorough else QUICK)
            self._shown(line, attempts)
            self._done.add((line, attempts))
        return line in self.derivation.known

    def remainder(self, line: Term) -> Term | None:
        """What is left of a scalar line that was not shown."""
        return self.derivation.finder(line).remainder()

    def _shown(self, line: Term, attempts: Attempts) -> bool:
        """A ⪯ B follows from its quadratic forms, and A ≻ 0 from cI ⪯ A, for 1 or a c that some line has in cI."""
        derivation = self.derivation
        if orders := arguments(line, facts.below):
            ways = [(facts.BY_FORMS, _matrices(*orders))]
        elif matrices := arguments(line, facts.definite):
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
            (divisor,) = term.args
            is_open = divisor.op != "number" and not derivation.is_signed(divisor)
            if is_open and self._is_new(divisor, attempts, len(self._stated)):
                _ = derivation.show(divisor > 0, attempts) or derivation.directly(divisor < 0, CHEAP)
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
            for u in (each for each in self._normed[:4] if each.shape == v.shape):
                lemma, first, second = lemmas.cauchy_schwarz(v.shape[0])
                self.derivation.apply(lemma, {first: u, second: v})
            self._normed.append(v)

    def _forms_at_ones(self) -> None:
        """Take each line about all vectors at the vector of ones."""
        for line in list(self.derivation.known):
            match list(universal(line)):
                case [index] if index.shape[1] is NO_AXIS is not index.shape[0]:
                    self.derivation.instance(line, {index: ones(index.shape[0])})

    def _unfold(self) -> None:
        """Turn each property into the formulas that it stands for."""
        derivation = self.derivation
        for line in derivation.known:  # It grows meanwhile.
            if universal(line) or not self._is_new(line):
                continue
            if segment := arguments(line, facts.smooth):
                start, end, beta = segment
                values = {p: start.shape[0], facts.theta: start, facts.moved: end, facts.beta: beta}
                derivation.apply(facts.DESCENT, values)
                if {start, end} <= set(self._points([facts.loss_gradient])):
                    derivation.apply(facts.LIPSCHITZ, values)
            elif matrices := arguments(line, facts.definite):
                values = _matrices(*matrices)
                derivation.apply(facts.DEFINITE, values)
                for vector in columns(words_in(self._stated), values[n]):
                    derivation.directly(squared_norm(vector) > 0, CHEAP[:1])
                    derivation.apply(facts.STRICT_FORM, values | {facts.v: vector})
            elif matrices := arguments(line, facts.below):
                vector = new_index("u", make("everything", matrices[0].shape[0], NO_AXIS), self._lines)
                derivation.apply(facts.FORMS, _matrices(*matrices) | {facts.v: vector})

    def _instantiate(self, is_thorough: bool) -> None:
        """Take each assumption about all values at the points where the statement calls the functions that it does."""
        # Many proofs visit the points θ − ∇L(θ)/β, though their statements do not.
        gradients = [term for term in outside_calls(self._stated) if term.data == facts.loss_gradient]
        constants = [beta for line in self._assumptions for beta in arguments(line, facts.smooth)[2:]]
        further = [each.arguments[0] - each / beta for each in gradients for beta in constants if is_thorough]
        for line in self._assumptions:
            if (bound := line.free_over("everything")) and not is_quadratic_form(line):
                candidates = [self._candidates(line, index, further) for index in bound]
                for chosen in islice(product(*candidates), _MOST_INSTANCES):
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


def _matrices(*matrices: Term) -> Values:
    """The values for a fact about the square matrix A, or about A and B."""
    return {n: matrices[0].shape[0], **dict(zip((facts.A, facts.B), matrices, strict=False))}


def _in_order(solved: Lines) -> list[Term]:
    """The equations, each before those whose left sides it brings in."""
    waiting = {line.args[0]: line for line in solved}
    found = []
    while ready := [letter for letter in waiting if letter not in walk(each.args[1] for each in waiting.values())]:
        found.append(waiting.pop(ready[0]))
    return found
