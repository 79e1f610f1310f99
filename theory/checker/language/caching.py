"""Caches that any thread may fill. The checker compares by identity, so two threads must end up with one object."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


def interned(build: Callable[..., Value]) -> Callable[..., Value]:
    """Like `functools.cache`, which lets two threads that miss at once each keep a result of their own."""
    built: dict[tuple[Any, ...], Value] = {}

    @lru_cache(maxsize=None, typed=True)
    def first_built(*arguments: Any) -> Value:
        return built.setdefault((*arguments, *map(type, arguments)), build(*arguments))

    return first_built


class remembered(Generic[Value]):
    """Like `functools.cached_property`, whose locks in Python 3.11 deadlock two properties that read each other."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
