"""Activations and losses on quads, to float32 precision. Both families of kernels share them."""

import math
from typing import Any

from trainability.numerics.engine.activations import GELU, LEAK, LEAKY_RELU, SIGMOID, TANH
from trainability.numerics.engine.compiling import helper, inlined
from trainability.numerics.engine.network import LOGISTIC, MSE
from trainability.numerics.engine.simd.instructions import (
    absolute,
    at_least,
    binary_exponent,
    if_positive,
    nearest_integer,
    power_of_two,
)

# log 2 in two parts, the first so short that its multiples are exact.
_LOG2_HIGH = 0.693359375
_LOG2_LOW = math.log(2) - _LOG2_HIGH


@inlined
def _exp_parts(x: Any) -> Any:
    """For x ≤ 0, the s and p with eˣ = s + s·p. They give eˣ − 1 without cancellation too."""
    x = at_least(x, -88.0)
    exponent = nearest_integer(x * (1 / math.log(2)))
    r = x - exponent * _LOG2_HIGH - exponent * _LOG2_LOW
    series = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))
    return power_of_two(exponent), r + r * r * series


@inlined
def _exp(x: Any) -> Any:
    scale, part = _exp_parts(x)
    return scale + scale * part


@inlined
def _log1p(x: Any) -> Any:
    """For x ≥ 0. With 1 + x = 2ᵉ(1 + f), the logarithm of 1 + f is 2·artanh(f/(2 + f))."""
    exponent = binary_exponent((1.0 + x) * math.sqrt(2))
    scale = power_of_two(0.0 - exponent)
    f = x * scale + (scale - 1.0)
    s = f / (2.0 + f)
    square = s * s
    return exponent * math.log(2) + s * (
        2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    )


@helper
def activate(activation: int, values: Any, slopes: Any, count: int) -> None:
    """Replace `count` quads of pre-activations by activations, and store the slopes. Kernels do ReLU themselves."""
    for i in range(count):
        z = values[i]
        size = absolute(z)
        if activation == LEAKY_RELU:
            slope = if_positive(z, 1.0, LEAK)
            value = z * slope
        elif activation == TANH:
            scale, part = _exp_parts(-2.0 * size)
            less_one = scale * part + (scale - 1.0)
            value = if_positive(z, -1.0, 1.0) * less_one / (2.0 + less_one)
            slope = 1.0 - value * value
        elif activation == GELU:
            # The normal tail by Abramowitz and Stegun's 26.2.17, within 7.5e-8.
            density = _exp(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi))
            t = 1.0 / (1.0 + 0.2316419 * size)
            series = 0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
            tail = density * t * series
            gate = if_positive(z, 1.0 - tail, tail)
            value, slope = z * gate, gate + z * density
        else:
            small = _exp(0.0 - size)
            large = 1.0 / (1.0 + small)
            value, slope = if_positive(z, large, small * large), small * large * large
            if activation != SIGMOID:
                value, slope = z * value, value + z * slope
        values[i] = value
        slopes[i] = slope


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
            small = _exp(0.0 - absolute(margin))
            slopes[i] = targets[i] * if_positive(margin, small, 1.0) / (1.0 + small) * (-1 / count)
            if want_losses:
                total += (_log1p(small) + at_least(0.0 - margin, 0.0)) * (1 / count)
    else:
        largest = outputs[0]
        for i in range(1, count):
            largest = at_least(outputs[i], largest)
        # The largest output's term is exactly 1. Leaving it out of the sum keeps the digits of a small loss.
        others, ties = total, total - 1.0
        for i in range(count):
            gap = largest - outputs[i]
            slopes[i] = _exp(0.0 - gap)
            others += if_positive(gap, slopes[i], 0.0)
            ties += if_positive(gap, 0.0, 1.0)
            total += targets[i] * gap
        others += ties
        inverse = 1.0 / (1.0 + others)
        for i in range(count):
            slopes[i] = slopes[i] * inverse - targets[i]
        if want_losses:
            total += _log1p(others)
    losses[0] = total
