"""Running a study's jobs in this process, in worker processes or on a Dask cluster, and telling how far they are.

A job only returns its result. The calling process alone writes files, so workers need no shared disk. The user's code
is sent with the values that it reads. If it cannot be pickled, or loaded there, it runs in the calling process. All
threads share BLAS and the global generators, so beside a thread of the user's even one worker is a process apart.
"""

import math
import os
import pickle
import re
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from multiprocessing import current_process
from queue import SimpleQueue
from typing import IO, Any

import cloudpickle
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from trainability.numerics.arguments import Progress, silent, whole_number

from .fingerprint import users_modules

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
"""Threaded BLAS sums in an order that depends on its thread count, and that would change the numbers."""
_DIED = "a worker or the scheduler died, perhaps for lack of memory. Finished work is saved: run the same command again"
_WORKER_START_SECONDS = 2
_SERVICES = re.compile(r"(ipykernel|IPython|debugpy|pydevd|_pydevd?_bundle|rich|tqdm|tensorboard|torch)\b")
"""The packages whose threads only serve a notebook, a debugger, a progress bar, a log or a compiler."""
# Ctrl-C is left to the parent.
_WORKER_PROGRAM = f"""import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]
from {__name__} import serve; serve()"""
# Python's start-up may print before the worker can redirect it, so this line comes before each reply.
_REPLY_FOLLOWS = b"trainability's worker replies\n"

Work = Callable[[Any, Progress], Any]
"""Called with what all the jobs share, and with a progress callback."""


@dataclass(frozen=True, eq=False)
class Job:
    seconds: float
    """An estimate of its time, on one core."""
    prepare: Callable[[], Work]
    """Reads the job's input only when its turn comes, so that memory holds few checkpoints at a time."""
    save: Callable[[Any], None]
    after: "Job | None" = None
    """An earlier job of the list, whose result this one reads."""


class NotPortable(Exception):
    """The user's code cannot be pickled, or refers to something that a worker cannot import."""


@dataclass(frozen=True)
class Runner:
    """The workers that one call may use."""

    workers: int | None
    scheduler: str | None
    device: str
    progress: Progress = silent
    announce: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number("workers", self.workers, most=1024)
            if self.scheduler:
                raise ValueError("give workers or scheduler, not both: a cluster brings its own workers")
        if self.scheduler:
            _check_scheduler(self.scheduler)
        elif self.device != "cpu":
            from trainability.numerics.torch_compat import usable_device  # torch is slow to import.

            usable_device(self.device)

    def run(self, label: str, jobs: list[Job], shared: Any, code: list[Any], purpose: str = "") -> None:
        """Do the jobs, each of which is given `shared`. `code` is whatever of that is the user's.

        A `purpose`, such as "tune", says that the jobs' estimates are real seconds, which are then announced.
        """
        if not jobs:
            return
        queue = _Queue(jobs, label, self.progress)
        # A daemon, such as a worker of the caller's own pool, shares the cores with others.
        cores = cpu_count() if self.device == "cpu" and not current_process().daemon else 1
        # Each worker must get enough work to repay its start.
        useful = math.ceil(queue.seconds / _WORKER_START_SECONDS) if purpose else cores
        count = min(self.workers or min(cores, useful), len(queue.unfinished))

        def announce(cores: int) -> None:
            if self.announce and purpose:
                time = timedelta(seconds=math.ceil(max(queue.seconds / cores, *(job.seconds for job in jobs))))
                self.announce(f"Estimated time to {purpose} on {cores} CPU core{'s' * (cores > 1)}: {time}")

        busy = not all(each is threading.current_thread() or _is_service(each) for each in threading.enumerate())
        if count > 1 or self.scheduler or busy:
            try:
                sent = _packed(shared, code)
                with _dask_executor(self.scheduler) if self.scheduler else WorkerPool(count) as pool:
                    announce(pool.capacity() or 1)
                    queue.do_in(pool, sent)
                return
            except NotPortable as reason:
                if self.scheduler or busy:
                    warnings.warn(
                        f"your code cannot go to a worker ({reason}), so it runs in this process. Meanwhile BLAS has "
                        "one thread, and any other threads must not draw from the global random generators",
                        stacklevel=2,
                    )
        announce(1)
        queue.do_here(shared)

    def call(self, work: Work, shared: Any, code: list[Any]) -> Any:
        """The result of one short piece of work, done where a single job would be."""
        results: list[Any] = []
        self.run("checking", [Job(1, lambda: work, results.append)], shared, code)
        return results[0]


