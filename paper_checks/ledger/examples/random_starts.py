"""Every start with ±1 weights on the balanced task: one by one at small widths, and counted by kind at large ones."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

from trainability.constructions.matrices import existence
from trainability.constructions.matrices.explicit import filled_in
from trainability.constructions.symbolic_network import Array
from trainability.constructions.theorems import random_start
from trainability.theory.checker import facts as probability
from trainability.theory.checker.notation import d, omega
from trainability.theory.evaluation import Counted, Example

from ..meanings import NETWORK
from .networks import balanced_labels, exact


def _start(size: int, width: int, outcome: int) -> Array:
    """The outcome's binary digits are the signs."""
    return exact([1 - 2 * (outcome >> digit & 1) for digit in range(size * width)]).reshape(width, size)


def _mse_gain(outputs: list[Fraction]) -> Fraction:
    return 1 - sum((1 - output) ** 2 for output in outputs) / Fraction(2)


def _logistic_gain(outputs: list[Fraction]) -> float:
    # A logistic step of 8η moves the head twice as far as an mse step of η.
    return 1 - sum(math.log1p(math.exp(-2 * output)) for output in outputs) / (2 * math.log(2))


def _chance(gain: Callable[[list[Fraction]], Fraction | float], width: int, least: Fraction) -> Fraction:
    """With two examples, all that matters of a start is how many units fire on the first alone, and on the second."""
    step_size = Fraction(4, width + 3)
    starts = sum(
        math.comb(width, first) * math.comb(width - first, second) * 2 ** (width - first - second)
        for first in range(width + 1)
        for second in range(width + 1 - first)
        if gain([step_size * first, step_size * second]) >= least
    )
    return Fraction(starts, 4**width)


def every_start(size: int, width: int, *, counted: bool = False) -> Example:
    """At n = 2 each probability is also counted by kind. With `counted`, that replaces the sum over starts."""
    outcomes = 2 ** (size * width)
    values = {
        **balanced_labels(size),
        d: width,
        omega: outcomes,
        probability.signs: partial(_start, size, width),
        probability.fair_signs: lambda rows, columns: outcomes == 2 ** (rows * columns),
    }
    if size == 2:
        for chance, gain in (random_start.chance, _mse_gain), (random_start.logistic_chance, _logistic_gain):
            count = partial(_chance, gain, width)
            values[filled_in(chance(1), existence.HALVES)] = Counted(count) if counted else count
    description = f"all 2^{size * width} starts with n = {size} and width {width}"
    return Example(description + (", counted by kind" if counted else ""), {**NETWORK, **values})
