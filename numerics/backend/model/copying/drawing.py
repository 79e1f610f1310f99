"""Telling from a function's code that it may draw random numbers, even on a branch that no trial takes."""

import inspect
import types
from functools import lru_cache
from typing import Any

from .references import is_library_module
from .stand_ins import is_global_draw

_TORCH_DRAWS = frozenset(
    "rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial poisson gumbel_softmax "  # noqa: SIM905
    "normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_ sample rsample".split()
)
_CALL_DEPTH = 2


def may_draw_from_torch(function: types.FunctionType) -> bool:
    """For the user's own functions."""
    named = not _TORCH_DRAWS.isdisjoint(_names(function.__code__))
    return named and not is_library_module(function.__globals__) and not inspect.isgeneratorfunction(function)


def draws_from_python_or_numpy(value: Any, depth: int = _CALL_DEPTH) -> bool:
    """Whether it is a function that names one of their global generators, or calls a function that does."""
    if type(value) is not types.FunctionType:
        return False
    names, scope = _names(value.__code__), value.__globals__
    called = [scope[name] for name in names if name in scope]
    if "random" in names or any(map(is_global_draw, called)):
        return True
    return depth > 0 and any(draws_from_python_or_numpy(each, depth - 1) for each in called)


@lru_cache(1024)
def drawing_methods(cls: type) -> tuple[str, ...]:
    return tuple(name for name, member in list(vars(cls).items()) if draws_from_python_or_numpy(member))


@lru_cache(4096)
def _names(code: types.CodeType) -> frozenset[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*inner)
