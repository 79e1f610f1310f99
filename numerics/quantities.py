"""The scalar definitions, on arrays of any shape, for every route that measures them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
