"""Trying a model and its loss on a few examples, to learn how they can be measured.

The inspection has three steps. A first pass finds the form of inputs that the model takes, and its memory. The batch
is then compared with its examples, each run alone, to see whether they are coupled. Last, a custom loss is taken on
some single examples and descended on one, to see whether it can be negative.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from operator import mul
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional

from ..generators import seeded
from ..perceptron_trace import read_perceptron
from ..torch_compat import is_batch_norm, viewed
from .data import Batch, Collated, MissingLabels
from .losses import LossLike, ModelLoss, Objective, agreeing, make_objective, own_loss, usual_weightings
from .model import ModelCopy, ModelError, private_copy
from .problem import DRAWS, FAILURES, NOT_A_MEAN, TRIAL_EXAMPLES, Problem, Traits
from .rewrites import RECURRENT, Rewrites
from .tensors import (
    agree,
    concatenated,
    edge,
    first_reached,
    gradient,
    has_rows,
    identical,
    leaves,
    map_tensors,
    nbytes,
    nodes,
    squared_norm,
    tensors,
    twice,
)

SIGN_EXAMPLES, SIGN_STEPS = 32, 30
_NEVER_NEGATIVE = ("MseLoss", "Huber", "SmoothL1", "BinaryCrossEntropy", "NllLossLogSoftmax", "Abs", "Pow", "Sqrt")
"""How the names in a loss's graph begin if it is a plain error or cross-entropy, whose sign need not be tried."""
_DERIVATIVES = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
"""A model or a loss may call these itself, as a physics-informed network does to differentiate by its input."""
_RECURRENT_INTERMEDIATES = 12
"""About how many gates and products a recurrent layer makes for each number that it gives out."""


@contextmanager
def open_problem(
    model: nn.Module,
    data: Any,
    loss: LossLike | Objective,
    *,
    train: bool = False,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    earlier: ModelCopy | None = None,
) -> Iterator[Problem]:
    """A private copy of the model with its data and its loss, inspected. The options are those of `private_copy`."""
    with private_copy(model, train=train, seed=seed, dtype=dtype, earlier=earlier) as copy:
        objective = loss if isinstance(loss, Objective) else make_objective(copy.follow(loss))
        problem = Problem(copy, data, objective, Traits())
        problem.reopen = partial(open_problem, model, loss=loss, train=train, seed=seed, earlier=copy)
        try:
            _inspect(problem)
        except (RuntimeError, IndexError, AttributeError, TypeError) as error:
            if explained := _explained(problem, error):
                raise explained from error
            raise
        yield problem


def _explained(problem: Problem, error: Exception) -> Exception | None:
    """An error of the model or the loss, with what about the data may have caused it."""
    inputs, stacked = problem.examples.take(problem.trial_rows).inputs, problem.examples.stacked
    if isinstance(error, RuntimeError | IndexError):
        shapes = ", ".join(str(tuple(each.shape[stacked:])) for each in tensors(inputs))
        given = "examples" if stacked else "a batch"
        return ModelError(f"the model or the loss failed on {given} of shape {shapes}: {error}")
    # A custom loss is given None for the labels that the data lacks.
    if not problem.labelled and problem.objective.custom and getattr(error, "obj", None) is None:
        return MissingLabels(f"the data has no labels, and {error}")
    if isinstance(error, TypeError) and isinstance(inputs, tuple):
        return TypeError(f"the data gives {len(inputs)} inputs, then its labels, but {error}")
    return None


def _inspect(problem: Problem) -> None:
    model = problem.model
    with model.watching():
        if isinstance(problem.examples, Collated):
            _inspect_collation(problem, problem.examples)
        outputs, labels, loss = _first_pass(problem)
    custom, graph = problem.objective.custom, list(nodes(loss))
    if not custom:
        problem.require_finite("the loss", loss.item())
    _require_usable_graph(model, graph)
    problem.learn(may_be_signed=custom and not _never_negative(graph))
    outputs, value = map_tensors(Tensor.detach, outputs), loss.item()
    del graph, loss  # They hold all the activations.
    if custom:
        reads_weights = problem.traits.loss_differentiates or problem.loss_of(outputs, labels)[0].requires_grad
        problem.learn(loss_reads_weights=reads_weights)
    if problem.examples.stacked and problem.traits.batch_first:
        problem.learn(perceptron=read_perceptron(model.module, problem.trial().inputs))
    _inspect_coupling(problem, outputs, labels, value)
    if problem.splitter.ready_made and problem.indivisible:
        _require_rows_are_examples(problem)
    if problem.traits.may_be_signed:
        _inspect_sign(problem)


