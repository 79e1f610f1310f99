"""Two numbers that tell some arrays from others. Unlike a hash, they allow for another machine's rounding."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .quantities import Floats

_ROUNDING = 1e-5


def sketch(arrays: Iterable[np.ndarray], seed: int = 0) -> Floats:
    """Their product with a fixed random vector, and their norm."""
    random, product, squares = np.random.default_rng(seed), 0.0, 0.0
    for array in arrays:
        values = np.nan_to_num(array.astype(np.float64).ravel(), nan=1, posinf=2, neginf=3)
        product += (values * (random.random(len(values)) - 0.5)).sum()
        squares += np.square(values).sum()
    return np.array([product, np.sqrt(squares)])


def sketches_agree(first: ArrayLike, second: ArrayLike) -> bool:
    """For any number of sketches along the leading axes.

    >>> values = np.linspace(0, 1, 1000)
    >>> [sketches_agree(sketch([values]), sketch([each])) for each in (values.astype("float32"), values[::-1])]
    [True, False]
    """
    first, second = np.asarray(first), np.asarray(second)
    return first.shape == second.shape and bool((abs(first - second) <= _ROUNDING * first[..., 1:]).all())
