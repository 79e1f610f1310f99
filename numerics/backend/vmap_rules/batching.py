"""Rules that let `torch.vmap` run a model's layers quickly and rightly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...runtime.function_transforms import is_mapped, on_whole_batch, whole_batch
from .attention import plain_self_attention, scaled_dot_product
from .pooling import POOLS, max_pool
from .recurrent import CELLS, LAYERS, unrolled


class Branches(Exception):
    """The examples take different branches of the model. Those between neighbouring `edges` go the same way."""

    def __init__(self, edges: list[int]) -> None:
        self.edges = edges


class Batching(TorchFunctionMode):
    """Breaks fused layers into the linear maps that they are made of."""

    def __init__(self, *, mapped: bool) -> None:
        super().__init__()
        self.mapped = mapped

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            with self:
                if self.mapped and (attended := plain_self_attention(*args, **kwargs)):
                    return attended
                # Older versions of torch cannot look inside attention, whose gradients then take the general route.
                if hasattr(torch.overrides, "redispatch_function"):
                    return torch.overrides.redispatch_function(func, types, args, kwargs)
        if self.mapped and func is functional.linear:
            return _linear(*args, **kwargs)
        if self.mapped and (func in CELLS or func in LAYERS):
            with self:
                return unrolled(func, *args, **kwargs)
        if self.mapped and func is functional.scaled_dot_product_attention:
            return scaled_dot_product(*args, **kwargs)
        if self.mapped and func is Tensor.__bool__ and args[0].numel() == 1:
            return _common_truth(args[0])
        if self.mapped and func is functional.embedding:
            return _embedding(*args, **kwargs)
        if func in POOLS:
            return max_pool(*args, **kwargs)
        return func(*args, **kwargs)


def _common_truth(condition: Tensor) -> bool:
    with whole_batch(condition) as (_, (conditions,)):
        truths = conditions.flatten().bool().tolist()
    changes = [row for row in range(1, len(truths)) if truths[row] != truths[row - 1]]
    if changes:
        raise Branches([0, *changes, len(truths)])
    return truths[0]


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """vmap would copy a mapped weight for each position of a sequence."""
    if not is_mapped(weight) or weight.ndim != 2 or not input.numel() or (bias is not None and bias.ndim != 1):
        return functional.linear(input, weight, bias)

    def run(inputs: Tensor, weights: Tensor, biases: Tensor | None) -> Tensor:
        rows = inputs.reshape(len(inputs), -1, inputs.shape[-1])
        outputs = rows @ weights.mT if biases is None else torch.baddbmm(biases[:, None], rows, weights.mT)
        return outputs.view(*inputs.shape[:-1], -1)

    return on_whole_batch(run, input, weight, bias)


def _embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor:
    """vmap over tables would spare the padding row of the first table alone."""
    if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
        raise NotImplementedError("this embedding cannot be mapped")
    # Tables are laid end to end, where an index past one would silently land in the next.
    rows = functional.embedding(torch.where((input >= 0) & (input < len(weight)), input, -(2**30)), weight)
    if padding_idx is None:
        return rows
    return torch.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)