def _require_usable_graph(model: ModelCopy, graph: list[Any]) -> None:
    if not graph:
        raise ValueError("the loss has no gradient: it does not depend on any trainable parameter")
    if any(id(getattr(node, "variable", None)) in model.redirect.originals for node in graph):
        raise ValueError(
            "the model or the loss uses a tensor made from a parameter beforehand, or kept in a global variable that "
            "a method reads: make it on each call, and keep it in an attribute"
        )


def _require_rows_are_examples(problem: Problem) -> None:
    """Their order then means nothing in eval mode. It does if they are time steps, sorted by length, or in pairs."""
    orders = problem.trial_rows, np.random.default_rng(0).permutation(problem.trial_rows)
    module, training = problem.model.module, problem.model.module.training
    module.eval()
    with seeded(0) as generators:
        given, shuffled = (_loss_or_nan(problem.loss, problem.take(rows)) for rows in orders)
    module.train(training)
    if not (generators.draws or problem.same_loss(given, shuffled)):
        raise ValueError(
            "the loader gives ready-made batches whose rows are not separate examples, since their order matters: "
            "pass a DataLoader of the examples, with a collate_fn that makes the batch"
        )


def _inspect_collation(problem: Problem, examples: Collated) -> None:
    """Put the examples that are padded most and least into the trial, and see whether collating is random."""
    with problem.model.reading_data, seeded(0):
        examples.take(problem.trial_rows)
    try:
        problem.trial_rows[[0, -1]] = examples.scan()
    except FAILURES:
        problem.learn(model_coupling="the collate_fn makes no batch of a single example")
    examples.hold(problem.trial_rows)
    draws, first = problem.model.generators.draws, examples.take(problem.trial_rows)
    if not identical(first, examples.take(problem.trial_rows)) or problem.model.generators.draws > draws:
        problem.learn(random=True, model_coupling="the collate_fn draws random numbers")


def _first_pass(problem: Problem) -> tuple[Any, Any, Tensor]:
    """The trial's outputs, labels and loss, in the first form of the inputs that the model takes."""
    traits, (inputs, labels) = problem.traits, problem.trial()
    try:
        whole = _measured_outputs(problem, inputs)
        if problem.arguments.gave_labels:
            problem.objective = agreeing(problem.objective, whole, labels)
        outputs = problem.objective.reads(whole)
        return outputs, labels, _measured_loss(problem, outputs, labels)
    except FAILURES as error:
        # Without its labels, a language model could not show a standard loss that they are shifted.
        no_shift = problem.objective.custom or all(each.numel() == TRIAL_EXAMPLES for each in tensors(labels))
        needs_labels = isinstance(problem.objective, ModelLoss) or not no_shift
        forms = {
            "floats_only": not all(each.is_floating_point() for each in tensors(inputs)),
            "inputs_require_grad": "require grad" in str(error),
            "withholds_labels": problem.arguments.gave_labels and not needs_labels,
        }
        for trait in [name for name, applies in forms.items() if applies and not getattr(traits, name)]:
            problem.traits = traits
            problem.learn(**{trait: True})
            with suppress(*FAILURES):
                return _first_pass(problem)
        raise


class _Footprint(Rewrites):
    """Counts the tensors that a pass makes, and their memory."""

    def __init__(self) -> None:
        super().__init__()
        self.nbytes = self.operations = 0
        self.called: set[Any] = set()

    def count(self, tensor: Tensor, times: int = 1) -> Tensor:
        if viewed(tensor) is tensor and not isinstance(tensor, nn.Parameter):
            self.nbytes, self.operations = self.nbytes + times * nbytes(tensor), self.operations + times
        return tensor

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        self.called.add(func)
        if func in RECURRENT:
            # The number of layers is the only whole number among the arguments.
            layers = next((each for each in args if type(each) is int), 1)
            self.count(viewed(tensors(result)[0]), _RECURRENT_INTERMEDIATES * layers)
        elif isinstance(result, Tensor) and not (args and result is args[0]):
            # A linear layer on a sequence gives a view of what it made.
            self.count(viewed(result) if func is functional.linear else result)
        return result


