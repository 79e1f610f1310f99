"""Code whose steps are hidden from the trace, or do not give its gradient: autograd Functions and TorchScript.

Autograd's own graph tells what such a tensor was made from, and what its slope is.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from .graph import Operation
from .pointwise import Replay

Edge = tuple[Any, int]
"""A node of autograd's graph, and which of its outputs."""


def is_from_function(tensor: Tensor) -> bool:
    return isinstance(tensor.grad_fn, BackwardCFunction)


def sources(tensor: Tensor, known: Mapping[Edge, Operation]) -> tuple[dict[Edge, Operation], list[Tensor]]:
    """The nearest traced operations that the tensor was made from, and the leaves, such as parameters, on the way."""
    operations, leaves, seen = {}, [], set()
    pending = list(tensor.grad_fn.next_functions if tensor.grad_fn else ())
    while pending:
        edge = pending.pop()
        if edge in known:
            operations[edge] = known[edge]
        elif edge[0] is not None and edge[0] not in seen:
            seen.add(edge[0])
            leaves += [edge[0].variable] if hasattr(edge[0], "variable") else []
            pending += edge[0].next_functions
    return operations, leaves


def linearised(tensor: Tensor, edges: list[Edge]) -> Replay | None:
    """A replay with the tensor's value and the slope of its own backward pass, which may be a surrogate.

    None unless each entry of that slope comes from the same entry of the tensor.
    """
    inputs = [GradientEdge(*edge) for edge in edges]
    ones = torch.ones_like(tensor)
    every_other = (torch.arange(tensor.numel(), device=tensor.device) % 2).to(tensor.dtype).view(tensor.shape)
    try:
        slopes, some = (torch.autograd.grad(tensor, inputs, each, retain_graph=True) for each in (ones, every_other))
    except RuntimeError:
        return None
    if not all(torch.allclose(a * every_other, b, equal_nan=True) for a, b in zip(slopes, some, strict=True)):
        return None
    value = tensor.detach().clone()

    def replay(values: Sequence[Tensor]) -> Tensor:
        return sum(((each - each.detach()) * slope for each, slope in zip(values, slopes, strict=True)), value)

    return replay
