"""The value of a statement's terms on one step, at all batches at once.

A statement speaks of all values of its letters, so any choice of them is a fair test. This file makes the telling ones.
`loss` is the problem's loss, and the vector that it is taken at is θ; further such vectors lie near θ. An outcome is a
batch, and a random vector of θ's size comes from the batch's gradient. The constant of `smooth`, η, γ, v and a square
matrix of θ's size are the step's own. Any other letter is drawn at random.

`theory.evaluation` computes in fractions, one batch at a time, which is too slow for a search. Here it gives only the
terms that depend on sizes alone.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np

from trainability.numerics.quantities import Floats
from trainability.numerics.smooth.steps import Step, batches
from trainability.numerics.smooth.strategies import generator_of, square_matrices
from trainability.theory.checker import facts
from trainability.theory.checker.facts import matrix_inverse, matrix_root
from trainability.theory.checker.symbols import p, root
from trainability.theory.checker.terms import NO_AXIS, SCALAR, Term, walk
from trainability.theory.evaluation import Evaluator

from . import rounding
from .rounding import MATRIX, UNIT, Enclosure, exact, minus, rounded, spread, square_root, summed, times

_OPERATIONS: dict[Any, Callable[..., Enclosure]] = {
    "plus": rounding.plus,
    "times": times,
    "product": partial(times, multiply=np.matmul),
    "inverse": rounding.reciprocal,
    "transpose": lambda matrix: Enclosure(*(part.swapaxes(*MATRIX) for part in matrix)),
    "trace": lambda matrix: summed(matrix, MATRIX, np.eye(matrix.value.shape[-1])),
    "squared norm": lambda matrix: summed(times(matrix, matrix), MATRIX),
    root: square_root,
    matrix_inverse: rounding.inverse_of_matrix,
    matrix_root: rounding.root_of_matrix,
    facts.definite: rounding.least_eigenvalue,
    facts.below: lambda lower, upper: rounding.least_eigenvalue(minus(upper, lower)),
}
"""The operators and functions that depend on their operands alone. A property's value is the margin it holds by."""
_ROLES = {"η": "lr", "eta": "lr", "lr": "lr", "β": "smoothness", "beta": "smoothness", "γ": "momentum"}
_OUT_OF_ROLE = 0.1
_ROUND_NUMBERS = (1, 0, 0.5, 2, -1)
_ESTIMATES = ((0.5, 0), (-1, 0), *[(1, 0)] * 5, (1, 1))
"""Pairs (a, b), for the estimate aĝ − bg."""


class Letters:
    """What a statement's letters stand for, read once from its lines."""

    def __init__(self, assumptions: Sequence[Term], conclusions: Sequence[Term]) -> None:
        self.terms = walk([*assumptions, *conclusions])
        self.plain = [term for term in self.terms if term.is_letter]
        self.axes = {index: -3 - place for place, index in enumerate(term for term in self.terms if term.over)}
        """Each index has an axis of its own, before the rows and the columns."""
        points = {term.args[2] for term in self.terms if term.data in (facts.loss, facts.loss_gradient, facts.smooth)}
        self.parameter_sizes = {point.shape[0] for point in points} or {p}
        self.equated = {term.data for term in walk(line for line in assumptions if line.op == "=")}
        """What some assumed equation speaks of, as unbiasedness does of ĝ."""
        self.limits: dict[Term, list[tuple[Term, Term, Term]]] = defaultdict(list)
        """Each assumption with a letter or its square alone on one side, then that side and the other."""
        for line in assumptions:
            for own, other in line.args, line.args[::-1]:
                is_usable = not other.free if line.op == "=" else own.shape == SCALAR
                if is_usable:
                    self.limits[own.args[0] if own.op == "power" and own.data == 2 else own].append((line, own, other))

        vectors = list(filter(self.is_parameter_vector, self.plain))
        self.points = [each for each in vectors if each.name in ("θ", "theta")]
        self.points += [each for each in vectors if each in points]
        squares = [each for each in self.plain if each.shape[0] is each.shape[1] in self.parameter_sizes]
        self.roles = {each: _ROLES[each.name] for each in self.plain if each.shape == SCALAR and each.name in _ROLES}
        """The attribute of a step that a letter stands for."""
        self.roles |= {term.args[4]: "smoothness" for term in self.terms if term.data is facts.smooth}
        self.roles |= {each: "buffer" for each in vectors if each.name == "v" and each not in points}
        self.roles |= dict(zip(self.points, ["problem.parameters"], strict=False))
        self.roles |= dict(zip(squares, ["preconditioner"], strict=False))

    def is_parameter_vector(self, term: Term) -> bool:
        return term.shape[0] in self.parameter_sizes and term.shape[1] is NO_AXIS


