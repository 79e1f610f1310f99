"""The kernel that trains one wide network, one example at a time, touching only the rows whose input is not zero.

A row with a zero input has no gradient, yet Adam's momentum and the weight decay go on moving it. These moves are
postponed: a few numbers for each row sum them up, and they are applied when the row is next read. If its moments were
m and v, the postponed steps u move it by Σ a_u·m/(c_u·√v + ε), for numbers a_u and c_u that the whole row
shares. That is m/(√v/B + ε/A) with A = Σ a_u and B = Σ a_u/c_u: exactly for one step, for √v ≫ ε and for √v ≪ ε,
and in between to about 1e-5 of the move, as c_u hardly changes while the momentum lasts. Over Adam's first steps it
does change, so there nothing is postponed.
"""

import math
from typing import Any

from trainability.numerics.engine.compiling import helper, inlined, kernel
from trainability.numerics.engine.layout import LANES
from trainability.numerics.engine.network import BETA1, BETA2, EPSILON
from trainability.numerics.engine.simd.instructions import flush_denormals, nonzero_bits, restore_float_mode, sqrt
from trainability.numerics.engine.simd.nonlinear import apply_loss
from trainability.numerics.engine.simd.sparse import add_rows, integers
from trainability.numerics.engine.simd.vectors import lanes, quads, shifted, singles
from trainability.numerics.engine.wide.passes import (
    FIRST_ROW,
    FIRST_VECTOR,
    SLOT,
    UNITS,
    VECTORS,
    list_inputs,
    load_inputs,
    pass_back,
)

SPACING = 3
WEIGHTS, MEANS, SQUARES = range(SPACING)
"""Each row of weights is follpostponed by its rows of first and second moments."""
POSTPONED = KEEP, SUM_A, SUM_B, DECAY_MEAN, DECAY_SQUARE, DECAY_RATIO = range(6)
"""For each row: weight decay's factor; A and B; and β₁, β₂ and β₁/√β₂ to the power of the steps since its gradient."""

EAGER_STEPS = 1000
_NEGLIGIBLE = 1e-30


@inlined
def _apply_postponed(row: Any, vectors: int, postponed: Any, index: int) -> None:
    keep, a, b = postponed[KEEP, index], postponed[SUM_A, index], postponed[SUM_B, index]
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
            _apply_postponed(row, vectors, postponed, shape[layer, FIRST_ROW] + unit)
    restore_float_mode(mode)


@helper
def _take_gradient(
    shape: Any, state: Any, postponed: Any, values: Any, deltas: Any, listed: Any, adam: bool, lr: float
) -> None:
    """Put the gradient into Adam's moments, or take SGD's step."""
    for layer in range(len(shape) - 1):
        slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
        above = lanes(shifted(deltas, shape[layer + 1, SLOT]))
        for entry in range(1, listed[slot] + 1):
            unit = listed[slot + entry]
            value, index = values[slot + unit], shape[layer, FIRST_ROW] + unit
            row = lanes(state) + SPACING * (shape[layer, FIRST_VECTOR] + unit * vectors)
            if adam:
                means, squares = row + vectors, row + 2 * vectors
                decay_mean, decay_square = postponed[DECAY_MEAN, index], postponed[DECAY_SQUARE, index]
                for i in range(vectors):
                    slope = value * above[i]
                    means[i] = decay_mean * means[i] + (1 - BETA1) * slope
                    squares[i] = decay_square * squares[i] + (1 - BETA2) * slope * slope
                postponed[DECAY_MEAN, index], postponed[DECAY_SQUARE, index], postponed[DECAY_RATIO, index] = 1, 1, 1
            else:
                for i in range(vectors):
                    row[i] -= (lr * value) * above[i]


@helper
def _postpone_step(postponed: Any, keep: float, rate: float, correction: float) -> None:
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


@kernel
def learn(
    shape: Any,
    codes: tuple[int, int],
    bias_inputs: Any,
    scratch: Any,
    lists: Any,
    scores: Any,
    state: Any,
    postponed: Any,
    inputs: Any,
    targets: Any,
    picks: Any,
    lr: float,
    keep: float,
    schedule: Any,
    outputs: Any,
) -> None:
    """Take a step on each row of `picks`, recording the outputs before it. An empty `schedule` means SGD.

    `scratch` holds the values, the deltas and zeros; `scores` holds quads of outputs, targets, slopes and losses.
    """
    mode = flush_denormals()
    activation, loss = codes
    values, deltas, zeros, listed = singles(scratch[0]), singles(scratch[1]), lanes(scratch[2]), integers(lists)
    depth, adam = len(shape) - 1, len(schedule) > 0
    width, end = shape[depth, UNITS], shape[depth, SLOT]
    for step in range(len(picks)):
        load_inputs(values, inputs, picks[step])
        for layer in range(depth):
            count = list_inputs(shape, layer, activation, bias_inputs[layer], values, deltas, listed)
            slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
            matrix, indices = lanes(state) + SPACING * shape[layer, FIRST_VECTOR], shifted(listed, slot + 1)
            for entry in range(count):
                unit = indices[entry]
                _apply_postponed(matrix + SPACING * vectors * unit, vectors, postponed, shape[layer, FIRST_ROW] + unit)
            above = lanes(shifted(values, shape[layer + 1, SLOT]))
            add_rows(above, vectors, zeros, matrix, SPACING * vectors, shifted(values, slot), indices, count)
        for i in range(width):
            outputs[step, i] = scores[0, i, 0] = values[end + i]
            scores[1, i, 0] = targets[picks[step], i]
        apply_loss(loss, quads(scores[0]), quads(scores[1]), quads(scores[2]), width, quads(scores[3]), False)
        for i in range(width):
            deltas[end + i] = scores[2, i, 0]
        pass_back(shape, activation, lanes(state), SPACING, deltas, listed)
        # SGD's step is taken now and decays with the rest, so it is enlarged to make up for that.
        _take_gradient(shape, state, postponed, values, deltas, listed, adam, lr / keep)
        _postpone_step(postponed, keep, schedule[step, 0] if adam else 0.0, schedule[step, 1] if adam else 1.0)
    restore_float_mode(mode)
