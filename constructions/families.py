"""The families of checkpoints, in exact arithmetic.

The network is f(x) = vᵀ relu(Wx) with v = 0 and the inputs are e_1 … e_n, so a family is its representation Φ
(examples by units) and its labels y, with Φᵀy = 0. Three are stuck at high rank. `dead` has Φ = 0 and an output bias.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ExactFeatures:
    """A layer's outputs, examples by units. Entry (i, j) is `levels[pattern[i, j]]`, so large ones stay exact."""

    pattern: NDArray[np.uint8]
    levels: tuple[Fraction, ...] = (Fraction(0), Fraction(1))

    def exact(self) -> NDArray[Any]:
        return np.array(self.levels, dtype=object)[self.pattern]

    def mapped(self, *, scale: Fraction, shift: Fraction = Fraction(0)) -> "ExactFeatures":
        return replace(self, levels=tuple(shift + scale * level for level in self.levels))

    def repeated(self, times: int) -> "ExactFeatures":
        return replace(self, pattern=np.tile(self.pattern, (1, times)))


@dataclass(frozen=True, eq=False)
class Construction:
    features: ExactFeatures
    labels: NDArray[np.int64]
    output_bias: int | None = None


@dataclass(frozen=True)
class Ranks:
    """The closed forms of a family's diagnostics."""

    rank: int
    effective_rank: float
    energy_rank: int
    entk_rank: int


@dataclass(frozen=True)
class Family:
    name: str
    losses: tuple[str, ...]
    least_n: int
    even_n: bool
    own_width: Callable[[int], int]
    ranks: Callable[[int], Ranks]
    build: Callable[[int], Construction]

    def repeats(self, n: int, width: int | None) -> int:
        """How often each unit appears at this width. Refuses a size that the family does not have."""
        if n < self.least_n or (self.even_n and n % 2):
            needed = "an even n" if self.even_n else "an n"
            raise ValueError(f"{self.name} needs {needed} of at least {self.least_n}, got {n}")
        own = self.own_width(n)
        if width is not None and (width < own or width % own):
            raise ValueError(f"{self.name} with n = {n} needs a width that is a multiple of {own}, got {width}")
        return 1 if width is None else width // own

    def instance(self, n: int, width: int | None = None, seed: int | None = None) -> Construction:
        """A member of the family. A seed reorders examples and units, and may negate y: none changes a rank."""
        repeats = self.repeats(n, width)
        own = self.build(n)
        features = own.features.repeated(repeats).mapped(scale=width_scale(repeats))
        if seed is None:
            return replace(own, features=features)
        generator = random.Random(seed)
        examples, units = (generator.sample(range(size), size) for size in features.pattern.shape)
        shuffled = replace(features, pattern=features.pattern[np.ix_(examples, units)])
        return replace(own, features=shuffled, labels=generator.choice((1, -1)) * own.labels[examples])


def width_scale(repeats: int) -> Fraction:
    """Repeats stretch the spectrum by their square root. Left so, small steps would amplify rounding into an escape."""
    return Fraction(1, math.isqrt(repeats))


def _alternating(n: int) -> NDArray[np.int64]:
    return np.resize([1, -1], n)


def _balanced(n: int) -> Construction:
    """Φ = I + (11ᵀ − yyᵀ)/n: 1 on the diagonal, 2/n between the classes and 0 within one."""
    labels = _alternating(n)
    pattern = np.not_equal.outer(labels, labels).astype(np.uint8)
    np.fill_diagonal(pattern, 2)
    return Construction(ExactFeatures(pattern, (Fraction(0), Fraction(2, n), Fraction(1))), labels)


def _twins(n: int) -> Construction:
    """Each pair of inputs shares one unit and has opposite labels."""
    return Construction(ExactFeatures(np.eye(n // 2, dtype=np.uint8).repeat(2, axis=0)), _alternating(n))


def _silent(n: int) -> Construction:
    """Φ is I above a zero row, and only that row's example has a label to learn."""
    labels = np.zeros(n, dtype=np.int64)
    labels[-1] = 1
    return Construction(ExactFeatures(np.eye(n, n - 1, dtype=np.uint8)), labels)


def _dead(n: int) -> Construction:
    """No unit fires, and the bias starts at 2, far from the labels' mean of 0."""
    return Construction(ExactFeatures(np.zeros((n, n), dtype=np.uint8)), _alternating(n), output_bias=2)


def _covering(energy: int) -> int:
    return math.ceil(Fraction(99, 100) * energy)


def _balanced_ranks(n: int) -> Ranks:
    return Ranks(n - 1, n * 2 ** (-2 / n), _covering(n + 2) - 3, _covering(n + 14) - 15)


def _flat_ranks(rank: int) -> Ranks:
    return Ranks(rank, float(rank), _covering(rank), _covering(rank))


BALANCED = Family("balanced", ("mse", "logistic"), 4, True, lambda n: n, _balanced_ranks, _balanced)
TWINS = Family("twins", ("mse", "logistic"), 2, True, lambda n: n // 2, lambda n: _flat_ranks(n // 2), _twins)
SILENT = Family("silent", ("mse",), 2, False, lambda n: n - 1, lambda n: _flat_ranks(n - 1), _silent)
DEAD = Family("dead", ("mse",), 4, True, lambda n: n, lambda n: Ranks(0, 0.0, 0, 1), _dead)
STUCK_FAMILIES = {family.name: family for family in (BALANCED, TWINS, SILENT)}
FAMILIES = STUCK_FAMILIES | {DEAD.name: DEAD}


# `balanced` at any depth. Every layer but the last outputs aI + b11ᵀ, which is invertible, so the next layer can have
# any pre-activations. The last outputs aΦ + b11ᵀ, which is orthogonal to the labels as Φ and 1 are.


@dataclass(frozen=True)
class Range:
    """Where in an activation's range the outputs lie."""

    peak: Fraction
    """The largest a."""
    offset: Fraction = Fraction(0)
    """nb/a. Not 0 where an output of 0 is out of reach or on a kink."""
    saturated: Fraction | None = None
    """The a of the early layers, where small outputs would let each layer amplify the rounding of the last."""


RANGES = {
    "relu": Range(Fraction(1)),
    "leaky_relu": Range(Fraction(1), offset=Fraction(-1, 100)),
    "tanh": Range(Fraction(1, 2)),
    "sigmoid": Range(Fraction(1, 2), offset=Fraction(1, 100), saturated=Fraction(99, 100)),
    "gelu": Range(Fraction(1)),
    "silu": Range(Fraction(1)),
}


@dataclass(frozen=True, eq=False)
class DeepConstruction:
    early: ExactFeatures
    """The outputs of each hidden layer but the last."""
    last: Construction


def deep_balanced(
    n: int, depth: int, activation: str, width: int | None = None, seed: int | None = None
) -> DeepConstruction:
    """At depth 1 with ReLU, the last layer is `balanced` itself."""
    outputs, repeats = RANGES[activation], BALANCED.repeats(n, width)
    # Outputs of order 1/depth keep the product of the layers' slopes bounded, whatever the depth.
    peak = outputs.peak / depth
    scale = peak * width_scale(repeats)
    early_scale = outputs.saturated or scale
    identity = ExactFeatures(np.eye(n, dtype=np.uint8)).repeated(repeats)
    shallow = BALANCED.instance(n, width, seed)
    return DeepConstruction(
        identity.mapped(scale=early_scale, shift=early_scale * outputs.offset / n),
        Construction(shallow.features.mapped(scale=peak, shift=scale * outputs.offset / n), shallow.labels),
    )
