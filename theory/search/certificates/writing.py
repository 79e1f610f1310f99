"""A solution's weights, written as a term that shows its sign."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from math import gcd, lcm

from ...checker.language.terms import RELATIONS, Term, as_term, make
from .blocks import Block
from .forms import SQUARE, Generator
from .laurent import Powers, common, times
from .solving.program import Vector
from .variables import Variables

Summand = tuple[bool, Term]
"""Whether it is subtracted, and the term."""
_LONGEST_CHAIN = 24


def summands(
    variables: Variables,
    squares: Iterable[tuple[Block, Fraction, Vector]],
    zeros: Mapping[tuple[Generator, Powers], Fraction],
    divisor: tuple[Fraction, Powers],
) -> list[Summand]:
    """Each divided by a positive number and a positive monomial."""
    number, monomial = divisor
    weights: dict[tuple[Powers, tuple[Term, ...]], Fraction] = defaultdict(Fraction)
    for block, weight, vector in squares:
        shared = common(block.basis[position][0] for position in vector)
        first, *rest = vector
        size = Fraction(
            gcd(*(each.numerator for each in vector.values())), lcm(*(e.denominator for e in vector.values()))
        )
        parts = []
        for position, value in vector.items():
            root, word = block.basis[position]
            words = [each for each in block.form.words[word : word + 1] if each is not as_term(1)]
            parts.append(
                signed(variables, value / size * (1 if vector[first] > 0 else -1), times(root, shared, -1), words)
            )
        square = () if block.form is SQUARE and not rest else (block.form.of(written_sum(parts)),)
        powers = times(times(block.weight, shared, 2), times(block.generator.scale, monomial, -1))
        weights[powers, block.generator.factors + square] += weight * size**2 / number
    found = [(False, variables.written(weight, *key, signed=True)) for key, weight in weights.items()]
    for (zero, powers), weight in zeros.items():
        scale = times(zero.scale, monomial, -1)
        found.append(
            signed(variables, weight / number * variables.orientation(scale), times(powers, scale), zero.factors)
        )
    return found


def signed(variables: Variables, number: Fraction, powers: Powers, factors: Sequence[Term] = ()) -> Summand:
    return number < 0, variables.written(abs(number), powers, factors)


def written_sum(parts: Sequence[Summand]) -> Term:
    """A long sum is written in groups, since the checker descends into a term by recursion."""
    if len(parts) > _LONGEST_CHAIN:
        starts = range(0, len(parts), _LONGEST_CHAIN)
        return written_sum([(False, written_sum(parts[start : start + _LONGEST_CHAIN])) for start in starts])
    if not parts:
        return as_term(0)
    (is_negative, first), *rest = parts
    return reduce(
        lambda total, part: total - part[1] if part[0] else total + part[1], rest, -first if is_negative else first
    )


def spelled_out(term: Term) -> Term:
    """The term with each line that it cites replaced by its value."""
    if term.op in RELATIONS:
        greater, lesser = term.args[::-1] if term.op in "≤<" else term.args
        return greater if lesser is as_term(0) else -lesser if greater is as_term(0) else greater - lesser
    cites = any(inner.op in RELATIONS for inner in term.subterms)
    return make(term.op, *map(spelled_out, term.args), data=term.data) if cites else term
