"""The workers that a call may use, and what happens when the user's code cannot reach them."""

import math
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from multiprocessing import current_process
from typing import Any

from joblib import cpu_count

from trainability.numerics.arguments import Progress, whole_number

from ..user_code.fingerprint import Fingerprint
from ..user_code.shipping import NotPortable, pack, unpacked
from .schedule import Job, duration, run_jobs, with_followers
from .workers import THIS_PROCESS, Work, can_limit_threads, check_scheduler, dask_workers, here, worker_processes

TUNING, MAIN = "tuning", "training and measuring"
_VERBS = {TUNING: "tune", MAIN: "train and measure"}
_WORKER_START_SECONDS = 2


@dataclass(frozen=True)
class JobRunner:
    """Runs a study's jobs in this process, in workers or on a cluster."""

    workers: int | None
    scheduler: str | None
    device: str
    progress: Progress
    announce: Callable[[str], None] | None
    seeds_global_generators: bool = False
    """Whether the work seeds the global random generators, which all the threads of a process share."""

    def __post_init__(self) -> None:
        if self.scheduler and self.workers is not None:
            raise ValueError("give workers or scheduler, not both: a cluster brings its own workers")
        if self.scheduler:
            check_scheduler(self.scheduler)
        elif self.device != "cpu":
            from trainability.numerics.torch_compat import usable_device

            usable_device(self.device)
        if self.workers is not None:
            whole_number("workers", self.workers, most=1024)

    def run(self, label: str, missing: Callable[[Any], list[Job]], payload: Any, code: Any, *, timed: bool) -> None:
        """Do the `missing` jobs, which are given the `payload` or the bytes in which it travels.

        `code` is whatever of it is the user's, and `timed` says that the jobs' costs are estimates in seconds.
        """
        if not (jobs := missing(payload)):
            return None
        count = self._count(jobs, timed=timed)
        # Our own work leaves the process if it cannot keep to one thread here without slowing the user's other threads.
        if count > 1 or self.scheduler or self._shares_generators() or not (code or can_limit_threads()):
            try:
                sent = _packed(payload, code)
                with dask_workers(self.scheduler) if self.scheduler else worker_processes(count) as team:
                    self._announce(label, jobs, max(team.count(), 1), timed=timed)
                    return run_jobs(missing(sent), team, label, self.progress)
            except NotPortable as reason:
                if self.scheduler:
                    warnings.warn(f"your code cannot go to the cluster ({reason}), so {label} runs here", stacklevel=4)
                self._warn_other_threads(reason)
                jobs = missing(payload)
        self._announce(label, jobs, 1, timed=timed)
        return run_jobs(jobs, THIS_PROCESS, label, self.progress)

    def call(self, work: Work, code: Any) -> Any:
        """One short piece of work with the user's `code`: here, unless that would disturb another thread."""
        if self._shares_generators():
            try:
                sent = _packed(work, code)
                with worker_processes(1) as team:
                    return team.submit(partial(_call, sent)).result()
            except NotPortable as reason:
                self._warn_other_threads(reason)
        return here(work)

    def _shares_generators(self) -> bool:
        """With `workers=1`, the threads of a notebook or a debugger are no reason to leave this process."""
        return self.seeds_global_generators and (
            _is_users_thread_running() if self.workers == 1 else threading.active_count() > 1
        )

    def _warn_other_threads(self, reason: NotPortable) -> None:
        if self.seeds_global_generators and _is_users_thread_running():
            warnings.warn(
                f"your code cannot go to a worker ({reason}), so it runs here with the global random generators "
                "seeded. Your other threads must not draw from them meanwhile",
                stacklevel=2,
            )

    def _count(self, jobs: list[Job], *, timed: bool) -> int:
        """Unless the user says, as many workers as would each get enough work to repay their start."""
        most = len(list(with_followers(jobs)))
        if self.workers is not None:
            return min(self.workers, most)
        # A daemon, such as a worker of the caller's own pool, shares the cores with others.
        cores = cpu_count() if self.device == "cpu" and not current_process().daemon else 1
        return min(cores, most, math.ceil(duration(jobs, 1) / _WORKER_START_SECONDS) if timed else most)

    def _announce(self, label: str, jobs: list[Job], cores: int, *, timed: bool) -> None:
        if self.announce and timed:
            time, what = timedelta(seconds=math.ceil(duration(jobs, cores))), _VERBS[label]
            self.announce(f"Estimated time to {what} on {cores} CPU core{'s' * (cores > 1)}: {time}")


def _is_users_thread_running() -> bool:
    """Whether another thread is inside a function that is not a library's."""
    # This imports torch, which the benchmarks do without.
    from trainability.numerics.backend.model.copying.references import is_library_module

    stacks = [each for thread, each in sys._current_frames().items() if thread != threading.get_ident()]
    return not all(is_library_module(frame.f_globals) for each in stacks for frame, _ in traceback.walk_stack(each))


def _packed(value: Any, code: Any) -> bytes:
    if (sent := pack(value, Fingerprint(code).modules)) is None:
        raise NotPortable("it cannot be pickled")
    return sent


def _call(sent: bytes) -> Any:
    work: Work = unpacked(sent)
    return work()
