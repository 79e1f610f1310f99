"""What the scores of a model and of its references show: the rules of the verdict, and the result that holds it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..intervals import Interval, t_interval
from ..quantities import Floats
from ..result import Result, fallback_remarks, figure, frame
from ..routes import Route
from .scores import Outcome, Score, amount_learned, paired_gap
from .speed import Race

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Verdict = Literal["lost", "kept", "unclear"]

LEAST_KEPT, BORDER, MOST_LOST = 0.6, 0.75, 0.9
"""A speed from the border up is kept if its interval starts at the least; one below is lost if it ends by the most."""
STEPS, RANDOM_TARGET_STEPS = 300, 2000
NOT_MEASURED = Interval(math.nan, math.nan, math.nan, 0)
_PASS_REFERENCE = "pass as `reference` the function that builds your model"
_ONE_REPEAT = "one repeat gives no interval: use repeats=4"
_LEAST_FITTED = 0.1
"""Random targets test an output only if the reference removes this share of its loss."""
_LEAST_FIT_KEPT = 0.9
_NOTABLE = 0.05
"""A share of a loss, or of its fall, that matters."""
_PLOTTED_POINTS = 40


class Judgement(NamedTuple):
    verdict: Verdict
    remark: str = ""
    """What the speed does not show. If the verdict is unclear, it ends with the change that would settle it."""
    speed: Interval = NOT_MEASURED

    def on_speed(self, reference: str) -> str:
        if self.speed.mean == math.inf:
            return f"it starts better than {reference} ends, so the task is not new to it"
        return f"it learns at {self.speed:.2f} of {reference}'s speed" if self.speed.runs else ""


def _by_speed(speed: Interval) -> Verdict:
    if speed.mean >= BORDER:
        return "kept" if speed.low >= LEAST_KEPT else "unclear"
    return "lost" if speed.high < MOST_LOST else "unclear"


def judge_task(model: Outcome, reference: Outcome, held_out: int, *, drawn: bool) -> Judgement:
    """By the speed on a task with labels, unless something else casts doubt on it.

    `drawn` says that each repeat of the reference is initialised anew.
    """
    if failed := _diverged(model, reference):
        return failed
    if not (learned := amount_learned(reference)):
        return Judgement("unclear", _why_nothing_was_learned(reference))
    race, final, curve = Race(model, reference, drawn=drawn), model.final, model.curve.loss.mean(0)
    verdict, notable, doubt = _by_speed(speed := race.speed()), _NOTABLE * learned, ""
    if verdict == "unclear":
        doubt = _ONE_REPEAT if speed.runs == 1 else f"the interval is too wide: {_what_narrows(race, held_out)}"
    elif verdict == "lost":
        if t_interval(final.accuracy - reference.final.accuracy).low > 0:
            doubt = "it ends more accurate, as if only overconfident: give more examples"
    elif curve.min() >= np.fmin(final.constant_loss, reference.final.constant_loss).mean() - notable:
        doubt = f"it does no better than a constant: use steps={4 * model.online.shape[1]}"
    elif paired_gap(final, reference.final).low > notable and curve[-1] > curve.min() + notable:
        doubt = "but training then makes it worse than the reference: use a smaller lr"
    return Judgement("unclear" if doubt else verdict, doubt, speed)


def _diverged(model: Outcome, reference: Outcome) -> Judgement | None:
    ours, theirs = (np.isinf(each.curve.loss).any(1) | np.isinf(each.final.loss) for each in (model, reference))
    remark = f"the model diverged in {ours.sum()} of {len(ours)} repeats, and the reference in {theirs.sum()}"
    if ours.all() and not theirs.any():
        return Judgement("lost", remark, Interval(0.0, 0.0, 0.0, len(ours)))
    return Judgement("unclear", f"{remark}: use a smaller lr") if (ours | theirs).any() else None


def _why_nothing_was_learned(reference: Outcome) -> str:
    if _late(reference.online) < (1 - 2 * _NOTABLE) * reference.curve.loss.mean(0).min():
        return "the reference learned nothing that holds on other examples: give more examples"
    return "the reference did no better than a constant, or than at its start, so there is no speed: use a larger lr"


def _what_narrows(race: Race, held_out: int) -> str:
    """The least change whose expected interval gives a verdict, or else the one that narrows it most."""
    now, changes = race.speed(), {}
    for factor in (4, 16):
        changes[f"give {factor * held_out:,} examples as eval_data"] = race.speed(examples=factor)
        changes[f"use repeats={min(factor * now.runs, 1000)}"] = race.speed(repeats=factor)
    narrowest = min(changes, key=lambda each: -changes[each].low if now.mean >= BORDER else changes[each].high)
    return next((change for change, speed in changes.items() if _by_speed(speed) != "unclear"), narrowest)


def judge_random_targets(
    model: Outcome, reference: Outcome, outputs: Mapping[str, set[str]], layers: Collection[str], *, drawn: bool
) -> Judgement:
    """By the speed and by how much the worst output fits, since healthy trained networks may start slowly here.

    `outputs` names each output and the weights that feed it. Each of the `layers` must feed one that is tested.
    """
    if failed := _diverged(model, reference):
        return failed
    start, ours, theirs = reference.curve.by_output[:, 0].mean(0), model.final.by_output, reference.final.by_output
    if not len(ours.T) == len(theirs.T) == len(outputs):
        raise ValueError("on random targets, the reference must have the same outputs as the model")
    fits = {}
    for name, fall, initial, own, other in zip(outputs, start - theirs.mean(0), start, ours.T, theirs.T, strict=True):
        if fall > _LEAST_FITTED * initial:
            gap = paired_gap(Score(own), Score(other), drawn=drawn)
            fits[name] = Interval(1 - gap.mean / fall, 1 - gap.high / fall, 1 - gap.low / fall, gap.runs)
    longer = f"use steps={RANDOM_TARGET_STEPS}" * (model.online.shape[1] < RANDOM_TARGET_STEPS)
    if not fits:
        return Judgement("unclear", f"the reference fitted hardly anything: {longer or 'use a larger lr'}")
    worst, speed = min(fits, key=lambda name: fits[name].mean), Race(model, reference, drawn=drawn).speed()
    fit, curve = fits[worst], model.curve.by_output[..., list(outputs).index(worst)].mean(0)
    remark = f"that is on random targets, where {worst} fits {fit:.2f} of what the reference's does"
    untested = shorten(", ".join(each for each in layers if not any(each in outputs[name] for name in fits)), 300)
    if longer and fit.mean < BORDER and curve[-1] < (1 - _NOTABLE / 5) * curve[len(curve) // 2]:
        doubt = f"it is still improving: {longer}"
    # Where the reference fits only a part of the targets, that part is itself a matter of speed.
    elif fit.high < BORDER and min(fit.mean, speed.mean) < 0.5:
        return Judgement("lost", remark, speed)
    elif untested:
        doubt = f"the test does not exercise {untested}: measure a module that returns what they compute"
    elif _by_speed(speed) == "kept" and fit.mean >= _LEAST_FIT_KEPT:
        return Judgement("kept", remark, speed)
    else:
        doubt = _ONE_REPEAT if fit.runs == 1 else "they cannot tell if that matters: give the labels of a new task"
    return Judgement("unclear", f"{remark}; {doubt}", speed)


def agreed(judgements: Sequence[Judgement], *, is_mostly_fresh: bool) -> Judgement:
    """Of those against several initialisations. The speed is the first's, with an interval that spans all of theirs."""
    (verdict, remark, speed), speeds = judgements[0], [each.speed for each in judgements]
    if speed.runs:
        low, high = np.fmin.reduce([each.low for each in speeds]), np.fmax.reduce([each.high for each in speeds])
        speed = replace(speed, low=float(low), high=float(high))
    is_split = verdict == "unclear" and len({each.mean >= BORDER for each in speeds}) > 1
    if is_split or any(each.verdict != verdict for each in judgements):
        verdict, remark = "unclear", f"the verdict depends on how it was initialised: {_PASS_REFERENCE}"
    if verdict == "kept" and not is_mostly_fresh:
        verdict, remark = "unclear", f"but the reference shares many of the model's weights: {_PASS_REFERENCE}"
    return Judgement(verdict, remark, speed)


