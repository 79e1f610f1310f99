"""Looking through the graph that autograd recorded, and taking gradients along it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge


def nodes(value: Tensor) -> Iterator[Node]:
    """Every operation and every leaf that the value depends on."""
    seen, pending = set(), [value.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            yield node
            seen.add(node)
            pending += [following for following, _ in node.next_functions]


Edge = tuple[Node | None, int]


def edge(tensor: Tensor) -> Edge:
    """Where the tensor stands in the graph now. A later write to it does not change that place."""
    return get_gradient_edge(tensor)[:2] if tensor.requires_grad else (None, 0)


def first_reached(value: Tensor, edges: Sequence[Edge]) -> list[bool]:
    """For each edge, whether the value depends on it other than through another of them. A repeat does not count."""
    seen, pending = set(), [edge(value)]
    while pending:
        if (step := pending.pop())[0] is not None and step not in seen:
            seen.add(step)
            pending += [] if step in edges else step[0].next_functions
    return [each in seen and each not in edges[:index] for index, each in enumerate(edges)]


def gradient(value: Tensor, weights: dict[str, Tensor], **options: Any) -> dict[str, Tensor]:
    """Dense, and zero for a weight that the value does not depend on."""
    if not value.requires_grad:
        return {name: torch.zeros_like(weight) for name, weight in weights.items()}
    parts = torch.autograd.grad(value, list(weights.values()), materialize_grads=True, **options)
    if not options.get("create_graph"):
        # In older versions of torch, the zeros for an unused weight require a gradient.
        parts = tuple(part.detach() if part.requires_grad else part for part in parts)
    return {name: part.to_dense() if part.is_sparse else part for name, part in zip(weights, parts, strict=True)}


def used_gradient(value: Tensor, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without the weights that the value does not depend on, which an optimiser then skips."""
    if not value.requires_grad:
        return {}
    parts = zip(weights, torch.autograd.grad(value, list(weights.values()), allow_unused=True), strict=True)
    return {name: part.to_dense() if part.is_sparse else part for name, part in parts if part is not None}
