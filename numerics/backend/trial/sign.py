"""Whether a loss that can only be run takes negative values, as a policy-gradient loss does."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..autograd_graph import gradient
from ..model.functional import Weights
from ..task import ROUNDING, SIGNED, TRIAL_EXAMPLES, Task
from ..tensors import map_tensors, select_rows, squared_norm, tensors, with_tensors
from .additivity import FAILURES

EXAMPLES = 48
SUSPECT_STRENGTH = 1e3
"""A loss that is never negative has a strength of at most twice its curvature."""
SHORTEST_STEP = 1e-4
LEAST_STEPS, MOST_STEPS = 4, 120
MOST_MOVES = 2**25
"""A search takes fewer steps if it would move more numbers than this in all."""
_SETTLED = 1e-7
_CLEARLY = 1e-3
"""Further below zero than rounding, or the small constant inside a logarithm, can take a loss."""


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
    found = [] if task.traits.loss_coupling else list(_losses(task, rows[:, None]))
    task.traits.sampled_loss = sum(loss * mass for loss, mass in found)
    if task.indivisible and task.size > 2:
        # A loss that normalises over its batch has no value on one example.
        found += _losses(task, np.stack([rows, np.roll(rows, 1), np.roll(rows, 2)], 1))
    losses = np.array([loss for loss, _ in found])
    if len(losses) and losses.min() < -ROUNDING * np.abs(losses).mean():
        task.signed = SIGNED
    if not task.signed:
        _search_below_zero(task)


def _search_below_zero(task: Task) -> None:
    """A loss that is positive here may still be one that training takes below zero, as a Gaussian likelihood is.

    Moving the outputs freely is cheap, and clears most losses. But the model may bound its outputs, as a softmax does,
    so only weights with a negative loss count.
    """
    rows = task.trial_rows
    groups = rows[None] if task.indivisible else np.unique(rows)[:, None]
    if not task.traits.loss_reads_weights:
        groups = _negative_on_free_outputs(task, groups)
    if not len(groups):
        return
    model, batch = task.model, task.take(groups[0])

    def loss(weights: Weights) -> Tensor:
        with model.using(weights):
            return task.loss(map_tensors(torch.clone, batch))[0]

    if _descend(loss, model.weights, 0.01)[0] < -_CLEARLY:
        task.signed = SIGNED


def _negative_on_free_outputs(task: Task, groups: np.ndarray) -> np.ndarray:
    """The groups of rows whose loss some outputs make negative, the most negative first."""
    cut = task.examples.stacked and task.traits.batch_first and len(groups) > 1
    # Examples that can be cut from one batch are searched in one descent. Of any others, the first stands for all.
    inputs, labels = task.take(groups.ravel() if cut else groups[0])
    outputs = task.outputs(inputs)

    def placed(values: Weights) -> Any:
        return with_tensors(outputs, [values.get(str(at), each).clone() for at, each in enumerate(tensors(outputs))])

    free = {str(at): each for at, each in enumerate(tensors(outputs)) if each.is_floating_point()}
    lowest, found = _descend(lambda values: task.loss_of(placed(values), labels)[0], free, 0.1)
    losses = np.full(len(groups) if cut else 1, lowest)
    for row in range(len(groups)) if cut else ():
        with suppress(*FAILURES):
            losses[row] = task.loss_of(*select_rows((placed(found), labels), slice(row, row + 1)))[0].item()
    order = losses.argsort()
    return groups[order[losses[order] < -_CLEARLY]]


@torch.enable_grad()
def _descend(loss: Callable[[Weights], Tensor], start: Weights, first: float) -> tuple[float, Weights]:
    """The lowest loss found by Rprop, which needs no step size, and where. It stops at zero, or clearly below."""
    best = point = {name: each.detach() for name, each in start.items()}
    moves, lowest = {name: torch.zeros_like(each) for name, each in point.items()}, math.inf
    sizes = {name: torch.full_like(each, first) for name, each in point.items()}
    count = sum(each.numel() for each in start.values())
    for _ in range(np.clip(MOST_MOVES // max(count, 1), LEAST_STEPS, MOST_STEPS)):
        leaves = {name: each.detach().requires_grad_() for name, each in point.items()}
        value, slopes = math.nan, {}
        with suppress(*FAILURES):
            result = loss(leaves)
            value, slopes = result.item(), gradient(result, leaves)
        if not math.isfinite(value):
            # Outside the loss's domain, as with a negative variance.
            point, sizes = best, {name: each / 4 for name, each in sizes.items()}
            continue
        if value < lowest:
            lowest, best = value, point
        if lowest < -_CLEARLY or abs(lowest) < _SETTLED:
            break
        for name, slope in slopes.items():
            turn = (direction := -slope.nan_to_num().sign()) * moves[name]
            sizes[name] *= torch.where(turn < 0, 0.5, 1 + 0.4 * turn)
            moves[name] = direction * (turn >= 0)
        point = {name: each + sizes[name] * moves[name] for name, each in point.items()}
    return lowest, best


@torch.no_grad()
def step_below_zero(task: Task, loss: float, slope: Weights) -> None:
    """Where the loss is tiny beside its gradient, see whether a short step down that makes it negative."""
    squared = squared_norm(slope)
    if not loss * SUSPECT_STRENGTH < squared < math.inf:
        return
    size = max(math.sqrt(loss), SHORTEST_STEP) / math.sqrt(squared)
    with task.model.using({name: weight - size * slope[name] for name, weight in task.model.weights.items()}):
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
