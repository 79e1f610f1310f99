"""Short runs of descent from one checkpoint, on any torch module, many at once where that pays."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...arguments import Progress
from ...random_numbers.batches import Rows
from ..autograd_graph import gradient
from ..data.batch import Batch
from ..data.collated import Collated
from ..losses.masses import require_mass
from ..mapping import mapped_outputs
from ..model.functional import Weights
from ..task import ROUNDING, SIGNED, Task
from ..tensors import agree, all_finite, concatenated, form, map_tensors, select_rows
from ..vmap_rules.batching import Batching, Branches
from .optimizers import UpdateRule

LEAST_STACK = 3
"""Fewer rollouts than this run faster one by one."""


class Rollouts:
    def __init__(
        self, task: Task, rule: UpdateRule, steps: tuple[int, ...], seed: int, rows: Rows | None = None
    ) -> None:
        """The loss is taken on `rows`, by default all."""
        self._task, self._rule, self._steps, self._seed, self._rows = task, rule, steps, seed, rows
        self.initial_loss = self._loss(task.model.weights)

    def losses(self, batches: Rows | None, count: int, progress: Progress) -> NDArray[np.float64]:
        """L after each horizon, for each rollout. `batches` is (rollouts, steps, m), or None for the full batch."""
        size = 1 if batches is None else self._stack_size(count, batches.shape[-1])
        losses = np.empty((count, len(self._steps)))

        def record(members: Rows, horizons: Iterator[list[Weights]]) -> None:
            for column, reached in enumerate(horizons):
                losses[members, column] = [self._final_loss(weights) for weights in reached]
                progress("rollouts", members[0] + len(members) * (column + 1) / len(self._steps), count)

        for members in np.array_split(np.arange(count), math.ceil(count / size)):
            if batches is not None and len(members) > 1:
                # What vmap took on the trial batch, it may refuse on other data.
                with suppress(Branches, RuntimeError):
                    record(members, self._together(batches[members]))
                    continue
            for member in members:
                record(np.array([member]), self._alone(None if batches is None else batches[member], int(member)))
        return losses

    def _alone(self, batches: Rows | None, rollout: int) -> Iterator[list[Weights]]:
        model = self._task.model
        weights = {name: weight.detach().clone().requires_grad_() for name, weight in model.weights.items()}
        step = self._rule.start(weights)
        model.reset_buffers()
        with model.seeded(int(np.random.SeedSequence([self._seed, rollout]).generate_state(1)[0])):
            for taken in range(1, self._steps[-1] + 1):
                with model.using(weights):
                    try:
                        step(
                            partial(
                                batch_gradient, self._task, weights, None if batches is None else batches[taken - 1]
                            )
                        )
                    except (RuntimeError, ValueError):
                        # Some losses refuse NaN. The weights stay as they are, and count as diverged.
                        if all_finite(weights):
                            raise
                if taken in self._steps:
                    yield [weights]
        model.reset_buffers()

    def _together(self, batches: Rows) -> Iterator[list[Weights]]:
        stack = self._stack(len(batches))
        step = self._rule.start(stack)
        for taken in range(1, self._steps[-1] + 1):
            step(partial(self._stacked_gradient, stack, batches[:, taken - 1]))
            if taken in self._steps:
                yield [select_rows(stack, member) for member in range(len(batches))]

    def _stack(self, count: int) -> Weights:
        weights = self._task.model.weights
        return {
            name: each.detach().expand(count, *each.shape).clone().requires_grad_() for name, each in weights.items()
        }

    def _stacked_gradient(self, stack: Weights, rows: Rows) -> tuple[Tensor, Weights]:
        batch = self._joined(rows)
        outputs = mapped_outputs(self._task, stack, batch, len(rows), lambda _: Batching(mapped=True))
        total = self._summed_loss(outputs, batch.labels, *rows.shape)
        return total.detach(), gradient(total, stack)

    def _joined(self, rows: Rows) -> Batch:
        """The rollouts' batches, one after another."""
        if self._task.examples.stacked:
            return self._task.take(rows.ravel())
        batches = list(map(self._task.take, rows))
        if len(forms := set(map(form, batches))) > 1 or None in forms:
            raise NotImplementedError("batches of different forms cannot be mapped")
        return concatenated(batches)

    def _summed_loss(self, outputs: Any, labels: Any, members: int, size: int) -> Tensor:
        task = self._task
        if task.objective.opaque:
            # Some losses refuse NaN, and one diverged rollout must not stop the rest.
            outputs = map_tensors(lambda each: each.masked_fill(each.isnan(), 0), outputs)
        if not task.coupling:
            return task.loss_of(outputs, labels)[0] * members
        parts = [select_rows((outputs, labels), slice(each * size, (each + 1) * size)) for each in range(members)]
        return torch.stack([task.loss_of(*part)[0] for part in parts]).sum()

    def _stack_size(self, count: int, batch_size: int) -> int:
        task, traits = self._task, self._task.traits
        size = min(count, int(task.chunk_bytes() // (task.model.nbytes + batch_size * traits.example_bytes)))
        mappable = traits.batch_first and not (traits.stateful or traits.random or traits.loss_reads_weights)
        mappable &= not (isinstance(task.examples, Collated) and task.examples.shape_of.any())
        return size if size >= LEAST_STACK and mappable and self._rule.stacks and self._maps_rightly(batch_size) else 1

    def _maps_rightly(self, batch_size: int) -> bool:
        size = min(batch_size, 3)
        rows = np.stack([self._task.trial_rows[:size], self._task.trial_rows[-size:]])
        try:
            _, stacked = self._stacked_gradient(self._stack(2), rows)
        except Exception:
            return False
        _, expected = batch_gradient(self._task, self._task.model.weights, rows[1])
        return agree(expected, select_rows(stacked, 1), self._task.tolerance**0.5)

    def _final_loss(self, weights: Weights) -> float:
        if not all_finite(weights):
            return math.nan
        unmoved = all(torch.equal(weights[name], start) for name, start in self._task.model.weights.items())
        loss = self.initial_loss if unmoved else self._loss(weights)
        if -math.inf < loss < -ROUNDING * max(self.initial_loss, self._task.traits.loss_scale):
            self._task.signed = SIGNED
        return loss

    @torch.no_grad()
    def _loss(self, weights: Weights) -> float:
        """Always under the same dropout masks and augmentations, which then cancel in the gain."""
        task, total, mass = self._task, 0.0, 0.0
        with task.model.using(weights), task.model.seeded(self._seed):
            for inputs, labels in map(task.take, task.chunks(rows=self._rows)):
                try:
                    outputs = task.outputs(inputs, under=task.fast_kernels())
                except ValueError:
                    # A distribution refuses the parameters that diverged weights give it.
                    if weights is task.model.weights:
                        raise
                    return math.nan
                if any(each.isnan().any() for each in task.read_outputs(outputs)):
                    return math.nan
                loss, batch_mass = task.loss_of(outputs, labels)
                total, mass = total + loss.item() * batch_mass, mass + batch_mass
        return total / require_mass(mass)


def batch_gradient(task: Task, weights: Weights, rows: Rows | None) -> tuple[Tensor, Weights]:
    """The loss and its gradient on these rows, by default all. `weights` must be in use."""
    if rows is not None and len(rows) <= task.chunk_size():
        loss, _ = task.loss(task.take(rows), keep_state=True)
        return loss.detach(), gradient(loss, weights)
    mean, parts = task.loss_and_gradient(weights, map(task.take, task.chunks(rows=rows)), keep_state=True)
    return torch.tensor(mean), parts
