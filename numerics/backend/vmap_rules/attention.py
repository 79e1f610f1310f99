"""Attention inside `torch.vmap`."""

import inspect
from typing import Any

from torch import Tensor
from torch.nn import functional

from ...runtime.function_transforms import on_whole_batch

_MULTI_HEAD = inspect.signature(functional.multi_head_attention_forward)
_UNUSUAL = ("add_zero_attn", "need_weights", "use_separate_proj_weight", "bias_k", "bias_v", "static_k", "static_v")


def scaled_dot_product(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """vmap would call the fused kernel once for each example."""
    if not query.ndim == key.ndim == value.ndim == 4 or not len(query) == len(key) == len(value):
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)

    def attend(*operands: Tensor) -> Tensor:
        q, k, v, mask = (None if operand is None else operand.flatten(0, 1) for operand in operands)
        attended = functional.scaled_dot_product_attention(q, k, v, mask, *args, **kwargs)
        return attended.unflatten(0, operands[0].shape[:2])

    mask = None if attn_mask is None else attn_mask[(None,) * (4 - attn_mask.ndim)].expand(len(query), -1, -1, -1)
    return on_whole_batch(attend, query, key, value, mask)


def plain_self_attention(*args: Any, **kwargs: Any) -> tuple[Tensor, None] | None:
    """`multi_head_attention_forward` as a transformer layer calls it, or None for any other call.

    torch's own takes the three projections apart by indexing, and so passes each one's gradient back at full size.
    """
    bound = _MULTI_HEAD.bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    tokens, padding, mask = given["query"], given["key_padding_mask"], given["attn_mask"]
    usual = all(given[name] is None or given[name] is False for name in _UNUSUAL)
    additive = all(each is None or (each.ndim == 2 and each.is_floating_point()) for each in (padding, mask))
    if not (usual and additive and tokens is given["key"] is given["value"] and tokens.ndim == 3):
        return None
    causal = given["is_causal"] and padding is None
    if padding is not None:
        mask = padding[:, None, None] + (0 if mask is None else mask)
    projected = functional.linear(tokens, given["in_proj_weight"], given["in_proj_bias"])
    q, k, v = (each.permute(1, 2, 0, 3) for each in projected.unflatten(2, (3, given["num_heads"], -1)).unbind(2))
    dropout = given["dropout_p"] if given["training"] else 0.0
    attended = functional.scaled_dot_product_attention(q, k, v, None if causal else mask, dropout, causal)
    joined = attended.permute(2, 0, 1, 3).flatten(2)
    return functional.linear(joined, given["out_proj_weight"], given["out_proj_bias"]), None
