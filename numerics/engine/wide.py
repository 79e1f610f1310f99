"""Passes and training of one wide network, an example at a time, with a layer's units in the lanes.

Only the rows of weights whose input is not zero are touched. A layer's matrix has a row for each input and then one for
the bias, each padded with zeros to whole vectors. All the matrices together make one of the `PARTS`.

In `scratch` each example has three rows. `values` holds the inputs of every layer, padded to whole quads. `deltas`
matches it, with each input's slope and later the gradient by its pre-activation. So does `listed`, with the length and
then the entries of the list of inputs that count, which ends with the bias input.

A row with a zero input has no gradient, yet Adam's momentum and the weight decay go on moving it. These moves are
postponed: a few numbers for each row sum them up, and they are applied when the row is next read. If its moments were
m and v, the postponed steps u move it by Σ a_u·m/(c_u·√v + ε), for numbers a_u and c_u that the whole row
shares. That is m/(√v/B + ε/A) with A = Σ a_u and B = Σ a_u/c_u: exactly for one step, for √v ≫ ε and for √v ≪ ε,
and in between to about 1e-5 of the move, as c_u hardly changes while the momentum lasts.
"""

import math
from typing import Any

import numpy as np

from ..perceptrons import LANES, Architecture, Array, ExampleTable, Layers, round_up
from .compiling import helper, inlined, kernel
from .formulas import RELU, activate, add_with_remainder, output_deltas, step_optimizer
from .learners import (
    BETA1,
    BETA2,
    CONTRIBUTION,
    EPSILON,
    GRADIENT,
    MEANS,
    PARTS,
    PULLS,
    SQUARES,
    VALUE,
    Learners,
    OptimizerSettings,
    Stacks,
    Supervisor,
    by_part,
)
from .simd import absolute, at_least, flush_denormals, list_nonzero, nonzero_bits, restore_float_mode, sqrt, sum_lanes
from .vectors import QUAD, TILE, aligned_zeros, integers, lanes, quads, singles, tiles

_INDICES = "inputs", "units", "below", "above", "vectors", "start", "part", "first_row"
_LAYER = np.dtype([*((name, np.int64) for name in _INDICES), ("bias_input", np.float32)], align=True)
"""A layer's numbers of `inputs` and `units`, and where those lie in `values`: `below` and `above`. Its rows are
`vectors` long, begin at the vector `start`, and are numbered from `first_row`. All layers' rows take `part` vectors."""

_COLUMNS = _KEEP, _SUM_A, _SUM_B, _DECAY_MEAN, _DECAY_SQUARE, _DECAY_RATIO = range(6)
"""What `by_row` holds for each row. First comes what is postponed: weight decay's factor, A and B. Then come β₁, β₂ and
β₁/√β₂ to the power of the steps since the row had a gradient, by which its moments are out of date."""
EAGER_STEPS = 1000
"""Over Adam's first steps its correction of √v changes quickly, so there no move waits for more than one step."""
_RATIO = BETA1 / math.sqrt(BETA2)
_NEGLIGIBLE = 1e-30


class WideLayout:
    """Where the kernels find a network, with room for a batch of examples."""

    def __init__(self, network: Architecture, batch_size: int) -> None:
        layers, below, start, self.rows = [], 0, 0, 0
        for (rows, units), bias_input in zip(network.shapes, network.bias_inputs, strict=True):
            vectors, above = round_up(units, LANES) // LANES, below + round_up(rows + 2 * LANES, QUAD * LANES)
            layers.append((rows - 1, units, below, above, vectors, start, 0, self.rows, bias_input))
            below, start, self.rows = above, start + rows * vectors, self.rows + rows
        self.layers, self._size = np.array(layers, _LAYER), start * LANES
        self.layers["part"] = start
        scratch = aligned_zeros(batch_size, 3, below + round_up(units, QUAD * LANES))
        self.arguments = self.layers, network.codes, scratch, aligned_zeros(3, units, LANES)

    def allocate(self, parts: int) -> tuple[Array, Layers]:
        """Zeroed memory, and a view of it for each layer, as (parts, 1, inputs + 1, units)."""
        memory = aligned_zeros(parts * self._size)
        matrices = np.hsplit(memory.reshape(parts, -1), self.layers["start"][1:] * LANES)
        return memory, [
            matrix.reshape(parts, 1, layer["inputs"] + 1, -1)[..., : layer["units"]]
            for matrix, layer in zip(matrices, self.layers, strict=True)
        ]


@inlined
def workspace(scratch: Any, example: int) -> Any:
    """The example's `values`, `deltas` and `listed`."""
    return singles(scratch[example, 0]), singles(scratch[example, 1]), integers(scratch[example, 2])


