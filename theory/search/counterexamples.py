"""An object that was found, as a user sees it.

Local minima under constraints, in floating point.

Looking for an object: among simple numbers, by descent, and by z3.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np

from ..checker.deadline import seconds_left
from ..checker.proofs import Sign
from ..checker.terms import SCALAR, Term
from .generators import walk
from .objects import (
    Conditions,
    Counts,
    Expression,
    Unsupported,
    counts_to_try,
    filled,
    in_floats,
    in_order,
    in_smt,
    is_met,
    symmetric_from,
)


class Assignment(dict[str, Any]):
    """Exact values, by each letter's name or by the letter itself.

    A number is a `Fraction`, or a sympy number where it has to be irrational. A vector or a matrix is a NumPy array of
    those, and a random letter has a first axis over its equally likely outcomes. The loss is the quadratic that has
    the entries "L(0)", "∇L(0)" and "∇²L".
    """

    def __missing__(self, letter: object) -> Any:
        if isinstance(letter, Term) and letter.op in ("symbol", "size", "index"):
            return self[letter.data.name if letter.op == "symbol" else letter.data]
        raise KeyError(letter)

    def __str__(self) -> str:
        return ", ".join(f"{name} = {_shown(value)}" for name, value in self.items()) or "no letters"


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_shown, value))}]"
    return str(value).replace("-", "−") if isinstance(value, int | Fraction) else str(value)


_STARTS, _STEP, _REACH = 8, 1e-6, 1e8


def local_minima(values_at: Callable[[Any], list[Any]], unknowns: int, constraints: int) -> Iterator[list[float]]:
    """The first values must stay above 0, and the least of the others is brought down, from several seeded starts.

    `values_at` takes points as columns, and returns a row for each value.
    """
    from scipy.optimize import minimize

    offsets = _STEP * np.hstack([np.zeros((unknowns, 1)), np.eye(unknowns), -np.eye(unknowns)])

    @lru_cache(maxsize=1)
    def evaluated(point: tuple[float, ...]) -> tuple[Any, Any]:
        """The constraints and then the aim, with their slopes. Huge values are damped, which moves no minimum."""
        with np.errstate(all="ignore"):
            rows = np.arcsinh(np.array(values_at(np.array(point)[:, None] + offsets))).clip(-1e3, 1e3)
            aim = rows[constraints:].min(axis=0) if len(rows) > constraints else np.zeros(offsets.shape[1])
            rows = np.nan_to_num(np.vstack([rows[:constraints], aim]))
        return rows[:, 0], (rows[:, 1 : unknowns + 1] - rows[:, unknowns + 1 :]) / (2 * _STEP)

    generator = np.random.default_rng(0)
    for number in range(_STARTS):
        # A margin keeps the point inside the constraints when it is rounded.
        margin = (1e-2, 1e-4, 1e-6)[number % 3]
        inside = {
            "type": "ineq",
            "fun": lambda at, margin=margin: evaluated(tuple(at))[0][:-1] - margin,
            "jac": lambda at: evaluated(tuple(at))[1][:-1].copy(),
        }
        found = minimize(
            lambda at: evaluated(tuple(at))[0][-1],
            generator.normal(size=unknowns) * (1, 4)[number % 2],
            jac=lambda at: evaluated(tuple(at))[1][-1].copy(),
            method="SLSQP",
            constraints=[inside] if constraints else [],
            options={"maxiter": 120, "ftol": 1e-11},
        )
        if np.isfinite(found.x).all():
            yield found.x.clip(-_REACH, _REACH).tolist()


_POOLS = (
    (0, 1, -1),
    (0, 1, 2),
    (0, 0, 1, 1, 2, 4, 1 / 2, 1 / 4),
    (0, 1, -1, 2, -2, 3, -3, 1 / 2, -1 / 2),
    (0, 1, -1, 1 / 64, -1 / 64, 8, -8, 1000, -1000, 3 / 4, 3 / 2, 1 / 1024),
)
_POINTS, _MOST_VALUES, _MOST_UNKNOWNS, _NEARLY_ZERO = 1024, 20_000_000, 400, 1e-12
_DENOMINATORS, _SIMPLE = (1, 2, 3, 5, 8, 12, 30, 100, 10**3, 10**4, 10**5, 10**7), 7
_ROUNDING = 1e-8
"""A point that misses by less may be exactly on the boundary, so it is worth evaluating exactly."""
_RELATIONS = {Sign.ZERO: "=", Sign.POSITIVE: ">", Sign.NOT_NEGATIVE: ">="}


@dataclass(frozen=True)
class RealObject:
    """It meets the assumptions in exact arithmetic. If there are conclusions, it fails the one described."""

    values: Assignment
    failure: str


class _Problem:
    """The statement at fixed sizes, with every number unknown."""

    def __init__(self, assumptions: Sequence[Term], conclusions: Sequence[Term], counts: Counts) -> None:
        self._lines, self._counts, self._arrays, self.unknowns = (assumptions, conclusions), counts, {}, 0  # type: ignore[var-annotated]
        self._near_misses: list[tuple[float, int, list[Fraction]]] = []
        conditions = Conditions(assumptions, conclusions, counts, self._unknown)
        self._assumed, self._concluded = conditions.assumed, [each for line in conditions.concluded for each in line]
        self._values = [value for value, _ in self._assumed + self._concluded]
        self._order = in_order(self._values)

    def _unknown(self, name: str, shape: tuple[int, ...]) -> Any:
        if (name, shape) not in self._arrays:
            if self.unknowns + prod(shape) > _MOST_UNKNOWNS or any(name == other for other, _ in self._arrays):
                raise Unsupported("it has too many numbers, or a letter of two shapes")
            self._arrays[name, shape] = filled((Expression("unknown", each) for each in count(self.unknowns)), shape)
            self.unknowns += prod(shape)
        return self._arrays[name, shape]

    def shortfall(self, points: Any) -> Any:
        """How far each point is from being what is sought. It is not positive where, up to rounding, the point is."""
        values, margins = in_floats(self._values, self._order, points), [np.full(points.shape[1], -np.inf)]
        with np.errstate(all="ignore"):
            for value, (_, needed) in zip(values, self._assumed + self._concluded, strict=True):
                slack = -_NEARLY_ZERO if needed is Sign.POSITIVE else _NEARLY_ZERO
                margins.append((np.abs(value) if needed is Sign.ZERO else -value) - slack)
            wanted = margins[: len(self._assumed) + 1]
            if self._concluded:
                wanted.append(-np.max(margins[len(wanted) :], axis=0))
            return np.nan_to_num(np.max(wanted, axis=0), nan=np.inf)

    def sampled(self) -> Iterator[Sequence[Any]]:
        generator, size = np.random.default_rng(0), min(_POINTS, _MOST_VALUES // 4 // (1 + len(self._order)))
        points = np.hstack([generator.choice(pool, (self.unknowns, size)) for pool in _POOLS])
        # Chance seldom makes a matrix symmetric.
        for square in (each for each in self._arrays.values() if each.ndim == 2 and len(each) == len(each.T)):
            for row, column in zip(*np.triu_indices(len(square), 1), strict=True):
                points[square[column, row].parts[0], ::2] = points[square[row, column].parts[0], ::2]
        fitting = points[:, self.shortfall(points) <= 0]
        awkwardness = (np.abs(np.log2(np.abs(fitting) + (fitting == 0))) + (fitting < 0) / 2 + (fitting != 0)).sum(
            axis=0
        )
        return ([Fraction(entry) for entry in fitting[:, best].tolist()] for best in np.argsort(awkwardness)[:6])

    def descended(self) -> Iterator[Sequence[Any]]:
        """Fractions near the local minima of a conclusion, within the assumptions."""
        if not 0 < self.unknowns <= 16 or any(needed is Sign.ZERO for _, needed in self._assumed):
            return
        count = len(self._assumed)
        for minimum in local_minima(lambda at: in_floats(self._values, self._order, at), self.unknowns, count):
            points = [[Fraction(entry).limit_denominator(most) for entry in minimum] for most in _DENOMINATORS]
            floats = np.array(points, dtype=float).T
            yield from (point for point, gap in zip(points, self.shortfall(floats), strict=True) if gap <= _ROUNDING)
            values = np.array(in_floats(self._values, self._order, floats[:, :_SIMPLE]))
            if self._concluded:
                misses = np.abs(values[count:]).min(axis=0) + (-values[:count]).clip(0).sum(axis=0)
                self._near_misses += zip(np.round(misses, 7).tolist(), range(_SIMPLE), points, strict=False)

    def centres(self) -> list[dict[str, Fraction]]:
        """The scalars' values at the simple points where a conclusion came nearest to failing."""
        nearest = dict.fromkeys(tuple(point) for *_, point in sorted(self._near_misses))
        numbers = {name: array[()].parts[0] for (name, shape), array in self._arrays.items() if not shape}
        return [{name: point[number] for name, number in numbers.items()} for point in list(nearest)[:2]]

    def script(self) -> str:
        commands, names = in_smt(self._values)
        tests = [
            f"({_RELATIONS[needed]} {name} 0.0)"
            for name, (_, needed) in zip(names, self._assumed + self._concluded, strict=True)
        ]
        wanted = tests[: len(self._assumed)]
        if self._concluded:
            wanted.append(f"(not (and true {' '.join(tests[len(wanted) :])}))")
        declared = [f"(declare-const u{number} Real)" for number in range(self.unknowns)]
        return "\n".join([*declared, *commands, *(f"(assert {each})" for each in wanted)])

    def confirmed(self, point: Sequence[Any]) -> RealObject | None:
        """The statement itself, evaluated anew on these exact numbers."""
        arrays = {
            key: filled((point[each.parts[0]] for each in array.flat), key[1]) for key, array in self._arrays.items()
        }
        try:
            conditions = Conditions(*self._lines, self._counts, lambda *key: arrays[key])
            failing = [position for position, line in enumerate(conditions.concluded) if not all(map(is_met, line))]
            if not all(map(is_met, conditions.assumed)) or (self._concluded and not failing):
                return None
        except Unsupported:
            return None
        values = Assignment({letter.data: number for letter, number in self._counts.items()})
        for (name, shape), array in arrays.items():
            values[name] = (
                symmetric_from(array, isqrt(2 * len(array))) if name == "∇²L" else array if shape else array[()]
            )
        return RealObject(values, conditions.how_it_fails(failing[0]) if failing else "")


