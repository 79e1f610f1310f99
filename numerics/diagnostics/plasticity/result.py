"""The result of `plasticity`, and how it shows."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ... import result as display
from ...intervals import Interval
from ...quantities import Floats
from .comparison import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_POINTS = 40


@dataclass(frozen=True, repr=False)
class Plasticity:
    """How well a model learned a task, beside a reference. Each interval is a 95% one."""

    verdict: Verdict
    """"lost", "kept" or "unclear"."""
    reason: str
    loss: Interval
    """After training, on the examples held out. Infinite if a repeat diverged."""
    reference_loss: Interval
    gap: Interval
    """`loss` minus `reference_loss`, paired by repeat."""
    accuracy: Interval
    """NaN if the task has no classes."""
    reference_accuracy: Interval
    curve: Floats = field(compare=False)
    """(repeats, steps): the loss of each step's batch, before that step."""
    reference_curve: Floats = field(compare=False)
    reference: str
    """What the reference was, in words."""
    training: str
    """The optimiser and the budget, in words."""
    random_targets: bool
    reference_learned: bool
    """If not, as under random labels, the losses on the examples judged say little."""
    notes: tuple[str, ...] = ()

    @property
    def training_loss(self) -> float:
        """The model's mean loss on its batches over the last tenth of the steps."""
        return _late(self.curve)

    def to_dict(self) -> dict[str, float]:
        """For a logger: what was measured, as plain floats."""
        values = {name: each.mean for name, each in self._intervals().items()}
        values |= {"gap_low": self.gap.low, "gap_high": self.gap.high}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def to_frame(self) -> "DataFrame":
        """A row for each loss, for the gap and for each accuracy, with its mean, low and high."""
        rows = {name: (each.mean, each.low, each.high) for name, each in self._intervals().items()}
        return display.frame(rows, "quantity", ["mean", "low", "high"])

    def plot(self) -> "Figure":
        """Both learning curves, with the range of the repeats, and the losses that the verdict rests on."""
        figure = display.figure(7, 3.6)
        curves, ends = figure.subplots(1, 2, width_ratios=(4, 1.2), sharey=True)
        both = {"model": (self.curve, self.loss), "reference": (self.reference_curve, self.reference_loss)}
        for place, (name, (curve, loss)) in enumerate(both.items()):
            bins = np.array_split(np.arange(curve.shape[1]), min(_POINTS, curve.shape[1]))
            steps, values = [each.mean() for each in bins], np.array([curve[:, each].mean(1) for each in bins])
            curves.plot(steps, values.mean(1), color=f"C{place}", label=name)
            curves.fill_between(steps, values.min(1), values.max(1), color=f"C{place}", alpha=0.2, linewidth=0)
            if math.isfinite(loss.mean):
                ends.errorbar(place, loss.mean, loss.high - loss.mean, fmt="o", color=f"C{place}", capsize=4)
        known = np.concatenate([self.curve, self.reference_curve]).mean(0)
        if (known > 0).all() and known.max() > 30 * known.min():
            curves.set_yscale("log")
        curves.set(xlabel="step", ylabel="loss", title="On each batch, before its step")
        ends.set(
            xticks=(0, 1), xticklabels=both, xlim=(-0.6, 1.6), title="At the end" if self.random_targets else "Held out"
        )
        curves.legend(frameon=False)
        figure.suptitle(f"Plasticity {self.verdict}")
        return figure

    def __repr__(self) -> str:
        rows = [f"  {name.replace('_', ' '):<20}{each:#.3g}" for name, each in self._intervals().items()]
        return "\n".join([self._headline(), *rows, *self._remarks()])

    def _repr_html_(self) -> str:
        return display.html([self._headline(), self.to_frame(), *self._remarks()])

    def _headline(self) -> str:
        return f"Plasticity {self.verdict}: {self.reason}."

    def _remarks(self) -> list[str]:
        lines = [f"Reference: {self.reference}.", f"Training: {self.training}."]
        if not self.reference_learned and not math.isnan(self.gap.low):
            ours, theirs = self.training_loss, _late(self.reference_curve)
            lines.append(f"On their last batches, the model's loss was {ours:.3g} and the reference's {theirs:.3g}.")
        return lines + [f"Note: {each}." for each in self.notes]

    def _intervals(self) -> dict[str, Interval]:
        accuracies = [name for name in ("accuracy", "reference_accuracy") if getattr(self, name).runs]
        return {name: getattr(self, name) for name in ("loss", "reference_loss", "gap", *accuracies)}


def _late(curve: Floats) -> float:
    return float(curve[:, -math.ceil(curve.shape[1] / 10) :].mean())
