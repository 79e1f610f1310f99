"""Trying a model and its loss on a few examples, to learn how they can be measured."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from trainability.numerics.backend.autograd_graph import nodes
from trainability.numerics.backend.data.examples import open_examples
from trainability.numerics.backend.footprint import Footprint
from trainability.numerics.backend.losses.objective import Objective
from trainability.numerics.backend.losses.recognition import LossLike, make_objective
from trainability.numerics.backend.model.functional import ModelError
from trainability.numerics.backend.model.isolation import borrowed
from trainability.numerics.backend.model.rowwise import is_rowwise
from trainability.numerics.backend.model.sequential import as_chain
from trainability.numerics.backend.task import TRIAL_EXAMPLES, Task, gradient, require_mass, twice
from trainability.numerics.backend.tensors import agree, map_tensors, nbytes, select_rows, squared_norm, tensors

NOT_A_MEAN = "the loss of a batch is not the mean of its examples' losses"
_FAILURES = (RuntimeError, IndexError, ValueError)


@contextmanager
def open_task(
    model: nn.Module,
    data: Any,
    loss: LossLike | Objective,
    *,
    train: bool = False,
    seed: int = 0,
    dtype: torch.dtype | None = None,
) -> Iterator[Task]:
    with borrowed(model, train=train, seed=seed, dtype=dtype) as functional:
        objective = loss if isinstance(loss, Objective) else make_objective(functional.follow(loss))
        task = Task(functional, open_examples(functional.follow(data)), objective)
        functional.start_trial()
        try:
            _inspect(task)
        except (RuntimeError, IndexError) as error:
            shapes = ", ".join(str(tuple(each.shape[1:])) for each in tensors(task.take(task.trial_rows).inputs))
            raise ModelError(f"the model or the loss failed on examples of shape {shapes}: {error}") from error
        except TypeError as error:
            if not isinstance(inputs := task.take(task.trial_rows).inputs, tuple):
                raise
            raise TypeError(f"the data gives {len(inputs)} inputs, then its labels, but {error}") from error
        yield task


def survey(task: Task) -> float:
    """L, from a pass that checks every label and settles `task.coupling`."""
    total, mass, whole = 0.0, 0.0, task.indivisible
    for batch in task.batches():
        with torch.no_grad():
            outputs = task.outputs(batch.inputs)
            loss, batch_mass = task.loss_of(outputs, batch.labels)
        vet_loss(task, outputs, batch.labels)
        if task.indivisible != whole:
            return survey(task)
        total, mass = total + loss.item() * batch_mass, mass + batch_mass
    task.require_finite("the loss", total)
    return total / require_mass(mass)


def vet_loss(task: Task, outputs: Any, labels: Any) -> None:
    """Note it if an opaque loss does not average over this batch, in its value or in its gradient."""
    count = len(tensors(labels)[0])
    if not task.objective.opaque or task.indivisible or not task.traits.batch_first or count < 2:
        return
    leaves = map_tensors(lambda each: each.detach().requires_grad_(each.is_floating_point()), outputs)
    variables = {str(index): leaf for index, leaf in enumerate(tensors(leaves)) if leaf.requires_grad}

    def summed(rows: slice) -> Tensor:
        loss, mass = task.loss_of(map_tensors(torch.clone, select_rows(leaves, rows)), select_rows(labels, rows))
        return loss * mass

    whole = summed(slice(None))
    try:
        # Splitting one example off shows any weighting of it, where two halves could happen to balance.
        parts = summed(slice(1)) + summed(slice(1, None))
    except _FAILURES:
        parts = whole * math.nan
    first_rows = [select_rows(gradient(value, variables), slice(1)) for value in (whole, parts)]
    if not (agree(whole, parts, task.tolerance / 10) and agree(first_rows[0], first_rows[1], task.tolerance / 10)):
        task.traits.loss_coupling = NOT_A_MEAN


def _inspect(task: Task) -> None:
    model, traits = task.model, task.traits
    outputs, labels = _first_outputs(task), task.take(task.trial_rows).labels
    if not (traits.batch_first or task.objective.opaque):
        raise ValueError(f"the model gave outputs of shape {tuple(outputs.shape)} for {TRIAL_EXAMPLES} examples")
    loss, _ = task.loss_of(outputs, labels)
    model.end_trial()
    originals = {id(each) for each in model.originals.values()}
    if any(id(getattr(node, "variable", None)) in originals for node in nodes(loss)):
        raise ValueError("the model or the loss uses a tensor made from a parameter beforehand: make it on each call")
    if not task.objective.opaque:
        task.require_finite("the loss", loss.item())
    if not loss.requires_grad:
        raise ValueError("the loss has no gradient: it does not depend on any trainable parameter")
    outputs = map_tensors(Tensor.detach, outputs)
    traits.loss_reads_weights = task.objective.opaque and task.loss_of(outputs, labels)[0].requires_grad
    traits.rowwise = _is_or_becomes_rowwise(task)
    traits.model_coupling = None if traits.rowwise else _model_coupling(task, outputs)
    if task.objective.opaque:
        if traits.batch_first and loss and agree(2 * loss, task.loss_of(twice(outputs), twice(labels))[0], 1e-3):
            raise ValueError("the loss must be a mean over examples, but it doubles with the batch, as a sum does")
        vet_loss(task, outputs, labels)
    # Such a loss may hold a term that the model computed from the whole batch.
    if traits.loss_reads_weights and not task.indivisible and not _gradients_average(task):
        traits.loss_coupling = NOT_A_MEAN


def _first_outputs(task: Task) -> Any:
    try:
        return _measured_outputs(task)
    except RuntimeError as error:
        # Whole numbers may be tokens for an embedding, or pixels for a layer that needs floats.
        if all(each.is_floating_point() for each in tensors(task.take(task.trial_rows).inputs)):
            raise
        task.traits.floats_only = True
        try:
            return _measured_outputs(task)
        except _FAILURES:
            raise error from None


def _measured_outputs(task: Task) -> Any:
    inputs, traits, draws = task.take(task.trial_rows).inputs, task.traits, task.model.generators.draws
    footprint = Footprint()
    # Scripted code hides its calls, but not what it saves for the backward pass.
    scripted = any(isinstance(module, torch.jit.ScriptModule) for module in task.model.module.modules())
    with footprint, saved_tensors_hooks(footprint.count, lambda tensor: tensor) if scripted else nullcontext():
        outputs = task.outputs(inputs)
    traits.random = task.model.generators.draws > draws
    traits.example_bytes = (footprint.nbytes + nbytes(inputs) + 4 * nbytes(outputs)) / TRIAL_EXAMPLES
    traits.operations = footprint.operations
    traits.output_axes = outputs.ndim if isinstance(outputs, Tensor) else 0
    traits.batch_first = {each.shape[:1] for each in tensors(outputs)} == {(TRIAL_EXAMPLES,)}
    if task.model.buffers_moved():
        traits.stateful = True
        task.model.reset_buffers()
    return outputs


def _is_or_becomes_rowwise(task: Task) -> bool:
    model, inputs = task.model, task.take(task.trial_rows).inputs
    if not isinstance(inputs, Tensor) or inputs.ndim < 2:
        return False
    if is_rowwise(model.module):
        return True
    # In train mode the `random` module may choose which layers run, so one pass does not show them all. A user's
    # loss may rely on a final squeeze, which the rewritten model leaves out.
    unsure = model.module.training or task.objective.opaque or task.traits.stateful
    chain = None if unsure else as_chain(model, inputs)
    if chain:
        model.replace_module(chain)
    return bool(chain)


def _model_coupling(task: Task, outputs: Any) -> str | None:
    norms = [each for each in task.model.module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    if any(norm.training or norm.running_mean is None for norm in norms):
        return "the model uses batch statistics"
    try:
        first = _alone(task, 0)
    except _FAILURES:
        task.traits.needs_pairs = True
        first = _alone(task, 0)
    if task.traits.random:
        return "the model draws random numbers, as dropout does"
    ends = [select_rows(outputs, slice(1)), select_rows(outputs, slice(-1, None))] if task.traits.batch_first else None
    # Equal outputs, as under a zero head, say nothing of the layers beneath.
    if ends is None or agree(ends[0], ends[1], 0):
        return None if _gradients_average(task) else NOT_A_MEAN
    same = agree(ends, [first, _alone(task, TRIAL_EXAMPLES - 1)], task.tolerance)
    return None if same else "an example's output depends on the rest of its batch"


@torch.no_grad()
def _alone(task: Task, position: int) -> Any:
    # Cut from the whole trial batch, so that it is padded and augmented alike.
    return task.outputs(select_rows(task.take(task.trial_rows).inputs, slice(position, position + 1)))


def _gradients_average(task: Task) -> bool:
    weights, scale = task.model.weights, 0.0
    loss, mass = task.loss(task.take(task.trial_rows))
    whole, parts, gap = loss.detach() * mass, 0 * loss.detach(), gradient(loss * mass, weights)
    for position in range(TRIAL_EXAMPLES):
        loss, mass = task.loss(select_rows(task.take(task.trial_rows), slice(position, position + 1)))
        parts, own = parts + loss.detach() * mass, gradient(loss * mass, weights)
        gap, scale = {name: gap[name] - own[name] for name in gap}, scale + squared_norm(own)
    return agree(whole, parts, task.tolerance) and squared_norm(gap) <= task.tolerance * scale
