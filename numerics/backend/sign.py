"""Whether a loss that can only be run takes negative values, as a policy-gradient loss does."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from trainability.numerics.backend.additivity import FAILURES
from trainability.numerics.backend.model.functional import Weights
from trainability.numerics.backend.task import ROUNDING, SIGNED, TRIAL_EXAMPLES, Task
from trainability.numerics.backend.tensors import map_tensors, select_rows, squared_norm

EXAMPLES = 48
SUSPECT_STRENGTH = 1e3
"""A loss that is never negative has a strength of at most twice its curvature."""
LEAST_STEP = 1e-4


def never_negative(loss: Tensor) -> bool:
    """Whether its graph shows it to be a plain cross-entropy or squared error, which saves trying examples."""
    names: list[str] = []
    node = loss.grad_fn
    while node is not None and len(names) < 2:
        if not node.name().startswith(("MeanBackward", "ToCopyBackward", "ViewBackward")):
            names.append(node.name().partition("Backward")[0])
        node = node.next_functions[0][0] if node.next_functions else None
    return names[:1] == ["MseLoss"] or names in (["NllLoss", "LogSoftmax"], ["NllLoss2D", "LogSoftmax"])


@torch.no_grad()
def inspect_sign(task: Task) -> None:
    """From single examples, since their mean may cancel to a rounding error of either sign."""
    rows = task.sample(EXAMPLES, 0)
    found = list(_losses(task, rows[:, None]))
    task.traits.sampled_loss = sum(loss * mass for loss, mass in found)
    if task.indivisible and task.size > 2:
        # A loss that normalises over its batch has no value on one example.
        found += _losses(task, np.stack([rows, np.roll(rows, 1), np.roll(rows, 2)], 1))
    losses = np.array([loss for loss, _ in found])
    if len(losses) and losses.min() < -ROUNDING * np.abs(losses).mean():
        task.signed = SIGNED


@torch.no_grad()
def step_below_zero(task: Task, loss: float, gradient: Weights) -> None:
    """Where the loss is tiny beside its gradient, see whether a short step down that makes it negative."""
    squared = squared_norm(gradient)
    if not loss * SUSPECT_STRENGTH < squared < math.inf:
        return
    size = max(math.sqrt(loss), LEAST_STEP) / math.sqrt(squared)
    with task.model.using({name: weight - size * gradient[name] for name, weight in task.model.weights.items()}):
        parts = [(value.item() * mass, mass) for value, mass in map(task.loss, task.batches())]
    total, mass = np.sum(parts, axis=0)
    # Half of the fall that the gradient promises is far more than rounding.
    if total / mass < min(loss - size * squared / 2, 0):
        task.signed = SIGNED


def _losses(task: Task, groups: np.ndarray) -> Iterator[tuple[float, float]]:
    """The loss and the mass of each group of rows that has a finite one."""
    traits = task.traits
    cut = task.examples.stacked and traits.batch_first and not traits.loss_reads_weights
    size = groups.shape[1]
    for part in np.array_split(groups, math.ceil(groups.size / max(task.chunk_size(), TRIAL_EXAMPLES))):
        if cut:
            inputs, labels = task.take(part.ravel())
            whole = task.outputs(inputs), labels
        for index, rows in enumerate(part):
            with suppress(*FAILURES):
                if cut:
                    own = map_tensors(torch.clone, select_rows(whole, slice(index * size, (index + 1) * size)))
                loss, mass = task.loss_of(*own) if cut else task.loss(task.take(rows))
                if loss.isfinite():
                    yield loss.item(), mass
