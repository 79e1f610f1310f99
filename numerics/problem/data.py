"""A user's data, in whatever form, as numbered examples that can be read a few at a time."""

import copy
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

import cloudpickle
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    TensorDataset,
    default_collate,
)

from ..routes import memory_limit
from ..seeds import Rows
from ..torch_compat import pytree
from .tensors import form, is_graph, leaves, map_tensors, nbytes, select_rows, tensors

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
MOST_CACHED_BYTES = 2**28
MOST_STREAMED_BYTES = 2**34
MOST_STREAMED_EXAMPLES = 10**8


class Batch(NamedTuple):
    inputs: Any
    labels: Any


class MissingLabels(ValueError, TypeError):
    """The loss needs labels, and the data has none."""


@dataclass
class Splitter:
    """Splits the batches of one dataset into inputs and labels, and remembers what it saw of their form."""

    needs_labels: bool = True
    labelled: bool = True
    """If not, each example is given a zero as its label, which only counts it."""
    label_key: str | None = None
    input_key: str | None = None
    """The name of the one input, if the batch was a dict of that and the labels."""
    ready_made: bool = False
    """Whether the user made the batches, so that only trying them can show their rows to be examples."""

    def stacked(self, batch: Any) -> Batch:
        """For tensors or arrays whose first axis runs over the examples. Nothing is copied."""
        inputs, labels = self._split(batch)
        inputs = _arrays("inputs", inputs)
        return Batch(inputs, _arrays("labels", labels) if self.labelled else _no_labels(len(leaves(inputs)[0])))

    def collated(self, batch: Any, count: int) -> Batch:
        """For whatever a collate_fn made of `count` examples. Its tensors are copied, and nothing else is changed."""
        inputs, labels = self._split(batch)
        if isinstance(labels, list | tuple) and all(isinstance(each, int | float | np.number) for each in labels):
            labels = np.asarray(labels)
        parts = _as_tensors((inputs, labels if self.labelled else _no_labels(count)))
        return Batch(*map_tensors(lambda each: each.detach().clone(), parts))

    def _split(self, batch: Any) -> tuple[Any, Any]:
        """From a sequence that ends with the labels, or a dict or an object that names them."""
        inputs: Any = batch
        if isinstance(batch, Mapping):
            self.label_key = next((key for key in LABEL_KEYS if key in batch), None)
            inputs = dict(batch)
            labels = inputs.pop(self.label_key, None)
            if len(inputs) == 1:
                ((self.input_key, inputs),) = inputs.items()
        elif isinstance(batch, tuple | list) and batch and not isinstance(batch, PackedSequence):
            inputs, labels = batch[0] if len(batch) < 3 else tuple(batch[:-1]), batch[-1] if batch[1:] else None
        else:
            labels = next((found for key in LABEL_KEYS if (found := getattr(batch, key, None)) is not None), None)
        self.labelled = labels is not None
        if self.needs_labels and not self.labelled:
            raise MissingLabels(f"the data has no labels: give inputs and labels, or one of the keys {LABEL_KEYS}")
        return inputs, labels


def unlabelled(inputs: Any) -> Batch:
    """The inputs as data that has no labels."""
    return Batch(inputs, None)


def allowing_bare_inputs(data: Any) -> Any:
    """For work that needs no labels, where a tensor or an array alone is the inputs."""
    inputs = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    return unlabelled(inputs) if isinstance(inputs, Tensor | np.ndarray) else data


def _no_labels(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.uint8, device="cpu")


def _as_tensors(value: Any) -> Any:
    """The value with its arrays of numbers as tensors, and its mappings as dicts."""
    if isinstance(value, Mapping) and not is_graph(value):
        return {key: _as_tensors(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_as_tensors, value))
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return value
    # torch does little with unsigned integers wider than a byte, and nothing with foreign byte order.
    wide_unsigned = value.dtype.kind == "u" and value.itemsize > 1
    return torch.from_numpy(np.ascontiguousarray(value, np.int64 if wide_unsigned else value.dtype.newbyteorder("=")))


