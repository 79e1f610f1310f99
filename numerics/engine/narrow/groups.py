"""Rollouts of narrow networks, eight at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..in_numpy.passes import example_losses, forward, with_bias_input
from ..layout import LANES, QUAD, Singles, aligned_zeros, round_up
from ..network import Architecture, ExampleTable, Layers, OptimizerSettings, Pacing, RolloutPlan
from ..reductions import are_living, keep_first_units, keep_output_biases
from ..supervision import new_record
from . import kernels

Members = NDArray[np.intp]

# Examples are handed to a kernel in pieces of about this many values, which stay in the cache.
STREAM_VALUES = 2**14
_NO_RECORD = new_record(0, 0, LANES)


class Groups:
    """Groups of eight networks of one shape, with the memory that the kernels work in."""

    def __init__(self, network: Architecture, count: int, optimizer: OptimizerSettings, batch_size: int) -> None:
        self.optimizer, self._batch_size = optimizer, batch_size
        self._shares = aligned_zeros(round_up(batch_size, QUAD) // QUAD, QUAD * LANES)
        self._shares.reshape(-1, LANES)[:batch_size] = (1 if optimizer.adam else -optimizer.lr) / batch_size
        self.weights = aligned_zeros(count, network.parameter_count, LANES)
        self._outputs = network.sizes[-1]
        self.gradients = aligned_zeros(*self.weights.shape)
        self.moments = aligned_zeros(2, network.parameter_count, LANES)
        self.constraints = np.empty((0, 0, LANES), np.float32)
        ends = np.cumsum(np.add(network.sizes[:-1], 1))
        scratch = aligned_zeros(2, ends[-1] + 2 * self._outputs, QUAD * LANES)
        scratch[0, ends - 1] = np.array(network.bias_inputs)[:, None]
        self._arguments = (np.array(network.sizes, np.int64), network.codes, self.weights, scratch)

    def descend(
        self,
        stream: Singles,
        steps_taken: int = 0,
        *,
        carry: bool = False,
        pacing: Pacing | None = None,
        record: Singles = _NO_RECORD,
    ) -> Singles:
        """Step through the stream; return the last group's outputs as (outputs, examples, lanes)."""
        examples, optimizer, batch_size = stream.shape[1] - QUAD + 1, self.optimizer, self._batch_size
        if pacing and not optimizer.adam:  # The kernel knows one step size for SGD, so each step is a call.
            parts, shares = [], self._shares.copy()
            for first, factor in zip(range(0, examples, batch_size), pacing.factors, strict=True):
                self._shares[:] = factor * shares
                parts.append(self.descend(stream[:, first : first + batch_size + QUAD - 1].copy()))
            return np.concatenate(parts, axis=1)
        schedule = optimizer.schedule(steps_taken, examples // batch_size, pacing)
        outputs = np.empty((self._outputs, *stream.shape[1:]), np.float32)
        rule = float(optimizer.keep), carry, self.gradients, self.moments, schedule
        kernels.descend(*self._arguments, stream, self._shares, batch_size, *rule, outputs, self.constraints, record)
        return outputs[:, :examples]

    def losses(self, stream: Singles, shares: NDArray[np.float64]) -> NDArray[np.float64]:
        totals = np.zeros((len(self.weights), LANES))
        kernels.add_losses(*self._arguments, stream, shares, totals)
        return totals


def as_columns(examples: ExampleTable) -> Singles:
    return np.ascontiguousarray(np.concatenate(examples, axis=1, dtype=np.float32).T)


def as_stream(columns: Singles, picks: NDArray[np.int64]) -> Singles:
    """The examples `picks`, of shape (up to eight lanes, examples), as the kernels read them."""
    padded = np.zeros((picks.shape[1] + QUAD - 1, LANES), np.intp)
    padded[: picks.shape[1], : len(picks)] = picks.T
    return np.take(columns, padded, axis=1, out=aligned_zeros(len(columns), *padded.shape), mode="clip")


def flatten(layers: Layers) -> Singles:
    return np.concatenate([layer.reshape(len(layer), -1) for layer in layers], axis=1)


def _stacks_of_one_shape(
    network: Architecture, layers: Layers, examples: ExampleTable
) -> list[tuple[Architecture, Layers, Members]]:
    """Drop the ReLUs that can never wake, and gather the networks by how many units are left."""
    if network.activation != "relu":
        return [(network, layers, np.arange(len(layers[0])))]
    inputs = with_bias_input(examples.inputs, network.bias_inputs[0]).astype(np.float64)
    passed = forward(network, layers, inputs[None]).pre_activations
    living, constant = are_living(passed[0].max(axis=1)), (passed[-2].max(axis=1) <= 0).all(axis=1)
    widths = np.where(constant, 0, living.sum(axis=1))
    stacks = []
    if len(members := np.flatnonzero(constant)):
        stacks.append((*keep_output_biases(network, [layer[members] for layer in layers]), members))
    for width in np.unique(widths[~constant]):
        members = np.flatnonzero(widths == width)
        units = np.nonzero(living[members])[1].reshape(len(members), width)
        stacks.append((*keep_first_units(network, [layer[members] for layer in layers], units), members))
    return stacks


def narrow_rollouts(
    network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan
) -> NDArray[np.float64]:
    """See `rollout_losses`. Eight rollouts run side by side, and all networks share each gathered stream."""
    columns, optimizer = as_columns(examples), OptimizerSettings("sgd", plan.lr)
    rollouts, _, batch_size = plan.batches.shape
    everything = _in_every_lane(examples, np.arange(len(plan.shares)))
    stacks = [
        (Groups(shape, len(members), optimizer, batch_size), flatten(weights)[:, :, None], members)
        for shape, weights, members in _stacks_of_one_shape(network, layers, examples)
    ]
    losses = np.empty((len(layers[0]), round_up(rollouts, LANES), 1 + len(plan.steps)))
    piece = max(1, STREAM_VALUES // (len(columns) * batch_size))
    for first in range(0, rollouts, LANES):
        side_by_side = slice(first, first + LANES)
        for groups, start, members in stacks:
            groups.weights[:], groups.gradients[:] = start, 0
            if first == 0:
                losses[members, :, 0] = groups.losses(everything, plan.shares)[:, :1]
        for horizon, (begin, end) in enumerate(pairwise((0, *plan.steps)), start=1):
            for step in range(begin, end, piece):
                picks = plan.batches[side_by_side, step : min(step + piece, end)]
                stream = as_stream(columns, picks.reshape(len(picks), -1))
                for groups, _, _ in stacks:
                    groups.descend(stream, carry=True)
            for groups, _, members in stacks:
                losses[members, side_by_side, horizon] = groups.losses(everything, plan.shares)
    return losses[:, :rollouts]


def _in_eights(
    network: Architecture, layers: Layers, examples: ExampleTable, optimizer: OptimizerSettings, batch_size: int
) -> Iterator[tuple[Members, Groups]]:
    """The networks in groups of up to eight, each with a new optimiser state."""
    for shape, weights, members in _stacks_of_one_shape(network, layers, examples):
        starts = flatten(weights)
        for first in range(0, len(members), LANES):
            group, some = Groups(shape, 1, optimizer, batch_size), slice(first, first + LANES)
            group.weights[0, :, : len(members[some])] = starts[some].T
            yield members[some], group


def _in_every_lane(examples: ExampleTable, rows: NDArray[np.int64]) -> Singles:
    return as_stream(as_columns(examples), np.broadcast_to(rows.ravel(), (LANES, rows.size)))


def narrow_online_outputs(
    network: Architecture, layers: Layers, examples: ExampleTable, rows: NDArray[np.int64], optimizer: OptimizerSettings
) -> Iterator[tuple[Members, Singles]]:
    """Eight networks at a time learn the same rows: their outputs before each step, as (networks, steps, units)."""
    stream = _in_every_lane(examples, rows)
    for members, group in _in_eights(network, layers, examples, optimizer, 1):
        yield members, group.descend(stream).T[: len(members)]


def narrow_paced_losses(
    network: Architecture,
    layers: Layers,
    examples: ExampleTable,
    batches: NDArray[np.int64],
    optimizer: OptimizerSettings,
    pacing: Pacing,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """See `paced_losses`."""
    rows, counts = np.unique(batches, return_counts=True)
    stream, distinct = _in_every_lane(examples, batches), _in_every_lane(examples, rows)
    targets, (online, final) = examples.targets[batches.ravel()], np.empty((2, len(layers[0])))
    for members, group in _in_eights(network, layers, examples, optimizer, batches.shape[1]):
        outputs = np.ascontiguousarray(group.descend(stream, pacing=pacing).T[: len(members)])
        online[members] = example_losses(network.loss, outputs, targets)[0].mean(axis=1)
        final[members] = group.losses(distinct, counts / batches.size)[0, : len(members)]
    return online, final
