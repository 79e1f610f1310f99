"""The same measurements through torch, one checkpoint at a time, on any device and with the engine's batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ..arguments import horizons
from ..diagnostics.diagnose import diagnose
from ..diagnostics.forecast import forecast_task
from ..diagnostics.k_step_gain import k_step_gain
from ..diagnostics.probe import probe_plan, probe_task
from ..diagnostics.readiness import readiness
from ..diagnostics.table import DiagnosticRow
from ..generators import Rows
from ..problem.data import OpenData
from ..problem.inspection import open_problem
from ..problem.losses import LossLike, make_objective
from ..problem.problem import NotFinite
from ..quantities import Columns, Floats
from ..torch_compat import one_thread, usable_device
from ..training.continual import Checkpoint, Checkpoints
from ..training.copies.loop import Run, train_copies
from ..training.loop import Start
from ..training.optimizers import UpdateRule
from .forecasting import forecast_seed, plain_rollouts
from .measurements import Measurements, columns_of, gain_columns, is_subsampled, joined_columns, measured_diagnostics
from .outcome import OUTCOME_COLUMNS, outcome_columns
from .settings import MeasuringSettings, ablation_sizes, rollout_seed, sampling

_EXPLODED = 1e6


@dataclass(frozen=True)
class TorchMeasurer:
    """A `Measurer` of any model. The samples behind the ranks are those that `diagnose` chooses."""

    settings: MeasuringSettings
    held_out: Callable[[int, int], OpenData]
    """From the run and the task, with the examples in a random order."""
    module: Callable[[int, Checkpoint], nn.Module]
    """From the run and one of its checkpoints."""
    loss: LossLike
    device: str
    optimizer: Callable[..., torch.optim.Optimizer]
    """Makes the run's own optimiser, with its step size, from a model's parameters."""
    train_batch_size: int = 1
    """The run's own mini-batch."""
    epochs: int = 1
    """The run's own passes over a task."""

    @property
    def loss_name(self) -> str:
        named = make_objective(self.loss).name
        return named.value if named else "own"

    def measure(self, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        rows = measured_diagnostics(self.loss_name, self.settings.measure)
        return self._of_each(rows, run, task, checkpoints, targets=True)

    def diagnostics(self, rows: Sequence[DiagnosticRow], run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        return self._of_each(rows, run, task, checkpoints, targets=False)

    @np.errstate(all="ignore")
    def _of_each(
        self, rows: Sequence[DiagnosticRow], run: int, task: int, checkpoints: Checkpoints, *, targets: bool
    ) -> Measurements:
        data, plain = self.held_out(run, task), [row for row in rows if is_subsampled(row)]
        samples = {size: data.part(np.arange(size)) for size in ablation_sizes(self.settings, len(data))}

        def of(model: nn.Module | None) -> Measurements:
            cells = self._columns(rows, model, data, (run, task, None))
            if targets:
                cells = self._gains(model, data, run, task) | cells | self._outcomes(model, data, run, task)
            few = {size: self._columns(plain, model, part, (run, task, size)) for size, part in samples.items()}
            return Measurements(cells, few)

        with one_thread():
            parts = [
                _unless_diverged(of, self.module(run, each).to(usable_device(self.device))) for each in checkpoints
            ]
        subsampled = {size: joined_columns([part.subsampled[size] for part in parts]) for size in samples}
        return Measurements(joined_columns([part.cells for part in parts]), subsampled)

    def _gains(self, model: nn.Module | None, data: OpenData, run: int, task: int) -> Columns:
        settings, steps = self.settings, horizons(self.settings.steps)

        def rollouts(count: int, seed: int) -> Columns:
            if model is None:
                return {
                    name: each for k in steps for name, each in gain_columns(k, np.full((1, count), np.nan)).items()
                }
            columns: Columns = {}
            for k, gain in k_step_gain(
                model, data, self.loss, steps, settings.lr, settings.batch_size, count, seed
            ).items():
                columns |= gain_columns(k, gain.values[None]) | {f"gain_{k}_diverged": np.full(1, float(gain.diverged))}
            return columns

        found = rollouts(settings.rollouts, rollout_seed(settings, run, task))
        if "forecast" in settings.measure:
            parameters = 0 if model is None else sum(weight.numel() for weight in model.parameters())
            rival = rollouts(*plain_rollouts(settings, parameters, run, task))
            found |= {f"plain_rollouts_{k}": rival[f"gain_{k}"] for k in steps}
        return found

    def _outcomes(self, model: nn.Module | None, data: OpenData, run: int, task: int) -> Columns:
        if model is None or "outcome" not in self.settings.measure:
            return {name: np.full(1, np.nan) for name in OUTCOME_COLUMNS if "outcome" in self.settings.measure}
        seed = rollout_seed(self.settings, run, task)
        with open_problem(model, data, self.loss, train=True, seed=seed) as opened:
            rule = UpdateRule(opened.model, self.optimizer, None)

            def learn(batches: Rows, summarise: Callable[[Floats], Floats]) -> Floats:
                steps = self._in_epochs(batches.ravel(), seed).reshape(-1, batches.shape[1])
                (trained,) = train_copies(opened, rule, [Run(Start(), steps, seed)], lambda _: None)
                return summarise(trained.online[None])

            return outcome_columns(learn, opened.size, self.train_batch_size, self.settings, run, task)

    def _in_epochs(self, first: Rows, seed: int) -> Rows:
        random = np.random.default_rng(seed)
        return np.concatenate([first, *(random.permutation(first) for _ in range(self.epochs - 1))])

    def _columns(
        self, rows: Sequence[DiagnosticRow], model: nn.Module | None, data: OpenData, where: tuple[int, int, int | None]
    ) -> Columns:
        names = [name for row in rows for name in columns_of(row, horizons(self.settings.steps))]
        values = dict.fromkeys(names, np.nan) if model is None else self.values(rows, model, data, where)
        return {name: np.full(1, values[name], np.float64) for name in names}

    def values(
        self, rows: Sequence[DiagnosticRow], model: nn.Module, data: OpenData, where: tuple[int, int, int | None]
    ) -> dict[str, float]:
        """From `diagnose`, but for those with batches of their own. `where` is the run, the task and any ablation."""
        settings, steps, values = self.settings, horizons(self.settings.steps), {}
        usual = partial(diagnose, model, data, self.loss, settings.batch_size, lr=settings.lr, **self.options(data))
        together = []
        for row in rows:
            if row.name == "readiness_sampled":
                seed, batches, size = sampling(settings, *where)
                sampled = readiness(model, data, self.loss, size, method="sampled", batches=batches, seed=seed)
                values[row.name] = sampled.readiness
            elif row.name == "probe":
                values[row.name] = self._probe(model, data, rollout_seed(settings, *where[:2]))
            elif row.name == "forecast":
                seed = forecast_seed(settings, *where[:2])
                with open_problem(model, data, self.loss, seed=seed) as task:
                    gains = forecast_task(task, steps, settings.lr, settings.batch_size, seed, most_rounds=1)
                values |= {f"forecast_{k}": gains[k] for k in steps}
            elif (columns := columns_of(row, steps)) != [row.name]:
                for column, k in zip(columns, steps, strict=True):
                    values[column] = usual(diagnostics=row.name, steps=k)[row.name]
            else:
                together.append(row.name)
        return values | (dict(usual(diagnostics=together)) if together else {})

    def options(self, data: OpenData) -> dict[str, Any]:
        """More arguments of `diagnose`."""
        return {"hessian": "gram"}

    def _probe(self, model: nn.Module, data: OpenData, seed: int) -> float:
        """On the first tenth, since a held-out task comes in random order."""
        order = self._in_epochs(np.arange(len(data)), seed)
        if (plan := probe_plan(len(order), self.train_batch_size)) is None:
            return np.nan
        with open_problem(model, data, self.loss, train=True, seed=seed) as task:
            return probe_task(task, UpdateRule(task.model, self.optimizer, None), plan, order, seed)


def _unless_diverged(measure: Callable[[nn.Module | None], Measurements], model: nn.Module) -> Measurements:
    """A checkpoint whose weights or loss are not finite has no values."""
    largest = float(
        torch.stack([weight.detach().abs().max().float() for weight in model.parameters() if weight.numel()]).max()
    )
    try:
        return measure(model if np.isfinite(largest) else None)
    except (ValueError, RuntimeError) as error:
        # A loss or a distribution may refuse what exploded weights give it.
        if isinstance(error, NotFinite) or largest > _EXPLODED:
            return measure(None)
        raise
