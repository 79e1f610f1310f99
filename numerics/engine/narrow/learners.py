"""Continual training of narrow networks, eight at a time."""

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from ..layout import LANES, Singles, aligned_zeros
from ..network import Architecture, ExampleTable, Layers, OptimizerSettings, OptimizerState
from ..supervision import Constraints, Supervisor, new_record, stretches
from .groups import STREAM_VALUES, Groups, as_columns, as_stream, flatten


class NarrowLearners:
    """Up to eight networks that learn one example at a time."""

    def __init__(self, network: Architecture, optimizer: OptimizerSettings, layers: Layers) -> None:
        self._network, self._count = network, len(layers[0])
        self._group = Groups(network, 1, optimizer, 1)
        self.steps_taken = 0
        self.set_layers(layers)

    def set_layers(self, layers: Layers) -> None:
        self._group.weights[0, :, : self._count] = flatten(layers).T

    def layers(self) -> Layers:
        return self._unflatten(self._group.weights[0])

    def optimizer_state(self) -> OptimizerState:
        return OptimizerState(self.steps_taken, *map(self._unflatten, self._group.moments))

    def set_optimizer_state(self, state: OptimizerState) -> None:
        self.steps_taken, *moments = state
        self._group.moments[:, :, : self._count] = [flatten(each).T for each in moments]

    def _unflatten(self, values: Singles) -> Layers:
        shapes = self._network.shapes
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        parts = np.split(values[:, : self._count].T.copy(), ends[:-1], axis=1)
        return [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]

    def constrain(self, weight_decay: float, constraints: Constraints | None) -> None:
        group = self._group
        group.optimizer = optimizer = group.optimizer._replace(weight_decay=weight_decay)
        if constraints is not None:
            widths = np.repeat(self._network.sizes[1:], [rows for rows, _ in self._network.shapes])
            group.constraints = pulls, bounds, targets = aligned_zeros(3, self._network.parameter_count, LANES)
            pulls.T[:] = np.concatenate(constraints.pulls).repeat(widths) * (1 if optimizer.adam else -optimizer.lr)
            bounds.T[:] = np.concatenate(constraints.bounds).repeat(widths)
            targets.T[: self._count] = flatten(constraints.targets)

    def arrays(self, network: int) -> list[tuple[Singles, Singles]]:
        weights, moments = self._group.weights[0, :, network], self._group.moments[:, :, network]
        ends = [0, *accumulate(rows * columns for rows, columns in self._network.shapes)]
        return [
            (weights[start:end].reshape(shape), moments[:, start:end].reshape(2, *shape))
            for (start, end), shape in zip(pairwise(ends), self._network.shapes, strict=True)
        ]

    def learn(self, examples: ExampleTable, picks: NDArray[np.int64], supervisor: Supervisor | None = None) -> Singles:
        columns, outputs = as_columns(examples), []
        piece = max(1, 2 * STREAM_VALUES // len(columns))
        for start, end, recorded in stretches(picks.shape[1], supervisor):
            record = new_record((end - start) * recorded, sum(self._network.sizes[1:-1]), LANES)
            for done in range(0, end - start, piece):
                stream = as_stream(columns, picks[:, start + done : min(start + done + piece, end)])
                outputs.append(self._group.descend(stream, self.steps_taken + done, record=record[done:]))
            self.steps_taken += end - start
            if supervisor is not None:
                supervisor.pause(end - start, record.transpose(3, 0, 1, 2)[: self._count] if recorded else None)
        return np.concatenate(outputs, axis=1).T[: self._count]
