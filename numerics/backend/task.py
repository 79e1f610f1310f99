"""A model, its data and its loss: L and its gradient, a chunk at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainability.numerics.backend.data.examples import Batch, Examples, InMemory
from trainability.numerics.backend.losses.objective import Objective
from trainability.numerics.backend.model.functional import FunctionalModel, Weights
from trainability.numerics.backend.model.kernels import PlainAttention
from trainability.numerics.backend.tensors import all_finite, map_tensors, select_rows, tensors, with_tensors
from trainability.numerics.batches import Rows
from trainability.numerics.devices import moved
from trainability.numerics.progress import Progress, silent

TRIAL_EXAMPLES = 7
LEAST_CHUNK_BYTES = 2**25
BYTES_PER_OPERATION = 2**21
MOST_CHUNK_BYTES = 2**29
ONE_BATCH_BYTES = 2**31
"""What the data may take where it has to pass through the model as one batch."""

Mode = AbstractContextManager[Any]
_NO_MODE = nullcontext()


@dataclass
class Traits:
    """What `inspection.open_task` has learnt by trying the model on a few examples."""

    example_bytes: float = 0
    operations: int = 0
    output_axes: int = 0
    batch_first: bool = False
    """Whether every output that the loss reads has one row for each example."""
    rowwise: bool = False
    """Whether the model's types prove that it treats each row of a batch by itself, and only reads its inputs."""
    floats_only: bool = False
    """Whether whole-number inputs must be turned into floats."""
    stateful: bool = False
    """Whether running the model moves its buffers."""
    needs_pairs: bool = False
    """Whether the model fails on a batch of one, which it is then given twice."""
    loss_reads_weights: bool = False
    random: bool = False
    model_coupling: str | None = None
    """Why an example's output depends on more than its input, if it does."""
    loss_coupling: str | None = None
    """Why a batch's loss cannot be put together from the losses of its parts, if it cannot."""


