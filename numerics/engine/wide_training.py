"""Training of one wide network, an example at a time, touching only the rows whose input is not zero.

Each row of weights is followed by its rows of first and second moments. `by_row` holds what each row shares: the moves
that are postponed, as `wide_passes` explains; β₁, β₂ and β₁/√β₂ to the power of the steps since it had a gradient, by
which its moments are out of date; and its pull and bound.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..perceptrons import LANES, Architecture, Array, ExampleTable, Layers
from .compiling import helper, kernel
from .formulas import clamp
from .learners import (
    BETA1,
    BETA2,
    CONTRIBUTION,
    EPSILON,
    VALUE,
    Constraints,
    Learners,
    OptimizerSettings,
    Singles,
    Supervisor,
    round_up,
)
from .simd import (
    absolute,
    aligned_zeros,
    flush_denormals,
    lanes,
    prefetch,
    restore_float_mode,
    singles,
    sqrt,
    sum_lanes,
)
from .wide_passes import KEEP, SUM_A, SUM_B, WideLayout, apply_postponed, backpropagate, row_of, workspace

EAGER_STEPS = 1000
"""Over Adam's first steps its correction of √v changes quickly, so there no move waits for more than one step."""
_PARTS = 3
_DECAY_MEAN, _DECAY_SQUARE, _DECAY_RATIO, _PULL, _BOUND, _COLUMNS = range(SUM_B + 1, SUM_B + 7)
_RATIO = BETA1 / math.sqrt(BETA2)


@helper
def _take_gradient(layer: Any, memory: Any, by_row: Any, work: Any, adam: bool, lr: float) -> None:
    """Put a layer's gradient into Adam's moments, or take SGD's step."""
    values, deltas, listed = work
    below, above, vectors = layer.below, lanes(deltas + layer.above), layer.vectors
    for entry in range(1, listed[below] + 1):
        index = listed[below + entry]
        value, row, own = values[below + index], row_of(memory, layer, index), by_row[:, layer.first_row + index]
        if adam:
            means, squares = row + vectors, row + 2 * vectors
            decay_mean, decay_square = own[_DECAY_MEAN], own[_DECAY_SQUARE]
            for i in range(vectors):
                slope = value * above[i]
                means[i] = decay_mean * means[i] + (1 - BETA1) * slope
                squares[i] = decay_square * squares[i] + (1 - BETA2) * slope * slope
            own[_DECAY_MEAN] = own[_DECAY_SQUARE] = own[_DECAY_RATIO] = 1
        else:
            for i in range(vectors):
                row[i] -= (lr * value) * above[i]


@helper
def _postpone_step(by_row: Any, keep: float, rate: float, correction: float) -> None:
    """Add one step to every row's postponed moves."""
    count, step = by_row.shape[1] // LANES, np.float32(rate) / np.float32(correction)
    for i in range(count):
        own = lanes(by_row) + i
        mean, ratio = own[_DECAY_MEAN * count], own[_DECAY_RATIO * count]
        own[KEEP * count] *= keep
        own[SUM_A * count] = keep * own[SUM_A * count] + rate * mean
        own[SUM_B * count] = keep * own[SUM_B * count] + step * ratio
        own[_DECAY_MEAN * count] = BETA1 * mean
        own[_DECAY_SQUARE * count] *= BETA2
        own[_DECAY_RATIO * count] = _RATIO * ratio


@helper
def _step_every_row(layer: Any, memory: Any, by_row: Any, work: Any, adam: bool, sizes: Any, anchors: Any) -> None:
    """A layer's step under `Constraints`. A pull gives every weight a gradient, so nothing can be postponed."""
    (keep, rate, correction), (values, deltas, _) = sizes, work
    above, vectors = lanes(deltas + layer.above), layer.vectors
    for index in range(layer.inputs + 1):
        value, row, own = values[layer.below + index], row_of(memory, layer, index), by_row[:, layer.first_row + index]
        means, squares, target = (
            row + vectors,
            row + 2 * vectors,
            lanes(anchors) + layer.start // _PARTS + index * vectors,
        )
        pull, bound = own[_PULL], own[_BOUND]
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
def _record_units(layers: Any, memory: Any, by_row: Any, work: Any, record: Any) -> None:
    """Record the hidden units. One that is not listed is 0, and so is its contribution."""
    (values, _, listed), first = work, 0
    for layer in layers[1:]:
        vectors = layer.vectors
        for entry in range(1, listed[layer.below]):
            index = listed[layer.below + entry]
            apply_postponed(memory, layer, index, by_row)
            value, row = values[layer.below + index], row_of(memory, layer, index)
            total = absolute(row[vectors - 1]) * (vectors % 2)
            for i in range(0, vectors - 1, 2):
                total += absolute(row[i]) + absolute(row[i + 1])
            record[VALUE, first + index, 0] = value
            record[CONTRIBUTION, first + index, 0] = abs(value) * sum_lanes(total) * (1 / layer.units)
        first += layer.inputs


