"""From the outcomes of two starting points to their gap and the verdict."""

import math
from typing import Literal

import numpy as np

from ...intervals import Interval, t_interval, t_margin
from ...quantities import Floats
from .experiment import Outcome
from .scores import Score

Verdict = Literal["lost", "kept", "unclear"]

TOLERANCE = 0.05
"""A gap below this share of what the reference learned is too small to matter."""
DOUBT = 0.15
"""For `kept`, the gap's interval must also end below this share."""
USUAL_SPREAD = 10
"""Healthy outputs, such as a trained classifier's, spread up to so many times as widely as the random targets."""


def mean_loss(scores: list[Score], *, sampled: bool) -> Interval:
    """`sampled` says that the examples judged on stand for others, so that their choice adds to the interval."""
    return _interval(_losses(scores), _block_margin(scores) if sampled else 0)


def mean_accuracy(scores: list[Score], examples: int) -> Interval:
    """With Agresti and Coull's margin for the choice of the `examples` judged on."""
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


def judged(model: list[Outcome], reference: list[Outcome], gap: Interval, *, sampled: bool) -> tuple[Verdict, str]:
    """The verdict, and the reason for it."""
    ours, theirs = (_losses([each.final for each in outcomes]) for outcomes in (model, reference))
    if np.isinf(theirs).any():
        return "unclear", f"the reference diverged in {_count(theirs)}: try a smaller step size"
    if np.isinf(ours).any():
        return "lost" if np.isinf(
            ours
        ).all() else "unclear", f"the model diverged in {_count(ours)}, the reference in none"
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
    """The error of a mean loss, or of a gap, that comes from judging on these examples and not on others."""
    if not all(math.isfinite(each.loss) for each in scores):
        return math.nan
    errors = _block_errors(scores) - (_block_errors(others) if others else 0)
    return float(t_margin(errors.std(ddof=1) / math.sqrt(len(errors)), len(errors))) if len(errors) > 1 else 0.0


def _block_errors(scores: list[Score]) -> Floats:
    return np.mean([each.loss_terms - each.loss * each.masses for each in scores], axis=0)
