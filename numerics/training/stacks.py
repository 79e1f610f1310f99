"""The losses of many copies at once, whose weights are stacked along a first axis, and the choice of a route for them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..backend.legacy import Batching
from ..engine.from_torch.modules import ACTIVATION_MODULES
from ..engine.from_torch.stacked import _BACKWARD
from ..perceptron_trace import Perceptron, read_perceptron
from ..problem.data import Batch
from ..problem.losses import NamedLoss
from ..problem.problem import FAILURES, Problem
from ..problem.rewrites import Branches
from ..problem.tensors import Weights, agree, concatenated, form, gradient, select_rows, tensors, with_tensors
from ..routes import FORCED, Route, allows, forced, memory_limit
from ..seeds import Rows
from .optimizers import UpdateRule

StackLoss = Callable[[Weights, Weights, Rows], Tensor]
"""From stacked weights and buffers and a batch for each copy, the copies' losses for a `Stepper`. It moves the buffers."""

LEAST_COPIES = 3
"""Fewer copies than this train faster one at a time."""


def failure_reason(error: Exception) -> str:
    return str(error).partition("\n")[0]


def stack_size(task: Problem, batch_size: int) -> int:
    """How many copies fit in a stack. A copy too large for that keeps the processor busy by itself."""
    each = task.model.nbytes + batch_size * task.traits.example_bytes
    return max(1, min(int(memory_limit(task.chunk_bytes()) // each), task.chunk_size() // batch_size))


def choose_route(
    task: Problem, rule: UpdateRule, count: int, batch_size: int, share_draws: bool
) -> tuple[Route, StackLoss | None]:
    """The fastest route that can train so many copies, and its stacked loss unless it is the loop."""
    traits = task.traits
    if not allows("vmap"):
        return Route("loop", FORCED), None
    if min(count, stack_size(task, batch_size)) < LEAST_COPIES and not forced().route:
        return Route("loop"), None
    reason = rule.unstackable
    if traits.model_differentiates or traits.loss_differentiates:
        reason = "the model or the loss takes a derivative of its own"
    if traits.random and not share_draws:
        reason = "each copy draws random numbers of its own"
    if reason:
        return Route("loop", reason), None
    if not (not_by_hand := _why_not_by_hand(task)):
        return Route("perceptron"), _PerceptronLoss(
            task, read_perceptron(task.model.as_written, task.take(task.trial_rows).inputs)
        )
    ways = [_loss_inside] if task.objective.opaque else []
    ways += [_loss_outside] if traits.batch_first and not traits.loss_reads_weights else []
    reason = "the outputs do not have a row for each example"
    for way in ways:
        if not (reason := _check(task, stack_loss := partial(way, task), batch_size)):
            return Route("vmap", not_by_hand), stack_loss
    return Route("loop", reason), None


def _check(task: Problem, stack_loss: StackLoss, batch_size: int) -> str | None:
    """Why the second of two stacked copies does not get plain autograd's gradient on a few examples, if it does not."""
    model, size = task.model, min(batch_size, 3)
    rows = np.stack([task.trial_rows[:size], task.trial_rows[-size:]])
    weights, buffers = (
        {name: torch.stack([each.detach()] * 2).requires_grad_(name in model.weights) for name, each in named.items()}
        for named in (model.weights, model.buffers())
    )
    with model.seeded(0):
        try:
            found = select_rows(gradient(stack_loss(weights, buffers, rows).sum(), weights), 1)
        except (*FAILURES, Branches) as error:
            return failure_reason(error)
        if task.traits.random:
            return None
        expected = gradient(task.loss(task.take(rows[1]))[0], model.weights)
    return None if agree(expected, found, task.tolerance**0.5) else "vmap gives another gradient than plain autograd"


def _loss_inside(task: Problem, weights: Weights, buffers: Weights, rows: Rows) -> Tensor:
    """A custom loss is mapped with the model, since it may read the weights."""

    def loss(outputs: Any, labels: Any) -> Tensor:
        with task.model.following_aliases():
            return task.objective.value(*task.objective.checked(outputs, labels))[None]

    return _mapped(task, weights, buffers, _joined(task, rows), len(rows), loss)


def _loss_outside(task: Problem, weights: Weights, buffers: Weights, rows: Rows) -> Tensor:
    """For a loss that looks at the labels' values, which vmap does not allow."""
    batch, objective, (count, size) = _joined(task, rows), task.objective, rows.shape
    outputs = _mapped(task, weights, buffers, batch, count, lambda outputs, _: outputs)
    checked = objective.checked(outputs, batch.labels) if objective.name else None
    if objective.name and checked and not objective.uneven:
        outputs, labels = checked
        return (
            objective.name.elementwise(outputs, labels.to(outputs.dtype) if labels.is_floating_point() else labels)
            .reshape(count, -1)
            .mean(1)
        )
    parts = (select_rows((outputs, batch.labels), slice(at, at + size)) for at in range(0, count * size, size))
    return torch.stack([task.loss_of(*part)[0] for part in parts])


def _joined(task: Problem, rows: Rows) -> Batch:
    """The copies' batches, one after another."""
    if task.examples.stacked:
        return task.take(rows.ravel())
    batches = list(map(task.take, rows))
    if len(forms := set(map(form, batches))) > 1 or None in forms:
        raise NotImplementedError("batches of different forms cannot be mapped")
    return concatenated(batches)


def _mapped(
    task: Problem, weights: Weights, buffers: Weights, batch: Batch, count: int, finish: Callable[[Any, Any], Any]
) -> Any:
    """What `finish` makes of each copy's outputs and labels, joined along the first axis."""
    model, finished, before = task.model, [], task.model.buffers()

    def forward(*flat: Tensor) -> tuple[Tensor, ...]:
        """Flat, because vmap takes longer over nested arguments than a small model takes to run."""
        parts = iter(flat)
        own, moving = (dict(zip(names, parts, strict=False)) for names in (weights, buffers))
        inputs, labels = with_tensors(batch, list(parts))
        if buffers:
            model.reset_buffers(moving)
        try:
            with model.using(own):
                finished.append(finish(task.outputs(inputs, keep_state=True, under=Batching(mapped=True)), labels))
            return *map(model.buffers().__getitem__, buffers), *tensors(finished[0])
        finally:
            if buffers:
                model.reset_buffers(before)

    leaves = [leaf.unflatten(0, (count, -1)) for leaf in tensors(batch)]
    results = iter(torch.vmap(forward, randomness="same")(*weights.values(), *buffers.values(), *leaves))
    buffers.update({name: next(results).detach() for name in buffers})
    return with_tensors(finished[0], [each.flatten(0, 1) for each in results])


def _why_not_by_hand(task: Problem) -> str:
    if not allows("perceptron"):
        return FORCED
    perceptron = read_perceptron(task.model.as_written, task.take(task.trial_rows).inputs)
    if not (perceptron and perceptron.activation and task.examples.stacked) or task.traits.random:
        return "the model is not a plain perceptron"
    labels = task.objective.name and task.checked_labels(task.take(np.arange(task.size)).labels)
    if labels is None or task.coupling or (task.objective.name is NamedLoss.CROSS_ENTROPY and labels.ndim > 1):
        return "the loss is not a named one with a plain label for each example"
    return ""


class _PerceptronLoss:
    """Backpropagation written out in batched matrix products. Activations are (copies, units, examples)."""

    def __init__(self, task: Problem, perceptron: Perceptron) -> None:
        inputs, labels = task.take(np.arange(task.size))
        self._layers, self._loss = perceptron.layers, task.objective.name
        self._activation, self._backward = (
            ACTIVATION_MODULES[perceptron.activation]().forward,
            _BACKWARD[perceptron.activation],
        )
        self._inputs = inputs.flatten(1)
        classes = self._loss is NamedLoss.CROSS_ENTROPY
        self._targets = (
            task.checked_labels(labels).reshape(len(inputs), -1).to(torch.int64 if classes else inputs.dtype)
        )

    @torch.no_grad()
    def __call__(self, weights: Weights, buffers: Weights, rows: Rows) -> Tensor:
        picks = torch.from_numpy(rows.ravel()).to(self._inputs.device)
        inputs, targets = (
            each.index_select(0, picks).view(*rows.shape, -1).mT for each in (self._inputs, self._targets)
        )
        values, sums = [inputs], list[Tensor]()
        for weight, bias in self._layers:
            if sums:
                values.append(self._activation(sums[-1]))
            product = torch.bmm(weights[weight], values[-1])
            sums.append(product.add_(weights[bias].unsqueeze(2)) if bias else product)
        losses, delta = self._losses(sums.pop(), targets)
        for weight, bias in reversed(self._layers):
            below = values.pop()
            weights[weight].grad = torch.bmm(delta, below.mT)
            if bias:
                weights[bias].grad = delta.sum(2)
            if sums:
                delta = self._backward(torch.bmm(weights[weight].mT, delta), sums.pop(), below)
        return losses

    def _losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each copy's mean loss, and its derivative by the outputs."""
        if self._loss is NamedLoss.CROSS_ENTROPY:
            logarithms = outputs.log_softmax(1)
            terms = logarithms.gather(1, targets).neg_()
            slopes = logarithms.exp_().scatter_add_(1, targets, torch.full_like(terms, -1))
        elif self._loss is NamedLoss.LOGISTIC:
            wrongness = -targets * outputs
            terms, slopes = functional.softplus(wrongness), wrongness.sigmoid().mul_(-targets)
        else:
            errors = outputs - targets
            terms, slopes = errors.square(), errors.mul_(2)
        return terms.mean((1, 2)), slopes.mul_(1 / targets.shape[1:].numel())
