"""Two stand-ins for a number, with which the evaluator computes as it does with fractions."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ...checker.deadline import in_time, seconds_left


class Unsupported(Exception):
    """No object of the family can be checked against this statement."""


class _Arithmetic:
    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self if _is(other, 0) else self._plus(other)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return 0 if _is(other, 0) else self if _is(other, 1) else self._times(other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, exponent: int) -> Any:
        half = 1 if exponent < 2 else self ** (exponent // 2)
        return half * half * (self if exponent % 2 else 1)

    def _plus(self, other: Any) -> Any:
        raise NotImplementedError

    def _times(self, other: Any) -> Any:
        raise NotImplementedError


class Expression(_Arithmetic):
    """Arithmetic on unknowns, recorded to be done later."""

    def __init__(self, op: str, *parts: Any) -> None:
        seconds_left()
        self.op, self.parts = op, parts

    def _plus(self, other: Any) -> Any:
        return other + self if isinstance(other, QuadraticPolynomial) else Expression("+", self, other)

    def _times(self, other: Any) -> Any:
        return other * self if isinstance(other, QuadraticPolynomial) else Expression("*", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return Expression("inverse", self) * other


class QuadraticPolynomial(_Arithmetic):
    """A polynomial of degree at most 2 in the entries of the letters of a for_all, which are numbered from 1."""

    def __init__(self, coefficients: dict[tuple[int, int], Any]) -> None:
        self.coefficients = coefficients
        """By the two factors of each term, in order, where 0 is the factor 1."""

    def _plus(self, other: Any) -> Any:
        mine, theirs = self.coefficients, coefficients_of(other)
        return QuadraticPolynomial({key: mine.get(key, 0) + theirs.get(key, 0) for key in mine | theirs})

    def _times(self, other: Any) -> Any:
        result = QuadraticPolynomial({})
        for first, a in self.coefficients.items():
            for second, b in coefficients_of(other).items():
                _, vanishing, low, high = sorted(first + second)
                if vanishing:
                    raise Unsupported("a for_all is of degree above 2")
                result += QuadraticPolynomial({(low, high): a * b})
        return result

    def __rtruediv__(self, other: Any) -> Any:
        raise Unsupported("a for_all divides by its letter")


def coefficients_of(value: Any) -> dict[tuple[int, int], Any]:
    return value.coefficients if isinstance(value, QuadraticPolynomial) else {(0, 0): value}


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int | Fraction) and value == number


def in_order(values: Iterable[Any]) -> list[Expression]:
    """Every expression inside these, each after its parts."""
    found: dict[Expression, None] = {}
    waiting = [value for value in values if isinstance(value, Expression)]
    while waiting:
        missing = [part for part in waiting[-1].parts if isinstance(part, Expression) and part not in found]
        if missing:
            waiting += missing
        else:
            found[waiting.pop()] = None
    return list(found)


def in_floats(values: Sequence[Any], order: Sequence[Expression], points: Any) -> list[Any]:
    """The values at many points at once. The points have a row for each unknown."""
    done: dict[Expression, Any] = {}

    def of(value: Any) -> Any:
        return done[value] if isinstance(value, Expression) else np.float64(value)

    with np.errstate(all="ignore"):
        for each in in_time(order):
            match each.op, each.parts:
                case "unknown", (number,):
                    done[each] = points[number]
                case "+", (left, right):
                    done[each] = of(left) + of(right)
                case "*", (left, right):
                    done[each] = of(left) * of(right)
                case "inverse", (divisor,):
                    done[each] = np.where(of(divisor) == 0, 0, 1 / of(divisor))
                case "root", (square,):
                    done[each] = np.sqrt(np.maximum(of(square), 0))
                case _:
                    raise ValueError(f"unknown operation {each.op}")
    return [np.broadcast_to(of(value), points.shape[1:]) for value in values]


def in_smt(values: Sequence[Any]) -> tuple[list[str], list[str]]:
    """SMT-LIB commands that define the values from the unknowns u0, u1 …, and each value's name there."""
    names: dict[Expression, str] = {}
    commands, defined = [], {}  # type: tuple[list[str], dict[str, str]]

    def of(value: Any) -> str:
        if isinstance(value, Expression):
            return names[value]
        above, below = Fraction(value).as_integer_ratio()
        return f"(/ {above}.0 {below}.0)" if above >= 0 else f"(- {of(-value)})"

    for each in in_time(in_order(values)):
        if each.op == "unknown":
            names[each] = f"u{each.parts[0]}"
            continue
        first, *_ = parts = [of(part) for part in each.parts]
        formula, name = f"({each.op} {' '.join(parts)})", f"e{len(defined)}"
        names[each] = defined.setdefault(formula, name)
        if names[each] != name:
            continue
        if each.op in "+*":
            commands.append(f"(define-fun {name} () Real {formula})")
            continue
        meaning = {
            "inverse": f"(ite (= {first} 0.0) (= {name} 0.0) (= (* {first} {name}) 1.0))",
            "root": f"(ite (<= {first} 0.0) (= {name} 0.0) (and (> {name} 0.0) (= (* {name} {name}) {first})))",
        }
        commands += [f"(declare-const {name} Real)", f"(assert {meaning[each.op]})"]
    return commands, [of(value) for value in values]
