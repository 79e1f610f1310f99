"""ReDo, the recycling of dormant units (Sokar, Agarwal, Castro and Evci, 2023)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from ....settings import Rate
from ...learners.protocol import Learner
from ..remedy import Remedy, RemedyState

_LEAST_EXAMPLES = 64


class ReDo(Remedy):
    """After each `every` steps, reset the units whose mean |h| is at most `threshold` times their layer's.

    The mean is over the last step's examples. If those are fewer than 64, earlier steps since the last reset join in.
    """

    threshold: Rate = Field(0.1, lt=1, description="redo resets units at most this active, relative to their layer.")
    every: PositiveInt = Field(1000, description="Steps between the resets of redo.")

    reads = ("size",)
    lookback = _LEAST_EXAMPLES
    on_engine = True
    grid = {"threshold": (0.0, 0.025, 0.1)}
    option_prefix = "redo_"

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen = {}
        for layer, seen in learner.statistics().items():
            examples = seen["examples"]
            recent = examples.sum() - examples.cumsum() < _LEAST_EXAMPLES
            chosen[layer] = self.dormant(examples[recent] @ seen["size"][recent])
        learner.reset_units(chosen)

    def dormant(self, sizes: NDArray[Any]) -> NDArray[np.intp]:
        """The units to reset, from each one's mean |h|. In a layer that is wholly silent, that is all of them."""
        return np.flatnonzero(sizes <= self.threshold * sizes.mean())
