"""The losses and gradients of many copies at once, whose weights are stacked along a first axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...backend.data.batch import Batch
from ...backend.descent.optimizers import UpdateRule
from ...backend.model.functional import Weights
from ...backend.task import Task
from ...backend.tensors import concatenated, form, select_rows, tensors, with_tensors
from ...backend.vmap_rules.batching import Batching
from ...engine.from_torch.stacked import stacked_perceptron
from ...random_numbers.batches import Rows
from .passes import TrainingPasses

StackedGradient = Callable[[TrainingPasses, Weights, Weights, Rows], tuple[Tensor, Weights]]
"""From weights, buffers and a batch for each copy, their losses and gradients. It updates the table of buffers."""

MOST_COPIES = 32
STACK_BYTES = 2**24
"""What a stack's weights and activations may take. Past this, each copy keeps the processor busy by itself."""


class Stacking:
    def __init__(self, task: Task, rule: UpdateRule) -> None:
        self._task, self._rule = task, rule
        self._found: dict[int, list[StackedGradient]] = {}

    @property
    def ways(self) -> list[StackedGradient]:
        """The ways of stacking that may work, the fastest first. The caller drops any that fails."""
        # A task of random targets grows with the runs.
        if self._task.size not in self._found:
            self._found = {self._task.size: self._ways()}
        return self._found[self._task.size]

    def _ways(self) -> list[StackedGradient]:
        task, traits = self._task, self._task.traits
        if not self._rule.stacks or traits.model_differentiates or traits.loss_differentiates:
            return []
        ways: list[StackedGradient] = []
        if perceptron := stacked_perceptron(task):
            ways.append(lambda passes, weights, buffers, rows: perceptron(weights, rows))
        if task.objective.opaque:
            ways.append(partial(_with_mapped_loss, task))
        if traits.batch_first and not traits.loss_reads_weights:
            ways.append(partial(_with_loss_outside, task))
        return ways

    def size(self, batch_size: int) -> int:
        """How many copies to train at once."""
        each = self._task.model.nbytes + batch_size * self._task.traits.example_bytes
        fit = min(MOST_COPIES, int(STACK_BYTES // each))
        return fit if fit >= 4 else 1


def _with_mapped_loss(
    task: Task, passes: TrainingPasses, weights: Weights, buffers: Weights, rows: Rows
) -> tuple[Tensor, Weights]:
    def loss(outputs: Any, labels: Any) -> Tensor:
        with task.model.following_aliases():
            return task.objective.value(*task.objective.checked(outputs, labels))[None]

    return passes(partial(_mapped, task, weights, buffers, _joined(task, rows), len(rows), loss), weights)


def _with_loss_outside(
    task: Task, passes: TrainingPasses, weights: Weights, buffers: Weights, rows: Rows
) -> tuple[Tensor, Weights]:
    """The checks of a named loss look at the labels' values, which vmap does not allow."""
    batch, objective, (count, size) = _joined(task, rows), task.objective, rows.shape

    def losses() -> Tensor:
        outputs = _mapped(task, weights, buffers, batch, count, lambda outputs, _: outputs)
        checked = objective.checked(outputs, batch.labels) if objective.name else None
        if objective.name and checked and not objective.uneven:
            return objective.name.elementwise(checked[0], _like(*checked)).reshape(count, -1).mean(1)
        parts = (select_rows((outputs, batch.labels), slice(at, at + size)) for at in range(0, count * size, size))
        return torch.stack([task.loss_of(*part)[0] for part in parts])

    return passes(losses, weights)


def _like(outputs: Tensor, labels: Tensor) -> Tensor:
    return labels.to(outputs.dtype) if labels.is_floating_point() else labels


def _joined(task: Task, rows: Rows) -> Batch:
    """The copies' batches, one after another."""
    if task.examples.stacked:
        return task.take(rows.ravel())
    batches = list(map(task.take, rows))
    if len(forms := set(map(form, batches))) > 1 or None in forms:
        raise NotImplementedError("batches of different forms cannot be mapped")
    return concatenated(batches)


def _mapped(
    task: Task, weights: Weights, buffers: Weights, batch: Batch, count: int, finish: Callable[[Any, Any], Any]
) -> Any:
    """What `finish` makes of each copy's outputs and labels, joined along the first axis."""
    model, finished, before = task.model, [], task.model.buffers()

    def forward(*flat: Tensor) -> tuple[Tensor, ...]:
        """Flat, because vmap takes longer over nested arguments than a small model takes to run."""
        parts = iter(flat)
        own, moving = (dict(zip(names, parts, strict=False)) for names in (weights, buffers))
        inputs, labels = with_tensors(batch, list(parts))
        if buffers:
            model.reset_buffers(moving)
        try:
            with model.using(own):
                finished.append(finish(task.outputs(inputs, keep_state=True, under=Batching(mapped=True)), labels))
            return *map(model.buffers().__getitem__, buffers), *tensors(finished[0])
        finally:
            if buffers:
                model.reset_buffers(before)

    leaves = [leaf.unflatten(0, (count, -1)) for leaf in tensors(batch)]
    # The copies may share their random draws, as a model and its reference do when they train apart.
    results = iter(torch.vmap(forward, randomness="same")(*weights.values(), *buffers.values(), *leaves))
    buffers.update({name: next(results).detach() for name in buffers})
    return with_tensors(finished[0], [each.flatten(0, 1) for each in results])
