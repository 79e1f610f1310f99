"""Trying a model and its loss on a few examples, to learn how they can be measured.

The inspection has three steps. A first pass finds the form of inputs that the model takes, and its memory. The batch
is then compared with its examples, each run alone, to see whether they are coupled. Last, a custom loss is taken on
some single examples, to see whether it is ever negative.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import disable_saved_tensors_hooks, saved_tensors_hooks
from torch.nn import functional

from ..perceptron_trace import read_perceptron
from ..torch_compat import is_batch_norm, viewed
from .data import Batch, Collated, MissingLabels, Spooled
from .losses import Custom, LossLike, Objective, agreeing, make_objective, own_loss, usual_weightings
from .model import ModelCopy, ModelError, private_copy
from .problem import DRAWS, FAILURES, NOT_A_MEAN, TRIAL_EXAMPLES, Problem
from .rewrites import RECURRENT, Rewrites
from .tensors import (
    agree,
    edge,
    first_reached,
    gradient,
    has_rows,
    identical,
    leaves,
    map_tensors,
    nbytes,
    nodes,
    select_rows,
    squared_norm,
    tensors,
    twice,
)

MIXES = "an example's output depends on the rest of its batch"
SIGN_EXAMPLES = 48
_RECURRENT_INTERMEDIATES = 12
"""About how many gates and products a recurrent layer makes for each number that it gives out."""
_CHECKPOINTS = "the model uses gradient checkpointing"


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
        problem = Problem(copy, data, loss if isinstance(loss, Objective) else make_objective(copy.follow(loss)))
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
        return ModelError(
            f"the model or the loss failed on {'examples' if stacked else 'a batch'} of shape {shapes}: {error}"
        )
    # A custom loss is given None for the labels that the data lacks.
    if not problem.labelled and problem.objective.custom and getattr(error, "obj", None) is None:
        return MissingLabels(f"the data has no labels, and {error}")
    if isinstance(error, TypeError) and isinstance(inputs, tuple):
        return TypeError(f"the data gives {len(inputs)} inputs, then its labels, but {error}")
    return None


def _learn(problem: Problem, **traits: Any) -> None:
    problem.traits = replace(problem.traits, **traits)


def _inspect(problem: Problem) -> None:
    model = problem.model
    with model.watching():
        if isinstance(problem.examples, Collated):
            _inspect_collation(problem, problem.examples)
        try:
            outputs, labels, loss = _first_pass(problem)
        finally:
            _require_rows_are_examples(problem)
    model.settle_aliases()
    custom, graph = problem.objective.custom, list(nodes(loss))
    if not custom:
        problem.require_finite("the loss", loss.item())
    _require_usable_graph(model, graph)
    outputs, value = map_tensors(Tensor.detach, outputs), loss.item()
    if custom:
        reads_weights = problem.traits.loss_differentiates or problem.loss_of(outputs, labels)[0].requires_grad
        _learn(problem, loss_reads_weights=reads_weights)
    if problem.examples.stacked and problem.traits.batch_first:
        _learn(problem, perceptron=read_perceptron(model.module, problem.take(problem.trial_rows).inputs))
    _inspect_coupling(problem, outputs, labels, value)
    if custom and not _never_negative(graph):
        _inspect_sign(problem)


def _require_usable_graph(model: ModelCopy, graph: list[Any]) -> None:
    if not graph:
        raise ValueError("the loss has no gradient: it does not depend on any trainable parameter")
    if any(id(getattr(node, "variable", None)) in model.redirect.originals for node in graph):
        raise ValueError(
            "the model or the loss uses a tensor made from a parameter beforehand, or kept in a global variable that "
            "a method reads: make it on each call, and keep it in an attribute"
        )
    for name in (node.name() for node in graph if isinstance(node, BackwardCFunction)):
        if name == "CheckpointFunctionBackward":
            raise ValueError(
                "reentrant gradient checkpointing cannot be measured: set use_reentrant=False, or turn it off"
            )
        if model.redirect.keeps_activations:
            raise ValueError(f"gradient checkpointing cannot be measured with a custom function ({name}): turn it off")


def _inspect_collation(problem: Problem, examples: Collated) -> None:
    """Put the examples that are padded most and least into the trial, and see whether collating is random."""
    try:
        problem.trial_rows[[0, -1]] = examples.scan()
    except FAILURES:
        _learn(problem, model_coupling="the collate_fn makes no batch of a single example")
    examples.hold(problem.trial_rows)
    draws, first = problem.model.generators.draws, examples.take(problem.trial_rows)
    if not identical(first, examples.take(problem.trial_rows)) or problem.model.generators.draws > draws:
        _learn(problem, random=True, model_coupling="the collate_fn draws random numbers")


def _first_pass(problem: Problem) -> tuple[Any, Any, Tensor]:
    """The trial's outputs, labels and loss, in the first form of the inputs that the model takes."""
    try:
        return _measured_pass(problem)
    except RuntimeError as error:
        if _CHECKPOINTS in str(error):
            problem.model.redirect.keeps_activations = True
            return _first_pass(problem)
        traits, inputs = problem.traits, tensors(problem.examples.take(problem.trial_rows).inputs)
        # Whole numbers may be pixels for a layer that needs floats, and floats may be what the model differentiates by.
        has_whole = not all(each.is_floating_point() for each in inputs)
        for trait, applies in ("floats_only", has_whole), ("inputs_require_grad", "require grad" in str(error)):
            if applies and not getattr(traits, trait):
                _learn(problem, **{trait: True})
                with suppress(*FAILURES):
                    return _first_pass(problem)
                problem.traits = traits
        raise


