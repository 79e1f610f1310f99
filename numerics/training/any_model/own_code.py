"""The user's model and tasks, each made from its own seed whenever it is needed."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn

from ...backend.legacy import State
from ...generators import Purpose, derived_seed, generator, globally_seeded
from ...problem.copying import Copier
from ...problem.data import OpenData, open_data
from ...problem.losses import LossLike, make_objective
from ...problem.tensors import tensors
from ...quantities import Floats
from ...sketches import sketch
from ...torch_compat import usable_device
from ..continual import Checkpoint
from ..loop import shuffled_batches
from .our_loop import Batches
from .states import in_state

SKETCHED_EXAMPLES = 1024


@dataclass(frozen=True)
class OwnCode:
    make_model: Callable[..., nn.Module]
    tasks: Callable[[int, int], Any] | None
    held_out: Callable[[int, int], Any] | None
    loss: LossLike
    seed: int
    device: str
    same_model: bool = False
    """Whether `make_model` hands out tensors that the user holds, which must then be copied."""
    default_dtype: torch.dtype = field(default_factory=torch.get_default_dtype)
    """Of the calling process, which a worker takes over."""

    def model(self, run: int, *fresh: int) -> nn.Module:
        """The run's initial model, or with a number one of its fresh networks."""
        required = [
            each for each in inspect.signature(self.make_model).parameters.values() if each.default is each.empty
        ]
        takes_run = any(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in required)
        purpose = Purpose.FRESH_WEIGHTS if fresh else Purpose.INITIAL_WEIGHTS
        model = self._call(self.make_model, [run] * takes_run, purpose, run, *fresh)
        if not isinstance(model, nn.Module):
            raise TypeError(f"make_model must return a torch.nn.Module, got {type(model).__name__}")
        return (Copier(state=State.ALL)(model) if self.same_model else model).to(usable_device(self.device))

    def models(self, run: int) -> Iterator[nn.Module]:
        yield self.model(run)
        yield from (self.model(run, number) for number in count())

    def module(self, run: int, checkpoint: Checkpoint) -> nn.Module:
        """Built as the run's own was, since a model may hold random values that its state dict lacks."""
        return in_state(self.model(run), checkpoint.model)

    def task(self, run: int, index: int) -> Any:
        assert self.tasks
        return self._call(self.tasks, (run, index), Purpose.TRAINING, run, index)

    def training_tasks(self, run: int) -> Iterator[Any]:
        return (self.task(run, index) for index in count())

    def task_data(self, run: int, index: int) -> OpenData:
        return self._opened(self.task(run, index), f"tasks({run}, {index})", Purpose.TRAINING, run, index)

    def training_batches(self, run: int, *, examples: int | None, epochs: int, batch_size: int) -> Iterator[Batches]:
        """Each epoch has `examples`, by default all. If the task has more, they are the same ones in each."""
        for index in count():
            data, random = self.task_data(run, index), generator(self.seed, Purpose.TRAINING_ORDER, run, index)
            rows = random.permutation(len(data))[:examples]
            steps = epochs * ((examples or len(rows)) // min(batch_size, len(rows)))
            yield Batches(data, shuffled_batches(rows, steps, batch_size, random))

    def held_out_data(self, run: int, index: int, *, examples: int | None = None) -> OpenData:
        """At most so many of its examples, in a random order."""
        assert self.held_out
        given = self._call(self.held_out, (run, index), Purpose.HELD_OUT, run, index)
        data = self._opened(given, f"held_out({run}, {index})", Purpose.HELD_OUT, run, index)
        return data.part(generator(self.seed, Purpose.HELD_OUT_ORDER, run, index).permutation(len(data))[:examples])

    def example(self, run: int) -> OpenData | None:
        """Some data that the model takes, unless the tasks are of another kind and none is held out."""
        if self.held_out:
            return self.held_out_data(run, 0)
        try:
            return self.task_data(run, 0)
        except (TypeError, ValueError):
            return None

    def _call(self, function: Callable[..., Any], arguments: Any, purpose: Purpose, *indices: int) -> Any:
        if torch.get_default_dtype() != self.default_dtype:
            torch.set_default_dtype(self.default_dtype)
        with globally_seeded(derived_seed(self.seed, purpose, *indices)):
            return function(*arguments)

    def _opened(self, data: Any, call: str, purpose: Purpose, *indices: int) -> OpenData:
        try:
            arguments = Copier()(data), make_objective(self.loss).needs_labels
            return self._call(open_data, arguments, purpose, *indices, 0)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{call} returned what cannot be used: {error}") from error


def sketch_of_data(data: OpenData) -> Floats:
    """Of its size, its inputs and its labels, on examples spread evenly through it."""
    rows = np.unique(np.linspace(0, len(data) - 1, SKETCHED_EXAMPLES).round().astype(np.int64))
    with globally_seeded(0):
        batches = (data.examples.take(part) for part in np.array_split(rows, -(-len(rows) // 64)))
        found = [
            [sketch([each.to_dense().cpu().double().numpy() for each in tensors(part)], number) for part in batch]
            for number, batch in enumerate(batches)
        ]
    return np.array([[len(data), 0], *np.mean(found, axis=0)])
