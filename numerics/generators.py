"""Private generators for torch's random draws, which leave the user's own as they are.

torch's global generators belong to every thread of the user's program, so a measurement neither seeds nor rewinds
them. Instead, a dispatch mode hands each random operation a generator of ours.
"""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .torch_compat import DispatchMode, argument_names, backward_pass, composite_kernel


class PrivateGenerators:
    """What torch's global generators would be after `torch.manual_seed(seed)`."""

    def __init__(self, seed: int) -> None:
        self.seed, self.process = seed, os.getpid()
        self.draws = 0
        """How many random operations have run."""
        self.intercepted = 0
        """How many of them ran outside any `self_intercepting` function."""
        self._by_device: dict[torch.device, torch.Generator] = {}

    def on(self, device: torch.device) -> torch.Generator:
        if device not in self._by_device:
            self._by_device[device] = torch.Generator(device).manual_seed(self.seed % 2**64)
        return self._by_device[device]


class _InUse(threading.local):
    def __init__(self) -> None:
        self.stack: list[PrivateGenerators] = []


_in_use = _InUse()
_global_turns = threading.RLock()


def generators_in_use() -> PrivateGenerators | None:
    """Those of the innermost `seeded`. None in a DataLoader's forked worker, which has seeded its own global ones."""
    stack = _in_use.stack
    return stack[-1] if stack and stack[-1].process == os.getpid() else None


@contextmanager
def seeded(seed: int, *, intercept: bool = True) -> Iterator[PrivateGenerators]:
    """In this thread, torch draws what it would after `torch.manual_seed(seed)`, but from private generators.

    Intercepting adds some microseconds to every torch operation. Without `intercept`, it is left to inner blocks.
    """
    generators, before = PrivateGenerators(seed), _INTERCEPTION.is_on()
    try:
        _in_use.stack.append(generators)
        _INTERCEPTION.switch(intercept)
        yield generators
    finally:
        # After an error, a block inside a suspended iterator ends later than the one around it, which ended both.
        if generators in _in_use.stack:
            del _in_use.stack[_in_use.stack.index(generators) :]
            _INTERCEPTION.switch(before)


def intercept(wanted: bool) -> None:
    """Turn the interception on or off until the enclosing `seeded` ends."""
    _INTERCEPTION.switch(wanted and bool(_in_use.stack))


@contextmanager
def intercepting(wanted: bool) -> Iterator[None]:
    """Turn the interception on or off for a while, and keep the generators as they are."""
    before = _INTERCEPTION.is_on()
    try:
        intercept(wanted)
        yield
    finally:
        intercept(before)


def self_intercepting(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with an interception of its own, so that the code around it can run at full speed."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        generators = generators_in_use() or PrivateGenerators(0)
        before = generators.intercepted
        with intercepting(True):
            result = function(*args, **kwargs)
        generators.intercepted = before
        return result

    return run


@contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, and put them back afterwards.

    This is for a user's own functions. One that calls `np.random.seed` in one place and builds a dataset in another
    must get what it gets when the user calls it.
    """
    generators = [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
    with _global_turns, intercepting(False), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        for each in generators:
            undo.callback(each.set_state, each.get_state())
            each.manual_seed(seed)
        yield


class _Interception(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _is_random(func) or (generators := generators_in_use()) is None:
            return func(*args, **kwargs)
        if func.overloadpacket is torch.ops.aten.randperm:
            func = func.overloadpacket.generator_out if "out" in kwargs else func.overloadpacket.generator
        if "generator" in argument_names(func):
            return _draw(generators, func, args, kwargs)
        # Such as randn, which is `empty` and then `normal_`.
        parts = _dropout if func is torch.ops.aten.native_dropout.default else composite_kernel(func)
        with intercepting(parts is not None):
            return (parts or func)(*args, **kwargs)


_INTERCEPTION = _Interception()


@cache
def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _draw(generators: PrivateGenerators, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operator that takes a generator, with ours unless it was given one."""
    names = argument_names(operator)
    given = dict(zip(names, args, strict=False)) | kwargs
    if "training" in names and not given.get("training"):  # RReLU, which draws only in train mode.
        return operator(*args, **kwargs)
    generators.draws += 1
    generators.intercepted += 1
    held_on = next((each.device for each in given.values() if isinstance(each, Tensor)), "cpu")
    # A tensor's device has its index, so "cuda" and "cuda:0" share one generator.
    device = torch.empty(0, device=given.get("device") or held_on).device
    if given.get("generator") is not None or device.type == "meta":
        return operator(*args, **kwargs)
    if backward_pass() != -1 and torch.is_grad_enabled():
        raise NotImplementedError(
            "gradient checkpointing repeats random draws, such as dropout's, by rewinding the global generator, "
            "which is not the one in use: turn the checkpointing off, or measure in eval mode"
        )
    return operator(*args[: names.index("generator")], **kwargs | {"generator": generators.on(device)})


def _dropout(values: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The fused dropout of GPUs, which takes no generator."""
    kept = torch.ones_like(values, dtype=torch.bool)
    if train is False:
        return values.clone(), kept
    return values * kept.bernoulli_(1 - p) * (0 if p == 1 else 1 / (1 - p)), kept
