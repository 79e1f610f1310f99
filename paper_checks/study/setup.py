"""What a study's jobs compute: a run's training, and the measuring of its checkpoints on one held-out task.

The engine does what it can, and torch the rest. torch is slow to import, so it loads only when it is needed.
"""

import platform
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from trainability.numerics.arguments import Progress, silent
from trainability.numerics.diagnostics.forecast_estimator import TINY_PARAMETERS
from trainability.numerics.diagnostics.perceptron_stack import PerceptronStack, Sample, has_exact_hessian
from trainability.numerics.diagnostics.table import DIAGNOSTICS, DiagnosticRow, Need
from trainability.numerics.quantities import Columns, Floats
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.remedies.weight_rules import WeightDecay
from trainability.numerics.seeds import Purpose, derived_seed, generator
from trainability.numerics.testbeds.tasks import DataSource
from trainability.numerics.training.continual import Checkpoints, TrainedRun, last_tenth, train_runs
from trainability.numerics.training.engine_trainer import EngineTrainer

from .scores import OUTCOME_COLUMNS, gain_columns
from .settings import Candidates, Quantity, Settings, step_sizes
from .store import Arrays, Experiment, OwnRecord, grouped, remedy_records

if TYPE_CHECKING:
    from trainability.numerics.training.continual_torch import OwnTrainer, TorchTrainer

JOB_BYTES = 8 * 2**30
"""The most memory that one job may need."""
# A diagnostic belongs to the first of these whose needs it shares, or else it comes with the gain.
_QUANTITIES: dict[Quantity, Need] = {
    "smoothness": Need.SMOOTHNESS,
    "probe": Need.LEARNING,
    "forecast": Need.LR,
    "ranks": Need.REPRESENTATION | Need.ENTK | Need.HESSIAN | Need.UNITS,
}
_LIBRARIES = ("trainability", "numpy", "scipy", "numba", "torch")
_LEAST_DECAY = 2**-24
_LEARNT = {f"cells/{name}" for name in (*OUTCOME_COLUMNS, "probe")}


