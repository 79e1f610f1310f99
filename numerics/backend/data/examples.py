"""A user's data, in whatever form, as numbered examples that can be read a few at a time."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
from torch import Tensor
from torch.utils import data as torch_data

from ...random_numbers.batches import Rows
from ..tensors import is_graph, leaves, nbytes
from .batch import Batch, Splitter
from .collated import MOST_CACHED_BYTES, Collated, SpooledItems
from .stacked import Indexed, InMemory, Spooled, copied


class Examples(Protocol):
    stacked: bool
    """Whether row i of each tensor in a batch is known to be example i. If not, a batch must never be cut."""

    def __len__(self) -> int: ...

    def take(self, rows: Rows) -> Batch:
        """These examples, in fresh tensors that the model is free to overwrite."""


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
        if isinstance(examples, Collated):
            return OpenData(examples.part(rows), self.splitter)
        in_memory = isinstance(examples, InMemory) and _fits_in_memory(examples)
        return OpenData(InMemory(examples.take(rows)) if in_memory else Indexed(rows, examples.take), self.splitter)


def open_data(data: Any, needs_labels: bool = True) -> OpenData:
    if isinstance(data, OpenData):
        return data
    splitter = Splitter(needs_labels=needs_labels)
    return OpenData(open_examples(data, splitter), splitter)


def open_examples(data: Any, splitter: Splitter) -> Examples:
    examples = _open(data, splitter)
    if not len(examples):
        raise ValueError("the data is empty")
    return examples


def unlabelled(inputs: Any) -> Batch:
    """The inputs as data that has no labels."""
    return Batch(inputs, None)


def cached(examples: Examples) -> Examples:
    """For work that reads the data many times: held in memory, if it is small and not there already."""
    if isinstance(examples, InMemory | Collated):
        return examples
    return InMemory(examples.take(np.arange(len(examples)))) if _fits_in_memory(examples) else examples


def _fits_in_memory(examples: Examples) -> bool:
    return len(examples) * nbytes(examples.take(np.arange(1))) <= MOST_CACHED_BYTES


def _open(data: Any, splitter: Splitter) -> Examples:
    if isinstance(data, torch_data.DataLoader):
        return _open_loader(data, splitter)
    if isinstance(data, torch_data.IterableDataset):
        return Spooled(torch_data.DataLoader(data, batch_size=256), splitter)
    if is_graph(data):
        raise TypeError("a graph is one example: pass torch_geometric's DataLoader of a list of graphs")
    if isinstance(data, Mapping) or (isinstance(data, tuple | list) and len(data) == 2):
        return InMemory(splitter.stacked(data))
    is_dataset = hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, Sequence)
    if is_dataset and not hasattr(data, "__array__"):
        return _open_dataset(data, np.arange(len(data)), torch_data.default_collate, splitter)
    raise TypeError(f"data must be a pair (inputs, labels), a Dataset or a DataLoader, got {type(data).__name__}")


def _open_loader(loader: torch_data.DataLoader, splitter: Splitter) -> Examples:
    """A loader stands for the examples that it draws from: its order and batches are no part of the task."""
    dataset: Any = loader.dataset
    batches = loader.batch_sampler
    streams = isinstance(dataset, torch_data.IterableDataset)
    collate = loader.collate_fn
    if batches is None and type(loader.sampler) is torch_data.BatchSampler:
        # The dataset is given a list of indices, and so does the collating.
        whole, finish, batches = dataset, collate, loader.sampler
        dataset, collate = range(sys.maxsize), lambda indices: finish(whole[indices])
    if batches is None or (streams and collate is torch_data.default_collate):
        return Spooled(loader, splitter, ready_made=batches is None)
    if streams:
        items = SpooledItems(dataset)
        return Collated(items, np.arange(len(items)), collate, splitter)
    sampler: Any = batches.sampler if type(batches) is torch_data.BatchSampler else batches
    if type(sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler):
        return _open_dataset(dataset, np.arange(len(sampler.data_source)), collate, splitter)
    # Sampling from a copy leaves the sampler's own generator as it was.
    twin = copy.deepcopy(sampler, {id(loader.dataset): loader.dataset})
    epochs = (chain.from_iterable(twin) if sampler is batches else twin for _ in range(2))
    first, second = (np.sort(np.fromiter(epoch, np.int64)) for epoch in epochs)
    if not np.array_equal(first, second):
        raise ValueError("the sampler draws other examples each time, so it is no fixed task: pass the dataset")
    return _open_dataset(dataset, first, collate, splitter)


def _open_dataset(dataset: Any, indices: Rows, collate: Callable[[list[Any]], Any], splitter: Splitter) -> Examples:
    if type(dataset) is torch_data.Subset:
        return _open_dataset(dataset.dataset, np.asarray(dataset.indices)[indices.astype(np.int64)], collate, splitter)
    if collate is torch_data.default_collate and len(indices):
        if type(dataset) is torch_data.TensorDataset:
            return Indexed(indices, InMemory(splitter.stacked(dataset.tensors)).take)
        if is_graph(first := dataset[int(indices[0])]):
            raise TypeError("a dataset of graphs needs their collate_fn: pass torch_geometric's DataLoader of it")
        if all(isinstance(leaf, Tensor) for leaf in leaves(collate([first]))):
            return Indexed(indices, lambda rows: copied(splitter.stacked(collate([dataset[i] for i in rows.tolist()]))))
    return Collated(dataset, indices, collate, splitter)
