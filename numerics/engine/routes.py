"""The engine's two jobs, each sent to the family of kernels that suits the network's shape."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .compiling import is_compiled
from .in_numpy.precision import refine
from .layout import Singles
from .narrow import kernels as narrow_kernels
from .narrow.groups import narrow_rollouts
from .narrow.learners import NarrowLearners
from .network import Architecture, ExampleTable, Layers, OptimizerSettings, OptimizerState, RolloutPlan
from .supervision import Constraints, Supervisor
from .wide import rollout_kernels as wide_rollout_kernels
from .wide.learner import WideLearner
from .wide.rollouts import wide_rollouts


class Learners(Protocol):
    """Networks of one shape that learn one example at a time, each with its own optimiser state."""

    def layers(self) -> Layers: ...

    def set_layers(self, layers: Layers) -> None:
        """Replace the weights, and keep the optimiser's state."""

    def optimizer_state(self) -> OptimizerState:
        """A copy, with the moments laid out as the weights are."""

    def set_optimizer_state(self, state: OptimizerState) -> None:
        """Training then goes on as it would have where the state was taken, up to float32's rounding."""

    def constrain(self, weight_decay: float, constraints: Constraints | None) -> None:
        """Set the rules of every step, before the first."""

    def arrays(self, network: int) -> list[tuple[Singles, Singles]]:
        """For a supervisor: views of each layer of one network, and of its two moments up to a factor on each row."""

    def learn(self, examples: ExampleTable, picks: NDArray[np.int64], supervisor: Supervisor | None = None) -> Singles:
        """Step through the rows `picks`, of shape (networks, steps). Return the outputs before each step."""


def start_learners(network: Architecture, optimizer: OptimizerSettings, layers: Layers) -> Learners:
    """Up to `network.learners_at_once` networks, with the optimiser in its initial state."""
    return (NarrowLearners if network.is_narrow else WideLearner)(network, optimizer, layers)


def rollout_losses(
    network: Architecture, layers: Layers, examples: ExampleTable, plan: RolloutPlan
) -> NDArray[np.float64]:
    """Run plain SGD from each network on the plan's batches.

    Returns the full-data losses as (networks, rollouts, 1 + horizons), the initial loss first. They are not finite
    where a rollout diverged, and no network's or rollout's numbers depend on which others it is run with.
    A change of loss that is too small for float32 is found in float64.
    """
    if not 0 <= plan.batches.min() <= plan.batches.max() < len(examples.inputs):  # No kernel checks bounds.
        raise ValueError(f"the batches must pick from the {len(examples.inputs):,} examples")
    losses = (narrow_rollouts if network.is_narrow else wide_rollouts)(network, layers, examples, plan)
    refine(network, layers, examples, plan, losses)
    return losses


def rollouts_are_compiled(network: Architecture) -> bool:
    kernels: Any = narrow_kernels if network.is_narrow else wide_rollout_kernels
    return is_compiled(kernels.descend) and is_compiled(kernels.add_losses)
