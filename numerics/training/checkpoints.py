"""What training leaves, for any model: checkpoints as numpy arrays, which load and travel without torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..progress import Progress, silent
from ..quantities import Columns, Floats

if TYPE_CHECKING:
    import torch

    from .remedies.remedy import Remedy

State = dict[str, np.ndarray]


class Checkpoint(NamedTuple):
    model: State
    """The model's state dict: parameters and buffers."""
    optimizer: State
    """The optimiser's state, under names such as `0.weight.exp_avg`. Empty if it was not kept."""
    age: int
    """How many tasks the model has been trained on."""


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one run, stacked along a first axis so that the engine can measure them together."""

    ages: NDArray[np.int64]
    model: State
    optimizer: State = field(default_factory=dict)
    """Of as many of the last checkpoints as the trainer chose: Adam's state is twice the size of the weights."""

    def __len__(self) -> int:
        return len(self.ages)

    def __getitem__(self, index: int) -> Checkpoint:
        from_end = range(-len(self), 0)[index]
        optimizer = {name: stack[from_end] for name, stack in self.optimizer.items() if len(stack) >= -from_end}
        return Checkpoint({name: stack[index] for name, stack in self.model.items()}, optimizer, int(self.ages[index]))

    def __iter__(self) -> Iterator[Checkpoint]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: Sequence[int]) -> "Checkpoints":
        """Some of them, without the optimiser's state."""
        rows = list(indices)
        return Checkpoints(self.ages[rows], {name: stack[rows] for name, stack in self.model.items()})


@dataclass(frozen=True)
class TrainedRun:
    checkpoints: Checkpoints
    online: Columns
    """For each training task `loss` and `fresh_loss`, and for a classifier `accuracy` and `fresh_accuracy`.
    The fresh network's are NaN except on the first task after each checkpoint."""
    cost: Columns
    """For each training task the `seconds` of one core that this run and its remedy took. Empty if not measured."""
    sketches: Floats | None = None
    """For each training task, numbers that tell it from another, if the user's code made it."""


class Trainer(Protocol):
    """Picklable. A run depends on the settings, its index and the remedy alone, however the work is split."""

    @property
    def runs_per_job(self) -> int:
        """The most runs that `train` takes at once."""

    def train(self, runs: Sequence[int], remedy: "Remedy", progress: Progress = silent) -> list[TrainedRun]: ...

    def module(self, checkpoint: Checkpoint) -> "torch.nn.Module":
        """A new model in the checkpoint's state."""
