"""Rollouts of wide networks: the SGD steps, and then the full-data losses.

The losses are found a tile of 64 examples at a time, with the examples in the lanes. The first layer's initial
pre-activations are kept, and only their change is added. Steps on examples b with deltas δ change a unit's
pre-activation on x by Σ δ_b·⟨x_b, x⟩, where the inner products are shared by all networks and a ReLU's δ_b is mostly
zero. After many steps it is cheaper to multiply x by the change of the weights.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from ..perceptrons import LANES, Architecture, ExampleTable, Layers, are_living, in_stacks, round_up, without_dead_units
from ..quantities import Floats
from .compiling import helper, kernel
from .formulas import RELU, activate, apply_loss, binary_floor
from .learners import RolloutPlan, Singles, for_kernels
from .simd import at_least, flush_denormals, list_nonzero, nonzero_bits, restore_float_mode
from .vectors import QUAD, TILE, aligned_zeros, integers, lanes, quads, singles, tiles
from .wide import WideLayout, add_gradient, backpropagate, row_of, workspace

_QUADS = TILE // (QUAD * LANES)
"""In one tile."""
_GROUP_VALUES = 2**25
"""Networks share inner products in groups that hold about this many values."""
_LEAST_DENSITY = 0.5
"""For inputs above this, multiplying by the zeros too, in blocks, is faster than skipping them."""
_ROUNDING_OFFSETS = ((np.arange(1, 1022) * (5**0.5 - 1) / 2 % 1 - 0.5) * 2.0**-23).astype(np.float32)
"""Spread evenly over the numbers that round to 1. Scaled to each weight and added to its change, they make a change
too small to register round up as often as its size warrants, where it would otherwise always be lost."""


@kernel
def _descend(network: Any, memory: Any, examples: Any, batches: Any, steps: Any, lr: float, first_deltas: Any) -> None:
    """Take SGD's steps in the range `steps`. Each draw's δ fills a column of `first_deltas`, while they last."""
    mode = flush_denormals()
    layers, scratch, size, (inputs, targets) = network[0], network[2], batches.shape[1], examples
    for step in range(*steps):
        for example, row in enumerate(batches[step]):
            backpropagate(network, memory, first_deltas[:0], example, inputs[row], targets[row], -lr / size)
            draw = step * size + example
            for unit in range(len(first_deltas) if draw < first_deltas.shape[1] else 0):
                first_deltas[unit, draw] = scratch[example, 1, layers[0].above + unit]
        for layer in layers:
            for example in range(size):
                add_gradient(layer, memory, workspace(scratch, example), 1.0, True)
    restore_float_mode(mode)


@helper
def _add_in_blocks(results: Any, rows: int, factors: Any, strides: Any, basis: Any, entries: Any, count: int) -> None:
    """Add Σ factor(row, entry)·basis[entry] to each of the `rows` of the results, for `count` listed entries.

    The results and the basis hold tiles. The factor of a row and an entry lies at row·strides[0] + entry·strides[1].
    Rows go two at a time, so that each value loaded is used twice while the sums stay in registers.
    """
    by_row, by_entry = strides
    for first in range(0, rows, 2):
        second = min(first + 1, rows - 1)  # An odd last row is found twice.
        for part in range(_QUADS):
            one, other = quads(results + first)[part], quads(results + second)[part]
            for position in range(count):
                value, column = quads(basis + entries[position])[part], factors + entries[position] * by_entry
                one += column[first * by_row] * value
                other += column[second * by_row] * value
            quads(results + first)[part], quads(results + second)[part] = one, other


@helper
def _combine(results: Any, rows: int, factors: Any, length: int, dense: bool, basis: Any, entries: Any) -> None:
    """Add to each of the `rows` of the results the combination of `length` tiles that its row of the factors gives.

    Unless the factors are `dense`, their zeros are skipped. That changes no digit.
    """
    if dense:
        for entry in range(length):
            entries[entry] = entry
        _add_in_blocks(results, rows, singles(factors), (factors.strides[0] // 4, 1), basis, entries, length)
        return
    for row in range(rows):
        total, own = results[row], singles(factors[row])
        for entry in range(list_nonzero(lanes(own), (length + LANES - 1) // LANES, entries)):
            total += own[entries[entry]] * basis[entries[entry]]
        results[row] = total


@helper
def _pass_tile(layers: Any, activation: int, weights: Any, above: Any, below: Any, living: Any) -> None:
    """Replace a tile's first pre-activations, `above`, by its outputs."""
    for layer in layers[1:]:
        matrix, stride, count = singles(row_of(weights, layer, 0)), layer.vectors * LANES, 0
        for unit in range(layer.inputs):
            below[unit] = at_least(above[unit], 0.0) if activation == RELU else above[unit]
            living[count] = unit
            count += activation != RELU or nonzero_bits(below[unit]) != 0
        if activation != RELU:
            activate(activation, quads(below), quads(above), count * _QUADS)
        for unit in range(layer.units):
            above[unit] = layer.bias_input * matrix[layer.inputs * stride + unit]
        _add_in_blocks(above, layer.units, matrix, (1, stride), below, living, count)


