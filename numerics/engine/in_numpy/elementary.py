"""The functions that activations are written with, on numpy arrays. `simd.elementary` has the same ones on vectors."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

exp, square, tanh, sigmoid, normal_cdf = np.exp, np.square, np.tanh, special.expit, special.ndtr


def if_positive(test: NDArray[Any], chosen: Any, otherwise: Any) -> NDArray[Any]:
    return np.where(test > 0, np.asarray(chosen, test.dtype), np.asarray(otherwise, test.dtype))


def sigmoid_slope(z: NDArray[Any]) -> NDArray[Any]:
    return sigmoid(z) * sigmoid(-z)


def normal_density(z: NDArray[Any]) -> NDArray[Any]:
    return exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
