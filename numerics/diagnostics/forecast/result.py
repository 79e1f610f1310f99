"""The result of `forecast`."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ... import result as display
from ...quantities import SCOPE_OF_READINESS
from ..digits import with_error
from .uncertainty import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Forecast(dict[int, float]):
    """The gain for each number of steps: −inf where descent diverges, and NaN where `notes` says why.

    `stderr[k]` is its standard error, so that ±1.96 of it is a 95% interval, and `rollouts[k]` how many were run.
    """

    def __init__(self, estimates: Mapping[int, Estimate], notes: tuple[str, ...] = ()) -> None:
        super().__init__({k: each.gain for k, each in estimates.items()})
        self.stderr = {k: each.stderr for k, each in estimates.items()}
        self.rollouts = {k: each.rollouts for k, each in estimates.items()}
        self.notes = notes

    def to_dict(self) -> dict[str, float]:
        """The gains, for a logger."""
        return {f"forecast_{steps}": gain for steps, gain in self.items()}

    def remarks(self, steps: int) -> tuple[str, ...]:
        """What a reader should know of the gain after so many `steps`."""
        if self[steps] == -math.inf:
            return ("descent diverges",)
        return ("the sign is in doubt",) if abs(self[steps]) < 1.96 * self.stderr[steps] else ()

    def to_frame(self) -> "DataFrame":
        """A row for each number of steps."""
        rows = {k: (gain, self.stderr[k], self.rollouts[k], "; ".join(self.remarks(k))) for k, gain in self.items()}
        return display.frame(rows, "steps", ["gain", "stderr", "rollouts", "remarks"])

    def plot(self) -> "Figure":
        """The gains against the steps, with 95% intervals."""
        return display.gains_figure(self, self.stderr)

    def _repr_html_(self) -> str:
        return display.html([self.to_frame(), *self.notes, SCOPE_OF_READINESS])

    def __repr__(self) -> str:
        lines = []
        for k, gain in self.items():
            shown = "not measured" if math.isnan(gain) else with_error(gain, self.stderr[k])
            lines.append("; ".join([f"k = {k}: {shown}", *self.remarks(k)]))
        return "\n".join(["Gain after k steps, ± its standard error", *lines, *self.notes, SCOPE_OF_READINESS])
