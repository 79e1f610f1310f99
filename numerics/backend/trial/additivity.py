"""Whether a batch gives each example the output that it has alone, and has the mean of their losses as its own."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...random_numbers.batches import Rows
from ..autograd_graph import gradient
from ..data.batch import Batch
from ..losses.custom import Custom
from ..losses.masses import usual_masses
from ..task import ROUNDING, SIGNED, Task
from ..tensors import agree, has_rows, map_tensors, select_rows, squared_norm, tensors, twice

NOT_A_MEAN = "the loss of a batch is not the mean of its examples' losses"
MIXES = "an example's output depends on the rest of its batch"
PADS = f"{MIXES}, or on its padding"
FAILURES = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)


def inspect_examples(task: Task, outputs: Any, labels: Any, loss: float) -> None:
    """Settle the couplings and the masses, given the detached outputs, the labels and the loss of the trial batch."""
    traits, opaque = task.traits, task.objective.opaque
    norms = [each for each in task.model.module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    if any(norm.training or norm.running_mean is None for norm in norms):
        traits.model_coupling = "the model uses batch statistics"
    cut = task.examples.stacked and traits.batch_first
    if opaque and cut:
        _refuse_a_sum(loss, task.loss_of(twice(outputs), twice(labels))[0].item())
    if not traits.model_coupling and (opaque or not traits.rowwise):
        try:
            _compare_with_singles(task, outputs, labels, loss)
        except FAILURES:
            traits.model_coupling = "the model fails on a batch of one example"
    vet_loss(task, outputs, labels)
    if opaque and not cut and task.indivisible and not traits.random:
        with torch.no_grad():
            _refuse_a_sum(loss, task.loss(task.take(np.tile(task.trial_rows, 2)))[0].item())


def _refuse_a_sum(loss: float, of_twice_the_batch: float) -> None:
    # The rounding error of a loss that cancels can double too.
    if abs(loss) > 1e-6 and math.isclose(2 * loss, of_twice_the_batch, rel_tol=1e-3):
        raise ValueError("the loss must be a mean over examples, but it doubles with the batch, as a sum does")


def _compare_with_singles(task: Task, outputs: Any, labels: Any, loss: float) -> None:
    traits, objective = task.traits, task.objective
    cut = task.examples.stacked and traits.batch_first
    if cut and not traits.rowwise:
        ends = [select_rows(outputs, slice(1)), select_rows(outputs, slice(-1, None))]
        alone = [_alone(task, task.singles(task.trial_rows)[row]) for row in (0, -1)]
        if not agree(ends, alone, task.tolerance):
            traits.model_coupling = MIXES
            return
    if cut and not objective.opaque:
        # Equal outputs, as under a zero head, say nothing of the layers beneath.
        if agree(ends[0], ends[1], 0) and not _gradients_average(task):
            traits.model_coupling = NOT_A_MEAN
        return
    singles, sums, losses = task.singles(task.trial_rows), [], []
    each_labels = [single.labels for single in singles]
    if not task.examples.stacked and traits.batch_first:
        # The trial's longest sequence may be as long as the trial has examples, and lie along the first axis.
        traits.batch_first = has_rows((_alone(task, singles[-1]), each_labels[-1]), 1)
    for row, single in enumerate(singles):
        reusable = cut and not traits.loss_reads_weights
        own = map_tensors(torch.clone, select_rows(outputs, slice(row, row + 1))) if reusable else _alone(task, single)
        traits.batch_first &= has_rows((own, single.labels), 1)
        sums.append(_read_sums(task, own))
        losses.append(_loss_or_nan(task, own, single.labels))
    if not cut and _sums_differ(_read_sums(task, outputs), sums, task.tolerance):
        traits.model_coupling = MIXES if task.examples.stacked else PADS
    elif not _settle_masses(task, labels, loss, each_labels, np.array(losses)):
        if cut or (objective.opaque and task.examples.stacked):
            traits.loss_coupling = NOT_A_MEAN
        else:
            traits.loss_coupling = f"{NOT_A_MEAN}, as when padding is not masked"
    elif (traits.loss_reads_weights or _all_equal(sums, losses)) and not _gradients_average(task):
        # The loss may hold a term that the model computed from the whole batch.
        traits.loss_coupling = NOT_A_MEAN
        traits.model_coupling = None if traits.loss_reads_weights else NOT_A_MEAN


@torch.no_grad()
def _alone(task: Task, single: Batch) -> Any:
    try:
        return task.outputs(map_tensors(torch.clone, single.inputs))
    except FAILURES:
        task.traits.needs_pairs = task.traits.batch_first
        return task.outputs(map_tensors(torch.clone, single.inputs))


@torch.no_grad()
def _loss_or_nan(task: Task, outputs: Any, labels: Any) -> float:
    try:
        return task.loss_of(outputs, labels)[0].item()
    except FAILURES:
        if task.objective.opaque:
            return math.nan
        raise


class _Sum(NamedTuple):
    """Of |output| over its first axis, which is the same in whatever order the collate_fn puts the examples."""

    total: Tensor
    rows: int


def _read_sums(task: Task, outputs: Any) -> list[_Sum]:
    read = (torch.atleast_1d(each.detach()) for each in task.read_outputs(outputs))
    return [_Sum(each.abs().sum(0), len(each)) for each in read]


def _sums_differ(whole: list[_Sum], singles: list[list[_Sum]], tolerance: float) -> bool:
    """Outputs whose size grows with the padding cannot be compared."""
    if any(len(own) != len(whole) for own in singles):
        return False
    return any(
        not agree(batch.total, sum(each.total for each in alone), tolerance)
        for batch, *alone in zip(whole, *singles, strict=True)
        if sum(each.rows for each in alone) == batch.rows
        and all(each.total.shape == batch.total.shape for each in alone)
    )


def _all_equal(sums: list[list[_Sum]], losses: list[float]) -> bool:
    return math.isclose(min(losses), max(losses), rel_tol=1e-6) or (bool(sums[0]) and agree(sums[0], sums[-1], 0))


def _settle_masses(task: Task, labels: Any, loss: float, each_labels: list[Any], losses: np.ndarray) -> bool:
    """Whether some masses make the loss the mean of the examples' own. An opaque loss is given the first that do."""
    objective = task.objective
    task.traits.loss_scale = float(np.abs(np.nan_to_num(losses, posinf=0, neginf=0)).mean())
    if np.nan_to_num(losses).min() < -ROUNDING * task.traits.loss_scale:
        task.signed = SIGNED
    fits = []
    for count in usual_masses(labels) if isinstance(objective, Custom) else [objective.masses]:
        try:
            masses, mass = np.array([float(count(each).sum()) for each in each_labels]), float(count(labels).sum())
        except FAILURES:
            continue
        if mass and math.isclose(masses.sum(), mass):
            mean = float(masses[masses > 0] @ losses[masses > 0]) / mass
            fits += [(abs(mean - loss), count, masses)] if same_loss(task, mean, loss) else []
        elif not (mass or masses.any() or objective.opaque):
            return True
    if not fits:
        return False
    closest = min(gap for gap, *_ in fits)
    _, count, masses = next(each for each in fits if each[0] <= 4 * closest + task.tolerance * abs(loss) / 1000)
    if isinstance(objective, Custom):
        objective.counts = count
    if masses.min() != masses.max():
        objective.uneven = objective.uneven or "examples differ in their numbers of labels"
    return True


