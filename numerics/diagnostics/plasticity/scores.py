"""Judging a copy on examples, in blocks whose spread shows how much the choice of examples matters."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainability.numerics.backend.additivity import FAILURES
from trainability.numerics.backend.losses.accuracy import hits
from trainability.numerics.backend.task import Task, require_mass
from trainability.numerics.backend.tensors import concatenated
from trainability.numerics.batches import Rows
from trainability.numerics.quantities import Floats

BLOCKS = 10


class Score(NamedTuple):
    loss: float
    accuracy: float
    """NaN if the task has no classes."""
    loss_terms: Floats
    """What each block adds to the loss, times the number of blocks."""
    masses: Floats
    """Each block's mass, over their mean."""
    constant_loss: float
    """The loss if every example were given the mean output. NaN where that cannot be tried."""


def diverged() -> Score:
    return Score(math.inf, math.nan, np.full(1, math.nan), np.ones(1), math.nan)


@torch.no_grad()
def score(task: Task, rows: Rows, seed: int, *, may_diverge: bool = True) -> Score:
    """Of the model as it is now. The rows should be in a random order."""
    blocks = np.array_split(rows, min(BLOCKS, max(1, len(rows) // 2)))
    totals, masses, right, counted, kept = np.zeros(len(blocks)), np.zeros(len(blocks)), 0, 0, []
    most = max(2, int(task.chunk_bytes() // task.traits.example_bytes))
    with task.model.seeded(seed):
        for index, block in enumerate(blocks):
            for part in task.chunks(most, block):
                inputs, labels = task.take(part)
                try:
                    outputs = task.outputs(inputs)
                    read = task.read_outputs(outputs)
                except ValueError:
                    # A distribution refuses the parameters that diverged weights give it.
                    if may_diverge:
                        return diverged()
                    raise
                if any(each.isnan().any() for each in read):
                    return diverged()
                loss, mass = task.loss_of(outputs, labels)
                totals[index] += loss.item() * mass
                masses[index] += mass
                if task.labelled and (found := hits(task.objective, outputs, labels, read)) is not None:
                    right, counted = right + int(found.sum()), counted + found.numel()
                if isinstance(outputs, Tensor) and task.traits.batch_first and _fits(kept, outputs):
                    kept.append((outputs.detach(), labels))
        constant = _constant_loss(task, kept)
    mean_mass = require_mass(masses.sum()) / len(blocks)
    if not np.isfinite(totals).all():
        return diverged()
    terms = totals / mean_mass
    return Score(float(terms.mean()), right / counted if counted else math.nan, terms, masses / mean_mass, constant)


def _fits(kept: list, outputs: Tensor) -> bool:
    alike = not kept or kept[0][0].shape[1:] == outputs.shape[1:]
    return alike and outputs.nbytes * (len(kept) + 1) <= 2**24


def _constant_loss(task: Task, kept: list) -> float:
    if not kept or task.traits.loss_differentiates:
        return math.nan
    try:
        outputs, labels = concatenated(kept)
        return task.loss_of(outputs.mean(0, keepdim=True).expand_as(outputs).clone(), labels)[0].item()
    except FAILURES:
        return math.nan
