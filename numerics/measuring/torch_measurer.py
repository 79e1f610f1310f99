"""The same measurements through the general torch route, on any device, with the engine's batches."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainability.numerics.arguments import horizons
from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.devices import usable_device
from trainability.numerics.diagnostics.diagnose import diagnose
from trainability.numerics.diagnostics.forecast.any_model import forecast
from trainability.numerics.diagnostics.gain import k_step_gain
from trainability.numerics.diagnostics.ranks.entk import entk_matrix
from trainability.numerics.diagnostics.readiness import readiness
from trainability.numerics.measuring.engine_measurer import ablation_sizes, gain_columns, sampling, stack_columns
from trainability.numerics.measuring.forecasting import forecast_seed, plain_rollouts
from trainability.numerics.randomness import Stream, derived_seed
from trainability.numerics.spectra import energy_rank
from trainability.numerics.testbeds.interface import Checkpoints, Columns, Measurements, Testbed

_ON_ALL_EXAMPLES = (
    "loss",
    "strength",
    "reliability",
    "readiness",
    "effective_rank",
    "energy_rank",
    "active_fraction",
    "dormant_fraction",
    "weight_norm",
)


def measure_with_torch(testbed: Testbed, run: int, task: int, checkpoints: Checkpoints, device: str) -> Measurements:
    held_out = _HeldOut(testbed, run, task, usable_device(device))
    sizes = ablation_sizes(testbed.settings)
    rows = [held_out.measure(checkpoint, sizes) for checkpoint in checkpoints]
    cells, *ablation = (stack_columns(list(parts)) for parts in zip(*rows, strict=True))
    return Measurements(cells, dict(zip(sizes, ablation, strict=True)))


class _HeldOut:
    def __init__(self, testbed: Testbed, run: int, task: int, device: torch.device) -> None:
        self._testbed, self._settings, self._indices, self._device = testbed, testbed.settings, (run, task), device
        self._inputs, self._labels = (torch.from_numpy(part).to(device) for part in testbed.held_out(run, task))
        self._loss = NamedLoss(testbed.loss)

    def measure(self, checkpoint: NDArray[np.float32], sizes: list[int]) -> list[Columns]:
        """The cell's columns, then those of each size of the ablation."""
        model = self._testbed.module(checkpoint).to(self._device)
        with torch.no_grad():
            sound = bool(np.isfinite(checkpoint).all() and self._loss(model(self._inputs), self._labels).isfinite())
        lost = dict.fromkeys([*_ON_ALL_EXAMPLES, "readiness_sampled", "hessian_rank"], np.nan)
        lost |= {"entk_rank": np.nan} if self._loss is NamedLoss.MSE else {}
        found = [self._diagnostics(model, size) if sound else lost for size in (None, *sizes)]
        cell, *ablation = ({name: np.array([value]) for name, value in values.items()} for values in found)
        return [
            self._gains(model if sound else None) | cell | self._forecasts(model if sound else None, len(checkpoint)),
            *ablation,
        ]

    def _forecasts(self, model: nn.Module | None, parameters: int) -> Columns:
        settings, steps = self._settings, horizons(self._settings.steps)
        if model is None:
            return {f"{name}_{k}": np.array([np.nan]) for name in ("forecast", "plain_rollouts") for k in steps}
        arguments = model, (self._inputs, self._labels), self._loss, steps, settings.lr, settings.batch_size
        found = forecast(*arguments, seed=forecast_seed(settings, *self._indices)).to_dict()
        rival = k_step_gain(*arguments, *plain_rollouts(settings, parameters, *self._indices))
        found |= {f"plain_rollouts_{k}": gain.mean for k, gain in rival.items()}
        return {name: np.array([value]) for name, value in found.items()}

    def _gains(self, model: nn.Module | None) -> Columns:
        """NaN without a model."""
        settings = self._settings
        columns: Columns = {}
        steps, seed = horizons(settings.steps), derived_seed(settings.seed, Stream.ROLLOUTS, *self._indices)
        data = self._inputs, self._labels
        gains = model and k_step_gain(
            model, data, self._loss, steps, settings.lr, settings.batch_size, settings.rollouts, seed
        )
        for k in steps:
            columns |= gain_columns(k, (gains[k].values if gains else np.full(settings.rollouts, np.nan))[None])
        return columns

    def _diagnostics(self, model: nn.Module, size: int | None) -> dict[str, float]:
        inputs, labels = data = self._inputs[:size], self._labels[:size]
        found = diagnose(
            model, data, self._loss, self._settings.batch_size, diagnostics=_ON_ALL_EXAMPLES, rank_examples=len(inputs)
        )
        values = {name: found[name] for name in _ON_ALL_EXAMPLES}
        seed, batches, batch_size = sampling(self._settings, *self._indices, size)
        sampled = readiness(model, data, self._loss, batch_size, method="sampled", batches=batches, seed=seed)
        values |= {"readiness_sampled": sampled.readiness, "hessian_rank": self._hessian_rank(model, inputs, labels)}
        return values | ({"entk_rank": _entk_rank(model, inputs)} if self._loss is NamedLoss.MSE else {})

    def _hessian_rank(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
        method = self._testbed.hessian_method
        count = len(inputs) if method == "exact" else min(len(inputs), self._settings.hessian_examples)
        data = inputs[:count], labels[:count]
        found = diagnose(model, data, self._loss, diagnostics="hessian_rank", kernel_examples=count, hessian=method)
        return found["hessian_rank"]


def _entk_rank(model: nn.Module, inputs: Tensor) -> float:
    """On all the examples, from their few distinct rows."""
    rows, counts = inputs.cpu().unique(dim=0, return_counts=True)
    scales = counts.double().sqrt()
    return energy_rank(entk_matrix(model, rows.to(inputs.device)).cpu() * scales * scales[:, None])
