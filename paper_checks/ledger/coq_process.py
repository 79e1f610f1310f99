"""A script that runs coqc on one file, and stops it when time is up or when its own input is closed.

The system closes that input however the caller ends, so not even a killed caller leaves coqc or its by-products behind.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread


def _stop_with_caller(process: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    process.kill()


if __name__ == "__main__":
    _, coqc, source, seconds = sys.argv
    with TemporaryDirectory() as scratch:
        coq = subprocess.Popen([coqc, Path(shutil.copy(source, scratch)).name], cwd=scratch)
        try:
            Thread(target=_stop_with_caller, args=[coq], daemon=True).start()
            sys.exit(coq.wait(float(seconds)))
        except subprocess.TimeoutExpired:
            sys.exit(f"It was stopped after {seconds} s.")
        finally:
            coq.kill()
            coq.wait()
