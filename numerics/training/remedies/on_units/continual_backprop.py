"""Continual backpropagation (Dohare et al., 2024), with the contribution utility of their Algorithm 1."""

from fractions import Fraction
from functools import cache, lru_cache

import numpy as np
from pydantic import Field, NonNegativeInt

from ....settings import Rate
from ...learners.protocol import LayerStatistics, Learner
from ..remedy import Remedy, RemedyState

_FAR_AHEAD = 1024
"""Beyond so many steps, a lower bound on the wait will do."""


class ContinualBackprop(Remedy):
    """Replace the least useful units at a steady rate.

    After each step, a unit's age a rises by 1, its mean is f ← decay × f + (1 − decay) mean h, and its utility is
    u ← decay × u + (1 − decay) mean |h| × mean |outgoing weight|. Each unit older than `maturity` adds
    `replacement_rate` to its layer's quota. Each whole 1 in the quota resets the mature unit of least
    u/(1 − decayᵃ). The next layer's bias takes over its f/(1 − decayᵃ), and its a, f and u become 0.
    """

    replacement_rate: Rate = Field(
        0.0001, le=1, description="Share of the mature units that continual_backprop replaces in each step."
    )
    maturity: NonNegativeInt = Field(100, description="Steps for which continual_backprop spares a new unit.")
    decay: Rate = Field(0.99, lt=1, description="How much of its utility a unit keeps in a step of continual_backprop.")

    reads = ("mean", "contribution")
    on_engine = True
    grid = {"replacement_rate": (0.00001, 0.0001, 0.001)}
    option_prefix = "cbp_"

    def start(self, learner: Learner) -> RemedyState:
        return {
            layer: {"age": np.zeros(count, np.int64), "mean": np.zeros(count), "utility": np.zeros(count), "quota": 0}
            for layer, count in learner.units.items()
        }

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen, means = {}, {}
        for layer, seen in learner.statistics().items():
            own = state[layer]
            self._catch_up(own, seen)
            count, own["quota"] = divmod(own["quota"], _as_ratio(self.replacement_rate)[1])
            if count:
                mature = (own["age"] > self.maturity).nonzero()[0]
                correction = 1 - self.decay ** own["age"][mature]
                least = (own["utility"][mature] / correction).argsort(kind="stable")[:count]
                chosen[layer] = units = mature[least]
                means[layer] = own["mean"][units] / correction[least]
                own["age"][units] = own["mean"][units] = own["utility"][units] = 0
        learner.reset_units(chosen, means)

    def _catch_up(self, own: RemedyState, seen: LayerStatistics) -> None:
        """Several steps at once. No unit was due for replacement before the last of them."""
        steps = len(seen["examples"])
        shares = _shares(self.decay, steps, seen["mean"].dtype)
        own["mean"] = self.decay**steps * own["mean"] + shares @ seen["mean"]
        own["utility"] = self.decay**steps * own["utility"] + shares @ seen["contribution"]
        own["quota"] += _as_ratio(self.replacement_rate)[0] * self._mature_steps(own, steps)
        own["age"] += steps

    def _mature_steps(self, own: RemedyState, steps: int) -> int:
        """Over so many more steps, the sum of the numbers of mature units."""
        young = own["age"][own["age"] < self.maturity].tolist()
        return steps * len(own["age"]) - sum(min(self.maturity - age, steps) for age in young)

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int | None:
        numerator, denominator = _as_ratio(self.replacement_rate)
        if not numerator:
            return None
        waits = []
        for own in state.values():
            steps, needed = 0, -((own["quota"] - denominator) // numerator)
            missing = needed
            while missing > 0:
                steps += -(-missing // len(own["age"]))
                missing = needed - self._mature_steps(own, steps) if steps < _FAR_AHEAD else 0
            waits.append(steps)
        return min(waits)


@lru_cache(64)
def _shares(decay: float, steps: int, dtype: np.dtype) -> np.ndarray:
    """The weight of each of the last steps in a running mean."""
    return ((1 - decay) * decay ** np.arange(steps - 1, -1, -1)).astype(dtype)


@cache
def _as_ratio(rate: float) -> tuple[int, int]:
    """The quota counts in whole fractions of the rate, so that rounding never moves a replacement by a step."""
    return Fraction(str(rate)).as_integer_ratio()
