"""Training and rollouts of narrow networks: eight side by side in the lanes, and four examples at a time in a quad.

A group is eight networks, or eight rollouts of one. Each part of its `state` holds a vector for each parameter, layer
after layer. `values` holds a quad for each unit: the inputs, each layer's bias input after its units, the outputs, and
then the targets. `deltas` matches `values`. It holds each unit's slope after the forward pass, and the loss's gradient
by its pre-activation after the backward pass.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from ..perceptrons import LANES, Architecture, Array, ExampleTable, Layers, flatten, in_stacks
from ..quantities import Floats
from .compiling import helper, inlined, kernel
from .formulas import RELU, activate, add_with_remainder, apply_loss, step_optimizer
from .learners import CONTRIBUTION, PARTS, VALUE, Learners, OptimizerSettings, RolloutPlan, by_part, for_kernels
from .simd import absolute, at_least, flush_denormals, if_positive, nonzero_bits, restore_float_mode, sum_examples
from .vectors import QUAD, aligned_zeros, lanes, quads, singles

_CACHED_PARAMETERS = 2**13
"""Networks take each step of their rollouts together, until they have this many parameters."""


@inlined
def _load(values: Any, table: Any, picks: Any) -> None:
    """Fill quads with the table's rows `picks`, of shape (up to four examples, lanes). Other lanes repeat the first."""
    for example in range(len(picks)):
        row = table[picks[example, 0]]
        for i in range(len(row)):
            lanes(values + i)[example] = row[i]
        for lane in range(1, picks.shape[1]):
            row = table[picks[example, lane]]
            for i in range(len(row)):
                singles(values + i)[example * LANES + lane] = row[i]


@helper
def _forward(sizes: Any, codes: Any, weights: Any, values: Any, deltas: Any, want_losses: bool) -> Any:
    """Run the quad of examples up to the loss's gradient by the outputs, and return their losses."""
    activation, loss = codes
    for layer in range(1, len(sizes)):
        below, fan_in, width, hidden = values, sizes[layer - 1] + 1, sizes[layer], layer < len(sizes) - 1
        values += fan_in
        deltas += fan_in
        for unit in range(width):
            total = weights[unit] * below[0]
            for i in range(1, fan_in):
                total += weights[i * width + unit] * below[i]
            values[unit] = at_least(total, 0.0) if hidden and activation == RELU else total
        if hidden and activation != RELU:
            activate(activation, values, deltas, width)
        weights += fan_in * width
    return apply_loss(loss, values, values + sizes[-1], deltas, sizes[-1], want_losses)


@inlined
def _backward(sizes: Any, activation: int, weights: Any, sums: Any, values: Any, deltas: Any) -> None:
    """Add the quad's gradient to `sums`. The pointers start past the last weight, and at the outputs."""
    start = 0
    for layer in range(len(sizes) - 2, -1, -1):
        above, fan_in, width = deltas, sizes[layer] + 1, sizes[layer + 1]
        values, deltas = values + -fan_in, deltas + -fan_in
        start -= fan_in * width
        for i in range(fan_in):
            value, row = values[i], start + i * width
            if layer == 0 or i == fan_in - 1:
                for unit in range(width):
                    sums[row + unit] += sum_examples(value * above[unit])
            elif activation == RELU and nonzero_bits(value) == 0:
                deltas[i] = 0.0
            else:
                total = weights[row] * above[0]
                sums[row] += sum_examples(value * above[0])
                for unit in range(1, width):
                    delta = above[unit]
                    total += weights[row + unit] * delta
                    sums[row + unit] += sum_examples(value * delta)
                deltas[i] = if_positive(value, total, 0.0) if activation == RELU else total * deltas[i]


@helper
def _record_units(sizes: Any, weights: Any, values: Any, record: Any, hidden_units: int) -> None:
    """Record the hidden units on the quad's first example."""
    for layer in range(1, len(sizes) - 1):
        weights += (sizes[layer - 1] + 1) * sizes[layer]
        values += sizes[layer - 1] + 1
        width = sizes[layer + 1]
        for unit in range(sizes[layer]):
            value, total = lanes(values + unit)[0], absolute(weights[unit * width])
            for i in range(1, width):
                total += absolute(weights[unit * width + i])
            record[VALUE * hidden_units + unit] = value
            record[CONTRIBUTION * hidden_units + unit] = absolute(value) * total / width
        record += sizes[layer]


