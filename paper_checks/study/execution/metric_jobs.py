"""Running a user's metric on a folder's stored checkpoints."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from trainability.numerics.arguments import Progress, silent
from trainability.numerics.training.any_model.states import in_state
from trainability.numerics.training.continual import Checkpoints

from ...user_metric import MetricFailure, evaluate_metric
from ..scheduling.job_runner import JobRunner
from ..scheduling.schedule import Job
from ..scheduling.time_left import Cost
from ..scheduling.workers import Work
from ..storage.folder import Folder, Place, places
from ..storage.metric_values import MetricValues, read_values, write_values
from ..storage.parts import is_whole
from ..user_code.metrics import UserMetric
from ..user_code.shipping import unpacked
from .setup import Setup

_Cargo = tuple[UserMetric, Setup]
_SPOT_CHECK_TOLERANCE = 1e-6
_UNKNOWN_COST = Cost("metric", 1.0)
"""The first job to finish puts this right."""


@dataclass(frozen=True)
class MetricWork:
    folder: Folder
    setup: Setup
    metric: UserMetric

    def run(self, runner: JobRunner) -> None:
        """Stored values stay only if the metric's code is the same and it still gives the same numbers."""
        code = [self.metric.function, *self.setup.user_code()]
        if (stored := self._stored()) and not self._still_holds(stored, partial(runner.call, code=code)):
            shutil.rmtree(self.folder.metrics / self.metric.name)
        runner.run(self.metric.name, self._missing_jobs, (self.metric, self.setup), code, timed=False)

    def _file(self, place: Place) -> Path:
        return self.folder.metric_file(self.metric.name, place)

    def _stored(self) -> list[Place]:
        return [place for place in places(self.setup.settings) if is_whole(self._file(place))]

    def _missing_jobs(self, sent: _Cargo | bytes) -> list[Job]:
        def job(place: Place) -> Job:
            save = partial(write_values, self._file(place), self.metric.fingerprint)
            return Job(_UNKNOWN_COST, partial(self._prepare, sent, place), save)

        return [job(place) for place in sorted(set(places(self.setup.settings)) - set(self._stored()))]

    def _prepare(self, sent: _Cargo | bytes, place: Place, progress: Progress, rows: Sequence[int] = ()) -> Work:
        stored = self.folder.read_run(place.remedy, place.run).checkpoints
        return partial(_evaluate, sent, place, stored.take(rows or range(len(stored))), progress)

    def _still_holds(self, stored: list[Place], call: Callable[[Work], MetricValues]) -> bool:
        if {read_values(self._file(place)).fingerprint for place in stored} != {self.metric.fingerprint}:
            return False
        # No fingerprint sees a data file that the metric reads, or a library that was upgraded.
        old, count = read_values(self._file(stored[-1])).columns, self.setup.settings.checkpoint_count
        rows = sorted({0, count // 2, count - 1})
        new = call(self._prepare((self.metric, self.setup), stored[-1], silent, rows)).columns
        return all(np.allclose(new[name], old[name][rows], _SPOT_CHECK_TOLERANCE, 0, equal_nan=True) for name in new)


def _evaluate(sent: _Cargo | bytes, place: Place, checkpoints: Checkpoints, progress: Progress) -> MetricValues:
    """The metric on each checkpoint. A call that fails leaves NaN, and its message."""
    payload: _Cargo = unpacked(sent)
    (name, metric, horizons), setup = (payload[0].name, payload[0].function, payload[0].horizons), payload[1]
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
    # Every checkpoint gets the same seed, so that the metric's own noise cancels in comparisons.
    seed = int(np.random.SeedSequence([settings.seed, place.run, place.task]).generate_state(1)[0])
    offered: dict[str, Any] = {
        "batch_size": settings.batch_size,
        "lr": settings.lr,
        "run": place.run,
        "index": place.task,
    }
    offered |= {"seed": seed, "private_generators": not setup.seeds_global_generators}
    columns = {column: np.full(len(checkpoints), np.nan) for column in horizons}
    case = setup.metric_case(place.run, place.task, checkpoints[0])
    for row, checkpoint in enumerate(checkpoints):
        in_state(case.model, checkpoint.model)
        for column, steps in horizons.items():
            try:
                columns[column][row] = evaluate_metric(timed, *case, steps=steps, **offered)
            except MetricFailure as failure:
                failures.append(str(failure))
        progress(name, row + 1, len(checkpoints))
    return MetricValues(columns, seconds, failures[0] if failures else None)
