"""Trying a model and its loss on a few examples, to learn how they can be measured."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from .autograd_graph import edge, first_reached, nodes
from .data.batch import MissingLabels
from .data.collated import Collated
from .data.examples import OpenData
from .losses.custom import Custom
from .losses.masses import require_mass
from .losses.objective import Objective
from .losses.own import agreeing, own_loss
from .losses.recognition import LossLike, make_objective
from .model.functional import FunctionalModel, ModelError
from .model.isolation import private_copy
from .model.rowwise import is_rowwise
from .model.sequential import as_chain
from .task import TRIAL_EXAMPLES, Task
from .tensors import has_rows, identical, leaves, map_tensors, nbytes, tensors
from .trial.additivity import FAILURES, inspect_examples, vet_batch
from .trial.footprint import Footprint
from .trial.ready_made import require_rows_are_examples
from .trial.sign import inspect_sign, never_negative


@contextmanager
def open_task(
    model: nn.Module,
    data: Any,
    loss: LossLike | Objective,
    *,
    train: bool = False,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    earlier: FunctionalModel | None = None,
) -> Iterator[Task]:
    with private_copy(model, train=train, seed=seed, dtype=dtype, earlier=earlier) as functional:
        objective = loss if isinstance(loss, Objective) else make_objective(functional.follow(loss))
        task = Task(functional, data if isinstance(data, Task | OpenData) else functional.follow(data), objective)
        task.reopen = partial(open_task, model, loss=loss, train=train, seed=seed, earlier=functional)
        functional.start_trial()
        try:
            _inspect(task)
        except (RuntimeError, IndexError) as error:
            inputs = tensors(task.examples.take(task.trial_rows).inputs)
            shapes = ", ".join(str(tuple(each.shape[task.examples.stacked :])) for each in inputs)
            what = "examples" if task.examples.stacked else "a batch"
            raise ModelError(f"the model or the loss failed on {what} of shape {shapes}: {error}") from error
        except AttributeError as error:
            if task.labelled or error.obj is not None:
                raise
            raise MissingLabels(f"the data has no labels, and {error}") from error
        except TypeError as error:
            if not task.labelled and task.objective.opaque:
                raise MissingLabels(f"the data has no labels, and {error}") from error
            if not isinstance(given := task.examples.take(task.trial_rows).inputs, tuple):
                raise
            raise TypeError(f"the data gives {len(given)} inputs, then its labels, but {error}") from error
        yield task


def survey(task: Task, *, vet: bool = True) -> float:
    """L, from a pass that checks every label and settles `task.signed` and, if `vet`, `task.coupling`."""
    total, mass, whole = 0.0, 0.0, task.indivisible
    for rows in task.chunks():
        inputs, labels = task.take(rows)
        with torch.no_grad():
            outputs = task.outputs(inputs, under=task.fast_kernels())
            loss, batch_mass = task.loss_of(outputs, labels)
        if vet:
            vet_batch(task, rows, outputs, labels)
        if task.indivisible != whole:
            return survey(task)
        total, mass = total + loss.item() * batch_mass, mass + batch_mass
    task.settle_sign(total / require_mass(mass), mass)
    return total / mass


def _inspect(task: Task) -> None:
    model, traits = task.model, task.traits
    if isinstance(task.examples, Collated):
        _inspect_collation(task, task.examples)
    try:
        outputs, labels, loss = _first_pass(task)
    finally:
        require_rows_are_examples(task)
    model.end_trial()
    originals = {id(each) for each in model.originals.values()}
    if any(id(getattr(node, "variable", None)) in originals for node in nodes(loss)):
        raise ValueError("the model or the loss uses a tensor made from a parameter beforehand: make it on each call")
    if not task.objective.opaque:
        task.require_finite("the loss", loss.item())
    if not loss.requires_grad:
        raise ValueError("the loss has no gradient: it does not depend on any trainable parameter")
    may_be_signed = task.objective.opaque and not never_negative(loss)
    outputs, loss = map_tensors(Tensor.detach, outputs), loss.detach()
    if task.objective.opaque:
        traits.loss_reads_weights = traits.loss_differentiates or task.loss_of(outputs, labels)[0].requires_grad
    traits.rowwise = _is_or_becomes_rowwise(task)
    inspect_examples(task, outputs, labels, loss.item())
    if may_be_signed:
        inspect_sign(task)


def _inspect_collation(task: Task, examples: Collated) -> None:
    """Put the examples that are padded most and least into the trial."""
    try:
        extremes = examples.scan()
    except FAILURES:
        extremes, task.traits.model_coupling = np.arange(0), "the collate_fn makes no batch of a single example"
    if len(extremes):
        front = extremes[:-1][: TRIAL_EXAMPLES - 1]
        task.trial_rows[: len(front)], task.trial_rows[-1] = front, extremes[-1]
    examples.hold(task.trial_rows)
    draws, first = task.model.generators.draws, examples.take(task.trial_rows)
    if not identical(first, examples.take(task.trial_rows)) or task.model.generators.draws > draws:
        task.traits.random, task.traits.model_coupling = True, "the collate_fn draws random numbers"


def _first_pass(task: Task) -> tuple[Any, Any, Tensor]:
    """The trial's outputs, labels and loss, in the first form of the inputs that the model takes."""
    try:
        return _measured_pass(task)
    except RuntimeError as error:
        floats = {each.is_floating_point() for each in tensors(task.examples.take(task.trial_rows).inputs)}
        # Whole numbers may be pixels for a layer that needs floats, and floats may be what the model differentiates by.
        for trait, applies in (("floats_only", False in floats), ("inputs_require_grad", "require grad" in str(error))):
            if applies:
                setattr(task.traits, trait, True)
                try:
                    return _measured_pass(task)
                except FAILURES:
                    setattr(task.traits, trait, False)
        raise


