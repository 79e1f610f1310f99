"""Moves of a wide network's weights that wait until the weights are read.

A row with a zero input has no gradient, yet Adam's momentum and the weight decay go on moving it. These moves are
postponed: a few numbers for each row sum them up, and they are applied when the row is next read. If its moments were
m and v, the postponed steps u move it by Σ a_u·m/(c_u·√v + ε), for numbers a_u and c_u that the whole row
shares. That is m/(√v/B + ε/A) with A = Σ a_u and B = Σ a_u/c_u: exactly for one step, for √v ≫ ε and for √v ≪ ε,
and in between to about 1e-5 of the move, as c_u hardly changes while the momentum lasts. Over Adam's first steps it
does change, so there nothing is postponed.
"""

import math
from typing import Any

from ..compiling import helper, inlined, kernel
from ..layout import LANES
from ..network import BETA1, BETA2, EPSILON
from ..simd.instructions import flush_denormals, nonzero_bits, restore_float_mode, sqrt
from ..simd.vectors import lanes
from .passes import FIRST_ROW, FIRST_VECTOR, UNITS, VECTORS

SPACING = 3
WEIGHTS, MEANS, SQUARES = range(SPACING)
"""Each row of weights is followed by its rows of first and second moments."""
POSTPONED = KEEP, SUM_A, SUM_B, DECAY_MEAN, DECAY_SQUARE, DECAY_RATIO = range(6)
"""For each row: weight decay's factor; A and B; and β₁, β₂ and β₁/√β₂ to the power of the steps since its gradient."""

EAGER_STEPS = 1000
_NEGLIGIBLE = 1e-30


@inlined
def apply_postponed(row: Any, vectors: int, postponed: Any, index: int) -> None:
    keep, a, b = postponed[KEEP, index], postponed[SUM_A, index], postponed[SUM_B, index]
    if keep == 1 and a == 0 and b == 0:
        return
    moving, scale, floor = min(a, b) > _NEGLIGIBLE, 1 / b, EPSILON / a
    for i in range(vectors):
        mean = row[vectors + i]
        if moving and nonzero_bits(mean) != 0:
            row[i] = keep * row[i] - mean / (sqrt(row[2 * vectors + i]) * scale + floor)
        elif keep != 1:
            row[i] *= keep
    postponed[KEEP, index], postponed[SUM_A, index], postponed[SUM_B, index] = 1, 0, 0


@kernel
def apply_all_postponed(shape: Any, state: Any, postponed: Any) -> None:
    mode = flush_denormals()
    for layer in range(len(shape) - 1):
        vectors = shape[layer, VECTORS]
        for unit in range(shape[layer, UNITS] + 1):
            row = lanes(state) + SPACING * (shape[layer, FIRST_VECTOR] + unit * vectors)
            apply_postponed(row, vectors, postponed, shape[layer, FIRST_ROW] + unit)
    restore_float_mode(mode)


@helper
def postpone_step(postponed: Any, keep: float, rate: float, correction: float) -> None:
    """Add one step to every row's postponed moves."""
    count = postponed.shape[1] // LANES
    for i in range(count):
        entry = lanes(postponed) + i
        mean, ratio = entry[DECAY_MEAN * count], entry[DECAY_RATIO * count]
        entry[KEEP * count] *= keep
        entry[SUM_A * count] = keep * entry[SUM_A * count] + rate * mean
        entry[SUM_B * count] = keep * entry[SUM_B * count] + (rate / correction) * ratio
        entry[DECAY_MEAN * count] = BETA1 * mean
        entry[DECAY_SQUARE * count] *= BETA2
        entry[DECAY_RATIO * count] = (BETA1 / math.sqrt(BETA2)) * ratio
