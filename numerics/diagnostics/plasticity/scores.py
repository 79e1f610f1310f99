"""Judging a copy on examples, in blocks whose spread shows how much the choice of examples matters."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...backend.losses.accuracy import hits
from ...backend.losses.masses import require_mass
from ...backend.task import Task
from ...backend.tensors import concatenated, select_rows
from ...backend.trial.additivity import FAILURES
from ...quantities import Floats
from ...random_numbers.batches import Rows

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
    count = min(BLOCKS, max(1, len(rows) // 2))
    block_of = np.arange(len(rows)) * count // len(rows)
    totals, masses, right, counted, kept = np.zeros(count), np.zeros(count), 0, 0, list[Any]()
    with task.model.seeded(seed):
        for places in _passes(task, block_of):
            inputs, labels = task.take(rows[places])
            try:
                outputs = task.outputs(inputs, under=task.fast_kernels())
            except ValueError:
                # A distribution refuses the parameters that diverged weights give it.
                if may_diverge:
                    return diverged()
                raise
            read = task.read_outputs(outputs)
            if any(each.isnan().any() for each in read):
                return diverged()
            for block, loss, mass in _block_losses(task, outputs, labels, block_of[places]):
                totals[block] += loss * mass
                masses[block] += mass
            if task.labelled and (found := hits(task.objective, outputs, labels, read)) is not None:
                right, counted = right + int(found.sum()), counted + found.numel()
            if isinstance(outputs, Tensor) and task.traits.batch_first and _fits(kept, outputs):
                kept.append((outputs.detach(), labels))
        constant = _constant_loss(task, kept)
    mean_mass = require_mass(masses.sum()) / count
    if not np.isfinite(totals).all():
        return diverged()
    terms = totals / mean_mass
    return Score(float(terms.mean()), right / counted if counted else math.nan, terms, masses / mean_mass, constant)


def _passes(task: Task, block_of: Rows) -> Iterator[Rows]:
    """The places that go through the model together. They span several blocks only if the outputs can be cut."""
    places, most = np.arange(len(block_of)), max(4, int(task.chunk_bytes() // task.traits.example_bytes))
    cut = task.examples.stacked and task.traits.batch_first and not task.traits.loss_reads_weights
    for part in [places] if cut else [places[block_of == block] for block in np.unique(block_of)]:
        yield from task.chunks(most, part)


def _block_losses(task: Task, outputs: Any, labels: Any, blocks: Rows) -> Iterator[tuple[int, float, float]]:
    """Each block among these examples, with its loss and its mass."""
    found, firsts, sizes = (each.tolist() for each in np.unique(blocks, return_index=True, return_counts=True))
    for block, first, size in zip(found, firsts, sizes, strict=True):
        own = select_rows((outputs, labels), slice(first, first + size)) if len(found) > 1 else (outputs, labels)
        loss, mass = task.loss_of(*own)
        yield block, loss.item(), mass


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
