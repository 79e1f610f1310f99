"""The projection of Normalize-and-Project (Lyle et al., 2024)."""

from pydantic import Field, PositiveInt

from ...learners.protocol import Learner
from ..remedy import Remedy, RemedyState


class NormalizeProject(Remedy):
    """W ← W × ‖W₀‖/‖W‖ for each matrix W, where W₀ is its value when the remedy is attached.

    The method's other half is a normalisation before each nonlinearity, which the model must bring: only then does
    the projection leave the function as it is. A matrix that starts at zero is left out.
    """

    every: PositiveInt = Field(1, description="Steps between the projections of normalize_project.")

    grid = {"every": (1, 100, 1000)}
    option_prefix = "project_"

    def start(self, learner: Learner) -> RemedyState:
        matrices = [name for name, role in learner.roles.items() if role.kind == "matrix"]
        return {"norms": {name: norm for name in matrices if (norm := float(learner.weights[name].norm()))}}

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        for name, initial in state["norms"].items():
            weight = learner.weights[name]
            weight *= (initial / weight.norm()).nan_to_num(posinf=1.0)
