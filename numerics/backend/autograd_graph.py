"""Looking through the graph that autograd recorded."""

from collections.abc import Iterator, Sequence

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
