"""Pointing direct references to a model's tensors, and to their dtypes, at the tensors now in use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CASTS = {Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16, Tensor.float: torch.float32}

Slot = tuple[Any, str]
"""A module's table of parameters or buffers, and a name in it."""


class Redirect(TorchFunctionMode):
    def __init__(
        self, originals: dict[int, Slot], copies: dict[int, Slot], widened: set[torch.dtype], dtype: torch.dtype
    ) -> None:
        """By their ids, the user's tensors and our first copies of them. The dtypes in `widened` become `dtype`."""
        super().__init__()
        self._originals, self._slots, self._widened, self._dtype = originals, originals | copies, widened, dtype
        self.found = False
        """Whether one of the user's own tensors or dtypes had to be redirected."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _CASTS.get(func) in self._widened:
            func, args = Tensor.to, (args[0], _CASTS[func])
        redirected = self._redirect(args)
        if self._widened and _writes(func) and args and id(args[0]) not in self._slots:
            redirected = (args[0], *redirected[1:])
        result = func(*redirected, **{key: self._redirect(value) for key, value in (kwargs or {}).items()})
        # Such as a first state from `torch.zeros`, which has the default dtype.
        return result if args and result is args[0] else self._widen(result)

    def _widen(self, value: Any) -> Any:
        if type(value) is Tensor and value.dtype in self._widened:
            self.found = True
            return value.to(self._dtype)
        return value

    def _redirect(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._redirect, value))
        if id(value) in self._slots:
            self.found |= id(value) in self._originals
            table, name = self._slots[id(value)]
            return table[name]
        if isinstance(value, torch.dtype) and value in self._widened:
            self.found = True
            return self._dtype
        return self._widen(value) if self._widened else value


def _writes(function: Callable[..., Any]) -> bool:
    """Whether it may work in place on its first argument, as `add_`, `__iadd__` and `__setitem__` do."""
    name = getattr(function, "__name__", "")
    return name.startswith(("__i", "__set")) or (name.endswith("_") and not name.endswith("__"))
