"""Training on mini-batches, with the weights laid out as torch's are, so that any remedy can change them in place.

It leaves the kernels in each step, once the gradient is known. Each of the `PARTS` of a network's `state` holds layer
after layer: the matrix, with a row for each unit, and then the biases. For each example, `scratch` holds every layer's
inputs and then the outputs, their slopes, and the loss's gradient by their pre-activations. For each layer, `layers`
has its numbers of inputs and units, its start in a part, where its inputs and its units lie in `scratch`, and the
quads in a row.

A row is read in whole quads, which run on into the next row. That does no harm, since the inputs are padded with zeros.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..perceptrons import LANES, Architecture, Array, Layers, as_states, round_up
from .compiling import helper, inlined, kernel
from .formulas import RELU, activate, output_deltas, step_optimizer
from .learners import GRADIENT, PARTS, WEIGHTS, Learners, OptimizerSettings
from .simd import at_least, flush_denormals, if_positive, restore_float_mode, sum_lanes
from .vectors import QUAD, aligned_zeros, lanes, quads, singles

_SPAN = QUAD * LANES
OF_WEIGHTS = {
    "contribution": (WEIGHTS, np.s_[2::2], 1),
    "outgoing": (WEIGHTS, np.s_[2::2], 1),
    "incoming": (WEIGHTS, np.s_[:-2:2], 2),
    "gradient": (GRADIENT, np.s_[:-2:2], 2),
}
"""The statistics that follow a batch's values in a record, of which the other kernels have only the first. Each is from
the mean size along an axis of some of a part's tensors."""


@helper
def _forward(layers: Any, activation: int, weights: Any, values: Any, slopes: Any) -> None:
    for inputs, units, start, below, above, count in layers:
        for example in range(len(values) if start else 0):
            own, slope = quads(values[example, below:]), quads(slopes[example, below:])
            if activation == RELU:
                for i in range(count):
                    own[i], slope[i] = at_least(own[i], 0.0), if_positive(own[i], 1.0, 0.0)
            else:
                activate(activation, own, slope, count)
                quads(singles(own) + inputs)[0] = 0.0
        for unit in range(units):
            row = quads(weights + start + unit * inputs)
            bias = weights[start + units * inputs + unit]
            for example in range(len(values)):
                own = quads(singles(values[example]) + below)
                total = row[0] * own[0]
                for i in range(1, count):
                    total += row[i] * own[i]
                values[example, above + unit] = sum_lanes(total) + bias


@inlined
def _add_rows(total: Any, factors: Any, rows: Any, stride: int, count: int) -> None:
    """To `count` quads, add each of some rows, which lie `stride` apart, times its factor."""
    for place, factor in enumerate(factors):
        for i in range(count if factor else 0):
            quads(total)[i] += factor * quads(rows + place * stride)[i]


@helper
def _backward(layers: Any, weights: Any, sums: Any, values: Any, slopes: Any, deltas: Any) -> None:
    """Add the gradient to `sums`. Those may be the weights, since a row is changed only after its last use."""
    for inputs, units, start, below, above, count in layers[::-1]:
        for example in range(len(values) if start else 0):
            own = singles(deltas[example]) + below
            for i in range(count):
                quads(own)[i] = 0.0
            _add_rows(own, deltas[example, above : above + units], weights + start, inputs, count)
            for i in range(inputs):
                own[i] *= slopes[example, below + i]
        for unit in range(units):
            factors = deltas[:, above + unit]
            _add_rows(sums + start + unit * inputs, factors, singles(values) + below, values.shape[1], count)
            for factor in factors:
                sums[start + units * inputs + unit] += factor


