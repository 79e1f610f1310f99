"""Running a user's metric on a folder's stored checkpoints."""

import pickle
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.progress import Progress, silent
from trainability.numerics.testbeds.tasks import held_out_arrays
from trainability.numerics.training.checkpoints import Checkpoints
from trainability.paper_checks.study.execution.metric_code import UserMetric
from trainability.paper_checks.study.execution.schedule import Job, run_jobs
from trainability.paper_checks.study.execution.setup import Setup
from trainability.paper_checks.study.execution.time_left import Cost
from trainability.paper_checks.study.execution.workers import THIS_PROCESS, Work, on_one_thread, open_workers
from trainability.paper_checks.study.storage.folder import Folder, Place, places
from trainability.paper_checks.study.storage.metric_values import MetricValues, read_values, write_values
from trainability.paper_checks.study.storage.parts import is_whole
from trainability.paper_checks.user_metric import Metric, MetricFailure, evaluate_metric

_SPOT_CHECK_TOLERANCE = 1e-6
_UNKNOWN_COST = Cost("metric", 1.0)
"""The first job to finish puts this right."""


class NotPortable(Exception):
    """The metric refers to something that a worker cannot import."""


@dataclass(frozen=True)
class MetricWork:
    folder: Folder
    setup: Setup
    metric: UserMetric

    def run(self, count: int, scheduler: str | None, progress: Progress) -> None:
        """Stored values stay only if the metric's code is the same and it still gives the same numbers."""
        if (stored := self._stored()) and not self._still_holds(stored):
            shutil.rmtree(self.folder.metrics / self.metric.name)
        if self.metric.packed and (count > 1 or scheduler) and (jobs := self._missing_jobs(self.metric.packed)):
            with suppress(NotPortable), open_workers(min(count, len(jobs)), scheduler) as workers:
                run_jobs(jobs, workers, self.metric.name, progress)
        # Whatever could not go to workers runs here.
        run_jobs(self._missing_jobs(self.metric.function), THIS_PROCESS, self.metric.name, progress)

    def _file(self, place: Place) -> Path:
        return self.folder.metric_file(self.metric.name, place)

    def _stored(self) -> list[Place]:
        return [place for place in places(self.setup.settings) if is_whole(self._file(place))]

    def _missing_jobs(self, function: Metric | bytes) -> list[Job]:
        def job(place: Place) -> Job:
            save = partial(write_values, self._file(place), self.metric.fingerprint)
            return Job(_UNKNOWN_COST, partial(self._prepare, function, place), save)

        return [job(place) for place in sorted(set(places(self.setup.settings)) - set(self._stored()))]

    def _prepare(self, function: Metric | bytes, place: Place, progress: Progress, rows: Sequence[int] = ()) -> Work:
        stored = self.folder.read_run(place.remedy, place.run).checkpoints
        name, horizons, checkpoints = self.metric.name, self.metric.horizons, stored.take(rows or range(len(stored)))
        return partial(_evaluate, function, name, horizons, self.setup, place, checkpoints, progress)

    def _still_holds(self, stored: list[Place]) -> bool:
        if {read_values(self._file(place)).fingerprint for place in stored} != {self.metric.fingerprint}:
            return False
        # No fingerprint sees a data file that the metric reads, or a library that was upgraded.
        old, count = read_values(self._file(stored[-1])).columns, self.setup.settings.checkpoint_count
        rows = sorted({0, count // 2, count - 1})
        new = on_one_thread(self._prepare(self.metric.function, stored[-1], silent, rows)).columns
        return all(np.allclose(new[name], old[name][rows], _SPOT_CHECK_TOLERANCE, 0, equal_nan=True) for name in new)


def _unpack(packed: bytes) -> Metric:
    """These bytes were packed by the calling process a moment ago; they never come from a file."""
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise NotPortable from error


def _evaluate(
    function: Metric | bytes,
    name: str,
    horizons: dict[str, int],
    setup: Setup,
    place: Place,
    checkpoints: Checkpoints,
    progress: Progress,
) -> MetricValues:
    """The metric on each checkpoint. A call that fails leaves NaN, and its message."""
    metric = _unpack(function) if isinstance(function, bytes) else function
    settings, failures, seconds = setup.settings, [], 0.0

    @wraps(metric)
    def timed(*arguments: Any, **keywords: Any) -> Any:
        nonlocal seconds
        started = perf_counter()
        try:
            return metric(*arguments, **keywords)
        finally:
            seconds += perf_counter() - started

    timed.__name__ = name
    inputs, labels = (torch.tensor(array) for array in held_out_arrays(setup.stream, place.run, place.task))
    # Every checkpoint gets the same seed, so that the metric's own noise cancels in comparisons.
    seed = int(np.random.SeedSequence([settings.seed, place.run, place.task]).generate_state(1)[0])
    call = partial(evaluate_metric, timed, batch_size=settings.batch_size, lr=settings.lr, seed=seed)
    columns = {column: np.full(len(checkpoints), np.nan) for column in horizons}
    model = setup.trainer.module(checkpoints[0])
    for row, checkpoint in enumerate(checkpoints):
        model.load_state_dict({key: torch.tensor(array) for key, array in checkpoint.model.items()})
        for column, steps in horizons.items():
            try:
                columns[column][row] = call(model, inputs, labels, NamedLoss(setup.stream.loss), steps=steps)
            except MetricFailure as failure:
                failures.append(str(failure))
        progress(name, row + 1, len(checkpoints))
    return MetricValues(columns, seconds, failures[0] if failures else None)
