"""Continual training of perceptrons on the engine, with a fresh network to compare with."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from ..arguments import Progress, silent
from ..engine.in_numpy.passes import example_losses
from ..engine.network import Architecture, OptimizerSettings, OptimizerState, join
from ..engine.routes import Learners, start_learners
from ..engine.supervision import Supervisor
from ..quantities import Columns
from ..random_numbers.randomness import Purpose, generator
from ..remedies.on_engine import EngineTreatments
from ..remedies.remedy import Remedy
from ..remedies.rules import WeightDecay
from ..testbeds.tasks import TaskData, TaskStream
from .continual import Checkpoint, Checkpoints, State, TrainedRun, TrainingSettings
from .perceptrons import as_module, as_states, random_layers

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class EngineTrainer:
    """A `Trainer` that keeps the optimiser's state of each run's last checkpoint."""

    settings: TrainingSettings
    stream: TaskStream

    @property
    def network(self) -> Architecture:
        """If the settings need torch, this gives only the network's sizes."""
        sizes = (self.stream.inputs, *self.settings.widths, self.stream.outputs)
        activation = "relu" if self.settings.activation == "crelu" else self.settings.activation
        return Architecture.with_biases(sizes, activation, self.stream.loss)

    @property
    def optimizer(self) -> OptimizerSettings:
        return OptimizerSettings(self.settings.optimizer, self.settings.train_lr)

    @property
    def runs_per_job(self) -> int:
        return 1 if self.settings.needs_torch else self.network.learners_at_once

    def module(self, checkpoint: Checkpoint) -> "torch.nn.Module":
        return as_module(self.network, checkpoint)

    def check(self, remedy: Remedy) -> None:
        """Raises a ValueError if the remedy cannot work with these settings."""
        if isinstance(remedy, WeightDecay) and remedy.weight_decay * self.settings.train_lr >= 1:
            raise ValueError("weight_decay × train_lr must be below 1, or one step would wipe out the weights")
        if remedy.reads and self.settings.activation == "crelu":
            raise ValueError("CReLU's units come in pairs that cannot die, so no remedy can reset them")

    @np.errstate(all="ignore")  # Divergence is an outcome, and shows in the results.
    def train(self, runs: Sequence[int], remedy: Remedy, progress: Progress = silent) -> list[TrainedRun]:
        """A run's data and initial weights do not depend on the remedy."""
        settings, network = self.settings, self.network
        if settings.needs_torch:
            raise ValueError("the engine has neither layer norm nor CReLU")
        initial, fresh = (
            partial(random_layers, network, settings.init, [generator(settings.seed, purpose, run) for run in runs])
            for purpose in (Purpose.INITIAL_WEIGHTS, Purpose.FRESH_WEIGHTS)
        )
        learners = start_learners(network, self.optimizer, initial())
        randoms = [generator(settings.seed, Purpose.REMEDY, run) for run in runs]
        treatments = EngineTreatments(remedy, learners, network, settings, randoms)
        ages = np.arange(0, settings.train_tasks + 1, settings.checkpoint_every)
        vectors = np.empty((len(runs), len(ages), network.parameter_count), np.float32)
        vectors[:, 0], last_state = join(learners.layers()), learners.optimizer_state()
        online: Columns = defaultdict(lambda: np.full((len(runs), settings.train_tasks), np.nan))
        seconds = np.empty(settings.train_tasks)

        for age, task in enumerate(islice(self.stream.training_tasks(runs), settings.train_tasks)):
            started = time.thread_time()
            if age > 0:
                treatments.end_task()
            scores = _learn(learners, task, network.loss, treatments.supervisor)
            seconds[age] = (time.thread_time() - started) / len(runs)
            if age % settings.checkpoint_every == 0:
                newcomers = start_learners(network, self.optimizer, fresh())
                scores |= {f"fresh_{name}": each for name, each in _learn(newcomers, task, network.loss).items()}
            for name, values in scores.items():
                online[name][:, age] = values
            if (age + 1) % settings.checkpoint_every == 0:
                vectors[:, (age + 1) // settings.checkpoint_every] = join(learners.layers())
            if age + 1 == ages[-1]:
                last_state = learners.optimizer_state()
            progress("training", age + 1, settings.train_tasks)
        return [
            TrainedRun(
                Checkpoints(ages, as_states(network, vectors[index]), self._as_torch_state(last_state, index)),
                {name: rows[index] for name, rows in online.items()},
                {"seconds": seconds},
            )
            for index in range(len(runs))
        ]

    def _as_torch_state(self, state: OptimizerState, index: int) -> State:
        """Of one learner, under torch's names. Plain SGD has none."""
        named: State = {}
        moments = {"exp_avg": state.first_moments, "exp_avg_sq": state.second_moments} if self.optimizer.adam else {}
        for moment, layers in moments.items():
            for name, stack in as_states(self.network, join(layers)[[index]]).items():
                named |= {f"{name}.step": np.array([state.steps_taken]), f"{name}.{moment}": stack}
        return named


def _learn(learners: Learners, task: TaskData, loss: str, supervisor: Supervisor | None = None) -> Columns:
    """Learn the task, scoring each example before the step on it."""
    outputs, targets = np.ascontiguousarray(learners.learn(*task, supervisor)), task.table.targets[task.picks]
    scores = {"loss": example_losses(loss, outputs, targets)[0].mean(axis=1)}
    if loss == "cross_entropy":
        right = outputs.argmax(axis=2) == targets.argmax(axis=2)
        scores["accuracy"] = np.where(np.isfinite(outputs).all(axis=2), right, np.nan).mean(axis=1)
    return scores
