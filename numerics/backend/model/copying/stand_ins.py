"""What copied code calls in place of the functions that use a global generator."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils import checkpoint

from ....random_numbers.seeding import PrivateGenerators, generators_in_use

_CPU = torch.device("cpu")
_CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def stand_in(value: Any, attributes: frozenset[str] | None = None) -> Any:
    """The value's stand-in, or the value. A package needs none for code that reads only other `attributes` of it."""
    if attributes is not None and id(value) in _PACKAGES and not attributes & _LEADS_TO_A_STAND_IN:
        return value
    # torch puts a wrapper in this function's place when it first imports its compiler, as making an optimiser does.
    return _STAND_INS.get(id(torch.random.manual_seed if value is torch.manual_seed else value), value)


def is_global_draw(value: Any) -> bool:
    """Whether it is a function such as `random.choice` or `numpy.random.rand`."""
    return id(value) in _DRAW_IDS


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self.__module, name))


def _private(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        generators = generators_in_use()
        return replacement(generators, *args, **kwargs) if generators else original(*args, **kwargs)

    return call


def _draw(library: str, method: str, generators: PrivateGenerators, /, *args: Any, **kwargs: Any) -> Any:
    generators.draws += 1
    # This draw may decide whether code runs that draws from torch.
    generators.intercepted += 1
    return getattr(getattr(generators, library), method)(*args, **kwargs)


def _manual_seed(generators: PrivateGenerators, seed: int) -> torch.Generator:
    generators.seed_torch(int(seed))
    return generators.on(_CPU)


@contextmanager
def _fork_rng(generators: PrivateGenerators, devices: Any = None, enabled: bool = True, **_: Any) -> Iterator[None]:
    saved = generators.torch_state()
    try:
        yield
    finally:
        if enabled:
            generators.set_torch_state(saved)


def _checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Checkpointing only saves memory, as our chunks do, and it rewinds the global generator."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _CHECKPOINT_OPTIONS})


def _checkpoint_sequential(functions: Any, segments: int, input: Any, *_: Any, **__: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


_DRAWS = {
    getattr(module, name): partial(_draw, library, name)
    for library, module, kind in (("python", random, random.Random), ("numpy", np.random, np.random.RandomState))
    for name in module.__all__
    if hasattr(kind, name)
}
_DRAW_IDS = set(map(id, _DRAWS))
_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    **_DRAWS,
    torch.random.manual_seed: _manual_seed,
    torch.get_rng_state: lambda generators: generators.on(_CPU).get_state(),
    torch.set_rng_state: lambda generators, state: generators.on(_CPU).set_state(state),
    torch.random.fork_rng: _fork_rng,
}
_PACKAGES = {id(np), id(torch), id(torch.utils)}
_LEADS_TO_A_STAND_IN = {"random", "checkpoint", "manual_seed", "get_rng_state", "set_rng_state"}
_STAND_INS: dict[int, Any] = {
    **{id(each): _Module(each) for each in (random, np, np.random, torch, torch.random, torch.utils, checkpoint)},
    **{id(original): _private(original, replacement) for original, replacement in _REPLACEMENTS.items()},
    id(checkpoint.checkpoint): _checkpoint,
    id(checkpoint.checkpoint_sequential): _checkpoint_sequential,
}
