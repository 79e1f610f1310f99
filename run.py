"""Run the project from a fresh clone, in an environment of its own with the tested versions.

python3 run.py verify          any `trainability` command
python3 run.py test            the tests; further arguments go to pytest
python3 run.py lint            ruff, mypy, and the rules on imports and private names
python3 run.py --cpu verify    on Linux, install torch without CUDA; later calls keep it
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
SUBPACKAGES = ("theory", "constructions", "numerics", "paper_checks")
PARALLEL = ("--numprocesses", "logical", "--maxprocesses", "4", "--dist", "loadfile")
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.split(".") if part.isdecimal())


def pins() -> list[str]:
    """The tested versions, but for one that has no build for this machine: pip then takes the newest that has."""
    lacking = None
    if sys.platform == "darwin":
        if platform.machine() != "arm64":
            sys.exit("trainability needs torch 2.6 or newer, which has no build for Intel Macs or an Intel Python.")
        lacking = "torch" if version(platform.mac_ver()[0]) < (14,) else None
    elif platform.machine() == "aarch64" and version(platform.libc_ver()[1]) < (2, 38):
        lacking = "z3-solver"
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line.partition("==")[0] != lacking]


def download_notice(cpu: bool) -> str:
    if any(ENVIRONMENT.glob("lib/*/site-packages/torch")) or (ENVIRONMENT / "Lib/site-packages/torch").exists():
        return f"Bringing {ENVIRONMENT} up to date."
    if sys.platform == "linux" and not cpu:
        return (
            f"Installing into {ENVIRONMENT}, once. This downloads up to 2.9 GB, of which 2.2 GB is CUDA for torch.\n"
            "Without a GPU, press Ctrl-C and put --cpu first, as in `python3 run.py --cpu verify`: that is 0.4 GB."
        )
    return f"Installing into {ENVIRONMENT}, once. This downloads about {0.4 if sys.platform == 'linux' else 0.3} GB."


def install(extras: str, cpu: bool) -> None:
    """Once for each state of the pins. An install that was cut short leaves no stamp, and so is run again."""
    wanted = "\n".join(pins())
    state = hashlib.sha256(wanted.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{state}{extras}"
    if stamp.exists():
        return
    print(download_notice(cpu), file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    (ENVIRONMENT / "pins.txt").write_text(wanted, encoding="utf-8")
    if cpu and sys.platform == "linux":
        pip_install("--no-deps", "--index-url", TORCH_CPU_INDEX, "torch")
    pip_install("--prefer-binary", "--editable", f".{extras}")
    stamp.touch()


def pip_install(*arguments: str) -> None:
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--constraint", ENVIRONMENT / "pins.txt"]
    if subprocess.call([*pip, *arguments], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The install failed; pip says why above.")


def lint() -> int:
    """mypy and import-linter read a copy that is laid out as the wheel is, since a checkout may have no links."""
    copy = ENVIRONMENT / "linted" / "trainability"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(ROOT / "trainability", copy, ignore=shutil.ignore_patterns("__pycache__", *SUBPACKAGES))
    for name in SUBPACKAGES:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy.parent)
    checks = [
        (ROOT, "ruff", "check"),
        (ROOT, "ruff", "format", "--check"),
        (ROOT, "python", "build_support/private_names.py"),
        (copy.parent, "mypy"),
        (copy.parent, "lint-imports"),
    ]
    return max(abs(subprocess.call([PROGRAMS / name, *options], cwd=folder)) for folder, name, *options in checks)


def become(*command: str | Path, **variables: str) -> int:
    """Run the command in this process's place, where the system can, so that killing this one ends it too."""
    environment = variables | dict(os.environ)
    if os.name != "nt":
        os.execve(command[0], command, environment)
    return subprocess.call(command, env=environment)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("trainability needs Python 3.11 or newer.")
    cpu = arguments[:1] == ["--cpu"]
    arguments = arguments[1:] if cpu else arguments
    if arguments[:1] == ["test"]:
        install("[test]", cpu)
        os.chdir(ROOT)
        # The workers already fill the cores, and threads of their own would only spin waiting for one another.
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return become(PROGRAMS / "python", "-m", "pytest", *PARALLEL, *arguments[1:], **one_thread)
    if arguments == ["lint"]:
        install("[lint,test]", cpu)
        return lint()
    install("", cpu)
    return become(PROGRAMS / "trainability", *arguments)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