def _measured_pass(task: Task) -> tuple[Any, Any, Tensor]:
    inputs, labels = task.take(task.trial_rows)
    whole = None
    try:
        whole = _measured_outputs(task, inputs)
        if task.arguments.gave_labels:
            task.objective = agreeing(task.objective, whole, labels)
        outputs = task.objective.reads(whole)
        return outputs, labels, _measured_loss(task, outputs, labels)
    except FAILURES:
        if not (task.arguments.can_withhold_labels and _labels_are_in_the_way(task, whole, labels)):
            raise
    task.arguments.offers_labels = False
    return _measured_pass(task)


def _labels_are_in_the_way(task: Task, outputs: Any, labels: Any) -> bool:
    """Whether a pass that failed with the labels may be right without. `outputs` is None if the model failed."""
    if outputs is None:
        # With one label for each example there is no shift that could be missed.
        return isinstance(labels, Tensor) and labels.numel() == TRIAL_EXAMPLES
    # The model's own loss has taken the place of the prediction.
    return own_loss(outputs) is not None and (task.objective.opaque or isinstance(outputs, Tensor))


def _measured_outputs(task: Task, inputs: Any) -> Any:
    traits, footprint = task.traits, Footprint()
    # Scripted code hides its calls, but not what it saves for the backward pass.
    scripted = any(isinstance(module, torch.jit.ScriptModule) for module in task.model.module.modules())
    with footprint, saved_tensors_hooks(footprint.count, lambda tensor: tensor) if scripted else nullcontext():
        outputs = task.whole_outputs(inputs)
    traits.example_bytes = (footprint.nbytes + nbytes(inputs)) / TRIAL_EXAMPLES
    traits.operations, traits.model_differentiates = footprint.operations, footprint.differentiates
    traits.pools = footprint.pools
    if task.model.buffers_moved():
        traits.stateful = True
        task.model.reset_buffers()
    return outputs


def _measured_loss(task: Task, outputs: Any, labels: Any) -> Tensor:
    traits, objective, found = task.traits, task.objective, tensors(outputs)
    if any(each.is_complex() for each in found) and not objective.opaque:
        raise TypeError("the model's outputs are complex; pass a loss function that makes a real number of them")
    has_each = has_rows(outputs, TRIAL_EXAMPLES) and has_rows(labels, TRIAL_EXAMPLES)
    if task.examples.stacked and not (has_each or objective.opaque):
        raise ValueError(f"the model gave outputs of shape {tuple(outputs.shape)} for {TRIAL_EXAMPLES} examples")
    if isinstance(objective, Custom):
        objective.labelled = task.labelled
    # A model's own loss is read through the tensors that it came from, among which its caches do not count.
    own = own_loss(outputs) if objective.opaque else None
    plain = {id(each) for each in leaves(outputs)}
    edges = [edge(each) if each.ndim and (own is None or id(each) in plain) else (None, 0) for each in found]
    with Footprint() as footprint:
        loss, _ = task.loss_of(outputs, labels)
    traits.loss_differentiates, traits.read = footprint.differentiates, first_reached(loss, edges)
    traits.batch_first = has_each and not traits.loss_differentiates
    traits.output_axes = outputs.ndim if isinstance(outputs, Tensor) and has_each else 0
    traits.example_bytes += 4 * nbytes(outputs) / TRIAL_EXAMPLES
    if own is not None and own.dtype == torch.float32:
        task.tolerance = max(task.tolerance, 1e-4)
    return loss


def _is_or_becomes_rowwise(task: Task) -> bool:
    model, inputs = task.model, task.take(task.trial_rows).inputs
    if not (task.examples.stacked and task.traits.batch_first and isinstance(inputs, Tensor) and inputs.ndim > 1):
        return False
    if is_rowwise(model.module):
        return True
    # In train mode the `random` module may choose which layers run, so one pass does not show them all. A user's
    # loss may rely on a final squeeze, which the rewritten model leaves out.
    unsure = model.module.training or task.objective.opaque or task.traits.stateful or task.traits.model_differentiates
    chain = None if unsure else as_chain(model, inputs)
    if chain:
        model.replace_module(chain)
    return bool(chain)