def _measured_outputs(problem: Problem, inputs: Any) -> Any:
    model, footprint = problem.model, _Footprint()
    # Scripted code hides its calls, but not what it saves for the backward pass.
    is_scripted = any(isinstance(module, torch.jit.ScriptModule) for module in model.module.modules())
    with footprint, saved_tensors_hooks(footprint.count, lambda tensor: tensor) if is_scripted else nullcontext():
        outputs = problem.whole_outputs(inputs)
    problem.learn(
        example_bytes=(footprint.nbytes + nbytes(inputs)) / TRIAL_EXAMPLES,
        operations=footprint.operations,
        model_differentiates=not footprint.called.isdisjoint(_DERIVATIVES),
        pools=functional.max_pool2d in footprint.called and model.device.type == "cpu",
        stateful=model.buffers_moved(),
    )
    model.reset_buffers()
    return outputs


def _measured_loss(problem: Problem, outputs: Any, labels: Any) -> Tensor:
    objective, found = problem.objective, tensors(outputs)
    if any(each.is_complex() for each in found) and not objective.custom:
        raise TypeError("the model's outputs are complex; pass a loss function that makes a real number of them")
    has_each = has_rows(outputs, TRIAL_EXAMPLES) and has_rows(labels, TRIAL_EXAMPLES)
    if problem.examples.stacked and not (has_each or objective.custom):
        raise ValueError(f"the model gave outputs of shape {tuple(outputs.shape)} for {TRIAL_EXAMPLES} examples")
    objective.labelled = problem.labelled
    # A model's own loss is read through the tensors that it came from, among which its caches do not count.
    own, plain = own_loss(outputs) if objective.custom else None, set(map(id, leaves(outputs)))
    edges = [edge(each) if each.ndim and (own is None or id(each) in plain) else (None, 0) for each in found]
    footprint = _Footprint()
    with footprint if objective.custom else nullcontext():
        loss, _ = problem.loss_of(outputs, labels)
    differentiates = not footprint.called.isdisjoint(_DERIVATIVES)
    problem.learn(
        loss_differentiates=differentiates,
        read=tuple(first_reached(loss, edges)),
        batch_first=has_each and not differentiates,
        output_axes=outputs.ndim if isinstance(outputs, Tensor) and has_each else 0,
        example_bytes=problem.traits.example_bytes + 4 * nbytes(outputs) / TRIAL_EXAMPLES,
    )
    if own is not None and own.dtype == torch.float32:
        problem.tolerance = 1e-4
    return loss


@torch.no_grad()
def _loss_or_nan(loss: Callable[..., tuple[Tensor, float]], *args: Any) -> float:
    with suppress(*FAILURES):
        return loss(*args)[0].item()
    return math.nan


def _inspect_coupling(problem: Problem, outputs: Any, labels: Any, loss: float) -> None:
    """Find whether a batch gives each example the output that it has alone, and has the mean of their losses."""
    custom, cut = problem.objective.custom, problem.examples.stacked and problem.traits.batch_first
    norms = filter(is_batch_norm, problem.model.module.modules())
    if any(each.training or each.running_mean is None for each in norms):
        problem.learn(model_coupling="the model uses batch statistics")
    if not problem.traits.model_coupling and (custom or not problem.traits.perceptron):
        try:
            _compare_with_singles(problem, outputs if cut else None, labels, loss)
        except FAILURES:
            problem.learn(model_coupling="the model fails on a batch of one example")
    problem.check_mean(outputs, labels)
    if custom and problem.indivisible and (cut or not problem.traits.random):
        rows = np.tile(problem.trial_rows, 2)
        doubled, _ = problem.loss_of(twice(outputs), twice(labels)) if cut else problem.loss(problem.take(rows))
        # The rounding error of a loss that cancels can double too, and so does a loss that overflows.
        if 1e-6 < abs(loss) < math.inf and math.isclose(2 * loss, doubled.item(), rel_tol=1e-3):
            raise ValueError("the loss must be a mean over examples, but it doubles with the batch, as a sum does")


