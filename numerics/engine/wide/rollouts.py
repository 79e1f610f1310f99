"""Rollouts of wide networks. `rollout_kernels` explains the method."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..in_numpy.passes import with_bias_input
from ..layout import LANES, QUAD, TILE, Singles, aligned_zeros, round_up
from ..network import Architecture, ExampleTable, Layers, RolloutPlan
from ..reductions import keep_first_units, living_units
from ..simd.dense import BLOCK
from . import rollout_kernels
from .learner import WideLayout
from .passes import FIRST_VECTOR

# Networks are taken together until they hold this many values.
_GROUP_VALUES = 2**25
# Above this, multiplying by the zeros too, in blocks, is faster than skipping them.
_LEAST_DENSITY = 0.5
_ROUNDING_OFFSETS = ((np.arange(1, 1022) * (5**0.5 - 1) / 2 % 1 - 0.5) * 2.0**-23).astype(np.float32)
"""Spread evenly over the numbers that round to 1. Scaled to each weight and added to its change, they make a change
too small to register round up as often as its size warrants, where it would otherwise always be lost."""


class _Stage(NamedTuple):
    """The steps between two horizons."""

    steps: slice
    columns: slice
    """Its part of the first layer's changes."""
    low_rank: bool


class _TiledData(NamedTuple):
    inputs: Singles
    """With the bias input."""
    targets: Singles
    shares: NDArray[np.float64]


def _stages(network: Architecture, examples: ExampleTable, plan: RolloutPlan) -> list[_Stage]:
    """A stage is of low rank where that takes fewer multiplications, with its share of the inner products counted."""
    features, width = network.sizes[0] + 1, network.sizes[1]
    nonzero = features * examples.density
    stages, column = [], 0
    for begin, end in pairwise((0, *plan.steps)):
        draws = (end - begin) * plan.batches.shape[2]
        low_rank = draws * (nonzero / plan.networks + width) < features * width
        stages.append(_Stage(slice(begin, end), slice(column, column + (draws if low_rank else features)), low_rank))
        column = round_up(stages[-1].columns.stop, LANES)
    return stages


