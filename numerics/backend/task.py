"""A model, its data and its loss: L and its gradient, a chunk at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..arguments import Progress, silent
from ..random_numbers.batches import Rows
from ..random_numbers.seeding import generators_in_use
from ..runtime.devices import moved
from .autograd_graph import gradient
from .data.arguments import Arguments
from .data.batch import Batch, Splitter
from .data.examples import Examples, OpenData, open_data
from .data.stacked import InMemory
from .losses.masses import require_mass
from .losses.objective import Objective
from .losses.own import ModelLoss
from .model.functional import FunctionalModel, Weights
from .model.kernels import PlainAttention
from .tensors import all_finite, has_rows, map_tensors, select_rows, tensors, twice
from .traits import Traits
from .vmap_rules.pooling import FastPooling

TRIAL_EXAMPLES = 7
LEAST_CHUNK_BYTES = 2**25
BYTES_PER_OPERATION = 2**21
MOST_CHUNK_BYTES = 2**29
ONE_BATCH_BYTES = 2**31
"""What the data may take where it has to pass through the model as one batch."""
SIGNED = "the loss can be negative, so it has no meaningful zero and nothing relative to it is measured"
ROUNDING = 1e-4
"""A loss counts as negative if it is below zero by this much of a usual example's loss."""

Mode = AbstractContextManager[Any]
_NO_MODE = nullcontext()


class NotFinite(ValueError):
    """The model gives a loss or a gradient that is not finite."""


