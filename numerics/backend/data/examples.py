"""A user's data, in whatever form, as numbered examples that can be read a few at a time."""

import copy
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from trainability.numerics.backend.tensors import leaves, map_leaves, nbytes, tensors, with_tensors
from trainability.numerics.batches import Rows

MOST_STREAMED_BYTES = 2**34
MOST_STREAMED_EXAMPLES = 10**8
MOST_CACHED_BYTES = 2**28
LABEL_KEYS = ("labels", "label", "targets", "target", "y")


class Batch(NamedTuple):
    inputs: Any
    labels: Any


class Examples(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: Rows) -> Batch:
        """These examples, in fresh tensors that the model is free to overwrite."""


def open_examples(data: Any) -> Examples:
    examples = _open(data)
    if not len(examples):
        raise ValueError("the data is empty")
    return examples


def unlabelled(inputs: Any) -> Batch:
    """The inputs as data, with labels that mean nothing."""
    arrays = _arrays("inputs", inputs)
    return Batch(arrays, np.zeros(len(leaves(arrays)[0]), dtype=np.uint8))


def cached(examples: Examples) -> Examples:
    """For work that reads the data many times: held in memory, if it is small and not there already."""
    if isinstance(examples, InMemory) or len(examples) * nbytes(examples.take(np.arange(1))) > MOST_CACHED_BYTES:
        return examples
    return InMemory(examples.take(np.arange(len(examples))))


def _open(data: Any) -> Examples:
    if isinstance(data, torch_data.DataLoader):
        return _open_loader(data)
    if isinstance(data, torch_data.IterableDataset):
        return Spooled(torch_data.DataLoader(data, batch_size=256))
    if isinstance(data, Mapping) or (isinstance(data, tuple | list) and len(data) == 2):
        return InMemory(data)
    is_dataset = hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, Sequence)
    if is_dataset and not hasattr(data, "__array__"):
        return _open_dataset(data, np.arange(len(data)), torch_data.default_collate)
    raise TypeError(f"data must be a pair (inputs, labels), a Dataset or a DataLoader, got {type(data).__name__}")


def _open_loader(loader: torch_data.DataLoader) -> Examples:
    """A loader stands for the examples that it draws from: its order and batches are no part of the task."""
    dataset, batches = loader.dataset, loader.batch_sampler
    if batches is None or isinstance(dataset, torch_data.IterableDataset):
        return Spooled(loader)
    sampler: Any = batches.sampler if type(batches) is torch_data.BatchSampler else batches
    if type(sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler):
        return _open_dataset(dataset, np.arange(len(sampler.data_source)), loader.collate_fn)
    # Sampling from a copy leaves the sampler's own generator as it was.
    twin = copy.deepcopy(sampler, {id(dataset): dataset})
    epochs = (chain.from_iterable(twin) if sampler is batches else twin for _ in range(2))
    first, second = (np.sort(np.fromiter(epoch, np.int64)) for epoch in epochs)
    if not np.array_equal(first, second):
        raise ValueError("the sampler draws other examples each time, so it is no fixed task: pass the dataset")
    return _open_dataset(dataset, first, loader.collate_fn)


def _open_dataset(dataset: Any, indices: Rows, collate: Callable[[list[Any]], Any]) -> Examples:
    if type(dataset) is torch_data.Subset:
        return _open_dataset(dataset.dataset, np.asarray(dataset.indices)[indices.astype(np.int64)], collate)
    if type(dataset) is torch_data.TensorDataset and collate is torch_data.default_collate:
        whole = InMemory(dataset.tensors)
        return Indexed(indices, whole.take)
    return Indexed(indices, lambda rows: _copied(split_batch(collate([dataset[row] for row in rows.tolist()]))))


class Indexed:
    def __init__(self, indices: Rows, read: Callable[[Rows], Batch]) -> None:
        self._indices, self._read = indices, read

    def __len__(self) -> int:
        return len(self._indices)

    def take(self, rows: Rows) -> Batch:
        return self._read(self._indices[rows])


class InMemory:
    """Tensors or arrays, memory-mapped ones included, whose first axis runs over the examples."""

    def __init__(self, data: Any) -> None:
        self._batch = split_batch(data)
        self._length = _length(self._batch)

    def __len__(self) -> int:
        return self._length

    def take(self, rows: Rows) -> Batch:
        return _copied(self._batch, rows)

    def lend(self, rows: Rows) -> Batch:
        """As `take`, but the inputs may be the user's own memory, which must then only be read."""
        inputs, labels = self._batch
        if not isinstance(inputs, Tensor) or inputs.is_inference() or (np.diff(rows) != 1).any():
            return self.take(rows)
        return Batch(inputs[rows[0] : rows[-1] + 1], map_leaves(lambda leaf: _copy_rows(leaf, rows), labels))


