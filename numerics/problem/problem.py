"""A model, its data and its loss: L and its gradient g, a chunk of the data at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from operator import mul
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..arguments import Progress, silent
from ..generators import generators_in_use
from ..perceptron_trace import Perceptron
from ..routes import forced, memory_limit
from ..seeds import Rows
from ..torch_compat import moved
from .data import MOST_CACHED_BYTES, Batch, Examples, InMemory, Splitter, cached
from .losses import Classification, ModelLoss, Objective, require_loss_weight
from .model import Arguments, ModelCopy
from .rewrites import UNFUSED_ATTENTION, WITHOUT_GRADIENTS, Rewrites
from .tensors import (
    Weights,
    agree,
    all_finite,
    gradient,
    has_rows,
    map_tensors,
    nbytes,
    select_rows,
    squared_norm,
    tensors,
    twice,
    with_tensors,
)

TRIAL_EXAMPLES = 7
LEAST_CHUNK_BYTES = 2**25
BYTES_PER_OPERATION = 2**21
MOST_CHUNK_BYTES = 2**29
ONE_BATCH_BYTES = 2**31
"""What the data may take where it has to pass through the model as one batch."""
ROUNDING = 1e-4
"""A loss counts as negative if it is below zero by this much of a usual example's loss."""
SIGNED = "the loss can be negative, so it has no meaningful zero and nothing relative to it is measured"
NOT_A_MEAN = "the loss of a batch is not the mean of its examples' losses"
DRAWS = "the model draws random numbers, as dropout does"
FAILURES = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)
"""What a model or a loss raises when it is run in a way that it does not support."""

Mode = AbstractContextManager[Any]
_NO_MODE = nullcontext()


class NotFinite(ValueError):
    """The model gives a loss or a gradient that is not finite."""


@dataclass(frozen=True)
class Traits:
    """What trying a model and its loss on a few examples has shown."""

    example_bytes: float = 0
    """About how much memory a forward pass takes for each example."""
    operations: int = 0
    """About how many tensors a forward pass makes."""
    output_axes: int = 0
    read: tuple[bool, ...] = ()
    """For each tensor of the outputs, whether the loss depends on it."""
    batch_first: bool = False
    """Whether the outputs and the labels are plain tensors with one row for each example."""
    perceptron: Perceptron | None = None
    """Set if the model is a chain of linear layers and activations, which keeps rows apart and only reads them."""
    pools: bool = False
    """Whether the model takes the maxima of windows of images, on a CPU."""
    floats_only: bool = False
    """Whether whole-number inputs must be turned into floats."""
    inputs_require_grad: bool = False
    withholds_labels: bool = False
    """Whether the model could take the labels, but must be run without them."""
    model_differentiates: bool = False
    """Whether the forward pass takes a derivative, and so fails without autograd."""
    loss_differentiates: bool = False
    stateful: bool = False
    """Whether running the model moves its buffers."""
    needs_pairs: bool = False
    """Whether the model fails on a batch of one, which it is then given twice."""
    loss_reads_weights: bool = False
    random: bool = False
    """Whether the model or the collate_fn draws random numbers."""
    model_coupling: str | None = None
    """Why an example's output depends on more than its input, if it does."""
    loss_coupling: str | None = None
    """Why a batch's loss cannot be put together from the losses of its parts, if it cannot."""
    loss_scale: float = 0
    """The mean |loss| of single examples, by which rounding is judged where their sum cancels."""
    may_be_signed: bool = False
    """Whether only trying the loss can tell if it is ever negative."""


