"""Joining factored gradients: over the uses of a weight, and over batches of examples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..tensors import map_tensors
from .factors import Dense, Factor, Lookup, Outer, Tied


def add(uses: Sequence[Factor]) -> Factor:
    """The gradients of a weight that is used several times."""
    side_by_side = partial(_join, join=torch.cat)
    if joined := side_by_side(uses):
        return joined
    lookup = side_by_side([use for use in uses if isinstance(use, Lookup)])
    outer = side_by_side([use for use in uses if not isinstance(use, Lookup)])
    if isinstance(lookup, Lookup) and isinstance(outer, Outer) and not outer.transposed:
        return Tied(lookup, outer)
    return Dense(sum((use.dense() for use in uses[1:]), uses[0].dense()))


def stack(parts: Sequence[Factor]) -> Factor:
    """The gradients of several batches as one."""
    return _join(parts, _padded_rows) or Dense(torch.cat([part.dense() for part in parts]))


def zeros_like(factor: Factor, examples: int) -> Factor:
    """Zero gradients, in the same form, for examples that never used the weight."""
    return map_tensors(lambda each: each.new_zeros(examples, *each.shape[1:]), factor)


def _join(parts: Sequence[Factor], join: Callable[[list[Tensor], int], Tensor]) -> Factor | None:
    """Factors of one form, joined by a function of their tensors and their axis of positions."""
    if len(parts) < 2:
        return parts[0] if parts else None
    tied = [part for part in parts if isinstance(part, Tied)]
    if len(tied) == len(parts):
        lookup, outer = _join([part.lookup for part in tied], join), _join([part.outer for part in tied], join)
        return Tied(lookup, outer) if isinstance(lookup, Lookup) and isinstance(outer, Outer) else None
    outers = [part for part in parts if isinstance(part, Outer)]
    if len(outers) == len(parts) and len({(part.inputs.shape[1], part.transposed) for part in outers}) == 1:
        inputs, signals = join([part.inputs for part in outers], 2), join([part.signals for part in outers], 3)
        return replace(outers[0], inputs=inputs, signals=signals)
    lookups = [part for part in parts if isinstance(part, Lookup)]
    if len(lookups) == len(parts):
        indices, signals = join([part.indices for part in lookups], 1), join([part.signals for part in lookups], 2)
        return Lookup(indices, signals, lookups[0].table_rows)
    return None


def _padded_rows(parts: list[Tensor], axis: int) -> Tensor:
    longest = max(part.shape[axis] for part in parts)
    later_axes = (0, 0) * (parts[0].ndim - axis - 1)
    padded = (functional.pad(part, (*later_axes, 0, longest - part.shape[axis])) for part in parts)
    return torch.cat(parts if all(part.shape[axis] == longest for part in parts) else list(padded))
