"""Steering torch away from some of its fused kernels. Its own switches for this would apply to every thread."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class NoFastPath(TorchFunctionMode):
    """Without gradients, a transformer takes a path that gives padded positions other values. Any mode bars it."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def has_fast_path(model: nn.Module) -> bool:
    return any(isinstance(module, nn.MultiheadAttention) for module in model.modules())


class PlainAttention(TorchFunctionMode):
    """The fused kernels of attention have no second derivative, and on a GPU their dropout takes no generator."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.scaled_dot_product_attention:
            return _attention(*args, **(kwargs or {}))
        if func is functional.multi_head_attention_forward:
            if not hasattr(torch.overrides, "redispatch_function"):
                # Older versions of torch cannot look inside, but use no fused kernel when asked for the weights.
                return func(*args, **kwargs | {"need_weights": True})
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **(kwargs or {}))


def _attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), -torch.inf)
    return torch._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]
