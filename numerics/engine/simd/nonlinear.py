"""Activations and losses on quads, to float32 precision. Both families of kernels share them."""

import math
from typing import Any

from ..activations import ACTIVATIONS, RELU, ActivationFunction
from ..compiling import helper, inlined
from ..network import CROSS_ENTROPY, LOGISTIC, MSE
from . import elementary
from .elementary import exp, log1p
from .instructions import absolute, at_least, if_positive


@inlined
def _unknown(activation: int, z: Any) -> Any:
    """Kernels cannot raise."""
    return z * math.nan, z * math.nan


def _branch(code: int, function: ActivationFunction, otherwise: Any) -> Any:
    value, slope = inlined(function.value), inlined(function.slope)

    @inlined
    def value_and_slope(activation: int, z: Any) -> Any:
        if activation == code:
            return value(elementary, z), slope(elementary, z)
        return otherwise(activation, z)

    return value_and_slope


_value_and_slope = _unknown
for _code, _function in enumerate(ACTIVATIONS.values()):
    if _code != RELU:
        _value_and_slope = _branch(_code, _function, _value_and_slope)


@helper
def activate(activation: int, values: Any, slopes: Any, count: int) -> None:
    """Replace `count` quads of pre-activations by activations, and store the slopes. Kernels do ReLU themselves."""
    for i in range(count):
        values[i], slopes[i] = _value_and_slope(activation, values[i])


@helper
def apply_loss(loss: int, outputs: Any, targets: Any, slopes: Any, count: int, losses: Any, want_losses: bool) -> None:
    """From `count` quads of outputs and targets, store the loss's slope by each output, and the quad of losses."""
    total = outputs[0] * 0.0  # Not finite, if the network has diverged.
    if loss == MSE:
        for i in range(count):
            error = outputs[i] - targets[i]
            slopes[i] = error * (2 / count)
            total += error * error * (1 / count)
    elif loss == LOGISTIC:
        for i in range(count):
            margin = outputs[i] * targets[i]
            small = exp(0.0 - absolute(margin))
            slopes[i] = targets[i] * if_positive(margin, small, 1.0) / (1.0 + small) * (-1 / count)
            if want_losses:
                total += (log1p(small) + at_least(0.0 - margin, 0.0)) * (1 / count)
    elif loss == CROSS_ENTROPY:
        largest = outputs[0]
        for i in range(1, count):
            largest = at_least(outputs[i], largest)
        # The largest output's term is exactly 1. Leaving it out of the sum keeps the digits of a small loss.
        others, ties = total, total - 1.0
        for i in range(count):
            gap = largest - outputs[i]
            slopes[i] = exp(0.0 - gap)
            others += if_positive(gap, slopes[i], 0.0)
            ties += if_positive(gap, 0.0, 1.0)
            total += targets[i] * gap
        others += ties
        inverse = 1.0 / (1.0 + others)
        for i in range(count):
            slopes[i] = slopes[i] * inverse - targets[i]
        if want_losses:
            total += log1p(others)
    else:
        total += math.nan
        for i in range(count):
            slopes[i] = total
    losses[0] = total