class Task:
    def __init__(self, model: FunctionalModel, examples: Examples, objective: Objective) -> None:
        self.model, self.examples, self.objective = model, examples, objective
        self.size = len(examples)
        self.traits = Traits()
        self.tolerance = 1e-9 if model.dtype == torch.float64 else 1e-4
        """How far, relatively, rounding may part two ways of computing one output."""
        # Spread out, because data often comes sorted by class.
        self.trial_rows = np.linspace(0, self.size - 1, TRIAL_EXAMPLES).round().astype(np.int64)

    @property
    def coupling(self) -> str | None:
        """Why the loss of a batch is not the mean of its examples' losses, as far as the data has been seen."""
        return self.indivisible or self.objective.uneven

    @property
    def indivisible(self) -> str | None:
        """Why splitting the data into chunks changes L, if it does."""
        return self.traits.model_coupling or self.traits.loss_coupling

    def notes(self) -> tuple[str, ...]:
        """What L means, where the data should have been one batch and cannot be."""
        if self.indivisible and self.size > self.chunk_size():
            return (f"the loss is a mean over batches of up to {self.chunk_size():,} examples, the most that fit",)
        return ()

    def take(self, rows: Rows) -> Batch:
        """These examples, on the model's device, with inputs in its dtype."""
        examples = self.examples
        read = examples.lend if self.traits.rowwise and isinstance(examples, InMemory) else examples.take
        inputs, labels = read(rows)
        if not all_finite(labels):
            raise ValueError("the labels hold NaN or infinity")
        device, dtype, floats_only = self.model.device, self.model.dtype, self.traits.floats_only
        return Batch(
            map_tensors(
                lambda each: each.to(device, dtype if floats_only or each.is_floating_point() else None), inputs
            ),
            map_tensors(lambda each: moved(each, device), labels),
        )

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

    def outputs(self, inputs: Any, *, keep_state: bool = False, under: Mode = _NO_MODE) -> Any:
        """What the loss reads of the model's outputs. Buffers stay as they are, unless `keep_state`."""
        if self.traits.stateful and not keep_state:
            buffers = self.model.buffers()
            self.model.reset_buffers(buffers)
            try:
                return self.outputs(inputs, keep_state=True, under=under)
            finally:
                self.model.reset_buffers(buffers)
        alone = len(tensors(inputs)[0]) == 1
        if alone and self.traits.needs_pairs:
            return select_rows(self.outputs(twice(inputs), keep_state=True, under=under), slice(1))
        with under:
            outputs = self.model(inputs)
        outputs = self.objective.reads(outputs)
        # squeeze() also takes the batch axis from a batch of one.
        squeezed = alone and isinstance(outputs, Tensor) and outputs.ndim < self.traits.output_axes
        return outputs[None] if squeezed else outputs

    @contextmanager
    def twice_differentiable(self) -> Iterator[None]:
        """The fused attention kernels have no second derivative."""
        with PlainAttention():
            yield

    def mapped_outputs(self, stack: Weights, inputs: Any, count: int, mode: Callable[[Weights], Mode]) -> Any:
        """The outputs where each of `count` equal parts of the batch is given alone to its own slice of the weights."""
        template = []

        def forward(weights: Weights, leaves: list[Tensor]) -> list[Tensor]:
            with self.model.using(weights):
                template.append(self.outputs(with_tensors(inputs, leaves), under=mode(weights)))
            return tensors(template[0])

        mapped = torch.vmap(forward)(stack, [leaf.unflatten(0, (count, -1)) for leaf in tensors(inputs)])
        return with_tensors(template[0], [each.flatten(0, 1) for each in mapped])

    def loss_of(self, outputs: Any, labels: Any) -> tuple[Tensor, float]:
        """The loss of a batch, and the weight that it has in the loss of all the data."""
        if self.objective.opaque and self.traits.batch_first and not self.indivisible and len(tensors(labels)[0]) == 1:
            # Many a loss squeezes its arguments, and then trips over a batch of one.
            return self.loss_of(twice(outputs), twice(labels))[0], 1
        with self.model.following_aliases():
            return self.objective(outputs, labels)

    def checked_labels(self, labels: Any) -> Any:
        """Of a loss that is not opaque, without running the model on their examples."""
        return self.objective.checked(self._output.expand(len(labels), *self._output.shape), labels)[1]

    @cached_property
    def _output(self) -> Tensor:
        return self.outputs(self.take(self.trial_rows).inputs)[0].detach()

    def loss(self, batch: Batch, *, keep_state: bool = False) -> tuple[Tensor, float]:
        return self.loss_of(self.outputs(batch.inputs, keep_state=keep_state), batch.labels)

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

    def require_relative(self, loss: float) -> None:
        """That L is something that strength and gain can be relative to."""
        self.require_finite("the loss", loss)
        if loss < 0:
            raise ValueError(f"the loss is negative ({loss:.3g}), but strength and gain are relative to it")

    def require_finite(self, what: str, *values: float) -> None:
        """Looking for the cause only once a result has gone wrong saves a pass over the data."""
        if all(map(math.isfinite, values)):
            return
        self.model.require_finite()
        if not all(all_finite(self.take(rows).inputs) for rows in self.chunks(256)):
            raise ValueError("the inputs hold NaN or infinity")
        raise ValueError(f"{what} is NaN or infinite, although the weights and the data are finite")


def gradient(value: Tensor, weights: Weights, **options: Any) -> Weights:
    """Dense, and zero for a weight that the value does not depend on."""
    if not value.requires_grad:
        return {name: torch.zeros_like(weight) for name, weight in weights.items()}
    parts = torch.autograd.grad(value, list(weights.values()), materialize_grads=True, **options)
    return {name: part.to_dense() if part.is_sparse else part for name, part in zip(weights, parts, strict=True)}


def require_mass(mass: float) -> float:
    if not mass:
        raise ValueError("every label is ignored, so there is no loss")
    return mass


def twice(tree: Any) -> Any:
    return map_tensors(lambda tensor: torch.cat([tensor, tensor]), tree)
