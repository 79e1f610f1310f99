"""The result of `diagnose`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnostic:
    """One measured value, and how it was measured."""

    value: float
    """NaN if it could not be measured; `notes` then says why."""
    convention: str
    examples: int
    """How many examples it was measured on."""
    method: str = "exact"
    """`exact` on those examples, `sampled`, `gram` or `estimate`."""
    cap: int | None = None
    """The highest that a rank could be on so few examples, if the model itself would allow more."""
    notes: tuple[str, ...] = ()

    @property
    def measured(self) -> bool:
        return not math.isnan(self.value)

    @property
    def shown(self) -> str:
        return f"{self.value:.5g}" if self.measured else "not measured"

    @property
    def description(self) -> str:
        sample = f"on {self.examples:,} examples" if self.examples else ""
        capped = f"the sample size caps this rank at {self.cap:,}" if self.cap else ""
        return "; ".join(filter(None, (self.convention, sample, capped, *self.notes)))


@dataclass(frozen=True, repr=False)
class Diagnosis(Mapping[str, float]):
    """Diagnostics by name. `details[name]` has each one's convention, method and sample size."""

    details: dict[str, Diagnostic]

    def __getitem__(self, name: str) -> float:
        return self.details[name].value

    def __iter__(self) -> Iterator[str]:
        return iter(self.details)

    def __len__(self) -> int:
        return len(self.details)

    def to_dict(self, prefix: str = "") -> dict[str, float]:
        """For a logger: what was measured, as plain floats."""
        return {prefix + name: each.value for name, each in self.details.items() if each.measured}

    def __repr__(self) -> str:
        rows = [(name, each.shown, each.description) for name, each in self.details.items()]
        names, values = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
        return "\n".join(f"{name:<{names}}  {value:>{values}}  {description}" for name, value, description in rows)
