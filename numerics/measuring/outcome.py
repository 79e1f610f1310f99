"""The outcome: the online loss of really learning a held-out task, from a new optimiser state."""

from collections.abc import Callable

import numpy as np

from ..generators import Purpose, Rows, generator
from ..quantities import Columns, Floats
from .settings import MeasuringSettings

OUTCOMES = ("outcome_loss", "outcome_late_loss")
"""The mean online loss over the whole task, and over its last half."""
REPEATS = {name: f"{name}_repeat" for name in OUTCOMES}
"""The same with the examples in another order, for the noise ceiling. Only the first `repeated_tasks` have them."""
TRUNCATED = "truncated_training"
"""The probe's rival: minus the mean online loss over the task's first tenth."""
OUTCOME_COLUMNS = (*OUTCOMES, *REPEATS.values(), TRUNCATED)

Learn = Callable[[Rows, Callable[[Floats], Floats]], Floats]
"""Each checkpoint learns these batches. The function summarises losses along their last axis, which is the steps."""


def outcome_columns(
    learn: Learn, examples: int, batch_size: int, settings: MeasuringSettings, run: int, task: int
) -> Columns:
    """A loss is +∞ where learning diverged. A last batch that the examples do not fill is left out."""

    def in_order(order: Rows) -> Floats:
        size = min(batch_size, examples)
        return learn(order[: examples - examples % size].reshape(-1, size), _means).T

    whole, late, early = in_order(np.arange(examples))
    again = np.full((2, len(whole)), np.nan)
    if task < settings.repeated_tasks:
        again = in_order(generator(settings.seed, Purpose.REPEATED_OUTCOME, run, task).permutation(examples))[:2]
    return dict(zip(OUTCOME_COLUMNS, (whole, late, *again, -early), strict=True))


def _means(losses: Floats) -> Floats:
    steps = losses.shape[-1]
    parts = losses, losses[..., steps // 2 :], losses[..., : max(steps // 10, 1)]
    means = np.stack([part.mean(axis=-1) for part in parts], axis=-1)
    return np.where(np.isfinite(means), means, np.inf)
