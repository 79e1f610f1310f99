"""The formulas that narrow and wide kernels share, on vectors: activations, losses and the steps of optimisers.

The elementary functions are right to float32's precision. Once they are inlined, LLVM computes shared parts once.
"""

import math
import sys
from typing import Any

from ..activations import ACTIVATIONS, ActivationFunction
from ..perceptrons import LOSSES
from .compiling import helper, inlined
from .learners import BETA2, EPSILON
from .simd import absolute, at_least, at_most, binary_exponent, if_positive, nearest_integer, power_of_two, sqrt
from .vectors import QUAD, quads

RELU = list(ACTIVATIONS).index("relu")
_MSE, _LOGISTIC, _CROSS_ENTROPY = range(len(LOSSES))  # A new loss fails here until `apply_loss` has it.
_THIS_MODULE = sys.modules[__name__]

# log 2 in two parts, the first so short that its multiples are exact.
_LOG2_HIGH = 0.693359375
_LOG2_LOW = math.log(2) - _LOG2_HIGH


@inlined
def _exp_parts(x: Any) -> Any:
    """The s and p with eˣ = s + s·p. They give eˣ − 1 without cancellation too."""
    x = at_least(x, -88.0)
    exponent = nearest_integer(x * (1 / math.log(2)))
    r = x - exponent * _LOG2_HIGH - exponent * _LOG2_LOW
    series = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))
    return power_of_two(exponent), r + r * r * series


@inlined
def exp(x: Any) -> Any:
    """For x ≤ 88."""
    scale, part = _exp_parts(x)
    return scale + scale * part


@inlined
def log1p(x: Any) -> Any:
    """For x ≥ 0. With 1 + x = 2ᵉ(1 + f), the logarithm of 1 + f is 2·artanh(f/(2 + f))."""
    exponent = binary_exponent((1.0 + x) * math.sqrt(2))
    scale = power_of_two(0.0 - exponent)
    f = x * scale + (scale - 1.0)
    s = f / (2.0 + f)
    t = s * s
    return exponent * math.log(2) + s * (2.0 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * (2 / 9)))))


@inlined
def binary_floor(x: Any) -> Any:
    """The largest power of two that is at most |x|, and 0 for 0."""
    return power_of_two(binary_exponent(absolute(x)))


@inlined
def square(x: Any) -> Any:
    return x * x


@inlined
def clamp(x: Any, bound: Any) -> Any:
    return at_most(at_least(x, 0.0 - bound), bound)


@inlined
def tanh(z: Any) -> Any:
    scale, part = _exp_parts(-2.0 * absolute(z))
    less_one = scale * part + (scale - 1.0)
    return if_positive(z, -1.0, 1.0) * less_one / (2.0 + less_one)


@inlined
def sigmoid(z: Any) -> Any:
    small = exp(0.0 - absolute(z))
    large = 1.0 / (1.0 + small)
    return if_positive(z, large, small * large)


@inlined
def sigmoid_slope(z: Any) -> Any:
    small = exp(0.0 - absolute(z))
    large = 1.0 / (1.0 + small)
    return small * large * large


@inlined
def normal_density(z: Any) -> Any:
    return exp(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi))


@inlined
def normal_cdf(z: Any) -> Any:
    """By Abramowitz and Stegun's 26.2.17, within 7.5e-8."""
    t = 1.0 / (1.0 + 0.2316419 * absolute(z))
    series = 0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    tail = normal_density(z) * t * series
    return if_positive(z, 1.0 - tail, tail)


def _branch(code: int, function: ActivationFunction, otherwise: Any) -> Any:
    """The value and slope of `function` for the activation `code`, and those of `otherwise` for any other."""
    value, slope = inlined(function.value), inlined(function.slope)

    @inlined
    def value_and_slope(activation: int, z: Any) -> Any:
        if activation == code:
            return value(_THIS_MODULE, z), slope(_THIS_MODULE, z)
        return otherwise(activation, z)

    return value_and_slope


# Kernels cannot raise, so the chain of activations ends in NaN.
_value_and_slope = inlined(lambda activation, z: (z * math.nan, z * math.nan))
for _code, _function in enumerate(ACTIVATIONS.values()):
    if _code != RELU:
        _value_and_slope = _branch(_code, _function, _value_and_slope)


@helper
def activate(activation: int, values: Any, slopes: Any, count: int) -> None:
    """Replace `count` quads of pre-activations by activations, and store the slopes. Kernels do ReLU themselves."""
    for i in range(count):
        values[i], slopes[i] = _value_and_slope(activation, values[i])


@helper
def apply_loss(loss: int, outputs: Any, targets: Any, gradients: Any, count: int, want_losses: bool) -> Any:
    """From `count` vectors of outputs and targets, store the loss's gradient by each output, and return the losses."""
    total = outputs[0] * 0.0  # Not finite, if the network has diverged.
    if loss == _MSE:
        for i in range(count):
            error = outputs[i] - targets[i]
            gradients[i] = error * (2 / count)
            total += error * error * (1 / count)
    elif loss == _LOGISTIC:
        for i in range(count):
            margin = outputs[i] * targets[i]
            small = exp(0.0 - absolute(margin))
            gradients[i] = targets[i] * if_positive(margin, small, 1.0) / (1.0 + small) * (-1 / count)
            if want_losses:
                total += (log1p(small) + at_least(0.0 - margin, 0.0)) * (1 / count)
    else:
        largest = outputs[0]
        for i in range(1, count):
            largest = at_least(outputs[i], largest)
        # The largest output's term is exactly 1. Leaving it out of the sum keeps the digits of a small loss.
        others, ties = total, total - 1.0
        for i in range(count):
            gap = largest - outputs[i]
            gradients[i] = exp(0.0 - gap)
            others += if_positive(gap, gradients[i], 0.0)
            ties += if_positive(gap, 0.0, 1.0)
            total += targets[i] * gap
        others += ties
        inverse = 1.0 / (1.0 + others)
        for i in range(count):
            gradients[i] = gradients[i] * inverse - targets[i]
        if want_losses:
            total += log1p(others)
    return total


@inlined
def add_with_remainder(value: Any, change: Any) -> Any:
    """The rounded sum, and the part of the change that rounding left out of it (Kahan's summation)."""
    total = value + change
    return total, change - (total - value)


@inlined
def add_changes(values: Any, changes: Any, count: int) -> None:
    """`add_with_remainder` in place, on `count` vectors."""
    for i in range(count // QUAD):
        quads(values)[i], quads(changes)[i] = add_with_remainder(quads(values)[i], quads(changes)[i])
    for i in range(count - count % QUAD, count):
        values[i], changes[i] = add_with_remainder(values[i], changes[i])


@inlined
def adam_step(weights: Any, count: int, keep: float, sizes: Any) -> None:
    """Move `count` vectors of weights, and clear their gradient. It and the two moments follow them in memory.

    `sizes` is this step's row of the `schedule`.
    """
    gradient, means, squares = weights + count, weights + 2 * count, weights + 3 * count
    rate, correction, uptake = sizes[0], sizes[1], sizes[2]
    for i in range(count):
        slope = gradient[i]
        mean = means[i] + uptake * (slope - means[i])
        mean_square = BETA2 * squares[i] + (1 - BETA2) * slope * slope
        weights[i] = keep * weights[i] - rate * mean / (sqrt(mean_square) * correction + EPSILON)
        gradient[i], means[i], squares[i] = 0.0, mean, mean_square
