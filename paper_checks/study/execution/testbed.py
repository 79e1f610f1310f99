"""A source of tasks joined to the engine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.engine.network import Architecture
from trainability.numerics.measuring.engine_measurer import measure_with_engine
from trainability.numerics.progress import Progress, silent
from trainability.numerics.testbeds.interface import Checkpoints, Measurements, TrainedRun
from trainability.numerics.testbeds.settings import Remedy, Settings
from trainability.numerics.testbeds.tasks import TaskSource
from trainability.numerics.training.engine_trainer import train_together
from trainability.paper_checks.study.execution.estimates import time_measuring, time_training

if TYPE_CHECKING:
    import torch

EXACT_HESSIAN_PARAMETERS = 600
"""The most parameters for which regression gets the exact Hessian, not counting those of the slow bits."""
# A coarse clock can miss a whole trial.
_LEAST_SECONDS = 1e-3


class EngineTestbed:
    """See `Testbed` for the methods. Nothing changes after construction, so threads may share one."""

    def __init__(self, settings: Settings, source: TaskSource) -> None:
        self.settings, self.loss, self.source = settings, source.loss, source
        sizes = (source.inputs, *settings.widths, source.outputs)
        self.network = Architecture.with_biases(sizes, settings.activation, source.loss)
        self.runs_per_job = self.network.learners_at_once
        folded = replace(self.network, sizes=(source.varying_inputs, *sizes[1:]))
        exact = source.loss == "mse" and folded.parameter_count <= EXACT_HESSIAN_PARAMETERS
        self.hessian_method: Literal["exact", "gram"] = "exact" if exact else "gram"

    def train(self, runs: Sequence[int], remedy: Remedy, progress: Progress = silent) -> list[TrainedRun]:
        trained: list[TrainedRun] = []

        def report(label: str, done: float, total: float) -> None:
            progress(label, len(trained) + len(group) * done / total, len(runs))

        for start in range(0, len(runs), self.runs_per_job):
            group = runs[start : start + self.runs_per_job]
            with np.errstate(all="ignore"):  # Divergence is an outcome, and shows in the results.
                trained += train_together(self.settings, self.network, self.source, group, remedy, report)
        return trained

    def measure(self, run: int, task: int, checkpoints: Checkpoints, device: str = "cpu") -> Measurements:
        if checkpoints.ndim != 2 or checkpoints.shape[1] != self.network.parameter_count or len(checkpoints) == 0:
            raise ValueError(
                f"expected one or more checkpoints of {self.network.parameter_count:,} parameters, "
                f"got an array of shape {checkpoints.shape}"
            )
        with np.errstate(all="ignore"):
            if device != "cpu":
                from trainability.numerics.measuring.torch_measurer import measure_with_torch

                return measure_with_torch(self, run, task, checkpoints, device)
            held_out, exact = self.source.held_out_task(run, task), self.hessian_method == "exact"
            return measure_with_engine(self.settings, self.network, held_out, (run, task), checkpoints, exact)

    def held_out(self, run: int, task: int) -> tuple[NDArray[np.float32], NDArray[np.generic]]:
        """Labels are float32 of shape (n, 1) for regression, and int64 classes of shape (n,) otherwise."""
        (inputs, targets), picks = self.source.held_out_task(run, task)
        return inputs[picks], targets[picks] if self.loss == "mse" else targets[picks].argmax(axis=1)

    def module(self, checkpoint: NDArray[np.float32]) -> "torch.nn.Module":
        from trainability.numerics.engine.from_torch.modules import build_module

        return build_module(self.network, checkpoint)

    def estimate_seconds(self) -> tuple[float, float]:
        training, checkpoint = time_training(self.settings, self.network, self.source)
        exact = self.hessian_method == "exact"
        measuring = time_measuring(self.settings, self.network, self.source, checkpoint, exact)
        return max(training, _LEAST_SECONDS), max(measuring, _LEAST_SECONDS)
