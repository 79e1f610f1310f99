"""The checkpoints and held-out tasks of a results folder, for the forecast's benchmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import trainability as tr
from trainability.numerics.diagnostics.perceptron_stack import PerceptronStack
from trainability.numerics.quantities import Floats
from trainability.numerics.testbeds.tasks import TaskData
from trainability.numerics.training.continual import Checkpoints
from trainability.paper_checks.study.bench import setup_of
from trainability.paper_checks.study.scores import count_pairs
from trainability.paper_checks.study.settings import TESTBEDS
from trainability.paper_checks.study.setup import Setup
from trainability.paper_checks.study.store import Folder

STEPS = (1, 10, 100)
PRECISE_ROLLOUTS = {"scr": (4096, 2048, 1024), "pmnist": (256, 96, 32)}
"""For each horizon."""


@dataclass(frozen=True)
class Cell:
    """All of one run's checkpoints on one held-out task."""

    setup: Setup
    run: int
    task: int
    checkpoints: Checkpoints
    held_out: TaskData

    def _stack(self) -> PerceptronStack:
        trainer, checkpoints = self.setup.engine, self.checkpoints
        return PerceptronStack(trainer.network, checkpoints, self.held_out, trainer.optimizer, len(checkpoints), False)

    def forecast(self) -> Floats:
        """(horizons, checkpoints)"""
        settings = self.setup.settings
        return np.stack(list(self._stack().forecast(STEPS, settings.lr, settings.batch_size, seed=0).values()))

    def plain_gains(self, rollouts: int, steps: tuple[int, ...], seed: int) -> Floats:
        """(checkpoints, rollouts, horizons)"""
        gains = self._stack().gains(steps, self.setup.settings.lr, self.setup.settings.batch_size, rollouts, seed)
        return np.nan_to_num(np.stack(list(gains.values()), axis=2), nan=-np.inf, neginf=-np.inf)

    def precise_gains(self) -> Floats:
        """(the two halves of many plain rollouts, horizons, checkpoints), on batches that nothing else uses."""
        counts = PRECISE_ROLLOUTS[self.setup.settings.testbed]
        seeds = np.random.SeedSequence([self.run, self.task]).generate_state(len(STEPS))
        gains = [self.plain_gains(*each) for each in zip(counts, zip(STEPS), seeds.tolist(), strict=True)]
        return np.stack([each.reshape(len(each), 2, -1).mean(axis=2).T for each in gains], axis=1)


def cells(folder: Path, tasks: int, every: int = 1, data_dir: Path | None = None) -> Iterator[Cell]:
    settings = tr.load_results(folder).settings
    data_dir = data_dir if settings.testbed == "pmnist" else None
    stream = TESTBEDS[settings.testbed].open_stream(settings, "standard", data_dir)
    setup = setup_of(settings, stream)
    for run in range(settings.runs):
        checkpoints = Folder(folder).checkpoints("none", run).take(list(range(0, settings.checkpoint_count, every)))
        for task in range(min(tasks, settings.held_out_tasks)):
            yield Cell(setup, run, task, checkpoints, stream.held_out_task(run, task))


def ranking_errors(values: Floats, gains: Floats) -> Floats:
    """One minus the pairwise accuracy, over the last axis."""
    return 1 - count_pairs(np.broadcast_to(values, gains.shape), gains).accuracy()
