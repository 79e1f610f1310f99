"""The value of a statement's terms on one step, at all batches at once, with a bound on its rounding.

Each index has an axis of its own, before the rows and columns. `theory.evaluation` does the same in fractions, one
place at a time, which is too slow for a search.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from trainability.numerics.quantities import Floats
from trainability.numerics.smooth.problems import LinearProblem
from trainability.numerics.smooth.steps import Step, batches
from trainability.theory.checker.symbols import exp, log, matrix_inverse, matrix_root, root
from trainability.theory.checker.terms import NO_AXIS, Term

from .letters import Letters, Limit, pick

UNIT = 2.0**-46
"""The relative error allowed to one operation: 64 times float64's precision."""


@dataclass(frozen=True, slots=True)
class Enclosure:
    """A float64 matrix with a bound on its rounding, so that an equality is never taken for a violation.

    The true value is within `error` of `value`, entry by entry. The last two axes are rows and columns.
    """

    value: Floats
    error: Floats

    @classmethod
    def exact(cls, value: Any) -> "Enclosure":
        array = np.asarray(value, dtype=np.float64)
        return cls(array, np.zeros_like(array))

    @classmethod
    def rounded(cls, value: Floats, error: Any) -> "Enclosure":
        return cls(value, error + UNIT * np.abs(value))

    def __add__(self, other: "Enclosure") -> "Enclosure":
        return self.rounded(self.value + other.value, self.error + other.error)

    def __sub__(self, other: "Enclosure") -> "Enclosure":
        return self.rounded(self.value - other.value, self.error + other.error)

    def __mul__(self, other: "Enclosure") -> "Enclosure":
        carried = np.abs(self.value) * other.error + self.error * (np.abs(other.value) + other.error)
        return self.rounded(self.value * other.value, carried)

    def __matmul__(self, other: "Enclosure") -> "Enclosure":
        size = np.abs(other.value)
        carried = np.abs(self.value) @ (other.error + UNIT * size) + self.error @ (size + other.error)
        return Enclosure(self.value @ other.value, carried)

    def transposed(self) -> "Enclosure":
        return Enclosure(self.value.swapaxes(-1, -2), self.error.swapaxes(-1, -2))

    def summed(self, axes: int | tuple[int, ...], weights: Any = 1.0) -> "Enclosure":
        terms = self.value * weights
        errors = self.error * weights + UNIT * np.abs(terms)
        return Enclosure(terms.sum(axis=axes, keepdims=True), errors.sum(axis=axes, keepdims=True))

    def reciprocal(self) -> "Enclosure":
        """1/0 is 0, and the reciprocal of what may or may not be 0 is unknown."""
        size = np.abs(self.value)
        value = np.where(size > 0, 1 / self.value, 0)
        unclear = np.where(self.error > 0, np.inf, 0)
        return self.rounded(value, np.where(size > self.error, self.error / size / (size - self.error), unclear))

    def increasing(self, function: Any) -> "Enclosure":
        value = function(self.value)
        return self.rounded(value, function(self.value + self.error) - function(self.value - self.error))

    @property
    def spread(self) -> Floats:
        """A bound on the norm of the error, with that of reading the matrix once more."""
        return np.sqrt(np.square(self.error + UNIT * np.abs(self.value)).sum(axis=(-2, -1), keepdims=True))

    def least_eigenvalue(self) -> "Enclosure":
        """Negative for a matrix that is not symmetric, which is then neither definite nor semidefinite."""
        skew = np.abs(self.value - self.value.swapaxes(-1, -2)).max(axis=(-2, -1), keepdims=True)
        least = np.linalg.eigvalsh(self.value)[..., :1, None]
        return Enclosure(np.where(skew > 2 * self.spread, -skew, least), self.spread)

    def matrix_inverse(self) -> "Enclosure":
        least: Any = np.linalg.svd(self.value, compute_uv=False)[..., -1:, None]
        inverse: Any = np.linalg.pinv(self.value, rcond=0)
        return self.rounded(inverse, Enclosure(least, self.spread).reciprocal().error)

    def matrix_root(self) -> "Enclosure":
        """0 for a matrix that is not semidefinite."""
        least, (values, vectors) = self.least_eigenvalue(), np.linalg.eigh(self.value)
        root = (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.swapaxes(-1, -2)
        error = np.where(least.value >= least.error, least.increasing(np.sqrt).error, np.inf)
        has_none = least.value < -least.error
        return self.rounded(np.where(has_none, 0, root), np.where(has_none, 0, error))


FUNCTIONS: dict[str, Callable[[Enclosure], Enclosure]] = {
    root.name: lambda x: x.increasing(lambda value: np.sqrt(np.maximum(value, 0))),
    exp.name: lambda x: x.increasing(np.exp),
    log.name: lambda x: x.increasing(np.log),
    matrix_inverse.name: Enclosure.matrix_inverse,
    matrix_root.name: Enclosure.matrix_root,
}
OF_THE_LOSS = ("L", "∇L")
_ESTIMATES = ((0.5, 0), (-1, 0), *[(1, 0)] * 5, (1, 1))
"""Pairs (a, b), for the estimate aĝ − bg."""


class StepValues:
    def __init__(self, letters: Letters, axes: dict[Term, int], step: Step) -> None:
        self.letters, self.axes, self.step = letters, axes, step
        self.shares, self.chances = batches(len(step.problem.inputs), step.batch_size)
        self.rng = np.random.default_rng(np.array([step.lr, step.loss, step.gain]).view(np.uint32))
        self.sizes = dict.fromkeys(letters.parameter_sizes, step.problem.parameters.size) | {NO_AXIS: 1}
        self.estimates: dict[str, str] = {}
        """What each estimate of the gradient is, if not the batch's own."""
        self._known: dict[Term, Enclosure] = {}
        self._choosing: set[Term] = set()
        self._random: dict[Any, Any] = {}

    def __call__(self, term: Term) -> Enclosure:
        if term not in self._known:
            self._known[term] = self._computed(term)
        return self._known[term]

    def is_smooth(self, start: Term, end: Term, beta: Term) -> bool:
        """Whether this β is certified on every such segment. If it is not, it may still be valid."""
        step, claimed = self.step, self(beta)
        needed = step.smoothness
        if not isinstance(step.problem, LinearProblem):
            if any(index.args[0].op == "everything" for index in start.free | end.free):
                return False
            offsets = [self(point).value[..., 0] - step.problem.parameters for point in (start, end)]
            reach = max(np.linalg.norm(each, axis=-1).max() for each in offsets)
            needed = needed if reach <= step.radius else step.problem.smoothness(reach)
        return bool((claimed.value + claimed.error >= needed).all())

    def _computed(self, term: Term) -> Enclosure:
        match term.op, term.args:
            case "number", _:
                number = np.full((1, 1), float(term.data))
                return Enclosure.exact(number) if number.item() == term.data else Enclosure.rounded(number, 0)
            case "size", _:
                return Enclosure.exact([[self._count(term)]])
            case "filled", _:
                return Enclosure.exact(np.full(self._shape(term), term.data))
            case "identity", (size,):
                return Enclosure.exact(np.eye(self._count(size)))
            case "defined", _:
                return self(term.body)
            case "index", (domain,) if domain.op == "everything":
                return Enclosure.exact(self.rng.standard_normal(self._shape(term)) * np.exp(self.rng.standard_normal()))
            case "symbol", (_, _, *arguments):
                return self._symbol(term, arguments)
            case "plus", (left, right):
                return self(left) + self(right)
            case "times", (left, right):
                return self(left) * self(right)
            case "product", (left, right):
                return self(left) @ self(right)
            case "inverse", (divisor,):
                return self(divisor).reciprocal()
            case "power", (base,):
                return reduce(mul, [self(base)] * term.data)
            case "transpose", (matrix,):
                return self(matrix).transposed()
            case "trace", (matrix,):
                return self(matrix).summed((-2, -1), np.eye(self._shape(matrix)[0]))
            case "squared norm", (matrix,):
                return (self(matrix) * self(matrix)).summed((-2, -1))
            case "sum", (body, index):
                weights = self.chances if is_outcome(index) else np.ones(self._count(index.args[0]))
                return self(body).summed(self.axes[index], self._along(index, weights[:, None, None]))
            case "entry", (matrix, row, column):
                return self(matrix).summed((-2, -1), self._selector(row, column))
            case "table", (entry, row, column):
                bound = tuple(self.axes[index] for index in (row, column) if index is not NO_AXIS)
                return self(entry).summed(bound, self._selector(row, column))
        raise ValueError(f"check_bound cannot evaluate a term of the kind {term.op!r}")

    def _symbol(self, term: Term, arguments: list[Term]) -> Enclosure:
        name = term.data.name
        if not term.data.meaning:
            return self._function_letter(term, arguments) if arguments else self._letter(term)
        if name in FUNCTIONS:
            return FUNCTIONS[name](self(*arguments))
        point = self(*arguments)
        if name == "∇L":
            return self._example_gradients(point).summed(-1, 1 / self.shares.shape[1])
        loss = self.step.problem.losses(point.value[..., 0]).mean(axis=-1)[..., None, None]
        # A loss that is smooth and not negative has ‖∇L‖² ≤ 2βL.
        return Enclosure.rounded(
            loss, (np.sqrt(2 * self._curvature * loss) + self._curvature * point.spread) * point.spread
        )

    @property
    def _curvature(self) -> float:
        """Of any one example's loss."""
        return self.shares.shape[1] * self.step.smoothness

    def _example_gradients(self, point: Enclosure) -> Enclosure:
        """One column each."""
        gradients = self.step.problem.gradients(point.value[..., 0]).swapaxes(-1, -2)
        return Enclosure.rounded(gradients, self._curvature * point.spread)

    def _letter(self, letter: Term) -> Enclosure:
        """An equation among the assumptions settles a letter, and an inequality often puts it at its limit."""
        self._choosing.add(letter)
        limits = [
            each for each in self.letters.limits.get(letter, ()) if self._choosing.isdisjoint(each.other_side.subterms)
        ]
        equations, shape = [each for each in limits if not each.side], self._shape(letter)
        own = self.letters.in_role(letter, self.step, self.rng)
        drawn = self.letters.drawn(letter, shape, self.step, self.rng) if own is None else own
        value = Enclosure.exact(drawn.reshape(shape))
        if equations or (limits and own is None and self.rng.random() < 0.8):
            value = self._within(pick(self.rng, equations or limits), value)
        self._choosing.remove(letter)
        return value

    def _within(self, limit: Limit, drawn: Enclosure) -> Enclosure:
        edge = self(limit.other_side)
        if limit.side:
            value = limit.side * np.max(limit.side * edge.value)
            if not value or limit.strict or self.rng.random() < 0.3:
                value = value + limit.side * (abs(value) * self.rng.random() or abs(drawn.value.item()))
            edge = Enclosure(np.full((1, 1), value), np.full((1, 1), edge.error.max()))
        edge = FUNCTIONS[root.name](edge) if limit.squared else edge
        return Enclosure(*(part.reshape(drawn.value.shape) for part in (edge.value, edge.error)))

    def _function_letter(self, term: Term, arguments: list[Term]) -> Enclosure:
        """A random vector of the parameters' size comes from the batch's gradients. Any other function is a table."""
        outcome = next(filter(is_outcome, arguments), None)
        if outcome is not None and self.letters.is_parameter_vector(term):
            if term.data not in self._random:
                self._random[term.data] = self._example_weights(term)
            point = next(filter(self.letters.is_parameter_vector, arguments), None)
            at = Enclosure.exact(self.step.problem.parameters[:, None]) if point is None else self(point)
            shares = self._along(outcome, self._random[term.data][:, :, None])
            return self._example_gradients(at) @ Enclosure.rounded(shares, UNIT)
        if term.data not in self._random:
            table = self.rng.standard_normal((len(self.chances), *self._shape(term)))
            self._random[term.data] = pick(self.rng, [table, table**2, table - np.tensordot(self.chances, table, 1)])
        table = self._random[term.data]
        return Enclosure.rounded(table[0] if outcome is None else self._along(outcome, table), UNIT)

    def _example_weights(self, estimate: Term) -> Floats:
        """In each batch. Without an assumption that makes it unbiased, an estimate sometimes is not."""
        name = estimate.data.name
        if estimate.data in self.letters.equated:
            factor, shift = (1, 0) if name == "ĝ" else pick(self.rng, _ESTIMATES[-2:])
        else:
            factor, shift = pick(self.rng, _ESTIMATES)
        if (factor, shift) != (1, 0):
            self.estimates[name] = "the batch's gradient " + ("less g" if shift else f"times {factor}")
        return factor * self.shares - shift / self.shares.shape[1]

    def _along(self, index: Term, matrices: Floats) -> Floats:
        """A stack of matrices, laid along the index's axis."""
        shape = [1] * len(self.axes)
        shape[self.axes[index] + 2] = len(matrices)
        return matrices.reshape(*shape, *matrices.shape[1:])

    def _selector(self, row: Term, column: Term) -> Floats:
        """The matrix with a single 1, at these indices."""
        rows, columns = (
            np.ones((1, 1)) if index is NO_AXIS else self._along(index, np.eye(self._count(index.args[0]))[:, :, None])
            for index in (row, column)
        )
        return rows * columns.swapaxes(-1, -2)

    def _shape(self, term: Term) -> tuple[int, ...]:
        return tuple(map(self._count, term.shape))

    def _count(self, size: Term) -> int:
        if size not in self.sizes:
            self.sizes[size] = int(size.data) if size.op == "number" else math.ceil(4 * self.rng.random())
        return self.sizes[size]


def is_outcome(term: Term) -> bool:
    return term.op == "index" and term.args[0].op == "outcomes"
