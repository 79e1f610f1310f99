"""The working tree against a commit, in one run: the time of each case, and how far their numbers differ.

    python benchmarks/compare.py COMMIT [WORD ...] [--rounds 3] [--cpu]     only the cases whose names hold a word

The cases are in `compare_cases.py`, and use public names alone. Each tree has a process of its own. They take turns,
so that a busy moment slows both alike, and the best round counts. A first round is not timed, since it may compile
the engine. COMMIT may also be the folder of another checkout.
"""

import json
import os
import subprocess
import sys
import tarfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent


def checked_out(commit: str, scratch: Path) -> Path:
    if Path(commit, "trainability").is_dir():
        return Path(commit).resolve()
    archive = subprocess.run(["git", "archive", commit], cwd=HERE.parent, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(scratch / "tree", filter="data")
    return scratch / "tree"


def start(tree: Path, scratch: Path) -> subprocess.Popen[str]:
    """A process that imports the package from this tree, and runs each case that it is sent."""
    path = os.pathsep.join(filter(None, [str(tree / "build_support" / "editable"), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, HERE / "compare_cases.py"],
        cwd=scratch,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(process: subprocess.Popen[str], case: str | None = None) -> Any:
    if case:
        print(case, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"{case or 'the start'} failed"))


def difference(old: list[float], new: list[float]) -> str:
    """The largest difference of two lists of numbers, each relative to the larger of the two."""
    if len(old) != len(new) or not np.array_equal(np.isfinite(old), np.isfinite(new)):
        return "other values are measured"
    first, second = np.array([old, new])[:, np.isfinite(old)]
    relative = abs(first - second) / np.maximum(np.maximum(abs(first), abs(second)), 1e-300)
    return f"{relative.max():.0e}" if relative.any() else "equal" if old else ""


def print_table(options: Namespace, processes: list[subprocess.Popen[str]]) -> None:
    cases, _ = map(ask, processes)
    print(f"| | {options.commit} | working tree | ratio | numbers |\n| --- | --- | --- | --- | --- |")
    for case in cases:
        if not options.words or any(word in case for word in options.words):
            _, *rounds = ([ask(each, case) for each in processes] for _ in range(options.rounds + 1))
            old, new = np.min([[each["cpu" if options.cpu else "wall"] for each in pair] for pair in rounds], axis=0)
            numbers = difference(*(each["numbers"] for each in rounds[0]))
            print(f"| {case} | {old:.3g} s | {new:.3g} s | {new / old:.2f} | {numbers} |", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a busy machine")
    options = parser.parse_intermixed_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        trees = checked_out(options.commit, scratch), HERE.parent
        print_table(options, [stack.enter_context(start(tree, scratch)) for tree in trees])