class StepValues(dict[Term, Enclosure]):
    """The value of each term on one step, computed when it is first asked for."""

    def __init__(self, letters: Letters, step: Step) -> None:
        self.letters, self.step, self.problem = letters, step, step.problem
        self.examples = len(self.problem.inputs)
        self.shares, self.chances = batches(self.examples, step.batch_size)
        self.rng = generator_of(step.lr, step.loss, step.gain)
        drawn = {term: self._pick(range(1, 5)) for term in letters.terms if term.op == "size"}
        self.sizes = Evaluator(drawn | dict.fromkeys(letters.parameter_sizes, self.problem.parameters.size))
        self.estimates: dict[str, str] = {}
        """What each estimate of the gradient is, if not the batch's own."""
        self._choosing: set[Term] = set()
        self._tables: dict[Any, Floats] = {}

    def __missing__(self, term: Term) -> Enclosure:
        return self.setdefault(term, self._computed(term))

    def _computed(self, term: Term) -> Enclosure:
        if term.is_arbitrary:
            return self._function(term) if term.arguments else self._letter(term)
        kind: Any = term.data if term.op == "symbol" else term.op
        operands: Any = term.arguments if term.op == "symbol" else term.args
        if kind in _OPERATIONS:
            return _OPERATIONS[kind](*(self[each] for each in operands))
        match kind, *operands:
            case ["number"]:
                return exact(term.data) if float(term.data) == term.data else rounded(*exact(term.data))
            case "size" | "filled" | "identity", *_:
                return exact(self.sizes.value(term, {}))
            case "defined", *_:
                return self[term.body]
            case "index", *_ if term.over == "everything":
                return exact(self.rng.standard_normal(self.sizes.shape(term)) * self.rng.lognormal())
            case "power", base:
                return reduce(times, [self[base]] * term.data)
            case "sum", body, index if index.over == "outcomes":
                return summed(self[body], self.letters.axes[index], self._along(index, self.chances[:, None, None]))
            case "entry" | "table", inner, row, column:
                axes = [self.letters.axes[index] for index in (row, column) if index is not NO_AXIS]
                selector = self._unit_vectors(row) * self._unit_vectors(column).swapaxes(*MATRIX)
                return summed(self[inner], MATRIX if kind == "entry" else tuple(axes), selector)
            case facts.loss, point:
                loss = self.problem.losses(self[point].value[..., 0]).mean(axis=-1)[..., None, None]
                # One example curves at most n times as much as the mean, and ‖∇L‖² ≤ 2βL.
                curvature, distance = self.examples * self.step.smoothness, spread(self[point])
                return rounded(loss, (np.sqrt(2 * curvature * loss) + curvature * distance) * distance)
            case facts.loss_gradient, point:
                return summed(self._example_gradients(self[point]), -1, 1 / self.examples)
            case facts.smooth, start, end, beta:
                return minus(self[beta], exact(self._certified(start, end)))
        raise ValueError(f"check_bound has no value for {term.name or term.op}")

    def _example_gradients(self, point: Enclosure) -> Enclosure:
        """One column each."""
        gradients = self.problem.gradients(point.value[..., 0]).swapaxes(*MATRIX)
        return rounded(gradients, self.examples * self.step.smoothness * spread(point))

    def _certified(self, *ends: Term) -> float:
        """A β that is certain to hold on every segment between these points."""
        if any(each.free_over("everything") for each in ends):
            return self.problem.smoothness(math.inf)
        reach = max(np.linalg.norm(self[each].value[..., 0] - self.problem.parameters, axis=-1).max() for each in ends)
        return self.problem.smoothness(max(reach, self.step.radius))

    def _letter(self, letter: Term) -> Enclosure:
        """An assumed equation settles a letter. Failing that it plays its role, or is drawn, often at a limit."""
        self._choosing.add(letter)
        limits = [each for each in self.letters.limits[letter] if self._choosing.isdisjoint(each[2].subterms)]
        equations, role = [each for each in limits if each[0].op == "="], self.letters.roles.get(letter)
        own: Any = role and attrgetter(role)(self.step)
        # A number sometimes leaves its role, since the statement lets it be any.
        is_drawn = own is None or (letter.shape == SCALAR and self.rng.random() < _OUT_OF_ROLE)
        value = exact(np.reshape(self._drawn(letter) if is_drawn else own, self.sizes.shape(letter)))
        if equations or (limits and is_drawn and self.rng.random() < 0.8):
            line, side, other = self._pick(equations or limits)
            value = self[other] if equations else self._inside(line, side, other, value.value.item())
            value = value if side is letter else square_root(value)
        self._choosing.remove(letter)
        return value

    def _inside(self, line: Term, side: Term, other: Term, drawn: float) -> Enclosure:
        """A number for one side of an inequality that meets it at every batch, most often with equality."""
        sign = 1 if side is line.sides[0] else -1
        edge = (sign * self[other].value).max()
        if not edge or line.op in "<>" or self.rng.random() < 0.3:
            edge += abs(edge) * self.rng.random() or abs(drawn)
        return Enclosure(*np.atleast_2d(sign * edge, self[other].error.max()))

    def _drawn(self, letter: Term) -> Any:
        step, noise = self.step, self.rng.standard_normal(self.sizes.shape(letter))
        if letter in self.letters.points:
            return self.problem.parameters + step.radius * self.rng.random() * noise.ravel() / np.linalg.norm(noise)
        if letter.shape == SCALAR:
            near: list[Any] = [step.lr, 1 / step.smoothness, step.smoothness]
            if step.preconditioner is not None:
                near += [np.linalg.norm(step.preconditioner, end) for end in (2, -2)]
            return self._pick([self._pick(near), self._pick(_ROUND_NUMBERS), np.exp(2 * noise), noise])
        if self.letters.is_parameter_vector(letter):
            return self._pick([step.gradient, noise * abs(step.gradient).max(), noise])
        if letter.shape[0] is letter.shape[1]:
            return self._pick(list(square_matrices(noise).values()))
        return noise

    def _function(self, term: Term) -> Enclosure:
        """A random vector of the parameters' size comes from the batch's gradients. Any other function is a table."""
        outcome = next((each for each in term.arguments if each.over == "outcomes"), None)
        is_estimate = outcome is not None and self.letters.is_parameter_vector(term)
        if term.data not in self._tables:
            self._tables[term.data] = self._example_weights(term) if is_estimate else self._random_table(term)
        table = self._tables[term.data]
        entries = rounded(table[0] if outcome is None else self._along(outcome, table), UNIT)
        if not is_estimate:
            return entries
        points = (self[each] for each in term.arguments if self.letters.is_parameter_vector(each))
        return times(self._example_gradients(next(points, exact(self.problem.parameters[:, None]))), entries, np.matmul)

    def _random_table(self, term: Term) -> Floats:
        """A matrix for each batch: normal, positive, or of mean zero."""
        table = self.rng.standard_normal((len(self.chances), *self.sizes.shape(term)))
        return self._pick([table, table**2, table - np.tensordot(self.chances, table, 1)])

    def _example_weights(self, estimate: Term) -> Floats:
        """A column for each batch. Without an assumption that makes it unbiased, an estimate sometimes is not."""
        if estimate.data in self.letters.equated:
            factor, shift = (1, 0) if estimate.name == "ĝ" else self._pick(_ESTIMATES[-2:])
        else:
            factor, shift = self._pick(_ESTIMATES)
        if shift or factor != 1:
            self.estimates[estimate.name] = "the batch's gradient " + ("less g" if shift else f"times {factor}")
        return factor * self.shares[..., None] - shift / self.examples

    def _along(self, index: Term, matrices: Floats) -> Floats:
        """A stack of matrices, laid along the index's axis."""
        return np.moveaxis(np.array(matrices, ndmin=len(self.letters.axes) + 2), -3, self.letters.axes[index])

    def _unit_vectors(self, index: Term) -> Any:
        """For each value of the index, the column with a single 1 there."""
        return np.eye(1) if index is NO_AXIS else self._along(index, np.eye(self.sizes.count(*index.args))[..., None])

    def _pick(self, options: Sequence[Any]) -> Any:
        return options[int(self.rng.random() * len(options))]