@dataclass(frozen=True)
class Setup:
    """All that a job needs: a testbed's `engine`, or else the user's `own` model and tasks. It travels to workers."""

    settings: Settings
    remedies: Candidates
    """A user's own remedy is absent unless this call names it."""
    is_mse: bool
    device: str = "cpu"
    engine: EngineTrainer | None = None
    own: "OwnTrainer | None" = None
    sketch: Callable[[Any], Floats] | None = None
    """Gives the numbers by which a training task of the user's is recognised."""
    saved: Callable[[int], TrainedRun] | None = None
    """Reads a run that the user has trained already."""

    @property
    def in_torch(self) -> "TorchTrainer":
        from trainability.numerics.training.continual_torch import TestbedTrainer

        engine: Any = self.engine
        return self.own or TestbedTrainer(self.settings, engine.stream.loss, self.settings.optimizer, engine.stream)

    @property
    def hessian_method(self) -> str:
        """How `hessian_rank` is found: "exact", or "gram" from per-example gradients."""
        engine = self.engine
        return "exact" if engine and has_exact_hessian(engine.network, engine.stream.varying_inputs) else "gram"

    @property
    def user_code(self) -> list[Any]:
        remedies = [each for tried in self.remedies.values() for each in tried if type(each) not in REMEDIES.values()]
        return [self.own, *remedies] if self.own else remedies

    @property
    def is_on_engine(self) -> bool:
        return not self.own and not self.settings.needs_torch

    @property
    def trainer(self) -> Any:
        return self.engine if self.is_on_engine else self.in_torch

    def experiment(self, preset: str, data: DataSource, own: OwnRecord | None = None) -> Experiment:
        """What a folder records of this."""
        versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
        tunes_lr = not self.own or self.own.lr is not None
        remedies = remedy_records(self.remedies, step_sizes(self.settings, self.remedies) if tunes_lr else {})
        return Experiment(preset, self.settings, data, self.hessian_method, self.device, versions, remedies, own, False)

    def train(
        self,
        progress: Progress = silent,
        *,
        runs: Sequence[int],
        label: str,
        number: int = 0,
        lr: float | None = None,
        fresh_lr: float | None = None,
        tasks: int = 0,
    ) -> list[TrainedRun]:
        """These runs under a remedy's candidate, with these step sizes in place of the settings' own.

        A fresh network learns the first task after each checkpoint, and on the user's own tasks the whole last tenth
        too. A trial of only so many `tasks` keeps no weights, and has fresh networks only if it is given `fresh_lr`.
        """
        if self.saved:
            return [*map(self.saved, runs)]
        changes: dict[str, Any] = {"train_tasks": tasks, "checkpoint_every": tasks} if tasks else {}
        settings, fresh_settings = (
            self.settings.model_copy(update=changes | {"train_lr": each or self.settings.train_lr})
            for each in (lr, fresh_lr)
        )
        count, remedy = settings.train_tasks, self.remedies[label][number]
        if lr and isinstance(remedy, WeightDecay) and lr * remedy.weight_decay < _LEAST_DECAY:
            remedy = Remedy()  # float32 rounds such a decay away, and refusing it would end the whole tuning.
        learnt = [*last_tenth(count)] if (fresh_lr if tasks else self.own) else []
        learnt += [] if tasks else range(0, count, settings.checkpoint_every)
        fresh = dict.fromkeys(learnt, replace(self.trainer, settings=fresh_settings))
        tests = []
        if settings.test_examples or (self.own and self.own.make_test):
            from .torch_measuring import tests_of_run

            tests = [tests_of_run(self.in_torch, run) for run in runs]
        trainer = replace(self.trainer, settings=settings)
        made = train_runs(trainer, settings, runs, remedy, progress, fresh=fresh, tests=tests, sketch=self.sketch)
        return [replace(each, checkpoints=Checkpoints(np.zeros(1, int), {})) for each in made] if tasks else made

    @np.errstate(all="ignore")
    def measure(self, *, run: int, task: int, checkpoints: Checkpoints) -> Arrays:
        """Each of the `columns`, with a value for each checkpoint, and NaN where it cannot be measured.

        On a device other than the CPU, the engine does only the learning, which is far faster there.
        """
        wanted, found = self.columns(), {}
        if self.is_on_engine:
            by_engine = {name for name in wanted if self.device == "cpu" or name in _LEARNT}
            if self.settings.train_batch_size > 1:  # The engine's probe takes one example at a time.
                by_engine.discard("cells/probe")
            found = self.measure_on_engine(by_engine, run, task, checkpoints)
        if missing := [name for name in wanted if name not in found]:
            from .torch_measuring import measure_in_torch

            found |= measure_in_torch(self, missing, run, task, checkpoints)
        sound = np.isfinite(found["cells/loss"])
        return {name: np.where(sound, found[name], np.nan) if name in _LEARNT else found[name] for name in wanted}

    def measure_on_engine(self, wanted: Collection[str], run: int, task: int, checkpoints: Checkpoints) -> Arrays:
        assert self.engine
        network, held_out = self.engine.network, self.engine.stream.held_out_task(run, task)
        count, exact = self.settings.checkpoint_count, self.hessian_method == "exact"
        stack = PerceptronStack(network, checkpoints, held_out, self.engine.optimizer, count, exact)
        return self.measure_stack(stack, len(held_out.picks), network.parameter_count, wanted, run, task)

    def measure_stack(self, stack: Any, examples: int, size: int, wanted: Collection, run: int, task: int) -> Arrays:
        """Those of the wanted columns that a `PerceptronStack`, or its like in torch, can measure.

        The task has so many `examples`, and the network this `size` in parameters.
        Every checkpoint of a run gets the same batches on a task, so that their noise cancels in comparisons.
        """
        cells: Columns = {}
        settings, groups = self.settings, {}
        sgd = settings.steps, settings.lr, settings.batch_size

        def seed(purpose: Purpose, *more: int) -> int:
            return derived_seed(settings.seed, purpose, run, task, *more)

        if has_gains := f"cells/gain_{settings.steps[0]}" in wanted:
            for k, gains in stack.gains(*sgd, settings.rollouts, seed(Purpose.ROLLOUTS)).items():
                cells |= zip(gain_columns([k]), _of_rollouts(np.ascontiguousarray(gains)), strict=True)
        if set(wanted) - _LEARNT:
            # For the whole task, and then for each part of it, the batches of readiness_sampled.
            drawn, sizes = partial(seed, Purpose.SAMPLED_READINESS), settings.subsample_sizes
            samples: list[Sample] = [(None, drawn(0), settings.sampled_batches, settings.batch_size)]
            samples += [(each, drawn(each), settings.subsample_batches, 1) for each in sizes]
            ranks = "ranks" in settings.measure
            whole, *ablation = stack.diagnostics(samples, settings.batch_size, settings.hessian_examples, ranks)
            cells, groups = cells | whole, dict(zip(sizes, ablation, strict=True))
        if has_gains and "forecast" in settings.measure:
            cells |= {f"forecast_{k}": each for k, each in stack.forecast(*sgd, seed(Purpose.FORECAST)).items()}
            # The forecast's rival has as many plain rollouts as take the engine the same time.
            rival = stack.gains(*sgd, 32 if size <= TINY_PARAMETERS else 8, seed(Purpose.PLAIN_ROLLOUTS))
            cells |= {f"plain_rollouts_{k}": np.ascontiguousarray(each).mean(axis=1) for k, each in rival.items()}
        if "cells/outcome_loss" in wanted:
            whole, late, early = self._online_losses(stack, np.arange(examples))
            again = np.full((2, len(whole)), np.nan)
            if task < settings.repeated_tasks:
                order = generator(settings.seed, Purpose.REPEATED_OUTCOME, run, task).permutation(examples)
                again = self._online_losses(stack, order)[:2]
            cells |= zip(OUTCOME_COLUMNS, (whole, late, *again, -early), strict=True)
        if "cells/probe" in wanted:
            cells["probe"] = stack.probe()
        return grouped({"cells": cells, **groups})

    def _online_losses(self, stack: Any, order: np.ndarray) -> Floats:
        """The mean loss of learning the examples in this order: over all, the last half and the first tenth.

        It is +∞ where learning diverged. A last batch that the examples do not fill is left out.
        """

        def summarise(losses: Floats) -> Floats:
            steps = losses.shape[-1]
            parts = losses, losses[..., steps // 2 :], losses[..., : max(steps // 10, 1)]
            means = np.stack([part.mean(axis=-1) for part in parts], axis=-1)
            return np.where(np.isfinite(means), means, np.inf)

        size = min(self.settings.train_batch_size, len(order))
        return stack.online_losses(order[: len(order) // size * size].reshape(-1, size), summarise).T

    def columns(self) -> list[str]:
        """What the settings ask for, as cells/COLUMN, and as EXAMPLES/COLUMN for the ablation."""
        settings, measure = self.settings, {"gain", *self.settings.measure}
        # As in the paper, a classifier's eNTK is left out.
        left_out = Need.TRAINING_RUN if self.is_mse else Need.TRAINING_RUN | Need.ENTK
        rows = [row for row in DIAGNOSTICS.values() if not row.needs & left_out and quantity_of(row) in measure]
        cells = gain_columns(settings.steps) + [f"plain_rollouts_{k}" for k in settings.steps if "forecast" in measure]
        cells += [column for row in rows for column in columns_of(row, settings.steps)]
        cells += OUTCOME_COLUMNS * ("outcome" in measure)
        subsampled = [row.name for row in rows if quantity_of(row) in ("gain", "ranks")]
        sizes = settings.subsample_sizes
        return [f"cells/{name}" for name in cells] + [f"{size}/{name}" for size in sizes for name in subsampled]


def _of_rollouts(gains: Floats) -> list[Floats]:
    """The values of `gain_columns`, from gains with the axes (checkpoint, rollout), where −∞ means divergence."""
    rollouts = gains.shape[1]
    halves = (half.mean(axis=1) for half in np.hsplit(gains, [rollouts // 2]))
    diverged = np.where(np.isnan(gains), np.nan, np.isneginf(gains)).sum(axis=1)
    return [gains.mean(axis=1), gains.std(axis=1, ddof=1) / np.sqrt(rollouts), *halves, diverged]


def quantity_of(row: DiagnosticRow) -> Quantity:
    return next((quantity for quantity, needs in _QUANTITIES.items() if row.needs & needs), "gain")


def columns_of(row: DiagnosticRow, steps: Sequence[int]) -> dict[str, int]:
    """The horizon of each of a diagnostic's columns. Only a forecast has several."""
    return {f"{row.name}_{k}": k for k in steps} if quantity_of(row) == "forecast" else {row.name: steps[0]}


def require_job_fits(needs: dict[str, int]) -> None:
    """`needs` has the bytes of a job's large arrays, under the settings that they grow with."""
    if sum(needs.values()) > JOB_BYTES:
        raise ValueError(
            f"one job would need about {sum(needs.values()) // 2**30:,} GB of memory, and the limit is "
            f"{JOB_BYTES // 2**30} GB; reduce {max(needs, key=needs.__getitem__)}"
        )
