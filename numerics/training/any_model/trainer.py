"""Task after task on one model, with checkpoints and a fresh network to compare with."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...arguments import Progress, silent
from ...generators import Purpose, derived_seed
from ...quantities import Columns, Floats
from ...remedies.remedy import Remedy
from ...torch_compat import one_thread
from ..continual import Checkpoint, Checkpoints, TrainedRun, TrainingSettings, last_tenth
from .states import in_state, model_state, optimizer_state, stacked_states


class Training(NamedTuple):
    """One model while it is being trained."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    learn: Callable[[Any, int, int], dict[str, float]]
    """Trains on a task, given its index and a seed, and returns the online scores."""
    attach: Callable[[Remedy, int], Callable[[], None]]
    """Attaches a remedy with a seed, and returns what ends a task."""


@dataclass(frozen=True)
class TorchTrainer:
    """A `Trainer` that keeps the optimiser's state of each run's last checkpoint."""

    settings: TrainingSettings
    models: Callable[[int], Iterator[nn.Module]]
    """A run's initial model, and then its fresh networks."""
    tasks: Callable[[int], Iterator[Any]]
    """A run's tasks, in the form that `start` takes."""
    start: Callable[[nn.Module, Any, int], AbstractContextManager[Training]]
    """From a model, its first task and the run."""
    sketch: Callable[[Any], Floats] | None = None
    """A few numbers by which a task can be told from another."""
    fresh_at_end: bool = False
    """Whether a fresh network also learns each task of the last tenth."""
    runs_per_job: int = 1

    def module(self, checkpoint: Checkpoint) -> nn.Module:
        return in_state(next(self.models(0)), checkpoint.model)

    def train(self, runs: Sequence[int], remedy: Remedy, progress: Progress = silent) -> list[TrainedRun]:
        """A run's data and initial weights do not depend on the remedy."""
        with one_thread():
            return [self._train(run, remedy, progress) for run in runs]

    def _train(self, run: int, remedy: Remedy, progress: Progress) -> TrainedRun:
        settings, models, tasks = self.settings, self.models(run), self.tasks(run)
        ages = np.arange(0, settings.train_tasks + 1, settings.checkpoint_every)
        online: Columns = defaultdict(lambda: np.full(settings.train_tasks, np.nan))
        seconds, sketches, last_state = np.empty(settings.train_tasks), [], {}
        with self.start(next(models), task := next(tasks), run) as training:
            states = [model_state(training.model)]
            plain = type(remedy) is Remedy
            end_task = None if plain else training.attach(remedy, derived_seed(settings.seed, Purpose.REMEDY, run))
            for age in range(settings.train_tasks):
                task = next(tasks) if age else task
                seed = derived_seed(settings.seed, Purpose.TRAINING_STEPS, run, age)
                sketches += [self.sketch(task)] if self.sketch else []
                started = time.thread_time()
                if age and end_task:
                    end_task()
                scores = training.learn(task, age, seed)
                seconds[age] = time.thread_time() - started
                if scores and self._tries_fresh_network(age):
                    with self.start(next(models), task, run) as newcomer:
                        scores |= {f"fresh_{name}": each for name, each in newcomer.learn(task, age, seed).items()}
                for name, value in scores.items():
                    online[name][age] = value
                if (age + 1) % settings.checkpoint_every == 0:
                    states.append(model_state(training.model))
                if age + 1 == ages[-1]:
                    last_state = stacked_states([optimizer_state(training.model, training.optimizer)])
                progress("training", age + 1, settings.train_tasks)
        checkpoints = Checkpoints(ages, stacked_states(states), last_state)
        return TrainedRun(checkpoints, dict(online), {"seconds": seconds}, np.array(sketches) if sketches else None)

    def _tries_fresh_network(self, age: int) -> bool:
        late = self.fresh_at_end and age in last_tenth(self.settings.train_tasks)
        return late or age % self.settings.checkpoint_every == 0