class ObjectSearch:
    """For an object that meets the assumptions and, if there are conclusions, fails one."""

    def __init__(self, assumptions: Sequence[Term], conclusions: Sequence[Term] = ()) -> None:
        self._lines, self._problems = (assumptions, conclusions), []  # type: ignore[var-annotated]
        self._counts = counts_to_try(assumptions, conclusions)
        terms = walk([*assumptions, *conclusions], into_calls=True)
        self._is_whole = all(
            term.shape == SCALAR
            and term.op not in ("size", "index")
            and not (term.op == "symbol" and term.data.arity and not term.data.meaning)
            for term in terms
        )
        """Whether the family holds every object that there is."""
        self.none_exists = False
        """Whether z3 has answered so. The checker has not seen that."""

    def among_simple_numbers(self) -> RealObject | None:
        for counts in self._counts:
            try:
                self._problems.append(problem := _Problem(*self._lines, counts))
            except (Unsupported, OverflowError):
                continue
            if found := _first(problem, problem.sampled()):
                return found
        return None

    def by_descent(self) -> RealObject | None:
        return next(filter(None, (_first(problem, problem.descended()) for problem in self._problems[:2])), None)

    def centres(self) -> list[dict[str, Fraction]]:
        return self._problems[0].centres() if self._problems else []

    def by_z3(self, seconds: float) -> RealObject | None:
        problems = sorted(self._problems, key=lambda problem: problem.unknowns)[:6]
        if not problems or self.none_exists:
            return None
        answers = _asked([(problem.script(), problem.unknowns) for problem in problems], seconds)
        self.none_exists = self._is_whole and answers == ["unsat"]
        models = [
            (problem, answer) for problem, answer in zip(problems, answers, strict=False) if isinstance(answer, list)
        ]
        return next((problem.confirmed(list(map(_number, model))) for problem, model in models), None)


def _first(problem: _Problem, points: Iterable[Sequence[Any]]) -> RealObject | None:
    return next(filter(None, map(problem.confirmed, points)), None)


def _asked(questions: list[tuple[str, int]], seconds: float) -> list[Any]:
    seconds = min(seconds, seconds_left() or seconds)
    command = [sys.executable, "-P", str(Path(__file__).with_name("z3_process.py"))]
    try:
        printed = subprocess.run(
            command, input=json.dumps([seconds, questions]).encode(), capture_output=True, timeout=seconds
        ).stdout
    except subprocess.TimeoutExpired as stopped:
        printed = stopped.stdout or b""
    return [json.loads(line) for line in printed.splitlines(keepends=True) if line.endswith(b"\n")]


def _number(value: Any) -> Any:
    if isinstance(value, str):
        return Fraction(value)
    import sympy

    coefficients, position = value
    return sympy.Poly(list(map(int, reversed(coefficients))), sympy.Symbol("x")).real_roots()[position - 1]
