"""The result of `k_step_gain`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ... import result as display
from ...quantities import SCOPE_OF_READINESS
from ..digits import with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Gain:
    """One horizon's gain. If any rollout diverged, `mean` is −inf and `stderr` is NaN.

    Both are NaN if the loss has no meaningful zero. `fall` is still given.
    """

    mean: float
    stderr: float
    diverged: int
    """How many rollouts diverged."""
    values: NDArray[np.float64] = field(repr=False, compare=False)
    """Each rollout's gain; −inf where its loss is not finite."""
    fall: float = math.nan
    """L(θ) − E L(θ_k), in the units of the loss."""

    def _shown(self) -> str:
        if self.diverged:
            return f"{self.diverged} of {len(self.values)} rollouts diverged"
        if math.isnan(self.mean):
            return f"not measured; the loss falls by {self.fall:.4g}"
        return with_error(self.mean, self.stderr)

    def __repr__(self) -> str:
        return f"Gain {self._shown()}\n{SCOPE_OF_READINESS}"


@dataclass(frozen=True, repr=False)
class Gains(Mapping[int, Gain]):
    """What `k_step_gain` found: a `Gain` for each number of steps."""

    by_steps: dict[int, Gain]
    loss: float
    """L at the checkpoint."""
    examples: int
    notes: tuple[str, ...] = ()

    def __getitem__(self, steps: int) -> Gain:
        return self.by_steps[steps]

    def __iter__(self) -> Iterator[int]:
        return iter(self.by_steps)

    def __len__(self) -> int:
        return len(self.by_steps)

    def to_dict(self) -> dict[str, float]:
        """For a logger. Where the gain is not measured, the fall of the loss stands in its place."""
        values: dict[str, float] = {}
        for steps, gain in self.items():
            relative = {f"gain_{steps}": gain.mean, f"gain_{steps}_stderr": gain.stderr}
            values |= {f"fall_{steps}": gain.fall} if math.isnan(gain.mean) else relative
            values[f"gain_{steps}_diverged"] = float(gain.diverged)
        return values

    def to_frame(self) -> "DataFrame":
        """A row for each number of steps."""
        rows = {k: (each.mean, each.stderr, each.fall, each.diverged) for k, each in self.items()}
        return display.frame(rows, "steps", ["gain", "stderr", "fall", "diverged"])

    def plot(self) -> "Figure":
        """The gains against the steps, with 95% intervals."""
        return display.gains_figure(
            *({k: getattr(each, name) for k, each in self.items()} for name in ("mean", "stderr"))
        )

    def _remarks(self) -> list[str]:
        return [f"From a loss of {self.loss:.5g} on {self.examples:,} examples.", *self.notes, SCOPE_OF_READINESS]

    def __repr__(self) -> str:
        rows = [f"k = {k}: {each._shown()}" for k, each in self.items()]
        return "\n".join(["Gain after k steps, ± its standard error", *rows, *self._remarks()])

    def _repr_html_(self) -> str:
        return display.html([self.to_frame(), *self._remarks()])
