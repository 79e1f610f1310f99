"""Examples that cannot simply be indexed: those that a collate_fn makes into batches, and those of a stream."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable
from typing import IO, Any

import cloudpickle
import numpy as np
import torch

from ..generators import Rows
from ..routes import memory_limit
from .tensors import Batch, map_tensors, nbytes, tensors, with_tensors

MOST_CACHED_BYTES = 2**28
MOST_STREAMED_BYTES = 2**34
MOST_STREAMED_EXAMPLES = 10**8


class Collated:
    """Every batch, down to a single example, is what the collate_fn makes of its items. None is cut from another."""

    stacked = False

    def __init__(self, dataset: Any, indices: Rows, collate: Callable[[list[Any]], Batch]) -> None:
        self._dataset, self._indices, self._collate = dataset, indices, collate
        self._held: dict[int, Any] = {}
        self.shape_of = np.zeros(len(indices), np.int64)
        """After `scan`, a number for each example, which is the same for those whose tensors have the same shapes."""

    def __len__(self) -> int:
        return len(self._indices)

    def take(self, rows: Rows) -> Batch:
        return self._batch([self._item(row) for row in rows.tolist()])

    def part(self, rows: Rows) -> "Collated":
        return Collated(self._dataset, self._indices[rows], self._collate)

    def hold(self, rows: Rows) -> None:
        """Read these items once, so that a dataset's random augmentation of them stays the same."""
        self._held |= {row: self._item(row) for row in rows.tolist()}

    def scan(self) -> list[int]:
        """Collate each example alone, and give the smallest and the largest, whose padding differs most.

        The items are kept in memory as far as they are small.
        """
        numbers: dict[tuple[torch.Size, ...], int] = {}
        room, sizes = memory_limit(MOST_CACHED_BYTES), []
        for row in range(len(self)):
            single = self._batch([item := self._item(row)])
            self.shape_of[row] = numbers.setdefault(tuple(each.shape for each in tensors(single)), len(numbers))
            sizes.append(nbytes(single))
            if (room := room - sizes[-1]) >= 0:
                self._held[row] = item
        return [sizes.index(min(sizes)), len(sizes) - 1 - sizes[::-1].index(max(sizes))]

    def _item(self, row: int) -> Any:
        return self._held[row] if row in self._held else self._dataset[int(self._indices[row])]

    def _batch(self, items: list[Any]) -> Batch:
        # A collate_fn may write to its items, or take keys out of them.
        return self._collate(map_tensors(torch.clone, items))


class _Spool:
    """A temporary file of our own, into which a stream is read once so that it can be drawn from at random."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def _append(self, record: Any, examples: int) -> None:
        self._file.write(record)
        self._length += examples
        if self._file.tell() > MOST_STREAMED_BYTES or self._length > MOST_STREAMED_EXAMPLES:
            raise ValueError("the stream runs past 16 GB or 100 million examples: pass a finite part of it")


class SpooledItems(_Spool):
    """A stream's items, of any kind, as a dataset."""

    def __init__(self, items: Iterable[Any]) -> None:
        super().__init__()
        self._starts = []
        for item in items:
            self._starts.append(self._file.tell())
            # A view would be written with all of the tensor that it is a part of.
            self._append(cloudpickle.dumps(map_tensors(lambda each: each.detach().clone(), item)), 1)

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._starts[index])
        return pickle.load(self._file)


class Spooled(_Spool):
    """The rows of a stream of batches, as examples."""

    stacked = True

    def __init__(self, batches: Iterable[Batch], *, ready_made: bool) -> None:
        super().__init__()
        self.ready_made = ready_made
        """Whether the user made the batches, so that only trying them can show their rows to be examples."""
        layouts = set()
        for batch in batches:
            if not layouts:
                self.first_batch = batch
            layouts.add(tuple((each.dtype, each.shape[1:]) for each in tensors(batch)))
            if len(layouts) > 1:
                raise ValueError("the batches of a streamed dataset must share their shapes and dtypes: pad them alike")
            records = torch.cat([each.cpu().reshape(len(each), -1).view(torch.uint8) for each in tensors(batch)], 1)
            self._append(records.numpy().data, len(records))

    def take(self, rows: Rows) -> Batch:
        template = tensors(self.first_batch)
        widths = [nbytes(each[0]) for each in template]
        records = np.empty((len(rows), sum(widths)), dtype=np.uint8)
        for record, row in zip(records, rows.tolist(), strict=True):
            self._file.seek(row * record.size)
            self._file.readinto(record.data)  # type: ignore[attr-defined]
        columns = zip(torch.from_numpy(records).split(widths, dim=1), template, strict=True)
        values = [
            column.flatten().clone().view(like.dtype).view(len(rows), *like.shape[1:]) for column, like in columns
        ]
        return with_tensors(self.first_batch, values)
