"""Matrix arithmetic in float64 with a bound on its rounding, so that an equality is never taken for a violation."""

from typing import Any, NamedTuple

import numpy as np

from trainability.numerics.quantities import Floats

UNIT = 2.0**-46
"""The relative error allowed to one operation: 64 times float64's precision."""
UNDERFLOW = 2.0**-1000
"""The absolute error allowed to a product, which may be too small for float64."""
MATRIX = (-2, -1)
"""The axes of the rows and the columns. Those before them hold a stack of matrices."""


class Enclosure(NamedTuple):
    """The true matrix is within `error` of `value`, entry by entry."""

    value: Floats
    error: Floats


def exact(value: Any) -> Enclosure:
    array = np.array(value, dtype=float, ndmin=2)
    return Enclosure(array, np.zeros(array.shape))


def rounded(value: Floats, error: Any) -> Enclosure:
    """The result of one more operation, whose operands already carried this error."""
    return Enclosure(value, error + UNIT * abs(value))


def plus(left: Enclosure, right: Enclosure) -> Enclosure:
    return rounded(left.value + right.value, left.error + right.error)


def minus(left: Enclosure, right: Enclosure) -> Enclosure:
    return plus(left, Enclosure(-right.value, right.error))


def times(left: Enclosure, right: Enclosure, multiply: Any = np.multiply) -> Enclosure:
    """The product entry by entry, or with `np.matmul` the matrix product."""
    size, other = abs(left.value), abs(right.value)
    error = multiply(size, right.error + UNIT * other) + multiply(left.error, most := other + right.error)
    is_zero = not (most.any() and (size + left.error).any())
    return Enclosure(multiply(left.value, right.value), error if is_zero else error + UNDERFLOW)


def summed(terms: Enclosure, axes: int | tuple[int, ...], weights: Any = 1) -> Enclosure:
    """A sum with weights that are not negative."""
    return Enclosure(*((part * weights).sum(axes, keepdims=True) for part in rounded(*terms)))


def reciprocal(divisor: Enclosure) -> Enclosure:
    """1/0 is 0, and the reciprocal of what may or may not be 0 is unknown."""
    value, error = divisor
    size = abs(value)
    carried = np.where(size > error, error / size / (size - error), np.where(error, np.inf, 0))
    return rounded(np.where(value, 1 / value, 0), carried)


def square_root(argument: Enclosure) -> Enclosure:
    """0 for a negative number."""
    value, error = argument
    low, root, high = (np.sqrt(each.clip(0)) for each in (value - error, value, value + error))
    return rounded(root, high - low)


def spread(matrix: Enclosure) -> Floats:
    """A bound on the norm of the error, with that of reading the matrix once more."""
    return np.hypot.reduce(rounded(*matrix).error, axis=MATRIX, keepdims=True)  # Squares could underflow.


def least_eigenvalue(matrix: Enclosure) -> Enclosure:
    """Negative for a matrix that is not symmetric, which is then neither definite nor semidefinite."""
    value, error = matrix.value, spread(matrix)
    skew = abs(value - value.swapaxes(*MATRIX)).max(MATRIX, keepdims=True)
    return Enclosure(np.where(skew > 2 * error, -skew, np.linalg.eigvalsh(value)[..., :1, None]), error)


def inverse_of_matrix(matrix: Enclosure) -> Enclosure:
    """No entry of the inverse is less certain than the reciprocal of the least singular value."""
    least: Any = np.linalg.svd(matrix.value, compute_uv=False)[..., -1:, None]
    inverse: Any = np.linalg.pinv(matrix.value, rcond=0)
    return rounded(inverse, reciprocal(Enclosure(least, spread(matrix))).error)


def root_of_matrix(matrix: Enclosure) -> Enclosure:
    """0 for a matrix that is not semidefinite, and unknown for one that may or may not be."""
    least, (values, vectors) = least_eigenvalue(matrix), np.linalg.eigh(matrix.value)
    root = (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.swapaxes(*MATRIX)
    error = np.where(least.value >= least.error, square_root(least).error, np.inf)
    return rounded(*(np.where(least.value < -least.error, 0, part) for part in (root, error)))