class Spooled:
    """A stream of batches, read once into a temporary file so that its examples can be drawn at random."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = 0
        generator = getattr(batches, "generator", None)
        if generator is not None:
            batches = copy.copy(batches)
            batches.generator = copy.deepcopy(generator)  # type: ignore[attr-defined]
        for batch in batches:
            self._append(_copied(split_batch(batch)))

    def _append(self, batch: Batch) -> None:
        if not self._length:
            self._template = batch
        if _layout(batch) != _layout(self._template):
            raise ValueError("the batches of a streamed dataset must share their shapes and dtypes: pad them alike")
        self._length += _length(batch)
        columns = [leaf.cpu().reshape(len(leaf), -1).view(torch.uint8) for leaf in tensors(batch)]
        self._file.write(torch.cat(columns, dim=1).numpy().data)
        if self._file.tell() > MOST_STREAMED_BYTES or self._length > MOST_STREAMED_EXAMPLES:
            raise ValueError("the stream runs past 16 GB or 100 million examples: pass a finite part of it")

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


def split_batch(batch: Any) -> Batch:
    """Inputs and labels, from a sequence that ends with the labels or a dict that names them."""
    inputs: Any
    if isinstance(batch, Mapping):
        key = next((key for key in LABEL_KEYS if key in batch), None)
        if key is None:
            raise ValueError(f"the data has no labels: expected one of the keys {LABEL_KEYS}, got {list(batch)}")
        inputs, labels = {name: value for name, value in batch.items() if name != key}, batch[key]
        if len(inputs) == 1:
            (inputs,) = inputs.values()
    elif isinstance(batch, tuple | list) and len(batch) >= 2:
        inputs, labels = (batch[0] if len(batch) == 2 else tuple(batch[:-1])), batch[-1]
    else:
        raise ValueError(f"each item of the data must hold inputs and labels, got {type(batch).__name__}")
    return Batch(_arrays("inputs", inputs), _arrays("labels", labels))


def _arrays(role: str, value: Any) -> Any:
    """The value as tensors and arrays, nested in tuples and dicts, with nothing copied."""
    if isinstance(value, Mapping):
        return {key: _arrays(role, item) for key, item in value.items()}
    if isinstance(value, tuple) or (isinstance(value, list) and value and isinstance(value[0], Tensor | np.ndarray)):
        parts = [_arrays(role, item) for item in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if hasattr(value, "to_numpy") and np.asarray(value[:1]).dtype == object:
        # A DataFrame whose columns differ in type.
        value = value.to_numpy(np.float64, na_value=np.nan)
    array = value.detach() if isinstance(value, Tensor) else np.asarray(value)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
        raise TypeError(f"{role} must be real numbers, got {type(value).__name__} of {array.dtype}")
    if not array.ndim:
        raise ValueError(f"{role} must have one row for each example, got a single number")
    return array


def _length(batch: Batch) -> int:
    inputs, labels = ([len(leaf) for leaf in leaves(part)] for part in batch)
    if len({*inputs, *labels}) != 1:
        shown = [", ".join(map(str, dict.fromkeys(lengths))) for lengths in (inputs, labels)]
        raise ValueError(f"mismatched lengths: the inputs have {shown[0]} examples and the labels {shown[1]}")
    return inputs[0]


def _layout(batch: Batch) -> list[tuple[torch.dtype, torch.Size]]:
    return [(leaf.dtype, leaf.shape[1:]) for leaf in tensors(batch)]


def _copied(batch: Batch, rows: Rows | None = None) -> Batch:
    chosen = np.arange(_length(batch)) if rows is None else rows
    return Batch(*(map_leaves(lambda leaf: _copy_rows(leaf, chosen), part) for part in batch))


def _copy_rows(leaf: Any, rows: Rows) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf.index_select(0, torch.from_numpy(rows).to(leaf.device))
    # torch does little with unsigned integers wider than a byte, and nothing with foreign byte order.
    wide_unsigned = leaf.dtype.kind == "u" and leaf.itemsize > 1
    dtype = np.int64 if wide_unsigned else leaf.dtype.newbyteorder("=")
    return torch.from_numpy(np.ascontiguousarray(leaf[rows], dtype=dtype))
