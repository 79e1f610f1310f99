"""Self-normalised resets (Farias and Jozefiak, 2025), by the rule of the authors' code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from ....settings import Rate
from ...learners.protocol import LayerStatistics, Learner
from ..remedy import Remedy, RemedyState

_SHORTEST, _LONGEST = 100, 20_000
"""The range in which a patience adapts."""


class SelfNormalizedResets(Remedy):
    """Reset a unit once it has not fired (h > 0) for as many examples as its own patience.

    After each `adapt_every` tasks, a unit's patience becomes the `quantile` of the silences that it has ended since,
    if that is shorter, and otherwise doubles. Unlike in the source, the next layer's bias takes over a silent unit's
    last mean. That is 0 for a ReLU, and keeps the function as it is for a saturated tanh or ELU.
    """

    patience: int = Field(
        1000,
        ge=_SHORTEST,
        description="Silent examples after which self_normalized_resets at first resets a unit.",
    )
    quantile: Rate = Field(0.99, gt=0, le=1, description="The quantile of its silences that a unit's patience follows.")
    adapt_every: PositiveInt = Field(16, description="Tasks between the adaptations of each unit's patience.")

    reads = ("mean", "firing")
    on_engine = True
    grid = {"quantile": (0.99, 0.999, 0.9999)}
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
            usual, longer = np.zeros_like(own["patience"]), np.zeros_like(own["ended"])
            for (unit, length), count in sorted(own["long"].items(), reverse=True):
                if own["ended"][unit] - longer[unit] >= self.quantile * own["ended"][unit]:
                    usual[unit] = length
                longer[unit] += count
            usual[own["ended"] - longer >= self.quantile * own["ended"]] = 0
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
