"""Where jobs run: in this process, in worker processes, or on a Dask cluster.

A job only returns its result. The calling process alone writes files, so workers need no shared disk.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from threadpoolctl import ThreadpoolController, threadpool_limits

from .worker_process import WorkerProcess

Work = Callable[[], Any]
CONNECT_SECONDS = 10
HOW_TO_RESUME = "Finished work is saved: run the same command to resume"


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Work], Future]
    count: Callable[[], int]
    """How many jobs can run at once just now."""


def on_one_thread(work: Work) -> Any:
    """Threaded BLAS sums in an order that depends on its thread count, and that would change the numbers."""
    with threadpool_limits(1):
        return work()


def can_limit_threads() -> bool:
    """BLAS has one count of threads for the whole process, which is ours to change only if no other thread runs."""
    libraries = ThreadpoolController().select(user_api="blas").info()
    return threading.active_count() == 1 or all(each["num_threads"] == 1 for each in libraries)


def here(work: Work) -> Any:
    """On one thread, as far as that leaves the user's other threads alone. OpenMP has a count for each."""
    with threadpool_limits(1, None if threading.active_count() == 1 else "openmp"):
        return work()


def _run_here(work: Work) -> Future:
    future: Future = Future()
    future.set_result(here(work))
    return future


THIS_PROCESS = Workers(_run_here, lambda: 1)


@contextmanager
def worker_processes(count: int) -> Iterator[Workers]:
    """The one way in which any command starts processes. They end with this one, however it ends."""
    idle: SimpleQueue[WorkerProcess] = SimpleQueue()

    def run(work: Work) -> Any:
        worker = idle.get()
        try:
            return worker.run(work)
        finally:
            idle.put(worker)

    # In reverse order: kill the workers, which frees the threads that wait on them, and then close the pipes.
    with ExitStack() as pipes, ThreadPoolExecutor(count) as threads, ExitStack() as processes:
        for _ in range(count):
            worker = WorkerProcess()
            processes.callback(worker.kill)
            pipes.callback(worker.close)
            idle.put(worker)
        yield Workers(lambda work: threads.submit(run, work), lambda: count)


def check_scheduler(address: str) -> None:
    try:
        from distributed.comm import get_address_host_port
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        get_address_host_port(address)
    except ValueError as error:
        raise ValueError(f"the scheduler's address must look like tcp://HOST:8786: {error}") from None


@contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    import dask
    from distributed import Client, KilledWorker

    # Each job carries its own checkpoints, so that losing a worker loses nothing that cannot be sent again.
    large_jobs = dask.config.set({"distributed.admin.large-graph-warning-threshold": "100GB"})
    with large_jobs, Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client:
        submit = partial(client.get_executor(pure=False).submit, on_one_thread)
        try:
            yield Workers(submit, lambda: _threads_of(client))
        except KilledWorker as error:
            cause = "every worker that took one of the jobs died, perhaps for lack of memory"
            raise ChildProcessError(f"{cause}. {HOW_TO_RESUME}") from error


def _threads_of(client: Any) -> int:
    if client.status != "running":
        raise ConnectionError(f"the scheduler went away. {HOW_TO_RESUME}")
    return sum(client.nthreads().values())
