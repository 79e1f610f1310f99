"""The engine's jobs: training, learning a task afresh, and SGD rollouts.

Each goes to the family of kernels that suits the network's shape. No network's numbers depend on which others it is
run with.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..perceptrons import (
    Architecture,
    Array,
    ExampleTable,
    Layers,
    Pass,
    example_losses,
    fold_constant_inputs,
    in_stacks,
    weighted_sum,
)
from ..quantities import Floats
from .learners import Learners, OptimizerSettings, RolloutPlan
from .narrow import NarrowLearners, narrow_rollouts
from .stepwise import StepwiseLearners
from .wide import WideLearner
from .wide_rollouts import wide_rollouts

_LEAST_CHANGE = 2e-5
"""Of one example's loss, relatively: about a hundred times float32's rounding error in it."""
_LEAST_SHARE = 0.04
_STACK_VALUES = 2**18
_BLOCK_VALUES = 2**15


def start_learners(
    network: Architecture, optimizer: OptimizerSettings, layers: Layers, batch_size: int = 1
) -> Learners:
    """Up to `network.learners_at_once` networks, with the optimiser in its initial state."""
    if network.is_narrow or batch_size > 1:
        return (NarrowLearners if network.is_narrow else StepwiseLearners)(network, optimizer, layers, batch_size)
    return WideLearner(network, optimizer, layers)


def online_losses(
    network: Architecture,
    layers: Layers,
    examples: ExampleTable,
    batches: Array,
    optimizer: OptimizerSettings,
    summarise: Callable[[Floats], Floats],
) -> Floats:
    """For each network, a summary of the loss that each example had before the step on it.

    The networks learn the `batches`, (steps, batch size), from a new optimiser state. `summarise` gets a few networks
    at a time, as (networks, examples).
    """
    size, targets, summaries = network.learners_at_once, examples.targets[batches.ravel()], dict[int, Any]()
    # Only ReLU networks are reduced: a smooth unit that saturates has gradients as small as Adam's ε.
    if reduced := network.is_narrow and network.activation == "relu":
        network, layers, examples = fold_constant_inputs(network, layers, examples, adam=optimizer.adam)
    for members, shape, start in in_stacks(network, layers, size, examples if reduced else None):
        outputs = start_learners(shape, optimizer, start, batches.shape[1]).learn(examples, batches.reshape(1, -1))
        summaries.update(zip(members, summarise(example_losses(network.loss, outputs, targets)[0]), strict=True))
    return np.array([summaries[member] for member in sorted(summaries)])


def rollout_losses(network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan) -> Floats:
    """The full-data losses of plain SGD from each network on the plan's batches, as (networks, rollouts, 1 + horizons).

    The initial loss comes first. A loss is not finite where its rollout diverged. A change of loss that is too small
    for float32 is found in float64.
    """
    if not 0 <= plan.batches.min() <= plan.batches.max() < len(examples.inputs):  # No kernel checks bounds.
        raise ValueError(f"the batches must pick from the {len(examples.inputs):,} examples")
    losses = (narrow_rollouts if network.is_narrow else wide_rollouts)(network, layers, examples, plan)
    if plan.lr:
        refine(network, layers, examples, plan, losses)
    return losses


def _resolution(network: Architecture, examples: ExampleTable, shares: Floats, initial: Floats) -> Floats:
    """The least change from the losses `initial` that the kernels get right to about 1%."""
    if network.loss == "mse":
        # The errors are differences of outputs and targets, which may be far larger than they are.
        squares = np.square(examples.targets[: len(shares)], dtype=np.float64).mean(axis=1) @ shares
        scale = initial + np.sqrt(squares * initial)
    else:
        # A loss ℓ near 0 comes from a margin of log(1/ℓ), whose absolute error is the loss's relative one.
        scale = initial * (3 + np.abs(np.log(np.where(initial > 0, initial, 1))))
    # The examples' rounding errors average out, but not where dead units make outputs alike.
    return _LEAST_CHANGE * scale * max(np.linalg.norm(shares), _LEAST_SHARE)


def refine(network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan, losses: Floats) -> None:
    """In the kernels' `losses`, replace each change that is below their resolution by the one that float64 gives."""
    initial, finals = losses[:, :, :1], losses[:, :, 1:]
    unresolved = np.abs(finals - initial) < _resolution(network, examples, plan.shares, initial)
    # Narrow networks go together, since numpy's cost for each call is most of their time.
    chosen = np.flatnonzero(unresolved.any(axis=(1, 2)))
    inputs = network.with_bias_input(examples.inputs, np.float64) if len(chosen) else None
    for own in [chosen] if network.is_narrow and len(chosen) else chosen[:, None]:
        start = [layer[own].astype(np.float64) for layer in layers]
        changes = _float64_changes(network, start, inputs, examples.targets, plan, unresolved[own])
        finals[own] = np.where(unresolved[own], initial[own] + changes, finals[own])