@kernel
def _add_losses(group: Any, data: Any, draws: Any, drawn: Any, totals: Any) -> None:
    """Add to `totals` the loss of each of a group's networks at each horizon of a rollout, which is so many `draws` in.

    `drawn` has the inputs of the first draws. While those last, a network's `changes` has each first-layer unit's δ on
    each draw. Later it has the change of each unit's weights. The other layers are read from its `weights`.
    """
    mode = flush_denormals()
    networks, (activation, loss), initial, changes, weights, work = group
    inputs, targets, shares, dense_inputs = data
    above, below, products, entries = tiles(work[0]), tiles(work[1]), tiles(work[2]), integers(work[3])
    for tile in range(len(targets)):
        for draw in range(len(drawn)):
            products[draw] = 0.0
        _combine(products, len(drawn), drawn, inputs.shape[1], dense_inputs, tiles(inputs[tile]), entries)
        for network, layers in enumerate(networks):
            start, units = tiles(initial[network, tile]), layers[0].units
            for horizon, count in enumerate(draws):
                # A pre-activation's changes are summed apart from it, from an offset that makes its rounding unbiased.
                for unit in range(units):
                    above[unit] = binary_floor(start[unit]) * tiles(_ROUNDING_OFFSETS)[0]
                brief = count <= len(drawn)
                basis, length = (products, count) if brief else (tiles(inputs[tile]), inputs.shape[1])
                dense = activation != RELU or not brief
                _combine(above, units, changes[network, horizon], length, dense, basis, entries)
                for unit in range(units):
                    above[unit] += start[unit]
                _pass_tile(layers, activation, weights[network, horizon], above, below, entries)
                below[0] = apply_loss(loss, above, tiles(targets[tile]), below, targets.shape[1], True)
                total = 0.0
                for i, share in enumerate(shares[tile * TILE : (tile + 1) * TILE]):
                    total += share * singles(below)[i]
                totals[network, horizon] += total
    restore_float_mode(mode)


