"""The sums behind the units' statistics, which are taken in every step and so must be cheap.

On small CPU tensors numpy takes them, as a call of torch costs several times as much. Sums on a CPU are numpy arrays.
Elsewhere they stay tensors on their device, so that no step waits for it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_SMALL = 2**15
_IN_NUMPY = (torch.float32, torch.float64)


def unit_sums(values: Tensor, over: tuple[int, ...], kinds: tuple[str, ...]) -> list[Any]:
    """Along these axes: of the values for `mean`, of their sizes for `size`, and of 1 where positive for `firing`."""
    if values.is_cpu and values.dtype in _IN_NUMPY and values.numel() <= _SMALL:
        array = values.numpy()
        return [np.add.reduce(_terms(array, kind), over, array.dtype) for kind in kinds]
    return [_kept(_terms(values, kind).sum(over, dtype=_sum_type(values))) for kind in kinds]


class WeightSizes:
    """Σ|weight| along some axes."""

    def __init__(self, weight: Tensor, axes: list[int]) -> None:
        self.weight, self._axes = weight, tuple(axes)
        self._address, self._pieces = 0, list[tuple[np.ndarray, np.ndarray, np.ndarray]]()

    def __call__(self) -> Any:
        weight, axes = self.weight, self._axes
        if weight.data_ptr() != self._address:
            self._address, self._pieces = weight.data_ptr(), self._in_pieces()
        if not self._pieces:
            sizes = weight.detach().abs()
            return _kept(sizes.sum(axes, dtype=_sum_type(weight)) if axes else sizes.to(_sum_type(weight)))
        total, *others = [ones @ np.abs(rows, room) for ones, rows, room in self._pieces]
        for more in others:
            total += more
        return total if len(axes) == 1 else np.add.reduce(total.reshape(1, *weight.shape[1:]), axes)

    def _in_pieces(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Views of a few rows each, with room in the cache for their sizes. None where torch's threads do better."""
        weight = self.weight.detach()
        suits = weight.is_cpu and weight.dtype in _IN_NUMPY and weight.is_contiguous() and 0 in self._axes
        if not suits or weight.numel() * (torch.get_num_threads() - 1) > 16 * _SMALL:
            return []
        matrix = weight.numpy().reshape(len(weight), -1)
        room = np.empty_like(matrix[: max(_SMALL // matrix.shape[1], 1)])
        pieces = [matrix[start : start + len(room)] for start in range(0, len(matrix), len(room))]
        return [(np.ones(len(rows), rows.dtype), rows, room[: len(rows)]) for rows in pieces]


def stacked(sums: list[Any]) -> np.ndarray:
    """One flat row for each."""
    rows = torch.stack(sums).cpu().numpy() if isinstance(sums[0], Tensor) else np.array(sums)
    return rows.reshape(len(sums), -1)


def _terms(values: Any, kind: str) -> Any:
    return values if kind == "mean" else abs(values) if kind == "size" else values > 0


def _kept(sums: Tensor) -> Any:
    return sums.numpy() if sums.is_cpu else sums


def _sum_type(values: Tensor) -> torch.dtype:
    return torch.float64 if values.dtype == torch.float64 else torch.float32
