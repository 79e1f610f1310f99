"""The checkpoints and held-out tasks of a results folder, for the forecast's benchmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import trainability as tr
from trainability.numerics.engine.jobs import rollout_losses
from trainability.numerics.engine.learners import RolloutPlan
from trainability.numerics.perceptrons import Layers, fold_constant_inputs
from trainability.numerics.quantities import Floats, relative_gain
from trainability.numerics.seeds import draw_batches
from trainability.numerics.testbeds.tasks import TaskData
from trainability.numerics.training.continual import Checkpoints
from trainability.numerics.training.perceptrons import as_vectors
from trainability.paper_checks.study.execution.setup import engine_setup, open_stream
from trainability.paper_checks.study.scores import count_pairs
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

    @property
    def layers(self) -> Layers:
        dtype = np.float64 if self.setup.stream.loss == "mse" else np.float32
        return self.setup.trainer.network.split(as_vectors(self.checkpoints).astype(dtype))

    def plain_gains(self, rollouts: int, steps: tuple[int, ...], seed: int) -> Floats:
        """(checkpoints, rollouts, horizons)"""
        settings, (table, picks) = self.setup.settings, self.held_out
        batches = picks[draw_batches(len(picks), rollouts, steps[-1], settings.batch_size, seed)]
        plan = RolloutPlan(batches, steps, settings.lr, self.held_out.shares(), len(self.checkpoints))
        losses = rollout_losses(*fold_constant_inputs(self.setup.trainer.network, self.layers, table), plan)
        return np.nan_to_num(relative_gain(losses[:, :, :1], losses[:, :, 1:]), nan=-np.inf, neginf=-np.inf)

    def precise_gains(self) -> Floats:
        """(the two halves of many plain rollouts, horizons, checkpoints), on batches that nothing else uses."""
        counts = PRECISE_ROLLOUTS[self.setup.settings.testbed]
        seeds = np.random.SeedSequence([self.run, self.task]).generate_state(len(STEPS))
        gains = [self.plain_gains(*each) for each in zip(counts, zip(STEPS), seeds.tolist(), strict=True)]
        return np.stack([each.reshape(len(each), 2, -1).mean(axis=2).T for each in gains], axis=1)


def cells(folder: Path, tasks: int, every: int = 1, data_dir: Path | None = None) -> Iterator[Cell]:
    settings = tr.load_results(folder).settings
    setup = engine_setup(
        settings, open_stream(settings, "standard", data_dir if settings.testbed == "pmnist" else None)
    )
    for run in range(settings.runs):
        checkpoints = Folder(folder).read_run("none", run).checkpoints.take(range(0, settings.checkpoint_count, every))
        for task in range(min(tasks, settings.held_out_tasks)):
            yield Cell(setup, run, task, checkpoints, setup.stream.held_out_task(run, task))


def ranking_errors(values: Floats, gains: Floats) -> Floats:
    """One minus the pairwise accuracy, over the last axis."""
    return 1 - count_pairs(np.broadcast_to(values, gains.shape), gains).accuracy()
