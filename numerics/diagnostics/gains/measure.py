"""The k-step gain: G_k = (L(θ) − E L(θ_k))/L(θ), after k steps of descent."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from ...arguments import Progress, horizons, non_negative, silent, whole_number
from ...backend.data.examples import cached
from ...backend.descent.optimizers import OptimizerLike, UpdateRule
from ...backend.descent.rollouts import Rollouts
from ...backend.inspection import open_task, survey
from ...backend.losses.recognition import LossLike
from ...backend.task import Task
from ...engine.from_torch.perceptron import as_perceptron
from ...engine.from_torch.rollouts import engine_losses
from ...quantities import relative_gain
from ...random_numbers.batches import Rows, draw_batches
from ...runtime.thread_state import interruptible
from ..readiness import checked_batch_size
from .result import Gain, Gains
from .rounding import UNRESOLVED, in_float64, spoilt_gains

MOST_DRAWS = 2**28


@interruptible
def k_step_gain(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    steps: int | Iterable[int] = (1, 10, 100),
    lr: float | None = None,
    batch_size: int | None = 4,
    rollouts: int = 128,
    seed: int = 0,
    *,
    optimizer: OptimizerLike | None = None,
    train: bool = False,
    progress: Progress = silent,
) -> Gains:
    """The relative fall of the loss on `data` after each number of `steps`, over rollouts from the model's weights.

    A rollout is plain SGD of step `lr` (default 0.001) on mini-batches drawn with replacement; `batch_size=None` is
    full-batch descent. `optimizer` may be a live optimiser, whose state is copied, its class, or a function from
    parameters to one; `lr`, if given, replaces its step size. Batches depend on the seed alone, not on the model.

    Args:
        model: Any torch module. It is left as it was.
        data: A pair (inputs, labels), a dict with labels, a Dataset or a DataLoader.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        steps: The horizons, which all come from the same rollouts.
        lr: The step size.
        batch_size: The mini-batch of each step.
        rollouts: How many independent runs the mean is over.
        seed: Of the batches, and of any randomness in the model and the data.
        optimizer: What takes the steps, in place of plain SGD.
        train: Whether to run the model in train mode.
        progress: Called with a stage, the work done and the work in all.

    >>> import torch
    >>> model = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.zeros_(model.weight)
    >>> k_step_gain(model, (torch.ones(1, 1), torch.ones(1)), "mse", steps=1, lr=0.25)[1].mean
    0.75
    """
    counts, batch_size = horizons(steps), checked_batch_size(batch_size)
    rollouts = whole_number("rollouts", rollouts, most=10**6)
    lr = None if lr is None else non_negative("lr", lr)
    require_draws_fit(counts[-1] * (1 if batch_size is None else rollouts * batch_size))
    with open_task(model, data, loss, train=train, seed=seed) as task:
        rule = UpdateRule(task.model, optimizer, lr)
        return measure_gains(task, rule, counts, batch_size, rollouts, seed, progress)


def measure_gains(
    task: Task,
    rule: UpdateRule,
    steps: tuple[int, ...],
    batch_size: int | None,
    rollouts: int,
    seed: int,
    progress: Progress = silent,
) -> Gains:
    task.examples = cached(task.examples)
    survey(task)
    batches = None if batch_size is None else draw_batches(task.size, rollouts, steps[-1], batch_size, seed)
    certain = batches is None and not task.traits.random and not rule.adds_noise()

    def by_torch(task: Task, rule: UpdateRule, steps: tuple[int, ...]) -> tuple[float, NDArray[np.float64]]:
        runs = Rollouts(task, rule, steps, seed)
        return runs.initial_loss, runs.losses(batches, 1 if certain else rollouts, progress)

    def summaries(initial: float, finals: NDArray[np.float64], steps: tuple[int, ...]) -> dict[int, Gain]:
        return {k: _summary(initial, column, certain) for k, column in zip(steps, finals.T, strict=True)}

    def measure_again(task: Task, rule: UpdateRule, steps: tuple[int, ...]) -> dict[int, Gain]:
        survey(task)
        return summaries(*by_torch(task, rule, steps), steps)

    compiled = _by_engine(task, rule, batches, steps)
    initial, finals = compiled or by_torch(task, rule, steps)
    gains, again = summaries(initial, finals, steps), {}
    if not (compiled or task.signed):
        sizes = {k: float(np.abs(gain.values).mean()) for k, gain in gains.items()}
        spoilt = spoilt_gains(task, rule, None if batches is None else batches[0, 0], sizes)
        again = in_float64(task, rule, tuple(spoilt), measure_again)
    for k, precise in (dict.fromkeys(steps) if task.signed else again).items():
        gains[k] = precise or replace(gains[k], mean=math.nan, stderr=math.nan, values=np.full(len(finals), np.nan))
    reasons = [task.signed] if task.signed else [UNRESOLVED] if None in again.values() else []
    return Gains(gains, initial, task.size, (*reasons, *task.notes()))


def require_draws_fit(draws: int) -> None:
    if draws > MOST_DRAWS:
        raise ValueError(f"rollouts × steps × batch_size must be at most {MOST_DRAWS:,}: ask for fewer of one")


def _by_engine(
    task: Task, rule: UpdateRule, batches: Rows | None, steps: tuple[int, ...]
) -> tuple[float, NDArray[np.float64]] | None:
    """The losses from the compiled engine, if it serves this model and is the faster."""
    if batches is None or rule.plain_lr is None or (perceptron := as_perceptron(task)) is None:
        return None
    return engine_losses(*perceptron, batches, steps, rule.plain_lr)


def _summary(initial: float, finals: NDArray[np.float64], certain: bool) -> Gain:
    finite = np.isfinite(finals)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.where(finite, relative_gain(initial, finals), -np.inf)
        if not finite.all():
            return Gain(-math.inf, math.nan, int((~finite).sum()), values, -math.inf)
        spread = values.std(ddof=1) if len(values) > 1 else 0.0 if certain else math.nan
        return Gain(
            float(values.mean()), float(spread / len(values) ** 0.5), 0, values, float((initial - finals).mean())
        )
