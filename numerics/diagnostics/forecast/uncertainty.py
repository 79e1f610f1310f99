"""The forecast's standard error, and further rounds of rollouts where it leaves the sign in doubt."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from ...quantities import Floats, ratio
from .design import Design
from .estimate import DRAWN_SQUARE, DRAWS, Descent, estimate, loss_and_squared_gradient, run_round

MOST_ROUNDS = 8
SURE_SIGN = 3
"""Standard errors from zero. More than 1.96, as stopping at the first lucky round would spoil the interval."""
_GROUPS = 12

Designs = Callable[[tuple[int, ...], int], Design]
"""From the horizons and the number of a round, its design."""


class Estimate(NamedTuple):
    gain: float
    stderr: float
    rollouts: int


def forecast_with_errors(
    descent: Descent, designs: Designs, steps: tuple[int, ...], lr: float, *, unbiased: bool, most_rounds: int
) -> dict[int, Estimate]:
    """For one checkpoint. A horizon gets independent rounds of rollouts until its sign is clear."""
    groups: dict[int, list[Floats]] = {k: [] for k in steps}
    results = {}
    for number in range(most_rounds):
        design = designs(steps, number)
        found = run_round(descent, design, lr, unbiased=unbiased, parts=_GROUPS)
        if number == 0:
            loss, squared = loss_and_squared_gradient(descent, design, found)
            variance = found.gradient_variance
        for trial in design.trials:
            for k in trial.steps:
                groups[k].append(found.groups[k])
                pooled, expected = np.concatenate(groups[k]), k * lr * ratio(squared, loss) if unbiased else None
                gain = estimate(pooled.sum(axis=0), expected).item()
                stderr = _jackknife(pooled, expected) * (_missed(pooled, squared, variance) if unbiased else 1)
                if len(trial.batches) == 1:
                    stderr = math.hypot(stderr, gain * _shared_sample_error(design))
                results[k] = Estimate(gain, stderr, (number + 1) * math.prod(trial.batches.shape[:2]))
        steps = tuple(k for k in steps if abs(results[k].gain) < SURE_SIGN * results[k].stderr)
        if not steps:
            break
    return results


def _jackknife(groups: Floats, expected: Floats | None) -> float:
    """From leaving out each group in turn, and widened so that 1.96 of it is a 95% interval for so few groups."""
    count = len(groups)
    if count < 2:
        return math.nan
    without = estimate((groups.sum(axis=0) - groups).swapaxes(0, 1), expected)
    deviations = without - without.mean()
    student = special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)
    # Edgeworth's expansion moves an interval's end by ¾ of skewness/√count, and a few groups show about half of it.
    skewness = ratio(abs(np.mean(deviations**3)), deviations.std() ** 3)
    return float(np.sqrt(count - 1) * deviations.std() * student * (1 + 1.5 * skewness / np.sqrt(count)))


def _missed(groups: Floats, squared_gradient: Floats, gradient_variance: Floats) -> float:
    """A factor on the standard error, for rollouts that found ‖ḡ‖² smaller than its expectation.

    A trained model's large gradients come from a few examples. Rollouts that drew none of those agree with one another
    and are all wrong, about a second-order term that grows as ‖ḡ‖² does. That term is about four of their standard
    errors, so each multiple of it that is missing adds 4/1.96 to the factor.
    """
    expected = squared_gradient + gradient_variance / groups[:, DRAWS]
    return 1 + 2 * max(0.0, ratio(expected.mean(), groups[:, DRAWN_SQUARE].mean()).item() - 1)


def _shared_sample_error(design: Design) -> float:
    """The relative error of judging every rollout on one sample, if an example's fall varies by twice its mean."""
    judged = sum(map(len, design.slices))
    return 2 * math.sqrt(1 / judged - 1 / (judged + len(design.rest)))
