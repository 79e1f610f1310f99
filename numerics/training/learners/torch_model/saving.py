"""A remedy's state as plain data, which `torch.load` reads with `weights_only=True`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_ARRAY = "numpy array"


def packed(value: Any) -> Any:
    """A copy, in which each numpy array is a marked tensor."""
    if isinstance(value, dict):
        return {key: packed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(packed, value))
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.from_numpy(value.copy())}
    if isinstance(value, np.generic):
        return value.item()
    return value.detach().clone() if isinstance(value, Tensor) else value


def unpacked(value: Any, device: torch.device, like: Any = None) -> Any:
    """The inverse of `packed`. A tensor goes to the device of its counterpart in `like`, if it has one."""
    if isinstance(value, dict) and set(value) == {_ARRAY}:
        return value[_ARRAY].cpu().numpy().copy()
    if isinstance(value, dict):
        own = like if isinstance(like, dict) else {}
        return {key: unpacked(each, device, own.get(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(unpacked(each, device) for each in value)
    return value.to(like.device if isinstance(like, Tensor) else device, copy=True) if torch.is_tensor(value) else value
