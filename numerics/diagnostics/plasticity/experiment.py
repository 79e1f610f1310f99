"""Training copies from any starting points on shared batches, and judging them on examples held out."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...arguments import Progress, non_negative, whole_number
from ...backend.data.batch import MissingLabels
from ...backend.data.examples import cached, unlabelled
from ...backend.descent.optimizers import OptimizerLike, UpdateRule
from ...backend.inspection import open_task
from ...backend.losses.recognition import LossLike
from ...backend.task import Task
from ...backend.tensors import all_finite, identical
from ...backend.trial.additivity import FAILURES
from ...quantities import Floats
from ...random_numbers.batches import Rows
from ...random_numbers.randomness import Purpose, derived_seed, generator
from ...random_numbers.seeding import seeded
from ...training.copies.loop import train_copies
from ...training.copies.runs import Run, Start, holding, shuffled_batches
from ..gains.measure import MOST_DRAWS
from .random_targets import AllOutputs, RandomTargets
from .scores import Score, diverged, score

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 2000


@dataclass(frozen=True)
class Budget:
    """How every copy trains."""

    optimizer: OptimizerLike | None
    lr: float | None
    batch_size: int | None
    steps: int
    repeats: int
    seed: int

    def __post_init__(self) -> None:
        if self.lr is not None:
            non_negative("lr", self.lr)
        size = 1 if self.batch_size is None else whole_number("batch_size", self.batch_size)
        self.require_fits(size)

    def require_fits(self, batch_size: int) -> None:
        if (
            whole_number("steps", self.steps) * whole_number("repeats", self.repeats, most=1000) * batch_size
            > MOST_DRAWS
        ):
            raise ValueError(f"repeats × steps × batch_size must be at most {MOST_DRAWS:,}: ask for fewer of one")


class Outcome(NamedTuple):
    online: Floats
    final: Score
    initial: Score | None
    """Before training. Only the first repeat has it."""
    on_kept: tuple[Score, Score] | None
    """On the data to keep, if there is any: before training and after."""


class PairedTraining:
    def __init__(self, task: Task, judged_on: Task | None, budget: Budget, random_because: str | None) -> None:
        """`judged_on` has the examples that copies are judged on, unless they are to be held out from the task's."""
        self.task, self.judged_on, self.budget, self.random_because = task, judged_on, budget, random_because
        self.keep: Task | None = None
        """Other data, on which each copy is judged too."""
        self.rule = UpdateRule(task.model, budget.optimizer, budget.lr)
        self._training = self._judging = task
        if random_because:
            self._training = self._judging = RandomTargets(task, budget.batch_size or task.size, budget.seed)
            self.examples = self.held_out = self._training.example_count
        else:
            self._judging = judged_on or task
            self._rows, self._held_out = _split(task, judged_on, generator(budget.seed, Purpose.HELD_OUT))
            self.examples, self.held_out = len(self._rows), len(self._held_out)
        self.batch_size = min(budget.batch_size or self.examples, self.examples)
        budget.require_fits(self.batch_size)

    def outcomes(self, starts: Iterable[tuple[Start, int]], count: int, progress: Progress) -> list[Outcome]:
        """For `count` starts, each with the number of its repeat. Those of one repeat see the same batches."""
        seed, judged_rows, before = self.budget.seed, [], []

        def runs() -> Iterator[Run]:
            for number, (start, repeat) in enumerate(starts):
                with holding(self.task.model, start.tensors):
                    rows, held_out, size = self._rows_for(repeat)
                    initial = None if repeat else score(self._judging, held_out, seed, may_diverge=False)
                    before.append((initial, self._on_kept()))
                judged_rows.append(held_out)
                batches = shuffled_batches(rows, self.budget.steps, size, generator(seed, Purpose.TRAINING, repeat))
                yield Run(start, batches, derived_seed(seed, Purpose.ROLLOUTS, repeat), number)

        def judge(run: Run) -> tuple[Score, Score | None]:
            return score(self._judging, judged_rows[run.number], seed), self._on_kept()

        outcomes, trained = [], train_copies(self._training, self.rule, runs(), judge, progress, count)
        for (online, judged), (initial, kept) in zip(trained, before, strict=True):
            final, kept_after = judged or (diverged(), None)
            outcomes.append(Outcome(online, final, initial, kept and (kept, kept_after or diverged())))
        if any(math.isinf(each.loss) for outcome in outcomes for each in (outcome.final, *(outcome.on_kept or ()))):
            require_finite_data(self.task, self.judged_on, self.keep)
        return outcomes

    def training_rows(self, most: int) -> Rows:
        """Of the user's data: a random sample, with none that is held out."""
        return self.task.sample(most, self.budget.seed) if self.random_because else self._sample(self._rows, most)

    def _sample(self, rows: Rows, most: int) -> Rows:
        return generator(self.budget.seed, Purpose.HELD_OUT, 1).permutation(rows)[:most]

    def _on_kept(self) -> Score | None:
        if self.keep is None:
            return None
        return score(self.keep, self._sample(np.arange(self.keep.size), MOST_HELD_OUT), self.budget.seed)

    def _rows_for(self, repeat: int) -> tuple[Rows, Rows, int]:
        """The rows to train on, those to judge on, and how many make a batch."""
        if not isinstance(targets := self._training, RandomTargets):
            return self._rows, self._held_out, self.batch_size
        with self.task.model.seeded(self.budget.seed):
            rows = targets.add(generator(self.budget.seed, Purpose.TEACHER, repeat))
        return rows, rows, self.batch_size if targets.by_example else 1