def _arrays(role: str, value: Any) -> Any:
    """The value as tensors and arrays, nested in tuples and dicts, with nothing copied."""
    if isinstance(value, Mapping):
        return {key: _arrays(role, item) for key, item in value.items()}
    if is_graph(value) or isinstance(value, PackedSequence) or (isinstance(value, Tensor) and value.is_sparse):
        what = "sparse tensor" if isinstance(value, Tensor) else type(value).__name__
        raise TypeError(f"a {what} cannot be cut into examples: pass a DataLoader that collates them")
    if isinstance(value, tuple) or (isinstance(value, list) and value and isinstance(value[0], Tensor | np.ndarray)):
        return getattr(value, "_make", tuple)([_arrays(role, item) for item in value])
    if hasattr(value, "to_numpy") and np.asarray(value[:1]).dtype == object:
        value = value.to_numpy(np.float64, na_value=np.nan)  # A DataFrame whose columns differ in type.
    array = value.detach() if isinstance(value, Tensor) else np.asarray(value)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
        raise TypeError(f"{role} must be real numbers, got {type(value).__name__} of {array.dtype}")
    if not array.ndim:
        raise ValueError(f"{role} must have one row for each example, got a single number")
    return array


class Examples(Protocol):
    stacked: bool
    """Whether row i of each tensor in a batch is known to be example i. If not, a batch must never be cut."""

    def __len__(self) -> int: ...

    def take(self, rows: Rows) -> Batch:
        """These examples, in fresh tensors that the model is free to overwrite."""


class InMemory:
    """Tensors or arrays, memory-mapped ones included, whose first axis runs over the examples."""

    stacked = True

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._length, *others = dict.fromkeys(map(len, leaves(batch)))
        if others:
            raise ValueError(f"mismatched lengths: the data has both {self._length} and {others[0]} examples")

    def __len__(self) -> int:
        return self._length

    def take(self, rows: Rows) -> Batch:
        return Batch(_copy_rows(self._batch.inputs, rows), self.labels(rows))

    def labels(self, rows: Rows) -> Any:
        return _copy_rows(self._batch.labels, rows)


def _copy_rows(tree: Any, rows: Rows) -> Any:
    if isinstance(tree, tuple | dict):
        return pytree.tree_map(lambda leaf: _copy_rows(leaf, rows), tree)
    if isinstance(tree, Tensor):
        return tree.index_select(0, torch.from_numpy(rows.copy()).to(tree.device))
    return _as_tensors(tree[rows])


def _whole(examples: Examples) -> Batch:
    return examples.take(np.arange(len(examples)))


@dataclass
class Indexed:
    """Some examples of a dataset, by their indices."""

    indices: Rows
    read: Callable[[Rows], Batch]
    stacked = True

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, rows: Rows) -> Batch:
        return self.read(self.indices[rows])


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

    def scan(self) -> Rows:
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
        return np.argsort(sizes, kind="stable")[[0, -1]]

    def _item(self, row: int) -> Any:
        return self._held[row] if row in self._held else self._dataset[int(self._indices[row])]

    def _batch(self, items: list[Any]) -> Batch:
        # A collate_fn may write to its items, or take keys out of them.
        return self._collate(map_tensors(torch.clone, items))


def _spooled(batches: Iterator[Any]) -> Any:
    """Join a stream's tensors in temporary files, and map those to memory so that they can be read at random."""
    if (first := next(batches, None)) is None:
        raise ValueError("the data is empty")
    with ExitStack() as stack:
        files, examples = [stack.enter_context(tempfile.TemporaryFile()) for _ in tensors(first)], 0
        for batch in chain([first], batches):
            if form(select_rows(batch, slice(1))) != form(select_rows(first, slice(1))):
                raise ValueError("the batches of a streamed dataset must share their shapes and dtypes: pad them alike")
            for file, part in zip(files, tensors(batch), strict=True):
                file.write(part.cpu().flatten().view(torch.uint8).numpy().data)
            examples += len(part)
            if examples > MOST_STREAMED_EXAMPLES or sum(file.tell() for file in files) > MOST_STREAMED_BYTES:
                raise ValueError("the stream runs past 16 GB or 100 million examples: pass a finite part of it")
        written = (torch.from_numpy(np.memmap(file, mode="c")) for file in files)
        return map_tensors(lambda like: next(written).view(like.dtype).view(-1, *like.shape[1:]), first)


def _spooled_items(items: Iterable[Any]) -> tuple[int, Callable[[int], Any]]:
    """The number of a stream's items, of any kind, and a function that reads one."""
    # A view would be written with all of the tensor that it is a part of.
    pickles = (bytearray(cloudpickle.dumps(map_tensors(lambda each: each.detach().clone(), item))) for item in items)
    written, sizes = _spooled(_as_tensors((np.array(each), np.array([len(each)]))) for each in pickles)
    starts = np.append(0, sizes.numpy().cumsum())
    return len(sizes), lambda index: pickle.loads(written[starts[index] :].numpy())


def cached(examples: Examples) -> Examples:
    """For work that reads the data many times: held in memory, if it is small and not there already."""
    if isinstance(examples, InMemory | Collated):
        return examples
    fits = len(examples) * nbytes(examples.take(np.arange(1))) <= memory_limit(MOST_CACHED_BYTES)
    return InMemory(_whole(examples)) if fits else examples


