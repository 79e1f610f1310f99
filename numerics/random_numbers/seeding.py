"""Private random generators, which stand in for the global ones in one thread.

The global generators belong to every thread of the user's program, so they are never seeded or put back. Instead,
each random operation of torch is handed a generator of ours.
"""

import copy
import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, cached_property, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..runtime import thread_state


class PrivateGenerators:
    """What the global generators of Python, numpy and torch would be after seeding. Each is made when first used."""

    def __init__(self, seed: int) -> None:
        self.seed, self.process = seed, os.getpid()
        self.draws = self.intercepted = 0
        """How many random operations have run, and how many of them call for the enclosing interception."""
        self.seed_torch(seed)

    @cached_property
    def python(self) -> random.Random:
        return random.Random(self.seed)

    @cached_property
    def numpy(self) -> np.random.RandomState:
        return np.random.RandomState(self.seed % 2**32)

    def on(self, device: torch.device) -> torch.Generator:
        if device not in self._by_device:
            self._by_device[device] = torch.Generator(device).manual_seed(self._torch_seed)
        return self._by_device[device]

    def seed_torch(self, seed: int) -> None:
        self._torch_seed = seed % 2**64
        self._by_device: dict[torch.device, torch.Generator] = {}

    def torch_state(self) -> Any:
        return self._torch_seed, copy.deepcopy(self._by_device)

    def set_torch_state(self, state: Any) -> None:
        self._torch_seed, self._by_device = state


class _InUse(threading.local):
    def __init__(self) -> None:
        self.stack: list[PrivateGenerators] = []


_in_use = _InUse()


def generators_in_use() -> PrivateGenerators | None:
    """None in a DataLoader's forked worker, which has seeded global generators of its own."""
    stack = _in_use.stack
    return stack[-1] if stack and stack[-1].process == os.getpid() else None


@contextmanager
def seeded(seed: int, *, intercept: bool = True) -> Iterator[PrivateGenerators]:
    """In this thread, torch draws what it would after `torch.manual_seed(seed)`, but from private generators.

    Intercepting adds some microseconds to every torch operation. Without it, only the stand-ins for Python's and
    numpy's generators are seeded.
    """
    generators, before = PrivateGenerators(seed), thread_state.has_dispatch_mode(_INTERCEPTION)
    try:
        _in_use.stack.append(generators)
        thread_state.set_dispatch_mode(_INTERCEPTION, intercept)
        yield generators
    finally:
        # After an error, a block inside a suspended iterator ends later than the one around it, which ended both.
        if generators in _in_use.stack:
            del _in_use.stack[_in_use.stack.index(generators) :]
            thread_state.set_dispatch_mode(_INTERCEPTION, before)


def intercepting(wanted: bool) -> AbstractContextManager[None]:
    """Turn the interception on or off for a while, and keep the generators as they are."""
    # A training step asks several times, mostly for what already holds.
    return nullcontext() if wanted == thread_state.has_dispatch_mode(_INTERCEPTION) else _switched(wanted)


@contextmanager
def _switched(wanted: bool) -> Iterator[None]:
    try:
        intercept(wanted)
        yield
    finally:
        intercept(not wanted)


def self_intercepting(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with an interception of its own, so that the code around it can run at full speed."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if (generators := generators_in_use()) is None:
            return function(*args, **kwargs)
        before = generators.intercepted
        with intercepting(True):
            result = function(*args, **kwargs)
        generators.intercepted = before
        return result

    return run


def intercept(wanted: bool) -> None:
    """Until the enclosing `seeded` ends."""
    thread_state.set_dispatch_mode(_INTERCEPTION, wanted)


class _Interception(thread_state.DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _is_random(func) or (generators := generators_in_use()) is None:
            return func(*args, **kwargs)
        names = thread_state.argument_names(func)
        if "generator" in names:
            given = dict(zip(names, args, strict=False)) | kwargs
            if "training" in names and not given.get("training"):  # RReLU, which draws only in train mode.
                return func(*args, **kwargs)
            generators.draws += 1
            generators.intercepted += 1
            device = _device(given)
            if given.get("generator") is not None or device.type == "meta":
                return func(*args, **kwargs)
            thread_state.refuse_recomputation()
            position = names.index("generator")
            return func(*args[:position], **kwargs | {"generator": generators.on(device)})
        if func.overloadpacket is torch.ops.aten.randperm:
            overload = torch.ops.aten.randperm.generator_out if "out" in kwargs else torch.ops.aten.randperm.generator
            return self.__torch_dispatch__(overload, types, args, kwargs)
        if func is torch.ops.aten.native_dropout.default:
            with intercepting(True):
                return _dropout(*args, **kwargs)
        if thread_state.is_composite(func):
            # Such as randn, which is `empty` and then `normal_`.
            with intercepting(True):
                return thread_state.run_composite(func, args, kwargs)
        return func(*args, **kwargs)


_INTERCEPTION = _Interception()


@cache
def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _device(arguments: dict[str, Any]) -> torch.device:
    """With its index, so that "cuda" and "cuda:0" share one generator."""
    if arguments.get("device") is not None:
        return torch.empty(0, device=arguments["device"]).device
    return next((each.device for each in arguments.values() if isinstance(each, Tensor)), torch.device("cpu"))


def _dropout(values: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The fused dropout of GPUs, which takes no generator."""
    kept = torch.ones_like(values, dtype=torch.bool)
    if train is False:
        return values.clone(), kept
    return values * kept.bernoulli_(1 - p) * (0 if p == 1 else 1 / (1 - p)), kept
