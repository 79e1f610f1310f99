"""The ways in which a loss may count the terms that it averages. Each gives a count for each row of the labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..tensors import tensors, widen
from .labels import IGNORED

Masses = Callable[[Any], Tensor]
MOST_LABEL_TENSORS = 4


def row_sums(values: Tensor) -> Tensor:
    return widen(values).sum(tuple(range(1, values.ndim))) if values.ndim > 1 else widen(values).reshape(-1)


def entries(labels: Tensor) -> Tensor:
    return torch.full(labels.shape[:1] or (1,), labels.shape[1:].numel(), dtype=torch.float64, device="cpu")


def rows(labels: Any) -> Tensor:
    found = tensors(labels)
    return torch.ones(found[0].shape[:1] or (1,) if found else len(labels), dtype=torch.float64, device="cpu")


def usual_masses(labels: Any) -> list[Masses]:
    """What a loss that can only be run may be a mean over, the likeliest first."""
    counts: list[Callable[[Tensor], Tensor]] = [
        lambda each: row_sums(each != IGNORED),
        lambda each: row_sums(each[..., 1:] != IGNORED),
        lambda each: row_sums(each != 0),
        lambda each: row_sums(each[..., 1:] != 0),
        rows,
    ]

    def of_tensor(index: int, count: Callable[[Tensor], Tensor]) -> Masses:
        return lambda labels: count(tensors(labels)[index])

    found = tensors(labels)[:MOST_LABEL_TENSORS]
    counts[-1:-1] = [partial(_unpadded, pad, start) for pad in _paddings(found) for start in (0, 1)]
    ways = [of_tensor(index, count) for index, each in enumerate(found) if each.ndim for count in counts]
    items: list[Masses] = [lambda labels: rows([None] * len(labels))] if isinstance(labels, list | tuple) else []
    return [rows, *items, *ways]


def _unpadded(pad: int, start: int, labels: Tensor) -> Tensor:
    return row_sums(labels[..., start:] != pad)


def _paddings(labels: list[Tensor]) -> set[int]:
    """The commonest of the whole-number labels, which a loss may ignore as padding."""
    classes = [each for each in labels if each.ndim > 1 and each.numel() and not each.is_floating_point()]
    return {int(each.cpu().flatten().long().mode().values) for each in classes} - {0, IGNORED}


def require_mass(mass: float) -> float:
    if not mass:
        raise ValueError("every label is ignored, so there is no loss")
    return mass
