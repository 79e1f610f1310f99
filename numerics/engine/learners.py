"""What the engine's kernels share: the optimiser, a remedy's hold on training, and a rollout's plan.

This module does not import numba.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arguments import one_of
from ..perceptrons import Architecture, Array, ExampleTable, Layers, state_views
from ..quantities import Floats

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
"""Adam's constants are torch's defaults."""

PARTS = WEIGHTS, GRADIENT, MEANS, SQUARES, PULLS, BOUNDS, TARGETS = range(7)
"""What training keeps for each weight. The parts lie one after another in memory, each laid out alike.

A rollout has only the first two, and its gradient holds what rounding left out of the last step."""

RECORDED = VALUE, CONTRIBUTION = range(2)
"""For each hidden unit: its value h in a step, and |h| times the mean size of its outgoing weights after the step.

With mini-batches a record has h for each example, and the mean |h| counts in the contribution."""

Singles = NDArray[np.float32]
Stacks = dict[str, Array]
"""The state dicts of some networks, stacked."""
OptimizerName = Literal["adam", "sgd"]
"""The optimisers that the kernels have, and so those that the benchmarks offer."""


class OptimizerSettings(NamedTuple):
    name: str
    lr: float
    weight_decay: float = 0.0
    """Decoupled, as in AdamW."""
    pace: tuple[float, ...] | float = 1.0
    """Each step's size over `lr`."""
    beta1: float = BETA1
    """A wide network that learns one example at a time always has the usual β₁."""

    @property
    def adam(self) -> bool:
        return one_of("optimiser", self.name, ("adam", "sgd")) == "adam"

    @property
    def keep(self) -> float:
        """What weight decay leaves of a weight in one step."""
        return float(1 - self.lr * self.weight_decay)


@lru_cache(4)
def schedule(optimizer: OptimizerSettings, steps_taken: int, steps: int) -> Floats:
    """For each of the next steps t, its size, Adam's factor 1/√(1 − β₂ᵗ) on √v, and 1 − β₁.

    Adam's step size includes its correction, and so is lr/(1 − β₁ᵗ).
    """
    rates = np.full(steps, optimizer.lr, np.float64) * optimizer.pace
    t = np.arange(steps_taken + 1, steps_taken + steps + 1)
    first, second = -np.expm1(np.log([[optimizer.beta1], [BETA2]]) * t)
    sizes = rates / first if optimizer.adam else rates
    return np.column_stack([sizes, second**-0.5, np.full(steps, 1 - optimizer.beta1)])


class RolloutPlan(NamedTuple):
    """Which rollouts to run, and how to weigh the examples in their losses."""

    batches: NDArray[np.int64]
    """Rows of the examples, as (rollouts, the last horizon, batch size)."""
    steps: tuple[int, ...]
    """The horizons, increasing."""
    lr: float
    shares: Floats
    """Each row's share of the full-data loss. Rows past its end are only stepped on."""
    networks: int = 1
    """How many networks will go through this plan in all, which decides what is worth sharing between them."""


class Supervisor(Protocol):
    """Pauses training, so that a remedy can act."""

    def plan(self, most: int) -> tuple[int, bool]:
        """How many steps to take before the next pause, and whether to record them."""

    def pause(self, steps: int, record: Singles | None) -> None:
        """`record` is (networks, steps, what is recorded, the hidden units of all layers). Networks may change now."""


def for_kernels(array: Array, dtype: Any = np.float32) -> Array:
    """Contiguous and writeable, since numba would compile a kernel again for any other kind of array."""
    return np.require(array, dtype, ["C", "W"])


def by_part(layers: Iterable[Array]) -> list[Stacks]:
    """Views of each part of some layers, which are (parts, networks, inputs + 1, outputs)."""
    return [state_views(list(part)) for part in zip(*layers, strict=True)]


class Learners:
    """Networks of one shape that learn online, each with its own optimiser state.

    `by_name` has the weights and Adam's two moments as views of the kernels' memory, which may be changed between tasks
    and in pauses. The moments are up to a factor on each input's weights. Under SGD they stay zero.
    """

    lanes: int
    """How many networks the kernel has room for."""
    batch_size, steps_taken, _constraints = 1, 0, (False, False)
    recorded_rows = len(RECORDED)

    def __init__(
        self, network: Architecture, optimizer: OptimizerSettings, layers: Layers, parts: list[Stacks]
    ) -> None:
        """`parts` has views of each of the `PARTS`."""
        self.network, self.optimizer, self._parts = network, optimizer, parts
        self.by_name = [parts[WEIGHTS], parts[MEANS], parts[SQUARES]]
        for name, weights in state_views(layers).items():
            parts[WEIGHTS][name][:] = weights

    def true_moments(self) -> list[Stacks]:
        """What `torch.optim.Adam` calls `exp_avg` and `exp_avg_sq`."""
        return self.by_name[1:]

    def constrain(self, pulled: bool, bounded: bool) -> list[Stacks]:
        """The pulls, the bounds and the targets, to fill before the first step.

        If `pulled`, a weight's gradient gains pull × (weight − target). If `bounded`, each step ends within ± bound.
        """
        self._constraints = pulled, bounded
        return self._parts[PULLS:]

    def _rule(self, clears: bool = True) -> tuple[Any, ...]:
        """For `step_optimizer`."""
        return self.optimizer.adam, self.optimizer.keep, *self._constraints, clears

    def learn(self, examples: ExampleTable, picks: NDArray[np.int64], supervisor: Supervisor | None = None) -> Singles:
        """Step through the rows `picks`, and return the outputs before each step, as (networks, picks, outputs).

        `picks` has a row for each network, or one row for all of them.
        """
        table, picks = list(map(for_kernels, examples)), for_kernels(picks.T, np.int64)
        steps, count, sizes = len(picks) // self.batch_size, len(self.by_name[0]["0.bias"]), self.network.sizes
        rates = schedule(self.optimizer, self.steps_taken, steps)
        outputs, done = np.empty((len(picks), sizes[-1], self.lanes), np.float32), 0
        while done < steps:
            stretch, recorded = supervisor.plan(steps - done) if supervisor else (steps, False)
            record = np.zeros((stretch * recorded, self.recorded_rows, sum(sizes[1:-1]), self.lanes), np.float32)
            first = done * self.batch_size
            self._take_steps(*table, picks[first:], rates[done : done + stretch], outputs[first:], record)
            done += stretch
            self.steps_taken += stretch
            if supervisor:
                supervisor.pause(stretch, record.transpose(3, 0, 1, 2)[:count] if recorded else None)
        return outputs.transpose(2, 0, 1)[:count]

    def _take_steps(self, *arrays: Array) -> None:
        """Call the kernel with the inputs, the targets, the picks, the schedule, the outputs and the record."""
        raise NotImplementedError
