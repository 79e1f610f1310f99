"""The buffers and preconditioners that a step is tried with, each built from a problem and a seed."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from ..quantities import Floats

Builder = Callable[[Floats, Generator], Floats]
"""It is given the examples' gradients at θ, one row each."""


def _random_buffer(gradients: Floats, rng: Generator) -> Floats:
    return np.sqrt(np.mean(gradients**2)) * rng.standard_normal(gradients.shape[1])


BUFFERS: tuple[Builder, ...] = (
    lambda gradients, rng: gradients.mean(axis=0),
    _random_buffer,
    lambda gradients, rng: -gradients.mean(axis=0),
    lambda gradients, rng: np.zeros(gradients.shape[1]),
)


def _adams(gradients: Floats, rng: Generator) -> Floats:
    """The inverse root of each weight's second moment, as Adam and RMSprop use."""
    roots = np.sqrt(np.mean(gradients**2, axis=0))
    return np.diag(1 / (roots + 1e-8 * (roots.max() or 1)))


def _diagonal(gradients: Floats, rng: Generator) -> Floats:
    return np.diag(np.exp(1.5 * rng.standard_normal(gradients.shape[1])))


def _definite(gradients: Floats, rng: Generator) -> Floats:
    basis, _ = np.linalg.qr(_arbitrary(gradients, rng))
    matrix = basis @ _diagonal(gradients, rng) @ basis.T
    return (matrix + matrix.T) / 2


def _arbitrary(gradients: Floats, rng: Generator) -> Floats:
    return rng.standard_normal((gradients.shape[1], gradients.shape[1]))


def _symmetric(gradients: Floats, rng: Generator) -> Floats:
    matrix = _arbitrary(gradients, rng)
    return matrix + matrix.T


PRECONDITIONERS: dict[str, tuple[Builder, ...]] = {
    "diagonal": (_adams, _diagonal),
    "definite": (_adams, _diagonal, _definite, _definite),
    "any": (_adams, _diagonal, _definite, _symmetric, _arbitrary),
}
