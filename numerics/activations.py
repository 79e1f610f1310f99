"""The table of activations that the engine, the benchmarks and the fast routes for perceptrons know.

A row's `value` and `slope` are written once, and run both on numpy arrays and, compiled, on SIMD vectors. Their first
argument holds the elementary functions for the one or the other: `_ON_ARRAYS` below, or the module `engine.formulas`.
"""

import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import nn

Formula = Callable[[Any, Any], Any]

_LEAK = 0.01


class ActivationFunction(NamedTuple):
    torch_module: str
    """Its class in `torch.nn`."""
    value: Formula
    slope: Formula
    """A kink has its left slope, as in torch."""
    curvature: Formula = lambda f, z: np.zeros_like(z)
    inverse: Callable[[Any], float] | None = None
    """A pre-activation, off any kink, that gives an output. Without it, counterexamples bisect."""
    settings: Mapping[str, Any] = {}
    """The default arguments of torch's function, apart from `inplace`. The row holds for these alone."""


ACTIVATIONS = {
    # The kernels have their own code for ReLU, as they skip its zeros.
    "relu": ActivationFunction(
        "ReLU",
        value=lambda f, z: np.maximum(z, 0),
        slope=lambda f, z: z > 0,
        inverse=lambda output: float(output) if output > 0 else -1.0,
    ),
    "leaky_relu": ActivationFunction(
        "LeakyReLU",
        value=lambda f, z: z * f.if_positive(z, 1.0, _LEAK),
        slope=lambda f, z: f.if_positive(z, 1.0, _LEAK),
        inverse=lambda output: float(output) if output > 0 else float(output) / _LEAK,
        settings={"negative_slope": _LEAK},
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
        slope=lambda f, z: f.sigmoid(z) * f.sigmoid(0.0 - z),
        curvature=lambda f, z: f.sigmoid(z) * f.sigmoid(-z) * (1 - 2 * f.sigmoid(z)),
        inverse=lambda output: math.log(output / (1 - output)),
    ),
    "gelu": ActivationFunction(
        "GELU",
        value=lambda f, z: z * f.normal_cdf(z),
        slope=lambda f, z: f.normal_cdf(z) + z * f.normal_density(z),
        curvature=lambda f, z: (2 - z * z) * f.normal_density(z),
        settings={"approximate": "none"},
    ),
    "silu": ActivationFunction(
        "SiLU",
        value=lambda f, z: z * f.sigmoid(z),
        slope=lambda f, z: f.sigmoid(z) * (1.0 + z * f.sigmoid(0.0 - z)),
        curvature=lambda f, z: f.sigmoid(z) * f.sigmoid(-z) * (2 + z * (1 - 2 * f.sigmoid(z))),
    ),
}
"""Each key is the name of torch's function. The kernels know an activation by its position here."""


def _special() -> Any:
    from scipy import special  # Slow to import, and not needed by those who only read the table's names.

    return special


_ON_ARRAYS = SimpleNamespace(
    square=np.square,
    tanh=np.tanh,
    if_positive=lambda test, chosen, otherwise: np.where(test > 0, *np.array([chosen, otherwise], test.dtype)),
    sigmoid=lambda z: _special().expit(z),
    normal_cdf=lambda z: _special().ndtr(z),
    normal_density=lambda z: np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi),
)


def activation_derivative(name: str, z: NDArray[Any], order: int = 0) -> NDArray[Any]:
    """The activation (order 0), its slope (1) or its curvature (2) at the pre-activations z."""
    function = ACTIVATIONS[name]
    return (function.value, function.slope, function.curvature)[order](_ON_ARRAYS, z)


def activation_module(name: str) -> "nn.Module":
    """A new torch module that computes the activation."""
    from torch import nn

    return getattr(nn, ACTIVATIONS[name].torch_module)()
