"""The forecast: the rollouts' mean fall in loss, with their first-order noise taken out.

To first order in η, k steps lower the loss by kη⟨g, ḡ⟩, where ḡ is the mean gradient at θ of the examples that they
drew. Its expectation, kη‖g‖², is known exactly, so the difference is a control variate.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...generators import Rows
from ...quantities import Floats, ratio
from .design import Design

LOSS, FALL, LINEAR, DRAWN_SQUARE, DRAWS = range(5)
"""What is kept of a group of rollouts at a horizon. The loss, its fall and that fall to first order are sums over the
group's share of the judged examples. Then come ‖ḡ‖² and the number of examples in ḡ."""


class Descent(Protocol):
    """Some checkpoints on one task. Rows may repeat."""

    def gradient(self, rows: Rows) -> tuple[Floats, NDArray[Any]]:
        """The mean loss on these rows, as (checkpoints,), and its gradient, as (checkpoints, parameters)."""

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        """How far each rollout lowers the loss on these rows, as (checkpoints, rollouts, horizons)."""


class Round(NamedTuple):
    """What the rollouts of one design showed, for each checkpoint."""

    groups: dict[int, Floats]
    """For each horizon, (groups of rollouts, what is kept of each, checkpoints)."""
    loss: Floats
    gradient: NDArray[Any]
    """The sums over the judged examples."""
    gradient_variance: Floats
    """E‖g_i − g‖², from how the gradient varies between pieces of those examples; 0 if they were one piece."""


def forecast_gains(descent: Descent, design: Design, lr: float, *, unbiased: bool = True) -> dict[int, Floats]:
    """For each horizon, each checkpoint's gain. `unbiased` says that a batch's gradient has the mean g."""
    found = run_round(descent, design, lr, unbiased=unbiased)
    loss, squared = loss_and_squared_gradient(descent, design, found)
    expected = lr * ratio(squared, loss)
    return {k: estimate(groups.sum(axis=0), k * expected if unbiased else None) for k, groups in found.groups.items()}


def run_round(descent: Descent, design: Design, lr: float, *, unbiased: bool, parts: int = 1) -> Round:
    """Rollouts are grouped, and the judged examples cut, into at least `parts` where there are as many."""
    groups: dict[int, list[Floats]] = {k: [] for trial in design.trials for k in trial.steps}
    sums: list[Any] = [[0, 0] for _ in design.trials]
    loss: Any = 0
    gradient: Any = 0
    squares: list[Floats] = []
    for end, rows in enumerate(design.slices, start=1):
        cuts = min(math.ceil(parts / len(design.slices)), len(rows)) if unbiased else 1
        for piece in (rows[offset::cuts] for offset in range(cuts)):
            own_loss, own_gradient = (each * len(piece) for each in descent.gradient(piece))
            loss, gradient = loss + own_loss, gradient + own_gradient
            sums = [[each[0] + own_loss, each[1] + own_gradient] for each in sums]
            squares.append(_inner(own_gradient, own_gradient) / len(piece))
        for index, trial in enumerate(design.trials):
            span = len(design.slices) // len(trial.batches)
            if end % span:
                continue
            batches, judged = trial.batches[end // span - 1], np.concatenate(design.slices[end - span : end])
            (part_loss, part_gradient), sums[index] = sums[index], [0, 0]
            falls = descent.falls(batches, trial.steps, judged) * len(judged)
            count = min(math.ceil(parts / len(trial.batches)), len(batches))
            for members in np.array_split(np.arange(len(batches)), count):
                share, fall = len(members) / len(batches), falls.take(members, axis=1).mean(axis=1)
                drawn = _drawn_gradients(descent, batches[members], trial.steps) if unbiased else None
                for k, own_fall in zip(trial.steps, fall.T, strict=True):
                    mean = next(drawn) if drawn else np.zeros_like(part_gradient)
                    shared = share * np.array([part_loss, own_fall, k * lr * _inner(part_gradient, mean)])
                    draws = np.full_like(part_loss, len(members) * k * batches.shape[2])
                    groups[k].append(np.vstack([shared, _inner(mean, mean), draws]))
    spread = sum(squares) - _inner(gradient, gradient) / sum(map(len, design.slices))
    return Round({k: np.array(each) for k, each in groups.items()}, loss, gradient, ratio(spread, len(squares) - 1))


def _drawn_gradients(descent: Descent, batches: Rows, steps: Sequence[int]) -> Iterator[NDArray[Any]]:
    """ḡ at each horizon, with each example passed through the model once."""
    total: Any = 0
    for begin, end in pairwise((0, *steps)):
        total = total + descent.gradient(batches[:, begin:end].ravel())[1] * (end - begin)
        yield total / end


def loss_and_squared_gradient(descent: Descent, design: Design, found: Round) -> tuple[Floats, Floats]:
    """L and ‖g‖² on all the data."""
    rest = [each * len(design.rest) for each in descent.gradient(design.rest)] if len(design.rest) else [0, 0]
    examples = sum(map(len, design.slices)) + len(design.rest)
    gradient = (found.gradient + rest[1]) / examples
    return (found.loss + rest[0]) / examples, _inner(gradient, gradient)


def estimate(totals: Floats, expected: Floats | None) -> Floats:
    """The gain, from the sums over groups and the first-order gain's expectation, if that is known."""
    gain = ratio(totals[FALL], totals[LOSS])
    if expected is not None:
        gain = corrected(gain, ratio(totals[LINEAR], totals[LOSS]), expected)
    return np.where(np.isfinite(totals[FALL]), np.minimum(gain, 1), -np.inf)


def corrected(gain: Floats, linear: Floats, expected: Floats) -> Floats:
    """The gain, with the control variate trusted as far as the first-order term explains it.

    Once descent has used up the initial gradient, the correction would only add noise.
    """
    error = expected - linear
    unexplained = ratio(np.abs(linear - gain), expected + np.abs(error))
    return gain + np.clip(1 - unexplained, 0, 1) ** 2 * error


def _inner(first: NDArray[Any], second: NDArray[Any]) -> Floats:
    return (first * second).sum(axis=1, dtype=np.float64)
