"""What a diagnostic's function is given: the task, the user's options, and the work that others have already done."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

from torch import nn

from trainability.numerics.backend.task import Task
from trainability.numerics.diagnostics.table import Need
from trainability.numerics.progress import Progress

Result = TypeVar("Result")

_STAGES = {
    Need.GRADIENT: "readiness",
    Need.REPRESENTATION: "representation",
    Need.ENTK: "eNTK",
    Need.HESSIAN: "Hessian",
    Need.UNITS: "activity",
    Need.SMOOTHNESS: "smoothness",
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


class Passes:
    def __init__(self, task: Task, options: DiagnoseOptions, needs: Need, progress: Progress) -> None:
        self.task, self.options, self.needs = task, options, needs
        self.results: dict[Callable[..., Any], Any] = {}
        self._overall, self._stages = progress, [stage for need, stage in _STAGES.items() if need in needs]
        self._begun: list[str] = []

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
