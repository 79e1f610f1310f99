"""Running an experiment into a folder, or carrying on with the one that is there."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joblib import cpu_count

from trainability.numerics.arguments import whole_number
from trainability.numerics.progress import Progress, silent
from trainability.numerics.testbeds.tasks import Location
from trainability.numerics.training.engine_trainer import EngineTrainer
from trainability.numerics.training.perceptrons import as_states
from trainability.paper_checks.study.execution.experiment import check_can_resume, new_experiment
from trainability.paper_checks.study.execution.jobs import MissingWork
from trainability.paper_checks.study.execution.schedule import Job, duration, run_jobs, with_followers
from trainability.paper_checks.study.execution.setup import Setup, engine_setup, open_stream
from trainability.paper_checks.study.execution.stored_runs import StoredRuns
from trainability.paper_checks.study.execution.workers import check_scheduler, open_workers
from trainability.paper_checks.study.reporting.outputs import write_outputs
from trainability.paper_checks.study.reporting.results import Results, load_results
from trainability.paper_checks.study.reporting.tables import failure_note
from trainability.paper_checks.study.scoring.summary import summarise
from trainability.paper_checks.study.settings.presets import choose_settings
from trainability.paper_checks.study.storage.arrays import gather
from trainability.paper_checks.study.storage.folder import Folder
from trainability.paper_checks.study.storage.format_1 import upgrade
from trainability.paper_checks.study.storage.metric_values import finished_metrics
from trainability.paper_checks.study.storage.records import Experiment

if TYPE_CHECKING:
    from trainability.paper_checks.study.execution.metric_code import UserMetric
    from trainability.paper_checks.user_metric import Metric

_WORKER_START_SECONDS = 2


class MetricWarning(UserWarning):
    """A user's metric failed on some checkpoints."""


def bench(
    testbed: str,
    preset: str | None = None,
    *,
    out: Location,
    from_dir: Location | None = None,
    seed: int | None = None,
    config: Location | None = None,
    metrics: "Metric | Iterable[Metric] | Mapping[str, Metric] | None" = None,
    data_dir: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    figures: bool = True,
    progress: Progress = silent,
    announce: Callable[[str], None] | None = None,
    **settings: Any,
) -> Results:
    """Train continually, and score how well each diagnostic ranks the checkpoints by gain and by outcome.

    Finished work in `out` is never done again, and a folder that holds another experiment is refused. The numbers
    do not depend on `workers`, on `scheduler`, or on how often the call was interrupted.

    Args:
        testbed: "scr" (Slowly-Changing Regression) or "pmnist" (Permuted MNIST).
        preset: "quick" (the default), "standard" or "paper". With no preset and no setting, `out` keeps its own.
        out: The results folder: new, empty, or one to resume.
        from_dir: Another results folder, whose checkpoints are measured in place of training. It is left as it is.
            Its settings stand in for the preset, and one that would have changed its training is refused.
        seed: The seed of everything random; 0 by default.
        config: A TOML file of settings that change the preset.
        metrics: Your own functions `(model, inputs, labels, loss)` to score too: one, several, or a mapping by name.
        data_dir: MNIST's folder, for "pmnist".
        workers: How many processes to use; by default up to one for each core.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        device: The torch device for gains and diagnostics. Training and the outcome stay on the CPU.
        figures: Whether to draw the figures.
        progress: Called with a label, the work done and the work in all.
        announce: Called with an estimate of the time, in words, before the work starts.
        **settings: Single settings, such as `runs=3` or `widths=(8, 8)`, which override the preset and `config`.
    """
    folder = Folder(Path(out).expanduser().absolute())
    changes = settings if seed is None else settings | {"seed": seed}
    held = folder.experiment()
    source = None if from_dir is None else StoredRuns.open(Path(from_dir).expanduser().absolute(), testbed, folder)
    if held and held.settings.testbed == testbed and preset is None and config is None and not changes:
        preset, chosen = held.preset, held.settings
    else:
        stored = (source.experiment.preset, source.experiment.settings) if source else None
        preset, chosen = choose_settings(testbed, preset, config, changes, stored)
    count = _worker_count(workers, scheduler, device)
    own_metrics = _user_metrics(metrics, chosen.steps)
    setup = engine_setup(chosen, open_stream(chosen, preset, data_dir), device)
    wanted = new_experiment(preset, setup, device)
    old_states = partial(as_states, EngineTrainer(chosen, setup.stream).network)
    if source:
        source.check(wanted, old_states)

    with folder.claimed(wanted) as held:
        upgrade(folder, held, old_states)
        if source:
            source.copy_to(folder, wanted, old_states)
        if jobs := MissingWork(folder, setup).jobs():
            check_can_resume(held, wanted)
            with open_workers(count if workers else min(count, _worth_starting(jobs, setup)), scheduler) as team:
                if announce and setup.estimate_seconds:
                    announce(_estimate(jobs, max(team.count(), 1)))
                run_jobs(jobs, team, "training and measuring", progress)
        for metric in own_metrics:
            from trainability.paper_checks.study.execution.metric_jobs import MetricWork

            MetricWork(folder, setup, metric).run(count, scheduler, progress)
        _report(folder, held, setup.stream.loss, figures)
        results = load_results(folder.root)
    for metric in own_metrics:
        if results.metrics[metric.name].failures:
            warnings.warn(failure_note(metric.name, results.metrics[metric.name]), MetricWarning, stacklevel=2)
    return results


def _worker_count(workers: int | None, scheduler: str | None, device: str) -> int:
    if scheduler and workers is not None:
        raise ValueError("give workers or scheduler, not both: a cluster brings its own workers")
    if scheduler:
        check_scheduler(scheduler)
    elif device != "cpu":
        from trainability.numerics.devices import usable_device

        usable_device(device)
    if workers is not None:
        return whole_number("workers", workers, most=1024)
    # A daemon, such as a worker of the caller's own pool, shares the cores with others.
    return cpu_count() if device == "cpu" and not current_process().daemon else 1


def _user_metrics(metrics: Any, steps: tuple[int, ...]) -> "list[UserMetric]":
    if not metrics:
        return []
    # Only a user's metric needs torch, which is slow to import.
    from trainability.paper_checks.study.execution.metric_code import user_metrics

    return user_metrics(metrics, steps)


def _worth_starting(jobs: list[Job], setup: Setup) -> int:
    """How many workers would each get enough work to repay their start."""
    most = len(list(with_followers(jobs)))
    return min(most, math.ceil(duration(jobs, 1) / _WORKER_START_SECONDS)) if setup.estimate_seconds else most


def _estimate(jobs: list[Job], cores: int) -> str:
    time = timedelta(seconds=math.ceil(duration(jobs, cores)))
    return f"Estimated time to train and measure on {cores} CPU core{'s' * (cores > 1)}: {time}"


def _report(folder: Folder, held: Experiment, loss: str, figures: bool) -> None:
    study = gather(folder, held.settings, loss)
    columns, reports, unfinished = finished_metrics(folder, held.settings)
    for name in unfinished:
        note = f"the stored values of {name} are unfinished or damaged, so it is left out: name the metric again"
        warnings.warn(note, stacklevel=3)
    study = replace(study, cells=study.cells | columns)
    write_outputs(folder.root, held, study, summarise(study), reports, figures=figures)
