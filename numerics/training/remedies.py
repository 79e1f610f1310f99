"""Remedies for loss of plasticity. To add one, write its class and name it in `REMEDIES`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from trainability.numerics.engine.network import Layers, OptimizerSettings
from trainability.numerics.settings import FrozenSettings, Rate

if TYPE_CHECKING:
    from trainability.numerics.engine.routes import Learners


class Remedy(FrozenSettings):
    """Changes nothing. A subclass's fields become options, keywords and keys of the TOML file."""

    def optimizer(self, plain: OptimizerSettings) -> OptimizerSettings:
        """The optimiser to train with. Raises a ValueError if the remedy cannot work with this one."""
        return plain

    def between_tasks(self, learners: "Learners", initial_weights: Callable[[], Layers]) -> None:
        """Called before each task but the first. `initial_weights` draws new ones at each call."""


class WeightDecay(Remedy):
    """θ ← (1 − lr × weight_decay)θ at each step, as in AdamW."""

    weight_decay: Rate = Field(0.01, description="Decoupled weight decay of the weight_decay remedy.")

    def optimizer(self, plain: OptimizerSettings) -> OptimizerSettings:
        if self.weight_decay * plain.lr >= 1:
            raise ValueError("weight_decay × train_lr must be below 1, or one step would wipe out the weights")
        return plain._replace(weight_decay=self.weight_decay)


class ShrinkPerturb(Remedy):
    """θ ← shrink × θ + perturb × θ′ between tasks, where θ′ is a new initialisation."""

    shrink: Rate = Field(0.8, le=1, description="shrink_perturb multiplies the weights by this between tasks.")
    perturb: Rate = Field(0.1, description="shrink_perturb then adds this multiple of fresh initial weights.")

    def between_tasks(self, learners: "Learners", initial_weights: Callable[[], Layers]) -> None:
        pairs = zip(learners.layers(), initial_weights(), strict=True)
        learners.set_layers([self.shrink * old + self.perturb * new for old, new in pairs])


REMEDIES: dict[str, type[Remedy]] = {"none": Remedy, "weight_decay": WeightDecay, "shrink_perturb": ShrinkPerturb}
