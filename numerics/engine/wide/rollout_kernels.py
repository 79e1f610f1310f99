"""The kernels of a wide network's rollouts: the SGD steps, and then the full-data losses.

The losses are found a tile of 64 examples at a time, with the examples in the lanes. The first layer is never
multiplied out again. Steps on examples b with deltas δ change a unit's pre-activation on x by Σ δ_b·⟨x_b, x⟩, where
the inner products are shared by all networks and a ReLU's δ_b is mostly zero. A stage of many steps uses the change
of the weights instead. Either way the change is a combination of the rows of a `basis`.
"""

from typing import Any

from ..activations import RELU
from ..compiling import helper, inlined, kernel
from ..layout import LANES, QUAD, TILE
from ..simd.dense import add_combinations
from ..simd.instructions import at_least, binary_floor, flush_denormals, largest_size, restore_float_mode
from ..simd.nonlinear import activate, apply_loss
from ..simd.sparse import add_rows, integers, list_nonzero
from ..simd.summation import add_changes, add_with_remainder
from ..simd.vectors import lanes, quads, shifted, singles, tiles
from .passes import FIRST_VECTOR, SLOT, UNITS, VECTORS, list_inputs, load_inputs, pass_back

COLUMN, LENGTH, FIRST_DRAW = range(3)
"""Where a stage's changes start, how many vectors long they are, and its first row of `drawn` (−1 for none)."""


@helper
def _take_step(shape: Any, weights: Any, remainders: Any, scratch: Any, lists: Any, batch_size: int) -> None:
    """Add the batch's changes to the weights. What rounding leaves out stays in `remainders` for the next step."""
    for layer in range(len(shape) - 1):
        slot, vectors, rows = shape[layer, SLOT], shape[layer, VECTORS], shape[layer, UNITS] + 1
        matrix, pending = weights + shape[layer, FIRST_VECTOR], remainders + shape[layer, FIRST_VECTOR]
        touched = 0
        for example in range(batch_size):
            touched += lists[example, slot]
        for example in range(batch_size):
            values, listed = singles(scratch[0, example]), integers(lists[example])
            above = lanes(shifted(singles(scratch[1, example]), shape[layer + 1, SLOT]))
            for entry in range(1, listed[slot] + 1):
                unit = listed[slot + entry]
                row, change, value = matrix + unit * vectors, pending + unit * vectors, values[slot + unit]
                if touched <= rows:
                    for i in range(vectors):
                        row[i], change[i] = add_with_remainder(row[i], change[i] + value * above[i])
                else:
                    for i in range(vectors):
                        change[i] += value * above[i]
        if touched > rows:
            add_changes(matrix, pending, rows * vectors)


@kernel
def descend(
    shape: Any,
    codes: tuple[int, int],
    bias_inputs: Any,
    scratch: Any,
    lists: Any,
    scores: Any,
    weights: Any,
    remainders: Any,
    inputs: Any,
    targets: Any,
    batches: Any,
    lr: float,
    first_deltas: Any,
) -> None:
    """Take an SGD step on each batch. Unless `first_deltas` is empty, record each example's δ in a column of it."""
    mode = flush_denormals()
    activation, loss = codes
    depth, batch_size, zeros = len(shape) - 1, batches.shape[1], lanes(scratch[2])
    width, end = shape[depth, UNITS], shape[depth, SLOT]
    for step in range(len(batches)):
        for first in range(0, batch_size, QUAD * LANES):
            last = min(batch_size, first + QUAD * LANES)
            for example in range(first, last):
                values, deltas = singles(scratch[0, example]), singles(scratch[1, example])
                listed = integers(lists[example])
                load_inputs(values, inputs, batches[step, example])
                for layer in range(depth):
                    count = list_inputs(shape, layer, activation, bias_inputs[layer], values, deltas, listed)
                    slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
                    above, matrix = (
                        lanes(shifted(values, shape[layer + 1, SLOT])),
                        lanes(weights) + shape[layer, FIRST_VECTOR],
                    )
                    add_rows(
                        above, vectors, zeros, matrix, vectors, shifted(values, slot), shifted(listed, slot + 1), count
                    )
                for i in range(width):
                    scores[0, i, example - first] = values[end + i]
                    scores[1, i, example - first] = targets[batches[step, example], i]
            apply_loss(loss, quads(scores[0]), quads(scores[1]), quads(scores[2]), width, quads(scores[3]), False)
            for example in range(first, last):
                deltas = singles(scratch[1, example])
                for i in range(width):
                    deltas[end + i] = scores[2, i, example - first] * (-lr / batch_size)
                pass_back(shape, activation, lanes(weights), 1, deltas, integers(lists[example]))
                for unit in range(len(first_deltas)):
                    first_deltas[unit, step * batch_size + example] = deltas[shape[1, SLOT] + unit]
        _take_step(shape, lanes(weights), lanes(remainders), scratch, lists, batch_size)
    restore_float_mode(mode)


@helper
def _combine(results: Any, count: int, factors: Any, stride: int, vectors: int, basis: Any, lists: Any) -> None:
    """Add to each of `count` tiles the combination of the basis that its row of the factors gives.

    One more row marks the columns that the others share. If it marks none, they are too sparse to gain by sharing.
    """
    rows, entries = integers(lists[0]), integers(lists[1])
    shared = list_nonzero(lanes(shifted(factors, count * stride)), vectors, entries)
    if shared:
        for row in range(count):
            rows[row] = row
        add_combinations(results, rows, count, factors, (stride, 1), basis, entries, shared)
        return
    for row in range(count):
        total, own = results[row], shifted(factors, row * stride)
        for entry in range(list_nonzero(lanes(own), vectors, entries)):
            total += own[entries[entry]] * basis[entries[entry]]
        results[row] = total


