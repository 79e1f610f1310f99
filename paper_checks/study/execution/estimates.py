"""The time of the engine's jobs, from short trials on a young network. They run high where many units die later."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from trainability.numerics.measuring.engine_measurer import EngineMeasurer
from trainability.numerics.perceptrons import ExampleTable
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.testbeds.tasks import TaskData
from trainability.numerics.training.continual import Checkpoints
from trainability.numerics.training.engine_trainer import EngineTrainer

_TRIAL_TASKS = 6
_TRIAL_ROWS = (400, 1600)
# A coarse clock can miss a whole trial.
_LEAST_SECONDS = 1e-3


def engine_seconds(trainer: EngineTrainer, measurer: EngineMeasurer | None, runs: int) -> tuple[float, float]:
    """On one core: one training job, and the measuring of all of a run's checkpoints on one task."""
    settings, stamps = trainer.settings, []
    tasks = min(_TRIAL_TASKS, settings.train_tasks) + 1
    short = replace(trainer, settings=settings.model_copy(update={"train_tasks": tasks, "checkpoint_every": tasks}))
    trained = short.train(
        range(min(trainer.runs_per_job, runs)), Remedy(), lambda *_: stamps.append(time.thread_time())
    )
    # The first task, which compiles, is not timed. The next few are slow too, until units have begun to die.
    training = float(np.diff(stamps)[(tasks - 1) // 2 :].mean()) * (settings.train_tasks + settings.checkpoint_count)
    young = trained[0].checkpoints
    measuring = _measuring_seconds(measurer, young) + _learning_seconds(measurer, young) if measurer else 0
    return max(training, _LEAST_SECONDS), max(measuring, _LEAST_SECONDS)


def _learning_seconds(measurer: EngineMeasurer, trained: Checkpoints) -> float:
    """Of the outcome and the probe, on a task that is not repeated."""
    at_once, task = measurer.network.learners_at_once, measurer.stream.held_out_task(0, 0)
    start = time.thread_time()
    measurer.learn_on(task, 0, measurer.settings.repeated_tasks, trained.take([-1] * at_once))
    return (time.thread_time() - start) * math.ceil(measurer.checkpoint_count / at_once)


def _measuring_seconds(measurer: EngineMeasurer, trained: Checkpoints) -> float:
    """From trials with fewer rollouts and rows."""
    table, picks = measurer.stream.held_out_task(0, 0)
    most_checkpoints, few_rollouts = (64, 32) if measurer.network.is_narrow else (12, 2)
    count = min(most_checkpoints, measurer.checkpoint_count)

    def trial(rows: int, rollouts: int, checkpoints: int = count) -> float:
        task = TaskData(ExampleTable(*(part[:rows] for part in table)), picks[picks < rows])
        short = replace(measurer, settings=measurer.settings.model_copy(update={"rollouts": rollouts}))
        start = time.thread_time()
        short.measure_on(task, 0, 0, trained.take([-1] * checkpoints))
        return time.thread_time() - start

    def with_all_rollouts(rows: int) -> float:
        return _extrapolated(partial(trial, rows), (few_rollouts, 4 * few_rollouts), measurer.settings.rollouts)

    trial(_TRIAL_ROWS[0], 2, checkpoints=1)  # Compiles.
    return _extrapolated(with_all_rollouts, _TRIAL_ROWS, len(table.inputs)) * measurer.checkpoint_count / count


def _extrapolated(seconds: Callable[[int], float], tried: tuple[int, int], size: int) -> float:
    """`seconds(size)`, along the line through two smaller sizes: part of the time does not grow with the size."""
    small, large = tried
    if size <= large:
        return seconds(size)
    first, second = seconds(small), seconds(large)
    return second + max(second - first, 0) * (size - large) / (large - small)
