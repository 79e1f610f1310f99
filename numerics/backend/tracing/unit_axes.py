"""Following the axes that number a layer's units through reshapes, reductions and the like.

A linear layer's units lie on its last axis, and a convolution's are its channels. The other axes hold examples
and positions.
"""

import math
from typing import Any

from torch import Tensor

from ...runtime.function_transforms import is_transformed

Axes = tuple[int, ...] | None
"""Counted from the end, so that broadcasting keeps them. None where there are no units, as in attention scores."""

_RESHAPES = frozenset({"reshape", "reshape_as", "flatten", "unflatten"})
_REDUCTIONS = frozenset({"sum", "mean", "max", "min", "amax", "amin", "prod", "std", "var", "logsumexp", "median"})
MATRIX_PRODUCTS = frozenset({"matmul", "rmatmul", "mm", "bmm", "mv", "addmm", "baddbmm"})


def of_weighted(function: str, args: Any, weight: Tensor, result: Tensor) -> Axes:
    """The units that a product with this weight makes."""
    if function.startswith("conv"):
        return (1 - weight.ndim,)
    if function == "einsum" and "->" in args[0]:
        terms, made = args[0].replace(" ", "").split("->")
        operands = args[1] if isinstance(args[1], list | tuple) else args[1:]
        others = "".join(term for term, each in zip(terms.split(","), operands, strict=True) if each is not weight)
        return tuple(index - len(made) for index, letter in enumerate(made) if letter not in others)
    if result.ndim == 0 or weight.ndim == 1:
        return ()
    if function in MATRIX_PRODUCTS and result.ndim > 1 and (weight is args[-1]) == (function == "rmatmul"):
        return (-2,)
    return (-1,)


def after(function: str, args: Any, kwargs: dict[str, Any], before: Tensor, axes: Axes, result: Tensor) -> Axes:
    """Where the units of `before` are in the result of an operation without weights."""
    if not axes:
        return axes
    if shares_memory(before, result) and result is not before:
        return _overlapping(before.shape, before.stride(), axes, result.shape, result.stride())
    if function in _RESHAPES:
        return _overlapping(before.shape, _row_major(before), axes, result.shape, _row_major(result))
    if function in _REDUCTIONS and result.shape != before.shape:
        gone = reduced_axes(args, kwargs, before)
        shift = result.ndim < before.ndim
        return tuple(axis + shift * sum(each > axis for each in gone) for axis in axes if axis not in gone) or None
    if function in ("norm", "linalg_norm", "linalg_vector_norm"):
        return None
    if function == "stack":
        new = _dim(args, kwargs, 0) % result.ndim - result.ndim
        return tuple(axis - (new >= axis) for axis in axes)
    if result.ndim == before.ndim or (-axes[0] <= result.ndim and result.shape[axes[0] :] == before.shape[axes[0] :]):
        return axes
    return (-1,) if result.ndim else None


def reduced_axes(args: Any, kwargs: dict[str, Any], before: Tensor) -> set[int]:
    dims = _dim(args, kwargs, None)
    dims = [dims] if isinstance(dims, int) else dims if isinstance(dims, list | tuple) else range(before.ndim)
    return {dim % before.ndim - before.ndim for dim in dims} if before.ndim else set()


def memory(tensor: Tensor) -> int:
    """The address of its storage, or 0 for a kind of tensor that has none."""
    none = tensor.is_nested or str(tensor.layout) != "torch.strided" or is_transformed(tensor)
    return 0 if none else tensor.untyped_storage().data_ptr()


def shares_memory(first: Tensor, second: Tensor) -> bool:
    return memory(first) == memory(second) != 0


def by_unit(values: Tensor, axes: Axes) -> Tensor:
    """The same values with the units on one last axis, after at least one other."""
    axes = axes or ()
    moved = values.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes)) if axes else values[..., None]
    return moved if moved.ndim > 1 else moved[None]


def _dim(args: Any, kwargs: dict[str, Any], default: Any) -> Any:
    return kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else default))


def _row_major(tensor: Tensor) -> list[int]:
    return [math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.ndim)]


def _overlapping(shape: Any, strides: Any, axes: tuple[int, ...], new_shape: Any, new_strides: Any) -> Axes:
    """An axis spans the distances from its stride to stride × size, however it is split, merged or moved."""
    spans = [(strides[axis], strides[axis] * shape[axis]) for axis in axes if shape[axis] > 1]
    return tuple(
        axis - len(new_shape)
        for axis, (size, stride) in enumerate(zip(new_shape, new_strides, strict=True))
        if size > 1 and any(stride < high and low < stride * size for low, high in spans)
    )
