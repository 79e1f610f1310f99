"""The old form of `rollout_losses`."""

from typing import Any

from ...diagnostics.k_step_gain import EPSILON, TOLERANCE, _loss, rollout_losses


class Rollouts:
    def __init__(self, task: Any, rule: Any, steps: Any, seed: int, rows: Any = None) -> None:
        self.initial_loss = _loss(task, seed, rows)
        self.losses = lambda batches, *_: rollout_losses(task, rule, batches, steps, seed, rows).finals


def rounding_error(task: Any, gain: float, steps: int) -> float:
    """As a standard error, what rounding may leave in a gain that was not measured again. All rollouts share it."""
    return min(abs(gain) * TOLERANCE / 2, steps * EPSILON) if task.model.dtype.itemsize == 4 else 0.0
