"""The kernel that trains one wide network, one example at a time, touching only the rows whose input is not zero."""

from typing import Any

from ..compiling import helper, kernel
from ..layout import LANES
from ..network import BETA1, BETA2
from ..simd.instructions import flush_denormals, prefetch, restore_float_mode
from ..simd.nonlinear import apply_loss
from ..simd.sparse import add_rows, integers
from ..simd.vectors import lanes, quads, shifted, singles
from .passes import FIRST_ROW, FIRST_VECTOR, SLOT, UNITS, VECTORS, list_inputs, load_inputs, pass_back
from .postponing import DECAY_MEAN, DECAY_RATIO, DECAY_SQUARE, SPACING, apply_postponed, postpone_step
from .remedy_kernels import record_units, step_every_row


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
    by_row: Any,
    pull_targets: Any,
    record: Any,
) -> None:
    """Take a step on each row of `picks`, recording the outputs before it. An empty `schedule` means SGD.

    `scratch` holds the values, the deltas and zeros; `scores` holds quads of outputs, targets, slopes and losses.
    The last three arrays are empty unless a remedy needs them.
    """
    mode = flush_denormals()
    activation, loss = codes
    values, deltas, zeros, listed = singles(scratch[0]), singles(scratch[1]), lanes(scratch[2]), integers(lists)
    depth, adam = len(shape) - 1, len(schedule) > 0
    postpones = (adam or keep != 1) and len(pull_targets) == 0
    width, end = shape[depth, UNITS], shape[depth, SLOT]
    for step in range(len(picks)):
        load_inputs(values, inputs, picks[step])
        following = shifted(singles(inputs), picks[min(step + 1, len(picks) - 1)] * inputs.shape[1])
        for i in range(0, inputs.shape[1], 2 * LANES):
            prefetch(shifted(following, i))
        for layer in range(depth):
            count = list_inputs(shape, layer, activation, bias_inputs[layer], values, deltas, listed)
            slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
            matrix, indices = lanes(state) + SPACING * shape[layer, FIRST_VECTOR], shifted(listed, slot + 1)
            for entry in range(count if postpones else 0):
                unit = indices[entry]
                apply_postponed(matrix + SPACING * vectors * unit, vectors, postponed, shape[layer, FIRST_ROW] + unit)
            above = lanes(shifted(values, shape[layer + 1, SLOT]))
            add_rows(above, vectors, zeros, matrix, SPACING * vectors, shifted(values, slot), indices, count)
        for i in range(width):
            outputs[step, i] = scores[0, i, 0] = values[end + i]
            scores[1, i, 0] = targets[picks[step], i]
        apply_loss(loss, quads(scores[0]), quads(scores[1]), quads(scores[2]), width, quads(scores[3]), False)
        for i in range(width):
            deltas[end + i] = scores[2, i, 0]
        pass_back(shape, activation, lanes(state), SPACING, deltas, listed)
        rate, correction = schedule[step, 0] if adam else 0.0, schedule[step, 1] if adam else 1.0
        if len(pull_targets) > 0:
            sizes = (rate if adam else lr, correction, keep)
            step_every_row(shape, state, by_row, pull_targets, values, deltas, adam, sizes)
        else:
            # SGD's step is taken now and decays with the rest, so it is enlarged to make up for that.
            _take_gradient(shape, state, postponed, values, deltas, listed, adam, lr / keep)
        if postpones:
            postpone_step(postponed, keep, rate, correction)
        if len(record) > 0:
            record_units(shape, state, postponed, postpones, values, listed, record, step)
    restore_float_mode(mode)
