"""How arrays are laid out for the kernels."""

import math

import numpy as np
from numpy.typing import NDArray

LANES = 8
"""Values in one vector."""
PAIR = 2 * LANES
"""Values in two vectors."""
QUAD = 4
"""Vectors in one quad."""
TILE = 64
"""Examples in one tile."""

_CACHE_LINE = 64

Singles = NDArray[np.float32]


def aligned_zeros(*shape: int) -> Singles:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // 4
    return memory[start : start + size].reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