@kernel
def _learn(
    network: Any, state: Any, rule: Any, inputs: Any, targets: Any, picks: Any, rates: Any, outputs: Any, record: Any
) -> None:
    """Take a step on one of the `picks` for each row of the schedule `rates`, and leave no move postponed.

    `state` has the matrices, `by_row`, and the targets of the pulls, which are empty without constraints. `rule` says
    whether this is Adam, what weight decay keeps, and how many steps are still eager.
    """
    mode = flush_denormals()
    (memory, by_row, anchors), (adam, keep, eager) = state, rule
    layers, work, constrained = network[0], workspace(network[2], 0), len(anchors) > 0
    postponed = by_row if (adam or keep != 1) and not constrained else by_row[:0]
    for step in range(len(rates)):
        following = singles(inputs[picks[min(step + 1, len(picks) - 1), 0]])
        for i in range(0, inputs.shape[1], 2 * LANES):
            prefetch(following + i)
        backpropagate(network, memory, postponed, 0, inputs[picks[step, 0]], targets[picks[step, 0]], 1.0)
        for i in range(outputs.shape[1]):
            outputs[step, i, 0] = work[0][layers[-1].above + i]
        rate, correction = rates[step, 0], rates[step, 1] if adam else 1.0
        for layer in layers:
            if constrained:
                _step_every_row(layer, memory, by_row, work, adam, (keep, rate, correction), anchors)
            else:
                # SGD's step is taken now and decays with the rest, so it is enlarged to make up for that.
                _take_gradient(layer, memory, by_row, work, adam, rate / keep)
        if len(postponed):
            _postpone_step(by_row, keep, rate * adam, correction)
        if len(record):
            _record_units(layers, memory, by_row, work, record[step])
        if len(postponed) and ((adam and step < eager) or step == len(rates) - 1):
            for layer in layers:
                for index in range(layer.inputs + 1):
                    apply_postponed(memory, layer, index, by_row)
    restore_float_mode(mode)


class WideLearner(Learners):
    """One network."""

    lanes = 1

    def __init__(self, network: Architecture, optimizer: OptimizerSettings, layers: Layers) -> None:
        self._layout = WideLayout(network, _PARTS, 1)
        self._memory, self._parts = self._layout.allocate()
        self._by_row, self._anchors = aligned_zeros(_COLUMNS, round_up(self._layout.rows, LANES)), aligned_zeros(0)
        self._by_row[KEEP] = 1
        self._layer_rows = np.split(self._by_row[:, : self._layout.rows], self._layout.layers["first_row"][1:], axis=1)
        self._order = np.arange(network.sizes[1])
        weights, moments = [parts[0] for parts in self._parts], [parts[1:] for parts in self._parts]
        super().__init__(network, optimizer, layers, weights, moments)

    def true_moments(self) -> Layers:
        betas = np.array([[BETA1], [BETA2]], np.float32)
        factors = (rows[_DECAY_MEAN:_DECAY_RATIO] / betas for rows in self._layer_rows)
        return [moments * each[:, None, :, None] for moments, each in zip(self.moments, factors, strict=True)]

    def settle_moments(self) -> None:
        for view, moments in zip(self.moments, self.true_moments(), strict=True):
            view[:] = moments
        self._by_row[_DECAY_MEAN:_PULL] = [[BETA1], [BETA2], [_RATIO]]

    def learn(self, examples: ExampleTable, picks: NDArray[np.int64], supervisor: Supervisor | None = None) -> Singles:
        if supervisor or len(self._anchors):
            return super().learn(examples, picks, supervisor)
        # A dead unit has no momentum, and the kernel skips each vector that has none. So the active units go first.
        self._order = self._order[np.argsort(-self.moments[0][1, 0, -1, self._order], kind="stable")]
        self._reorder_first_units(self._order)
        outputs = super().learn(examples, picks)
        self._reorder_first_units(np.argsort(self._order))
        return outputs

    def _reorder_first_units(self, order: Array) -> None:
        for view in self._parts[0], self._parts[1].swapaxes(2, 3)[..., :-1], self._layer_rows[1][:, :-1]:
            view[:] = view.take(order, axis=-1)

    def _constrain(self, constraints: Constraints) -> None:
        self._anchors, views = WideLayout(self.network, 1, 0).allocate()
        for rows, view, pulls, bounds, targets in zip(self._layer_rows, views, *constraints, strict=True):
            rows[_PULL], rows[_BOUND], view[:] = pulls, bounds, targets
        self.settle_moments()

    def _take_steps(self, *arrays: Array) -> None:
        rule = self.optimizer.adam, self.optimizer.keep, EAGER_STEPS - self.steps_taken
        _learn(self._layout.arguments, (self._memory, self._by_row, self._anchors), rule, *arrays)
