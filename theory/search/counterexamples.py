"""Looking for the numbers of an object: among simple ones, by minimising, and by z3. Each find is confirmed exactly."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from itertools import chain, compress, count, islice
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np

from ..checker.deadline import seconds_left
from ..checker.proofs import Sign
from ..checker.terms import SCALAR, Term, walk
from . import smtlib
from .expressions import Expression, Formulas, Unsupported, filled
from .objects import Conditions, Family, Lines, are_met, families
from .semidefinite import Floats, symmetric_from

_POOLS = (
    (0, 1, -1),
    (0, 1, 2),
    (0, 0, 1, 1, 2, 4, 0.5, 0.25),
    (0, 1, -1, 2, -2, 3, -3, 0.5, -0.5),
    (0, 1, -1, 1 / 64, -1 / 64, 8, -8, 1000, -1000, 0.75, 1.5, 1 / 1024),
)
_RATIOS = (*[0, 1] * 12, *range(2, 17), *(1 / each for each in range(2, 17)))
"""What matters of a Huber loss is how many times its threshold the other numbers are."""
_POINTS, _MOST_VALUES, _MOST_UNKNOWNS, _NEARLY_ZERO = 1024, 5_000_000, 400, 1e-12
_REACHES = (2, 4, 4, 18)
"""Each run of the minimiser keeps the unknowns below the hyperbolic sine of one of these."""
_DENOMINATORS = (1, 2, 3, 5, 8, 12, 30, 100, 10**3, 10**4, 10**5, 10**7)
_ROUNDING = 1e-8
"""A point that misses by less may be exactly on the boundary, so it is worth evaluating exactly."""
_IN_FLOATS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "*": np.multiply,
    "inverse": lambda divisor: np.where(divisor == 0, 0, 1 / divisor),
    "root": lambda square: np.sqrt(np.maximum(square, 0)),
}


class Assignment(dict[str, Any]):
    """Exact values, by each letter's name or by the letter itself.

    A number is a `Fraction`, or a sympy number where it has to be irrational. A vector or a matrix is a NumPy array of
    those, and a random letter has a first axis over its equally likely outcomes. The loss is the quadratic that has
    the entries "L(0)", "∇L(0)" and "∇²L", or the Huber function that has "L(0)", "Huber δ", "Huber β" and "Huber μ".
    A sequence that has a recurrence has an axis over its first steps, and the recurrence gives the rest.
    """

    def __missing__(self, letter: object) -> Any:
        if isinstance(letter, Term) and letter.op in ("symbol", "size", "index"):
            return self[letter.name]
        raise KeyError(letter)

    def __str__(self) -> str:
        return ", ".join(f"{name} = {_shown(value)}" for name, value in self.items()) or "no letters"


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_shown, value))}]"
    return str(value).replace("-", "−") if isinstance(value, int | Fraction) else str(value)


class RealObject(NamedTuple):
    """It meets the assumptions in exact arithmetic. If there are conclusions, it fails the one described."""

    values: Assignment
    failure: str | None


class _Problem:
    """The statement at fixed sizes, with every number unknown. An array of points has a row for each unknown."""

    def __init__(self, assumptions: Lines, conclusions: Lines, family: Family) -> None:
        self._conditions, self._family = partial(Conditions, assumptions, conclusions, family), family
        self._positions: dict[str, Any] = {}
        """For each name, an array of the numbers of its unknowns."""
        self.unknowns = 0
        conditions = self._conditions(cache(self._unknown), is_exact=False)
        wanted = [*conditions.assumed, *chain(*conditions.concluded)]
        self._assumed, self._signs = len(conditions.assumed), [needed for _, needed in wanted]
        self._formulas = Formulas([value for value, _ in wanted])
        if any(each.op == "any" for each in self._formulas.order):
            raise Unsupported("a sequence is taken at what may be no step")

    def _unknown(self, name: str, shape: tuple[int, ...]) -> Any:
        first, self.unknowns = self.unknowns, self.unknowns + prod(shape)
        if self.unknowns > _MOST_UNKNOWNS or name in self._positions:
            raise Unsupported("it has too many numbers, or a letter of two shapes")
        self._positions[name] = np.arange(first, self.unknowns).reshape(shape)
        return filled((Expression("unknown", number) for number in count(first)), shape)

    def shortfall(self, points: Floats) -> Floats:
        """How far each point is from being what is sought. It is not positive where, up to rounding, the point is."""
        rows = self._formulas.computed(np.float64, _IN_FLOATS | {"unknown": points.__getitem__})
        values, signs = np.array(np.broadcast_arrays(points.sum(axis=0), *rows))[1:], np.array(self._signs)[:, None]
        margins = np.where(signs == Sign.POSITIVE, _NEARLY_ZERO, -_NEARLY_ZERO)
        gaps = np.where(signs == Sign.ZERO, abs(values), -values) + margins
        worst, concluded = gaps[: self._assumed].max(axis=0, initial=-np.inf), gaps[self._assumed :]
        return np.maximum(worst, -concluded.max(axis=0)) if len(concluded) else worst

    def sampled(self) -> Iterator[Sequence[Fraction]]:
        """The simplest few of many random points that seem to be what is sought."""
        generator, size = np.random.default_rng(0), min(_POINTS, _MOST_VALUES // (1 + len(self._formulas.order)))
        pools = [_RATIOS] * 8 if self._family.is_huber else _POOLS
        points = np.hstack([generator.choice(pool, (self.unknowns, size)) for pool in pools])
        # Chance seldom makes a matrix symmetric.
        for square in self._positions.values():
            if square.ndim == 2 and len(square) == len(square.T):
                points[square, ::2] = points[np.minimum(square, square.T), ::2]
        fitting = points[:, self.shortfall(points) <= 0]
        awkwardness = abs(np.log2(abs(fitting) + (fitting == 0))) + (fitting < 0) / 2 + (fitting != 0)
        return (
            [Fraction(each).limit_denominator(1024) for each in fitting[:, best]]
            for best in np.argsort(awkwardness.sum(axis=0))[:6]
        )

    def minimised(self) -> Iterator[Sequence[Fraction]]:
        """Fractions near the points where differential evolution finds the shortfall to be least."""
        from scipy.optimize import differential_evolution

        if not 0 < self.unknowns <= 16 or Sign.ZERO in self._signs[: self._assumed]:
            return
        for seed, reach in enumerate(_REACHES):
            # A shortfall of −1 is margin enough, and any less would only lead to longer numbers.
            found = differential_evolution(
                lambda points: np.nan_to_num(self.shortfall(np.sinh(points)), nan=np.inf).clip(-1),
                [(-reach, reach)] * self.unknowns,
                maxiter=300,
                atol=1e-10,
                recombination=0.95,
                seed=seed,
                polish=False,
                updating="deferred",
                vectorized=True,
            )
            points = [[Fraction(each).limit_denominator(most) for each in np.sinh(found.x)] for most in _DENOMINATORS]
            yield from compress(points, self.shortfall(np.array(points, dtype=float).T) <= _ROUNDING)

    def question(self) -> tuple[str, int]:
        return smtlib.question(self._formulas, self._signs, self._assumed, self.unknowns)

    def confirmed(self, point: Sequence[Any]) -> RealObject | None:
        """Evaluate the statement itself anew, on these exact numbers."""
        arrays = {name: filled(map(point.__getitem__, each.flat), each.shape) for name, each in self._positions.items()}
        try:
            # What no condition asked for may be anything.
            conditions = self._conditions(
                lambda name, shape: arrays.setdefault(name, np.zeros(shape, dtype=object)), is_exact=True
            )
            if not are_met(conditions.assumed):
                return None
            failure, derived = conditions.failure(), conditions.derived()
        except Unsupported:
            return None
        values = Assignment({letter.name: number for letter, number in self._family.counts.items()})
        for name, array in arrays.items():
            values[name] = symmetric_from(array, isqrt(2 * len(array))) if name == "∇²L" else array[()]
        values = Assignment(
            (name, each) for name, each in (values | derived).items() if name[0] != "∂" or name[1:] not in derived
        )
        return RealObject(values, failure) if failure or not conditions.concluded else None


class ObjectSearch:
    """Looks for an object that meets the assumptions and, if there are conclusions, fails one."""

    def __init__(self, assumptions: Lines, conclusions: Lines = ()) -> None:
        self._lines = assumptions, conclusions
        self._families, self._problems = families(assumptions, conclusions), list[_Problem]()
        self.none_exists = False
        """Whether z3 has answered so, where the family holds every object. The checker has not seen that."""

    def among_simple_numbers(self, most: int | None = None) -> RealObject | None:
        """Try so many more families, or all that are left."""
        for family in islice(self._families, most):
            with suppress(Unsupported, OverflowError):
                self._problems.append(problem := _Problem(*self._lines, family))
                if found := _first(map(problem.confirmed, problem.sampled())):
                    return found
        return None

    def by_minimising(self) -> RealObject | None:
        return _first(problem.confirmed(point) for problem in self._problems[:2] for point in problem.minimised())

    def by_z3(self, seconds: float) -> RealObject | None:
        problems = sorted(self._problems, key=lambda problem: problem.unknowns)[:6]
        if not problems or self.none_exists:
            return None
        answers = smtlib.answers([problem.question() for problem in problems], min(seconds, seconds_left() or seconds))
        self.none_exists = answers == ["unsat"] and all(
            term.shape == SCALAR and term.op not in ("size", "index") and not (term.is_arbitrary and term.arguments)
            for term in walk(chain(*self._lines))
        )
        models = (pair for pair in zip(problems, answers, strict=False) if isinstance(pair[1], list))
        return _first(problem.confirmed(list(map(smtlib.number, model))) for problem, model in models)


def _first(objects: Iterable[RealObject | None]) -> RealObject | None:
    return next(filter(None, objects), None)
