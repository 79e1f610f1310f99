"""L2-Init, or regenerative regularisation (Kumar, Marklund and Van Roy, 2023)."""

from pydantic import Field

from ....settings import Rate
from ...learners.protocol import Learner, StepRule
from ..remedy import Remedy, RemedyState


class L2Init(Remedy):
    """Train as if the loss had the term (strength/2)‖θ − θ₀‖², where θ₀ are the weights when it is attached.

    The gains and offsets of normalisations are left out.
    """

    strength: Rate = Field(0.001, description="How strongly l2_init pulls the weights towards their initial values.")

    on_engine = True
    grid = {"strength": (0.0001, 0.001, 0.01)}
    option_prefix = "l2_init_"

    def start(self, learner: Learner) -> RemedyState:
        pulled = [name for name, role in learner.roles.items() if role.kind not in ("gain", "offset")]
        return {"initial": learner.copy_weights(pulled)}

    def step_rule(self, learner: Learner, state: RemedyState) -> StepRule:
        return StepRule(pull=self.strength, targets=state["initial"])
