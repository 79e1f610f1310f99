"""Running any study into a folder, or carrying on with the one that is there."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from .execution.experiment import check_can_resume
from .execution.jobs import MissingWork
from .execution.setup import Setup
from .execution.stored_runs import StoredRuns
from .reporting.outputs import write_outputs
from .reporting.results import Results, load_results
from .reporting.tables import failure_note
from .scheduling.job_runner import MAIN, TUNING, JobRunner
from .scoring.summary import summarise
from .scoring.tuning import trials_of
from .settings.flat import Settings
from .storage.arrays import gather
from .storage.folder import Folder
from .storage.format_1 import upgrade
from .storage.metric_values import finished_metrics
from .storage.records import Experiment

if TYPE_CHECKING:
    from .user_code.metrics import UserMetric

Metrics: TypeAlias = Callable[..., Any] | Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]] | None


class MetricWarning(UserWarning):
    """A user's metric failed on some checkpoints."""


def run_study(
    folder: Folder,
    setup: Setup,
    wanted: Experiment,
    source: StoredRuns | None,
    metrics: Metrics,
    runner: JobRunner,
    *,
    figures: bool,
) -> Results:
    own_metrics = _user_metrics(metrics, setup.settings)
    if source:
        source.check(wanted, setup.as_states)
        setup.check_tasks(source.folder, source.experiment, wanted, runner)
        wanted = replace(wanted, remedies=source.remedies(wanted))
    with folder.claimed(wanted) as held:
        upgrade(folder, held, setup.as_states)
        setup.check_tasks(folder, held, wanted, runner)
        if source:
            source.copy_to(folder, wanted, setup.as_states)
        work = MissingWork(folder, setup)

        def run(label: str, missing: Callable[[Any], list[Any]]) -> None:
            def checked(sent: Any) -> list[Any]:
                if jobs := missing(sent):
                    check_can_resume(held, wanted)
                return jobs

            runner.run(label, checked, setup, setup.user_code(), timed=setup.estimate_seconds is not None)

        run(TUNING, work.trials)
        trials = trials_of(folder, held)
        chosen = {label: [each.chosen for each in tried].index(True) for label, tried in trials.items()}
        run(MAIN, partial(work.jobs, chosen=chosen))
        for metric in own_metrics:
            from .execution.metric_jobs import MetricWork

            MetricWork(folder, setup, metric).run(runner)
        study = gather(folder, held.settings, setup.loss_name)
        columns, reports, unfinished = finished_metrics(folder, held.settings)
        for name in unfinished:
            note = f"the stored values of {name} are unfinished or damaged, so it is left out: name the metric again"
            warnings.warn(note, stacklevel=3)
        study = replace(study, cells=study.cells | columns)
        write_outputs(folder.root, held, study, summarise(study), reports, trials, figures=figures)
        results = load_results(folder.root)
    for metric in own_metrics:
        if results.metrics[metric.name].failures:
            warnings.warn(failure_note(metric.name, results.metrics[metric.name]), MetricWarning, stacklevel=3)
    return results


def _user_metrics(metrics: Metrics, settings: Settings) -> "list[UserMetric]":
    if not metrics:
        return []
    if not settings.held_out_tasks:
        raise ValueError("a metric is measured on held-out tasks, and this study has none")
    # Only a user's metric needs torch, which is slow to import.
    from .user_code.metrics import user_metrics

    return user_metrics(metrics, settings.steps)
