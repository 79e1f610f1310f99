"""What a function and a statement are both turned into: a test, which says what the bound promised for a step."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainability.numerics.smooth.steps import Step, plain

_MOMENTA = (0.9, 0.5, 0.99, 0.0)
VARIED: dict[str, dict[str, Any]] = {
    "horizon": {"horizon": (1, 2, 3, 4)},
    "momentum": {"momentum": _MOMENTA},
    "buffer": {"momentum": _MOMENTA, "with_buffer": True},
    "preconditioner": {"preconditioner": "definite"},
}
"""For each quantity that is fixed in one step of plain SGD, the options of `sgd_steps` under which it varies."""


@dataclass(frozen=True, eq=False, repr=False)
class BoundCase(Step):
    """A step, and what the bound promised for it: `value`, then `relation`, then `bound`."""

    conclusion: str
    """The promise as text. For a function, `value` is the gain and `bound` is what the function returned."""
    value: float
    relation: str
    bound: float
    letters: dict[str, Any]
    """A function's arguments. Or a statement's letters, and in words any estimate that is not the batch's gradient."""

    @property
    def slack(self) -> float:
        """By how much the promise is kept. It is negative where the promise is broken."""
        return slack_of(self.value - self.bound, self.relation)

    @property
    def refutes(self) -> bool:
        """Whether the promise is broken by more than `rounding`."""
        return self.slack <= -self.rounding if self.relation in "<>" else self.slack < -self.rounding

    @property
    def relative_slack(self) -> float:
        """How closely the value is known to meet the bound, as a share of the larger. Rounding counts against it."""
        return (abs(self.slack) + self.rounding) / (max(abs(self.value), abs(self.bound)) + self.rounding or 1)

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return {**super().to_dict(), "slack": self.slack}

    def __repr__(self) -> str:
        return (
            f"{self.conclusion}, with the sides {self.value:.9g} and {self.bound:.9g} (slack {self.slack:.2g})\n"
            f"  {self.problem.family}, batch size {self.batch_size or 'full'}, horizon {self.horizon}\n"
            f"  {listed(self.letters)}"
        )


class BoundTest(NamedTuple):
    name: str
    options: dict[str, Any]
    """Those of `sgd_steps` that suit the bound."""
    case: Callable[[Step], BoundCase | str]
    """A step's case. Where the bound claims nothing about the step, it gives what the step lacks."""


def slack_of(gap: Any, relation: str) -> Any:
    """By how much a relation holds, from its left side less its right."""
    return -abs(gap) if relation == "=" else gap if relation in "≥>" else -gap


def varying(quantities: Iterable[str]) -> dict[str, Any]:
    """The options of `sgd_steps` under which these quantities vary."""
    return {option: value for name in quantities for option, value in VARIED.get(name, {}).items()}


def listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in plain(values).items())