@kernel
def descend(
    groups: Any, rule: Any, size: int, inputs: Any, targets: Any, picks: Any, rates: Any, outputs: Any, record: Any
) -> None:
    """Take a step with every group for each row of the schedule `rates`, on the next batch of `size` of the `picks`.

    Training follows the `rule` of `step_optimizer`, and rollouts take plain SGD's steps. Only training has `outputs`,
    which are stored before each step. The `record` after it is stored unless it is empty.
    """
    mode = flush_denormals()
    sizes, codes, state, scratch, end = groups
    values, deltas, count, width = quads(scratch[0]), quads(scratch[1]), state.shape[2], sizes[-1]
    is_training = len(outputs) > 0
    for step in range(len(rates)):
        scale, last = 1.0 if is_training else -rates[step, 0], (step + 1) * size
        for first in range(step * size, last, QUAD):
            rows = picks[first : min(first + QUAD, last)]
            _load(values, inputs, rows)
            _load(values + end + width, targets, rows)
            # The inputs have no deltas, so that room holds each example's factor.
            for example in range(QUAD):
                lanes(deltas)[example] = scale / size if example < len(rows) else 0.0
            for group in state:
                _forward(sizes, codes, lanes(group), values, deltas, False)
                for i in range(width):
                    deltas[end + i] *= deltas[0]
                    for example in range(len(rows) * is_training):
                        lanes(outputs[first + example])[i] = lanes(values + end + i)[example]
                _backward(sizes, codes[0], lanes(group) + count, lanes(group) + 2 * count, values + end, deltas + end)
        for group in state:
            weights, changes = lanes(group), lanes(group) + count
            if is_training:
                step_optimizer(weights, count, rule, rates[step])
            else:
                for i in range(count):
                    weights[i], changes[i] = add_with_remainder(weights[i], changes[i])
        if len(record):
            _record_units(sizes, lanes(state), values, lanes(record[step]), record.shape[2])
    restore_float_mode(mode)


@kernel
def add_losses(groups: Any, inputs: Any, targets: Any, picks: Any, shares: Any, totals: Any) -> None:
    """Add the loss of each of the `picks`, times its share, to the float64 total of each group and lane."""
    mode = flush_denormals()
    sizes, codes, state, scratch, end = groups
    values, deltas = quads(scratch[0]), quads(scratch[1])
    for first in range(0, len(picks), QUAD):
        rows = picks[first : first + QUAD]
        _load(values, inputs, rows)
        _load(values + end + sizes[-1], targets, rows)
        for group in range(len(state)):
            deltas[0] = _forward(sizes, codes, lanes(state[group]), values, deltas, True)
            for example in range(len(rows)):
                for lane in range(LANES):
                    totals[group, lane] += shares[first + example] * singles(deltas)[example * LANES + lane]
    restore_float_mode(mode)


def _groups(network: Architecture, state: Array) -> tuple[Any, ...]:
    """The kernels' first argument, for a `state` of shape (groups, parts, parameters, lanes)."""
    ends = np.cumsum(np.add(network.sizes[:-1], 1))
    scratch = aligned_zeros(2, ends[-1] + 2 * network.sizes[-1], QUAD * LANES)
    scratch[0, ends - 1] = np.array(network.bias_inputs)[:, None]
    return np.array(network.sizes, np.int64), network.codes, state, scratch, int(ends[-1])


class NarrowLearners(Learners):
    """Up to eight networks."""

    lanes = LANES

    def __init__(
        self, network: Architecture, optimizer: OptimizerSettings, layers: Layers, batch_size: int = 1
    ) -> None:
        state = aligned_zeros(1, len(PARTS), network.parameter_count, LANES)
        self._groups, self.batch_size = _groups(network, state), batch_size
        flat = np.split(state[0].swapaxes(1, 2), np.cumsum(list(map(math.prod, network.shapes)))[:-1], axis=2)
        parts = by_part(
            each.reshape(-1, LANES, *layer.shape[1:])[:, : len(layer)] for each, layer in zip(flat, layers, strict=True)
        )
        super().__init__(network, optimizer, layers, parts)

    def _take_steps(self, *arrays: Array) -> None:
        descend(self._groups, self._rule(), self.batch_size, *arrays)


def narrow_rollouts(network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan) -> Floats:
    """See `rollout_losses`. Each group holds eight rollouts of one network."""
    table, (rollouts, steps, batch_size) = list(map(for_kernels, examples)), plan.batches.shape
    rates = np.full((steps, 1), plan.lr, np.float64)
    everything = np.arange(len(plan.shares), dtype=np.int64)[:, None]
    unwanted = aligned_zeros(0, 0, LANES), aligned_zeros(0, 0, 0, LANES)
    losses = np.empty((len(layers[0]), rollouts, 1 + len(plan.steps)))
    together = 1 + _CACHED_PARAMETERS // network.parameter_count
    for members, shape, start in in_stacks(network, layers, together, examples):
        state, initial = aligned_zeros(len(members), 2, shape.parameter_count, LANES), np.zeros((len(members), LANES))
        state[:, 0] = flatten(start)[:, :, None]  # The weights come first.
        groups, first_state = _groups(shape, state), state.copy()
        add_losses(groups, *table, everything, plan.shares, initial)
        losses[members, :, 0] = initial[:, :1]
        for first in range(0, rollouts, LANES):
            state[:], batches = first_state, plan.batches[first : first + LANES]
            picks = for_kernels(batches.reshape(len(batches), -1).T, np.int64)
            totals = np.zeros((len(plan.steps), len(members), LANES))
            for total, (begin, end) in zip(totals, pairwise((0, *plan.steps)), strict=True):
                stage = picks[begin * batch_size :], rates[begin:end]
                descend(groups, (False, 1.0, False, False, False), batch_size, *table, *stage, *unwanted)
                add_losses(groups, *table, everything, plan.shares, total)
            losses[members, first : first + LANES, 1:] = totals.transpose(1, 2, 0)[:, : len(batches)]
    return losses
