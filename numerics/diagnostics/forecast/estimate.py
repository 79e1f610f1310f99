"""The forecast: the rollouts' mean fall in loss, with their first-order noise taken out.

To first order in η, k steps lower the loss by kη⟨g, ḡ⟩, where ḡ is the mean gradient at θ of the examples that they
drew. Its expectation, kη‖g‖², is known exactly, so the difference is a control variate.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.batches import Rows
from trainability.numerics.diagnostics.forecast.design import Design
from trainability.numerics.quantities import Floats, ratio


class Descent(Protocol):
    """Some checkpoints on one task. Rows may repeat."""

    def gradient(self, rows: Rows) -> tuple[Floats, NDArray[Any]]:
        """The mean loss on these rows, as (checkpoints,), and its gradient, as (checkpoints, parameters)."""

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        """How far each rollout lowers the loss on these rows, as (checkpoints, rollouts, horizons)."""


def forecast_gains(descent: Descent, design: Design, lr: float, *, unbiased: bool = True) -> dict[int, Floats]:
    """For each horizon, each checkpoint's gain. `unbiased` says that a batch's gradient has the mean g."""
    loss: Any = 0
    gradient: Any = 0
    fall: dict[int, Any] = {k: 0 for trial in design.trials for k in trial.steps}
    linear, drawn = fall.copy(), {}
    for index, rows in enumerate(design.slices):
        for trial in design.trials:
            span = len(design.slices) // len(trial.batches)
            if index % span == 0:
                batches, part = trial.batches[index // span], np.concatenate(design.slices[index : index + span])
                for k, each in zip(trial.steps, descent.falls(batches, trial.steps, part).mean(axis=1).T, strict=True):
                    fall[k] += each * len(part)
                    drawn[k] = descent.gradient(batches[:, :k].ravel())[1]
        own_loss, own_gradient = (each * len(rows) for each in descent.gradient(rows))
        loss, gradient = loss + own_loss, gradient + own_gradient
        for k in linear:
            linear[k] += k * lr * _inner(own_gradient, drawn[k])
    strength = _strength(descent, design, loss, gradient)
    gains = {}
    for k in fall:
        gain = ratio(fall[k], loss)
        gain = corrected(gain, ratio(linear[k], loss), k * lr * strength) if unbiased else gain
        gains[k] = np.where(np.isfinite(fall[k]), np.minimum(gain, 1), -np.inf)
    return gains


def _strength(descent: Descent, design: Design, judged_loss: Floats, judged_gradient: NDArray[Any]) -> Floats:
    """‖g‖²/L on all the data, given the sums over the judged examples."""
    rest = [each * len(design.rest) for each in descent.gradient(design.rest)] if len(design.rest) else [0, 0]
    examples = sum(map(len, design.slices)) + len(design.rest)
    gradient = (judged_gradient + rest[1]) / examples
    return ratio(_inner(gradient, gradient), (judged_loss + rest[0]) / examples)


def corrected(gain: Floats, linear: Floats, expected: Floats) -> Floats:
    """The gain, with the control variate trusted as far as the first-order term explains it.

    Once descent has used up the initial gradient, the correction would only add noise.
    """
    error = expected - linear
    unexplained = ratio(np.abs(linear - gain), expected + np.abs(error))
    return gain + np.clip(1 - unexplained, 0, 1) ** 2 * error


def _inner(first: NDArray[Any], second: NDArray[Any]) -> Floats:
    return (first * second).sum(axis=1, dtype=np.float64)