@dataclass(frozen=True)
class OpenData:
    """Data that has been opened once, for several models to be measured on."""

    examples: Examples
    splitter: Splitter

    def __len__(self) -> int:
        return len(self.examples)

    def part(self, rows: Rows) -> "OpenData":
        """These examples, in this order."""
        examples = self.examples
        part = examples.part(rows) if isinstance(examples, Collated) else Indexed(rows, examples.take)
        return OpenData(cached(part) if isinstance(examples, InMemory) else part, self.splitter)


def open_data(data: Any, needs_labels: bool = True) -> OpenData:
    """The examples of a pair, a dict, a Dataset or a DataLoader."""
    if isinstance(data, OpenData):
        return data
    splitter = Splitter(needs_labels)
    examples = _open(data, splitter)
    if not len(examples):
        raise ValueError("the data is empty")
    return OpenData(examples, splitter)


def _open(data: Any, splitter: Splitter) -> Examples:
    if isinstance(data, DataLoader | IterableDataset):
        return _open_loader(data if isinstance(data, DataLoader) else DataLoader(data, batch_size=256), splitter)
    if is_graph(data):
        raise TypeError("a graph is one example: pass torch_geometric's DataLoader of a list of graphs")
    if isinstance(data, Mapping) or (isinstance(data, tuple | list) and len(data) == 2):
        return InMemory(splitter.stacked(data))
    is_dataset = hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, Sequence)
    if is_dataset and not hasattr(data, "__array__"):
        return _open_dataset(data, np.arange(len(data)), default_collate, splitter)
    raise TypeError(f"data must be a pair (inputs, labels), a Dataset or a DataLoader, got {type(data).__name__}")


def _open_loader(loader: DataLoader, splitter: Splitter) -> Examples:
    """A loader stands for the examples that it draws from: its order and its batches do not matter.

    A stream is read once, into temporary files. So are ready-made batches, whose rows are taken for the examples.
    """
    dataset: Any = loader.dataset
    batches, collate, streams = loader.batch_sampler, loader.collate_fn, isinstance(dataset, IterableDataset)
    if batches is None and type(loader.sampler) is BatchSampler:
        # The dataset is given a list of indices, and so does the collating.
        batches, dataset = loader.sampler, range(sys.maxsize)
        collate = lambda indices: loader.collate_fn(loader.dataset[indices])  # noqa: E731
    if batches is None or (streams and collate is default_collate):
        twin = copy.copy(loader)
        twin.generator = copy.deepcopy(loader.generator)
        splitter.ready_made = batches is None
        return InMemory(_spooled(_whole(InMemory(splitter.stacked(each))) for each in twin))
    if streams:
        count, read = _spooled_items(dataset)
        return _open_dataset(range(count), np.arange(count), lambda rows: collate(list(map(read, rows))), splitter)
    sampler: Any = batches.sampler if type(batches) is BatchSampler else batches
    if type(sampler) in (SequentialSampler, RandomSampler):
        return _open_dataset(dataset, np.arange(len(sampler.data_source)), collate, splitter)
    # Sampling from a copy leaves the sampler's own generator as it was.
    own = copy.deepcopy(sampler, {id(loader.dataset): loader.dataset})
    first, second = (np.sort(np.fromiter(chain(*own) if sampler is batches else own, np.int64)) for _ in range(2))
    if not np.array_equal(first, second):
        raise ValueError("the sampler draws other examples each time, so it is no fixed task: pass the dataset")
    return _open_dataset(dataset, first, collate, splitter)


def _open_dataset(dataset: Any, indices: Rows, collate: Callable[[list[Any]], Any], splitter: Splitter) -> Examples:
    if type(dataset) is Subset:
        return _open_dataset(dataset.dataset, np.asarray(dataset.indices, np.int64)[indices], collate, splitter)
    if collate is default_collate and len(indices):
        if type(dataset) is TensorDataset:
            return Indexed(indices, InMemory(splitter.stacked(dataset.tensors)).take)
        if is_graph(first := dataset[int(indices[0])]):
            raise TypeError("a dataset of graphs needs their collate_fn: pass torch_geometric's DataLoader of it")
        if all(isinstance(leaf, Tensor) for leaf in leaves(collate([first]))):
            # Stacking the items makes fresh tensors.
            return Indexed(indices, lambda rows: splitter.stacked(collate([dataset[row] for row in rows.tolist()])))
    return Collated(dataset, indices, lambda items: splitter.collated(collate(items), len(items)))
