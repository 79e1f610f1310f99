"""Rollouts in float64, with numpy, for the changes of loss that float32 cannot resolve."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...quantities import Floats
from ..network import Architecture, ExampleTable, Layers, RolloutPlan
from ..reductions import keep_first_units, living_units
from .passes import backward, example_losses, forward, with_bias_input

_LEAST_CHANGE = 2e-5
"""Of one example's loss, relatively: about a hundred times float32's rounding error in it."""
_LEAST_SHARE = 0.04
_STACK_VALUES = 2**18
_BLOCK_ROWS = 1024
"""So many examples' activations in a wide network stay in the cache."""

_Move = tuple[Floats, Floats]
"""A batch's inputs and deltas. Its step takes their product from the first layer."""


def resolution(network: Architecture, examples: ExampleTable, shares: Floats, initial: Floats) -> Floats:
    """The least change from the losses `initial` that the kernels get right to about 1%."""
    if network.loss == "mse":
        # The errors are differences of outputs and targets, which may be far larger than they are.
        squares = np.square(examples.targets[: len(shares)], dtype=np.float64).mean(axis=1) @ shares
        scale = initial + np.sqrt(squares * initial)
    else:
        # A loss ℓ near 0 comes from a margin of log(1/ℓ), whose absolute error is the loss's relative one.
        scale = initial * (3 + np.abs(np.log(initial, where=initial > 0, out=np.zeros_like(initial))))
    # The examples' rounding errors average out, but not where dead units make outputs alike.
    return _LEAST_CHANGE * scale * max(float(np.linalg.norm(shares)), _LEAST_SHARE)


def refine(network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan, losses: Floats) -> None:
    """In the kernels' `losses`, replace each change that is below their resolution by the one that float64 gives."""
    initial = losses[:, :, :1]
    unresolved = np.abs(losses[:, :, 1:] - initial) < resolution(network, examples, plan.shares, initial)
    if not (plan.lr and unresolved.any()):
        return
    inputs = with_bias_input(examples.inputs, network.bias_inputs[0]).astype(np.float64)
    chosen = np.flatnonzero(unresolved.any(axis=(1, 2)))
    # Narrow networks go together, since numpy's cost for each call is most of their time.
    for members in [chosen] if network.is_narrow else chosen[:, None]:
        own, start, found = network, [layer[members].astype(np.float64) for layer in layers], losses[members]
        if network.activation == "relu" and not network.is_narrow:
            own, start = keep_first_units(network, start, living_units((inputs @ start[0][0]).max(axis=0))[None])
        _Float64Descent(own, inputs, examples.targets, plan).refine(start, unresolved[members], found)
        losses[members] = found


class _Float64Descent:
    def __init__(self, network: Architecture, inputs: Floats, targets: NDArray[np.float32], plan: RolloutPlan) -> None:
        self._network, self._inputs, self._targets, self._plan = network, inputs, targets, plan
        rows = max(len(plan.shares), plan.batches.shape[2])
        self._stack = max(1, _STACK_VALUES // (rows * max(network.sizes[1:]) + network.parameter_count))
        count = len(plan.shares)
        size = count if network.is_narrow else _BLOCK_ROWS
        self._blocks = [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def refine(self, start: Layers, unresolved: NDArray[np.bool_], losses: Floats) -> None:
        """The networks' rollouts are run in stacks, each as far as its last unresolved horizon."""
        parts = (slice(first, first + self._stack) for first in range(0, len(losses), self._stack))
        initial = np.concatenate([self._losses([layer[part] for layer in start]) for part in parts])
        chosen, brief = np.argwhere(unresolved.any(axis=2)), self._brief_steps(start[0])
        # In the same blocks as `initial`, so that a rollout that does not move changes no digit.
        first = np.concatenate([self._inputs[None, rows] @ start[0] for rows in self._blocks], 1) if brief else None
        for pairs in np.split(chosen, range(self._stack, len(chosen), self._stack)):
            networks, rollouts = pairs.T
            stack, moves = [layer[networks] for layer in start], list[_Move]()
            for horizon, (begin, end) in enumerate(pairwise((0, *self._plan.steps))):
                going = unresolved[networks, rollouts, horizon:].any(axis=1)
                if not going.any():
                    break
                networks, rollouts, stack = networks[going], rollouts[going], [layer[going] for layer in stack]
                moves = _chosen(moves, np.asarray(going)) if end <= brief else []
                for step in range(begin, end):
                    move = self._step(stack, self._plan.batches[rollouts, step])
                    moves += [move] if end <= brief else []
                if (wanted := unresolved[networks, rollouts, horizon]).any():
                    reached = self._losses([layer[wanted] for layer in stack], first, _chosen(moves, wanted))
                    change = reached - initial[networks[wanted]]
                    where = networks[wanted], rollouts[wanted]
                    losses[*where, 1 + horizon] = losses[*where, 0] + change

    def _brief_steps(self, first_layer: Floats) -> int:
        """The longest horizon, or 0, whose moves cost under half as much to apply to the examples as the layer does."""
        _, inputs, units = first_layer.shape
        most = 0 if self._network.is_narrow else inputs * units / (2 * (inputs + units) * self._plan.batches.shape[2])
        return max((steps for steps in self._plan.steps if steps <= most), default=0)

    def _step(self, stack: Layers, batches: NDArray[np.int64]) -> _Move:
        passed = forward(self._network, stack, self._inputs[batches], drop_dead=False)
        slopes = example_losses(self._network.loss, passed.outputs, self._targets[batches])[1]
        deltas = backward(self._network, passed, slopes * (self._plan.lr / batches.shape[1]))
        for layer, inputs, delta in zip(stack, passed.inputs, deltas, strict=True):
            layer -= inputs.swapaxes(1, 2) @ delta
        return passed.inputs[0], deltas[0]

    def _losses(self, stack: Layers, first: Floats | None = None, moves: Sequence[_Move] = ()) -> Floats:
        """`first` has the first layer's pre-activations before the `moves`, if those are all the steps so far."""
        losses, seen = [], [np.concatenate(parts, axis=1) for parts in zip(*moves, strict=True)]
        for rows in self._blocks:
            inputs = self._inputs[None, rows]
            moved = first[:, rows] - inputs @ seen[0].swapaxes(1, 2) @ seen[1] if seen and first is not None else None
            # In a stack, which units are dropped would make one rollout's last digits depend on the others.
            outputs = forward(self._network, stack, inputs, drop_dead=self._stack == 1, first=moved).outputs
            losses.append(example_losses(self._network.loss, outputs, self._targets[rows])[0])
        return (np.concatenate(losses, axis=1) * self._plan.shares).sum(axis=1)


def _chosen(moves: list[_Move], members: NDArray[np.bool_]) -> list[_Move]:
    return [(inputs[members], deltas[members]) for inputs, deltas in moves]
