"""Following numbered units through operations that move or pool them, by running those operations on the numbers.

Labels are whole numbers in the shape of an operation's value, with −1 for an entry that comes from elsewhere.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ..tensors import map_tensors, tensors
from ..tracing.graph import Operation
from .entries import Unsafe

PADDING = -2
"""The label of a constant 0."""


def numbered(shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    """Labels that count along these axes."""
    kept = {axis % len(shape) for axis in axes}
    sizes = [size if axis in kept else 1 for axis, size in enumerate(shape)]
    return torch.arange(math.prod(sizes), device="cpu").view(sizes).expand(*shape)


def along(labels: Tensor, axes: Sequence[int]) -> Tensor:
    """The label at each place on these axes, which must not depend on the others. The rest get length 1."""
    others = [axis for axis in range(labels.ndim) if axis not in {each % labels.ndim for each in axes}]
    if not others:
        return labels.clamp(min=-1)
    largest = labels.amax(others, keepdim=True)
    if ((labels != largest) & (labels != PADDING)).any():
        raise Unsafe("the same weights also serve other values")
    return largest.clamp(min=-1)


def moved(operation: Operation, given: Mapping[Operation, Tensor]) -> Tensor:
    """The labels of its value, from those of some of its operands. No entry may mix two labels."""
    unsafe = Unsafe(f"{operation.function} mixes them with each other or with other values")
    call, other = operation.call, max(int(each.max()) for each in given.values()) + 1
    if call is None or operation.weights:
        raise unsafe
    sources = {id(tensor): source for tensor, source in call.data if tensor.is_floating_point()}

    def run(code: Callable[[Tensor], Tensor]) -> Tensor:
        def argument(tensor: Tensor) -> Tensor:
            copy = tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True)
            if id(tensor) in sources:
                labels = given.get(sources[id(tensor)], torch.tensor(-1, device="cpu"))
                copy.copy_(code(labels.where(labels >= 0, other).double()) * (labels != PADDING))
            return copy

        args, kwargs = map_tensors(argument, (call.args, call.kwargs))
        result = call.func(*args, **kwargs)
        return tensors(args[0] if result is None else result)[operation.position]

    # An average of two labels fails for their squares, and their maximum for their reversed order.
    try:
        mass, rising, falling, squares = map(
            run, (torch.ones_like, lambda x: x + 1, lambda x: other + 1 - x, lambda x: (x + 1) ** 2)
        )
    except (RuntimeError, TypeError, IndexError):
        raise unsafe from None
    found = (rising / mass).nan_to_num(0, 0, 0).round()
    expected = (found, other + 2 - found, found**2)
    pairs = zip((rising, falling, squares), expected, strict=True)
    if not mass.is_floating_point() or not all(torch.allclose(a, b * mass, 1e-12, 1e-12) for a, b in pairs):
        raise unsafe
    return (found.long() - 1).where(found <= other, -1).where(mass != 0, PADDING)
