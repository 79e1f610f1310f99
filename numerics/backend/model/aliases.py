"""Pointing a model's own references to its parameters, and to their dtypes, at the copies that stand in for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CASTS = {Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16, Tensor.float: torch.float32}


class Redirect(TorchFunctionMode):
    def __init__(self, originals: dict[str, Tensor], current: dict[str, Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self._names = {id(original): name for name, original in originals.items()}
        self._current, self._dtype = current, dtype
        self._widened = {each.dtype for each in originals.values() if each.is_floating_point()} - {dtype}
        self.found = False
        """Whether anything had to be redirected."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _CASTS.get(func) in self._widened:
            func, args = Tensor.to, (args[0], _CASTS[func])
        return func(*self._redirect(args), **{key: self._redirect(value) for key, value in (kwargs or {}).items()})

    def _redirect(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._redirect, value))
        if id(value) in self._names:
            self.found = True
            return self._current[self._names[id(value)]]
        if isinstance(value, torch.dtype) and value in self._widened:
            self.found = True
            return self._dtype
        return value
