"""Data with a collate_fn of the user's own, which alone knows how examples make a batch."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np
import torch

from ...random_numbers.batches import Rows
from ..tensors import map_tensors, nbytes, tensors
from .batch import Batch, Splitter
from .stacked import require_stream_fits

MOST_CACHED_BYTES = 2**28


class Collated:
    """Every batch, down to a single example, is what the collate_fn makes of its items. None is cut from another."""

    stacked = False

    def __init__(self, dataset: Any, indices: Rows, collate: Callable[[list[Any]], Any], splitter: Splitter) -> None:
        self._dataset, self._indices, self._collate, self._splitter = dataset, indices, collate, splitter
        self._held: dict[int, Any] = {}
        self._shapes: dict[tuple[torch.Size, ...], int] = {}
        self.shape_of = np.zeros(len(indices), np.int64)
        """After `scan`, a number for each example, which is the same for those whose tensors have the same shapes."""

    def __len__(self) -> int:
        return len(self._indices)

    def take(self, rows: Rows) -> Batch:
        return self._batch([self._item(row) for row in rows.tolist()])

    def part(self, rows: Rows) -> "Collated":
        return Collated(self._dataset, self._indices[rows], self._collate, self._splitter)

    def hold(self, rows: Rows) -> None:
        """Read these items once, so that a dataset's random augmentation of them stays the same."""
        self._held |= {row: self._item(row) for row in rows.tolist()}

    def scan(self) -> Rows:
        """Collate each example alone, and give those of extreme shapes: first the smallest and last the largest.

        Padding differs most between these. The items are kept in memory as far as they are small.
        """
        size = 0
        for row in range(len(self)):
            item = self._item(row)
            single = self._batch([item])
            shapes = tuple(each.shape for each in tensors(single))
            self.shape_of[row] = self._shapes.setdefault(shapes, len(self._shapes))
            if (size := size + nbytes(single)) <= MOST_CACHED_BYTES:
                self._held[row] = item
        if len(self._shapes) == 1:
            return np.arange(0)
        sizes = np.zeros((len(self._shapes), max(map(len, self._shapes))))
        for shapes, number in self._shapes.items():
            sizes[number, : len(shapes)] = [shape.numel() for shape in shapes]
        smallest, *_, largest = sizes.sum(1).argsort().tolist()
        others = [
            each for each in dict.fromkeys([*sizes.argmax(0), *sizes.argmin(0)]) if each not in (smallest, largest)
        ]
        return np.array([(self.shape_of == number).argmax() for number in (smallest, *others, largest)])

    def _item(self, row: int) -> Any:
        return self._held[row] if row in self._held else self._dataset[int(self._indices[row])]

    def _batch(self, items: list[Any]) -> Batch:
        # A collate_fn may write to its items, or take keys out of them.
        return self._splitter.collated(self._collate([map_tensors(torch.clone, item) for item in items]), len(items))


class SpooledItems:
    """A stream's items, written once to a temporary file of our own so that they can be read in any order."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        for item in items:
            self._starts.append(self._file.tell())
            # A view would be written with all of the tensor that it is a part of.
            cloudpickle.dump(map_tensors(lambda each: each.detach().clone(), item), self._file)
            require_stream_fits(self._file.tell(), len(self._starts))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._starts[index])
        return pickle.load(self._file)
