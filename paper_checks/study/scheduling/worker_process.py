"""One worker process, which runs the jobs that come down its standard input and exits when that closes.

The system closes it however the parent dies. The pools of multiprocessing and loky would do too, but they leave helper
processes in the caller's session, and multiprocessing imports the caller's script again.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, cast

import cloudpickle

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Ctrl-C is left to the parent.
_PROGRAM = f"""import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]
from {__name__} import serve; serve()"""
_READY = b"trainability's worker is ready\n"


class WorkerProcess:
    def __init__(self) -> None:
        command = [sys.executable, "-P", *["-B"] * sys.dont_write_bytecode, "-c", _PROGRAM, *map(str, sys.path)]
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._jobs, self._replies = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._ready = False

    def run(self, work: Callable[[], Any]) -> Any:
        job = cloudpickle.dumps(work)
        try:
            # Python's start-up may print before the worker can redirect it.
            self._ready = self._ready or any(line.endswith(_READY) for line in self._replies)
            _send(self._jobs, job)
            reply = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise BrokenExecutor("the worker died") from error
        result, failure = pickle.loads(reply)
        if failure is not None:
            raise failure
        return result

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self._replies.close()
        with suppress(OSError):  # A job may be half sent.
            self._jobs.close()


def serve() -> None:
    """The worker's side. What a user's metric prints goes to stderr, and it reads an empty stdin."""
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: SimpleQueue[bytes] = SimpleQueue()

    def receive() -> None:
        try:
            while True:
                jobs.put(pickle.load(incoming))
        finally:
            os._exit(1)

    Thread(target=receive, daemon=True).start()
    with suppress(BrokenPipeError):
        os.write(replies.fileno(), _READY)
        while True:
            _send(replies, _reply(jobs.get()))
    os._exit(1)


def _reply(job: bytes) -> bytes:
    try:
        return cloudpickle.dumps((pickle.loads(job)(), None))
    except BaseException as failure:
        failure.add_note(f"In a worker:\n{traceback.format_exc()}")
        return cloudpickle.dumps((None, failure))
    finally:
        sys.stdout.flush()


def _send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
