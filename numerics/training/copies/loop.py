"""The training loop."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from ...arguments import Progress, silent
from ...backend.descent.optimizers import UpdateRule
from ...backend.model.functional import Weights
from ...backend.task import ONE_BATCH_BYTES, Task
from ...backend.tensors import all_finite
from ...quantities import Floats
from ...random_numbers.batches import Rows
from .passes import TrainingPasses, training_loss
from .runs import Judged, Run, Trained, holding
from .stacks import StackedGradient, Stacking

Finished = tuple[Floats, Weights]
"""A run's online losses, and its weights and buffers at the end."""


def train_copies(
    task: Task,
    rule: UpdateRule,
    runs: Iterable[Run],
    judge: Callable[[Run], Judged],
    progress: Progress = silent,
    count: int = 1,
) -> list[Trained[Judged]]:
    """Train a copy of the task's model for each run, in the mode that the task was opened in.

    `judge` is called while the model holds a run's trained weights, in eval mode. Runs are read only as they are
    needed, so a generator keeps a large model's starts out of memory. `count` is their number, for `progress`.
    """
    trained: list[Trained[Judged]] = []
    stacking = Stacking(task, rule)

    def report(members: int, share: float) -> None:
        progress("training", len(trained) + members * share, max(count, len(trained) + members))

    for group in _groups(runs, rule, stacking):
        for run, (online, tensors) in zip(group, _train(task, rule, group, stacking, report), strict=True):
            with holding(task.model, tensors):
                trained.append(Trained(online, judge(run) if _stayed_finite(task, tensors) else None))
    return trained


def _groups(runs: Iterable[Run], rule: UpdateRule, stacking: Stacking) -> Iterator[list[Run]]:
    """Runs in one stack share an optimiser, and so its count of steps."""
    for _, alike in groupby(runs, lambda run: rule.has_state and run.start.keeps_state):
        for first in alike:
            yield [first, *islice(alike, stacking.size(first.batches.shape[1]) - 1)]  # noqa: B031


def _train(
    task: Task, rule: UpdateRule, group: list[Run], stacking: Stacking, report: Callable[[int, float], None]
) -> Iterator[Finished]:
    while len(group) > 1 and stacking.ways:
        # vmap refuses some models at once, and some only on certain data. A real fault shows again below.
        with suppress(_Refused):
            yield from _together(task, rule, group, stacking.ways[0], partial(report, len(group)))
            return
        del stacking.ways[0]
    for run in group:
        yield _alone(task, rule, run, partial(report, 1))


class _Refused(Exception):
    """These copies cannot be stacked in this way."""


def _together(
    task: Task, rule: UpdateRule, group: list[Run], way: StackedGradient, report: Callable[[float], None]
) -> list[Finished]:
    model, starts = task.model, [run.start for run in group]

    def stacked(defaults: Weights, given: list) -> Weights:
        return {
            name: torch.stack([own.get(name, each).detach() for own in given]).contiguous()
            for name, each in defaults.items()
        }

    tensors, own = [start.tensors for start in starts], model.buffers()
    weights = {name: each.requires_grad_() for name, each in stacked(model.weights, tensors).items()}
    moving = task.traits.stateful or any(name in each for each in tensors for name in own)
    buffers = stacked(own if moving else {}, tensors)
    unmasked = {
        name: torch.zeros_like(model.weights[name], dtype=torch.bool) for each in starts for name in each.forgotten
    }
    forgotten = stacked(unmasked, [start.forgotten for start in starts])
    step = rule.start(weights, keeps_state=starts[0].keeps_state, forgotten=forgotten)
    batches, losses = np.stack([run.batches for run in group], axis=1), list[Tensor]()

    def of_batches(rows: Rows) -> tuple[Tensor, Weights]:
        try:
            each, parts = way(passes, weights, buffers, rows)
        except Exception as error:
            raise _Refused from error
        losses.append(each.detach())
        return each, parts

    with model.seeded(group[0].seed) as generators:
        passes = TrainingPasses(generators, mapped=True)
        for taken, rows in enumerate(batches, 1):
            step(partial(of_batches, rows))
            report(taken / len(batches))
    online = torch.stack(losses, dim=1).cpu().double().numpy()
    return [
        (row, {name: each[member].detach() for name, each in (weights | buffers).items()})
        for member, row in enumerate(online)
    ]


def _alone(task: Task, rule: UpdateRule, run: Run, report: Callable[[float], None]) -> Finished:
    model, start = task.model, run.start
    weights = {
        name: start.tensors.get(name, each).detach().clone().requires_grad_() for name, each in model.weights.items()
    }
    online = np.full(len(run.batches), math.nan)

    def of_batch(taken: int) -> tuple[Tensor, Weights]:
        rows = run.batches[taken]
        if len(rows) * task.traits.example_bytes > ONE_BATCH_BYTES and not task.indivisible:
            value, parts = task.loss_and_gradient(weights, map(task.take, task.chunks(rows=rows)), keep_state=True)
        else:
            loss, parts = passes(partial(training_loss, task, task.take(rows)), weights)
            value = loss.item()
        if math.isnan(online[taken]):  # L-BFGS evaluates the loss several times in a step.
            online[taken] = value
        return torch.tensor(value), parts

    with (
        holding(model, {**start.tensors, **weights}, train=model.as_written.training),
        model.seeded(run.seed) as generators,
    ):
        passes = TrainingPasses(generators, mapped=False)
        step = rule.start(weights, keeps_state=start.keeps_state, forgotten=dict(start.forgotten))
        for taken in range(len(online)):
            try:
                step(partial(of_batch, taken))
            except (RuntimeError, ValueError):
                # Some losses and distributions refuse what a diverging model gives them.
                if all_finite(weights) and not _is_exploding(online[:taken]):
                    raise
                return online, {name: torch.full_like(each, math.nan) for name, each in weights.items()}
            if not math.isfinite(online[taken]) and not all_finite(weights):
                break
            report((taken + 1) / len(online))
        return online, {name: each.detach() for name, each in weights.items()} | model.buffers()


def _is_exploding(losses: Floats) -> bool:
    return len(losses) > 0 and not abs(losses[-1]) < 1e6 * max(abs(losses[0]), 1)


def _stayed_finite(task: Task, tensors: Weights) -> bool:
    return all(bool(tensors[name].sum().isfinite()) for name in task.model.weights)
