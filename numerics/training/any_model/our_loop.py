"""Learning each task in mini-batches, on a copy of the model in at least float32."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...backend.data.examples import OpenData
from ...backend.inspection import open_task
from ...backend.losses.accuracy import hits
from ...backend.losses.recognition import LossLike
from ...backend.task import Task
from ...backend.tensors import all_finite
from ...random_numbers.batches import Rows
from ...random_numbers.global_generators import globally_seeded
from ...random_numbers.seeding import intercepting
from ..remedies.remedy import Remedy
from .trainer import Training

MakeOptimizer = Callable[[list[Tensor]], torch.optim.Optimizer]


class Batches(NamedTuple):
    """A training task."""

    data: OpenData
    rows: Rows
    """(steps, batch size)."""


@dataclass(frozen=True)
class OurLoop:
    loss: LossLike
    optimizer: MakeOptimizer

    @contextmanager
    def __call__(self, model: nn.Module, first: Batches, run: int) -> Iterator[Training]:
        with open_task(model, first.data, self.loss, train=True) as task, intercepting(False):
            _register_gradient_hooks(task)
            optimizer = self.optimizer(list(task.model.weights.values()))
            learn, attach = partial(_learn, task, optimizer), partial(attach_remedy, task, task.model.module, optimizer)
            yield Training(task.model.module, optimizer, learn, attach)


def attach_remedy(
    task: Task | None, model: nn.Module, optimizer: torch.optim.Optimizer, remedy: Remedy, seed: int
) -> Callable[[], None]:
    """The task shows how such a model is called. Returns what ends a task."""
    call = task and task.model.caller(task.take(task.trial_rows).inputs, next(model.parameters()).dtype)
    with globally_seeded(seed):
        attached = remedy.attach(model, optimizer, call, seed=seed)
    seeds = np.random.default_rng(seed)

    def end_task() -> None:
        with globally_seeded(int(seeds.integers(2**62))):
            attached.end_task()

    return end_task


def _register_gradient_hooks(task: Task) -> None:
    """The copy's weights come without the hooks that the model put on its own, such as masks."""
    for name, (on_gradient, after_accumulation) in task.model.follow_training(task.model.gradient_hooks()).items():
        for hook in on_gradient:
            task.model.weights[name].register_hook(hook)
        for hook in after_accumulation:
            task.model.weights[name].register_post_accumulate_grad_hook(hook)


def _learn(first: Task, optimizer: torch.optim.Optimizer, batches: Batches, index: int, seed: int) -> dict[str, float]:
    """Each batch is scored before the step on it. Once learning has diverged, the scores are NaN."""
    task, weights = first.on(batches.data), first.model.weights
    losses, right, counted = np.full(len(batches.rows), np.nan), 0, 0

    def backward(step: int) -> Tensor:
        nonlocal right, counted
        inputs, labels = task.take(batches.rows[step])
        outputs = task.outputs(inputs, keep_state=True, under=task.fast_kernels())
        loss, _ = task.loss_of(outputs, labels)
        if math.isnan(losses[step]):  # L-BFGS evaluates the loss several times in a step.
            losses[step] = loss.item()
            if (
                task.labelled
                and (found := hits(task.objective, outputs, labels, task.read_outputs(outputs))) is not None
            ):
                right, counted = right + int(found.sum()), counted + found.numel()
        for weight in weights.values():
            weight.grad = None
        if loss.requires_grad:  # Not if every label is ignored.
            loss.backward()
        return loss

    with task.model.seeded(seed), intercepting(False), globally_seeded(seed):
        for step in range(len(losses)):
            try:
                if isinstance(optimizer, torch.optim.LBFGS):
                    optimizer.step(partial(backward, step))
                else:
                    backward(step)
                    optimizer.step()
            except (RuntimeError, ValueError):
                if all_finite(weights):  # Otherwise the weights have diverged, and the loss raised on their NaN.
                    raise
            if not math.isfinite(losses[step]) and not all_finite(weights):
                break
    loss = float(losses.mean())
    return {"loss": loss} | ({"accuracy": math.nan if math.isnan(loss) else right / counted} if counted else {})
