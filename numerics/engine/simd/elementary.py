"""Elementary functions on vectors, to float32 precision. Once they are inlined, LLVM computes shared parts once."""

import math
from typing import Any

from ..compiling import inlined
from .instructions import absolute, at_least, binary_exponent, if_positive, nearest_integer, power_of_two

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
