"""Scoring copies of a model as they train, and the intervals of their losses and of the gaps between them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..intervals import Interval, t_interval, t_margin
from ..problem.losses import IGNORED, ModelLoss, hits, require_loss_weight
from ..problem.problem import FAILURES, Problem
from ..problem.tensors import concatenated, map_tensors, nbytes, select_rows, tensors
from ..quantities import Floats
from ..seeds import Rows
from ..training.loop import in_eval_mode

BLOCKS = 10
"""The examples are scored in so many blocks, whose spread shows how much the choice of examples matters."""
_MOST_KEPT_BYTES = 2**24


class Score(NamedTuple):
    """How well one copy does on some examples. Once `joined`, each field has a first axis over the repeats."""

    loss: Any
    accuracy: Any = math.nan
    """NaN if the task has no classes."""
    block_errors: Any = np.full(1, math.nan)
    """How far each block of the examples pulls the loss from its value, times the number of blocks."""
    constant_loss: Any = math.nan
    """The loss of the best output that is the same for every example. NaN where that cannot be found."""
    by_output: Any = np.full(1, math.nan)
    """On random targets, the loss of each of the model's outputs."""


DIVERGED, UNSCORED = Score(math.inf), Score(math.nan)


class Outcome(NamedTuple):
    """What became of one copy, or once `joined` of one start in every repeat."""

    online: Floats
    curve: Score
    """On a share of the held-out examples, from before training to its end. Each field has an axis over the steps."""
    kept_before: Score
    """On the data to keep, if there is any."""
    final: Score
    kept_after: Score


def joined(parts: Sequence[Any]) -> Any:
    """Outcomes as one, whose every number has become an array over them."""
    if isinstance(parts[0], tuple):
        return type(parts[0])(*map(joined, zip(*parts, strict=True)))
    return np.stack(np.broadcast_arrays(*parts))


