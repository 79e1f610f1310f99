"""Scoring trained copies, and what the scores of a model and of its reference show: the gap and the verdict."""

import math
from collections.abc import Iterator, Sequence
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
from ..training.loop import in_eval_mode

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
    """How well one copy does on some examples. Once `joined`, each field has a first axis over the repeats."""

    loss: Any
    accuracy: Any = math.nan
    """NaN if the task has no classes."""
    block_errors: Any = np.full(1, math.nan)
    """How far each block of the examples pulls the loss from its value, times the number of blocks."""
    constant_loss: Any = math.nan
    """The loss if every example were given the mean output. NaN where that cannot be tried."""


DIVERGED, UNSCORED = Score(math.inf), Score(math.nan)


class Outcome(NamedTuple):
    """What became of one copy, or once `joined` of one start in every repeat."""

    online: Floats
    initial: Score
    """Before training. Only the first repeat has it."""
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
def score(problem: Problem, rows: Rows, seed: int, blocks: int = BLOCKS, *, may_diverge: bool = True) -> Score:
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
            if problem.labelled and (found := hits(problem.objective, outputs, labels, read)) is not None:
                right, counted = right + int(found.sum()), counted + found.numel()
            if isinstance(outputs, Tensor) and problem.traits.batch_first and _fits(kept, outputs):
                kept.append((outputs, labels))
        constant = _constant_loss(problem, kept)
    terms, weights = sums.T * count / require_loss_weight(sums[:, 1].sum())
    if not math.isfinite(mean := float(terms.mean())):
        return DIVERGED
    return Score(mean, right / counted if counted else math.nan, terms - mean * weights, constant)


def eval_chunks(problem: Problem, rows: Rows) -> Iterator[Rows]:
    """A model that must train on whole batches, as with batch norm, takes chunks of the usual size in eval mode."""
    usual = max(4, int(problem.chunk_bytes() // problem.traits.example_bytes))
    return problem.chunks(min(usual, problem.chunk_size()), rows)


def _fits(kept: list, outputs: Tensor) -> bool:
    alike = not kept or kept[0][0].shape[1:] == outputs.shape[1:]
    return alike and outputs.nbytes * (len(kept) + 1) <= _MOST_KEPT_BYTES


def _constant_loss(problem: Problem, kept: list) -> float:
    try:
        outputs, labels = concatenated(kept)
        return problem.loss_of(outputs.mean(0, keepdim=True).expand_as(outputs).clone(), labels)[0].item()
    except FAILURES:  # No outputs were kept, or the loss refuses their mean.
        return math.nan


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


def share_closed(before: Score, after: Score, goal: Score) -> Interval:
    """(before − after)/(before − goal), by the delta method, which needs a denominator that is clearly not zero."""
    gap = float(np.mean(before.loss - goal.loss))
    if not math.isfinite(share := float(np.mean(before.loss - after.loss)) / gap):
        return Interval(share, math.nan, math.nan, len(after.loss))
    error = paired_gap(Score(*(start + share * (end - start) for start, end in zip(before, goal, strict=True))), after)
    return Interval(share, share + error.low / gap, share + error.high / gap, error.runs)


def verdict(model: Outcome, reference: Outcome, gap: Interval, random_targets: bool) -> tuple[Verdict, str]:
    """The verdict, and the reason for it."""
    ours, theirs, start = model.final.loss, reference.final.loss, model.initial.loss[0]
    if np.isinf(theirs).any():
        return "unclear", f"the reference diverged in {_count(theirs)}: try a smaller step size"
    if np.isinf(ours).any():
        reason = f"the model diverged in {_count(ours)}, the reference in none"
        return "lost" if np.isinf(ours).all() else "unclear", reason
    if math.isnan(gap.low):
        return "unclear", "one repeat gives no interval"
    untrained = _untrained_loss(reference)
    if not (learned := amount_learned(reference)):
        if gap.low > 0 and start > ours.mean() > 2 * max(theirs.mean(), untrained) > 0:
            return "lost", "the model ends far above the loss that the reference started from"
        if gap.high < 0 and untrained - ours.mean() > max(TOLERANCE * abs(untrained), gap.high - gap.low):
            return "kept", "the model ends at a lower loss than the reference, which learned nothing"
        return "unclear", "the reference learned nothing that held: try more examples, or other steps or step size"
    if gap.mean <= TOLERANCE * learned and gap.high <= DOUBT * learned:
        return "kept", f"the model learns {'better than' if gap.high < 0 else 'as well as'} the reference"
    if gap.low <= 0 or gap.mean <= TOLERANCE * learned:
        return "unclear", "the gap may or may not matter: try more repeats or more examples"
    if start <= theirs.mean() + TOLERANCE * learned:
        return "unclear", "the model started as well as the reference ended, and training made it worse"
    if t_interval(model.final.accuracy - reference.final.accuracy).low > 0:
        return "unclear", "the model ends at a higher loss than the reference, but is more accurate"
    # On random targets, whatever a model knows is a handicap at the start, which is no loss of plasticity.
    is_handicapped = gap.mean < start - reference.initial.loss[0] and start <= USUAL_SPREAD**2 * untrained
    if random_targets and is_handicapped and _is_improving(model.online.mean(0)):
        return "unclear", "the model first had to unlearn its own outputs, and is still improving: try 2,000 steps"
    return "lost", "the model ends at a clearly higher loss than the reference"


def amount_learned(outcome: Outcome) -> float:
    """The fall of the loss, or 0 if that is no more than the choice of examples could explain."""
    fall = _untrained_loss(outcome) - float(outcome.final.loss.mean())
    return fall if fall > _block_margin(outcome.final.block_errors) / 2 else 0.0


def _untrained_loss(outcome: Outcome) -> float:
    """A fall from a bad start to what a constant achieves is not counted as learning."""
    return float(np.fmin(outcome.initial.loss[0], outcome.final.constant_loss.mean()))


def _count(losses: Floats) -> str:
    return f"{np.isinf(losses).sum()} of {len(losses)} repeats"


def _is_improving(curve: Floats) -> bool:
    fifth = max(len(curve) // 5, 1)
    return curve[-fifth:].mean() < (1 - TOLERANCE) * curve[len(curve) // 3 :][:fifth].mean()


@np.errstate(invalid="ignore")
def _interval(values: Floats, *margins: float) -> Interval:
    """Student's interval, widened by the margins of other, independent errors."""
    mean = float(values.mean())
    margin = math.hypot(t_interval(values).high - mean, *margins) if math.isfinite(mean) else math.nan
    return Interval(mean, mean - margin, mean + margin, len(values))


def _block_margin(block_errors: Floats) -> float:
    """The error of a mean loss, or of a gap, that comes from scoring on these examples and not on others."""
    errors = block_errors.mean(0)
    return float(t_margin(errors.std(ddof=1) / math.sqrt(len(errors)), len(errors))) if len(errors) > 1 else 0.0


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
