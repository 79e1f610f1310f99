"""Continual training of the benchmarks' perceptrons on the engine."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engine.learners import OptimizerSettings
from ..perceptrons import Architecture, Layers, example_losses, random_layers
from ..quantities import Columns
from ..remedies.on_engine import RemedySupervisor, learners_for, running
from ..remedies.remedy import Remedy
from ..seeds import Purpose, generator
from ..testbeds.tasks import TaskData, TaskStream
from .continual import State, TrainingSettings


@dataclass(frozen=True)
class EngineTrainer:
    """The `Trainer` of a testbed, unless its settings need torch."""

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

    def tasks(self, runs: Sequence[int]) -> Iterator[TaskData]:
        return self.stream.training_tasks(runs)

    def networks(self, runs: Sequence[int]) -> Iterator[Layers]:
        yield random_layers(self.network, self.settings.init, self.generators(Purpose.INITIAL_WEIGHTS, runs))
        fresh = self.generators(Purpose.FRESH_WEIGHTS, runs)
        while True:
            yield random_layers(self.network, self.settings.init, fresh)

    def start(self, network: Layers, runs: Sequence[int], task: TaskData, remedy: Remedy) -> "nullcontext[_Trainee]":
        return nullcontext(_Trainee(self, network, runs, remedy))

    def generators(self, purpose: Purpose, runs: Sequence[int]) -> list[np.random.Generator]:
        return [generator(self.settings.seed, purpose, run) for run in runs]


class _Trainee:
    """Networks that learn side by side on the engine, under a remedy."""

    def __init__(self, trainer: EngineTrainer, layers: Layers, runs: Sequence[int], remedy: Remedy) -> None:
        settings = trainer.settings
        self._learners = learners_for(remedy, trainer.network, trainer.optimizer, layers, settings.train_batch_size)
        randoms = trainer.generators(Purpose.REMEDY, runs)
        self._running = partial(running, remedy, trainer.generators(Purpose.TRAINING_STEPS, runs)[0])
        with self._running():
            supervisor = RemedySupervisor(remedy, self._learners, settings.init, randoms)
        self._supervisor = supervisor if supervisor.acts_within_tasks else None
        self.end_task = self._running()(supervisor.end_task)

    def learn(self, task: TaskData, age: int) -> Columns:
        """The online loss and a classifier's accuracy, with each example scored before the step on it.

        Examples that do not fill a last mini-batch are left out.
        """
        learners, count = self._learners, task.picks.shape[1]
        picks = task.picks[:, : count - count % learners.batch_size]
        with self._running():
            outputs = learners.learn(task.table, picks, self._supervisor)
        loss, targets = learners.network.loss, task.table.targets[picks]
        scores = {"loss": example_losses(loss, outputs, targets)[0].mean(axis=1)}
        if loss == "cross_entropy":
            right = outputs.argmax(axis=2) == targets.argmax(axis=2)
            scores["accuracy"] = np.where(np.isfinite(outputs).all(axis=2), right, np.nan).mean(axis=1)
        return scores

    def weights(self) -> State:
        return {name: view.copy() for name, view in self._learners.by_name[0].items()}

    def optimizer_state(self) -> State:
        """Plain SGD has none."""
        learners, state = self._learners, {}
        means, squares = learners.true_moments()
        for name, mean in means.items() if learners.optimizer.adam else ():
            state[f"{name}.step"] = np.full(len(mean), learners.steps_taken)
            state[f"{name}.exp_avg"], state[f"{name}.exp_avg_sq"] = mean.copy(), squares[name].copy()
        return state
