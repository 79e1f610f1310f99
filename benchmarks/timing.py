"""The stopwatches of the benchmarks: for a call, and for a whole process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

Work = Callable[[], object]
TRAINABILITY = ("-m", "trainability")


class Usage(NamedTuple):
    seconds: float
    """On the wall clock, start-up included."""
    megabytes: float
    """The peak of the largest process. Linux starts it at the caller's own size, so call before importing torch."""


def cpu_seconds(work: Work, repeats: int = 1) -> float:
    """The best of so many calls."""
    return min(_timed(work, time.process_time) for _ in range(repeats))


def wall_seconds(work: Work, repeats: int = 1) -> float:
    return min(_timed(work, time.perf_counter) for _ in range(repeats))


def _timed(work: Work, clock: Callable[[], float]) -> float:
    """Unlike `timeit`, this leaves the garbage collector on, as users have it."""
    started = clock()
    work()
    return clock() - started


def run_python(*arguments: str, cwd: str | None = None, may_fall: bool = False, **environment: str) -> Usage:
    """Run `python ARGUMENTS` silently. `may_fall` accepts the status 1, which a falsified metric ends with."""
    started, command = time.perf_counter(), [sys.executable, *arguments]
    process = subprocess.Popen(
        command, cwd=cwd, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in ((0, 1) if may_fall else (0,)):
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(time.perf_counter() - started, usage.ru_maxrss / 1024)
