"""The arguments that the public functions share: checks of the scalar ones, and the `progress` callback."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from difflib import get_close_matches
from numbers import Integral, Real
from time import monotonic
from typing import Any


def whole_number(name: str, value: Any, *, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, got {int(value):,}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return float(value)


def horizons(steps: int | Iterable[int]) -> tuple[int, ...]:
    """The distinct step counts, in increasing order."""
    counts = {whole_number("steps", k) for k in (steps if isinstance(steps, Iterable) else [steps])}
    if not counts:
        raise ValueError("steps is empty: give at least one number of steps")
    return tuple(sorted(counts))


def one_of(kind: str, value: Any, known: Collection[str]) -> str:
    if isinstance(value, str) and value in known:
        return value
    close = get_close_matches(str(value), known, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    raise ValueError(f"unknown {kind} {value!r}; {hint}choose from {', '.join(known)}")


QUIET_SECONDS = 2

Progress = Callable[[str, float, float], None]
"""Called with a label, the work done so far in this call, and all the work of this call, in any one unit."""


def silent(label: str, done: float, total: float) -> None:
    """The progress callback that shows nothing."""


def progress_text() -> Callable[[str, float, float], str]:
    """A function that puts progress into words, with the time left. Its clock starts again whenever nothing is done."""
    started = monotonic()

    def describe(label: str, done: float, total: float) -> str:
        nonlocal started
        if not done:
            started = monotonic()
            return f"{label}: 0%"
        left = timedelta(seconds=round((monotonic() - started) * (total - done) / done))
        return f"{label}: {done / total:.0%}, {left} left"

    return describe


@contextmanager
def shown(progress: Progress | None) -> Iterator[Progress]:
    """The caller's own callback. Without one, a line on stderr where a person is watching and the work is long."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if progress is not None or not watched:
        yield progress or silent
        return
    line, due, describe = "", monotonic() + QUIET_SECONDS, progress_text()

    def show(label: str, done: float, total: float) -> None:
        nonlocal due, line
        if done and monotonic() >= due:
            due, line = monotonic() + 0.5, describe(label, done, total).ljust(len(line))
            sys.stderr.write(f"\r{line}")
            sys.stderr.flush()

    try:
        yield show
    finally:
        if line:
            sys.stderr.write(f"\r{' ' * len(line)}\r")
