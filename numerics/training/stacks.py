"""Many copies at once, with their weights stacked along a first axis: their losses, and when stacking pays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..generators import seeded
from ..problem.losses import NamedLoss, Objective
from ..problem.problem import Problem, mapped_outputs
from ..problem.rewrites import MAPPED, Rewrites
from ..problem.tensors import Weights, concatenated, form, gradient, identical, map_tensors, select_rows
from ..routes import FORCED, Route, allows, forced
from ..seeds import Rows
from .optimizers import UpdateRule

StackLoss = Callable[[Weights, Weights, Rows], Tensor]
"""From stacked weights and buffers, and a batch for each copy, their losses for a `Stepper`. It moves the buffers."""

_LEAST_FITTING = 8
"""If fewer copies than this fit in a chunk's memory, each keeps the processor busy by itself."""


def stack_size(problem: Problem, batch_size: int) -> int:
    """The most copies to train at once."""
    each = problem.model.nbytes + batch_size * problem.traits.example_bytes
    fitting = min(int(problem.chunk_bytes() // each), problem.chunk_size() // batch_size)
    return fitting if fitting >= (1 if forced().route else _LEAST_FITTING) else 1


def choose_route(
    problem: Problem, rule: UpdateRule, count: int, batch_size: int, rollouts: bool
) -> tuple[Route, StackLoss | None]:
    """The fastest route for `train` with these arguments, and its loss unless it is the loop."""
    # Checking the labels runs the model, so it must come before any copy is in use.
    traits, objective, labels = problem.traits, problem.objective, problem.named_labels
    if min(count, stack_size(problem, batch_size)) == 1 and not forced().route:
        return Route("loop"), None
    reason = rule.unstackable if allows("vmap") else FORCED
    if traits.model_differentiates or traits.loss_differentiates:
        reason = reason or "the model or the loss takes a derivative"
    if traits.random and rollouts:
        reason = reason or "each rollout draws random numbers of its own"
    if reason:
        return Route("loop", reason), None

    if not allows("perceptron"):
        no_perceptron = FORCED
    elif not (traits.perceptron and traits.perceptron.activation):
        no_perceptron = "the model is not a plain perceptron"
    elif labels is None or not _is_plain(objective) or (objective.name is NamedLoss.CROSS_ENTROPY and labels.ndim > 1):
        no_perceptron = "the loss is not a named one with a plain label in memory for each example"
    else:
        return Route("perceptron"), partial(_perceptron, problem)

    ways: list[StackLoss] = [partial(_loss_inside, problem)] if objective.custom else []
    if traits.batch_first and not traits.loss_reads_weights:
        ways.append(partial(_loss_outside, problem, rollouts))
    failure: str | None = "the outputs do not have a row for each example"
    for stack_loss in ways:
        if not (failure := _check(problem, stack_loss, batch_size)):
            return Route("vmap", no_perceptron), stack_loss
    return Route("loop", f"vmap failed: {failure}"), None


def _check(problem: Problem, stack_loss: StackLoss, batch_size: int) -> str | None:
    """Why the second of two stacked copies does not get plain autograd's gradient on a few examples, if it does not."""
    model, size = problem.model, min(batch_size, 3)
    rows = np.stack([problem.trial_rows[:size], problem.trial_rows[-size:]])

    def mapped() -> tuple[Weights, float]:
        weights, buffers = map_tensors(lambda each: torch.stack([each, each]), (model.weights, model.buffers()))
        found = gradient(stack_loss(weights, buffers, rows).sum(), weights)
        # Two passes of a random model, or over random data, need not agree: it is enough that vmap runs.
        is_random = problem.traits.random or not identical(problem.take(rows[1]), problem.take(rows[1]))
        return select_rows(found, 1), math.inf if is_random else 0

    with seeded(0):
        return problem.check_route(mapped, lambda: problem.loss(problem.take(rows[1]))[0])


def _loss_inside(problem: Problem, weights: Weights, buffers: Weights, rows: Rows) -> Tensor:
    """A custom loss is mapped with the model, since it may read the weights."""

    def loss(outputs: Any, labels: Any) -> Tensor:
        with problem.model.redirect:
            return problem.objective.value(*problem.objective.checked(outputs, labels))

    return _mapped(problem, weights, buffers, rows, loss)[0]


def _loss_outside(problem: Problem, rollouts: bool, weights: Weights, buffers: Weights, rows: Rows) -> Tensor:
    """For a loss that looks at the labels' values, which vmap does not allow."""
    (outputs, labels), (count, size) = _mapped(problem, weights, buffers, rows), rows.shape
    if problem.named_labels is not None:
        return batch_losses(problem, outputs, rows)
    if rollouts and not problem.coupling:
        return problem.loss_of(outputs, labels)[0].expand(count)  # These add up to the sum of the copies' losses.
    parts = (select_rows((outputs, labels), slice(first, first + size)) for first in range(0, count * size, size))
    return torch.stack([problem.loss_of(*part)[0] for part in parts])


def batch_losses(problem: Any, outputs: Tensor, rows: Rows) -> Tensor:
    """The loss of one batch, or of each in a stack. The labels were checked before, so nothing waits for the device."""
    objective, labels = problem.objective, problem.named_labels[rows.ravel()]
    if _is_plain(objective):
        return objective.name.elementwise(outputs, labels).reshape(*rows.shape[:-1], -1).mean(-1)
    value = torch.vmap(objective.value) if rows.ndim > 1 else objective.value
    return value(outputs.movedim(objective.axis, 1).unflatten(0, rows.shape), labels.unflatten(0, rows.shape))


def _is_plain(objective: Objective) -> bool:
    """Whether it is a named loss whose terms all weigh alike, with any classes on the second axis."""
    return bool(objective.name) and not objective.uneven and getattr(objective, "axis", 1) == 1


def _mapped(problem: Problem, weights: Weights, buffers: Weights, rows: Rows, finish: Any = None) -> tuple[Any, Any]:
    """`mapped_outputs` for each copy on its own batch, and the batches' labels."""
    batches = [problem.take(rows.ravel())] if problem.examples.stacked else list(map(problem.take, rows))
    if len(batches) > 1 and (len(forms := set(map(form, batches))) > 1 or None in forms):
        raise NotImplementedError("batches of different forms cannot be mapped")
    batch = concatenated(batches) if len(batches) > 1 else batches[0]
    outputs = mapped_outputs(problem, weights, batch, len(rows), lambda _: Rewrites(MAPPED), finish, buffers, "same")
    return outputs, batch.labels


def _perceptron(problem: Any, weights: Weights, _: Weights, rows: Rows) -> Tensor:
    """A perceptron in batched matrix products, without vmap's cost. Activations are (copies, units, examples)."""
    layers, activation = problem.traits.perceptron
    values = problem.take(rows.ravel()).inputs.reshape(*rows.shape, -1).mT
    for depth, (weight, bias) in enumerate(layers):
        values = torch.bmm(weights[weight], getattr(functional, activation)(values) if depth else values)
        values = values.add_(weights[bias].unsqueeze(2)) if bias else values
    labels = problem.named_labels[rows.ravel()].reshape(*rows.shape, -1).mT
    is_classes = problem.objective.name is NamedLoss.CROSS_ENTROPY
    return problem.objective.name.elementwise(values, labels[:, 0] if is_classes else labels).flatten(1).mean(1)
