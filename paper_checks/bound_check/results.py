"""What a search for a counterexample to a bound found."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from trainability.numerics.result import Result, frame
from trainability.numerics.smooth.steps import Step

if TYPE_CHECKING:
    from pandas import DataFrame

USUAL_ARGUMENTS = ("strength", "reliability", "smoothness", "lr")


@dataclass(frozen=True, eq=False, repr=False)
class BoundCase(Step):
    """A step, and what the bound promised for it: `value`, then `relation`, then `bound`."""

    bound: float
    relation: str

    @property
    def value(self) -> float:
        return self.gain

    @property
    def slack(self) -> float:
        """Negative where the promise is broken."""
        return slack_of(self.value - self.bound, self.relation)

    @property
    def refutes(self) -> bool:
        return self.slack <= -self.rounding if self.relation in "<>" else self.slack < -self.rounding

    @property
    def relative_slack(self) -> float:
        """How closely the value is known to meet the bound, as a share of the larger. Rounding counts against it."""
        return (abs(self.slack) + self.rounding) / (max(abs(self.value), abs(self.bound)) + self.rounding or 1)

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return {**super().to_dict(), "slack": self.slack}

    def __repr__(self) -> str:
        examples, dimension = self.problem.inputs.shape
        batch = "full batch" if self.batch_size is None else f"batch of {self.batch_size}"
        return (
            f"{self._comparison()} (slack {self.slack:.2g}, rounding {self.rounding:.1g})\n"
            f"  {self.problem.family}, n = {examples}, dimension {dimension}, {batch}\n  {listed(self._settings())}"
        )

    def _comparison(self) -> str:
        return f"gain {self.gain:.9g} against {'a' if self.relation == '≥' else 'an upper'} bound of {self.bound:.9g}"

    def _settings(self) -> dict[str, Any]:
        unusual = {
            "horizon": self.horizon > 1,
            "least_readiness": self.horizon > 1,
            "adaptive": self.adaptive,
            "momentum": self.momentum,
            "buffer": self.buffer is not None,
            "preconditioner": self.preconditioner is not None,
        }
        return {name: getattr(self, name) for name in (*USUAL_ARGUMENTS, *filter(unusual.get, unusual))}


@dataclass(frozen=True, eq=False, repr=False)
class StatementCase(BoundCase):
    """A step that meets a statement's assumptions. `value` and `bound` are the two sides of one conclusion."""

    conclusion: str
    left_side: float
    letters: dict[str, Any]
    """The value of each plain letter by name, and in words any estimate that is not the batch's own gradient."""

    @property
    def value(self) -> float:
        return self.left_side

    def _comparison(self) -> str:
        return f"{self.conclusion}, with the sides {self.value:.9g} and {self.bound:.9g}"

    def _settings(self) -> dict[str, Any]:
        return self.letters


@dataclass(frozen=True, repr=False)
class BoundCheck(Result):
    """What `check_bound` found."""

    name: str
    seed: int
    cases: int
    """Steps tried, up to the first that refutes the bound. Those tried while shrinking do not count."""
    families: dict[str, int]
    """In how many of them the bound made a claim, for each family of problems."""
    tightest: BoundCase | None
    """Of those in which the bound held, the one with the least slack for its size."""
    counterexample: BoundCase | None

    @property
    def holds(self) -> bool:
        """Whether no counterexample was found. That is evidence, not a proof."""
        return self.counterexample is None

    @property
    def skipped(self) -> int:
        """The cases in which the bound made no claim, or that did not meet its assumptions."""
        return self.cases - sum(self.families.values())

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return {
            "bound": self.name,
            "holds": self.holds,
            "seed": self.seed,
            "cases": self.cases,
            "skipped": self.skipped,
            "families": self.families,
            "tightest": self.tightest and self.tightest.to_dict(),
            "counterexample": self.counterexample and self.counterexample.to_dict(),
        }

    def to_frame(self) -> "DataFrame":
        """A row for the tightest case and one for the counterexample, as far as there are any."""
        columns = ["value", "relation", "bound", "slack", *USUAL_ARGUMENTS, "horizon"]
        cases = {"tightest": self.tightest, "counterexample": self.counterexample}
        rows = {name: [case.problem.family, *attrgetter(*columns)(case)] for name, case in cases.items() if case}
        return frame(rows, "case", ["family", *columns])

    def _headline(self) -> list[str]:
        found = f"no counterexample in {self.cases:,} cases" if self.holds else f"refuted at case {self.cases:,}"
        return [f"{self.name}: {found} (seed {self.seed})"]

    def _rows(self) -> list[str]:
        if self.counterexample:
            arrays = [f"  {name} = {array.tolist()}" for name, array in vars(self.counterexample.problem).items()]
            return [f"shrunken counterexample: {self.counterexample}", *arrays]
        counts = self.families | {"no claim made": self.skipped}
        listing = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
        return [f"  {listing}", f"tightest: {self.tightest}"]


def slack_of(gap: Any, relation: str) -> Any:
    """By how much a relation holds, from its left side less its right."""
    return -abs(gap) if relation == "=" else gap if relation in "≥>" else -gap


def listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={np.asarray(value).tolist()!r}" for name, value in values.items())