def _stage_table(stages: list[_Stage]) -> tuple[NDArray[np.int64], int]:
    """The stages as the kernel reads them, and the number of examples that those of low rank draw."""
    draws, rows = 0, []
    for stage in stages:
        length = stage.columns.stop - stage.columns.start
        rows.append((stage.columns.start, round_up(length, LANES) // LANES, draws if stage.low_rank else -1))
        draws += length * stage.low_rank
    return np.array(rows, np.int64), draws


def _tiled(columns: Singles) -> Singles:
    tiled = aligned_zeros(round_up(len(columns), TILE) // TILE, columns.shape[1], TILE)
    for tile, start in zip(tiled, range(0, len(columns), TILE), strict=True):
        tile[:, : len(columns) - start] = columns[start : start + TILE].T
    return tiled


def _shared_columns(factors: Singles) -> NDArray[np.bool_]:
    """The columns in use, or none if they are sparse."""
    used = factors != 0
    shared = used.any(axis=0)
    return shared & (np.count_nonzero(used) > _LEAST_DENSITY * round_up(len(factors), BLOCK) * np.count_nonzero(shared))


class _Member:
    """One network, without its first layer's dead ReLUs, that starts each rollout from the same weights."""

    def __init__(self, network: Architecture, layers: Layers, tiled_inputs: Singles, batch_size: int) -> None:
        layers = [layer.astype(np.float32) for layer in layers]
        self.initial = layers[0][0].T @ tiled_inputs
        if network.activation == "relu":
            living = living_units(self.initial.max(axis=0).max(axis=1))
            network, layers = keep_first_units(network, layers, living[None])
            self.initial = self.initial[:, living]
        self.layout, self.width = WideLayout(network, batch_size), network.sizes[1]
        self._weights, matrices = self.layout.allocate(1)
        self._matrices = [matrix for (matrix,) in matrices]
        for matrix, layer in zip(self._matrices, layers, strict=True):
            matrix[:] = layer[0]
        self._remainders, ((self._first_remainders,), *_) = self.layout.allocate(1)
        first_size = self.layout.shape[1, FIRST_VECTOR] * LANES
        self.upper = self._weights[first_size:]
        powers = (self.upper.view(np.int32) & 0x7F800000).view(np.float32)
        offsets = np.resize(_ROUNDING_OFFSETS, len(powers))
        # Beneath a power of two the numbers lie closer, so there an offset alone could change the weight.
        self._remainders[first_size:] = np.where(np.abs(self.upper) == powers, 0, powers * offsets)
        self._start = self._weights.copy(), self._remainders.copy()

    def restart(self) -> None:
        self._weights[:], self._remainders[:] = self._start

    def take_stage(self, examples: ExampleTable, batches: NDArray[np.int64], lr: float, low_rank: bool) -> Singles:
        """Step through the batches, and return the first layer's changes with a row for each unit."""
        deltas = np.empty((self.width if low_rank else 0, batches.size), np.float32)
        before = (0, 0) if low_rank else (self._matrices[0].copy(), self._first_remainders.copy())
        rollout_kernels.descend(*self.layout.arguments, self._weights, self._remainders, *examples, batches, lr, deltas)
        return deltas if low_rank else ((self._matrices[0] - before[0]) + (self._first_remainders - before[1])).T


class _Group:
    """Networks that go through each rollout together, to share its inner products."""

    def __init__(self, network: Architecture, members: list[_Member], stages: list[_Stage], data: _TiledData) -> None:
        self._members, self._stages, self._bias_input = members, stages, network.bias_inputs[0]
        self._tiles = len(data.inputs)
        columns, widest = round_up(stages[-1].columns.stop, LANES), max(network.sizes[1:])
        ends = np.cumsum([member.width for member in members])
        self._changes = aligned_zeros(ends[-1] + len(members), columns)
        self._own_changes = np.split(self._changes, np.cumsum([member.width + 1 for member in members[:-1]]))
        self._uppers = aligned_zeros(len(members), len(stages), max(len(member.upper) for member in members))
        self._table, draws = _stage_table(stages)
        self._drawn = aligned_zeros(draws + 1, round_up(network.sizes[0] + 1, LANES))
        self._products = aligned_zeros(draws, TILE)
        initial = aligned_zeros(len(data.inputs), ends[-1], TILE)
        self._arguments = (
            np.array([member.layout.shape for member in members]),
            network.codes,
            np.array(network.bias_inputs, np.float32),
            aligned_zeros(5, widest, TILE),
            np.zeros((2, max(columns, widest, draws, self._drawn.shape[1]) + LANES), np.int32),
            aligned_zeros(4, network.sizes[-1], QUAD * LANES),
            *data,
            np.concatenate([member.initial[: len(initial)] for member in members], axis=1, out=initial),
            _ROUNDING_OFFSETS[:TILE].copy(),
        )

    def initial_losses(self) -> NDArray[np.float64]:
        """By the same arithmetic as the later ones, so that standing still gains exactly nothing."""
        for member, uppers in zip(self._members, self._uppers, strict=True):
            member.restart()
            uppers[0, : len(member.upper)] = member.upper
        return self._losses(np.array([[0, 0, -1]], np.int64), self._drawn[-1:])

    def rollout(self, examples: ExampleTable, batches: NDArray[np.int64], lr: float) -> NDArray[np.float64]:
        for member, changes, uppers in zip(self._members, self._own_changes, self._uppers, strict=True):
            member.restart()
            for stage, upper in zip(self._stages, uppers, strict=True):
                self._store(
                    changes[:, stage.columns], member.take_stage(examples, batches[stage.steps], lr, stage.low_rank)
                )
                upper[: len(member.upper)] = member.upper
        rows = [row for stage in self._stages if stage.low_rank for row in batches[stage.steps].flat]
        self._store(
            self._drawn[:, : examples.inputs.shape[1] + 1], with_bias_input(examples.inputs[rows], self._bias_input)
        )
        return self._losses(self._table, self._drawn)

    def _store(self, rows: Singles, factors: Singles) -> None:
        """Fill the rows with the factors, and the one left over with marks, which one tile of data would not repay."""
        rows[:-1] = factors
        if self._tiles > 1:
            rows[-1] = _shared_columns(factors)

    def _losses(self, stages: NDArray[np.int64], drawn: Singles) -> NDArray[np.float64]:
        totals = np.zeros((len(self._members), len(stages)))
        rollout_kernels.add_losses(*self._arguments, stages, drawn, self._products, self._changes, self._uppers, totals)
        return totals


def _members(
    network: Architecture, layers: Layers, tiled_inputs: Singles, plan: RolloutPlan
) -> Iterator[list[_Member]]:
    members, values = [], 0
    for index in range(len(layers[0])):
        members.append(_Member(network, [layer[index, None] for layer in layers], tiled_inputs, plan.batches.shape[2]))
        values += 2 * members[-1].initial.size + network.parameter_count * (2 + len(plan.steps))
        values += 4 * plan.batches.shape[2] * sum(network.sizes)
        if values > _GROUP_VALUES or index == len(layers[0]) - 1:
            yield members
            members, values = [], 0


def wide_rollouts(
    network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan
) -> NDArray[np.float64]:
    """See `rollout_losses`."""
    examples = ExampleTable(*(np.require(part, np.float32, ["C", "W"]) for part in examples))
    batches, stages = np.require(plan.batches, np.int64, ["C", "W"]), _stages(network, examples, plan)
    inputs = _tiled(with_bias_input(examples.inputs, network.bias_inputs[0]))
    targets = _tiled(examples.targets[: len(plan.shares)])
    data = _TiledData(inputs[: len(targets)], targets, plan.shares)
    parts = []
    for members in _members(network, layers, inputs, plan):
        group = _Group(network, members, stages, data)
        losses = np.empty((len(members), len(batches), 1 + len(stages)))
        losses[:, :, 0] = group.initial_losses()
        for rollout, picks in enumerate(batches):
            losses[:, rollout, 1:] = group.rollout(examples, picks, float(plan.lr))
        parts.append(losses)
    return np.concatenate(parts)
