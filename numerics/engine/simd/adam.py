"""Adam's step on a dense run of vectors."""

from typing import Any

from ..compiling import inlined, kernel
from ..layout import LANES
from ..network import BETA2, EPSILON
from .instructions import flush_denormals, restore_float_mode, sqrt
from .vectors import lanes, singles


@inlined
def adam_step(weights: Any, gradient: Any, moments: Any, count: int, keep: float, schedule: Any, step: int) -> None:
    """Move `count` vectors, and clear their gradient. `schedule` is that of `OptimizerSettings`."""
    first, second = lanes(moments), lanes(moments) + count
    row = singles(schedule)
    rate, correction, uptake = row[3 * step], row[3 * step + 1], row[3 * step + 2]
    for i in range(count):
        slope = gradient[i]
        mean = first[i] + uptake * (slope - first[i])
        square = BETA2 * second[i] + (1 - BETA2) * slope * slope
        weights[i] = keep * weights[i] - rate * mean / (sqrt(square) * correction + EPSILON)
        gradient[i], first[i], second[i] = 0.0, mean, square


@kernel
def adam_step_on_arrays(weights: Any, gradient: Any, moments: Any, keep: float, schedule: Any, step: int) -> None:
    """The arrays are flat and fill whole vectors."""
    mode = flush_denormals()
    adam_step(lanes(weights), lanes(gradient), moments, len(weights) // LANES, keep, schedule, step)
    restore_float_mode(mode)
