"""One example's passes through a wide network, with a layer's units in the lanes and every zero input skipped.

A layer's matrix has a row for each input and then one for the bias, each padded with zeros to whole vectors. In
`scratch` each example has three rows. `values` holds the inputs of every layer, padded to whole quads. `deltas` matches
it, with each input's slope and later the gradient by its pre-activation. So does `listed`, with the length and then the
entries of the list of inputs that count, which ends with the bias input.

A row with a zero input has no gradient, yet Adam's momentum and the weight decay go on moving it. These moves are
postponed: a few numbers for each row sum them up, and they are applied when the row is next read. If its moments were
m and v, the postponed steps u move it by Σ a_u·m/(c_u·√v + ε), for numbers a_u and c_u that the whole row
shares. That is m/(√v/B + ε/A) with A = Σ a_u and B = Σ a_u/c_u: exactly for one step, for √v ≫ ε and for √v ≪ ε,
and in between to about 1e-5 of the move, as c_u hardly changes while the momentum lasts.
"""

from typing import Any

import numpy as np

from ..perceptrons import LANES, Architecture, Array, Layers
from .compiling import inlined
from .formulas import RELU, activate, apply_loss
from .learners import EPSILON, round_up
from .simd import (
    QUAD,
    TILE,
    aligned_zeros,
    as_integers,
    at_least,
    count_bits,
    integers,
    lanes,
    nonzero_bits,
    pairs,
    quads,
    singles,
    sqrt,
    sum_lanes,
    tiles,
)

_INDICES = "inputs", "units", "below", "above", "vectors", "start", "stride", "first_row"
_LAYER = np.dtype([*((name, np.int64) for name in _INDICES), ("bias_input", np.float32)], align=True)
"""A layer's numbers of `inputs` and `units`, and where those lie in `values`: `below` and `above`. Its rows are
`vectors` long, begin at the vector `start`, lie `stride` vectors apart, and are numbered from `first_row`."""

KEEP, SUM_A, SUM_B = range(3)
"""What is postponed for each row: weight decay's factor, A and B."""
_NEGLIGIBLE = 1e-30
_SET_BITS = np.array(
    [sorted(range(LANES), key=lambda bit: not mask >> bit & 1) for mask in range(2**LANES)], np.float32
)


class WideLayout:
    """Where the kernels find a network whose rows each have several `parts`, with room for a batch of examples."""

    def __init__(self, network: Architecture, parts: int, batch_size: int) -> None:
        layers, below, start, self.rows = [], 0, 0, 0
        for (rows, units), bias_input in zip(network.shapes, network.bias_inputs, strict=True):
            vectors, above = round_up(units, LANES) // LANES, below + round_up(rows + 2 * LANES, QUAD * LANES)
            layers.append((rows - 1, units, below, above, vectors, start, parts * vectors, self.rows, bias_input))
            below, start, self.rows = above, start + rows * parts * vectors, self.rows + rows
        self.layers, self._size, self._parts = np.array(layers, _LAYER), start * LANES, parts
        scratch = aligned_zeros(batch_size, 3, below + round_up(units, QUAD * LANES))
        self.arguments = self.layers, network.codes, scratch, aligned_zeros(3, units, LANES)

    def allocate(self) -> tuple[Array, Layers]:
        """Zeroed memory for the matrices, and a view of it for each layer, as (parts, 1, inputs + 1, units)."""
        memory = aligned_zeros(self._size)
        return memory, [
            matrix.reshape(1, layer["inputs"] + 1, self._parts, -1).transpose(2, 0, 1, 3)[..., : layer["units"]]
            for matrix, layer in zip(np.split(memory, self.layers["start"][1:] * LANES), self.layers, strict=True)
        ]


@inlined
def workspace(scratch: Any, example: int) -> Any:
    """The example's `values`, `deltas` and `listed`."""
    return singles(scratch[example, 0]), singles(scratch[example, 1]), integers(scratch[example, 2])


@inlined
def row_of(memory: Any, layer: Any, index: int) -> Any:
    return lanes(memory) + layer.start + index * layer.stride


@inlined
def list_nonzero(values: Any, vectors: int, indices: Any) -> int:
    """List where the values are not zero, and return how many are. Up to a vector past that count is overwritten."""
    count = 0
    for i in range(vectors):
        mask = nonzero_bits(values[i])
        lanes(indices + count)[0] = as_integers(lanes(_SET_BITS)[mask] + i * LANES)
        count += count_bits(mask)
    return count


