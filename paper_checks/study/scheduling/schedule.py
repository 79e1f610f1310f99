"""Keeping the workers busy, saving each result as it comes, and telling how far the work is."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from trainability.numerics.arguments import Progress, silent

from .time_left import Cost, RunningJob, TimeLeft
from .workers import HOW_TO_RESUME, THIS_PROCESS, Work, Workers

_REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    cost: Cost
    prepare: Callable[[Progress], Work]
    """Reads the job's input only when its turn comes, so that memory holds few checkpoints at a time."""
    save: Callable[[Any], None]
    then: Sequence["Job"] = ()
    """The jobs that need this one's result."""


def with_followers(jobs: Sequence[Job]) -> Iterator[Job]:
    for job in jobs:
        yield job
        yield from with_followers(job.then)


def total_seconds(jobs: Sequence[Job]) -> float:
    return sum(job.cost.seconds for job in with_followers(jobs))


def run_jobs(jobs: Sequence[Job], workers: Workers, label: str, progress: Progress) -> None:
    if not jobs:
        return
    total = total_seconds(jobs)
    progress(label, 0, total)
    try:
        _Dispatcher(jobs, workers, label, lambda state, share: progress(state, total * share, total)).run()
    except (BrokenExecutor, CancelledError) as error:
        cause = f"a worker or the scheduler died ({type(error).__name__}), perhaps for lack of memory"
        raise ChildProcessError(f"{cause}. {HOW_TO_RESUME}") from error


class _Dispatcher:
    def __init__(self, jobs: Sequence[Job], workers: Workers, label: str, report: Callable[[str, float], None]) -> None:
        self._workers, self._label, self._report = workers, label, report
        self._time_left = TimeLeft(job.cost for job in with_followers(jobs))
        self._waiting = deque(jobs)
        self._running: dict[Future, tuple[Job, float]] = {}

    def run(self) -> None:
        while self._waiting or self._running:
            count = self._workers.count()
            while self._waiting and len(self._running) < max(count, 1):
                self._start(self._waiting.popleft())
            if not count:  # Waiting for a worker says nothing of how long a job takes.
                self._running = {future: (job, perf_counter()) for future, (job, _) in self._running.items()}
            for future in wait(self._running, _REPORT_SECONDS, FIRST_COMPLETED).done:
                self._finish(future)
            self._report(self._label if count else "waiting for a worker", self._share_done())

    def _start(self, job: Job) -> None:
        since = perf_counter()

        def relay(label: str, done: float, total: float) -> None:
            self._report(
                self._label, self._time_left.share_done([RunningJob(job.cost, perf_counter() - since, done / total)])
            )

        # A job in this process holds up the loop, so it must tell of its progress itself.
        work = job.prepare(relay if self._workers is THIS_PROCESS else silent)
        self._running[self._workers.submit(work)] = job, since

    def _finish(self, future: Future) -> None:
        job, since = self._running.pop(future)
        job.save(future.result())
        self._waiting.extend(job.then)
        self._time_left.finish(job.cost, perf_counter() - since)

    def _share_done(self) -> float:
        if not self._waiting and not self._running:
            return 1
        return self._time_left.share_done(
            RunningJob(job.cost, perf_counter() - since) for job, since in self._running.values()
        )


def duration(jobs: Sequence[Job], workers: int) -> float:
    """Roughly how many seconds the jobs take: their share of the workers, or their longest chain."""

    def chain(job: Job) -> float:
        return job.cost.seconds + max(map(chain, job.then), default=0)

    return max([total_seconds(jobs) / workers, *map(chain, jobs)])
