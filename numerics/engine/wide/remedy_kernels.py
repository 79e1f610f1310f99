"""The parts of a wide network's step that only remedies use. See `supervision` and `training_kernels`."""

from typing import Any

from ..compiling import helper
from ..network import BETA1, BETA2, EPSILON
from ..simd.instructions import absolute, clamp, sqrt
from ..simd.sparse import sum_lanes
from ..simd.vectors import lanes, shifted
from ..supervision import CONTRIBUTION, VALUE
from .passes import FIRST_ROW, FIRST_VECTOR, SLOT, UNITS, VECTORS
from .postponing import SPACING, apply_postponed

PULL, BOUND = range(2)


@helper
def step_every_row(
    shape: Any, state: Any, by_row: Any, targets: Any, values: Any, deltas: Any, adam: bool, sizes: Any
) -> None:
    """A step under `Constraints`. A pull gives every weight a gradient, so nothing can be postponed.

    `sizes` holds the step size, Adam's factor on √v, and what weight decay keeps.
    """
    rate, correction, keep = sizes
    for layer in range(len(shape) - 1):
        slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
        above = lanes(shifted(deltas, shape[layer + 1, SLOT]))
        for unit in range(shape[layer, UNITS] + 1):
            start, index = shape[layer, FIRST_VECTOR] + unit * vectors, shape[layer, FIRST_ROW] + unit
            value, pull, bound = values[slot + unit], by_row[PULL, index], by_row[BOUND, index]
            row, target = lanes(state) + SPACING * start, lanes(targets) + start
            means, squares = row + vectors, row + 2 * vectors
            for i in range(vectors):
                slope = value * above[i]
                if pull != 0:
                    slope += pull * (row[i] - target[i])
                if adam:
                    means[i] = BETA1 * means[i] + (1 - BETA1) * slope
                    squares[i] = BETA2 * squares[i] + (1 - BETA2) * slope * slope
                    slope = means[i] / (sqrt(squares[i]) * correction + EPSILON)
                row[i] = clamp(keep * row[i] - rate * slope, bound)


@helper
def record_units(
    shape: Any, state: Any, postponed: Any, postpones: bool, values: Any, listed: Any, record: Any, step: int
) -> None:
    """A unit that is not listed is 0, and so is its contribution."""
    first = 0
    for layer in range(1, len(shape) - 1):
        slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
        share = 1 / shape[layer + 1, UNITS]
        for entry in range(1, listed[slot]):
            unit = listed[slot + entry]
            row = lanes(state) + SPACING * (shape[layer, FIRST_VECTOR] + unit * vectors)
            if postpones:
                apply_postponed(row, vectors, postponed, shape[layer, FIRST_ROW] + unit)
            total = absolute(row[vectors - 1]) * (vectors % 2)
            for i in range(0, vectors - 1, 2):
                total += absolute(row[i]) + absolute(row[i + 1])
            value = values[slot + unit]
            record[step, VALUE, first + unit] = value
            record[step, CONTRIBUTION, first + unit] = abs(value) * sum_lanes(total) * share
        first += shape[layer, UNITS]