@dataclass(frozen=True, repr=False)
class Plasticity(Result):
    """How well a model learned a task, compared with a reference. Each interval is a 95% one."""

    verdict: Verdict
    """"lost", "kept" or "unclear"."""
    reason: str
    """Why. If the verdict is unclear, it ends with the one change that would settle it."""
    speed: Interval
    """0.5 means that the reference needs half the model's steps, and infinity that the model needs none.

    It is NaN if the reference learned nothing or diverged. On random targets, healthy trained networks may be slow.
    """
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
        values |= {"speed_low": self.speed.low, "speed_high": self.speed.high}
        values |= {"gap_low": self.gap.low, "gap_high": self.gap.high}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def to_frame(self) -> "DataFrame":
        """A row for the speed, each loss, the gap and each accuracy, with its mean, low and high."""
        rows = {name: (each.mean, each.low, each.high) for name, each in self._intervals().items()}
        return frame(rows, "quantity", ["mean", "low", "high"])

    def plot(self) -> "Figure":
        """Both learning curves, with the range of the repeats, and the final losses in the legend."""
        shown, steps = figure(6, 3.6), self.curve.shape[1]
        axes, bins = shown.subplots(), np.array_split(np.arange(steps), min(_PLOTTED_POINTS, steps))
        both = ("model", "C0", self.curve, self.loss), ("reference", "C1", self.reference_curve, self.reference_loss)
        for name, colour, curve, loss in both:
            middles, values = [each.mean() for each in bins], np.array([curve[:, each].mean(1) for each in bins])
            axes.plot(middles, values.mean(1), color=colour, label=f"{name}, final loss {loss:#.3g}")
            axes.fill_between(middles, values.min(1), values.max(1), color=colour, alpha=0.2, linewidth=0)
        axes.set(title=f"Plasticity {self.verdict}, speed {self.speed:.2f}", xlabel="step", ylabel="training loss")
        axes.set_yscale("log" if 0 < 30 * self.reference_curve.min() < self.curve.max() else "linear")
        axes.legend(frameon=False)
        return shown

    def _headline(self) -> list[str]:
        return [f"Plasticity {self.verdict}: {self.reason}."]

    def _rows(self) -> list[str]:
        return [f"  {name.replace('_', ' '):<20}{each:#.3g}" for name, each in self._intervals().items()]

    def _remarks(self) -> list[str]:
        lines = [f"Reference: {self.reference}.", f"Training: {self.training}."]
        return lines + [f"Note: {each}." for each in self.notes] + fallback_remarks(self.route)

    def _intervals(self) -> dict[str, Interval]:
        accuracies = [name for name in ("accuracy", "reference_accuracy") if getattr(self, name).runs]
        return {name: getattr(self, name) for name in ("speed", "loss", "reference_loss", "gap", *accuracies)}


def _late(curve: Floats) -> float:
    return float(curve[:, -math.ceil(curve.shape[1] / 10) :].mean())
