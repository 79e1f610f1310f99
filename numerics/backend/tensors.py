"""Tensors nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    # The plain cases come first because pytree takes longer over them than a small layer takes to run.
    if isinstance(tree, Tensor):
        return function(tree)
    if type(tree) in (tuple, list):
        return type(tree)(map_tensors(function, part) for part in tree)
    if type(tree) is dict:
        return {key: map_tensors(function, part) for key, part in tree.items()}
    return pytree.tree_map_only(Tensor, function, tree)


def tensors(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    if type(tree) in (tuple, list, dict):
        return [leaf for part in (tree.values() if type(tree) is dict else tree) for leaf in tensors(part)]
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def leaves(tree: Any) -> list[Any]:
    """Everything in the containers, whether a tensor or not."""
    return pytree.tree_leaves(tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return pytree.tree_map(function, tree) if isinstance(tree, tuple | dict) else function(tree)


def with_tensors(template: Any, replacements: list[Tensor]) -> Any:
    """The template with its tensors replaced in order."""
    remaining = iter(replacements)
    return map_tensors(lambda _: next(remaining), template)


def select_rows(tree: Any, rows: slice | int) -> Any:
    return map_tensors(lambda tensor: tensor[rows], tree)


def flattened(tree: Any) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors(tree)])


def nbytes(tree: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors(tree))


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float64, which Apple's GPUs lack."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def squared_norm(tree: Any) -> float:
    flats = (widen(tensor.detach()).flatten() for tensor in tensors(tree))
    return sum(float(flat @ flat) for flat in flats)


def agree(first: Any, second: Any, tolerance: float) -> bool:
    """Whether two trees differ by at most `tolerance` times their size."""
    left, right = tensors(first), tensors(second)
    if [tensor.numel() for tensor in left] != [tensor.numel() for tensor in right]:
        return False
    pairs = [(a.flatten(), b.flatten()) for a, b in zip(left, right, strict=True) if a.is_floating_point()]
    # Equal infinities, such as masked logits, agree and have no size.
    gaps = [torch.where(a == b, 0, a - b) for a, b in pairs]
    return squared_norm(gaps) <= tolerance**2 * squared_norm([a.nan_to_num(0, 0, 0) for a, _ in pairs])


def all_finite(tree: Any) -> bool:
    return all(bool(torch.isfinite(tensor).all()) for tensor in tensors(tree) if tensor.is_floating_point())
