"""Training of wide networks, and the layout of their weights."""

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.engine.layout import LANES, QUAD, Singles, aligned_zeros, round_up
from trainability.numerics.engine.network import Examples, Layers, Network, Optimizer
from trainability.numerics.engine.reductions import reorder_first_units
from trainability.numerics.engine.wide import training_kernels
from trainability.numerics.engine.wide.passes import FIRST_VECTOR
from trainability.numerics.engine.wide.training_kernels import EAGER_STEPS, KEEP, OWED, SPACING


class WideLayout:
    """The arrays that `wide.passes` describes, with room for `examples` examples at once."""

    def __init__(self, network: Network, examples: int) -> None:
        self._shapes = network.shapes
        units = np.array(network.sizes, np.int64)
        vectors = np.append(-(-units[1:] // LANES), 0)
        slots = np.array([round_up(count + 2 * LANES, QUAD * LANES) for count in network.sizes])
        self._matrices = (units + 1) * vectors
        starts = [np.cumsum(lengths) - lengths for lengths in (slots, self._matrices, units + 1)]
        self.shape = np.column_stack([units, starts[0], vectors, starts[1], starts[2]])
        self.rows = int(starts[2][-1])
        self.arguments = (
            self.shape,
            network.codes,
            np.array(network.bias_inputs, np.float32),
            aligned_zeros(3, examples, slots.sum()),
            np.zeros((examples, slots.sum()), np.int32),
            aligned_zeros(4, network.sizes[-1], QUAD * LANES),
        )

    def allocate(self, spacing: int) -> tuple[Singles, list[Singles]]:
        """Zeroed memory for the weights, and a view of each layer's matrix in it."""
        memory = aligned_zeros(self._matrices.sum() * spacing * LANES)
        parts = np.split(memory, np.cumsum(self._matrices[:-2]) * spacing * LANES)
        return memory, [
            part.reshape(rows, -1)[:, :width] for part, (rows, width) in zip(parts, self._shapes, strict=True)
        ]


class WideLearner:
    """One network that learns one example at a time."""

    def __init__(self, network: Network, optimizer: Optimizer, layers: Layers) -> None:
        self._optimizer, self._outputs, self._layout = optimizer, network.sizes[-1], WideLayout(network, 1)
        self._state, self._matrices = self._layout.allocate(SPACING)
        self._owed = aligned_zeros(len(OWED), round_up(self._layout.rows, LANES))
        self._owed[KEEP] = 1
        self._units = np.arange(network.sizes[1])
        self.steps_taken = 0
        self.set_layers(layers)

    def set_layers(self, layers: Layers) -> None:
        for matrix, layer in zip(self._matrices, reorder_first_units(layers, self._units[None]), strict=True):
            matrix[:] = layer[0]

    def layers(self) -> Layers:
        return reorder_first_units([matrix[None].copy() for matrix in self._matrices], np.argsort(self._units)[None])

    def _put_busy_units_first(self) -> None:
        """A dead unit's momentum is zero, and the kernel skips each vector that has none."""
        (inputs, width), shape = self._matrices[0].shape, self._layout.shape
        first, second, *_ = np.split(self._state, shape[1:, FIRST_VECTOR] * SPACING * LANES)
        first, second = first.reshape(inputs, SPACING, -1), second.reshape(width + 1, -1)
        order = np.argsort(-first[-1, 2, :width], kind="stable")
        first[:, :, :width], second[:width] = np.take(first, order, axis=2), second[order]
        self._owed[:, inputs : inputs + width] = self._owed[:, inputs + order]
        self._units = self._units[order]

    def learn(self, examples: Examples, picks: NDArray[np.int64]) -> Singles:
        inputs, targets = (np.require(part, np.float32, ["C", "W"]) for part in examples)
        rows, optimizer = np.array(picks[0], np.int64), self._optimizer
        self._put_busy_units_first()
        schedule = optimizer.schedule(self.steps_taken, len(rows))
        outputs = np.empty((len(rows), self._outputs), np.float32)
        eager = min(max(EAGER_STEPS - self.steps_taken, 0), len(rows)) if optimizer.adam else 0
        for steps in [*(slice(step, step + 1) for step in range(eager)), slice(eager, None)]:
            training_kernels.learn(
                *self._layout.arguments,
                self._state,
                self._owed,
                inputs,
                targets,
                rows[steps],
                float(optimizer.lr),
                float(optimizer.keep),
                schedule[steps],
                outputs[steps],
            )
            training_kernels.settle_all(self._layout.shape, self._state, self._owed)
        self.steps_taken += len(rows)
        return outputs[None]
