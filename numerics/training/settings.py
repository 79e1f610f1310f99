"""The settings of the learner and its continual training."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, PositiveInt

from ..engine.activations import ACTIVATIONS
from ..engine.network import OptimizerName
from ..settings import Rate, SeededSettings

if TYPE_CHECKING:
    Activation = str
else:
    Activation = Literal[(*ACTIVATIONS, "crelu")]


def last_tenth(tasks: int) -> range:
    """The training tasks over which remedies are compared: at least one."""
    return range(tasks - max(tasks // 10, 1), tasks)


class TrainingSettings(SeededSettings):
    widths: tuple[PositiveInt, ...] = Field((5, 5), min_length=1, description="Width of each hidden layer.")
    activation: Activation = Field("relu", description="The hidden layers' activation.")
    normalization: Literal["none", "layer"] = Field("none", description="A layer norm before each activation.")
    init: Literal["kaiming", "torch"] = Field(
        "kaiming", description="Initial weights: Kaiming-uniform with zero biases, or torch's default."
    )
    optimizer: OptimizerName = Field("adam", description="Optimiser of the continual training.")
    train_lr: Rate = Field(0.01, description="Step size of the continual training.")
    train_tasks: PositiveInt = Field(1000, description="Training tasks in a run.")
    checkpoint_every: PositiveInt = Field(5, description="Training tasks between checkpoints.")

    @property
    def needs_torch(self) -> bool:
        """Whether the network is one that the engine does not have."""
        return self.normalization != "none" or self.activation not in ACTIVATIONS

    @property
    def checkpoint_count(self) -> int:
        """Checkpoints in a run, with the one before training."""
        return self.train_tasks // self.checkpoint_every + 1
