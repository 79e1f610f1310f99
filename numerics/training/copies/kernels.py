"""Faster forms of dropout, of attention with dropout, and of max pooling."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...backend.vmap_rules import pooling
from ...random_numbers.seeding import intercepting

_UNMAPPED = (functional.embedding_bag, torch._weight_norm, torch._pack_padded_sequence)
"""vmap would warn, and take these one copy at a time."""


class Kernels(TorchFunctionMode):
    """The same functions as torch's, for tensors on the CPU."""

    def __init__(self, seed: int, mapped: bool) -> None:
        super().__init__()
        self._bits = np.random.SFC64(seed)
        self.used = False
        self._own: dict[Any, Callable[..., Any]] = {
            functional.dropout: self._dropout,
            torch.dropout: lambda input, p, train: self._dropout(input, p, train),
            functional.scaled_dot_product_attention: self._attention,
            **(dict.fromkeys(_UNMAPPED, _refuse) if mapped else dict.fromkeys(pooling.POOLS, _max_pool)),
        }

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._own and args and args[0].is_cpu and not args[0].is_nested:
            with intercepting(False):
                result = self._own[func](*args, **kwargs)
            if result is not None:
                self.used = True
                return result
        elif func is functional.multi_head_attention_forward and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)

    def _dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor | None:
        if not (training and 0 < p < 1 and input.numel()):
            return None
        count = input.numel()
        kept = self._bits.random_raw((count + 1) // 2).view(np.uint32)[:count] >= np.uint32(p * 2**32)
        mask = torch.from_numpy(kept.view(np.uint8)).view(input.shape).to(input.dtype).mul_(1 / (1 - p))
        return input.mul_(mask) if inplace else input * mask

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor | None:
        if not 0 < dropout_p < 1 or (is_causal and attn_mask is not None):
            return None
        if enable_gqa:
            key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
        scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
        mask = query.new_ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else attn_mask
        if mask is None:
            return self._dropout(scores.softmax(-1), dropout_p) @ value  # type: ignore[operator]
        bias = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
        # As in torch, a position that may attend to nothing gets zeros.
        blind = bias.isneginf().all(-1, keepdim=True)
        shares = (scores + bias.masked_fill(blind, 0).to(scores.dtype)).softmax(-1)
        return (self._dropout(shares, dropout_p) @ value).masked_fill(blind, 0)  # type: ignore[operator]


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError("this operation is not mapped")


def _max_pool(input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    return pooling.max_pool(input, *args, **kwargs) if pooling.suits(input) else None
