"""What the probe trains on, at which step sizes, and what it makes of the losses. Both routes follow this.

Plain training on a tenth of a task mostly shows how badly a checkpoint starts. The probe gets further on the same
examples, with larger batches at a larger step, and then lets the step fall so that where it ends holds little noise.
Its constants were chosen on the two benchmarks, under Adam.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...quantities import Floats
from ...random_numbers.batches import Rows

SHARE = 10
"""The probe sees one example in this many."""
_STEPS = 64
"""Batches grow until there are about this many steps."""
_MOST_ENLARGEMENT = 16
_SHORT_MOMENTUM = 0.5


class ProbePlan(NamedTuple):
    batches: Rows
    """Places in the task's order of examples, as (steps, batch size). The trained copy is judged on all of them."""
    enlargement: int
    """How many of the user's mini-batches make one of these."""

    @property
    def pace(self) -> Floats:
        """Each step's size over the user's: level for half of the steps, then falling in a line.

        The level is twice what keeps Adam's noise as it was, and at most what the merged steps add up to.
        """
        level = min(2 * math.sqrt(self.enlargement), self.enlargement)
        return level * np.minimum(1, 2 * (1 - np.arange(len(self.batches)) / len(self.batches)))

    def momentum(self, beta1: float) -> float:
        """Adam's β₁, shortened because each step stands for several."""
        return min(beta1, max(beta1**self.enlargement, _SHORT_MOMENTUM))


def probe_plan(examples: int, batch_size: int) -> ProbePlan | None:
    """None if a tenth of the examples does not fill one mini-batch.

    >>> probe_plan(10_000, 1).batches.shape
    (62, 16)
    """
    if not (whole_batches := examples // SHARE // batch_size):
        return None
    enlargement = min(math.ceil(whole_batches / _STEPS), _MOST_ENLARGEMENT)
    steps = whole_batches // enlargement
    return ProbePlan(np.arange(steps * enlargement * batch_size).reshape(steps, -1), enlargement)


def probe_value(online_loss: ArrayLike, final_loss: ArrayLike) -> Floats:
    """Minus the predicted online loss: the probe's own for its tenth, and where it ended for the rest of the task.

    It is −∞ where learning diverged.
    """
    predicted = (np.asarray(online_loss) + (SHARE - 1) * np.asarray(final_loss)) / SHARE
    return np.where(np.isfinite(predicted), -predicted, -np.inf)
