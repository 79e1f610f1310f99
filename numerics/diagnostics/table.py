"""The table of diagnostics. To add one, write its function and give it a row. Reading the table imports no torch."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Flag, auto
from typing import TYPE_CHECKING, Literal

from ..arguments import one_of

if TYPE_CHECKING:
    from .diagnosis import Diagnostic
    from .passes import Passes


class Need(Flag):
    """What a diagnostic is computed from. Diagnostics with the same need share the work."""

    WEIGHTS = auto()
    GRADIENT = auto()
    EXAMPLE_GRADIENTS = auto()
    REPRESENTATION = auto()
    ENTK = auto()
    HESSIAN = auto()
    UNITS = auto()
    SMOOTHNESS = auto()
    LR = auto()
    """The user's step size."""
    LEARNING = auto()
    """A copy that learns some of the task with the user's optimiser."""
    TRAINING_RUN = auto()
    """The run that made the checkpoint, which only the benchmarks know."""


@dataclass(frozen=True)
class DiagnosticRow:
    name: str
    sign: Literal[1, -1]
    """1 if a higher value predicts that the checkpoint trains better, and -1 if a lower one does."""
    needs: Need
    function: str | None
    """`module:function` within this package, imported on first use."""
    default: Literal["always", "with lr", "never"] = "always"
    """When `diagnose` measures it without being asked."""

    def load(self) -> "Callable[[Passes], Diagnostic]":
        return pkgutil.resolve_name(f"{__package__}.{self.function}")


_NOISE = Need.GRADIENT | Need.EXAMPLE_GRADIENTS
_ROWS = (
    DiagnosticRow("readiness", 1, _NOISE, "first_steps:readiness"),
    DiagnosticRow("strength", 1, Need.GRADIENT, "first_steps:strength"),
    DiagnosticRow("reliability", 1, _NOISE, "first_steps:reliability"),
    DiagnosticRow("loss", 1, Need.GRADIENT, "first_steps:loss"),
    DiagnosticRow("effective_rank", 1, Need.REPRESENTATION, "ranks.representation:effective_rank"),
    DiagnosticRow("energy_rank", 1, Need.REPRESENTATION, "ranks.representation:energy_rank"),
    DiagnosticRow("entk_rank", 1, Need.ENTK, "ranks.entk:entk_rank"),
    DiagnosticRow("hessian_rank", 1, Need.HESSIAN, "curvature.hessian:hessian_rank"),
    DiagnosticRow("active_fraction", 1, Need.UNITS, "units.activity:active_fraction"),
    DiagnosticRow("dormant_fraction", -1, Need.UNITS, "units.activity:dormant_fraction"),
    DiagnosticRow("frozen_fraction", -1, Need.UNITS, "units.activity:frozen_fraction"),
    DiagnosticRow("weight_norm", -1, Need.WEIGHTS, "units.weights:weight_norm"),
    DiagnosticRow("readiness_sampled", 1, Need.GRADIENT, "first_steps:readiness_sampled", "never"),
    DiagnosticRow("smoothness", -1, Need.SMOOTHNESS, "curvature.smoothness:smoothness", "with lr"),
    DiagnosticRow("best_lr", 1, _NOISE | Need.SMOOTHNESS, "first_steps:best_lr", "with lr"),
    DiagnosticRow("relative_lr", -1, _NOISE | Need.SMOOTHNESS | Need.LR, "first_steps:relative_lr", "with lr"),
    DiagnosticRow("forecast", 1, Need.LR, "first_steps:forecast", "with lr"),
    DiagnosticRow("probe", 1, Need.LEARNING, "probe.any_model:probe", "never"),
    DiagnosticRow("age", -1, Need.TRAINING_RUN, None, "never"),
)
DIAGNOSTICS = {row.name: row for row in _ROWS}
OF_A_CHECKPOINT = tuple(row.name for row in _ROWS if Need.TRAINING_RUN not in row.needs)
"""The names that `diagnose` takes."""


def chosen_diagnostics(names: str | Iterable[str] | None, lr: float | None) -> list[DiagnosticRow]:
    """The rows with these names, or by default the usual ones."""
    if names is None:
        return [row for row in _ROWS if row.default == "always" or (row.default == "with lr" and lr is not None)]
    names = [names] if isinstance(names, str) else names
    rows = [DIAGNOSTICS[one_of("diagnostic", name, OF_A_CHECKPOINT)] for name in names]
    for row in rows:
        if Need.LR in row.needs and lr is None:
            raise ValueError(f"{row.name} depends on the step size: give lr")
    return rows
