"""The forward and backward pass of a training step, made no slower than the user's own.

Keeping random draws private slows every operation. Dropout is most of what draws, so here it gets masks of our own,
which are also cheaper than torch's. The interception then stays on only where the first step still draws.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...backend.autograd_graph import used_gradient
from ...backend.data.batch import Batch
from ...backend.losses.classification import Classification
from ...backend.losses.named import NamedLoss
from ...backend.model.functional import Weights
from ...backend.task import Task
from ...random_numbers.seeding import PrivateGenerators, intercepting
from .kernels import Kernels


class TrainingPasses:
    def __init__(self, generators: PrivateGenerators, *, mapped: bool) -> None:
        """For one run, or for one stack of them if `mapped`."""
        self._generators, self._kernels = generators, Kernels(generators.seed, mapped)
        self._mode: Any = self._kernels
        self._first = self._forward_draws = self._backward_draws = True

    def __call__(self, forward: Callable[[], Tensor], weights: Weights) -> tuple[Tensor, Weights]:
        """The losses that `forward` gives, and the gradient of their sum."""
        before = self._generators.draws
        with intercepting(self._forward_draws), self._mode:
            losses = forward()
        between = self._generators.draws
        with intercepting(self._backward_draws):
            parts = used_gradient(losses.sum() if losses.ndim else losses, weights)
        if self._first:
            self._first = False
            self._forward_draws, self._backward_draws = between > before, self._generators.draws > between
            self._mode = self._kernels if self._kernels.used else nullcontext()
        return losses.detach(), parts


def training_loss(task: Task, batch: Batch) -> Tensor:
    """The commonest cases go straight to torch, since the full checks take as long as a small model's pass."""
    outputs, labels, objective = task.outputs(batch.inputs, keep_state=True), batch.labels, task.objective
    if objective.name and isinstance(labels, Tensor) and labels.is_cpu:
        if objective.name is NamedLoss.MSE and (labels.shape, labels.dtype) == (outputs.shape, outputs.dtype):
            return functional.mse_loss(outputs, labels)
        plain = (outputs.ndim, labels.ndim, labels.dtype) == (2, 1, torch.int64)
        if plain and isinstance(objective, Classification):
            classes = labels.tolist()
            if objective.ignored < 0 <= min(classes) and max(classes) < outputs.shape[1]:
                return functional.cross_entropy(outputs, labels)
    return task.loss_of(outputs, labels)[0]
