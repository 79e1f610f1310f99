"""What a remedy may see and touch of a network in training."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ...weight_roles import WeightRole

Arrays = Mapping[str, Any]
"""By parameter name, in torch's layout: tensors for a torch model, and numpy arrays on the engine."""
Units = Mapping[str, NDArray[np.intp]]
"""For each hidden layer, the numbers of some of its units."""
Statistic = Literal["mean", "size", "firing", "contribution"]
"""Of a unit's value h over a step's examples and positions: the mean of h, the mean of |h|, the share of h > 0, and
the mean of |h| times the mean size of its outgoing weights after the step."""
LayerStatistics = dict[str, NDArray[Any]]
"""Each `Statistic` as (steps, units), and `examples` as (steps,). Steps that did not train the layer are left out."""


@dataclass(frozen=True)
class StepRule:
    """What to do to the weights θ in every step. The engine does this without leaving its kernel."""

    decay: float = 0.0
    """θ ← (1 − step size × decay)θ, beside the optimiser's own update."""
    pull: float = 0.0
    targets: Arrays = field(default_factory=dict)
    """The gradient of each of these weights gains pull × (θ − target)."""
    bounds: Mapping[str, float] = field(default_factory=dict)
    """After the step, each of these weights is clamped to ± its bound."""


class Learner(Protocol):
    """A network with its optimiser. A remedy's methods run without recording gradients.

    Its methods take `names` from among the keys of `weights`.
    """

    steps: int
    """Optimiser steps since the remedy was attached."""
    tasks: int
    """Tasks that have ended since then."""
    random: np.random.Generator
    """The remedy's own generator, which is saved with its state."""
    batch_size: int | None
    """The examples in each step, if that is known beforehand."""

    @property
    def weights(self) -> Arrays:
        """The weights that the optimiser trains. Change them in place."""

    @property
    def roles(self) -> Mapping[str, WeightRole]:
        """What part each weight plays in its layer."""

    @property
    def head(self) -> Collection[str]:
        """The names of the last weights on each path to the outputs."""

    @property
    def units(self) -> Mapping[str, int]:
        """For each hidden layer that can be reset, its number of units. Empty unless the remedy `reads` something."""

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        """Copies of these weights, to keep in the state."""

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        """A new initialisation of these weights."""

    def statistics(self) -> dict[str, LayerStatistics]:
        """What the remedy `reads`, for the steps since its `after_step` last ran. Layers without any are left out."""

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        """Redraw the incoming weights of `units`, zero their outgoing ones, and clear the optimiser's state of both.

        `units` has their numbers for each layer.
        With `means`, a value for each of these units, the next layer's bias takes over what they gave on average.
        """

    def reset_optimizer(self, names: Collection[str]) -> None:
        """Clear the optimiser's state of these weights, apart from its count of steps."""


class GradientLearner(Learner, Protocol):
    """What a torch model offers besides. Its methods take the `name` of one weight."""

    @property
    def gradients(self) -> Arrays:
        """Dense, and only of the weights that have one. Use `add_to_gradient` to change them."""

    def add_to_gradient(self, name: str, addition: Any) -> None:
        """Add `addition`. A weight without a gradient, which the optimiser skips, is left alone."""

    def step_size(self, name: str) -> float:
        """The optimiser's current one for this weight."""

    def noise(self, like: Any) -> Any:
        """Standard normal numbers in the shape of the tensor `like`, from `random`."""
