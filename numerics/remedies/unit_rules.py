"""The remedies that replace hidden units, all by `Learner.reset_units`. This needs no torch."""

from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from ..settings import Rate
from .remedy import LayerStatistics, Learner, Remedy, RemedyState, Statistic

_LEAST_EXAMPLES = 64
"""`ReDo` judges a unit on at least so many."""
_SHORTEST, _LONGEST = 100, 20_000
"""The range in which a patience of `SelfNormalizedResets` adapts."""
_FAR_AHEAD = 1024
"""Beyond so many steps, a lower bound will do for the wait of `ContinualBackprop`."""


class ReDo(Remedy):
    """After each `every` steps, reset the units whose mean |h| is at most `threshold` times their layer's.

    The rule is that of Sokar, Agarwal, Castro and Evci (2023). The mean is over the last step's examples. If those are
    fewer than 64, earlier steps since the last reset join in. New weights have the model's own scale, not Xavier's.
    """

    threshold: Rate = Field(0.1, lt=1, description="redo resets units at most this active, relative to their layer.")
    every: PositiveInt = Field(1000, description="Steps between the resets of redo.")

    reads: ClassVar[tuple[Statistic, ...]] = ("size",)
    lookback = _LEAST_EXAMPLES
    on_engine = True
    grid = {"threshold": (0.0, 0.01, 0.025, 0.1, 0.3), "every": (100, 1000)}
    published = ({"threshold": 0.025},)
    option_prefix = "redo_"

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        return self.every

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen = {}
        for layer, seen in learner.statistics().items():
            examples = seen["examples"]
            recent = examples.sum() - examples.cumsum() < _LEAST_EXAMPLES
            sums = [examples[recent] @ seen[name][recent] for name in self.reads]
            # A layer whose first statistic is zero throughout is judged by the last.
            chosen[layer] = self.dormant(sums[0] if sums[0].any() else sums[-1])
        learner.reset_units(chosen)

    def dormant(self, sizes: NDArray[Any]) -> NDArray[np.intp]:
        """The units to reset, from each one's mean |h|. In a layer that is wholly silent, that is all of them."""
        return np.flatnonzero(sizes <= self.threshold * sizes.mean())


class ReGraMa(ReDo):
    """ReDo, with each unit judged by the mean |gradient| of its incoming weights (Liu et al., 2025).

    The authors' code judges on one batch, resets output units too, and keeps the outgoing weights. We do these as ReDo
    does. A layer that gets no gradient at all, as when the loss is flat, is judged by |h|.
    """

    threshold: Rate = Field(
        0.01, lt=1, description="regrama resets units with at most this gradient, relative to their layer."
    )
    every: PositiveInt = Field(1000, description="Steps between the resets of regrama.")

    reads = ("gradient", "size")
    on_engine = True
    published = ({"threshold": 0.1},)
    option_prefix = "regrama_"