def same_loss(task: Task, first: float, second: float) -> bool:
    """Whether two mean losses differ only by rounding."""
    # An error in the outputs moves a small loss by more than its share: a squared error, by its root.
    size = max(abs(first), math.sqrt(abs(first)) / 5, task.traits.loss_scale)
    return abs(first - second) <= task.tolerance / 10 * size


def vet_batch(task: Task, rows: Rows, outputs: Any, labels: Any) -> None:
    """Note it if an opaque loss does not average over this chunk of the data."""
    if task.traits.batch_first:
        vet_loss(task, outputs, labels)
    elif task.objective.opaque and not task.indivisible and 1 < len(rows) < task.size:
        with torch.no_grad():
            whole, *parts = task.loss_of(outputs, labels), *(task.loss(task.take(each)) for each in np.split(rows, [1]))
        if whole[1] and not same_loss(
            task, whole[0].item(), sum(loss.item() * mass for loss, mass in parts) / whole[1]
        ):
            task.traits.loss_coupling = NOT_A_MEAN


def vet_loss(task: Task, outputs: Any, labels: Any) -> None:
    """Note it if an opaque loss does not average over these rows, in its value or in its gradient."""
    if not task.objective.opaque or task.indivisible or not task.traits.batch_first or len(tensors(labels)[0]) < 2:
        return
    leaves = map_tensors(lambda each: each.detach().requires_grad_(each.is_floating_point()), outputs)
    variables = {str(index): leaf for index, leaf in enumerate(tensors(leaves)) if leaf.requires_grad}

    def summed(rows: slice) -> Tensor:
        loss, mass = task.loss_of(map_tensors(torch.clone, select_rows(leaves, rows)), select_rows(labels, rows))
        return loss * mass

    whole, mass = summed(slice(None)), float(task.objective.masses(labels).sum()) or 1
    try:
        # Splitting one example off shows any weighting of it, where two halves could happen to balance.
        parts = summed(slice(1)) + summed(slice(1, None))
    except FAILURES:
        parts = whole * math.nan
    first_rows = [select_rows(gradient(value, variables), slice(1)) for value in (whole, parts)]
    if not same_loss(task, whole.item() / mass, parts.item() / mass) or not agree(
        first_rows[0], first_rows[1], task.tolerance / 10
    ):
        task.traits.loss_coupling = NOT_A_MEAN


def _gradients_average(task: Task) -> bool:
    weights, scale, batch = task.model.weights, 0.0, task.take(task.trial_rows)
    singles = task.singles(task.trial_rows, batch)
    loss, mass = task.loss(batch)
    gap = gradient(loss * mass, weights)
    for loss, mass in map(task.loss, singles):
        own = gradient(loss * mass, weights)
        gap, scale = {name: gap[name] - own[name] for name in gap}, scale + squared_norm(own)
    return squared_norm(gap) <= task.tolerance * scale
