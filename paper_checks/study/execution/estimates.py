"""The time of whole jobs, from short trials on a young network. They run high where many units die later."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.engine.network import Architecture, ExampleTable
from trainability.numerics.measuring.engine_measurer import measure_with_engine
from trainability.numerics.testbeds.settings import Settings
from trainability.numerics.testbeds.tasks import Task, TaskSource
from trainability.numerics.training.engine_trainer import train_together

_TRIAL_TASKS = 6
_TRIAL_ROWS = (400, 1600)


@np.errstate(all="ignore")
def time_training(settings: Settings, network: Architecture, source: TaskSource) -> tuple[float, NDArray[np.float32]]:
    """The seconds that one job will take, and the trial's last checkpoint."""
    runs, tasks = range(min(network.learners_at_once, settings.runs)), min(_TRIAL_TASKS, settings.train_tasks)
    short = settings.model_copy(update={"train_tasks": tasks + 1, "checkpoint_every": tasks + 1})
    stamps: list[float] = []
    trained = train_together(short, network, source, runs, "none", lambda *_: stamps.append(time.thread_time()))
    # The first task, which compiles, is not timed. The next few are slow too, until units have begun to die.
    each = float(np.diff(stamps)[tasks // 2 :].mean())
    return each * (settings.train_tasks + settings.checkpoint_count), trained[0].checkpoints[-1]


@np.errstate(all="ignore")
def time_measuring(
    settings: Settings, network: Architecture, source: TaskSource, checkpoint: NDArray[np.float32], exact: bool
) -> float:
    """The seconds that all of a run's checkpoints will take on one task, from trials with fewer rollouts and rows."""
    table, picks = source.held_out_task(0, 0)
    most_checkpoints, few_rollouts = (64, 32) if network.is_narrow else (12, 2)
    count = min(most_checkpoints, settings.checkpoint_count)

    def trial(rows: int, rollouts: int, checkpoints: int = count) -> float:
        task = Task(ExampleTable(*(part[:rows] for part in table)), picks[picks < rows])
        short = settings.model_copy(update={"held_out_examples": len(task.picks), "rollouts": rollouts})
        start = time.thread_time()
        measure_with_engine(short, network, task, (0, 0), np.tile(checkpoint, (checkpoints, 1)), exact)
        return time.thread_time() - start

    def with_all_rollouts(rows: int) -> float:
        return _extrapolated(partial(trial, rows), (few_rollouts, 4 * few_rollouts), settings.rollouts)

    trial(_TRIAL_ROWS[0], 2, checkpoints=1)  # Compiles.
    return _extrapolated(with_all_rollouts, _TRIAL_ROWS, len(table.inputs)) * settings.checkpoint_count / count


def _extrapolated(seconds: Callable[[int], float], tried: tuple[int, int], size: int) -> float:
    """`seconds(size)`, along the line through two smaller sizes: part of the time does not grow with the size."""
    small, large = tried
    if size <= large:
        return seconds(size)
    first, second = seconds(small), seconds(large)
    return second + max(second - first, 0) * (size - large) / (large - small)
