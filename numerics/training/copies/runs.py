"""What a copy starts from, what it trains on, and what comes of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from ...backend.model.functional import FunctionalModel
from ...quantities import Floats
from ...random_numbers.batches import Rows

Judged = TypeVar("Judged")
_NONE: Mapping[str, Tensor] = MappingProxyType({})


class Start(NamedTuple):
    """By default, the checkpoint itself."""

    tensors: Mapping[str, Tensor] = _NONE
    """The trainable weights and the buffers that differ from the checkpoint's. They are only read."""
    keeps_state: bool = True
    """Whether a live optimiser brings its state, such as Adam's moments."""
    forgotten: Mapping[str, Tensor] = _NONE
    """For some weights, a mask of the entries whose share of that state is zeroed."""


class Run(NamedTuple):
    start: Start
    batches: Rows
    """(steps, batch size). All the runs of one call have the same shape."""
    seed: int = 0
    """Of the model's and the data's own randomness."""
    number: int = 0
    """The caller's, by which its judge knows the run."""


class Trained(NamedTuple, Generic[Judged]):
    online: Floats
    """The loss of each step's batch, before that step."""
    judged: Judged | None
    """What the judge made of the trained copy. None if it diverged."""


def shuffled_batches(rows: Rows, steps: int, batch_size: int, generator: np.random.Generator) -> Rows:
    """Passes over the rows, each in a new order. A last short batch is dropped, so none holds an example twice."""
    size = min(batch_size, len(rows))
    per_pass = len(rows) // size
    passes = [generator.permutation(rows)[: per_pass * size] for _ in range(-(-steps // per_pass))]
    return np.concatenate(passes).reshape(-1, size)[:steps]


@contextmanager
def holding(model: FunctionalModel, tensors: Mapping[str, Tensor], *, train: bool = False) -> Iterator[None]:
    """The model with these weights and buffers in place of the checkpoint's, in eval mode unless `train`."""
    mode, buffers = model.as_written.training, model.buffers()
    model.reset_buffers(buffers | {name: tensors[name] for name in buffers if name in tensors})
    if mode != train:
        model.as_written.train(train)
    try:
        with model.using({name: tensors[name] for name in model.weights if name in tensors}):
            yield
    finally:
        model.reset_buffers(buffers)
        if mode != train:
            model.as_written.train(mode)
