"""Running a user's metric on a folder's stored checkpoints."""

import pickle
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn.utils import vector_to_parameters

from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.progress import Progress, silent
from trainability.numerics.testbeds.interface import Checkpoints, Testbed
from trainability.paper_checks.study.execution.jobs import places, read_checkpoints
from trainability.paper_checks.study.execution.metric_code import UserMetric
from trainability.paper_checks.study.execution.schedule import Job, run_jobs
from trainability.paper_checks.study.execution.time_left import Cost
from trainability.paper_checks.study.execution.workers import THIS_PROCESS, Work, on_one_thread, open_workers
from trainability.paper_checks.study.storage.folder import Folder, Place, is_whole
from trainability.paper_checks.study.storage.metric_values import (
    MetricValues,
    fingerprint_of,
    read_values,
    save_values,
    values_file,
)
from trainability.paper_checks.user_metric import Metric, MetricFailure, evaluate_metric

_SPOT_CHECK_TOLERANCE = 1e-6
_UNKNOWN_COST = Cost("metric", 1.0)
"""The first job to finish puts this right."""


class NotPortable(Exception):
    """The metric refers to something that a worker cannot import."""


@dataclass(frozen=True)
class MetricPlan:
    folder: Folder
    testbed: Testbed
    metric: UserMetric

    def run(self, count: int, scheduler: str | None, progress: Progress) -> None:
        """Stored values stay only if the metric's code is the same and it still gives the same numbers."""
        if (stored := self._stored()) and not self._still_holds(stored):
            self.folder.forget_metric(self.metric.name)
        if self.metric.packed and (count > 1 or scheduler) and (jobs := self._missing_jobs(self.metric.packed)):
            with suppress(NotPortable), open_workers(min(count, len(jobs)), scheduler) as workers:
                run_jobs(jobs, workers, self.metric.name, progress)
        # Whatever could not go to workers runs here.
        run_jobs(self._missing_jobs(self.metric.function), THIS_PROCESS, self.metric.name, progress)

    def _stored(self) -> list[Place]:
        name = self.metric.name
        return [place for place in places(self.testbed.settings) if is_whole(values_file(self.folder, name, place))]

    def _missing_jobs(self, function: Metric | bytes) -> list[Job]:
        save = partial(save_values, self.folder, self.metric.name, self.metric.fingerprint)
        missing = sorted(set(places(self.testbed.settings)) - set(self._stored()))
        return [Job(_UNKNOWN_COST, partial(self._prepare, function, place), partial(save, place)) for place in missing]

    def _prepare(self, function: Metric | bytes, place: Place, progress: Progress, rows: Any = slice(None)) -> Work:
        checkpoints = read_checkpoints(self.folder, place)[rows]
        name, horizons = self.metric.name, self.metric.horizons
        return partial(_evaluate, function, name, horizons, self.testbed, place, checkpoints, progress)

    def _still_holds(self, stored: list[Place]) -> bool:
        files = [values_file(self.folder, self.metric.name, place) for place in stored]
        if {fingerprint_of(file) for file in files} != {self.metric.fingerprint}:
            return False
        # No fingerprint sees a data file that the metric reads, or a library that was upgraded.
        old = read_values(files[-1]).columns
        count = len(next(iter(old.values())))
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
    testbed: Testbed,
    place: Place,
    checkpoints: Checkpoints,
    progress: Progress,
) -> MetricValues:
    """The metric on each checkpoint. A call that fails leaves NaN, and its message."""
    metric = _unpack(function) if isinstance(function, bytes) else function
    settings, failures, seconds = testbed.settings, [], 0.0

    @wraps(metric)
    def timed(*arguments: Any, **keywords: Any) -> Any:
        nonlocal seconds
        started = perf_counter()
        try:
            return metric(*arguments, **keywords)
        finally:
            seconds += perf_counter() - started

    timed.__name__ = name
    inputs, labels = (torch.tensor(array) for array in testbed.held_out(place.run, place.task))
    # Every checkpoint gets the same seed, so that the metric's own noise cancels in comparisons.
    seed = int(np.random.SeedSequence([settings.seed, place.run, place.task]).generate_state(1)[0])
    call = partial(evaluate_metric, timed, batch_size=settings.batch_size, lr=settings.lr, seed=seed)
    columns = {column: np.full(len(checkpoints), np.nan) for column in horizons}
    model = testbed.module(checkpoints[0])
    for row, checkpoint in enumerate(checkpoints):
        vector_to_parameters(torch.tensor(checkpoint), model.parameters())
        for column, steps in horizons.items():
            try:
                columns[column][row] = call(model, inputs, labels, NamedLoss(testbed.loss), steps=steps)
            except MetricFailure as failure:
                failures.append(str(failure))
        progress(name, row + 1, len(checkpoints))
    return MetricValues(columns, seconds, failures[0] if failures else None)
