"""The table of diagnostics, which imports no torch. `diagnose.py` has the function for each row."""

from collections.abc import Callable
from enum import Flag, auto
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from .passes import Diagnostic, Passes


class Need(Flag):
    """What a diagnostic is computed from. Diagnostics with the same need share the work.

    `WEIGHTS`, `REPRESENTATION`, `ENTK` and `UNITS` can be met without a loss. The others require one.
    """

    WEIGHTS = auto()
    GRADIENT = auto()
    """The loss on all the data, and its gradient."""
    EXAMPLE_GRADIENTS = auto()
    REPRESENTATION = auto()
    """A forward pass, for the last layer's inputs or the model's outputs."""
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


class DiagnosticRow(NamedTuple):
    name: str
    sign: Literal[1, -1]
    """1 if a higher value predicts that the checkpoint trains better, and -1 if a lower one does."""
    needs: Need
    default: Literal["always", "with lr", "never"] = "always"
    """When `diagnose` measures it without being asked."""
    function: "Callable[[Passes], Diagnostic] | None" = None
    """For a row that is not built in."""

    @property
    def uses_loss(self) -> bool:
        return bool(self.needs & ~(Need.WEIGHTS | Need.REPRESENTATION | Need.ENTK | Need.UNITS))


_NOISE = Need.GRADIENT | Need.EXAMPLE_GRADIENTS
_ROWS = (
    DiagnosticRow("readiness", 1, _NOISE),
    DiagnosticRow("strength", 1, Need.GRADIENT),
    DiagnosticRow("reliability", 1, _NOISE),
    DiagnosticRow("loss", 1, Need.GRADIENT),
    DiagnosticRow("effective_rank", 1, Need.REPRESENTATION),
    DiagnosticRow("energy_rank", 1, Need.REPRESENTATION),
    DiagnosticRow("entk_rank", 1, Need.ENTK),
    DiagnosticRow("hessian_rank", 1, Need.HESSIAN),
    DiagnosticRow("active_fraction", 1, Need.UNITS),
    DiagnosticRow("dormant_fraction", -1, Need.UNITS),
    DiagnosticRow("frozen_fraction", -1, Need.UNITS),
    DiagnosticRow("weight_norm", -1, Need.WEIGHTS),
    DiagnosticRow("readiness_sampled", 1, Need.GRADIENT, "never"),
    DiagnosticRow("smoothness", -1, Need.SMOOTHNESS, "with lr"),
    DiagnosticRow("best_lr", 1, _NOISE | Need.SMOOTHNESS, "with lr"),
    DiagnosticRow("relative_lr", -1, _NOISE | Need.SMOOTHNESS | Need.LR, "with lr"),
    DiagnosticRow("forecast", 1, Need.LR, "with lr"),
    DiagnosticRow("probe", 1, Need.LEARNING, "never"),
    DiagnosticRow("age", -1, Need.TRAINING_RUN, "never"),
)
DIAGNOSTICS = {row.name: row for row in _ROWS}
OF_A_CHECKPOINT = tuple(row.name for row in _ROWS if Need.TRAINING_RUN not in row.needs)
"""The names that `diagnose` takes."""
