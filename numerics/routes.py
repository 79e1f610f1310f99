"""The routes by which a result can be computed, and the one way to force a route or a size."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .arguments import one_of, whole_number

ROUTES = ("engine", "perceptron", "vmap", "loop")
"""Fastest first."""


class Route(NamedTuple):
    """How a result was computed. The routes give the same numbers, to rounding, at very different speeds."""

    name: str
    """`engine` for the compiled kernels, `perceptron` for batched matrix products, `vmap` for many examples
    or copies at once, and `loop` for one at a time, by plain autograd."""
    reason: str = ""
    """Why the next faster route was not taken. It is empty if the work has no faster route."""

    def __str__(self) -> str:
        return f"{self.name}, since {self.reason}" if self.reason else self.name


class Forced(NamedTuple):
    route: str | None = None
    chunk_size: int | None = None
    memory: int | None = None


FORCED = "it was forced"
"""The reason that a route gives when `force` ruled out a faster one."""
_forced: ContextVar[Forced | None] = ContextVar("forced", default=None)


@contextmanager
def force(*, route: str | None = None, chunk_size: int | None = None, memory: int | None = None) -> Iterator[None]:
    """Within a `with` block, and in this thread, override how measurements are computed.

    Use it to check one route against another, or to fit in less memory. Results change only by rounding, with two
    exceptions. The routes give a model that draws random numbers, as dropout does, other draws. And where a batch's
    examples affect one another, the size of the batches matters, and `notes` names it.

    Args:
        route: Take no faster route than this, and take this one even where it is not expected to pay: `engine`,
            `perceptron`, `vmap` or `loop`. Where it cannot run, a slower one does, and the result's `route` says why.
        chunk_size: How many examples pass through the model at a time.
        memory: The most bytes that any one block of work or cache is planned to take.
    """
    outer = forced()
    token = _forced.set(
        Forced(
            outer.route if route is None else one_of("route", route, ROUTES),
            outer.chunk_size if chunk_size is None else whole_number("chunk_size", chunk_size),
            outer.memory if memory is None else whole_number("memory", memory),
        )
    )
    try:
        yield
    finally:
        _forced.reset(token)


def forced() -> Forced:
    """What `force` has set in this thread."""
    return _forced.get() or Forced()


def allows(route: str) -> bool:
    """Whether this route is no faster than the one that is forced, if any is."""
    return ROUTES.index(route) >= ROUTES.index(forced().route or ROUTES[0])


def memory_limit(usual: int) -> int:
    """The bytes that a block of work may take: its `usual` limit, or the forced one if that is lower."""
    return min(usual, forced().memory or usual)
