"""Gains, outcomes and diagnostics of a run's checkpoints on one held-out task, all at once on the engine."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..arguments import horizons
from ..diagnostics.perceptron_stack import PerceptronStack, has_exact_hessian
from ..engine.learners import OptimizerSettings
from ..perceptrons import Architecture
from ..quantities import Columns
from ..testbeds.tasks import TaskData, TaskStream, held_out_arrays
from ..training.continual import Checkpoints
from .forecasting import forecast_seed, plain_rollouts
from .measurements import Measurements, columns_of, gain_columns, measured_diagnostics
from .outcome import outcome_columns
from .settings import MeasuringSettings, ablation_sizes, rollout_seed, sampling

if TYPE_CHECKING:
    from .torch_measurer import TorchMeasurer


@dataclass(frozen=True)
class EngineMeasurer:
    """A `Measurer` of perceptrons. A diagnostic that `StackedDiagnostics` lacks goes through torch."""

    settings: MeasuringSettings
    stream: TaskStream
    network: Architecture
    checkpoint_count: int
    """In a whole run. It chooses the kernels, so that a checkpoint's numbers are the same alone as among others."""
    optimizer: OptimizerSettings
    """The run's own, with which the outcome is learnt."""
    device: str = "cpu"
    """Any other takes all the work but the learning, which is far faster on the engine."""

    @property
    def hessian_method(self) -> Literal["exact", "gram"]:
        return "exact" if has_exact_hessian(self.network, self.stream.varying_inputs) else "gram"

    def through_torch(self, device: str) -> "TorchMeasurer":
        from ..engine.from_torch.modules import build_module, build_optimizer
        from ..problem.data import open_data
        from .testbed_measurer import TestbedMeasurer

        return TestbedMeasurer(
            self.settings,
            lambda run, task: open_data(held_out_arrays(self.stream, run, task)),
            lambda run, checkpoint: build_module(
                self.network, np.concatenate(list(checkpoint.model.values()), axis=None)
            ),
            self.stream.loss,
            device,
            partial(build_optimizer, self.optimizer),
            hessian_method=self.hessian_method,
        )

    def measure(self, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        settings, held_out = self.settings, self.stream.held_out_task(run, task)
        if self.device == "cpu":
            found = self.measure_on(held_out, run, task, checkpoints)
        else:
            rest = tuple(each for each in settings.measure if each not in ("outcome", "probe"))
            without_learning = replace(self, settings=settings.model_copy(update={"measure": rest}))
            found = without_learning.through_torch(self.device).measure(run, task, checkpoints)
        learnt, sound = self.learn_on(held_out, run, task, checkpoints), np.isfinite(found.cells["loss"])
        found |= Measurements({name: np.where(sound, values, np.nan) for name, values in learnt.items()}, {})
        rows = measured_diagnostics(self.stream.loss, settings.measure)
        if missing := [row for row in rows if columns_of(row, settings.steps)[0] not in found.cells]:
            return found | self.through_torch("cpu").diagnostics(missing, run, task, checkpoints)
        return found

    def _stack(self, held_out: TaskData, checkpoints: Checkpoints) -> PerceptronStack:
        exact = self.hessian_method == "exact"
        return PerceptronStack(self.network, checkpoints, held_out, self.optimizer, self.checkpoint_count, exact)

    @np.errstate(all="ignore")
    def learn_on(self, held_out: TaskData, run: int, task: int, checkpoints: Checkpoints) -> Columns:
        stack, columns = self._stack(held_out, checkpoints), {}
        if "outcome" in self.settings.measure:
            columns |= outcome_columns(stack.online_losses, len(held_out.picks), 1, self.settings, run, task)
        if "probe" in self.settings.measure:
            columns["probe"] = stack.probe()
        return columns

    @np.errstate(all="ignore")
    def measure_on(self, held_out: TaskData, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        settings, stack, cells = self.settings, self._stack(held_out, checkpoints), {}
        descent = horizons(settings.steps), settings.lr, settings.batch_size
        for k, gains in stack.gains(*descent, settings.rollouts, rollout_seed(settings, run, task)).items():
            cells |= gain_columns(k, gains)
        sizes = ablation_sizes(settings, len(held_out.picks))
        samples = [(size, *sampling(settings, run, task, size)) for size in (None, *sizes)]
        whole, *ablation = stack.diagnostics(
            samples, settings.batch_size, settings.hessian_examples, "ranks" in settings.measure
        )
        cells |= whole
        if "forecast" in settings.measure:
            rival = stack.gains(*descent, *plain_rollouts(settings, self.network.parameter_count, run, task))
            for k, gains in stack.forecast(*descent, forecast_seed(settings, run, task)).items():
                cells |= {f"forecast_{k}": gains, f"plain_rollouts_{k}": gain_columns(k, rival[k])[f"gain_{k}"]}
        return Measurements(cells, dict(zip(sizes, ablation, strict=True)))
