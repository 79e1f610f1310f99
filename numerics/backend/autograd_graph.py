"""Looking through the graph that autograd recorded."""

from collections.abc import Iterator

from torch import Tensor
from torch.autograd.graph import Node


def nodes(value: Tensor) -> Iterator[Node]:
    """Every operation and every leaf that the value depends on."""
    seen, pending = set(), [value.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            yield node
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
