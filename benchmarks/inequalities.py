"""Seeded polynomial inequalities of degree up to 4 in up to 4 variables, whose truth is known from how they are built.

A true one is built from a certificate or from a classical inequality, and a false one around a point that refutes it.
Each is multiplied out, so the search sees neither.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import combinations_with_replacement
from math import prod
from operator import add, mul
from typing import Any

import sympy

from trainability import proofs

_SYMBOLS = sympy.symbols("x y z w")


@dataclass(frozen=True)
class Inequality:
    kind: str
    is_true: bool
    conclusion: proofs.Term
    assumptions: list[proofs.Term]


class _Draw:
    """Random polynomials around one planted point."""

    def __init__(self, generator: random.Random, variables: int) -> None:
        self.random, self.letters = generator, _SYMBOLS[:variables]
        self.point = {
            each: sympy.Rational(generator.randint(-9, 9), generator.choice([1, 2, 3, 5])) for each in _SYMBOLS
        }

    def polynomial(self, degree: int, *, vanishing: bool = False) -> Any:
        monomials = [prod(each) for each in combinations_with_replacement([1, *self.letters], degree)][1:]
        chosen = self.random.sample(monomials, min(len(monomials), self.random.randint(2, 5)))
        found = sum(self.random.choice([-3, -2, -1, 1, 2, 3]) * each for each in chosen)
        return found - found.subs(self.point) if vanishing else found + self.random.randint(-3, 3)

    def squares(self, *, vanishing: bool = False) -> Any:
        degree, count = self.random.choice([1, 2, 2, 2]), self.random.randint(1, 5)
        return sum(self.random.randint(1, 4) * self.polynomial(degree, vanishing=vanishing) ** 2 for _ in range(count))

    def constrained(self, *, vanishing: bool = False) -> tuple[Any, list[Any]]:
        """A consequence of some constraints that the point meets."""
        count, pick = self.random.randint(1, 3), self.random.choice
        lines = [
            self.polynomial(pick([1, 2]), vanishing=True) + (0 if vanishing else pick([1, 3])) for _ in range(count)
        ]
        parts = [line * pick([1, 2, self.polynomial(1) ** 2, pick(lines)]) for line in lines]
        return sum(parts) + self.polynomial(pick([1, 2]), vanishing=vanishing) ** 2, lines

    def small(self) -> Any:
        return sympy.Rational(1, 10 ** self.random.randint(0, 4))


def _means(draw: _Draw) -> tuple[Any, list[Any]]:
    """The arithmetic and geometric means of three or four numbers that are not negative."""
    chosen = [
        draw.random.randint(1, 3) * draw.random.choice([1, *draw.letters]) for _ in range(draw.random.randint(2, 3))
    ]
    chosen.append(draw.letters[0])
    return sum(each ** len(chosen) for each in chosen) - len(chosen) * prod(chosen), list(draw.letters)


def _no_sum_of_squares(draw: _Draw) -> tuple[Any, list[Any]]:
    """Choi and Lam's quartic, or Schur's inequality, in rescaled or sheared variables."""
    x, y, z, w = (draw.random.randint(1, 2) * each for each in _SYMBOLS)
    if draw.random.random() < 1 / 3:
        power = draw.random.randint(1, 2)
        return sum(a**power * (a - b) * (a - c) for a, b, c in [(x, y, z), (y, z, x), (z, x, y)]), list(_SYMBOLS[:3])
    x, w = x + draw.random.choice([0, 1, y]), draw.random.choice([1, w, w - z])
    return x**2 * y**2 + y**2 * z**2 + z**2 * x**2 + w**4 - 4 * x * y * z * w, []


def _lowered(draw: _Draw, found: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
    return found[0] - found[0].subs(draw.point) - draw.small(), found[1]


_KINDS: dict[str, tuple[bool, str, Callable[[_Draw], tuple[Any, list[Any]]]]] = {
    "sum of squares": (True, "≥", lambda draw: (draw.squares(), [])),
    "tight": (True, "≥", lambda draw: (draw.squares(vanishing=True), [])),
    "strict": (True, ">", lambda draw: (draw.squares(vanishing=True) + draw.small(), [])),
    "constrained": (True, "≥", lambda draw: draw.constrained(vanishing=draw.random.random() < 1 / 2)),
    "classical": (True, "≥", lambda draw: draw.random.choice([_means, _no_sum_of_squares])(draw)),
    "random, false": (False, "≥", lambda draw: _lowered(draw, (draw.polynomial(4) + draw.polynomial(2), []))),
    "tight, less a little": (False, "≥", lambda draw: (draw.squares(vanishing=True) - draw.small(), [])),
    "tight, made strict": (False, ">", lambda draw: (draw.squares(vanishing=True), [])),
    "constrained, false": (False, "≥", lambda draw: _lowered(draw, draw.constrained())),
    "constrained and tight, less a little": (False, "≥", lambda draw: _lowered(draw, draw.constrained(vanishing=True))),
}


def inequalities(count: int, seed: int) -> list[Inequality]:
    """Equally many of each kind, so half of them are true."""
    generator, found = random.Random(seed), []
    for position in range(count):
        kind = list(_KINDS)[position % len(_KINDS)]
        is_true, relation, build = _KINDS[kind]
        gap, constraints = build(_Draw(generator, generator.choice([1, 2, 3, 3, 4, 4, 4])))
        conclusion = _term(gap) > 0 if relation == ">" else _term(gap) >= 0
        found.append(Inequality(kind, is_true, conclusion, [_term(each) >= 0 for each in constraints]))
    return found


def _term(polynomial: Any) -> proofs.Term:
    letters = proofs.scalars("x y z w")
    parts = [
        reduce(
            mul, (letter**power for letter, power in zip(letters, powers, strict=True) if power), Fraction(str(number))
        )
        for powers, number in sympy.Poly(polynomial, *_SYMBOLS).terms()
    ]
    return reduce(add, parts, 0 * letters[0])
