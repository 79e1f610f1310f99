"""Trees of tensors, nested in containers or in objects such as graphs and distributions, and their gradients."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, get_gradient_edge
from torch.nn.utils.rnn import PackedSequence

from ..torch_compat import pytree

Weights = dict[str, Tensor]
"""Tensors by the names of a model's parameters or buffers."""
Edge = tuple[Node | None, int]

_NEVER_ENTERED = (nn.Module, type, FunctionType, MethodType, ModuleType)
_ATOMS = {int, float, bool, str, type(None), slice, torch.dtype, torch.device, torch.Size}


def map_tensors(function: Callable[[Tensor], Any], tree: Any, _within: tuple[int, ...] = ()) -> Any:
    """A copy of the tree with the function applied to each tensor. The tree itself is not changed."""
    # The plain cases come first because pytree takes longer over them than a small layer takes to run.
    if isinstance(tree, Tensor):
        return function(tree)
    if type(tree) in (tuple, list):
        return type(tree)(map_tensors(function, part, _within) for part in tree)
    if type(tree) is dict:
        return {key: map_tensors(function, part, _within) for key, part in tree.items()}
    if type(tree) in _ATOMS or isinstance(tree, _NEVER_ENTERED) or id(tree) in _within:
        return tree
    return _map_object(partial(map_tensors, function, _within=(*_within, id(tree))), tree)


def _map_object(mapped: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, PackedSequence):
        # The batch sizes describe the packing, and must stay on the CPU.
        return PackedSequence(mapped(tree.data), tree.batch_sizes, *map(mapped, tree[2:]))
    parts, structure = pytree.tree_flatten(tree)
    if not structure.is_leaf():
        return pytree.tree_unflatten(list(map(mapped, parts)), structure)
    if is_graph(tree):
        return copy.copy(tree).apply(mapped)
    if isinstance(tree, dict):
        twin = copy.copy(tree)
        twin.update(mapped(dict(tree)))
        return twin
    # A dataclass with slots has no `__dict__`.
    names = getattr(tree, "__dict__", getattr(tree, "__dataclass_fields__", ()))
    values = {name: getattr(tree, name) for name in names}
    changed = mapped(values)
    if all(map(is_, changed.values(), values.values())):
        return tree
    twin = copy.copy(tree)
    # All are set, since a copy may leave some out, as that of a distribution's transform does.
    for name, value in changed.items():
        object.__setattr__(twin, name, value)
    return twin


def is_graph(value: Any) -> bool:
    """Whether it is one of torch_geometric's graphs, or a batch of them."""
    return hasattr(type(value), "node_stores")


def tensors(tree: Any) -> list[Tensor]:
    """The tree's tensors, in the order in which `map_tensors` meets them."""
    if isinstance(tree, Tensor):
        return [tree]
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, tree)
    return found


def leaves(tree: Any) -> list[Any]:
    """Everything in the containers, whether a tensor or not."""
    return pytree.tree_leaves(tree)


def with_tensors(template: Any, replacements: Sequence[Tensor]) -> Any:
    """The template with its tensors replaced in order."""
    remaining = iter(replacements)
    return map_tensors(lambda _: next(remaining), template)


def select_rows(tree: Any, rows: slice | int) -> Any:
    return map_tensors(lambda tensor: tensor[rows], tree)


def has_rows(tree: Any, count: int) -> bool:
    """Whether it is nothing but tensors with so many rows, in plain containers."""
    found = [leaf for leaf in leaves(tree) if leaf is not None]
    return bool(found) and all(isinstance(leaf, Tensor) and leaf.shape[:1] == (count,) for leaf in found)


def form(tree: Any) -> Hashable | None:
    """What trees must share for `concatenated` to lose nothing of them. None if it cannot take this one."""
    parts, structure = pytree.tree_flatten(tree, is_leaf=lambda part: isinstance(part, PackedSequence))
    if not all(part.ndim and not part.is_sparse if type(part) is Tensor else type(part) in _ATOMS for part in parts):
        return None
    return structure.num_nodes, *((part.shape, part.dtype) if type(part) is Tensor else part for part in parts)


def concatenated(trees: Sequence[Any]) -> Any:
    """Trees of one `form`, joined along the first axis of each tensor."""
    return with_tensors(trees[0], [torch.cat(parts) for parts in zip(*map(tensors, trees), strict=True)])


def flattened(tree: Any) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors(tree)])


def nbytes(tree: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors(tree))


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float64, which Apple's GPUs lack."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def squared_norm(tree: Any) -> float:
    # A piece at a time, so that a large weight is never copied whole.
    flats = (widen(piece) for tensor in tensors(tree) for piece in tensor.detach().flatten().split(2**17))
    return float(sum(flat @ flat for flat in flats))


def agree(first: Any, second: Any, tolerance: float) -> bool:
    """Whether two trees differ by at most `tolerance` times their size."""
    left, right = tensors(first), tensors(second)
    if [tensor.numel() for tensor in left] != [tensor.numel() for tensor in right]:
        return False
    pairs = [(a.flatten(), b.flatten()) for a, b in zip(left, right, strict=True) if a.is_floating_point()]
    # Equal infinities, such as masked logits, agree and have no size.
    gaps = [torch.where(a == b, 0, a - b) for a, b in pairs]
    return squared_norm(gaps) <= tolerance**2 * squared_norm([a.nan_to_num(0, 0, 0) for a, _ in pairs])


def identical(first: Any, second: Any) -> bool:
    """Whether two trees hold the same tensors."""
    left, right = ([each.to_dense().nan_to_num() for each in tensors(tree)] for tree in (first, second))
    return len(left) == len(right) and all(map(torch.equal, left, right))


def all_finite(tree: Any) -> bool:
    return all(bool(each.to_dense().isfinite().all()) for each in tensors(tree) if each.is_floating_point())


def twice(tree: Any) -> Any:
    """The batch, followed by itself."""
    return concatenated([tree, tree])


def nodes(value: Tensor) -> list[Node]:
    """Every operation and every leaf that the value depends on, the last operation first."""
    return [node for node, _ in _reached((value.grad_fn, 0))]


def edge(tensor: Tensor) -> Edge:
    """Where the tensor stands in the graph now. A later write to it does not change that place."""
    return get_gradient_edge(tensor)[:2] if tensor.requires_grad else (None, 0)


def first_reached(value: Tensor, edges: Sequence[Edge]) -> list[bool]:
    """For each edge, whether the value depends on it other than through another of them. A repeat does not count."""
    seen = _reached(edge(value), edges)
    return [each in seen and each not in edges[:index] for index, each in enumerate(edges)]


def _reached(start: Edge, ends: Sequence[Edge] = ()) -> dict[Any, None]:
    """The edges that a backward pass from the start would cross, if it stopped at the ends, in the order met."""
    seen, pending = dict[Any, None](), [start]
    while pending:
        if (step := pending.pop())[0] is not None and step not in seen:
            seen[step] = None
            pending += [] if step in ends else step[0].next_functions
    return seen


def gradient(value: Tensor, weights: Weights, **options: Any) -> Weights:
    """The gradient of the value. It is dense, and zero for a weight that the value does not depend on."""
    parts: Any = [None] * len(weights)
    if value.requires_grad and weights:
        parts = torch.autograd.grad(value, list(weights.values()), allow_unused=True, **options)
    found = (torch.zeros_like(weights[name]) if g is None else g for name, g in zip(weights, parts, strict=True))
    # Under torch 2.16's vmap, `to_dense` fails even on a dense tensor.
    return {name: g if g.layout == torch.strided else g.to_dense() for name, g in zip(weights, found, strict=True)}
