"""At which values an assumption about all values is used."""

from collections.abc import Sequence
from itertools import islice, product

from ..checker.facts import smoothness
from ..checker.language.notation import zero_like
from ..checker.language.terms import SCALAR, Rejected, Term, as_term
from .certificates.finding import QUICK
from .certificates.forms import is_quadratic_form
from .certificates.words import ordered, universal, walk, words_in
from .derivation import Attempts, Derivation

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
