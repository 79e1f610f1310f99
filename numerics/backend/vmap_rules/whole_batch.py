"""Reaching from inside `torch.vmap` to all that it maps at once.

The `vmap` rule of an autograd.Function does the same, at fifty times the cost. The calls here are private to torch; if
they ever change, the error sends the caller down a route without vmap.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def is_mapped(tensor: Tensor) -> bool:
    """By the innermost transform, which may be the model's own."""
    functorch = torch._C._functorch
    return functorch.is_batchedtensor(tensor) and functorch.maybe_get_level(tensor) == functorch.maybe_current_level()


def on_whole_batch(function: Callable[..., Tensor], *operands: Tensor | None) -> Tensor:
    """Call `function` once, on the operands with the mapped axis made their first."""
    with whole_batch(*operands) as (level, unwrapped):
        result = function(*unwrapped)
    return torch._C._functorch._add_batch_dim(result, 0, level)


@contextmanager
def whole_batch(*operands: Tensor | None) -> Iterator[tuple[int, list[Any]]]:
    vmap: Any = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    level, count = vmap.level(), vmap.batch_size()
    pairs = [None if each is None else torch._C._functorch._unwrap_batched(each, level) for each in operands]

    def mapped_first(tensor: Tensor, axis: int | None) -> Tensor:
        return tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)

    with vmap.lower():
        yield level, [pair and mapped_first(*pair) for pair in pairs]
