"""The same measurements through torch, one checkpoint at a time, on any device and with the engine's batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from trainability.numerics.arguments import horizons
from trainability.numerics.backend.descent.online import online_losses
from trainability.numerics.backend.descent.optimizers import UpdateRule
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.batches import Rows
from trainability.numerics.devices import usable_device
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.forecast.any_model import forecast_task
from trainability.numerics.diagnostics.gain import k_step_gain
from trainability.numerics.diagnostics.probe.any_model import probe_task
from trainability.numerics.diagnostics.probe.design import probe_plan
from trainability.numerics.diagnostics.ranks.entk import entk_matrix
from trainability.numerics.diagnostics.readiness import readiness
from trainability.numerics.diagnostics.table import DiagnosticRow
from trainability.numerics.measuring.forecasting import forecast_seed, plain_rollouts
from trainability.numerics.measuring.measurements import (
    Measurements,
    columns_of,
    gain_columns,
    is_subsampled,
    joined_columns,
    measured_diagnostics,
)
from trainability.numerics.measuring.outcome import OUTCOME_COLUMNS, outcome_columns
from trainability.numerics.measuring.settings import MeasuringSettings, ablation_sizes, rollout_seed, sampling
from trainability.numerics.quantities import Columns, Floats
from trainability.numerics.spectra import energy_rank
from trainability.numerics.threads import one_thread
from trainability.numerics.training.checkpoints import Checkpoint, Checkpoints

_Data = tuple[Tensor, ...]


@dataclass(frozen=True)
class TorchMeasurer:
    """A `Measurer` of any model that `module` builds."""

    settings: MeasuringSettings
    held_out: Callable[[int, int], tuple[np.ndarray, np.ndarray]]
    """The inputs and labels, from the run and the task."""
    module: Callable[[Checkpoint], nn.Module]
    loss: str
    hessian_method: Literal["exact", "gram"]
    device: str
    optimizer: Callable[..., torch.optim.Optimizer]
    """Makes the run's own optimiser, with its step size, from a model's parameters."""
    train_batch_size: int = 1
    """The run's own mini-batch."""

    @np.errstate(all="ignore")
    def measure(self, run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        data = self._data(run, task)
        gains = joined_columns([self._gains(model, data, run, task) for model in self._models(checkpoints, data)])
        found = self.diagnostics(measured_diagnostics(self.loss, self.settings.measure), run, task, checkpoints)
        outcomes: Columns = {}
        if "outcome" in self.settings.measure:
            with one_thread():
                models = self._models(checkpoints, data)
                outcomes = joined_columns([self._outcomes(model, data, run, task) for model in models])
        return Measurements(gains | found.cells | outcomes, found.subsampled)

    def diagnostics(self, rows: Sequence[DiagnosticRow], run: int, task: int, checkpoints: Checkpoints) -> Measurements:
        data, steps = self._data(run, task), horizons(self.settings.steps)
        sizes, plain = ablation_sizes(self.settings, len(data[0])), [row for row in rows if is_subsampled(row)]

        def blank(chosen: Sequence[DiagnosticRow]) -> Columns:
            return {name: np.full(len(checkpoints), np.nan) for row in chosen for name in columns_of(row, steps)}

        found = Measurements(blank(rows), {size: blank(plain) for size in sizes})
        with one_thread():
            for index, model in enumerate(self._models(checkpoints, data)):
                if model is None:
                    continue
                for size, columns in [(None, found.cells), *found.subsampled.items()]:
                    sample = tuple(part[:size] for part in data)
                    for name, value in self._values(plain if size else rows, model, sample, (run, task, size)).items():
                        columns[name][index] = value
        return found

    def _data(self, run: int, task: int) -> _Data:
        return tuple(torch.from_numpy(part).to(usable_device(self.device)) for part in self.held_out(run, task))

    def _models(self, checkpoints: Checkpoints, data: _Data) -> Iterator[nn.Module | None]:
        """None for a checkpoint whose weights or loss are not finite."""
        for checkpoint in checkpoints:
            model = self.module(checkpoint).to(data[0].device)
            with torch.no_grad():
                finite = NamedLoss(self.loss)(model(data[0]), data[1]).isfinite()
            yield model if finite and all(weight.isfinite().all() for weight in model.parameters()) else None

    def _gains(self, model: nn.Module | None, data: _Data, run: int, task: int) -> Columns:
        settings, steps = self.settings, horizons(self.settings.steps)

        def rollouts(count: int, seed: int) -> dict[int, np.ndarray]:
            if model is None:
                return dict.fromkeys(steps, np.full((1, count), np.nan))
            gains = k_step_gain(model, data, self.loss, steps, settings.lr, settings.batch_size, count, seed)
            return {k: gain.values[None] for k, gain in gains.items()}

        parameters = 0 if model is None else sum(weight.numel() for weight in model.parameters())
        columns: Columns = {}
        for k, gains in rollouts(settings.rollouts, rollout_seed(settings, run, task)).items():
            columns |= gain_columns(k, gains)
        if "forecast" in settings.measure:
            rival = rollouts(*plain_rollouts(settings, parameters, run, task))
            columns |= {f"plain_rollouts_{k}": rival[k].mean(axis=1) for k in steps}
        return columns

    def _outcomes(self, model: nn.Module | None, data: _Data, run: int, task: int) -> Columns:
        if model is None:
            return {name: np.full(1, np.nan) for name in OUTCOME_COLUMNS}
        seed = rollout_seed(self.settings, run, task)
        with open_task(model, data, self.loss, train=True, seed=seed) as opened:
            rule = UpdateRule(opened.model, self.optimizer, None)

            def learn(batches: Rows, summarise: Callable[[Floats], Floats]) -> Floats:
                return summarise(online_losses(opened, rule, batches, seed)[None])

            return outcome_columns(learn, opened.size, self.train_batch_size, self.settings, run, task)

    def _values(
        self, rows: Sequence[DiagnosticRow], model: nn.Module, data: _Data, where: tuple[int, int, int | None]
    ) -> dict[str, float]:
        """From `diagnose`, but for the diagnostics whose examples and batches the paper's protocol prescribes."""
        settings, steps, values = self.settings, horizons(self.settings.steps), {}
        usual = partial(
            diagnose, model, data, self.loss, settings.batch_size, lr=settings.lr, rank_examples=len(data[0])
        )
        together = []
        for row in rows:
            if row.name == "readiness_sampled":
                seed, batches, size = sampling(settings, *where)
                sampled = readiness(model, data, self.loss, size, method="sampled", batches=batches, seed=seed)
                values[row.name] = sampled.readiness
            elif row.name == "hessian_rank":
                values[row.name] = self._hessian_rank(model, data)
            elif row.name == "entk_rank":
                values[row.name] = _entk_rank(model, data[0])
            elif row.name == "probe":
                values[row.name] = self._probe(model, data, rollout_seed(settings, *where[:2]))
            elif row.name == "forecast":
                seed = forecast_seed(settings, *where[:2])
                with open_task(model, data, self.loss, seed=seed) as task:
                    gains = forecast_task(task, steps, settings.lr, settings.batch_size, seed, most_rounds=1)
                values |= {f"forecast_{k}": gains[k] for k in steps}
            elif (columns := columns_of(row, steps)) != [row.name]:
                for column, k in zip(columns, steps, strict=True):
                    values[column] = usual(diagnostics=row.name, steps=k)[row.name]
            else:
                together.append(row.name)
        return values | (dict(usual(diagnostics=together)) if together else {})

    def _probe(self, model: nn.Module, data: _Data, seed: int) -> float:
        """On the first tenth, since a held-out task comes in random order."""
        with open_task(model, data, self.loss, train=True, seed=seed) as task:
            if (plan := probe_plan(task.size, self.train_batch_size)) is None:
                return np.nan
            return probe_task(task, UpdateRule(task.model, self.optimizer, None), plan, np.arange(task.size), seed)

    def _hessian_rank(self, model: nn.Module, data: _Data) -> float:
        method = self.hessian_method
        sample = data if method == "exact" else tuple(part[: self.settings.hessian_examples] for part in data)
        count = len(sample[0])
        found = diagnose(model, sample, self.loss, diagnostics="hessian_rank", kernel_examples=count, hessian=method)
        return found["hessian_rank"]


def _entk_rank(model: nn.Module, inputs: Tensor) -> float:
    """On all the examples, from their few distinct rows."""
    rows, counts = inputs.cpu().unique(dim=0, return_counts=True)
    scales = counts.double().sqrt()
    return energy_rank(entk_matrix(model, rows.to(inputs.device)).cpu() * scales * scales[:, None])
