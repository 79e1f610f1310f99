"""Scoring trained copies, and what the scores of a model and of its reference show: the gap and the verdict."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..intervals import Interval, t_interval, t_margin
from ..problem.losses import hits, require_loss_weight
from ..problem.problem import FAILURES, Problem
from ..problem.tensors import concatenated, select_rows
from ..quantities import Floats
from ..result import Result, fallback_remarks, figure, frame
from ..routes import Route
from ..seeds import Rows
from ..training.loop import using

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Verdict = Literal["lost", "kept", "unclear"]

BLOCKS = 10
"""The examples are scored in so many blocks, whose spread shows how much the choice of examples matters."""
TOLERANCE = 0.05
"""A gap below this share of what the reference learned is too small to matter."""
DOUBT = 0.15
"""For `kept`, the gap's interval must also end below this share."""
USUAL_SPREAD = 10
"""Healthy outputs, such as a trained classifier's, spread up to so many times as widely as the random targets."""
_PLOTTED_POINTS = 40
_MOST_KEPT_BYTES = 2**24


class Score(NamedTuple):
    loss: float
    accuracy: float
    """NaN if the task has no classes."""
    loss_terms: Floats
    """What each block adds to the loss, times the number of blocks."""
    loss_weights: Floats
    """Each block's weight in the loss, over their mean."""
    constant_loss: float
    """The loss if every example were given the mean output. NaN where that cannot be tried."""


DIVERGED = Score(math.inf, math.nan, np.full(1, math.nan), np.ones(1), math.nan)


class Outcome(NamedTuple):
    """What became of one copy."""

    online: Floats
    final: Score
    initial: Score | None
    """Before training. Only the first repeat has it."""
    on_kept: tuple[Score, ...]
    """On the data to keep, if there is any: before training and after."""


