"""Learning a task on a copy of a model's weights, with the loss of each batch before the step on it."""

import math
from functools import partial

import numpy as np
from torch import Tensor

from trainability.numerics.backend.descent.optimizers import UpdateRule
from trainability.numerics.backend.descent.rollouts import batch_gradient
from trainability.numerics.backend.model.functional import Weights
from trainability.numerics.backend.task import Task
from trainability.numerics.backend.tensors import all_finite
from trainability.numerics.progress import Progress, silent
from trainability.numerics.quantities import Floats
from trainability.numerics.random_numbers.batches import Rows


def online_losses(task: Task, rule: UpdateRule, batches: Rows, seed: int, progress: Progress = silent) -> Floats:
    """`batches` is (steps, batch size). From the step at which learning diverges, the losses are not finite."""
    model, losses = task.model, np.full(len(batches), np.nan)
    weights = {name: weight.detach().clone().requires_grad_() for name, weight in model.weights.items()}
    step = rule.start(weights)

    def gradient(index: int) -> tuple[Tensor, Weights]:
        loss, parts = batch_gradient(task, weights, batches[index])
        if math.isnan(losses[index]):  # A line search evaluates the loss again, at other weights.
            losses[index] = loss.item()
        return loss, parts

    model.reset_buffers()
    with model.seeded(seed), model.using(weights):
        for index in range(len(batches)):
            try:
                step(partial(gradient, index))
            except (RuntimeError, ValueError):
                if all_finite(weights):  # Otherwise the weights have diverged, and the loss raised on their NaN.
                    raise
            if not math.isfinite(losses[index]):
                break
            progress("learning", index + 1, len(batches))
    model.reset_buffers()
    return losses
