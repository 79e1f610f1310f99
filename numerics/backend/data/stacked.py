"""Data whose batches are known to be their examples, stacked along the first axis."""

import copy
import tempfile
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...random_numbers.batches import Rows
from ..tensors import leaves, map_leaves, nbytes, tensors, with_tensors
from .batch import Batch, Splitter, as_tensor

MOST_STREAMED_BYTES = 2**34
MOST_STREAMED_EXAMPLES = 10**8


class Indexed:
    """Some examples of a dataset, by their indices."""

    stacked = True

    def __init__(self, indices: Rows, read: Callable[[Rows], Batch]) -> None:
        self._indices, self._read = indices, read

    def __len__(self) -> int:
        return len(self._indices)

    def take(self, rows: Rows) -> Batch:
        return self._read(self._indices[rows])


class InMemory:
    """Tensors or arrays, memory-mapped ones included, whose first axis runs over the examples."""

    stacked = True

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._length = _length(self._batch)

    def __len__(self) -> int:
        return self._length

    def take(self, rows: Rows) -> Batch:
        return copied(self._batch, rows)

    def lend(self, rows: Rows) -> Batch:
        """As `take`, but the inputs may be the user's own memory, which must then only be read."""
        inputs, labels = self._batch
        scattered = rows[-1] - rows[0] != len(rows) - 1 or (np.diff(rows) != 1).any()
        if scattered or not isinstance(inputs, Tensor) or inputs.is_inference():
            return self.take(rows)
        return Batch(inputs[rows[0] : rows[-1] + 1], map_leaves(lambda leaf: _copy_rows(leaf, rows), labels))


class Spooled:
    """A stream of batches, read once into a temporary file so that its examples can be drawn at random."""

    stacked = True

    def __init__(self, batches: Iterable[Any], splitter: Splitter, *, ready_made: bool = False) -> None:
        self.ready_made = ready_made
        """Whether the user made the batches, so that only trying them can show their rows to be examples."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = 0
        generator = getattr(batches, "generator", None)
        if generator is not None:
            batches = copy.copy(batches)
            batches.generator = copy.deepcopy(generator)  # type: ignore[attr-defined]
        for batch in batches:
            self._append(copied(splitter.stacked(batch)))

    def first_batch(self) -> Rows:
        return np.arange(_length(self._template))

    def _append(self, batch: Batch) -> None:
        if not self._length:
            self._template = batch
        if _layout(batch) != _layout(self._template):
            raise ValueError("the batches of a streamed dataset must share their shapes and dtypes: pad them alike")
        self._length += _length(batch)
        columns = [leaf.cpu().reshape(len(leaf), -1).view(torch.uint8) for leaf in tensors(batch)]
        self._file.write(torch.cat(columns, dim=1).numpy().data)
        require_stream_fits(self._file.tell(), self._length)

    def __len__(self) -> int:
        return self._length

    def take(self, rows: Rows) -> Batch:
        template = tensors(self._template)
        widths = [nbytes(leaf[0]) for leaf in template]
        records = np.empty((len(rows), sum(widths)), dtype=np.uint8)
        for record, row in zip(records, rows.tolist(), strict=True):
            self._file.seek(row * record.size)
            self._file.readinto(record.data)
        columns = torch.from_numpy(records).split(widths, dim=1)
        values = [
            column.flatten().clone().view(leaf.dtype).view(len(rows), *leaf.shape[1:])
            for column, leaf in zip(columns, template, strict=True)
        ]
        return with_tensors(self._template, values)


def require_stream_fits(size: int, examples: int) -> None:
    if size > MOST_STREAMED_BYTES or examples > MOST_STREAMED_EXAMPLES:
        raise ValueError("the stream runs past 16 GB or 100 million examples: pass a finite part of it")


def _length(batch: Batch) -> int:
    inputs, labels = ([len(leaf) for leaf in leaves(part)] for part in batch)
    if len({*inputs, *labels}) != 1:
        shown = [", ".join(map(str, dict.fromkeys(lengths))) for lengths in (inputs, labels)]
        raise ValueError(f"mismatched lengths: the inputs have {shown[0]} examples and the labels {shown[1]}")
    return inputs[0]


def _layout(batch: Batch) -> list[tuple[torch.dtype, torch.Size]]:
    return [(leaf.dtype, leaf.shape[1:]) for leaf in tensors(batch)]


def copied(batch: Batch, rows: Rows | None = None) -> Batch:
    chosen = np.arange(_length(batch)) if rows is None else rows
    return Batch(*(map_leaves(lambda leaf: _copy_rows(leaf, chosen), part) for part in batch))


def _copy_rows(leaf: Any, rows: Rows) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf.index_select(0, torch.from_numpy(rows).to(leaf.device))
    return as_tensor(leaf[rows])
