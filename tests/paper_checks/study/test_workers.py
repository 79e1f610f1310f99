"""Real processes: a script that is killed, and a Dask cluster on loopback that loses a worker."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import trainability as tr
from tests.paper_checks.study.tiny import TINY, outputs, stamps
from trainability.paper_checks.study.workers import WorkerPool

psutil = pytest.importorskip("psutil")
PATIENCE_SECONDS = 120


class Crash(tr.remedies.Remedy):
    on_engine = True

    def start(self, learner):
        os._exit(1)


CRASHING = TINY | {"remedies": Crash()}

# No main guard, on purpose. The script stops itself midway, so that the kill lands there on any machine.
SCRIPT = """
import os, pathlib, signal, sys
import trainability as tr

signal.signal(signal.SIGINT, signal.default_int_handler)

def stop_midway(label, done, total):
    if len(list(pathlib.Path(sys.argv[1]).glob("measurements/*.safetensors"))) >= 4:
        os.kill(os.getpid(), signal.SIGSTOP)

tr.bench("scr", out=sys.argv[1], workers=2, progress=stop_midway, **{settings})
"""


@contextmanager
def python(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)]) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_killed_script_takes_the_workers_along_and_resuming_gives_the_same_bytes(reference, tmp_path, ending):
    script, out = tmp_path / "script.py", tmp_path / "out"
    script.write_text(SCRIPT.format(settings=TINY))
    with python(script, out) as parent:
        watched = psutil.Process(parent.pid)
        wait_until(lambda: watched.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        children = watched.children(recursive=True)
        assert len(children) >= 2
        with pytest.raises(ValueError, match="another bench command"):
            tr.bench("scr", out=out, **TINY)
        parent.send_signal(getattr(signal, ending))
        parent.send_signal(signal.SIGCONT)
        assert parent.wait(PATIENCE_SECONDS) == -getattr(signal, ending)
    wait_until(lambda: all(map(has_ended, children)))
    assert 4 <= len(stamps(out, "measurements")) < 12
    tr.bench("scr", out=out, workers=1, figures=False, **TINY)
    assert outputs(out) == outputs(reference.folder)


@contextmanager
def cluster(folder, count):
    """The scheduler's address, and the workers' processes."""
    distributed = pytest.importorskip("distributed")
    card = folder / "scheduler.json"
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:
        stack.enter_context(python("-m", "dask", "scheduler", "--port", 0, "--scheduler-file", card, *loopback))
        worker = ("-m", "dask", "worker", "--scheduler-file", card, "--nthreads", 1, "--no-nanny", *loopback)
        workers = [stack.enter_context(python(*worker)) for _ in range(count)]
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(count, timeout=PATIENCE_SECONDS)
        yield address, workers


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(reference, tmp_path):
    out = tmp_path / "out"
    with cluster(tmp_path, 2) as (address, (victim, _)):

        def kill_midway(label, done, total):
            if len(stamps(out, "measurements")) >= 3:
                victim.kill()

        tr.bench("scr", out=out, scheduler=address, progress=kill_midway, figures=False, **TINY)
        assert victim.wait(PATIENCE_SECONDS) != 0
    assert outputs(out) == outputs(reference.folder)


def test_a_job_that_kills_every_worker_of_a_cluster_is_a_plain_error(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with cluster(tmp_path, 1) as (address, _), pytest.raises(ChildProcessError, match="run the same command"):
        tr.bench("scr", out=tmp_path / "out", scheduler=address, **CRASHING)


def test_no_process_or_thread_outlives_the_workers_even_in_the_middle_of_a_job():
    before = set(psutil.Process().children(recursive=True)), threading.active_count()
    with WorkerPool(2) as workers:
        workers.submit(partial(time.sleep, PATIENCE_SECONDS))
        assert workers.submit(lambda: print("chatter") or os.getpid()).result() != os.getpid()
        with pytest.raises(ZeroDivisionError):
            workers.submit(lambda: 1 / 0).result()
    assert set(psutil.Process().children(recursive=True)) <= before[0]
    assert threading.active_count() <= before[1]


def test_a_dead_local_worker_is_a_plain_error(tmp_path):
    with pytest.raises(ChildProcessError, match="run the same command"):
        tr.bench("scr", out=tmp_path, workers=2, **CRASHING)


def test_another_thread_keeps_its_blas_threads(reference, tmp_path):
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen, done = set(), threading.Event()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        other.submit(done.wait)
        try:
            before = counts()
            tr.bench("scr", out=tmp_path, workers=1, figures=False, progress=lambda *_: seen.update(counts()), **TINY)
        finally:
            done.set()
    assert seen == before
    assert outputs(tmp_path) == outputs(reference.folder)
