"""The sums behind the units' statistics, which are taken in every step and so must be cheap.

Sums on a CPU are numpy arrays. Elsewhere they stay tensors on their device, so that no step waits for it.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....engine.column_sums import TERMS, add_rows_to

_WORTH_THREADS = 2**20


def summed(values: Tensor, axes: tuple[int, ...], term: str) -> Any:
    """One of the `TERMS` of a detached tensor, along these increasing axes, counted from the first."""
    if _suits_the_kernel(values, axes):
        return _by_kernel(values.numpy().reshape(-1), *_layout(values.shape, axes), TERMS.index(term))
    terms = values if term == "mean" else values.abs() if term == "size" else values > 0
    sums = terms[None].sum([0, *(axis + 1 for axis in axes)], dtype=torch.promote_types(values.dtype, torch.float32))
    return sums.flatten().numpy() if sums.is_cpu else sums.flatten()


class WeightSizes:
    """Σ|weight| along some axes. It keeps its view of the weight, which takes longer to make than a small sum."""

    def __init__(self, weight: Tensor, axes: list[int]) -> None:
        self.weight, self._axes, self._address = weight, tuple(axes), 0
        self._arguments: tuple[Any, ...] = ()

    def __call__(self) -> Any:
        if self.weight.data_ptr() != self._address:
            weight, self._address, self._arguments = self.weight.detach(), self.weight.data_ptr(), ()
            if _suits_the_kernel(weight, self._axes):
                self._arguments = weight.numpy().reshape(-1), *_layout(weight.shape, self._axes), TERMS.index("size")
        return _by_kernel(*self._arguments) if self._arguments else summed(self.weight.detach(), self._axes, "size")


def stacked(sums: list[Any]) -> np.ndarray:
    return (torch.cat(sums).cpu().numpy() if torch.is_tensor(sums[0]) else np.concatenate(sums)).reshape(len(sums), -1)


def _suits_the_kernel(values: Tensor, axes: tuple[int, ...]) -> bool:
    is_plain = values.dtype is torch.float32 and values.is_cpu and values.is_contiguous() and axes[:1] == (0,)
    return is_plain and (values.numel() < _WORTH_THREADS or torch.get_num_threads() == 1)


@lru_cache(1024)
def _layout(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The kernel sums the leading axes. Returns the length of what is left, its shape, and its axes still to sum."""
    leading = sum(axis == place for place, axis in enumerate(axes))
    return math.prod(shape[leading:]), tuple(shape[leading:]), tuple(axis - leading for axis in axes[leading:])


def _by_kernel(flat: np.ndarray, width: int, shape: tuple[int, ...], axes: tuple[int, ...], term: int) -> np.ndarray:
    sums = np.zeros(width, np.float32)
    add_rows_to(sums, flat, term)
    return np.add.reduce(sums.reshape(shape), axes).ravel() if axes else sums
