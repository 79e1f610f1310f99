"""Optimization readiness: OR = S·R, with strength S = ‖g‖²/L and reliability R = ‖g‖²/E‖ĝ‖²."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from trainability.numerics.arguments import one_of, whole_number
from trainability.numerics.backend.inspection import open_task, survey, vet_loss
from trainability.numerics.backend.losses.recognition import LossLike
from trainability.numerics.backend.model.functional import Weights
from trainability.numerics.backend.per_example.gradients import PerExample, summed_loss
from trainability.numerics.backend.task import Task, gradient
from trainability.numerics.backend.tensors import squared_norm
from trainability.numerics.progress import Progress, silent
from trainability.numerics.quantities import batch_second_moment, ratio, readiness_factors
from trainability.numerics.thread_state import interruptible

PAPER_BATCHES = 128
FALLBACK_BATCHES = 1024
MOST_BATCH_SIZE = 10**7


@dataclass(frozen=True)
class Readiness:
    """Readiness, its two factors, and how they were measured."""

    loss: float
    strength: float
    reliability: float
    readiness: float
    method: Literal["exact", "sampled"]
    """Whether E‖ĝ‖² comes from the closed form or from real mini-batches."""
    batch_size: int | None
    examples: int
    batches: int = 0
    """How many mini-batches were sampled."""
    stderr: float = 0.0
    """The standard error of `readiness` that the sampling causes."""
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("loss", "strength", "reliability", "readiness")}


@dataclass(frozen=True)
class Moments:
    loss: float
    gradient: Weights
    mean_squared_example: float | None = None
    """mean‖g_i‖², where that was asked for and settles E‖ĝ‖²."""


@interruptible
def readiness(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    batch_size: int | None = 4,
    *,
    method: Literal["exact", "sampled"] = "exact",
    batches: int | None = None,
    train: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> Readiness:
    """OR for SGD on mini-batches of `batch_size` examples drawn with replacement; None is full-batch descent.

    The exact method uses E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m. That fails where a batch's loss is not the mean of
    its examples' losses; then real mini-batches are sampled, as with `method="sampled"`, and the result says why.

    >>> model = nn.Linear(2, 1, bias=False)
    >>> _ = nn.init.zeros_(model.weight)
    >>> readiness(model, (torch.eye(2), torch.ones(2)), "mse", batch_size=1).to_dict()
    {'loss': 1.0, 'strength': 2.0, 'reliability': 0.5, 'readiness': 1.0}
    """
    batch_size = checked_batch_size(batch_size)
    exact = one_of("method", method, ("exact", "sampled")) == "exact"
    batches = None if batches is None else whole_number("batches", batches, least=2, most=10**7)
    with open_task(model, data, loss, train=train, seed=seed) as task:
        found = moments(task, per_example=exact and batch_size is not None, progress=progress)
        if exact:
            return best_readiness(task, found, batch_size, seed, batches)
        return sampled_readiness(task, found, batch_size, seed, batches or PAPER_BATCHES)


def checked_batch_size(batch_size: int | None) -> int | None:
    return None if batch_size is None else whole_number("batch_size", batch_size, most=MOST_BATCH_SIZE)


def moments(task: Task, *, per_example: bool, progress: Progress = silent) -> Moments:
    found = _example_moments(task, progress) if per_example and not task.coupling else None
    if found is None:
        if task.objective.opaque and not task.indivisible:
            survey(task)
        found = Moments(*task.loss_and_gradient(task.model.weights, task.batches(progress, "readiness")))
    task.require_relative(found.loss)
    return found


def _example_moments(task: Task, progress: Progress) -> Moments | None:
    """None if the data turns out to couple its examples."""

    def vetted_loss(outputs: Any, labels: Any) -> Tensor:
        vet_loss(task, outputs, labels)
        return summed_loss(task, outputs, labels)

    route = PerExample(task, vetted_loss)
    loss, squares, done = 0.0, 0.0, 0
    summed = {name: torch.zeros_like(weight) for name, weight in task.model.weights.items()}
    for chunk in route.over():
        if task.coupling:
            return None
        loss, done = loss + chunk.values.item(), done + chunk.examples
        for name in chunk.names:
            own_squares, total = chunk.moments(name)
            squares += own_squares
            summed[name] += total.view(summed[name].shape)
        progress("readiness", done, task.size)
    # One example at a time never shows the loss a batch.
    if task.objective.opaque and not route.is_batched:
        survey(task)
    if task.coupling:
        return None
    return Moments(loss / done, {name: each.div_(done) for name, each in summed.items()}, squares / done)


def best_readiness(
    task: Task, found: Moments, batch_size: int | None, seed: int, batches: int | None = None
) -> Readiness:
    """Exact if it can be, else sampled."""
    if batch_size is not None and found.mean_squared_example is None:
        note = f"{task.coupling}, so real mini-batches were sampled"
        return sampled_readiness(task, found, batch_size, seed, batches or FALLBACK_BATCHES, note)
    squared = squared_norm(found.gradient)
    second_moment = float(batch_second_moment(squared, found.mean_squared_example or 0, batch_size))
    task.require_finite("the gradient", squared, second_moment)
    strength, reliability, product = map(float, readiness_factors(found.loss, squared, second_moment))
    return Readiness(found.loss, strength, reliability, product, "exact", batch_size, task.size, notes=task.notes())


def sampled_readiness(
    task: Task, found: Moments, batch_size: int | None, seed: int, batches: int, *notes: str
) -> Readiness:
    """The paper's estimator: g from all the data, and E‖ĝ‖² from `batches` mini-batches."""
    if batch_size is None:
        return best_readiness(task, found, None, seed)
    random, weights = np.random.default_rng(seed), task.model.weights
    draws = (task.take(random.integers(task.size, size=batch_size)) for _ in range(batches))
    squares = np.array([squared_norm(gradient(task.loss(batch)[0], weights)) for batch in draws])
    squared, second_moment = squared_norm(found.gradient), float(squares.mean())
    task.require_finite("the gradient", squared, second_moment)
    strength, reliability, product = map(float, readiness_factors(found.loss, squared, second_moment))
    stderr = product * float(ratio(squares.std(ddof=1) / batches**0.5, second_moment))
    return Readiness(
        found.loss,
        strength,
        reliability,
        product,
        "sampled",
        batch_size,
        task.size,
        batches,
        stderr,
        notes + task.notes(),
    )
