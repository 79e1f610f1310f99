"""The formulas that narrow and wide kernels share, on vectors: activations, losses and the steps of optimisers.

The elementary functions are right to float32's precision. Once they are inlined, LLVM computes shared parts once.
"""

import math
import sys
from typing import Any

from ..activations import ACTIVATIONS, ActivationFunction
from ..perceptrons import LOSSES
from .compiling import helper, inlined
from .learners import BETA2, BOUNDS, EPSILON, GRADIENT, MEANS, PULLS, SQUARES, TARGETS
from .simd import absolute, at_least, at_most, binary_exponent, if_positive, nearest_integer, power_of_two, sqrt
from .vectors import lanes, singles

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
def output_deltas(loss: int, outputs: Any, targets: Any, deltas: Any, scale: float, scratch: Any) -> None:
    """For one example, store `scale` times the loss's gradient by each output. `scratch` has three vectors for each."""
    count, own = len(targets), lanes(scratch)
    for i in range(count):
        own[i], own[count + i] = outputs[i], targets[i]
    apply_loss(loss, own, own + count, own + 2 * count, count, False)
    for i in range(count):
        deltas[i] = singles(own + 2 * count + i)[0] * scale


@inlined
def add_with_remainder(value: Any, change: Any) -> Any:
    """The rounded sum, and the part of the change that rounding left out of it (Kahan's summation)."""
    total = value + change
    return total, change - (total - value)


@inlined
def step_optimizer(weights: Any, count: int, rule: Any, sizes: Any) -> None:
    """Move `count` vectors of weights, which the other `PARTS` follow. `sizes` is this step's row of the `schedule`.

    `rule` says whether this is Adam, what weight decay keeps, whether there are pulls, whether there are bounds, and
    whether to clear the gradient.
    """
    (adam, keep, pulled, bounded, clears), rate, correction, uptake = rule, sizes[0], sizes[1], sizes[2]
    for i in range(count):
        own = weights + i
        weight, slope = own[0], own[GRADIENT * count]
        if clears:
            own[GRADIENT * count] = 0.0
        if pulled:
            slope += own[PULLS * count] * (weight - own[TARGETS * count])
        if adam:
            mean = own[MEANS * count] = own[MEANS * count] + uptake * (slope - own[MEANS * count])
            mean_square = own[SQUARES * count] = BETA2 * own[SQUARES * count] + (1 - BETA2) * slope * slope
            weight = keep * weight - rate * mean / (sqrt(mean_square) * correction + EPSILON)
        else:
            weight = keep * weight - rate * slope
        own[0] = at_most(at_least(weight, 0.0 - own[BOUNDS * count]), own[BOUNDS * count]) if bounded else weight
