"""Rollouts of wide networks: the SGD steps, and then the full-data losses.

The losses are found a tile of 64 examples at a time, with the examples in the lanes. The first layer is never
multiplied out again. Steps on examples b with deltas δ change a unit's pre-activation on x by Σ δ_b·⟨x_b, x⟩, where
the inner products are shared by all networks and a ReLU's δ_b is mostly zero. A stage, which is the steps between two
horizons, uses the change of the weights instead if it has many steps. Either way the change is a combination of the
rows of a `basis`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..perceptrons import LANES, Architecture, Array, ExampleTable, Layers, are_living, in_stacks
from ..quantities import Floats
from .compiling import helper, inlined, kernel
from .formulas import RELU, activate, add_changes, add_with_remainder, apply_loss
from .learners import RolloutPlan, Singles, for_kernels, round_up
from .simd import (
    PAIR,
    QUAD,
    TILE,
    aligned_zeros,
    at_least,
    binary_floor,
    flush_denormals,
    integers,
    lanes,
    largest_size,
    pairs,
    quads,
    restore_float_mode,
    singles,
    tiles,
)
from .wide_passes import WideLayout, backpropagate, list_nonzero, row_of, workspace

_BLOCK = 6
"""Six pairs of sums, a pair of values and a factor take 15 of AVX2's 16 registers."""
_PAIRS = TILE // PAIR
_GROUP_VALUES = 2**25
"""Networks are taken together until they hold this many values."""
_LEAST_DENSITY = 0.5
"""Above this, multiplying by the zeros too, in blocks, is faster than skipping them."""
_ROUNDING_OFFSETS = ((np.arange(1, 1022) * (5**0.5 - 1) / 2 % 1 - 0.5) * 2.0**-23).astype(np.float32)
"""Spread evenly over the numbers that round to 1. Scaled to each weight and added to its change, they make a change
too small to register round up as often as its size warrants, where it would otherwise always be lost."""


@inlined
def _take_step(layer: Any, weights: Any, remainders: Any, scratch: Any) -> None:
    """Add the batch's changes to a layer. What rounding leaves out stays in `remainders` for the next step."""
    below, vectors, spare_rows = layer.below, layer.vectors, layer.inputs + 1
    matrix, pending = row_of(weights, layer, 0), row_of(remainders, layer, 0)
    for example in range(len(scratch)):
        spare_rows -= workspace(scratch, example)[2][below]
    for example in range(len(scratch)):
        values, deltas, listed = workspace(scratch, example)
        above = lanes(deltas + layer.above)
        for entry in range(1, listed[below] + 1):
            index = listed[below + entry]
            row, change, value = matrix + index * vectors, pending + index * vectors, values[below + index]
            if spare_rows >= 0:
                for i in range(vectors):
                    row[i], change[i] = add_with_remainder(row[i], change[i] + value * above[i])
            else:
                for i in range(vectors):
                    change[i] += value * above[i]
    # A batch that touches more rows than there are is summed first, and added once.
    if spare_rows < 0:
        add_changes(matrix, pending, (layer.inputs + 1) * vectors)


@kernel
def descend(network: Any, state: Any, inputs: Any, targets: Any, batches: Any, lr: float, first_deltas: Any) -> None:
    """Take an SGD step on each batch. Unless `first_deltas` is empty, record each example's δ in a column of it.

    `state` has two rows: the weights and their remainders.
    """
    mode = flush_denormals()
    layers, scratch, size = network[0], network[2], batches.shape[1]
    for step in range(len(batches)):
        for example in range(size):
            row = batches[step, example]
            backpropagate(network, state[0], state[:0], example, inputs[row], targets[row], -lr / size)
            for unit in range(len(first_deltas)):
                first_deltas[unit, step * size + example] = scratch[example, 1, layers[0].above + unit]
        for layer in layers:
            _take_step(layer, state[0], state[1], scratch)
    restore_float_mode(mode)