@torch.no_grad()
def score(
    problem: Problem, rows: Rows, seed: int, blocks: int = BLOCKS, *, may_diverge: bool = True, only_loss: bool = False
) -> Score:
    """Of the weights that the model is using, in eval mode. The rows should be in a random order.

    With a single block, the choice of the examples adds nothing to any interval.
    """
    count = min(blocks, max(1, len(rows) // 2))
    block_of = np.arange(len(rows)) * count // len(rows)
    # A pass spans several blocks only if its outputs can be cut.
    can_cut = problem.examples.stacked and problem.traits.batch_first and not problem.traits.loss_reads_weights
    parts = np.split(np.arange(len(rows)), [] if can_cut else np.flatnonzero(np.diff(block_of)) + 1)
    sums, right, counted, kept = np.zeros((count, 2)), 0, 0, list[Any]()
    with in_eval_mode(problem.model), problem.model.seeded(seed):
        for places in (chunk for part in parts for chunk in eval_chunks(problem, part)):
            inputs, labels = problem.take(rows[places])
            try:
                outputs = problem.outputs(inputs)
            except ValueError:
                # A distribution refuses the parameters that diverged weights give it.
                if may_diverge:
                    return DIVERGED
                raise
            read = problem.read_outputs(outputs)
            if any(each.isnan().any() for each in read):
                return DIVERGED
            for block in (present := np.unique(block_of[places])):
                own = slice(*np.searchsorted(block_of[places], [block, block + 1]))
                loss, weight = problem.loss_of(
                    *(select_rows((outputs, labels), own) if len(present) > 1 else (outputs, labels))
                )
                sums[block] += loss.item() * weight, weight
            if only_loss or not problem.labelled:
                continue
            if (found := hits(problem.objective, outputs, labels, read)) is not None:
                right, counted = right + int(found.sum()), counted + found.numel()
            # A model's own loss cannot be taken of other outputs, so only its labels are kept.
            shown = (None if isinstance(problem.objective, ModelLoss) else outputs, labels)
            if nbytes(shown) * (len(kept) + 1) <= _MOST_KEPT_BYTES:
                kept.append(shown)
        constant = _constant_loss(problem, kept) if kept else math.nan
    terms, weights = sums.T * count / require_loss_weight(sums[:, 1].sum())
    if not math.isfinite(mean := float(terms.mean())):
        return DIVERGED
    return Score(mean, right / counted if counted else math.nan, terms - mean * weights, constant)


def eval_chunks(problem: Problem, rows: Rows) -> Iterator[Rows]:
    """A model that must train on whole batches, as with batch norm, takes chunks of the usual size in eval mode."""
    usual = max(4, int(problem.chunk_bytes() // problem.traits.example_bytes))
    return problem.chunks(min(usual, problem.chunk_size()), rows)


def _constant_loss(problem: Problem, kept: list) -> float:
    """The least loss among the mean output and the constants that are best under the usual losses."""
    if isinstance(problem.objective, ModelLoss):
        # Where its labels are classes or tokens, it is taken to be their cross-entropy.
        labels = torch.cat([each.flatten() for each in tensors(kept)])
        shares = labels[labels != IGNORED].unique(return_counts=True)[1] / (labels != IGNORED).sum()
        return math.nan if labels.is_floating_point() else float(torch.special.entr(shares).sum())
    losses = []
    with suppress(*FAILURES):  # The chunks differ in shape, or the loss refuses a constant.
        outputs, labels = concatenated(kept)
        for constant in _constants(outputs, labels) if problem.traits.batch_first else ():
            losses.append(problem.loss_of(constant, labels)[0].item())
    # A negative loss shows that the constant is not one that the model could give.
    return min((each for each in losses if each >= 0 or problem.signed), default=math.nan)


def _constants(outputs: Any, labels: Any) -> Iterator[Any]:
    def mean(values: Tensor) -> Tensor:
        return values.mean(0, keepdim=True).expand_as(values).clone() if values.is_floating_point() else values

    yield map_tensors(mean, outputs)
    if not (isinstance(outputs, Tensor) and isinstance(labels, Tensor)):
        return
    if labels.numel() == outputs.numel():
        yield (average := mean(labels.to(outputs).view_as(outputs)))
        yield average.logit(1e-6)
    elif not labels.is_floating_point():
        axis = 1 if outputs.shape[2:] == labels.squeeze(-1).shape[1:] else -1
        counts = labels[labels >= 0].long().bincount(minlength=outputs.shape[axis]) + 1e-6
        yield (counts / counts.sum()).log().to(outputs).expand_as(outputs.movedim(axis, -1)).movedim(-1, axis).clone()


def amount_learned(outcome: Outcome) -> float:
    """The fall of the loss to its best, or 0 if that is no more than the choice of examples could explain.

    A fall from a bad start to what a constant achieves is not counted.
    """
    curve = outcome.curve.loss.mean(0)
    fall = float(np.fmin(curve[0], outcome.final.constant_loss.mean()) - curve.min())
    errors = outcome.curve.block_errors[:, curve.argmin()]
    return fall if fall > _block_margin(errors.ravel()) / 2 else 0.0


def mean_loss(scores: Score) -> Interval:
    return _interval(scores.loss, _block_margin(scores.block_errors))


def mean_accuracy(scores: Score, examples: int) -> Interval:
    """With Agresti and Coull's margin for the choice of the `examples` scored on."""
    if np.isnan(scores.accuracy).any():
        return t_interval([])
    share = (scores.accuracy.mean() * examples + 2) / (examples + 4)
    return _interval(scores.accuracy, 1.96 * math.sqrt(share * (1 - share) / (examples + 4))).within(0, 1)


@np.errstate(invalid="ignore")
def paired_gap(scores: Score, others: Score, *, drawn: bool = False) -> Interval:
    """The first loss minus the second, repeat by repeat.

    If the others were `drawn`, the model is one draw too, and may have been as unlucky as any of them. That variance
    does not shrink with the repeats. It is at most that of their losses, and at most that of the gaps.
    """
    gaps = scores.loss - others.loss
    luck = t_margin(min(gaps.std(ddof=1), others.loss.std(ddof=1)), len(gaps)) if drawn and len(gaps) > 1 else 0
    return _interval(gaps, float(luck), _block_margin(scores.block_errors - others.block_errors))


@np.errstate(invalid="ignore")
def share_closed(before: Score, after: Score, goal: Score) -> Interval:
    """(before − after)/(before − goal), by the delta method, which needs a denominator that is clearly not zero."""
    gap = float(np.mean(before.loss - goal.loss))
    share = float(np.mean(before.loss - after.loss)) / gap
    error = paired_gap(Score(*(start + share * (end - start) for start, end in zip(before, goal, strict=True))), after)
    return Interval(share, share + error.low / gap, share + error.high / gap, error.runs)


@np.errstate(invalid="ignore")
def _interval(values: Floats, *margins: float) -> Interval:
    """Student's interval, widened by the margins of other, independent errors."""
    mean = float(values.mean())
    margin = math.hypot(t_interval(values).high - mean, *margins) if math.isfinite(mean) else math.nan
    return Interval(mean, mean - margin, mean + margin, len(values))


def _block_margin(block_errors: Floats) -> float:
    """The error of a mean loss, or of a gap, that comes from scoring on these examples and not on others."""
    errors = np.atleast_2d(block_errors).mean(0)
    return float(t_margin(errors.std(ddof=1) / math.sqrt(len(errors)), len(errors))) if len(errors) > 1 else 0.0
