"""Shrink and perturb (Ash and Adams, 2020), with the perturbation of Kumar, Marklund and Van Roy (2023)."""

from pydantic import Field, NonNegativeInt

from ....settings import Rate
from ...learners.protocol import Learner
from ..remedy import Remedy, RemedyState


class ShrinkPerturb(Remedy):
    """θ ← shrink × θ + perturb × θ′, where θ′ is a new initialisation each time. The optimiser's state stays.

    It acts between tasks, or with `every` after each so many steps.
    """

    shrink: Rate = Field(0.8, le=1, description="shrink_perturb multiplies the weights by this between tasks.")
    perturb: Rate = Field(0.1, description="shrink_perturb then adds this multiple of fresh initial weights.")
    every: NonNegativeInt = Field(0, description="If not 0, shrink_perturb acts after each so many steps instead.")

    on_engine = True
    grid = {"shrink": (0.5, 0.8, 0.95)}

    @classmethod
    def options(cls) -> dict[str, str]:
        return {"shrink": "shrink", "perturb": "perturb", "shrink_every": "every"}

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int | None:
        return self.every or None

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        self._apply(learner)

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        if not self.every:
            self._apply(learner)

    def _apply(self, learner: Learner) -> None:
        fresh = learner.fresh_weights(learner.weights)
        for name, weight in learner.weights.items():
            weight *= self.shrink
            weight += self.perturb * fresh[name]
