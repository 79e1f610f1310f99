"""Each example's own gradient, by the fastest route that the model allows."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...random_numbers.batches import Rows
from ...runtime.function_transforms import is_mapped
from ..autograd_graph import gradient
from ..data.batch import Batch
from ..mapping import mapped_outputs
from ..model.functional import Weights
from ..task import Task
from ..tensors import all_finite, concatenated, form, map_tensors, nbytes, tensors
from ..vmap_rules.batching import Branches
from .factors import Dense
from .layer_recorder import LayerRecorder, Use
from .recordings import ExampleGradients, Recording

Scalars = Callable[[Any, Any], Tensor]
"""From a batch's outputs and labels, a vector of quantities, each summed over the examples."""

_Route = Callable[[Rows, Weights, Scalars], list[Recording]]


class PerExample:
    """Gives each example to the model alone, which is the definition; the routes differ only in speed.

    A route that raises is dropped for the next. So is one whose gradients, on a few examples, do not add up to
    plain autograd's.
    """

    def __init__(
        self, task: Task, scalars: Scalars, *, of_loss: bool = False, like: "PerExample | None" = None
    ) -> None:
        """`of_loss` says that the scalars, like the loss and unlike the outputs, are to be the same with padding.

        `like` has already tried the routes on this task, which saves trying them again.
        """
        self._task, self._scalars, traits = task, scalars, task.traits
        self._trial_gradients: Recording | None
        self._example_bytes: float
        self._check_on_batch = of_loss or (task.examples.stacked and traits.batch_first)
        self._memory: float = 2 * task.chunk_bytes()
        self._routes: list[_Route] = [partial(self._looped, recorded=True), partial(self._looped, recorded=False)]
        if not (traits.loss_reads_weights or traits.stateful or traits.model_differentiates):
            if traits.rowwise:
                self._routes.insert(0, self._rowwise)
            elif traits.batch_first or task.objective.opaque:
                self._routes.insert(0, self._mapped)
        if like is None:
            self._try_routes()
        else:
            del self._routes[: -len(like._routes)]
            self._trial_gradients, self._example_bytes = like._trial_gradients, like._example_bytes

    @property
    def is_batched(self) -> bool:
        return self._routes[0] in (self._rowwise, self._mapped)

    def allow(self, memory: float) -> None:
        """Let a chunk take so many bytes, if that is more than usual."""
        self._memory = max(self._memory, memory)

    def over(
        self, rows: Rows | None = None, names: list[str] | None = None, most_rows: float = math.inf
    ) -> Iterator[ExampleGradients]:
        """The gradients for these weights, by default all that train, a chunk of the rows at a time."""
        task = self._task
        weights = {name: task.model.weights[name] for name in names or task.model.weights}
        done, count = 0, task.size if rows is None else len(rows)
        while done < count:
            stop = done + math.ceil((count - done) / math.ceil((count - done) / min(self._chunk_size(), most_rows)))
            chunk = self._attempt(np.arange(done, stop) if rows is None else rows[done:stop], weights)
            if chunk is not None:
                done = stop
                yield chunk
                # Freeing this chunk before the next is made lets the allocator reuse its memory.
                chunk.recordings.clear()

    def _attempt(self, rows: Rows, weights: Weights) -> ExampleGradients | None:
        try:
            return ExampleGradients(self._routes[0](rows, weights, self._scalars))
        except Exception:
            if len(self._routes) == 1:
                raise
        del self._routes[0]
        self._try_routes()
        return None

    def stored_bytes(self, scalars: int) -> dict[str, float]:
        """What the result holds of one example, for each weight, if this many scalars are differentiated."""
        trial = (
            self._trial_gradients or self._routes[0](self._task.trial_rows, self._task.model.weights, self._mixed)[0]
        )
        return {
            name: sum(use.kept_bytes + scalars * nbytes(use.signals) for use in uses) / trial.examples
            for name, uses in trial.uses.items()
        }

    def _try_routes(self) -> None:
        """Settle on a route, and learn how much memory it takes."""
        self._trial_gradients = None
        if self._routes[0] == self._rowwise:
            self._example_bytes = 2 * self._task.traits.example_bytes
            return
        while len(self._routes) > 1:
            with suppress(Exception):
                if self._matches_autograd():
                    break
            del self._routes[0]
        else:
            # The last route is autograd itself, so only the model or the loss can be at fault.
            if not self._matches_autograd() and not self._task.indivisible:
                self._task.traits.model_coupling = "a batch's gradient is not the sum of its examples' gradients"
        self._example_bytes = self._task.traits.example_bytes + sum(self.stored_bytes(1).values())

    def _chunk_size(self) -> int:
        return max(1, int(self._memory // self._example_bytes))

    def _mixed(self, outputs: Any, labels: Any) -> Tensor:
        """One scalar that depends on them all."""
        values = self._scalars(outputs, labels)
        return (values * torch.arange(1, len(values) + 1, device=values.device)).sum()[None]

    def _matches_autograd(self) -> bool:
        # The largest example comes first, as the trial's first recording sets the size of a chunk.
        task, weights, rows = self._task, self._task.model.weights, self._task.trial_rows[[-1, 0]]
        found = ExampleGradients(self._routes[0](rows, weights, self._mixed))
        self._trial_gradients = found.recordings[0]
        batches = [task.take(rows)] if self._check_on_batch else task.singles(rows)
        expected = gradient(torch.cat([self._mixed(task.outputs(x), y) for x, y in batches]).sum(), weights)
        scale = gap = 0.0
        names = set(found.names)
        for name, total in expected.items():
            squares, own = found.moments(name) if name in names else (0.0, total.new_zeros(total.numel()))
            scale, gap = scale + squares, gap + float(torch.linalg.vector_norm(own.sub_(total.flatten()))) ** 2
        # A route may give NaN where autograd does not, as for an example whose labels are all ignored.
        return gap <= task.tolerance * scale or not all_finite(expected)

    def _mapped(self, rows: Rows, weights: Weights, scalars: Scalars) -> list[Recording]:
        if self._task.examples.stacked:
            return self._by_branch(self._task.take(rows), len(rows), weights, scalars)
        recordings = []
        # Examples that were collated alone, and came out in one form, are mapped together.
        for shared, group in groupby(self._task.singles(rows), form):
            if shared is None:
                raise NotImplementedError("only tensors can be mapped")
            singles = list(group)
            recordings += self._by_branch(concatenated(singles), len(singles), weights, scalars)
        return recordings

    def _by_branch(self, batch: Batch, count: int, weights: Weights, scalars: Scalars) -> list[Recording]:
        """For `count` examples, each an equal share of every tensor's first axis."""
        versions = [leaf._version for leaf in tensors(batch)]
        try:
            return [self._together(batch, count, weights, scalars)]
        except Branches as branches:
            if versions != [leaf._version for leaf in tensors(batch)]:
                raise
            edges = branches.edges

        def run(start: int, stop: int) -> list[Recording]:
            part = map_tensors(lambda each: each.unflatten(0, (count, -1))[start:stop].flatten(0, 1).clone(), batch)
            return self._by_branch(part, stop - start, weights, scalars)

        return [recording for bounds in pairwise(edges) for recording in run(*bounds)]

    def _together(self, batch: Batch, count: int, weights: Weights, scalars: Scalars) -> Recording:
        task, recorder = self._task, LayerRecorder(weights, mapped=True)
        # Expanding copies nothing, and a gradient with respect to the result is one for each example.
        own = {name: each.detach().expand(count, *each.shape).requires_grad_() for name, each in weights.items()}
        with self._others_constant(weights):
            if task.traits.batch_first:
                values = scalars(mapped_outputs(task, own, batch, count, recorder.watching), batch.labels)
            else:
                values = mapped_outputs(task, own, batch, count, recorder.watching, scalars).sum(0)
                if not all_finite(values):
                    raise FloatingPointError("the loss of an example without labels cannot be mapped")
        return _differentiate(values, own, recorder, count)

    def _looped(self, rows: Rows, weights: Weights, scalars: Scalars, *, recorded: bool) -> list[Recording]:
        return [self._direct(single, 1, weights, scalars, recorded=recorded) for single in self._task.singles(rows)]

    def _rowwise(self, rows: Rows, weights: Weights, scalars: Scalars) -> list[Recording]:
        return [self._direct(self._task.take(rows), len(rows), weights, scalars, recorded=True)]

    def _direct(self, batch: Batch, count: int, weights: Weights, scalars: Scalars, *, recorded: bool) -> Recording:
        recorder = LayerRecorder(weights, mapped=False, rows=count)
        with self._others_constant(weights):
            outputs = self._task.outputs(batch.inputs, under=recorder.watching(weights) if recorded else nullcontext())
            return _differentiate(scalars(outputs, batch.labels), weights, recorder, count)

    def _others_constant(self, weights: Weights) -> AbstractContextManager[None]:
        model = self._task.model
        return model.using({name: each.detach() for name, each in model.weights.items() if name not in weights})


def _differentiate(values: Tensor, weights: Weights, recorder: LayerRecorder, count: int) -> Recording:
    """One backward pass for each value. The part of a gradient that the recorder missed is one more use."""
    uncaught = {name: Use(Dense) for name in weights}
    for recorder.scalar, value in enumerate(values if values.requires_grad else ()):
        leaves = [*weights.values(), recorder.anchor]
        parts = torch.autograd.grad(value, leaves, allow_unused=True, retain_graph=recorder.scalar < len(values) - 1)
        for use, part in zip(uncaught.values(), parts, strict=False):
            if part is not None:
                use.signals[recorder.scalar] = part.to_dense().reshape(count, -1)
    uses = {name: [use for use in (*recorder.uses.get(name, ()), uncaught[name]) if use.signals] for name in weights}
    return Recording(count, values.detach(), {name: each for name, each in uses.items() if each})


def summed_loss(task: Task, outputs: Any, labels: Any) -> Tensor:
    """The `Scalars` whose one quantity is the loss times its mass."""
    if any(map(is_mapped, tensors(labels))):
        # Inside vmap, a mass cannot be read as a number.
        with task.model.following_aliases():
            loss = task.objective.value(*task.objective.checked(outputs, labels))
        return (loss * task.objective.masses(labels).sum())[None]
    loss, mass = task.loss_of(outputs, labels)
    return (loss * mass)[None]