class Problem:
    """Made by `inspection.open_problem`, which also finds its traits.

    The rest of the data can show two things that the trial did not: that examples are coupled, which `learn`
    records, and that the loss can be negative, which `settle_sign` and `note_loss` record. Neither is ever undone.
    """

    reopen: Callable[..., AbstractContextManager["Problem"]]
    """`open_problem` on the user's model and loss again, given `data`, and perhaps `dtype` or `train`."""

    def __init__(self, model: ModelCopy, data: Any, objective: Objective, traits: Traits) -> None:
        """`data` may be another problem, whose examples are then shared."""
        opened = data if isinstance(data, Problem) else model.open(data, objective.needs_labels)
        self.examples: Examples = opened.examples
        self.splitter: Splitter = opened.splitter
        self.model, self.objective, self.traits, self.size = model, objective, traits, len(opened.examples)
        self.arguments = Arguments(model.module, opened.splitter, own_loss=isinstance(objective, ModelLoss))
        self.tolerance = 1e-9 if model.dtype == torch.float64 else 1e-4
        """How far, relatively, rounding may part two ways of computing one output."""
        # Spread out, because data often comes sorted by class.
        self.trial_rows = np.linspace(0, self.size - 1, TRIAL_EXAMPLES).round().astype(np.int64)
        self.signed: str | None = None
        """Why the loss has no meaningful zero, once it is seen to have none. Nothing relative to L is then given."""
        self._labels_are_checked = False

    def on(self, data: Any) -> "Problem":
        """The same model and loss on other data of the same form, without inspecting them again."""
        return Problem(self.model, data, self.objective, self.traits)

    def learn(self, **traits: Any) -> None:
        """Record what has been found of the model or the loss."""
        self.traits = replace(self.traits, **traits)

    @property
    def labelled(self) -> bool:
        """Whether the data has labels. If not, a batch's labels are zeros that only count its examples."""
        return self.splitter.labelled

    @property
    def coupling(self) -> str | None:
        """Why the loss of a batch is not the plain mean of its examples' losses, as far as the data has been seen."""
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

    def cache(self) -> None:
        """For work that reads the data many times: hold it in memory, if it is small."""
        self.examples = cached(self.examples)

    def take(self, rows: Rows) -> Batch:
        """These examples, on the model's device. The inputs are the model's arguments, in its dtype."""
        model, traits, (inputs, labels) = self.model, self.traits, self.examples.take(rows)
        if not (self._labels_are_checked or all_finite(labels)):
            raise ValueError("the labels hold NaN or infinity")

        def as_input(tensor: Tensor) -> Tensor:
            return tensor.to(model.dtype) if traits.floats_only or tensor.is_floating_point() else tensor

        def as_argument(tensor: Tensor) -> Tensor:
            whole = torch.bool if tensor.dtype == torch.bool else torch.int64
            return tensor.to(model.dtype if tensor.is_floating_point() else whole, copy=True)

        inputs, labels = map_tensors(partial(moved, device=model.device), (inputs, labels))
        make_labels = None if traits.withholds_labels or not self.labelled else lambda: map_tensors(as_argument, labels)
        return Batch(self.arguments(map_tensors(as_input, inputs), make_labels), labels)

    def trial(self) -> Batch:
        """The few examples on which the model and the loss are tried."""
        return self.take(self.trial_rows)

    def singles(self, rows: Rows, batch: Batch | None = None) -> list[Batch]:
        """Each example as a batch of its own. Where they can be cut from their `batch`, they share its augmentation."""
        if not self.examples.stacked:
            return [self.take(row) for row in rows[:, None]]
        batch = batch or self.take(rows)
        return [map_tensors(lambda each: each[row, None].clone(), batch) for row in range(len(rows))]  # noqa: B023

    def chunk_bytes(self) -> int:
        """Small enough for the cache, unless reading the weights or calling torch for each chunk would cost more."""
        worthwhile = max(4 * self.model.nbytes, BYTES_PER_OPERATION * self.traits.operations, LEAST_CHUNK_BYTES)
        return memory_limit(min(worthwhile, MOST_CHUNK_BYTES) if self.model.device.type == "cpu" else MOST_CHUNK_BYTES)

    def chunk_size(self) -> int:
        """How many examples pass through the model at a time."""
        least, room = (TRIAL_EXAMPLES, memory_limit(ONE_BATCH_BYTES)) if self.indivisible else (1, self.chunk_bytes())
        return forced().chunk_size or max(least, int(room // self.traits.example_bytes))

    def chunks(self, size: int | None = None, rows: Rows | None = None) -> Iterator[Rows]:
        """The rows, by default all, in nearly equal parts of at most `size`."""
        rows = np.arange(self.size) if rows is None else rows
        parts = math.ceil(len(rows) / (size or self.chunk_size()))
        yield from np.array_split(rows, parts) if parts else ()

    def batches(self, progress: Progress = silent, label: str = "") -> Iterator[Batch]:
        for rows in self.chunks():
            yield self.take(rows)
            progress(label, int(rows[-1]) + 1, self.size)

    def sample(self, count: int, seed: int) -> Rows:
        """At most `count` distinct rows, drawn at random, in order."""
        return np.sort(np.random.default_rng(seed).choice(self.size, min(count, self.size), replace=False))

    def whole_outputs(self, inputs: Any) -> Any:
        """All that the model returns."""
        if self.traits.inputs_require_grad:
            map_tensors(lambda each: each.requires_grad_(each.is_floating_point()), inputs)
        generators = generators_in_use() or self.model.generators
        draws, outputs = generators.draws, self.model(inputs)
        if generators.draws > draws and not self.traits.random:
            self.learn(random=True, model_coupling=self.traits.model_coupling or DRAWS)
        return outputs

    def outputs(self, inputs: Any, *, keep_state: bool = False, under: Mode = _NO_MODE) -> Any:
        """What the loss is given of the model's outputs. Buffers stay as they are, unless `keep_state`."""
        traits = self.traits
        if traits.stateful and not keep_state:
            with self.model.using_buffers({}):
                return self.outputs(inputs, keep_state=True, under=under)
        if (traits.model_differentiates or traits.loss_differentiates) and not torch.is_grad_enabled():
            with torch.enable_grad():
                outputs = self.outputs(inputs, keep_state=True, under=under)
            return outputs if traits.loss_differentiates else map_tensors(Tensor.detach, outputs)
        if traits.needs_pairs and has_rows(inputs, 1):
            return select_rows(self.outputs(twice(inputs), keep_state=True, under=under), slice(1))
        if traits.pools and under is _NO_MODE and not torch.is_grad_enabled():
            under = Rewrites(WITHOUT_GRADIENTS)
        with under:
            outputs = self.whole_outputs(inputs)
        outputs = self.objective.reads(outputs)
        if isinstance(outputs, Tensor) and outputs.ndim == traits.output_axes - 1:
            return outputs[None]  # squeeze() also takes the batch axis from a batch of one.
        return outputs

    def read_outputs(self, outputs: Any) -> list[Tensor]:
        """Of what `outputs` gave, every tensor that the loss depends on.

        These may be several heads, the parameters of a distribution, or the logits behind a model's own loss.
        """
        found = tensors(outputs)
        if len(found) != len(self.traits.read):  # The outputs are a list with an entry for each example, say.
            return [each for each in found if each.is_floating_point() and each.ndim]
        return list(compress(found, self.traits.read))

    def twice_differentiable(self) -> Mode:
        """A context in which the model uses no kernel that lacks a second derivative."""
        return Rewrites(UNFUSED_ATTENTION)

    def loss_of(self, outputs: Any, labels: Any) -> tuple[Tensor, float]:
        """The loss of a batch, and its loss weight: the weight that it has in the loss of all the data."""
        if self.objective.custom and self.traits.batch_first and not self.indivisible and has_rows(labels, 1):
            # Many a loss squeezes its arguments, and then fails on a batch of one.
            loss, weight = self.loss_of(twice(outputs), twice(labels))
            return loss, weight / 2
        aliases = self.model.redirect if self.objective.custom else _NO_MODE
        with aliases, torch.enable_grad() if self.traits.loss_differentiates else _NO_MODE:
            return self.objective(outputs, labels)

    def loss(self, batch: Batch, *, keep_state: bool = False) -> tuple[Tensor, float]:
        return self.loss_of(self.outputs(batch.inputs, keep_state=keep_state), batch.labels)

    def loss_and_gradient(
        self, weights: Weights, batches: Iterable[Batch], *, keep_state: bool = False
    ) -> tuple[float, Weights]:
        """L and g over the batches, with respect to `weights`, which must be in use."""
        total, total_weight = 0.0, 0.0
        summed = {name: torch.zeros_like(each) for name, each in weights.items()}
        for batch in batches:
            loss, weight = self.loss(batch, keep_state=keep_state)
            for name, part in gradient(loss, weights).items():
                summed[name].add_(part, alpha=weight)
            total, total_weight = total + loss.item() * weight, total_weight + weight
        return total / require_loss_weight(total_weight), map_tensors(lambda each: each.div_(total_weight), summed)

    def loss_weights(self) -> NDArray[np.float64]:
        """Each example's loss weight, from its labels alone."""
        # The labels of a collated example may have any number of rows.
        chunks = self.chunks(None if self.examples.stacked else 1)
        each = (self.objective.loss_weights(self._labels(rows)).view(len(rows), -1).sum(1) for rows in chunks)
        weights = torch.cat(list(each)).cpu().numpy()
        self.objective.note_loss_weights(weights)
        return weights

    def _labels(self, rows: Rows) -> Any:
        return self.examples.labels(rows) if isinstance(self.examples, InMemory) else self.examples.take(rows).labels

    def checked_labels(self, labels: Any) -> Any:
        """The labels as the loss takes them, for stacked examples and a loss that is not custom."""
        return self.objective.checked(self._output.expand(len(labels), *self._output.shape), labels)[1]

    @cached_property
    def _output(self) -> Tensor:
        return self.outputs(self.trial().inputs)[0].detach()

    @cached_property
    def named_labels(self) -> Tensor | None:
        """All the labels, checked and on the device, if they fit in memory and the loss is not a custom one."""
        size = nbytes(self._labels(self.trial_rows)) * self.size / TRIAL_EXAMPLES
        if not isinstance(self.examples, InMemory) or size > MOST_CACHED_BYTES:
            return None
        self._labels_are_checked = all_finite(labels := self._labels(np.arange(self.size)))
        if self.objective.custom or not self._labels_are_checked:
            return None
        labels = self.checked_labels(moved(labels, self.model.device))
        are_classes = isinstance(self.objective, Classification) and not labels.is_floating_point()
        return labels if are_classes else labels.to(self.model.dtype)

    def survey(self) -> float:
        """L, from a pass that checks every label, and settles whether the examples are coupled and the loss signed."""
        total, total_weight, before = 0.0, 0.0, self.indivisible
        for rows in self.chunks():
            with _NO_MODE if self.traits.perceptron and not self.objective.custom else self.model.watching():
                inputs, labels = self.take(rows)
                with torch.no_grad():
                    loss, weight = self.loss_of(outputs := self.outputs(inputs), labels)
            self.check_mean(outputs, labels)
            if self.indivisible != before:
                return self.survey()  # The chunks are now as large as they can be.
            total, total_weight = total + loss.item() * weight, total_weight + weight
        self.settle_sign(total / require_loss_weight(total_weight))
        return total / total_weight

    def check_mean(self, outputs: Any, labels: Any) -> None:
        """Note it if a custom loss does not average over these rows, in its value or in its gradient."""
        if not self.objective.custom or self.indivisible or not self.traits.batch_first or has_rows(labels, 1):
            return
        leaves = map_tensors(lambda each: each.detach().requires_grad_(each.is_floating_point()), outputs)
        variables = {str(index): leaf for index, leaf in enumerate(tensors(leaves)) if leaf.requires_grad}

        def summed(rows: slice) -> Tensor:
            return mul(*self.loss_of(*map_tensors(lambda each: each[rows].clone(), (leaves, labels))))

        whole, weight = summed(slice(None)), float(self.objective.loss_weights(labels).sum()) or 1
        try:
            # Splitting one example off shows any weighting of it, where two halves could happen to balance.
            parts = summed(slice(1)) + summed(slice(1, None))
        except FAILURES:
            parts = whole * math.nan
        first, second = (select_rows(gradient(value, variables), slice(1)) for value in (whole, parts))
        same_value = self.same_loss(whole.item() / weight, parts.item() / weight)
        if not (same_value and agree(first, second, self.tolerance / 10)):
            self.learn(loss_coupling=NOT_A_MEAN)

    def same_loss(self, first: float, second: float) -> bool:
        """Whether two mean losses differ only by rounding."""
        # An error in the outputs moves a small loss by more than its share: a squared error, by its root.
        size = max(abs(first), math.sqrt(abs(first)) / 5, self.traits.loss_scale)
        return abs(first - second) <= self.tolerance / 10 * size

    def note_loss(self, loss: float, initial: float = 0) -> None:
        """Record that the loss is signed if this one, reached from `initial`, is negative by more than rounding."""
        if -math.inf < loss < -ROUNDING * max(initial, self.traits.loss_scale):
            self.signed = SIGNED

    def settle_sign(self, loss: float) -> None:
        """Record that the loss is signed if L shows it."""
        self.require_finite("the loss", loss)
        if loss < 0:
            self.signed = SIGNED
        elif loss < ROUNDING and self.traits.may_be_signed:
            # Terms that cancel, as normalised advantages do, may leave a rounding error of either sign.
            self.seek_negative_loss(np.arange(self.size), steps=3, scale=0.01)

    def seek_negative_loss(self, rows: Rows, steps: int, scale: float) -> None:
        """Descend the loss of these rows, and record it if it becomes negative. `scale` is that of the first steps.

        Only biases and scales move, which is cheap, and is enough to lower a critic's value or narrow a Gaussian. Each
        has a step of its own, as in Rprop, which grows until it leads uphill, and then turns and shrinks.
        """
        weights = {name: each for name, each in self.model.weights.items() if each.ndim < 2} or self.model.weights
        moves: dict[str, Any] = dict.fromkeys(weights, scale / 5)
        with suppress(*FAILURES):
            for _ in range(steps):
                if self.signed:
                    return
                with self.model.using(weights):
                    loss, slope = self.loss_and_gradient(weights, map(self.take, self.chunks(rows=rows)))
                self.note_loss(loss, scale)
                moves = {name: each * torch.where(each * slope[name] <= 0, 1.4, -0.4) for name, each in moves.items()}
                weights = {name: each + moves[name] for name, each in weights.items()}

    def require_finite(self, what: str, *values: float) -> None:
        """Raise an error that names the cause, unless the values are finite. Looking only now saves a pass."""
        if all(map(math.isfinite, values)):
            return
        self.model.require_finite()
        if not all(all_finite(self.take(rows).inputs) for rows in self.chunks(256)):
            raise ValueError("the inputs hold NaN or infinity")
        raise NotFinite(f"{what} is NaN or infinite, although the weights and the data are finite")

    def check_route(self, fast: Callable[[], tuple[Weights, float]], plain: Callable[[], Tensor]) -> str | None:
        """Why a fast route does not give plain autograd's gradient, or None if it does.

        `plain()` is a scalar. `fast()` gives its gradient, in which a missing weight counts as zero, and a squared
        norm by which to judge rounding if the gradient is a sum of terms that cancel.
        """
        try:
            found, scale = fast()
        except Exception as error:  # The model's own code may raise anything, and the reason is reported.
            return failure_reason(error)
        expected = gradient(plain(), self.model.weights)
        gap = sum(
            squared_norm(each - found[name].view_as(each) if name in found else each) for name, each in expected.items()
        )
        # Where autograd itself gives NaN, as for an example whose labels are all ignored, nothing can be compared.
        if gap <= self.tolerance * max(scale, squared_norm(expected)) or not all_finite(expected):
            return None
        return "its gradient differs from plain autograd's"


def failure_reason(error: BaseException) -> str:
    """An error of a fast route, in one line, as the reason for taking a slower one."""
    return f"it raised {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def mapped_outputs(
    problem: Problem,
    stack: Weights,
    batch: Batch,
    count: int,
    mode: Callable[[Weights], Mode],
    finish: Callable[[Any, Any], Tensor] | None = None,
    buffers: Weights | None = None,
    randomness: str = "error",
) -> Any:
    """The outputs where each of `count` equal parts of the batch is given alone to its own slice of the weights.

    The model runs under `torch.vmap` and under `mode(weights)`. The parts' outputs are joined on the first axis. With
    `finish`, what that makes of each part's outputs and labels is stacked instead. `buffers` are stacked like the
    weights, and are replaced by those that the pass leaves.
    """
    model, stacked, template = problem.model, buffers or {}, list[Any]()

    def forward(*flat: Tensor) -> tuple[Tensor, ...]:
        """Flat, because vmap takes longer over nested arguments than a small model takes to run."""
        weights, moving, (inputs, labels) = with_tensors((stack, stacked, batch), flat)
        under = mode(weights)
        with model.using(weights), model.using_buffers(moving) if moving else _NO_MODE:
            outputs = problem.outputs(inputs, keep_state=bool(moving), under=under)
            with under:
                outputs = finish(outputs, labels)[None] if finish else outputs
            template.extend(([model.buffers()[name] for name in moving], outputs))
        return tuple(tensors(template))

    parts = [leaf.unflatten(0, (count, -1)) for leaf in tensors(batch)]
    mapped = torch.vmap(forward, randomness=randomness)(*stack.values(), *stacked.values(), *parts)
    left, outputs = with_tensors(template, mapped)
    stacked.update(zip(list(stacked), map(Tensor.detach, left), strict=True))
    return map_tensors(lambda each: each.flatten(0, 1), outputs)
