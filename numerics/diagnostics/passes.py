"""What a diagnostic's function is given: the task, the user's options, and the work that others have already done."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar

from torch import Tensor, nn

from ..arguments import Progress
from ..backend.task import Task
from ..backend.tracing.classification import Verdicts
from ..backend.tracing.graph import Graph, Operation
from ..backend.tracing.recorder import trace
from ..random_numbers.batches import Rows
from ..training.optimizers import OptimizerLike
from .table import Need
from .units.selection import ChosenLayer

Result = TypeVar("Result")
TRIAL_ROWS = 2

_STAGES = {
    Need.GRADIENT: "readiness",
    Need.REPRESENTATION | Need.UNITS: "hidden layers",
    Need.ENTK: "eNTK",
    Need.HESSIAN: "Hessian",
    Need.SMOOTHNESS: "smoothness",
    Need.LEARNING: "training",
}


@dataclass(frozen=True)
class DiagnoseOptions:
    """The arguments of `diagnose`, once checked."""

    batch_size: int | None
    layer: str | nn.Module | None
    rank_examples: int | None
    kernel_examples: int | None
    hessian: str
    dormant_threshold: float
    lr: float | None
    steps: int
    seed: int
    optimizer: OptimizerLike | None = None


@dataclass(frozen=True)
class Traced:
    """A forward pass on some examples."""

    rows: Rows
    inputs: Any
    graph: Graph

    def real_positions(self, operation: Operation) -> Tensor | None:
        """Which of its examples' positions are not padding, if the inputs say so as Hugging Face's do."""
        key = "decoder_attention_mask" if self._is_in_decoder(operation) else "attention_mask"
        mask = self.inputs.get(key) if isinstance(self.inputs, Mapping) else None
        fits = isinstance(mask, Tensor) and mask.ndim == 2 and operation.value.shape[:-1] == mask.shape
        return mask.bool() if fits and operation.unit_axes == (-1,) else None  # type: ignore[union-attr]

    def _is_in_decoder(self, operation: Operation) -> bool:
        parts = {name.rpartition(".")[2] for name in self.graph.module_outputs}
        return {"encoder", "decoder"} <= parts and "encoder" not in operation.module.split(".")


class Passes:
    """One call of `diagnose`: its task and options, and the results that its diagnostics share."""

    def __init__(self, task: Task, options: DiagnoseOptions, needs: Need, progress: Progress) -> None:
        self.task, self.options, self.needs = task, options, needs
        self.results: dict[Callable[..., Any], Any] = {}
        self._overall, self._stages = progress, [stage for need, stage in _STAGES.items() if need & needs]
        self._begun: list[str] = []
        self._verdicts: Verdicts = {}
        layer = task.model.follow(options.layer)
        self.layer = None if layer is None else ChosenLayer.of(task.model.as_written, layer)

    def traced(self, rows: Rows) -> Traced:
        task, inputs = self.task, self.task.take(rows).inputs
        with task.model.running_as_written():
            # The model as written may overwrite its inputs, and these may be the user's own memory.
            own = inputs.clone() if isinstance(inputs, Tensor) else inputs
            return Traced(
                rows, inputs, trace(task.model.module, lambda: task.read_outputs(task.outputs(own)), self._verdicts)
            )

    @cached_property
    def trial(self) -> Traced:
        """On `TRIAL_ROWS` examples, to learn the model's shapes."""
        return self.traced(self.task.trial_rows[[0, -1]])

    def progress(self, stage: str, done: float, total: float) -> None:
        if stage not in self._begun:
            self._begun.append(stage)
        self._overall(stage, self._begun.index(stage) + done / total, max(len(self._stages), len(self._begun)))


def shared(function: Callable[[Passes], Result]) -> Callable[[Passes], Result]:
    """Compute this once for each call of `diagnose`, however many diagnostics ask for it."""

    @wraps(function)
    def once(passes: Passes) -> Result:
        if function not in passes.results:
            passes.results[function] = function(passes)
        return passes.results[function]

    return once