def _tiled(columns: Singles) -> Singles:
    """(examples, columns) as (tiles, columns, TILE)."""
    tiled = aligned_zeros(round_up(len(columns), TILE) // TILE, columns.shape[1], TILE)
    for tile, start in zip(tiled, range(0, len(columns), TILE), strict=True):
        tile[:, : len(columns) - start] = columns[start : start + TILE].T
    return tiled


class _Member:
    """One network, without its first layer's dead ReLUs, that starts each rollout from the same weights."""

    def __init__(self, network: Architecture, layers: Layers, inputs: Singles, batch_size: int, room: Singles) -> None:
        """The first layer's pre-activations on the tiled `inputs` are stored in `room`, for as many tiles as it has."""
        initial = layers[0][0].T.astype(np.float32) @ inputs
        if network.activation == "relu":
            living = are_living(initial.max(axis=0).max(axis=1))
            [(_, network, layers)] = without_dead_units(network, layers, living[None])
            initial = initial[:, living]
        self._width, self.layout = network.sizes[1], WideLayout(network, batch_size)
        room[:, : self._width] = initial[: len(room)]
        self._memory, views = self.layout.allocate(2)
        for view, layer in zip(views, layers, strict=True):
            view[0] = layer
        for weights, remainders in views[1:]:
            # Beneath a power of two the numbers lie closer, so there an offset alone could change the weight.
            fractions, exponents = np.frexp(weights)
            offsets = np.resize(_ROUNDING_OFFSETS, weights.shape) * (abs(fractions) > 0.5)
            remainders[:] = np.ldexp(offsets, exponents - 1)
        self._first, self._first_start, self._start = views[0][:, 0], views[0][0, 0].copy(), self._memory.copy()
        self.weights = self._memory[: len(self._memory) // 2]

    def roll_out(self, examples: Any, batches: Any, steps: Any, lr: float, brief: int, room: Any) -> None:
        """Fill this network's `changes` and `weights`, which are its `room`. The first `brief` draws keep their δ."""
        self._memory[:], deltas = self._start, np.empty((self._width, brief), np.float32)
        for (begin, end), changes, weights in zip(pairwise((0, *steps)), *room, strict=False):
            _descend(self.layout.arguments, self._memory, examples, batches, (begin, end), lr, deltas)
            draws, (first, remainders) = batches[:end].size, self._first
            change = deltas[:, :draws] if draws <= brief else (first - self._first_start + remainders).T
            changes[: self._width, : change.shape[1]], weights[: len(self.weights)] = change, self.weights


def _group_losses(network: Architecture, layers: Layers, examples: Any, plan: RolloutPlan, data: Any) -> Floats:
    """The losses of networks that go through each rollout together, to share its inner products."""
    (features, width), count, batch_size = network.shapes[0], len(layers[0]), plan.batches.shape[2]
    draws = np.multiply(plan.steps, batch_size)
    # The deltas serve where they take fewer multiplications, with each network's share of the inner products counted.
    brief = draws[draws * (features * examples.density / plan.networks + width) < features * width].max(initial=0)
    drawn, initial = aligned_zeros(brief, round_up(features, LANES)), aligned_zeros(count, len(data[1]), width, TILE)
    members = [_Member(network, own, data[0], batch_size, initial[i]) for [i], _, own in in_stacks(network, layers, 1)]
    changes = aligned_zeros(count, len(draws), width, drawn.shape[1])
    weights = aligned_zeros(count, len(draws), max(len(member.weights) for member in members))
    layouts = np.array([member.layout.layers for member in members])
    group = layouts, network.codes, initial, changes, weights, aligned_zeros(4, max(network.sizes) + 1, TILE)

    def losses(batches: Any, steps: tuple[int, ...]) -> Floats:
        for member, *room in zip(members, changes, weights, strict=True):
            member.roll_out(examples, batches, steps, float(plan.lr), brief, room)
        picks, totals = batches.ravel()[:brief], np.zeros((count, len(steps)))
        drawn[: len(picks), :features] = network.with_bias_input(examples.inputs[picks], np.float32)
        _add_losses(group, data, np.array(steps, np.int64) * batch_size, drawn[: len(picks)], totals)
        return totals

    rollouts = for_kernels(plan.batches, np.int64)
    # The initial losses come from the same arithmetic as the later ones, so that standing still gains exactly nothing.
    before = losses(rollouts[0, :0], (0,))
    return np.stack([np.hstack([before, losses(batches, plan.steps)]) for batches in rollouts], axis=1)


def wide_rollouts(network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan) -> Floats:
    """See `rollout_losses`."""
    examples = ExampleTable(*map(for_kernels, examples))
    inputs = _tiled(network.with_bias_input(examples.inputs, np.float32))
    data = inputs, _tiled(examples.targets[: len(plan.shares)]), plan.shares, bool(examples.density > _LEAST_DENSITY)
    values = len(plan.shares) * network.sizes[1] + network.parameter_count * (4 + 2 * len(plan.steps))
    values += 4 * plan.batches.shape[2] * sum(network.sizes)
    groups = in_stacks(network, layers, 1 + _GROUP_VALUES // values)
    return np.concatenate([_group_losses(network, own, examples, plan, data) for _, _, own in groups])
