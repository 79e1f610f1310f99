"""The one loop that trains through torch: copies of a model from several starts, stacked where that is faster."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arguments import Progress, silent
from ..problem.model import ModelCopy
from ..problem.problem import FAILURES, ONE_BATCH_BYTES, Problem, failure_reason
from ..problem.tensors import Weights, all_finite, select_rows
from ..quantities import Floats
from ..remedies.on_torch import acting
from ..routes import Route
from ..seeds import Rows
from ..units.resetting import clear_state
from .optimizers import Stepper, UpdateRule
from .stacks import StackLoss, batch_losses, choose_route, stack_size

MOST_DRAWS = 2**28
"""The most examples that the batches of one call may name."""


class Start(NamedTuple):
    """Where a copy starts. By default that is the checkpoint itself."""

    tensors: Weights = {}  # noqa: RUF012
    """The trainable weights and the buffers that differ from the checkpoint's. They are only read."""
    seed: int = 0
    """Of any randomness in the model, the data and the hooks."""
    keeps_state: bool = True
    """Whether a live optimiser brings its state, such as Adam's moments, and an attached remedy its own."""
    cleared: Weights = {}  # noqa: RUF012
    """For some weights, a mask of the entries that are new to the optimiser all the same."""


class Trained(NamedTuple):
    losses: Floats
    """(copies, steps): the loss of each step's batch, before that step."""
    observed: dict[tuple[int, int], Any]
    """What was observed of each copy after each number of steps. A copy that had diverged by then has no entry."""
    route: Route


def train(
    problem: Problem,
    starts: Sequence[Start],
    batches: Rows,
    rule: UpdateRule,
    observe_at: Collection[int] = (),
    observe: Callable[[int, int, Weights], Any] = lambda copy, taken, weights: None,
    *,
    rollouts: bool = False,
    schedule: Callable[[dict[str, Any], int], None] = lambda group, taken: None,
    progress: Progress = silent,
) -> Trained:
    """Train a copy of the model from each start, in the mode that the problem was opened in.

    Args:
        problem: The model, the data and the loss.
        starts: One for each copy.
        batches: The rows of each step, as (copies, steps, batch size).
        rule: What takes the steps.
        observe_at: The numbers of steps after which each copy is observed.
        observe: Called with a copy's number, its steps so far and its weights, while the model is using those weights
            and the copy's buffers.
        rollouts: Whether the copies are independent samples of one training, on a problem whose survey has checked any
            custom loss. They then never share random draws, as other copies in a stack do, and a stack may give only
            the mean of their `losses`.
        schedule: Called with each of the optimiser's groups and the steps taken so far, to set it for the next step.
        progress: Called with the copies trained so far.
    """
    model, (count, steps, batch_size) = problem.model, batches.shape
    losses = np.empty((count, steps))
    observed: dict[tuple[int, int], Any] = {}
    route, stack_loss = choose_route(problem, rule, count, batch_size, rollouts)

    def run(members: range, stack_loss: StackLoss | None) -> None:
        """Train a stack of copies, or without a `stack_loss` one copy."""
        first, own = starts[members[0]], slice(members.start, members.stop)
        weights, buffers, cleared = _initial_tensors(problem, starts[own], stacked=bool(stack_loss))
        if stack_loss:
            loss_of_rows, rows = partial(stack_loss, weights, buffers), batches[own].swapaxes(0, 1)
        else:
            loss_of_rows, rows = partial(_batch_loss, problem, weights, rollouts), batches[members[0]]

        def after_step(taken: int) -> None:
            for group in stepper.optimizer.param_groups:
                schedule(group, taken)
            for place, member in enumerate(members) if taken in observe_at else ():
                tensors = select_rows(weights | buffers, place) if stack_loss else weights
                if all_finite(reached := {name: tensors[name] for name in weights}):
                    with using(model, tensors):
                        observed[member, taken] = observe(member, taken, reached)
            progress("training", members.start + len(members) * taken / steps, count)

        with using(model, weights if stack_loss else weights | buffers), model.seeded(first.seed):
            stepper = rule.start(weights, keeps_state=first.keeps_state)
            for name, mask in cleared.items():
                clear_state(stepper.optimizer, weights[name], mask)
            after_step(0)
            with acting(stepper.optimizer, afresh=not first.keeps_state, seed=first.seed):
                losses[own] = descend(stepper, loss_of_rows, rows, after_step).T

    for members in _groups(starts, rule, stack_size(problem, batch_size) if stack_loss else 1):
        if stack_loss:
            try:
                run(members, stack_loss)
                continue
            except FAILURES as error:
                # What vmap took on the trial batch, it may refuse on other data. A real fault shows again below.
                route, stack_loss = Route("loop", f"the stack failed on later data: {failure_reason(error)}"), None
        for member in members:
            run(range(member, member + 1), None)
    return Trained(losses, observed, route)


