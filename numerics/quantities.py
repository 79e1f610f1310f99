"""Readiness, the gain, the ranks and the shares of units, each defined once, on plain arrays, for every route."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arguments import non_negative

Floats = NDArray[np.float64]
Columns = dict[str, Floats]

SCOPE_OF_READINESS = (
    "Readiness, gains and forecasts speak of the next few small steps, relative to the checkpoint's own loss."
)
DORMANT_THRESHOLD = 0.1
FROZEN_SLOPE = 1e-4
"""A unit whose slope is below this on all the data is frozen."""


class ReadinessFactors(NamedTuple):
    strength: Floats
    reliability: Floats
    readiness: Floats


def batch_second_moment(squared_gradient: ArrayLike, mean_squared_example: ArrayLike, batch_size: int | None) -> Floats:
    """E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m for m draws with replacement, and ‖g‖² for the full batch (None)."""
    squared = np.asarray(squared_gradient, dtype=np.float64)
    if batch_size is None:
        return squared
    # A variance, which only rounding can make negative.
    return squared + np.maximum(np.asarray(mean_squared_example) - squared, 0) / batch_size


def readiness_factors(loss: ArrayLike, squared_gradient: ArrayLike, second_moment: ArrayLike) -> ReadinessFactors:
    """S = ‖g‖²/L, R = ‖g‖²/E‖ĝ‖² and OR = S·R. A ratio with a zero denominator is 0.

    >>> float(readiness_factors(2.0, 1.0, 4.0).readiness)
    0.125
    """
    strength, reliability = ratio(squared_gradient, loss), ratio(squared_gradient, second_moment)
    return ReadinessFactors(strength, reliability, strength * reliability)


def relative_gain(initial_loss: ArrayLike, final_loss: ArrayLike) -> Floats:
    """(L(θ) − L(θ_k))/L(θ), and 0 where there is no loss to reduce."""
    return ratio(np.subtract(initial_loss, final_loss, dtype=np.float64), initial_loss)


def active_fraction(mean_activity: ArrayLike) -> Floats:
    """The share of units, on the last axis, whose mean |h| is not zero."""
    return np.mean(np.asarray(mean_activity) > 0, axis=-1)


def dormant_units(mean_activity: ArrayLike, threshold: float = DORMANT_THRESHOLD) -> NDArray[np.bool_]:
    """Which units of one layer, on the last axis, have a mean |h| of at most `threshold` times the layer's mean."""
    activity = np.asarray(mean_activity)
    return activity <= threshold * activity.mean(axis=-1, keepdims=True)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """numerator/denominator in float64, and 0 where the denominator is 0."""
    below = np.asarray(denominator, dtype=np.float64)
    return np.where(below == 0, 0.0, np.asarray(numerator, dtype=np.float64) / np.where(below == 0, 1, below))


ENERGY = 0.99
EFFECTIVE_RANK_CONVENTION = "exp of the entropy of σ/Σσ"
ENERGY_RANK_CONVENTION = "least r whose r largest σ² hold 99% of Σσ²"

# A flat spectrum can hold exactly 99%, and rounding must not decide that tie.
_TIE = 1e-12


def effective_rank(matrix: Any) -> float:
    """The exponential of the entropy of the singular values of `matrix`, scaled to sum to 1.

    The matrix is not centred first. A zero matrix has rank 0.

    >>> round(effective_rank(np.eye(5)), 12)
    5.0
    """
    return float(effective_rank_of_spectrum(singular_values(matrix)))


def energy_rank(matrix: Any, energy: float = ENERGY) -> int:
    """How many of the largest singular values of `matrix` hold the share `energy` of the sum of all their squares.

    >>> energy_rank(np.diag(1 / np.arange(1, 101)))
    38
    """
    if not 0 < non_negative("energy", energy) <= 1:
        raise ValueError(f"energy must lie in (0, 1], got {energy}")
    return int(energy_rank_of_spectrum(singular_values(matrix), energy))


def singular_values(matrix: Any) -> Floats:
    """The singular values, in float64, of a tensor, an array or nested lists."""
    torch = sys.modules.get("torch")
    if torch and isinstance(matrix, torch.Tensor):
        # In two steps: moving and widening in one call gives wrong values from Apple's GPUs.
        matrix = matrix.detach().cpu().to(torch.promote_types(matrix.dtype, torch.float64)).numpy()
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


def effective_rank_of_spectrum(spectrum: ArrayLike) -> Floats:
    """The effective rank of each spectrum along the last axis. Eigenvalues count by their size."""
    sizes = _relative_sizes(spectrum)
    total = sizes.sum(axis=-1, keepdims=True)
    shares = sizes / np.maximum(total, 1)
    entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1)
    return np.where(total[..., 0] == 0, 0.0, np.exp(entropy))


def energy_rank_of_spectrum(spectrum: ArrayLike, energy: float = ENERGY) -> Floats:
    """The energy rank of each spectrum along the last axis; NaN where the spectrum holds one."""
    held = np.cumsum(np.sort(_relative_sizes(spectrum), axis=-1)[..., ::-1] ** 2, axis=-1)
    total = held[..., -1]
    short = (held < (energy - _TIE) * total[..., None]).sum(axis=-1)
    return np.where(np.isnan(total), np.nan, short + (total > 0))


def _relative_sizes(spectrum: ArrayLike) -> Floats:
    """|σ| over the largest |σ|, so that squares neither overflow nor vanish."""
    sizes = np.abs(np.asarray(spectrum, dtype=np.float64))
    largest = sizes.max(axis=-1, keepdims=True)
    return sizes / np.where(largest == 0, 1, largest)
