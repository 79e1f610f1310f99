"""Float64 matrices that carry a bound on their rounding, so that an equality is never taken for a violation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainability.numerics.quantities import Floats

UNIT = 2.0**-46
"""The relative error allowed to one operation: 64 times float64's precision."""


@dataclass(frozen=True, slots=True)
class Enclosure:
    """The true value is within `error` of `value`, entry by entry. The last two axes are rows and columns."""

    value: Floats
    error: Floats

    @classmethod
    def exact(cls, value: Any) -> "Enclosure":
        array = np.asarray(value, dtype=np.float64)
        return cls(array, np.zeros_like(array))

    @classmethod
    def rounded(cls, value: Floats, error: Any) -> "Enclosure":
        return cls(value, error + UNIT * np.abs(value))

    def __add__(self, other: "Enclosure") -> "Enclosure":
        return self.rounded(self.value + other.value, self.error + other.error)

    def __sub__(self, other: "Enclosure") -> "Enclosure":
        return self.rounded(self.value - other.value, self.error + other.error)

    def __mul__(self, other: "Enclosure") -> "Enclosure":
        carried = np.abs(self.value) * other.error + self.error * (np.abs(other.value) + other.error)
        return self.rounded(self.value * other.value, carried)

    def __matmul__(self, other: "Enclosure") -> "Enclosure":
        size = np.abs(other.value)
        carried = np.abs(self.value) @ (other.error + UNIT * size) + self.error @ (size + other.error)
        return Enclosure(self.value @ other.value, carried)

    def transposed(self) -> "Enclosure":
        return Enclosure(self.value.swapaxes(-1, -2), self.error.swapaxes(-1, -2))

    def summed(self, axes: int | tuple[int, ...], weights: Any = 1.0) -> "Enclosure":
        terms = self.value * weights
        errors = self.error * weights + UNIT * np.abs(terms)
        return Enclosure(terms.sum(axis=axes, keepdims=True), errors.sum(axis=axes, keepdims=True))

    def reciprocal(self) -> "Enclosure":
        """1/0 is 0, and the reciprocal of what may or may not be 0 is unknown."""
        size = np.abs(self.value)
        value = np.where(size > 0, 1 / self.value, 0)
        unclear = np.where(self.error > 0, np.inf, 0)
        return self.rounded(value, np.where(size > self.error, self.error / size / (size - self.error), unclear))

    def increasing(self, function: Any) -> "Enclosure":
        value = function(self.value)
        return self.rounded(value, function(self.value + self.error) - function(self.value - self.error))

    @property
    def spread(self) -> Floats:
        """A bound on the norm of the error, with that of reading the matrix once more."""
        return np.sqrt(np.square(self.error + UNIT * np.abs(self.value)).sum(axis=(-2, -1), keepdims=True))

    def least_eigenvalue(self) -> "Enclosure":
        """Negative for a matrix that is not symmetric, which is then neither definite nor semidefinite."""
        skew = np.abs(self.value - self.value.swapaxes(-1, -2)).max(axis=(-2, -1), keepdims=True)
        least = np.linalg.eigvalsh(self.value)[..., :1, None]
        return Enclosure(np.where(skew > 2 * self.spread, -skew, least), self.spread)

    def matrix_inverse(self) -> "Enclosure":
        least: Any = np.linalg.svd(self.value, compute_uv=False)[..., -1:, None]
        inverse: Any = np.linalg.pinv(self.value, rcond=0)
        return self.rounded(inverse, Enclosure(least, self.spread).reciprocal().error)

    def matrix_root(self) -> "Enclosure":
        """0 for a matrix that is not semidefinite."""
        least, (values, vectors) = self.least_eigenvalue(), np.linalg.eigh(self.value)
        root = (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.swapaxes(-1, -2)
        error = np.where(least.value >= least.error, least.increasing(np.sqrt).error, np.inf)
        has_none = least.value < -least.error
        return self.rounded(np.where(has_none, 0, root), np.where(has_none, 0, error))
