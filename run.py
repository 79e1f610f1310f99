"""Run the project from a fresh clone, in an environment of its own with the tested versions.

python3 run.py verify     any `trainability` command
python3 run.py test       the tests; further arguments go to pytest
python3 run.py lint       ruff, mypy and the import rules
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PARALLEL = ("--numprocesses", "logical", "--maxprocesses", "4", "--dist", "loadfile")
LINT = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def install(extras: str) -> None:
    """Once for each state of the pins. An install that was cut short leaves no stamp, and so is run again."""
    pins = ROOT / "constraints.txt"
    state = hashlib.sha256(pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{state}{extras}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT}; this takes a few minutes, once.", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--constraint", pins, "--editable", f".{extras}"]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The install failed; pip says why above.")
    stamp.touch()


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("trainability needs Python 3.11 or newer.")
    if arguments[:1] == ["test"]:
        install("[test]")
        # The workers already fill the cores, and threads of their own would only spin waiting for one another.
        variables = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | dict(os.environ)
        return subprocess.call(
            [PROGRAMS / "python", "-m", "pytest", *PARALLEL, *arguments[1:]], cwd=ROOT, env=variables
        )
    if arguments == ["lint"]:
        install("[lint,test]")
        return max(abs(subprocess.call([PROGRAMS / name, *options], cwd=ROOT)) for name, *options in LINT)
    install("")
    return subprocess.call([PROGRAMS / "trainability", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
