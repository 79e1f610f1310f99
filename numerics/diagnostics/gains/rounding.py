"""Finding the gains that float32 cannot resolve on the torch route, and measuring them in float64."""

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch

from ...backend.descent.optimizers import UpdateRule
from ...backend.task import Task
from ...random_numbers.batches import Rows

UNRESOLVED = "a gain is too small for float32 to resolve, and the model does not run in float64"

_TOLERANCE = 0.01
"""The relative error above which a gain is measured again and, if it cannot be, is withheld."""
_SURE_GAIN = 0.01
"""So much for each step is not looked into."""
_EPSILON = 2.0**-23

Result = TypeVar("Result")


def spoilt_gains(task: Task, rule: UpdateRule, batch: Rows | None, sizes: Mapping[int, float]) -> dict[int, float]:
    """The horizons whose gains of these `sizes` rounding may have spoilt, each with its relative error.

    `batch` is a typical one, or None for the full batch.
    """
    small = {k: size for k, size in sizes.items() if size < k * _SURE_GAIN}
    if not small or task.model.dtype != torch.float32 or rule.plain_lr == 0:
        return {}
    lost, noise = _rounding_of_a_step(task, rule, batch)
    errors = {k: lost + (noise / size if size else math.inf) for k, size in small.items()}
    return {k: error for k, error in errors.items() if error > _TOLERANCE}


def in_float64(
    task: Task,
    rule: UpdateRule,
    steps: tuple[int, ...],
    measure: Callable[[Task, UpdateRule, tuple[int, ...]], Mapping[int, Result]],
) -> dict[int, Result | None]:
    """`measure` in float64, or None for each horizon if the model does not run in it."""
    if not steps:
        return {}
    try:
        with task.reopen(data=task, dtype=torch.float64) as precise:
            return dict(measure(precise, rule.on(precise.model), steps))
    except (RuntimeError, TypeError):  # A kernel or a device without float64.
        return dict.fromkeys(steps)


def rounding_error(task: Task, gain: float, steps: int) -> float:
    """As a standard error, what rounding may leave in a gain that was not measured again. All rollouts share it."""
    return min(abs(gain) * _TOLERANCE / 2, steps * _EPSILON) if task.model.dtype == torch.float32 else 0.0


def _rounding_of_a_step(task: Task, rule: UpdateRule, batch: Rows | None) -> tuple[float, float]:
    """The share of a step's first-order gain that rounding the weights loses, and the relative noise in L."""
    model = task.model
    weights = {name: weight.detach().clone().requires_grad_() for name, weight in model.weights.items()}
    with model.using(weights), model.seeded(0):
        loss, gradient = task.loss_and_gradient(weights, map(task.take, task.chunks(rows=batch)))
        rule.start(weights)(lambda: (torch.tensor(loss), {name: part.clone() for name, part in gradient.items()}))
    sums = np.zeros(4)
    for name, weight in weights.items():
        start, slope = model.weights[name].detach(), gradient[name]
        fall = slope * (start - weight.detach())
        barely_moved = (start - weight.detach()).abs() <= _EPSILON * start.abs()
        sums += [each.sum().item() for each in (fall, fall * barely_moved, slope.square(), (slope * start).square())]
    made, by_last_digit, squared_gradient, sensitivity = sums.tolist()
    # Only plain SGD says how far it meant to go. For any other rule, moves of one last digit stand for those lost.
    intended = made + by_last_digit if rule.plain_lr is None else rule.plain_lr * squared_gradient
    examples_share = 1 if batch is None else min(1, len(batch) / task.size)
    noise = _EPSILON * (1 + (math.sqrt(sensitivity * examples_share) / abs(loss) if loss else 0))
    return abs(1 - made / intended) if intended else 0.0, noise
