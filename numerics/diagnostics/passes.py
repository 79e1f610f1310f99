"""What a diagnostic's function is given, what it returns, and how much work it may do.

Where the user leaves a sample's size open, `diagnose` aims at three plain gradients or ten seconds on one core,
whichever is more. Work is counted in multiplications, from the model's shapes, and is never timed. So results repeat,
and checkpoints of one architecture get the same samples.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torch import Tensor, nn

from ..arguments import Progress, silent
from ..problem.problem import Problem
from ..quantities import DORMANT_THRESHOLD
from ..result import with_error
from ..routes import Route
from ..seeds import Rows
from ..units.operations import Operation, Verdicts
from ..units.trace import ChosenLayer, Graph, trace
from .table import Need

if TYPE_CHECKING:
    from ..training.optimizers import OptimizerLike

Shared = TypeVar("Shared")
TRIAL_ROWS = 2
PAPER_BATCHES = 128

WORK_IN_A_SECOND = 5e10
WORK_FOR_A_BYTE = 5
"""For one pass over an activation: an operation that acts entry by entry is bound by memory."""
# Readiness is sampled where examples have no gradients of their own, so it takes the shares of the two kernels.
_SHARES = {Need.ENTK: 0.45, Need.HESSIAN: 0.25, Need.REPRESENTATION: 0.2, Need.UNITS: 0.1, Need.EXAMPLE_GRADIENTS: 0.7}
_STAGES = (Need.GRADIENT, Need.REPRESENTATION | Need.UNITS, Need.ENTK, Need.HESSIAN, Need.SMOOTHNESS, Need.LEARNING)
"""The parts of the work that report their progress."""


class Unmeasurable(ValueError):
    """This diagnostic has no value on this model. The message says why."""


@dataclass(frozen=True)
class Diagnostic:
    """One measured value, and how it was measured."""

    value: float
    """NaN if it could not be measured; `notes` then says why."""
    convention: str
    examples: int
    """How many examples it was measured on."""
    method: str = "exact"
    """`exact` on those examples, `sampled` from mini-batches, `gram` from the examples' gradients in place of the
    Hessian, `sketch` from random projections of the outputs, or another `estimate`."""
    cap: int | None = None
    """The highest that a rank could be on so few examples, if the model itself would allow more."""
    notes: tuple[str, ...] = ()
    stderr: float | None = None
    """The standard error, where the diagnostic has one."""
    route: Route | None = field(default=None, compare=False)
    """How it was computed, and why not faster, where there is more than one way."""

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


class DiagnoseOptions(NamedTuple):
    """The arguments of `diagnose`, once checked."""

    batch_size: int | None = 4
    layer: str | nn.Module | None = None
    rank_examples: int | None = None
    kernel_examples: int | None = None
    hessian: str = "auto"
    dormant_threshold: float = DORMANT_THRESHOLD
    lr: float | None = None
    steps: int = 10
    seed: int = 0
    optimizer: "OptimizerLike | None" = None
    batches: int = PAPER_BATCHES
    """How many `readiness_sampled` draws."""


class Traced(NamedTuple):
    """A forward pass on some examples."""

    rows: Rows
    inputs: Any
    graph: Graph

    def real_positions(self, operation: Operation) -> Tensor | None:
        """Which of its examples' positions are not padding, if the inputs say so as Hugging Face's do."""
        if not isinstance(self.inputs, Mapping):
            return None
        modules = {name.rpartition(".")[2] for name in self.graph.module_outputs}
        in_decoder = {"encoder", "decoder"} <= modules and "encoder" not in operation.module.split(".")
        mask = self.inputs.get("decoder_attention_mask" if in_decoder else "attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 2 and operation.value.shape[:-1] == mask.shape:
            return mask.bool() if operation.unit_axes == (-1,) else None
        return None


class Passes:
    """One call of `diagnose`: its problem and options, and the passes over the data that its diagnostics share."""

    def __init__(self, problem: Problem, options: DiagnoseOptions, needs: Need, progress: Progress = silent) -> None:
        self.problem, self.options, self.needs = problem, options, needs
        self.results: dict[Callable[..., Any], Any] = {}
        self._progress, self._stages = progress, sum(bool(stage & needs) for stage in _STAGES)
        self._begun: dict[str, int] = {}
        self._verdicts: Verdicts = {}
        layer = problem.model.follow(options.layer)
        self.layer = None if layer is None else ChosenLayer.of(problem.model.module, layer)

    def traced(self, rows: Rows) -> Traced:
        problem, inputs = self.problem, self.problem.take(rows).inputs
        graph = trace(problem.model.module, lambda: problem.read_outputs(problem.outputs(inputs)), self._verdicts)
        return Traced(rows, inputs, graph)

    @cached_property
    def trial(self) -> Traced:
        """On `TRIAL_ROWS` examples, to learn the model's shapes."""
        return self.traced(self.problem.trial_rows[[0, -1]])

    @cached_property
    def forward_work(self) -> float:
        """Of one example's forward pass. A backward pass takes twice as much, half of it for the weights' gradients."""
        products = sum(each.multiplications for each in self.trial.graph.operations) / TRIAL_ROWS
        return products + WORK_FOR_A_BYTE * self.problem.traits.example_bytes

    def progress(self, stage: str, done: float, total: float) -> None:
        """Report one stage's progress as a part of the whole call's."""
        number = self._begun.setdefault(stage, len(self._begun))
        self._progress(stage, number + done / total, max(self._stages, len(self._begun)))


def shared(function: Callable[[Passes], Shared]) -> Callable[[Passes], Shared]:
    """Compute this once for each call of `diagnose`, however many diagnostics ask for it."""

    @wraps(function)
    def once(passes: Passes) -> Shared:
        if function not in passes.results:
            passes.results[function] = function(passes)
        return passes.results[function]

    return once


def require_own_gradients(coupling: str | None) -> None:
    """Refuse a model or a loss that couples the examples of a batch, for the reason given."""
    if coupling:
        raise Unmeasurable(f"{coupling}, so an example has no gradient of its own")


def allowance(passes: Passes, need: Need) -> float:
    """The work that this part may take, whichever other diagnostics were asked for."""
    # Readiness and the pass over the units use all the data, and take about 2.5 gradients.
    gradient = 3 * passes.forward_work * passes.problem.size
    return _SHARES[need] * (max(3 * gradient, 8 * WORK_IN_A_SECOND) - 2.5 * gradient)


def largest_affordable(wanted: int, least: int, fits: Callable[[int], bool]) -> int:
    """`wanted`, or else the largest power of two that fits, and never less than `least`."""
    while wanted > least and not fits(wanted):
        wanted = max(least, 1 << (wanted - 1).bit_length() - 1)
    return wanted


def spectrum_work(rows: int, columns: int) -> float:
    """Of the singular values of a matrix, in float64."""
    short, long = sorted((rows, columns))
    return 2 * short**2 * long + 3 * short**3
