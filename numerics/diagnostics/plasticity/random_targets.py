"""Lyle et al.'s probe, for data without labels and for a loss without a zero: fitting random targets.

Their targets are a + sin(10⁵·f(x)), where a is the network's mean output and f is a random network. That sine has a
phase that is as good as uniform and independent between inputs, so here the phases are drawn directly. Nothing carries
over to other inputs, so a copy is judged on those that it trained on.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...backend.data.batch import Batch
from ...backend.losses.masses import rows as one_for_each_row
from ...backend.losses.named import NamedLoss
from ...backend.losses.objective import Elementwise, Objective
from ...backend.task import TRIAL_EXAMPLES, Task
from ...backend.tensors import all_finite, concatenated, has_rows, map_tensors, tensors
from ...random_numbers.batches import Rows

EXAMPLES = 128
"""Few enough for a small network to memorise a good part of them in some hundred steps."""


class AllOutputs(Objective):
    """Stands in for a loss, so that opening a task finds every output that depends on the weights."""

    needs_labels = False
    opaque = True

    def reads(self, outputs: Any) -> Any:
        return outputs

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        return outputs, labels

    def masses(self, labels: Any) -> Tensor:
        return one_for_each_row(labels)

    def value(self, outputs: Any, labels: Any) -> Tensor:
        found = [each.square().mean() for each in tensors(outputs) if each.ndim and each.is_floating_point()]
        if not found:
            raise ValueError("random targets need the model's outputs, but it gives only a single number")
        return torch.stack(found).mean()


class _SquaredErrors(AllOutputs):
    def __init__(self, reads: Callable[[Any], Any], heads: Callable[[Any], list[Tensor]]) -> None:
        self._reads, self._heads = reads, heads

    def reads(self, outputs: Any) -> Any:
        return self._reads(outputs)

    def value(self, outputs: Any, labels: Any) -> Tensor:
        pairs = zip(self._heads(outputs), labels, strict=True)
        return torch.stack([(head - target).square().mean() for head, target in pairs]).mean()


class RandomTargets(Task):
    """Some inputs of another task, repeated with new targets for each run.

    Where outputs cannot be cut into examples, as with graphs, each row of this task is one fixed batch.
    """

    def __init__(self, task: Task, batch_size: int, seed: int) -> None:
        vars(self).update(vars(task))
        self._task, self.traits, self.size, self.signed = task, copy.copy(task.traits), 0, None
        with torch.no_grad():
            outputs = task.outputs(task.take(task.trial_rows).inputs)
        if not (heads := task.read_outputs(outputs)):
            raise ValueError("random targets need the model's outputs, but it gives only its loss")
        self.by_example = task.examples.stacked and has_rows(heads, TRIAL_EXAMPLES)
        self._plain = self.by_example and isinstance(outputs, Tensor)
        self.objective = (
            Elementwise(NamedLoss.MSE) if self._plain else _SquaredErrors(task.objective.reads, self.read_outputs)
        )
        self.traits.loss_differentiates = self.traits.loss_reads_weights = False
        self.traits.loss_coupling = None
        chosen = np.random.default_rng(seed).permutation(task.size)[
            : max(EXAMPLES, 0 if self.by_example else batch_size)
        ]
        self._parts = np.array_split(chosen, math.ceil(len(chosen) / batch_size))
        self.example_count, self._chosen = len(chosen), chosen
        self._targets: list[list[Tensor]] = []
        self._table: list[Tensor] = []
        # Read once, so that no augmentation changes an input.
        self._inputs = [task.take(part).inputs for part in self._parts]
        self._all_inputs = concatenated(self._inputs) if self.by_example else None
        self.trial_rows = np.arange(TRIAL_EXAMPLES) % (len(chosen) if self.by_example else 1)
        if not self.by_example:
            self.examples = copy.copy(task.examples)
            self.examples.stacked = self.traits.batch_first = False

    @torch.no_grad()
    def add(self, generator: np.random.Generator) -> Rows:
        """The rows of a new set of targets, around the mean outputs of the model as it is now."""
        outputs = [self.read_outputs(self.outputs(map_tensors(_fresh, inputs))) for inputs in self._inputs]
        if not all_finite(outputs):
            raise ValueError("random targets lie around the model's mean outputs, but those hold NaN or infinity")
        parts = [concatenated(outputs)] if self.by_example else outputs
        self._targets += [[_targets_around(head, generator) for head in heads] for heads in parts]
        if self.by_example:
            self._table = concatenated(self._targets)
        before, self.size = self.size, len(self._table[0]) if self.by_example else len(self._targets)
        return np.arange(before, self.size)

    def take(self, rows: Rows) -> Batch:
        if not self.by_example:
            (row,) = rows.tolist()
            return Batch(map_tensors(_fresh, self._inputs[row % len(self._inputs)]), self._targets[row])
        picks = torch.from_numpy(rows).to(self.model.device)
        inputs = map_tensors(lambda each: _fresh(each[picks % self.example_count]), self._all_inputs)
        targets = [head[picks] for head in self._table]
        return Batch(inputs, targets[0] if self._plain else targets)

    def chunks(self, size: int | None = None, rows: Rows | None = None) -> Any:
        return super().chunks(size if self.by_example else 1, rows)


def _fresh(tensor: Tensor) -> Tensor:
    """A model may write to its inputs, or differentiate by them."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _targets_around(outputs: Tensor, generator: np.random.Generator) -> Tensor:
    mean = outputs.flatten(0, -2).mean(0) if outputs.ndim > 1 else outputs.mean()
    return mean + torch.from_numpy(np.sin(generator.uniform(0, 2 * math.pi, outputs.shape))).to(outputs)
