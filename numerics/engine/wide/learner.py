"""Training of wide networks, and the layout of their weights."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..layout import LANES, QUAD, Singles, aligned_zeros, round_up
from ..network import BETA1, BETA2, Architecture, ExampleTable, Layers, OptimizerSettings, OptimizerState
from ..reductions import reorder_first_units
from ..supervision import Constraints, Supervisor, new_record, stretches
from . import training_kernels
from .passes import FIRST_ROW, FIRST_VECTOR
from .postponing import (
    DECAY_MEAN,
    DECAY_RATIO,
    DECAY_SQUARE,
    EAGER_STEPS,
    KEEP,
    MEANS,
    POSTPONED,
    SPACING,
    SQUARES,
    WEIGHTS,
    apply_all_postponed,
)


class WideLayout:
    """The arrays that `wide.passes` describes, with room for `examples` examples at once."""

    def __init__(self, network: Architecture, examples: int) -> None:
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
        """Zeroed memory for `spacing` interleaved matrices a layer, and views of it as (spacing, rows, units)."""
        memory = aligned_zeros(self._matrices.sum() * spacing * LANES)
        parts = np.split(memory, np.cumsum(self._matrices[:-2]) * spacing * LANES)
        return memory, [
            part.reshape(rows, spacing, -1)[..., :width].swapaxes(0, 1)
            for part, (rows, width) in zip(parts, self._shapes, strict=True)
        ]


class WideLearner:
    """One network that learns one example at a time."""

    def __init__(self, network: Architecture, optimizer: OptimizerSettings, layers: Layers) -> None:
        self._optimizer, self._outputs, self._layout = optimizer, network.sizes[-1], WideLayout(network, 1)
        self._state, self._matrices = self._layout.allocate(SPACING)
        self._postponed = aligned_zeros(len(POSTPONED), round_up(self._layout.rows, LANES))
        self._postponed[KEEP] = 1
        self._units = np.arange(network.sizes[1])
        self._hidden_units = sum(network.sizes[1:-1])
        self._constraints = np.empty((0, 0), np.float32), np.empty(0, np.float32)
        self.steps_taken = 0
        self.set_layers(layers)

    def constrain(self, weight_decay: float, constraints: Constraints | None) -> None:
        self._optimizer = self._optimizer._replace(weight_decay=weight_decay)
        if constraints is not None:
            targets, views = self._layout.allocate(1)
            for view, layer in zip(views, constraints.targets, strict=True):
                view[:] = layer
            by_row = [np.concatenate(constraints.pulls), np.concatenate(constraints.bounds)]
            self._constraints = np.array(by_row, np.float32), targets
            # From here on the moments are always up to date.
            self.set_optimizer_state(self.optimizer_state())

    def arrays(self, network: int) -> list[tuple[Singles, Singles]]:
        assert (self._units[1:] > self._units[:-1]).all(), "only supervised learning keeps the units in order"
        return [(matrices[WEIGHTS], matrices[MEANS:]) for matrices in self._matrices]

    def layers(self) -> Layers:
        return self._read(WEIGHTS, 1.0)

    def set_layers(self, layers: Layers) -> None:
        self._write(WEIGHTS, layers)

    def optimizer_state(self) -> OptimizerState:
        first, second = self._postponed[DECAY_MEAN] / BETA1, self._postponed[DECAY_SQUARE] / BETA2
        return OptimizerState(self.steps_taken, self._read(MEANS, first), self._read(SQUARES, second))

    def set_optimizer_state(self, state: OptimizerState) -> None:
        self.steps_taken = state.steps_taken
        self._write(MEANS, state.first_moments)
        self._write(SQUARES, state.second_moments)
        self._postponed[DECAY_MEAN], self._postponed[DECAY_SQUARE], self._postponed[DECAY_RATIO] = (
            BETA1,
            BETA2,
            BETA1 / BETA2**0.5,
        )

    def _read(self, part: int, row_factors: Singles | float) -> Layers:
        """The weights or a moment, each row times its factor, with the units in their original order."""
        factors = np.broadcast_to(np.float32(row_factors), self._postponed.shape[1])
        layers = [
            matrices[part, None] * factors[start : start + matrices.shape[1], None]
            for matrices, start in zip(self._matrices, self._layout.shape[:, FIRST_ROW], strict=False)
        ]
        return reorder_first_units(layers, np.argsort(self._units)[None])

    def _write(self, part: int, layers: Layers) -> None:
        for matrices, layer in zip(self._matrices, reorder_first_units(layers, self._units[None]), strict=True):
            matrices[part] = layer[0]

    def _put_active_units_first(self) -> None:
        """A dead unit's momentum is zero, and the kernel skips each vector that has none."""
        (inputs, width), shape = self._matrices[0].shape[1:], self._layout.shape
        first, second, *_ = np.split(self._state, shape[1:, FIRST_VECTOR] * SPACING * LANES)
        first, second = first.reshape(inputs, SPACING, -1), second.reshape(width + 1, -1)
        order = np.argsort(-first[-1, SQUARES, :width], kind="stable")
        first[:, :, :width], second[:width] = np.take(first, order, axis=2), second[order]
        self._postponed[:, inputs : inputs + width] = self._postponed[:, inputs + order]
        self._units = self._units[order]

    def learn(self, examples: ExampleTable, picks: NDArray[np.int64], supervisor: Supervisor | None = None) -> Singles:
        inputs, targets = (np.require(part, np.float32, ["C", "W"]) for part in examples)
        rows, optimizer, constrained = np.array(picks[0], np.int64), self._optimizer, len(self._constraints[1]) > 0
        if supervisor is None and not constrained:
            self._put_active_units_first()
        schedule = optimizer.schedule(self.steps_taken, len(rows))
        outputs = np.empty((len(rows), self._outputs), np.float32)
        eager = EAGER_STEPS - self.steps_taken if optimizer.adam and not constrained else 0
        for start, end, recorded in stretches(len(rows), supervisor):
            record = new_record((end - start) * recorded, self._hidden_units)
            for first, last in pairwise([start, *range(start + 1, min(eager + 1, end)), end]):
                training_kernels.learn(
                    *self._layout.arguments,
                    self._state,
                    self._postponed,
                    inputs,
                    targets,
                    rows[first:last],
                    float(optimizer.lr),
                    float(optimizer.keep),
                    schedule[first:last],
                    outputs[first:last],
                    *self._constraints,
                    record[first - start : last - start],
                )
                apply_all_postponed(self._layout.shape, self._state, self._postponed)
            self.steps_taken += end - start
            if supervisor is not None:
                supervisor.pause(end - start, record[None] if recorded else None)
        return outputs[None]