@helper
def _add_combinations(
    results: Any, rows: Any, row_count: int, factors: Any, strides: Any, basis: Any, entries: Any, entry_count: int
) -> None:
    """Add Σ factor(row, entry)·basis[entry] to results[row], for the rows and entries listed. Both hold tiles.

    The factor of a row and an entry lies at row·strides[0] + entry·strides[1]. Rows go a block at a time, so that each
    value loaded is used several times.
    """
    (by_row, by_entry), last = strides, row_count - 1
    for first in range(0, row_count, _BLOCK):
        # A short last block repeats its last row, which is then stored more than once.
        a, b, c = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)]
        d, e, f = rows[min(first + 3, last)], rows[min(first + 4, last)], rows[min(first + 5, last)]
        for part in range(_PAIRS):
            own = pairs(results) + part
            sum_a, sum_b, sum_c = own[a * _PAIRS], own[b * _PAIRS], own[c * _PAIRS]
            sum_d, sum_e, sum_f = own[d * _PAIRS], own[e * _PAIRS], own[f * _PAIRS]
            for position in range(entry_count):
                entry = entries[position]
                value, column = pairs(basis + entry)[part], factors + entry * by_entry
                sum_a += column[a * by_row] * value
                sum_b += column[b * by_row] * value
                sum_c += column[c * by_row] * value
                sum_d += column[d * by_row] * value
                sum_e += column[e * by_row] * value
                sum_f += column[f * by_row] * value
            own[a * _PAIRS], own[b * _PAIRS], own[c * _PAIRS] = sum_a, sum_b, sum_c
            own[d * _PAIRS], own[e * _PAIRS], own[f * _PAIRS] = sum_d, sum_e, sum_f


@helper
def _combine(results: Any, count: int, factors: Any, stride: int, vectors: int, basis: Any, lists: Any) -> None:
    """Add to each of `count` tiles the combination of the basis that its row of the factors gives.

    One more row marks the columns that the others share. If it marks none, they are too sparse to gain by sharing.
    """
    rows, entries = integers(lists[0]), integers(lists[1])
    shared = list_nonzero(lanes(factors + count * stride), vectors, entries)
    if shared:
        for row in range(count):
            rows[row] = row
        _add_combinations(results, rows, count, factors, (stride, 1), basis, entries, shared)
        return
    for row in range(count):
        total, own = results[row], factors + row * stride
        for entry in range(list_nonzero(lanes(own), vectors, entries)):
            total += own[entries[entry]] * basis[entries[entry]]
        results[row] = total


