"""`balanced` at any depth and for other activations: what each hidden layer outputs, in exact arithmetic.

Every layer but the last outputs aI + b11ᵀ, which is invertible, so the next layer can have any pre-activations.
The last outputs aΦ + b11ᵀ, which is orthogonal to the labels as Φ and 1 are.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .families import BALANCED, Construction, ExactFeatures, width_scale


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
    identity = ExactFeatures(np.eye(n, dtype=np.uint8), (Fraction(0), Fraction(1))).repeated(repeats)
    shallow = BALANCED.instance(n, width, seed)
    return DeepConstruction(
        identity.mapped(scale=early_scale, shift=early_scale * outputs.offset / n),
        Construction(shallow.features.mapped(scale=peak, shift=scale * outputs.offset / n), shallow.labels),
    )
