"""Resetting the last layer (Nikishin et al., 2022; Dohare et al., 2024, who zero it)."""

from typing import Literal

from pydantic import Field

from ...learners.protocol import Learner
from ..remedy import Remedy, RemedyState


class ResetHead(Remedy):
    """Between tasks, initialise each head anew, or zero it, and clear the optimiser's state of its weights."""

    to: Literal["fresh", "zero"] = Field("fresh", description="What reset_head sets the last layer to.")

    on_engine = True
    grid = {"to": ("fresh", "zero")}
    option_prefix = "reset_head_"

    def start(self, learner: Learner) -> RemedyState:
        return {"head": list(learner.head)}

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        fresh = learner.fresh_weights(state["head"]) if self.to == "fresh" else dict.fromkeys(state["head"], 0)
        for name in state["head"]:
            learner.weights[name][...] = fresh[name]
        learner.reset_optimizer(state["head"])