@kernel
def _add_gradients(networks: Any, part: int, scale: float, inputs: Any, targets: Any, picks: Any, outputs: Any) -> None:
    """To a part of each network, add `scale` times the gradient on its column of the `picks`, or on their only one."""
    mode, (layers, (activation, loss), state, scratch, scores) = flush_denormals(), networks
    end = layers[-1, -2]
    for member, work in enumerate(scratch):
        rows, weights = picks[:, member % picks.shape[1]], singles(state[member, WEIGHTS])
        for example, row in enumerate(rows):
            for i in range(inputs.shape[1]):
                work[0, example, i] = inputs[row, i]
        _forward(layers, activation, weights, work[0], work[1])
        for example, row in enumerate(rows):
            own = work[:, example, end:]
            for i in range(targets.shape[1]):
                outputs[example, i, member] = own[0, i]
            output_deltas(loss, own[0], targets[row], own[2], scale / len(rows), scores)
        _backward(layers, weights, singles(state[member, part]), work[0], work[1], work[2])
    restore_float_mode(mode)


@kernel
def _step(state: Any, rule: Any, sizes: Any) -> None:
    mode = flush_denormals()
    for parts in state:
        step_optimizer(lanes(parts), state.shape[2] // LANES, rule, sizes)
    restore_float_mode(mode)


class StepwiseLearners(Learners):
    """Any number of networks with usual biases. Of the statistics `OF_WEIGHTS`, they record those that are `wanted`."""

    before_step: Callable[[], None] | None = None
    """Called when the `gradients` are ready. They are known only with this, or if that statistic is wanted."""

    def __init__(
        self,
        network: Architecture,
        optimizer: OptimizerSettings,
        layers: Layers,
        batch_size: int,
        wanted: Collection[str] = (),
    ) -> None:
        self.batch_size, self._wanted = batch_size, wanted
        self.lanes, self.recorded_rows = len(layers[0]), batch_size + len(OF_WEIGHTS)
        self._state = aligned_zeros(self.lanes, len(PARTS), round_up(network.parameter_count + _SPAN, LANES))
        parts, sizes = [as_states(network, part) for part in self._state.swapaxes(0, 1)], network.sizes
        super().__init__(network, optimizer, layers, parts)
        self.gradients = parts[GRADIENT]
        counts = -(-np.array(sizes) // _SPAN)
        starts, places = np.cumsum([0, *map(math.prod, network.shapes)]), _SPAN * np.cumsum([0, *counts + 1])
        table = np.column_stack([sizes[:-1], sizes[1:], starts[:-1], places[:-2], places[1:-1], counts[:-1]])
        scratch = aligned_zeros(self.lanes, 3, batch_size, places[-1])
        self._networks = table, network.codes, self._state, scratch, aligned_zeros(3, sizes[-1], LANES)
        self._values = scratch[:, 0]
        self._hidden = np.hstack([below + np.arange(inputs) for inputs, below in table[1:, [0, 3]]])

    def _take_steps(self, *arrays: Array) -> None:
        (inputs, targets, picks, schedule, outputs, record), size = arrays, self.batch_size
        rule = self._rule(clears := not (self.before_step or "gradient" in self._wanted))
        # Plain SGD adds its step straight to the weights, which saves two passes over them.
        is_plain = rule == (False, 1, False, False, True)
        for step, rates in enumerate(schedule):
            batch = inputs, targets, picks[step * size : (step + 1) * size], outputs[step * size :]
            if is_plain:
                _add_gradients(self._networks, WEIGHTS, -rates[0], *batch)
            else:
                if not clears:
                    self._state[:, GRADIENT] = 0
                _add_gradients(self._networks, GRADIENT, 1.0, *batch)
                if self.before_step:
                    self.before_step()
                _step(self._state, rule, rates)
            if len(record):
                self._record(record[step].swapaxes(1, 2))

    def _record(self, rows: Array) -> None:
        """Fill the rows of a step, each of which is (networks, hidden units)."""
        values = rows[: self.batch_size]
        values[:] = self._values.take(self._hidden, axis=2).swapaxes(0, 1)
        for row, (name, (part, matrices, axis)) in zip(rows[self.batch_size :], OF_WEIGHTS.items(), strict=True):
            if name in self._wanted:
                row[:] = np.hstack([np.abs(each).mean(axis) for each in [*self._parts[part].values()][matrices]])
        if "contribution" in self._wanted:
            rows[self.batch_size] *= np.abs(values).mean(axis=0)