def descend(
    stepper: Stepper,
    loss_of_rows: Callable[[Rows], Tensor],
    batches: Rows,
    after_step: Callable[[int], None] = lambda taken: None,
) -> Floats:
    """Take a step on each batch, and return each one's loss before its step. No step waits for the device.

    `batches` is (steps, batch size), or (steps, copies, batch size) for a stack. Once training has diverged, the
    losses are not finite.
    """
    weights = stepper.weights
    losses = next(iter(weights.values())).new_full(batches.shape[:-1], math.nan)
    for step, rows in enumerate(batches):
        try:
            # The batches may be a broadcast view, which torch does not take.
            losses[step] = stepper.step(partial(loss_of_rows, rows.copy()))
        except (RuntimeError, ValueError):
            # Some losses and distributions refuse what a diverging model gives them. In a stack, others may be sound.
            if losses.ndim > 1 or not _is_diverging(weights, losses[:step].tolist()):
                raise
            for weight in weights.values():
                weight.detach().fill_(math.nan)
            break
        after_step(step + 1)
    return losses.cpu().double().numpy()


def _batch_loss(problem: Problem, weights: Weights, surveyed: bool, rows: Rows) -> Tensor:
    """The loss on these rows, for a `Stepper` of the weights that the model is using."""
    # Only a survey shows that a custom loss is a mean. Without one, its batch is split only if it must be.
    is_unchecked = problem.objective.custom and not surveyed
    if len(rows) <= (ONE_BATCH_BYTES / problem.traits.example_bytes if is_unchecked else problem.chunk_size()):
        inputs, labels = problem.take(rows)
        outputs = problem.outputs(inputs, keep_state=True)
        is_checked = problem.named_labels is not None
        return batch_losses(problem, outputs, rows) if is_checked else problem.loss_of(outputs, labels)[0]
    # The chunks go through aliases of the weights, so that hooks see only the whole batch's gradient.
    aliases = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    with problem.model.using(aliases):
        loss, gradient = problem.loss_and_gradient(
            aliases, map(problem.take, problem.chunks(rows=rows)), keep_state=True
        )
    return with_gradient(weights, gradient, loss)


def with_gradient(weights: Weights, gradient: Weights, loss: float) -> Tensor:
    """The loss for a `Stepper`, once its gradient has reached the weights and their hooks as in a backward pass."""
    torch.stack([(weight * gradient[name]).sum() for name, weight in weights.items()]).sum().backward()
    return torch.tensor(loss, dtype=torch.float64, device="cpu")


def shuffled_batches(rows: Rows, steps: int, batch_size: int, generator: np.random.Generator) -> Rows:
    """Passes over the rows, each in a new order. A last short batch is dropped, so none holds an example twice."""
    size = min(batch_size, len(rows))
    per_pass = len(rows) // size
    passes = [generator.permutation(rows)[: per_pass * size] for _ in range(-(-steps // per_pass))]
    return np.concatenate(passes).reshape(-1, size)[:steps]


def require_draws_fit(draws: int, copies: str = "rollouts") -> None:
    if draws > MOST_DRAWS:
        raise ValueError(f"{copies} × steps × batch_size must be at most {MOST_DRAWS:,}: ask for fewer of one")


@contextmanager
def using(model: ModelCopy, tensors: Weights) -> Iterator[None]:
    """The model with these weights and buffers. Whatever moves its buffers meanwhile is undone."""
    weights = {name: tensors[name] for name in model.weights if name in tensors}
    buffers = {name: tensors[name] for name in model.buffers() if name in tensors}
    with model.using_buffers(buffers), model.using(weights):
        yield


@contextmanager
def in_eval_mode(model: ModelCopy) -> Iterator[None]:
    """For a model that trains in train mode."""
    try:
        model.module.eval()
        yield
    finally:
        model.module.train()


def _groups(starts: Sequence[Start], rule: UpdateRule, size: int) -> Iterator[range]:
    """The copies that train together, in nearly equal stacks. They share an optimiser, and so its count of steps."""
    for _, alike in groupby(range(len(starts)), lambda copy: rule.has_state and starts[copy].keeps_state):
        numbers = list(alike)
        for part in np.array_split(numbers, math.ceil(len(numbers) / size)):
            yield range(part[0], part[-1] + 1)


def _initial_tensors(problem: Problem, starts: Sequence[Start], *, stacked: bool) -> tuple[Weights, Weights, Weights]:
    """New weights for these starts, the buffers that may differ from the checkpoint's, and the masks to clear."""

    def joined(defaults: Weights, given: list[Weights]) -> Weights:
        parts = {name: [own.get(name, default).detach() for own in given] for name, default in defaults.items()}
        return {name: torch.stack(each).contiguous() if stacked else each[0].clone() for name, each in parts.items()}

    model, tensors, masks = problem.model, [start.tensors for start in starts], [start.cleared for start in starts]
    moving = problem.traits.stateful or any(own.keys() - model.weights.keys() for own in tensors)
    return (
        {name: weight.requires_grad_() for name, weight in joined(model.weights, tensors).items()},
        joined(model.buffers() if moving else {}, tensors),
        joined({name: torch.zeros_like(mask) for own in masks for name, mask in own.items()}, masks),
    )


def _is_diverging(weights: Weights, losses: list[float]) -> bool:
    return not all_finite(weights) or (bool(losses) and not abs(losses[-1]) < 1e6 * max(abs(losses[0]), 1))
