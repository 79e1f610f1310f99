"""One example's passes through a wide network, with a layer's units in the lanes and every zero input skipped.

`shape` has a row for each layer and a last one for the outputs, with the columns named below. A layer's matrix has a
row for each input and then one for the bias, each padded with zeros to whole vectors. `values` holds the inputs of
every layer, padded to whole quads. `deltas` matches it, with each input's slope and later its delta. So does
`listed`, with the length and then the entries of the list of inputs that count, which ends with the bias input.
"""

from typing import Any

from ..activations import RELU
from ..compiling import helper, inlined
from ..layout import LANES, QUAD
from ..simd.instructions import at_least
from ..simd.nonlinear import activate
from ..simd.sparse import list_nonzero, sum_lanes
from ..simd.vectors import lanes, quads, shifted, singles

UNITS, SLOT, VECTORS, FIRST_VECTOR, FIRST_ROW = range(5)
"""A layer's number of inputs, where they lie in `values`, the length of its rows, and where its matrix starts."""


@inlined
def list_inputs(
    shape: Any, layer: int, activation: int, bias_input: float, values: Any, deltas: Any, listed: Any
) -> int:
    """Turn the pre-activations beneath a layer into its inputs, list those that count, and return their number."""
    units, slot = shape[layer, UNITS], shape[layer, SLOT]
    inputs, indices, vectors = lanes(shifted(values, slot)), shifted(listed, slot + 1), (units + LANES - 1) // LANES
    if layer == 0 or activation == RELU:
        for i in range(vectors if layer > 0 else 0):
            inputs[i] = at_least(inputs[i], 0.0)
        # The padding has no rows, so it must never be listed, not even when divergence has filled it with NaN.
        lanes(shifted(values, slot + units))[0] = 0.0
        count = list_nonzero(inputs, vectors, indices)
    else:
        activate(activation, quads(inputs), quads(shifted(deltas, slot)), (vectors + QUAD - 1) // QUAD)
        lanes(shifted(deltas, slot + units))[0] = 0.0  # The padding has no slope.
        count = units
        for i in range(units):
            indices[i] = i
    values[slot + units], indices[count], listed[slot] = bias_input, units, count + 1
    return count + 1


@helper
def load_inputs(values: Any, inputs: Any, row: int) -> None:
    width = inputs.shape[1]
    source = shifted(singles(inputs), row * width)
    for i in range(width // LANES):
        lanes(values)[i] = lanes(source)[i]
    for i in range(width - width % LANES, width):
        values[i] = source[i]


@helper
def pass_back(shape: Any, activation: int, weights: Any, spacing: int, deltas: Any, listed: Any) -> None:
    """From the deltas of the outputs, find those of every hidden layer. Rows lie `spacing` times their length apart."""
    for layer in range(len(shape) - 2, 0, -1):
        slot, vectors = shape[layer, SLOT], shape[layer, VECTORS]
        below, above = shifted(deltas, slot), lanes(shifted(deltas, shape[layer + 1, SLOT]))
        if activation == RELU:
            for i in range(shape[layer - 1, VECTORS]):
                lanes(below)[i] = 0.0
        for entry in range(1, listed[slot]):
            unit = listed[slot + entry]
            row = weights + spacing * (shape[layer, FIRST_VECTOR] + unit * vectors)
            total = row[0] * above[0]
            for i in range(1, vectors):
                total += row[i] * above[i]
            below[unit] = sum_lanes(total) if activation == RELU else sum_lanes(total) * below[unit]
