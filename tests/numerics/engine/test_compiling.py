import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from trainability.numerics.engine import compiling

KERNELS = """
from compiling import kernel
from constants import FACTOR

@kernel
def scale(x):
    return FACTOR * x

print(scale(1), sum(scale.stats.cache_hits.values()))
"""


@pytest.fixture
def folder(tmp_path):
    """A small package of kernels, which is quick to compile."""
    (tmp_path / "activations.py").touch()
    (tmp_path / "perceptrons.py").touch()
    (engine := tmp_path / "engine").mkdir()
    shutil.copy(compiling.__file__, engine)
    (engine / "kernels.py").write_text(KERNELS)
    (engine / "constants.py").write_text("FACTOR = 2")
    return engine


def start(folder, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")} | variables
    return subprocess.Popen([sys.executable, "-B", Path(folder, "kernels.py")], env=environment, stdout=subprocess.PIPE)


def report(process):
    """The kernel's result, and the number of cache hits."""
    return process.communicate()[0].decode().strip()


def test_the_cache_is_shared_survives_damage_and_follows_every_source(folder):
    assert [report(process).split()[0] for process in [start(folder), start(folder)]] == ["2", "2"]
    assert report(start(folder)) == "2 1"
    for file in folder.glob("__pycache__/*.nb?"):
        file.write_bytes(file.read_bytes()[:30])
    assert report(start(folder)) == "2 0"
    assert report(start(folder)) == "2 1"
    (folder / "constants.py").write_text("FACTOR = 3")
    assert report(start(folder)) == "3 0"
    (folder.parent / "activations.py").write_text("# A new row.")
    assert report(start(folder)) == "3 0"


def test_kernels_run_with_nowhere_to_write(folder):
    """A file in a folder's place stops even root."""
    blocked = folder / "__pycache__"
    blocked.touch()
    assert report(start(folder, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))) == "2 0"