class Task:
    reopen: Callable[..., AbstractContextManager["Task"]]
    """`inspection.open_task` on the user's model and loss again, given `data` and `dtype`."""

    def __init__(self, model: FunctionalModel, data: Any, objective: Objective) -> None:
        """`data` may be another task, whose examples are then shared."""
        data = OpenData(data.examples, data._splitter) if isinstance(data, Task) else data
        opened = open_data(data, objective.needs_labels)
        self.examples: Examples = opened.examples
        self.model, self.objective = model, objective
        self.arguments = Arguments(model.module, opened.splitter, own_loss=isinstance(objective, ModelLoss))
        self._splitter: Splitter = opened.splitter
        self.size = len(self.examples)
        self.traits = Traits()
        self.tolerance = 1e-9 if model.dtype == torch.float64 else 1e-4
        """How far, relatively, rounding may part two ways of computing one output."""
        # Spread out, because data often comes sorted by class.
        self.trial_rows = np.linspace(0, self.size - 1, TRIAL_EXAMPLES).round().astype(np.int64)
        self.signed: str | None = None
        """Why the loss has no meaningful zero, if it has none. Nothing relative to L can then be measured.

        It is final once L over all the data has been given to `settle_sign`, as `inspection.survey` does.
        """

    def on(self, data: OpenData) -> "Task":
        """The same model and loss on other data of the same form, without inspecting them again."""
        task = Task(self.model, data, self.objective)
        task.traits, task.arguments.offers_labels = self.traits, self.arguments.offers_labels
        return task

    @property
    def labelled(self) -> bool:
        """Whether the data has labels. If not, a batch's labels are zeros that only count its examples."""
        return self._splitter.labelled

    @property
    def coupling(self) -> str | None:
        """Why the loss of a batch is not the mean of its examples' losses, as far as the data has been seen."""
        return self.indivisible or self.objective.uneven

    @property
    def indivisible(self) -> str | None:
        """Why splitting the data into chunks changes L, if it does."""
        return self.traits.model_coupling or self.traits.loss_coupling

    def notes(self) -> tuple[str, ...]:
        """What L means, where that is not quite what was asked for."""
        notes = [self.objective.note] if self.objective.note else []
        if self.indivisible and self.size > self.chunk_size():
            notes.append(f"the loss is a mean over batches of up to {self.chunk_size():,} examples, the most that fit")
        return tuple(notes)

    def take(self, rows: Rows) -> Batch:
        """These examples, on the model's device. The inputs are the model's arguments, in its dtype."""
        examples = self.examples
        read = examples.lend if self.traits.rowwise and isinstance(examples, InMemory) else examples.take
        inputs, labels = read(rows)
        if not all_finite(labels):
            raise ValueError("the labels hold NaN or infinity")
        inputs = self.arguments(map_tensors(self._as_input, inputs), lambda: map_tensors(self._as_argument, labels))
        return Batch(inputs, map_tensors(lambda each: moved(each, self.model.device), labels))

    def _as_input(self, tensor: Tensor) -> Tensor:
        floats = self.traits.floats_only or tensor.is_floating_point()
        return tensor.to(self.model.device, self.model.dtype if floats else None)

    def _as_argument(self, labels: Tensor) -> Tensor:
        whole = torch.bool if labels.dtype == torch.bool else torch.int64
        return labels.to(self.model.device, self.model.dtype if labels.is_floating_point() else whole, copy=True)

    def singles(self, rows: Rows, batch: Batch | None = None) -> list[Batch]:
        """Each example as a batch of its own. Where they can be cut from their `batch`, they share its augmentation."""
        if not self.examples.stacked:
            return [self.take(row) for row in rows[:, None]]
        batch = batch or self.take(rows)
        return [map_tensors(torch.clone, select_rows(batch, slice(row, row + 1))) for row in range(len(rows))]

    def chunk_bytes(self) -> int:
        """Small enough for the cache, unless reading the weights or calling torch for each chunk would cost more."""
        if self.model.device.type != "cpu":
            return MOST_CHUNK_BYTES
        worthwhile = max(4 * self.model.nbytes, BYTES_PER_OPERATION * self.traits.operations, LEAST_CHUNK_BYTES)
        return min(worthwhile, MOST_CHUNK_BYTES)

    def chunk_size(self) -> int:
        if self.indivisible:
            return max(TRIAL_EXAMPLES, int(ONE_BATCH_BYTES // self.traits.example_bytes))
        return max(1, int(self.chunk_bytes() // self.traits.example_bytes))

    def chunks(self, size: int | None = None, rows: Rows | None = None) -> Iterator[Rows]:
        """The rows, by default all, in nearly equal parts of at most `size`."""
        count = self.size if rows is None else len(rows)
        parts = math.ceil(count / (size or self.chunk_size()))
        for part in range(parts):
            start, stop = count * part // parts, count * (part + 1) // parts
            yield np.arange(start, stop) if rows is None else rows[start:stop]

    def batches(self, progress: Progress = silent, label: str = "") -> Iterator[Batch]:
        for rows in self.chunks():
            yield self.take(rows)
            progress(label, int(rows[-1]) + 1, self.size)

    def sample(self, count: int, seed: int) -> Rows:
        """At most `count` distinct rows, drawn at random, in order."""
        if count >= self.size:
            return np.arange(self.size)
        return np.sort(np.random.default_rng(seed).choice(self.size, count, replace=False))

    def whole_outputs(self, inputs: Any) -> Any:
        """All that the model returns."""
        if self.traits.inputs_require_grad:
            map_tensors(lambda each: each.requires_grad_(each.is_floating_point()), inputs)
        generators = generators_in_use() or self.model.generators
        draws, outputs = generators.draws, self.model(inputs)
        if generators.draws > draws:
            self.traits.random = True
            self.traits.model_coupling = self.traits.model_coupling or "the model draws random numbers, as dropout does"
        return outputs

    def outputs(self, inputs: Any, *, keep_state: bool = False, under: Mode = _NO_MODE) -> Any:
        """What the loss is given of the model's outputs. Buffers stay as they are, unless `keep_state`."""
        traits = self.traits
        if traits.stateful and not keep_state:
            buffers = self.model.buffers()
            self.model.reset_buffers(buffers)
            try:
                return self.outputs(inputs, keep_state=True, under=under)
            finally:
                self.model.reset_buffers(buffers)
        if (traits.model_differentiates or traits.loss_differentiates) and not torch.is_grad_enabled():
            with torch.enable_grad():
                outputs = self.outputs(inputs, keep_state=True, under=under)
            return outputs if traits.loss_differentiates else map_tensors(Tensor.detach, outputs)
        if traits.needs_pairs and has_rows(inputs, 1):
            return select_rows(self.outputs(twice(inputs), keep_state=True, under=under), slice(1))
        with under:
            outputs = self.whole_outputs(inputs)
        outputs = self.objective.reads(outputs)
        # squeeze() also takes the batch axis from a batch of one.
        return outputs[None] if isinstance(outputs, Tensor) and outputs.ndim == traits.output_axes - 1 else outputs

    def fast_kernels(self) -> Mode:
        """For a pass that nothing else watches."""
        return FastPooling() if self.traits.pools and self.model.device.type == "cpu" else _NO_MODE

    def read_outputs(self, outputs: Any) -> list[Tensor]:
        """Of what `outputs` gave, every tensor that the loss depends on.

        These may be several heads, the parameters of a distribution, or the logits behind a model's own loss.
        """
        found = tensors(outputs)
        if len(found) != len(self.traits.read):
            # The outputs are a list with an entry for each example, say.
            return [each for each in found if each.is_floating_point() and each.ndim]
        return list(compress(found, self.traits.read))

    @contextmanager
    def twice_differentiable(self) -> Iterator[None]:
        """The fused attention kernels have no second derivative."""
        with PlainAttention():
            yield

    def loss_of(self, outputs: Any, labels: Any) -> tuple[Tensor, float]:
        """The loss of a batch, and its mass: the weight that it has in the loss of all the data."""
        if self.objective.opaque and self.traits.batch_first and not self.indivisible and has_rows(labels, 1):
            # Many a loss squeezes its arguments, and then fails on a batch of one.
            loss, mass = self.loss_of(twice(outputs), twice(labels))
            return loss, mass / 2
        with self.model.following_aliases(), torch.enable_grad() if self.traits.loss_differentiates else _NO_MODE:
            return self.objective(outputs, labels)

    def checked_labels(self, labels: Any) -> Any:
        """For stacked examples and a loss that is not opaque, without running the model on their examples."""
        return self.objective.checked(self._output.expand(len(labels), *self._output.shape), labels)[1]

    @cached_property
    def _output(self) -> Tensor:
        return self.outputs(self.take(self.trial_rows).inputs)[0].detach()

    def loss(self, batch: Batch, *, keep_state: bool = False) -> tuple[Tensor, float]:
        return self.loss_of(self.outputs(batch.inputs, keep_state=keep_state, under=self.fast_kernels()), batch.labels)

    def masses(self) -> NDArray[np.float64]:
        """Each example's mass, from its labels alone."""
        if not self.examples.stacked:
            singles = (self.examples.take(row) for row in np.arange(self.size)[:, None])
            return np.array([float(self.objective.masses(each.labels).sum()) for each in singles])
        return np.concatenate([self.objective.masses(self.examples.take(rows).labels).cpu() for rows in self.chunks()])

    def loss_and_gradient(
        self, weights: Weights, batches: Iterable[Batch], *, keep_state: bool = False
    ) -> tuple[float, Weights]:
        """L and g over the batches, with respect to `weights`, which must be in use."""
        total, mass = 0.0, 0.0
        summed = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        for batch in batches:
            loss, batch_mass = self.loss(batch, keep_state=keep_state)
            for name, part in gradient(loss, weights).items():
                summed[name].add_(part, alpha=batch_mass)
            total, mass = total + loss.item() * batch_mass, mass + batch_mass
        return total / require_mass(mass), {name: part.div_(mass) for name, part in summed.items()}

    def settle_sign(self, loss: float, mass: float = math.inf) -> None:
        """Note it if this mean loss shows that the loss can be negative. With `mass`, it is over all the data."""
        self.require_finite("the loss", loss)
        # A sum that is less than a part of it has negative terms, whichever way it was rounded.
        cancels = not self.indivisible and loss * mass < self.traits.sampled_loss / 2
        if loss < 0 or cancels:
            self.signed = SIGNED

    def require_finite(self, what: str, *values: float) -> None:
        """Looking for the cause only once a result has gone wrong saves a pass over the data."""
        if all(map(math.isfinite, values)):
            return
        self.model.require_finite()
        if not all(all_finite(self.take(rows).inputs) for rows in self.chunks(256)):
            raise ValueError("the inputs hold NaN or infinity")
        raise NotFinite(f"{what} is NaN or infinite, although the weights and the data are finite")