@torch.no_grad()
def score(task: Problem, rows: Rows, seed: int, *, may_diverge: bool = True) -> Score:
    """Of the weights that the model is using, in eval mode. The rows should be in a random order."""
    count = min(BLOCKS, max(1, len(rows) // 2))
    block_of = np.arange(len(rows)) * count // len(rows)
    sums, right, counted, kept = np.zeros((count, 2)), 0, 0, list[Any]()
    with using(task.model, {}, train=False), task.model.seeded(seed):
        for places in _passes(task, block_of):
            inputs, labels = task.take(rows[places])
            try:
                outputs = task.outputs(inputs)
            except ValueError:
                # A distribution refuses the parameters that diverged weights give it.
                if may_diverge:
                    return DIVERGED
                raise
            read = task.read_outputs(outputs)
            if any(each.isnan().any() for each in read):
                return DIVERGED
            blocks, firsts, sizes = np.unique(block_of[places], return_index=True, return_counts=True)
            for block, first, end in zip(blocks, firsts, firsts + sizes, strict=True):
                own = select_rows((outputs, labels), slice(first, end)) if len(blocks) > 1 else (outputs, labels)
                loss, weight = task.loss_of(*own)
                sums[block] += loss.item() * weight, weight
            if task.labelled and (found := hits(task.objective, outputs, labels, read)) is not None:
                right, counted = right + int(found.sum()), counted + found.numel()
            if isinstance(outputs, Tensor) and task.traits.batch_first and _fits(kept, outputs):
                kept.append((outputs, labels))
        constant = _constant_loss(task, kept)
    terms, weights = sums.T / (require_loss_weight(sums[:, 1].sum()) / count)
    if not np.isfinite(terms).all():
        return DIVERGED
    return Score(float(terms.mean()), right / counted if counted else math.nan, terms, weights, constant)


def _passes(task: Problem, block_of: Rows) -> Iterator[Rows]:
    """The places that go through the model together. They span several blocks only if the outputs can be cut."""
    places, most = np.arange(len(block_of)), max(4, int(task.chunk_bytes() // task.traits.example_bytes))
    cut = task.examples.stacked and task.traits.batch_first and not task.traits.loss_reads_weights
    for part in [places] if cut else [places[block_of == block] for block in np.unique(block_of)]:
        yield from task.chunks(min(most, task.chunk_size()), part)


def _fits(kept: list, outputs: Tensor) -> bool:
    alike = not kept or kept[0][0].shape[1:] == outputs.shape[1:]
    return alike and outputs.nbytes * (len(kept) + 1) <= _MOST_KEPT_BYTES


def _constant_loss(task: Problem, kept: list) -> float:
    if not kept:
        return math.nan
    try:
        outputs, labels = concatenated(kept)
        return task.loss_of(outputs.mean(0, keepdim=True).expand_as(outputs).clone(), labels)[0].item()
    except FAILURES:
        return math.nan


def mean_loss(scores: list[Score], *, sampled: bool) -> Interval:
    """`sampled` says that the examples scored on stand for others, so that their choice adds to the interval."""
    return _interval(_losses(scores), _block_margin(scores) if sampled else 0)


def mean_accuracy(scores: list[Score], examples: int) -> Interval:
    """With Agresti and Coull's margin for the choice of the `examples` scored on."""
    values = np.array([each.accuracy for each in scores])
    if np.isnan(values).any():
        return t_interval([])
    share = (values.mean() * examples + 2) / (examples + 4)
    return _interval(values, 1.96 * math.sqrt(share * (1 - share) / (examples + 4))).within(0, 1)


def paired_gap(scores: list[Score], others: list[Score], *, sampled: bool, drawn: bool = False) -> Interval:
    """The first loss minus the second, repeat by repeat.

    If the others were `drawn`, the model is one draw too, and may have been as unlucky as any of them. That variance
    does not shrink with the repeats. It is at most that of their losses, and at most that of the gaps.
    """
    with np.errstate(invalid="ignore"):
        gaps = _losses(scores) - _losses(others)
    if len(gaps) < 2 or not np.isfinite(gaps).all():
        return _interval(gaps)
    luck = t_margin(min(gaps.std(ddof=1), _losses(others).std(ddof=1)), len(gaps)) if drawn else 0
    return _interval(gaps, float(luck), _block_margin(scores, others) if sampled else 0)


def share_closed(before: list[Score], after: list[Score], goal: list[Score], *, sampled: bool) -> Interval:
    """(before − after)/(before − goal), by the delta method, which needs a denominator that is clearly not zero."""
    gap, gain = (float(np.mean(_losses(before) - _losses(others))) for others in (goal, after))
    share = gain / gap
    if not math.isfinite(share):
        return Interval(share, math.nan, math.nan, len(after))
    expected = [
        start._replace(
            loss=start.loss + share * (end.loss - start.loss),
            loss_terms=start.loss_terms + share * (end.loss_terms - start.loss_terms),
        )
        for start, end in zip(before, goal, strict=True)
    ]
    error = paired_gap(expected, after, sampled=sampled)
    return Interval(share, share + error.low / gap, share + error.high / gap, len(after))


def verdict(model: list[Outcome], reference: list[Outcome], gap: Interval, *, sampled: bool) -> tuple[Verdict, str]:
    """The verdict, and the reason for it."""
    ours, theirs = (_losses([each.final for each in outcomes]) for outcomes in (model, reference))
    if np.isinf(theirs).any():
        return "unclear", f"the reference diverged in {_count(theirs)}: try a smaller step size"
    if np.isinf(ours).any():
        reason = f"the model diverged in {_count(ours)}, the reference in none"
        return "lost" if np.isinf(ours).all() else "unclear", reason
    if math.isnan(gap.low):
        return "unclear", "one repeat gives no interval"
    untrained = _untrained_loss(reference)
    if not (learned := amount_learned(reference, sampled=sampled)):
        if gap.low > 0 and ours.mean() > 2 * max(theirs.mean(), untrained) > 0 and _initial_loss(model) > ours.mean():
            return "lost", "the model ends far above the loss that the reference started from"
        if gap.high < 0 and untrained - ours.mean() > max(TOLERANCE * abs(untrained), gap.high - gap.low):
            return "kept", "the model ends at a lower loss than the reference, which learned nothing"
        return "unclear", "the reference learned nothing that held: try more examples, or other steps or step size"
    if gap.mean <= TOLERANCE * learned and gap.high <= DOUBT * learned:
        return "kept", f"the model learns {'better than' if gap.high < 0 else 'as well as'} the reference"
    if gap.low <= 0 or gap.mean <= TOLERANCE * learned:
        return "unclear", "the gap may or may not matter: try more repeats or more examples"
    if _initial_loss(model) <= theirs.mean() + TOLERANCE * learned:
        return "unclear", "the model started as well as the reference ended, and training made it worse"
    if _is_more_accurate(model, reference):
        return "unclear", "the model ends at a higher loss than the reference, but is more accurate"
    if not sampled and _is_still_unlearning(model, reference, gap):
        return "unclear", "the model first had to unlearn its own outputs, and is still improving: try 2,000 steps"
    return "lost", "the model ends at a clearly higher loss than the reference"


def amount_learned(outcomes: list[Outcome], *, sampled: bool) -> float:
    """The fall of the loss, or 0 if that is no more than the choice of examples could explain."""
    finals = [each.final for each in outcomes]
    fall = _untrained_loss(outcomes) - float(_losses(finals).mean())
    return fall if fall > (_block_margin(finals) / 2 if sampled else 0) else 0.0


def _untrained_loss(outcomes: list[Outcome]) -> float:
    """A fall from a bad start to what a constant achieves is not counted as learning."""
    return float(np.fmin(_initial_loss(outcomes), np.mean([each.final.constant_loss for each in outcomes])))


def _losses(scores: list[Score]) -> Floats:
    return np.array([each.loss for each in scores])


def _count(losses: Floats) -> str:
    return f"{np.isinf(losses).sum()} of {len(losses)} repeats"


def _initial_loss(outcomes: list[Outcome]) -> float:
    return next(each.initial.loss for each in outcomes if each.initial)


def _is_still_unlearning(model: list[Outcome], reference: list[Outcome], gap: Interval) -> bool:
    """On random targets, whatever a model knows is a handicap at the start, which is no loss of plasticity."""
    start, untrained = _initial_loss(model), _untrained_loss(reference)
    curve = np.mean([each.online for each in model], axis=0)
    fifth = max(len(curve) // 5, 1)
    improving = curve[-fifth:].mean() < (1 - TOLERANCE) * curve[len(curve) // 3 :][:fifth].mean()
    return bool(improving) and gap.mean < start - _initial_loss(reference) and start <= USUAL_SPREAD**2 * untrained


def _is_more_accurate(model: list[Outcome], reference: list[Outcome]) -> bool:
    gains = t_interval(
        [ours.final.accuracy - theirs.final.accuracy for ours, theirs in zip(model, reference, strict=True)]
    )
    return gains.low > 0


def _interval(values: Floats, *margins: float) -> Interval:
    """Student's interval, widened by the margins of other, independent errors."""
    if not np.isfinite(values).all():
        with np.errstate(invalid="ignore"):
            mean = float(values.mean())
        return Interval(mean, math.nan, math.nan, len(values))
    plain = t_interval(values)
    margin = math.hypot(plain.high - plain.mean, *margins)
    return Interval(plain.mean, plain.mean - margin, plain.mean + margin, len(values))


def _block_margin(scores: list[Score], others: list[Score] | None = None) -> float:
    """The error of a mean loss, or of a gap, that comes from scoring on these examples and not on others."""
    if not all(math.isfinite(each.loss) for each in scores):
        return math.nan
    errors = _block_errors(scores) - (_block_errors(others) if others else 0)
    return float(t_margin(errors.std(ddof=1) / math.sqrt(len(errors)), len(errors))) if len(errors) > 1 else 0.0


def _block_errors(scores: list[Score]) -> Floats:
    return np.mean([each.loss_terms - each.loss * each.loss_weights for each in scores], axis=0)


@dataclass(frozen=True, repr=False)
class Plasticity(Result):
    """How well a model learned a task, compared with a reference. Each interval is a 95% one."""

    verdict: Verdict
    """"lost", "kept" or "unclear"."""
    reason: str
    loss: Interval
    """After training, on the examples held out. Infinite if a repeat diverged."""
    reference_loss: Interval
    gap: Interval
    """`loss` minus `reference_loss`, paired by repeat."""
    accuracy: Interval
    """NaN if the task has no classes."""
    reference_accuracy: Interval
    curve: Floats = field(compare=False)
    """(repeats, steps): the loss of each step's batch, before that step."""
    reference_curve: Floats = field(compare=False)
    reference: str
    """What the reference was, in words."""
    training: str
    """The optimiser and the budget, in words."""
    random_targets: bool
    reference_learned: bool
    """If not, as under random labels, the losses on the examples scored say little."""
    notes: tuple[str, ...] = ()
    route: Route = field(default=Route("loop"), compare=False)
    """How the model's copies were trained."""

    @property
    def training_loss(self) -> float:
        """The model's mean loss on its batches over the last tenth of the steps."""
        return _late(self.curve)

    def to_dict(self) -> dict[str, float]:
        """For a logger: what was measured, as plain floats."""
        values = {name: each.mean for name, each in self._intervals().items()}
        values |= {"gap_low": self.gap.low, "gap_high": self.gap.high}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def to_frame(self) -> "DataFrame":
        """A row for each loss, for the gap and for each accuracy, with its mean, low and high."""
        rows = {name: (each.mean, each.low, each.high) for name, each in self._intervals().items()}
        return frame(rows, "quantity", ["mean", "low", "high"])

    def plot(self) -> "Figure":
        """Both learning curves, with the range of the repeats, and the losses that the verdict rests on."""
        shown = figure(7, 3.6)
        curves, ends = shown.subplots(1, 2, width_ratios=(4, 1.2), sharey=True)
        both = {"model": (self.curve, self.loss), "reference": (self.reference_curve, self.reference_loss)}
        for place, (name, (curve, loss)) in enumerate(both.items()):
            bins = np.array_split(np.arange(curve.shape[1]), min(_PLOTTED_POINTS, curve.shape[1]))
            steps, values = [each.mean() for each in bins], np.array([curve[:, each].mean(1) for each in bins])
            curves.plot(steps, values.mean(1), color=f"C{place}", label=name)
            curves.fill_between(steps, values.min(1), values.max(1), color=f"C{place}", alpha=0.2, linewidth=0)
            if math.isfinite(loss.mean):
                ends.errorbar(place, loss.mean, loss.high - loss.mean, fmt="o", color=f"C{place}", capsize=4)
        known = np.concatenate([self.curve, self.reference_curve]).mean(0)
        if (known > 0).all() and known.max() > 30 * known.min():
            curves.set_yscale("log")
        curves.set(xlabel="step", ylabel="loss", title="On each batch, before its step")
        ends.set(
            xticks=(0, 1), xticklabels=both, xlim=(-0.6, 1.6), title="At the end" if self.random_targets else "Held out"
        )
        curves.legend(frameon=False)
        shown.suptitle(f"Plasticity {self.verdict}")
        return shown

    def _headline(self) -> list[str]:
        return [f"Plasticity {self.verdict}: {self.reason}."]

    def _rows(self) -> list[str]:
        return [f"  {name.replace('_', ' '):<20}{each:#.3g}" for name, each in self._intervals().items()]

    def _remarks(self) -> list[str]:
        lines = [f"Reference: {self.reference}.", f"Training: {self.training}."]
        if not self.reference_learned and not math.isnan(self.gap.low):
            ours, theirs = self.training_loss, _late(self.reference_curve)
            lines.append(f"On their last batches, the model's loss was {ours:.3g} and the reference's {theirs:.3g}.")
        return lines + [f"Note: {each}." for each in self.notes] + fallback_remarks(self.route)

    def _intervals(self) -> dict[str, Interval]:
        accuracies = [name for name in ("accuracy", "reference_accuracy") if getattr(self, name).runs]
        return {name: getattr(self, name) for name in ("loss", "reference_loss", "gap", *accuracies)}


def _late(curve: Floats) -> float:
    return float(curve[:, -math.ceil(curve.shape[1] / 10) :].mean())