def _float64_changes(
    network: Architecture, start: Layers, inputs: Any, targets: Array, plan: RolloutPlan, wanted: Array
) -> Floats:
    """The changes of loss that are `wanted`, as (networks, rollouts, horizons). Rollouts are run in stacks."""
    count, batch_size = len(plan.shares), plan.batches.shape[2]
    size = max(1, _STACK_VALUES // (max(count, batch_size) * max(network.sizes[1:]) + network.parameter_count))
    evaluated, rows = inputs[None, :count], math.ceil(_BLOCK_VALUES / max(network.sizes[1:]))
    first = None if network.is_narrow else evaluated @ start[0]

    def losses(weights: Layers, first: Array | None = None, *moved: Array) -> Floats:
        """In blocks that stay in the cache. `moved` has the factors of the first layer's change since `first`."""
        parts = []
        for block in (slice(row, min(row + rows, count)) for row in range(0, count, rows)):
            own = evaluated[:, block]
            known = None if first is None else first[:, block] - (own @ moved[0] @ moved[1] if moved else 0)
            # In a stack, which units are dropped would make one rollout's last digits depend on the others.
            parts.append(Pass(network, weights, own, targets[block], size == 1, known).losses)
        return weighted_sum(np.hstack(parts), plan.shares)

    initial = np.concatenate([losses(weights, first) for _, _, weights in in_stacks(network, start, size)])
    changes, lengths = np.zeros(wanted.shape), (wanted * plan.steps).max(axis=2)
    for length in np.unique(lengths[lengths > 0]):
        alike = np.argwhere(lengths == length)
        for networks, rollouts in map(np.transpose, np.split(alike, range(size, len(alike), size))):
            weights = [layer[networks] for layer in start]
            for step, batch in enumerate(plan.batches[rollouts, :length].swapaxes(0, 1), start=1):
                passed = Pass(network, weights, inputs[batch], targets[batch])
                deltas = passed.backward(passed.output_gradients * plan.lr / batch_size)
                for layer, below, above in zip(weights, passed.inputs, deltas, strict=True):
                    layer -= below.swapaxes(1, 2) @ above
                if step in plan.steps:
                    # One small batch's change to a wide first layer is far cheaper to apply than the layer is.
                    is_brief = first is not None and step == 1 and 2 * batch_size < min(network.shapes[0])
                    factors = inputs[batch].swapaxes(1, 2), deltas[0]
                    found = losses(weights, first, *factors) if is_brief else losses(weights)
                    changes[networks, rollouts, plan.steps.index(step)] = found - initial[networks]
    return changes


class EngineDescent:
    """A stack of networks on one table of examples, as the forecast's `Descent`."""

    def __init__(self, network: Architecture, layers: Layers, table: ExampleTable, lr: float) -> None:
        self._network, self._layers, self._table, self._lr = network, layers, table, lr
        inputs = network.with_bias_input(table.inputs, layers[0].dtype)
        self._pass = Pass(network, layers, inputs[None], table.targets, drop_dead=not network.is_narrow)
        self.is_finite = np.isfinite(self._pass.losses).all(axis=1)

    def gradient(self, rows: Array) -> tuple[Floats, Array]:
        distinct, counts = np.unique(rows, return_counts=True)
        return self._pass.mean(distinct, counts / len(rows))

    def falls(self, batches: Array, steps: Sequence[int], rows: Array) -> Floats:
        evaluated, counts = np.unique(rows, return_counts=True)
        used = np.append(evaluated, np.setdiff1d(batches, evaluated))
        positions = np.empty(len(self._table.inputs), np.int64)
        positions[used] = np.arange(len(used))
        plan = RolloutPlan(positions[batches], tuple(steps), self._lr, counts / len(rows))
        losses = rollout_losses(self._network, self._layers, self._table.take(used), plan)
        return losses[:, :, :1] - losses[:, :, 1:]