class _Queue:
    """The jobs that are not yet done. Progress is counted in their estimated seconds."""

    def __init__(self, jobs: list[Job], label: str, progress: Progress) -> None:
        self.unfinished, self._label, self._progress = dict.fromkeys(jobs), label, progress
        self.seconds, self._done = sum(job.seconds for job in self.unfinished), 0.0

    def do_here(self, shared: Any) -> None:
        def report(job: Job, label: str, done: float, total: float) -> None:
            self._progress(self._label, self._done + job.seconds * done / total, self.seconds)

        for job in [*self.unfinished]:
            report(job, "", 0, 1)
            with threadpool_limits(1):
                result = job.prepare()(shared, partial(report, job))
            self._finish(job, result)

    def do_in(self, pool: Any, sent: bytes) -> None:
        running: dict[Future, Job] = {}
        try:
            while self.unfinished:
                count = pool.capacity()
                self._progress(self._label if count else "waiting for a worker", self._done, self.seconds)
                ready = (job for job in self.unfinished if job.after not in self.unfinished)
                while len(running) < max(count, 1) and (job := next(ready, None)):
                    if job not in running.values():
                        running[pool.submit(partial(_in_worker, sent, job.prepare()))] = job
                for future in wait(running, 1, FIRST_COMPLETED).done:
                    self._finish(running.pop(future), future.result())
        except (BrokenExecutor, CancelledError) as error:
            raise ChildProcessError(_DIED) from error

    def _finish(self, job: Job, result: Any) -> None:
        job.save(result)
        del self.unfinished[job]
        self._done = self._done + job.seconds if self.unfinished else self.seconds
        self._progress(self._label, self._done, self.seconds)


def _is_service(thread: threading.Thread) -> bool:
    """Whether it is known not to compute or to draw random numbers. Any other thread may run the user's code."""
    module = getattr(getattr(thread, "_target", None) or thread, "__module__", None)
    return bool(_SERVICES.match(str(module))) or thread.name.startswith("Dask-Offload")


def _packed(shared: Any, code: list[Any]) -> bytes:
    """The user's modules travel as code, since a worker may be unable to import them, or failing that by name."""
    known = cloudpickle.list_registry_pickle_by_value()
    for by_value in ([module for module in users_modules(code) if module.__name__ not in known], []):
        # Pickling runs the user's own code, which may raise anything.
        with ExitStack() as registered, suppress(Exception):
            for module in by_value:
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(shared)
    raise NotPortable("it cannot be pickled")


def _in_worker(sent: bytes, work: Work) -> Any:
    """The bytes were packed by the calling process a moment ago; they never come from a file."""
    try:
        shared = pickle.loads(sent)
    except Exception as error:
        raise NotPortable(f"{type(error).__name__}: {error}") from error
    with threadpool_limits(1):
        return work(shared, silent)


class WorkerPool(ThreadPoolExecutor):
    """An executor whose threads each hand their work to a process. The processes end with this one, however it ends.

    The process pools of multiprocessing and loky leave their resource trackers running after a shutdown, and
    multiprocessing imports the caller's script again.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        command = [sys.executable, "-P", *["-B"] * sys.dont_write_bytecode, "-c", _WORKER_PROGRAM, *map(str, sys.path)]
        start = partial(subprocess.Popen, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._processes: list[Any] = [start(env=os.environ | ONE_THREAD) for _ in range(count)]
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)

    def capacity(self) -> int:
        return len(self._processes)

    def submit(self, work: Callable[[], Any]) -> Future:  # type: ignore[override]
        return super().submit(self._hand_over, cloudpickle.dumps(work))

    def __exit__(self, *_: object) -> None:
        """Killing the processes frees the threads that wait on them."""
        for process in self._processes:
            process.kill()
        self.shutdown()
        for process in self._processes:
            process.communicate()

    def _hand_over(self, work: bytes) -> Any:
        process = self._idle.get()
        try:
            _send(process.stdin, work)
            any(line.endswith(_REPLY_FOLLOWS) for line in process.stdout)
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise BrokenExecutor("the worker died") from error
        finally:
            self._idle.put(process)
        result, failure = pickle.loads(reply)
        if failure is not None:
            raise failure
        return result


def serve() -> None:
    """A worker's side. What the user's code prints goes to stderr, and it reads an empty stdin."""
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: SimpleQueue[bytes] = SimpleQueue()

    def watch_parent() -> None:
        """The system closes the pipe however the parent dies, and the worker then exits, even in mid-job."""
        try:
            while True:
                jobs.put(pickle.load(incoming))
        finally:
            os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            try:
                reply = cloudpickle.dumps((pickle.loads(jobs.get())(), None))
            except BaseException as failure:
                failure.add_note(f"In a worker:\n{traceback.format_exc()}")
                reply = cloudpickle.dumps((None, failure))
            sys.stdout.flush()
            replies.write(_REPLY_FOLLOWS)
            _send(replies, reply)
    os._exit(1)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _check_scheduler(address: str) -> None:
    try:
        from distributed.comm import get_address_host_port

        get_address_host_port(address)
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'dask[distributed]'") from None
    except ValueError as error:
        raise ValueError(f"the scheduler's address must look like tcp://HOST:8786: {error}") from None


@contextmanager
def _dask_executor(address: str) -> Iterator[Any]:
    """Dask's own executor, with the `capacity` that a `WorkerPool` has too."""
    import dask
    from distributed import Client, KilledWorker

    def capacity() -> int:
        if client.status != "running":
            raise ConnectionError(_DIED)
        return sum(client.nthreads().values())

    # Each job carries its own checkpoints, so that losing a worker loses nothing that cannot be sent again.
    large_jobs = dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"})
    with large_jobs, Client(address, timeout=10, set_as_default=False) as client:
        executor = client.get_executor(pure=False)
        executor.capacity = capacity
        try:
            yield executor
        except KilledWorker as error:
            raise ChildProcessError(_DIED) from error
