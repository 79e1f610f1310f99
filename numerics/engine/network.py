"""What the engine knows of a multilayer perceptron, and its two layouts of weights."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ..arguments import one_of
from .activations import ACTIVATIONS
from .layout import LANES

LOSSES = ("mse", "logistic", "cross_entropy")
MSE, LOGISTIC, CROSS_ENTROPY = range(len(LOSSES))

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
"""Adam's constants are torch's defaults."""

_NARROW_PARAMETERS = 2000

Layers = list[NDArray[Any]]
"""For each layer an array (networks, inputs + 1, outputs): the transposed weights, with the biases as a last row."""


@dataclass(frozen=True)
class Architecture:
    sizes: tuple[int, ...]
    """The number of inputs, each hidden layer's width, and the number of outputs."""
    activation: str
    loss: str
    bias_inputs: tuple[float, ...]
    """For each layer, the constant input that its last row multiplies: 1 for a usual bias, 0 for none."""

    def __post_init__(self) -> None:
        one_of("activation", self.activation, ACTIVATIONS)
        one_of("loss", self.loss, LOSSES)

    @classmethod
    def with_biases(cls, sizes: tuple[int, ...], activation: str, loss: str) -> "Architecture":
        return cls(sizes, activation, loss, (1.0,) * (len(sizes) - 1))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(below + 1, above) for below, above in pairwise(self.sizes)]

    @property
    def parameter_count(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    @property
    def is_narrow(self) -> bool:
        """Whether vectors are better filled with several networks than with the units of one."""
        return self.parameter_count <= _NARROW_PARAMETERS

    @property
    def learners_at_once(self) -> int:
        return LANES if self.is_narrow else 1

    @property
    def codes(self) -> tuple[int, int]:
        """The activation and the loss, as the kernels name them."""
        return list(ACTIVATIONS).index(self.activation), LOSSES.index(self.loss)

    def split(self, vectors: NDArray[Any]) -> Layers:
        """The layers of networks given one to a row, as `torch.nn.utils.parameters_to_vector` lays them out."""
        layers, start = [], 0
        for rows, columns in self.shapes:
            biases, end = start + (rows - 1) * columns, start + rows * columns
            weights = vectors[:, start:biases].reshape(-1, columns, rows - 1).swapaxes(1, 2)
            layers.append(np.concatenate([weights, vectors[:, None, biases:end]], axis=1))
            start = end
        return layers


def join(layers: Layers) -> NDArray[Any]:
    """The inverse of `Architecture.split`."""
    parts = [part for layer in layers for part in (layer[:, :-1].swapaxes(1, 2), layer[:, -1])]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


class ExampleTable(NamedTuple):
    inputs: NDArray[np.float32]
    targets: NDArray[np.float32]
    """One column for each output: the values for mse, ±1 for logistic, one-hot for cross-entropy."""

    @property
    def density(self) -> float:
        """About what share of the inputs is not zero."""
        sample = self.inputs[:256]
        return np.count_nonzero(sample) / max(sample.size, 1)


OptimizerName = Literal["adam", "sgd"]
"""The optimisers that the kernels have, and so those that the benchmarks offer."""


class Pacing(NamedTuple):
    """A departure from the optimiser's own settings, for a little training without weight decay."""

    factors: NDArray[np.float64]
    """Each step's size over the optimiser's."""
    beta1: float


class OptimizerSettings(NamedTuple):
    name: str
    lr: float
    weight_decay: float = 0.0
    """Decoupled, as in AdamW."""

    @property
    def adam(self) -> bool:
        return {"adam": True, "sgd": False}[one_of("optimiser", self.name, get_args(OptimizerName))]

    @property
    def keep(self) -> float:
        """What weight decay leaves of a weight in one step."""
        return 1 - self.lr * self.weight_decay

    def schedule(self, steps_taken: int, steps: int, pacing: Pacing | None = None) -> NDArray[np.float32]:
        """For each of Adam's next steps t, the step size lr/(1 − β₁ᵗ), the factor 1/√(1 − β₂ᵗ) on √v, and 1 − β₁.

        SGD's schedule is empty.
        """
        if not self.adam:
            return np.empty((0, 3), np.float32)
        t = np.arange(steps_taken + 1, steps_taken + steps + 1)
        factors, beta1 = pacing or (1.0, BETA1)
        corrections = -np.expm1(np.log([beta1, BETA2]) * t[:, None])
        columns = self.lr * factors / corrections[:, 0], corrections[:, 1] ** -0.5, np.full(steps, 1 - beta1)
        return np.column_stack(columns).astype(np.float32)


class OptimizerState(NamedTuple):
    """What `torch.optim.Adam` calls `step`, `exp_avg` and `exp_avg_sq`. Under SGD the moments stay zero."""

    steps_taken: int
    first_moments: Layers
    second_moments: Layers


class RolloutPlan(NamedTuple):
    """Which rollouts to run, and how to weigh the examples in their losses."""

    batches: NDArray[np.int64]
    """Rows of the examples, as (rollouts, the last horizon, batch size)."""
    steps: tuple[int, ...]
    """The horizons, increasing."""
    lr: float
    shares: NDArray[np.float64]
    """Each row's share of the full-data loss. Rows past its end are only stepped on."""
    networks: int = 1
    """How many networks will go through this plan in all, which decides what is worth sharing between them."""