@inlined
def apply_postponed(memory: Any, layer: Any, index: int, postponed: Any) -> None:
    """Bring a row of weights up to date. Its first and second moments follow it in memory."""
    row, vectors, own = row_of(memory, layer, index), layer.vectors, postponed[:, layer.first_row + index]
    keep, a, b = own[KEEP], own[SUM_A], own[SUM_B]
    if keep == 1 and a == 0 and b == 0:
        return
    moving, scale, floor = min(a, b) > _NEGLIGIBLE, 1 / b, EPSILON / a
    for i in range(vectors):
        mean = row[vectors + i]
        if moving and nonzero_bits(mean) != 0:
            row[i] = keep * row[i] - mean / (sqrt(row[2 * vectors + i]) * scale + floor)
        elif keep != 1:
            row[i] *= keep
    own[KEEP], own[SUM_A], own[SUM_B] = 1, 0, 0


@inlined
def _list_inputs(layer: Any, activation: int, values: Any, slopes: Any, indices: Any) -> int:
    """Turn the pre-activations beneath a layer into its inputs, list those that count, and return their number."""
    count, first, vectors = layer.inputs, layer.start == 0, (layer.inputs + LANES - 1) // LANES
    if first or activation == RELU:
        for i in range(0 if first else vectors):
            lanes(values)[i] = at_least(lanes(values)[i], 0.0)
        # The padding has no rows, so it must never be listed, not even when divergence has filled it with NaN.
        lanes(values + count)[0] = 0.0
        count = list_nonzero(lanes(values), vectors, indices)
    else:
        activate(activation, quads(values), quads(slopes), (vectors + QUAD - 1) // QUAD)
        lanes(slopes + count)[0] = 0.0  # The padding has no slope.
        for i in range(count):
            indices[i] = i
    values[layer.inputs], indices[count] = layer.bias_input, layer.inputs
    return count + 1


@inlined
def _multiply(view: Any, length: int, memory: Any, layer: Any, values: Any, listed: Any) -> None:
    """Find a layer's pre-activations in runs of `length` vectors, whose sums stay in registers. `view` spans a run.

    The last run may overlap the one before.
    """
    for start in range(0, layer.vectors, length):
        first = min(start, layer.vectors - length)
        result, rows = view(lanes(values + layer.above) + first), row_of(memory, layer, 0) + first
        result[0] = 0.0
        total = result[0]
        for entry in range(1, listed[0] + 1):
            total += values[layer.below + listed[entry]] * view(rows + listed[entry] * layer.stride)[0]
        result[0] = total


@inlined
def _pass_back(layer: Any, activation: int, memory: Any, deltas: Any, listed: Any) -> None:
    """From the deltas of a layer's units, find those of its inputs."""
    below, above, vectors = deltas + layer.below, lanes(deltas + layer.above), layer.vectors
    for i in range((layer.inputs + LANES - 1) // LANES if activation == RELU else 0):
        lanes(below)[i] = 0.0
    matrix, stride = row_of(memory, layer, 0), layer.stride
    for entry in range(1, listed[0]):
        index = listed[entry]
        row = matrix + index * stride
        total = row[0] * above[0]
        for i in range(1, vectors):
            total += row[i] * above[i]
        below[index] = sum_lanes(total) if activation == RELU else sum_lanes(total) * below[index]


@inlined
def backpropagate(
    network: Any, memory: Any, postponed: Any, example: int, inputs: Any, targets: Any, scale: float
) -> None:
    """Fill an example's workspace from its inputs and targets, with the deltas of `scale` times its loss.

    `network` is a layout's `arguments`. `postponed` is empty if nothing can be.
    """
    layers, (activation, loss), scratch, scores = network
    values, deltas, lists = workspace(scratch, example)
    for i in range(len(inputs)):
        values[i] = inputs[i]
    for layer in layers:
        listed = lists + layer.below
        listed[0] = _list_inputs(layer, activation, values + layer.below, deltas + layer.below, listed + 1)
        for entry in range(listed[0] if len(postponed) else 0):
            apply_postponed(memory, layer, listed[entry + 1], postponed)
        if layer.vectors >= TILE // LANES:
            _multiply(tiles, TILE // LANES, memory, layer, values, listed)
        elif layer.vectors >= QUAD:
            _multiply(quads, QUAD, memory, layer, values, listed)
        elif layer.vectors >= 2:
            _multiply(pairs, 2, memory, layer, values, listed)
        else:
            _multiply(lanes, 1, memory, layer, values, listed)
    end = layers[-1].above
    for i in range(len(targets)):
        lanes(scores[0])[i], lanes(scores[1])[i] = values[end + i], targets[i]
    apply_loss(loss, lanes(scores[0]), lanes(scores[1]), lanes(scores[2]), len(targets), False)
    for i in range(len(targets)):
        deltas[end + i] = scores[2, i, 0] * scale
    for layer in layers[:0:-1]:
        _pass_back(layer, activation, memory, deltas, lists + layer.below)