def _compare_with_singles(problem: Problem, outputs: Any, labels: Any, loss: float) -> None:
    """The batch's `outputs` are None unless their rows are known to be the examples."""
    singles, losses, alone = problem.singles(problem.trial_rows), np.zeros(TRIAL_EXAMPLES), list[Any]()
    # The largest example comes first: it may be as long as the trial has examples, and lie along the first axis.
    for row in reversed(range(TRIAL_EXAMPLES)):
        own = _alone(problem, singles[row])
        alone.insert(0, map_tensors(torch.clone, own))  # The loss may overwrite its arguments.
        if not has_rows((own, singles[row].labels), 1):
            problem.learn(batch_first=False)
        losses[row] = _loss_or_nan(problem.loss_of, own, singles[row].labels)
    # Outputs or losses that hardly differ, as under a zero head, say nothing of the layers beneath.
    alike = np.ptp(losses) <= abs(loss) / 100 if outputs is None else agree(alone[0], alone[-1], 0)
    if not agree(alone[0], _alone(problem, singles[0]), problem.tolerance):
        # Draws from Python's or numpy's generator show only in the outputs.
        problem.learn(model_coupling=DRAWS, random=True)
    elif outputs is not None and not agree(outputs, concatenated(alone), problem.tolerance):
        problem.learn(model_coupling="an example's output depends on the rest of its batch")
    # A named loss of stacked examples is known to be their mean.
    elif (problem.objective.custom or outputs is None) and not _find_weighting(problem, labels, loss, singles, losses):
        problem.learn(loss_coupling=NOT_A_MEAN + ("" if problem.examples.stacked else ", as with unmasked padding"))
    elif (problem.traits.loss_reads_weights or alike) and not _gradients_average(problem):
        problem.learn(**{"loss_coupling" if problem.traits.loss_reads_weights else "model_coupling": NOT_A_MEAN})


@torch.no_grad()
def _alone(problem: Problem, single: Batch) -> Any:
    with suppress(*FAILURES):
        return problem.outputs(map_tensors(torch.clone, single.inputs))
    problem.learn(needs_pairs=problem.traits.batch_first)
    return problem.outputs(map_tensors(torch.clone, single.inputs))


def _find_weighting(problem: Problem, labels: Any, loss: float, singles: list[Batch], losses: np.ndarray) -> bool:
    """Whether some loss weights make the loss the mean of the examples' own. A custom loss gets the best fit."""
    objective = problem.objective
    fits: dict[float, tuple[Any, Any]] = {}
    known = np.nan_to_num(losses, posinf=0, neginf=0)
    problem.learn(loss_scale=abs(known).mean())
    problem.note_loss(known.min())
    for weighting in usual_weightings(labels) if objective.custom else [objective.loss_weights]:
        with suppress(*FAILURES):
            total, *weights = (float(weighting(each).sum()) for each in (labels, *(each.labels for each in singles)))
            if not (total or any(weights) or objective.custom):
                return True  # Every label of the trial is ignored.
            if total and math.isclose(sum(weights), total):
                mean = float(np.where(weights, losses, 0) @ weights) / total
                if problem.same_loss(mean, loss):
                    fits.setdefault(abs(mean - loss), (weighting, weights))
                if abs(mean - loss) <= problem.tolerance * abs(loss) / 500:
                    break  # No later one could be told to fit better.
    if fits:
        objective.weighting, weights = fits[min(fits)]
        objective.note_loss_weights(weights)
    return bool(fits)


def _gradients_average(problem: Problem) -> bool:
    """Whether the trial's gradient is the weighted mean of its examples' gradients."""
    weights, batch = problem.model.weights, problem.trial()

    def of_singles() -> tuple[dict[str, Tensor], float]:
        total, scale = map_tensors(torch.zeros_like, weights), 0.0
        for single in problem.singles(problem.trial_rows, batch):
            own = gradient(mul(*problem.loss(single)), weights)
            total, scale = {name: total[name] + own[name] for name in own}, scale + squared_norm(own)
        return total, scale

    return not problem.check_route(of_singles, lambda: mul(*problem.loss(batch)))


def _never_negative(graph: list[Any]) -> bool:
    names = (node.name().partition("Backward")[0].removesuffix("2D") for node in graph)
    return "".join(name for name in names if name not in ("Mean", "Sum", "ToCopy", "View")).startswith(_NEVER_NEGATIVE)


def _inspect_sign(problem: Problem) -> None:
    """Look at single examples, whose mean may hide a negative loss, and then descend on a middling one."""
    # A loss that normalises over its batch has no value on one example.
    size, rows = 3 if problem.traits.loss_coupling else 1, problem.sample(SIGN_EXAMPLES, 0)
    parts = [np.roll(rows, -start)[:size] for start in range(len(rows))]
    losses = np.nan_to_num([_loss_or_nan(problem.loss, problem.take(part)) for part in parts], posinf=0, neginf=0)
    problem.note_loss(losses.min(), abs(losses).mean())
    problem.seek_negative_loss(parts[losses.argsort()[len(rows) // 2]], SIGN_STEPS, scale=1)
