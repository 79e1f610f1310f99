"""The result of `diagnose`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING

from .. import result as display
from ..quantities import SCOPE_OF_READINESS
from .digits import with_error
from .units.findings import LayerRow, Profiles, findings
from .units.plot import plot_layers

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Diagnostic:
    """One measured value, and how it was measured."""

    value: float
    """NaN if it could not be measured; `notes` then says why."""
    convention: str
    examples: int
    """How many examples it was measured on."""
    method: str = "exact"
    """`exact` on those examples, `sampled`, `gram`, `sketch` or `estimate`."""
    cap: int | None = None
    """The highest that a rank could be on so few examples, if the model itself would allow more."""
    notes: tuple[str, ...] = ()
    stderr: float | None = None
    """The standard error, where the diagnostic has one."""

    @property
    def measured(self) -> bool:
        return not math.isnan(self.value)

    @property
    def shown(self) -> str:
        return with_error(self.value, self.stderr or 0) if self.measured else "not measured"

    @property
    def description(self) -> str:
        sample = f"on {self.examples:,} examples" if self.examples else ""
        capped = f"the sample size caps this rank at {self.cap:,}" if self.cap else ""
        return "; ".join(filter(None, (self.convention, sample, capped, *self.notes)))


@dataclass(frozen=True, repr=False)
class Diagnosis(Mapping[str, float]):
    """Diagnostics by name. `details[name]` has each one's convention, method and sample size."""

    details: dict[str, Diagnostic]
    _profiles: Profiles = field(default_factory=dict, compare=False)
    _reference: Profiles | None = field(default=None, compare=False)

    def __getitem__(self, name: str) -> float:
        return self.details[name].value

    def __iter__(self) -> Iterator[str]:
        return iter(self.details)

    def __len__(self) -> int:
        return len(self.details)

    @property
    def layers(self) -> "DataFrame":
        """A row for each hidden layer, by name. With a reference, each column NAME is followed by `reference_NAME`."""
        frame = _layer_frame(self._profiles)
        if self._reference is None:
            return frame
        both = frame.join(_layer_frame(self._reference).add_prefix("reference_"))
        return both[[name for column in frame for name in (column, f"reference_{column}")]]

    @property
    def findings(self) -> dict[str, tuple[str, ...]]:
        """For each hidden layer that stands out, how it does."""
        return findings(self._profiles, self._reference)

    def to_dict(self, prefix: str = "") -> dict[str, float]:
        """For a logger: what was measured, as plain floats. A rank that its sample caps comes with `NAME_cap`.

        Each key starts with `prefix`.
        """
        values = {name: each.value for name, each in self.details.items() if each.measured}
        caps = {f"{name}_cap": float(each.cap) for name, each in self.details.items() if each.cap}
        return {prefix + name: value for name, value in (values | caps).items()}

    def to_frame(self) -> "DataFrame":
        """A row for each diagnostic: its value, and how it was measured."""
        import pandas as pd

        rows = [asdict(each) | {"notes": "; ".join(each.notes)} for each in self.details.values()]
        return pd.DataFrame(rows, pd.Index(list(self), name="diagnostic"), [each.name for each in fields(Diagnostic)])

    def plot(self) -> "Figure":
        """The columns of `layers` as bars, red for the layers that stand out."""
        if not self._profiles:
            raise ValueError("there is nothing to plot: no hidden layer was measured")
        return plot_layers(self.layers, set(self.findings))

    def _remarks(self) -> list[str]:
        found = [f"Layer {name} stands out: {'; '.join(how)}." for name, how in self.findings.items()]
        return scope_of(self) + (found or ["No hidden layer stands out."] * bool(self._profiles))

    def __repr__(self) -> str:
        rows = [(name, each.shown, each.description) for name, each in self.details.items()]
        names, values = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
        table = "\n".join(f"{name:<{names}}  {value:>{values}}  {description}" for name, value, description in rows)
        return "\n\n".join(filter(None, (table, "\n".join(self._remarks()))))

    def _repr_html_(self) -> str:
        table = self.to_frame()[["value"]].assign(how=[each.description for each in self.details.values()])
        return display.html([table, *self._remarks(), *([self.layers] if self._profiles else [])])


def scope_of(names: Iterable[str]) -> list[str]:
    """The line on what readiness and forecasts speak of, if these diagnostics include one."""
    return [SCOPE_OF_READINESS] if set(names) & {"readiness", "readiness_sampled", "forecast"} else []


def _layer_frame(profiles: Profiles) -> "DataFrame":
    import pandas as pd

    rows = [asdict(each.row) for each in profiles.values()]
    return pd.DataFrame(rows, pd.Index(list(profiles), name="layer"), [each.name for each in fields(LayerRow)])
