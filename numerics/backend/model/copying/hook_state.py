"""What a model's hooks may write to outside it: lists of activations, counters, running sums."""

import types
from typing import Any

from torch import nn, optim
from torch.utils.data import DataLoader, Dataset

from ..hooks import module_hooks
from .code_parts import CodeIndex
from .copier import LEAST_DATA, parts_of
from .parts import InstanceParts

DEPTH = 6
"""Enough to go from a bound method, through its object, to the lists in a dict."""
_NOT_ENTERED = (nn.Module, optim.Optimizer, Dataset, DataLoader, type, types.ModuleType)


def hook_state(model: nn.Module) -> list[Any]:
    """The hooks, and what they hold in their variables, in containers and in the user's own objects."""
    found: dict[int, Any] = {}
    level: list[Any] = module_hooks(model)
    code = CodeIndex()
    for _ in range(DEPTH):
        following = []
        for value in level:
            if id(value) in found or issubclass(type(value), _NOT_ENTERED):
                continue
            parts = parts_of(value, code)
            if isinstance(parts, InstanceParts) and not parts.holds_state:
                continue
            found[id(value)] = value
            if parts and not (type(value) in (list, tuple) and len(value) > LEAST_DATA):
                # The first part of an instance is its class.
                following += parts.contents[isinstance(parts, InstanceParts) :]
        level = following
    return list(found.values())
