"""How long work reports its progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

QUIET_SECONDS = 2

Progress = Callable[[str, float, float], None]
"""Called with a label, the work done so far in this call, and all the work of this call, in any one unit."""


def silent(label: str, done: float, total: float) -> None:
    """The progress callback that shows nothing."""


@contextmanager
def shown(progress: Progress | None) -> Iterator[Progress]:
    """The caller's own callback. Without one, a line on stderr where a person is watching and the work is long."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if progress is not None or not watched:
        yield progress or silent
        return
    started, line = monotonic(), ""
    due = started + QUIET_SECONDS

    def show(label: str, done: float, total: float) -> None:
        nonlocal due, line
        if done and (now := monotonic()) >= due:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            due, line = now + 0.5, f"{label}: {done / total:.0%}, {left} left".ljust(len(line))
            sys.stderr.write(f"\r{line}")
            sys.stderr.flush()

    try:
        yield show
    finally:
        if line:
            sys.stderr.write(f"\r{' ' * len(line)}\r")
