"""Continual training: one task after another, with checkpoints and a fresh network to compare with."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.engine.network import Architecture, Layers, OptimizerSettings, join
from trainability.numerics.engine.passes import example_losses
from trainability.numerics.engine.routes import Learners, start_learners
from trainability.numerics.progress import Progress, silent
from trainability.numerics.randomness import Stream, generator
from trainability.numerics.testbeds.interface import Columns, TrainedRun
from trainability.numerics.testbeds.settings import Remedy, Settings
from trainability.numerics.testbeds.tasks import Task, TaskSource


def random_layers(network: Architecture, init: str, randoms: Sequence[np.random.Generator]) -> Layers:
    """One network for each generator. Uniform within √(6/inputs) with zero biases, or all within √(1/inputs)."""
    layers = []
    for rows, columns in network.shapes:
        bound = math.sqrt((6 if init == "kaiming" else 1) / (rows - 1))
        layer = np.array([random.uniform(-bound, bound, (rows, columns)) for random in randoms], np.float32)
        if init == "kaiming":
            layer[:, -1] = 0
        layers.append(layer)
    return layers


def train_together(
    settings: Settings,
    network: Architecture,
    source: TaskSource,
    runs: Sequence[int],
    remedy: Remedy,
    progress: Progress = silent,
) -> list[TrainedRun]:
    """Train up to `network.learners_at_once` runs. A run's data and initial weights do not depend on the remedy."""
    plain = OptimizerSettings(settings.optimizer, settings.train_lr)
    optimizer = plain._replace(weight_decay=settings.weight_decay) if remedy == "weight_decay" else plain
    initial, fresh, noise = (
        [generator(settings.seed, stream, run) for run in runs]
        for stream in (Stream.INITIAL_WEIGHTS, Stream.FRESH_WEIGHTS, Stream.PERTURBATION)
    )
    learners = start_learners(network, optimizer, random_layers(network, settings.init, initial))
    ages = np.arange(0, settings.train_tasks + 1, settings.checkpoint_every)
    checkpoints = np.empty((len(runs), len(ages), network.parameter_count), np.float32)
    checkpoints[:, 0] = join(learners.layers())
    online: Columns = {}

    def record(prefix: str, age: int, scores: Columns) -> None:
        for name, values in scores.items():
            if prefix + name not in online:
                online[prefix + name] = np.full((len(runs), settings.train_tasks), np.nan)
            online[prefix + name][:, age] = values

    for age, task in enumerate(islice(source.training_tasks(runs), settings.train_tasks)):
        if remedy == "shrink_perturb" and age > 0:
            pairs = zip(learners.layers(), random_layers(network, settings.init, noise), strict=True)
            learners.set_layers([settings.shrink * old + settings.perturb * new for old, new in pairs])
        record("", age, _learn(learners, task, network.loss))
        if age % settings.checkpoint_every == 0:
            newcomers = start_learners(network, plain, random_layers(network, settings.init, fresh))
            record("fresh_", age, _learn(newcomers, task, network.loss))
        if (age + 1) % settings.checkpoint_every == 0:
            checkpoints[:, (age + 1) // settings.checkpoint_every] = join(learners.layers())
        progress("training", age + 1, settings.train_tasks)
    return [
        TrainedRun(checkpoints[i], ages, {name: rows[i] for name, rows in online.items()}) for i in range(len(runs))
    ]


def _learn(learners: Learners, task: Task, loss: str) -> dict[str, NDArray[np.float64]]:
    """Learn the task, scoring each example before the step on it."""
    outputs, targets = np.ascontiguousarray(learners.learn(*task)), task.table.targets[task.picks]
    scores = {"loss": example_losses(loss, outputs, targets)[0].mean(axis=1)}
    if loss == "cross_entropy":
        right = outputs.argmax(axis=2) == targets.argmax(axis=2)
        scores["accuracy"] = np.where(np.isfinite(outputs).all(axis=2), right, np.nan).mean(axis=1)
    return scores
