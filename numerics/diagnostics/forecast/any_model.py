"""The forecast for any torch module."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from trainability.numerics.arguments import horizons, non_negative, whole_number
from trainability.numerics.backend.descent.optimizers import DEFAULT_LR, UpdateRule
from trainability.numerics.backend.descent.rollouts import Rollouts
from trainability.numerics.backend.inspection import open_task, survey
from trainability.numerics.backend.losses.recognition import LossLike
from trainability.numerics.backend.task import Task
from trainability.numerics.backend.tensors import flattened, tensors
from trainability.numerics.batches import Rows
from trainability.numerics.diagnostics.forecast.design import (
    GENERAL,
    LEAST_PART,
    TINY,
    Design,
    RolloutBudget,
    design,
    sort_key,
    usual_budget,
)
from trainability.numerics.diagnostics.forecast.estimate import forecast_gains
from trainability.numerics.diagnostics.gain import measure_gains, require_draws_fit
from trainability.numerics.diagnostics.readiness import checked_batch_size
from trainability.numerics.engine.from_torch.perceptron import as_perceptron
from trainability.numerics.engine.from_torch.rollouts import as_examples
from trainability.numerics.progress import silent
from trainability.numerics.quantities import Floats
from trainability.numerics.thread_state import interruptible

MOST_LIGHT_BYTES = 2**23
"""A model with few parameters is not cheap to run if its activations are larger than this, as a convolution's are."""
MOST_ENGINE_BYTES = 2**27
"""On the engine, the forecast holds every example's activations at once."""


class Forecast(dict[int, float]):
    """The gain for each number of steps; −inf where descent diverges."""

    def to_dict(self) -> dict[str, float]:
        return {f"forecast_{steps}": gain for steps, gain in self.items()}


@interruptible
def forecast(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    steps: int | Iterable[int] = (1, 10, 100),
    lr: float = DEFAULT_LR,
    batch_size: int | None = 4,
    *,
    rollouts: int | None = None,
    train: bool = False,
    seed: int = 0,
) -> Forecast:
    """What `k_step_gain` would measure for plain SGD, at the price of a few gradients.

    It runs a few rollouts, fewer for a large model or a long horizon; give more `rollouts` for more precision.

    >>> model = nn.Linear(1, 1, bias=False).double()
    >>> _ = nn.init.zeros_(model.weight)
    >>> round(forecast(model, (torch.ones(1, 1), torch.ones(1)), "mse", steps=2, lr=0.25)[2], 6)
    0.9375
    """
    counts, batch_size, lr = horizons(steps), checked_batch_size(batch_size), non_negative("lr", lr)
    rollouts = None if rollouts is None else whole_number("rollouts", rollouts, most=10**6)
    with open_task(model, data, loss, train=train, seed=seed) as task:
        return forecast_task(task, counts, lr, batch_size, seed, rollouts)


def forecast_task(
    task: Task, steps: tuple[int, ...], lr: float, batch_size: int | None, seed: int, rollouts: int | None = None
) -> Forecast:
    require_draws_fit(steps[-1] * ((rollouts or TINY.least_rollouts) * batch_size if batch_size else 1))
    rule = UpdateRule(task.model, None, lr)
    if batch_size is None:
        # With no noise from batches to remove, descent itself is the answer.
        descent = measure_gains(task, rule, steps, None, rollouts or 2, seed)
        return Forecast({k: gain.mean for k, gain in descent.items()})

    def plan(order: Rows, *, compiled: bool) -> Design:
        light = compiled or min(task.size, TINY.judged) * task.traits.example_bytes <= MOST_LIGHT_BYTES
        budget = usual_budget(task.model.size, compiled=compiled) if light else GENERAL
        if rollouts:
            budget = RolloutBudget(rollouts, rollouts, 0, max(budget.judged, rollouts * LEAST_PART), budget.shared_out)
        if task.coupling:
            budget = budget._replace(shared_out=False)
        return design(order, steps, batch_size, budget, seed)

    with np.errstate(all="ignore"):
        gains = _by_engine(task, plan, lr) or _by_torch(task, rule, plan, lr, seed)
    return Forecast({k: math.nan if task.signed else float(gain[0]) for k, gain in gains.items()})


def _by_engine(task: Task, plan: Callable[..., Design], lr: float) -> dict[int, Floats] | None:
    """Whenever the engine serves the model, compiled yet or not, so that the result is always the same."""
    perceptron = as_perceptron(task) if task.size * task.traits.example_bytes <= MOST_ENGINE_BYTES else None
    if perceptron is None:
        return None
    network, layers, inputs, labels = perceptron
    if (table := as_examples(network, inputs, labels)) is None:
        return None
    from trainability.numerics.diagnostics.forecast.perceptrons import forecast_networks, like_beside_like

    order = like_beside_like(network, table, np.arange(task.size))
    gains = forecast_networks(network, layers, table, plan(order, compiled=True), lr)
    # The torch route names the cause of a loss that is not finite.
    return None if np.isnan(list(gains.values())).any() else gains


def _by_torch(task: Task, rule: UpdateRule, plan: Callable[..., Design], lr: float, seed: int) -> dict[int, Floats]:
    if task.objective.opaque or not task.examples.stacked:
        survey(task)
    keys = [] if task.examples.stacked else [[np.arange(task.size)]]
    for inputs, labels in task.batches() if task.examples.stacked else ():
        # Checking the labels settles whether they weigh alike.
        parts = inputs, labels if task.objective.opaque else task.checked_labels(labels)
        keys.append([sort_key(tensors(part)[0].detach().to("cpu", torch.float32).numpy()) for part in parts])
    order = np.lexsort(np.concatenate(keys, axis=1))
    return forecast_gains(_TorchDescent(task, rule, seed), plan(order, compiled=False), lr, unbiased=not task.coupling)


class _TorchDescent:
    def __init__(self, task: Task, rule: UpdateRule, seed: int) -> None:
        self._task, self._rule, self._seed = task, rule, seed

    def gradient(self, rows: Rows) -> tuple[Floats, NDArray[Any]]:
        task = self._task
        loss, gradient = task.loss_and_gradient(task.model.weights, map(task.take, task.chunks(rows=rows)))
        task.settle_sign(loss)
        return np.array([loss]), flattened(gradient).cpu().numpy()[None]

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        runs = Rollouts(self._task, self._rule, tuple(steps), self._seed, rows)
        return (runs.initial_loss - runs.losses(batches, len(batches), silent))[None]
