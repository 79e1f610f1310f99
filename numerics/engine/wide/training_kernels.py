"""The kernel that trains one wide network, one example at a time, touching only the rows whose input is not zero.

A row with a zero input has no gradient, yet Adam's momentum and the weight decay go on moving it. A few numbers for
each row record what it is owed, and it is settled when it is next read. If its moments were m and v, the steps u
since then have moved it by Σ a_u·m/(c_u·√v + ε), for numbers a_u and c_u that the whole row shares. That is
m/(√v/B + ε/A) with A = Σ a_u and B = Σ a_u/c_u: exactly for one step, for √v ≫ ε and for √v ≪ ε, and in between to
about 1e-5 of the move, as c_u hardly changes while the momentum lasts. Over Adam's first steps it does change, so
there every row is settled at every step.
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
"""Each row of weights is followed by its rows of first and second moments."""
OWED = KEEP, SUM_A, SUM_B, FADE_MEAN, FADE_SQUARE, FADE_RATIO = range(6)
"""What weight decay has left of a row; A and B; and β₁, β₂ and β₁/√β₂ to the power of the steps since its gradient."""

EAGER_STEPS = 1000
_NEGLIGIBLE = 1e-30


@inlined
def _settle(row: Any, vectors: int, owed: Any, index: int) -> None:
    keep, a, b = owed[KEEP, index], owed[SUM_A, index], owed[SUM_B, index]
    moving, scale, floor = min(a, b) > _NEGLIGIBLE, 1 / b, EPSILON / a
    for i in range(vectors):
        mean = row[vectors + i]
        if moving and nonzero_bits(mean) != 0:
            row[i] = keep * row[i] - mean / (sqrt(row[2 * vectors + i]) * scale + floor)
        elif keep != 1:
            row[i] *= keep
    owed[KEEP, index], owed[SUM_A, index], owed[SUM_B, index] = 1, 0, 0


@kernel
def settle_all(shape: Any, state: Any, owed: Any) -> None:
    mode = flush_denormals()
    for layer in range(len(shape) - 1):
        vectors = shape[layer, VECTORS]
        for unit in range(shape[layer, UNITS] + 1):
            row = lanes(state) + SPACING * (shape[layer, FIRST_VECTOR] + unit * vectors)
            _settle(row, vectors, owed, shape[layer, FIRST_ROW] + unit)
    restore_float_mode(mode)


@helper
def _take_gradient(
    shape: Any, state: Any, owed: Any, values: Any, deltas: Any, listed: Any, adam: bool, lr: float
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
                fade_mean, fade_square = owed[FADE_MEAN, index], owed[FADE_SQUARE, index]
                for i in range(vectors):
                    slope = value * above[i]
                    means[i] = fade_mean * means[i] + (1 - BETA1) * slope
                    squares[i] = fade_square * squares[i] + (1 - BETA2) * slope * slope
                owed[FADE_MEAN, index], owed[FADE_SQUARE, index], owed[FADE_RATIO, index] = 1, 1, 1
            else:
                for i in range(vectors):
                    row[i] -= (lr * value) * above[i]


@helper
def _accrue(owed: Any, keep: float, rate: float, correction: float) -> None:
    """Add one step to what every row is owed."""
    count = owed.shape[1] // LANES
    for i in range(count):
        entry = lanes(owed) + i
        mean, ratio = entry[FADE_MEAN * count], entry[FADE_RATIO * count]
        entry[KEEP * count] *= keep
        entry[SUM_A * count] = keep * entry[SUM_A * count] + rate * mean
        entry[SUM_B * count] = keep * entry[SUM_B * count] + (rate / correction) * ratio
        entry[FADE_MEAN * count] = BETA1 * mean
        entry[FADE_SQUARE * count] *= BETA2
        entry[FADE_RATIO * count] = (BETA1 / math.sqrt(BETA2)) * ratio


@kernel
def learn(
    shape: Any,
    codes: tuple[int, int],
    bias_inputs: Any,
    scratch: Any,
    lists: Any,
    scores: Any,
    state: Any,
    owed: Any,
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
                _settle(matrix + SPACING * vectors * unit, vectors, owed, shape[layer, FIRST_ROW] + unit)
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
        _take_gradient(shape, state, owed, values, deltas, listed, adam, lr / keep)
        _accrue(owed, keep, schedule[step, 0] if adam else 0.0, schedule[step, 1] if adam else 1.0)
    restore_float_mode(mode)
