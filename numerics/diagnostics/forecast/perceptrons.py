"""The forecast for multilayer perceptrons, through the engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...engine.in_numpy.passes import backward, example_losses, forward, with_bias_input
from ...engine.network import Architecture, ExampleTable, Layers, RolloutPlan
from ...engine.routes import rollout_losses
from ...quantities import Floats
from ...random_numbers.batches import Rows
from .design import Design, sort_key
from .estimate import forecast_gains

# Narrow networks are taken together until their passes have this many rows.
_STACK_ROWS = 2**15


def sorted_examples(network: Architecture, table: ExampleTable, picks: Rows) -> Rows:
    """The examples, which are rows of the table, by label and then by input."""
    labels = table.targets.argmax(axis=1) if network.loss == "cross_entropy" else sort_key(table.targets)
    return picks[np.lexsort((sort_key(table.inputs)[picks], labels[picks]))]


def forecast_networks(
    network: Architecture, layers: Layers, table: ExampleTable, design: Design, lr: float
) -> dict[int, Floats]:
    """NaN for a network whose loss is not finite."""
    inputs = _first_inputs(network, layers, table)
    stack = max(1, _STACK_ROWS // len(table.inputs)) if network.is_narrow else 1
    parts = []
    for start in range(0, len(layers[0]), stack):
        descent = EngineDescent(network, [layer[start : start + stack] for layer in layers], table, lr, inputs)
        gains = forecast_gains(descent, design, lr)
        parts.append({k: np.where(descent.sound, each, np.nan) for k, each in gains.items()})
    return {k: np.concatenate([part[k] for part in parts]) for k in parts[0]}


class EngineDescent:
    def __init__(
        self, network: Architecture, layers: Layers, table: ExampleTable, lr: float, inputs: NDArray[Any] | None = None
    ) -> None:
        """`inputs` saves preparing them again for each of many networks."""
        inputs = _first_inputs(network, layers, table) if inputs is None else inputs
        self._network, self._layers, self._table, self._lr = network, layers, table, lr
        passed = forward(network, layers, inputs)
        self._losses, slopes = example_losses(network.loss, passed.outputs, table.targets)
        self._pairs = list(zip(passed.inputs, backward(network, passed, slopes.astype(inputs.dtype)), strict=True))
        self.sound = np.isfinite(self._losses).all(axis=1)

    def gradient(self, rows: Rows) -> tuple[Floats, NDArray[Any]]:
        used, shares = _shares(rows)
        weights = shares[:, None].astype(self._pairs[0][1].dtype)
        parts = [
            inputs.take(used, axis=1).swapaxes(1, 2) @ (deltas.take(used, axis=1) * weights)
            for inputs, deltas in self._pairs
        ]
        loss = (self._losses.take(used, axis=1) * shares).sum(axis=1)
        return loss, np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        judged, shares = _shares(rows)
        used = np.append(judged, np.setdiff1d(batches, judged))
        positions = np.empty(len(self._table.inputs), np.int64)
        positions[used] = np.arange(len(used))
        plan = RolloutPlan(positions[batches], tuple(steps), self._lr, shares)
        losses = rollout_losses(self._network, self._layers, ExampleTable(*(part[used] for part in self._table)), plan)
        return losses[:, :, :1] - losses[:, :, 1:]


def _first_inputs(network: Architecture, layers: Layers, table: ExampleTable) -> NDArray[Any]:
    return with_bias_input(table.inputs.astype(layers[0].dtype, copy=False), network.bias_inputs[0])[None]


def _shares(rows: Rows) -> tuple[Rows, Floats]:
    """The distinct rows, and how often each occurs."""
    counts = np.bincount(rows)
    return np.flatnonzero(counts), counts[counts > 0] / len(rows)