class SelfNormalizedResets(Remedy):
    """Reset a unit that has not fired (h > 0) for as many examples as its patience (Farias and Jozefiak, 2025).

    After each `adapt_every` tasks, a unit's patience becomes the `quantile` of the silences that it has ended since,
    if that is shorter, and otherwise doubles. Unlike in the authors' code, the next layer's bias takes over a silent
    unit's last mean. That is 0 for a ReLU, and keeps the function as it is for a saturated tanh or ELU.
    """

    patience: int = Field(
        1000, ge=_SHORTEST, description="Silent examples after which self_normalized_resets at first resets a unit."
    )
    quantile: Rate = Field(0.99, gt=0, le=1, description="The quantile of its silences that a unit's patience follows.")
    adapt_every: PositiveInt = Field(16, description="Tasks between the adaptations of each unit's patience.")

    reads = ("mean", "firing")
    on_engine = True
    grid = {"quantile": (0.9, 0.99, 0.999, 0.9999)}
    option_prefix = "snr_"

    def start(self, learner: Learner) -> RemedyState:
        """`ended` counts each unit's silences. `long` counts those of at least 100 examples, by unit and length."""
        return {
            layer: {
                "silence": np.zeros(count, np.int64),
                "patience": np.full(count, self.patience),
                "ended": np.zeros(count, np.int64),
                "long": {},
            }
            for layer, count in learner.units.items()
        }

    def steps_until_due(self, learner: Learner, state: RemedyState) -> int:
        if learner.batch_size is None:
            return 1
        # A unit that fires just now cannot be due sooner than one that goes on being silent.
        examples = min(int((own["patience"] - own["silence"]).min()) for own in state.values())
        return max(-(-examples // learner.batch_size), 1)

    def after_step(self, learner: Learner, state: RemedyState) -> None:
        chosen, means = {}, {}
        for layer, seen in learner.statistics().items():
            own = state[layer]
            _follow_silences(own, seen)
            if len(units := np.flatnonzero(own["silence"] >= own["patience"])):
                chosen[layer], means[layer] = units, seen["mean"][-1, units]
                own["ended"][units] += 1
                _note_long(own, units, own["silence"][units])
                own["silence"][units] = 0
        learner.reset_units(chosen, means)

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        if learner.tasks % self.adapt_every:
            return
        for own in state.values():
            usual, left, needed = np.zeros_like(own["ended"]), own["ended"].copy(), self.quantile * own["ended"]
            for (unit, length), count in sorted(own["long"].items(), reverse=True):
                if left[unit] >= needed[unit]:
                    usual[unit] = length
                left[unit] -= count
            usual[left >= needed] = 0
            adapted = np.where(usual < own["patience"], usual, 2 * own["patience"])
            own["patience"] = adapted.clip(_SHORTEST, max(_LONGEST, self.patience))
            own["ended"][:], own["long"] = 0, {}


def _follow_silences(own: RemedyState, seen: LayerStatistics) -> None:
    fired, clock = seen["firing"] > 0, seen["examples"].cumsum()[:, None]
    # The count of examples at each unit's latest firing: before the first step, and after each.
    latest = np.maximum.accumulate(np.vstack([-own["silence"], np.where(fired, clock, -own["silence"])]))
    lengths = (clock - seen["examples"][:, None] - latest[:-1]) * fired
    own["ended"] += np.count_nonzero(lengths, axis=0)
    steps, units = np.nonzero(lengths >= _SHORTEST)
    _note_long(own, units, lengths[steps, units])
    own["silence"] = clock[-1] - latest[-1]


def _note_long(own: RemedyState, units: NDArray[np.intp], lengths: NDArray[Any]) -> None:
    for key in zip(units.tolist(), lengths.tolist(), strict=True):
        own["long"][key] = own["long"].get(key, 0) + 1


class ContinualBackprop(Remedy):
    """Replace the least useful units at a steady rate (Dohare et al., 2024, with their code's `accumulate`).

    After each step, a unit's age a rises by 1, its mean is f ← decay × f + (1 − decay) mean h, and its utility is
    u ← decay × u + (1 − decay) mean |h| × mean |outgoing weight|. Each unit older than `maturity` adds
    `replacement_rate` to its layer's quota. Each whole 1 in the quota resets the mature unit of least
    u/(1 − decayᵃ). The next layer's bias takes over its f/(1 − decayᵃ), and its a, f and u become 0.

    The utility "adaptable_contribution", which the authors use on Permuted MNIST, SCR and ImageNet, has
    mean |h − f/(1 − decayᵃ)| in place of mean |h|, and is divided by the mean |incoming weight|.

    We depart from their code in three ways. It zeroes f before it reads it, and so moves no bias. It draws new weights
    at Kaiming's scale, not the model's. And it zeroes Adam's count of steps, which it keeps for each weight.
    """

    replacement_rate: Rate = Field(
        0.0001, le=1, description="Share of the mature units that continual_backprop replaces in each step."
    )
    maturity: NonNegativeInt = Field(100, description="Steps for which continual_backprop spares a new unit.")
    decay: Rate = Field(0.99, lt=1, description="How much of its utility a unit keeps in a step of continual_backprop.")
    utility: Literal["contribution", "adaptable_contribution"] = Field(
        "contribution", description="What continual_backprop ranks the units by."
    )

    on_engine = True
    grid = {
        "replacement_rate": (0.000001, 0.00001, 0.0001, 0.001, 0.01),
        "utility": ("contribution", "adaptable_contribution"),
    }
    published = ({"utility": "adaptable_contribution"},)
    option_prefix = "cbp_"

    @property
    def reads(self) -> tuple[Statistic, ...]:  # type: ignore[override]
        is_adaptable = self.utility != "contribution"
        return ("mean", "values", "incoming", "outgoing") if is_adaptable else ("mean", "contribution")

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
        useful = seen["contribution"] if self.utility == "contribution" else self._adaptable(own, seen)
        own["mean"] = self.decay**steps * own["mean"] + shares @ seen["mean"]
        own["utility"] = self.decay**steps * own["utility"] + shares @ useful
        own["quota"] += _as_ratio(self.replacement_rate)[0] * self._mature_steps(own, steps)
        own["age"] += steps

    def _adaptable(self, own: RemedyState, seen: LayerStatistics) -> NDArray[Any]:
        mean, deviations = own["mean"], []
        for step, values in enumerate(seen["values"]):
            mean = self.decay * mean + (1 - self.decay) * seen["mean"][step]
            deviations.append(np.abs(values - mean / (1 - self.decay ** (own["age"] + step + 1))).mean(axis=0))
        return np.array(deviations) * seen["outgoing"] / np.maximum(seen["incoming"], 1e-30)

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
