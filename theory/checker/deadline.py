"""A time limit for one thread's work. It can only end a check, never pass one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
_END: ContextVar[float | None] = ContextVar("end", default=None)


class OutOfTime(Exception):
    """The time limit has passed."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Inside another limit, the earlier end holds."""
    end, outer = monotonic() + seconds, _END.get()
    token = _END.set(end if outer is None else min(end, outer))
    try:
        yield
    finally:
        _END.reset(token)


def seconds_left() -> float | None:
    """None if there is no limit. Raises `OutOfTime` once it has passed."""
    if (end := _END.get()) is None:
        return None
    if (left := end - monotonic()) <= 0:
        raise OutOfTime
    return left


def in_time(items: Iterable[Item]) -> Iterator[Item]:
    """The items, with a look at the clock before each."""
    for item in items:
        seconds_left()
        yield item