@helper
def _pass_tile(layers: Any, activation: int, upper: Any, above: Any, below: Any, bounds: Any, lists: Any) -> None:
    """Replace a tile's first pre-activations, `above`, by its outputs. `upper` has the layers after the first.

    A ReLU is skipped where its positive weights cannot lift it above zero, even with every input at its peak.
    """
    computed, living, computed_count = integers(lists[0]), integers(lists[1]), layers[0].units
    for unit in range(computed_count):
        computed[unit] = unit
    for depth in range(1, len(layers)):
        layer, skipping = layers[depth], activation == RELU and depth < len(layers) - 1
        matrix, vectors, count = lanes(upper) + (layer.start - layers[1].start), layer.vectors, 0
        biases = matrix + layer.inputs * vectors
        for i in range(vectors):
            bounds[i] = layer.bias_input * biases[i]
        for entry in range(computed_count):
            unit = computed[entry]
            below[unit] = at_least(above[unit], 0.0) if activation == RELU else above[unit]
            peak = largest_size(below[unit]) if activation == RELU else 1
            if peak != 0:
                living[count] = unit
                count += 1
                for i in range(vectors if skipping else 0):
                    bounds[i] += peak * at_least(matrix[unit * vectors + i], 0.0)
        if activation != RELU:
            activate(activation, quads(below), quads(above), count * TILE // (QUAD * LANES))
        computed_count = 0
        for unit in range(layer.units):
            if not (skipping and singles(bounds)[unit] <= 0):
                above[unit], computed[computed_count] = layer.bias_input * singles(biases)[unit], unit
                computed_count += 1
        _add_combinations(above, computed, computed_count, singles(matrix), (1, vectors * LANES), below, living, count)


@kernel
def add_losses(group: Any, data: Any, stages: Any, drawn: Any, totals: Any) -> None:
    """Add the loss of each of a group's networks after each stage of one rollout to `totals`.

    The tiled inputs and targets, and the first pre-activations `initial`, are (tiles, columns, TILE). The first-layer
    units of all networks follow one another in `initial` and `changes`. `uppers` has the other layers after each stage.
    `drawn` has the inputs that the stages of low rank stepped on. It, and each network's part of `changes`, end with
    the extra row that `_combine` reads.
    """
    mode = flush_denormals()
    networks, (activation, loss), initial, changes, uppers, work, lists = group
    inputs, targets, shares = data
    above, below, moved, products = tiles(work[0]), tiles(work[1]), tiles(work[2]), tiles(work[3])
    draws, features = len(drawn) - 1, drawn.shape[1]
    for tile in range(len(targets)):
        for draw in range(draws):
            products[draw] = 0.0
        _combine(products, draws, singles(drawn), features, features // LANES, tiles(inputs[tile]), lists)
        offset = 0
        for network in range(len(networks)):
            start, units = tiles(initial[tile]) + offset, networks[network, 0].units
            # A pre-activation's changes are summed apart from it, from an offset that makes their rounding unbiased.
            for unit in range(units):
                moved[unit] = binary_floor(start[unit]) * tiles(_ROUNDING_OFFSETS)[0]
            for stage in range(len(stages)):
                column, length, first_draw = stages[stage, 0], stages[stage, 1], stages[stage, 2]
                basis = tiles(inputs[tile]) if first_draw < 0 else products + first_draw
                factors = singles(changes[offset + network]) + column
                _combine(moved, units, factors, changes.shape[1], (length + LANES - 1) // LANES, basis, lists)
                for unit in range(units):
                    above[unit] = start[unit] + moved[unit]
                _pass_tile(networks[network], activation, uppers[network, stage], above, below, lanes(lists[2]), lists)
                below[0] = apply_loss(loss, above, tiles(targets[tile]), below, targets.shape[1], True)
                total = 0.0
                for i in range(min(TILE, len(shares) - tile * TILE)):
                    total += shares[tile * TILE + i] * singles(below)[i]
                totals[network, stage] += total
            offset += units
    restore_float_mode(mode)


def _stages(network: Architecture, examples: ExampleTable, plan: RolloutPlan) -> Array:
    """For each stage, its first column in `changes`, their number, and its first row of `drawn` or −1.

    A stage is of low rank where that takes fewer multiplications, with its share of the inner products counted.
    """
    features, width = network.shapes[0]
    stages, column, drawn = [], 0, 0
    for draws in np.diff((0, *plan.steps)) * plan.batches.shape[2]:
        low_rank = draws * (features * examples.density / plan.networks + width) < features * width
        stages.append((column, draws, drawn) if low_rank else (column, features, -1))
        column, drawn = column + round_up(stages[-1][1], LANES), drawn + draws * low_rank
    return np.array(stages, np.int64)


def _tiled(columns: Singles) -> Singles:
    """(examples, columns) as (tiles, columns, TILE)."""
    tiled = aligned_zeros(round_up(len(columns), TILE) // TILE, columns.shape[1], TILE)
    for tile, start in zip(tiled, range(0, len(columns), TILE), strict=True):
        tile[:, : len(columns) - start] = columns[start : start + TILE].T
    return tiled


def _store_factors(rows: Singles, factors: Singles, examples: int) -> None:
    """Fill the rows with the factors, and mark in the last the columns in use, unless those are sparse.

    One tile of examples would not repay the marking.
    """
    rows[:-1] = factors
    if examples > TILE:
        used = factors != 0
        shared = used.any(axis=0)
        rows[-1] = shared * (np.count_nonzero(used) > _LEAST_DENSITY * round_up(len(factors), _BLOCK) * shared.sum())


class _Member:
    """One network, without its first layer's dead ReLUs, that starts each rollout from the same weights."""

    def __init__(self, network: Architecture, layers: Layers, tiled_inputs: Singles, batch_size: int) -> None:
        self.initial = layers[0][0].T.astype(np.float32) @ tiled_inputs
        if network.activation == "relu":
            peaks = self.initial.max(axis=0).max(axis=1)
            [(_, network, layers)] = in_stacks(network, layers, 1, peaks[None])
            self.initial = self.initial[:, are_living(peaks)]
        self.layout, (self._rows, self.width) = WideLayout(network, 1, batch_size), network.shapes[0]
        weights, views = self.layout.allocate()
        for view, layer in zip(views, layers, strict=True):
            view[:] = layer
        first_size = self.layout.layers[1]["start"] * LANES
        powers = (weights.view(np.int32) & 0x7F800000).view(np.float32)[first_size:]
        self._start, self._state = aligned_zeros(2, 2, len(weights))
        self._start[0] = weights
        # Beneath a power of two the numbers lie closer, so there an offset alone could change the weight.
        offsets = np.resize(_ROUNDING_OFFSETS, len(powers))
        self._start[1, first_size:] = np.where(np.abs(weights[first_size:]) == powers, 0, powers * offsets)
        self._first = self._state[:, :first_size].reshape(2, self._rows, -1)[..., : self.width]
        self.upper = self._state[0, first_size:]
        self.restart()

    def restart(self) -> None:
        self._state[:] = self._start

    def take_stage(self, examples: ExampleTable, batches: Array, lr: float, low_rank: bool) -> Singles:
        """Step through the batches, and return the first layer's changes with a row for each unit."""
        deltas, before = np.empty((self.width * low_rank, batches.size), np.float32), low_rank or self._first.copy()
        descend(self.layout.arguments, self._state, *examples, batches, lr, deltas)
        return deltas if low_rank else np.add(*(self._first - before)).T


def _group_losses(
    network: Architecture, members: list[_Member], examples: ExampleTable, plan: RolloutPlan, data: tuple[Array, ...]
) -> Floats:
    """The losses of networks that go through each rollout together, to share its inner products."""
    stages, widths, count = _stages(network, examples, plan), [member.width for member in members], len(plan.shares)
    columns, features = round_up(stages[-1, :2].sum(), LANES), network.shapes[0][0]
    low_rank = stages[:, 2] >= 0
    drawn = aligned_zeros(stages[low_rank, 1].sum() + 1, round_up(features, LANES))
    changes = aligned_zeros(sum(widths) + len(members), columns)
    uppers = aligned_zeros(len(members), len(stages), max(len(member.upper) for member in members))
    initial = aligned_zeros(len(data[1]), sum(widths), TILE)
    np.concatenate([member.initial[: len(initial)] for member in members], axis=1, out=initial)
    longest = max(len(drawn), *network.sizes[1:])
    work = aligned_zeros(4, longest, TILE), aligned_zeros(3, max(longest, columns, features) + 2 * LANES)
    group = np.array([member.layout.layers for member in members]), network.codes, initial, changes, uppers, *work

    # The initial losses come from the same arithmetic as the later ones, so that standing still gains exactly nothing.
    for member, upper in zip(members, uppers, strict=True):
        upper[0, : len(member.upper)] = member.upper
    before, after = np.zeros((len(members), 1)), np.zeros((len(plan.batches), len(members), len(stages)))
    add_losses(group, data, np.array([[0, 0, -1]], np.int64), drawn[-1:], before)

    own_changes = np.split(changes, np.cumsum(np.add(widths, 1))[:-1])
    for batches, totals in zip(for_kernels(plan.batches, np.int64), after, strict=True):
        parts = np.split(batches, plan.steps[:-1])
        for member, rows, upper in zip(members, own_changes, uppers, strict=True):
            member.restart()
            for stage, (column, length, _) in enumerate(stages):
                factors = member.take_stage(examples, parts[stage], float(plan.lr), low_rank[stage])
                _store_factors(rows[:, column : column + length], factors, count)
                upper[stage, : len(member.upper)] = member.upper
        picks = batches[low_rank.repeat(list(map(len, parts)))].ravel()
        _store_factors(drawn[:, :features], network.with_bias_input(examples.inputs[picks], np.float32), count)
        add_losses(group, data, stages, drawn, totals)
    return np.insert(after.swapaxes(0, 1), 0, before, axis=2)


def _groups(network: Architecture, layers: Layers, tiled_inputs: Singles, plan: RolloutPlan) -> Iterator[list[_Member]]:
    members, values, batch_size = [], 0, plan.batches.shape[2]
    for index in range(len(layers[0])):
        members.append(_Member(network, [layer[index, None] for layer in layers], tiled_inputs, batch_size))
        values += 2 * members[-1].initial.size + network.parameter_count * (2 + len(plan.steps))
        values += 4 * batch_size * sum(network.sizes)
        if values > _GROUP_VALUES or index == len(layers[0]) - 1:
            yield members
            members, values = [], 0


def wide_rollouts(network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan) -> Floats:
    """See `rollout_losses`."""
    examples = ExampleTable(*map(for_kernels, examples))
    inputs = _tiled(network.with_bias_input(examples.inputs, np.float32))
    data = inputs, _tiled(examples.targets[: len(plan.shares)]), plan.shares
    groups = _groups(network, layers, inputs, plan)
    return np.concatenate([_group_losses(network, members, examples, plan, data) for members in groups])
