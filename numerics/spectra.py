"""Ranks of a matrix, from its singular values σ."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arguments import non_negative

ENERGY = 0.99
EFFECTIVE_RANK_CONVENTION = "exp of the entropy of σ/Σσ"
ENERGY_RANK_CONVENTION = "least r whose r largest σ² hold 99% of Σσ²"

# A flat spectrum can hold exactly 99%, and rounding must not decide that tie.
_TIE = 1e-12


def effective_rank(matrix: Any) -> float:
    """exp of the entropy of σ/Σσ, for the singular values σ of `matrix`, which is not centred; 0 if it is zero.

    >>> round(effective_rank(np.eye(5)), 12)
    5.0
    """
    return float(effective_rank_of_spectrum(singular_values(matrix)))


def energy_rank(matrix: Any, energy: float = ENERGY) -> int:
    """The least r whose r largest σ² hold the share `energy` of Σσ², for `matrix`; 0 if it is zero.

    >>> energy_rank(np.diag(1 / np.arange(1, 101)))
    38
    """
    if not 0 < non_negative("energy", energy) <= 1:
        raise ValueError(f"energy must lie in (0, 1], got {energy}")
    return int(energy_rank_of_spectrum(singular_values(matrix), energy))


def singular_values(matrix: Any) -> NDArray[np.float64]:
    """The singular values, in float64, of a tensor, an array or nested lists."""
    torch = sys.modules.get("torch")
    if torch and isinstance(matrix, torch.Tensor):
        matrix = matrix.detach().to("cpu", torch.promote_types(matrix.dtype, torch.float64)).numpy()
    array = np.asarray(matrix)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the matrix must hold real numbers, got {array.dtype}")
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"expected a matrix with two non-empty axes, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError("the matrix holds NaN or infinity")
    array = array.astype(np.float64, copy=False)
    symmetric = array.shape[0] == array.shape[1] and np.array_equal(array, array.T)
    return np.linalg.svd(array, compute_uv=False, hermitian=symmetric)


def effective_rank_of_spectrum(spectrum: ArrayLike) -> NDArray[np.float64]:
    """The effective rank of each spectrum along the last axis. Eigenvalues count by their size."""
    sizes = _relative_sizes(spectrum)
    total = sizes.sum(axis=-1, keepdims=True)
    shares = sizes / np.maximum(total, 1)
    entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1)
    return np.where(total[..., 0] == 0, 0.0, np.exp(entropy))


def energy_rank_of_spectrum(spectrum: ArrayLike, energy: float = ENERGY) -> NDArray[np.float64]:
    """The energy rank of each spectrum along the last axis; NaN where the spectrum holds one."""
    held = np.cumsum(np.sort(_relative_sizes(spectrum), axis=-1)[..., ::-1] ** 2, axis=-1)
    total = held[..., -1]
    short = (held < (energy - _TIE) * total[..., None]).sum(axis=-1)
    return np.where(np.isnan(total), np.nan, short + (total > 0))


def _relative_sizes(spectrum: ArrayLike) -> NDArray[np.float64]:
    """|σ| over the largest |σ|, so that squares neither overflow nor vanish."""
    sizes = np.abs(np.asarray(spectrum, dtype=np.float64))
    largest = sizes.max(axis=-1, keepdims=True)
    return sizes / np.where(largest == 0, 1, largest)
