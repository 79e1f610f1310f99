"""However a command ends, it leaves no process, and its status is 1 only if a claim fell."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from trainability.paper_checks.ledger.claims import CLAIMS

pytestmark = pytest.mark.skipif(os.name == "nt", reason="POSIX signals and pipes")
COMMAND = [sys.executable, "-m", "trainability"]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("ending", "status"), [("SIGTERM", -15), ("SIGKILL", -9), ("SIGINT", 130)])
def test_a_signal_to_verify_ends_its_worker_too(ending, status):
    def allow_ctrl_c():  # A shell ignores it in whatever it starts in the background.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with psutil.Popen([*COMMAND, "verify"], stdout=subprocess.PIPE, preexec_fn=allow_ctrl_c) as process:
        wait_until(lambda: any(child.cpu_times().user > 0.3 for child in process.children()))
        children = process.children(recursive=True)
        process.send_signal(getattr(signal, ending))
        assert process.communicate(timeout=60)[0] == b""
        assert process.returncode == status
    wait_until(lambda: not any(map(is_alive, children)))


def test_ctrl_c_has_its_status_in_generated_code_too(tmp_path):
    """Defining a dataclass or a named tuple runs such code, so any import may."""
    (tmp_path / "mine.py").write_text("exec('raise KeyboardInterrupt')")
    assert subprocess.call([*COMMAND, "verify", "mine.py:answer"], cwd=tmp_path) == 130


@pytest.mark.parametrize(
    "arguments", [["--help"], ["verify", "zero-head-entk"], ["verify", "zero-head-entk", "--json"]]
)
def test_a_pipe_that_nobody_reads_ends_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *arguments], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("claim", "status"), [("zero-head-entk", 0), ("no-such-claim", 2)])
def test_streams_that_were_closed_beforehand_leave_the_status_as_it_is(claim, status):
    done = subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, "verify", claim, "--json"], check=False)
    assert done.returncode == status


@pytest.mark.parametrize("error", [RuntimeError("a fault"), MemoryError(), SystemExit(1), SystemExit("a message")])
def test_an_unexpected_error_has_a_status_of_its_own(run_here, monkeypatch, error):
    def fail():
        raise error

    monkeypatch.setitem(CLAIMS, "strength-ceiling", replace(CLAIMS["strength-ceiling"], support=fail))
    status, printed, errors = run_here("verify", "strength-ceiling")
    assert (status, printed) == (3, "")
    assert "Traceback" in errors and type(error).__name__ in errors
