"""Gains, outcomes and diagnostics of a run's checkpoints on one held-out task, all at once on the engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..arguments import horizons
from ..engine.in_numpy.passes import with_bias_input
from ..engine.network import Architecture, ExampleTable, Layers, OptimizerSettings, RolloutPlan
from ..engine.online import summarised_online_losses
from ..engine.reductions import fold_constant_inputs
from ..engine.routes import rollout_losses
from ..quantities import Columns, Floats, relative_gain
from ..random_numbers.batches import Rows, draw_batches
from ..testbeds.tasks import TaskData, TaskStream, held_out_arrays
from ..training.continual import Checkpoints
from ..training.perceptrons import as_module, as_vectors
from .forecasting import forecast_columns, forecast_seed, plain_rollouts
from .measurements import Measurements, columns_of, gain_columns, joined_columns, measured_diagnostics
from .outcome import outcome_columns
from .probe_networks import probe_networks
from .settings import MeasuringSettings, ablation_sizes, rollout_seed, sampled_batches
from .stacked_diagnostics import Sample, StackedDiagnostics

if TYPE_CHECKING:
    from .torch_measurer import TorchMeasurer

EXACT_HESSIAN_PARAMETERS = 600
"""The most parameters for which regression gets the exact Hessian, not counting those of constant inputs."""
# Checkpoints are diagnosed together while their largest array has about this many values.
_STACK_VALUES = 2**19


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
        folded = replace(self.network, sizes=(self.stream.varying_inputs, *self.network.sizes[1:]))
        return "exact" if self.stream.loss == "mse" and folded.parameter_count <= EXACT_HESSIAN_PARAMETERS else "gram"

    def through_torch(self, device: str) -> "TorchMeasurer":
        from ..backend.data.examples import open_data
        from ..engine.from_torch.modules import build_optimizer
        from .testbed_measurer import TestbedMeasurer

        return TestbedMeasurer(
            self.settings,
            lambda run, task: open_data(held_out_arrays(self.stream, run, task)),
            lambda run, checkpoint: as_module(self.network, checkpoint),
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

    @np.errstate(all="ignore")
    def learn_on(self, held_out: TaskData, run: int, task: int, checkpoints: Checkpoints) -> Columns:
        """The columns that come from learning the task, one example at a time as in the run."""
        layers = self.network.split(as_vectors(checkpoints))
        columns: Columns = {}

        def learn(batches: Rows, summarise: Callable[[Floats], Floats]) -> Floats:
            rows = held_out.picks[batches[:, 0]]
            return summarised_online_losses(self.network, layers, held_out.table, rows, self.optimizer, summarise)

        if "outcome" in self.settings.measure:
            columns |= outcome_columns(learn, len(held_out.picks), 1, self.settings, run, task)
        if "probe" in self.settings.measure:
            columns["probe"] = probe_networks(self.network, layers, held_out, self.optimizer)
        return columns

    @np.errstate(all="ignore")
    def measure_on(self, held_out: TaskData, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        """The gains, and the other diagnostics that the engine can measure itself."""
        settings, examples, steps = self.settings, len(held_out.picks), horizons(self.settings.steps)
        # Regression is diagnosed in float64, where its few distinct rows make that cheap.
        vectors = as_vectors(checkpoints).astype(np.float64 if self.network.loss == "mse" else np.float32, copy=False)
        # A ReLU could hide an infinite weight.
        vectors[~np.isfinite(vectors).all(axis=1)] = np.nan
        unfolded = self.network.split(vectors)
        network, layers, table = fold_constant_inputs(self.network, unfolded, held_out.table)

        def gains(rollouts: int, seed: int) -> Columns:
            batches = held_out.picks[draw_batches(examples, rollouts, steps[-1], settings.batch_size, seed)]
            plan = RolloutPlan(batches, steps, settings.lr, held_out.shares(), self.checkpoint_count)
            return _gains(network, layers, table, plan)

        forecasts: Columns = {}
        if "forecast" in settings.measure:
            forecasts = forecast_columns(settings, self.network, unfolded, held_out, forecast_seed(settings, run, task))
            rival = gains(*plain_rollouts(settings, vectors.shape[1], run, task))
            forecasts |= {f"plain_rollouts_{k}": rival[f"gain_{k}"] for k in steps}
        sizes = ablation_sizes(settings, examples)
        samples = [
            Sample(
                held_out.shares(size),
                held_out.picks[sampled_batches(settings, examples, run, task, size)],
                held_out.picks[:size][: settings.hessian_examples],
            )
            for size in (None, *sizes)
        ]
        norms = np.array([np.sqrt(np.square(row, dtype=np.float64).sum()) for row in vectors])
        whole, *ablation = (
            columns | {"weight_norm": norms} for columns in self._diagnostics(network, layers, table, samples)
        )
        cells = gains(settings.rollouts, rollout_seed(settings, run, task)) | whole | forecasts
        return Measurements(cells, dict(zip(sizes, ablation, strict=True)))

    def _diagnostics(
        self, network: Architecture, layers: Layers, table: ExampleTable, samples: list[Sample]
    ) -> list[Columns]:
        inputs = with_bias_input(table.inputs.astype(layers[0].dtype, copy=False), network.bias_inputs[0])[None]
        rows, widest, exact = len(table.inputs), max(network.sizes[1:]), self.hessian_method == "exact"
        values = rows * max(rows, widest * (network.parameter_count if exact else 1))
        size = max(1, _STACK_VALUES // values) if network.is_narrow else 1
        parts = []
        for at in range(0, len(layers[0]), size):
            some, ranks = [each[at : at + size] for each in layers], "ranks" in self.settings.measure
            stack = StackedDiagnostics(network, some, inputs, table.targets, exact, ranks)
            parts.append([stack.of(sample, self.settings.batch_size) for sample in samples])
        return [joined_columns(columns) for columns in zip(*parts, strict=True)]


def _gains(network: Architecture, layers: Layers, table: ExampleTable, plan: RolloutPlan) -> Columns:
    losses = rollout_losses(network, layers, table, plan)
    initial = losses[:, :, 0]
    columns: Columns = {}
    for horizon, k in enumerate(plan.steps, start=1):
        final = losses[:, :, horizon]
        gains = np.where(np.isfinite(final), relative_gain(initial, final), -np.inf)
        columns |= gain_columns(k, np.where(np.isfinite(initial), gains, np.nan))
    return columns
