"""Polynomials with rational coefficients in numbered variables, whose exponents may be negative."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from ...checker.deadline import in_time

Powers: TypeAlias = tuple[tuple[int, int], ...]
"""A monomial: its variables in order, each with an exponent other than 0."""
Laurent: TypeAlias = dict[Powers, Fraction | int]
"""Whole coefficients stay ints, which are many times quicker."""

ONE: Laurent = {(): 1}


@lru_cache(maxsize=1 << 16)
def times(left: Powers, right: Powers, exponent: int = 1) -> Powers:
    """The left monomial, times the right one to this power."""
    exponents = dict(left)
    for variable, power in right:
        exponents[variable] = exponents.get(variable, 0) + exponent * power
    return tuple(sorted(pair for pair in exponents.items() if pair[1]))


def shifted(polynomial: Laurent, by: Powers, factor: Fraction | int = 1) -> Laurent:
    if factor == 1:
        return {times(powers, by): coefficient for powers, coefficient in polynomial.items()}
    return {times(powers, by): factor * coefficient for powers, coefficient in polynomial.items()}


def combined(terms: Iterable[tuple[Fraction | int, Laurent]]) -> Laurent:
    result: Laurent = defaultdict(int)
    for factor, polynomial in in_time(terms):
        for powers, coefficient in polynomial.items():
            result[powers] += factor * coefficient
    return {powers: each.numerator if each.denominator == 1 else each for powers, each in result.items() if each}


def product(*polynomials: Laurent) -> Laurent:
    result, *others = [each for each in polynomials if each is not ONE] or [ONE]
    for polynomial in others:
        result = combined(
            [(coefficient, shifted(result, powers)) for powers, coefficient in in_time(polynomial.items())]
        )
    return result


def common(monomials: Iterable[Powers]) -> Powers:
    """Each variable at the lowest exponent that it has among them."""
    exponents = [dict(powers) for powers in monomials]
    lowest = {variable: min(each.get(variable, 0) for each in exponents) for variable in set().union(*exponents)}
    return tuple(sorted(pair for pair in lowest.items() if pair[1]))


def degree(monomials: Iterable[Powers]) -> int:
    return max((sum(abs(power) for _, power in powers) for powers in monomials), default=0)


def variables_in(monomials: Iterable[Powers]) -> set[int]:
    return {variable for powers in monomials for variable, _ in powers}
