"""Weight clipping (Elsayed, Lan, Lyle and Mahmood, 2024)."""

import math

from pydantic import Field

from ....settings import Rate
from ...learners.protocol import Learner, StepRule
from ..remedy import Remedy, RemedyState


class WeightClipping(Remedy):
    """After each step, clamp each layer's weights and biases to ±kappa/√(inputs to a unit).

    torch's default initialisation fills that range for kappa = 1, and Kaiming's for kappa = √6. Embeddings and
    normalisations have no such scale, and are left out.
    """

    kappa: Rate = Field(2.0, gt=0, description="weight_clipping keeps each weight within this over √(fan-in).")

    on_engine = True
    grid = {"kappa": (1.0, 2.0, 5.0)}
    option_prefix = "clipping_"

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        fan_ins = {name: role.fan_in for name, role in learner.roles.items() if role.fan_in}
        return StepRule(bounds={name: self.kappa / math.sqrt(fan_in) for name, fan_in in fan_ins.items()})