@inlined
def _bound_units(bounds: Any, vectors: int, row: Any, peak: float) -> None:
    for i in range(vectors):
        bounds[i] += peak * at_least(row[i], 0.0)


@helper
def _tile_outputs(shape: Any, activation: int, bias_inputs: Any, upper: Any, first: Any, work: Any, lists: Any) -> Any:
    """From a tile's first pre-activations and the layers above them, return where its outputs are in `work`.

    A ReLU is skipped where its positive weights cannot lift it above zero, even with every input at its peak.
    """
    below, above, bounds = tiles(work[1]), tiles(work[2]), singles(work[3])
    source, candidates, living = first, integers(lists[0]), integers(lists[1])
    computed = shape[1, UNITS]
    for unit in range(computed):
        candidates[unit] = unit
    for layer in range(1, len(shape) - 1):
        units, vectors = shape[layer, UNITS], shape[layer, VECTORS]
        matrix, stride = shifted(upper, (shape[layer, FIRST_VECTOR] - shape[1, FIRST_VECTOR]) * LANES), vectors * LANES
        skipping = activation == RELU and layer < len(shape) - 2
        for i in range(vectors):
            lanes(bounds)[i] = bias_inputs[layer] * lanes(matrix)[units * vectors + i]
        if activation == RELU:
            count = 0
            for entry in range(computed):
                unit = candidates[entry]
                below[unit] = at_least(source[unit], 0.0)
                peak = largest_size(below[unit])
                if peak != 0:
                    living[count] = unit
                    count += 1
                    if skipping:
                        _bound_units(lanes(bounds), vectors, lanes(matrix) + unit * vectors, peak)
        else:
            count = units
            for unit in range(units):
                below[unit], living[unit] = source[unit], unit
            activate(activation, quads(below), quads(above), units * (TILE // (QUAD * LANES)))
        computed = 0
        for unit in range(shape[layer + 1, UNITS]):
            if not (skipping and bounds[unit] <= 0):
                above[unit], candidates[computed] = bias_inputs[layer] * matrix[units * stride + unit], unit
                computed += 1
        add_combinations(above, candidates, computed, matrix, (1, stride), below, living, count)
        source = above
    return above


@helper
def _tile_loss(loss: int, outputs: Any, targets: Any, scores: Any, shares: Any) -> float:
    width, quads_in_tile, total = scores.shape[1], TILE // (QUAD * LANES), 0.0
    for quad in range(quads_in_tile):
        for i in range(width):
            quads(scores[0])[i], quads(scores[1])[i] = (
                outputs[i * quads_in_tile + quad],
                targets[i * quads_in_tile + quad],
            )
        apply_loss(loss, quads(scores[0]), quads(scores[1]), quads(scores[2]), width, quads(scores[3]), True)
        for i in range(min(QUAD * LANES, len(shares) - quad * QUAD * LANES)):
            total += shares[quad * QUAD * LANES + i] * scores[3, 0, i]
    return total


@kernel
def add_losses(
    shapes: Any,
    codes: tuple[int, int],
    bias_inputs: Any,
    work: Any,
    lists: Any,
    scores: Any,
    inputs: Any,
    targets: Any,
    shares: Any,
    initial: Any,
    offsets: Any,
    stages: Any,
    drawn: Any,
    products: Any,
    changes: Any,
    uppers: Any,
    totals: Any,
) -> None:
    """Add the loss of each network after each stage of one rollout to `totals`.

    `inputs`, `targets` and the first pre-activations `initial` are (tiles, columns, TILE). The first-layer units of
    all networks follow one another in `initial` and `changes`. `uppers` has the other layers after each stage.
    `drawn`, and each network's part of `changes`, end with the extra row that `_combine` reads.
    A pre-activation's changes are summed apart from it, starting from an offset that makes their rounding unbiased.
    """
    mode = flush_denormals()
    activation, loss = codes
    moved = tiles(work[4])
    first, draws, features, columns = tiles(work[0]), len(drawn) - 1, drawn.shape[1], changes.shape[1]
    for tile in range(len(inputs)):
        for draw in range(draws):
            tiles(products)[draw] = 0.0
        _combine(tiles(products), draws, singles(drawn), features, features // LANES, tiles(inputs[tile]), lists)
        offset = 0
        for network in range(len(shapes)):
            shape = shapes[network]
            start = tiles(initial[tile]) + offset
            for unit in range(shape[1, UNITS]):
                moved[unit] = binary_floor(start[unit]) * tiles(offsets)[0]
            for stage in range(len(stages)):
                first_draw = stages[stage, FIRST_DRAW]
                basis = tiles(inputs[tile]) if first_draw < 0 else tiles(products) + first_draw
                factors = shifted(singles(changes[offset + network]), stages[stage, COLUMN])
                _combine(moved, shape[1, UNITS], factors, columns, stages[stage, LENGTH], basis, lists)
                for unit in range(shape[1, UNITS]):
                    first[unit] = start[unit] + moved[unit]
                upper = singles(uppers[network, stage])
                outputs = _tile_outputs(shape, activation, bias_inputs, upper, first, work, lists)
                totals[network, stage] += _tile_loss(
                    loss, quads(outputs), quads(targets[tile]), scores, shares[tile * TILE :]
                )
            offset += shape[1, UNITS]
    restore_float_mode(mode)
