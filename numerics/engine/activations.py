"""The table of activations. A new one needs a row here, and nothing else in the engine.

A row's `value` and `slope` are written once, and run both on numpy arrays and, compiled, on SIMD vectors. Their first
argument is the module of elementary functions for the one or the other: `in_numpy.elementary` or `simd.elementary`.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

Formula = Callable[[Any, Any], Any]

_LEAK = 0.01


class ActivationFunction(NamedTuple):
    torch_module: str
    """Its class in `torch.nn`, with that class's default settings."""
    value: Formula
    slope: Formula
    """A kink has its left slope, as in torch."""
    curvature: Formula
    inverse: Callable[[Any], float] | None = None
    """A pre-activation, off any kink, that gives an output. Without it, counterexamples bisect."""


ACTIVATIONS = {
    # The kernels have their own code for ReLU, as they skip its zeros.
    "relu": ActivationFunction(
        "ReLU",
        value=lambda f, z: np.maximum(z, 0),
        slope=lambda f, z: z > 0,
        curvature=lambda f, z: np.zeros_like(z),
        inverse=lambda output: float(output) if output > 0 else -1.0,
    ),
    "leaky_relu": ActivationFunction(
        "LeakyReLU",
        value=lambda f, z: z * f.if_positive(z, 1.0, _LEAK),
        slope=lambda f, z: f.if_positive(z, 1.0, _LEAK),
        curvature=lambda f, z: np.zeros_like(z),
        inverse=lambda output: float(output) if output > 0 else float(output) / _LEAK,
    ),
    "tanh": ActivationFunction(
        "Tanh",
        value=lambda f, z: f.tanh(z),
        slope=lambda f, z: 1.0 - f.square(f.tanh(z)),
        curvature=lambda f, z: -2 * f.tanh(z) * (1 - f.square(f.tanh(z))),
        inverse=math.atanh,
    ),
    "sigmoid": ActivationFunction(
        "Sigmoid",
        value=lambda f, z: f.sigmoid(z),
        slope=lambda f, z: f.sigmoid_slope(z),
        curvature=lambda f, z: f.sigmoid_slope(z) * (1 - 2 * f.sigmoid(z)),
        inverse=lambda output: math.log(output / (1 - output)),
    ),
    "gelu": ActivationFunction(
        "GELU",
        value=lambda f, z: z * f.normal_cdf(z),
        slope=lambda f, z: f.normal_cdf(z) + z * f.normal_density(z),
        curvature=lambda f, z: (2 - z * z) * f.normal_density(z),
    ),
    "silu": ActivationFunction(
        "SiLU",
        value=lambda f, z: z * f.sigmoid(z),
        slope=lambda f, z: f.sigmoid(z) + z * f.sigmoid_slope(z),
        curvature=lambda f, z: f.sigmoid_slope(z) * (2 + z * (1 - 2 * f.sigmoid(z))),
    ),
}
"""The kernels know an activation by its position here."""
RELU = list(ACTIVATIONS).index("relu")

if TYPE_CHECKING:
    Activation = str
else:
    Activation = Literal[tuple(ACTIVATIONS)]
