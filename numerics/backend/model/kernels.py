"""Steering torch away from some of its fused kernels. Its own switches for this would apply to every thread."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..tensors import map_tensors
from ..vmap_rules.recurrent import LAYERS, unrolled


class NoFastPath(TorchFunctionMode):
    """Any mode turns off the path that a transformer takes without gradients, which changes padded positions."""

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


class PlainRecurrence(TorchFunctionMode):
    """cuDNN's recurrent layers use TF32 and the global generator, and have no gradient in eval mode."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in LAYERS:
            return func(*args, **(kwargs or {}))
        with suppress(NotImplementedError):
            return unrolled(func, *args)
        # Packed sequences and projected states stay with cuDNN, in float64. Eval mode is train mode with no dropout.
        at = next(index for index, each in enumerate(args) if type(each) is float)
        wide = map_tensors(lambda each: each.double() if each.is_floating_point() else each, args[:at])
        results = func(*wide, args[at] if args[at + 1] else 0.0, True, *args[at + 2 :])
        return map_tensors(lambda each: each.to(args[0].dtype), results)


def plain_kernels(copied: nn.Module, device: torch.device) -> list[TorchFunctionMode]:
    """The modes under which this copy of a model must run on the device."""
    modes: list[TorchFunctionMode] = [PlainAttention()] if copied.training and device.type != "cpu" else []
    recurrent = [module for module in copied.modules() if isinstance(module, nn.RNNBase) and device.type == "cuda"]
    for module in recurrent:
        # It would move our weights into one block for cuDNN, whenever other weights are put to use.
        vars(module)["flatten_parameters"] = lambda: None
    return [*modes, PlainRecurrence()] if recurrent else modes
