"""Decoupled weight decay (Loshchilov and Hutter, 2019)."""

from pydantic import Field

from ....settings import Rate
from ...learners.protocol import Learner, StepRule
from ..remedy import Remedy, RemedyState


class WeightDecay(Remedy):
    """θ ← (1 − α × weight_decay)θ in each step, as in AdamW, where α is the optimiser's current step size."""

    weight_decay: Rate = Field(0.01, description="Decoupled weight decay of the weight_decay remedy.")

    on_engine = True
    grid = {"weight_decay": (0.001, 0.01, 0.1)}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        return StepRule(decay=self.weight_decay)
