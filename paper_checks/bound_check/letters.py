"""What each letter of a statement stands for on a step.

A statement speaks of all values of its letters, so any choice is a fair test. These are the telling ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from trainability.numerics.quantities import Floats
from trainability.numerics.smooth.steps import Step
from trainability.theory.checker import facts as smoothness
from trainability.theory.checker.symbols import p
from trainability.theory.checker.terms import NO_AXIS, SCALAR, Term

_NAMED = {"η": "lr", "eta": "lr", "lr": "lr", "β": "smoothness", "beta": "smoothness", "γ": "momentum"}
_OUT_OF_ROLE = 0.1
_ROUND_NUMBERS = (1.0, 0.0, 0.5, 2.0, -1.0)


class Limit(NamedTuple):
    """An assumption with a letter, or its square, alone on one side."""

    other_side: Term
    side: int
    """1 if the letter is the greater, −1 if it is the lesser, and 0 for an equation."""
    strict: bool
    squared: bool


class Letters:
    """The roles that a statement's letters play, read once from its lines."""

    def __init__(self, assumptions: Sequence[Term], conclusions: Sequence[Term]) -> None:
        self.terms = {term for line in (*assumptions, *conclusions) for term in line.subterms}
        self.plain = sorted(filter(is_letter, self.terms), key=lambda letter: letter.data.name)
        points = {term.args[2] for term in self._calls(smoothness.loss, smoothness.loss_gradient, smoothness.smooth)}
        self.parameter_sizes = {point.shape[0] for point in points} or {p}
        self.limits = _limits(assumptions)
        self.equated = {term.data for line in assumptions if line.op == "=" for term in line.subterms}
        """What some assumed equation speaks of, as unbiasedness does of ĝ."""

        scalars = [each for each in self.plain if each.shape == SCALAR]
        self.roles = {each: _NAMED[each.data.name] for each in scalars if each.data.name in _NAMED}
        self.roles |= {call.args[4]: "smoothness" for call in self._calls(smoothness.smooth) if is_letter(call.args[4])}
        vectors = [each for each in self.plain if self.is_parameter_vector(each)]
        self.points = [each for each in vectors if each in points or each.data.name in ("θ", "theta")]
        self.points.sort(key=lambda each: each.data.name not in ("θ", "theta"))
        self.roles |= {each: "buffer" for each in vectors if each.data.name == "v" and each not in self.points}
        square = [
            each for each in self.plain if each.shape[0] is each.shape[1] and each.shape[0] in self.parameter_sizes
        ]
        self.roles |= dict.fromkeys(square[:1], "preconditioner")

    def is_parameter_vector(self, term: Term) -> bool:
        return term.shape[0] in self.parameter_sizes and term.shape[1] is NO_AXIS

    def _calls(self, *symbols: Any) -> list[Term]:
        return [term for term in self.terms if term.op == "symbol" and term.data in symbols]

    def in_role(self, letter: Term, step: Step, rng: Generator) -> Floats | None:
        """The step's own quantity, if the letter stands for one. A number sometimes does not: it may be any."""
        if self.points[:1] == [letter]:
            return step.problem.parameters
        quantity = getattr(step, self.roles[letter]) if letter in self.roles else None
        if quantity is None or (letter.shape == SCALAR and rng.random() < _OUT_OF_ROLE):
            return None
        return np.asarray(quantity)

    def drawn(self, letter: Term, shape: tuple[int, ...], step: Step, rng: Generator) -> Floats:
        noise = rng.standard_normal(shape)
        if letter in self.points:
            return step.problem.parameters + step.radius * rng.random() * noise.ravel() / np.linalg.norm(noise)
        if letter.shape == SCALAR:
            spectrum = (
                () if step.preconditioner is None else np.linalg.svd(step.preconditioner, compute_uv=False)[[0, -1]]
            )
            near = [step.lr, 1 / step.smoothness, step.smoothness, *spectrum]
            options = [pick(rng, near), pick(rng, _ROUND_NUMBERS), np.exp(2 * noise.item()), noise.item()]
            return np.asarray(pick(rng, options))
        if self.is_parameter_vector(letter):
            return pick(rng, [step.gradient, noise.ravel() * np.abs(step.gradient).max(), noise])
        if letter.shape[0] is letter.shape[1]:
            return pick(rng, [noise @ noise.T, noise + noise.T, np.diag(np.exp(noise[0])), noise])
        return noise


def pick(rng: Generator, options: Sequence[Any]) -> Any:
    return options[int(rng.random() * len(options))]


def is_letter(term: Term) -> bool:
    return term.op == "symbol" and not term.data.arity and not term.data.meaning


def _limits(assumptions: Sequence[Term]) -> dict[Term, list[Limit]]:
    found = defaultdict(list)
    for line in assumptions:
        side = {"=": 0, "≥": 1, ">": 1, "≤": -1, "<": -1}[line.op]
        left, right = line.args
        for own, other, sign in (left, right, side), (right, left, -side):
            squared = own.op == "power" and own.data == 2
            letter = own.args[0] if squared else own
            if is_letter(letter) and (letter.shape == SCALAR if side else not other.free):
                found[letter].append(Limit(other, sign, line.op in "<>", squared))
    return dict(found)