@inlined
def row_of(memory: Any, layer: Any, index: int) -> Any:
    return lanes(memory) + layer.start + index * layer.vectors


@inlined
def _apply_postponed(memory: Any, layer: Any, index: int, postponed: Any) -> None:
    """Bring a row of weights up to date."""
    row, part, own = row_of(memory, layer, index), layer.part, postponed[:, layer.first_row + index]
    keep, a, b = own[_KEEP], own[_SUM_A], own[_SUM_B]
    if keep == 1 and a == 0 and b == 0:
        return
    moving, scale, floor = min(a, b) > _NEGLIGIBLE, 1 / b, EPSILON / a
    for i in range(layer.vectors):
        mean = row[MEANS * part + i]
        if moving and nonzero_bits(mean) != 0:
            row[i] = keep * row[i] - mean / (sqrt(row[SQUARES * part + i]) * scale + floor)
        elif keep != 1:
            row[i] *= keep
    own[_KEEP], own[_SUM_A], own[_SUM_B] = 1, 0, 0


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
            total += values[layer.below + listed[entry]] * view(rows + listed[entry] * layer.vectors)[0]
        result[0] = total


@inlined
def _pass_back(layer: Any, activation: int, memory: Any, deltas: Any, listed: Any) -> None:
    """From the deltas of a layer's units, find those of its inputs."""
    below, above, vectors = deltas + layer.below, lanes(deltas + layer.above), layer.vectors
    for i in range((layer.inputs + LANES - 1) // LANES if activation == RELU else 0):
        lanes(below)[i] = 0.0
    matrix = row_of(memory, layer, 0)
    for entry in range(1, listed[0]):
        index = listed[entry]
        row = matrix + index * vectors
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
            _apply_postponed(memory, layer, listed[entry + 1], postponed)
        if layer.vectors >= TILE // LANES:
            _multiply(tiles, TILE // LANES, memory, layer, values, listed)
        elif layer.vectors >= QUAD:
            _multiply(quads, QUAD, memory, layer, values, listed)
        else:
            _multiply(lanes, 1, memory, layer, values, listed)
    end = layers[-1].above
    output_deltas(loss, values + end, targets, deltas + end, scale, scores)
    for layer in layers[:0:-1]:
        _pass_back(layer, activation, memory, deltas, lists + layer.below)


@inlined
def add_gradient(layer: Any, memory: Any, work: Any, factor: float, carries: bool) -> None:
    """Add a multiple of one example's gradient to a layer of the part at `memory`.

    If it `carries`, the next part keeps what rounding leaves out, and that joins the next sum.
    """
    values, deltas, listed = work
    below, above, part = layer.below, lanes(deltas + layer.above), layer.part
    for entry in range(1, listed[below] + 1):
        index = listed[below + entry]
        value, row = factor * values[below + index], row_of(memory, layer, index)
        for i in range(layer.vectors):
            if carries:
                row[i], row[part + i] = add_with_remainder(row[i], row[part + i] + value * above[i])
            else:
                row[i] += value * above[i]


@helper
def _update_moments(layer: Any, memory: Any, by_row: Any, work: Any) -> None:
    """Put a layer's gradient into Adam's moments."""
    values, deltas, listed = work
    below, above = layer.below, lanes(deltas + layer.above)
    for entry in range(1, listed[below] + 1):
        index = listed[below + entry]
        value, row, own = values[below + index], row_of(memory, layer, index), by_row[:, layer.first_row + index]
        means, squares = row + MEANS * layer.part, row + SQUARES * layer.part
        decay_mean, decay_square = own[_DECAY_MEAN], own[_DECAY_SQUARE]
        for i in range(layer.vectors):
            slope = value * above[i]
            means[i] = decay_mean * means[i] + (1 - BETA1) * slope
            squares[i] = decay_square * squares[i] + (1 - BETA2) * slope * slope
        own[_DECAY_MEAN] = own[_DECAY_SQUARE] = own[_DECAY_RATIO] = 1


@helper
def _postpone_step(by_row: Any, keep: float, rate: float, correction: float) -> None:
    """Add one step to every row's postponed moves."""
    count, step = by_row.shape[1] // LANES, np.float32(rate) / np.float32(correction)
    for i in range(count):
        own = lanes(by_row) + i
        mean, ratio = own[_DECAY_MEAN * count], own[_DECAY_RATIO * count]
        own[_KEEP * count] *= keep
        own[_SUM_A * count] = keep * own[_SUM_A * count] + rate * mean
        own[_SUM_B * count] = keep * own[_SUM_B * count] + step * ratio
        own[_DECAY_MEAN * count] = BETA1 * mean
        own[_DECAY_SQUARE * count] *= BETA2
        own[_DECAY_RATIO * count] = _RATIO * ratio


@helper
def _record_units(layers: Any, memory: Any, by_row: Any, work: Any, record: Any) -> None:
    """Record the hidden units. One that is not listed is 0, and so is its contribution."""
    (values, _, listed), first = work, 0
    for layer in layers[1:]:
        for entry in range(1, listed[layer.below]):
            index = listed[layer.below + entry]
            _apply_postponed(memory, layer, index, by_row)
            value, row = values[layer.below + index], row_of(memory, layer, index)
            total = absolute(row[0])
            for i in range(1, layer.vectors):
                total += absolute(row[i])
            record[VALUE, first + index, 0] = value
            record[CONTRIBUTION, first + index, 0] = abs(value) * sum_lanes(total) * (1 / layer.units)
        first += layer.inputs


@kernel
def _learn(
    network: Any, state: Any, rule: Any, inputs: Any, targets: Any, picks: Any, rates: Any, outputs: Any, record: Any
) -> None:
    """Take a step on one of the `picks` for each row of the schedule `rates`, and leave no move postponed.

    `state` has the memory, `by_row`, and how many steps are still eager. `rule` is that of `step_optimizer`.
    """
    mode = flush_denormals()
    (memory, by_row, eager), (adam, keep, pulled, bounded, _) = state, rule
    constrained = pulled or bounded
    layers, work, part = network[0], workspace(network[2], 0), network[0][0].part
    # A pull gives every weight a gradient, so then nothing can be postponed.
    postponed = by_row if (adam or keep != 1) and not constrained else by_row[:0]
    for step in range(len(rates)):
        backpropagate(network, memory, postponed, 0, inputs[picks[step, 0]], targets[picks[step, 0]], 1.0)
        for i in range(outputs.shape[1]):
            outputs[step, i, 0] = work[0][layers[-1].above + i]
        for layer in layers:
            if constrained:
                add_gradient(layer, lanes(memory) + GRADIENT * part, work, 1.0, False)
            elif adam:
                _update_moments(layer, memory, by_row, work)
            else:
                # SGD's step is taken now and decays with the rest, so it is enlarged to make up for that.
                add_gradient(layer, memory, work, -rates[step, 0] / keep, False)
        if constrained:
            step_optimizer(lanes(memory), part, rule, rates[step])
        if len(postponed):
            _postpone_step(by_row, keep, rates[step, 0] * adam, rates[step, 1])
        if len(record):
            _record_units(layers, memory, by_row, work, record[step])
        if len(postponed) and ((adam and step < eager) or step == len(rates) - 1):
            for layer in layers:
                for index in range(layer.inputs + 1):
                    _apply_postponed(memory, layer, index, by_row)
    restore_float_mode(mode)


class WideLearner(Learners):
    """One network."""

    lanes = 1

    def __init__(self, network: Architecture, optimizer: OptimizerSettings, layers: Layers) -> None:
        self._layout = WideLayout(network, 1)
        self._memory, self._layers = self._layout.allocate(len(PARTS))
        self._by_row = aligned_zeros(len(_COLUMNS), round_up(self._layout.rows, LANES))
        self._by_row.T[:] = 1, 0, 0, BETA1, BETA2, _RATIO
        self._layer_rows = np.split(self._by_row[:, : self._layout.rows], self._layout.layers["first_row"][1:], axis=1)
        self._order = np.arange(network.sizes[1])
        super().__init__(network, optimizer, layers, by_part(self._layers))

    def true_moments(self) -> list[Stacks]:
        betas = np.array([[BETA1], [BETA2]], np.float32)
        return by_part(
            parts[MEANS:PULLS] * (rows[_DECAY_MEAN:_DECAY_RATIO] / betas)[:, None, :, None]
            for parts, rows in zip(self._layers, self._layer_rows, strict=True)
        )

    def learn(self, examples: ExampleTable, picks: Array, supervisor: Supervisor | None = None) -> Array:
        if supervisor or any(self._constraints):
            return super().learn(examples, picks, supervisor)
        # A dead unit has no momentum, and the kernel skips each vector that has none. So the active units go first.
        self._order = self._order[np.argsort(-self._layers[0][SQUARES, 0, -1, self._order], kind="stable")]
        self._reorder_first_units(self._order)
        outputs = super().learn(examples, picks)
        self._reorder_first_units(np.argsort(self._order))
        return outputs

    def _reorder_first_units(self, order: Array) -> None:
        for view in self._layers[0], self._layers[1].swapaxes(2, 3)[..., :-1], self._layer_rows[1][:, :-1]:
            view[:] = view.take(order, axis=-1)

    def _take_steps(self, *arrays: Array) -> None:
        state = self._memory, self._by_row, EAGER_STEPS - self.steps_taken
        _learn(self._layout.arguments, state, self._rule(), *arrays)