@contextmanager
def open_experiment(
    model: nn.Module, data: Any, loss: LossLike | None, eval_data: Any, budget: Budget, random_targets: bool | None
) -> Iterator[PairedTraining]:
    """`data` and `eval_data` may be the tasks of another experiment."""
    inputs = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    data = unlabelled(inputs) if isinstance(inputs, Tensor | np.ndarray) else data
    because = "the call asked for it" if random_targets else None
    if loss is None:
        if random_targets is False:
            raise ValueError("without random targets, a loss is needed")
        because = because or "no loss was given"
    with ExitStack() as stack:
        try:
            task = stack.enter_context(_opened(model, data, AllOutputs() if loss is None else loss, budget))
        except MissingLabels:
            if random_targets is False:
                raise
            task, because = stack.enter_context(_opened(model, data, AllOutputs(), budget)), "the data has no labels"
        if task.signed and random_targets is None and not because:
            because = "the loss can be negative"
        if task.size <= 2 * budget.repeats * budget.steps * (budget.batch_size or task.size) and _is_fixed(task):
            task.examples = cached(task.examples)
        yield PairedTraining(
            task, None if eval_data is None or because else beside(task, eval_data, "eval_data"), budget, because
        )


def beside(task: Task, data: Any, name: str) -> Task:
    """The same model and loss on other data, which an error calls by this `name`."""
    # Its own augmentations must not draw from the user's generators either.
    with seeded(0) as generators:
        other = Task(task.model, data if isinstance(data, Task) else task.model.follow(data), task.objective)
        other.traits, other.arguments.offers_labels = task.traits, task.arguments.offers_labels
        generators.intercepted = 0
        batch = other.take(other.trial_rows)
    if generators.intercepted:
        task.model.keep_intercepting()
    try:
        with torch.no_grad(), holding(task.model, {}):
            other.loss(batch)
    except FAILURES as error:
        raise ValueError(f"the model or the loss failed on {name}: {error}") from error
    return other


def require_finite_data(*tasks: Task | None) -> None:
    """Before a copy is said to have diverged."""
    for task in filter(None, tasks):
        task.model.require_finite()
        if not all(all_finite(task.take(rows).inputs) for rows in task.chunks(256)):
            raise ValueError("the inputs hold NaN or infinity")


def _opened(model: nn.Module, data: Any, loss: Any, budget: Budget) -> Any:
    return open_task(model, data, loss, train=True, seed=budget.seed)


def _is_fixed(task: Task) -> bool:
    """Whether the examples are the same each time that they are read, as they are not under augmentation."""
    draws, first = task.model.generators.draws, task.examples.take(task.trial_rows)
    return identical(first, task.examples.take(task.trial_rows)) and task.model.generators.draws == draws


def _split(task: Task, judged_on: Task | None, random: np.random.Generator) -> tuple[Rows, Rows]:
    if judged_on:
        return np.arange(task.size), random.permutation(judged_on.size)
    if task.size < 2:
        raise ValueError("the data has one example, so none can be held out: pass eval_data")
    order, count = random.permutation(task.size), min(math.ceil(HELD_OUT_SHARE * task.size), MOST_HELD_OUT)
    return order[count:], order[:count]
