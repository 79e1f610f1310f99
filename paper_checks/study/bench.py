"""Running an experiment into a folder, or carrying on with the one that is there."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from multiprocessing import current_process
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joblib import cpu_count

from trainability.numerics.arguments import whole_number
from trainability.numerics.progress import Progress, silent
from trainability.paper_checks.study.execution import experiment
from trainability.paper_checks.study.execution.assembly import make_testbed
from trainability.paper_checks.study.execution.experiment import Location
from trainability.paper_checks.study.execution.jobs import Plan, gather, is_finished
from trainability.paper_checks.study.execution.schedule import Job, duration, run_jobs, with_followers
from trainability.paper_checks.study.execution.workers import check_scheduler, open_workers
from trainability.paper_checks.study.reporting.outputs import write_outputs
from trainability.paper_checks.study.reporting.results import Results, load_results
from trainability.paper_checks.study.reporting.tables import failure_note
from trainability.paper_checks.study.scoring.summary import summarise
from trainability.paper_checks.study.storage.folder import Folder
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
    """Train continually on "scr" or "pmnist", and score how well each diagnostic ranks the checkpoints by their gain.

    `preset` is "quick" (the default), "standard" or "paper". The TOML file `config` changes its settings, and keywords
    such as `runs=3` or `widths=(8, 8)` change them last. `metrics` are functions `(model, inputs, labels, loss)` to
    score as well. `announce` is given an estimate of the time before the work starts.

    Finished work in `out` is never done again, and a folder that holds another experiment is refused. The numbers
    do not depend on `workers`, on `scheduler` (a Dask address), or on how often the call was interrupted.
    """
    folder = Folder(Path(out).expanduser().absolute())
    changes = settings if seed is None else settings | {"seed": seed}
    preset, chosen = experiment.choose_settings(testbed, preset, config, changes, folder.experiment())
    count = _worker_count(workers, scheduler, device)
    own_metrics = _user_metrics(metrics, chosen.steps)
    images = experiment.choose_images(chosen, preset, data_dir)
    plan = Plan(folder, make_testbed(chosen, images), device)
    wanted = experiment.new_experiment(preset, plan.testbed, images, device)

    with folder.claimed(wanted) as held:
        if not is_finished(folder, chosen):
            experiment.check_can_resume(held, wanted)
            jobs = plan.missing_jobs()
            with open_workers(count if workers else min(count, _worth_starting(jobs)), scheduler) as team:
                if announce:
                    announce(_estimate(jobs, max(team.count(), 1)))
                run_jobs(jobs, team, "training and measuring", progress)
        for metric in own_metrics:
            from trainability.paper_checks.study.execution.metric_jobs import MetricPlan

            MetricPlan(folder, plan.testbed, metric).run(count, scheduler, progress)
        _report(folder, held, figures)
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
    # A daemon, such as a worker of the caller's own pool, may not start processes.
    return cpu_count() if device == "cpu" and not current_process().daemon else 1


def _user_metrics(metrics: Any, steps: tuple[int, ...]) -> "list[UserMetric]":
    if not metrics:
        return []
    # Only a user's metric needs torch, which is slow to import.
    from trainability.paper_checks.study.execution.metric_code import user_metrics

    return user_metrics(metrics, steps)


def _worth_starting(jobs: list[Job]) -> int:
    """How many workers would each get enough work to repay their start."""
    return min(len(list(with_followers(jobs))), math.ceil(duration(jobs, 1) / _WORKER_START_SECONDS))


def _estimate(jobs: list[Job], cores: int) -> str:
    time = timedelta(seconds=math.ceil(duration(jobs, cores)))
    return f"Estimated time to train and measure on {cores} CPU core{'s' * (cores > 1)}: {time}"


def _report(folder: Folder, held: Experiment, figures: bool) -> None:
    study = gather(folder, held.settings)
    columns, reports = finished_metrics(folder, held.settings)
    study = replace(study, cells=study.cells | columns)
    write_outputs(folder.root, held, study, summarise(study), reports, figures=figures)