def _measured_pass(problem: Problem) -> tuple[Any, Any, Tensor]:
    inputs, labels = problem.take(problem.trial_rows)
    whole = None
    try:
        whole = _measured_outputs(problem, inputs)
        if problem.arguments.gave_labels:
            problem.objective = agreeing(problem.objective, whole, labels)
        outputs = problem.objective.reads(whole)
        return outputs, labels, _measured_loss(problem, outputs, labels)
    except FAILURES as error:
        if whole is None:
            # With one label for each example, there is no shift that could be missed without them.
            in_the_way = (
                isinstance(labels, Tensor) and labels.numel() == TRIAL_EXAMPLES and _CHECKPOINTS not in str(error)
            )
        else:
            # The model's own loss has taken the place of its prediction.
            in_the_way = own_loss(whole) is not None and (problem.objective.custom or isinstance(whole, Tensor))
        if not (in_the_way and problem.arguments.can_withhold_labels):
            raise
    _learn(problem, withholds_labels=True)
    return _measured_pass(problem)


class _Footprint(Rewrites):
    """Counts the tensors that a pass makes, and their memory."""

    def __init__(self) -> None:
        super().__init__({})
        self.nbytes = self.operations = 0
        self.differentiates = False
        """Whether the pass takes a derivative itself, as a physics-informed network does by its input."""

    def count(self, tensor: Tensor, times: int = 1) -> Tensor:
        if viewed(tensor) is tensor and not isinstance(tensor, nn.Parameter):
            self.nbytes, self.operations = self.nbytes + times * nbytes(tensor), self.operations + times
        return tensor

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        self.differentiates |= func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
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
    saving: Any = nullcontext() if model.redirect.keeps_activations else disable_saved_tensors_hooks(_CHECKPOINTS)
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.module.modules()):
        # Scripted code hides its calls, but not what it saves for the backward pass.
        saving = saved_tensors_hooks(footprint.count, lambda tensor: tensor)
    with footprint, saving:
        outputs = problem.whole_outputs(inputs)
    _learn(
        problem,
        example_bytes=(footprint.nbytes + nbytes(inputs)) / TRIAL_EXAMPLES,
        operations=footprint.operations,
        model_differentiates=footprint.differentiates,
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
    if isinstance(objective, Custom):
        objective.labelled = problem.labelled
    # A model's own loss is read through the tensors that it came from, among which its caches do not count.
    own, plain = own_loss(outputs) if objective.custom else None, set(map(id, leaves(outputs)))
    edges = [edge(each) if each.ndim and (own is None or id(each) in plain) else (None, 0) for each in found]
    with _Footprint() as footprint:
        loss, _ = problem.loss_of(outputs, labels)
    _learn(
        problem,
        loss_differentiates=footprint.differentiates,
        read=tuple(first_reached(loss, edges)),
        batch_first=has_each and not footprint.differentiates,
        output_axes=outputs.ndim if isinstance(outputs, Tensor) and has_each else 0,
        example_bytes=problem.traits.example_bytes + 4 * nbytes(outputs) / TRIAL_EXAMPLES,
    )
    if own is not None and own.dtype == torch.float32:
        problem.tolerance = 1e-4
    return loss


def _require_rows_are_examples(problem: Problem) -> None:
    """The order of a ready-made batch's rows must mean nothing. It does if they are time steps, sorted, or in pairs."""
    if not (isinstance(problem.examples, Spooled) and problem.examples.ready_made):
        return
    rows, model = np.arange(len(tensors(problem.examples.first_batch)[0])), problem.model
    training, draws = model.module.training, model.generators.draws
    model.module.eval()
    orders = rows, rows[::-1].copy(), np.random.default_rng(0).permutation(rows)
    as_given, *shuffled = (_loss_or_nan(lambda: problem.loss(problem.take(order)))[0] for order in orders)  # noqa: B023
    model.module.train(training)
    # What fails as it was given is reported with its own cause, and random outputs cannot be compared.
    comparable = not math.isnan(as_given) and model.generators.draws == draws
    if comparable and not all(problem.same_loss(as_given, each) for each in shuffled):
        raise ValueError(
            "the loader gives ready-made batches whose rows are not separate examples, since their order matters: "
            "pass a DataLoader of the examples, with a collate_fn that makes the batch"
        )


@torch.no_grad()
def _loss_or_nan(loss: Callable[[], tuple[Tensor, float]]) -> tuple[float, float]:
    try:
        value, weight = loss()
    except FAILURES:
        return math.nan, 0
    return value.item(), weight


def _inspect_coupling(problem: Problem, outputs: Any, labels: Any, loss: float) -> None:
    """Find whether a batch gives each example the output that it has alone, and has the mean of their losses."""
    custom, cut = problem.objective.custom, problem.examples.stacked and problem.traits.batch_first
    if any(
        is_batch_norm(each) and (each.training or each.running_mean is None) for each in problem.model.module.modules()
    ):
        _learn(problem, model_coupling="the model uses batch statistics")
    if custom and cut:
        _refuse_a_sum(loss, problem.loss_of(twice(outputs), twice(labels))[0])
    if not problem.traits.model_coupling and (custom or not problem.traits.perceptron):
        try:
            _compare_with_singles(problem, outputs, labels, loss)
        except FAILURES:
            _learn(problem, model_coupling="the model fails on a batch of one example")
    problem.check_mean(outputs, labels)
    if custom and not cut and problem.indivisible and not problem.traits.random:
        with torch.no_grad():
            _refuse_a_sum(loss, problem.loss(problem.take(np.tile(problem.trial_rows, 2)))[0])


def _refuse_a_sum(loss: float, of_twice_the_batch: Tensor) -> None:
    # The rounding error of a loss that cancels can double too.
    if abs(loss) > 1e-6 and math.isclose(2 * loss, of_twice_the_batch.item(), rel_tol=1e-3):
        raise ValueError("the loss must be a mean over examples, but it doubles with the batch, as a sum does")


def _compare_with_singles(problem: Problem, outputs: Any, labels: Any, loss: float) -> None:
    singles, stacked = problem.singles(problem.trial_rows), problem.examples.stacked
    # A named loss of stacked examples is known to be their mean.
    tries_loss, cut = problem.objective.custom or not stacked, stacked and problem.traits.batch_first
    alone, losses = [], []
    # The largest example comes first: it may be as long as the trial has examples, and lie along the first axis.
    for single in reversed(singles):
        own = _alone(problem, single)
        alone.insert(0, map_tensors(torch.clone, own))  # The loss may overwrite its arguments.
        if not has_rows((own, single.labels), 1):
            _learn(problem, batch_first=False)
        if tries_loss:
            losses.insert(0, _loss_or_nan(partial(problem.loss_of, own, single.labels))[0])
    sums = [_row_sums(problem, each) for each in alone]
    if cut:
        mixes = not agree([select_rows(outputs, row) for row in range(TRIAL_EXAMPLES)], alone, problem.tolerance)
    else:
        mixes = _sums_differ(_row_sums(problem, outputs), sums, problem.tolerance)
    # Equal outputs, as under a zero head, say nothing of the layers beneath.
    alike = (sums[0] and agree(sums[0], sums[-1], 0)) or (
        losses and math.isclose(min(losses), max(losses), rel_tol=1e-6)
    )
    if mixes:
        # The cause may be Python's or numpy's generator, whose draws show only in the outputs.
        is_random = not identical(alone[0], _alone(problem, singles[0]))
        reason = DRAWS if is_random else MIXES if stacked else f"{MIXES}, or on its padding"
        _learn(problem, model_coupling=reason, random=is_random)
    elif tries_loss and not _find_weighting(problem, labels, loss, singles, np.array(losses)):
        problem.note_coupling(NOT_A_MEAN if stacked else f"{NOT_A_MEAN}, as when padding is not masked")
    elif (problem.traits.loss_reads_weights or alike) and not _gradients_average(problem):
        problem.note_coupling(of_model=not problem.traits.loss_reads_weights)


@torch.no_grad()
def _alone(problem: Problem, single: Batch) -> Any:
    with suppress(*FAILURES):
        return problem.outputs(map_tensors(torch.clone, single.inputs))
    _learn(problem, needs_pairs=problem.traits.batch_first)
    return problem.outputs(map_tensors(torch.clone, single.inputs))


def _row_sums(problem: Problem, outputs: Any) -> list[tuple[Tensor, int]]:
    """Of each |output|, the sum and the number of its rows, which do not depend on the order of the examples."""
    return [(each.abs().sum(0), len(each)) for each in map(torch.atleast_1d, problem.read_outputs(outputs))]


def _sums_differ(whole: list[tuple[Tensor, int]], singles: list[list[tuple[Tensor, int]]], tolerance: float) -> bool:
    """Outputs whose size grows with the padding cannot be compared."""
    return all(len(own) == len(whole) for own in singles) and any(
        not agree(total, sum(each for each, _ in alone), tolerance)
        for (total, rows), *alone in zip(whole, *singles, strict=True)
        if sum(own_rows for _, own_rows in alone) == rows and all(each.shape == total.shape for each, _ in alone)
    )


def _find_weighting(problem: Problem, labels: Any, loss: float, singles: list[Batch], losses: np.ndarray) -> bool:
    """Whether some loss weights make the loss the mean of the examples' own. A custom loss gets the first that do."""
    objective, fits = problem.objective, []
    _learn(problem, loss_scale=float(np.abs(np.nan_to_num(losses, posinf=0, neginf=0)).mean()))
    problem.note_loss(np.nan_to_num(losses).min())
    for weighting in usual_weightings(labels) if isinstance(objective, Custom) else [objective.loss_weights]:
        with suppress(*FAILURES):
            weights, total = (
                np.array([float(weighting(each.labels).sum()) for each in singles]),
                float(weighting(labels).sum()),
            )
            if total and math.isclose(weights.sum(), total):
                mean = float(weights[weights > 0] @ losses[weights > 0]) / total
                fits += [(abs(mean - loss), weighting, weights)] if problem.same_loss(mean, loss) else []
            elif not (total or weights.any() or objective.custom):
                return True
    if not fits:
        return False
    near = 4 * min(gap for gap, *_ in fits) + problem.tolerance * abs(loss) / 1000
    _, weighting, weights = next(each for each in fits if each[0] <= near)
    if isinstance(objective, Custom):
        objective.weighting = weighting
    if weights.min() != weights.max():
        objective.uneven = objective.uneven or "examples differ in their numbers of labels"
    return True


def _gradients_average(problem: Problem) -> bool:
    """Whether the trial's gradient is the weighted mean of its examples' gradients."""
    weights, batch = problem.model.weights, problem.take(problem.trial_rows)

    def of_singles() -> tuple[dict[str, Tensor], float]:
        total, scale = map_tensors(torch.zeros_like, weights), 0.0
        for single in problem.singles(problem.trial_rows, batch):
            own = gradient(math.prod(problem.loss(single)), weights)
            total, scale = {name: total[name] + own[name] for name in own}, scale + squared_norm(own)
        return total, scale

    return not problem.check_route(of_singles, lambda: math.prod(problem.loss(batch)))


def _never_negative(graph: list[Any]) -> bool:
    """Whether the loss's graph shows it to be a plain cross-entropy or squared error, which saves trying examples."""
    names = [node.name().partition("Backward")[0] for node in graph]
    last, *earlier = [name for name in names if name not in ("Mean", "ToCopy", "View")]
    return last == "MseLoss" or (last.startswith("NllLoss") and earlier[:1] == ["LogSoftmax"])


@torch.no_grad()
def _inspect_sign(problem: Problem) -> None:
    """Look for a negative loss on single examples, since their mean may cancel to a rounding error of either sign."""
    traits, found = problem.traits, []
    # A loss that normalises over its batch has no value on one example.
    size, rows = 3 if traits.loss_coupling else 1, problem.sample(SIGN_EXAMPLES, 0)
    cut = problem.examples.stacked and traits.batch_first and not traits.loss_reads_weights
    groups = np.stack([np.roll(rows, shift) for shift in range(size)], 1)
    for part in problem.chunks(max(1, problem.chunk_size() // size) if cut else 1, groups):
        with suppress(*FAILURES):
            inputs, labels = problem.take(part.ravel())
            whole = problem.outputs(inputs), labels
            for start in range(0, part.size, size):
                own = map_tensors(torch.clone, select_rows(whole, slice(start, start + size))) if cut else whole
                found.append(_loss_or_nan(partial(problem.loss_of, *own)))
    if found := [each for each in found if math.isfinite(each[0])]:
        losses, weights = np.array(found).T
        _learn(problem, sampled_loss=float(losses @ weights))
        problem.note_loss(losses.min(), np.abs(losses).mean())
