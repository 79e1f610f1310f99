"""A small experiment on Slowly-Changing Regression, quick enough to end `verify` with."""

from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from .scoring.paper import BASELINES
from .scoring.ranking import Scores, run_accuracies, scores
from .settings.presets import settings_of
from .storage.arrays import stacked

_SIZES = {"runs": 4, "train_tasks": 200, "checkpoint_every": 10, "held_out_tasks": 4, "rollouts": 32}


@dataclass(frozen=True)
class SmallRun:
    description: str
    accuracy: Scores
    """`accuracy[name][k]` has `mean`, `low` and `high`."""


def small_scr_run(seed: int = 0) -> SmallRun:
    """Train, measure and score in this process, and keep nothing."""
    from .execution.setup import engine_setup, open_stream

    settings = settings_of("scr", "quick", _SIZES | {"seed": seed, "subsample_sizes": (), "measure": "ranks"})
    setup = engine_setup(settings, open_stream(settings))
    with threadpool_limits(1):
        trained = setup.trainer.train(range(settings.runs), settings.remedy("none"))
        parts = [
            setup.measurer.measure(run, task, trained[run].checkpoints).cells
            for run in range(settings.runs)
            for task in range(settings.held_out_tasks)
        ]
    cells = stacked(parts, settings.runs, settings.held_out_tasks)
    shown = {name: cells[name] for name in ("readiness", *BASELINES)}
    description = (
        f"A small run of Slowly-Changing Regression, far below the paper's size: {settings.runs} runs of "
        f"{settings.train_tasks} tasks, {settings.checkpoint_count} checkpoints, "
        f"{settings.held_out_tasks} held-out tasks and {settings.rollouts} rollouts."
    )
    return SmallRun(description, scores(run_accuracies(shown, cells, settings.steps)))
