"""How fast a model learns beside a reference, from their losses on held-out examples as they train.

A speed of s < 1 says that the reference reaches the model's last losses in s times the model's steps. Above 1, the
model reaches the reference's last losses in 1/s times the reference's steps.
"""

import math

import numpy as np

from ..intervals import Interval, t_margin
from ..quantities import Floats
from .scores import Outcome, Score, amount_learned

_SHARES_SCORED = (0, 1 / 32, 1 / 12, 1 / 5, 1 / 3, 1 / 2, 0.7, 0.85, 1)
_LAST_QUARTER = np.geomspace(0.75, 1, 8)
"""The losses are averaged over these shares of the steps, since those of a single step jitter."""
_SETTLED = 0.005
"""The reference has finished once all but this share of its fall is behind it."""
_CANDIDATES = np.geomspace(1e-3, 1e3, 401)


def scored_steps(steps: int) -> list[int]:
    """The numbers of steps after which a copy's `curve` is scored."""
    return sorted({round(share * steps) for share in _SHARES_SCORED})


class Race:
    """For each candidate speed, the gap that is left between the two curves once one is slowed down by it.

    The speed is the candidate that leaves no gap, and its interval holds those that leave no clear one.
    """

    def __init__(self, model: Outcome, reference: Outcome, *, drawn: bool) -> None:
        """`drawn` says that each repeat of the reference has an initialisation of its own."""
        steps, curve = np.array(scored_steps(model.online.shape[1])), reference.curve.loss.mean(0)
        # After the reference has finished, or has begun to overfit, there is no progress left to time.
        end = steps[np.argmax(curve <= curve.min() + _SETTLED * amount_learned(reference))]
        ours, our_blocks = _best_by(model.curve, steps, end / np.maximum(_CANDIDATES, 1))
        theirs, their_blocks = _best_by(reference.curve, steps, end * np.minimum(_CANDIDATES, 1))
        self._gaps, (self._repeats, blocks) = (ours - theirs).mean(1), our_blocks.shape[1:]
        spread = _variance(ours - theirs)
        # Each repeat is scored on examples of its own, so the repeats' spread includes that of the examples.
        self._of_examples = _variance(our_blocks - their_blocks).mean(1) / (blocks * self._repeats)
        self._of_repeats = np.maximum(spread / self._repeats - self._of_examples, 0)
        self._block_freedom = max(blocks - 1, 1) * self._repeats
        self._of_luck = np.clip(_variance(theirs) - _variance(ours), 0, spread) * drawn

    @np.errstate(invalid="ignore", divide="ignore")
    def speed(self, examples: float = 1, repeats: float = 1) -> Interval:
        """With its 95% interval, or the one to expect of so many times the held-out examples or the repeats.

        The upper end allows for the model's having been as unlucky in its initialisation as a reference can be.
        """
        if self._repeats < 2:
            return Interval(_root(self._gaps), math.nan, math.nan, self._repeats)
        first, second = self._of_examples / examples, self._of_repeats / repeats
        # Satterthwaite's degrees of freedom.
        freedom = (first + second) ** 2 / (first**2 / self._block_freedom + second**2 / (self._repeats * repeats - 1))
        margin = np.nan_to_num(t_margin(np.sqrt(first + second), freedom + 1))
        low, high = self._gaps + margin, self._gaps - np.hypot(margin, 2 * np.sqrt(self._of_luck))
        return Interval(_root(self._gaps), _root(low), _root(high), self._repeats)


def _best_by(curve: Score, steps: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """The best loss so far, averaged over the last quarter of the steps up to each end, and its blocks' errors.

    The first axis runs over the ends and the second over the repeats. Between two scores, it is linear in log steps.
    """
    means, offset = curve.loss.mean(0), steps[-1] / 100
    best = np.eye(len(steps))[[means[: place + 1].argmin() for place in range(len(steps))]]
    wanted, known = np.log(np.outer(ends, _LAST_QUARTER) + offset), np.log(steps + offset)
    weights = np.array([np.interp(wanted, known, each).mean(1) for each in best.T]).T
    return weights @ curve.loss.T, np.einsum("es,rsb->erb", weights, curve.block_errors)


def _variance(values: Floats) -> Floats:
    """Over the last axis, and 0 for a single value."""
    return values.var(-1, ddof=min(values.shape[-1] - 1, 1))


def _root(gaps: Floats) -> float:
    """The least speed at which the model falls behind."""
    if not (behind := gaps > 0).any():
        return math.inf
    first = behind.argmax()
    return float(np.interp(0, gaps[first - 1 : first + 1], _CANDIDATES[first - 1 : first + 1])) if first else 0.0
