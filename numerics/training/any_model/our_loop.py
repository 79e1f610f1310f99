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

from ...generators import Rows, globally_seeded, intercepting
from ...problem.data import OpenData
from ...problem.inspection import open_problem
from ...problem.losses import LossLike, hits
from ...problem.problem import Problem
from ...remedies.remedy import Remedy
from ..loop import descend
from ..optimizers import Stepper, UpdateRule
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
        with open_problem(model, first.data, self.loss, train=True) as task, intercepting(False):
            stepper = UpdateRule(task.model, self.optimizer, None).start(task.model.weights)
            optimizer = stepper.optimizer
            learn, attach = partial(_learn, task, stepper), partial(attach_remedy, task, task.model.module, optimizer)
            yield Training(task.model.module, optimizer, learn, attach)


def attach_remedy(
    task: Problem | None, model: nn.Module, optimizer: torch.optim.Optimizer, remedy: Remedy, seed: int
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


def _learn(first: Problem, stepper: Stepper, batches: Batches, index: int, seed: int) -> dict[str, float]:
    """Each batch is scored before the step on it. Once learning has diverged, the scores are NaN."""
    task, found = first.on(batches.data), list[Tensor]()
    scored = None

    def loss_of_rows(rows: Rows) -> Tensor:
        nonlocal scored
        inputs, labels = task.take(rows)
        outputs = task.outputs(inputs, keep_state=True)
        # L-BFGS evaluates the loss several times in a step, each time with the same array of rows.
        if rows is not scored and task.labelled:
            scored, right = rows, hits(task.objective, outputs, labels, task.read_outputs(outputs))
            found.extend([] if right is None else [right.flatten()])
        return task.loss_of(outputs, labels)[0]

    with task.model.seeded(seed), intercepting(False), globally_seeded(seed):
        loss = float(descend(stepper, loss_of_rows, batches.rows).mean())
    if not found or not len(right := torch.cat(found)):
        return {"loss": loss}
    return {"loss": loss, "accuracy": math.nan if math.isnan(loss) else int(right.sum()) / len(right)}
