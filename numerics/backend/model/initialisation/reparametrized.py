"""Weights that are computed from other parameters, as under weight norm, spectral norm and pruning.

An initialiser would write to the computed tensor, which is then lost.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


@contextmanager
def plain_weights(modules: list[nn.Module]) -> Iterator[None]:
    """Inside, each such weight is a plain tensor. Afterwards its sources are set to give its new value."""
    with ExitStack() as stack:
        for module in dict.fromkeys(modules):
            if parametrize.is_parametrized(module):
                stack.enter_context(_unparametrized(module))
            for name, value in list(vars(module).items()):
                if isinstance(value, Tensor) and (hasattr(module, f"{name}_orig") or hasattr(module, f"{name}_g")):
                    stack.enter_context(_unhooked(module, name))
        yield


@contextmanager
def _unparametrized(module: Any) -> Iterator[None]:
    parametrized = type(module)
    blanks = {name: torch.full_like(getattr(module, name), math.nan) for name in module.parametrizations}
    module.__class__ = parametrize.type_before_parametrizations(module)
    vars(module).update(blanks)
    yield
    values = {name: vars(module).pop(name) for name in blanks}
    module.__class__ = parametrized
    for name, value in values.items():
        chain = module.parametrizations[name]
        if value.isnan().any():
            continue
        for step in reversed(chain):
            # As in torch, a step without an inverse takes the weight itself as its source.
            with suppress(NotImplementedError):
                value = step.right_inverse(value) if hasattr(step, "right_inverse") else value
        parts = {"": value} if chain.is_tensor else {str(number): part for number, part in enumerate(value)}
        for suffix, part in parts.items():
            getattr(chain, f"original{suffix}").copy_(part)


@contextmanager
def _unhooked(module: nn.Module, name: str) -> Iterator[None]:
    """torch's older utilities, which compute the weight in a hook."""
    vars(module)[name] = torch.full_like(vars(module)[name], math.nan)
    yield
    value = vars(module)[name]
    if value.isnan().any():
        return
    if hasattr(module, f"{name}_orig"):
        getattr(module, f"{name}_orig").copy_(value)
        return
    lengths = getattr(module, f"{name}_g")
    lengths.copy_(value.square().sum_to_size(lengths.shape).sqrt())
    getattr(module, f"{name}_v").copy_(value)
