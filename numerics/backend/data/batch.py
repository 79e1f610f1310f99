"""Telling a batch's labels from its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ..tensors import is_graph, leaves, map_tensors

LABEL_KEYS = ("labels", "label", "targets", "target", "y")


class MissingLabels(ValueError, TypeError):
    """The loss needs labels, and the data has none."""


class Batch(NamedTuple):
    inputs: Any
    labels: Any


@dataclass
class Splitter:
    """Splits the batches of one dataset, and remembers what it saw of their form."""

    needs_labels: bool = True
    labelled: bool = True
    """If not, each example is given a zero as its label, which only counts it."""
    label_key: str | None = None
    input_key: str | None = None
    """The name of the one input, if the batch was a dict of that and the labels."""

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
        parts = _as_tensors(inputs), _as_tensors(labels) if self.labelled else _no_labels(count)
        return Batch(*map_tensors(lambda each: each.detach().clone(), parts))

    def _split(self, batch: Any) -> tuple[Any, Any]:
        """From a sequence that ends with the labels, or a dict or an object that names them."""
        labels, lack = None, f"each item of the data must hold inputs and labels, got {type(batch).__name__}"
        inputs: Any = batch
        if isinstance(batch, Mapping):
            self.label_key = next((key for key in LABEL_KEYS if key in batch), None)
            lack = f"the data has no labels: expected one of the keys {LABEL_KEYS}, got {list(batch)}"
            inputs = {name: value for name, value in batch.items() if name != self.label_key}
            labels = batch[self.label_key] if self.label_key else None
            if len(inputs) == 1:
                ((self.input_key, inputs),) = inputs.items()
        elif isinstance(batch, tuple | list) and not isinstance(batch, PackedSequence):
            if len(batch) > 1:
                inputs, labels = (batch[0] if len(batch) == 2 else tuple(batch[:-1])), batch[-1]
            elif batch:
                inputs = batch[0]
        elif not isinstance(batch, Tensor | np.ndarray):
            labels = next((found for key in LABEL_KEYS if (found := getattr(batch, key, None)) is not None), None)
        self.labelled = labels is not None
        if self.needs_labels and not self.labelled:
            raise MissingLabels(lack)
        return inputs, labels


def _no_labels(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.uint8)


def _as_tensors(value: Any) -> Any:
    """With its arrays of numbers as tensors, and its mappings as dicts."""
    if isinstance(value, Mapping) and not is_graph(value):
        return {key: _as_tensors(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_as_tensors, value))
    return as_tensor(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value


def as_tensor(array: np.ndarray) -> Tensor:
    # torch does little with unsigned integers wider than a byte, and nothing with foreign byte order.
    wide_unsigned = array.dtype.kind == "u" and array.itemsize > 1
    return torch.from_numpy(np.ascontiguousarray(array, np.int64 if wide_unsigned else array.dtype.newbyteorder("=")))


def _arrays(role: str, value: Any) -> Any:
    """The value as tensors and arrays, nested in tuples and dicts, with nothing copied."""
    if isinstance(value, Mapping):
        return {key: _arrays(role, item) for key, item in value.items()}
    if is_graph(value) or isinstance(value, PackedSequence):
        raise TypeError(f"a {type(value).__name__} cannot be cut into examples: pass a DataLoader that collates them")
    if isinstance(value, tuple) or (isinstance(value, list) and value and isinstance(value[0], Tensor | np.ndarray)):
        parts = [_arrays(role, item) for item in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if hasattr(value, "to_numpy") and np.asarray(value[:1]).dtype == object:
        # A DataFrame whose columns differ in type.
        value = value.to_numpy(np.float64, na_value=np.nan)
    array = value.detach() if isinstance(value, Tensor) else np.asarray(value)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biuf":
        raise TypeError(f"{role} must be real numbers, got {type(value).__name__} of {array.dtype}")
    if isinstance(array, Tensor) and array.is_sparse:
        raise TypeError(f"sparse {role} cannot be cut into examples: pass a DataLoader that collates them")
    if not array.ndim:
        raise ValueError(f"{role} must have one row for each example, got a single number")
    return array
